"""JAX's primitives on NumPy arrays, and their derivatives, written without JAX's own rules."""

from collections.abc import Callable
from typing import Any

import numpy as np

Formula = Callable[..., Any]

SLOPES: dict[str, tuple[Formula, ...]] = {
    "add": (lambda f, y, a, b: 1, lambda f, y, a, b: 1),
    "sub": (lambda f, y, a, b: 1, lambda f, y, a, b: -1),
    "mul": (lambda f, y, a, b: b, lambda f, y, a, b: a),
    "divide": (lambda f, y, a, b: f("divide", 1, b), lambda f, y, a, b: -f("divide", y, b)),
    "power": (
        lambda f, y, a, b: np.where(b == 0, 0, b * f("power", a, b - 1)),
        lambda f, y, a, b: y * f("log", a),
    ),
    "neg": (lambda f, y, x: -1,),
    "abs": (lambda f, y, x: np.where(x < 0, -1, 1),),
    "square": (lambda f, y, x: 2 * x,),
    "sqrt": (lambda f, y, x: f("divide", 0.5, y),),
    "rsqrt": (lambda f, y, x: -y * y * y / 2,),
    "exp": (lambda f, y, x: y,),
    "exp2": (lambda f, y, x: y * f("log", f.array(2)),),
    "expm1": (lambda f, y, x: f("exp", x),),
    "log": (lambda f, y, x: f("divide", 1, x),),
    "log1p": (lambda f, y, x: f("divide", 1, 1 + x),),
    "logistic": (lambda f, y, x: y / (1 + f("exp", x)),),
    "sin": (lambda f, y, x: f("cos", x),),
    "cos": (lambda f, y, x: -f("sin", x),),
    "tan": (lambda f, y, x: 1 + y * y,),
    "atan": (lambda f, y, x: 1 / (1 + x * x),),
    "sinh": (lambda f, y, x: f("cosh", x),),
    "cosh": (lambda f, y, x: f("sinh", x),),
    "tanh": (lambda f, y, x: f("cosh", x) ** -2,),
    "erf": (lambda f, y, x: 2 * f("exp", -x * x) / _root_pi(f),),
    "erfc": (lambda f, y, x: -2 * f("exp", -x * x) / _root_pi(f),),
    "log_ndtr": (lambda f, y, x: _root_2(f) / _root_pi(f) / f("erfcx", -x / _root_2(f)),),
    "loggamma": (lambda f, y, x: f("digamma", x),),
    "floor": (lambda f, y, x: 0,),
    "ceil": (lambda f, y, x: 0,),
    "sign": (lambda f, y, x: 0,),
}
"""For each entrywise function, its partial derivatives. `f` is an Arithmetic and `y` the value."""

VALUES: dict[str, Formula] = {
    "add": lambda f, a, b: a + b,
    "sub": lambda f, a, b: a - b,
    "mul": lambda f, a, b: a * b,
    "neg": lambda f, x: -x,
    "abs": lambda f, x: abs(x),
    "square": lambda f, x: x * x,
    "sign": lambda f, x: 1 * (x > 0) - 1 * (x < 0),
    "rsqrt": lambda f, x: f("divide", 1, f("sqrt", x)),
    "exp2": lambda f, x: f("power", 2, x),
    "logistic": lambda f, x: 1 / (1 + f("exp", -x)),
}
"""Those entrywise functions that an Arithmetic does not know by name."""

SYNONYMS = {"add_any": "add", "div": "divide", "pow": "power", "lgamma": "loggamma"}

TESTS: dict[str, Formula] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "is_finite": lambda x: abs(x) < np.inf,
    "argmax": lambda x, axes, **_: x.argmax(axes[0]),
    "argmin": lambda x, axes, **_: x.argmin(axes[0]),
}
"""Primitives that turn real numbers into booleans or indices."""


def _root_pi(f: Any) -> np.ndarray:
    return f("sqrt", f("acos", f.array(-1)))


def _root_2(f: Any) -> np.ndarray:
    return f("sqrt", f.array(2))


def _broadcast(x: np.ndarray, shape: Any, broadcast_dimensions: Any, **_: Any) -> np.ndarray:
    new = tuple(axis for axis in range(len(shape)) if axis not in broadcast_dimensions)
    return np.broadcast_to(np.expand_dims(x, new), shape)


def _slice(x: np.ndarray, start_indices: Any, limit_indices: Any, strides: Any) -> np.ndarray:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim, strict=True))]


MOVES: dict[str, Formula | None] = {
    "broadcast_in_dim": _broadcast,
    "slice": _slice,
    "reshape": lambda x, new_sizes, dimensions, **_: x.transpose(
        dimensions or range(x.ndim)
    ).reshape(new_sizes),
    "squeeze": lambda x, dimensions: x.squeeze(dimensions),
    "transpose": lambda x, permutation: x.transpose(permutation),
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "select_n": lambda which, *cases: np.choose(which, cases),
    **dict.fromkeys(["stop_gradient", "copy", "name", "reduce_precision"], lambda x, **_: x),
    **dict.fromkeys(["gather", "scatter", "dynamic_slice", "dynamic_update_slice", "pad", "rev"]),
    **dict.fromkeys(["split", "stack", "unstack", "tile", "optimization_barrier"]),
}
"""Primitives that only move entries. Where there is no formula, JAX says what goes where."""


def _extreme(choose: str) -> Formula:
    def reduce(places: list[np.ndarray], x: np.ndarray, axes: Any, **_: Any) -> np.ndarray:
        kept = [size for axis, size in enumerate(x.shape) if axis not in axes]
        x, place = (
            np.moveaxis(v, axes, range(-len(axes), 0)).reshape(*kept, -1) for v in (x, places[0])
        )
        return np.take_along_axis(place, getattr(x, choose)(-1, keepdims=True), -1)[..., 0]

    return reduce


CHOICES: dict[str, Formula] = {
    "max": lambda places, a, b: np.where((a >= b) | (a != a), *places),
    "min": lambda places, a, b: np.where((a <= b) | (a != a), *places),
    "clamp": lambda places, low, x, high: np.select([x < low, x > high], places[::2], places[1]),
    "reduce_max": _extreme("argmax"),
    "reduce_min": _extreme("argmin"),
}
"""Primitives that pick entries by value. Given the entries' numbers, each returns those picked."""


def dot_axes(lhs: int, rhs: int, dimension_numbers: Any) -> tuple[list[int], list[int], list[int]]:
    """`einsum`'s labels for the two factors of a `dot_general` of these ranks, and its result."""
    (lhs_summed, rhs_summed), (lhs_batch, rhs_batch) = dimension_numbers
    shared = dict(zip((*rhs_summed, *rhs_batch), (*lhs_summed, *lhs_batch), strict=True))
    left, right = list(range(lhs)), [shared.get(axis, lhs + axis) for axis in range(rhs)]
    free = [label for label in left + right if label not in shared.values()]
    return left, right, [*lhs_batch, *free]
