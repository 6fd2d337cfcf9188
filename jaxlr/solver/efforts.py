"""Which proof to attempt, and when. A poor choice costs time, and cannot change a verdict."""

import math

import numpy as np

from jaxlr.solver import costs
from jaxlr.solver.certificate import Effort
from jaxlr.solver.curvature import FullHessian, Jacobi
from jaxlr.solver.descent import Descent, ridge_bound
from jaxlr.solver.problem import Problem
from jaxlr.solver.schedule import Schedule, measure, options_for
from jaxlr.solver.step import SolverState
from jaxlr.solver.verdict import Goal
from jaxlr.storage.table import Table


def cheap_effort(problem: Problem, descent: Descent, goal: Goal) -> Effort | None:
    """A proof that is likely to hold here, and costs a few passes at most."""
    state, option = descent.state, descent.cheapest_hessian
    allowed = goal.tol * state.at.value
    if descent.has_exact_hessian:
        return Effort(descent.curvature)
    cost = math.inf if option is None else option.cost / descent.schedule.step_cost
    sample = option and option.sample
    # The exact Hessian also gives a last Newton step, which is worth having where it is free.
    is_free = option and not sample and (cost < 1 or (goal.settle and option.cost < costs.FREE))
    if not is_free and ridge_bound(problem, state) < 0.8 * allowed:
        rows = _few_rows(problem, sample or problem.table)
        part = problem._replace(table=rows or problem.table)
        return Effort(Jacobi.measure(part, state.point), rows, with_ridge=False, max_iterations=100)
    if (
        option
        and (is_free or cost < costs.CHEAP_PROOF)
        and _shortfall(problem, descent, allowed) < 1
    ):
        part = problem._replace(table=sample or problem.table)
        return Effort(FullHessian.measure(part, state.point, option.columns), sample)
    return None


def _few_rows(problem: Problem, rows: Table) -> Table | None:
    share = costs.share_for_intercepts(problem)
    return rows.sample(share * problem.table.n_rows / rows.n_rows) if share < 1 else None


def _shortfall(problem: Problem, descent: Descent, allowed: float) -> float:
    """The likely bound from the cheapest Hessian over that allowed. A sample's is looser."""
    rows = descent.cheapest_hessian and descent.cheapest_hessian.sample
    looseness = problem.table.n_rows / rows.n_rows if rows else 1
    return 1.5 * looseness * descent.direction.decrease / allowed


def is_time_for_newton(problem: Problem, descent: Descent, allowed: float) -> bool:
    """Whether a thorough proof costs less than the steps that a cheap one still needs."""
    schedule, by_ridge = descent.schedule, ridge_bound(problem, descent.state) / allowed
    by_sample = _shortfall(problem, descent, allowed)
    shortfall = min(by_ridge, by_sample) if by_sample >= 1 else by_ridge
    steps = math.log(max(1, shortfall)) / max(descent.gain, 1 / (1 + schedule.steps))
    price = costs.hessian_cost(problem) / schedule.step_cost
    return steps >= price or descent.direction.decrease < np.finfo(float).eps * allowed


def thorough_effort(problem: Problem, state: SolverState, schedule: Schedule) -> Effort:
    """Conjugate gradients over all rows, with the best preconditioner that their passes pay for."""
    iterations = min(costs.MAX_ITERATIONS, 200 + 4 * schedule.steps)
    options = options_for(problem, state, None)
    budget = max(100 * costs.FREE, iterations * schedule.step_cost)
    option = next((option for option in options if option.cost < budget), options[-1])
    curvature = measure(option, problem, state.point)
    return Effort(curvature, max_iterations=50 if option.is_exact else iterations)
