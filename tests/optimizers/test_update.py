"""`update_step`, `sgd`, and optax optimizers as arguments."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jaxlr
from tests import oracle
from tests.oracle import draw

pytestmark = pytest.mark.usefixtures("x64")
X, Y = draw(40, 3, 3)
START = jaxlr.Params(np.linspace(-1, 1, 9).reshape(3, 3), np.array([0.5, -1, 2]))


def run(optimizer, steps=3, **options):
    params = jax.device_put(START)
    state = optimizer.init(params)
    for _ in range(steps):
        params, state, info = jaxlr.update_step(params, state, X, Y, optimizer=optimizer, **options)
    return np.r_[params.coef, params.intercept[None]], info


@pytest.mark.parametrize("gradient", ["manual", "autodiff", "both"])
def test_a_step_is_the_textbooks(gradient):
    moved, info = run(jaxlr.sgd(0.01), 1, gradient=gradient, l2=0.5, reduction="sum")
    expected = np.vstack(START) - 0.01 * np.vstack(oracle.gradient(START, X, Y, 0.5))
    assert_allclose(moved, expected, rtol=1e-13)
    assert info.loss == pytest.approx(oracle.objective(START, X, Y, 0.5), rel=1e-14)
    assert info.disagreement <= 1 if gradient == "both" else info.disagreement is None


def test_a_users_gradient_is_applied_and_a_slight_error_shows():
    def slightly_wrong(params, X, y):
        return jax.tree.map(lambda g: g * (1 + 1e-10), jaxlr.manual_gradient(params, X, y))

    moved, info = run(jaxlr.sgd(1e6), 1, gradient=slightly_wrong)
    expected = np.vstack(START) - 1e6 * (1 + 1e-10) * np.vstack(oracle.gradient(START, X, Y)) / 40
    assert_allclose(moved, expected, rtol=1e-12)
    assert info.disagreement > 1


ONLY_COEF = jaxlr.Params(True, False)


def decay(**mask):
    return optax.add_decayed_weights(0.3, **mask)


@pytest.mark.parametrize(
    "make",
    [
        lambda **mask: optax.adamw(0.1, weight_decay=0.3, **mask),
        lambda **mask: optax.lamb(0.1, weight_decay=0.3, **mask),
        lambda **mask: optax.chain(decay(**mask), optax.adam(optax.linear_schedule(0, 0.1, 2))),
        lambda **mask: optax.chain(decay(**mask), optax.lbfgs(0.1, linesearch=None)),
        lambda **mask: optax.MultiSteps(optax.chain(decay(**mask), optax.sgd(0.1)), 2),
        lambda **mask: optax.apply_if_finite(optax.chain(decay(**mask), optax.sgd(0.1)), 2),
        lambda **mask: optax.inject_hyperparams(optax.adamw)(0.1, weight_decay=0.3, **mask),
        lambda **mask: optax.contrib.schedule_free(optax.chain(decay(**mask), optax.sgd(0.1)), 0.1),
    ],
)
def test_weight_decay_spares_the_intercept_as_a_mask_would(make):
    masked, params = make(mask=ONLY_COEF), jax.device_put(START)
    state, update = masked.init(params), jax.jit(masked.update)
    for _ in range(3):
        updates, state = update(jaxlr.autodiff_gradient(params, X, Y), state, params)
        params = optax.apply_updates(params, updates)
    assert_allclose(run(make(), gradient="manual")[0], np.vstack(params), rtol=1e-9)


def test_other_uses_of_the_intercept_are_left_alone():
    optimizer, params = optax.contrib.madgrad(0.1), jax.device_put(START)
    updates, _ = optimizer.update(
        jaxlr.autodiff_gradient(params, X, Y), optimizer.init(params), params
    )
    assert_allclose(
        run(optimizer, 1)[0], np.vstack(optax.apply_updates(params, updates)), rtol=1e-9
    )


def test_equal_optimizers_share_a_program_and_different_ones_do_not():
    def table(last):
        return optax.sgd(jax.jit(lambda count: jnp.asarray(np.array([0.1, 0.1, last]))[count]))

    injected = optax.inject_hyperparams(optax.sgd)
    for optimizer in (jaxlr.sgd(0.1), optax.adam(0.1), injected(0.1)):
        run(optimizer)
    with oracle.compilations() as programs:
        for optimizer in (jaxlr.sgd(2), optax.adam(0.1), injected(0.2)):
            run(optimizer, l2=0.3)
    assert not programs
    assert (run(optax.adam(0.1))[0] != run(optax.adam(0.1 + 1e-12))[0]).any()
    assert (run(table(0.1))[0] != run(table(0.2))[0]).any()


@pytest.mark.parametrize(
    "make",
    [
        jaxlr.sgd,
        optax.sgd,
        lambda rate: optax.chain(optax.add_decayed_weights(0 * rate), optax.sgd(rate)),
    ],
)
def test_vmap_over_learning_rates(make):
    def moved(rate):
        optimizer = make(rate)
        return jaxlr.update_step(START, optimizer.init(START), X, Y, optimizer=optimizer)[0].coef

    rates = np.array([0.1, 0.2])
    expected = START.coef - rates[:, None, None] * oracle.gradient(START, X, Y)[0] / 40
    assert_allclose(jax.vmap(moved)(rates), expected, rtol=1e-12)


@pytest.mark.parametrize("rate", [-1, np.nan, "0.1", lambda count: 0.1])
def test_sgd_refuses_a_bad_rate(rate):
    with pytest.raises((TypeError, ValueError), match=r"learning_rate|schedule"):
        jaxlr.sgd(rate)
