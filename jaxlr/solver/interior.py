"""The interior-point method, for when rows with huge values stop Newton's method from a proof."""

import math
from collections.abc import Iterator

import numpy as np

from jaxlr.solver.barrier import Barrier
from jaxlr.solver.descent import newton_step
from jaxlr.solver.problem import Problem
from jaxlr.solver.proof_plans import thorough_plan
from jaxlr.solver.schedule import Schedule
from jaxlr.solver.step import SolverState
from jaxlr.solver.verdict import Goal, Iterate, judge

_FIRST_SHARE = 1e-4
_CENTRING_STEPS = 80  # A step multiplies a margin by about ten, and one may need to reach 1e38.
_ATTEMPTS = 4  # Rounding spoils a proof now and then, so each barrier gets a few.


def central_path(
    problem: Problem, point: np.ndarray, goal: Goal, schedule: Schedule
) -> Iterator[Iterate]:
    """Newton's points for ever weaker barriers, down to ones far below the tolerance."""
    barrier = Barrier(_FIRST_SHARE, problem.class_totals.sum() / problem.table.n_rows)
    while True:
        for iterate in _centre(problem, barrier, point, goal, schedule):
            yield iterate
        point, excess = iterate.point, barrier.strength / (goal.tol * iterate.at.value)
        if not excess > 1e-5:
            return
        barrier = barrier._replace(share=barrier.share / np.clip(excess, 4, 30))


def _centre(
    problem: Problem, barrier: Barrier, point: np.ndarray, goal: Goal, schedule: Schedule
) -> Iterator[Iterate]:
    """Newton's points for one barrier. If that is weak enough, the central ones are judged."""
    relaxed = problem._replace(measure=None, barrier=barrier)
    state, attempts = SolverState(point, relaxed.evaluate(point)), 0
    strength = barrier.strength / (len(problem.class_totals) - 1)
    for _ in range(_CENTRING_STEPS):
        plan = thorough_plan(relaxed, state, schedule)
        moved, direction, accepted = newton_step(
            relaxed, state, plan.curvature, plan.max_iterations
        )
        iterate = Iterate(state.point, problem.evaluate(state.point))
        is_centred = direction.decrease < strength / 30
        if is_centred and strength < goal.tol * iterate.at.value:
            iterate, attempts = judge(relaxed, *iterate[:2], goal, plan), attempts + 1
            assert iterate.certificate is not None
            is_spoilt = iterate.certificate.gap == math.inf and attempts < _ATTEMPTS
            is_centred = not (iterate.status or is_spoilt)
        yield iterate
        is_stuck = not (accepted or moved.at.value < state.at.value or attempts)
        if is_centred or is_stuck or (moved.point == state.point).all():
            return
        state = moved
