"""Judges the derivative of any function, against differences."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.random import Generator

from jaxlr.check import differences
from jaxlr.check.arrays import (
    Unusable,
    answer_of,
    as_numpy,
    entry_name,
    in_precision,
    is_float,
    precision_scope,
    read_array,
    working_dtype,
)
from jaxlr.check.causes import KINK, ROUGH, common_factor
from jaxlr.check.precise import random_signs
from jaxlr.check.pytrees import Flat, flatten, require_finite
from jaxlr.check.results import DerivativeResult
from jaxlr.check.verdict import Comparison, worst_last

_MAX_LINES = 32


@dataclass(frozen=True)
class Line(Comparison):
    """Each output's claimed and measured slope, along a direction in the entries at `index`."""

    index: np.ndarray
    found: differences.Slope
    samples: differences.Samples


@np.errstate(all="ignore")  # Large steps may leave the function's domain.
def check_derivative(
    f: Callable[[Any], Any], grad_f: Callable[[Any], Any], x: Any, *, seed: int = 0
) -> DerivativeResult:
    """Checks that `grad_f(x)` is the gradient or the Jacobian of `f`, in any array library.

    Extrapolated differences give each slope with an error estimate, which is the tolerance.

    Args:
        f: A function of `x` that returns a number or an array.
        grad_f: Returns a pytree like `x`. Each leaf has the axes of `f(x)`, and then its own.
        x: A number, an array or a pytree of them.
        seed: Decides the directions along which more than 32 entries are checked in groups.

    Returns:
        A result that is truthy only for a pass. A kink, or a slope lost in rounding, is
        inconclusive.

    >>> check_derivative(np.sin, lambda x: np.diag(np.cos(x)), np.array([1.0, 2.0])).verdict
    'pass'
    >>> check_derivative(abs, np.sign, 0.0).verdict
    'inconclusive'
    """
    require_finite(point := flatten("x", x))
    value, dtype = in_precision(
        lambda: f(point.tree(point.vector)), working_dtype(*point.leaves.values())
    )
    if (value := as_numpy(value)).size == 0 or not (value.dtype.kind in "iu" or is_float(value)):
        raise ValueError(f"f returned {value.dtype} of shape {value.shape}, not real numbers")
    with precision_scope(dtype):
        try:
            jacobian = _read_jacobian(grad_f, point, value)
        except Unusable as error:
            return DerivativeResult("fail", np.inf, None, str(error), None, *np.empty((2, 0)))
        dtypes = [point.narrowest, dtype, *([value.dtype] if is_float(value) else [])]
        narrowest = min(dtypes, key=lambda dtype: dtype.itemsize)
        measure = measurer(
            lambda v: f(point.tree(v)),
            point.vector,
            jacobian,
            narrowest,
            np.random.default_rng(seed),
        )
        everything = np.arange(jacobian.shape[1])
        return _result(point, value.shape, list(search(measure, everything)), measure(everything))


def _read_jacobian(grad_f: Callable[[Any], Any], point: Flat, value: np.ndarray) -> np.ndarray:
    """The claimed Jacobian, with one row an output."""
    if not np.isfinite(value).all():
        raise Unusable(f"f(x) is {value[~np.isfinite(value)][0]}, which has no derivative")
    parts = _leaves_of(answer_of("grad_f", lambda: grad_f(point.tree(point.vector))), point)
    blocks = []
    for (name, leaf), part in zip(point.leaves.items(), parts, strict=True):
        is_gradient = value.size == 1 and getattr(part, "ndim", leaf.ndim) == leaf.ndim
        shape = leaf.shape if is_gradient else value.shape + leaf.shape
        blocks.append(read_array(f"the derivative in {name}", part, shape).reshape(value.size, -1))
    if not (finite := np.isfinite(jacobian := np.hstack(blocks)).all(0)).all():
        raise Unusable(f"NaN or inf in the derivative for {point.name(int(finite.argmin()))}")
    return jacobian


def _leaves_of(answer: Any, point: Flat) -> list[Any]:
    """The answer's part for each leaf of x. One kind of sequence may stand for another."""
    try:
        return point.structure.flatten_up_to(answer)
    except ValueError:
        if isinstance(answer, tuple | list | np.ndarray) and np.iterable(answer):
            is_flat_sequence = isinstance(point.tree(point.vector), tuple | list)
            if is_flat_sequence and len(answer) == len(point.leaves):
                return list(answer)
    raise Unusable(f"grad_f returned {jax.tree.structure(answer)}, but x is {point.structure}")


