"""A table that is read afresh for each pass, one chunk in memory at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import numpy as np
import scipy.sparse

from jaxlr.model.objective import Batch
from jaxlr.model.products import Matrix, Scaling
from jaxlr.model.sparse import HostSparse
from jaxlr.storage.memory import in_memory
from jaxlr.storage.table import RowSum, Table, Work, spread, times_weight
from jaxlr.storage.threads import add_up

_READ_COST = 20  # How much slower a source is taken to be than memory.
_MOST_SAMPLE_BYTES = 2**26


@dataclass(frozen=True)
class StreamTable:
    """`read` gives the same batches each time it is called."""

    read: Callable[[], Iterator[Batch]]
    n_rows: int
    n_classes: int
    first_rows: Matrix
    memory_work: Work
    scaling: Scaling | None = None

    @property
    def work(self) -> Work:
        return self.memory_work._replace(read=_READ_COST * self.memory_work.read)

    def total(self, function: RowSum, *args: Any) -> Any:
        return add_up(
            in_memory(batch, self.n_classes, self.scaling).total(function, *args)
            for batch in self.read()
        )

    def glimpse(self) -> Matrix:
        return self.first_rows

    def sample(self, fraction: float) -> Table:
        rows = self.first_rows
        stored = rows.values.nnz / rows.shape[0] if isinstance(rows, HostSparse) else rows.shape[1]
        count = min(fraction * self.n_rows, _MOST_SAMPLE_BYTES / 8 / max(1, stored))
        wanted, parts = spread(self.n_rows, count), []
        for start, batch in self._numbered():
            first, last = np.searchsorted(wanted, [start, start + len(batch.y)])
            part = batch.rows(wanted[first:last] - start)
            parts.append(times_weight(part, np.ones(last - first)))
        return in_memory(concatenate(parts), self.n_classes, self.scaling)

    def scaled(self, scaling: Scaling) -> Self:
        return replace(self, scaling=scaling)

    def reweighted(self, factor: np.ndarray) -> Self:
        def read() -> Iterator[Batch]:
            for start, batch in self._numbered():
                yield times_weight(batch, factor[start : start + len(batch.y)])

        return replace(self, read=read)

    def labels(self) -> np.ndarray:
        return np.concatenate([batch.y for batch in self.read()])

    def _numbered(self) -> Iterator[tuple[int, Batch]]:
        start = 0
        for batch in self.read():
            yield start, batch
            start += len(batch.y)


def concatenate(parts: Sequence[Any]) -> Any:
    """Batches or matrices of one kind, joined row under row."""

    def join(*leaves: Any) -> Any:
        if isinstance(leaves[0], HostSparse):
            return HostSparse(scipy.sparse.vstack([leaf.values for leaf in leaves], "csr"))
        return np.concatenate(leaves)

    return jax.tree.map(join, *parts)
