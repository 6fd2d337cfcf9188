"""Grouped binomial rows against the same rows written out."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxlr
from tests.survey import ANES, GROUPS

COLUMNS = ["selfLR", "school"]


def test_the_fit_and_its_scores_are_those_of_the_rows_written_out():
    fit = jaxlr.train(GROUPS, formula="votes ~ selfLR + school", trials=GROUPS.n, l2=0.01)
    rows = jaxlr.train(ANES[COLUMNS], ANES.vote, l2=0.01)
    assert_allclose(fit.params.coef, rows.params.coef, rtol=1e-7)
    grouped, single = (
        jaxlr.evaluate(fit, GROUPS, trials=GROUPS.n),
        jaxlr.evaluate(rows, ANES, ANES.vote),
    )
    assert grouped.by_name() == pytest.approx(single.by_name())
    assert grouped.confusion.tolist() == single.confusion.tolist()


def test_a_row_of_no_trials_or_with_a_missing_count_is_no_row():
    extra = pd.DataFrame(
        {"selfLR": 1, "school": "degree", "votes": [0, np.nan, 1], "n": [0, 4, np.nan]}
    )
    table = pd.concat([GROUPS, extra], ignore_index=True)
    with pytest.raises(jaxlr.DataError, match="2 missing"):
        jaxlr.train(table[COLUMNS], table.votes, trials=table.n)
    fit = jaxlr.train(table[COLUMNS], table.votes, trials=table.n, missing="drop")
    assert_allclose(fit.params.coef, jaxlr.train(ANES[COLUMNS], ANES.vote).params.coef, rtol=1e-7)


def test_folds_keep_a_row_of_trials_whole():
    data = {"X": GROUPS[COLUMNS], "l2": [1, 0.01]}
    fit = jaxlr.train(y=GROUPS.votes, trials=GROUPS.n, **data)
    shares = {"y": GROUPS.votes / GROUPS.n, "sample_weight": GROUPS.n, "soft_labels": True}
    assert_allclose(fit.cv.loss, jaxlr.train(**shares, weight_kind="sampling", **data).cv.loss)


@pytest.mark.parametrize(
    ("y", "trials", "message"),
    [
        ([1, 5], [2, 4], "5 successes in 4 trials in row 1"),
        ([0.5, 1], 2, "y is 0.5 in row 0, but successes and trials are whole"),
        ([1, -1], [2, 4], "at least 0"),
        ([1, 1], [2, 4, 6], "trials has shape"),
    ],
)
def test_impossible_counts_are_refused(y, trials, message):
    with pytest.raises(ValueError, match=message):
        jaxlr.train([[0], [1]], y, trials=trials)
