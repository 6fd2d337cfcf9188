"""Whole epochs of an optimizer, compiled: the updates, the stopping rules and the history."""

from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from jaxlr.model.compiling import compiled
from jaxlr.model.hessians import pack, unpack
from jaxlr.model.objective import Batch, data_loss
from jaxlr.model.params import Array, Params
from jaxlr.optimizers.gradients import GradientChoice, ValueAndGradient
from jaxlr.optimizers.minibatches import fold_minibatches
from jaxlr.optimizers.sgd import model_params
from jaxlr.optimizers.step import BatchObjective
from jaxlr.solver.problem import pseudo_gradient, soft_threshold

_STALLED_EPOCHS = 200  # Longer than any warm-up or accumulation that leaves the parameters unmoved.


class Stop(IntEnum):
    """Why the loop returned. Where several reasons hold, the first counts."""

    diverged = 0
    small_gradient = 1  # Small enough to be worth measuring the true gap to the optimum.
    plateau = 2
    early_stopped = 3
    stalled = 4
    max_steps = 5
    running = 6


class LoopOptions(NamedTuple):
    """What shapes the compiled program."""

    batch_size: int | None
    summed: bool
    record_params: bool
    capacity: int  # The most epochs in one call.


class Validation(NamedTuple):
    """Held-out rows whose weights sum to 1. `averages` · coef stands in for unseen levels."""

    batch: Batch
    averages: Array

    def loss(self, params: Params) -> Array:
        """The mean log-loss."""
        extra = jnp.matmul(self.averages, params.coef, precision="highest")
        return data_loss(params._replace(coef=jnp.concatenate([params.coef, extra])), self.batch)


class LoopInputs(NamedTuple):
    """The program's data. A new value of any of it compiles nothing."""

    update: Partial  # `apply_update` with its optimizer.
    goal: BatchObjective  # On all rows.
    l1: Array | None  # One a column, and 0 for the intercept.
    learning_rate: Array | None  # For the proximal step that L1 needs.
    validation: Validation | None
    loss_floor: Array  # Added to the objective for a relative tolerance.
    gradient_scale: Array | None  # One a column. None where there is no tolerance.


class Thresholds(NamedTuple):
    """When to stop. A negative number or None turns a rule off."""

    epochs: Array
    gap_estimate: Array
    min_improvement: Array | None
    patience: Array | None


class Checkpoint(NamedTuple):
    """The model's parameters at the start of an epoch, and their losses."""

    params: Params
    loss: Array
    validation_loss: Array
    epoch: Array


class LoopState(NamedTuple):
    """Where the run stands, before an epoch."""

    params: Params
    opt_state: Any
    epoch: Array
    unmoved: Array  # Epochs in a row that changed no parameter.
    previous: Checkpoint
    best: Checkpoint  # Where the validation loss was lowest.


class EpochLog(NamedTuple):
    """One entry for each epoch of a call, and one for where it stopped."""

    loss: Array
    disagreement: Array | None
    validation_loss: Array | None
    params: Params | None


class EpochResult(NamedTuple):
    """An epoch. It runs beside the test of whether to stop before it, and may be thrown away."""

    before: LoopState
    after: LoopState  # Its `previous` is the checkpoint that was tested.
    stop: Array
    gap_estimate: Array


def _updated(
    inputs: LoopInputs, goal: BatchObjective, share: Array, moving: Any, at: ValueAndGradient
) -> Any:
    """(params, opt_state) after one update. L1 follows as a proximal step."""
    params, opt_state = inputs.update(*moving, at._replace(disagreement=None), goal)
    if inputs.l1 is not None:
        params = unpack(soft_threshold(pack(params), inputs.learning_rate * share * inputs.l1))
    return jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), (params, opt_state), moving)


def _minibatch_epoch(
    inputs: LoopInputs, options: LoopOptions, order: Array, wanted: Array, moving: Any
) -> tuple[Any, Array | None]:
    """(params, opt_state) after the batches, and their largest disagreement.

    Each batch estimates the objective without bias, the last and smaller one too.
    """
    whole = inputs.goal

    def on_batch(carry: Any, batch: Batch, share: Array) -> Any:
        moving, worst = carry
        if not options.summed:
            batch, share = batch._replace(weight=batch.weight / share), 1.0
        goal = whole._replace(batch=batch, l2=share * whole.l2)
        at = goal.at(moving[0])
        worst = jax.tree.map(jnp.maximum, worst, at.disagreement)
        return _updated(inputs, goal, share, moving, at), worst

    start = moving, jnp.zeros((), whole.l2.dtype) if whole.choice.compares else None
    padded = whole.choice.function is None  # The user's function is given no weights.
    assert options.batch_size is not None
    return fold_minibatches(on_batch, start, whole.batch, order, options.batch_size, padded, wanted)


