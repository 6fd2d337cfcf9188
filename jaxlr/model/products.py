"""Products with X, once for each way to store it. Nothing here knows about losses."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxlr.model.params import Array

# GPUs would otherwise round the factors of a float32 product to TF32.
einsum = partial(jnp.einsum, precision="highest")

_MOST_GRAM_ELEMENTS = 2**26  # Caps the temporary array behind a stack of Gram matrices.


def _as_laid_out(class_major: Array) -> Array:
    """Stops XLA folding a transposition into a product, which on CPU makes it twice as slow."""
    return jax.lax.optimization_barrier(class_major) if class_major.ndim > 1 else class_major


class Scaling(NamedTuple):
    """A change of units (x − centre) · scale for each numeric column. `fill` stands in for NaN."""

    centre: Array
    scale: Array
    fill: Array | None = None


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

    def entrywise(self, function: Callable[[Array], Array]) -> "Matrix":
        """The matrix of `function(x)`, for a function that keeps 0 and 1, such as `abs`."""

    def rows(self, index: Array) -> "Matrix":
        """The rows at `index`."""

    def scaled(self, scaling: Scaling) -> "Matrix":
        """The matrix in other units, and in the dtype of `scaling`."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Dense:
    """Every entry stored."""

    values: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape

    def times(self, coef: Array) -> Array:
        return einsum("...d,nd->...n", _as_laid_out(coef.T), self.values)

    def transposed_times(self, rows: Array) -> Array:
        return _as_laid_out(einsum("...n,nd->...d", rows, self.values)).T

    def grams(self, weights: Array) -> Array:
        X, (n, d) = self.values, self.shape
        if d < len(weights) and n * d * d <= _MOST_GRAM_ELEMENTS:
            return einsum("mn,nij->mij", weights, X[:, :, None] * X[:, None, :])

        def gram(weight: Array) -> Array:
            return einsum("in,nj->ij", weight * X.T, X)

        return jax.lax.map(gram, weights, batch_size=max(1, _MOST_GRAM_ELEMENTS // max(1, n * d)))

    def entrywise(self, function: Callable[[Array], Array]) -> "Dense":
        return Dense(function(self.values))

    def rows(self, index: Array) -> "Dense":
        return Dense(self.values[index])

    def columns(self, index: Array) -> "Dense":
        return Dense(self.values[:, index])

    def scaled(self, scaling: Scaling) -> "Dense":
        values = self.values
        if scaling.fill is not None:
            values = values.__array_namespace__().where(values != values, scaling.fill, values)
        return Dense((values - scaling.centre) * scaling.scale)


@jax.tree_util.register_dataclass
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
        d = self.numeric.shape[1]
        effects = jnp.asarray(coef[d:]).at[self.codes.T].get(mode="promise_in_bounds")
        return self.numeric.times(coef[:d]) + effects.sum(0).T

    def transposed_times(self, rows: Array) -> Array:
        return jnp.concatenate([self.numeric.transposed_times(rows), self._level_sums(rows.T)])

    def grams(self, weights: Array) -> Array:
        (d, size), codes = (self.numeric.shape[1], self.n_levels), self.codes.T
        first, second = np.triu_indices(len(codes), 1)

        def with_levels(weight: Array) -> tuple[Array, Array]:
            cells = codes[first] * size + codes[second]
            pairs = jnp.zeros(size**2, weight.dtype).at[cells].add(weight, mode="promise_in_bounds")
            pairs = pairs.reshape(size, size)
            values = jnp.pad(self.numeric.values, ((0, 0), (0, 1)), constant_values=1)
            sums = self._level_sums(weight[:, None] * values)
            return sums[:, :d], pairs + pairs.T + jnp.diag(sums[:, d])

        mixed, counts = jax.lax.map(with_levels, weights)
        return jnp.block([[self.numeric.grams(weights), mixed.mT], [mixed, counts]])

    def _level_sums(self, values: Array) -> Array:
        sums = jnp.zeros((self.n_levels, *values.shape[1:]), values.dtype)
        return sums.at[self.codes.T].add(values, mode="promise_in_bounds")

    def entrywise(self, function: Callable[[Array], Array]) -> Self:
        return replace(self, numeric=self.numeric.entrywise(function))

    def rows(self, index: Array) -> Self:
        return replace(self, numeric=self.numeric.rows(index), codes=self.codes[index])

    def scaled(self, scaling: Scaling) -> Self:
        return replace(self, numeric=self.numeric.scaled(scaling))
