"""The units that training works in, and the way back to the user's."""

from typing import Any, NamedTuple

import numpy as np

from jaxlr.data.arrays import is_sparse
from jaxlr.data.schema import Schema
from jaxlr.model.hessians import pack
from jaxlr.model.objective import Batch, link_of
from jaxlr.model.params import Array, Params, class_shape
from jaxlr.model.products import Matrix, Scaling, einsum
from jaxlr.solver.outliers import centre_and_reach, usual_size
from jaxlr.storage.table import Table, numeric_part


def rough_scaling(glimpse: Matrix, medians: np.ndarray | None) -> Scaling:
    """A centre and a scale from a few rows. Any near the truth keep the arithmetic accurate."""
    rows = numeric_part(glimpse)
    if is_sparse(rows):
        # A column that is mostly 0 has a mean within its deviation, so it needs no centring.
        counts = np.bincount(rows.indices, minlength=rows.shape[1])
        full = np.flatnonzero(counts > rows.shape[0] / 2)
        centre, reach = np.zeros(rows.shape[1]), _sparse_reach(rows)
        reach[(reach > 1e-4) & (reach < 1e4)] = 1  # Near enough, and then X needs no scaled copy.
        centre[full], reach[full] = centre_and_reach(rows[:, full].toarray().astype(float))
    else:
        rows = np.asarray(rows, float)
        rows = rows if medians is None else np.where(np.isnan(rows), medians, rows)
        centre, reach = centre_and_reach(rows)
    return Scaling(centre, 1 / np.where(reach > 1e-300, reach, 1), medians)


def _sparse_reach(rows: Any) -> np.ndarray:
    """A column with too few entries to tell is taken to be like the table's median entry."""
    sizes, columns = abs(rows.data[rows.data != 0].astype(float)), rows.indices[rows.data != 0]
    smallest, count = np.full(rows.shape[1], 1e300), np.bincount(columns, minlength=rows.shape[1])
    np.minimum.at(smallest, columns, sizes)
    return usual_size(smallest, count, np.median(sizes) if len(sizes) > 2 else 1.0)


def uncentred(scaling: Scaling) -> Scaling:
    """For a model with no intercept to absorb a shift."""
    reach = np.maximum(1 / scaling.scale, abs(scaling.centre))
    return Scaling(np.zeros_like(reach), 1 / reach, scaling.fill)


def _targets(batch: Batch, n_classes: int) -> Array:
    """The labels as one probability a class, (K, n), where there are no logits at hand."""
    z = np.broadcast_to(0.0, (*class_shape(n_classes), len(batch.y)))
    return link_of(z).targets(z, batch.y.T)


def per_class(factors: Array, batch: Batch) -> Array:
    """Each row's weight times the factor of its class."""
    return batch.weight * einsum("k,kn->n", factors, _targets(batch, len(factors)))


def _sums(undo: Array, batch: Batch) -> tuple[Array, ...]:
    totals = einsum("kn,n->k", _targets(batch, len(undo)), batch.weight)
    weight, squares = per_class(undo, batch), batch.X.entrywise(lambda x: x * x)
    return totals, weight.sum(), batch.X.transposed_times(weight), squares.transposed_times(weight)


class Moments(NamedTuple):
    """Weighted statistics of each stored term, in the user's units."""

    class_totals: np.ndarray
    means: np.ndarray
    deviations: np.ndarray  # Of the numeric columns; 1 for a constant one.


def moments(table: Table, scaling: Scaling, class_factors: np.ndarray) -> Moments:
    """One pass. Class weights shape the loss and not the columns, so they are taken out again."""
    undo = 1 / np.where(class_factors > 0, class_factors, 1)
    totals, weight, sums, squares = table.scaled(scaling).total(_sums, undo)
    means, d = sums / weight, len(scaling.scale)
    variances = squares[:d] / weight - means[:d] ** 2
    varies = variances > 1e-13 * squares[:d] / weight
    means[:d] = scaling.centre + means[:d] / scaling.scale
    return Moments(totals, means, np.where(varies, np.sqrt(abs(variances)) / scaling.scale, 1))


class Units(NamedTuple):
    """Converts between a packed point for a scaled table and the user's `Params`."""

    scaling: Scaling
    schema: Schema

    def to_user(self, params: Params, dtype: type = np.float64) -> Params:
        """Also for a stack of parameters, given with the stack's axis last."""
        (centre, scale, _), d = self.scaling, len(self.scaling.scale)
        coef = np.array(params.coef, float)
        coef[:d] = (coef[:d].T * scale).T
        coef = coef.astype(dtype)  # First, so that the intercept makes up for this rounding.
        intercept = params.intercept - (coef[:d].T @ centre).T
        return Params(coef[self.schema.order], np.asarray(intercept, dtype))

    def stack_to_user(self, stack: Params, dtype: type = np.float64) -> Params:
        """`to_user` for parameters stacked along a first axis."""
        params = self.to_user(Params(*(np.moveaxis(values, 0, -1) for values in stack)), dtype)
        return Params(*(np.moveaxis(values, -1, 0) for values in params))

    def from_user(self, params: Params) -> np.ndarray:
        """The packed point that gives the same logits."""
        (centre, scale, _), d = self.scaling, len(self.scaling.scale)
        coef = np.array(self.schema.stored(params.coef), float)
        intercept = params.intercept + centre @ coef[:d]
        coef[:d] = (coef[:d].T / scale).T
        return pack(Params(coef, intercept))


def with_centred_intercepts(params: Params, stacked: bool = False) -> Params:
    """L1 leaves softmax slopes uncentred, so undoing the columns' centring shifts intercepts."""
    if params.intercept.ndim == stacked:
        return params
    return params._replace(intercept=params.intercept - params.intercept.mean(-1, keepdims=True))
