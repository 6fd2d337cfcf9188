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


def cholesky_solver(matrix: Array, added: Array, kept: Array) -> Operator:
    """v ↦ (matrix + diag(added))⁻¹ v within the `kept` entries, and 0 outside them."""
    xp = namespace(matrix)
    if xp is not np:
        from jax.lax.linalg import cholesky
        from jax.scipy.linalg import cho_solve

        matrix, scale = _equilibrated(matrix * kept * kept[:, None], added)
        lower, scale = cholesky(matrix, symmetrize_input=False), scale * kept
        return lambda v: scale * cho_solve((lower, True), scale * v)
    if not kept.all():
        index = np.flatnonzero(kept)
        if not len(index):
            return np.zeros_like
        solve = cholesky_solver(matrix[index][:, index], added[index], kept[index])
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


class Response(NamedTuple):
    """The most that errors in a right-hand side could add to x, along the directions tried."""

    x: Array
    energy: Array  # x · times(x)


class Solution(NamedTuple):
    """What conjugate gradients found."""

    x: Array
    residual: Array
    response: Response


class _Iteration(NamedTuple):
    count: Array
    now: Solution
    direction: Array
    energy: Array  # residual · inverse(residual)
    best: tuple[Array, Array, Solution]  # The least error so far, with its count and solution.


def conjugate_gradients(
    times: Operator,
    inverse: Operator,
    vector: Array,
    max_iterations: int,
    *,
    tolerance: Array | None = None,
    rtol: float = 0.0,
    refinements: int = 0,
    errors: Array | float = 0.0,
) -> Solution:
    """Solves times(x) = vector, by conjugate gradients preconditioned with `inverse`.

    They stop when each residual is within its `tolerance`, or else when the residual's energy is
    `rtol` times what it was. On a singular system rounding makes them diverge, so they also stop
    when the error no longer falls, and give the best solution that they met. With an accurate
    `inverse`, some plain `refinements` may come first: those cannot diverge.
    """
    xp, first = namespace(vector), inverse(vector)
    start = (vector * first).sum()

    def error(residual: Array, energy: Array) -> Array:
        if tolerance is None:
            return ratio(energy, rtol * start)
        return ratio(abs(residual), tolerance).max()

    def is_running(at: _Iteration) -> Array:
        least, found, _ = at.best
        patient = at.count < xp.minimum(2 * found + 10 + max_iterations // 10, max_iterations)
        return (least > 1) & patient & (at.energy > 0)

    def iterate(at: _Iteration) -> _Iteration:
        (x, residual, response), p, count = at.now, at.direction, at.count + 1
        image = times(p)
        curvature = (p * image).sum()
        length = xp.where(curvature > 0, at.energy / curvature, xp.nan)
        length = xp.where(count <= refinements, 1, length)
        push = (errors * abs(p)).sum()
        response = Response(
            response.x + push / curvature * p, response.energy + push**2 / curvature
        )
        now = Solution(x + length * p, residual - length * image, response)
        preconditioned = inverse(now.residual)
        energy = (now.residual * preconditioned).sum()
        latest = error(now.residual, energy), count, now
        # The first iterate lowers the quadratic model, even if it raises the error.
        best = select(latest[0] < xp.where(count == 1, xp.inf, at.best[0]), latest, at.best)
        direction = preconditioned + (count > refinements) * energy / at.energy * p
        return _Iteration(count, now, direction, energy, best)

    count, zero = xp.int32(0), xp.zeros_like(first)
    nothing = Solution(zero, vector, Response(zero, zero.sum()))
    state = _Iteration(count, nothing, first, start, (error(vector, start), count, nothing))
    return while_loop(xp, is_running, iterate, state).best[2]


def ratio(numerator: Array, denominator: Array) -> Array:
    """The quotient, in which 0 ÷ 0 is 0."""
    return numerator / namespace(numerator, denominator).where(numerator == 0, 1, denominator)
