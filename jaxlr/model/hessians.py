"""Hand-derived second derivatives of the weighted cross-entropy.

A Hessian is a matrix over packed parameters: class by class, each with its intercept last.
"""

import math
from functools import cache
from typing import Any

import numpy as np

from jaxlr.model.namespace import namespace
from jaxlr.model.objective import Batch, batch_logits, link_of, sum_over_rows
from jaxlr.model.params import Array, Params
from jaxlr.model.products import Matrix
from jaxlr.model.softmax_rows import pairs


def pack(params: Params) -> Array:
    """One array: (d + 1,) for sigmoid, (K, d + 1) for softmax."""
    xp = namespace(*params)
    if xp is not np:
        return xp.concatenate([params.coef.T, xp.asarray(params.intercept)[..., None]], axis=-1)
    # NumPy's `concatenate` would keep the transposed layout, which slows all arithmetic with it.
    point = np.empty((*params.coef.shape[1:], len(params.coef) + 1), np.result_type(*params))
    point[..., :-1], point[..., -1] = params.coef.T, params.intercept
    return point


def unpack(point: Array) -> Params:
    """The inverse of `pack`."""
    return Params(coef=point[..., :-1].T, intercept=point[..., -1])


def weighted_grams(X: Matrix, weights: Array) -> Array:
    """Aᵀ · diag(w) · A with A = [X, 1], for each row w of `weights`: (m, d + 1, d + 1)."""
    edge = pack(sum_over_rows(X, weights))
    xp = namespace(edge)
    upper = xp.concatenate([X.grams(weights), edge[:, :-1, None]], 2)
    return xp.concatenate([upper, edge[:, None, :]], 1)


def row_mass(batch: Batch) -> Array:
    """What multiplies a row's curvature: its weight times the sum of its soft labels."""
    return batch.weight * batch.y.sum(1) if batch.y.ndim == 2 else batch.weight


def pair_grams(params: Params, batch: Batch, link: Any = None, columns: Array = None) -> Array:
    """Aᵀ · diag(weight · P_k · P_l) · A for each pair of classes: the Hessian's distinct blocks."""
    z = batch_logits(params, batch.X, batch.offset)
    X = batch.X if columns is None else batch.X.columns(columns)
    return weighted_grams(X, row_mass(batch) * (link or link_of(z)).curvature(z))


@cache
def _pair_places(n_classes: int) -> np.ndarray:
    """Which pair classes k and l are; for k = l, one past the last."""
    first, second = pairs(n_classes)
    places = np.full((n_classes, n_classes), len(first), np.int32)
    places[first, second] = places[second, first] = np.arange(len(first))
    return places


def assemble(grams: Array, softmax: bool) -> Array:
    """The Hessian from its `pair_grams`.

    Block (k, l) is minus that pair's Gram matrix. A diagonal block is the sum of its class's pairs,
    which unlike P − P² does not cancel as P nears 1.
    """
    if not softmax:
        return grams[0]
    xp, (n_pairs, width, _) = namespace(grams), grams.shape
    n_classes = math.isqrt(2 * n_pairs) + 1
    places = _pair_places(n_classes)
    own = xp.concatenate([grams, xp.zeros_like(grams[:1])])[places].sum(1)
    blocks = xp.concatenate([-grams, own])[places + np.diag(np.arange(n_classes))]
    return blocks.transpose(0, 2, 1, 3).reshape(n_classes * width, n_classes * width)


def data_hessian_times(params: Params, vector: Params, batch: Batch, link: Any = None) -> Params:
    """The Hessian times `vector`, without forming the Hessian."""
    z = batch_logits(params, batch.X, batch.offset)
    change = (link or link_of(z)).curvature_times(z, batch_logits(vector, batch.X))
    return sum_over_rows(batch.X, row_mass(batch) * change)
