"""The default solver, driven from Python: one pass over the table for each trial point."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple, cast

import numpy as np

from jaxlr.solver.curvature import Curvature, Exact
from jaxlr.solver.directions import Compass, Secant, compass_for
from jaxlr.solver.outliers import doubt
from jaxlr.solver.planning import Option, Plan
from jaxlr.solver.problem import Evaluation, Objective, Problem
from jaxlr.solver.search import (
    LONGEST_STREAK,
    POLISHED,
    SHORTEST,
    TINY,
    Search,
    accepts,
    aim,
    shortened,
)

MOST_STEPS = 10_000
_IDLE_STEPS = 20  # Steps that lower neither the objective nor the gap, before giving up.
_DOUBTED_STEPS = 300  # Tiny steps beside outliers: enough to creep past one of 1e100.
_MOST_DOUBT = 1e3  # More than this is not made up for by further steps.
_POLISHING = 4e5  # Nanoseconds that may be spent on digits beyond the tolerance.
_LONG_POLISHING = 3e6  # The same with L1 or no penalty, where each coefficient will be read.


class Goal(NamedTuple):
    """The gap to reach, relative to the objective."""

    tol: float
    polish: bool = False  # Whether to go on for as long as that is worth it.
    confirm: bool = True  # Whether it takes fresh curvature to count as reached.
    leap: bool = False  # Whether to end with one more step, which no pass checks.


_POLISH = Goal(POLISHED, confirm=False)


class Start(NamedTuple):
    """A point, with what is known of the problem near it."""

    point: np.ndarray
    curvature: Curvature | None = None
    plan: Plan | None = None  # Only a `Problem` can do without.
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
    doubt: float = 1.0  # By how much an outlier may be hiding the gap.

    def search(self, problem: Objective, point: np.ndarray, at: Evaluation) -> Search:
        if problem.is_perfect(at.value):
            return aim(point, at, point)  # Doubling the logits now at least squares the loss.
        l1 = problem.penalty.l1 if problem.penalty.l1.any() else None
        search = aim(point, at, self.compass(point, at.gradient, self.secants), l1)
        # A model that promises more than the whole objective has too little curvature.
        most = (abs(at.value) + problem.value_floor) / max(TINY, search.gap)
        return search._replace(length=min(search.length, most))

    @property
    def is_old(self) -> bool:
        """Whether the curvature was measured at another point."""
        return self.plan.steps_since > 0 or self.plan.current is None

    def gap(self, search: Search) -> float:
        """After many steps convergence is slow, and one step's gain understates what is left."""
        return max(TINY, search.gap) * max(1, self.plan.steps / 4)

    def renewal(self, search: Search, gaps: list[float], goal: Goal, size: float) -> Option | None:
        """The curvature to measure afresh, if any."""
        plan, gap, target = self.plan, self.gap(search), goal.tol * size
        if gap < target and self.doubt > _MOST_DOUBT:
            return plan.finest()
        if gap * self.doubt < target and goal.confirm:
            # Old curvature may be far too high by now, and would then hide part of the gap.
            return None if plan.is_trusted and self.doubt == 1 else plan.current or plan.best()
        return plan.due([*gaps[-5:], search.gap], target / self.doubt)

    def after(self, search: Search, point: np.ndarray, at: Evaluation) -> "_Guide":
        """The guide after a step. It keeps as many secants as cost little beside a pass."""
        step, change = (point - search.point).ravel(), (at.gradient - search.at.gradient).ravel()
        secants = self.secants
        if (bend := step @ change) > 1e-12 * search.gap:
            memory = int(np.clip(self.plan.step_cost / (20 * point.size), 6, 20))
            secants = (*secants, Secant(step, change, bend))[-memory:]
        return self._replace(plan=self.plan.stepped(), secants=secants)


def _guide(
    problem: Objective, point: np.ndarray, plan: Plan, curvature: Curvature, old: _Guide | None
) -> _Guide:
    """The guide for new curvature. Old secants would only spoil an exact Hessian."""
    option, diagonal = plan.current, curvature.diagonal().reshape(point.shape)
    exact = option is not None and option.kind is Exact
    coarse = point.ndim > 1 and not (exact and option is plan.options[0])
    earlier = old.curvature.diagonal().reshape(point.shape) if old else math.inf
    factor = float(doubt(diagonal, earlier, problem.penalty.l2, coarse))
    secants = old.secants if old and not exact and old.doubt < math.inf else ()
    return _Guide(plan, curvature, compass_for(curvature, problem), secants, factor)


def _guide_at(
    problem: Objective, point: np.ndarray, plan: Plan, option: Option, old: _Guide | None = None
) -> _Guide:
    """Measures curvature afresh."""
    return _guide(problem, point, plan.measured(option), option.measure(point), old)


def _first_guide(problem: Objective, first: Iterate, plan: Plan) -> _Guide:
    if first.curvature is None:
        return _guide_at(problem, first.point, plan, plan.best())
    return _guide(problem, first.point, plan, first.curvature, None)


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
    point, at, floor = first.point, first.at, problem.value_floor
    guide = _first_guide(problem, first, start.plan or Plan.of(cast(Problem, problem), None))
    gaps: list[float] = []
    allowance = _LONG_POLISHING if floor or problem.penalty.l1.any() else _POLISHING
    lowest, idle, doubted, streak = at.value, 0, 0, 0  # A streak is of points within the tolerance.

    while True:
        search, size = guide.search(problem, point, at), abs(at.value) + floor
        option = guide.renewal(search, gaps, _POLISH if streak else goal, size)
        perfect = problem.is_perfect(at.value)
        if option and guide.is_old and not perfect:
            guide = _guide_at(problem, point, guide.plan, option, guide)
            search = guide.search(problem, point, at)
        gaps.append(search.gap)
        gap = guide.gap(search) * (1 if perfect else guide.doubt)
        leeway = 100 if streak else 1  # The estimate wobbles, which must not undo convergence.
        streak = streak + 1 if gap < leeway * goal.tol * size else 0
        end = search.trial if streak and goal.leap else point
        yield Iterate(end, at, gap, streak > 0, guide.curvature, point)
        cheap = streak < LONGEST_STREAK and streak * guide.plan.step_cost < allowance
        if streak and not (goal.polish and cheap and gap > POLISHED * size):
            return

        found = _line_search(problem, search)
        if found is None and not streak and guide.is_old:
            guide = _guide_at(problem, point, guide.plan, guide.plan.best())
            found = _line_search(problem, search := guide.search(problem, point, at))
        doubted += guide.doubt > _MOST_DOUBT and search.gap < 1e-6 * size
        if found is None or idle > _IDLE_STEPS or doubted > _DOUBTED_STEPS:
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
