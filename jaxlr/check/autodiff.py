"""Judges JAX's own derivatives of a function, custom rules included."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlr.check.arithmetic import ladder
from jaxlr.check.arrays import in_precision, precision_scope, working_dtype
from jaxlr.check.causes import KINK, common_factor, unresolved
from jaxlr.check.derivatives import along, deciding, measurer, search
from jaxlr.check.interpreter import Run, UnknownPrimitive
from jaxlr.check.precise import (
    MAX_MPMATH_OPERATIONS,
    derivative,
    operations,
    random_signs,
    rounding_error,
    trace,
)
from jaxlr.check.pytrees import Flat, flatten, require_finite
from jaxlr.check.results import AutodiffResult
from jaxlr.check.verdict import Comparison, Entry, coarsest_resolution, worst_last

VectorFunction = Callable[[jax.Array], jax.Array]

_NOT_DEFINED = ("can't apply forward-mode autodiff", "Reverse-mode differentiation does not work")
_OTHER_VALUE = "the rule's forward pass returns another value than the function does"


class _Finding(NamedTuple):
    comparison: Comparison
    worst: Entry | None
    cause: str | None
    reference: str


@np.errstate(all="ignore")
def check_autodiff(
    f: Callable[..., Any], *args: Any, order: int = 1, seed: int = 0
) -> AutodiffResult:
    """Checks JAX's forward and reverse derivatives of `f` against the values that `f` computes.

    Each mode gets random tangents or cotangents. One that JAX does not define is left out, as is
    forward mode for a `custom_vjp`.

    Args:
        f: A JAX function that returns an array or a pytree of them.
        *args: Its arguments. Those that hold floats are differentiated, and the rest stay fixed.
        order: The highest order to check, in every composition of the two modes.
        seed: Decides the tangents and cotangents.

    Returns:
        A result that is truthy only for a pass, with a verdict for each mode.

    >>> check_autodiff(jnp.tanh, np.array([0.3, 2.0]), order=2).verdict
    'pass'
    """
    if not isinstance(order, int) or order < 1:
        raise ValueError(f"order is {order!r}, but must be a whole number from 1 up")
    point, of_vector = _on_vectors(f, args)
    widest = max((leaf.dtype for leaf in point.leaves.values()), key=lambda d: d.itemsize)
    x, rng = point.vector.astype(widest), np.random.default_rng(seed)
    _, dtype = in_precision(lambda: of_vector(jnp.array(x)), working_dtype(*point.leaves.values()))
    with precision_scope(dtype):
        found = dict(_modes(of_vector, jnp.array(x), order, point.name, rng))
    if not found:
        raise ValueError("JAX can differentiate f in neither forward nor reverse mode")
    mode = max(found, key=lambda mode: worst_last(found[mode].comparison))
    comparison, worst, cause, reference = found[mode]
    verdicts = {mode: finding.comparison.verdict for mode, finding in found.items()}
    return AutodiffResult(
        comparison.verdict,
        comparison.resolution,
        worst,
        cause and f"in {mode} mode, {cause}",
        verdicts,
        reference,
    )


def _on_vectors(f: Callable[..., Any], args: tuple[Any, ...]) -> tuple[Flat, VectorFunction]:
    """The floats in `args`, and f as a map from a vector of those to one of the floats it returns.

    A complex number counts as its two parts.
    """
    structure: Any
    leaves, structure = jax.tree.flatten(args)
    floats = structure.unflatten(map(_floats_of, leaves))
    if not jax.tree.leaves(floats):
        raise ValueError("no argument holds floats, so there is nothing to differentiate")
    point = flatten("args", floats)
    require_finite(point)

    def of_vector(vector: jax.Array) -> jax.Array:
        def restored(given: Any, floats: Any) -> Any:
            if isinstance(floats, dict):
                return jax.lax.complex(floats["real"], floats["imag"])
            return given if floats is None else floats

        varied = structure.flatten_up_to(point.structure.unflatten(point.split(vector)))
        result = f(*structure.unflatten(map(restored, leaves, varied, strict=True)))
        if not (outputs := jax.tree.leaves(jax.tree.map(_floats_of, result))):
            raise ValueError("f returned no floats, so there is nothing to differentiate")
        return jnp.concatenate([jnp.ravel(output) for output in outputs])

    return point, of_vector


def _floats_of(leaf: Any) -> Any:
    """The leaf if it is real, its two parts if it is complex, and otherwise None."""
    if not isinstance(leaf, float | complex | np.generic | np.ndarray | jax.Array):
        return None
    dtype = getattr(leaf, "dtype", type(leaf))
    if jnp.issubdtype(dtype, jnp.complexfloating):
        return {"real": leaf.real, "imag": leaf.imag}
    return leaf if jnp.issubdtype(dtype, jnp.floating) else None


def _modes(
    f: VectorFunction,
    x: jax.Array,
    order: int,
    name: Callable[[int], str],
    rng: np.random.Generator,
) -> Iterator[tuple[str, _Finding]]:
    """Each derivative is judged as the first derivative of the one below it."""
    level, scale = {"": f}, 0.0
    for _ in range(order):
        below, level = level, {}
        for (lower, g), mode in product(below.items(), ("reverse", "forward")):
            label = f"{mode} over {lower}" if lower else mode
            like = x if mode == "forward" else g(x)
            # Sizes away from 1, and both signs, so that no rule can ignore them unseen.
            signs = random_signs(rng, like.shape)
            seeds = [jnp.array(3 * signs * factor, like.dtype) for factor in (1, -0.2)]
            names = name if "reverse" in label else _output
            try:
                findings = [_judge(g, x, mode, seed, names, scale) for seed in seeds]
            except NotImplementedError:
                continue
            finding = max(findings, key=lambda finding: worst_last(finding.comparison))
            yield label, finding
            if finding.comparison.verdict != "fail":
                level[label] = partial(_claim, g, mode, seeds[0])
                sizes = (np.nan_to_num(v.comparison.scale.max(), posinf=0) for v in findings)
                scale = max(scale, *sizes)


def _output(index: int) -> str:
    return f"output {index}"


def _value_and_claim(
    g: VectorFunction, mode: str, seed: jax.Array, x: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """JAX's value of g while it differentiates, and its product of the Jacobian with `seed`."""
    if mode == "forward":
        return jax.jvp(g, (x,), (seed,))
    value, pull = jax.vjp(g, x)
    return value, pull(seed)[0]


