"""Row maths of the sigmoid model. Logits z and labels y in [0, 1] have shape (n,)."""

from jaxlr.model.namespace import namespace
from jaxlr.model.params import Array


def _sides(z: Array) -> tuple[Array, Array, Array]:
    """1 where z ≥ 0 and else 0; the sign of −z; and exp(−|z|).

    Through `abs`, autodiff would be wrong at 0, where zero weights put every row.
    """
    positive = (z >= 0).astype(z.dtype)
    flip = 1 - 2 * positive
    return positive, flip, namespace(z).exp(flip * z)


def probabilities(z: Array) -> Array:
    """σ(z) = 1 / (1 + exp(−z))."""
    positive, _, tail = _sides(z)
    return (positive + (1 - positive) * tail) / (1 + tail)


def _loss(z: Array, slope: Array, tail: Array) -> Array:
    xp = namespace(z, slope)
    return slope * xp.where(xp.isinf(z) & (slope == 0), 0, z) + xp.log1p(tail)


def cross_entropy(z: Array, y: Array) -> Array:
    """−y log σ(z) − (1 − y) log σ(−z), to full relative accuracy in both tails."""
    positive, _, tail = _sides(z)
    return _loss(z, positive - y.astype(z.dtype), tail)


def loss_and_residual(z: Array, y: Array) -> tuple[Array, Array]:
    """The cross-entropy, and P − Y as (1 − y) − σ(−z) where z ≥ 0: no cancelling as P nears 1."""
    positive, flip, tail = _sides(z)
    slope = positive - y.astype(z.dtype)
    return _loss(z, slope, tail), slope + flip * tail / (1 + tail)


def variance(z: Array) -> Array:
    """The second derivative σ(z) σ(−z)."""
    tail = _sides(z)[2]
    return tail / (1 + tail) ** 2


def curvature(z: Array) -> Array:
    """The variance with shape (1, n): two classes make one pair."""
    return variance(z)[None]


def curvature_times(z: Array, change: Array) -> Array:
    """Each row's second derivative times a `change` in its logit."""
    return variance(z) * change


def in_range(z: Array, y: Array) -> Array:
    """Which rows have a label that the model can take."""
    return (y >= 0) & (y <= 1)


def by_class(z: Array) -> Array:
    """The same logits for two-class softmax, (2, n)."""
    xp = namespace(z)
    return xp.stack([xp.zeros_like(z), z])


def from_classes(derivatives: Array) -> Array:
    """A derivative in the logits of `by_class`, as one in z."""
    return derivatives[1]


def targets(z: Array, y: Array) -> Array:
    """The labels as one probability a class, (2, n)."""
    y = y.astype(z.dtype)
    return namespace(y).stack([1 - y, y])
