import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.stats import zscore
from sklearn.datasets import load_iris

from jaxlr.data import iris, split, standardize


def test_iris_is_scikit_learns_copy():
    (X, y), peer = iris(), load_iris()
    np.testing.assert_array_equal(X, peer.data)
    np.testing.assert_array_equal(y, peer.target_names[peer.target])


def test_a_split_parts_the_rows_and_keeps_each_class_in_proportion():
    X, y = iris()
    X_train, X_test, y_train, y_test = split(X, y)
    assert sorted([*X_train.index, *X_test.index]) == list(range(150))
    assert X_test.index.equals(y_test.index) and X_train.index.equals(y_train.index)
    assert y_test.value_counts().tolist() == [10, 10, 10]


def test_the_seed_alone_decides_a_split():
    X, y = iris()
    first, again, other = (split(X, y, stratify=False, seed=s)[1].index for s in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)


def test_a_class_of_one_row_stays_in_training():
    y = ["rare"] + ["a", "b"] * 5
    for seed in range(10):
        *_, y_train, y_test = split(sparse.eye_array(11), y, test_size=0.7, seed=seed)
        assert len(y_test) == 8 and set(y_train) == {"rare", "a", "b"}


@pytest.mark.parametrize("size", [0, 1.0, -0.1, 2.5, 10, np.nan])
def test_a_split_needs_rows_on_both_sides(size):
    with pytest.raises(ValueError, match="test_size"):
        split(np.eye(10), np.arange(10) % 2, test_size=size)


@pytest.mark.parametrize("ddof", [0, 1])
def test_standardize_is_a_z_score(ddof):
    X = iris()[0]
    np.testing.assert_allclose(standardize(X, ddof=ddof), zscore(X, ddof=ddof), atol=1e-14)


def test_like_is_matched_by_name_and_other_columns_are_kept():
    like = pd.DataFrame({"same": [0.1] * 3, "x": [1, np.nan, 3], "town": list("abc")})
    scaled = standardize(pd.DataFrame({"town": ["z"], "x": [5], "same": [0.1]}), like=like)
    assert scaled.iloc[0].tolist() == ["z", 3, 0]
