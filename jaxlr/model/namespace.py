"""The few operations that NumPy and JAX spell differently. Only a JAX array makes them import JAX.

The model and the solver are written once, over `namespace(x)` and these functions.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxlr.model import blas
from jaxlr.model.params import Array

_HOST_TYPES = (np.ndarray, np.generic, float, int)


def namespace(*arrays: Array) -> Any:
    """`jax.numpy` if any of the arrays is JAX's, and otherwise `numpy`."""
    for array in arrays:
        if not isinstance(array, _HOST_TYPES):
            return array.__array_namespace__()
    return np


def _lax() -> Any:
    from jax import lax

    return lax


def contract(a: Array, b: Array, axis: int = 0) -> Array:
    """The sum over a's last axis and one axis of b, of which neither has more than two."""
    xp = namespace(a, b)
    if xp is np:
        return a @ (b.T if axis else b)
    # GPUs would otherwise round the factors of a float32 product to TF32.
    return xp.tensordot(a, b, (-1, axis), precision="highest")


def as_laid_out(values: Array) -> Array:
    """Stops XLA folding a transposition into a product, which on CPU makes it twice as slow."""
    if namespace(values) is np or values.ndim == 1:
        return values
    return _lax().optimization_barrier(values)


def stop_gradient(values: Array) -> Array:
    """The values, as a constant for autodiff."""
    return values if namespace(values) is np else _lax().stop_gradient(values)


class Labels:
    """Each row's own class within class-major (K, n) arrays."""

    def __init__(self, y: Array, like: Array) -> None:
        xp = self.xp = namespace(y, like)
        if xp is np:
            self.places = y * np.intp(len(y)) + np.arange(len(y))
        else:
            self.places = xp.arange(len(like)).reshape(-1, *[1] * y.ndim) == y

    def get(self, values: Array) -> Array:
        """`values[y[i], i]` for each row i."""
        if self.xp is np:
            return values.take(self.places)
        return self.xp.where(self.places, values, 0).sum(0)

    def set(self, values: Array, new: Array) -> Array:
        """`values` with `new[i]` at `[y[i], i]`. A NumPy array may be changed in place."""
        if self.xp is not np:
            return self.xp.where(self.places, new, values)
        values = np.ascontiguousarray(values)
        values.ravel()[self.places] = new
        return values


def segment_sum(values: Array, segments: Array, count: int) -> Array:
    """The sums of (n,) or (m, n) values over each of `count` segments: (count,) or (count, m).

    `segments` is (c, n): each value belongs to c of them.
    """
    xp = namespace(values, segments)
    if xp is not np:
        sums = xp.zeros((count, *values.shape[:-1]), values.dtype)
        return sums.at[segments].add(values.T, mode="promise_in_bounds")
    return blas.segment_sum(values, segments, count)


def map_rows(function: Callable[[Array], Array], stack: Array, batch_size: int = 1) -> Array:
    """The stack of `function(row)`. JAX takes `batch_size` rows at a time."""
    if namespace(stack) is np:
        return np.stack([function(row) for row in stack])
    return _lax().map(function, stack, batch_size=batch_size)


def while_loop[State](
    xp: Any, condition: Callable[[State], Array], body: Callable[[State], State], state: State
) -> State:
    """Python's `while` for NumPy, and `lax.while_loop` for JAX."""
    if xp is not np:
        return _lax().while_loop(condition, body, state)
    while condition(state):
        state = body(state)
    return state


def when[State](condition: Array, function: Callable[[], State], otherwise: State) -> State:
    """`function()` if the condition holds. Under `vmap`, it runs only if some member needs it."""
    xp = namespace(condition)
    return while_loop(xp, lambda s: s[0], lambda _: (False, function()), (condition, otherwise))[1]


def select[State](condition: Array, first: State, second: State) -> State:
    """One of two arrays, or of two nested tuples of arrays."""
    xp = namespace(condition)
    if xp is np:
        return first if condition else second
    return tree_map(lambda a, b: xp.where(condition, a, b), first, second)


def tree_map(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """`jax.tree.map` for nested tuples."""
    if not isinstance(first, tuple):
        return None if first is None else function(first, *others)
    parts = [tree_map(function, *members) for members in zip(first, *others, strict=True)]
    return type(first)(*parts) if hasattr(first, "_fields") else tuple(parts)
