"""The choice of gradient: by hand, by autodiff, both, or the user's own."""

from collections.abc import Callable
from functools import partial
from operator import add
from typing import Any, Literal

import jax
import jax.numpy as jnp

from jaxlr.model.arguments import require_shape
from jaxlr.model.hessians import pack
from jaxlr.model.objective import Batch, by_autodiff, by_hand
from jaxlr.model.params import Array, Params
from jaxlr.model.products import Dense
from jaxlr.model.rounding import disagreement, leading_bound
from jaxlr.solver.problem import Evaluation
from jaxlr.storage.pieces import block_for, blocked_total

Gradient = Literal["manual", "autodiff", "both"] | Callable[[Params, Array, Array], Any]


def require_gradient(gradient: Any) -> None:
    """Refuses an unknown choice."""
    if not callable(gradient) and gradient not in ("manual", "autodiff", "both"):
        raise ValueError(
            f"gradient is {gradient!r}, but must be 'manual', 'autodiff', 'both' or a function "
            "of (params, X, y)"
        )


def compares(gradient: Gradient) -> bool:
    """Whether there are two gradients, and so a disagreement."""
    return gradient not in ("manual", "autodiff")


@partial(jax.jit, static_argnames="gradient")
def evaluate(params: Params, batch: Batch, l2: Array, gradient: Gradient) -> Evaluation:
    """The objective, the gradient to apply, and where there are two, their disagreement."""

    def witnesses(l2: Array, rows: Batch) -> tuple[Any, Any, Array | None]:
        manual = by_hand(params, rows, l2) if gradient in ("manual", "both") else None
        automatic = by_autodiff(params, rows, l2) if gradient != "manual" else None
        return manual, automatic, leading_bound(params, rows) if compares(gradient) else None

    if (block := block_for(batch, params.intercept.size)) is None:
        manual, automatic, leading = witnesses(l2, batch)
    else:
        data = blocked_total(witnesses, batch, block, 0 * l2)
        manual, automatic, leading = jax.tree.map(add, data, witnesses(l2, batch.rows(slice(0))))
    if not compares(gradient):
        return Evaluation(*(manual or automatic))
    applied = _users(gradient, params, batch) if callable(gradient) else manual[1]
    gap = abs(pack(applied) - pack(automatic[1]))
    return Evaluation(automatic[0], applied, disagreement(gap, leading, params, batch, l2))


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
