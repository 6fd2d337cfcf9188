"""The parameters of a model."""

from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

Array: TypeAlias = Any
"""A JAX array or tracer, or a NumPy array: the eager interfaces return the latter."""


class Params(NamedTuple):
    """Coefficients and intercept. The shape of `coef` picks the model.

    Sigmoid: `coef` (d,) and `intercept` (). Softmax: `coef` (d, K) and `intercept` (K,).
    """

    coef: Array
    intercept: Array


def class_shape(n_classes: int) -> tuple[int, ...]:
    """The shape of one row's logits: () for two classes and (K,) for more."""
    if n_classes < 2:
        raise ValueError(f"n_classes is {n_classes}, but a classifier needs at least 2")
    return () if n_classes == 2 else (n_classes,)


def init_params(
    n_features: int, n_classes: int, *, key: jax.Array | None = None, scale: float = 0.01
) -> Params:
    """Zeros, or with a `key` draws from N(0, scale²). Two classes give the sigmoid model.

    >>> init_params(4, 3).coef.shape, init_params(4, 2).coef.shape
    ((4, 3), (4,))
    """
    shape = (n_features + 1, *class_shape(n_classes))
    values = jnp.zeros(shape) if key is None else scale * jax.random.normal(key, shape)
    return Params(values[:-1], values[-1])
