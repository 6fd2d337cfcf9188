"""Products of NumPy arrays, arranged as BLAS does them fastest. The figures are for OpenBLAS."""

from copy import copy
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.sparse import csc_array, csr_array

# Below a million multiplications BLAS does not first copy its factors, which for a few classes
# takes as long as the product itself.
_TILE_PRODUCTS = 500_000
_MIN_ROWS = 32


def _tiles(X: np.ndarray, n_classes: int) -> np.ndarray | None:
    """A view of nearly all rows as (tiles, rows, d), or None if tiles would not help."""
    (n, d), rows = X.shape, min(512, _TILE_PRODUCTS // max(1, X.shape[1] * n_classes)) // 16 * 16
    return X[: n - n % rows].reshape(-1, rows, d) if _MIN_ROWS <= rows < n / 2 and d else None


def _tiled_like(tiles: np.ndarray, class_major: np.ndarray) -> np.ndarray:
    count, rows, _ = tiles.shape
    return class_major[:, : count * rows].reshape(-1, count, rows).swapaxes(0, 1)


def times(X: np.ndarray, coef: np.ndarray) -> np.ndarray:
    """(X · coef)ᵀ."""
    if coef.ndim == 1 or (tiles := _tiles(X, coef.shape[1])) is None:
        return coef.T @ X.T
    z, done = np.empty((coef.shape[1], len(X))), tiles.shape[0] * tiles.shape[1]
    np.matmul(np.asfortranarray(coef.T), tiles.mT, out=_tiled_like(tiles, z))
    z[:, done:] = coef.T @ X[done:].T
    return z


def transposed_times(X: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Xᵀ · rowsᵀ."""
    if rows.ndim == 1 or (tiles := _tiles(X, len(rows))) is None:
        return (rows @ X).T
    done = tiles.shape[0] * tiles.shape[1]
    return ((_tiled_like(tiles, rows) @ tiles).sum(0) + rows[:, done:] @ X[done:]).T


def grams(X: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Xᵀ · diag(w) · X for each row w of `weights`."""
    d = X.shape[1]
    result = np.empty((len(weights), d, d))
    if d < 3 * len(weights):  # One product then serves all the matrices, for each of their rows.
        columns = np.ascontiguousarray(X.T)
        for j in range(d):
            result[:, j, j:] = result[:, j:, j] = weights @ (columns[j] * columns[j:]).T
        return result
    for gram, weight in zip(result, weights, strict=True):
        if weight.min(initial=0) < 0:
            np.matmul(weight * X.T, X, out=gram)
        else:
            root = np.sqrt(weight) * X.T
            np.matmul(root, root.T, out=gram)  # BLAS computes only one triangle of this.
    return result


@lru_cache(maxsize=16)
def _empty(by_columns: bool, shape: tuple[int, int]) -> Any:
    """Making one takes as long as a product with a thousand rows."""
    return (csc_array if by_columns else csr_array)(shape)


def compressed(
    by_columns: bool,
    shape: tuple[int, int],
    data: np.ndarray,
    indices: np.ndarray,
    starts: np.ndarray,
) -> Any:
    """A CSR or CSC array on these very arrays. SciPy's constructors copy a view of a larger one."""
    matrix = copy(_empty(by_columns, shape))
    matrix.data, matrix.indices, matrix.indptr = data, indices, starts
    return matrix


def indicators(codes: np.ndarray, n_levels: int, transposed: bool) -> Any:
    """The sparse (n, n_levels) matrix with a 1 at each of a row's codes, or its transpose."""
    n, c = codes.shape
    starts, shape = (
        np.arange(n + 1, dtype=codes.dtype) * c,
        (n_levels, n) if transposed else (n, n_levels),
    )
    return compressed(transposed, shape, np.ones(n * c), codes.ravel(), starts)


def segment_sum(values: np.ndarray, segments: np.ndarray, count: int) -> np.ndarray:
    """As `namespace.segment_sum`. A sparse product is several times faster than `bincount`."""
    return indicators(segments.T, count, True) @ values.T
