"""Row maths of the softmax model. Logits z are (K, n); labels y are (n,) indices or (K, n) soft."""

from functools import cache

import numpy as np

from jaxlr.model.namespace import Labels, namespace, stop_gradient
from jaxlr.model.params import Array


def _class_index(z: Array) -> Array:
    return namespace(z).arange(len(z), dtype=np.int32).reshape(-1, *[1] * (z.ndim - 1))


def is_largest(v: Array) -> Array:
    """Marks one largest entry a row. Two plain reductions are much faster than `argmax` on CPU."""
    rank = _class_index(v) + 1
    return rank == (rank * (v == v.max(0))).max(0)


def _shifted(z: Array) -> Array:
    return z - stop_gradient(z.max(0))


def others(v: Array) -> Array:
    """For each class, the sum of the other classes' entries, with no cancellation for v ≥ 0."""
    xp, largest = namespace(v), is_largest(v)
    return xp.where(largest, xp.where(largest, 0, v).sum(0), v.sum(0) - v)


def probabilities(z: Array) -> Array:
    """exp(z) / Σ exp(z)."""
    odds = namespace(z).exp(_shifted(z))
    return odds / odds.sum(0)


def log_probabilities(z: Array) -> Array:
    """log P, which is finite where P underflows."""
    xp, shifted = namespace(z), _shifted(z)
    return shifted - xp.log(xp.exp(shifted).sum(0))


def cross_entropy(z: Array, y: Array) -> Array:
    """−Σ Y log P, in a form whose first and second derivatives keep their digits under autodiff.

    Where one class holds most of the probability, logits are measured from that class's own, so
    that its derivative arrives as the small sum over the others and never as 1 − P.
    """
    xp, Y, d, top = namespace(z, y), targets(z, y), _shifted(z), is_largest(z)
    t = xp.where(top, d, 0).sum(0)  # Its value is 0, but it carries the top class's derivative.
    u = xp.where(top, 0, xp.exp(d)).sum(0)
    confident = u < 1
    pivot, rest = xp.where(confident, t, 0), xp.where(confident, 0, t)
    gap = xp.where((top & confident) | (xp.isinf(d) & (Y == 0)), 0, pivot - d)
    mass = Y.sum(0) if y.ndim == z.ndim else 1
    return mass * xp.log1p(u * xp.exp(-pivot) + xp.expm1(rest)) + (Y * gap).sum(0)


def loss_and_residual(z: Array, y: Array) -> tuple[Array, Array]:
    """The cross-entropy, and P − Y as P·others(Y) − Y·others(P): no cancelling as P nears 1.

    With hard labels both come from one sum. That loss is far cheaper, but unfit for autodiff.
    """
    if y.ndim == z.ndim:
        P, Y = probabilities(z), targets(z, y)
        return cross_entropy(z, y), P * others(Y) - Y * others(P)
    xp, d, labels = namespace(z, y), _shifted(z), Labels(y, z)
    own, odds = labels.get(d), labels.set(xp.exp(d), 0)
    rivals, own_odds = odds.sum(0), xp.exp(own)
    residual = labels.set(odds, -rivals)
    residual /= rivals + own_odds
    return xp.log1p(rivals + (own_odds - 1)) - own, residual


@cache
def pairs(n_classes: int) -> tuple[np.ndarray, ...]:
    """The classes k and l of each pair k < l."""
    return tuple(index.astype(np.int32) for index in np.triu_indices(n_classes, 1))


def pair_products(v: Array) -> Array:
    """v_k · v_l for each pair of classes k < l, with shape (K (K − 1) / 2, n)."""
    first, second = pairs(len(v))
    return v[first] * v[second]


def variance(z: Array) -> Array:
    """P (1 − P), the diagonal of each row's Hessian."""
    P = probabilities(z)
    return P * others(P)


def curvature(z: Array) -> Array:
    """P_k · P_l for each pair of classes. These determine a row's Hessian diag(P) − P Pᵀ."""
    return pair_products(probabilities(z))


def curvature_times(z: Array, change: Array) -> Array:
    """Each row's Hessian times a `change` in its logits."""
    P = probabilities(z)
    # The Hessian ignores a common shift, and this one stops the top class's entry from cancelling.
    change = change - namespace(z, change).where(is_largest(z), change, 0).sum(0)
    return P * (change - (P * change).sum(0))


def in_range(z: Array, y: Array) -> Array:
    """Which rows have a label that the model can take."""
    if y.ndim == z.ndim:
        return ((y >= 0) & (y <= 1)).all(0)
    return (_class_index(z) == y).any(0)


def by_class(z: Array) -> Array:
    """The logits themselves: they already have one row a class."""
    return z


def from_classes(derivatives: Array) -> Array:
    """The derivatives themselves."""
    return derivatives


def targets(z: Array, y: Array) -> Array:
    """The labels as one probability a class, (K, n)."""
    return (y if y.ndim == z.ndim else _class_index(z) == y).astype(z.dtype)
