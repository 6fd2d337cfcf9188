"""`update_step`, `sgd`, and optax optimizers as arguments."""

from dataclasses import dataclass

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


def test_a_gradient_is_run_as_it_stands_and_new_arrays_in_it_compile_nothing():
    @dataclass
    class Noisy:  # It cannot be hashed.
        key: jax.Array
        size: float = 1.0

        def __call__(self, params, X, y):
            noise = jax.nn.relu(jax.random.normal(self.key, (3, 3)))
            return self.size * noise, params.intercept

    def check():
        noise = np.maximum(jax.random.normal(noisy.key, (3, 3)), 0)
        moved = run(jaxlr.sgd(1), 1, gradient=noisy)[0]
        assert_allclose(moved[:3], START.coef - noisy.size * noise, rtol=1e-14)

    noisy = Noisy(jax.random.key(0))
    check()
    noisy.key = jax.random.key(1)
    with oracle.compilations() as programs:
        check()
    assert not programs
    noisy.size = -2.0
    check()


@pytest.mark.parametrize("constant", [np.float64, np.ones(3).__mul__, jax.random.key])
def test_constants_inside_the_users_own_jit_tell_gradients_apart(constant):
    def moved(seed):
        held = constant(seed)

        @jax.jit
        def gradient(params, X, y):
            value = jax.random.normal(held, (3,)) if constant is jax.random.key else held
            return params.coef, value * params.intercept

        return run(jaxlr.sgd(1), 1, gradient=gradient)[0][3]

    assert (moved(1) != moved(2)).all()


def test_a_schedule_is_run_as_it_stands():
    rate = 0.0
    optimizer = optax.sgd(lambda count: rate)
    assert_allclose(run(optimizer)[0], np.vstack(START), rtol=0)
    rate = 0.1
    assert_allclose(run(optimizer)[0], run(jaxlr.sgd(0.1))[0], rtol=1e-14)
