"""The default solver from start to verdict.

L-BFGS does the work, and tries cheap proofs as it nears the end. If none holds, Newton's method
goes on with proofs over all rows, and after that with a barrier. Only a proof sets a status.
"""

import math
from collections import deque
from collections.abc import Generator, Iterator
from itertools import islice
from typing import Literal, NamedTuple

import numpy as np

from jaxlr.solver import costs
from jaxlr.solver.barrier import Barrier
from jaxlr.solver.certificate import Certificate, Effort, certify
from jaxlr.solver.curvature import Curvature, FullHessian, Jacobi
from jaxlr.solver.descent import Descent, descend, preconditioner, warm_start
from jaxlr.solver.margins import count_rivals
from jaxlr.solver.problem import Evaluation, Problem
from jaxlr.solver.schedule import Schedule, measure, options_for
from jaxlr.solver.separation import at_the_limit, separating_direction, without_separated
from jaxlr.solver.step import SolverState, line_search, newton_cg, search_direction
from jaxlr.storage.table import Table

TOLERANCE = 1e-10  # The default for the gap, relative to the objective.
SINGLE_TOLERANCE = 1e-6  # The same in float32.
MAX_STEPS = 10_000
_NEWTON_STEPS, _BARRIER_STEPS, _CENTRING_STEPS = 12, 300, 80
_FIRST_SHARE = 1e-4


class Goal(NamedTuple):
    """The gap to prove, relative to the objective, and whether coefficients must be accurate too."""

    tol: float = TOLERANCE
    settle: bool = True

    @staticmethod
    def of(tol: float | None) -> "Goal":
        """The goal that the user's `tol` stands for."""
        return Goal() if tol is None else Goal(tol, False)

    @property
    def aim(self) -> float:
        """The predicted decrease, relative to the objective, at which a proof is likely to hold."""
        return self.tol / (100 if self.settle else 4)


class Iterate(NamedTuple):
    """A point on the way. If the last has no status, the solver stalled."""

    point: np.ndarray
    at: Evaluation
    curvature: Curvature | None = None
    status: Literal["converged", "separated"] | None = None
    certificate: Certificate | None = None
    directions: tuple[np.ndarray, ...] = ()  # Each separates the limit along those before it.


def iterates(
    problem: Problem,
    goal: Goal,
    start: np.ndarray | None = None,
    curvature: Curvature | None = None,
) -> Iterator[Iterate]:
    """The start, and the point after each step. With a `tol` of 0, nothing is ever proved."""
    sample = None if curvature or problem.measure else costs.draw_sample(problem)
    if start is None:
        start = problem.origin() if sample is None else warm_start(problem, sample)
    state = SolverState(start, problem.evaluate(start))
    # From saturated logits, steps would crawl.
    if start[..., :-1].any() and not state.at.value <= problem.value_without_x():
        origin = SolverState(problem.origin(), problem.evaluate(problem.origin()))
        if not state.at.value <= origin.at.value:
            yield Iterate(*state[:2])
            state, curvature = origin, None
    descent = yield from _quasi_newton(problem, state, goal, sample, curvature)
    if descent is None:
        return
    state = descent.state._replace(secants=())
    if goal.tol:
        last = yield from _newton(problem, state, goal, descent)
    else:
        last = Iterate(*state[:2])
    yield (
        last
        if last.status or not goal.tol
        else _with_barrier(problem, last, goal, descent.schedule)
    )


def optimum(
    problem: Problem,
    goal: Goal,
    start: np.ndarray | None = None,
    curvature: Curvature | None = None,
) -> Iterate:
    """The last of the `iterates`, for a caller that keeps no history."""
    with np.errstate(all="ignore"):  # A trial point may overflow; the line search then backs up.
        return deque(islice(iterates(problem, goal, start, curvature), MAX_STEPS), maxlen=1)[0]


def _quasi_newton(
    problem: Problem,
    state: SolverState,
    goal: Goal,
    sample: Table | None,
    curvature: Curvature | None,
) -> Generator[Iterate, None, Descent | None]:
    """L-BFGS, until a cheap proof holds. Otherwise it returns its last point, without yielding it."""
    look, retry, held = costs.FIRST_LOOK, math.inf, None
    for descent in descend(problem, state, goal.aim, sample, curvature):
        if held is not None:
            yield Iterate(*held.state[:2])
        held, (state, curvature, direction, schedule, _) = descent, descent
        if goal.tol and schedule.steps == look and problem.may_separate:
            look *= 2
            if limit := _separated(
                problem, state, state.point, goal, schedule.steps * schedule.step_cost
            ):
                yield limit
                return None
        if not direction.decrease < min(retry, goal.aim * state.at.value):
            continue
        effort = _cheap_proof(problem, descent, goal, sample)
        if effort is None:
            if _is_time_for_newton(problem, descent, goal, sample):
                break
            continue
        certificate = _certify(problem, state, goal, effort)
        if _is_met(goal, state, certificate):
            polished = _polished(problem, goal, state, effort, certificate)
            if polished.point is not state.point:
                yield Iterate(*state[:2], curvature, "converged", certificate)
            yield polished._replace(curvature=curvature)
            return None
        if certificate.gap == math.inf:
            break
        retry = direction.decrease / 30
    return held


