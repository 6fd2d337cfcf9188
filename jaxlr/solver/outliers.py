"""Values millions of times beyond the rest of their column, and the gap that they can hide.

Such a row supplies nearly all of its column's curvature. Newton's method then creeps down that
row's exponential tail, with a tiny estimated gap, until the other rows show through. Working units
ignore such values, so they show as a diagonal entry of the Hessian far above the intercept's.
"""

import numpy as np

from jaxlr.model.params import Array

_FAR = 1e3  # The most by which usual rows put a column's curvature above the intercept's.
_OUTLYING = 30  # A value this many times the usual one does not set its column's scale.


def centre_and_reach(rows: Array) -> tuple[Array, Array]:
    """Working units for each column, from a few rows, that an outlier among them cannot spoil.

    The centre is a median, so it is exact for a constant column.
    """
    xp = rows.__array_namespace__()
    few = xp.sort(rows[:: 1 + len(rows) // 32], axis=0)
    centre, trim = few[len(few) // 2], (len(few) + 4) // 8
    reach = xp.maximum(rows.max(0) - centre, centre - rows.min(0)) / 2
    usual = few[-1 - trim] - few[trim]
    if not (isinstance(usual, np.ndarray) and usual.all()):
        differs = rows != centre
        nearest = xp.where(differs, abs(rows - centre), 2 * reach).min(0)
        usual = xp.where(usual > 0, usual, usual_size(nearest, differs.sum(0), _OUTLYING))
    return centre, xp.where(reach > _OUTLYING * usual, usual, reach)


def usual_size(smallest: Array, count: Array, unknown: Array | float) -> Array:
    """For a column that is mostly 0, from the smallest of its other values and their number."""
    return smallest.__array_namespace__().where(count > 2, smallest * count, unknown)


def doubt(diagonal: Array, earlier: Array | float, l2: Array, coarse: bool = False) -> Array:
    """The factor by which outliers may hide the gap, from the Hessian's packed diagonal.

    It is infinite while their curvature is falling from the `earlier` one. Once that has settled,
    it hides what rounding loses beside it; or all of it, if the curvature is too `coarse` to tell
    which directions the outliers hold still. It is 1 only where there are none.
    """
    xp, info = diagonal.__array_namespace__(), np.finfo(diagonal.dtype)
    excess = diagonal / (_FAR * (diagonal[..., -1:] + l2) + float(info.tiny))
    falling = ((excess > 1) & (diagonal < 0.9 * earlier)).any()
    lost = 1.0 if coarse else 500 * _FAR * float(info.eps)
    count = (excess > 1).sum()  # One entry alone loses nothing, as scaling puts it right.
    settled = xp.maximum(1 + (count > 0), (count > 1) * lost * excess.max())
    return xp.where(falling, xp.inf, settled)