def _claim(g: VectorFunction, mode: str, seed: jax.Array, x: jax.Array) -> jax.Array:
    return _value_and_claim(g, mode, seed, x)[1]


def _judge(
    g: VectorFunction,
    x: jax.Array,
    mode: str,
    seed: jax.Array,
    name: Callable[[int], str],
    scale: float,
) -> _Finding:
    """`scale` is that of the derivatives so far, against which one that is 0 can be resolved."""
    both = partial(_value_and_claim, g, mode, seed)
    try:
        value, got = (np.asarray(part, float) for part in both(x))
    except Exception as error:
        if any(text in str(error) for text in _NOT_DEFINED):
            raise NotImplementedError from error
        failure = Comparison(np.full(1, np.nan), np.ones(1), np.ones(1), np.ones(1), x.dtype)
        return _Finding(failure, None, f"JAX raised {type(error).__name__}: {error}", "none")
    if (c := _compare_values(g, lambda x: both(x)[0], x, value)).verdict == "fail":
        return _Finding(c, c.worst(lambda index: _output(index[0])), _OTHER_VALUE, "f itself")
    try:
        c, reference, is_kink = _by_interpreter(g, x, mode, seed, got)
    except UnknownPrimitive as primitive:
        c, name, is_kink = _by_differences(jax.jit(g), x, mode, seed, got, name)
        reference = f"differences, as f uses {primitive}"
    except jax.errors.JAXTypeError:
        c, name, is_kink = _by_differences(g, x, mode, seed, got, name)
        reference = "differences, as f cannot be traced"
    c = replace(c, scale=np.maximum(c.scale, scale))
    causes = {
        "pass": None,
        "fail": common_factor([c]) if np.isfinite(got).all() else "the derivative is NaN or inf",
        "inconclusive": KINK if is_kink else unresolved("float64 arguments", "another point"),
    }
    return _Finding(c, c.worst(lambda index: name(index[0])), causes[c.verdict], reference)


