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

pytestmark = pytest.mark.usefixtures("quick_compiling")

SETTINGS = {
    "promotion": (
        partial(jax.numpy_rank_promotion, "raise"),
        partial(jax.numpy_dtype_promotion, "strict"),
    ),
    "debug_nans, eagerly": (partial(jax.debug_nans, True), jax.disable_jit),
}


def functions(params, X, y, weight):
    """The results of each pure function and of `update_step`."""
    options = {"sample_weight": weight, "l2": 0.1}
    z = jaxlr.logits(params, X)
    results = [
        jaxlr.probabilities(params, X),
        jaxlr.softmax(z),
        jaxlr.softmax_cross_entropy(z, y),
        jaxlr.loss(params, X, y, **options),
        jax.jit(jax.grad(jaxlr.loss))(params, X, y, **options),
        jaxlr.manual_gradient(params, X, y, **options),
        jaxlr.autodiff_gradient(params, X, y, **options),
        jaxlr.manual_hessian(params, X, y, **options),
        jaxlr.manual_hvp(params, params, X, y, **options),
    ]
    adam = optax.adam(0.1)
    step = partial(jaxlr.update_step, optimizer=adam, gradient=jaxlr.manual_gradient)
    return [*results, step(params, adam.init(params), X, y)[0]]


def trained(X, y):
    options = {"batch_size": 10, "intercept": False, "l2": 0.1, "epochs": 1, "tol": 0}
    return jaxlr.train(X, y, optimizer=optax.adam(0.1), **options).params


def problem():
    X, y = draw(16, 4, 3)
    params = jaxlr.init_params(4, 3, key=jax.random.key(0), scale=1.0)
    return params, np.float32(X), y, np.arange(16) % 3


def assert_same(found, expected):
    jax.tree.map(partial(assert_allclose, rtol=1e-4, atol=1e-6), found, expected)


@pytest.mark.parametrize("name", SETTINGS)
def test_results_do_not_depend_on_a_debugging_flag(name):
    arguments = problem()
    with ExitStack() as stack:
        for setting in SETTINGS[name]:
            stack.enter_context(setting())
        found = functions(*arguments), trained(*arguments[1:3])
    assert_same(found, (functions(*arguments), trained(*arguments[1:3])))


def test_the_users_gradient_runs_under_the_users_promotion_rules():
    def gradient(params, X, y):
        return params.coef + params.intercept, params.intercept

    _, X, y, _ = problem()
    with jax.numpy_rank_promotion("raise"), pytest.raises(ValueError, match="rank_promotion"):
        jaxlr.train(X, y, optimizer=jaxlr.sgd(0.1), gradient=gradient)


def on_a_mesh():
    params, *rows = arguments = problem()
    expected, fitted = functions(*arguments), trained(*rows[:2])
    mesh = jax.make_mesh((2, 2), ("rows", "columns"), (jax.sharding.AxisType.Explicit,) * 2)

    def put(values, *axes):
        return jax.device_put(values, jax.NamedSharding(mesh, jax.P(*axes)))

    split = jaxlr.Params(put(params.coef, "columns"), put(params.intercept))
    by_row = [put(values, "rows") for values in rows]
    assert_same(
        jaxlr.manual_gradient(params, *by_row[:2], sample_weight=by_row[2], l2=0.1), expected[5]
    )
    with jax.set_mesh(mesh):
        assert_same([trained(*rows[:2]), trained(*by_row[:2])], [fitted, fitted])
        assert_same(jaxlr.loss(split, *by_row[:2], sample_weight=by_row[2], l2=0.1), expected[3])
        found = jax.jit(functions)(split, put(rows[0], "rows", "columns"), *by_row[1:])
    assert_same(found, expected)
    assert found[0].sharding.spec[0] == "rows"
    assert found[5].coef.sharding.spec[0] == found[-1].coef.sharding.spec[0] == "columns"


def test_results_do_not_depend_on_a_mesh():
    code = "from tests.test_jax_settings import on_a_mesh; on_a_mesh()"
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    root = Path(__file__).parents[1]
    subprocess.run([sys.executable, "-c", code], check=True, cwd=root, env=environment)
