"""One update of the parameters."""

from functools import partial
from typing import Any, NamedTuple

import jax
from jax.tree_util import Partial

from jaxlr.model.arguments import checked_arguments, loss_arguments
from jaxlr.model.compiling import compiled
from jaxlr.model.meshes import on_any_mesh, replicated, spec_of
from jaxlr.model.objective import Batch
from jaxlr.model.params import Array, Params
from jaxlr.optimizers.gradients import Gradient, ValueAndGradient, choose_gradient, require_gradient
from jaxlr.optimizers.sgd import Optimizer, require_optimizer
from jaxlr.optimizers.staged_optimizer import with_optimizer
from jaxlr.optimizers.step import BatchObjective, apply_update


class StepInfo(NamedTuple):
    """What a step saw where it started. With one gradient, `disagreement` is None."""

    loss: Array
    disagreement: Array | None


def update_step(
    params: Params,
    opt_state: Any,
    X: Array,
    y: Array,
    *,
    optimizer: Optimizer,
    gradient: Gradient = "both",
    **loss_options: Any,
) -> tuple[Params, Any, StepInfo]:
    """One jitted step of an optimizer.

    Args:
        params, opt_state: Where the step starts. The first state is `optimizer.init(params)`.
        X, y: The rows and their labels, as `loss` takes them.
        optimizer: `jaxlr.sgd(rate)` or any optax optimizer.
        gradient: "manual", "autodiff" or `fn(params, X, y)`. "both" applies the manual gradient
            and compares it with autodiff.
        **loss_options: Those of `loss`, such as `l2` and `sample_weight`.

    Returns:
        The new parameters, the new state and `info`. `info.loss` is the loss before the step, and
        `info.disagreement` the gradients' largest difference over a bound on rounding: above 1
        is a bug.

    >>> import jax.numpy as jnp, jaxlr
    >>> params, optimizer = jaxlr.init_params(1, 2), jaxlr.sgd(1.0)
    >>> X, y = jnp.array([[1.0], [2.0]]), jnp.array([0, 1])
    >>> params, state, info = update_step(params, optimizer.init(params), X, y, optimizer=optimizer)
    >>> print(params.coef, info.disagreement <= 1)
    [0.25] True
    """
    require_gradient(gradient)
    require_optimizer(optimizer)
    params, given, l2, mean = loss_arguments(params, X, y, **loss_options)
    step = partial(_step, optimizer, gradient, mean)
    return on_any_mesh(step, _like_inputs, params, opt_state, given, l2)


def _like_inputs(params: Params, state: Any, *_: Any) -> Any:
    return *jax.tree.map(spec_of, (params, state)), replicated()


def _step(
    optimizer: Optimizer,
    gradient: Gradient,
    mean: bool,
    params: Params,
    state: Any,
    given: Batch,
    l2: Array,
) -> tuple[Params, Any, StepInfo]:
    params, batch, l2 = checked_arguments(params, given, l2, mean)
    goal = BatchObjective(batch, l2, choose_gradient(gradient, params, batch))
    at = ValueAndGradient(params.coef.dtype.type(0), params)
    update = with_optimizer(apply_update, optimizer, (params, state, at, goal))
    return _compiled_step(update, params, state, goal)


@compiled
def _compiled_step(
    update: Partial, params: Params, state: Any, goal: BatchObjective
) -> tuple[Params, Any, StepInfo]:
    at = goal.at(params)
    start = ValueAndGradient(at.value.astype(params.coef.dtype), at.gradient)
    params, state = update(params, state, start, goal)
    return params, state, StepInfo(at.value, at.disagreement)
