"""Training on a batch that lives on the device: with an optimizer, or with the user's gradient."""

from collections.abc import Callable

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxlr.fitting.formulation import Formulation
from jaxlr.fitting.progress import Report
from jaxlr.model.compiling import compiled, require_xla
from jaxlr.model.hessians import pack, unpack
from jaxlr.model.objective import Batch
from jaxlr.model.params import Params
from jaxlr.model.products import Dense, Scaling
from jaxlr.model.sparse import HostSparse
from jaxlr.optimizers.epoch_loop import LoopOptions, Validation
from jaxlr.optimizers.epochs import TrainingProblem, capacity_for, optimize
from jaxlr.optimizers.gradients import Gradient, choose_gradient, value_and_gradient
from jaxlr.solver.outcome import Outcome
from jaxlr.solver.problem import Evaluation, Problem
from jaxlr.solver.verdict import SINGLE_TOLERANCE, TOLERANCE
from jaxlr.storage.blocks import shareable
from jaxlr.storage.devices import DeviceTable, device_of, to_host
from jaxlr.storage.memory import HostTable
from jaxlr.storage.table import Table, times_weight

FULL_BATCH_EPOCHS, MINIBATCH_EPOCHS = 50_000, 100


def literal_units(formulation: Formulation) -> Formulation:
    """An optimizer's path depends on the units, so they are exactly those asked for."""
    rough, moments = formulation.units.scaling, formulation.moments
    zeros = np.zeros_like(rough.scale)
    if moments is None:
        return formulation.in_units(Scaling(zeros, zeros + 1, rough.fill))
    # Centring would fill a sparse column, so only those that are full already get it.
    X = _whole(formulation.dataset.table).X
    centred = formulation.options.intercept and (not isinstance(X, HostSparse) or _is_full(X))
    return formulation.in_units(
        Scaling(moments.means[: len(zeros)] * centred, 1 / moments.deviations, rough.fill)
    )


def _is_full(X: HostSparse) -> np.ndarray:
    return np.bincount(X.values.indices, minlength=X.shape[1]) > X.shape[0] / 2


def _whole(table: Table) -> Batch:
    if isinstance(table, HostTable):
        return table.batch
    if not isinstance(table, DeviceTable):
        raise ValueError(
            "an optimizer or a gradient function needs all rows in one process's memory, because "
            "whole epochs are compiled; for chunks or several processes, use the default solver"
        )
    parts = [jax.tree.leaves(shard.X)[0] for shard in table.shards]
    layout = NamedSharding(
        Mesh(np.array(list(map(device_of, table.shards))), "rows"), PartitionSpec("rows")
    )
    X = jax.make_array_from_single_device_arrays((table.n_rows, parts[0].shape[1]), layout, parts)
    return Batch(
        Dense(X), *jax.tree.map(lambda *v: np.concatenate(v), *(s[1:] for s in table.shards))
    )


def _on_device(batch: Batch, scaling: Scaling, dtype: type, batch_size: int | None = None) -> Batch:
    require_xla()
    X, changes = batch.X, scaling.centre.any() or (scaling.scale != 1).any()
    units = scaling if changes or scaling.fill is not None else None
    if isinstance(X, Dense) and isinstance(X.values, jax.Array):
        X = X if units is None and X.values.dtype == dtype else _converted(X, units, dtype)
    else:
        X = X if units is None else X.scaled(units)
        X = X.traceable(batch_size)
        X = X.entrywise(lambda values: shareable(values, dtype))
    rest = jax.tree.map(lambda v: v.astype(dtype) if v.dtype.kind == "f" else v, batch[1:])
    return jax.device_put(Batch(X, *rest))


@compiled(static_argnames="dtype")
def _converted(X: Dense, scaling: Scaling | None, dtype: type) -> Dense:
    return Dense((X if scaling is None else X.scaled(scaling)).values.astype(dtype))


