"""The default solver, driven from Python: one pass over the table for each trial point."""

import math
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxlr.optimize.curvature import Curvature
from jaxlr.optimize.directions import Secant, compass_for
from jaxlr.optimize.planning import Costs, Plan, options
from jaxlr.optimize.problem import Evaluation, Problem
from jaxlr.optimize.search import POLISHED, SHORTEST, Search, accepts, aim, shortened
from jaxlr.storage.table import Table

_IDLE_STEPS = 20  # Steps that lower neither the objective nor the gap, before giving up.


class Goal(NamedTuple):
    """The gap to reach, relative to the objective, and whether to go on while that is cheap."""

    tol: float
    polish: bool = False


class Start(NamedTuple):
    """A point, with what is known of the problem near it."""

    point: np.ndarray
    curvature: Curvature | None = None
    sample: Table | None = None


class Iterate(NamedTuple):
    """A point on the way. `gap` is the estimated distance of its value from the optimum."""

    point: np.ndarray
    at: Evaluation
    gap: float
    converged: bool
    curvature: Curvature | None


def descend(problem: Problem, start: Start, goal: Goal) -> Iterator[Iterate]:
    """Yields the start and then each step, until the goal is reached or no step helps."""
    penalty, floor = problem.penalty, problem.value_floor
    l1 = penalty.l1 if penalty.l1.any() else None
    plan = Plan(options(problem, start.sample), Costs.of(problem, problem.table.n_rows).step)
    point, at, curvature = start.point, problem.evaluate(start.point), start.curvature
    if point[..., :-1].any() and not at.value <= (1 + 1e-6) * abs(problem.origin_value()):
        yield Iterate(point, at, math.inf, False, None)
        point, at, curvature = problem.origin(), problem.evaluate(problem.origin()), None
    curvature = curvature or plan.best().measure(problem, point)
    compass = compass_for(curvature, penalty)
    secants: deque[Secant] = deque(maxlen=int(np.clip(plan.step_cost / (20 * point.size), 6, 20)))
    gaps: list[float] = []
    lowest, idle, polishing = at.value, 0, 0

    while True:
        search = aim(point, at, compass(point, at.gradient, secants), l1)
        size = abs(at.value) + floor
        gaps.append(max(search.gap, 1e-300))
        if plan.due(gaps, max(1e-300, size * (POLISHED if polishing else goal.tol))):
            curvature, plan = plan.best().measure(problem, point), plan.measured()
            compass = compass_for(curvature, penalty)
            secants.clear()
            search = aim(point, at, compass(point, at.gradient, secants), l1)
            gaps[-1] = max(search.gap, 1e-300)

        # After many steps convergence is slow, and then one step's gain understates what is left.
        gap = search.gap * max(1, plan.steps / 4)
        converged = bool(polishing or gap < goal.tol * size)
        yield Iterate(point, at, gap, converged, curvature)
        polishing += converged
        cheap = polishing * plan.step_cost < max(3e6, plan.steps * plan.step_cost / 10)
        if converged and not (goal.polish and cheap and gap > POLISHED * size):
            return

        found = _line_search(problem, search) if idle < _IDLE_STEPS else None
        if found is None and (converged or plan.steps_since == 0 or idle >= _IDLE_STEPS):
            return
        if found is None:  # Old curvature may be to blame.
            curvature, plan = plan.best().measure(problem, point), plan.measured()
            compass = compass_for(curvature, penalty)
            secants.clear()
            continue
        step, change = (found[0] - point).ravel(), (found[1].gradient - at.gradient).ravel()
        if (bend := step @ change) > 1e-12 * gaps[-1]:
            secants.append(Secant(step, change, bend))
        (point, at), plan = found, plan.stepped()
        idle = 0 if at.value < lowest or gaps[-1] <= min(gaps) else idle + 1
        lowest = min(lowest, at.value)


def _line_search(problem: Problem, search: Search) -> tuple[np.ndarray, Evaluation] | None:
    shortest = SHORTEST * search.length
    while search.length > shortest and search.slope < 0:
        trial = problem.evaluate(point := search.trial)
        if accepts(search, trial):
            return point, trial
        search = shortened(search, trial)
    return None
