"""The default solver's gradient by autodiff, alone or beside the hand-derived one."""

import jax
import numpy as np

from jaxlr.model.hessians import pack, unpack
from jaxlr.model.objective import Batch, data_loss
from jaxlr.model.params import Array
from jaxlr.model.rounding import leading_bound, rounding_bound
from jaxlr.model.sparse import HostSparse
from jaxlr.solver.problem import Evaluation, Measure, loss_and_gradient, measure_by_hand
from jaxlr.storage.table import Table


def _traceable(batch: Batch) -> Batch:
    return batch._replace(X=batch.X.traceable()) if isinstance(batch.X, HostSparse) else batch


_autodiff = jax.jit(jax.value_and_grad(lambda point, batch: data_loss(unpack(point), batch)))


def _by_autodiff(point: Array, batch: Batch) -> Evaluation:
    return Evaluation(*_autodiff(point, _traceable(batch)))


def _both(point: Array, batch: Batch) -> tuple[Evaluation, Evaluation, Array]:
    leading = leading_bound(unpack(point), batch)
    return loss_and_gradient(point, batch), _by_autodiff(point, batch), leading


def _bound(point: Array, batch: Batch) -> Array:
    return pack(rounding_bound(unpack(point), _traceable(batch), 0.0).bound)


def _measure_both(table: Table, point: np.ndarray) -> Evaluation:
    """As `disagreement`, from the host: a table's passes cannot run inside a traced `cond`."""
    manual, automatic, leading = table.total(_both, point)
    gap = abs(manual.gradient - automatic.gradient)
    if not (ratio := (gap / leading).max()) <= 1:
        ratio = (gap / table.total(_bound, point)).max()
    return manual._replace(disagreement=ratio)


MEASURES: dict[str, Measure] = {
    "manual": measure_by_hand,
    "autodiff": lambda table, point: table.total(_by_autodiff, point),
    "both": _measure_both,
}
