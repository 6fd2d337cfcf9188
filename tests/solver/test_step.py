"""The line search, on objectives whose minimum along the line is known."""

import numpy as np
import pytest

from jaxlr.solver.problem import Evaluation, Penalty, Problem
from jaxlr.solver.step import Direction, SolverState, line_search


@pytest.mark.parametrize("kink", [1e-5, 1e-7])
def test_a_steep_fall_and_then_a_gentle_rise_is_a_step_near_the_kink(kink):
    def two_lines(table, point):
        slope = np.where(point < kink, -1 / kink, 0.01 / kink)
        # So large an objective that the first trial has the full length.
        return Evaluation(1 / kink + (slope * (point - kink)).sum(), slope)

    problem = Problem(None, Penalty(np.zeros(1), None, np.ones(1, bool)), None, measure=two_lines)
    state = SolverState(np.zeros(1), problem.evaluate(np.zeros(1)))
    with np.errstate(all="ignore"):  # As in a fit.
        moved, accepted = line_search(problem, state, Direction(np.ones(1), -1 / kink))
    assert accepted
    assert kink <= moved.point[0] < 100 * kink
