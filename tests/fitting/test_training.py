"""The objective that `train` minimises, its labels, and its errors."""

import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression

import jaxlr
from tests.oracle import LN3, LN9, T_X, T_Y, draw

X, Y = draw(500, 8, 4)


def values(fit):
    return fit.contrasts()[1]


@pytest.mark.parametrize(
    ("X", "y", "options"),
    [
        ([[0], [0], [1], [1]], [1, 0, 1, 0], {"sample_weight": [1, 3, 3, 1]}),
        ([[0], [1]], [0.25, 0.75], {"sample_weight": [4, 4], "soft_labels": True}),
        ([[0], [1]], [[0.75, 0.25], [0.25, 0.75]], {"soft_labels": True}),
        (T_X, T_Y.astype(bool), {}),
        (T_X, np.array(["no", "yes"])[T_Y], {}),
        (T_X, pd.Categorical.from_codes(2 * T_Y, ["low", "unused", "high"]), {}),
        (T_X, 2 * T_Y[:, None] - 1, {}),
        (T_X, 1 - T_Y, {"classes": [1, 0]}),
        (T_X, T_Y + 0.5, {"classes": [0.5, 1.5]}),
        (T_X.astype(bool), pd.Series([("a", 1), ("b", 2)]).iloc[T_Y], {}),
        (T_X.astype(np.uint8), np.datetime64("2020-01-01") + T_Y.astype("m8[D]"), {}),
        (jax.device_put(T_X.astype(np.int32)), T_Y.tolist(), {}),
        (np.r_[T_X, [[1e9]]], [*T_Y, 7], {"sample_weight": [1] * 8 + [0]}),
    ],
)
def test_every_spelling_of_one_table_has_its_closed_form(X, y, options):
    assert_allclose(values(jaxlr.train(X, y, **options)), [-LN3, LN9], rtol=1e-9)


def test_predictions_are_the_users_own_labels():
    labels = np.array(["no", "yes"])[T_Y]
    fit = jaxlr.train(T_X, labels)
    assert jaxlr.predict(fit, [[0], [1]]).tolist() == ["no", "yes"]
    assert jaxlr.predict(fit, [[0], [1]], threshold=0.2).tolist() == ["yes", "yes"]


def test_an_offset_is_needed_again_at_prediction():
    fit = jaxlr.train(T_X, T_Y, offset=T_X[:, 0])
    assert_allclose(fit.params.coef, [LN9 - 1], rtol=1e-9)
    assert_allclose(jaxlr.predict_proba(fit, [[1]], offset=[1]), [[0.25, 0.75]], rtol=1e-9)
    with pytest.raises(ValueError, match="offset"):
        jaxlr.predict(fit, T_X)


@pytest.mark.parametrize(
    "options", [{"l2": 0.1, "standardize": True}, {"class_weight": "balanced"}]
)
def test_weights_equal_repeats(options):
    counts = np.random.default_rng(0).integers(0, 4, 500)
    repeated = jaxlr.train(X.repeat(counts, 0), Y.repeat(counts), **options)
    assert_allclose(
        values(jaxlr.train(X, Y, sample_weight=counts, **options)), values(repeated), atol=1e-9
    )


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("class_weight", ["balanced", {0: 3, 2: 0.5}])
def test_equals_scikit_learn_on_standardised_columns(class_weight, intercept):
    raw = X * np.arange(1, 9) + 3
    scaled = (raw - intercept * raw.mean(0)) / raw.std(0)
    peer = LogisticRegression(
        alpha=10,
        class_weight=class_weight,
        fit_intercept=intercept,
        solver="newton-cholesky",
        tol=1e-12,
    )
    fit = jaxlr.train(
        raw,
        Y,
        l2=10,
        reduction="sum",
        standardize=True,
        class_weight=class_weight,
        intercept=intercept,
    )
    assert_allclose(
        jaxlr.predict_proba(fit, raw), peer.fit(scaled, Y).predict_proba(scaled), atol=1e-9
    )


def test_a_soft_label_is_one_weighted_row_a_class():
    soft, options = (
        np.random.default_rng(0).dirichlet(np.ones(4), 500),
        {"class_weight": {1: 3}, "l2": 0.1},
    )
    expanded = jaxlr.train(
        X.repeat(4, 0), np.tile(np.arange(4), 500), sample_weight=soft.ravel(), **options
    )
    assert_allclose(
        values(jaxlr.train(X, soft, soft_labels=True, **options)), values(expanded), atol=1e-9
    )


