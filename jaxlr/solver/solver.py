"""Runs the default solver under the user's stopping rules, and keeps its history."""

import math
from collections.abc import Callable, Iterator
from itertools import repeat
from typing import NamedTuple

import jax
import numpy as np

from jaxlr.model.hessians import pack, unpack
from jaxlr.solver.curvature import Exact
from jaxlr.solver.descent import MOST_STEPS, Goal, Iterate, Start, last_of
from jaxlr.solver.newton import Limits, newton_on_piece
from jaxlr.solver.outcome import History, Outcome, Status, Stopping
from jaxlr.solver.planning import cost_of
from jaxlr.solver.problem import Problem
from jaxlr.solver.reductions import iterates
from jaxlr.solver.search import POLISHED, TOLERANCE
from jaxlr.storage.memory import DenseTable

_L1_TOLERANCE = 1e-16  # Which coefficients are 0 depends on the gradient's last digits.
_SMALL = 1.5e6  # Nanoseconds for a Hessian, below which a fit is one compiled call.
_SMALL_IF_WARM = 5e5  # The same for a warm start, which could reuse its curvature.


class Watch(NamedTuple):
    """What to do at each step, beside taking it."""

    validate: Callable[[np.ndarray], float] | None = None
    record_params: bool = False
    report: Callable[[int, float], None] | None = None


def goal_for(problem: Problem, tol: float | None) -> Goal:
    """The goal that `tol` stands for."""
    if tol is None:
        return Goal(_L1_TOLERANCE if problem.penalty.l1.any() else TOLERANCE, polish=True)
    return Goal(tol)


def in_one_call(problem: Problem, start: np.ndarray, goal: Goal, small: float) -> Outcome | None:
    """A small problem by the compiled loop. None if it is another kind, or proves hard."""
    table = problem.table
    if not (isinstance(table, DenseTable) and len(table.pieces) == 1 and problem.is_plain):
        return None
    lasso = bool(problem.penalty.l1.any())
    if (lasso and start.ndim == 2) or goal.tol == 0 or cost_of(Exact, problem) > small:
        return None
    polished = POLISHED if goal.polish else goal.tol * (1e-3 if goal.leap else 1)
    limits, rows = Limits(goal.tol, polished, problem.value_floor), table.pieces[0]
    results = newton_on_piece(
        rows, table.scaling, table.geometry.block, start, problem.penalty, limits, lasso
    )
    point, loss, losses, steps, converged = map(np.asarray, results)
    if not converged:
        return None
    return Outcome(unpack(point), float(loss), "converged", int(steps), History(losses[:steps]))


def minimize(
    problem: Problem, init: np.ndarray | None, stopping: Stopping, watch: Watch
) -> Outcome:
    """The optimum, or the point at which a stopping rule applied."""
    goal = goal_for(problem, stopping.tol)
    unwatched = not (watch.validate or watch.record_params or stopping.min_improvement is not None)
    if unwatched and init is None and stopping.epochs is None:
        outcome = in_one_call(problem, problem.origin(), goal, _SMALL)
        if outcome is not None:
            return outcome
    if init is None and not (unwatched and stopping.epochs is None):
        init = problem.origin()  # A sample's steps would go uncounted and unseen.
    with np.errstate(all="ignore"):  # A trial point may overflow; the line search then backs up.
        start = None if init is None else Start(init)
        points = iterates(problem, start, goal)
        exactly = stopping.tol == 0 and stopping.epochs is not None
        return _follow(_without_end(points) if exactly else points, stopping, watch)


def _without_end(points: Iterator[Iterate]) -> Iterator[Iterate]:
    """Where no step helps any more, an epoch stays in place."""
    for last in points:
        yield last
    yield from repeat(last)


def _follow(points: Iterator[Iterate], stopping: Stopping, watch: Watch) -> Outcome:
    most_steps = MOST_STEPS if stopping.epochs is None else stopping.epochs
    plateau = -1 if stopping.min_improvement is None else stopping.min_improvement
    losses: list[float] = []
    disagreements, validations, trail = [], [], []
    best_validation, best_step = math.inf, 0
    status: Status | None = None
    for step, current in enumerate(points):
        losses.append(float(current.at.value))
        disagreements.append(current.at.disagreement)
        if watch.record_params:
            trail.append(current.lifted())
        if watch.report:
            watch.report(step, losses[-1])
        if watch.validate and step:
            validations.append(watch.validate(current.lifted()))
            if validations[-1] < best_validation:
                best_validation, best_step, best = validations[-1], step, current
        if current.converged:
            status = "converged" if step >= most_steps else None
        elif step and 0 <= losses[-2] - losses[-1] <= plateau:
            status = "plateau"
        elif stopping.patience and step - best_step >= stopping.patience:
            status, current = "early_stopped", best
        elif step >= most_steps:
            status = "max_steps"
        if status:
            break

    history = History(
        loss=np.array(losses[:-1]),
        disagreement=None if disagreements[0] is None else np.array(disagreements[: max(1, step)]),
        validation_loss=np.array(validations) if watch.validate else None,
        params=jax.tree.map(lambda *stack: np.stack(stack), *map(unpack, trail)) if trail else None,
    )
    status = status or ("converged" if current.converged else "stalled")
    return Outcome(unpack(current.lifted()), float(current.at.value), status, step, history)


def optimum(problem: Problem, start: Start | None, goal: Goal) -> tuple[Start, bool]:
    """The optimum, as the start for a similar problem, and whether it was reached."""
    outcome = in_one_call(problem, start.point if start else problem.origin(), goal, _SMALL_IF_WARM)
    if outcome is not None:
        return Start(pack(outcome.params)), True
    last = last_of(iterates(problem, start, goal))
    return Start(last.lifted(), last.curvature), last.converged


def gap_at(problem: Problem, point: np.ndarray, tol: float) -> float:
    """How far the objective at `point` is above the optimum, in multiples of `tol`, up to 1,000."""
    value = problem.evaluate(point).value
    allowed, gap = tol * (value + problem.value_floor), 0.0
    with np.errstate(all="ignore"):
        for iterate in iterates(
            problem, Start(problem.centred(point)), Goal(min(tol, TOLERANCE) / 10)
        ):
            # The model's estimate still sees a gap that rounding hides from the difference.
            left = iterate.gap if iterate.gap < math.inf else 0
            if (gap := max(gap, value - iterate.at.value, left)) > 1000 * allowed:
                break
    return min(1000, gap / allowed)
