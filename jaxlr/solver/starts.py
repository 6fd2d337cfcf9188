"""Good starting points, from smaller problems. The solver proper goes on from them, and proves."""

import math
from itertools import islice

import numpy as np
from scipy.linalg import solve_triangular

from jaxlr.model.products import Dense
from jaxlr.solver.descent import descend, ridge_bound
from jaxlr.solver.linear import cholesky_factor
from jaxlr.solver.problem import Penalty, Problem
from jaxlr.solver.schedule import share_of
from jaxlr.solver.step import SolverState
from jaxlr.storage.memory import HostTable
from jaxlr.storage.table import Table


def from_sample(problem: Problem, sample: Table) -> np.ndarray:
    """For a tall table: a sample's optimum, as closely as the sample's own noise deserves."""
    share, origin = share_of(problem, sample), problem.origin()
    small = Problem(sample, problem.penalty.times(share), share * problem.class_totals)
    noise = 0.1 * origin.size * problem.class_totals.sum() / problem.table.n_rows
    for descent in islice(descend(small, SolverState(origin, small.evaluate(origin)), 1e-6), 40):
        if descent.direction.decrease < noise:
            break
    return descent.state.point


def from_row_space(problem: Problem, start: np.ndarray, tol: float) -> np.ndarray:
    """For a wide table with ridge: the optimum, found within the span of the n rows."""
    batch, (l2, _, free) = problem.table.whole(), problem.penalty
    n, roots = len(batch.y), np.sqrt(l2[:-1] / l2[:-1].min())  # In these units, one ridge for all.
    rows = batch.X.values if roots.max() == 1 else batch.X.values / roots
    factor = cholesky_factor(rows @ rows.T)  # The rows, in an orthonormal basis of their span.
    table = HostTable(batch._replace(X=Dense(factor)), len(problem.class_totals))
    penalty = Penalty(
        np.append(np.full(n, l2[:-1].min()), 0), None, np.append([True] * n, free[-1])
    )
    small = Problem(table, penalty, problem.class_totals)
    point = np.append(np.zeros((*start.shape[:-1], n)), start[..., -1:], -1)
    if start[..., :-1].any():
        point[..., :-1] = solve_triangular(factor, rows @ (start[..., :-1] * roots).T, lower=True).T
    for state, _, direction, *_ in islice(
        descend(small, SolverState(point, small.evaluate(point)), tol**2), 2000
    ):
        if max(ridge_bound(small, state), direction.decrease) < tol * state.at.value:
            break
    mixture = solve_triangular(factor, state.point[..., :-1].T, lower=True, trans="T")
    lifted = np.append(mixture.T @ rows / roots, state.point[..., -1:], -1)
    return lifted if math.isfinite(lifted.sum()) else start
