"""Estimates of the Hessian, from exact to cheap. Each turns into a preconditioner."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg

from jaxlr.model.hessians import assemble, pack, pair_grams, row_mass, unpack, weighted_grams
from jaxlr.model.objective import Batch, batch_logits, by_rows, link_of, sum_over_rows
from jaxlr.model.params import Array
from jaxlr.model.softmax_rows import others, probabilities
from jaxlr.solver.problem import Evaluation, Penalty, loss_and_gradient
from jaxlr.storage.table import Table

Inverse = Callable[[np.ndarray], np.ndarray]


def hessian_blocks(point: Array, batch: Batch) -> Array:
    """The Hessian's distinct blocks at a packed point."""
    return pair_grams(unpack(point), batch)


def with_hessian(point: Array, batch: Batch) -> tuple[Evaluation, Array]:
    """The summed cross-entropy and its gradient, and from the same pass the Hessian's blocks."""
    return loss_and_gradient(point, batch), hessian_blocks(point, batch)


def balanced(hessian: Array, l2: Array, free: Array) -> tuple[Array, Array]:
    """The penalised Hessian scaled to a unit diagonal, and the scale, which is 0 where not `free`.

    A trace of damping keeps it regular despite dependent columns and the softmax's common shift.
    """
    xp, size = hessian.__array_namespace__(), len(hessian)
    info = xp.finfo(hessian.dtype)
    scale = free / xp.sqrt(xp.maximum(hessian.diagonal() + l2, float(info.tiny) ** 0.5))
    diagonal = 1 + float(info.eps) * (4 * size + 64)
    return xp.where(xp.eye(size, dtype=bool), diagonal, hessian * scale * scale[:, None]), scale


def cholesky(matrix: np.ndarray) -> np.ndarray:
    """The lower factor of a `balanced` matrix, with more damping if rounding has outweighed it."""
    for damping in 1e-12 * 100.0 ** np.arange(8):
        factor, failed = scipy.linalg.lapack.dpotrf(matrix.T, lower=True, clean=False)
        if not failed:
            return factor
        matrix = matrix + damping * np.eye(len(matrix))
    raise ValueError("the Hessian is not finite: X has values too far apart to square in float64")


