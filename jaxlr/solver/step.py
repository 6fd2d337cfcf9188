"""One step of the default solver: a quasi-Newton direction, and a line search along it.

`train` drives it from Python on NumPy arrays, and `solve` under `lax.while_loop`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxlr.model.namespace import namespace, select, while_loop
from jaxlr.model.params import Array
from jaxlr.solver.curvature import Curvature
from jaxlr.solver.lasso import lasso_step
from jaxlr.solver.lbfgs import Secant, two_loop
from jaxlr.solver.linear import Operator, conjugate_gradients
from jaxlr.solver.problem import Evaluation, Problem, centred_on

_MAX_TRIALS = 50


class SolverState(NamedTuple):
    """A point, the objective there, and what the steps so far say about the curvature."""

    point: Array
    at: Evaluation
    secants: tuple[Secant, ...] = ()
    stretch: Array | float = 1.0  # The length that would have suited the last step.


class Preconditioner(NamedTuple):
    """A model of the objective's Hessian."""

    inverse: Callable[[Array], Operator]  # Its inverse within a face.
    times: Operator | None = None  # The model itself, where it is the whole Hessian.


def newton_cg(
    problem: Problem, point: Array, curvature: Curvature, max_iterations: int
) -> Preconditioner:
    """The true Hessian, by passes: solved by conjugate gradients on `curvature`."""

    def times(vector: Array) -> Array:
        return problem.hessian_times(point, vector)

    def inverse(face: Array) -> Operator:
        rough = curvature.inverse(problem.penalty, face)
        operators = (lambda v: face * times(v)), (lambda v: centred_on(face, rough(v)))
        return lambda v: conjugate_gradients(*operators, v, max_iterations, rtol=1e-12).x

    return Preconditioner(inverse, times)


class Direction(NamedTuple):
    """A step, and the objective's slope along it."""

    step: Array
    slope: Array

    @property
    def decrease(self) -> Array:
        """Half the squared Newton decrement, gᵀH⁻¹g / 2: the gap if the model were exact."""
        return abs(self.slope) / 2


def search_direction(problem: Problem, state: SolverState, model: Preconditioner) -> Direction:
    """The step to the minimum of the quadratic model, L1 penalty included."""
    (point, at, secants, _), penalty = state, problem.penalty
    if penalty.l1 is None:
        face = penalty.free & namespace(point).ones(point.shape, bool)
        step = centred_on(face, -two_loop(at.gradient, secants, model.inverse(face)))
    else:
        step = lasso_step(penalty, point, at.gradient, secants, *model)
    slope = (at.gradient * step).sum()
    return Direction(step, slope + _l1_slope(problem, point, step))


def _l1_slope(problem: Problem, point: Array, step: Array) -> Array | float:
    """The slope of the L1 penalty on leaving the point."""
    if problem.penalty.l1 is None:
        return 0.0
    xp = namespace(point)
    return (problem.penalty.l1 * xp.where(point == 0, abs(step), xp.sign(point) * step)).sum()


class _Trial(NamedTuple):
    length: Array
    rise: Array  # The objective less that at length 0.
    slope: Array


class _LineSearch(NamedTuple):
    """The minimum along the line lies between `low` and `high`; `at` is the objective at `low`."""

    low: _Trial
    high: _Trial
    at: Evaluation
    length: Array  # The next to try.
    count: Array
    accepted: Array


def line_search(
    problem: Problem, state: SolverState, direction: Direction
) -> tuple[SolverState, Array]:
    """The state at a point that meets Wolfe's conditions, and whether one was found.

    Near the optimum, rounding hides the decrease in the objective. It is convex, so there the
    slopes vouch for the step. If no length is accepted, the state is at the longest safe one.
    """
    (point, start, secants, stretch), (step, slope) = state, direction
    xp, size = namespace(point), abs(start.value)
    eps = xp.finfo(point.dtype).eps
    noise, zero = eps**0.5 * size, xp.zeros_like(slope)
    # A barrier's slope falls slowly, and a lax search would only double its margins at each step.
    flat = 0.9 if problem.barrier is None else 0.1
    l1 = problem.penalty.l1
    longest = xp.inf if l1 is None else _first_zero(point, step, l1)

    def attempt(search: _LineSearch) -> _LineSearch:
        length = search.length
        at = problem.evaluate(there := point + length * step)
        rise, promised = at.value - start.value, -length * slope
        trial = _Trial(length, rise, (at.gradient * step).sum() - _l1_slope(problem, there, -step))
        descending = (rise <= noise) & (trial.slope <= 0)
        lower = (rise <= -1e-4 * promised) & (trial.slope <= -10 * flat * slope)
        level = (rise <= noise) & (promised <= noise) & (trial.slope <= -flat * slope)
        negligible = (rise <= noise) & (-slope <= eps**1.5 * size)
        far_enough = (trial.slope >= flat * slope) | (length >= longest)
        accepted = negligible | xp.where(descending, far_enough, lower | level)
        low, at = select(descending | accepted, (trial, at), (search.low, search.at))
        high = select(descending, search.high, trial)
        length = xp.minimum(_next_length(low, high), longest)
        return _LineSearch(low, high, at, length, search.count + 1, accepted)

    def is_running(search: _LineSearch) -> Array:
        is_open = search.low.length < (1 - eps**0.4) * search.high.length
        return ~search.accepted & is_open & (search.count < _MAX_TRIALS) & (slope < 0)

    # Far from the optimum Newton's steps fall short, as the curvature drops along them. And a model
    # that promises more than the whole objective has too little curvature.
    first = xp.where((direction.decrease > 1e-3 * size) & (not secants), stretch, 1)
    first = xp.minimum(xp.minimum(first, longest), size / direction.decrease)
    ends = _Trial(zero, zero, slope), _Trial(zero + xp.inf, zero, zero)
    search = _LineSearch(*ends, start, zero + first, xp.int32(0), xp.asarray(False))
    (length, _, left), _, at, _, _, accepted = while_loop(xp, is_running, attempt, search)
    stretch = xp.clip(length * (0.8 + 2 * left / xp.where(slope < 0, slope, -1)), 1, 2)
    moved = xp.where(length > 0, point + length * step, point)
    return SolverState(moved, at, secants, stretch), accepted


def _first_zero(point: np.ndarray, step: np.ndarray, l1: np.ndarray) -> float:
    """The length, 1 or more, at which a coefficient under L1 would change its sign."""
    shrinking = (point * step < 0) & (l1 > 0)
    return max(1.0, (-point[shrinking] / step[shrinking]).min(initial=np.inf))


def _next_length(low: _Trial, high: _Trial) -> Array:
    """Where the slope would be 0 if it were linear, but never close to an end of the bracket.

    Saturated rows make the objective look like two straight lines, whose slopes say nothing about
    where they meet. The tangents' crossing does. For a parabola it lies in the middle.
    """
    xp = namespace(low.length)
    width = xp.where(high.length < xp.inf, high.length, 0) - low.length
    crossing = (high.slope - (high.rise - low.rise) / width) / (high.slope - low.slope)
    share = xp.fmin(low.slope / (low.slope - high.slope), 2 * crossing)
    share = xp.fmin(xp.fmax(share, xp.where(low.length == 0, 0.03, 0.5)), 0.9)
    return xp.where(high.length < xp.inf, low.length + share * width, 4 * low.length)
