"""Residuals, influence and variance inflation, against statsmodels, R and refits."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import jaxlr
from tests.statistics.r_values import FORMULA, R
from tests.survey import ANES


def test_rows_are_statsmodels_on_the_index_of_those_kept(analyse):
    table, terms = ANES.set_axis(ANES.index * 2), "vote ~ age * school + selfLR"
    table = table.assign(age=table.age.mask(table.index < 20))
    found = analyse(terms, table, train={"missing": "drop"}).diagnostics()
    peer = smf.glm(terms, table, family=sm.families.Binomial()).fit(tol=1e-13)
    influence = peer.get_influence()
    expected = peer.resid_pearson, peer.resid_deviance, influence.hat_matrix_diag
    assert_allclose(found.T, [*expected, influence.cooks_distance[0]], rtol=1e-6)
    assert found.index.equals(table.index[10:])


def test_an_arrays_rows_keep_their_positions_over_several_blocks():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(9000, 60)), rng.integers(2, size=9000)
    X[[3, 8000]] = np.nan
    report = jaxlr.summary(jaxlr.train(X, y, missing="drop"), X, y)
    found = report.diagnostics()
    assert found.index.tolist() == [row for row in range(9000) if row not in (3, 8000)]
    assert [found.leverage.sum(), (found.deviance**2).sum()] == pytest.approx([61, report.deviance])


def test_softmax_influence_is_that_of_one_newton_step_without_the_row(analyse):
    report, A = analyse("party ~ age + selfLR"), sm.add_constant(ANES[["age", "selfLR"]].to_numpy())
    found, theta, y = report.diagnostics(), report.table.coef.to_numpy(), ANES.party.to_numpy()
    whole = sm.MNLogit(y, A)
    for row in (0, 7):
        rest = sm.MNLogit(np.delete(y, row), np.delete(A, row, 0))
        step = np.linalg.solve(rest.hessian(theta), rest.score(theta))
        leverage = 6 - np.trace(np.linalg.solve(whole.hessian(theta), rest.hessian(theta)))
        p = np.exp(whole.loglike(theta) - rest.loglike(theta))
        cook = -step @ whole.hessian(theta) @ step / 6
        expected = (1 / p - 1) ** 0.5, (-2 * np.log(p)) ** 0.5, leverage, cook
        assert_allclose(found.iloc[row], expected, rtol=1e-5)


def test_vif_is_cars_whatever_the_errors(analyse):
    assert_allclose(analyse(FORMULA, cov="robust").vif, R["vif"], rtol=1e-6)
    assert analyse("party ~ school").vif.tolist() == pytest.approx([1])


@pytest.mark.filterwarnings("ignore::jaxlr.SeparationWarning")
def test_completely_separated_classes_have_no_diagnostics(analyse):
    report = analyse("I(age > 40) ~ age + place")
    assert report.margins().note.tolist() == ["separated"] * 2 and report.vif.isna().all()
    with pytest.raises(ValueError, match="completely separated"):
        report.diagnostics()
