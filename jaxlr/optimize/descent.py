"""The default solver, driven from Python: one pass over the table for each trial point."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple, cast

import numpy as np

from jaxlr.optimize.curvature import Curvature, Exact
from jaxlr.optimize.directions import Compass, Secant, compass_for
from jaxlr.optimize.outliers import creeps
from jaxlr.optimize.planning import Option, Plan
from jaxlr.optimize.problem import Evaluation, Objective, Problem
from jaxlr.optimize.search import (
    LONGEST_STREAK,
    POLISHED,
    SHORTEST,
    Search,
    accepts,
    aim,
    shortened,
)

MOST_STEPS = 10_000
_IDLE_STEPS = 20  # Steps that lower neither the objective nor the gap, before giving up.
_TINY = 1e-300
_POLISHING = 4e5  # Nanoseconds that may be spent on digits beyond the tolerance.
_LONG_POLISHING = 3e6  # The same with no L2, where the coefficients themselves are the result.


class Goal(NamedTuple):
    """The gap to reach, relative to the objective."""

    tol: float
    polish: bool = False  # Whether to go on for as long as that is worth it.
    confirm: bool = True  # Whether it takes fresh curvature to count as reached.
    leap: bool = False  # Whether to end with one more step, which no pass checks.


class Start(NamedTuple):
    """A point, with what is known of the problem near it."""

    point: np.ndarray
    curvature: Curvature | None = None
    plan: Plan | None = None
    at: Evaluation | None = None


class Iterate(NamedTuple):
    """A point on the way. `gap` is the estimated distance of its value from the optimum."""

    point: np.ndarray
    at: Evaluation
    gap: float
    converged: bool
    curvature: Curvature | None
    evaluated: np.ndarray | None = None  # Where `at` was taken, which a leap leaves behind.
    lift: Callable[[np.ndarray], np.ndarray] | None = None  # Out of a reduced problem.

    def lifted(self) -> np.ndarray:
        """The point in the coordinates of the problem that was asked about."""
        return self.lift(self.point) if self.lift else self.point


class _Guide(NamedTuple):
    """All that chooses a direction."""

    plan: Plan
    curvature: Curvature
    compass: Compass
    secants: tuple[Secant, ...] = ()
    creeping: bool = False  # Whether an outlier may be hiding the gap.

    def search(self, problem: Objective, point: np.ndarray, at: Evaluation) -> Search:
        if problem.is_perfect(at.value):
            return aim(point, at, point)  # Doubling the logits now at least squares the loss.
        l1 = problem.penalty.l1 if problem.penalty.l1.any() else None
        search = aim(point, at, self.compass(point, at.gradient, self.secants), l1)
        # A model that promises more than the whole objective has too little curvature.
        most = (abs(at.value) + problem.value_floor) / max(_TINY, search.gap)
        return search._replace(length=min(search.length, most))

    @property
    def is_old(self) -> bool:
        """Whether the curvature was measured at another point."""
        return self.plan.steps_since > 0 or self.plan.current is None

    def gap(self, search: Search) -> float:
        """After many steps convergence is slow, and one step's gain understates what is left."""
        return search.gap * max(1, self.plan.steps / 4)

    def after(self, search: Search, point: np.ndarray, at: Evaluation) -> "_Guide":
        """The guide after a step. It keeps as many secants as cost little beside a pass."""
        step, change = (point - search.point).ravel(), (at.gradient - search.at.gradient).ravel()
        secants = self.secants
        if (bend := step @ change) > 1e-12 * search.gap:
            memory = int(np.clip(self.plan.step_cost / (20 * point.size), 6, 20))
            secants = (*secants, Secant(step, change, bend))[-memory:]
        return self._replace(plan=self.plan.stepped(), secants=secants)


