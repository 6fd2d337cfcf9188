"""Whole epochs of an optimizer, compiled: the updates, the stopping rules and the history."""

from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxlr.model.hessians import pack, unpack
from jaxlr.model.objective import Batch, data_loss, sum_over_rows
from jaxlr.model.params import Array, Params
from jaxlr.optimizers.gradients import Gradient, compares, evaluate
from jaxlr.optimizers.sgd import model_params, sgd_rate
from jaxlr.optimizers.update import Step
from jaxlr.solver.directions import soft_threshold, steepest
from jaxlr.solver.problem import Evaluation
from jaxlr.storage.pieces import block_for, blocked_total

_GATHERED_BYTES = 2**21
_STILL_EPOCHS = 200  # Longer than any warm-up or accumulation that leaves the parameters unmoved.


class Stop(IntEnum):
    """Why the loop returned. Where several reasons hold, the first counts."""

    diverged = 0
    near_optimum = 1  # The gradient is small enough to be worth a proper look.
    plateau = 2
    early_stopped = 3
    stalled = 4
    max_steps = 5
    running = 6


class Method(NamedTuple):
    """What shapes the compiled program."""

    gradient: Gradient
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


class Task(NamedTuple):
    """The program's data. A new value of any of it compiles nothing."""

    update: Partial
    batch: Batch
    l2: Array  # One a column.
    l1: Array | None  # One a column, and 0 for the intercept.
    free: Params | None
    validation: Validation | None
    floor: Array  # Added to the objective for a relative tolerance.


class Rules(NamedTuple):
    """When to stop. A negative number turns a rule off."""

    epochs: Array
    near: Array
    min_improvement: Array
    patience: Array


class Mark(NamedTuple):
    """A point of the run."""

    params: Params
    loss: Array
    validation_loss: Array
    epoch: Array


class State(NamedTuple):
    """Where the run stands, before an epoch."""

    params: Params
    opt_state: Any
    epoch: Array
    still: Array  # Epochs in a row that moved nothing.
    last: Mark  # Where the epoch before this one started.
    best: Mark  # Where the validation loss was lowest.


class Record(NamedTuple):
    """One entry for each epoch of a call, and one for where it stopped."""

    loss: Array
    nearness: Array
    disagreement: Array | None
    validation_loss: Array | None
    params: Params | None


def _choose(condition: Array, first: Any, second: Any) -> Any:
    return jax.tree.map(partial(jnp.where, condition), first, second)


def _updated(task: Task, step: Step, share: Array, moving: Any, at: Evaluation) -> Any:
    """(params, opt_state) after one update. L1 follows as a proximal step."""
    params, opt_state = step.apply(moving[0], moving[1], at)
    if task.l1 is not None:
        params = unpack(soft_threshold(pack(params), sgd_rate(task.update) * share * task.l1))
    return jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), (params, opt_state), moving)


