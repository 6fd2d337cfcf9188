"""A compiled loop over one epoch's shuffled minibatches."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlr.model.compiling import default_promotion
from jaxlr.model.objective import Batch
from jaxlr.model.params import Array

_GATHERED_BYTES = 2**19  # Gathering the rows of several batches at once is much faster.


def batch_shapes(rows: Batch, size: int | None) -> list[Batch]:
    """The shapes of an epoch's batches: the usual one, and any smaller last one."""
    if size is None:
        return [rows]
    indices = (np.zeros(count, np.int32) for count in (size, len(rows.y) % size) if count)
    with default_promotion():
        return [jax.eval_shape(lambda rows, i: rows.rows(i), rows, index) for index in indices]


def fold_minibatches(
    function: Callable[[Any, Batch, Array], Any],
    carry: Any,
    rows: Batch,
    order: Array,
    size: int,
    padded: bool,
    wanted: Array,
) -> Any:
    """`carry = function(carry, batch, its share of the rows)` for each batch, if `wanted`.

    `padded` fills the last batch with rows of weight 0, so that `function` is compiled only once.
    """
    n = len(order)
    n_batches = -(-n // size) if padded else n // size
    row_bytes = sum(values.nbytes for values in jax.tree.leaves(rows)) / n
    n_groups = -(-n_batches // int(np.clip(_GATHERED_BYTES / (size * row_bytes), 1, n_batches)))
    group = -(-n_batches // n_groups)
    groups = jnp.resize(order, (n_groups, group, size))  # It goes round again, to distinct rows.

    def on_group(index: Array, carry: Any) -> Any:
        batches = jax.vmap(rows.rows)(groups[index])

        def on_batch(place: Array, carry: Any) -> Any:
            batch = jax.tree.map(lambda stack: stack[place], batches)
            count = jnp.minimum(size, n - (index * group + place) * size) if n % size else size
            batch = batch._replace(weight=jnp.where(jnp.arange(size) < count, batch.weight, 0))
            return function(carry, batch, jnp.asarray(count, batch.weight.dtype) / n)

        return jax.lax.fori_loop(0, jnp.minimum(group, n_batches - index * group), on_batch, carry)

    carry = jax.lax.fori_loop(0, jnp.where(wanted, n_groups, 0), on_group, carry)
    if n_batches * size >= n:
        return carry
    return function(carry, rows.rows(order[n_batches * size :]), n % size / n)
