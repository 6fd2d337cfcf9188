"""Runs a traced JAX function in any `Arithmetic`, and differentiates it by the chain rule.

It follows the values that the function computes, and so ignores custom derivative rules and
`stop_gradient`. That makes it a witness against JAX's own derivatives.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from jaxlr.check.arithmetic import Arithmetic
from jaxlr.check.primitives import CHOICES, MOVES, SLOPES, SYNONYMS, TESTS, VALUES, dot_axes

Map = Callable[[np.ndarray], np.ndarray]
Noise = Callable[[np.ndarray, str, Any], np.ndarray]  # (values, function, its traced dtype)

_CALLS = ("jit", "closed_call", "remat2", "custom_jvp_call", "custom_vjp_call")


class UnknownPrimitive(Exception):
    """The function uses a primitive that the interpreter lacks. The message is its name."""


@dataclass(eq=False)
class Node:
    """A value. For each operand that varies, `links` holds it and the Jacobian's two products."""

    value: np.ndarray
    links: Sequence[tuple[Node, Map, Map]] = ()
    varies: bool = False


@dataclass
class Run:
    """One run of a program with one array as its result, differentiable in its first argument."""

    f: Arithmetic
    noise: Noise = lambda values, *_: values
    tape: list[Node] = field(default_factory=list)

    def start(self, program: ClosedJaxpr, x: np.ndarray, *fixed: np.ndarray) -> Run:
        """Evaluates the program. The tape then runs from x to the result."""
        self.tape = [Node(self.f.array(x), varies=True)]
        (result,) = self._call(program, [self.tape[0], *map(self._constant, fixed)])
        self._entrywise("add", [result, self._constant(0.0)], None)
        return self

    @property
    def value(self) -> np.ndarray:
        return self.tape[-1].value

    def jvp(self, tangent: np.ndarray) -> np.ndarray:
        """The Jacobian times a tangent."""
        tangents = {self.tape[0]: self.f.array(tangent)}
        for node in self.tape[1:]:
            parts = (self._rounded(push(tangents[operand])) for operand, push, _ in node.links)
            tangents[node] = self.f.array(sum(parts, np.zeros(node.value.shape)))
        return tangents[self.tape[-1]]

    def vjp(self, cotangent: np.ndarray) -> np.ndarray:
        """A cotangent times the Jacobian."""
        sums = {self.tape[0]: np.zeros(self.tape[0].value.shape), self.tape[-1]: cotangent}
        for node in filter(sums.__contains__, reversed(self.tape[1:])):
            total = self.f.array(sums.pop(node))
            for operand, _, pull in node.links:
                sums[operand] = sums.get(operand, 0) + self._rounded(pull(total))
        return self.f.array(sums[self.tape[0]])

    def _rounded(self, values: np.ndarray) -> np.ndarray:
        return self.noise(self.f.array(values), "add", None)

    def _constant(self, value: Any) -> Node:
        if jnp.issubdtype(dtype := jnp.result_type(value), jax.dtypes.prng_key):
            raise UnknownPrimitive("random keys")
        is_real = jnp.issubdtype(dtype, jnp.floating)
        return Node(self.f.array(np.asarray(value, float)) if is_real else np.array(value))

    def _record(self, value: Any, *links: tuple[Node, Map, Map]) -> Node:
        varying = [link for link in links if link[0].varies]
        self.tape.append(Node(self.f.array(value), varying, bool(varying)))
        return self.tape[-1]

    def _call(self, program: Any, arguments: Sequence[Node]) -> list[Node]:
        jaxpr, constants = getattr(program, "jaxpr", program), getattr(program, "consts", ())
        inputs = [*map(self._constant, constants), *arguments]
        nodes = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))

        def read(atoms: Sequence[Any]) -> list[Node]:
            return [self._constant(a.val) if isinstance(a, Literal) else nodes[a] for a in atoms]

        for equation in jaxpr.eqns:
            results = self._apply(equation, read(equation.invars))
            nodes.update(zip(equation.outvars, results, strict=True))
        return read(jaxpr.outvars)

    def _apply(self, equation: JaxprEqn, nodes: list[Node]) -> list[Node]:
        name, params = equation.primitive.name, equation.params
        name, values = SYNONYMS.get(name, name), [node.value for node in nodes]
        dtypes = [variable.aval.dtype for variable in equation.outvars]  # type: ignore[attr-defined]
        if any(jnp.issubdtype(dtype, jnp.complexfloating) for dtype in dtypes):
            raise UnknownPrimitive("complex numbers")
        if name in _CALLS:
            body = params["jaxpr" if "jaxpr" in params else "call_jaxpr"]
            if name == "custom_jvp_call" and body.jaxpr.debug_info.func_name == "log_ndtr":
                # JAX's value for this is a series that it cuts short at 11 digits.
                return [self._entrywise("log_ndtr", nodes, dtypes[0])]
            return self._call(body, nodes)
        if name == "cond":
            return self._call(params["branches"][int(values[0])], nodes[1:])
        if name in TESTS:
            return [Node(np.asarray(TESTS[name](*values, **params), dtypes[0]))]
        if name == "convert_element_type":
            if not jnp.issubdtype(dtypes[0], jnp.floating):
                return [Node(values[0].astype(dtypes[0]))]
            return [self._entrywise("mul", [nodes[0], self._constant(1.0)], dtypes[0])]
        if name in MOVES or (name in CHOICES and any(map(_is_real, values))):
            return self._move(equation, nodes)
        if not any(map(_is_real, values)):  # Labels and indices are exact in JAX.
            return list(map(self._constant, _bind(equation, *values)))
        if name == "integer_pow":
            name, nodes = "power", [*nodes, self._constant(float(params["y"]))]
        if name in SLOPES:
            return [self._entrywise(name, nodes, dtypes[0])]
        if name in ("reduce_sum", "dot_general", "cumsum", "scatter-add"):
            return [self._sum(equation, nodes, dtypes[0])]
        raise UnknownPrimitive(name)

    def _entrywise(self, name: str, nodes: list[Node], dtype: Any) -> Node:
        f, values = self.f, [self.f.array(node.value) for node in nodes]
        y = f.array(VALUES[name](f, *values) if name in VALUES else f(name, *values))
        rounded = self.noise(y, name, dtype)
        if not any(node.varies for node in nodes):  # Whole numbers may be labels or exponents.
            return self._record(np.where(f("floor", y) == y, y, rounded))

        def link(node: Node, slope: Callable[..., Any]) -> tuple[Node, Map, Map]:
            def times(change: np.ndarray) -> np.ndarray:
                # A branch that was not taken adds nothing, even where its slope is NaN.
                product = f.array(change * slope(f, rounded, *values))
                return np.where(change == 0, 0, self.noise(product, name, None))

            stretched = tuple(np.flatnonzero(np.not_equal(node.value.shape or 1, y.shape)).tolist())
            return node, times, lambda c: np.reshape(times(c).sum(stretched), node.value.shape)

        return self._record(rounded, *map(link, nodes, SLOPES[name], strict=True))

    def _move(self, equation: JaxprEqn, nodes: list[Node]) -> list[Node]:
        """Numbers the operands' real entries, moves the numbers, and looks the entries up."""
        name, real = equation.primitive.name, [node for node in nodes if _is_real(node.value)]
        ends = np.cumsum([0, *(node.value.size for node in real)])
        spans = {node: slice(*ends[i : i + 2]) for i, node in enumerate(real)}
        places = [np.r_[spans[n]].reshape(n.value.shape) if n in spans else n.value for n in nodes]
        if name in CHOICES:
            moved = [CHOICES[name](places, *(node.value for node in nodes), **equation.params)]
        elif formula := MOVES[name]:
            moved = [formula(*places, **equation.params)]
        else:
            moved = _bind(
                equation,
                *(p * 1.0 if n in spans else p for n, p in zip(nodes, places, strict=True)),
            )
        if not real:
            return list(map(self._constant, moved))
        pool = np.concatenate([*(node.value.ravel() for node in real), self.f.array([np.nan])])

        def link(index: np.ndarray, node: Node) -> tuple[Node, Map, Map]:
            def push(tangent: np.ndarray) -> np.ndarray:
                padded = np.zeros_like(pool)
                padded[spans[node]] = tangent.ravel()
                return padded[index]

            def pull(cotangent: np.ndarray) -> np.ndarray:
                return _added(index, cotangent, len(pool))[spans[node]].reshape(node.value.shape)

            return node, push, pull

        indices = (np.nan_to_num(place, nan=-1).astype(int) for place in moved)
        return [self._record(pool[i], *map(partial(link, i), spans)) for i in indices]

    def _sum(self, equation: JaxprEqn, nodes: list[Node], dtype: Any) -> Node:
        """Primitives that are linear in each operand. Terms may cancel, so each is rounded."""
        name, params = equation.primitive.name, equation.params
        a, *rest = (
            self.noise(n.value, name, dtype) if _is_real(n.value) else n.value for n in nodes
        )
        shape = equation.outvars[0].aval.shape  # type: ignore[attr-defined]
        links: list[tuple[Node, Map, Map]]
        if name == "reduce_sum":
            axes = params["axes"]
            zeros = np.zeros(a.shape)
            links = [(nodes[0], lambda t: t.sum(axes), lambda c: np.expand_dims(c, axes) + zeros)]
        elif name == "cumsum":
            axis, forward = params["axis"], not params["reverse"]
            links = [
                (nodes[0], partial(_cumsum, axis, forward), partial(_cumsum, axis, not forward))
            ]
        elif name == "dot_general":
            b, (i, j, k) = rest[0], dot_axes(a.ndim, rest[0].ndim, params["dimension_numbers"])
            links = [
                (nodes[0], lambda t: np.einsum(t, i, b, j, k), lambda c: np.einsum(c, k, b, j, i)),
                (nodes[1], lambda t: np.einsum(a, i, t, j, k), lambda c: np.einsum(a, i, c, k, j)),
            ]
        else:
            index = _destinations(equation, a, *rest)
            links = [
                (
                    nodes[2],
                    lambda t: _added(index, t, a.size + 1)[1:].reshape(shape),
                    lambda c: np.append(0, c)[index],
                ),
                (nodes[0], lambda t: t, lambda c: c),
            ]
        value = self.f.array(links[0][1](a) if name != "scatter-add" else a + links[0][1](rest[1]))
        terms = max(1, *(node.value.size // max(1, value.size) for node in nodes))
        return self._record(value + terms**0.5 * (self.noise(value, name, dtype) - value), *links)


def _is_real(values: np.ndarray) -> bool:
    return values.dtype.kind in "fO"


def _added(index: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    total = np.zeros(size, values.dtype)
    np.add.at(total, index.ravel(), values.ravel())
    return total


def _cumsum(axis: int, forward: bool, values: np.ndarray) -> np.ndarray:
    return values.cumsum(axis) if forward else np.flip(np.flip(values, axis).cumsum(axis), axis)


def _bind(equation: JaxprEqn, *values: Any) -> list[Any]:
    """The primitive as JAX runs it, on numbers that float64 holds exactly."""
    traced = (variable.aval.dtype for variable in equation.invars)  # type: ignore[attr-defined]
    dtypes = [dtype if jnp.issubdtype(dtype, jnp.integer) else None for dtype in traced]
    with jax.enable_x64(True):
        results = equation.primitive.bind(
            *map(jnp.array, values, dtypes, strict=True), **equation.params
        )
    return results if equation.primitive.multiple_results else [results]


def _destinations(
    equation: JaxprEqn, operand: np.ndarray, indices: np.ndarray, updates: np.ndarray
) -> np.ndarray:
    """For each update of a `scatter-add`, the entry that it goes to, from 1; 0 if it is dropped."""
    with jax.enable_x64(True):
        scatter = partial(_bind, equation, np.zeros(operand.shape), indices)
        numbers = np.arange(1.0, operand.size + 1).reshape(operand.shape)
        return np.asarray(jax.vjp(scatter, np.zeros(updates.shape))[1]([numbers])[0], int)
