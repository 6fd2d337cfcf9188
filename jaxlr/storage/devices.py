"""Rows that stay on their devices and in their processes. Only sums travel, once a pass."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxlr.model.objective import Batch
from jaxlr.model.products import Matrix, Scaling
from jaxlr.storage.pieces import Piece, geometry_for, piece_total
from jaxlr.storage.stream import concatenate
from jaxlr.storage.table import RowSum, Table, Work, glimpse_rows, spread, times_weight, work_of
from jaxlr.storage.threads import to_host


@cache
def _summing(devices: tuple[jax.Device, ...]) -> tuple[NamedSharding, Any]:
    """How partial sums are laid over the devices, and the program that adds them up."""
    mesh, parts = Mesh(np.array(devices), "parts"), PartitionSpec("parts")
    add = jax.shard_map(
        lambda part: jax.lax.psum(part, "parts"),
        mesh=mesh,
        in_specs=parts,
        out_specs=PartitionSpec(),
    )
    return NamedSharding(mesh, parts), jax.jit(add)


@jax.jit
def _flatten(tree: Any) -> jax.Array:
    return jnp.concatenate([leaf.ravel().astype(float) for leaf in jax.tree.leaves(tree)])


def all_reduce(partials: Sequence[Any], devices: Sequence[jax.Device]) -> Any:
    """The sum of one pytree from each of `devices`. This process brings those of its own."""
    layout, add = _summing(tuple(devices))
    mine = [device for device in devices if device.process_index == jax.process_index()]
    parts = [jax.device_put(_flatten(p), device) for p, device in zip(partials, mine, strict=True)]
    stacked = jax.make_array_from_single_device_arrays(
        (len(devices) * len(parts[0]),), layout, parts
    )
    flat = np.asarray(add(stacked).addressable_data(0))
    leaves, structure = jax.tree.flatten(partials[0])
    values = np.split(flat, np.cumsum([leaf.size for leaf in leaves])[:-1])
    shaped = [value.reshape(leaf.shape) for value, leaf in zip(values, leaves, strict=True)]
    return jax.tree.unflatten(structure, shaped)


def gather(record: Any) -> list[Any]:
    """Every process's small record, in the order of the processes. All run the same program."""
    data = np.frombuffer(pickle.dumps(record), np.uint8)
    sizes = multihost_utils.process_allgather(np.int32(len(data)))
    rows = multihost_utils.process_allgather(np.pad(data, (0, sizes.max() - len(data))))
    return [pickle.loads(row[:size].tobytes()) for row, size in zip(rows, sizes, strict=True)]


@dataclass(frozen=True)
class DeviceTable:
    """One batch on each device: X is a JAX array there, and the rest are NumPy arrays."""

    shards: tuple[Batch, ...]
    n_classes: int
    scaling: Scaling | None = None

    @property
    def n_rows(self) -> int:
        return sum(len(shard.y) for shard in self.shards)

    @property
    def work(self) -> Work:
        return work_of(self.shards[0].X)

    @cached_property
    def pieces(self) -> dict[jax.Device, tuple[Piece, int]]:
        """Each device's rows, and the size of a block of them."""
        pieces = {}
        for shard in self.shards:
            (n, width), (device,) = shard.X.shape, jax.tree.leaves(shard.X)[0].devices()
            block = min(n, geometry_for(n, width, self.n_classes).block)
            pieces[device] = jax.device_put(Piece(shard, np.int32(n)), device), block
        return pieces

    def total(self, function: RowSum, *args: Any) -> Any:
        partials = [
            piece_total(function, args, piece, self.scaling, block)
            for piece, block in self.pieces.values()
        ]
        return to_host(partials[0]) if len(partials) == 1 else all_reduce(partials, [*self.pieces])

    def glimpse(self) -> Matrix:
        return concatenate(
            [shard.X.rows(glimpse_rows(len(shard.y), shard.weight)) for shard in self.shards]
        )

    def sample(self, fraction: float) -> Self:
        sizes = [len(shard.y) for shard in self.shards]
        shards = (s.rows(spread(n, fraction * n)) for s, n in zip(self.shards, sizes, strict=True))
        return replace(self, shards=tuple(shards))

    def scaled(self, scaling: Scaling) -> Self:
        return replace(self, scaling=scaling)

    def reweighted(self, factor: np.ndarray) -> Self:
        factors = np.split(factor, np.cumsum([len(shard.y) for shard in self.shards])[:-1])
        return replace(self, shards=tuple(map(times_weight, self.shards, factors)))

    def labels(self) -> np.ndarray:
        return np.concatenate([shard.y for shard in self.shards])


def across_processes(tree: Any) -> Any:
    """The sum of every process's pytree."""
    firsts = [jax.local_devices(process)[0] for process in range(jax.process_count())]
    return all_reduce([tree], firsts)


@dataclass(frozen=True)
class PooledTable:
    """The rows of all processes. Each calls the same methods in the same order."""

    local: Table

    @cached_property
    def _sums(self) -> np.ndarray:
        return across_processes(self.local.n_rows * np.array([1, *self.local.work], float))

    @property
    def n_rows(self) -> int:
        return round(self._sums[0])

    @property
    def work(self) -> Work:
        return Work(*(self._sums[1:] / self._sums[0]))

    def total(self, function: RowSum, *args: Any) -> Any:
        return across_processes(self.local.total(function, *args))

    def glimpse(self) -> Matrix:
        return concatenate(gather(self.local.glimpse()))

    def sample(self, fraction: float) -> Self:
        return replace(self, local=self.local.sample(fraction))

    def scaled(self, scaling: Scaling) -> Self:
        return replace(self, local=self.local.scaled(scaling))

    def reweighted(self, factor: np.ndarray) -> Self:
        return replace(self, local=self.local.reweighted(factor))

    def labels(self) -> np.ndarray:
        return self.local.labels()
