"""DataFrames: kinds of column, missing values, and matching at prediction."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logit

import jaxlr
from jaxlr.data.features import read_features

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "sex": RNG.choice(["male", "female"], 300),
        "age": RNG.uniform(20, 70, 300),
        "size": pd.Categorical(RNG.choice(["S", "M", "L"], 300), ["S", "M", "L", "XL"]),
        "member": pd.array(RNG.random(300) < 0.5, "boolean"),
        "visits": pd.array(RNG.poisson(3, 300), "Int64"),
    }
)
Y = ((FRAME["sex"] == "male") + FRAME["age"] / 30 + RNG.logistic(size=300) > 2).to_numpy(int)
GAPPY = FRAME.assign(
    age=FRAME["age"].mask(FRAME.index % 10 == 3), sex=FRAME["sex"].mask(FRAME.index % 50 == 7)
)
TERMS = ("sex[female]", "sex[male]", "age", "size[S]", "size[M]", "size[L]", "member", "visits")


def indicators(frame):
    columns = [
        frame[t[: t.index("[")]] == t[t.index("[") + 1 : -1] if "[" in t else frame[t]
        for t in TERMS
    ]
    return np.column_stack([column.to_numpy(float) for column in columns])


@pytest.fixture(scope="module")
def fit():
    return jaxlr.train(FRAME, Y, l2=0.01)


def test_a_penalty_applies_to_every_level(fit):
    assert fit.features == TERMS
    assert_allclose(
        fit.params.coef, jaxlr.train(indicators(FRAME), Y, l2=0.01).params.coef, atol=1e-9
    )
    names, values = fit.contrasts()
    male, female = (
        jaxlr.predict_proba(fit, FRAME[:1].assign(sex=s))[0, 1] for s in ("male", "female")
    )
    assert values[names.index("sex[male]")] == pytest.approx(logit(male) - logit(female))


@pytest.mark.parametrize("optimizer", [None, jaxlr.sgd(0.3)])
@pytest.mark.parametrize(("intercept", "references"), [(True, [0, 3]), (False, [3])])
def test_without_a_penalty_the_reference_is_zero(optimizer, intercept, references):
    fit = jaxlr.train(
        FRAME, Y, intercept=intercept, optimizer=optimizer, standardize=True, tol=1e-14
    )
    plain = jaxlr.train(np.delete(indicators(FRAME), references, 1), Y, intercept=intercept)
    assert not fit.params.coef[references].any()
    assert_allclose(np.delete(fit.params.coef, references), plain.params.coef, atol=1e-5)


def test_columns_and_levels_are_matched_by_name(fit):
    expected = jaxlr.predict_proba(fit, FRAME)
    other = FRAME.iloc[:, ::-1].assign(
        extra="x", sex=FRAME["sex"].str.title() + " ", size=FRAME["size"].astype(str)
    )
    assert_array_equal(jaxlr.predict_proba(fit, other.rename(columns={"age": " Age"})), expected)
    assert_allclose(jaxlr.predict_proba(fit, FRAME[7:8]), expected[7:8], rtol=1e-14)
    assert jaxlr.predict_proba(fit, FRAME[:0]).shape == (0, 2)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (FRAME.drop(columns="age"), "needs the columns 'age'"),
        (FRAME.assign(size="XL"), "'size' has 'XL'.*unseen"),
        (FRAME.assign(age="old"), "'age'.*'old' in row 0"),
        (GAPPY, "'age' has 30 missing.*row 3"),
        (pd.concat([FRAME, FRAME["age"]], axis=1), "several columns named 'age'"),
        (indicators(FRAME), "DataFrame"),
    ],
)
def test_faults_at_prediction_are_named(fit, frame, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jaxlr.predict(fit, frame)


def test_an_unseen_level_can_have_the_mean_effect(fit):
    row = FRAME[:1]
    each = [logit(jaxlr.predict_proba(fit, row.assign(size=size))[0, 1]) for size in FRAME["size"]]
    unseen = jaxlr.predict_proba(fit, row.assign(size="XL"), unseen="average")
    assert logit(unseen[0, 1]) == pytest.approx(np.mean(each))


@pytest.mark.parametrize("optimizer", [None, jaxlr.sgd(0.1)])
def test_validation_averages_unseen_levels_and_imputes(optimizer):
    held_out = GAPPY.assign(size="XL")
    options = {
        "optimizer": optimizer,
        "standardize": True,
        "epochs": 2,
        "tol": 0,
        "missing": "impute",
    }
    fit = jaxlr.train(FRAME, Y, validation=(held_out, Y), **options)
    P = jaxlr.predict_proba(fit, held_out, unseen="average")
    assert fit.history.validation_loss[-1] == pytest.approx(-np.log(P[np.arange(300), Y]).mean())


def test_dropped_rows_are_counted_and_blank_at_prediction():
    fit, complete = jaxlr.train(GAPPY, Y, missing="drop"), GAPPY.notna().all(axis=1).to_numpy()
    assert fit.counts.dropped == 36
    assert_allclose(fit.params.coef, jaxlr.train(GAPPY[complete], Y[complete]).params.coef)
    assert_array_equal(np.isnan(jaxlr.predict_proba(fit, GAPPY)).all(1), ~complete)
    assert [label is None for label in jaxlr.predict(fit, GAPPY)] == list(~complete)


def test_imputation_uses_the_training_median_and_a_level_but_guesses_no_label():
    options, labels = {"l2": 0.01, "standardize": True}, np.where(np.arange(300) == 0, np.nan, Y)
    fit = jaxlr.train(GAPPY, labels, missing="impute", **options)
    filled = GAPPY.fillna({"age": GAPPY["age"][1:].median(), "sex": "none"})
    plain = jaxlr.train(filled[1:], Y[1:], **options)
    assert (fit.counts.dropped, fit.counts.imputed) == (1, 36)
    assert_allclose(
        jaxlr.predict_proba(fit, GAPPY[:20]), jaxlr.predict_proba(plain, filled[:20]), rtol=1e-8
    )


def test_every_unusable_column_is_refused_at_once():
    days = pd.date_range("2020-01-01", periods=300)
    bad = {
        "when": ("date", days),
        "day": ("date", days[np.arange(300) % 5].strftime("%d/%m/%Y")),
        "name": ("identifier", [f"person {i}" for i in range(300)]),
        "height": ("stray", [*map(str, np.arange(299) % 40), "unknown"]),
        "lists": ("type", [[1], [1, 2]] * 150),
    }
    with pytest.raises(jaxlr.DataError) as caught:
        jaxlr.train(GAPPY.assign(**{name: column for name, (_, column) in bad.items()}), Y)
    expected = {name: kind for name, (kind, _) in bad.items()} | {
        "age": "missing",
        "sex": "missing",
    }
    assert {problem.column: problem.kind for problem in caught.value.problems} == expected


def test_a_report_shows_control_characters_as_text():
    report = repr(jaxlr.train(FRAME.rename(columns={"age": "\x1b[2Jage"}), Y))
    assert "\x1b" not in report and "[2Jage" in report


def as_polars(frame):
    return pl.from_pandas(frame).with_columns(pl.col("size").cast(pl.Enum(["S", "M", "L", "XL"])))


LIBRARIES = {"Polars": as_polars, "Arrow": pa.table, "lazy": lambda frame: as_polars(frame).lazy()}


@pytest.mark.parametrize("convert", LIBRARIES.values(), ids=LIBRARIES)
def test_any_frame_has_its_names_categories_and_nulls(convert):
    gappy = GAPPY.assign(member=FRAME["member"].mask(FRAME.index == 4))
    labels, options = np.array(["no", "yes"])[Y], {"l2": 0.01, "missing": "impute"}
    expected = jaxlr.train(gappy, labels, **options)
    fit = jaxlr.train(convert(gappy), pl.Series(labels), **options)
    assert (fit.features, fit.counts) == (expected.features, expected.counts)
    assert_array_equal(fit.params.coef, expected.params.coef)
    backwards = convert(gappy.iloc[:, ::-1])
    assert_array_equal(jaxlr.predict_proba(expected, backwards), jaxlr.predict_proba(fit, gappy))
    scores = jaxlr.evaluate(fit, backwards, pa.array(labels))
    assert scores.by_name() == jaxlr.evaluate(fit, gappy, labels).by_name()


@pytest.mark.parametrize("convert", [as_polars, pa.table])
def test_preparation_keeps_the_frames_library(convert):
    given, ours = convert(GAPPY), jaxlr.data.split(GAPPY, Y)[1]
    theirs = jaxlr.data.standardize(jaxlr.data.split(given, pl.Series(Y))[1], like=given)
    assert type(theirs) is type(given)
    expected = jaxlr.data.standardize(ours, like=GAPPY)
    for name in ("age", "visits"):
        assert_allclose(theirs[name].to_numpy(), expected[name])


def test_a_dict_or_a_series_is_one_row(fit):
    for row in (FRAME.iloc[7], FRAME.iloc[7].to_dict()):
        assert_array_equal(jaxlr.predict_proba(fit, row), jaxlr.predict_proba(fit, FRAME[7:8]))


@pytest.mark.parametrize("formula", [None, "~ age * sex"])
@pytest.mark.parametrize("kind", [list, np.array, pd.Series])
@pytest.mark.parametrize("column", ["age", "sex"])
def test_a_dict_of_columns_is_told_to_be_a_frame(formula, kind, column):
    fit = jaxlr.train(FRAME[["age", "sex"]], Y, formula=formula)
    row = FRAME.iloc[0].to_dict() | {column: kind(FRAME[column][:2].tolist())}
    with pytest.raises(jaxlr.DataError, match=f"'{column}' holds a .* a dict is one row"):
        jaxlr.predict(fit, row)


@pytest.mark.parametrize("option", ["sample_weight", "offset", "trials"])
def test_a_name_in_place_of_a_column_is_named(option):
    with pytest.raises(ValueError, match=f"{option} is the text 'age'; pass the values"):
        jaxlr.train(FRAME, Y, **{option: "age"})


def test_a_column_named_intercept_is_kept_apart_from_the_intercept():
    table = FRAME[["age"]].set_axis(["intercept"], axis=1)
    fit = jaxlr.train(table, Y)
    report = jaxlr.summary(fit, table, Y)
    assert fit.contrasts()[0] == tuple(report.table.index) == ("(intercept)", "intercept")
    assert report.contrast({"intercept": 1}).coef == pytest.approx(fit.params.coef[0])


VECTORS = RNG.normal(size=(300, 3))


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"e": list(VECTORS), "sex": FRAME["sex"]}),
        pl.DataFrame({"e": VECTORS, "sex": FRAME["sex"].tolist()}),
        pa.table({"e": VECTORS.tolist(), "sex": FRAME["sex"].tolist()}),
    ],
    ids=["pandas", "Polars", "Arrow"],
)
def test_a_column_of_vectors_is_a_block_of_features(frame):
    spread = pd.DataFrame(VECTORS, columns=["e[0]", "e[1]", "e[2]"]).assign(sex=FRAME["sex"])
    fit = jaxlr.train(frame, Y)
    assert_array_equal(fit.params.coef, jaxlr.train(spread, Y).params.coef)
    row = {"sex": spread["sex"][0], "e": VECTORS[0]}
    assert_array_equal(jaxlr.predict_proba(fit, row), jaxlr.predict_proba(fit, spread[:1]))
    with pytest.raises(jaxlr.DataError, match="'e' holds vectors of 3 numbers, but not in row 0"):
        jaxlr.predict(fit, row | {"e": np.ones(4)})


def test_a_frame_of_one_block_is_not_copied():
    frame = pd.DataFrame(VECTORS).add_prefix("x")
    assert np.shares_memory(read_features(frame).numeric, frame.to_numpy())


def test_every_series_follows_one_rule_about_its_index():
    X, y, ids = FRAME[["age"]], pd.Series(Y), pd.Series(np.arange(300) % 3)[::-1]
    fit = jaxlr.train(X, y)
    for name, call in [
        ("y", lambda: jaxlr.train(X, y[::-1].to_frame())),
        ("y", lambda: jaxlr.data.split(X, y[::-1])),
        ("sample_weight", lambda: jaxlr.train(X.to_numpy(), y, sample_weight=ids)),
        ("folds", lambda: jaxlr.train(X, y, l2=[1, 2], folds=ids)),
        ("offset", lambda: jaxlr.predict(fit, X, offset=ids)),
        ("clusters", lambda: jaxlr.summary(fit, X, y, clusters=ids)),
    ]:
        with pytest.raises(ValueError, match=f"and {name} have the same index in different orders"):
            call()


def test_labels_with_a_final_point_get_a_remedy_that_works():
    y = pd.Series(np.array(["<=50K", ">50K"])[Y])
    fit = jaxlr.train(FRAME, y)
    with pytest.raises(jaxlr.DataError) as caught:
        jaxlr.evaluate(fit, FRAME, y + ".")
    code = caught.value.problems[0].remedies[0].by_hand.removeprefix("use ")
    assert eval(code, {"y": y + "."}).tolist() == y.tolist()


@pytest.mark.parametrize(("width", "n_classes"), [(30_000_000, 2), (8_000_000, 3)])
def test_a_limit_is_checked_before_anything_is_allocated(width, n_classes):
    X, train = scipy.sparse.csr_array((100, width)), jaxlr.train
    tracemalloc.start()
    try:
        with pytest.raises(jaxlr.DataError, match="the limit is 20,000,000"):
            train(X, np.arange(100) % n_classes)
        assert tracemalloc.get_traced_memory()[1] < width
    finally:
        tracemalloc.stop()
