"""Every optimizer that optax exports runs, step for step, as it does in a plain loop."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jaxlr
from tests.oracle import draw

pytestmark = pytest.mark.usefixtures("x64", "quick_compiling")
X, Y = draw(12, 2, 2)
START = jaxlr.Params(np.array([0.3, -0.2]), np.array(0.7))
STEPS = 7
ARGUMENTS = {"learning_rate": 0.1, "key": 0, "weight_decay": 0.3}
CANNOT_RUN = {"sm3": optax.sm3(0.1), "sophia": optax.contrib.sophia(0.1)}


def exported(module):
    for name, make in inspect.getmembers(module, inspect.isfunction):
        parameters = inspect.signature(make).parameters
        has_rate = {"learning_rate", "max_learning_rate"} & set(parameters)
        required = {k for k, p in parameters.items() if p.default is p.empty}
        if has_rate and not name.startswith(("scale", *CANNOT_RUN)) and required <= set(ARGUMENTS):
            yield name, make, {k: v for k, v in ARGUMENTS.items() if k in parameters}


def loss(params):
    z = X @ params.coef + params.intercept
    return jnp.mean(jnp.logaddexp(0, z) - Y * z)


value_and_grad = jax.jit(jax.value_and_grad(loss))


def plain_loop(optimizer):
    params = jax.device_put(START)
    state, trail = optimizer.init(params), []
    for _ in range(STEPS):
        value, gradient = value_and_grad(params)
        extra = {"value": value, "grad": gradient, "value_fn": loss}
        update = optax.with_extra_args_support(optimizer).update
        updates, state = update(gradient, state, params, **extra)
        params = optax.apply_updates(params, updates)
        free = isinstance(state, optax.contrib.ScheduleFreeState)
        trail.append(optax.contrib.schedule_free_eval_params(state, params) if free else params)
    return np.array([np.r_[point] for point in trail])


def assert_trains_as_the_plain_loop(optimizer):
    options = {"init": START, "epochs": STEPS, "tol": 0, "record_params": True}
    fit = jaxlr.train(X, Y, optimizer=optimizer, gradient="manual", **options)
    assert_allclose(np.c_[fit.history.params][1:], plain_loop(optimizer), rtol=1e-9)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::jaxlr.ConvergenceWarning")
@pytest.mark.parametrize(
    ("make", "arguments"),
    [pytest.param(*rest, id=name) for m in (optax, optax.contrib) for name, *rest in exported(m)],
)
def test_every_exported_optimizer(make, arguments):
    assert_trains_as_the_plain_loop(make(**arguments))


@pytest.mark.parametrize("optimizer", CANNOT_RUN.values(), ids=CANNOT_RUN)
def test_what_fails_in_the_plain_loop_is_refused(optimizer):
    """sm3 takes no scalar parameter, such as this intercept, and sophia wants an `obj_fn`."""
    with pytest.raises((IndexError, ValueError)):
        plain_loop(optimizer)
    with pytest.raises(ValueError, match="cannot work here"):
        jaxlr.train(X, Y, optimizer=optimizer)


def counting():
    """Its state starts as an integer and a scalar, and becomes a float and an array."""

    def update(gradient, state, params):
        state = jax.tree.map(lambda old, g: old + 0.1 * g, state, gradient)
        return jax.tree.map(jnp.negative, state), state

    return optax.GradientTransformation(lambda params: jaxlr.Params(0, 0), update)


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.adamw(0.1, weight_decay=0.5, mask=jaxlr.Params(True, False)),
        optax.adamw(0.1, weight_decay=0.5, mask=lambda params: jaxlr.Params(False, True)),
        optax.inject_hyperparams(optax.adamw)(lambda count: 0.25 / 2**count, weight_decay=0.3),
        optax.MultiSteps(optax.adamw(0.1, weight_decay=0.3), 2),
        optax.flatten(optax.adamw(0.1, weight_decay=0.3)),
        counting(),
    ],
)
def test_masks_wrappers_and_the_users_own_in_train_and_update_step(optimizer):
    assert_trains_as_the_plain_loop(optimizer)
    params, state = START, optimizer.init(START)
    for expected in plain_loop(optimizer):
        params, state, _ = jaxlr.update_step(
            params, state, X, Y, optimizer=optimizer, gradient="manual"
        )
        assert_allclose(np.r_[params], expected, rtol=1e-9)
