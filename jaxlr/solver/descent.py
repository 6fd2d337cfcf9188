"""Preconditioned L-BFGS, driven from Python: one pass over the table for each trial point."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxlr.solver import costs
from jaxlr.solver.curvature import Curvature, FullHessian
from jaxlr.solver.lbfgs import secant
from jaxlr.solver.linear import Operator
from jaxlr.solver.problem import Penalty, Problem
from jaxlr.solver.schedule import Option, Schedule, measure_curvature, options_for
from jaxlr.solver.step import (
    Direction,
    Preconditioner,
    SolverState,
    line_search,
    newton_cg,
    search_direction,
)
from jaxlr.storage.table import Table

_IDLE_STEPS = 20  # Steps that lower neither the objective nor its predicted decrease.


class Descent(NamedTuple):
    """A point on the way, and the step that is planned from it."""

    state: SolverState
    curvature: Curvature
    direction: Direction
    schedule: Schedule
    gain: float  # By how much a step has lately lowered the logarithm of the predicted decrease.
    cheapest_hessian: Option | None

    @property
    def has_exact_hessian(self) -> bool:
        """Whether `curvature` is the Hessian of all rows at this very point."""
        current = self.schedule.current
        return current is not None and current.is_exact and not self.schedule.steps_since


def preconditioner(curvature: Curvature, penalty: Penalty) -> Preconditioner:
    """The curvature with the penalty, factored once for as long as the face stays the same."""
    factored: dict[bytes, Operator] = {}

    def inverse(face: np.ndarray) -> Operator:
        if (key := b"" if penalty.l1 is None else face.tobytes()) not in factored:
            factored.clear()
            factored[key] = curvature.inverse(penalty, face)
        return factored[key]

    if not isinstance(curvature, FullHessian):
        return Preconditioner(inverse)
    return Preconditioner(inverse, lambda v: curvature.times(v) + penalty.l2 * v)


def newton_step(
    problem: Problem, state: SolverState, curvature: Curvature, max_iterations: int
) -> tuple[SolverState, Direction, bool]:
    """A step by conjugate gradients; or by `curvature` alone, if rounding has led those astray."""
    models = (
        newton_cg(problem, state.point, curvature, max_iterations),
        preconditioner(curvature, problem.penalty),
    )
    for model in models:
        direction = search_direction(problem, state, model)
        moved, accepted = line_search(problem, state, direction)
        if accepted or moved.at.value < state.at.value:
            break
    return moved, direction, accepted


def descend(
    problem: Problem,
    state: SolverState,
    tol: float,
    sample: Table | None = None,
    curvature: Curvature | None = None,
    plain: bool = True,
) -> Iterator[Descent]:
    """Yields the start and then each step, until none helps. `tol` tells what is worth buying.

    If the objective is not the `plain` loss and penalty, secants must learn what the Hessian lacks.
    """
    penalty, memory = problem.penalty, costs.secant_memory(problem)
    schedule, options = (
        Schedule(costs.step_cost(problem)),
        options_for(problem, state, sample),
    )
    model = curvature and preconditioner(curvature, penalty)
    decreases: list[float] = []
    lowest, least, idle, accepted = state.at.value, math.inf, 0, True
    while True:
        best, direction = schedule.best(options), None
        if model and accepted and not _misses_columns(curvature, penalty, state):
            direction = search_direction(problem, state, model)
            recent, target = [*decreases[-5:], direction.decrease], tol * abs(state.at.value)
            if decreases and schedule.is_due(best, recent, target):
                direction = None
        if direction is None:
            curvature, schedule = (
                measure_curvature(best, problem, state.point),
                schedule.measured(best),
            )
            model = preconditioner(curvature, penalty)
            if (plain and best.form is FullHessian) or not accepted:  # Secants would spoil it.
                state = state._replace(secants=())
            direction = search_direction(problem, state, model)
        assert curvature is not None
        decreases.append(direction.decrease)
        yield Descent(
            state, curvature, direction, schedule, schedule.gain(decreases), _cheapest(options)
        )

        moved, accepted = line_search(problem, state, direction)
        idle = 0 if moved.at.value < lowest or direction.decrease < least else idle + 1
        if idle > _IDLE_STEPS or not (accepted or schedule.steps_since or not schedule.current):
            return
        pair = secant(moved.point - state.point, moved.at.gradient - state.at.gradient)
        state = moved._replace(secants=(*state.secants, *pair)[-memory:])
        lowest, least = min(lowest, state.at.value), min(least, direction.decrease)
        schedule = schedule.stepped()
        if penalty.l1 is not None:  # The working set changes.
            options = options_for(problem, state, sample)


def _cheapest(options: list[Option]) -> Option | None:
    return next((option for option in reversed(options) if option.form is FullHessian), None)


def _misses_columns(curvature: Curvature | None, penalty: Penalty, state: SolverState) -> bool:
    """Whether a coefficient outside the working set wants to move."""
    if not isinstance(curvature, FullHessian) or curvature.columns is None:
        return False
    slopes = penalty.pseudo_gradient(state.point, state.at.gradient)
    return bool(np.delete(slopes, curvature.columns, -1).any())


def ridge_bound(problem: Problem, state: SolverState) -> float:
    """‖g‖² / 2 l2: about the gap that a proof gives whose step is in the intercepts alone."""
    penalty = problem.penalty
    if penalty.free[:-1][penalty.l2[:-1] == 0].any():
        return math.inf
    slopes = penalty.pseudo_gradient(state.point, state.at.gradient)
    return (slopes**2 / np.where(penalty.l2 > 0, 2 * penalty.l2, math.inf)).sum()
