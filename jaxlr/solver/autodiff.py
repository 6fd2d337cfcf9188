"""The default solver's gradient by autodiff, alone or beside the hand-derived one."""

import jax
import numpy as np

from jaxlr.model.compiling import compiled
from jaxlr.model.hessians import pack, unpack
from jaxlr.model.objective import Batch, data_loss
from jaxlr.model.params import Array
from jaxlr.model.rounding import leading_bound, rounding_bound
from jaxlr.solver.problem import Evaluation, loss_and_gradient
from jaxlr.storage.table import RowSum, Table


def _by_jax(function: RowSum, point: Array, batch: Batch) -> Array:
    """A compiled row sum, on a table's batch of any kind and from any of its threads."""
    with jax.enable_x64(True):
        sums = function(point, batch._replace(X=batch.X.traceable()))
    return jax.device_get(sums) if isinstance(point, np.ndarray) else sums


@compiled(on_one_core=True)
def _autodiff(point: Array, batch: Batch) -> Evaluation:
    return Evaluation(*jax.value_and_grad(lambda at: data_loss(unpack(at), batch))(point))


@compiled
def _whole_bound(point: Array, batch: Batch) -> Array:
    return pack(rounding_bound(unpack(point), batch, 0.0).bound)


def _autodiff_sums(point: Array, batch: Batch) -> Evaluation:
    return _by_jax(_autodiff, point, batch)


def _bound_sums(point: Array, batch: Batch) -> Array:
    return _by_jax(_whole_bound, point, batch)


def _both_sums(point: Array, batch: Batch) -> tuple[Evaluation, Evaluation, Array]:
    leading = leading_bound(unpack(point), batch)
    return loss_and_gradient(point, None, batch), _autodiff_sums(point, batch), leading


def autodiff_pass(table: Table, point: np.ndarray) -> Evaluation:
    """One pass with `jax.grad`."""
    return table.total(_autodiff_sums, point)


def compared_pass(table: Table, point: np.ndarray) -> Evaluation:
    """One pass with both gradients, and another for the whole bound if its first term is passed."""
    manual, automatic, leading = table.total(_both_sums, point)
    gap = np.nan_to_num(abs(manual.gradient - automatic.gradient), nan=np.inf)
    if not (ratio := (gap / leading).max()) <= 1:
        ratio = (gap / table.total(_bound_sums, point)).max()
    return manual._replace(disagreement=ratio)
