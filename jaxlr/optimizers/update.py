"""One update of the parameters."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.tree_util import Partial

from jaxlr.model.arguments import prepare
from jaxlr.model.objective import Batch, objective
from jaxlr.model.params import Array, Params
from jaxlr.optimizers.gradients import Gradient, evaluate, require_gradient
from jaxlr.optimizers.programs import as_argument
from jaxlr.optimizers.sgd import Optimizer
from jaxlr.solver.problem import Evaluation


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
    """One jitted step. "both" applies the manual gradient and compares it with autodiff.

    `info.disagreement` is their largest difference over a bound on rounding: above 1 is a bug.

    >>> import jaxlr
    >>> params, optimizer = jaxlr.init_params(1, 2), jaxlr.sgd(1.0)
    >>> X, y = jnp.array([[1.0], [2.0]]), jnp.array([0, 1])
    >>> params, state, info = update_step(params, optimizer.init(params), X, y, optimizer=optimizer)
    >>> print(params.coef, info.disagreement <= 1)
    [0.25] True
    """
    require_gradient(gradient)
    params, batch, l2 = prepare(params, X, y, **loss_options)
    return _step(as_argument(optimizer, params, opt_state), params, opt_state, batch, l2, gradient)


@partial(jax.jit, static_argnames="gradient")
def _step(
    update: Partial, params: Params, state: Any, batch: Batch, l2: Array, gradient: Gradient
) -> tuple[Params, Any, StepInfo]:
    at = evaluate(params, batch, l2, gradient)
    params, state = Step(update, batch, l2, gradient).apply(params, state, at)
    return params, state, StepInfo(at.value, at.disagreement)


class Step(NamedTuple):
    """An optimizer facing one batch. Parameters that are not `free` stay where they are."""

    update: Partial
    batch: Batch
    l2: Array
    gradient: Gradient
    free: Params | None = None

    def apply(self, params: Params, state: Any, at: Evaluation) -> tuple[Params, Any]:
        """The parameters and the optimizer's state after the update."""
        gradient = _masked(at.gradient, self.free)
        chosen = "manual" if self.gradient == "both" else self.gradient

        def value_fn(params: Params) -> Array:
            return _value(chosen, self.batch, self.l2, self.free, params)

        updates, state = self.update(gradient, state, params, value=at.value, value_fn=value_fn)
        return optax.apply_updates(params, _masked(updates, self.free)), state


def _masked(values: Params, free: Params | None) -> Params:
    return (
        values if free is None else jax.tree.map(lambda v, f: jnp.where(f, v.T, 0).T, values, free)
    )


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _value(
    gradient: Gradient, batch: Batch, l2: Array, free: Params | None, params: Params
) -> Array:
    """The objective for a line search, which differentiates it and must get the chosen gradient."""
    return objective(params, batch, l2)


@_value.defjvp
def _value_derivative(gradient: Gradient, primals: Any, tangents: Any) -> tuple[Array, Array]:
    batch, l2, free, params = primals
    at = evaluate(params, batch, l2, gradient)
    return at.value, optax.tree.vdot(_masked(at.gradient, free), tangents[-1])
