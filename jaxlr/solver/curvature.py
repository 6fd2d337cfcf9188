"""The Hessian of the summed loss, from exact to rough. Each form gives a preconditioner.

`inverse(penalty, face)` is v ↦ (H + l2)⁻¹ v within the entries of `face`, and 0 outside them.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np

from jaxlr.model.hessians import assemble, pack, pair_grams, row_mass, unpack, weighted_grams
from jaxlr.model.namespace import contract, namespace
from jaxlr.model.objective import Batch, batch_logits, sum_over_rows
from jaxlr.model.params import Array
from jaxlr.model.products import Matrix
from jaxlr.solver.barrier import Barrier, row_maths
from jaxlr.solver.linear import Operator, cholesky_solver, inverse_matrix
from jaxlr.solver.problem import Penalty, Problem


class Curvature(Protocol):
    """Any of the forms below."""

    def inverse(self, penalty: Penalty, face: Array) -> Operator:
        """The preconditioner."""


def gram_block(problem: Problem, n_grams: int, width: int) -> int:
    """Enough rows that adding up a block's Gram matrices costs little beside making them."""
    enough = max(20 * width**2 / max(1, problem.table.work.gram), 2**17 / (width + n_grams))
    return math.ceil(min(enough, 2**22 / n_grams))


def _pair_grams(
    point: Array, barrier: Barrier | None, columns: Array | None, batch: Batch
) -> Array:
    link = row_maths(point, barrier, batch)
    return pair_grams(unpack(point), batch, link, None if columns is None else columns[:-1])


class FullHessian(NamedTuple):
    """The Hessian itself, which makes the step Newton's. Or that of some `columns` only."""

    matrix: Array
    columns: np.ndarray | None = None  # The intercept is the last of them.

    @staticmethod
    def measure(problem: Problem, point: Array, columns: Array | None = None) -> FullHessian:
        """One pass."""
        n_pairs = math.comb(len(problem.class_totals), 2)
        block = gram_block(problem, n_pairs, point.shape[-1] if columns is None else len(columns))
        grams = problem.table.total(_pair_grams, point, problem.barrier, columns, block=block)
        return FullHessian(assemble(grams, point.ndim == 2), columns)

    def times(self, vector: Array) -> Array:
        """H · vector."""
        return self._scattered(contract(self.matrix, self._gathered(vector)), vector)

    def diagonal(self, like: Array) -> Array:
        """The diagonal, in the shape of a point."""
        return self._scattered(self.matrix.diagonal(), like)

    def inverse(self, penalty: Penalty, face: Array) -> Operator:
        ridge = self._gathered(penalty.l2 * face)
        solve = cholesky_solver(self.matrix, ridge, self._gathered(face))
        return lambda v: self._scattered(solve(self._gathered(v)), v)

    def _gathered(self, values: Array) -> Array:
        return (values if self.columns is None else values[..., self.columns]).ravel()

    def _scattered(self, flat: Array, like: Array) -> Array:
        if self.columns is None:
            return flat.reshape(like.shape)
        values = np.zeros(like.shape)
        values[..., self.columns] = flat.reshape(*like.shape[:-1], -1)
        return values


def _variances(point: Array, barrier: Barrier | None, batch: Batch) -> Array:
    """The diagonal of each row's weighted Hessian in its logits."""
    z = batch_logits(unpack(point), batch.X, batch.offset)
    return row_mass(batch) * row_maths(point, barrier, batch).variance(z)


def _means(sums: Array, face: Array) -> Array:
    """Each class's curvature-weighted column means, where an intercept can absorb them."""
    xp, is_intercept = namespace(sums), np.arange(sums.shape[-1])[::-1] == 0
    means = sums / xp.maximum(sums[..., -1:], _least(sums))
    return means * (face & face[..., -1:] & ~is_intercept)


def _after_centring(means: Array, inverse: Operator) -> Operator:
    """The preconditioner for the columns as they are, from that for the centred ones."""
    xp = namespace(means)

    def apply(v: Array) -> Array:
        step = inverse(v - means * v[..., -1:])
        intercept = step[..., -1] - (means * step).sum(-1)
        return xp.concatenate([step[..., :-1], intercept[..., None]], -1)

    return apply


def _least(like: Array) -> float:
    return float(namespace(like).finfo(like.dtype).tiny) ** 0.5


def _moments(X: Matrix, variances: Array) -> tuple[Array, Array]:
    squares = X.entrywise(lambda x: x * x)
    return pack(sum_over_rows(X, variances)), pack(sum_over_rows(squares, variances))


def _diagonal_sums(point: Array, barrier: Barrier | None, batch: Batch) -> tuple[Array, Array]:
    return _moments(batch.X, _variances(point, barrier, batch))


class Jacobi(NamedTuple):
    """The Hessian's diagonal after centring each column, for problems too large for the others."""

    sums: Array  # For each class and column, the curvature-weighted sum of x.
    squares: Array  # The same of x², which is the Hessian's own diagonal.

    @staticmethod
    def measure(problem: Problem, point: Array) -> Jacobi:
        """One pass."""
        return Jacobi(*problem.table.total(_diagonal_sums, point, problem.barrier))

    def centred(self, penalty: Penalty, face: Array) -> tuple[Array, Array]:
        """The columns' means, and the inverse of the diagonal once those are subtracted."""
        xp, means = namespace(self.sums), _means(self.sums, face)
        rounding = 64 * xp.finfo(means.dtype).eps * self.squares
        variance = xp.maximum(self.squares - means * self.sums, rounding)
        return means, face / xp.maximum(variance + penalty.l2, _least(means))

    def inverse(self, penalty: Penalty, face: Array) -> Operator:
        means, scale = self.centred(penalty, face)
        return _after_centring(means, lambda v: scale * v)


def _pooled_gram(point: Array, barrier: Barrier | None, batch: Batch) -> tuple[Array, Jacobi]:
    variances = _variances(point, barrier, batch)
    return weighted_grams(batch.X, variances.sum(0)[None])[0], Jacobi(*_moments(batch.X, variances))


class Kronecker(NamedTuple):
    """Softmax only: each class's own column means and scales, and one correlation matrix."""

    matrix: np.ndarray  # The sum of the classes' blocks.
    jacobi: Jacobi

    @staticmethod
    def measure(problem: Problem, point: np.ndarray) -> Kronecker:
        """One pass."""
        block = gram_block(problem, 1, point.shape[-1])
        return Kronecker(*problem.table.total(_pooled_gram, point, problem.barrier, block=block))

    def inverse(self, penalty: Penalty, face: Array) -> Operator:
        means, scale = self.jacobi.centred(penalty, face)
        totals, kept = self.jacobi.sums[:, -1:], face.any(0)
        between = means.T @ (totals * means)
        between[-1] = between[:, -1] = (totals * means).sum(0)
        within = (self.matrix - between) * kept * kept[:, None] / len(means)
        added = penalty.l2 + 1e-13 * self.matrix.diagonal() + ~kept
        inverse = inverse_matrix(within, added)
        # A class's own variances swing as its rows saturate, so the scale is the geometric mean
        # of theirs and the pooled ones'. On raw MNIST, either alone takes 1.7 to 3 times the steps.
        own = scale * np.maximum(within.diagonal() + added, _least(means))
        scale = (own / np.fmax(totals / totals.mean(), 1e-3)) ** 0.25
        return _after_centring(means, lambda v: (scale * v) @ inverse * scale)
