"""Sums over several devices and processes. Only the sums travel, once a pass."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxlr.model.compiling import compiled
from jaxlr.storage.table import RowSum, Work, Wrapper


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
    return NamedSharding(mesh, parts), compiled(add)


@compiled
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
    values = np.split(flat, np.cumsum([np.size(leaf) for leaf in leaves])[:-1])
    shaped = [value.reshape(np.shape(leaf)) for value, leaf in zip(values, leaves, strict=True)]
    return jax.tree.unflatten(structure, shaped)


def gather(record: Any) -> list[Any]:
    """Every process's small JSON value, in the order of the processes."""
    data = np.frombuffer(json.dumps(record).encode(), np.uint8)
    sizes = multihost_utils.process_allgather(np.int32(len(data)))
    rows = multihost_utils.process_allgather(np.pad(data, (0, sizes.max() - len(data))))
    return [json.loads(row[:size].tobytes()) for row, size in zip(rows, sizes, strict=True)]


def _across_processes(tree: Any) -> Any:
    firsts = [jax.local_devices(process)[0] for process in range(jax.process_count())]
    with jax.enable_x64(True):
        return all_reduce([tree], firsts)


@dataclass(frozen=True)
class PooledTable(Wrapper):
    """The rows of all processes. Each calls the same methods in the same order."""

    @cached_property
    def _sums(self) -> np.ndarray:
        return _across_processes(self.inner.n_rows * np.array([1, *self.inner.work[:3]], float))

    @property
    def n_rows(self) -> int:
        return round(self._sums[0])

    @property
    def work(self) -> Work:
        return Work(*(self._sums[1:] / self._sums[0]))._replace(call=1e6)

    def total(self, function: RowSum, *args: Any, block: int | None = None) -> Any:
        return _across_processes(self.inner.total(function, *args, block=block))