def _ridge_bound(problem: Problem, state: SolverState) -> float:
    """‖g‖² / 2 l2: about what a proof gives whose step is in the intercepts alone."""
    penalty = problem.penalty
    if not (penalty.l2 > 0)[:-1][penalty.free[:-1]].all():
        return math.inf
    slopes = penalty.pseudo_gradient(state.point, state.at.gradient)
    return (slopes**2 / np.where(penalty.l2 > 0, 2 * penalty.l2, math.inf)).sum()


def _cheap_proof(
    problem: Problem, descent: Descent, goal: Goal, sample: Table | None
) -> Effort | None:
    """One that is likely to hold here: by the Hessian at hand, by the ridge, or by a sample."""
    state, allowed = descent.state, goal.tol * descent.state.at.value
    if descent.has_exact_hessian:
        return Effort(descent.curvature)
    exact = options_for(problem, state, sample)[0 if sample is None else 1 :][:1]
    is_cheap = (
        exact and exact[0].form is FullHessian and exact[0].cost < 5 * descent.schedule.step_cost
    )
    if not (is_cheap and sample is None) and _ridge_bound(problem, state) < 0.8 * allowed:
        rows, share = sample or problem.table, costs.rows_for_intercepts(problem)
        rows = rows.sample(share * problem.table.n_rows / rows.n_rows) if share < 1 else None
        part = problem._replace(table=rows or problem.table)
        return Effort(Jacobi.measure(part, state.point), rows, False, 100)
    share = 1 if sample is None else sample.n_rows / problem.table.n_rows
    if is_cheap and descent.direction.decrease < share * allowed / 2:
        part = problem._replace(table=sample or problem.table)
        return Effort(FullHessian.measure(part, state.point, exact[0].columns), sample)
    return None


def _is_time_for_newton(
    problem: Problem, descent: Descent, goal: Goal, sample: Table | None
) -> bool:
    """Whether a proof over all rows costs less than the steps that a cheap one still needs."""
    state, schedule = descent.state, descent.schedule
    allowed, shortfall = goal.tol * state.at.value, math.inf
    if sample is not None:
        shortfall = descent.direction.decrease * problem.table.n_rows / sample.n_rows * 2 / allowed
    if not shortfall > 1:
        shortfall = math.inf
    shortfall = min(shortfall, max(1, _ridge_bound(problem, state) / allowed))
    steps_needed = math.log(shortfall) / max(descent.gain, 1 / (1 + schedule.steps))
    steps_needed = min(costs.hessian_cost(problem) / schedule.step_cost, 2 * schedule.steps) / max(
        steps_needed, 1e-9
    )
    return steps_needed < 1 or descent.direction.decrease < np.finfo(float).eps * allowed


def _certify(problem: Problem, state: SolverState, goal: Goal, effort: Effort) -> Certificate:
    """A proof rests on the hand-derived gradient, whichever the steps use."""
    plain = problem._replace(measure=None)
    at = state.at if problem.measure is None else plain.evaluate(state.point)
    value = (
        at.value
        if problem.barrier is None
        else plain._replace(barrier=None).evaluate(state.point).value
    )
    return certify(plain, state.point, at, goal.tol * value, effort)


def _is_met(goal: Goal, state: SolverState, certificate: Certificate) -> bool:
    return certificate.gap <= goal.tol * state.at.value and (certificate.settled or not goal.settle)


def _polished(
    problem: Problem, goal: Goal, state: SolverState, effort: Effort, certificate: Certificate
) -> Iterate:
    """One more Newton step doubles the digits, and the lower bound on the optimum still holds."""
    if goal.settle and effort.rows is None and not effort.max_iterations:
        state = state._replace(secants=())
        direction = search_direction(
            problem, state, preconditioner(effort.curvature, problem.penalty)
        )
        if direction.decrease > np.finfo(float).eps ** 1.5 * state.at.value:
            moved = line_search(problem, state, direction)[0]
            gap = certificate.gap + max(0, moved.at.value - state.at.value)
            if gap <= goal.tol * moved.at.value:
                state, certificate = moved, certificate._replace(gap=gap)
    return Iterate(*state[:2], effort.curvature, "converged", certificate)


