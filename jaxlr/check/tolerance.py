"""The model's rounding bound for a case of any size, with few compilations."""

from typing import NamedTuple

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxlr.check.matrices import Matrices, stack, unstack
from jaxlr.model.objective import Batch
from jaxlr.model.params import Array
from jaxlr.model.products import Dense
from jaxlr.model.rounding import rounding_bound

# Every small case is padded to this (rows, features, classes), so they share one program.
_PADDED = (64, 8, 24)
_LARGE = 2**14  # Rows. Padding more would cost more than the compilation that it saves.


class Tolerance(NamedTuple):
    """For each entry of a stacked gradient: the rounding bound, and the size of what it sums."""

    bound: Array
    scale: Array


def tolerance(m: Matrices, dtype: DTypeLike, strict: bool) -> Tolerance:
    """The rounding bound of a gradient computed in `dtype`, itself computed in float64."""
    params = unstack(m.theta)
    n, (d, K) = len(m.A), params.coef.shape
    counts = (n, d, K)
    rows, features, classes = counts if n > _LARGE else map(_round_up, counts, _PADDED)
    batch = Batch(
        X=Dense(_pad(m.A[:, :-1], rows, features)),
        y=_pad(m.Y, rows, classes),
        weight=_pad(m.weight[:, 0], rows),
        offset=_pad(m.offset, rows, classes),
    )
    params = params._replace(
        coef=_pad(params.coef, features, classes),
        intercept=_pad(params.intercept, classes, fill=-np.inf),
    )
    l2 = _pad(abs(m.l2[:-1, 0]), features)
    with jax.enable_x64(True):
        padded = rounding_bound(params, batch, l2, strict=strict, dtype=dtype, counts=counts)
    return Tolerance(*(m.own_classes(stack(part)[[*range(d), -1], :K]) for part in padded))


def _round_up(count: int, least: int) -> int:
    while least < count:
        least *= 4
    return least


def _pad(values: Array, *shape: int, fill: float = 0.0) -> Array:
    padded = np.full(shape, fill)
    padded[tuple(map(slice, values.shape))] = values
    return padded
