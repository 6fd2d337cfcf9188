"""The choice of gradient: by hand, by autodiff, both, or the user's own."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from operator import add
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from jaxlr.model.compiling import compiled
from jaxlr.model.hessians import pack
from jaxlr.model.objective import Batch, by_autodiff, by_hand
from jaxlr.model.params import Array, Params, require_shape
from jaxlr.model.products import Dense
from jaxlr.model.rounding import disagreement, leading_bound
from jaxlr.optimizers.staging import staged
from jaxlr.storage.blocks import block_for, blocked_total

Gradient = Literal["manual", "autodiff", "both"] | Callable[[Params, Array, Array], Any]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GradientChoice:
    """A `Gradient` in a form that compiled functions take as an argument."""

    name: Literal["manual", "autodiff", "both", "user"] = field(metadata={"static": True})
    function: Partial | None = None
    # Without the whole rounding bound, which is slow to compile, a ratio above 1 proves nothing.
    whole_bound: bool = field(default=True, metadata={"static": True})

    @property
    def compares(self) -> bool:
        """Whether there are two gradients, and so a disagreement."""
        return self.name in ("both", "user")


class ValueAndGradient(NamedTuple):
    """The objective, the gradient to apply, and where there are two, their disagreement."""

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
    examples = ((params, batch) for batch in batches)
    return GradientChoice("user", staged(partial(_users, gradient), *examples))


@compiled
def evaluate(params: Params, batch: Batch, l2: Array, choice: GradientChoice) -> ValueAndGradient:
    """The objective and the chosen gradient, in one pass over the rows."""

    def witnesses(l2: Array, rows: Batch) -> tuple[Any, Any, Array | None]:
        manual = by_hand(params, rows, l2) if choice.name in ("manual", "both") else None
        automatic = by_autodiff(params, rows, l2) if choice.name != "manual" else None
        return manual, automatic, leading_bound(params, rows) if choice.compares else None

    if (block := block_for(batch, params.intercept.size)) is None:
        manual, automatic, leading = witnesses(l2, batch)
    else:
        data = blocked_total(witnesses, batch, block, 0 * l2)
        manual, automatic, leading = jax.tree.map(add, data, witnesses(l2, batch.rows(slice(0))))
    value, applied = manual or automatic
    if not choice.compares:
        return ValueAndGradient(value, applied)
    if choice.function is not None:
        applied = choice.function(params, batch)
    gap = abs(pack(applied) - pack(automatic[1]))
    ratio = disagreement(gap, leading, params, batch, l2, whole_bound=choice.whole_bound)
    return ValueAndGradient(value, applied, ratio)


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
