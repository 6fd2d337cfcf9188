"""The range and null space of a Gram matrix: which combinations of terms the rows determine."""

from typing import NamedTuple

import numpy as np

from jaxlr.model.hessians import weighted_grams
from jaxlr.model.objective import Batch
from jaxlr.model.params import Array
from jaxlr.solver.problem import Problem
from jaxlr.storage.table import Table

EPS = float(np.finfo(float).eps)
INVOLVED = 1e-5  # The least share of a unit direction that counts as taking part in it.


class Span(NamedTuple):
    """A positive semidefinite matrix, split after scaling it to a unit diagonal."""

    range: np.ndarray  # Columns B with Bᵀ M B = I.
    null: np.ndarray  # Orthonormal columns, in the scaled units.
    scale: np.ndarray  # Takes those columns to the matrix's own units.

    @property
    def involved(self) -> np.ndarray:
        """Which entries take part in the null space."""
        return np.linalg.norm(self.null, axis=1) > INVOLVED

    def determines(self, contrasts: np.ndarray) -> np.ndarray:
        """Which rows c give a cᵀθ that no direction in the null space changes."""
        scaled = contrasts * self.scale
        return np.linalg.norm(scaled @ self.null, axis=-1) <= INVOLVED * np.linalg.norm(
            scaled, axis=-1
        )


def split(matrix: np.ndarray, free: np.ndarray, smallest: float | None = None) -> Span:
    """Splits the `free` part of a matrix. By default, an eigenvalue is 0 within rounding."""
    diagonal = matrix.diagonal()
    scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))
    values, part = np.linalg.eigh((matrix * scale * scale[:, None])[np.ix_(free, free)])
    vectors = np.zeros((len(free), len(values)))
    vectors[free] = part
    kept = values > (smallest or EPS * (256 + 16 * len(values)))
    return Span(scale[:, None] * vectors[:, kept] / np.sqrt(values[kept]), vectors[:, ~kept], scale)


def _gram(batch: Batch) -> Array:
    return weighted_grams(batch.X, (batch.weight > 0)[None] * 1.0)[0]


def column_span(table: Table, free: np.ndarray) -> Span:
    """The span of the `free` columns of [X, 1], over the rows that carry weight."""
    return split(table.total(_gram), free)


def least_norm(problem: Problem, point: np.ndarray, loss: float, dependent: Span) -> np.ndarray:
    """The equally good point that dependent columns share most evenly, in standardised units."""
    null, scale = dependent.null, dependent.scale
    even = point - point / scale @ null @ null.T * scale
    return even if problem.evaluate(even).value <= loss + 1e-12 * abs(loss) else point
