"""Intervals for risks and marginal effects, against R, statsmodels and differences."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import expit, logit

import jaxlr
from tests.statistics.r_values import EFFECTS, FORMULA, R
from tests.survey import ANES

RARE = ANES.assign(rare=(ANES.index < 100) * ANES.vote)


@pytest.mark.parametrize(
    ("cov", "key"), [("classical", "effect se"), ("robust", "robust effect se")]
)
def test_margins_are_those_of_marginaleffects(analyse, cov, key):
    margins = analyse(FORMULA, cov=cov).margins().loc[EFFECTS]
    assert_allclose(margins.effect, R["effect"], rtol=1e-6)
    assert_allclose(margins.se, R[key], rtol=1e-4)  # It takes its derivatives by differences.


@pytest.mark.parametrize("storage", [np.asarray, scipy.sparse.csr_array])
def test_softmax_margins_are_statsmodels(storage):
    X, y = ANES[["age", "popul", "selfLR"]].to_numpy(), ANES.party.to_numpy()
    peer = sm.MNLogit(y, sm.add_constant(X)).fit(disp=0).get_margeff()
    margins = jaxlr.summary(jaxlr.train(storage(X), y), storage(X), y).margins()
    assert margins.index[:2].tolist() == [("dem", "x0"), ("dem", "x1")]
    expected = [peer.margeff.T.ravel(), peer.margeff_se.T.ravel()]
    assert_allclose(margins[["effect", "se"]].T, expected, rtol=1e-6)


def by_differences(fit, report, function):
    """A function of the fit, and its standard errors by central differences in each term."""
    gradient = []
    for label, term in report.table.index:
        step, ends = 1e-4 * report.table.se[label, term], []
        for sign in (1, -1):
            values = np.vstack([fit.params.coef, fit.params.intercept])
            row = [*fit.features, "intercept"].index(term)
            values[row, fit.classes.tolist().index(label)] += sign * step
            ends.append(function(replace(fit, params=jaxlr.Params(values[:-1], values[-1]))))
        gradient.append((ends[0] - ends[1]) / (2 * step))
    gradient = np.array(gradient)
    return function(fit), np.einsum(
        "i...,ij,j...->...", gradient, report.covariance, gradient
    ) ** 0.5


def test_softmax_errors_are_the_delta_methods_through_a_formula():
    table = ANES.assign(year=2e4 + ANES.age)  # Training centres such a column.
    fit = jaxlr.train(table, formula="party ~ year + place * sqrt(income) + abs(income - 9.5)")
    report = jaxlr.summary(fit, table, cov="robust")

    def effects(fit):
        settings = [("income", table.income + 1e-4, table.income - 1e-4), ("place", "town", "city")]
        means = [
            [jaxlr.predict_proba(fit, table.assign(**{name: v})).mean(0) for v in values]
            for name, *values in settings
        ]
        return np.array([(a - b) / size for (a, b), size in zip(means, [2e-4, 1], strict=True)]).T

    margins = report.margins().loc[:, ["income", "place[town]"], :].sort_index()
    expected = np.reshape(by_differences(fit, report, effects), (2, -1))
    assert_allclose(margins[["effect", "se"]].T, expected, rtol=1e-4)

    value, se = by_differences(fit, report, lambda f: logit(jaxlr.predict_proba(f, table[:2])).T)
    expected = expit(value.ravel() + np.c_[[0, -1, 1]] * 1.959963985 * se.ravel())
    assert_allclose(report.predict(table[:2]).T, expected, rtol=1e-5)
    assert report.predict(table[:2]).index[:3].tolist() == [("dem", 0), ("dem", 1), ("ind", 0)]


def test_an_interval_for_a_risk_is_statsmodels(analyse):
    terms, new = "vote ~ age * school", ANES[5:9].set_axis(list("abcd"))
    model = smf.glm(terms, ANES, family=sm.families.Binomial(), offset=np.log(ANES.income))
    peer = model.fit(tol=1e-13, cov_type="HC0").get_prediction(new, offset=np.log(new.income))
    found = analyse(f"{terms} + offset(log(income))", cov="robust", level=0.9).predict(new)
    assert_allclose(found, peer.summary_frame(0.1).drop(columns="mean_se"), rtol=1e-6)
    assert found.index.equals(new.index)


def test_predicted_rows_follow_the_rules_for_gaps_and_unseen_levels():
    X = ANES[["age", "school"]]
    fit = jaxlr.train(X, ANES.vote, missing="drop")
    new = pd.DataFrame({"age": [30, np.nan, 50], "school": ["none", "degree", "degree"]})
    found = jaxlr.summary(fit, X, ANES.vote).predict(new, unseen="average")
    assert_allclose(found.probability, jaxlr.predict_proba(fit, new, unseen="average")[:, 1])
    assert found.note.tolist() == ["", "missing", ""]


def test_counts_and_chunks_give_the_margins_of_the_rows_written_out(analyse):
    terms, counts = "vote ~ age * place + daily + offset(age / 50)", np.arange(len(ANES)) % 3
    rows = ANES.loc[ANES.index.repeat(counts)]
    expected = analyse(terms, rows).margins()
    assert_allclose(analyse(terms, data={"sample_weight": counts}).margins(), expected, rtol=1e-6)
    assert_allclose(analyse(terms, lambda: [rows[:500], rows[500:]]).margins(), expected, rtol=1e-6)


@pytest.mark.filterwarnings("ignore::jaxlr.SeparationWarning", "ignore::jaxlr.DependenceWarning")
def test_an_effect_that_does_not_exist_says_why(analyse):
    table = RARE.assign(twin=RARE.income)
    report = analyse("vote ~ age + rare + income + twin + I(selfLR > 4) + sqrt(popul)", table)
    margins = report.margins()
    assert margins.note.tolist() == [
        "", "separated", "dependent", "dependent", "only in comparisons", "not finite"
    ]  # fmt: skip
    assert margins.se.notna().tolist() == [True] + [False] * 5
    new = table.loc[[1, 1, 1]].assign(rare=[0, 1, 0], twin=table.income[1] + np.array([0, 0, 1]))
    assert report.predict(new).note.tolist() == ["", "separated", "dependent"]


def test_a_summary_notices_changed_rows_and_a_pickle_holds_none():
    X, y = ANES[["age", "income"]].to_numpy(copy=True), ANES.vote
    report = jaxlr.summary(jaxlr.train(X, y, firth=True), X, y)
    copy = pickle.loads(saved := pickle.dumps(report))
    assert len(saved) < X.nbytes and copy.predict(X[:3]).equals(report.predict(X[:3]))
    with pytest.raises(ValueError, match="pickled"):
        copy.margins()
    X[0] += 1
    with pytest.raises(ValueError, match="has been changed"):
        report.margins()


def test_a_slope_includes_the_columns_part_in_an_offset(analyse):
    shifted = analyse("vote ~ age + place + offset(age / 50)").margins()
    assert_allclose(shifted, analyse("vote ~ age + place").margins(), rtol=1e-6)


@pytest.mark.filterwarnings("ignore::jaxlr.SeparationWarning")
@pytest.mark.parametrize("terms", ["sex + town", "sex * town", "sex:town", "sex + I(town == 'c')"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_separated_level_has_no_effect_whichever_terms_read_it(terms, n_classes):
    rows = np.arange(90)
    table = pd.DataFrame(
        {"sex": np.resize(list("ffffffmmmmm"), 90), "town": np.repeat(list("abc"), 30)}
    )
    table["y"] = np.where(table.town == "c", 0, rows % n_classes)
    margins = jaxlr.summary(jaxlr.train(table, formula=f"y ~ {terms}"), table).margins()
    column = margins.index.get_level_values("column")
    assert set(margins.note[column == "town[c]"]) == {"separated"}
    assert "separated" not in set(margins.note[column == "town[b]"])
