"""The units that training works in, and the way back to the user's."""

from typing import NamedTuple

import numpy as np

from jaxlr.data.schema import Schema
from jaxlr.model.hessians import pack
from jaxlr.model.namespace import contract, namespace
from jaxlr.model.objective import Batch, link_of
from jaxlr.model.params import Array, Params, class_shape
from jaxlr.model.products import Scaling
from jaxlr.storage.table import Table

_FAR_FROM_ZERO = 32  # In deviations. Nearer than this, centring would gain under three digits.
_LAST_DIGITS = 8 * np.finfo(float).eps  # Centring would make a signal of a column's own rounding.
_EXTREME = 1e50  # A column this large or small is scaled, so that its squares stay in range.


def _column_sums(batch: Batch) -> tuple[Array, ...]:
    """Over rows with weight: their number, Σ |x|, and of u = 1 / x: Σ u⁰, u, u², |u|, |u|³."""
    xp, rows = namespace(batch.weight), 1.0 * (batch.weight > 0)
    inverses = batch.X.entrywise(lambda x: xp.where(x == 0, 0, 1 / x))
    powers = (
        (lambda u: 1.0 * (u != 0)),
        (lambda u: u),
        (lambda u: u * u),
        abs,
        (lambda u: abs(u) * u * u),
    )
    parts = batch.X.entrywise(abs), *map(inverses.entrywise, powers)
    return rows.sum(), *(part.transposed_times(rows) for part in parts)


def _column_totals(batch: Batch) -> Array:
    return batch.X.transposed_times(1.0 * (batch.weight > 0))


def _spread(batch: Batch) -> tuple[Array, Array]:
    """In the units (x − centre) / centre: the values under half the centre's size, and Σ |x|."""
    parts = batch.X.entrywise(lambda x: 1.0 * (abs(x + 1) < 0.5)), batch.X.entrywise(abs)
    small, sizes = (_column_totals(batch._replace(X=part)) for part in parts)
    return small, sizes


def working_units(table: Table, n_numeric: int, fill: np.ndarray | None) -> Scaling:
    """Units that keep the arithmetic accurate.

    Most tables need no change, and are then read as they lie. A few rows suggest which columns to
    centre, such as timestamps, and all rows confirm that the subtraction loses no digit. Means of
    1 / x find such a cluster even where most of the column is a huge code for missing.
    """
    preview, numeric = table.preview(), slice(n_numeric)
    scaling = Scaling(np.zeros(n_numeric), np.ones(n_numeric), fill)
    count, sizes, used, *inverses = preview.scaled(scaling).total(_column_sums)
    size = sizes[numeric] / np.maximum(used[numeric], 1)
    if (extreme := (size > _EXTREME) | ((size > 1e-300) & (size < 1 / _EXTREME))).any():
        scaling = scaling._replace(scale=np.where(extreme, 2.0 ** -np.frexp(size)[1], 1))
        inverses = preview.scaled(scaling).total(_column_sums)[3:]
    signed, second, first, third = (sums[numeric] for sums in inverses)
    centre, is_tight = signed / second, abs(first * third / second**2 - 1) < _FAR_FROM_ZERO**-2
    far = (
        is_tight
        & (used[numeric] == count)
        & (signed * centre > np.minimum(count - 0.5, 3.5 + 0.03 * count))
    )
    if not far.any():
        return scaling
    centre = np.where(far, centre / scaling.scale, 0)
    # The mean of what is left makes a constant column's centre that very constant.
    left = preview.scaled(Scaling(centre, np.ones(n_numeric), fill)).total(_column_totals)
    centre += np.where(far, left[numeric] / count, 0)
    relative = table.scaled(Scaling(centre, 1 / np.where(far, centre, 1), fill))
    small, spread = (sums[numeric] for sums in relative.total(_spread))
    is_noise = (spread > 0) & (spread < _LAST_DIGITS * table.n_rows)
    return scaling._replace(centre=centre * ((small == 0) & ~is_noise))


def _targets(batch: Batch, n_classes: int) -> Array:
    """The labels as one probability a class, (K, n), where there are no logits at hand."""
    z = namespace(batch.y).broadcast_to(0.0, (*class_shape(n_classes), len(batch.y)))
    return link_of(z).targets(z, batch.y.T)


def per_class(factors: Array, batch: Batch) -> Array:
    """Each row's weight times the factor of its class."""
    return batch.weight * contract(factors, _targets(batch, len(factors)))


def _sums(undo: Array, batch: Batch) -> tuple[Array, ...]:
    totals = contract(_targets(batch, len(undo)), batch.weight)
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