def _thorough(
    problem: Problem, state: SolverState, schedule: Schedule, earlier: Curvature | None
) -> Effort:
    """Conjugate gradients over all rows, with the best preconditioner that their passes pay for."""
    budget = max(1000 * costs.FREE, 4 * schedule.steps * schedule.step_cost)
    options = options_for(problem, state, None, earlier)
    option = next((option for option in options if option.cost < budget), options[-1])
    iterations = 20 if option.is_exact else costs.MAX_ITERATIONS
    return Effort(measure(option, problem, state.point, earlier), None, True, iterations)


def _newton_step(problem: Problem, state: SolverState, effort: Effort) -> tuple[SolverState, bool]:
    model = newton_cg(problem, state.point, effort.curvature, effort.max_iterations)
    return line_search(problem, state, search_direction(problem, state, model))


def _newton(
    problem: Problem, state: SolverState, goal: Goal, descent: Descent
) -> Generator[Iterate, None, Iterate]:
    """Newton's method, with a thorough proof at each point. It returns the last, without yielding it."""
    curvature, proved = descent.curvature, None
    for count in range(_NEWTON_STEPS):
        effort = _thorough(problem, state, descent.schedule, curvature)
        curvature, certificate = effort.curvature, _certify(problem, state, goal, effort)
        if certificate.gap <= goal.tol * state.at.value:
            proved = Iterate(*state[:2], curvature, "converged", certificate)
            if _is_met(goal, state, certificate):
                break
        elif count in (0, _NEWTON_STEPS - 1) and problem.may_separate:
            if limit := _separated(problem, state, state.point, goal, math.inf):
                return limit
        moved, accepted = _newton_step(problem, state, effort)
        if not accepted:
            break
        yield proved if proved and proved.point is state.point else Iterate(*state[:2])
        state = moved
    return proved or Iterate(*state[:2], curvature)


def _with_barrier(problem: Problem, last: Iterate, goal: Goal, schedule: Schedule) -> Iterate:
    """Follows the central path, down to a barrier that moves the optimum by less than `tol`."""
    plain, best, point, curvature = problem._replace(measure=None), last, last.point, last.curvature
    barrier = Barrier(_FIRST_SHARE, problem.class_totals.sum() / problem.table.n_rows)
    state, relaxed, proofs, steps = None, plain, 0, 0
    for count in range(1, _BARRIER_STEPS):
        if state is None:
            relaxed, steps = plain._replace(barrier=barrier), 0
            state = SolverState(point, relaxed.evaluate(point))
        effort = _thorough(relaxed, state, schedule, curvature)
        curvature, at = effort.curvature, problem.evaluate(point := state.point)
        model = newton_cg(relaxed, point, curvature, effort.max_iterations)
        direction, allowed = search_direction(relaxed, state, model), goal.tol * at.value
        strength = barrier.strength / (len(problem.class_totals) - 1)
        is_centred = direction.decrease < strength / 30 or steps >= _CENTRING_STEPS
        if not best.status and at.value < best.at.value:
            best = Iterate(point, at)
        if is_centred and strength < allowed:
            certificate, proofs = _certify(relaxed, state, goal, effort), proofs + 1
            if certificate.gap <= allowed:
                best = Iterate(point, at, None, "converged", certificate)
                if certificate.settled or not goal.settle:
                    break
            # Rounding spoils a proof now and then, so each barrier gets a few attempts.
            is_centred = not best.status and (certificate.gap < math.inf or proofs % 4 == 0)
            if proofs == 2 * _NEWTON_STEPS:
                break
        if strength < 1e-5 * allowed:
            break
        if count % 4 == 0 and not is_centred and problem.may_separate:
            if limit := _separated(problem, SolverState(*last[:2]), point, goal, math.inf):
                return limit
        (state, accepted), steps = line_search(relaxed, state, direction), steps + 1
        if is_centred or (state.point == point).all():
            factor = 4 if strength < 4 * allowed else min(30, strength / allowed)
            state, point, barrier = (
                None,
                state.point,
                barrier._replace(share=barrier.share / factor),
            )
    return best


def _separated(
    problem: Problem, state: SolverState, guess: np.ndarray, goal: Goal, budget: float
) -> Iterate | None:
    """If a direction near `guess` separates: the limit problem's optimum, moved far along it."""
    plain = problem._replace(measure=None)
    direction = separating_direction(plain, guess, budget)
    if direction is None:
        return None
    limit, rest = without_separated(plain, direction), Iterate(*state[:2])
    if limit.table.total(count_rivals, direction):
        rest = optimum(limit, goal, state.point)
    point = at_the_limit(plain, rest.point, direction)
    return Iterate(
        point, problem.evaluate(point), None, "separated", None, (direction, *rest.directions)
    )
