"""The model's public functions. They compose with `jit`, `vmap` and `grad`."""

from types import ModuleType
from typing import Any

import jax.numpy as jnp

from jaxlr.model import sigmoid_rows, softmax_rows
from jaxlr.model.arguments import Reduction, as_floats, check_model, prepare, require_shape
from jaxlr.model.hessians import assemble, data_hessian_times, pack, pair_grams
from jaxlr.model.objective import (
    batch_logits,
    by_autodiff,
    by_hand,
    link_of,
    objective,
    ridge_gradient,
)
from jaxlr.model.params import Array, Params
from jaxlr.model.products import Dense


def sigmoid(z: Array) -> Array:
    """1 / (1 + exp(−z)), entry by entry.

    >>> print(sigmoid(jnp.array([-1000.0, 0.0, 1000.0])))
    [0.  0.5 1. ]
    """
    return sigmoid_rows.probabilities(as_floats(z))


def softmax(z: Array) -> Array:
    """exp(z) / Σ exp(z) along the last axis."""
    return softmax_rows.probabilities(as_floats(z).T).T


def sigmoid_cross_entropy(logits: Array, y: Array) -> Array:
    """One loss for each logit. `y` has the same shape, and lies in [0, 1]."""
    z, y = as_floats(logits), jnp.asarray(y)
    require_shape("y", y, z.shape)
    return _cross_entropy(sigmoid_rows, z, y)


def softmax_cross_entropy(logits: Array, y: Array) -> Array:
    """One loss for each row of (n, K) logits. `y` is (n,) class indices or (n, K) soft labels."""
    z, y = as_floats(logits), jnp.asarray(y)
    require_shape("y", y, z.shape[:-1], z.shape)
    return _cross_entropy(softmax_rows, z.T, y.T).T


def _cross_entropy(link: ModuleType, z: Array, y: Array) -> Array:
    # A factor, unlike a `where` around the result, carries the NaN into the gradient as well.
    return link.cross_entropy(z, y) * jnp.where(link.in_range(z, y), 1, jnp.nan)


def logits(params: Params, X: Array) -> Array:
    """X · coef + intercept: (n,) for sigmoid and (n, K) for softmax."""
    params, X = check_model(params, X)
    return batch_logits(params, Dense(X)).T


def probabilities(params: Params, X: Array) -> Array:
    """P(class 1) as (n,) for sigmoid; every class's probability as (n, K) for softmax."""
    z = logits(params, X).T
    return link_of(z).probabilities(z).T


def loss(
    params: Params,
    X: Array,
    y: Array,
    *,
    sample_weight: Array | None = None,
    offset: Array | None = None,
    l2: Array = 0.0,
    reduction: Reduction = "mean",
) -> Array:
    """reduce(weight × cross-entropy) + l2/2 ‖coef‖².

    `y` holds class indices or soft labels. A label out of range gives NaN, unless its row has
    weight 0. `offset` is added to the logits and has their shape. `l2` is one number or one a
    feature. "mean" divides by the sum of the weights.

    >>> print(loss(Params(jnp.zeros(1), 0.0), [[1.0], [2.0]], [0, 1]))
    0.6931472
    """
    return objective(*prepare(params, X, y, sample_weight, offset, l2, reduction))


def manual_gradient(
    params: Params,
    X: Array,
    y: Array,
    *,
    sample_weight: Array | None = None,
    offset: Array | None = None,
    l2: Array = 0.0,
    reduction: Reduction = "mean",
) -> Params:
    """The gradient of `loss` written out by hand: Xᵀ(P − Y), weighted and reduced, + l2 · coef.

    >>> zero = Params(jnp.zeros(1), 0.0)
    >>> print(manual_gradient(zero, [[1.0], [2.0]], [0, 1], reduction="sum").coef)
    [-0.5]
    """
    return by_hand(*prepare(params, X, y, sample_weight, offset, l2, reduction))[1]


def autodiff_gradient(params: Params, X: Array, y: Array, **loss_options: Any) -> Params:
    """`jax.grad(loss)`. It shares no derivative code with `manual_gradient`."""
    return by_autodiff(*prepare(params, X, y, **loss_options))[1]


def manual_hessian(params: Params, X: Array, y: Array, **loss_options: Any) -> Array:
    """The Hessian of `loss` written out by hand, with the intercept as feature number d.

    The shape is (d + 1, d + 1) for sigmoid and (d + 1, K, d + 1, K) for softmax.
    """
    params, batch, l2 = prepare(params, X, y, **loss_options)
    on_coef = ridge_gradient(jnp.ones_like(params.coef), l2)
    ridge = pack(Params(on_coef, jnp.zeros_like(params.intercept)))
    hessian = assemble(pair_grams(params, batch), ridge.ndim == 2) + jnp.diag(ridge.ravel())
    return hessian.reshape(*ridge.shape, *ridge.shape).T


def manual_hvp(params: Params, vector: Params, X: Array, y: Array, **loss_options: Any) -> Params:
    """The Hessian of `loss` times `vector`, written out by hand and never forming the Hessian."""
    params, batch, l2 = prepare(params, X, y, **loss_options)
    vector = Params(*map(as_floats, vector))
    for name, given, wanted in zip(Params._fields, vector, params, strict=True):
        require_shape(f"vector.{name}", given, wanted.shape)
    product = data_hessian_times(params, vector, batch)
    return product._replace(coef=product.coef + ridge_gradient(vector.coef, l2))