def _reduced(formulation: Formulation, dtype: type, batch_size: int | None = None) -> Batch:
    """All rows, with the reduction in their weights."""
    batch = _whole(formulation.dataset.table)
    if callable(formulation.options.gradient):
        if not isinstance(batch.X, Dense):
            raise ValueError("a gradient function takes a dense X, with no categorical columns")
        if batch_size and (batch.weight is not None or batch.offset is not None):
            raise ValueError("a gradient function cannot know a minibatch's weights or offset")
    batch = times_weight(batch, np.full(len(batch.y), 1 / formulation.divisor))
    return _on_device(batch, formulation.units.scaling, dtype, batch_size)


def with_users_gradient(formulation: Formulation, problem: Problem) -> Problem:
    """The default solver's problem with the user's function for the whole objective's gradient."""
    divisor, l2, zeros = formulation.divisor, problem.penalty.l2, unpack(np.zeros(problem.shape))
    with jax.enable_x64(True):
        batch = _reduced(formulation, np.float64)
        choice = choose_gradient(formulation.options.gradient, zeros, batch)

    def measure(table: Table, point: np.ndarray) -> Evaluation:
        with jax.enable_x64(True):
            at = to_host(value_and_gradient(unpack(point), batch, l2[:-1] / divisor, choice))
        data_value = divisor * at.value - (l2 * point * point).sum() / 2
        return Evaluation(data_value, divisor * pack(at.gradient) - l2 * point, at.disagreement)

    return problem._replace(measure=measure)


def _validation(formulation: Formulation, batch: Batch, dtype: type) -> Validation:
    schema = formulation.units.schema
    averages: np.ndarray = np.zeros((len(schema.categories), schema.n_terms), dtype)
    for row, (name, span) in zip(averages, schema.spans.items(), strict=True):
        row[span] = schema.categories[name].shares
    return Validation(_on_device(batch, formulation.units.scaling, dtype), averages)


def tolerance_of(formulation: Formulation) -> float:
    """An optimizer's `tol`. It computes in the precision of X."""
    default = SINGLE_TOLERANCE if formulation.dataset.stats.single_precision else TOLERANCE
    return default if formulation.options.tol is None else formulation.options.tol


def run_optimizer(
    literal: Formulation,
    start: np.ndarray,
    floor: float,
    gap_at: Callable[[Params, float], float],
    held_out: Batch | None,
    report: Report | None,
) -> Outcome:
    """Trains from a packed start in `literal_units`. The outcome is in those units too."""
    options, n = literal.options, literal.dataset.table.n_rows
    single = literal.dataset.stats.single_precision
    dtype = np.float32 if single else np.float64
    batch_size = options.batch_size if options.batch_size and options.batch_size < n else None
    default_epochs = MINIBATCH_EPOCHS if batch_size else FULL_BATCH_EPOCHS
    epochs = default_epochs if options.epochs is None else options.epochs
    l2, l1, free = literal.penalty(options.l2, options.l1)
    summed, recorded = options.reduction == "sum", options.record_params
    loop = LoopOptions(
        batch_size, summed, recorded, capacity_for(n, batch_size, start.size * recorded)
    )
    stopping = options.stopping._replace(epochs=epochs, tol=tolerance_of(literal))
    with jax.enable_x64(True):
        problem = TrainingProblem(
            batch=_reduced(literal, dtype, batch_size),
            l2=(l2[:-1] / literal.divisor).astype(dtype),
            l1=None if l1 is None else (l1 / literal.divisor).astype(dtype),
            free=None if free.all() else Params(free[:-1], free[-1]),
            validation=held_out and _validation(literal, held_out, dtype),
            loss_floor=floor / literal.divisor,
            gap_at=gap_at,
        )
        params = unpack(start.astype(dtype))
        gradient: Gradient = options.gradient or "both"
        with jax.enable_x64(not single):
            return optimize(
                problem, params, options.optimizer, gradient, loop, stopping, options.seed, report
            )
