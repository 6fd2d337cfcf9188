"""Firth's bias reduction for two classes: the loss less half the log-determinant of its Hessian."""

import numpy as np
import scipy.linalg

from jaxlr.model import sigmoid_rows
from jaxlr.model.hessians import pack, unpack
from jaxlr.model.objective import Batch, batch_logits, sum_over_rows
from jaxlr.model.params import Array
from jaxlr.solver.curvature import Exact
from jaxlr.solver.problem import Evaluation, Problem, loss_and_gradient
from jaxlr.solver.spans import Span, column_span
from jaxlr.storage.table import Table


def _adjusted(point: Array, root: Array, batch: Batch) -> Evaluation:
    """The loss, and Xᵀ(P − Y + h (P − ½)) with the leverages h from H⁻¹ = rootᵀ · root."""
    z = batch_logits(unpack(point), batch.X, batch.offset)
    spread = (batch_logits(unpack(root), batch.X) ** 2).sum(0)
    leverage = batch.weight * sigmoid_rows.curvature(z)[0] * spread
    plain = loss_and_gradient(point, batch)
    pull = pack(sum_over_rows(batch.X, leverage * (sigmoid_rows.probabilities(z) - 0.5)))
    return plain._replace(gradient=plain.gradient + pull)


def with_firth(problem: Problem, scale: np.ndarray) -> tuple[Problem, Span]:
    """The problem with Firth's penalty, and its columns' span. Redundant columns are held at 0.

    `scale` takes each column from the user's units, in which the determinant is reported.
    """
    columns = column_span(problem.table, problem.penalty.free)
    free = problem.penalty.free.copy()
    if count := columns.null.shape[1]:
        free[scipy.linalg.qr(columns.null[:-1].T, pivoting=True)[2][:count]] = False
    units = np.log(np.append(scale, 1)[free]).sum()

    def measure(table: Table, point: np.ndarray) -> Evaluation:
        hessian = Exact.measure(table, point).hessian[np.ix_(free, free)]
        factor, failed = scipy.linalg.lapack.dpotrf(hessian, lower=True)
        if failed:
            return Evaluation(np.inf, np.zeros_like(point))
        root = np.zeros((len(factor), len(free)))
        root[:, free] = scipy.linalg.lapack.dtrtri(factor, lower=True)[0]
        at = table.total(_adjusted, point, root)
        return at._replace(value=at.value - np.log(factor.diagonal()).sum() + units)

    return problem._replace(
        penalty=problem.penalty._replace(free=free), measure=measure, firth=True
    ), columns