def cholesky_solve(factor: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Solves with a factor from `cholesky`. For one vector, BLAS is faster than LAPACK."""
    solve = scipy.linalg.blas.dtrsv
    return solve(factor, solve(factor, vector, lower=True), lower=True, trans=1)


class Exact(NamedTuple):
    """The Hessian itself. As a preconditioner it makes the step Newton's."""

    hessian: np.ndarray

    @staticmethod
    def measure(table: Table, point: np.ndarray) -> "Exact":
        """One pass."""
        return Exact(assemble(table.total(hessian_blocks, point), point.ndim == 2))

    def diagonal(self) -> np.ndarray:
        return self.hessian.diagonal()

    def extrapolated(self, factor: float, least: float) -> "Exact":
        """From a sample to all rows. A column that the sample misses gets the `least` curvature."""
        hessian = factor * self.hessian
        np.fill_diagonal(hessian, np.maximum(hessian.diagonal(), least))
        return Exact(hessian)

    def inverse(self, penalty: Penalty) -> Inverse:
        """v ↦ (H + l2)⁻¹ v."""
        l2, free = (np.resize(values, len(self.hessian)) for values in (penalty.l2, penalty.free))
        matrix, scale = balanced(self.hessian, l2, free)
        factor = cholesky(matrix)
        return lambda v: (scale * cholesky_solve(factor, scale * v.ravel())).reshape(v.shape)


@jax.jit
def _row_diagonals(z: Array) -> Array:
    return link_of(z).curvature(z)[0] if z.ndim == 1 else (P := probabilities(z)) * others(P)


def _class_curvatures(point: Array, batch: Batch) -> Array:
    """The diagonal of each row's weighted Hessian in its logits."""
    z = batch_logits(unpack(point), batch.X, batch.offset)
    return row_mass(batch) * by_rows(_row_diagonals, z)


def _class_grams(point: Array, batch: Batch) -> Array:
    return weighted_grams(batch.X, _class_curvatures(point, batch))


def _row_by_row(inverses: list[Inverse]) -> Inverse:
    return lambda v: np.array([solve(row) for solve, row in zip(inverses, v, strict=True)])


class PerClass(NamedTuple):
    """Softmax only: each class's own block of the Hessian."""

    blocks: list[Exact]

    @staticmethod
    def measure(table: Table, point: np.ndarray) -> "PerClass":
        """One pass."""
        return PerClass([Exact(block) for block in table.total(_class_grams, point)])

    def diagonal(self) -> np.ndarray:
        return np.array([block.diagonal() for block in self.blocks])

    def extrapolated(self, factor: float, least: float) -> "PerClass":
        """From a sample to all rows."""
        return PerClass([block.extrapolated(factor, least) for block in self.blocks])

    def inverse(self, penalty: Penalty) -> Inverse:
        """Each class apart."""
        return _row_by_row([block.inverse(penalty) for block in self.blocks])


def _shared_gram(point: Array, batch: Batch) -> tuple[Array, Array]:
    diagonal = _class_curvatures(point, batch)
    return weighted_grams(batch.X, diagonal.mean(0)[None])[0], diagonal.sum(1)


class Shared(NamedTuple):
    """Softmax only: the mean of the classes' blocks, and each class's size beside it."""

    block: Exact
    sizes: np.ndarray

    @staticmethod
    def measure(table: Table, point: np.ndarray) -> "Shared":
        """One pass."""
        gram, sums = table.total(_shared_gram, point)
        return Shared(Exact(gram), np.maximum(sums / max(sums.mean(), 1e-300), 1e-3))

    def diagonal(self) -> np.ndarray:
        return np.outer(self.sizes, self.block.diagonal())

    def extrapolated(self, factor: float, least: float) -> "Shared":
        """From a sample to all rows."""
        return self._replace(block=self.block.extrapolated(factor, least))

    def inverse(self, penalty: Penalty) -> Inverse:
        """One factor for all classes. A product with its inverse is faster than a solve."""
        matrix, scale = balanced(self.block.hessian, penalty.l2, penalty.free)
        lower = np.tril(scipy.linalg.lapack.dpotri(cholesky(matrix), lower=True)[0])
        inverse = (lower + np.tril(lower, -1).T) * scale * scale[:, None]
        return lambda v: v @ inverse / self.sizes[:, None]


def diagonal_sums(point: Array, batch: Batch) -> tuple[Array, Array]:
    """For each class and column, the curvature-weighted sums of x and of x²."""
    diagonal, squares = _class_curvatures(point, batch), batch.X.entrywise(lambda x: x * x)
    return pack(sum_over_rows(batch.X, diagonal)), pack(sum_over_rows(squares, diagonal))


class Diagonal(NamedTuple):
    """The Hessian's diagonal after centring each column, for problems too large for the others."""

    sums: Array
    squares: Array

    @staticmethod
    def measure(table: Table, point: np.ndarray) -> "Diagonal":
        """One pass."""
        return Diagonal(*table.total(diagonal_sums, point))

    def diagonal(self) -> np.ndarray:
        return self.squares

    def inverse(self, penalty: Penalty) -> Inverse:
        """Centres, divides by the variance, and uncentres. It also runs under a trace."""
        xp = np if isinstance(self.sums, np.ndarray) else jnp
        info, is_intercept = xp.finfo(self.sums.dtype), np.arange(self.sums.shape[-1])[::-1] == 0
        least = float(info.tiny) ** 0.5
        means = (
            self.sums / xp.maximum(self.sums[..., -1:], least) * (penalty.free[-1] & ~is_intercept)
        )
        variance = xp.maximum(self.squares - means * self.sums, 64 * info.eps * self.squares)
        scale = penalty.free / xp.maximum(variance + penalty.l2, least)

        def apply(v: Array) -> Array:
            centred = scale * (v - means * v[..., -1:])
            return centred - is_intercept * (means * centred).sum(-1, keepdims=True)

        return apply


Kind = type[Exact | PerClass | Shared | Diagonal]


class Curvature(Protocol):
    """Any of those, or one of the two below."""

    def diagonal(self) -> np.ndarray:
        """The Hessian's diagonal, in the order of a point's entries."""

    def inverse(self, penalty: Penalty) -> Inverse:
        """The preconditioner."""


class Each(NamedTuple):
    """For a stack of problems: each member's own curvature."""

    parts: list[Curvature]

    def diagonal(self) -> np.ndarray:
        return np.array([part.diagonal() for part in self.parts])

    def inverse(self, penalty: Penalty) -> Inverse:
        """Each member apart."""
        penalties = (Penalty(*map(np.ravel, own)) for own in zip(*penalty, strict=True))
        return _row_by_row([p.inverse(own) for p, own in zip(self.parts, penalties, strict=True)])


class Borrowed(NamedTuple):
    """For a stack of problems: the first member's curvature, and each one's weight beside it."""

    first: Curvature
    shares: np.ndarray

    def diagonal(self) -> np.ndarray:
        return np.outer(self.shares, self.first.diagonal())

    def inverse(self, penalty: Penalty) -> Inverse:
        """One factor for all members."""
        l2 = (penalty.l2.T / self.shares).mean(-1)
        inverse = self.first.inverse(Penalty(*map(np.ravel, (l2, penalty.l1[0], penalty.free[0]))))
        return lambda v: np.array([inverse(row) for row in (v.T / self.shares).T])
