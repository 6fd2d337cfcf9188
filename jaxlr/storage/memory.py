"""Tables whose rows are in this process's memory."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import jax
import numpy as np

from jaxlr.model.objective import Batch
from jaxlr.model.products import Matrix, Scaling
from jaxlr.model.sparse import HostSparse
from jaxlr.storage.pieces import Geometry, Piece, bucket, geometry_for, piece_total, window
from jaxlr.storage.table import RowSum, Work, glimpse_rows, spread, times_weight, work_of
from jaxlr.storage.threads import N_THREADS, in_threads, total_in_threads

_THREAD_NANOSECONDS = 150_000  # Less work than this does not repay waking a thread.


@dataclass(frozen=True)
class HostTable:
    """What dense and sparse rows in NumPy's memory have in common. A weight of None means 1."""

    batch: Batch
    n_classes: int
    scaling: Scaling | None

    @property
    def n_rows(self) -> int:
        return len(self.batch.y)

    @property
    def work(self) -> Work:
        return work_of(self.batch.X)

    def glimpse(self) -> Matrix:
        return self.batch.X.rows(glimpse_rows(self.n_rows, self.batch.weight))

    def labels(self) -> np.ndarray:
        return self.batch.y

    def stretches(self, most_rows: int) -> list[tuple[int, int]]:
        """Equal stretches of rows, as many as keep every thread busy."""
        row = self.work.read + self.n_classes * (self.work.product + 2)
        threads = min(N_THREADS, 1 + int(self.n_rows * row / _THREAD_NANOSECONDS))
        threads = threads if jax.default_backend() == "cpu" else 1
        count = threads * max(1, math.ceil(self.n_rows / most_rows / threads))
        return list(pairwise(self.n_rows * i // count for i in range(count + 1)))


@dataclass(frozen=True)
class DenseTable(HostTable):
    """Dense or coded rows, read by the compiled loop, which scales each block as it goes."""

    geometry: Geometry
    pieces: tuple[Piece, ...] = ()

    def cut(self) -> Self:
        """The table with its pieces made."""

        def piece(rows: tuple[int, int]) -> Piece:
            return Piece(self._windows(self.batch, rows), np.int32(rows[1] - rows[0]))

        return replace(
            self, pieces=tuple(in_threads(piece, self.stretches(self.geometry.capacity)))
        )

    def _windows(self, arrays: Any, rows: tuple[int, int]) -> Any:
        windows = jax.tree.map(lambda values: window(values, *rows, self.geometry), arrays)
        return windows if jax.default_backend() == "cpu" else jax.device_put(windows)

    def total(self, function: RowSum, *args: Any) -> Any:
        scaling, block = self.scaling, self.geometry.block
        return total_in_threads(
            lambda piece: piece_total(function, args, piece, scaling, block), self.pieces
        )

    def sample(self, fraction: float) -> Self:
        index = spread(self.n_rows, fraction * self.n_rows)
        return replace(self, batch=self.batch.rows(index)).cut()

    def scaled(self, scaling: Scaling) -> Self:
        return replace(self, scaling=scaling)

    def reweighted(self, factor: np.ndarray) -> Self:
        batch, stretches = times_weight(self.batch, factor), self.stretches(self.geometry.capacity)
        pieces = tuple(
            piece._replace(rows=piece.rows._replace(weight=self._windows(batch.weight, rows)))
            for piece, rows in zip(self.pieces, stretches, strict=True)
        )
        return replace(self, batch=batch, pieces=pieces)


@dataclass(frozen=True)
class SparseTable(HostTable):
    """Sparse rows: SciPy does the products, and JAX the row maths between them."""

    @cached_property
    def pieces(self) -> list[Batch]:
        """Scaled stretches, padded with empty rows to a size that may be compiled already."""
        stretches = self.stretches(2**22 // self.n_classes)
        n_padded = bucket(max(stop - start for start, stop in stretches))
        whole = times_weight(self.batch, np.ones(self.n_rows))

        def padded(values: np.ndarray | None) -> np.ndarray | None:
            if values is None:
                return None
            return np.pad(values, [(0, n_padded - len(values))] + [(0, 0)] * (values.ndim - 1))

        def piece(rows: tuple[int, int]) -> Batch:
            X, *rest = whole.rows(slice(*rows))
            assert self.scaling is not None
            X = X.scaled(self.scaling)
            assert isinstance(X, HostSparse)
            return Batch(X.padded(n_padded), *map(padded, rest))

        return list(in_threads(piece, stretches))

    def total(self, function: RowSum, *args: Any) -> Any:
        return total_in_threads(lambda piece: function(*args, piece), self.pieces)

    def sample(self, fraction: float) -> Self:
        return replace(self, batch=self.batch.rows(spread(self.n_rows, fraction * self.n_rows)))

    def scaled(self, scaling: Scaling) -> Self:
        return replace(self, scaling=scaling)

    def reweighted(self, factor: np.ndarray) -> Self:
        return replace(self, batch=times_weight(self.batch, factor))


def in_memory(
    batch: Batch, n_classes: int, scaling: Scaling | None = None
) -> DenseTable | SparseTable:
    """The table for a batch of NumPy or SciPy arrays."""
    if isinstance(batch.X, HostSparse):
        return SparseTable(batch, n_classes, scaling)
    width = sum(values.shape[1] for values in jax.tree.leaves(batch.X))
    return DenseTable(batch, n_classes, scaling, geometry_for(len(batch.y), width, n_classes)).cut()
