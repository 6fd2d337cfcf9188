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
from jaxlr.model.products import Dense
from jaxlr.solver.barrier import Barrier, row_maths
from jaxlr.solver.linear import Operator, cholesky_solver, inverse_matrix
from jaxlr.solver.problem import Penalty, Problem


class Curvature(Protocol):
    """Any of the forms below."""

    def inverse(self, penalty: Penalty, face: Array) -> Operator:
        """The preconditioner."""


def gram_block(problem: Problem, n_grams: int, width: int) -> int | None:
    """Enough rows that adding up a block's Gram matrices costs little beside making them."""
    if not hasattr(problem.table, "work"):
        return None
    enough = max(20 * width**2 / problem.table.work.gram, 2**17 / (width + n_grams))
    return math.ceil(min(enough, 2**22 / n_grams))


def _pair_grams(
    point: Array, barrier: Barrier | None, columns: Array | None, batch: Batch
) -> Array:
    if columns is not None:  # The point is 0 outside them.
        point, batch = point[..., columns], batch._replace(X=batch.X.columns(columns[:-1]))
    return pair_grams(unpack(point), batch, row_maths(point, barrier, batch))


class FullHessian(NamedTuple):
    """The Hessian itself, which makes the step Newton's. With L1, that of some `columns` only."""

    matrix: Array
    columns: np.ndarray | None = None  # The intercept is the last of them.

    @staticmethod
    def measure(problem: Problem, point: Array, columns: Array | None = None) -> "FullHessian":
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


def _class_grams(point: Array, barrier: Barrier | None, batch: Batch) -> Array:
    return weighted_grams(batch.X, _variances(point, barrier, batch))


class BlockDiagonal(NamedTuple):
    """Softmax only: each class's own block of the Hessian."""

    matrix: np.ndarray  # (K, d + 1, d + 1)

    @staticmethod
    def measure(problem: Problem, point: np.ndarray) -> "BlockDiagonal":
        """One pass."""
        block = gram_block(problem, *point.shape)
        return BlockDiagonal(problem.table.total(_class_grams, point, problem.barrier, block=block))

    def inverse(self, penalty: Penalty, face: np.ndarray) -> Operator:
        parts = zip(self.matrix, face, strict=True)
        solvers = [cholesky_solver(block, penalty.l2, kept) for block, kept in parts]
        return lambda v: np.array([solve(row) for solve, row in zip(solvers, v, strict=True)])


def _mean_gram(point: Array, barrier: Barrier | None, batch: Batch) -> tuple[Array, Array]:
    variances = _variances(point, barrier, batch)
    return weighted_grams(batch.X, variances.mean(0)[None])[0], variances.sum(1)


class Kronecker(NamedTuple):
    """Softmax only: the mean of the classes' blocks, times each class's share of the curvature."""

    matrix: np.ndarray
    shares: np.ndarray

    @staticmethod
    def measure(problem: Problem, point: np.ndarray) -> "Kronecker":
        """One pass."""
        block = gram_block(problem, 1, point.shape[-1])
        gram, sums = problem.table.total(_mean_gram, point, problem.barrier, block=block)
        return Kronecker(gram, np.fmax(sums / sums.mean(), 1e-3))

    def inverse(self, penalty: Penalty, face: np.ndarray) -> Operator:
        kept = face.any(0)
        inverse = inverse_matrix(self.matrix * kept * kept[:, None], penalty.l2 + ~kept)
        return lambda v: (face * v) @ inverse * face / self.shares[:, None]


def _diagonal_sums(point: Array, barrier: Barrier | None, batch: Batch) -> tuple[Array, Array]:
    variances, squares = _variances(point, barrier, batch), batch.X.entrywise(lambda x: x * x)
    return pack(sum_over_rows(batch.X, variances)), pack(sum_over_rows(squares, variances))


class Jacobi(NamedTuple):
    """The Hessian's diagonal after centring each column, for problems too large for the others."""

    sums: Array  # For each class and column, the curvature-weighted sum of x.
    squares: Array  # The same of x², which is the Hessian's own diagonal.

    @staticmethod
    def measure(problem: Problem, point: Array) -> "Jacobi":
        """One pass."""
        return Jacobi(*problem.table.total(_diagonal_sums, point, problem.barrier))

    def diagonal(self, like: Array) -> Array:
        """The diagonal, in the shape of a point."""
        return self.squares

    def inverse(self, penalty: Penalty, face: Array) -> Operator:
        xp, is_intercept = namespace(self.sums), np.arange(self.sums.shape[-1])[::-1] == 0
        info = xp.finfo(self.sums.dtype)
        least = float(info.tiny) ** 0.5
        means = self.sums / xp.maximum(self.sums[..., -1:], least)
        means = means * (face & face[..., -1:] & ~is_intercept)
        variance = xp.maximum(self.squares - means * self.sums, 64 * info.eps * self.squares)
        scale = face / xp.maximum(variance + penalty.l2, least)

        def apply(v: Array) -> Array:
            centred = scale * (v - means * v[..., -1:])
            return centred - is_intercept * (means * centred).sum(-1, keepdims=True)

        return apply


class Woodbury(NamedTuple):
    """With ridge and far more columns than rows: each class's block, inverted through X Xᵀ."""

    X: Dense
    kernel: np.ndarray  # X · diag(1 / l2) · Xᵀ, times the least l2.
    roots: np.ndarray  # The square roots of the rows' weighted variances.

    @staticmethod
    def measure(problem: Problem, point: np.ndarray, earlier: Curvature | None) -> "Woodbury":
        """One pass, and the kernel unless an `earlier` form has it."""
        batch, l2 = problem.table.whole(), problem.penalty.l2[:-1]
        roots = np.sqrt(_variances(point, problem.barrier, batch))
        if isinstance(earlier, Woodbury):
            return earlier._replace(roots=roots)
        rows = batch.X.values if l2.min() == l2.max() else batch.X.values * np.sqrt(l2.min() / l2)
        return Woodbury(batch.X, rows @ rows.T, roots)

    def inverse(self, penalty: Penalty, face: np.ndarray) -> Operator:
        roots, l2 = np.atleast_2d(self.roots), penalty.l2[:-1]
        # The identity subtracts nearly equal numbers, so a very weak ridge is strengthened here.
        least = max(l2.min(), 1e-11 * (roots**2 @ self.kernel.diagonal()).max())
        # The intercept has no ridge, and stands here with one too weak to matter.
        weak = penalty.free[-1] * (self.kernel.diagonal().mean() / least + 1 / (roots**2).mean())
        compliance, kernel = np.append(l2.min() / least / l2, weak), self.kernel / least + weak
        solvers = [cholesky_solver(kernel * root * root[:, None], 1.0) for root in roots]

        def apply(v: np.ndarray) -> np.ndarray:
            plain = face * compliance * v
            rows = np.atleast_2d(self.roots * batch_logits(unpack(plain), self.X))
            solved = np.array([solve(row) for solve, row in zip(solvers, rows, strict=True)])
            back = sum_over_rows(self.X, self.roots * solved.reshape(self.roots.shape))
            return plain - face * compliance * pack(back)

        return apply