def along(
    f: Callable[[np.ndarray], Any],
    x: np.ndarray,
    direction: np.ndarray,
    claimed: np.ndarray,
    dtype: np.dtype,
) -> Line:
    """Compares the claimed slopes along a direction with differences of f, run in `dtype`."""

    def at(step: float) -> np.ndarray:
        try:
            return as_numpy(f(x + step * direction)).astype(float).ravel()
        except ValueError, ArithmeticError, TypeError:  # The step left the domain of f.
            return np.full(claimed.shape, np.nan)

    index, eps = np.flatnonzero(direction), float(jnp.finfo(dtype).eps)
    samples = differences.sample(at, at(0), (abs(x) / np.maximum(1, abs(x)))[index].max(), eps)
    found = differences.slope(samples, eps)
    # Larger steps may vouch for a claim: small ones miss any term that is rounded away.
    agrees = abs(found.coarser - claimed) < np.minimum(
        abs(claimed - found.value) / 4, abs(claimed) / 20
    )
    is_vouched = (agrees[1:] & agrees[:-1]).any(0) & (abs(claimed - found.value) > found.error)
    # The outputs share a scale. Where f is flat, only a slope of 0 can be confirmed.
    scale = np.full(claimed.shape, found.scale.max() or float(not claimed.any()))
    bound = np.where(
        found.is_kink | is_vouched | (scale == 0) & (abs(claimed) <= found.error),
        np.inf,
        found.error,
    )
    return Line(claimed, found.value, bound, scale, dtype, index, found, samples)


def measurer(
    f: Callable[[np.ndarray], Any],
    x: np.ndarray,
    jacobian: np.ndarray,
    dtype: np.dtype,
    rng: Generator,
) -> Callable[[np.ndarray], Line]:
    """A function that measures f along a random direction in the entries that it is given."""

    def measure(index: np.ndarray) -> Line:
        direction = np.zeros_like(x)
        direction[index] = np.maximum(1, abs(x[index])) * (
            random_signs(rng, index.shape) if len(index) > 1 else 1
        )
        return along(f, x, direction, jacobian @ direction, dtype)

    return measure


def search(measure: Callable[[np.ndarray], Line], index: np.ndarray) -> Iterator[Line]:
    """A line for each group of entries, and then lines inside the worst group that fails."""
    lines = [measure(group) for group in np.array_split(index, min(len(index), _MAX_LINES))]
    yield from lines
    worst = max(lines, key=lambda line: line.excess.max())
    if worst.verdict == "fail" and len(worst.index) > 1:
        yield from search(measure, worst.index)


def deciding(lines: list[Line]) -> Line:
    """The narrowest line that fails, or else a kink, or else the coarsest line."""
    if failures := [line for line in lines if line.verdict == "fail"]:
        return max(failures, key=lambda line: (-len(line.index), line.excess.max()))
    return max(lines, key=lambda line: (line.found.is_kink.any(), worst_last(line)))


def _result(
    point: Flat, shape: tuple[int, ...], lines: list[Line], overall: Line
) -> DerivativeResult:
    order, steps, remainders = differences.taylor_test(overall.samples, overall.got, overall.found)
    line, cause = deciding(lines), None
    verdict, (first, last) = line.verdict, line.index[[0, -1]]
    if verdict == "fail":
        cause = common_factor(lines)
    elif line.found.is_kink.any() or overall.found.is_kink.any():
        verdict, cause = "inconclusive", KINK
    elif verdict == "inconclusive":
        cause = ROUGH
    elif overall.verdict == "fail" or (order is not None and order < 1.5):
        verdict = "inconclusive"
        cause = "f is not smooth here: its slope depends on the step or the direction"
    name = f"a direction in {point.name(first)} to {point.name(last)}"
    if first == last:
        name, size = point.name(first), max(1, abs(point.vector[first]))
        line = replace(
            line, got=line.got / size, expected=line.expected / size, bound=line.bound / size
        )
    output = partial(np.unravel_index, shape=shape)
    worst = line.worst(
        lambda i: f"{entry_name('f', output(i[0]))} in {name}" if len(line.got) > 1 else name
    )
    resolution = max(line.resolution for line in lines)
    return DerivativeResult(verdict, resolution, worst, cause, order, steps, remainders)
