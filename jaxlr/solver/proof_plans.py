"""Which proof to attempt, and when. A poor choice costs time, and cannot change a verdict."""

import math

import numpy as np

from jaxlr.solver import costs
from jaxlr.solver.certificate import ProofPlan
from jaxlr.solver.curvature import FullHessian, Jacobi
from jaxlr.solver.descent import Descent, ridge_bound
from jaxlr.solver.problem import Problem
from jaxlr.solver.schedule import Schedule, measure_curvature, options_for
from jaxlr.solver.step import SolverState
from jaxlr.solver.verdict import Goal
from jaxlr.storage.table import Table


def cheap_plan(problem: Problem, descent: Descent, goal: Goal) -> ProofPlan | None:
    """A proof that is likely to hold here, and costs less than more steps would."""
    state, option = descent.state, descent.cheapest_hessian
    allowed, sample = goal.tol * state.at.value, option and option.sample
    if descent.has_exact_hessian:
        return ProofPlan(descent.curvature)
    # The exact Hessian also gives a last Newton step, which is worth having where it is free.
    is_free = option and goal.settle and not sample and option.cost < costs.FREE
    if not is_free and ridge_bound(problem, state) < 0.8 * allowed:
        return _in_the_intercepts(problem, state.point, sample or problem.table)
    if option is None or _shortfall(problem, descent, allowed) >= 1:
        return None
    price = costs.proof_cost(problem, option.cost, sample) / descent.schedule.step_cost
    if not (
        is_free
        or price
        < min(costs.CHEAP_PROOF, _steps_for(descent, ridge_bound(problem, state) / allowed))
    ):
        return None
    part = problem._replace(table=sample or problem.table)
    return ProofPlan(FullHessian.measure(part, state.point, option.columns), sample)


def _in_the_intercepts(problem: Problem, point: np.ndarray, table: Table) -> ProofPlan:
    """With a ridge on every column, the step need move nothing else, and a few rows can take it."""
    share = costs.share_for_intercepts(problem)
    rows = table.sample(share * problem.table.n_rows / table.n_rows) if share < 1 else None
    part = problem._replace(table=rows or problem.table)
    if len(problem.class_totals) > costs.CLASS_PAIRS:
        return ProofPlan(Jacobi.measure(part, point), rows, False, max_iterations=100)
    return ProofPlan(FullHessian.measure(part, point, np.array([point.shape[-1] - 1])), rows, False)


def _steps_for(descent: Descent, shortfall: float) -> float:
    """The steps that would shrink a bound by this factor, at the present rate."""
    steps = descent.schedule.steps
    return math.log(max(1, shortfall)) / (max(descent.gain, 1 / steps) if steps else 7)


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
    price = costs.proof_cost(problem, costs.hessian_cost(problem), None) / schedule.step_cost
    return (
        _steps_for(descent, shortfall) >= price
        or descent.direction.decrease < np.finfo(float).eps * allowed
    )


def thorough_plan(problem: Problem, state: SolverState, schedule: Schedule) -> ProofPlan:
    """Conjugate gradients over all rows, with the best preconditioner that their passes pay for."""
    iterations = min(costs.MAX_ITERATIONS, 200 + 4 * schedule.steps)
    options = options_for(problem, state, None)
    budget = max(100 * costs.FREE, iterations * schedule.step_cost)
    option = next((option for option in options if option.cost < budget), options[-1])
    curvature = measure_curvature(option, problem, state.point)
    return ProofPlan(curvature, max_iterations=50 if option.is_exact else iterations)
