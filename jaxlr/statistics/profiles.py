"""Profile-likelihood intervals and tests: the other terms are refitted at each value of some.

All of it works in the coordinates of the covariance's root. There the Hessian is near the identity,
so BFGS starts almost as Newton's method, at the cost of one pass a step.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxlr.model import sigmoid_rows
from jaxlr.model.hessians import unpack
from jaxlr.model.objective import batch_logits
from jaxlr.statistics.estimate import Estimate, block_rows
from jaxlr.storage.table import process_count

_MAX_STEPS = 500
# These choose the other starts of a refit with Firth's penalty.
_STRETCHES, _MAX_SWITCHES, _SATURATED = (0.25, 0.6, 2, 4), 6, 6.0
_NO_PROFILE = "the profile likelihood could not be followed; use intervals='wald'"


class Refit(NamedTuple):
    """The least objective on a plane, and the state that a refit on a parallel one starts from."""

    rise: float  # Above the estimate's objective.
    gradient: np.ndarray
    position: np.ndarray
    inverse: np.ndarray  # Of the Hessian within the plane, as BFGS has learned it.


def _accuracy(estimate: Estimate) -> float:
    """The absolute tolerance on the objective, which rises by about 2 to an interval's end."""
    return 1e-11 + 16 * np.finfo(float).eps * abs(estimate.value)


def _refit(
    estimate: Estimate, position: np.ndarray, across: np.ndarray, inverse: np.ndarray | None = None
) -> Refit:
    """BFGS from a position, within the plane that `across` projects on."""

    def evaluate(position: np.ndarray) -> tuple[float, np.ndarray]:
        at = estimate.objective.evaluate(estimate.moved(position))
        return at.value - estimate.value, at.gradient.ravel()[-len(estimate.root) :] @ estimate.root

    accuracy, (rise, gradient) = _accuracy(estimate), evaluate(position)
    inverse = np.eye(len(across)) if inverse is None else inverse
    for _ in range(_MAX_STEPS):
        step = -across @ (inverse @ (across @ gradient))
        if (decrease := -gradient @ step / 2) < accuracy * max(1, rise):
            return Refit(max(0.0, rise - decrease), gradient, position, inverse)
        step *= min(1, (1 + np.linalg.norm(position)) / np.linalg.norm(step))  # No wild leaps.
        while not (trial := evaluate(position + step))[0] <= rise + 1e-4 * gradient @ step:
            if not -gradient @ (step := step / 4) > accuracy:  # Only rounding is left.
                return Refit(max(0.0, rise), gradient, position, inverse)
        # Powell's damping: where the slope has hardly flattened, the next step is 5 times as long.
        flattened = step @ (gradient - trial[1]) / (step @ gradient)
        change = across @ (trial[1] - gradient - max(0, 0.2 - flattened) * gradient)
        pulled, s_dot_y = inverse @ change, step @ change
        half = np.outer(step, (1 + change @ pulled / s_dot_y) / 2 * step - pulled)
        inverse = inverse + (half + half.T) / s_dot_y
        position, (rise, gradient) = position + step, trial
    raise ValueError(_NO_PROFILE)


def _best_branch(estimate: Estimate, found: Refit, across: np.ndarray) -> Refit:
    """The lowest of the local optima on a plane that `_other_starts` lead to, or else `found`."""
    if not estimate.fit.settings.firth:
        return found
    others = (_refit(estimate, start, across) for start in _other_starts(estimate, found, across))
    best = min(others, key=lambda refit: refit.rise)
    return best if best.rise < found.rise - 1e-6 else found


def _other_starts(estimate: Estimate, found: Refit, across: np.ndarray) -> Iterator[np.ndarray]:
    """Firth's objective is not convex. A row of high leverage gives it one optimum where that row
    adds information, and another where it is saturated. So switch each such row from one state to
    the other, and then all rows at once, by shrinking and stretching θ."""
    for move in _switches(estimate, found.position, across):
        held = across - np.outer(move, move) / (move @ move)  # The other rows adapt first.
        yield _refit(estimate, found.position + move, held).position
    theta = across @ (np.linalg.lstsq(estimate.root, estimate.theta)[0] + found.position)
    yield from (found.position + (factor - 1) * theta for factor in _STRETCHES)


