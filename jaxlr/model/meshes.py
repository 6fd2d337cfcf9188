"""Runs a function on arrays that are sharded over explicit mesh axes.

On such axes JAX asks every product and reshape to state its result's sharding. The model leaves
that to the compiler, and states only the sharding of what it returns.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import PartitionSpec

from jaxlr.model.compiling import under_a_trace


def spec_of(values: Any) -> PartitionSpec:
    """The explicit mesh axis, if any, that each axis of an array is split over."""
    return jax.typeof(values).sharding.spec


def replicated(*_: Any) -> PartitionSpec:
    """The spec of a result that every device holds whole."""
    return PartitionSpec()


def on_any_mesh(function: Callable[..., Any], out_specs: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`. On explicit axes, `out_specs(*args)` says how its result is sharded."""
    arrays = (leaf for leaf in jax.tree.leaves(args) if isinstance(leaf, jax.Array))
    sharded: Any = next((v for v in arrays if jax.typeof(v).sharding.mesh.explicit_axes), None)
    if sharded is None:
        return function(*args)
    mesh = jax.typeof(sharded).sharding.mesh
    automatic = jax.sharding.auto_axes(
        function, axes=mesh.explicit_axes, out_sharding=out_specs(*args)
    )
    if under_a_trace():
        with jax.sharding.use_abstract_mesh(mesh):
            return automatic(*args)
    with jax.set_mesh(sharded.sharding.mesh):
        return automatic(*args)
