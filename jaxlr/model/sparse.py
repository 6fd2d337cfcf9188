"""Products with a sparse X: SciPy's, which are fastest on the host, and JAX's under a trace."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import numpy as np

from jaxlr.model.blas import compressed
from jaxlr.model.namespace import namespace, segment_sum
from jaxlr.model.params import Array
from jaxlr.model.products import Dense, Matrix, Scaling


@dataclass(frozen=True)
class HostSparse:
    """A SciPy CSR array. Its products are eager, so it cannot pass through `jit`."""

    values: Any

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape

    def times(self, coef: Array) -> Array:
        return np.ascontiguousarray((self.values @ np.asarray(coef)).T)

    def transposed_times(self, rows: Array) -> Array:
        X = self.values
        transposed = compressed(True, X.shape[::-1], X.data, X.indices, X.indptr)
        return transposed @ np.asarray(rows).T

    def grams(self, weights: Array) -> Array:
        X, transposed = self.values, self.values.T.tocsr()
        return np.stack([(transposed @ (X * w[:, None])).toarray() for w in np.asarray(weights)])

    def entrywise(self, function: Callable[[Array], Array]) -> HostSparse:
        X = self.values
        return _shared(X, function(X.data), X.indices, X.indptr)

    def rows(self, index: Array) -> HostSparse:
        X = self.values
        if not isinstance(index, slice):
            return HostSparse(X[index])
        starts = X.indptr[index.start : index.stop + 1]
        entries = slice(starts[0], starts[-1])
        return _shared(X, X.data[entries], X.indices[entries], starts - starts[0])

    def columns(self, index: Array) -> Matrix:
        """Dense where a fifth of the entries are stored: BLAS then makes Gram matrices faster."""
        X = self.values[:, np.asarray(index)]
        return Dense(X.toarray()) if 5 * X.nnz >= X.shape[0] * X.shape[1] else HostSparse(X)

    def scaled(self, scaling: Scaling) -> HostSparse:
        """A column with a centre other than 0 becomes full, so only nearly full ones should."""
        X, centred = self.values, np.flatnonzero(scaling.centre)
        if n_full := len(centred):
            n = X.shape[0]
            entries = (
                np.tile(scaling.centre[centred], n),
                np.tile(centred, n),
                np.arange(n + 1) * n_full,
            )
            X = X - type(X)(entries, X.shape)
        data = X.data.astype(np.float64, copy=False)
        data = data if (scaling.scale == 1).all() else data * scaling.scale.take(X.indices)
        return _shared(X, data, X.indices, X.indptr)

    def traceable(self, batch_size: int | None = None) -> Matrix:
        X, lengths = self.values, np.diff(self.values.indptr)
        row = np.repeat(np.arange(X.shape[0], dtype=X.indptr.dtype), lengths)
        room = int(np.sort(lengths)[-batch_size:].sum()) if batch_size else 0
        return cast(Matrix, Triplets(X.data, row, X.indices, X.indptr, X.shape, room))


def _shared(like: Any, data: np.ndarray, indices: np.ndarray, starts: np.ndarray) -> HostSparse:
    return HostSparse(compressed(False, (len(starts) - 1, like.shape[1]), data, indices, starts))


@dataclass(frozen=True)
class Triplets:
    """Entries as (value, row, column), sorted by row. It has what gradients need, and no more."""

    values: Array
    row: Array
    column: Array
    row_starts: Array
    shape: tuple[int, int] = field(metadata={"static": True})
    room: int = field(metadata={"static": True})  # The most entries that `rows` can be asked for.

    def times(self, coef: Array) -> Array:
        terms = self.values * namespace(self.column).asarray(coef)[self.column].T
        return segment_sum(terms, self.row[None], self.shape[0]).T

    def transposed_times(self, rows: Array) -> Array:
        return segment_sum(self.values * rows[..., self.row], self.column[None], self.shape[1])

    def entrywise(self, function: Callable[[Array], Array]) -> Self:
        return replace(self, values=function(self.values))

    def rows(self, index: Array) -> Triplets:
        xp = namespace(self.values)
        lengths = self.row_starts[index + 1] - self.row_starts[index]
        starts = xp.cumulative_sum(lengths, include_initial=True)
        row = xp.repeat(xp.arange(len(index)), lengths, total_repeat_length=self.room)
        slot = xp.arange(self.room)
        source = self.row_starts[index][row] + slot - starts[row]
        values = xp.where(slot < starts[-1], self.values[source], 0)
        shape = (len(index), self.shape[1])
        return Triplets(values, row, self.column[source], starts, shape, self.room)
