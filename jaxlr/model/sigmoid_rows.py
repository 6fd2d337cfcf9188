"""Row maths of the sigmoid model. Logits z and labels y in [0, 1] have shape (n,)."""

import jax
import jax.numpy as jnp

from jaxlr.model.params import Array


def _tail(z: Array) -> Array:
    """exp(−|z|). Through `abs`, autodiff would be wrong at 0, where zero weights put every row."""
    return jnp.exp(jnp.where(z >= 0, -z, z))


def _both_sides(z: Array) -> tuple[Array, Array]:
    """σ(z) and σ(−z), neither taken as 1 minus the other."""
    tail = _tail(z)
    return jnp.where(z >= 0, 1, tail) / (1 + tail), jnp.where(z >= 0, tail, 1) / (1 + tail)


@jax.jit
def probabilities(z: Array) -> Array:
    """σ(z) = 1 / (1 + exp(−z))."""
    return _both_sides(z)[0]


@jax.jit
def cross_entropy(z: Array, y: Array) -> Array:
    """−y log σ(z) − (1 − y) log σ(−z), to full relative accuracy in both tails."""
    y = y.astype(z.dtype)
    slope = jnp.where(z >= 0, 1 - y, -y)
    return slope * jnp.where(jnp.isinf(z) & (slope == 0), 0, z) + jnp.log1p(_tail(z))


@jax.jit
def loss_and_residual(z: Array, y: Array) -> tuple[Array, Array]:
    """The cross-entropy, and P − Y as (1 − y) σ(z) − y σ(−z): no cancelling as P nears 1."""
    y = y.astype(z.dtype)
    positive, negative = _both_sides(z)
    return cross_entropy(z, y), (1 - y) * positive - y * negative


@jax.jit
def curvature(z: Array) -> Array:
    """The second derivative σ(z) σ(−z), with shape (1, n): two classes make one pair."""
    positive, negative = _both_sides(z)
    return (positive * negative)[None]


@jax.jit
def curvature_times(z: Array, change: Array) -> Array:
    """Each row's second derivative times a `change` in its logit."""
    return curvature(z)[0] * change


def in_range(z: Array, y: Array) -> Array:
    """Which rows have a label that the model can take."""
    return (y >= 0) & (y <= 1)


def by_class(z: Array) -> Array:
    """The same logits for two-class softmax, (2, n)."""
    return jnp.stack([jnp.zeros_like(z), z])


def targets(z: Array, y: Array) -> Array:
    """The labels as one probability a class, (2, n)."""
    y = y.astype(z.dtype)
    return jnp.stack([1 - y, y])
