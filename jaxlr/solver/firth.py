"""Firth's bias reduction for two classes: the loss less half the log-determinant of its Hessian."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from jaxlr.model import sigmoid_rows
from jaxlr.model.hessians import pack, unpack
from jaxlr.model.objective import Batch, batch_logits, sum_over_rows
from jaxlr.model.params import Array
from jaxlr.solver.curvature import FullHessian, gram_block
from jaxlr.solver.descent import descend
from jaxlr.solver.optimum import MAX_STEPS
from jaxlr.solver.problem import Evaluation, Problem, loss_and_gradient
from jaxlr.solver.spans import NullSpace
from jaxlr.solver.step import SolverState
from jaxlr.solver.verdict import Goal, Iterate
from jaxlr.storage.table import Table


def _adjusted(point: Array, root: Array, batch: Batch) -> Evaluation:
    """The loss, and Xᵀ(P − Y + h (P − ½)) with the leverages h from H⁻¹ = rootᵀ · root."""
    z = batch_logits(unpack(point), batch.X, batch.offset)
    spread = (batch_logits(unpack(root), batch.X) ** 2).sum(0)
    leverage = batch.weight * sigmoid_rows.variance(z) * spread
    plain = loss_and_gradient(point, None, batch)
    pull = pack(sum_over_rows(batch.X, leverage * (sigmoid_rows.probabilities(z) - 0.5)))
    return plain._replace(gradient=plain.gradient + pull)


def with_firth(problem: Problem, scale: np.ndarray, dependent: NullSpace | None) -> Problem:
    """The problem with Firth's penalty. Redundant columns are held at 0.

    `scale` takes each numeric column from the user's units, in which the determinant is reported.
    """
    free = problem.penalty.free
    free = free if dependent is None else free & ~dependent.redundant(len(free))
    units, block = (
        np.log(scale)[free[: len(scale)]].sum(),
        gram_block(problem, len(free), len(free)),
    )

    def measure(table: Table, point: np.ndarray) -> Evaluation:
        factor, failed = dpotrf(
            FullHessian.measure(problem, point).matrix[free][:, free], lower=True
        )
        if failed:
            return Evaluation(np.inf, np.zeros_like(point))
        root = np.zeros((len(factor), len(free)))
        root[:, free] = dtrtri(factor, lower=True)[0]
        at = table.total(_adjusted, point, root, block=block)
        return at._replace(value=at.value - np.log(factor.diagonal()).sum() + units)

    return problem._replace(penalty=problem.penalty._replace(free=free), measure=measure)


def firth_iterates(problem: Problem, goal: Goal, start: np.ndarray | None) -> Iterator[Iterate]:
    """The way to the best of the local optima that several starts lead to.

    The objective is not convex, so there is no proof. A row of high leverage gives it one optimum
    where that row's information counts, and another where the row is saturated.
    """
    starts = [problem.origin() if start is None else start, *_far_starts(problem)]
    best = _run(problem, goal, starts[0], [])
    ends = [best[-1]]
    for point in starts[1:]:
        run = _run(problem, goal, point, ends)
        ends.append(run[-1])
        if run[-1].at.value < best[-1].at.value - 1e-9 * abs(best[-1].at.value):
            best = run
    return iter(best)


def _far_starts(problem: Problem) -> list[np.ndarray]:
    """Points on the way to the plain maximum-likelihood fit, which may lie at infinity."""
    plain, origin = problem._replace(measure=None), problem.origin()
    points = []
    for descent in islice(descend(plain, SolverState(origin, plain.evaluate(origin)), 1e-6), 10):
        points.append(descent.state.point)
        if descent.direction.decrease < 1e-6 * descent.state.at.value:
            break
    return points[:1:-2]


def _run(problem: Problem, goal: Goal, start: np.ndarray, known: list[Iterate]) -> list[Iterate]:
    """Descends until the predicted decrease is negligible, or it is bound for a `known` optimum."""
    size, first = problem.value_without_x(), SolverState(start, problem.evaluate(start))
    aim, run = goal.tol**2 if goal.settle else goal.tol / 4, []
    if not np.isfinite(first.at.value):
        return [Iterate(*first[:2])]
    for state, _, direction, *_ in islice(descend(problem, first, aim, plain=False), MAX_STEPS + 1):
        status = "converged" if direction.decrease < goal.tol / 4 * size else None
        run.append(Iterate(*state[:2], status=status))  # type: ignore[arg-type]
        reach = abs(direction.step).max()
        if direction.decrease < aim * size or any(
            abs(state.point + direction.step - end.point).max() < 0.1 * reach
            and state.at.value >= end.at.value
            for end in known
        ):
            break
    return run
