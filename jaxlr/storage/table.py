"""What the solver may ask of the training rows."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from jaxlr.model.objective import Batch
from jaxlr.model.products import Coded, Matrix, Scaling
from jaxlr.model.sparse import HostSparse

RowSum = Callable[..., Any]
"""`function(*args, batch)`: nested tuples of sums over the batch, of NumPy or JAX arrays."""

PREVIEW_ROWS = 256


class Work(NamedTuple):
    """Rough nanoseconds on one core. They choose the solver's way, and never its verdict."""

    read: float  # A row.
    product: float  # A row's part in X · coef and Xᵀ · R, for one class.
    gram: float  # A row's part in one Gram matrix XᵀX.
    kernel: float = math.inf  # One entry of X Xᵀ, where the table can give its rows `whole`.
    call: float = 30_000  # A pass, apart from its rows.
    compiles: bool = False  # Whether its sums are JAX's.


class RowSums(Protocol):
    """Rows that a function can be summed over."""

    @property
    def n_rows(self) -> int:
        """The number of rows."""

    @property
    def work(self) -> Work:
        """What a pass costs."""

    def total(self, function: RowSum, *args: Any, block: int | None = None) -> Any:
        """One pass: the sum of `function(*args, batch)` over all rows.

        `block` is the number of rows in a batch, for a function that needs much memory.
        """


class Table(RowSums, Protocol):
    """Training rows, whose sums are float64 NumPy arrays. Methods give new tables that share X."""

    def preview(self) -> Table:
        """A few rows that carry weight, found without a pass."""

    def sample(self, fraction: float) -> Table:
        """Rows whose sums are about `fraction` of the table's. None weighs more than here."""

    def scaled(self, scaling: Scaling) -> Table:
        """The same rows with the original X in other units."""

    def reweighted(self, factor: np.ndarray) -> Table:
        """The same rows with each weight times a factor; there is one for each of `labels`."""

    def labels(self) -> np.ndarray:
        """y for this process's rows."""

    def whole(self) -> Batch | None:
        """All rows as one batch, or None if they are not in one place."""


class OneBatch(NamedTuple):
    """Rows that are summed all at once, as they are under a JAX trace."""

    batch: Batch

    @property
    def n_rows(self) -> int:
        return len(self.batch.y)

    @property
    def work(self) -> Work:
        return work_of(self.batch.X)

    def total(self, function: RowSum, *args: Any, block: int | None = None) -> Any:
        return function(*args, self.batch)


@dataclass(frozen=True)
class Wrapper:
    """A table that hands on to another whatever it does not change."""

    inner: Table

    @property
    def n_rows(self) -> int:
        return self.inner.n_rows

    @property
    def work(self) -> Work:
        return self.inner.work._replace(kernel=math.inf, compiles=False)

    def preview(self) -> Self:
        return replace(self, inner=self.inner.preview())

    def sample(self, fraction: float) -> Self:
        return replace(self, inner=self.inner.sample(fraction))

    def scaled(self, scaling: Scaling) -> Self:
        return replace(self, inner=self.inner.scaled(scaling))

    def reweighted(self, factor: np.ndarray) -> Self:
        return replace(self, inner=self.inner.reweighted(factor))

    def labels(self) -> np.ndarray:
        return self.inner.labels()

    def whole(self) -> None:
        return None


@dataclass(frozen=True)
class MappedTable(Wrapper):
    """Another table, with each batch replaced by `transform(*settings, batch)`."""

    transform: Callable[..., Batch]
    settings: tuple[Any, ...] = ()

    def total(self, function: RowSum, *args: Any, block: int | None = None) -> Any:
        composed = _composed(function, self.transform)
        return self.inner.total(composed, self.settings, args, block=block)


@cache  # The same function each time, so that it is compiled once.
def _composed(function: RowSum, transform: Callable[..., Batch]) -> RowSum:
    return lambda settings, args, batch: function(*args, transform(*settings, batch))


def process_count() -> int:
    """The processes that pool their rows. JAX's own count would import it, and start XLA."""
    jax = sys.modules.get("jax")
    return jax.process_count() if jax and jax.distributed.is_initialized() else 1


def stored_width(X: Matrix) -> float:
    """The numbers that a row of X stores."""
    if isinstance(X, HostSparse):
        return X.values.nnz / max(1, X.shape[0])
    return X.numeric.shape[1] + X.codes.shape[1] if isinstance(X, Coded) else X.shape[1]


def dense_work(d: int) -> Work:
    """The cost of a row of d numbers, from timings of BLAS."""
    return Work(0.2 * d, 0.08 * d, 1 + 0.7 * d + 0.012 * d * d, 0.012 * d)


def work_of(X: Matrix) -> Work:
    """The cost of a row of X, from timings of each storage format on a CPU."""
    if isinstance(X, HostSparse):
        entries = stored_width(X)
        return Work(0.8 * entries, 0.6 * entries, 3 * entries**2 + 10 * entries, call=100_000)
    if isinstance(X, Coded):
        d, c = X.numeric.shape[1], X.codes.shape[1]
        read, product, gram, *_ = dense_work(d)
        return Work(read, product + 2 * c, gram + c * (c / 2 + 2 * d + 2), call=60_000)
    return dense_work(X.shape[1])


def spread(n_rows: int, count: float) -> np.ndarray:
    """About `count` row numbers, one from each equal stretch, so sorted rows are covered too."""
    if count >= n_rows:
        return np.arange(n_rows)
    count = max(1, round(count))
    stretches = np.arange(count + 1) * n_rows // count
    return stretches[:-1] + (np.diff(stretches) * irregular(count)).astype(int)


def irregular(count: int) -> np.ndarray:
    """Numbers in [0, 1) that repeat from run to run, and follow no pattern that data would."""
    values = np.arange(1.0, count + 1) * math.pi
    values *= np.sqrt(values)
    return values - np.floor(values)


def preview_rows(n_rows: int, weight: np.ndarray | None, most: int = PREVIEW_ROWS) -> np.ndarray:
    """The row numbers of a preview."""
    most = min(PREVIEW_ROWS, max(16, most))
    if weight is None:
        return np.arange(0, n_rows, 1 + n_rows // most)
    carrying = np.flatnonzero(weight)
    return carrying[:: 1 + len(carrying) // most]


def times_weight(batch: Batch, factor: np.ndarray) -> Batch:
    """The batch with each weight times a factor."""
    weight = np.asarray(factor, np.float64)
    return batch._replace(weight=weight if batch.weight is None else batch.weight * weight)
