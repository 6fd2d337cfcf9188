"""Rows in this process's memory, summed by NumPy and SciPy where they lie."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np

from jaxlr.model.objective import Batch
from jaxlr.model.products import Dense, Scaling
from jaxlr.storage.table import (
    RowSum,
    Work,
    irregular,
    preview_rows,
    spread,
    stored_width,
    times_weight,
    work_of,
)
from jaxlr.storage.threads import N_THREADS, add_up, in_threads

_ONE = np.ones(1)
BLOCK_VALUES = 2**20  # Of X: a block is still in cache for its second product.
BLOCK_LOGITS = 2**17  # Fewer, and threads would spend their time passing the GIL.
_THREAD_NANOSECONDS = 250_000  # Less work than this does not repay waking a thread.
_RARE_ROWS = 40  # With fewer in a sample, a column's curvature is off by a fifth or more.
_CONVERTED_VALUES = 2**20  # A table this small is scaled and widened once, and not at each pass.

# In a new process, glibc gives each block's temporaries back to the system, and faults them in
# again for the next. Once a larger array has been freed, it keeps them: see mallopt(3).
np.empty(30 * 2**20, np.uint8)


@dataclass(frozen=True)
class HostTable:
    """Dense, coded or sparse rows. A weight of None means 1."""

    batch: Batch
    n_classes: int
    scaling: Scaling | None = None
    _blocks: dict[int, list[list[Batch]]] = field(default_factory=dict, init=False, repr=False)

    @property
    def n_rows(self) -> int:
        return len(self.batch.y)

    @cached_property
    def work(self) -> Work:
        return work_of(self.batch.X)

    def total(self, function: RowSum, *args: Any, block: int | None = None) -> Any:
        def of_run(run: list[Batch]) -> Any:
            batches = run if self._keeps_converted else map(self._converted, run)
            return add_up(function(*args, batch) for batch in batches)

        runs = self._runs(block or self._block)
        return of_run(runs[0]) if len(runs) == 1 else add_up(in_threads(of_run, runs))

    def preview(self) -> Self:
        return replace(
            self,
            batch=self.batch.rows(preview_rows(self.n_rows, self.batch.weight, self._block // 8)),
        )

    def sample(self, fraction: float) -> Self:
        """Rows that touch a rare column are all taken, with their weights times the fraction."""
        index = spread(self.n_rows, fraction * self.n_rows)
        plain = replace(self, batch=self.batch.rows(index))
        rare = _rare_columns(plain, fraction) if len(index) > 10 * self.batch.X.shape[1] else None
        if rare is None or not rare.any():
            return plain
        blocks = (batch for run in self._runs(self._block) for batch in run)
        touches = np.concatenate([batch.X.times(rare) != 0 for batch in blocks])
        factor = np.zeros(self.n_rows)
        factor[index], factor[touches] = 1, fraction
        index = np.flatnonzero(factor)
        return replace(self, batch=times_weight(self.batch.rows(index), factor[index]))

    def scaled(self, scaling: Scaling) -> Self:
        return replace(self, scaling=None if scaling.is_identity else scaling)

    def reweighted(self, factor: np.ndarray) -> Self:
        return replace(self, batch=times_weight(self.batch, factor))

    def labels(self) -> np.ndarray:
        return self.batch.y

    def whole(self) -> Batch:
        return self._converted(self._rows(0, self.n_rows))

    @cached_property
    def _n_logits(self) -> int:
        return 1 if self.n_classes == 2 else self.n_classes

    @cached_property
    def _block(self) -> int:
        """Rows that fit in cache, but enough that adding up a block's sums costs little."""
        X = self.batch.X
        width, values = max(1, stored_width(X)), BLOCK_VALUES
        if isinstance(X, Dense) and X.values.dtype != float and not self._keeps_converted:
            values //= 4  # The widened copy must stay in cache while it is written, too.
        in_cache = min(values / width, BLOCK_LOGITS / self._n_logits)
        return math.ceil(max(in_cache, 32 * X.shape[1] / width))

    @cached_property
    def _keeps_converted(self) -> bool:
        """Shifting a sparse column rebuilds the matrix, which is too slow to repeat."""
        X = self.batch.X
        width = stored_width(X)
        return self.n_rows * width <= _CONVERTED_VALUES or width < X.shape[1]

    def _runs(self, block: int) -> list[list[Batch]]:
        """Equal blocks of at most `block` rows, in one run for each thread that is worth waking."""
        if block not in self._blocks:
            n, (read, product, gram, *_) = self.n_rows, self.work
            row = read + self._n_logits * (product + 2) + (block != self._block) * gram
            threads = min(N_THREADS, max(1, int(n * row / _THREAD_NANOSECONDS)))
            per_thread = max(1, math.ceil(n / block / threads))
            edges = [n * i // (threads * per_thread) for i in range(threads * per_thread + 1)]
            blocks = [self._rows(start, stop) for start, stop in pairwise(edges)]
            blocks = list(map(self._converted, blocks)) if self._keeps_converted else blocks
            self._blocks[block] = [
                blocks[first : first + per_thread] for first in range(0, len(blocks), per_thread)
            ]
        return self._blocks[block]

    def _rows(self, start: int, stop: int) -> Batch:
        batch = self.batch.rows(slice(start, stop))
        if batch.weight is not None:
            return batch
        return batch._replace(weight=np.ndarray(stop - start, float, _ONE, strides=(0,)))

    def _converted(self, batch: Batch) -> Batch:
        X = batch.X if self.scaling is None else batch.X.scaled(self.scaling)
        return batch._replace(X=X.entrywise(_for_blas))


def _count_nonzero(batch: Batch) -> np.ndarray:
    return batch.X.entrywise(lambda x: 1.0 * (x != 0)).transposed_times(np.ones(len(batch.y)))


def _rare_columns(sample: HostTable, fraction: float) -> np.ndarray:
    """Nonzero for the columns that a sample all but misses, until their rows would double it."""
    counts = sample.total(_count_nonzero)
    order = np.argsort(counts, kind="stable")
    affordable = order[np.cumsum(counts[order] + 0.5) / fraction <= sample.n_rows]
    is_rare = np.isin(np.arange(len(counts)), affordable) & (counts < _RARE_ROWS)
    return is_rare * (1 + irregular(len(counts)))


def _for_blas(values: np.ndarray) -> np.ndarray:
    """float64, with its rows or its columns contiguous. Nearly always that takes no copy."""
    usable = values.dtype == np.float64 and 8 in values.strides and min(values.strides) > 0
    return values if usable else values.astype(np.float64)
