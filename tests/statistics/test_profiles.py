"""Profile intervals and tests, against refits by statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import chi2

import jaxlr
from tests.oracle import draw

X, Y = draw(60, 3, 2, raw=True)
SHOWN = ["ci_low", "ci_high", "p"]


def profiled(X, y, train=None, **data):
    fit = jaxlr.train(X, y, **data, **train or {})
    return jaxlr.summary(fit, X, y, **data, intervals="profile").table


def test_the_deviance_at_each_end_and_at_zero():
    A = sm.add_constant(X)
    best = sm.GLM(Y, A, sm.families.Binomial()).fit(tol=1e-13).deviance
    for j, (low, high, p) in enumerate(profiled(X, Y)[SHOWN].to_numpy()):
        models = (
            sm.GLM(Y, np.delete(A, j, 1), sm.families.Binomial(), offset=value * A[:, j])
            for value in (low, high, 0)
        )
        tails = [chi2.sf(model.fit(tol=1e-13).deviance - best, 1) for model in models]
        assert_allclose(tails, [0.05, 0.05, p], rtol=1e-6)


def test_a_saturated_softmax_model_is_a_binary_one_for_each_class():
    x, y, counts = np.c_[[0, 0, 0, 1, 1, 1]], np.tile([0, 1, 2], 2), np.array([5, 2, 7, 3, 9, 1])
    table = profiled(x, y, sample_weight=counts)
    for label in (1, 2):
        rows = (y == 0) | (y == label)
        pair = profiled(x[rows], y[rows], sample_weight=counts[rows])
        assert_allclose(table.loc[label][SHOWN], pair[SHOWN], rtol=1e-6)


def test_firth_adds_half_a_count_to_each_cell_and_is_profiled_by_default():
    x, y = np.c_[[0] * 4 + [1] * 4], [0] * 4 + [1] * 4
    table = jaxlr.summary(jaxlr.train(x, y, firth=True), x, y).table
    cells = np.c_[[0, 0, 1, 1]], [0, 1, 0, 1], {"weight_kind": "counts"}
    halves = profiled(*cells, sample_weight=[4.5, 0.5, 0.5, 4.5])
    assert_allclose(table[SHOWN], halves[SHOWN], rtol=1e-6)


@pytest.mark.filterwarnings("ignore::jaxlr.SeparationWarning")
def test_under_separation_the_other_terms_are_those_of_the_other_rows():
    rare = (np.arange(60) < 10) & (Y == 1)
    table = profiled(np.c_[X, rare], Y)[SHOWN]
    assert table.iloc[-1].isna().all()
    assert_allclose(table[:-1], profiled(X[~rare], Y[~rare])[SHOWN], rtol=1e-6)


@pytest.mark.parametrize("options", [{"cov": "robust"}, {"clusters": np.arange(60) % 7}])
def test_a_profile_needs_independent_rows(options):
    with pytest.raises(ValueError, match="use intervals='wald'"):
        jaxlr.summary(jaxlr.train(X, Y), X, Y, intervals="profile", **options)


@pytest.mark.parametrize("seed", [69, 78, 172])
def test_firths_profile_takes_the_lowest_of_several_branches(seed):
    rng = np.random.default_rng(seed)
    A = sm.add_constant(rng.standard_t(2, (60, 3)))
    y = A @ [0, 4, -4, 2] + rng.logistic(size=60) > 0
    fit = jaxlr.train(A[:, 1:], y, firth=True, reduction="sum")

    def objective(slopes, intercept):
        z = A @ np.r_[intercept, slopes]
        information = A.T * (expit(z) * expit(-z)) @ A
        return np.logaddexp(0, np.where(y, -z, z)).sum() - np.linalg.slogdet(information)[1] / 2

    for end in jaxlr.summary(fit, A[:, 1:], y).table.loc["intercept", ["ci_low", "ci_high"]]:
        least = min(minimize(objective, s * fit.params.coef, end).fun for s in (0, 0.5, 1, 2))
        assert 2 * (least - fit.loss) == pytest.approx(chi2.isf(0.05, 1), abs=1e-4)


@pytest.mark.parametrize(
    ("seed", "term", "side"), [(6, 3, "high"), (10, 0, "low"), (28, 3, "high")]
)
def test_firths_profile_finds_the_branch_on_which_other_outliers_count(seed, term, side):
    rng = np.random.default_rng(seed)
    A = sm.add_constant(rng.standard_t(1, (40, 3)))
    y = A @ [0, 2, -2, 1] + rng.logistic(size=40) > 0
    fit = jaxlr.train(A[:, 1:], y, firth=True, reduction="sum")
    table = jaxlr.summary(fit, A[:, 1:], y).table

    def objective(others):
        z = A @ np.insert(others, term, table[f"ci_{side}"].iloc[term])
        information = A.T * (expit(z) * expit(-z)) @ A
        return np.logaddexp(0, np.where(y, -z, z)).sum() - np.linalg.slogdet(information)[1] / 2

    least = min(minimize(objective, start).fun for start in rng.normal([0, 2, -1], 1, (30, 3)))
    assert 2 * (least - fit.loss) == pytest.approx(chi2.isf(0.05, 1), abs=1e-4)