def test_a_held_out_fraction_is_not_trained_on():
    fit = jaxlr.train(X, Y, validation=0.2)
    assert abs(fit.counts.rows - 400) <= 2 and len(fit.history.validation_loss) == fit.steps
    assert fit.loss != pytest.approx(jaxlr.train(X, Y).loss)


def test_nothing_of_the_callers_changes_and_the_fit_cannot():
    arrays = [X.copy(), Y.copy(), np.ones(500), np.arange(4)]
    fit = jaxlr.train(
        *arrays[:2],
        sample_weight=arrays[2],
        classes=arrays[3],
        standardize=True,
        class_weight="balanced",
    )
    assert all(array.flags.writeable for array in arrays)
    assert_array_equal(np.c_[*arrays[:3]], np.c_[X, Y, np.ones(500)])
    assert not jax.config.jax_enable_x64 and fit.params.coef.dtype == np.float64
    with pytest.raises(ValueError, match="read-only"):
        fit.params.coef[0] = 0


def spoiled(array, position, value):
    array = np.array(array, float)
    array[position] = value
    return array


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": spoiled(X, (17, 3), np.nan)}, "'x3'.*row 17"),
        ({"X": spoiled(X, (17, 3), -np.inf), "missing": "drop"}, "-inf.*'x3', row 17"),
        ({"X": np.ma.masked_equal(X, X[17, 3])}, "'x3'.*row 17"),
        ({"X": X[:, 0]}, "reshape"),
        ({"X": X * 1j}, "real numbers"),
        ({"X": [["1", "a"]] * 500}, r"X\[0, 1\] is 'a'"),
        ({"X": X[:0], "y": Y[:0]}, "no rows"),
        ({"y": spoiled(Y, 17, np.nan)}, "label.*row 17"),
        ({"y": spoiled(Y, 17, np.inf)}, "inf.*row 17"),
        ({"y": ["a", "b"] * 249 + ["a", np.nan]}, "label.*row 499"),
        ({"y": Y[1:]}, r"\(499,\).*500 rows"),
        ({"y": 0 * Y}, "one class"),
        ({"y": X[:, 0]}, "continuous"),
        ({"y": np.arange(500)}, "continuous"),
        ({"y": None}, "y is missing"),
        ({"y": Y, "soft_labels": True}, r"row 2.*\[0, 1\]"),
        ({"classes": [0, 1, 2]}, "labels 3.*classes are 0, 1, 2"),
        ({"classes": range(6000)}, "limit"),
        ({"sample_weight": spoiled(np.ones(500), 17, -1)}, "sample_weight is -1.0 in row 17"),
        ({"sample_weight": np.zeros(500)}, "zero in every row"),
        ({"sample_weight": np.full(500, 1e-200)}, "scale it"),
        ({"sample_weight": Y == 0}, "one class"),
        ({"offset": np.zeros(500)}, r"offset.*\(500, 4\)"),
        ({"class_weight": {9: 1}}, "class_weight has 9"),
        ({"l2": -1}, "l2 is -1"),
        ({"l2": "auto"}, "'cv'"),
        ({"reduction": "avg"}, "reduction"),
        ({"epochs": 1.5}, "epochs"),
        ({"patience": 3}, "validation"),
        ({"batch_size": 3}, "optimizer"),
        ({"firth": True}, "two classes"),
        ({"init": jaxlr.init_params(7, 4)}, r"init.coef.*\(8, 4\)"),
        ({"validation": (X[:, :3], Y)}, "in validation.*3 columns"),
        ({"X": pd.DataFrame(X), "y": pd.Series(Y)[::-1]}, "different orders"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jaxlr.train(**{"X": X, "y": Y} | change)


def test_a_tracer_is_sent_to_solve():
    with pytest.raises(TypeError, match=r"jaxlr\.solve"):
        jax.jit(lambda X: jaxlr.train(X, T_Y))(T_X)


def test_a_default_fit_on_arrays_needs_neither_jax_nor_pandas():
    script = (
        "import sys, jaxlr; jaxlr.train([[0], [0], [1], [1]], [0, 1, 0, 1]); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "scipy" in loaded and not {"jax", "pandas", "optax", "matplotlib"} & set(loaded)
