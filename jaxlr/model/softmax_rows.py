"""Row maths of the softmax model. Logits z are (K, n); labels y are (n,) indices or (K, n) soft."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxlr.model.params import Array


def _class_index(z: Array) -> Array:
    return jax.lax.broadcasted_iota(jnp.int32, z.shape, 0)


def _is_largest(v: Array) -> Array:
    """Marks one largest entry a row. Two plain reductions are much faster than `argmax` on CPU."""
    index = _class_index(v)
    return index == jnp.where(v == v.max(0), index, len(v)).min(0)


def _shifted(z: Array) -> Array:
    return z - jax.lax.stop_gradient(z.max(0))


def others(v: Array) -> Array:
    """For each class, the sum of the other classes' entries, with no cancellation for v ≥ 0."""
    largest = _is_largest(v)
    return jnp.where(largest, jnp.where(largest, 0, v).sum(0), v.sum(0) - v)


@jax.jit
def probabilities(z: Array) -> Array:
    """exp(z) / Σ exp(z)."""
    odds = jnp.exp(_shifted(z))
    return odds / odds.sum(0)


@jax.jit
def cross_entropy(z: Array, y: Array) -> Array:
    """−Σ Y log P, in a form whose first and second derivatives keep their digits under autodiff.

    Where one class holds most of the probability, logits are measured from that class's own, so
    that its derivative arrives as the small sum over the others and never as 1 − P.
    """
    Y, d, top = targets(z, y), _shifted(z), _is_largest(z)
    t = jnp.where(top, d, 0).sum(0)  # Its value is 0, but it carries the top class's derivative.
    u = jnp.where(top, 0, jnp.exp(d)).sum(0)
    confident = u < 1
    pivot, rest = jnp.where(confident, t, 0), jnp.where(confident, 0, t)
    gap = jnp.where((top & confident) | (jnp.isinf(d) & (Y == 0)), 0, pivot - d)
    mass = Y.sum(0) if y.ndim == z.ndim else 1
    return mass * jnp.log1p(u * jnp.exp(-pivot) + jnp.expm1(rest)) + (Y * gap).sum(0)


@jax.jit
def loss_and_residual(z: Array, y: Array) -> tuple[Array, Array]:
    """The cross-entropy, and P − Y as P·others(Y) − Y·others(P): no cancelling as P nears 1.

    With hard labels both come from one sum. That loss is far cheaper, but unfit for autodiff.
    """
    if y.ndim == z.ndim:
        P, Y = probabilities(z), targets(z, y)
        return cross_entropy(z, y), P * others(Y) - Y * others(P)
    d, is_label = _shifted(z), _class_index(z) == y
    odds, own = jnp.exp(d), jnp.where(is_label, d, 0).sum(0)
    rivals, own_odds = jnp.where(is_label, 0, odds).sum(0), jnp.exp(own)
    residual = jnp.where(is_label, -rivals, odds) / (rivals + own_odds)
    return jnp.log1p(rivals + (own_odds - 1)) - own, residual


def pair_products(v: Array) -> Array:
    """v_k · v_l for each pair of classes k < l, with shape (K (K − 1) / 2, n)."""
    first, second = np.triu_indices(len(v), 1)
    return v[first] * v[second]


@jax.jit
def curvature(z: Array) -> Array:
    """P_k · P_l for each pair of classes. These determine a row's Hessian diag(P) − P Pᵀ."""
    return pair_products(probabilities(z))


@jax.jit
def curvature_times(z: Array, change: Array) -> Array:
    """Each row's Hessian times a `change` in its logits."""
    P = probabilities(z)
    # The Hessian ignores a common shift, and this one stops the top class's entry from cancelling.
    change = change - jnp.where(_is_largest(z), change, 0).sum(0)
    return P * (change - (P * change).sum(0))


def in_range(z: Array, y: Array) -> Array:
    """Which rows have a label that the model can take."""
    if y.ndim == z.ndim:
        return ((y >= 0) & (y <= 1)).all(0)
    return (_class_index(z) == y).any(0)


def by_class(z: Array) -> Array:
    """The logits themselves: they already have one row a class."""
    return z


def targets(z: Array, y: Array) -> Array:
    """The labels as one probability a class, (K, n)."""
    return (y if y.ndim == z.ndim else _class_index(z) == y).astype(z.dtype)
