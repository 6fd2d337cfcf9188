"""Profile-likelihood intervals and tests: the other terms are refitted at each value of some.

All of it works in the coordinates of the covariance's root. There the Hessian is near the identity,
so BFGS starts almost as Newton's method, at the cost of one pass a step.
"""

import numpy as np

from jaxlr.statistics.estimate import Estimate

_MAX_STEPS = 500
_ACCURACY = 1e-11  # Of the objective, in which an interval's end is a rise of about 2.


class Slice:
    """The objective's least rise, given the distances along some orthonormal `directions`.

    Each call starts from the solution and the curvature that the last one left.
    """

    def __init__(self, estimate: Estimate, directions: np.ndarray) -> None:
        self.estimate, self.directions = estimate, directions
        self.inverse = np.eye(len(directions)) - directions @ directions.T  # Of the Hessian.
        self.others, self.reach = np.zeros(len(directions)), 1.0
        self.accuracy = _ACCURACY + 16 * np.finfo(float).eps * abs(estimate.value)

    def _rise(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        estimate = self.estimate
        at = estimate.objective.evaluate(estimate.moved(position))
        return at.value - estimate.value, at.gradient.ravel()[-len(estimate.root) :] @ estimate.root

    def __call__(self, distances: np.ndarray) -> tuple[float, np.ndarray]:
        """The rise, and its derivatives in the distances."""
        held, reach = self.directions @ distances, float(np.linalg.norm(distances))
        # The path of the other terms leaves the optimum as a parabola.
        position = held + self.others * min(reach / self.reach, 1.5) ** 2
        rise, gradient = self._rise(position)
        for _ in range(_MAX_STEPS):
            step = -self.inverse @ gradient
            if (decrease := -gradient @ step / 2) < self.accuracy * max(1, rise):
                self.others, self.reach = position - held, reach or 1.0
                return max(0.0, rise - decrease), gradient @ self.directions
            while not (trial := self._rise(position + step))[0] <= rise + 1e-4 * gradient @ step:
                if -gradient @ (step := step / 4) < self.accuracy:  # Only rounding is left.
                    return max(0.0, rise), gradient @ self.directions
            change = trial[1] - gradient
            if (s_dot_y := step @ change) > 0:
                pulled = self.inverse @ change
                half = np.outer(step, (1 + change @ pulled / s_dot_y) / 2 * step - pulled)
                self.inverse += (half + half.T) / s_dot_y
            position, (rise, gradient) = position + step, trial
        raise ValueError(_NO_PROFILE)


_NO_PROFILE = "the profile likelihood could not be followed; use intervals='wald'"


def rise_at(estimate: Estimate, contrasts: np.ndarray, excess: np.ndarray) -> float:
    """Twice the objective's least rise when each row c of `contrasts` has c·θ fall by `excess`."""
    directions, triangle = np.linalg.qr((contrasts @ estimate.root).T)
    distances, least = -np.linalg.solve(triangle.T, excess), Slice(estimate, directions)
    if estimate.fit.settings.firth:  # Its objective can be infinite far away, so go by stages.
        for share in (0.25, 0.5, 0.75) * bool(np.linalg.norm(distances) > 1):
            least(share * distances)
    return 2 * least(distances)[0]


def profile(estimate: Estimate, contrast: np.ndarray, z: float) -> tuple[float, float, float]:
    """The ends of the interval for c·θ, where the deviance has risen by z², and its rise at 0."""
    coef, direction = contrast @ estimate.theta, contrast @ estimate.root
    se = float(np.linalg.norm(direction))
    low, high = (_crossing(Slice(estimate, s * direction[:, None] / se), z) for s in (-1, 1))
    return coef - se * low, coef + se * high, rise_at(estimate, contrast[None], np.array([coef]))


def _crossing(least: Slice, z: float) -> float:
    """Newton's method on the deviance's square root, which is nearly linear in the distance."""
    near, far, distance = 0.0, np.inf, z
    for _ in range(_MAX_STEPS):
        rise, (slope,) = least(np.array([distance]))
        height = np.sqrt(2 * rise)
        near, far = (distance, far) if height < z else (near, distance)
        step = (z - height) * height / slope
        if abs(z - height) < 1e-4 + least.accuracy or far - near < 1e-9 * near:
            return distance + step
        distance += step
        if not near < distance < min(far, 4 * max(near, z)):
            distance = (near + far) / 2 if far < np.inf else 4 * near
    raise ValueError(_NO_PROFILE)