def _compare_values(
    g: VectorFunction, by_rule: VectorFunction, x: jax.Array, got: np.ndarray
) -> Comparison:
    """A custom rule computes the function's value anew, and a training run would see that one."""
    expected = np.asarray(g(x), float)
    scale = np.full(got.shape, np.max(abs(expected), where=np.isfinite(expected), initial=0))
    bound = np.full(got.shape, np.inf)
    if not np.array_equal(got, expected, equal_nan=True):
        try:
            f, at = next(ladder(x.dtype)), np.asarray(x, float)
            bound = np.add(*(rounding_error(trace(h, x), f, at) for h in (g, by_rule)))
        except UnknownPrimitive, jax.errors.JAXTypeError:
            bound = scale * coarsest_resolution(x.dtype)
    return Comparison(got, expected, np.where(np.isfinite(expected), bound, np.inf), scale, x.dtype)


def _by_interpreter(
    g: VectorFunction, x: jax.Array, mode: str, seed: jax.Array, got: np.ndarray
) -> tuple[Comparison, str, bool]:
    """The comparison, the name of the arithmetic that settled it, and whether x is a kink."""
    program, at, arithmetics = trace(g, x), np.asarray(x, float), list(ladder(x.dtype))
    bound = rounding_error(trace(partial(_claim, g, mode, seed), x), arithmetics[0], at)
    # Rounding that turns a finite result into NaN is no excuse for one.
    bound = np.where(np.isfinite(got), np.nan_to_num(bound, nan=np.inf, posinf=np.inf), 0)
    times, vector = Run.jvp if mode == "forward" else Run.vjp, np.asarray(seed, float)
    for f in arithmetics:
        value, doubt, run = derivative(program, f, lambda run: times(run, vector), at)
        expected = value.astype(float)
        scale = np.max(abs(expected), where=doubt < abs(expected), initial=0)
        floor = 4 * float(jnp.finfo(working_dtype(np.asarray(x))).eps) * np.nan_to_num(scale)
        is_settled = (doubt <= np.minimum(bound, scale) + floor).all()
        if is_settled or operations(run) * max(1, f.digits / 50) > MAX_MPMATH_OPERATIONS:
            break
    is_exact = not (scale or doubt.any() or got.any())
    bound = np.where(abs(expected) < float(jnp.finfo(x.dtype).max), bound + floor + doubt, np.inf)
    c = Comparison(got, expected, bound, np.full(got.shape, scale + is_exact), x.dtype)
    return c, f.name, bool(f.digits and (doubt > scale / 100).any())


def _by_differences(
    g: VectorFunction,
    x: jax.Array,
    mode: str,
    seed: jax.Array,
    got: np.ndarray,
    name: Callable[[int], str],
) -> tuple[Comparison, Callable[[int], str], bool]:
    """The comparison, the way to name its entries, and whether x is a kink."""
    at, vector = np.asarray(x, float), np.asarray(seed, float)

    def values(point: np.ndarray) -> np.ndarray:
        return np.asarray(g(jnp.array(point, x.dtype)), float)

    if mode == "forward":
        line = along(values, at, vector, got, x.dtype)
        return line, name, bool(line.found.is_kink.any())
    rng = np.random.default_rng(0)
    measure = measurer(lambda point: values(point) @ vector, at, got[None], x.dtype, rng)
    lines = list(search(measure, np.arange(len(at))))
    # As in the interpreter's comparison, all the entries share a scale.
    scale = np.max([line.found.scale for line in lines], 0)
    line = deciding([replace(line, scale=np.fmax(line.scale, scale)) for line in lines])
    return line, lambda _: f"a direction from {name(line.index[0])}", bool(line.found.is_kink.any())
