"""L1: exact zeros, and the optimality conditions."""

import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression

import jaxlr
from tests import oracle
from tests.oracle import draw, draw_sparse


def assert_stationary(fit, X, y, l1, l2=0.0):
    coef, n = fit.params.coef, len(y)
    slopes, intercept_slope = (g / n for g in oracle.gradient(fit.params, X, y, n * l2))
    excess = np.where(coef == 0, abs(slopes) - l1, abs(slopes + l1 * np.sign(coef)))
    assert fit.converged
    assert max(excess.max(), abs(intercept_slope).max()) < 1e-7
    assert 0 < (coef == 0).sum() < coef.size


@pytest.mark.parametrize(
    ("n", "d", "n_classes", "l1", "l2", "raw"),
    [
        (500, 8, 2, 0.05, 0.0, False),
        (500, 8, 2, 0.2, 0.1, True),
        (2000, 50, 2, 0.005, 0.0, True),
        (500, 8, 4, 0.01, 0.0, True),
        (500, 8, 4, 0.01, 0.1, False),
        (150_000, 30, 2, 0.01, 0.0, True),
        (60, 600, 2, 0.01, 0.0, False),
        (60, 600, 3, 0.02, 0.0, True),
        (3000, 150, 40, 1e-3, 0.0, False),
    ],
)
def test_optimality_conditions(n, d, n_classes, l1, l2, raw):
    X, y = draw(n, d, n_classes, raw=raw)
    assert_stationary(jaxlr.train(X, y, l1=l1, l2=l2), X, y, l1, l2)


def test_raw_breast_cancer_with_a_repeated_column():
    X, y = load_breast_cancer(return_X_y=True)
    X[:, 0] = X[:, 23]
    assert_stationary(jaxlr.train(X, y, l1=1e-3), X, y, 1e-3)


def test_sparse_input():
    X = draw_sparse((1000, 2000), 0.01)
    y = (X @ np.random.default_rng(0).normal(size=2000) > 0).astype(int)
    assert_stationary(jaxlr.train(X, y, l1=3e-4), X, y, 3e-4)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_equals_saga(n_classes):
    X, y = draw(500, 8, n_classes)
    peer = LogisticRegression(alpha=20, l1_ratio=0.75, solver="saga", tol=1e-12, max_iter=10_000)
    fit = jaxlr.train(X, y, l1=15, l2=5, reduction="sum")
    assert_allclose(np.atleast_2d(fit.params.coef.T), peer.fit(X, y).coef_, atol=1e-8)
    assert_allclose(fit.params.intercept, peer.intercept_.squeeze(), atol=1e-8)


def test_a_penalty_factor_is_a_rescaled_column():
    X, y = draw(500, 8, 2)
    factors = np.linspace(0.5, 4, 8)
    fit, rescaled = (
        jaxlr.train(X, y, l1=0.01, penalty_factor=factors),
        jaxlr.train(X / factors, y, l1=0.01),
    )
    assert_allclose(fit.params.coef, rescaled.params.coef / factors, atol=1e-8)
    spared = jaxlr.train(X, y, l1=10, penalty_factor={"x2": 0})
    assert_allclose(
        spared.params.coef, np.eye(8)[2] * jaxlr.train(X[:, [2]], y).params.coef, atol=1e-8
    )


def test_sgd_takes_a_proximal_step_and_other_optimizers_are_refused():
    X, y = draw(500, 8, 2)
    assert_stationary(jaxlr.train(X, y, l1=0.05, optimizer=jaxlr.sgd(1), tol=1e-15), X, y, 0.05)
    with pytest.raises(ValueError, match="proximal"):
        jaxlr.train(X, y, l1=0.05, optimizer=optax.adam(0.1))
