"""One update by any optax optimizer, exactly as optax makes it."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxlr.model.objective import Batch, objective
from jaxlr.model.params import Array, Params
from jaxlr.optimizers.gradients import GradientChoice, ValueAndGradient, value_and_gradient
from jaxlr.optimizers.sgd import Optimizer, find_state


class BatchObjective(NamedTuple):
    """What one update minimises. Parameters that are not `free` stay where they are."""

    batch: Batch
    l2: Array
    choice: GradientChoice
    free: Params | None = None

    def at(self, params: Params) -> ValueAndGradient:
        """The value, and the chosen gradient in the free parameters."""
        found = value_and_gradient(params, self.batch, self.l2, self.choice)
        return found._replace(gradient=_masked(found.gradient, self.free))


def apply_update(
    optimizer: Optimizer, params: Params, state: Any, at: ValueAndGradient, goal: BatchObjective
) -> tuple[Params, Any]:
    """The parameters and the optimizer's state after one update."""
    if find_state(state, optax.LookaheadState) is not None:
        raise ValueError(
            "optax.lookahead cannot work here: it needs two sets of parameters, fast and slow, and "
            "a model has one; use its inner optimizer alone"
        )
    extra = {"value": at.value, "grad": at.gradient, "value_fn": partial(_value, goal)}
    if not isinstance(optimizer, optax.GradientTransformationExtraArgs):
        extra = {}
    try:
        updates, state = optimizer.update(at.gradient, state, params, **extra)
    except Exception as error:
        raise ValueError(
            "this optimizer cannot work here: it is given the gradient, the parameters, `value`, "
            f"`grad` and `value_fn`, and with those it fails with {type(error).__name__}: {error}"
        ) from error
    return optax.apply_updates(params, _masked(updates, goal.free)), state


def initial_state(
    optimizer: Optimizer, params: Params, at: ValueAndGradient, goal: BatchObjective
) -> Any:
    """`optimizer.init(params)`, in the types that updates give it: a loop cannot change those."""

    def types(state: Any) -> Any:
        return jax.tree.map(lambda leaf: (leaf.shape, leaf.dtype), state)

    def widened(leaf: Array, like: Any) -> Array:
        leaf = leaf if leaf.dtype == like.dtype else leaf.astype(like.dtype)
        return jnp.broadcast_to(leaf, like.shape)

    state = jax.tree.map(jnp.asarray, optimizer.init(params))
    for _ in jax.tree.leaves(state):  # Each round settles at least one more leaf.
        _, after = jax.eval_shape(partial(apply_update, optimizer), params, state, at, goal)
        if types(after) == types(state):
            break
        state = jax.tree.map(widened, state, after)
    return state


def _masked(values: Params, free: Params | None) -> Params:
    if free is None:
        return values
    return jax.tree.map(lambda v, f: jnp.where(f, v.T, 0).T, values, free)


@jax.custom_jvp
def _value(goal: BatchObjective, params: Params) -> Array:
    """The objective for a line search, which differentiates it and must get the chosen gradient."""
    return objective(params, goal.batch, goal.l2)


@_value.defjvp
def _value_derivative(primals: Any, tangents: Any) -> tuple[Array, Array]:
    goal, params = primals
    name = "manual" if goal.choice.name == "both" else goal.choice.name
    at = goal._replace(choice=replace(goal.choice, name=name, whole_bound=False)).at(params)
    return at.value, optax.tree.vdot(at.gradient, tangents[1])
