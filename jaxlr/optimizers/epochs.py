"""Drives the compiled epochs in short calls, so that progress shows and Ctrl-C is answered."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.tree_util import Partial

from jaxlr.model.compiling import compiled
from jaxlr.model.hessians import pack
from jaxlr.model.objective import Batch, sum_over_rows
from jaxlr.model.params import Array, Params
from jaxlr.optimizers.epoch_loop import (
    Checkpoint,
    EpochLog,
    EpochResult,
    LoopInputs,
    LoopOptions,
    LoopState,
    Stop,
    Thresholds,
    Validation,
    run_epochs,
)
from jaxlr.optimizers.gradients import Gradient, ValueAndGradient, choose_gradient
from jaxlr.optimizers.minibatches import batch_shapes
from jaxlr.optimizers.sgd import Optimizer, find_state, sgd_rate
from jaxlr.optimizers.staged_optimizer import with_optimizer
from jaxlr.optimizers.step import BatchObjective, apply_update, initial_state
from jaxlr.solver.outcome import History, Outcome, Status, Stopping
from jaxlr.storage.blocks import block_for, blocked_total

_CALL_SECONDS = 0.2


class TrainingProblem(NamedTuple):
    """What an optimizer minimises. The reduction is in the weights and the penalties."""

    batch: Batch
    l2: np.ndarray  # One a column.
    l1: np.ndarray | None  # One a column, and 0 for the intercept.
    free: Params | None
    validation: Validation | None
    loss_floor: float  # Added to the objective for a relative tolerance.
    gap_at: Callable[[Params, float], float]  # The true gap, in multiples of a tolerance.


def capacity_for(n_rows: int, batch_size: int | None, n_recorded: int) -> int:
    """The most epochs in one call, so that its shuffles and recorded parameters stay small."""
    per_epoch = n_recorded + (n_rows if batch_size else 0)
    return int(np.clip(2**18 // max(1, per_epoch), 1, 4096))


def optimize(
    problem: TrainingProblem,
    params: Params,
    optimizer: Optimizer,
    gradient: Gradient,
    options: LoopOptions,
    stopping: Stopping,
    seed: int,
    report: Callable[[int, float], None] | None,
) -> Outcome:
    """Runs epochs from NumPy `params` until a rule applies. `epochs` and `tol` must be set."""
    (epochs, tol, min_improvement, patience), number = stopping, params.coef.dtype.type
    assert epochs is not None and tol is not None
    inputs, state = _set_up(problem, params, optimizer, gradient, options, tol > 0)
    # The estimate overstates the true gap by at most the number of terms.
    threshold = number(tol * pack(params).size if tol else -1)
    limits = Thresholds(epochs, threshold, min_improvement, patience)
    n_rows, blank = len(problem.batch.y), _blank_log(inputs, options, params)

    logs, epoch, count, stop = [], 0, 1, Stop.running
    while stop == Stop.running:
        began, count = time.perf_counter(), min(count, options.capacity, epochs - epoch + 1)
        orders = _shuffles(n_rows, options, seed, range(epoch, min(epochs, epoch + count)))
        result, log = run_epochs(inputs, options, limits, state, blank, orders, count)
        log = jax.device_get(jax.block_until_ready(log))  # This wait hears Ctrl-C.
        choice = inputs.goal.choice
        if choice.compares and not choice.whole_bound and (log.disagreement > 1).any():
            goal = inputs.goal._replace(choice=replace(choice, whole_bound=True))
            inputs = inputs._replace(goal=goal)
            continue

        stop, now = Stop(int(result.stop)), jax.device_get(result.after.previous)
        state = result.after if stop == Stop.running else result.before
        if stop == Stop.small_gradient and (gap := problem.gap_at(now.params, tol)) > 1:
            estimate = float(result.gap_estimate)
            # A gradient of exactly 0 short of the optimum must not stop the loop again.
            threshold = number(estimate / max(2.0, gap) if estimate else -1)
            limits, stop = limits._replace(gap_estimate=threshold), Stop.running
        kept, epoch = int(state.epoch) - epoch + (stop != Stop.running), int(state.epoch)
        logs.append(jax.tree.map(lambda stack, kept=kept: stack[:kept], log))
        if report:
            report(epoch, float(now.loss))
        count = int(np.clip(count * _CALL_SECONDS / (time.perf_counter() - began), 1, 64 * count))

    whole = jax.tree.map(lambda *parts: np.concatenate(parts), *logs)
    return _outcome(stop, result, whole, epoch * -(-n_rows // (options.batch_size or n_rows)))


def _set_up(
    problem: TrainingProblem,
    params: Params,
    optimizer: Optimizer,
    gradient: Gradient,
    options: LoopOptions,
    has_tolerance: bool,
) -> tuple[LoopInputs, LoopState]:
    batches, number = batch_shapes(problem.batch, options.batch_size), params.coef.dtype.type
    choice = choose_gradient(gradient, params, *batches)
    choice = replace(choice, whole_bound=callable(gradient))  # Ours seldom needs it.
    goal = BatchObjective(problem.batch, problem.l2, choice, problem.free)
    at, goals = ValueAndGradient(number(0), params), [goal._replace(batch=b) for b in batches]

    rate, opt_state = sgd_rate(optimizer.update), ()
    if rate is None:
        init = with_optimizer(initial_state, optimizer, (params, at, goals[0]))
        opt_state = _initialised(init, params, at, goal, options.batch_size)
    if options.batch_size and find_state(opt_state, optax.ScaleByLBFGSState) is not None:
        raise ValueError(
            "L-BFGS cannot work on minibatches: it learns curvature from the difference of two "
            "gradients of one objective; leave batch_size out"
        )
    update = with_optimizer(apply_update, optimizer, *((params, opt_state, at, g) for g in goals))
    scale = _gradient_scale(problem.batch, problem.l2) if has_tolerance else None
    floor = number(problem.loss_floor)
    inputs = LoopInputs(update, goal, problem.l1, rate, problem.validation, floor, scale)

    zero, huge = np.int32(0), np.finfo(number).max
    nowhere = Checkpoint(params, number(-1), huge, zero)  # No loss is a decrease from this one.
    return inputs, LoopState(params, opt_state, zero, zero, nowhere, nowhere)


@compiled(static_argnames="batch_size")
def _initialised(
    init: Partial,
    params: Params,
    at: ValueAndGradient,
    goal: BatchObjective,
    batch_size: int | None,
) -> Any:
    batch = goal.batch.rows(np.arange(batch_size)) if batch_size else goal.batch
    state = init(params, at, goal._replace(batch=batch))
    # A weak type would turn strong in the loop, whose second call would then compile again.
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, leaf.dtype), state)


def _squares(batch: Batch) -> Array:
    return pack(sum_over_rows(batch.X.entrywise(lambda x: x * x), batch.weight))


@compiled
def _gradient_scale(batch: Batch, l2: Array) -> Array:
    """Scales each gradient entry so that its square is the gap that it alone would prove."""
    squares = blocked_total(_squares, batch, block_for(batch, 1))
    most = squares + 2 * jnp.append(l2, 0)  # Twice the most curvature that a term can have.
    return (most > 0) * jax.lax.rsqrt(jnp.where(most > 0, most, 1))


def _blank_log(inputs: LoopInputs, options: LoopOptions, params: Params) -> EpochLog:
    def stack(shape: tuple[int, ...] = ()) -> np.ndarray:
        return np.zeros((options.capacity, *shape), params.coef.dtype)

    return EpochLog(
        stack(),
        stack() if inputs.goal.choice.compares else None,
        stack() if inputs.validation else None,
        Params(*(stack(p.shape) for p in params)) if options.record_params else None,
    )


def _shuffles(n_rows: int, options: LoopOptions, seed: int, epochs: range) -> np.ndarray | None:
    """Each depends on the seed and its epoch alone. NumPy shuffles far faster than JAX does."""
    if options.batch_size is None:
        return None
    orders = np.zeros((options.capacity, n_rows), np.int32)
    for order, epoch in zip(orders, epochs, strict=False):
        order[:] = np.random.default_rng([seed, epoch]).permutation(n_rows)
    return orders


def _outcome(stop: Stop, last: EpochResult, log: EpochLog, steps: int) -> Outcome:
    if stop == Stop.diverged and steps == 0:
        raise ValueError(
            "the loss is not finite at the start: init or X is too large for its dtype"
        )
    ends = {Stop.diverged: last.before.previous, Stop.early_stopped: last.before.best}
    end = jax.device_get(ends.get(stop, last.after.previous))
    status = cast(Status, "converged" if stop == Stop.small_gradient else stop.name)
    rounding = 64 * np.finfo(log.loss.dtype).eps
    if status != "converged" and end.loss > (1 + rounding) * log.loss[0]:
        status = "diverged"
    history = History(
        loss=log.loss[:-1],
        disagreement=None if log.disagreement is None else log.disagreement[:-1],
        validation_loss=None if log.validation_loss is None else log.validation_loss[1:],
        params=log.params,
    )
    return Outcome(end.params, float(end.loss), status, steps, history)
