"""Counts are copies, and a row with a sampling weight is one observation."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import jaxlr
from jaxlr.data.weights import deal
from jaxlr.fitting.tagged import decode, encode

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 2))
Y = (X[:, 0] + RANDOM.logistic(size=60) > 0) * 1
COUNTS, SURVEY = RANDOM.integers(0, 9, 60), RANDOM.uniform(2e3, 5e4, 60)
SEARCH = {"l2": [1, 0.1, 0.001], "standardize": True}


@pytest.mark.parametrize(
    "options",
    [{}, {"validation": 0.3}, {"class_weight": "balanced"}, {"missing": "impute"}, {"folds": 70}],
    ids=str,
)
def test_counts_are_held_out_as_their_copies_are(options):
    rows = np.where(X > 1.2, np.nan, X) if "missing" in options else X
    counted = jaxlr.train(rows, Y, sample_weight=COUNTS, **SEARCH, **options)
    copied = jaxlr.train(rows.repeat(COUNTS, 0), Y.repeat(COUNTS), **SEARCH, **options)
    assert counted.settings.weight_kind == "counts"
    assert_allclose(counted.cv.fold_loss, copied.cv.fold_loss, rtol=1e-5)
    assert_allclose(counted.params.coef, copied.params.coef, rtol=1e-5)


def test_a_stream_deals_its_counts_as_a_table_does():
    chunks = [(X[rows], Y[rows], COUNTS[rows]) for rows in np.split(np.arange(60), [7, 40])]
    whole = jaxlr.train(X, Y, sample_weight=COUNTS, **SEARCH)
    assert_allclose(jaxlr.train(chunks.copy, **SEARCH).cv.fold_loss, whole.cv.fold_loss, rtol=1e-5)


@pytest.mark.parametrize("options", [{}, {"validation": 0.3}], ids=str)
def test_a_row_with_a_sampling_weight_stays_whole(options):
    fit = jaxlr.train(X, Y, sample_weight=[50] * 60, weight_kind="sampling", **SEARCH, **options)
    plain = jaxlr.train(X, Y, **SEARCH, **options)
    assert_allclose(fit.cv.fold_loss, plain.cv.fold_loss, rtol=1e-5)


def test_a_label_with_no_weight_is_not_dealt():
    fit = jaxlr.train(X, np.where(COUNTS, Y, 7), sample_weight=COUNTS, **SEARCH)
    assert_allclose(fit.cv.loss, jaxlr.train(X, Y, sample_weight=COUNTS, **SEARCH).cv.loss)


def test_huge_counts_are_dealt_binomially_and_a_rare_class_exactly():
    weight, strata = np.r_[np.full(2000, 1e12), 2.5, 1], np.r_[np.zeros(2000, int), 1, 1]
    kept, held = deal(weight, "counts", strata, lambda _: [0, 0, 0, 1], [0.8, 0.2], 0)
    assert_allclose(kept + held, weight, rtol=1e-15)
    assert held[-2:].tolist() == [0, 1]
    z = (held[:-2] - 0.2e12) / (0.16e12) ** 0.5
    assert abs(z.mean()) < 0.1 and abs(z.std() - 1) < 0.1


def sandwich(y, weight):
    """HC0 errors with each row as one unit, from statsmodels' scores and Hessian."""
    model = sm.GLM(y, sm.add_constant(X), sm.families.Binomial(), var_weights=weight)
    params = model.fit(tol=1e-12).params
    influence = model.score_obs(params) @ np.linalg.inv(model.hessian(params))
    return np.sqrt((influence**2).sum(0))


@pytest.mark.parametrize("cov", [None, "robust", "sampling"])
def test_sampling_weights_do_not_multiply_the_sample(cov):
    fit = jaxlr.train(X, Y, sample_weight=SURVEY)
    report = jaxlr.summary(fit, X, Y, sample_weight=SURVEY, cov=cov)
    assert_allclose(report.table.se, sandwich(Y, SURVEY), rtol=1e-6)
    assert (report.n_obs, report.aic) == (60, None)
    assert "weights read as sampling weights" in str(report)


def test_fractional_counts_can_be_declared():
    fit = jaxlr.train(X, Y, sample_weight=SURVEY, weight_kind="counts")
    report = jaxlr.summary(fit, X, Y, sample_weight=SURVEY)
    peer = sm.GLM(Y, sm.add_constant(X), sm.families.Binomial(), freq_weights=SURVEY).fit()
    assert_allclose(report.table.se, peer.bse, rtol=1e-5)
    assert "weights read as counts" in str(report)


def test_a_soft_label_with_a_count_is_one_unit_for_robust_errors():
    trials = COUNTS + 5
    share = np.random.default_rng(1).binomial(trials, 0.2 + 0.5 * Y) / trials
    fit = jaxlr.train(X, share, sample_weight=trials, soft_labels=True)
    report = jaxlr.summary(fit, X, share, sample_weight=trials, cov="robust")
    assert_allclose(report.table.se, sandwich(share, trials), rtol=1e-6)


@pytest.mark.parametrize(("weight", "kind"), [(COUNTS, "counts"), (SURVEY, "sampling")])
def test_a_file_that_has_no_kind_goes_by_the_weights(weight, kind):
    fit = jaxlr.train(X, Y, sample_weight=weight)
    saved = json.loads(json.dumps(encode(fit.settings)))
    assert saved.pop("weight_kind") == kind
    older = replace(fit, settings=decode(saved))
    ours, theirs = (jaxlr.summary(f, X, Y, sample_weight=weight).table for f in (fit, older))
    pd.testing.assert_frame_equal(ours, theirs)


def test_an_unknown_kind_is_refused():
    with pytest.raises(ValueError, match="weight_kind is 'survey'"):
        jaxlr.train(X, Y, sample_weight=SURVEY, weight_kind="survey")
