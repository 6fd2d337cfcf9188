"""The default solver from start to verdict.

L-BFGS does the work, and tries cheap proofs as it nears the end. If none holds, Newton's method
goes on with proofs over all rows, and after that an interior-point method.
"""

import math
from collections import deque
from collections.abc import Generator, Iterator
from itertools import islice

import numpy as np

from jaxlr.solver import costs
from jaxlr.solver.curvature import Curvature
from jaxlr.solver.descent import Descent, descend, newton_step, preconditioner, ridge_bound
from jaxlr.solver.interior import central_path
from jaxlr.solver.margins import count_rivals
from jaxlr.solver.problem import Problem
from jaxlr.solver.proof_plans import cheap_plan, is_time_for_newton, thorough_plan
from jaxlr.solver.schedule import Schedule
from jaxlr.solver.separation import at_the_limit, separating_direction, without_separated
from jaxlr.solver.starts import from_row_space, from_sample
from jaxlr.solver.step import SolverState, line_search, search_direction
from jaxlr.solver.verdict import Goal, Iterate, judge
from jaxlr.storage.table import Table

MAX_STEPS = 10_000
_NEWTON_STEPS = 40  # Each takes a saturating logit about 1 further.
_INTERIOR_STEPS, _INTERIOR_PROOFS = 600, 12


def optimum(
    problem: Problem,
    goal: Goal,
    start: np.ndarray | None = None,
    curvature: Curvature | None = None,
) -> Iterate:
    """The last of the `iterates`, for a caller that keeps no history."""
    return deque(islice(iterates(problem, goal, start, curvature), MAX_STEPS), maxlen=1)[0]


def iterates(
    problem: Problem,
    goal: Goal,
    start: np.ndarray | None = None,
    curvature: Curvature | None = None,
    shortcuts: bool = True,
) -> Iterator[Iterate]:
    """The start, and the point after each step. With a `tol` of 0, nothing is ever proved.

    `shortcuts` lets a smaller problem stand in for part of the way, whose steps are not shown.
    """
    shortcuts = shortcuts and problem.measure is None
    sample = None if curvature or problem.measure else costs.draw_sample(problem)
    if start is None:
        start = from_sample(problem, sample) if sample and shortcuts else problem.origin()
    state = SolverState(start, problem.evaluate(start))
    if start[..., :-1].any() and not state.at.value <= problem.value_without_x():
        origin = SolverState(problem.origin(), problem.evaluate(problem.origin()))
        if not state.at.value <= origin.at.value:  # From saturated logits, steps would crawl.
            yield Iterate(*state[:2])
            state, curvature = origin, None

    way = _lbfgs_path(problem, state, goal, sample, curvature, shortcuts)
    descent = yield from _quasi_newton(problem, way, goal)
    if descent is None:
        return
    last = Iterate(*descent.state[:2])
    # What follows uses the hand-derived derivatives, which must not cover up for a wrong gradient.
    if goal.tol and not (last.at.disagreement or 0) > 1:
        last = yield from _newton(problem, descent, goal)
        # Newton's method may have ended against a row's wall, where rounding hides the way back.
        for start in (last.point, problem.origin()):
            last = last if last.status else _interior(problem, last, start, goal, descent.schedule)
    yield last


def _lbfgs_path(
    problem: Problem,
    state: SolverState,
    goal: Goal,
    sample: Table | None,
    curvature: Curvature | None,
    shortcuts: bool,
) -> Iterator[Descent]:
    """L-BFGS. On a wide table it moves to the span of the rows, once its steps have paid."""
    steps = costs.steps_before_row_space(problem) if shortcuts else math.inf
    if steps < math.inf:
        for descent in islice(descend(problem, state, goal.aim(problem), sample), int(steps)):
            yield descent
            state = descent.state
        point = from_row_space(problem, state.point, goal.tol / 100)
        reached = SolverState(point, problem.evaluate(point))
        state, curvature = min(state, reached, key=lambda each: each.at.value), None
    yield from descend(problem, state, goal.aim(problem), sample, curvature)


