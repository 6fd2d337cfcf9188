"""Rows that stay on JAX devices, and are summed by compiled code."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np

from jaxlr.model.compiling import compiled, require_xla
from jaxlr.model.objective import Batch
from jaxlr.model.params import Array
from jaxlr.model.products import Matrix, Scaling
from jaxlr.model.sparse import HostSparse
from jaxlr.storage.blocks import block_rows, blocked_total, converted
from jaxlr.storage.distributed import all_reduce
from jaxlr.storage.memory import HostTable
from jaxlr.storage.stream import concatenate
from jaxlr.storage.table import RowSum, Table, Work, preview_rows, spread, times_weight, work_of

_ACCELERATOR_GAIN = 30  # How much faster than a core a GPU is taken to be.


@compiled(static_argnames=("function", "block"), on_one_core=True)
def shard_total(
    function: RowSum, block: int, args: Any, shard: Batch, scaling: Scaling | None
) -> Any:
    """The sum over one device's rows, which are scaled and widened a block at a time."""
    return blocked_total(lambda rows: function(*args, converted(scaling, rows)), shard, block)


@compiled
def _rows(X: Matrix, index: Array) -> Matrix:
    return X.rows(index)


def _weight_of(shard: Batch) -> Array:
    """In float64. Ones are made on the device, and not sent there."""
    if shard.weight is None:
        return jax.numpy.ones(len(shard.y), float, device=device_of(shard))
    return shard.weight.astype(float)


def device_of(shard: Batch) -> jax.Device:
    """Where a shard's X is."""
    (device,) = jax.tree.leaves(shard.X)[0].devices()
    return device


def to_host(tree: Any) -> Any:
    """Waits for JAX's results, as NumPy arrays."""
    return jax.tree.map(np.asarray, tree)


@dataclass(frozen=True)
class DeviceTable:
    """One batch on each device: X is a JAX array there, and the rest are NumPy arrays."""

    shards: tuple[Batch, ...]
    n_classes: int
    scaling: Scaling | None = None

    @property
    def n_rows(self) -> int:
        return sum(len(shard.y) for shard in self.shards)

    @cached_property
    def work(self) -> Work:
        gain = len(self.shards) * (1 if self._on_cpu else _ACCELERATOR_GAIN)
        read, product, gram = np.divide(work_of(self.shards[0].X)[:3], gain)
        return Work(read, product, gram, math.inf, 150_000, True)

    def total(self, function: RowSum, *args: Any, block: int | None = None) -> Any:
        usual = block_rows(self.shards[0], self.n_classes, self._on_cpu)
        block = usual if block is None else min(usual, 8 * block)
        with jax.enable_x64(True):
            sums = [shard_total(function, block, args, s, self.scaling) for s in self._placed]
            if len(sums) == 1:
                return to_host(sums[0])
            return all_reduce(sums, list(map(device_of, self.shards)))

    def preview(self) -> HostTable:
        parts = (self._take(s, preview_rows(len(s.y), s.weight)) for s in self.shards)
        return HostTable(concatenate(list(map(to_host, parts))), self.n_classes, self.scaling)

    def sample(self, fraction: float) -> Self:
        parts = (self._take(s, spread(len(s.y), fraction * len(s.y))) for s in self.shards)
        return replace(self, shards=tuple(parts))

    def scaled(self, scaling: Scaling) -> Self:
        return replace(self, scaling=None if scaling.is_identity else scaling)

    def reweighted(self, factor: np.ndarray) -> Self:
        factors = np.split(factor, np.cumsum([len(shard.y) for shard in self.shards])[:-1])
        return replace(self, shards=tuple(map(times_weight, self.shards, factors, strict=True)))

    def labels(self) -> np.ndarray:
        return np.concatenate([shard.y for shard in self.shards])

    def whole(self) -> Batch | None:
        if len(self.shards) > 1:
            return None
        with jax.enable_x64(True):
            return _converted(self.scaling, self._placed[0])

    @cached_property
    def _on_cpu(self) -> bool:
        return device_of(self.shards[0]).platform == "cpu"

    @cached_property
    def _placed(self) -> list[Batch]:
        """The shards with their labels and weights beside X."""
        with jax.enable_x64(True):
            shards = [jax.device_put(shard, device_of(shard)) for shard in self.shards]
            return [shard._replace(weight=_weight_of(shard)) for shard in shards]

    @staticmethod
    def _take(shard: Batch, index: np.ndarray) -> Batch:
        with jax.enable_x64(True):
            X = _rows(shard.X, index)
        return Batch(X, *(None if values is None else values[index] for values in shard[1:]))


_converted = compiled(converted)


def on_device(table: Table, cpu_too: bool) -> Table:
    """Dense or coded rows in memory go to the default device, once and in their own dtype."""
    if not isinstance(table, HostTable) or isinstance(table.batch.X, HostSparse):
        return table
    if not cpu_too and jax.default_backend() == "cpu":
        return table
    require_xla()
    with jax.enable_x64(True):
        shard = table.batch._replace(X=jax.device_put(table.batch.X))
    return DeviceTable((shard,), table.n_classes, table.scaling)
