"""Formulas against formulaic's design matrices, R's bases, and columns built by hand."""

import hashlib
import json
import subprocess
import sys

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import jaxlr
from tests.survey import ANES

R_COEF = [
    -2.29880291,
    2.21891568,
    4.11654811,
    1.26599971,
    0.432406304,
    2.6280625,
    1.72367447,
    2.59259146,
    1.75211151,
]
R_RISK = [0.0351889233, 0.154192071, 0.970544338]
FORMULA = "vote ~ age * school + log(income) + bs(selfLR, df=4)"
PLAIN = "vote ~ age * school + log(income) + C(TVnews, 7) + offset(selfLR / 9)"


def risk(fit, table=ANES, **options):
    return jaxlr.predict_proba(fit, table, **options)[:, 1]


def assert_same(fit, other):
    assert fit.features == other.features
    assert_allclose(risk(fit), risk(other), atol=1e-7)


@pytest.mark.parametrize(
    "terms",
    [
        "age * school + log(income)",
        "school:place",
        "school:place - 1",
        "age:school + age:place",
        "school + place + school:place:age - 1",
        "school / age",
        "(age + place + school)**2 - age:place",
        "school:place:C(daily)",
        "C(TVnews) + sqrt(age) + log1p(popul) + abs(selfLR - 4) + exp(-income / 9)",
        "center(age) * scale(income) + I(age**2 / 100) + I(income > 20)",
        "poly(age, 3) * place + poly(income, 2, raw=True)",
        "bs(age, df=6) + bs(income, knots=[9, 18], degree=2):place",
        "cr(age, df=4) - 1",
        "cr(age, df=4) + school",
        "cr(age, df=4, constraints='center'):place",
    ],
)
def test_the_columns_span_what_formulaics_do_with_none_to_spare(terms):
    theirs = formulaic.model_matrix(
        terms, ANES, context={"log1p": np.log1p, "sqrt": np.sqrt}
    ).to_numpy(float)
    left, sizes, _ = np.linalg.svd(theirs / abs(theirs).max(0), full_matrices=False)
    span = left[:, sizes > 1e-9]
    fit = jaxlr.train(ANES, formula=f"vote ~ {terms}")
    assert len(fit.contrasts()[0]) == span.shape[1]
    by_hand = jaxlr.train(span, ANES.vote, intercept=False)
    assert_allclose(risk(fit), risk(by_hand, span), atol=1e-7)


def test_bases_are_those_of_r_within_and_beyond_the_training_range():
    # predict(glm(vote ~ poly(age, 2) + bs(income, df=5) + scale(selfLR), binomial), new), R 4.5
    fit = jaxlr.train(ANES, formula="vote ~ poly(age, 2) + bs(income, df=5) + scale(selfLR)")
    assert_allclose(fit.contrasts()[1], R_COEF, rtol=1e-6)
    new = pd.DataFrame({"age": [10, 50, 99], "income": [-2, 12, 26], "selfLR": 4})
    assert_allclose(risk(fit, new), R_RISK, rtol=1e-6)


def test_a_natural_spline_is_straight_beyond_its_knots():
    fit = jaxlr.train(ANES, formula="vote ~ cr(age, df=4)")
    for ages in ([-21, -1, 19, 19.001], [131, 111, 91, 90.999]):
        P = jaxlr.predict_proba(fit, pd.DataFrame({"age": ages}))
        slopes = np.diff(np.log(P[:, 1] / P[:, 0])) / np.diff(ages)
        assert_allclose(slopes, slopes[0], rtol=1e-6)


def test_terms_are_named_as_written_and_plain_categories_stay_codes():
    fit = jaxlr.train(
        ANES, formula="vote ~ age*C(place, ref='town') + I(age^2 + 1) + poly(income,2)"
    )
    names = "age", "place[city]", "I(age^2 + 1)", "poly(income,2)[1]", "poly(income,2)[2]"
    assert fit.contrasts()[0] == ("intercept", *names, "age:place[city]")
    assert (fit.inputs, fit.response) == (("age", "place", "income"), "vote")
    assert list(fit.schema.categories) == ["place"]
    squared = ANES.assign(age2=ANES.age**2)
    by_hand = jaxlr.train(squared, formula="vote ~ age * place + age2 + poly(income, 2)")
    assert_allclose(risk(fit), risk(by_hand, squared), atol=1e-7)


