"""Checks the pure functions' arguments at trace time, and gathers them into a `Batch`."""

from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp

from jaxlr.model.objective import Batch, link_of
from jaxlr.model.params import Array, Params
from jaxlr.model.products import Dense

Reduction = Literal["mean", "sum"]


def as_floats(values: Array) -> Array:
    """A JAX array; integers and booleans become the default float."""
    values = jnp.asarray(values)
    return values if jnp.issubdtype(values.dtype, jnp.floating) else values.astype(float)


def require_shape(name: str, values: Array, *shapes: tuple[int, ...]) -> None:
    """Refuses what would otherwise broadcast into a plausible wrong number."""
    if values.shape not in shapes:
        wanted = " or ".join(str(shape) for shape in dict.fromkeys(shapes))
        raise ValueError(f"{name} has shape {values.shape}, but must have shape {wanted}")


def require_reduction(reduction: str) -> None:
    """Refuses an unknown reduction."""
    if reduction not in ("mean", "sum"):
        raise ValueError(f"reduction is {reduction!r}, but must be 'mean' or 'sum'")


def check_model(params: Params, X: Array) -> tuple[Params, Array]:
    """`params` and `X` as JAX arrays whose shapes fit."""
    if not isinstance(params, tuple | list) or len(params) != 2:
        raise TypeError(f"params must be Params(coef, intercept), not {type(params).__name__}")
    params, X = Params(*map(as_floats, params)), jnp.asarray(X)
    if X.ndim != 2:
        raise ValueError(f"X has shape {X.shape}, but must be (rows, features)")
    classes = params.coef.shape[1:2]
    require_shape(f"for X of shape {X.shape}, coef", params.coef, (X.shape[1], *classes))
    require_shape(f"for coef of shape {params.coef.shape}, intercept", params.intercept, classes)
    return params, X


def prepare(
    params: Params,
    X: Array,
    y: Array,
    sample_weight: Array | None = None,
    offset: Array | None = None,
    l2: Array = 0.0,
    reduction: Reduction = "mean",
    **unknown: Any,
) -> tuple[Params, Batch, Array]:
    """The arguments of `loss` as the arguments of `objective`."""
    if unknown:
        raise TypeError(
            f"{next(iter(unknown))} is no option of the loss, which takes sample_weight, offset, "
            "l2 and reduction; jaxlr.train has the others"
        )
    require_reduction(reduction)
    params, X = check_model(params, X)
    (n, d), y = X.shape, jnp.asarray(y)
    logit_shape = (n, *params.intercept.shape)
    require_shape("y", y, (n,), logit_shape)
    if sample_weight is not None:
        require_shape("sample_weight", sample_weight := jnp.asarray(sample_weight), (n,))
    if offset is not None:
        require_shape("offset", offset := jnp.asarray(offset), logit_shape)
    require_shape("l2", l2 := jnp.asarray(l2, params.coef.dtype), (), (d,))
    return params, _batch(params, Batch(Dense(X), y, sample_weight, offset), reduction), l2


@partial(jax.jit, static_argnames="reduction")
def _batch(params: Params, given: Batch, reduction: Reduction) -> Batch:
    (X,) = jax.tree.leaves(given.X)
    z = jnp.zeros((*params.intercept.shape, len(X)), jnp.result_type(X, *params))
    valid = link_of(z).in_range(z, given.y.T)
    weight = jnp.ones(len(X), z.dtype) if given.weight is None else given.weight.astype(z.dtype)

    X, y = X.astype(z.dtype), jnp.where(valid, given.y.T, jnp.zeros((), given.y.dtype)).T
    offset = None if given.offset is None else given.offset.astype(z.dtype)
    if given.weight is not None:
        # A row of weight 0 is no row, but 0 × NaN is NaN. Its finite values must stay, since they
        # give the derivative with respect to that weight. X must not come to depend on the weights,
        # or `vmap` over those would copy it.
        X, valid = jnp.where(finite := jnp.isfinite(X), X, 0), valid & finite.all(1)
        if offset is not None:
            offset = jnp.where((weight == 0) & ~jnp.isfinite(offset.T), 0, offset.T).T
    share = weight / weight.sum() if reduction == "mean" else weight
    return Batch(Dense(X), y, jnp.where(valid | (weight == 0), share, jnp.nan), offset)
