"""JAX's settings are the user's: results do not depend on them, and the user's code obeys them."""

import os
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jaxlr
from tests.oracle import draw

SETTINGS = {
    "promotion": (
        partial(jax.numpy_rank_promotion, "raise"),
        partial(jax.numpy_dtype_promotion, "strict"),
    ),
    "debug_nans, eagerly": (partial(jax.debug_nans, True), jax.disable_jit),
}


def everything(params, X, y, weight, fits=True):
    """The results of each pure function, of `update_step` and of optimizer fits."""
    options = {"sample_weight": weight, "l2": 0.1}
    z, softmax = jaxlr.logits(params, X), params.coef.ndim == 2
    results = [
        jaxlr.probabilities(params, X),
        jaxlr.softmax(z) if softmax else jaxlr.sigmoid(z),
        (jaxlr.softmax_cross_entropy if softmax else jaxlr.sigmoid_cross_entropy)(z, y),
        jaxlr.loss(params, X, y, **options),
        jax.jit(jax.grad(jaxlr.loss))(params, X, y, **options),
        jaxlr.manual_gradient(params, X, y, **options),
        jaxlr.autodiff_gradient(params, X, y, **options),
        jaxlr.manual_hessian(params, X, y, **options),
        jaxlr.manual_hvp(params, params, X, y, **options),
    ]
    adam, users = optax.adam(0.1), partial(jaxlr.manual_gradient, l2=0.1)
    for gradient in ("both", users):
        step = partial(jaxlr.update_step, optimizer=adam, gradient=gradient, l2=0.1)
        results.append(step(params, adam.init(params), X, y)[0])
    if fits:
        train = partial(jaxlr.train, X, y, epochs=2, tol=0)
        results.append(train(optimizer=adam, batch_size=10, intercept=False, l2=0.1).params)
        results.append(train(optimizer=jaxlr.sgd(0.1), l1=0.01).params)
    return results


def problem(n_classes):
    X, y = draw(16, 4, n_classes)
    params = jaxlr.init_params(4, n_classes, key=jax.random.key(0), scale=1.0)
    return params, np.float32(X), y, np.arange(16) % 3


def assert_same(found, expected):
    jax.tree.map(partial(assert_allclose, rtol=1e-4, atol=1e-6), found, expected)


@pytest.mark.parametrize(
    ("name", "n_classes"), [("promotion", 2), *((name, 3) for name in SETTINGS)]
)
def test_results_do_not_depend_on_a_debugging_flag(name, n_classes):
    arguments = problem(n_classes)
    with ExitStack() as stack:
        for setting in SETTINGS[name]:
            stack.enter_context(setting())
        found = everything(*arguments)
    assert_same(found, everything(*arguments))


def test_the_users_gradient_runs_under_the_users_promotion_rules():
    def gradient(params, X, y):
        return params.coef + params.intercept, params.intercept

    _, X, y, _ = problem(3)
    with jax.numpy_rank_promotion("raise"), pytest.raises(ValueError, match="rank_promotion"):
        jaxlr.train(X, y, optimizer=jaxlr.sgd(0.1), gradient=gradient)


def on_a_mesh():
    params, *rows = arguments = problem(3)
    expected = everything(*arguments)
    mesh = jax.make_mesh((2, 2), ("rows", "columns"), (jax.sharding.AxisType.Explicit,) * 2)

    def put(values, *axes):
        return jax.device_put(values, jax.NamedSharding(mesh, jax.P(*axes)))

    split = jaxlr.Params(put(params.coef, "columns"), put(params.intercept))
    by_row = [put(values, "rows") for values in rows]
    assert_same(everything(params, *by_row), expected)
    with jax.set_mesh(mesh):
        assert_same(everything(*jax.device_get(arguments)), expected)
        traced = jax.jit(partial(everything, fits=False))
        found = traced(split, put(rows[0], "rows", "columns"), *by_row[1:])
    assert_same(found, expected[:-2])
    assert found[0].sharding.spec[0] == "rows"
    assert found[5].coef.sharding.spec[0] == found[-1].coef.sharding.spec[0] == "columns"


def test_results_do_not_depend_on_a_mesh():
    code = "from tests.test_jax_settings import on_a_mesh; on_a_mesh()"
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4"}
    root = Path(__file__).parents[1]
    subprocess.run([sys.executable, "-c", code], check=True, cwd=root, env=environment)
