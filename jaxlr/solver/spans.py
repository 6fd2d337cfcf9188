"""Null spaces: the combinations of terms that the rows do not determine."""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from jaxlr.limits import MAX_HESSIAN_ROWS
from jaxlr.model.objective import Batch
from jaxlr.model.params import Array
from jaxlr.solver import costs
from jaxlr.solver.curvature import FullHessian, Jacobi
from jaxlr.solver.margins import column_scale, generic_vector, project_on_null_space
from jaxlr.solver.problem import Problem
from jaxlr.solver.separation import unweighted
from jaxlr.storage.table import MappedTable

INVOLVED = 1e-5  # The least share of a unit direction that counts as taking part in it.


class NullSpace(NamedTuple):
    """Of a Hessian in the contrasts with class 0, whose entries go class by class."""

    columns: np.ndarray  # Which columns of [X, 1] take part.
    basis: Array  # Orthonormal, in scaled units; None if it is too large to find.
    scale: np.ndarray  # Takes those units to a point's.

    def determines(self, contrasts: np.ndarray) -> np.ndarray:
        """Which rows c give a cᵀθ that no null direction changes."""
        scaled = contrasts * self.scale
        along = np.linalg.norm(scaled @ self.basis, axis=-1)
        return along <= INVOLVED * np.linalg.norm(scaled, axis=-1)

    def redundant(self, width: int) -> np.ndarray:
        """Entries that can be held at 0 to leave no null space. Intercepts are the last choice."""
        preference = np.where(np.arange(len(self.basis)) % width == width - 1, INVOLVED, 1)
        pivots = scipy.linalg.qr(self.basis.T * preference, mode="r", pivoting=True)[1]
        return np.isin(np.arange(len(self.basis)), pivots[: self.basis.shape[1]])


def contrast_part(hessian: np.ndarray, point: np.ndarray) -> np.ndarray:
    """The Hessian with class 0 held still."""
    first = point.shape[-1] if point.ndim == 2 else 0
    return hessian[first:, first:]


def null_space(problem: Problem) -> NullSpace | None:
    """The directions in the unpenalised entries that move no margin, if there are any.

    A matrix loses light rows beside heavy ones, so the rows themselves say which columns take part.
    """
    problem, zero = unweighted(problem), np.zeros(problem.shape)
    face, jacobi = np.broadcast_to(problem.penalty.free, zero.shape), Jacobi.measure(problem, zero)
    hessian = FullHessian.measure(problem, zero) if zero.size <= MAX_HESSIAN_ROWS else None
    scale = column_scale(jacobi.squares)
    vector = generic_vector(scale, face)
    found = project_on_null_space(
        problem, zero, hessian or jacobi, face, vector, scale, 0.0, costs.MAX_ITERATIONS
    )
    columns = np.atleast_2d(abs(found.null)).sum(0) > 0
    if not (found.is_null and columns.any()):
        return None
    if hessian is None:
        return NullSpace(columns, None, scale)
    matrix = contrast_part(hessian.matrix, zero)
    units, part = (
        np.resize(1 / np.where(scale > 0, scale, 1), len(matrix)),
        np.resize(columns, len(matrix)),
    )
    values, vectors = np.linalg.eigh((matrix * units * units[:, None])[part][:, part])
    is_zero = values <= np.finfo(float).eps * (256 + 16 * len(values))
    basis = np.zeros((len(matrix), is_zero.sum()))
    basis[part] = vectors[:, is_zero]
    return NullSpace(columns, basis, units)


def dependent_columns(problem: Problem) -> NullSpace | None:
    """The null space of the unpenalised columns of [X, 1], over the rows that carry weight."""
    if not problem.penalty.unpenalised[:-1].any():
        return None
    return null_space(Problem(MappedTable(problem.table, _unlabelled), problem.penalty, np.ones(2)))


def _unlabelled(batch: Batch) -> Batch:
    return Batch(batch.X, 0 * batch.weight, batch.weight)


def least_norm(problem: Problem, point: np.ndarray, dependent: NullSpace) -> np.ndarray:
    """The equally good point that dependent columns share most evenly, in standardised units."""
    if dependent.basis is None:
        return point
    rows = unweighted(Problem(MappedTable(problem.table, _unlabelled), problem.penalty, np.ones(2)))
    sums, squares = Jacobi.measure(rows, np.zeros(point.shape[-1]))
    spread = np.maximum(squares - problem.penalty.free[-1] * sums**2 / sums[-1], 0) ** 0.5
    # A constant column leaves its part to the intercept.
    spread[:-1] = np.where(spread * dependent.scale > INVOLVED, spread, 1 / dependent.scale)[:-1]
    null = dependent.basis * dependent.scale[:, None]
    return point - (null @ np.linalg.lstsq(null * spread[:, None], (point * spread).T)[0]).T