def _switches(estimate: Estimate, position: np.ndarray, across: np.ndarray) -> list[np.ndarray]:
    """For each row whose logit the others determine badly, the shortest move within the plane that
    switches it. A saturated row goes to a logit of ±1, about where a lone outlier settles. Any
    other goes into saturation, by one of its leave-one-out standard errors."""
    moves = list[tuple[float, np.ndarray]]()
    for _, batch in estimate.blocks(block_rows(len(across))) if process_count() == 1 else ():
        z, fitted = (
            batch_logits(unpack(point), batch.X, batch.offset)
            for point in (estimate.moved(position), estimate.point)
        )
        directions = batch_logits(unpack(across @ estimate.root.T), batch.X)
        spread = (directions**2).sum(0)  # The variance of each logit.
        leverage = batch.weight * sigmoid_rows.variance(fitted) * spread
        left_out = spread / np.maximum(1 - leverage, 1e-12)
        target = np.where(abs(z) > _SATURATED / 2, 1, _SATURATED + left_out**0.5)
        change, size = np.copysign(target, batch.y - 0.5) - z, batch.weight * left_out
        for i in np.argsort(-size)[:_MAX_SWITCHES]:
            moves.append((size[i], change[i] / spread[i] * directions[:, i]))
    moves.sort(key=lambda move: -move[0])
    return [move for size, move in moves[:_MAX_SWITCHES] if size > 1 and move.any()]


def rise_at(estimate: Estimate, contrasts: np.ndarray, excess: np.ndarray) -> float:
    """The likelihood-ratio statistic for Cθ = Cθ̂ − excess: twice the objective's least rise."""
    directions, triangle = np.linalg.qr((contrasts @ estimate.root).T)
    across = np.eye(len(directions)) - directions @ directions.T
    found = _refit(estimate, -directions @ np.linalg.solve(triangle.T, excess), across)
    return 2 * _best_branch(estimate, found, across).rise


def profile(estimate: Estimate, contrast: np.ndarray, z: float) -> tuple[float, float, float]:
    """The ends of the interval for c·θ, where the deviance has risen by z², and its rise at 0."""
    coef, direction = contrast @ estimate.theta, contrast @ estimate.root
    se = float(np.linalg.norm(direction))
    low, high = (_crossing(estimate, side * direction / se, z) for side in (-1, 1))
    return coef - se * low, coef + se * high, rise_at(estimate, contrast[None], np.array([coef]))


def _crossing(estimate: Estimate, direction: np.ndarray, z: float) -> float:
    """How many standard errors along `direction` the profile deviance has risen by z².

    This is Newton's method, within a bracket, on the rise's square root, which is nearly linear.
    """
    across = np.eye(len(direction)) - np.outer(direction, direction)
    near, far, distance = 0.0, np.inf, z
    found = inside = _refit(estimate, distance * direction, across)
    for _ in range(_MAX_STEPS):
        height = np.sqrt(2 * found.rise)
        target = distance + (z - height) * height / (found.gradient @ direction)
        if abs(z - height) < 1e-4 + _accuracy(estimate):
            if (best := _best_branch(estimate, found, across)) is found:
                return target if abs(target - distance) < distance / 10 else distance
            found, far = best, np.inf
            continue
        if height < z:  # A bound that is reached without a crossing was that of another branch.
            near, far, inside = distance, far if far > 1.001 * distance else np.inf, found
        else:
            far, inside = distance, inside if near else found
        if not near < target < min(far, 4 * distance):
            target = (near + far) / 2 if far < np.inf else 4 * near
        # The path of the other terms leaves the optimum as a parabola.
        others = across @ inside.position * min(target / (near or distance), 1.5) ** 2
        found = _refit(estimate, target * direction + others, across, inside.inverse)
        distance = target
    raise ValueError(_NO_PROFILE)
