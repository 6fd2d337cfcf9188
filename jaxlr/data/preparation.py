"""Holding rows out, and scaling columns."""

import math
from typing import Any

import numpy as np

from jaxlr.data.arrays import as_numbers, is_pandas, is_sparse
from jaxlr.data.frames import as_pandas, common_index, foreign
from jaxlr.data.labels import read_labels


def split(
    X: Any, y: Any, *, test_size: float = 0.2, stratify: bool = True, seed: int = 0
) -> tuple[Any, Any, Any, Any]:
    """Shuffles the rows, and holds some out.

    Args:
        X, y: Arrays, sparse matrices or frames, with a label for each row.
        test_size: A share of the rows, rounded up, or a whole number of them.
        stratify: Hold out each class in proportion, but never its last row.
        seed: Of the shuffle.

    Returns:
        X_train, X_test, y_train, y_test, of the types that were given.

    >>> X_train, X_test, y_train, y_test = split(np.eye(10), np.arange(10) % 2)
    >>> X_train.shape, sorted(y_test.tolist())
    ((8, 10), [0, 1])
    """
    common_index(X=X, y=y)
    X, y = map(_with_rows, (X, y))
    n, n_labels = (values.shape[0] if is_sparse(values) else len(values) for values in (X, y))
    if n_labels != n:
        raise ValueError(f"y has {n_labels} rows, but X has {n}")
    strata = read_labels(y, n).codes if stratify else np.zeros(n, int)
    train, test = split_rows(strata, test_size, seed)
    return _rows(X, train), _rows(X, test), _rows(y, train), _rows(y, test)


def split_rows(strata: np.ndarray, test_size: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the training and test rows, given an integer code for each row's stratum."""
    n = len(strata)
    n_test = math.ceil(round(test_size * n, 9)) if 0 < test_size < 1 else test_size
    if not 0 < n_test < n or n_test % 1 or (test_size == 1 and isinstance(test_size, float)):
        raise ValueError(f"test_size is {test_size}, but must leave some of {n} rows on each side")
    order = np.random.default_rng(seed).permutation(n)
    _, codes, sizes = np.unique(strata[order], return_inverse=True, return_counts=True)
    if not (quotas := _quotas(sizes, int(n_test))).any():
        raise ValueError("every label occurs once, so none can be held out; pass stratify=False")
    ranks = np.empty(n, int)
    ranks[np.argsort(codes, kind="stable")] = np.arange(n) - np.repeat(
        sizes.cumsum() - sizes, sizes
    )
    held = ranks < quotas[codes]
    return order[~held], order[held]


def _quotas(sizes: np.ndarray, total: int) -> np.ndarray:
    """Shares out `total` by largest remainders, leaving each stratum a row."""
    exact = sizes * total / sizes.sum()
    quotas = np.minimum(exact.astype(int), sizes - 1)
    while (short := total - quotas.sum()) and len(room := np.flatnonzero(quotas < sizes - 1)):
        quotas[room[np.argsort((quotas - exact)[room], kind="stable")[:short]]] += 1
    return quotas


def _with_rows(values: Any) -> Any:
    """Something whose rows can be taken by position."""
    if (found := foreign(values)) is not None:
        return found.to_native()
    if hasattr(values, "shape"):
        return values
    array = np.asarray(values)
    return np.array(values, object) if array.dtype.kind == "U" else array


def _rows(values: Any, index: np.ndarray) -> Any:
    if (found := foreign(values)) is not None:
        return found[index].to_native()
    if hasattr(values, "iloc"):
        return values.iloc[index]
    return values.tocsr()[index] if is_sparse(values) else values[index]


def standardize(X: Any, *, like: Any = None, ddof: int = 0) -> Any:
    """(X − mean) / deviation for each numeric column. A constant column is only centred.

    Args:
        X: An array or a frame.
        like: The rows whose means and deviations to use, such as the training rows. By default, X.
        ddof: 1 takes the sample deviation.

    Returns:
        The same type as X. Missing values and a frame's other columns stay as they are.

    >>> standardize(np.array([[5.0]]), like=np.array([[1.0], [3.0]]))
    array([[3.]])
    """
    like = as_pandas(X if like is None else like)
    if (found := foreign(X)) is not None:
        return _like_foreign(found, standardize(as_pandas(X), like=like, ddof=ddof))
    if is_sparse(X) or is_sparse(like):
        raise TypeError("centring would make sparse X dense; use train(..., standardize=True)")
    if not is_pandas(X, "DataFrame"):
        scaled = _scaled(as_numbers("X", X), as_numbers("like", like), ddof)
        return type(X)(scaled, X.index, name=X.name) if is_pandas(X, "Series") else scaled
    names = [name for name, dtype in X.dtypes.items() if dtype.kind in "iuf"]
    if is_pandas(like, "DataFrame"):
        if absent := [name for name in names if name not in like]:
            raise ValueError(f"like lacks the columns {absent}")
        like = like[names].to_numpy(np.float64, na_value=np.nan)
    result = X.copy()
    values = X[names].to_numpy(np.float64, na_value=np.nan)
    result[names] = _scaled(values, as_numbers("like", like), ddof)
    return result


def _like_foreign(given: Any, scaled: Any) -> Any:
    """The scaled numbers in the library of the narwhals frame or series that was `given`."""
    import narwhals.stable.v2 as nw

    def series(name: str, values: Any) -> Any:
        return nw.new_series(name, values.to_numpy(), backend=given.implementation).fill_nan(None)

    if isinstance(given, nw.Series):
        return series(given.name, scaled).to_native()
    numeric = (name for name, dtype in scaled.dtypes.items() if dtype.kind == "f")
    return given.with_columns(series(name, scaled[name]) for name in numeric).to_native()


def _scaled(values: np.ndarray, like: np.ndarray, ddof: int) -> np.ndarray:
    if values.shape[1:] != like.shape[1:]:
        raise ValueError(f"X has shape {values.shape}, but like has {like.shape}")
    like = like.astype(np.float64, copy=False)
    unfit = np.isinf(like).any(0) | ((~np.isnan(like)).sum(0) <= ddof)
    if unfit.any():
        raise ValueError(f"column {unfit.argmax()} has an infinity, or too few values to scale by")
    low = np.nanmin(like, 0)
    constant = low == np.nanmax(like, 0)  # Rounding can give such a column a deviation above 0.
    mean = np.where(constant, low, np.nanmean(like, 0))
    deviation = np.where(constant, 1, np.nanstd(like, 0, ddof=ddof))
    return ((values - mean) / deviation).astype(values.dtype if values.dtype.kind == "f" else float)
