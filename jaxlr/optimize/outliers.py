"""Values millions of times beyond the rest of their column, and the gap that they can hide.

Such a row supplies nearly all of its column's curvature. Newton's method then creeps down that
row's exponential tail, with a tiny estimated gap, until the other rows show through. So no gap
counts while a column's curvature is both far too large for its scale and still falling.
"""

from jaxlr.model.params import Array

_FAR = 1e3  # A column's mean square under the curvature; about 1 in working units.
_BLINDING = 1e14  # Beside this, rounding loses how the other rows tell the classes apart.


def centre_and_reach(rows: Array) -> tuple[Array, Array]:
    """Working units for each column, from a few rows, that an outlier among them cannot spoil.

    The centre is a median, so it is exact for a constant column.
    """
    xp = rows.__array_namespace__()
    few = xp.sort(rows[:: 1 + len(rows) // 32], axis=0)
    centre, trim = few[len(few) // 2], (len(few) + 4) // 8
    reach = xp.maximum(rows.max(0) - centre, centre - rows.min(0)) / 2
    usual = few[-1 - trim] - few[trim]
    return centre, xp.where((reach > 30 * usual) & (usual > 0), usual, reach)


def creeps(diagonal: Array, earlier: Array | float) -> Array:
    """Whether the Hessian's packed diagonal shows that, beside the one of an earlier step."""
    usual = diagonal[..., -1:]
    falling = (diagonal > _FAR * usual) & (diagonal < 0.9 * earlier)
    return (falling | ((diagonal.ndim > 1) & (diagonal > _BLINDING * usual))).any()
