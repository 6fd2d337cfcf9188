"""Separation is found and named exactly where it exists, and Firth's fit removes it."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris

import jaxlr
from tests import oracle
from tests.oracle import LN9, T_X, draw

T_FRAME = pd.DataFrame({"x": T_X[:, 0]})
COMPLETE, QUASI = T_X[:, 0].astype(int), np.array([1, 1, 0, 0, 1, 1, 1, 1])


@pytest.mark.parametrize(
    ("y", "limits", "firth"),
    [(COMPLETE, [0, 1], [-LN9, 2 * LN9]), (QUASI, [0.5, 1], [0, LN9])],
)
def test_the_column_is_named_and_firth_has_its_closed_form(y, limits, firth):
    with pytest.warns(jaxlr.SeparationWarning, match="'x'.*firth"):
        fit = jaxlr.train(T_FRAME, y)
    assert (fit.status, fit.converged) == ("separated", False)
    assert_allclose(jaxlr.predict_proba(fit, T_FRAME)[3:5, 1], limits, atol=1e-8)
    assert_allclose(jaxlr.train(T_FRAME, y, firth=True).contrasts()[1], firth, atol=1e-8)


def test_a_leaked_label_is_named_alone():
    X, y = draw(500, 7, 2)
    with pytest.warns(jaxlr.SeparationWarning, match="completely separated by 'x7', so"):
        jaxlr.train(np.c_[X, y], y)


def test_iris_names_setosa_alone():
    iris = load_iris()
    with pytest.warns(jaxlr.SeparationWarning, match="setosa") as caught:
        jaxlr.train(iris.data, iris.target_names[iris.target])
    assert "virginica" not in str(caught[0].message)
    assert jaxlr.train(iris.data[50:], iris.target[50:]).converged


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_verdict_is_a_linear_programs(n_classes):
    rng, verdicts = np.random.default_rng(n_classes), []
    for seed in range(150):
        X, y = draw(rng.integers(8, 70), 3, n_classes, seed, signal=rng.choice([1, 3, 10]))
        if seed % 2:
            X[:, 0] = rng.random(len(y)) < 0.1
        if seed % 3 == 0:
            X = X.round()
        with warnings.catch_warnings(action="ignore"):
            status = jaxlr.train((X + 100) * [1e-3, 1, 1e4], y).status
        verdicts.append(oracle.is_separated(X, y))
        assert status == ("separated" if verdicts[-1] else "converged"), seed
    assert 30 < sum(verdicts) < 120


@pytest.mark.parametrize("overlap", [1e-3, 1e-7])
def test_a_slight_overlap_is_not_separation(overlap):
    x = np.array([-2, -1, overlap, -overlap, 1, 2])
    assert jaxlr.train(x[:, None], [0, 0, 0, 1, 1, 1]).converged


@pytest.mark.parametrize("level", ["a", "z"])
def test_one_row_in_a_tall_table_even_as_the_reference(level):
    X, y = draw(150_000, 30, 2)
    frame = pd.DataFrame(X).assign(group=np.where(np.arange(len(y)) % 2, "m", "n"))
    frame.loc[77, "group"] = level
    with pytest.warns(jaxlr.SeparationWarning, match=rf"by 'group\[{level}\]', so"):
        assert jaxlr.train(frame, y).status == "separated"


def test_wide_data_is_completely_separated_with_moderate_coefficients():
    X, y = draw(40, 300, 3)
    with pytest.warns(jaxlr.SeparationWarning, match="completely"):
        fit = jaxlr.train(X, y)
    assert (jaxlr.predict(fit, X) == y).all()
    assert abs(fit.params.coef).max() < 100


def test_beyond_the_size_of_a_hessian():
    d = 6000
    X = scipy.sparse.csr_array(scipy.sparse.kron(scipy.sparse.eye_array(d), np.ones((3, 1))))
    y = np.tile([0, 1, 1], d)
    assert_allclose(jaxlr.train(X, y, intercept=False).params.coef, np.log(2), rtol=1e-5)
    y[3 * 17] = 1
    with pytest.warns(jaxlr.SeparationWarning, match="by 'x17',"):
        jaxlr.train(X, y, intercept=False)


def test_a_class_with_no_rows_keeps_its_column():
    X, y = draw(500, 8, 3)
    with pytest.warns(jaxlr.SeparationWarning, match="3 have no weight"):
        fit = jaxlr.train(X, y, classes=[0, 1, 2, 3], l2=0.1)
    assert jaxlr.predict_proba(fit, X)[:, 3].max() < 1e-8


def test_a_stop_that_the_user_asked_for_keeps_its_name():
    assert jaxlr.train(T_X, COMPLETE, epochs=20, tol=0).status == "max_steps"


def test_firth_with_dependent_columns_and_weights():
    with pytest.warns(jaxlr.DependenceWarning):
        fit = jaxlr.train([[0, 1], [1, 0]], [0, 1], sample_weight=[4, 4], firth=True)
    assert_allclose(jaxlr.predict_proba(fit, [[0, 1], [1, 0]])[:, 1], [0.1, 0.9], atol=1e-9)


def test_firth_with_a_category_has_its_closed_form():
    fit = jaxlr.train(pd.DataFrame({"g": list("aaaabbbb")}), [0, 0, 0, 1, 1, 1, 1, 1], firth=True)
    assert_allclose(fit.contrasts()[1], np.log([1.5 / 3.5, 4.5 / 0.5 * 3.5 / 1.5]), rtol=1e-8)


@np.errstate(all="ignore")
def test_firth_finds_the_best_optimum_that_a_grid_does():
    rng, axis = np.random.default_rng(0), np.sinh(np.linspace(-4.5, 4.5, 161))
    for _ in range(40):
        x = rng.lognormal(size=rng.integers(6, 14))
        y = (2 * np.log(x) + rng.logistic(size=len(x)) > 0).astype(int)
        x[x.argmax()], y[x.argmax()], y[x.argmin()] = x.max() * rng.uniform(2, 20), 1, 0
        z = axis[:, None, None] * x + axis[:, None]
        w = 1 / (2 + 2 * np.cosh(z))
        spread = w.sum(-1) * (w * (x - ((w @ x) / w.sum(-1))[..., None]) ** 2).sum(-1)
        values = np.logaddexp(0, (1 - 2 * y) * z).sum(-1) - np.log(spread) / 2
        assert jaxlr.train(x[:, None], y, firth=True, reduction="sum").loss <= np.nanmin(values)


def test_firths_loss_includes_half_the_log_determinant():
    X, y = draw(500, 8, 2, raw=True)
    fit, A = jaxlr.train(X, y, firth=True, reduction="sum"), np.c_[X, np.ones(500)]
    curvature = jaxlr.predict_proba(fit, X).prod(1)
    expected = oracle.objective(fit.params, X, y) - np.linalg.slogdet(A.T * curvature @ A)[1] / 2
    assert fit.loss == pytest.approx(expected, rel=1e-10)
