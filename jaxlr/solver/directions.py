"""Where to step: L-BFGS over a preconditioner, and its two forms for an L1 penalty."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import daxpy, dger

from jaxlr.model.params import Array
from jaxlr.solver.curvature import Curvature, Exact, Inverse, balanced, cholesky, cholesky_solve
from jaxlr.solver.problem import Objective, Penalty


class Secant(NamedTuple):
    """A step, the change in the gradient along it, and their inner product, which is positive."""

    step: np.ndarray
    change: np.ndarray
    bend: float


Compass = Callable[[np.ndarray, np.ndarray, Sequence[Secant]], np.ndarray]
"""(point, gradient, secants) ↦ direction."""


def compass_for(curvature: Curvature, problem: Objective) -> Compass:
    """Factors the curvature once, for all the steps that will use it."""
    penalty = problem.penalty
    if not penalty.l1.any():
        inverse = curvature.inverse(penalty)
        return lambda _, gradient, secants: -problem.centred(_two_loop(gradient, secants, inverse))
    if isinstance(curvature, Exact):
        return _proximal_newton(curvature.hessian, penalty)
    return _orthant_wise(curvature.inverse(penalty), penalty.l1)


def _two_loop(gradient: np.ndarray, secants: Sequence[Secant], inverse: Inverse) -> np.ndarray:
    """H⁻¹ · gradient, where H is the preconditioner updated by BFGS with each secant."""
    shape, vector, shares = gradient.shape, gradient.flatten(), []
    for step, change, bend in reversed(secants):
        shares.append(step @ vector / bend)
        vector = daxpy(change, vector, a=-shares[-1])
    vector = inverse(vector.reshape(shape)).ravel()
    if secants:
        _, change, bend = secants[-1]
        vector *= bend / (change @ inverse(change.reshape(shape)).ravel())
    for (step, change, bend), share in zip(secants, reversed(shares), strict=True):
        vector = daxpy(step, vector, a=share - change @ vector / bend)
    return vector.reshape(shape)


def soft_threshold(values: Array, amount: Array) -> Array:
    """Moves each value `amount` towards 0, stopping exactly there."""
    return values - values.clip(-amount, amount)


def steepest(point: Array, gradient: Array, l1: Array) -> Array:
    """The smallest subgradient of the objective. It is 0 exactly at the optimum."""
    xp = point.__array_namespace__()
    return xp.where(point == 0, soft_threshold(gradient, l1), gradient + l1 * xp.sign(point))


def _stopped_at_zero(point: np.ndarray, step: np.ndarray, l1: np.ndarray) -> np.ndarray:
    return np.where((point * (point + step) < 0) & (l1 > 0), -point, step)


def _orthant_wise(inverse: Inverse, l1: np.ndarray) -> Compass:
    """L-BFGS on the coefficients that may move, with none allowed to change sign."""

    def direction(point: np.ndarray, gradient: np.ndarray, secants: Sequence[Secant]) -> np.ndarray:
        slopes = steepest(point, gradient, l1)
        moving = (point != 0) | (slopes != 0) | (l1 == 0)
        seen = [(step * moving.ravel(), change * moving.ravel()) for step, change, _ in secants]
        usable = [
            Secant(step, change, bend) for step, change in seen if (bend := step @ change) > 0
        ]
        step = -_two_loop(slopes, usable, lambda v: moving * inverse(v))
        step[(point == 0) & (l1 > 0) & (step * slopes >= 0)] = 0
        while np.vdot(slopes, stopped := _stopped_at_zero(point, step, l1)) > 0:
            step /= 2
        return stopped

    return direction


def _proximal_newton(hessian: np.ndarray, penalty: Penalty) -> Compass:
    """Steps to the exact minimum of a quadratic model plus the L1 penalty."""
    l2, l1, free = (np.resize(values, len(hessian)) for values in penalty)
    start, scale = balanced(hessian, l2, free)
    scale = np.where(free, scale, 1)

    def direction(point: np.ndarray, gradient: np.ndarray, secants: Sequence[Secant]) -> np.ndarray:
        matrix = start.copy()
        for step, change, bend in secants:  # BFGS, in place.
            image, change = matrix @ (step / scale), change * scale
            dger(1 / bend, change, change, a=matrix.T, overwrite_a=True)
            dger(-1 / (image @ (step / scale)), image, image, a=matrix.T, overwrite_a=True)
        x = point.ravel() / scale
        step = _lasso_step(matrix, x, gradient.ravel() * scale, l1 * scale, free)
        return np.where(x + step == 0, -point.ravel(), step * scale).reshape(point.shape)

    return direction


def _lasso_step(
    matrix: np.ndarray, start: np.ndarray, gradient: np.ndarray, l1: np.ndarray, free: np.ndarray
) -> np.ndarray:
    """The s that minimises gᵀs + sᵀHs / 2 + Σ l1 |start + s|, by an active-set method."""
    total, settled = np.zeros_like(start), True
    enough = 1e-4 * abs(steepest(start, gradient, l1)).max()
    for _ in range(100):
        x = start + total
        slopes = steepest(x, gradient + matrix @ total, l1) * free
        if abs(slopes).max() <= enough:
            break
        active = free & ((x != 0) | (l1 == 0))
        if settled:  # Admit the steepest zeros, but too many at once would mostly leave again.
            pull = np.where(active, 0, abs(slopes))
            strongest = np.argsort(-pull)[: max(16, active.sum() // 2)]
            active[strongest[pull[strongest] > 0]] = True
        step, settled = _step_on_face(matrix, x, slopes, l1, np.flatnonzero(active))
        total = np.where(x + step == 0, -start, total + step)
    return total


def _step_on_face(
    matrix: np.ndarray, x: np.ndarray, slopes: np.ndarray, l1: np.ndarray, active: np.ndarray
) -> tuple[np.ndarray, bool]:
    """Newton's step with every sign held, and whether it could be taken whole."""
    step = np.zeros_like(x)
    while len(active):
        face = matrix[active][:, active]
        newton = -cholesky_solve(cholesky(face), slopes[active])
        wrong_way = (x[active] == 0) & (l1[active] > 0) & (newton * slopes[active] >= 0)
        if not wrong_way.any():
            break
        active = active[~wrong_way]
    else:
        return step, True
    x, l1 = x[active], l1[active]
    crossing = _stopped_at_zero(x, newton, l1) != newton
    # Try going past many zeros at once. Going to the first one always lowers the model.
    lengths = np.sort(np.append(-x[crossing] / newton[crossing], 1))
    lengths = np.append(lengths[np.linspace(0, len(lengths) - 1, 8).astype(int)], 1)
    trials = _stopped_at_zero(x, (1 + 1e-12 * crossing.any()) * lengths[:, None] * newton, l1)
    step[active] = trials[((trials @ face / 2 + slopes[active]) * trials).sum(1).argmin()]
    return step, not crossing.any()
