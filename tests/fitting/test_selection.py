"""Choosing a penalty equals refitting by hand on each fold."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxlr
from tests import oracle
from tests.oracle import draw


def curve_by_hand(X, y, folds, name, grid, **options):
    totals = np.zeros(len(grid))
    for fold in np.unique(folds):
        held = folds == fold
        for i, value in enumerate(grid):
            fit = jaxlr.train(X[~held], y[~held], **{name: value}, **options)
            P = jaxlr.predict_proba(fit, X[held], unseen="average")
            totals[i] -= np.log(P[np.arange(held.sum()), y[held]]).sum()
    return totals / len(y)


@pytest.mark.parametrize(("name", "n_classes"), [("l2", 2), ("l2", 3), ("l1", 3)])
def test_scaling_medians_and_levels_are_learned_inside_each_fold(name, n_classes):
    (numbers, y), folds = draw(200, 3, n_classes, raw=True), np.arange(200) // 50
    numbers[:, 0] *= 1 + folds
    X = pd.DataFrame(numbers).mask(np.random.default_rng(0).random((200, 3)) < 0.1)
    X["group"] = np.where(np.arange(200) < 9, "rare", np.array(list("aab"))[(y + folds // 3) % 3])
    grid, options = [0.1, 0.02, 0.004], {"standardize": True, "missing": "impute", "tol": 1e-16}
    fit = jaxlr.train(X, y, folds=folds, **{name: grid[::-1]}, **options)
    expected = curve_by_hand(X, y, folds, name, grid, **options)
    assert_allclose(fit.cv.loss, expected, rtol=1e-6)
    assert fit.cv.best == getattr(fit.settings, name) == grid[expected.argmin()]
    for coef, value in zip(fit.cv.path.coef, grid, strict=True):
        # Under L1, how levels and intercepts share an effect is not unique. The slopes are.
        alone = jaxlr.train(X, y, **{name: value}, **options)
        assert_allclose(coef[:3], alone.params.coef[:3], rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize(("n_classes", "n_folds"), [(2, 4), (3, 8)])
def test_folds_solved_together_equal_folds_solved_apart(n_classes, n_folds):
    (numbers, y), folds = draw(200, 3, n_classes, raw=True), np.arange(200) * n_folds // 200
    X, counts = pd.DataFrame(numbers * (1 + folds[:, None])), np.arange(200) % 4
    X["group"] = np.where(np.arange(200) < 9, "rare", np.array(list("aab"))[(y + folds // 3) % 3])
    grid, options = [0.1, 0.02, 0.004], {"standardize": True, "tol": 1e-16}
    fit = jaxlr.train(X, y, l2=grid, folds=folds, sample_weight=counts, **options)
    rows = np.repeat(np.arange(200), counts)
    expected = curve_by_hand(X.iloc[rows], y[rows], folds[rows], "l2", grid, **options)
    assert_allclose(fit.cv.loss, expected, rtol=1e-7)


def test_a_search_with_an_offset_scores_with_it():
    (X, y), folds = draw(300, 4, 2), np.arange(300) % 3
    offset = 2.0 * y - 1 + X[:, 0]
    fit, total = jaxlr.train(X, y, l2=[1.0, 0.01], folds=folds, offset=offset, tol=1e-16), 0
    for held in folds == np.arange(3)[:, None]:
        alone = jaxlr.train(X[~held], y[~held], l2=0.01, offset=offset[~held])
        total += oracle.objective(alone.params, X[held], y[held], offset=offset[held])
    assert fit.cv.loss[1] == pytest.approx(total / 300, rel=1e-7)


def test_a_large_search_is_as_exact_and_compiles_no_more_for_other_folds():
    (X, y), grid = draw(30_000, 8, 4), [1000.0, 100, 10]
    folds = np.arange(len(y)) % 3
    expected = curve_by_hand(X, y, folds, "l2", grid, reduction="sum", tol=1e-20)
    for tol, digits in ((None, 6), (1e-16, 8)):  # As the docs say; and the gap's square root.
        fit = jaxlr.train(X, y, l2=grid, folds=folds, reduction="sum", tol=tol)
        assert_allclose(fit.cv.loss, expected, rtol=10**-digits)
    with oracle.compilations() as programs:
        jaxlr.train(X, y, l2=grid, folds=3, reduction="sum")
    assert not programs


@pytest.mark.parametrize("name", ["l2", "l1"])
@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_the_grid_from_the_data_brackets_the_best(name, scale):
    X, y = draw(100, 40, 2, signal=2)
    cv = jaxlr.train(X * scale, y, **{name: "cv"}).cv
    assert cv.grid[0] > cv.best > cv.grid[-1]
    assert abs(cv.path.coef[0]).max() < 0.02 * abs(cv.path.coef[-1]).max()


def test_a_validation_set_replaces_the_folds():
    X, y = draw(300, 40, 2)
    fit = jaxlr.train(X[:100], y[:100], l2=[10, 0.1, 1e-3], validation=(X[100:], y[100:]))
    losses = [oracle.objective(p, X[100:], y[100:]) / 200 for p in zip(*fit.cv.path, strict=True)]
    assert_allclose(fit.cv.loss, losses, rtol=1e-10)


def test_the_path_holds_the_final_fit_under_l1():
    fit = jaxlr.train(*draw(300, 4, 3, raw=True), l1=[0.1, 0.01], tol=1e-16)
    for stack, final in zip(fit.cv.path, fit.params, strict=True):
        assert_allclose(stack[fit.cv.loss.argmin()], final, atol=1e-6)


@pytest.mark.parametrize(("name", "sentinel"), [("l2", 1e9), ("l2", 1e30), ("l1", 1e30)])
def test_a_search_sees_past_sentinels(name, sentinel):
    rng, folds = np.random.default_rng(0), np.arange(500) % 5
    X = rng.normal(size=(500, 4))
    y = (2 * X[:, 0] + X[:, 1] + rng.logistic(size=500) > 0).astype(int)
    X[:2, 0], y[:2] = sentinel, 1
    cv = jaxlr.train(X, y, folds=folds, **{name: "cv"}).cv
    assert cv.loss.min() == pytest.approx(curve_by_hand(X, y, folds, name, [cv.best])[0], rel=1e-5)
    assert cv.loss.min() < 0.47


def test_a_search_says_when_its_fits_stall():
    X, y = draw(200, 3, 2)
    X[:2, :2] = 1e30
    with pytest.warns(jaxlr.ConvergenceWarning) as caught:
        jaxlr.train(X, y, l2=[1.0, 0.01], folds=2)
    assert "the search did not converge for 2" in str(caught[-1].message)


def test_chunks_give_the_same_curve():
    (X, y), options = draw(600, 4, 3), {"l2": [1.0, 0.01], "folds": np.arange(600) % 3}
    fit = jaxlr.train(lambda: zip(np.split(X, 3), np.split(y, 3), strict=True), **options)
    assert_allclose(fit.cv.loss, jaxlr.train(X, y, **options).cv.loss, rtol=1e-6)


def test_a_class_of_one_row_keeps_its_column():
    X, y = draw(500, 8, 3)
    y[-1] = 3
    fit = jaxlr.train(X, y, l2="cv")
    assert fit.converged and jaxlr.predict_proba(fit, X).shape == (500, 4)
    assert fit.cv.loss.max() < np.log(4)


@pytest.mark.parametrize("folds", [1, 1000, [0] * 500, [0, 1]])
def test_bad_folds_are_refused(folds):
    with pytest.raises(ValueError, match="folds"):
        jaxlr.train(*draw(500, 8, 3), l2="cv", folds=folds)


@pytest.mark.parametrize("name", ["l2", "l1"])
@pytest.mark.parametrize("small", [1e-5, 1e-12])
def test_the_grid_reaches_a_useful_column_in_small_units(name, small):
    """Forty columns of noise turn the curve long before the penalty lets go of the useful one."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 41))
    y = (2 * X[:, 0] + rng.logistic(size=600) > 0).astype(int)
    X[:, 0] *= small
    found, wide = (
        jaxlr.train(X, y, **{name: grid}).cv.loss for grid in ("cv", 10.0 ** np.arange(2, -32, -1))
    )
    assert found.min() < 1.001 * wide.min() < 0.6


