"""Hand-derived second derivatives of the weighted cross-entropy.

A Hessian is a matrix over packed parameters: class by class, each with its intercept last.
"""

import math

import jax.numpy as jnp
import numpy as np

from jaxlr.model.objective import Batch, batch_logits, link_of, sum_over_rows
from jaxlr.model.params import Array, Params
from jaxlr.model.products import Matrix


def pack(params: Params) -> Array:
    """One array: (d + 1,) for sigmoid, (K, d + 1) for softmax. NumPy arrays stay NumPy arrays."""
    xp = params.coef.__array_namespace__()
    return xp.concatenate([params.coef.T, xp.asarray(params.intercept)[..., None]], axis=-1)


def unpack(point: Array) -> Params:
    """The inverse of `pack`."""
    return Params(coef=point[..., :-1].T, intercept=point[..., -1])


def weighted_grams(X: Matrix, weights: Array) -> Array:
    """Aᵀ · diag(w) · A with A = [X, 1], for each row w of `weights`: (m, d + 1, d + 1)."""
    edge = pack(sum_over_rows(X, weights))
    return jnp.block([[X.grams(weights), edge[:, :-1, None]], [edge[:, None, :]]])


def row_mass(batch: Batch) -> Array:
    """What multiplies a row's curvature: its weight times the sum of its soft labels."""
    return batch.weight * batch.y.sum(1) if batch.y.ndim == 2 else batch.weight


def pair_grams(params: Params, batch: Batch) -> Array:
    """Aᵀ · diag(weight · P_k · P_l) · A for each pair of classes: the Hessian's distinct blocks."""
    z = batch_logits(params, batch.X, batch.offset)
    return weighted_grams(batch.X, row_mass(batch) * link_of(z).curvature(z))


def assemble(grams: Array, softmax: bool) -> Array:
    """The Hessian from its `pair_grams`. NumPy arrays stay NumPy arrays.

    Block (k, l) is minus that pair's Gram matrix. A diagonal block is the sum of its class's pairs,
    which unlike P − P² does not cancel as P nears 1.
    """
    if not softmax:
        return grams[0]
    xp, (n_pairs, width, _) = grams.__array_namespace__(), grams.shape
    n_classes = math.isqrt(2 * n_pairs) + 1
    pair = np.zeros((n_classes, n_classes), int)
    pair[np.triu_indices(n_classes, 1)] = np.arange(n_pairs)
    diagonal = np.eye(n_classes, dtype=bool)[:, :, None, None]
    blocks = xp.where(diagonal, 0, grams[pair + pair.T])
    blocks = xp.where(diagonal, blocks.sum(1, keepdims=True), -blocks)
    return blocks.transpose(0, 2, 1, 3).reshape(n_classes * width, n_classes * width)


def data_hessian_times(params: Params, vector: Params, batch: Batch) -> Params:
    """The Hessian times `vector`, without forming the Hessian."""
    z = batch_logits(params, batch.X, batch.offset)
    change = link_of(z).curvature_times(z, batch_logits(vector, batch.X))
    return sum_over_rows(batch.X, row_mass(batch) * change)
