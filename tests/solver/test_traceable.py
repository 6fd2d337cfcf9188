"""`solve` under jit, vmap and grad."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlr
from tests import oracle
from tests.oracle import LN9, T_X, T_Y, draw


def test_float32_far_from_zero():
    params, info = jax.jit(jaxlr.solve, static_argnums=2)(np.float32(T_X + 10_000), T_Y, 2)
    assert info.converged and params.coef.dtype == np.float32
    assert_allclose(params.coef, [LN9], rtol=1e-4)


@pytest.mark.usefixtures("x64", "quick_compiling")
@pytest.mark.parametrize("n_classes", [2, 3])
def test_vmap_over_penalties_weights_targets_and_data(n_classes):
    X, y = map(
        np.stack, zip(*(draw(80, 3, n_classes, seed, raw=True) for seed in range(4)), strict=True)
    )
    l2, weight = np.array([0, 1e-3, 1, 100]), np.random.default_rng(0).poisson(2, (4, 80))

    def fit(X, y, l2, weight):
        return jaxlr.solve(X, y, n_classes, l2=l2, sample_weight=weight, reduction="sum")[1]

    info = jax.vmap(fit)(X, y, l2, weight)
    assert info.converged.all()
    assert_allclose(info.loss, list(map(oracle.optimum, X, y, l2, weight, strict=True)), rtol=1e-10)


@pytest.mark.usefixtures("x64", "quick_compiling")
@pytest.mark.parametrize(("d", "n_classes"), [(3, 2), (3, 3), (600, 3)])
def test_implicit_derivatives_match_finite_differences(d, n_classes):
    (X, y), rng = draw(60, d, n_classes), np.random.default_rng(0)
    classes = () if n_classes == 2 else (n_classes,)
    inputs = {
        "X": X,
        "l2": 0.05,
        "sample_weight": rng.random(60) + 0.5,
        "offset": rng.normal(size=(60, *classes)),
    }

    @jax.jit
    def score(inputs):
        params, _ = jaxlr.solve(y=y, n_classes=n_classes, **inputs)
        return jaxlr.loss(params, X[::-1], y)

    slopes = jax.grad(score)(inputs)
    for name, value in inputs.items():
        change = rng.normal(size=np.shape(value))
        ahead, behind = (score(inputs | {name: value + h * change}) for h in (1e-5, -1e-5))
        assert np.vdot(slopes[name], change) == pytest.approx(
            float(ahead - behind) / 2e-5, rel=1e-6
        )


@pytest.mark.usefixtures("x64")
def test_first_and_second_derivatives_have_their_closed_form():
    def slope(w):  # The slope is log(3 w).
        weight = jnp.array([1, 3, 1, 1.0]).at[2].set(w)
        return jaxlr.solve(T_X[2:6], np.array([1, 0, 1, 0]), 2, sample_weight=weight)[0].coef[0]

    assert_allclose([jax.grad(slope)(3.0), jax.hessian(slope)(3.0)], [1 / 3, -1 / 9], rtol=1e-9)


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize(
    "y", [T_X[:, 0], np.array([1, 1, 0, 0, 1, 1, 1, 1.0]), np.ones(8), T_Y + 1.0]
)
def test_without_an_optimum_the_derivative_is_nan(y, double):
    def slope(weight):
        params, info = jaxlr.solve(T_X, y, 2, sample_weight=weight)
        return params.coef[0], info.converged

    with jax.enable_x64(double):
        derivative, converged = jax.grad(slope, has_aux=True)(jnp.ones(8))
        assert not converged and np.isnan(derivative).all()


@pytest.mark.usefixtures("x64", "quick_compiling")
def test_a_warm_start_saves_steps_and_a_wild_one_does_no_harm():
    X, y = draw(80, 3, 3, raw=True)
    params, cold = jaxlr.solve(X, y, 3, l2=0.1)
    assert jaxlr.solve(X, y, 3, l2=0.1, init=params)[1].steps <= 1 < cold.steps
    wild = jax.tree.map(lambda values: -1e6 * values, params)
    assert float(jaxlr.solve(X, y, 3, l2=0.1, init=wild)[1].loss) == pytest.approx(
        float(cold.loss), rel=1e-12
    )


def test_a_column_of_almost_nothing_under_a_ridge():
    X, y = draw(400, 6, 2)
    best, X[:, 5] = oracle.optimum(X[:, :5], y, 1.0), 1e-24 * X[:, 5]
    _, info = jaxlr.solve(np.float32(X), y, 2, l2=1.0, reduction="sum")
    assert info.converged and info.gap <= 1e-6 and float(info.loss) == pytest.approx(best, rel=1e-5)


@pytest.mark.usefixtures("x64")
def test_with_no_intercept_and_with_dependent_columns():
    params, info = jaxlr.solve(np.c_[T_X, 1 - T_X], T_Y, 2, intercept=False)
    assert info.converged and params.intercept == 0
    assert_allclose(params.coef, [LN9 / 2, -LN9 / 2], rtol=1e-9)
    assert jaxlr.solve(np.c_[T_X, 1 - T_X], T_Y, 2)[1].converged


@pytest.mark.usefixtures("quick_compiling")
def test_multi_hot_labels_are_no_softmax_but_a_map_of_sigmoids():
    X, Y = np.float32(T_X), np.float32([T_Y, T_Y, 1 - T_Y]).T
    params, info = jaxlr.solve(X, Y, 3)
    assert not info.converged and np.isnan(params.coef).all()
    params, info = jax.vmap(lambda y: jaxlr.solve(X, y, 2), 1)(Y)
    assert_allclose(params.coef[:, 0], [LN9, LN9, -LN9], rtol=1e-5)
