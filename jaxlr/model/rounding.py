"""How far rounding alone can move a computed gradient. docs/checking.md explains the bound.

The bound follows the computation: the logits, then the residuals, then their sum over rows. It is
written for NumPy and JAX arrays alike, and arrays of logits are class-major.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxlr.model.hessians import pack, unpack
from jaxlr.model.namespace import namespace, tree_map
from jaxlr.model.objective import Batch, batch_logits, link_of, ridge_gradient, sum_over_rows
from jaxlr.model.params import Array, Params
from jaxlr.model.softmax_rows import log_probabilities, others

COARSEST_RESOLUTION = 0.01
"""A comparison that could hide a larger relative error than this shows no agreement."""

BLOCK_ROWS = 128
"""A float32 sum over this many rows is exact enough to show an error of 0.1%."""


class Rounding(NamedTuple):
    """For each entry of the gradient: the bound on its error, and the size of what it sums."""

    bound: Params
    scale: Params


def roundings(terms: int) -> float:
    """How many epsilons of error to allow a sum over features or classes.

    It covers errors that add up at random, and the worst case of a sum in 16 vector lanes.
    """
    return min(terms, 4 * terms**0.5 + terms / 32)


def needs_blocks(n_rows: int, dtype: DTypeLike) -> bool:
    """Whether the bound on a sum over this many rows is too coarse to show an error of 0.1%."""
    return n_rows * float(jnp.finfo(dtype).eps) > 2 * BLOCK_ROWS * float(np.finfo("f4").eps)


def _finite_size(values: Array) -> Array:
    """|values|, but 0 at an infinity, which is exact."""
    return namespace(values).where(abs(values) == np.inf, 0, abs(values))


def _below_top(z: Array) -> Array:
    """One logit a class, less the largest. A sigmoid's logit may be +inf."""
    Z = link_of(z).by_class(z)
    return namespace(z).where(Z.max(0) == Z, 0, Z - Z.max(0))


def logit_error(z: Array, params: Params, batch: Batch, eps: float) -> Array:
    """The error in each class's logit, once the largest has been subtracted."""
    depth, Z = roundings(batch.X.shape[1] + 1), _below_top(z)
    sizes = tree_map(lambda part: depth * _finite_size(part), params)
    offset = None if batch.offset is None else _finite_size(batch.offset)
    reach = link_of(z).by_class(batch_logits(sizes, batch.X.entrywise(abs), offset))
    return namespace(z).where(-np.inf == Z, 0, eps * (reach - Z))


def cancelling_terms(z: Array, y: Array) -> Array:
    """The size of the terms that may cancel in a residual: P and Y, and 1 at the largest logit.

    A sigmoid's two classes play the same part, so it gets the larger of their sizes.
    """
    xp, Z = namespace(z), _below_top(z)
    terms = link_of(z).targets(z, y) + xp.exp(log_probabilities(Z)) + (Z == 0) / (Z == 0).sum(0)
    return terms.max(0) if z.ndim == 1 else terms


def residual_error(z: Array, y: Array, dz: Array, eps: float, strict: bool) -> tuple[Array, Array]:
    """The error in each entry of P − Y, and that entry's size.

    With `strict`, residuals must keep their relative accuracy in the tails; plain P − Y does not.
    """
    xp, link, log_P = namespace(z), link_of(z), log_probabilities(_below_top(z))
    P, Y = xp.exp(log_P), link.targets(z, y)
    highest = xp.exp(xp.minimum(0, log_P + dz + (P * dz).sum(0)))
    drift = Y.sum(0) * highest * (others(highest) * dz + others(highest * dz))
    size = link.from_classes(P * others(Y) + Y * others(P))
    terms = size if strict else cancelling_terms(z, y)
    return eps * (roundings(len(P)) + 8) * terms + link.from_classes(xp.minimum(1, drift)), size


def summed_error(
    params: Params,
    batch: Batch,
    l2: Array,
    error: Array,
    size: Array,
    dtype: DTypeLike,
    terms: Array | None = None,
) -> Rounding:
    """The bound on Xᵀ·R + l2 · coef, given the error and the size of each residual in R.

    `terms` counts the roundings in the sum over each column of [X, 1], if they are fewer than n.
    """
    xp, info, n = namespace(error), jnp.finfo(dtype), batch.X.shape[0]
    sizes, X = tree_map(_finite_size, params), batch.X.entrywise(abs)

    def per_coefficient(values: Array) -> Array:
        return pack(Params(ridge_gradient(values, l2), xp.zeros_like(sizes.intercept)))

    data, penalty = pack(sum_over_rows(X, batch.weight * size)), per_coefficient(sizes.coef)
    underflow = max(2, sizes.intercept.size) * pack(sum_over_rows(X, xp.ones_like(size)))
    underflow += n + 1 + pack(sizes) + per_coefficient(xp.ones_like(sizes.coef))
    # Sorted or repeated rows round the same way every time, so this sum gets its worst case.
    summing = ((n if terms is None else terms) + 2) * data + (n + 2) * penalty
    bound = pack(sum_over_rows(X, batch.weight * error)) + float(info.eps) * summing
    return Rounding(unpack(bound + 2 * float(info.tiny) * underflow), unpack(data + penalty))


def rounding_bound(params: Params, batch: Batch, l2: Array) -> Rounding:
    """The non-strict bound on the cross-entropy's gradient, in the dtype of `params`."""
    z, dtype = batch_logits(params, batch.X, batch.offset), params.coef.dtype
    eps = float(jnp.finfo(dtype).eps)
    error, size = residual_error(z, batch.y.T, logit_error(z, params, batch, eps), eps, False)
    return summed_error(params, batch, l2, error, size, dtype)


def leading_bound(params: Params, batch: Batch) -> Array:
    """A packed lower estimate of the bound, for the price of one product."""
    z = batch_logits(params, batch.X, batch.offset)
    info, n = jnp.finfo(params.coef.dtype), batch.X.shape[0]
    residuals = abs(batch.weight * link_of(z).loss_and_residual(z, batch.y.T)[1])
    summed = pack(sum_over_rows(batch.X.entrywise(abs), residuals))
    return info.eps * (n + 10) * summed + 2 * info.tiny
