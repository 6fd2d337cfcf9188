"""A table that is read afresh for each pass, one chunk in memory at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy.sparse

from jaxlr.model.objective import Batch
from jaxlr.model.products import Coded, Dense, Matrix, Scaling
from jaxlr.model.sparse import HostSparse
from jaxlr.storage.memory import HostTable
from jaxlr.storage.table import RowSum, Work, spread, stored_width, times_weight
from jaxlr.storage.threads import add_up

_READ_COST = 20  # How much slower a source is taken to be than memory.
_MAX_SAMPLE_BYTES = 2**26


@dataclass(frozen=True)
class StreamTable:
    """`read` gives the same batches each time it is called."""

    read: Callable[[], Iterator[Batch]]
    n_rows: int
    first_rows: HostTable  # It also holds the units of all the rows.

    @property
    def work(self) -> Work:
        work = self.first_rows.work
        return work._replace(read=_READ_COST * work.read, kernel=math.inf, call=10 * work.call)

    def total(self, function: RowSum, *args: Any, block: int | None = None) -> Any:
        tables = (replace(self.first_rows, batch=batch) for batch in self.read())
        return add_up(table.total(function, *args, block=block) for table in tables)

    def preview(self) -> HostTable:
        return self.first_rows

    def sample(self, fraction: float) -> HostTable:
        row_bytes = 8 * max(1, stored_width(self.first_rows.batch.X))
        count = min(fraction * self.n_rows, _MAX_SAMPLE_BYTES / row_bytes)
        wanted, parts = spread(self.n_rows, count), []
        for start, batch in self._numbered():
            first, last = np.searchsorted(wanted, [start, start + len(batch.y)])
            part = batch.rows(wanted[first:last] - start)
            parts.append(times_weight(part, np.ones(last - first)))
        return replace(self.first_rows, batch=concatenate(parts))

    def scaled(self, scaling: Scaling) -> Self:
        return replace(self, first_rows=self.first_rows.scaled(scaling))

    def reweighted(self, factor: np.ndarray) -> Self:
        def read() -> Iterator[Batch]:
            for start, batch in self._numbered():
                yield times_weight(batch, factor[start : start + len(batch.y)])

        return replace(self, read=read)

    def labels(self) -> np.ndarray:
        return np.concatenate([batch.y for batch in self.read()])

    def whole(self) -> None:
        return None

    def _numbered(self) -> Iterator[tuple[int, Batch]]:
        start = 0
        for batch in self.read():
            yield start, batch
            start += len(batch.y)


def concatenate(batches: Sequence[Batch]) -> Batch:
    """Batches of one kind, joined row under row on the host."""
    matrices, *rest = zip(*batches, strict=True)
    joined: list[Any] = [None if parts[0] is None else np.concatenate(parts) for parts in rest]
    return Batch(_stacked(matrices), *joined)


def _stacked(parts: Sequence[Any]) -> Matrix:
    if isinstance(parts[0], Coded):
        numeric = Dense(np.concatenate([part.numeric.values for part in parts]))
        return Coded(numeric, np.concatenate([part.codes for part in parts]), parts[0].n_levels)
    values = [part.values for part in parts]
    if any(isinstance(part, HostSparse) for part in parts):
        return HostSparse(scipy.sparse.vstack(list(map(scipy.sparse.csr_array, values)), "csr"))
    return Dense(np.concatenate(values))