def _checkpoint(
    inputs: LoopInputs, state: LoopState, params: Params, at: ValueAndGradient
) -> tuple[Checkpoint, Array]:
    """The losses at `params`, and a rough relative gap to the optimum."""
    loss, slopes, gap_estimate = at.value, pack(at.gradient), jnp.zeros_like(at.value)
    if inputs.l1 is not None:
        loss += (inputs.l1 * abs(pack(params))).sum()
        slopes = pseudo_gradient(pack(params), slopes, inputs.l1)
    if inputs.gradient_scale is not None:
        gap_estimate = ((inputs.gradient_scale * slopes) ** 2).sum() / (loss + inputs.loss_floor)
    held_out = inputs.validation.loss(params) if inputs.validation else state.best.validation_loss
    return Checkpoint(params, loss, held_out, state.epoch), gap_estimate


def _stop(limits: Thresholds, state: LoopState, now: Checkpoint, gap_estimate: Array) -> Array:
    holds = {
        Stop.diverged: ~jnp.isfinite(now.loss),
        Stop.small_gradient: gap_estimate <= limits.gap_estimate,
        Stop.stalled: (limits.gap_estimate >= 0) & (state.unmoved >= _STALLED_EPOCHS),
        Stop.max_steps: now.epoch >= limits.epochs,
    }
    if limits.min_improvement is not None:
        decrease = state.previous.loss - now.loss
        holds[Stop.plateau] = (decrease >= 0) & (decrease <= limits.min_improvement)
    if limits.patience is not None:
        holds[Stop.early_stopped] = now.epoch - state.best.epoch >= limits.patience
    stop = jnp.int32(Stop.running)
    for reason in sorted(holds, reverse=True):
        stop = jax.lax.select(holds[reason], jnp.int32(reason), stop)
    return stop


def _epoch(
    inputs: LoopInputs,
    options: LoopOptions,
    limits: Thresholds,
    state: LoopState,
    order: Array | None,
) -> tuple[EpochResult, EpochLog]:
    goal, moving = inputs.goal, (state.params, state.opt_state)
    params, at = model_params(*moving), None
    if order is None:
        at = goal.at(state.params)
        moved, disagreement = _updated(inputs, goal, 1.0, moving, at), at.disagreement
    else:
        wanted = state.epoch < limits.epochs
        moved, disagreement = _minibatch_epoch(inputs, options, order, wanted, moving)
    if at is None or params is not state.params:
        at = goal._replace(choice=GradientChoice("manual")).at(params)

    now, gap_estimate = _checkpoint(inputs, state, params, at)
    if inputs.validation:
        better = (now.epoch > 0) & (now.validation_loss < state.best.validation_loss)
        state = state._replace(best=jax.tree.map(partial(jnp.where, better), now, state.best))
    unmoved = state.unmoved
    if inputs.gradient_scale is not None:
        unmoved = (unmoved + 1) * (pack(moved[0]) == pack(state.params)).all()
    after = LoopState(moved[0], moved[1], state.epoch + 1, unmoved, now, state.best)
    entry = EpochLog(
        now.loss,
        disagreement,
        now.validation_loss if inputs.validation else None,
        now.params if options.record_params else None,
    )
    return EpochResult(state, after, _stop(limits, state, now, gap_estimate), gap_estimate), entry


@compiled(static_argnames="options", on_one_core=True)
def run_epochs(
    inputs: LoopInputs,
    options: LoopOptions,
    limits: Thresholds,
    state: LoopState,
    log: EpochLog,
    orders: Array | None,
    count: Array,
) -> tuple[EpochResult, EpochLog]:
    """Up to `count` epochs. Gives the last one, and `log` with an entry written for each.

    `orders` holds a shuffle of the rows for each epoch, or is None for the full batch.
    """

    def body(loop: tuple[EpochResult, EpochLog]) -> tuple[EpochResult, EpochLog]:
        index = loop[0].after.epoch - state.epoch
        order = None if orders is None else jax.lax.dynamic_index_in_dim(orders, index, 0, False)
        result, entry = _epoch(inputs, options, limits, loop[0].after, order)
        write = partial(jax.lax.dynamic_update_index_in_dim, index=index, axis=0)
        return result, jax.tree.map(write, loop[1], entry)

    def goes_on(loop: tuple[EpochResult, EpochLog]) -> Array:
        return (loop[0].after.epoch - state.epoch < count) & (loop[0].stop == Stop.running)

    start = EpochResult(state, state, jnp.int32(Stop.running), state.previous.loss)
    return jax.lax.while_loop(goes_on, body, (start, log))
