"""Products with X, once for each way to store it. Nothing here knows about losses."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol, Self

import numpy as np

from jaxlr.model import blas
from jaxlr.model.namespace import as_laid_out, contract, map_rows, namespace, segment_sum
from jaxlr.model.params import Array

_MAX_GRAM_ELEMENTS = 2**26  # Caps the temporary array behind a stack of Gram matrices.


class Scaling(NamedTuple):
    """A change of units (x − centre) · scale for each numeric column. `fill` stands in for NaN."""

    centre: Array
    scale: Array
    fill: Array | None = None

    @property
    def is_identity(self) -> bool:
        """Whether it leaves X as it is."""
        return self.fill is None and not np.any(self.centre) and bool(np.all(self.scale == 1))


class Matrix(Protocol):
    """An n × d design matrix."""

    @property
    def shape(self) -> tuple[int, int]:
        """(n, d)."""

    def times(self, coef: Array) -> Array:
        """X · coef, class-major: (d,) gives (n,), and (d, K) gives (K, n)."""

    def transposed_times(self, rows: Array) -> Array:
        """Xᵀ · R for class-major R: (n,) gives (d,), and (K, n) gives (d, K)."""

    def grams(self, weights: Array) -> Array:
        """Xᵀ · diag(w) · X for each row w of `weights`: (m, n) gives (m, d, d)."""

    def entrywise(self, function: Callable[[Array], Array]) -> Matrix:
        """The matrix of `function(x)`, for a function that keeps 0 and 1, such as `abs`."""

    def rows(self, index: Array) -> Matrix:
        """The rows at `index`."""

    def columns(self, index: Array) -> Matrix:
        """The columns at `index`."""

    def scaled(self, scaling: Scaling) -> Matrix:
        """The matrix in other units, and in the dtype of `scaling`."""

    def traceable(self, batch_size: int | None = None) -> Matrix:
        """The same matrix for JAX, with room for any `batch_size` of its rows."""


@dataclass(frozen=True)
class Dense:
    """Every entry stored."""

    values: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape

    def times(self, coef: Array) -> Array:
        if namespace(self.values, coef) is np:
            return blas.times(self.values, coef)
        return contract(as_laid_out(coef.T), self.values, 1)

    def transposed_times(self, rows: Array) -> Array:
        if namespace(self.values, rows) is np:
            return blas.transposed_times(self.values, rows)
        return as_laid_out(contract(rows, self.values)).T

    def grams(self, weights: Array) -> Array:
        X, (n, d) = self.values, self.shape
        if namespace(X, weights) is np:
            return blas.grams(X, weights)
        if d < len(weights) and n * d * d <= _MAX_GRAM_ELEMENTS:
            outer = (X[:, :, None] * X[:, None, :]).reshape(n, d * d)
            return contract(weights, outer).reshape(len(weights), d, d)
        batch_size = max(1, _MAX_GRAM_ELEMENTS // max(1, n * d))
        return map_rows(lambda weight: contract(weight * X.T, X), weights, batch_size)

    def entrywise(self, function: Callable[[Array], Array]) -> Dense:
        return Dense(function(self.values))

    def rows(self, index: Array) -> Dense:
        return Dense(self.values[index])

    def columns(self, index: Array) -> Dense:
        return Dense(self.values[:, index])

    def scaled(self, scaling: Scaling) -> Dense:
        values = self.values
        if scaling.fill is not None:
            values = namespace(values).where(values != values, scaling.fill, values)
        values = values - scaling.centre
        values *= scaling.scale
        return Dense(values)

    def traceable(self, batch_size: int | None = None) -> Dense:
        return self


@dataclass(frozen=True)
class Coded:
    """Numeric columns, then one indicator column for each level of the categorical ones.

    The indicators are never built: `codes[i, c]` says which of the `n_levels` is 1 in row i for
    categorical column c.
    """

    numeric: Dense
    codes: Array
    n_levels: int = field(metadata={"static": True})

    @property
    def shape(self) -> tuple[int, int]:
        n, d = self.numeric.shape
        return n, d + self.n_levels

    def times(self, coef: Array) -> Array:
        d, xp = self.numeric.shape[1], namespace(coef, self.codes)
        if xp is np:
            effects = blas.indicators(self.codes, self.n_levels, False) @ coef[d:]
        else:
            effects = xp.asarray(coef[d:]).at[self.codes.T].get(mode="promise_in_bounds").sum(0)
        return self.numeric.times(coef[:d]) + effects.T

    def transposed_times(self, rows: Array) -> Array:
        levels = segment_sum(rows, self.codes.T, self.n_levels)
        return namespace(levels).concatenate([self.numeric.transposed_times(rows), levels])

    def grams(self, weights: Array) -> Array:
        (d, size), codes = (self.numeric.shape[1], self.n_levels), self.codes.T
        xp, (first, second) = namespace(weights, codes), np.triu_indices(len(codes), 1)
        cells = (self.codes.take(first, 1) * size + self.codes.take(second, 1)).T

        def level_rows(weight: Array) -> Array:
            pairs = segment_sum(weight, cells, size**2).reshape(size, size)
            values = xp.concatenate([weight * self.numeric.values.T, weight[None]])
            sums = segment_sum(values, codes, size)
            return xp.concatenate([sums[:, :d], pairs + pairs.T + xp.diag(sums[:, d])], 1)

        lower = map_rows(level_rows, xp.asarray(weights))
        upper = xp.concatenate([self.numeric.grams(weights), lower[:, :, :d].mT], 2)
        return xp.concatenate([upper, lower], 1)

    def entrywise(self, function: Callable[[Array], Array]) -> Self:
        return replace(self, numeric=self.numeric.entrywise(function))

    def rows(self, index: Array) -> Self:
        return replace(self, numeric=self.numeric.rows(index), codes=self.codes[index])

    def columns(self, index: Array) -> Dense:
        xp, dtype = namespace(self.codes, index), self.numeric.values.dtype
        return Dense(self.times((xp.arange(self.shape[1])[:, None] == index).astype(dtype)).T)

    def scaled(self, scaling: Scaling) -> Self:
        return replace(self, numeric=self.numeric.scaled(scaling))

    def traceable(self, batch_size: int | None = None) -> Self:
        return self
