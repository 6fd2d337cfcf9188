"""An optimizer as an argument of compiled programs."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from types import FunctionType, NoneType
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from jaxlr.model.compiling import MAX_PROGRAMS, default_promotion, under_a_trace
from jaxlr.optimizers.sgd import Optimizer, sgd_rate
from jaxlr.optimizers.staging import staged

_TRACING_OPTIONS = jax.enable_x64, jax.default_matmul_precision, jax.default_prng_impl


def with_optimizer(
    function: Callable[..., Any], optimizer: Optimizer, *examples: Sequence[Any]
) -> Partial:
    """`partial(function, optimizer)`, staged under the promotion rules that optax needs.

    Tracing takes milliseconds, so it is repeated only for an optimizer that holds something from
    outside optax, such as the user's schedule: nothing else can change between two calls.
    """
    if sgd_rate(optimizer.update) is not None:
        return Partial(function, optimizer)
    stage = partial(staged, default_promotion()(partial(function, optimizer)), *examples)
    if under_a_trace() or (key := _optax_key(optimizer)) is None:
        return stage()
    leaves, structure = jax.tree.flatten(examples)
    settings = tuple(option.value for option in _TRACING_OPTIONS)
    key = function, key, structure, tuple(map(jax.typeof, leaves)), settings
    if not (slot := _slot(key)):
        slot.append(stage())
    return slot[0]


@lru_cache(maxsize=MAX_PROGRAMS)
def _slot(key: Hashable) -> list[Partial]:
    """Room for one staged function. The examples must not be cached: they hold the user's rows."""
    return []


def _optax_key(value: Any, outer: tuple[Any, ...] = ()) -> Hashable | None:
    """A key for optax's own functions closed over plain values; None if there is anything else."""
    kind: Any = type(value)
    if isinstance(value, int | float | str | NoneType | np.generic | np.dtype):
        return kind, repr(value)
    if isinstance(value, tuple | list):
        parts = list(value)
    elif kind is dict:
        parts = list(value.items())
    elif kind is FunctionType and value.__globals__.get("__name__", "").startswith("optax."):
        if any(value is function for function in outer):
            return None
        kind, outer = value.__code__, (*outer, value)
        try:
            parts = [cell.cell_contents for cell in value.__closure__ or ()]
        except ValueError:  # A variable that was never set.
            return None
        parts += [value.__defaults__, value.__kwdefaults__]
    else:
        return None
    keys = tuple(_optax_key(part, outer) for part in parts)
    return None if None in keys else (kind, keys)
