"""The default solver, driven from Python: one pass over the table for each trial point."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxlr.optimize.curvature import Curvature, Exact
from jaxlr.optimize.directions import Compass, Secant, compass_for
from jaxlr.optimize.planning import Plan
from jaxlr.optimize.problem import Evaluation, Problem
from jaxlr.optimize.search import POLISHED, SHORTEST, Search, accepts, aim, shortened
from jaxlr.storage.table import Table

_IDLE_STEPS = 20  # Steps that lower neither the objective nor the gap, before giving up.
_TINY = 1e-300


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


class _Guide(NamedTuple):
    """All that chooses a direction."""

    plan: Plan
    curvature: Curvature
    compass: Compass
    secants: tuple[Secant, ...] = ()

    def search(self, problem: Problem, point: np.ndarray, at: Evaluation) -> Search:
        if problem.is_perfect(at.value):
            return aim(point, at, point)  # Doubling the logits now at least squares the loss.
        l1 = problem.penalty.l1 if problem.penalty.l1.any() else None
        return aim(point, at, self.compass(point, at.gradient, self.secants), l1)

    def after(self, search: Search, point: np.ndarray, at: Evaluation) -> "_Guide":
        """The guide after a step. It keeps as many secants as cost little beside a pass."""
        step, change = (point - search.point).ravel(), (at.gradient - search.at.gradient).ravel()
        secants = self.secants
        if (bend := step @ change) > 1e-12 * search.gap:
            memory = int(np.clip(self.plan.step_cost / (20 * point.size), 6, 20))
            secants = (*secants, Secant(step, change, bend))[-memory:]
        return self._replace(plan=self.plan.stepped(), secants=secants)


def _guide_at(
    problem: Problem, point: np.ndarray, plan: Plan, secants: tuple[Secant, ...] = ()
) -> _Guide:
    """Measures curvature afresh. Old secants would only spoil an exact Hessian."""
    curvature = plan.best().measure(problem, point)
    secants = () if isinstance(curvature, Exact) else secants
    return _Guide(plan.measured(), curvature, compass_for(curvature, problem.penalty), secants)


def descend(problem: Problem, start: Start, goal: Goal) -> Iterator[Iterate]:
    """Yields the start and then each step, until the goal is reached or no step helps."""
    point, curvature, sample = start
    at, plan = problem.evaluate(point), Plan.of(problem, sample)
    if point[..., :-1].any() and not at.value <= (origin := problem.origin_value()) + 1e-6 * abs(
        origin
    ):
        yield Iterate(point, at, math.inf, False, None)  # From saturated logits, steps would crawl.
        point, at, curvature = problem.origin(), problem.evaluate(problem.origin()), None
    if curvature is None:
        guide = _guide_at(problem, point, plan)
    else:
        guide = _Guide(plan, curvature, compass_for(curvature, problem.penalty))
    gaps: list[float] = []
    floor, lowest, idle, polishing = problem.value_floor, at.value, 0, 0

    while True:
        search, size = guide.search(problem, point, at), abs(at.value) + floor
        target = max(_TINY, size * (POLISHED if polishing else goal.tol))
        if not problem.is_perfect(at.value) and guide.plan.due(
            [*gaps[-5:], max(_TINY, search.gap)], target
        ):
            guide = _guide_at(problem, point, guide.plan, guide.secants)
            search = guide.search(problem, point, at)
        gaps.append(max(_TINY, search.gap))

        # After many steps convergence is slow, and then one step's gain understates what is left.
        gap, plan = search.gap * max(1, guide.plan.steps / 4), guide.plan
        converged = bool(polishing or gap < goal.tol * size)
        yield Iterate(point, at, gap, converged, guide.curvature)
        polishing += converged
        cheap = polishing * plan.step_cost < max(3e6, plan.steps * plan.step_cost / 10)
        if converged and not (goal.polish and cheap and gap > POLISHED * size):
            return

        found = _line_search(problem, search)
        if found is None and not converged and (plan.steps_since or plan.current is None):
            guide = _guide_at(problem, point, plan)  # Old curvature may be to blame.
            found = _line_search(problem, search := guide.search(problem, point, at))
        if found is None or idle > _IDLE_STEPS:
            return
        point, at = found
        guide = guide.after(search, point, at)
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
