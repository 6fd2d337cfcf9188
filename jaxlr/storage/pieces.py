"""Dense rows in pieces of one fixed shape, and the compiled loop that sums over a piece.

Small tables aside, the shape depends on the columns alone, so a new number of rows compiles
nothing. On CPU a piece is a view of the caller's memory, and the loop reads it once, in blocks that
stay in cache.
"""

import math
import operator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from jaxlr.limits import MOST_HESSIAN_ROWS
from jaxlr.model.objective import Batch
from jaxlr.model.params import Array
from jaxlr.model.products import Dense, Scaling
from jaxlr.storage.table import RowSum
from jaxlr.storage.threads import ON_ONE_CORE

_FEW_ROWS = 2000  # A table with fewer gets small blocks: it would pay for a large one's padding.
_ALIGNMENT = 64  # JAX shares a NumPy array's memory only at an address that is a multiple of this.


class Geometry(NamedTuple):
    """Rows in a block, and in a piece, which is a whole number of blocks."""

    block: int
    capacity: int


def geometry_for(n_rows: int, width: int, n_classes: int) -> Geometry:
    """Sizes for rows of `width` stored numbers: cache-sized on CPU, and large on an accelerator."""
    if jax.default_backend() == "cpu":
        # With fewer rows, adding up each block's Gram matrix would cost more than making it.
        fewest = 128 if width <= MOST_HESSIAN_ROWS // 2 else 16
        most = 256 if n_rows < _FEW_ROWS else 4096
        block = _power_of_two(min(most, max(fewest, 2**17 // (3 * width + 16 * n_classes))))
        block = block // 16 * 15  # At a power of two, the classes' rows collide in the cache.
        room = min(_FEW_ROWS + block if n_rows < _FEW_ROWS else 2**17, 2**20 // max(1, width))
        return Geometry(block, block * max(1, room // block))
    largest = _power_of_two(max(256, 2**27 // (width + 4 * n_classes)))
    block = min(largest, bucket(n_rows))
    return Geometry(block, block)


def block_for(batch: Batch, n_classes: int) -> int | None:
    """The rows in a block, where blocks make a sum over a traced batch faster."""
    n, width = batch.X.shape
    block = geometry_for(n, width, n_classes).block
    dense_on_cpu = isinstance(batch.X, Dense) and jax.default_backend() == "cpu"
    return block if dense_on_cpu and n >= max(8 * block, _FEW_ROWS) else None


def blocked_total(function: RowSum, batch: Batch, block: int | None, *args: Any) -> Any:
    """`function(*args, batch)` under a trace, block by block or else all at once."""
    if block is None:
        return function(*args, batch)
    return block_by_block(function, args, Piece(batch, jnp.int32(len(batch.y))), None, block)


def bucket(n_rows: int) -> int:
    """`n_rows` rounded up to one of four sizes an octave."""
    unit = max(256, _power_of_two(max(1, n_rows)) // 4)
    return unit * max(1, math.ceil(n_rows / unit))


def _power_of_two(at_most: int) -> int:
    return 1 << (int(at_most).bit_length() - 1)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Window:
    """Rows that start `skip` elements into a flat, aligned array."""

    flat: Array
    skip: Array
    row_shape: tuple[int, ...] = field(metadata={"static": True})


def _aligned(length: int, dtype: DTypeLike) -> np.ndarray:
    buffer = np.empty(length + _ALIGNMENT, dtype)
    return buffer[-buffer.ctypes.data % _ALIGNMENT // buffer.itemsize :][:length]


def shareable(values: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """A copy that JAX takes as it is. Its own copy would be several times slower."""
    copy = _aligned(values.size, dtype).reshape(values.shape)
    copy[...] = values
    return copy


def window(values: np.ndarray, start: int, stop: int, geometry: Geometry) -> Window:
    """`values[start:stop]` with room for a whole piece: a view if there is one, or else a copy."""
    row_shape, slack = values.shape[1:], _ALIGNMENT // values.itemsize
    width = math.prod(row_shape)
    length = geometry.capacity * width + slack
    if values.flags.c_contiguous and values.flags.aligned and values.size >= length:
        skip = (values.ctypes.data // values.itemsize + start * width) % slack
        if 0 <= (first := start * width - skip) <= values.size - length:
            return Window(values.reshape(-1)[first : first + length], np.int32(skip), row_shape)
    # Pages that are never touched cost nothing, so only the last block's padding is zeroed.
    flat, used = _aligned(length, values.dtype), (stop - start) * width
    flat[:used].reshape(stop - start, *row_shape)[...] = values[start:stop]
    flat[used : used + geometry.block * width] = 0
    return Window(flat, np.int32(0), row_shape)


class Piece(NamedTuple):
    """The first `count` rows of a batch of windows, or of whole arrays on a device."""

    rows: Batch
    count: Array


def _is_window(node: Any) -> bool:
    return isinstance(node, Window)


def _block(piece: Piece, scaling: Scaling | None, start: Array, size: int) -> Batch:
    """Rows from `start`, scaled. Those outside the piece get weight 0."""
    # A whole array has no padding, so its last block overlaps the one before.
    first = start if _is_window(piece.rows.y) else jnp.minimum(start, len(piece.rows.y) - size)

    def take(source: Any) -> Array:
        if not _is_window(source):
            return jax.lax.dynamic_slice_in_dim(source, first, size)
        width = math.prod(source.row_shape)
        flat = jax.lax.dynamic_slice_in_dim(source.flat, source.skip + first * width, size * width)
        return flat.reshape(size, *source.row_shape)

    X, y, weight, offset = jax.tree.map(take, piece.rows, is_leaf=_is_window)
    row = first + jnp.arange(size)
    inside = (row >= start) & (row < piece.count)
    weight = jnp.where(inside, 1.0 if weight is None else weight.T, 0).T
    if scaling is None:
        return Batch(X, y, weight, offset)
    return Batch(X.scaled(scaling), y, weight.astype(scaling.scale.dtype), offset)


def block_by_block(
    function: RowSum, args: Any, piece: Piece, scaling: Scaling | None, block: int
) -> Any:
    """The sum of `function(*args, batch)` over the blocks of a piece."""

    @jax.jit  # So that finding the result's shapes and building the loop share one trace.
    def of_block(index: Array) -> Any:
        return function(*args, _block(piece, scaling, index * block, block))

    def add_block(index: Array, sums: Any) -> Any:
        return jax.tree.map(operator.add, sums, of_block(index))

    n_blocks = (piece.count + block - 1) // block
    zeros = jax.tree.map(jnp.zeros_like, of_block.eval_shape(n_blocks))
    return jax.lax.fori_loop(jnp.zeros_like(n_blocks), n_blocks, add_block, zeros)


piece_total = jax.jit(
    block_by_block, static_argnames=("function", "block"), compiler_options=ON_ONE_CORE
)
