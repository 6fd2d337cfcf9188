"""Three estimates of the Hessian, from cheap to exact. Each turns into a preconditioner."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy.linalg

from jaxlr.model.hessians import assemble, pack, pair_grams, row_mass, unpack, weighted_grams
from jaxlr.model.objective import Batch, batch_logits, link_of, sum_over_rows
from jaxlr.model.params import Array
from jaxlr.model.products import einsum
from jaxlr.model.softmax_rows import others, probabilities
from jaxlr.optimize.problem import Penalty
from jaxlr.storage.table import Table

Inverse = Callable[[np.ndarray], np.ndarray]


def hessian_blocks(point: Array, batch: Batch) -> Array:
    """The Hessian's distinct blocks at a packed point."""
    return pair_grams(unpack(point), batch)


def balanced(hessian: Array, l2: Array, free: Array) -> tuple[Array, Array]:
    """The penalised Hessian scaled to a unit diagonal, and the scale, which is 0 where not `free`.

    A trace of damping keeps dependent columns and the softmax's common shift from making it singular.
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


def _class_curvatures(point: Array, batch: Batch) -> tuple[Array, Array]:
    """The logits, and the diagonal of each row's weighted Hessian in them."""
    z = batch_logits(unpack(point), batch.X, batch.offset)
    diagonal = link_of(z).curvature(z)[0] if z.ndim == 1 else (P := probabilities(z)) * others(P)
    return z, row_mass(batch) * diagonal


def _kronecker_sums(point: Array, batch: Batch) -> tuple[Array, Array]:
    z, diagonal = _class_curvatures(point, batch)
    P = probabilities(z)
    return einsum("kn,ln->kl", row_mass(batch) * P, P), weighted_grams(
        batch.X, diagonal.sum(0)[None]
    )


class Kronecker(NamedTuple):
    """Softmax only: (curvature among the classes) ⊗ (curvature-weighted Gram matrix)."""

    classes: np.ndarray
    gram: np.ndarray

    @staticmethod
    def measure(table: Table, point: np.ndarray) -> "Kronecker":
        """One pass."""
        pairs, (gram,) = table.total(_kronecker_sums, point)
        pairs = pairs * ~np.eye(len(pairs), dtype=bool)
        classes = np.diag(pairs.sum(1)) - pairs
        return Kronecker(classes / max(classes.trace(), 1e-300), gram)

    def extrapolated(self, factor: float, least: float) -> "Kronecker":
        """From a sample to all rows."""
        return self._replace(gram=Exact(self.gram).extrapolated(factor, least).hessian)

    def inverse(self, penalty: Penalty) -> Inverse:
        """Diagonalises the Gram matrix and the penalty together."""
        mean = 1 / (len(self.classes) - 1)
        strengths, mixes = np.linalg.eigh(self.classes + mean / len(self.classes))
        average, scale = balanced(mean * self.gram, penalty.l2, penalty.free)
        shares, basis = scipy.linalg.eigh(
            np.diag(penalty.l2 * scale**2), average, check_finite=False
        )
        shares, basis = np.clip(shares, 0, 1), scale[:, None] * basis
        spectrum = np.maximum(strengths / mean, 1e-12)[:, None] * (1 - shares) + shares
        return lambda v: mixes @ (mixes.T @ v @ basis / spectrum) @ basis.T


def diagonal_sums(point: Array, batch: Batch) -> tuple[Array, Array]:
    """For each class and column, the curvature-weighted sums of x and of x²."""
    _, diagonal = _class_curvatures(point, batch)
    squares = batch.X.entrywise(lambda x: x * x)
    return pack(sum_over_rows(batch.X, diagonal)), pack(sum_over_rows(squares, diagonal))


class Diagonal(NamedTuple):
    """The Hessian's diagonal after centring each column, for problems too large for the others."""

    sums: Array
    squares: Array

    @staticmethod
    def measure(table: Table, point: np.ndarray) -> "Diagonal":
        """One pass."""
        return Diagonal(*table.total(diagonal_sums, point))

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


Curvature = Exact | Kronecker | Diagonal
