"""The user's functions as arguments of compiled programs, identified by what they compute.

`jit` identifies a function by the object. It then misses that an equal one was made anew, and goes
on running the old version of one whose closure or globals have changed.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal
from jax.tree_util import Partial

from jaxlr.model.compiling import under_a_trace


@dataclass(frozen=True)
class _Keyed:
    """A function that equals any other with the same key."""

    key: Hashable
    function: Callable[..., Any] = field(compare=False)

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)


def staged(function: Callable[..., Any], *examples: Sequence[Any]) -> Partial:
    """`function` as it stands now, for arguments that are shaped like one of the `examples`.

    It is traced here, under the user's own JAX settings. The arrays that it closes over, PRNG keys
    included, become data, so new values of those compile nothing.
    """
    programs, constants, keys = {}, [], []
    for place, example in enumerate(examples):
        # A new function each time, because JAX remembers the traces of one that it has seen.
        traced, shapes = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*example)
        jaxpr, structure = traced.jaxpr, jax.tree.structure(shapes)
        fixed = {i: v.val for i, v in enumerate(jaxpr.outvars) if isinstance(v, Literal)}
        computed = [v for v in jaxpr.outvars if not isinstance(v, Literal)]
        programs[_shapes(example)] = place, jaxpr, structure
        constants.append((list(traced.consts), fixed))
        keys.append((_jaxpr_key(jaxpr, computed), structure))

    def run(constants: list[Any], *args: Any) -> Any:
        place, jaxpr, structure = programs[_shapes(args)]
        closed_over, fixed = constants[place]
        results = jax.core.eval_jaxpr(jaxpr, closed_over, *jax.tree.leaves(args))
        return jax.tree.unflatten(structure, [fixed.get(i, v) for i, v in enumerate(results)])

    return Partial(_Keyed(tuple(keys), run), jax.tree.map(_as_data, constants))


def _as_data(constant: Any) -> Any:
    if isinstance(constant, jax.Array):
        return constant
    return np.asarray(constant, jax.typeof(constant).dtype)


def _shapes(arguments: Sequence[Any]) -> Hashable:
    return tuple(np.shape(leaf) for leaf in jax.tree.leaves(arguments))


def _jaxpr_key(jaxpr: Any, results: Sequence[Any]) -> Hashable:
    """Equal for two programs only if these results are. Their text would leave out constants."""
    needed: list[Any] = []
    used = set(map(id, results))
    for equation in reversed(jaxpr.eqns):
        if equation.effects or not used.isdisjoint(map(id, equation.outvars)):
            needed.append(equation)
            used.update(map(id, equation.invars))
    inputs = [*jaxpr.constvars, *jaxpr.invars]
    variables = [*inputs, *(v for equation in needed for v in equation.outvars)]
    number = {variable: place for place, variable in enumerate(variables)}

    def operands(atoms: Sequence[Any]) -> Hashable:
        return tuple(_array_key(v.val) if isinstance(v, Literal) else number[v] for v in atoms)

    def options(equation: Any) -> Hashable:
        # A custom derivative rule is a new object in each trace, and only a transformation runs it.
        if equation.primitive.name.startswith(("custom_jvp", "custom_vjp")) and not under_a_trace():
            return _option_key(equation.params["call_jaxpr"])
        return tuple((name, _option_key(value)) for name, value in equation.params.items())

    equations = tuple((e.primitive, operands(e.invars), options(e)) for e in needed)
    return len(inputs), tuple(v.aval for v in variables), equations, operands(results)


def _option_key(value: Any) -> Hashable:
    if hasattr(value, "eqns"):
        constants = tuple(map(_array_key, getattr(value, "consts", ())))
        jaxpr = getattr(value, "jaxpr", value)
        return _jaxpr_key(jaxpr, jaxpr.outvars), constants
    return tuple(map(_option_key, value)) if isinstance(value, tuple | list) else value


def _array_key(values: Any) -> Hashable:
    kind = jax.typeof(values)
    if jax.dtypes.issubdtype(kind.dtype, jax.dtypes.prng_key):
        with jax.core.eval_context():
            values = jax.random.key_data(values)
    return kind, np.asarray(values).tobytes()
