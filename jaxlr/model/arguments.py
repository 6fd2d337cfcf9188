"""Checks the pure functions' arguments at trace time, and gathers them into a `Batch`."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlr.model.compiling import compiled
from jaxlr.model.objective import Batch, Reduction, link_of, require_reduction
from jaxlr.model.params import Array, Params, require_shape
from jaxlr.model.products import Dense


def as_array(values: Any) -> Array:
    """What `jit` takes as one argument. Unlike `jnp.asarray`, it compiles nothing for a shape."""
    if values is None or isinstance(values, jax.Array | float | int):
        return values
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values)):
        return jnp.asarray(values)
    if (array := np.asarray(values)).dtype.kind in "OUST":
        raise TypeError(
            f"the pure functions take numbers, but were given an array of dtype {array.dtype}; "
            "encode text and labels as numbers first, or use jaxlr.train, which does that itself"
        )
    return array


def as_params(params: Any, name: str = "params") -> Params:
    """A pair as `Params` that `jit` takes."""
    if not isinstance(params, tuple | list) or len(params) != 2:
        raise TypeError(f"{name} must be Params(coef, intercept), not {type(params).__name__}")
    return Params(*map(as_array, params))


def as_floats(values: Array) -> Array:
    """A JAX array; integers and booleans become the default float."""
    values = jnp.asarray(values)
    return values if jnp.issubdtype(values.dtype, jnp.floating) else values.astype(float)


def check_model(params: Params, X: Array) -> tuple[Params, Array]:
    """`params` and `X` as JAX arrays whose shapes fit. `X` is (..., features)."""
    params, X = Params(*map(as_floats, params)), jnp.asarray(X)
    if X.ndim == 0:
        raise ValueError("X is one number, but must have shape (..., features)")
    classes = params.coef.shape[1:2]
    require_shape(f"for X of shape {X.shape}, coef", params.coef, (X.shape[-1], *classes))
    if classes == (1,):
        raise ValueError(
            f"coef has shape {params.coef.shape}, which is softmax over one class; for the sigmoid "
            "model, pass Params(coef[:, 0], intercept[0]) and labels with no class axis"
        )
    require_shape(f"for coef of shape {params.coef.shape}, intercept", params.intercept, classes)
    return params, X


def as_rows(values: Array, batch_shape: tuple[int, ...]) -> Array:
    """`values` with its leading batch axes, of which there may be none, made into one."""
    return values.reshape(math.prod(batch_shape), *values.shape[len(batch_shape) :])


def loss_arguments(
    params: Params,
    X: Array,
    y: Array,
    sample_weight: Array | None = None,
    offset: Array | None = None,
    l2: Array = 0.0,
    reduction: Reduction = "mean",
    **unknown: Any,
) -> tuple[Params, Batch, Array, bool]:
    """The arguments of `loss` as those of `checked_arguments`, with no work done by JAX."""
    if unknown:
        raise TypeError(
            f"{next(iter(unknown))} is no option of the loss, which takes sample_weight, offset, "
            "l2 and reduction; jaxlr.train has the others"
        )
    require_reduction(reduction)
    given = Batch(*map(as_array, (X, y, sample_weight, offset)))
    return as_params(params), given, as_array(l2), reduction == "mean"


@compiled(static_argnames="mean")
def checked_arguments(
    params: Params, given: Batch, l2: Array, mean: bool
) -> tuple[Params, Batch, Array]:
    """The arguments of `objective`. `given` holds the user's own arrays, with any batch axes."""
    params, X = check_model(params, given.X)
    rows, (y, weight, offset) = X.shape[:-1], jax.tree.map(jnp.asarray, given[1:])
    logit_shape = (*rows, *params.intercept.shape)
    require_shape("y", jnp.asarray(y), rows, logit_shape)
    if weight is not None:
        require_shape("sample_weight", weight, rows)
    if offset is not None:
        require_shape("offset", offset, logit_shape)
    require_shape("l2", l2 := jnp.asarray(l2, params.coef.dtype), (), X.shape[-1:])
    flat = jax.tree.map(lambda values: as_rows(values, rows), (X, y, weight, offset))
    return params, _batch(params, mean, *flat), l2


def nan_unless(valid: Array, dtype: Any) -> Array:
    """1 where valid and NaN elsewhere. A NaN constant would trip `debug_nans` on valid input."""
    return jnp.sqrt(jnp.where(valid, 1, -1).astype(dtype))


def _batch(
    params: Params, mean: bool, X: Array, y: Array, weight: Array | None, offset: Array | None
) -> Batch:
    z = jnp.zeros((*params.intercept.shape, len(X)), jnp.result_type(X, *params))
    valid = link_of(z).in_range(z, y.T)
    X, y = X.astype(z.dtype), jnp.where(valid, y.T, jnp.zeros((), y.dtype)).T
    offset = None if offset is None else offset.astype(z.dtype)
    if weight is None:
        weight = jnp.ones(len(X), z.dtype)
    else:
        # A row of weight 0 is no row, but 0 × NaN is NaN. Its finite values must stay, since they
        # give the derivative with respect to that weight. X must not come to depend on the weights,
        # or `vmap` over those would copy it.
        weight = weight.astype(z.dtype)
        X, valid = jnp.where(finite := jnp.isfinite(X), X, 0), valid & finite.all(1)
        if offset is not None:
            offset = jnp.where((weight == 0) & ~jnp.isfinite(offset.T), 0, offset.T).T
    share = weight / jnp.where(weight.any(), weight.sum(), 1) if mean else weight
    return Batch(Dense(X), y, share * nan_unless(valid | (weight == 0), z.dtype), offset)
