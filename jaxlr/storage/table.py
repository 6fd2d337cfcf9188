"""What the solver may ask of the training rows."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxlr.model.objective import Batch
from jaxlr.model.products import Coded, Dense, Matrix, Scaling
from jaxlr.model.sparse import HostSparse

RowSum = Callable[..., Any]
"""`function(*args, batch)`: a pytree of sums over the batch. It is compiled once."""

GLIMPSE_ROWS = 256


class Work(NamedTuple):
    """Rough nanoseconds a row. Only their ratios matter: they pick the solver's curvature."""

    read: float
    product: float  # X · coef and Xᵀ · R, for one class.
    gram: float  # One Gram matrix.


class Table(Protocol):
    """Training rows. A table never changes; its methods return new ones that share X."""

    @property
    def n_rows(self) -> int:
        """The number of rows."""

    @property
    def work(self) -> Work:
        """What a row costs."""

    def total(self, function: RowSum, *args: Any) -> Any:
        """One pass: the sum of `function(*args, batch)` over all rows, in float64 NumPy arrays."""

    def glimpse(self) -> Matrix:
        """A few unscaled rows that carry weight, on the host."""

    def sample(self, fraction: float) -> "Table":
        """An evenly spread part of the rows, with their own weights."""

    def scaled(self, scaling: Scaling) -> "Table":
        """The same rows with the original X in other units."""

    def reweighted(self, factor: np.ndarray) -> "Table":
        """The same rows with each weight times a factor; there is one for each of `labels`.

        Dense rows also take a row of factors each, and then have as many columns of weights.
        """

    def labels(self) -> np.ndarray:
        """y for this process's rows."""


def work_of(X: Matrix) -> Work:
    """The cost of a row of X, from timings of each storage format on a CPU."""
    if isinstance(X, HostSparse):
        entries = X.values.nnz / max(1, X.shape[0])
        return Work(0.8 * entries, 0.4 * entries, 3 * entries**2 + 10 * entries)
    if isinstance(X, Coded):
        numeric, (d, c) = work_of(X.numeric), (X.numeric.shape[1], X.codes.shape[1])
        return Work(numeric.read + c, numeric.product + c, numeric.gram + c * (c + d) / 3)
    d = X.shape[1]
    return Work(0.25 * d, 0.03 * d, 0.018 * (d + 4) ** 2)


def spread(n_rows: int, count: float) -> np.ndarray:
    """About `count` row numbers, one from each equal stretch, so sorted rows are covered too."""
    if count >= n_rows:
        return np.arange(n_rows)
    edges = np.linspace(0, n_rows, max(1, round(count)) + 1).astype(int)
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def glimpse_rows(n_rows: int, weight: np.ndarray | None) -> np.ndarray:
    """The row numbers of a glimpse."""
    if weight is None:
        return np.arange(0, n_rows, 1 + n_rows // GLIMPSE_ROWS)
    carrying = np.flatnonzero(weight)
    return carrying[:: 1 + len(carrying) // GLIMPSE_ROWS]


def numeric_part(X: Matrix) -> Any:
    """The array or SciPy matrix that a `Scaling` applies to."""
    part = X.numeric if isinstance(X, Coded) else X
    assert isinstance(part, Dense | HostSparse)
    return part.values


def times_weight(batch: Batch, factor: np.ndarray) -> Batch:
    """The batch with each weight times a factor, or times each of a row of factors."""
    weight = np.asarray(factor, np.float64)
    return batch._replace(weight=weight if batch.weight is None else (batch.weight * weight.T).T)
