"""Judges JAX's own derivatives of a function, custom rules included."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlr.check.arithmetic import ladder
from jaxlr.check.arrays import in_precision, is_float, precision_scope, working_dtype
from jaxlr.check.derivatives import KINK, along, common_factor, deciding, measurer, search
from jaxlr.check.interpreter import Run, UnknownPrimitive
from jaxlr.check.precise import (
    MAX_MPMATH_OPERATIONS,
    derivative,
    operations,
    random_signs,
    rounding_error,
    trace,
)
from jaxlr.check.pytrees import flatten, require_finite
from jaxlr.check.results import AutodiffResult
from jaxlr.check.verdict import Comparison, Entry, telling

VectorFunction = Callable[[jax.Array], jax.Array]

_NOT_DEFINED = ("can't apply forward-mode autodiff", "Reverse-mode differentiation does not work")
_UNRESOLVED = "rounding could hide an error of over 1% here; try float64 arguments or another point"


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
    structure: Any
    leaves, structure = jax.tree.flatten(args)
    varying = [isinstance(v, float) or (hasattr(v, "dtype") and is_float(v)) for v in leaves]
    if not any(varying):
        raise ValueError("no argument holds floats, so there is nothing to differentiate")
    point = flatten(
        "args",
        structure.unflatten(v if on else None for v, on in zip(leaves, varying, strict=True)),
    )
    require_finite(point)

    def of_vector(vector: jax.Array) -> jax.Array:
        parts = iter(point.split(vector))
        result = f(
            *structure.unflatten(
                next(parts) if on else v for v, on in zip(leaves, varying, strict=True)
            )
        )
        outputs = [v.ravel() for v in map(jnp.asarray, jax.tree.leaves(result)) if is_float(v)]
        if not outputs:
            raise ValueError("f returned no floats, so there is nothing to differentiate")
        return jnp.concatenate(outputs)

    widest = max((leaf.dtype for leaf in point.leaves.values()), key=lambda d: d.itemsize)
    as_x = lambda: jnp.array(point.vector.astype(widest))  # noqa: E731
    _, dtype = in_precision(lambda: of_vector(as_x()), working_dtype(*point.leaves.values()))
    with precision_scope(dtype):
        found = dict(_modes(of_vector, as_x(), order, point.name, np.random.default_rng(seed)))
    if not found:
        raise ValueError("JAX can differentiate f in neither forward nor reverse mode")
    mode = max(found, key=lambda mode: telling(found[mode].comparison))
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
        for (lower, g), mode in (
            (item, mode) for item in below.items() for mode in ("reverse", "forward")
        ):
            label, like = (
                f"{mode} over {lower}" if lower else mode,
                x if mode == "forward" else g(x),
            )
            # Sizes away from 1, and both signs, so that no rule can ignore them unseen.
            seeds = 3 * random_signs(rng, like.shape) * np.array([[1], [-0.2]])
            names = name if "reverse" in label else lambda index: f"output {index}"
            try:
                findings = [
                    _judge(g, x, mode, jnp.array(s, like.dtype), names, scale) for s in seeds
                ]
            except NotImplementedError:
                continue
            yield label, (finding := max(findings, key=lambda finding: telling(finding.comparison)))
            if finding.comparison.verdict != "fail":
                level[label] = _differentiated(g, mode, jnp.array(seeds[0], like.dtype))
                scale = max(
                    scale, *(np.nan_to_num(v.comparison.scale.max(), posinf=0) for v in findings)
                )


def _differentiated(g: VectorFunction, mode: str, seed: jax.Array) -> VectorFunction:
    if mode == "forward":
        return lambda x: jax.jvp(g, (x,), (seed,))[1]
    return lambda x: jax.vjp(g, x)[1](seed)[0]


def _judge(
    g: VectorFunction,
    x: jax.Array,
    mode: str,
    seed: jax.Array,
    name: Callable[[int], str],
    scale: float,
) -> _Finding:
    """`scale` is that of the derivatives so far, against which one that is 0 can be resolved."""
    claim = _differentiated(g, mode, seed)
    try:
        got = np.asarray(claim(x), float)
    except Exception as error:
        if any(text in str(error) for text in _NOT_DEFINED):
            raise NotImplementedError from error
        failure = Comparison(np.nan * (one := np.ones(1)), one, one, one, x.dtype)
        return _Finding(failure, None, f"JAX raised {type(error).__name__}: {error}", "none")
    try:
        c, reference, is_kink = _by_interpreter(g, claim, x, mode, seed, got)
    except (UnknownPrimitive, jax.errors.JAXTypeError) as error:
        why, g = (
            (f"uses {error}", jax.jit(g))
            if isinstance(error, UnknownPrimitive)
            else ("cannot be traced", g)
        )
        c, name, is_kink = _by_differences(g, x, mode, np.asarray(seed, float), got, name)
        reference = f"differences, as f {why}"
    c = replace(c, scale=np.maximum(c.scale, scale))
    causes = {
        "pass": None,
        "fail": common_factor([c]) if np.isfinite(got).all() else "the derivative is NaN or inf",
        "inconclusive": KINK if is_kink else _UNRESOLVED,
    }
    return _Finding(c, c.worst(lambda index: name(index[0])), causes[c.verdict], reference)


def _by_interpreter(
    g: VectorFunction,
    claim: VectorFunction,
    x: jax.Array,
    mode: str,
    seed: jax.Array,
    got: np.ndarray,
) -> tuple[Comparison, str, bool]:
    program, at, arithmetics = trace(g, x), np.asarray(x, float), list(ladder(x.dtype))
    bound = rounding_error(trace(claim, x), arithmetics[0], at) + 4 * float(jnp.finfo(x.dtype).tiny)
    # Rounding that turns a finite result into NaN is no excuse for one.
    bound = np.where(np.isfinite(got), np.nan_to_num(bound, nan=np.inf, posinf=np.inf), 0)
    product = (
        partial(Run.jvp, tangent=np.asarray(seed, float))
        if mode == "forward"
        else partial(Run.vjp, cotangent=np.asarray(seed, float))
    )
    for f in arithmetics:
        value, doubt, run = derivative(program, f, product, at)
        expected = value.astype(float)
        scale = np.max(abs(expected), where=doubt < abs(expected), initial=0)
        floor = 4 * float(jnp.finfo(working_dtype(np.asarray(x))).eps) * np.nan_to_num(scale)
        if (doubt <= np.minimum(bound, scale) + floor).all() or operations(run) * max(
            1, f.digits / 50
        ) > MAX_MPMATH_OPERATIONS:
            break
    is_exact = not (scale or doubt.any() or got.any())
    bound = np.where(abs(expected) < float(jnp.finfo(x.dtype).max), bound + floor + doubt, np.inf)
    c = Comparison(got, expected, bound, np.full(got.shape, scale + is_exact), x.dtype)
    return c, f.name, bool(f.digits and (doubt > scale / 100).any())


def _by_differences(
    g: VectorFunction,
    x: jax.Array,
    mode: str,
    seed: np.ndarray,
    got: np.ndarray,
    name: Callable[[int], str],
) -> tuple[Comparison, Callable[[int], str], bool]:
    at = np.asarray(x, float)

    def values(vector: np.ndarray) -> np.ndarray:
        return np.asarray(g(jnp.array(vector, x.dtype)), float)

    if mode == "forward":
        line = along(values, at, seed, got, x.dtype)
        return line, name, bool(line.found.is_kink.any())
    measure = measurer(lambda v: values(v) @ seed, at, got[None], x.dtype, np.random.default_rng(0))
    line = deciding(list(search(measure, np.arange(len(at)))))
    return line, lambda _: f"a direction from {name(line.index[0])}", bool(line.found.is_kink.any())
