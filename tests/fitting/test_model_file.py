import datetime
import enum
import json
import os
import pickle
from dataclasses import fields, is_dataclass, replace
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxlr
from jaxlr.data import iris

T_X, T_Y = np.repeat([[0.0], [1.0]], 4, axis=0), [1, 0, 0, 0, 1, 1, 1, 0]
RELEASED = Path(__file__).with_name("version_1")  # Files that release 0.1.0 wrote.
VERSION_1 = RELEASED / "plain.json"


def assert_same(a, b):
    if isinstance(a, np.ndarray):
        assert (a.dtype, a.shape, repr(a.tolist())) == (b.dtype, b.shape, repr(b.tolist()))
    elif is_dataclass(a):
        assert_same(*(tuple(getattr(x, f.name) for f in fields(a)) for x in (a, b)))
    elif isinstance(a, dict):
        assert_same(tuple(a.items()), tuple(b.items()))
    elif isinstance(a, tuple):
        assert type(a) is type(b)
        for pair in zip(a, b, strict=True):
            assert_same(*pair)
    else:
        assert a == b


def round_trip(fit, folder):
    jaxlr.save(fit, folder / "model")
    return jaxlr.load(folder / "model")


def test_the_whole_fit_comes_back_and_predicts_bit_for_bit(tmp_path):
    X, y = iris()
    X = X.assign(pot=["a", "é", None] * 50, gap=[1.0, np.nan] * 75)
    fit = jaxlr.train(X, y, l2=[1, 0.1], missing="impute", record_params=True, folds=2)
    loaded = round_trip(fit, tmp_path)
    assert_same(fit, loaded)
    assert jaxlr.predict_proba(loaded, X).tobytes() == jaxlr.predict_proba(fit, X).tobytes()


def test_single_precision_and_numbers_that_are_not_finite(tmp_path):
    fit = jaxlr.train(T_X.astype(np.float32), T_Y)
    fit = replace(fit, history=fit.history._replace(loss=np.array([np.nan, -np.inf, 0.1])))
    assert_same(fit, round_trip(fit, tmp_path))


@pytest.mark.parametrize(
    "pair",
    [
        [False, True],
        [-1, 2**70],
        [0.5, np.inf],
        [1, "1x"],
        [b"a", b"\xff"],
        [(1, "a"), (2, "b")],
        [Decimal("0.1"), Decimal("0.2")],
        [datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)],
        list(pd.date_range("2020", periods=2)),
        list(pd.date_range("2020", periods=2, tz="UTC")),
        list(pd.period_range("2020", periods=2, freq="M")),
        list(pd.to_timedelta([1, 2], unit="D")),
        list(pd.interval_range(0, 2)),
        list(enum.StrEnum("Answer", "no yes")),
    ],
    ids=lambda pair: type(pair[1]).__name__,
)
def test_labels_and_levels_of_any_usual_type(tmp_path, pair):
    def column(codes):
        return pd.Series(pd.Categorical.from_codes(codes, pd.Index(pair, tupleize_cols=False)))

    X, y = column([0] * 4 + [1] * 4).to_frame("x"), T_Y if np.inf in pair else column(T_Y)
    fit = jaxlr.train(X, y)
    loaded = round_trip(fit, tmp_path)
    assert list(jaxlr.predict(loaded, X)) == list(jaxlr.predict(fit, X))
    assert jaxlr.evaluate(loaded, X, y).accuracy == 0.75


def test_a_failed_save_leaves_the_earlier_file_and_nothing_else(tmp_path, monkeypatch):
    (path := tmp_path / "model").write_text("earlier")
    fit = jaxlr.train(T_X, T_Y)
    with pytest.raises(TypeError, match="cannot hold"):
        jaxlr.save(replace(fit, classes=np.array([object(), object()])), path)

    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        jaxlr.save(fit, path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "earlier")


def test_a_version_1_file_still_loads():
    fit = jaxlr.load(VERSION_1)
    P = jaxlr.predict_proba(fit, pd.DataFrame({"group": ["a", "b"]}))
    np.testing.assert_allclose(P, [[0.75, 0.25], [0.25, 0.75]], atol=1e-9)
    assert fit.classes.tolist() == ["no", "yes"]


def released_inputs():
    """The rows that each released file was trained on, and its options for predicting."""
    X = iris()[0][::5].reset_index(drop=True)
    gaps = X.assign(pot=["a", "é", None] * 10, gap=[1.0, np.nan, 3.0, 2.0, 5.0] * 6)
    days = pd.Categorical([datetime.date(2020, 1, 1 + i % 2) for i in range(30)])
    return {
        "search": (gaps, {}),
        "optimizer": (np.float32(X), {}),
        "separated": (X, {}),
        "firth": (X, {"offset": X.sepal_width / 10}),
        "lasso": (pd.DataFrame({"day": days, "band": pd.cut(X.sepal_width, 2)}), {}),
        "command": (X, {}),
    }


def assert_holds(new, old):
    """Every value of the old JSON is in the new, at the same place."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert_holds(new[key], value)
    else:
        assert new == old


@pytest.mark.parametrize("name", released_inputs())
def test_a_released_file_opens_whole_and_predicts_as_it_did(name, tmp_path):
    fit, (X, options) = jaxlr.load(RELEASED / f"{name}.json"), released_inputs()[name]
    then = json.loads(RELEASED.with_name("version_1_probabilities.json").read_text())[name]
    rounding = 16 * np.finfo(fit.params.coef.dtype).eps
    np.testing.assert_allclose(jaxlr.predict_proba(fit, X, **options)[:3], then, atol=rounding)
    jaxlr.save(fit, tmp_path / "again")
    paths = tmp_path / "again", RELEASED / f"{name}.json"
    assert_holds(*(json.loads(path.read_text())["fit"] for path in paths))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a jaxlr model"),
        (b"x,y\n1,2\n", "not a jaxlr model"),
        (b'{"weights": []}', "not a jaxlr model"),
        (pickle.dumps({}), "not a jaxlr model"),
        (b'{"format": "jaxlr model", "version": 3}', "newer.*upgrade"),
        (b'{"format": "jaxlr model", "version": 1}', "damaged"),
    ],
)
def test_a_foreign_or_newer_file_is_named_as_such(tmp_path, content, message):
    (path := tmp_path / "model").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        jaxlr.load(path)


@given(st.floats(0, 0.999), st.binary(max_size=2), st.sampled_from([0, 1, 10**6]))
def test_damage_is_refused_or_harmless(tmp_path, share, inserted, removed):
    whole = VERSION_1.read_bytes()
    at = int(share * len(whole))
    (path := tmp_path / "model").write_bytes(
        damaged := whole[:at] + inserted + whole[at + removed :]
    )
    try:
        jaxlr.load(path)
    except ValueError as error:
        assert str(path) in str(error)
    else:
        assert json.loads(damaged) == json.loads(whole)
