"""Tests of terms, contrasts and nested models, against R and statsmodels."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import jaxlr
from tests.statistics.r_values import FORMULA, R
from tests.survey import ANES, GROUPS

ERRORS = {"": {}, "robust ": {"cov": "robust"}, "clustered ": {"clusters": ANES.age}}
RARE = ANES.assign(rare=(ANES.index < 100) * ANES.vote)


@pytest.mark.parametrize("errors", ERRORS)
def test_terms_are_cars_type_two_tests(analyse, errors):
    terms = analyse(FORMULA, **ERRORS[errors]).terms
    assert_allclose(terms.chi2, R[f"{errors}terms"], rtol=1e-6)
    assert terms.df.to_dict() == {
        "age": 1, "school": 2, "log(income)": 1, "daily": 1, "bs(selfLR, df=4)": 4, "age:school": 2
    }  # fmt: skip
    assert terms.p["school"] == pytest.approx(np.exp(-terms.chi2["school"] / 2))


def test_softmax_terms_span_all_classes(analyse):
    terms = analyse("party ~ age * place + school").terms
    assert_allclose(terms.chi2, R["softmax terms"], rtol=1e-5)
    assert terms.df.tolist() == [2, 2, 4, 2]


def test_firths_tests_and_intervals_are_logistfs(analyse):
    report = analyse("vote ~ selfLR + school + age", ANES[:60], train={"firth": True})
    expected = [R[f"firth {name}"] for name in ("low", "high", "p")]
    assert_allclose(report.table[["ci_low", "ci_high", "p"]].T, expected, rtol=1e-6)
    assert_allclose(report.terms.chi2, R["firth terms"], rtol=1e-6)
    smaller = analyse("vote ~ selfLR + age", ANES[:60], train={"firth": True})
    assert jaxlr.compare(smaller, report).chi2 == pytest.approx(R["firth terms"][1])


def test_without_a_formula_each_column_is_a_term(analyse):
    X = ANES[["school", "age"]]
    terms = jaxlr.summary(jaxlr.train(X, ANES.vote), X, ANES.vote).terms
    assert terms.equals(analyse("vote ~ school + age").terms)


def test_grouped_rows_have_rs_likelihood_deviance_and_sandwich(analyse):
    data = {"formula": "votes ~ selfLR + school", "table": GROUPS, "data": {"trials": GROUPS.n}}
    report = analyse(**data)
    names = "log_likelihood", "deviance", "df_residual", "aic", "bic", "n_obs"
    found = [*(getattr(report, name) for name in names), report.likelihood_ratio.chi2]
    assert_allclose(found, R["grouped"], rtol=1e-7)
    assert_allclose(analyse(**data, cov="robust").table.se, R["grouped robust se"], rtol=1e-6)
    assert_allclose(report.diagnostics().iloc[4], R["grouped row 4"], rtol=1e-6)
    assert_allclose(report.terms, analyse("vote ~ selfLR + school").terms, rtol=1e-7)


@pytest.mark.filterwarnings("ignore::jaxlr.DependenceWarning")
@pytest.mark.parametrize("cov", ["classical", "robust"])
def test_a_term_that_others_span_has_no_test_and_costs_no_degrees(analyse, cov):
    report = analyse("vote ~ C(selfLR) + I(selfLR) + age", cov=cov)
    assert report.terms.df.tolist() == [5, 0, 1] and report.terms.note["I(selfLR)"] == "dependent"
    plain, line = (
        analyse("vote ~ C(selfLR) + age", cov=cov),
        analyse("vote ~ selfLR + age", cov=cov),
    )
    assert report.terms.chi2["age"] == pytest.approx(plain.terms.chi2["age"])
    assert report.vif.tolist() == [np.inf, np.inf, pytest.approx(plain.vif["age"])]
    if cov == "classical":
        assert report.terms.chi2["selfLR"] == pytest.approx(jaxlr.compare(line, plain).chi2)


@pytest.mark.filterwarnings("ignore::jaxlr.SeparationWarning")
def test_a_separated_term_has_a_likelihood_ratio_but_no_wald_test(analyse):
    rest = smf.logit("vote ~ age", RARE[RARE.rare == 0]).fit(disp=0)
    chi2 = 2 * (rest.llf - smf.logit("vote ~ age", RARE).fit(disp=0).llf)
    assert analyse("vote ~ age + rare", RARE).terms.chi2["rare"] == pytest.approx(chi2)
    terms = analyse("vote ~ age + rare", RARE, cov="robust").terms
    assert terms.note.tolist() == ["", "separated"] and terms.p.isna().tolist() == [False, True]


def test_a_wald_test_needs_more_clusters_than_degrees(analyse):
    terms = analyse("vote ~ age + C(TVnews)", clusters=ANES.selfLR).terms
    assert terms.note.tolist() == ["", "too few clusters or rows"]


def test_the_terms_that_only_a_penalty_keeps_finite_are_named():
    options = {"l2": 0.01, "standardize": True, "class_weight": "balanced", "missing": "impute"}
    table = RARE.assign(age=RARE.age.mask(RARE.index < 5))
    for terms, separated in {"age + school": (), "age + school + rare": ("rare",)}.items():
        fit = jaxlr.train(table, formula=f"vote ~ {terms}", **options)
        assert jaxlr.separated_terms(fit, table) == separated


def test_a_contrast_is_statsmodels_t_test(analyse):
    peer = smf.logit("vote ~ age * place", ANES).fit(disp=0, cov_type="HC0").t_test([0, 0, 10, 10])
    row = analyse("vote ~ age * place", cov="robust").contrast({"age": 10, "age:place[town]": 10})
    expected = np.hstack(
        [np.ravel(v) for v in (peer.effect, peer.sd, peer.pvalue, peer.conf_int())]
    )
    assert_allclose(
        row[["coef", "se", "p", "ci_low", "ci_high"]].astype(float), expected, rtol=1e-6
    )


@pytest.mark.parametrize("intervals", ["wald", "profile"])
def test_a_contrast_of_classes_is_the_row_of_another_reference(analyse, intervals):
    report = analyse("party ~ age", intervals=intervals)
    row = report.contrast({("rep", "age"): 1, ("ind", "age"): -1})
    other = analyse("party ~ age", train={"classes": ["ind", "dem", "rep"]}, intervals=intervals)
    assert_allclose(row[:-1].astype(float), other.table.loc["rep", "age"][:-1].astype(float), 1e-6)
    assert_allclose(report.contrast({"age": 2}).coef, 2 * report.table.coef[:, "age"])
    with pytest.raises(ValueError, match="has 'agee', but the terms are 'intercept', 'age'"):
        report.contrast({"agee": 1})


@pytest.mark.parametrize("response", ["vote", "party"])
@pytest.mark.parametrize("errors", ERRORS)
def test_compare_finds_the_nesting_in_the_columns(analyse, response, errors):
    line, spline, powers = (
        analyse(f"{response} ~ place + {terms}", **ERRORS[errors])
        for terms in ("age", "bs(age, degree=2, df=2)", "age + I(age^2)")
    )
    assert_allclose(jaxlr.compare(line, spline), powers.terms.loc["I(age^2)"], rtol=1e-6)


def test_an_offset_is_a_coefficient_held_at_one(analyse):
    held, free = (analyse(f"vote ~ {x}", cov="robust") for x in ("offset(selfLR)", "selfLR"))
    row = free.table.loc["selfLR"]
    assert jaxlr.compare(held, free)[:2] == pytest.approx([((row.coef - 1) / row.se) ** 2, 1])


@pytest.mark.parametrize(
    ("first", "options", "message"),
    [
        ("vote ~ income", {}, "not a special case.*aic"),
        ("vote ~ age * place", {}, "pass the smaller first"),
        ("vote ~ scale(age) + place", {}, "the same but for their coding"),
        ("vote ~ age", {"table": ANES[1:]}, "not of the same rows"),
        ("daily ~ age", {}, "not of the same rows"),
        ("vote ~ age", {"cov": "robust"}, "give both the same"),
        ("vote ~ age", {"train": {"firth": True}}, "only one of the fits is Firth's"),
    ],
)
def test_compare_refuses_what_is_no_test(analyse, first, options, message):
    with pytest.raises(ValueError, match=message):
        jaxlr.compare(analyse(first, **options), analyse("vote ~ age + place"))
