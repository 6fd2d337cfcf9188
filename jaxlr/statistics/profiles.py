"""Profile-likelihood intervals and tests: the other terms are refitted at each value of one."""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.optimize import brentq, minimize

from jaxlr.statistics.estimate import Estimate


def profile(
    estimate: Estimate, contrast: np.ndarray, coef: float, z: float
) -> tuple[float, float, float]:
    """The ends of a term's interval, where the deviance has risen by z², and its rise at 0."""
    if np.isnan(coef):
        return np.nan, np.nan, np.nan
    direction = contrast @ estimate.root
    se = float(np.linalg.norm(direction))
    low, high = (_crossing(_deviance(estimate, side * direction / se), z) for side in (-1, 1))
    return coef - se * low, coef + se * high, _deviance(estimate, direction / se)(-coef / se)


def _deviance(estimate: Estimate, direction: np.ndarray) -> Callable[[float], float]:
    """Twice the least rise in the objective, at a number of standard errors along a direction.

    In the coordinates of the covariance's root, the Hessian is near the identity, and holding a
    term at a value is holding the distance along a unit `direction`.
    """
    objective, point, root = estimate.objective, estimate.point, estimate.root
    least, size = objective.evaluate(point).value, len(root)

    def across(vector: np.ndarray) -> np.ndarray:
        return vector - direction * (direction @ vector)

    def rise(others: np.ndarray, distance: float) -> tuple[float, np.ndarray]:
        moved = point.flatten()
        moved[-size:] += root @ (distance * direction + across(others))  # Class 0 stays.
        at = objective.evaluate(moved.reshape(point.shape))
        return at.value - least, across(at.gradient.ravel()[-size:] @ root)

    @cache
    def deviance(distance: float) -> float:
        options = {"gtol": 1e-6, "ftol": 1e-14}
        best = minimize(rise, 0 * direction, (distance,), "L-BFGS-B", jac=True, options=options)
        return 2 * max(0.0, best.fun)

    return deviance


def _crossing(deviance: Callable[[float], float], z: float) -> float:
    """The distance at which the deviance reaches z². Its square root is nearly linear."""
    near, far = 0.0, 1.1 * z
    while deviance(far) < z**2:
        near, far = far, 2 * far
    return brentq(lambda distance: deviance(distance) ** 0.5 - z, near, far, xtol=1e-8)
