"""Plain SGD, and what it takes to run any optax optimizer."""

import math
from numbers import Real
from typing import Any

import jax
import optax
from jax.tree_util import Partial

from jaxlr.model.params import Array, Params

type Optimizer = optax.GradientTransformation


def _no_state(params: Params) -> tuple[()]:
    return ()


def _descend(rate: Array, gradient: Params, state: Any, params: Any = None, **_: Any) -> Any:
    return jax.tree.map(lambda g: (-rate * g).astype(g.dtype), gradient), state


def sgd(learning_rate: Array) -> Optimizer:
    """Plain gradient descent, params − learning_rate · gradient, with optax's interface.

    The rate is data and not part of the program, so a new one compiles nothing.

    Args:
        learning_rate: One number, at least 0. For a schedule, use `optax.sgd`.

    Returns:
        An optimizer for `train` and `update_step`.

    >>> import jaxlr
    >>> jaxlr.train([[0], [1]], [0, 1], l2=1, optimizer=sgd(0.5)).status
    'converged'
    """
    if callable(learning_rate):
        raise TypeError("jaxlr.sgd takes a number; for a schedule, use optax.sgd")
    if isinstance(learning_rate, Real):
        if not 0 <= (learning_rate := float(learning_rate)) < math.inf:
            raise ValueError(f"learning_rate is {learning_rate}, but must be finite and at least 0")
    elif getattr(learning_rate, "shape", None) != ():
        raise TypeError(f"learning_rate is {learning_rate!r}, but must be one number")
    return optax.GradientTransformation(Partial(_no_state), Partial(_descend, learning_rate))


def sgd_rate(update: Any) -> Array | None:
    """The rate, if this is the update function of `sgd`."""
    return update.args[0] if isinstance(update, Partial) and update.func is _descend else None


def require_optimizer(optimizer: Any) -> None:
    """Refuses what has no `init` and `update`."""
    if hasattr(optimizer, "init") and hasattr(optimizer, "update"):
        return
    if callable(optimizer):
        name = getattr(optimizer, "__name__", "it")
        raise TypeError(f"optimizer is a function that makes one; call it, as in {name}(0.1)")
    raise TypeError(
        f"optimizer is {optimizer!r}, but must be jaxlr.sgd(rate) or an optax optimizer, such as "
        "optax.adam(0.1)"
    )


def find_state(state: Any, kind: type) -> Any:
    """The first part of an optimizer's state that is of this type, or None."""
    parts = jax.tree.leaves(state, is_leaf=lambda part: isinstance(part, kind))
    return next((part for part in parts if isinstance(part, kind)), None)


def model_params(params: Params, state: Any) -> Params:
    """The parameters to predict with. A schedule-free optimizer takes its gradients elsewhere."""
    free = find_state(state, optax.contrib.ScheduleFreeState)
    return params if free is None else optax.contrib.schedule_free_eval_params(free, params)