def _minibatch_epoch(task: Task, method: Method, order: Array, carry: Any) -> tuple[Any, Array]:
    """Carries ((params, opt_state), the largest disagreement) through the batches.

    Each estimates the objective without bias, the last and smaller one too.
    """
    n, size = len(order), method.batch_size or len(order)

    def on_batch(carry: Any, batch: Batch) -> Any:
        (moving, worst), share = carry, len(batch.y) / n
        if not method.summed:
            batch, share = batch._replace(weight=batch.weight / share), 1.0
        step = Step(task.update, batch, share * task.l2, method.gradient, task.free)
        at = evaluate(moving[0], batch, step.l2, method.gradient)
        worst = jax.tree.map(jnp.maximum, worst, at.disagreement)
        return _updated(task, step, share, moving, at), worst

    # Gathering the rows of several batches at once is much faster.
    n_batches = n // size
    row_bytes = sum(values.nbytes for values in jax.tree.leaves(task.batch)) / n
    group = int(np.clip(_GATHERED_BYTES / (size * row_bytes), 1, n_batches))
    groups = np.minimum(np.arange(-(-n_batches // group) * group), n_batches - 1).reshape(-1, group)

    def on_group(index: Array, carry: Any) -> Any:
        rows = order[: n_batches * size].reshape(-1, size)[jnp.asarray(groups)[index]]
        batches, count = jax.vmap(task.batch.rows)(rows), n_batches - index * group

        def on_next(i: Array, carry: Any) -> Any:
            return on_batch(carry, jax.tree.map(lambda stack: stack[i], batches))

        return jax.lax.fori_loop(0, jnp.minimum(group, count), on_next, carry)

    carry = jax.lax.fori_loop(0, len(groups), on_group, carry)
    return on_batch(carry, task.batch.rows(order[n - n % size :])) if n % size else carry


def _look(
    task: Task, method: Method, units: Array | None, state: State
) -> tuple[Mark, Array, Evaluation | None]:
    """The run's present point, its rough relative gap, and what a full-batch update can reuse."""
    params = model_params(state.params, state.opt_state)
    reusable = method.batch_size is None and params is state.params
    at = evaluate(params, task.batch, task.l2, method.gradient if reusable else "manual")
    loss, slopes = at.value, pack(at.gradient)
    if task.l1 is not None:
        loss += (task.l1 * abs(pack(params))).sum()
        slopes = steepest(pack(params), slopes, task.l1)
    validation_loss = (
        task.validation.loss(params) if task.validation else state.best.validation_loss
    )
    nearness = jnp.inf if units is None else ((units * slopes) ** 2).sum() / (loss + task.floor)
    return Mark(params, loss, validation_loss, state.epoch), nearness, at if reusable else None


def _verdict(rules: Rules, state: State, now: Mark, nearness: Array) -> Array:
    decrease = state.last.loss - now.loss
    holds = {
        Stop.diverged: ~jnp.isfinite(now.loss),
        Stop.near_optimum: nearness <= rules.near,
        Stop.plateau: (decrease >= 0) & (decrease <= rules.min_improvement),
        Stop.early_stopped: (rules.patience > 0) & (now.epoch - state.best.epoch >= rules.patience),
        Stop.stalled: (rules.near >= 0) & (state.still >= _STILL_EPOCHS),
        Stop.max_steps: now.epoch >= rules.epochs,
    }
    verdict = jnp.int32(Stop.running)
    for stop, condition in reversed(holds.items()):
        verdict = jnp.where(condition, jnp.int32(stop), verdict)
    return verdict


def _squares(batch: Batch) -> Array:
    return pack(sum_over_rows(batch.X.entrywise(lambda x: x * x), batch.weight))


@jax.jit
def gap_units(task: Task) -> Array:
    """Scales each gradient entry so that its square is the gap that it alone would prove."""
    squares = blocked_total(_squares, task.batch, block_for(task.batch, 1))
    most = squares + 2 * jnp.append(task.l2, 0)  # Twice the most curvature that a term can have.
    free = True if task.free is None else pack(task.free)
    return jnp.where(free & (most > 0), jax.lax.rsqrt(most), 0)


@partial(jax.jit, static_argnames="method")
def run_epochs(
    task: Task,
    method: Method,
    units: Array | None,
    rules: Rules,
    state: State,
    orders: Array | None,
    count: Array,
) -> tuple[State, Mark, Array, Record]:
    """Up to `count` epochs. Gives the state, the last point looked at, the `Stop`, and the record.

    `orders` holds a shuffle of the rows for each epoch, or is None for the full batch. With no
    `units` there is no tolerance, and the gap is not estimated.
    """

    def epoch(state: State, index: Array) -> tuple[State, Mark, Array, Record]:
        now, nearness, at = _look(task, method, units, state)
        if task.validation:
            better = (now.epoch > 0) & (now.validation_loss < state.best.validation_loss)
            state = state._replace(best=_choose(better, now, state.best))
        verdict = _verdict(rules, state, now, nearness)
        running, moving = verdict == Stop.running, (state.params, state.opt_state)
        if orders is None:
            at = at or evaluate(state.params, task.batch, task.l2, method.gradient)
            step = Step(task.update, task.batch, task.l2, method.gradient, task.free)
            moved, disagreement = _updated(task, step, 1.0, moving, at), at.disagreement
        else:
            idle = moving, jnp.zeros_like(now.loss) if compares(method.gradient) else None
            take = partial(_minibatch_epoch, task, method, orders[index], idle)
            moved, disagreement = jax.lax.cond(running, take, lambda: idle)
        still = jnp.where((pack(moved[0]) == pack(state.params)).all(), state.still + 1, 0)
        state = _choose(
            running, State(moved[0], moved[1], now.epoch + 1, still, now, state.best), state
        )
        entry = Record(
            now.loss,
            nearness,
            disagreement,
            now.validation_loss if task.validation else None,
            now.params if method.record_params else None,
        )
        return state, now, verdict, entry

    def body(loop: Any) -> Any:
        index, (state, _, _, record) = loop
        state, now, verdict, entry = traced(state, index)
        record = jax.tree.map(lambda stack, value: stack.at[index].set(value), record, entry)
        return index + 1, (state, now, verdict, record)

    traced, first = jax.jit(epoch), jnp.int32(0)
    shapes = traced.eval_shape(state, first)[3]
    record = jax.tree.map(lambda s: jnp.zeros((method.capacity, *s.shape), s.dtype), shapes)
    start = first, (state, state.last, jnp.int32(Stop.running), record)
    return jax.lax.while_loop(
        lambda loop: (loop[0] < count) & (loop[1][2] == Stop.running), body, start
    )[1]