def _guide_at(
    problem: Objective, point: np.ndarray, plan: Plan, option: Option, old: _Guide | None = None
) -> _Guide:
    """Measures curvature afresh. Old secants would only spoil an exact Hessian."""
    curvature = option.measure(point)
    earlier = old.curvature.diagonal().reshape(point.shape) if old else math.inf
    creeping = bool(creeps(curvature.diagonal().reshape(point.shape), earlier))
    secants = old.secants if old and option.kind is not Exact and not old.creeping else ()
    compass = compass_for(curvature, problem)
    return _Guide(plan.measured(option), curvature, compass, secants, creeping)


def _begin(problem: Objective, start: Start) -> Iterator[Iterate]:
    """The start; and then the origin if that is better, since from saturated logits steps crawl."""
    point, at = start.point, start.at or problem.evaluate(start.point)
    rival = problem.origin_value() if point[..., :-1].any() else None
    if rival is not None and not at.value <= rival + 1e-6 * abs(rival):
        yield Iterate(point, at, math.inf, False, None)
        yield Iterate(problem.origin(), problem.evaluate(problem.origin()), math.inf, False, None)
    else:
        yield Iterate(point, at, math.inf, False, start.curvature)


def descend(problem: Objective, start: Start, goal: Goal) -> Iterator[Iterate]:
    """Yields the start and then each step, until the goal is reached or no step helps."""
    *abandoned, first = _begin(problem, start)
    yield from abandoned
    point, at, curvature = first.point, first.at, first.curvature
    plan, floor = start.plan or Plan.of(cast(Problem, problem), None), problem.value_floor
    if curvature is None:
        guide = _guide_at(problem, point, plan, plan.best())
    else:
        guide = _Guide(plan, curvature, compass_for(curvature, problem))
    gaps: list[float] = []
    allowance = _LONG_POLISHING if floor or problem.penalty.l1.any() else _POLISHING
    lowest, idle, streak = at.value, 0, 0  # The streak counts points within the tolerance.

    while True:
        search, size = guide.search(problem, point, at), abs(at.value) + floor
        plan, target = guide.plan, max(_TINY, size * (POLISHED if streak else goal.tol))
        option = plan.best() if plan.due([*gaps[-5:], max(_TINY, search.gap)], target) else None
        if goal.confirm and not streak and guide.gap(search) < target:
            # Old curvature may be far too high by now, and would then hide part of the gap.
            option = None if plan.is_trusted else plan.current or plan.best()
        if guide.creeping and guide.gap(search) < goal.tol * size:
            option = plan.best()
        if option and guide.is_old and not problem.is_perfect(at.value):
            guide = _guide_at(problem, point, plan, option, guide)
            search = guide.search(problem, point, at)
        gaps.append(max(_TINY, search.gap))
        gap = math.inf if guide.creeping and not problem.is_perfect(at.value) else guide.gap(search)
        streak = streak + 1 if gap < goal.tol * size * (100 if streak else 1) else 0
        end = search.trial if streak and goal.leap else point
        yield Iterate(end, at, gap, streak > 0, guide.curvature, point)
        cheap = streak < LONGEST_STREAK and streak * plan.step_cost < allowance
        if streak and not (goal.polish and cheap and gap > POLISHED * size):
            return

        found = _line_search(problem, search)
        if found is None and not streak and guide.is_old:
            guide = _guide_at(problem, point, guide.plan, guide.plan.best())
            found = _line_search(problem, search := guide.search(problem, point, at))
        if found is None or idle > _IDLE_STEPS:
            return
        point, at = found
        guide = guide.after(search, point, at)
        idle = 0 if at.value < lowest or gaps[-1] <= min(gaps) else idle + 1
        lowest = min(lowest, at.value)


def last_of(iterates: Iterator[Iterate]) -> Iterate:
    """Where descent ends, for a caller that keeps no history."""
    with np.errstate(all="ignore"):
        return deque(islice(iterates, MOST_STEPS), maxlen=1)[0]


def _line_search(problem: Objective, search: Search) -> tuple[np.ndarray, Evaluation] | None:
    shortest = SHORTEST * search.length
    while search.length > shortest and search.slope < 0:
        trial = problem.evaluate(point := search.trial)
        if accepts(search, trial):
            return point, trial
        search = shortened(search, trial)
    return None
