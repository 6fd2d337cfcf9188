"""The choice of gradient: by hand, by autodiff, both, or the user's own."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from operator import add
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from jaxlr.model.arguments import nan_unless
from jaxlr.model.compiling import compiled
from jaxlr.model.hessians import pack
from jaxlr.model.objective import Batch, by_autodiff, by_hand, ridge_gradient
from jaxlr.model.params import Array, Params, require_shape
from jaxlr.model.products import Dense
from jaxlr.model.rounding import (
    BLOCK_ROWS,
    COARSEST_RESOLUTION,
    leading_bound,
    needs_blocks,
    rounding_bound,
)
from jaxlr.optimizers.staging import staged
from jaxlr.storage.blocks import block_for, blocked_total

Gradient = Literal["manual", "autodiff", "both"] | Callable[[Params, Array, Array], Any]

_MAX_BLOCKS = 8


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GradientChoice:
    """A `Gradient` in a form that compiled functions take as an argument."""

    name: Literal["manual", "autodiff", "both", "user"] = field(metadata={"static": True})
    function: Partial | None = None
    # Without the whole rounding bound, which is slow to compile, a ratio above 1 proves nothing.
    whole_bound: bool = field(default=True, metadata={"static": True})
    takes_blocks: bool = field(default=True, metadata={"static": True})  # Of BLOCK_ROWS rows.

    @property
    def compares(self) -> bool:
        """Whether there are two gradients, and so a disagreement."""
        return self.name in ("both", "user")


class ValueAndGradient(NamedTuple):
    """The objective, the gradient to apply, and where there are two, their disagreement.

    That is their largest difference over its rounding bound, or NaN if rounding hides 1%.
    """

    value: Array
    gradient: Params
    disagreement: Array | None = None


def require_gradient(gradient: Any) -> None:
    """Refuses an unknown choice."""
    if not callable(gradient) and gradient not in ("manual", "autodiff", "both"):
        raise ValueError(
            f"gradient is {gradient!r}, but must be 'manual', 'autodiff', 'both' or a function "
            "of (params, X, y)"
        )


def choose_gradient(gradient: Gradient, params: Params, *batches: Batch) -> GradientChoice:
    """The choice, for batches shaped like these. A function is taken as it stands now."""
    if not callable(gradient):
        return GradientChoice(gradient)
    examples, users = [(params, batch) for batch in batches], partial(_users, gradient)
    if any(_has_blocks(params, batch) for batch in batches):
        block = jax.tree.map(
            lambda v: jax.ShapeDtypeStruct((BLOCK_ROWS, *v.shape[1:]), v.dtype), batches[0]
        )
        with suppress(Exception):  # It may have the rows built in. Any other fault recurs below.
            return GradientChoice("user", staged(users, *examples, (params, block)))
    return GradientChoice("user", staged(users, *examples), takes_blocks=False)


def _has_blocks(params: Params, batch: Batch) -> bool:
    """Whether the sum over rows is long enough to need blocks, and lies on one device."""
    dtype, sharding = jnp.promote_types(params.coef.dtype, "f4"), jax.typeof(batch.y).sharding
    return needs_blocks(batch.y.shape[0], dtype) and sharding.mesh.size <= 1


def _widened(tree: Any) -> Any:
    """Half-precision arrays in float32."""

    def widen(values: Array) -> Array:
        is_half = jnp.result_type(values) in (jnp.float16, jnp.bfloat16)
        return values.astype("f4") if is_half else values

    return jax.tree.map(widen, tree)


@compiled
def value_and_gradient(
    params: Params, batch: Batch, l2: Array, choice: GradientChoice
) -> ValueAndGradient:
    """The objective and the chosen gradient. Half precision is computed in float32."""
    wide_params, wide_batch, l2 = _widened((params, batch, l2))

    def witnesses(l2: Array, rows: Batch) -> tuple[Any, Any, Array | None]:
        manual = by_hand(wide_params, rows, l2) if choice.name in ("manual", "both") else None
        automatic = by_autodiff(wide_params, rows, l2) if choice.name != "manual" else None
        return manual, automatic, leading_bound(wide_params, rows) if choice.compares else None

    if (block := block_for(batch, params.intercept.size)) is None:
        manual, automatic, leading = witnesses(l2, wide_batch)
    else:
        data = blocked_total(witnesses, wide_batch, block, 0 * l2)
        manual, automatic, leading = jax.tree.map(
            add, data, witnesses(l2, wide_batch.rows(slice(0)))
        )
    value, applied = manual or automatic
    if choice.function is not None:
        applied = choice.function(params, batch)
    rounded = jax.tree.map(lambda g, p: g.astype(p.dtype), applied, params)
    at = ValueAndGradient(value.astype(batch.weight.dtype), rounded)
    if not choice.compares:
        return at
    ratio, is_close = _compare(
        pack(applied), pack(automatic[1]), leading, wide_params, wide_batch, l2, choice
    )
    is_sharp = len(batch.y) * float(jnp.finfo(ratio.dtype).eps) <= COARSEST_RESOLUTION
    if choice.takes_blocks and _has_blocks(params, batch):
        ratios, are_close = _compare_blocks(params, batch, l2, choice, pack(applied))
        ratio, is_sharp = jnp.maximum(ratio, ratios.max()), is_sharp | are_close.any()
    return at._replace(
        disagreement=ratio * nan_unless((ratio > 1) | is_close & is_sharp, ratio.dtype)
    )


def _compare(
    got: Array,
    expected: Array,
    leading: Array,
    params: Params,
    batch: Batch,
    l2: Array,
    choice: GradientChoice,
) -> tuple[Array, Array]:
    """The largest gap between two packed gradients over its bound, and whether it is below 1%.

    The `leading_bound` nearly always shows the ratio to be at most 1, and that overestimate is then
    the result. A result above 1 is against the whole bound, if the choice has that.
    """
    gap, info = abs(got.astype(expected.dtype) - expected), jnp.finfo(got.dtype)
    if info.bits < 32:  # The result, the rows' weights and l2 have each been rounded to half.
        size = abs(expected) + abs(_penalty_gradient(params, l2)) + float(info.tiny)
        gap = jnp.maximum(0, gap - 2 * float(info.eps) * size)
    gap = jnp.where(jnp.isnan(gap), jnp.inf, gap)
    estimate = (gap / leading).max().astype(gap.dtype)
    scale = jnp.max(leading) / ((len(batch.y) + 10) * jnp.finfo(gap.dtype).eps)
    is_close = gap.max() <= COARSEST_RESOLUTION * scale

    def exact() -> tuple[Array, Array]:
        bound, scale = map(pack, rounding_bound(params, batch, l2))
        return (gap / bound).max().astype(gap.dtype), gap.max() <= COARSEST_RESOLUTION * scale.max()

    if not choice.whole_bound:
        return estimate, is_close
    return jax.lax.cond(estimate <= 1, lambda: (estimate, is_close), exact)


def _penalty_gradient(params: Params, l2: Array) -> Array:
    return pack(Params(ridge_gradient(params.coef, l2), jnp.zeros_like(params.intercept)))


def _compare_blocks(
    params: Params, batch: Batch, l2: Array, choice: GradientChoice, whole: Array
) -> tuple[Array, Array]:
    """`_compare` on a few blocks of evenly spaced rows, whose short sums have a sharp bound."""
    n, wide = len(batch.y), _widened(params)

    def of_block(first: Array) -> tuple[Array, Array]:
        rows = batch.rows(first + n // BLOCK_ROWS * jnp.arange(BLOCK_ROWS, dtype=first.dtype))
        wide_rows, share = _widened(rows), l2
        data, penalty = pack(by_autodiff(wide, wide_rows, 0 * l2)[1]), _penalty_gradient(wide, l2)
        if choice.function is None:
            got, expected = pack(by_hand(wide, wide_rows, l2)[1]), data + penalty
        else:
            # A right function may sum the rows it gets, or average them, and scale the penalty
            # to their number or not. It is held to the reading that is nearest to its answer.
            got = pack(choice.function(params, rows))
            weight_ratio = _widened(batch.weight).sum() / jnp.maximum(wide_rows.weight.sum(), 1e-30)
            factors = jnp.array([1, 1, n / BLOCK_ROWS, weight_ratio], data.dtype)
            shares = jnp.array([1, BLOCK_ROWS / n, 1, 1], data.dtype)
            readings = jax.vmap(lambda a, b: a * data + b * penalty)(factors, shares)
            best = abs(readings - got.astype(data.dtype)).reshape(4, -1).max(1).argmin()
            expected, share = readings[best], shares[best] * l2
            wide_rows = wide_rows._replace(weight=factors[best] * wide_rows.weight)
        ratio, is_close = _compare(
            got, expected, leading_bound(wide, wide_rows), wide, wide_rows, share, choice
        )
        reads_rows = (got != whole).any() | ~got.any()  # Otherwise it has the data built in.
        return jnp.where(reads_rows, ratio, 0), is_close & reads_rows

    n_blocks = min(_MAX_BLOCKS, -(-n // (8 * BLOCK_ROWS)))  # About an eighth of the rows.
    return jax.lax.map(of_block, jnp.arange(n_blocks, dtype="i4"))


def _users(function: Callable[..., Any], params: Params, batch: Batch) -> Params:
    assert isinstance(batch.X, Dense)
    try:
        result = function(params, batch.X.values, batch.y)
    except jax.errors.JAXTypeError as error:
        raise TypeError(
            "the gradient function must be traceable, so written with jax.numpy; to test one "
            "written with NumPy or PyTorch, use jaxlr.check.check_gradient"
        ) from error
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TypeError("the gradient function must return Params or a (coef, intercept) pair")
    result = Params(*(jnp.asarray(g, p.dtype) for g, p in zip(result, params, strict=True)))
    for name, given, wanted in zip(Params._fields, result, params, strict=True):
        require_shape(f"the gradient function's {name}", given, wanted.shape)
    return result
