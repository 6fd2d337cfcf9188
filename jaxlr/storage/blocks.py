"""The compiled loop that sums over a JAX batch in blocks: of cache size on a CPU, else large."""

import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from jaxlr.model.objective import Batch
from jaxlr.model.params import Array
from jaxlr.model.products import Dense, Scaling
from jaxlr.storage.table import RowSum, stored_width

_ALIGNMENT = 64  # JAX shares a NumPy array's memory only at an address that is a multiple of this.
_CACHED_VALUES, _ACCELERATOR_VALUES = 2**17, 2**27


def block_rows(batch: Batch, n_classes: int, on_cpu: bool) -> int:
    """The rows in a block."""
    values_a_row = 3 * stored_width(batch.X) + 16 * n_classes
    if not on_cpu:
        return max(256, int(_ACCELERATOR_VALUES / values_a_row))
    rows = int(np.clip(_CACHED_VALUES / values_a_row, 128, 4096))
    # At a power of two, the classes' rows collide in the cache.
    return (1 << rows.bit_length() - 1) // 16 * 15


def block_for(batch: Batch, n_classes: int) -> int | None:
    """The rows in a block, where blocks make a sum over a traced batch faster."""
    if not isinstance(batch.X, Dense) or jax.default_backend() != "cpu":
        return None
    block = block_rows(batch, n_classes, True)
    return block if len(batch.y) >= max(8 * block, 2000) else None


def blocked_total(function: RowSum, batch: Batch, block: int | None, *args: Any) -> Any:
    """`function(*args, batch)` under a trace, block by block or else all at once."""
    n = len(batch.y)
    if block is None or block >= n:
        return function(*args, batch)

    @jax.jit  # So that finding the result's shapes and building the loop share one trace.
    def of_block(index: Array) -> Any:
        first = jnp.minimum(index * block, n - block)  # The last block overlaps the one before.
        rows = jax.tree.map(lambda v: jax.lax.dynamic_slice_in_dim(v, first, block), batch)
        is_new = first + jnp.arange(block) >= index * block
        return function(*args, rows._replace(weight=jnp.where(is_new, rows.weight, 0)))

    def add_block(index: Array, sums: Any) -> Any:
        return jax.tree.map(operator.add, sums, of_block(index))

    zeros = jax.tree.map(jnp.zeros_like, of_block.eval_shape(jnp.int32(0)))
    return jax.lax.fori_loop(jnp.int32(0), jnp.int32(-(-n // block)), add_block, zeros)


def converted(scaling: Scaling | None, batch: Batch) -> Batch:
    """A JAX batch in the units of `scaling`, and in float64."""
    X = batch.X if scaling is None else batch.X.scaled(scaling)
    return batch._replace(X=X.entrywise(lambda values: values.astype(float)))


def shareable(values: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """A copy that JAX takes as it is. Its own copy would be several times slower."""
    buffer = np.empty(values.size + _ALIGNMENT, dtype)
    start = -buffer.ctypes.data % _ALIGNMENT // buffer.itemsize
    copy = buffer[start : start + values.size].reshape(values.shape)
    copy[...] = values
    return copy
