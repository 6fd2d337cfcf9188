"""Smaller problems that stand in for a large one: fewer rows, or fewer columns."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
import scipy.linalg

from jaxlr.model.products import Dense, Matrix, Scaling
from jaxlr.model.sparse import HostSparse
from jaxlr.solver.descent import Goal, Iterate, Start, descend
from jaxlr.solver.planning import Plan, draw_sample, step_cost
from jaxlr.solver.problem import Penalty, Problem
from jaxlr.storage.memory import HostTable, in_memory
from jaxlr.storage.table import Table

_FIRST_COLUMNS = 64  # The size of the first working set.


def iterates(problem: Problem, start: Start | None, goal: Goal) -> Iterator[Iterate]:
    """The default solver's points, by the route that suits the problem's shape."""
    table, penalty = problem.table, problem.penalty
    if problem.is_plain and isinstance(table, HostTable):
        (n, d), X = table.batch.X.shape, table.batch.X
        if penalty.l1.any() and d > 4 * _FIRST_COLUMNS and isinstance(X, Dense | HostSparse):
            return _on_working_sets(problem, table, start or Start(problem.origin()), goal)
        alike = len(set(penalty.unpenalised[:-1])) == 1 and not penalty.l1.any()
        if isinstance(X, Dense) and d > 1.5 * n and alike:
            return _in_row_space(problem, table, start or Start(problem.origin()), goal)
    return descend(problem, start or warm_start(problem), goal)


def warm_start(problem: Problem) -> Start:
    """On a tall table: a sample's optimum, as closely as the sample's own noise deserves."""
    sample = draw_sample(problem) if problem.is_plain else None
    if sample is None:
        return Start(problem.origin())
    share, (l2, l1, free) = sample.n_rows / problem.table.n_rows, problem.penalty
    small = problem._replace(
        table=sample,
        penalty=Penalty(share * l2, share * l1, free),
        class_totals=share * problem.class_totals,
    )
    noise = 0.1 * math.prod(problem.shape) * problem.class_totals.sum() / problem.table.n_rows
    for iterate in islice(descend(small, Start(problem.origin()), Goal(1e-6)), 40):
        if iterate.gap < noise:
            break
    return Start(iterate.point, plan=Plan.of(problem, sample))


def _with_columns(problem: Problem, table: HostTable, X: Matrix, scaling: Scaling) -> Table:
    return in_memory(table.batch._replace(X=X), len(problem.class_totals), scaling)


def _in_row_space(
    problem: Problem, table: HostTable, start: Start, goal: Goal
) -> Iterator[Iterate]:
    """With d ≫ n, the optimum lies in the span of the rows, where it has n coordinates."""
    (n, d), (l2, _, free) = table.batch.X.shape, problem.penalty
    worth = int(0.02 * n * n * (d + 4 * n) / step_cost(problem))  # The rotation's cost, in steps.
    if worth > 50:
        for count, iterate in enumerate(descend(problem, start, goal)):
            if count >= worth and not iterate.converged:
                start = Start(iterate.point)
                break
            yield iterate
        else:
            return

    assert table.scaling is not None
    roots = np.sqrt(np.where(l2 > 0, l2, 1)[:-1])  # In these units the penalty is the same for all.
    X = table.batch.X.scaled(table.scaling._replace(scale=table.scaling.scale / roots))
    assert isinstance(X, Dense)
    rows = X.values
    basis = (_by_cholesky(rows) if l2.any() else None) or _by_householder(rows)
    sizes = abs(basis.rows).max(0)
    sizes, real = np.where(sizes > 0, sizes, 1), sizes > 0
    ridge = np.append(l2.any() / sizes**2, 0)
    penalty = Penalty(ridge, np.zeros(n + 1), np.append(real, free[-1]))
    reduced = _with_columns(problem, table, Dense(basis.rows), Scaling(np.zeros(n), 1 / sizes))
    coordinates = start.point[..., :-1] * roots @ basis.spanning.T @ basis.mixing.T * sizes * real
    first = np.append(coordinates, start.point[..., -1:], -1)

    def lift(point: np.ndarray) -> np.ndarray:
        coef = point[..., :-1] / sizes @ basis.mixing @ basis.spanning / roots
        return np.append(coef, point[..., -1:], -1)

    for iterate in descend(problem._replace(table=reduced, penalty=penalty), Start(first), goal):
        yield iterate._replace(curvature=None, lift=lift)


class _Basis(NamedTuple):
    """Orthonormal directions `mixing · spanning`, (n, d), and the rows in terms of them."""

    rows: np.ndarray
    mixing: np.ndarray
    spanning: np.ndarray


def _by_cholesky(rows: np.ndarray) -> _Basis | None:
    """Ten times faster than Householder's, but it squares the condition number, so may be None."""
    products = rows @ rows.T
    largest = products.diagonal().max()
    factor, failed = scipy.linalg.lapack.dpotrf(
        products + 1e-14 * largest * np.eye(len(rows)), True
    )
    if failed or not 1 + factor.diagonal().min() ** 2 > 1e-6 * largest:
        return None
    return _Basis(factor, scipy.linalg.lapack.dtrtri(factor, True)[0], rows)


def _by_householder(rows: np.ndarray) -> _Basis:
    reach = abs(rows).max(0)
    order = np.argsort(-reach)  # Large columns first, or they would swamp the small.
    directions, triangle = scipy.linalg.qr(rows.T[order], mode="economic", check_finite=False)
    real = abs(triangle).max(1) > 1e-11 * reach[order[: len(rows)]]  # The rest is only rounding.
    return _Basis(triangle.T * real, np.eye(len(rows)), directions[np.argsort(order)].T)


def _on_working_sets(
    problem: Problem, table: HostTable, start: Start, goal: Goal
) -> Iterator[Iterate]:
    """L1 keeps most columns at 0. Solve for the likely ones, and add any that then want to move."""
    X, scaling, l1 = table.batch.X, table.scaling, problem.penalty.l1[:-1]
    assert isinstance(X, Dense | HostSparse) and scaling is not None
    point, size, solved = start.point, _FIRST_COLUMNS, np.zeros(len(l1), bool)
    at, last, final = problem.evaluate(point), None, False
    yield Iterate(point, at, math.inf, False, None)
    while True:
        used = np.atleast_2d(point)[:, :-1].any(0) | (l1 == 0)
        pull = np.where(used, np.inf, abs(np.atleast_2d(at.gradient)[:, :-1]).max(0) / (l1 + used))
        complete = not (pull[~solved] > 1).any()
        if last is not None and complete and final:
            yield last
            return
        while size < min(1.5 * used.sum(), (pull > 1).sum()):
            size *= 2
        columns, final = np.sort(np.argsort(-pull)[:size]), (pull > 1).sum() <= size
        solved, entries = np.isin(np.arange(len(l1)), columns), np.append(columns, len(l1))
        units = Scaling(*(None if values is None else values[columns] for values in scaling))
        part = problem._replace(
            table=_with_columns(problem, table, X.columns(columns), units),
            penalty=problem.penalty.take(entries),
        )
        steps = descend(
            part, Start(point[..., entries]), goal if final else Goal(1e-4, confirm=False)
        )
        for count, iterate in enumerate(steps):
            if count and last is not None:
                yield last._replace(converged=False)
            point = np.zeros_like(point)
            point[..., entries] = iterate.point
            last = iterate._replace(point=point, curvature=None)
        at = problem.evaluate(point)