def test_the_search_stops_once_the_loss_has_clearly_turned():
    cv = jaxlr.train(*draw(100, 300, 2, signal=3), l2="cv").cv
    assert 2 <= len(cv.grid) - 1 - cv.loss.argmin() <= 4 and cv.loss[-1] > 1.005 * cv.loss.min()


def test_the_grid_goes_on_where_the_best_is_at_an_edge():
    rng = np.random.default_rng(0)
    cv = jaxlr.train(rng.normal(size=(200, 30)), np.arange(200) % 2, l2="cv").cv
    assert cv.grid[0] > 1e3 and cv.loss.min() == pytest.approx(np.log(2), rel=1e-5)


def test_the_one_standard_error_choice_is_that_of_scikit_learns_fold_scores():
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import PredefinedSplit, cross_val_score

    random, grid, folds = np.random.default_rng(0), [300, 30, 10, 1, 0.1], np.arange(200) % 5
    X = random.normal(size=(200, 4))
    y = X[:, 0] + random.logistic(size=200) > 0
    cv = jaxlr.train(X, y, l2=np.divide(grid, 160), folds=folds).cv
    losses = np.array(
        [
            -cross_val_score(peer, X, y, cv=PredefinedSplit(folds), scoring="neg_log_loss")
            for peer in (LogisticRegression(alpha=l2, tol=1e-10) for l2 in grid)
        ]
    )
    mean, se = losses.mean(1), losses.std(1, ddof=1) / 5**0.5
    np.testing.assert_allclose(cv.se, se, rtol=1e-4)
    assert cv.one_se == grid[np.argmax(mean <= (mean + se)[mean.argmin()])] / 160 > cv.best
    assert jaxlr.train(X, y, l2=grid, validation=0.3).cv.one_se is None
