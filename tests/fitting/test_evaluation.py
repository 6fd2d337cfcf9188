from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn import metrics

import jaxlr

T_X, T_Y = np.repeat([[0.0], [1.0]], 4, axis=0), np.array([1, 0, 0, 0, 1, 1, 1, 0])


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("K", [2, 4])
def test_scores_equal_scikit_learns(K, weighted):
    random = np.random.default_rng(K)
    X = random.integers(0, 4, (300, 2)).astype(float)  # Few distinct rows, so many ties.
    y = np.array(list("abcd"))[(X[:, 0] + random.integers(0, 3, 300)).astype(int) * K // 6]
    weight = {"sample_weight": random.integers(0, 4, 300) / 3 if weighted else None}
    fit = jaxlr.train(X, y, l2=0.01)
    predicted, P = jaxlr.predict(fit, X), jaxlr.predict_proba(fit, X)
    p = P[:, 1] if K == 2 else P
    how = {"pos_label": "b"} if K == 2 else {"average": "macro", "zero_division": 0}
    scores = jaxlr.evaluate(fit, X, y, **weight)
    others = metrics.multilabel_confusion_matrix(y, predicted, **weight)[:, 0]
    specificity = others[:, 0] / others.sum(1)
    expected = {
        "specificity": specificity[1] if K == 2 else specificity.mean(),
        "f1": metrics.f1_score(y, predicted, **how, **weight),
        "accuracy": metrics.accuracy_score(y, predicted, **weight),
        "log_loss": metrics.log_loss(y, P, **weight),
        "auc": metrics.roc_auc_score(y, p, multi_class="ovr", **weight),
        "brier": metrics.brier_score_loss(y, P, **weight),
        "precision": metrics.precision_score(y, predicted, **how, **weight),
        "recall": metrics.recall_score(y, predicted, **how, **weight),
    }
    assert scores.by_name() == pytest.approx(expected, rel=1e-12)
    np.testing.assert_allclose(scores.confusion, metrics.confusion_matrix(y, predicted, **weight))


def test_log_loss_and_auc_hold_where_probabilities_round_to_zero_or_one():
    fit = replace(jaxlr.train(T_X, T_Y), params=jaxlr.Params(np.ones(1), np.zeros(())))
    scores = jaxlr.evaluate(fit, [[1000.0], [2000.0]], [0, 1])
    assert (scores.log_loss, scores.auc) == (500, 1)
    assert jaxlr.evaluate(fit, [[100.0]], [1]).log_loss == pytest.approx(np.exp(-100), abs=0)


def test_threshold_and_offset():
    fit = jaxlr.train(T_X, T_Y, offset=T_X[:, 0])
    scores = jaxlr.evaluate(fit, T_X, T_Y, offset=T_X[:, 0], threshold=0.2)
    assert scores.confusion.tolist() == [[0, 4], [0, 4]]
    with pytest.raises(ValueError, match="offset"):
        jaxlr.evaluate(fit, T_X, T_Y)


def test_soft_labels_score_like_the_rows_they_stand_for():
    rows = ([[0.0], [1.0]], [0.25, 0.75])
    fit = jaxlr.train(*rows, sample_weight=[4, 4], soft_labels=True)
    soft, hard = jaxlr.evaluate(fit, *rows, sample_weight=[4, 4]), jaxlr.evaluate(fit, T_X, T_Y)
    assert soft.by_name() == pytest.approx(hard.by_name())


def test_rows_that_training_would_drop_are_skipped_and_counted():
    fit = jaxlr.train(T_X, T_Y, missing="drop")
    scores = jaxlr.evaluate(fit, [[1.0], [np.nan], [0.0]], [1, 1, None])
    assert (scores.accuracy, scores.outcomes.rows, scores.outcomes.skipped) == (1, 1, 2)
    assert np.isnan(scores.auc)


def test_labels_are_never_guessed():
    X = pd.DataFrame(T_X)
    fit = jaxlr.train(X, np.array(["<=50K", ">50K"])[T_Y])
    with pytest.raises(jaxlr.DataError, match=r"'>50K\.'.*'<=50K', '>50K'"):
        jaxlr.evaluate(fit, X, [">50K."] * 8)
    with pytest.raises(jaxlr.DataError, match="no label in row 7"):
        jaxlr.evaluate(fit, X, [">50K"] * 7 + [None])
    with pytest.raises(ValueError, match="different orders"):
        jaxlr.evaluate(fit, X, pd.Series([">50K"] * 8)[::-1])


ROW = np.arange(60)
TIED, COUNTS = (ROW * 7 % 11)[:, None], ROW % 3 + 1
LABELS = (TIED[:, 0] + ROW * 5 % 9 > 9) * 1
GIVEN = jaxlr.Fit.from_params(jaxlr.Params(np.array([0.4]), np.array(-1.5)))


def test_the_interval_for_the_auc_is_that_of_procs_ci_auc():
    plain = jaxlr.evaluate(GIVEN, TIED, LABELS)
    assert plain.auc_interval(0.9) == pytest.approx((0.827023851234105, 0.957487933277680))
    repeated = 0.844523122552297, 0.950441912412738
    counted = jaxlr.evaluate(GIVEN, TIED, LABELS, sample_weight=COUNTS)
    grouped = jaxlr.evaluate(GIVEN, TIED, LABELS * COUNTS, trials=COUNTS)
    assert counted.auc_interval() == grouped.auc_interval() == pytest.approx(repeated)


def test_sampling_weights_do_not_multiply_the_sample_behind_the_auc():
    plain = jaxlr.evaluate(GIVEN, TIED, LABELS).auc_interval()
    weight = np.full(60, 1000)
    surveyed = jaxlr.train(TIED, LABELS, sample_weight=weight, weight_kind="sampling")
    for fit, given in ((GIVEN, weight + 0.5), (surveyed, weight)):
        scores = jaxlr.evaluate(fit, TIED, LABELS, sample_weight=given)
        assert scores.auc_interval() == pytest.approx(plain)


def test_the_calibration_line_is_statsmodels():
    z, family = 0.4 * TIED[:, 0] - 1.5, sm.families.Binomial()
    slope = sm.GLM(LABELS, sm.add_constant(z), family, freq_weights=COUNTS).fit().params[1]
    held = sm.GLM(LABELS, np.ones(60), family, offset=z, freq_weights=COUNTS).fit().params[0]
    scores = jaxlr.evaluate(GIVEN, TIED, LABELS, sample_weight=COUNTS)
    assert scores.calibration() == pytest.approx((slope, held), rel=1e-5)


def test_what_has_no_estimate_is_nan_and_what_needs_two_classes_says_so():
    separated = jaxlr.evaluate(GIVEN, [[0], [1], [9]], [0, 0, 1])
    assert np.isnan([separated.calibration().slope, *separated.auc_interval()]).all()
    assert np.isnan(jaxlr.evaluate(GIVEN, [[0]], [0]).calibration()).all()
    three = jaxlr.evaluate(jaxlr.train(TIED, COUNTS), TIED, COUNTS)
    for method in (three.by_threshold, three.auc_interval, three.calibration):
        with pytest.raises(ValueError, match="needs two classes"):
            method()


def test_each_threshold_has_scikit_learns_counts():
    p, table = (
        jaxlr.predict_proba(GIVEN, TIED)[:, 1],
        jaxlr.evaluate(GIVEN, TIED, LABELS).by_threshold(),
    )
    assert len(table) == 9
    for cut, row in table.iterrows():
        counts = metrics.confusion_matrix(LABELS, p >= cut).ravel().tolist()
        assert row[["tn", "fp", "fn", "tp"]].tolist() == counts
        assert row["f1"] == pytest.approx(metrics.f1_score(LABELS, p >= cut))