def _quasi_newton(
    problem: Problem, way: Iterator[Descent], goal: Goal
) -> Generator[Iterate, None, Descent | None]:
    """Follows the way until a cheap proof holds. Otherwise it returns its last point unshown."""
    look, retry, last = costs.FIRST_LOOK, math.inf, None
    for descent in way:
        if last is not None:
            yield Iterate(*last.state[:2])
        last, (state, curvature, direction, schedule, *_) = descent, descent
        if schedule.steps == look and goal.tol and problem.may_separate:
            look, budget = 2 * look, schedule.steps * schedule.step_cost
            if limit := _separated(problem, state.point, state.point, goal, budget):
                yield limit
                return None
        if goal.tol and descent.has_exact_hessian and schedule.measurements > costs.HESSIANS:
            break
        allowed = goal.tol * state.at.value
        if not direction.decrease < min(retry, allowed):
            continue
        is_near = direction.decrease < goal.aim(problem) * state.at.value
        if not (is_near or descent.has_exact_hessian or ridge_bound(problem, state) < allowed):
            continue
        if (plan := cheap_plan(problem, descent, goal)) is None:
            if is_near and is_time_for_newton(problem, descent, allowed):
                break
            continue
        judged = judge(problem, *state[:2], goal, plan)
        if judged.meets(goal):
            yield judged._replace(curvature=curvature)
            if goal.settle and plan.is_exact:
                yield from _polished(problem, judged, goal)
            return None
        if judged.certificate and not judged.certificate.gap < 1000 * allowed:
            break  # The preconditioner is blind to some direction.
        retry = direction.decrease / 10
    return last


def _polished(problem: Problem, proved: Iterate, goal: Goal) -> Iterator[Iterate]:
    """One more Newton step doubles the digits, and the lower bound on the optimum still holds."""
    assert proved.curvature is not None and proved.certificate is not None
    state = SolverState(*proved[:2])
    direction = search_direction(problem, state, preconditioner(proved.curvature, problem.penalty))
    if direction.decrease > np.finfo(float).eps ** 1.5 * state.at.value:
        point, at, *_ = line_search(problem, state, direction)[0]
        gap = proved.certificate.gap + max(0, at.value - state.at.value)
        if gap <= goal.tol * at.value:
            yield proved._replace(
                point=point, at=at, certificate=proved.certificate._replace(gap=gap)
            )


def _newton(problem: Problem, descent: Descent, goal: Goal) -> Generator[Iterate, None, Iterate]:
    """Newton's method, with a thorough proof at each point. It returns its last point unshown."""
    state, proved = descent.state._replace(secants=()), None
    for count in range(_NEWTON_STEPS):
        plan = thorough_plan(problem, state, descent.schedule)
        judged = judge(problem, *state[:2], goal, plan)
        proved = judged if judged.status else proved
        if judged.meets(goal):
            break
        is_suspect = not proved and count % 12 == 0 and problem.may_separate
        if is_suspect and (limit := _separated(problem, state.point, state.point, goal, math.inf)):
            return limit
        moved, _, accepted = newton_step(problem, state, plan.curvature, plan.max_iterations)
        if not accepted:
            break
        yield judged
        state = moved
    return proved or Iterate(*state[:2])


def _interior(
    problem: Problem, last: Iterate, start: np.ndarray, goal: Goal, schedule: Schedule
) -> Iterate:
    """The best point of the central path. A barrier also makes separated margins grow at once."""
    best, proofs = last, 0
    path = islice(central_path(problem, start, goal, schedule), _INTERIOR_STEPS)
    for count, iterate in enumerate(path, 1):
        proofs += bool(iterate.status)
        if iterate.meets(goal) or proofs == _INTERIOR_PROOFS:
            return iterate
        if iterate.status or (not proofs and iterate.at.value < best.at.value):
            best = iterate
        is_suspect = not proofs and count % 4 == 0 and problem.may_separate
        if is_suspect and (limit := _separated(problem, last.point, iterate.point, goal, math.inf)):
            return limit
    return best


def _separated(
    problem: Problem, point: np.ndarray, guess: np.ndarray, goal: Goal, budget: float
) -> Iterate | None:
    """If a direction near `guess` separates: the limit problem's optimum, moved far along it."""
    plain = problem._replace(measure=None)
    direction = separating_direction(plain, guess, budget)
    if direction is None:
        return None
    limit = without_separated(plain, direction)
    further: tuple[np.ndarray, ...] = ()
    if limit.table.total(count_rivals, direction):
        point, *_, further = optimum(limit, goal, point)
    point = at_the_limit(plain, point, direction)
    return Iterate(point, problem.evaluate(point), None, "separated", None, (direction, *further))
