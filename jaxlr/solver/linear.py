"""Solvers for symmetric positive semidefinite systems, on NumPy and JAX arrays."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dtrsv
from scipy.linalg.lapack import dpotrf, dpotri

from jaxlr.model.namespace import namespace, select, while_loop
from jaxlr.model.params import Array

Operator = Callable[[Array], Array]


def _equilibrated(matrix: Array, added: Array) -> tuple[Array, Array]:
    """matrix + diag(added) scaled to a unit diagonal, and the scale.

    Damping of the size of its rounding errors keeps it regular despite dependent columns.
    """
    xp, size = namespace(matrix), len(matrix)
    info = xp.finfo(matrix.dtype)
    scale = xp.maximum(matrix.diagonal() + added, float(info.tiny) ** 0.5) ** -0.5
    diagonal = 1 + float(info.eps) * (4 * size + 64)
    scaled = matrix * scale * scale[:, None]
    if xp is not np:
        return xp.where(xp.eye(size, dtype=bool), diagonal, scaled), scale
    scaled.flat[:: size + 1] = diagonal
    return scaled, scale


def _cholesky(matrix: np.ndarray) -> np.ndarray:
    """The lower factor, with more damping if rounding has outweighed the first."""
    for damping in (1e-12, 1e-9, 1e-6, 1e-3, 1.0):
        factor, failed = dpotrf(matrix.T, lower=True, clean=False)
        if not failed:
            break
        matrix = matrix + damping * np.eye(len(matrix))
    return factor


def cholesky_factor(matrix: np.ndarray) -> np.ndarray:
    """The lower-triangular L for which L Lᵀ is the matrix, to within its damping."""
    scaled, scale = _equilibrated(matrix, 0.0)
    return np.tril(_cholesky(scaled)) / scale[:, None]


def cholesky_solver(matrix: Array, added: Array, kept: Array | None = None) -> Operator:
    """v ↦ (matrix + diag(added))⁻¹ v within the `kept` entries, and 0 outside them."""
    xp = namespace(matrix)
    if xp is not np:
        from jax.lax.linalg import cholesky
        from jax.scipy.linalg import cho_solve

        matrix, scale = _equilibrated(matrix * kept * kept[:, None], added)
        factor, scale = cholesky(matrix, symmetrize_input=False), scale * kept
        return lambda v: scale * cho_solve((factor, True), scale * v)
    if kept is not None and not kept.all():
        index = np.flatnonzero(kept)
        solve = cholesky_solver(matrix[index][:, index], added[index]) if len(index) else abs
        return lambda v: np.bincount(index, solve(v[index]), len(v))
    matrix, scale = _equilibrated(matrix, added)
    factor = _cholesky(matrix)
    # For one vector, BLAS is faster than LAPACK.
    return lambda v: scale * dtrsv(factor, dtrsv(factor, scale * v, lower=1), lower=1, trans=1)


def inverse_matrix(matrix: np.ndarray, added: np.ndarray) -> np.ndarray:
    """(matrix + diag(added))⁻¹, for when many vectors are to be solved for at once."""
    matrix, scale = _equilibrated(matrix, added)
    lower = np.tril(dpotri(_cholesky(matrix), lower=True)[0])
    return (lower + np.tril(lower, -1).T) * scale * scale[:, None]


class _Iteration(NamedTuple):
    count: Array
    solution: Array
    residual: Array
    direction: Array
    energy: Array  # residual · inverse(residual)
    best: tuple[Array, ...]  # The least error so far, with its count, solution and residual.


def conjugate_gradients(
    times: Operator,
    inverse: Operator,
    vector: Array,
    error: Callable[[Array, Array], Array],
    max_iterations: int,
    refinements: int = 0,
) -> tuple[Array, ...]:
    """The x with times(x) = vector, and its residual, by preconditioned conjugate gradients.

    They stop when `error(residual, energy)` is at most 1. On a singular system rounding makes them
    diverge, so they also stop when it no longer falls, and give the best solution that they met.
    With an accurate `inverse`, some plain `refinements` come first: those cannot diverge.
    """
    xp = namespace(vector)

    def is_running(at: _Iteration) -> Array:
        least, found = at.best[:2]
        patient = at.count < xp.minimum(2 * found + 10 + max_iterations // 10, max_iterations)
        return (least > 1) & patient & (at.energy > 0)

    def iterate(at: _Iteration) -> _Iteration:
        image = times(at.direction)
        curvature = (at.direction * image).sum()
        length = xp.where(curvature > 0, at.energy / curvature, xp.nan)
        length = xp.where(at.count < refinements, 1, length)
        solution, residual = at.solution + length * at.direction, at.residual - length * image
        preconditioned = inverse(residual)
        energy, count = (residual * preconditioned).sum(), at.count + 1
        now = error(residual, energy), count, solution, residual
        # The first iterate lowers the quadratic model, even if it raises the error.
        best = select(now[0] < xp.where(count == 1, xp.inf, at.best[0]), now, at.best)
        direction = preconditioned + (count > refinements) * energy / at.energy * at.direction
        return _Iteration(count, solution, residual, direction, energy, best)

    zero, count, first = xp.zeros_like(vector), xp.int32(0), inverse(vector)
    energy = (vector * first).sum()
    start = _Iteration(
        count, zero, vector, first, energy, (error(vector, energy), count, zero, vector)
    )
    return while_loop(xp, is_running, iterate, start).best[2:]


def solve_to(
    times: Operator, inverse: Operator, vector: Array, rtol: float, max_iterations: int
) -> Array:
    """`conjugate_gradients`, until the residual's energy is `rtol` times what it was."""
    enough = rtol * (vector * inverse(vector)).sum()
    return conjugate_gradients(
        times, inverse, vector, lambda _, energy: ratio(energy, enough), max_iterations
    )[0]


def ratio(numerator: Array, denominator: Array) -> Array:
    """The quotient, in which 0 ÷ 0 is 0."""
    return numerator / namespace(numerator, denominator).where(numerator == 0, 1, denominator)
