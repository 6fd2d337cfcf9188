"""The default solver's line search. It runs on NumPy arrays in `train`, and traced in `solve`."""

from typing import NamedTuple

from jaxlr.model.params import Array
from jaxlr.solver.problem import Evaluation

TOLERANCE = 1e-10  # The default for the gap to the optimum, relative to the objective.
SINGLE_TOLERANCE = 1e-6  # The same in float32.
POLISHED = 1e-19  # At default settings, steps that cost next to nothing go on to this.
LONGEST_STREAK = 25  # The most of those steps.
TINY = 1e-300  # Stands in for a gap of 0.
SHORTEST = 1e-14  # A line search gives up when its step has shrunk by this factor.


class Search(NamedTuple):
    """The best point so far, and the next trial: `length` along `direction`."""

    point: Array
    at: Evaluation
    direction: Array
    slope: Array  # The change in the objective that a linear model predicts for length 1.
    length: Array

    @property
    def trial(self) -> Array:
        """The point to evaluate next."""
        return self.point + self.length * self.direction

    @property
    def gap(self) -> Array:
        """The quadratic model's distance from the optimum: half of Newton's decrement gᵀH⁻¹g.

        It does not depend on the columns' units, and it scales with the objective.
        """
        return abs(self.slope) / 2


def aim(point: Array, at: Evaluation, direction: Array, l1: Array | None = None) -> Search:
    """Starts a line search. Saturated rows have no curvature, so its reach is capped."""
    xp = point.__array_namespace__()
    slope = (at.gradient * direction).sum()
    if l1 is not None:
        keeps_sign = point * (point + direction) > 0  # There the difference below would cancel.
        growth = xp.where(
            keeps_sign, xp.sign(point) * direction, abs(point + direction) - abs(point)
        )
        slope += (l1 * growth).sum()
    reach = 10 * (1 + abs(point).max())
    return Search(point, at, direction, slope, reach / xp.maximum(reach, abs(direction).max()))


def accepts(search: Search, trial: Evaluation) -> Array:
    """Armijo's test. Where rounding hides the decrease, the slopes at both ends vouch for it."""
    xp = search.point.__array_namespace__()
    rise = trial.value - search.at.value
    noise = xp.finfo(search.point.dtype).eps ** 0.5 * abs(search.at.value)
    bend = ((trial.gradient - search.at.gradient) * search.direction).sum()
    hidden = (rise <= noise) & (-search.length * search.slope <= noise)
    return (rise <= 1e-4 * search.length * search.slope) | (hidden & (bend <= -1.8 * search.slope))


def shortened(search: Search, trial: Evaluation) -> Search:
    """Backs up to the lowest point of the parabola through what is known."""
    xp = search.point.__array_namespace__()
    expected = -search.length * search.slope
    lowest = expected / (2 * (trial.value - search.at.value + expected))
    return search._replace(length=search.length * xp.fmin(xp.fmax(lowest, 0.1), 0.5))