@pytest.mark.parametrize(
    "option", ['"degree"', "contr.treatment('degree')", "Treatment(reference='degree')"]
)
def test_the_spellings_of_a_reference_level(option):
    fit = jaxlr.train(ANES, formula=f"vote ~ C(school, {option})")
    assert fit.features == ("school[degree]", "school[college]", "school[school]")


def test_odd_names_a_dot_and_a_response_that_is_an_expression():
    names = {"age": "class", "income": "a.b", "selfLR": "x (1) ~ é", "party": "my party"}
    odd = ANES[list(names)].rename(columns=names)
    fit = jaxlr.train(odd, formula="I(`my party` == 'rep') ~ . - a.b + log(a.b) + I(class^2)")
    X = ANES[["age", "selfLR"]].assign(a=np.log(ANES.income), b=ANES.age**2)
    assert_allclose(fit.params.coef, jaxlr.train(X, ANES.party == "rep").params.coef, rtol=1e-6)
    assert jaxlr.evaluate(fit, odd).log_loss == pytest.approx(fit.loss)


def test_offsets_add_up_and_one_row_predicts_as_it_does_among_others():
    fit = jaxlr.train(ANES, formula="vote ~ age + offset(log(income))", offset=ANES.selfLR)
    by_hand = jaxlr.train(ANES[["age"]], ANES.vote, offset=ANES.selfLR + np.log(ANES.income))
    assert_allclose(fit.params.coef, by_hand.params.coef)
    fit = jaxlr.train(pl.from_pandas(ANES), formula=FORMULA)
    assert_allclose(risk(fit, ANES.iloc[5].to_dict()), risk(fit)[5])


def test_counts_are_copies_in_knots_and_means_too():
    counts, formula = (
        np.arange(len(ANES)) % 4,
        "vote ~ bs(age, df=6) + scale(income) + poly(selfLR, 2)",
    )
    fit = jaxlr.train(ANES, formula=formula, sample_weight=counts, l2=0.01)
    repeated = jaxlr.train(ANES.loc[ANES.index.repeat(counts)], formula=formula, l2=0.01)
    assert_allclose(fit.params.coef, repeated.params.coef, rtol=1e-6)


def test_missing_inputs_are_named_dropped_or_imputed_before_any_function():
    gaps = ANES.assign(popul=np.nan)
    gaps.loc[:29, "income"], gaps.loc[20:49, "school"] = np.nan, None
    with pytest.raises(jaxlr.DataError, match="column 'income' has 30 missing"):
        jaxlr.train(gaps, formula=FORMULA)
    fit = jaxlr.train(gaps, formula=FORMULA, missing="drop")
    assert_same(fit, jaxlr.train(ANES[50:], formula=FORMULA))
    assert np.isnan(risk(fit, gaps)).tolist() == [True] * 50 + [False] * (len(ANES) - 50)
    filled = gaps.fillna({"income": gaps.income.median(), "school": "unknown"})
    fit = jaxlr.train(gaps, formula=FORMULA, missing="impute")
    assert_allclose(risk(fit, gaps), risk(jaxlr.train(filled, formula=FORMULA), filled), atol=1e-7)


def test_an_unseen_level_is_refused_or_takes_the_mean_effect_in_interactions_too():
    fit, row = jaxlr.train(ANES, formula=FORMULA), ANES[:1]
    with pytest.raises(jaxlr.DataError, match="training saw only"):
        risk(fit, row.assign(school="none"))
    P = np.r_[risk(fit, row.assign(school="none"), unseen="average")]
    each = risk(fit, row.loc[[0] * len(ANES)].assign(school=ANES.school.to_numpy()))
    assert_allclose(np.log(P / (1 - P)), np.log(each / (1 - each)).mean())


def test_penalties_searches_and_validation_see_the_formulas_columns():
    X = ANES[["age", "place"]].assign(both=ANES.age * (ANES.place == "town"))
    options = {"l2": [1, 0.01], "standardize": True}
    fit = jaxlr.train(
        ANES,
        formula="vote ~ age*place",
        penalty_factor={"age:place": 3},
        validation=ANES[:99],
        **options,
    )
    held = X[:99], ANES.vote[:99]
    by_hand = jaxlr.train(X, ANES.vote, penalty_factor={"both": 3}, validation=held, **options)
    assert_allclose(fit.cv.loss, by_hand.cv.loss)


