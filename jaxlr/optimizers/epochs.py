"""Drives the compiled epochs in short calls, so that progress shows and Ctrl-C is answered."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxlr.model.hessians import pack
from jaxlr.model.params import Params
from jaxlr.optimizers.epoch_loop import (
    Mark,
    Method,
    Record,
    Rules,
    State,
    Stop,
    Task,
    gap_units,
    run_epochs,
)
from jaxlr.solver.outcome import History, Outcome, Status, Stopping
from jaxlr.storage.threads import to_host

_CALL_SECONDS = 0.2


class Driver(NamedTuple):
    """What the host brings to a run."""

    stopping: Stopping  # With `epochs` and `tol` settled.
    seed: int
    gap_at: Callable[[Params, float], float]  # The true gap, in multiples of a tolerance.
    report: Callable[[int, float], None] | None


def capacity_for(n_rows: int, batch_size: int | None, n_recorded: int) -> int:
    """The most epochs in one call, so that its shuffles and recorded parameters stay small."""
    per_epoch = n_recorded + (n_rows if batch_size else 0)
    return int(np.clip(2**18 // max(1, per_epoch), 1, 4096))


def optimize(task: Task, method: Method, params: Params, opt_state: Any, driver: Driver) -> Outcome:
    """Runs epochs until a stopping rule applies."""
    (epochs, tol, min_improvement, patience), dtype = driver.stopping, params.coef.dtype
    assert epochs is not None and tol is not None
    # The rough gap overstates the true one by at most the number of terms.
    near, units = (tol * pack(to_host(params)).size, gap_units(task)) if tol else (-1.0, None)
    plateau = -1.0 if min_improvement is None else float(min_improvement)
    rules = Rules(epochs, near, plateau, patience or -1)
    zero, huge = np.int32(0), dtype.type(np.inf)
    nowhere = Mark(params, dtype.type(np.nan), huge, zero)
    opt_state = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), opt_state)
    state = jax.device_put(State(params, opt_state, zero, zero, nowhere, nowhere))

    records, epoch, count, stop = [], 0, 1, Stop.running
    while stop == Stop.running:
        began, count = time.perf_counter(), min(count, method.capacity, epochs - epoch + 1)
        orders = _shuffles(
            len(task.batch.y), method, driver.seed, range(epoch, min(epochs, epoch + count))
        )
        state, *results = run_epochs(task, method, units, rules, state, orders, count)
        now, verdict, record = to_host(jax.block_until_ready(results))  # This wait hears Ctrl-C.
        stop, done, epoch = Stop(verdict), int(state.epoch) - epoch, int(state.epoch)
        if stop == Stop.near_optimum and (gap := driver.gap_at(now.params, tol)) > 1:
            nearness = float(record.nearness[done])
            # A gradient of exactly 0 short of the optimum must not trigger this look again.
            rules = rules._replace(near=nearness / max(2.0, gap) if nearness else -1.0)
            stop = Stop.running
        kept = done + (stop != Stop.running)
        records.append(jax.tree.map(lambda stack, kept=kept: stack[:kept], record))
        if driver.report:
            driver.report(epoch, float(now.loss))
        count = int(np.clip(count * _CALL_SECONDS / (time.perf_counter() - began), 1, 64 * count))

    whole = jax.tree.map(lambda *parts: np.concatenate(parts), *records)
    return _outcome(
        stop,
        to_host(state._replace(opt_state=None)),
        now,
        whole,
        -(-len(task.batch.y) // (method.batch_size or 2**62)),
    )


def _shuffles(n_rows: int, method: Method, seed: int, epochs: range) -> np.ndarray | None:
    """Each depends on the seed and its epoch alone. NumPy shuffles far faster than JAX does."""
    if method.batch_size is None:
        return None
    orders = np.zeros((method.capacity, n_rows), np.int32)
    for order, epoch in zip(orders, epochs, strict=False):
        order[:] = np.random.default_rng([seed, epoch]).permutation(n_rows)
    return orders


def _outcome(stop: Stop, state: State, now: Mark, record: Record, steps_per_epoch: int) -> Outcome:
    if stop == Stop.diverged and state.epoch == 0:
        raise ValueError(
            "the loss is not finite at the start: init or X is too large for its dtype"
        )
    end = {Stop.diverged: state.last, Stop.early_stopped: state.best}.get(stop, now)
    status = cast(Status, "converged" if stop == Stop.near_optimum else stop.name)
    rounding = 64 * np.finfo(record.loss.dtype).eps
    if status != "converged" and end.loss > (1 + rounding) * record.loss[0]:
        status = "diverged"
    history = History(
        loss=record.loss[:-1],
        disagreement=None if record.disagreement is None else record.disagreement[:-1],
        validation_loss=None if record.validation_loss is None else record.validation_loss[1:],
        params=record.params,
    )
    return Outcome(end.params, float(end.loss), status, int(state.epoch) * steps_per_epoch, history)