def test_chunks_work_unless_a_function_learns_from_all_rows():
    def chunks():
        return (ANES[start : start + 400] for start in (0, 400, 800))

    assert_same(jaxlr.train(chunks, formula=PLAIN), jaxlr.train(ANES, formula=PLAIN))
    with pytest.raises(ValueError, match=r"'bs\(selfLR, df=4\)' must see all rows"):
        jaxlr.train(chunks, formula=FORMULA)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("vote ~ agee", "names 'agee', but the columns are"),
        ("vote ~ . - agee", "names 'agee'"),
        ("age + income", "one response, a ~"),
        ("vote ~ age +", "out of place"),
        ("vote ~ log(age", "does not close"),
        ("vote ~ age | place", "has '|' between"),
        ("vote ~ 2:age", "multiplies by 2"),
        ("vote ~ vote + age", "is among the terms"),
        ("cbind(vote, age) ~ place", "successes alone"),
        ("vote ~ 0", "no terms and no intercept"),
        ("vote ~ log(popul)", r"'log\(popul\)' is -inf in row 0"),
        ("vote ~ I(log(-age) > 1)", "is nan in row 0"),
        ("vote ~ log(place)", "needs numbers, but has the levels 'city', 'town'"),
        ("vote ~ I(place == 'ctiy')", "none of the levels"),
        ("vote ~ C(place, 'ctiy')", "reference level 'ctiy' is not among"),
        ("vote ~ C(daily) + daily:age", "both as a number and in C"),
        ("vote ~ poly(daily, 2)", "needs 3 different values"),
        ("vote ~ bs(TVnews, df=30)", "must all differ"),
        ("vote ~ bs(age, dof=3)", "dof"),
        ("vote ~ log(poly(age, 2))", "one number a row"),
        ("vote ~ age:offset(income)", "cannot interact"),
        ("vote ~ C(age):C(popul):school", "over 5,000 numeric columns"),
        ("party ~ age + offset(income)", "needs two classes"),
    ],
)
def test_a_faulty_formula_is_refused_by_cause(formula, message):
    with pytest.raises(ValueError, match=message):
        jaxlr.train(ANES, formula=formula)


CODE = [
    "I(__import__('pathlib').Path('ran').touch())",
    "open('ran', 'w')",
    "I(age.to_csv('ran'))",
    "bs(age, df=open('ran', 'w'))",
    "I([open('ran', 'w') for x in age])",
    "I((lambda: open('ran', 'w'))())",
    "C(age, contr.treatment(open('ran', 'w')))",
    "I(f\"{open('ran', 'w')}\")",
]


@pytest.mark.parametrize("code", CODE)
@pytest.mark.parametrize("field", ["text", "terms", "offsets", "response"])
def test_code_is_refused_whether_typed_or_loaded(code, field, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="not allowed in a formula"):
        jaxlr.train(ANES, formula=f"{code} ~ age" if field == "response" else f"vote ~ {code}")
    jaxlr.save(jaxlr.train(ANES, formula="vote ~ log(age)"), "model")
    document = json.loads((tmp_path / "model").read_text())
    values = {"text": f"vote ~ {code}", "terms": [[code]], "offsets": [code], "response": code}
    document["fit"]["schema"]["formula"][field] = values[field]
    content = {key: document[key] for key in ("fit", "metadata")}
    canonical = json.dumps(content, sort_keys=True, separators=(",", ":"))
    document["sha256"] = hashlib.sha256(canonical.encode()).hexdigest()
    (tmp_path / "model").write_text(json.dumps(document))
    with pytest.raises(ValueError, match=r"damaged.*not allowed in a formula"):
        jaxlr.load("model")
    assert not (tmp_path / "ran").exists()


def test_a_saved_formula_predicts_bit_for_bit_without_formulaic_or_jax(tmp_path):
    fit = jaxlr.train(ANES, formula=f"{PLAIN} + cr(income, df=3) + scale(popul):place")
    jaxlr.save(fit, tmp_path / "model")
    row = ANES.iloc[7].to_json()
    script = (
        f"import sys, jaxlr; fit = jaxlr.load({str(tmp_path / 'model')!r}); "
        f"print(jaxlr.predict_proba(fit, {row})[0, 1].hex(), "
        "{'formulaic', 'jax'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.split() == [risk(fit, json.loads(row))[0].hex(), "set()"]


def test_a_column_has_one_reference_level():
    table = pd.DataFrame({"y": [0, 1, 1, 0], "x": [1, 2, 3, 4], "g": list("abab")})
    with pytest.raises(jaxlr.DataError, match="gives 'g' two reference levels"):
        jaxlr.train(table, formula="y ~ C(g, 'a') + C(g, 'b'):x")
