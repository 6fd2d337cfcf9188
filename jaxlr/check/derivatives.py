"""Judges the gradient of any scalar function of a pytree."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.random import Generator

from jaxlr.check import differences
from jaxlr.check.case import array_maker, as_numpy, entry_name, working_dtype
from jaxlr.check.differences import Samples, Slope
from jaxlr.check.results import COARSEST_RESOLUTION, DerivativeResult, Entry, Verdict
from jaxlr.check.subject import Unusable, precision_scope, read_array
from jaxlr.model.params import Array

_MOST_LINES = 32


class _Point(NamedTuple):
    """A pytree as one vector."""

    vector: Array
    structure: Any
    leaves: dict[str, Array]
    makers: list[Callable[[Array], Any]]

    def tree(self, vector: Array) -> Any:
        """A fresh pytree of the caller's kind that holds `vector`."""
        ends = np.cumsum([leaf.size for leaf in self.leaves.values()])
        parts = np.split(vector.astype(self.vector.dtype), ends[:-1])
        pieces = zip(self.makers, parts, self.leaves.values(), strict=True)
        return self.structure.unflatten(
            make(part.reshape(leaf.shape)) for make, part, leaf in pieces
        )

    def name(self, index: int) -> str:
        for name, leaf in self.leaves.items():
            if index < leaf.size:
                return entry_name(name, np.unravel_index(index, leaf.shape))
            index -= leaf.size
        raise IndexError(index)


class _Line(NamedTuple):
    """The claimed and the measured slope along a direction that moves the entries at `index`."""

    index: Array
    claimed: float
    found: Slope
    samples: Samples

    @property
    def excess(self) -> float:
        gap = abs(self.claimed - self.found.value)
        return gap / self.found.error if np.isfinite(self.found.error) and gap else 0.0

    @property
    def fails(self) -> bool:
        """Larger steps may vouch for the claim: small ones miss any term that is rounded away."""
        near = min(abs(self.claimed - self.found.value) / 4, abs(self.claimed) / 20)
        agrees = abs(self.found.coarser - self.claimed) < near
        return self.excess > 1 and not self.found.is_kink and not (agrees[1:] & agrees[:-1]).any()

    @property
    def resolution(self) -> float:
        if not np.isfinite(self.found.error):
            return np.inf
        if self.found.scale == 0:  # Where f is flat, only a slope of 0 can be confirmed.
            return self.found.error if self.claimed == 0 else np.inf
        return self.found.error / self.found.scale


@np.errstate(all="ignore")  # Large steps may leave the function's domain.
def check_derivative(
    f: Callable[[Any], Any], grad_f: Callable[[Any], Any], x: Any, *, seed: int = 0
) -> DerivativeResult:
    """Is `grad_f(x)` the gradient of the scalar function `f` at the pytree `x`?

    Extrapolated differences give each slope with an error estimate, which is the tolerance. A
    kink, or a slope lost in rounding, is inconclusive. Over 32 entries are checked in 32 groups,
    each along a random direction from `seed`; a group that fails is searched for the entry.

    >>> check_derivative(np.sin, np.cos, 1.0).verdict
    'pass'
    >>> check_derivative(abs, np.sign, 0.0).verdict
    'inconclusive'
    """
    point, rng = _flatten(x), np.random.default_rng(seed)
    with precision_scope(point.vector.dtype):
        value = as_numpy(f(point.tree(point.vector)))
        if value.size != 1 or value.dtype.kind not in "iufV":
            raise ValueError(f"f returned {value.dtype} of shape {value.shape}, not one number")
        try:
            claimed = _read_gradient(grad_f, point, value)
        except Unusable as error:
            return DerivativeResult("fail", np.inf, None, str(error), None, *np.empty((2, 0)))
        measure = _measurer(f, point, value, claimed, rng)
        everything = np.arange(len(claimed))
        return _judge(point, list(_search(measure, everything)), measure(everything))


def _flatten(x: Any) -> _Point:
    paths, structure = jax.tree.flatten_with_path(x)
    given = {"x" + jax.tree_util.keystr(path): leaf for path, leaf in paths}
    leaves = {name: as_numpy(leaf) for name, leaf in given.items()}
    for name, leaf in leaves.items():
        if leaf.dtype.kind not in "iufV" or not np.isfinite(leaf).all():
            raise ValueError(f"{name} must hold finite real numbers; let f close over other values")
    if not any(leaf.size for leaf in leaves.values()):
        raise ValueError("x holds no numbers; give a number, an array or a pytree of them")
    # As in JAX, a Python number takes on the precision of the arrays beside it.
    typed = [leaves[name] for name, leaf in given.items() if hasattr(leaf, "dtype")]
    dtype = working_dtype(*(typed or leaves.values()))
    vector = np.concatenate([np.asarray(leaf, dtype).ravel() for leaf in leaves.values()])
    return _Point(vector, structure, leaves, list(map(array_maker, given.values())))


def _read_gradient(grad_f: Callable[[Any], Any], point: _Point, value: Array) -> Array:
    if not np.isfinite(value).all():
        raise Unusable(f"f(x) is {value.item()}, which has no derivative")
    try:
        answer = grad_f(point.tree(point.vector))
    except Exception as error:
        raise Unusable(f"grad_f raised {type(error).__name__}: {error}") from error
    parts = _leaves_of(answer, point)
    shapes = map(np.shape, point.leaves.values())
    vector = np.concatenate([a.ravel() for a in map(read_array, point.leaves, parts, shapes)])
    if not np.isfinite(vector).all():
        index = int(np.argmin(np.isfinite(vector)))
        raise Unusable(f"NaN or inf: the gradient for {point.name(index)} is {vector[index]}")
    return vector


def _leaves_of(answer: Any, point: _Point) -> list[Any]:
    """The answer's part for each leaf of x. One kind of sequence may stand for another."""
    try:
        return point.structure.flatten_up_to(answer)
    except ValueError:
        if isinstance(answer, tuple | list | np.ndarray) and np.iterable(answer):
            is_flat_sequence = isinstance(point.tree(point.vector), tuple | list)
            if is_flat_sequence and len(answer) == len(point.leaves):
                return list(answer)
    raise Unusable(f"grad_f returned {jax.tree.structure(answer)}, but x is {point.structure}")


def _measurer(
    f: Callable[[Any], Any], point: _Point, value: Array, claimed: Array, rng: Generator
) -> Callable[[Array], _Line]:
    x = point.vector.astype(float)
    eps = float(max(np.finfo(working_dtype(part)).eps for part in (point.vector, value)))

    def evaluate(vector: Array) -> float:
        try:
            return float(as_numpy(f(point.tree(vector))).item())
        except (ValueError, ArithmeticError, TypeError):  # The step left the domain of f.
            return np.nan

    def measure(index: Array) -> _Line:
        direction, size = np.zeros_like(x), np.maximum(1, abs(x[index]))
        jitter = rng.choice([-1, 1], len(index)) * rng.uniform(0.5, 1, len(index))
        direction[index] = size if len(index) == 1 else size * jitter
        reach = (abs(x[index]) / size).max()
        samples = differences.sample(
            lambda h: evaluate(x + h * direction), value.item(), reach, eps
        )
        return _Line(index, float(claimed @ direction), differences.slope(samples, eps), samples)

    return measure


def _search(measure: Callable[[Array], _Line], index: Array) -> Iterator[_Line]:
    """A line for each group of entries, and then lines inside the worst group that fails."""
    lines = [measure(group) for group in np.array_split(index, min(len(index), _MOST_LINES))]
    yield from lines
    worst = max(lines, key=lambda line: (line.fails, line.excess))
    if worst.fails and len(worst.index) > 1:
        yield from _search(measure, worst.index)


def _judge(point: _Point, lines: list[_Line], overall: _Line) -> DerivativeResult:
    order = differences.taylor_order(overall.samples, overall.claimed, overall.found)
    failures = [line for line in lines if line.fails]
    kinks = [line for line in (*lines, overall) if line.found.is_kink]
    coarsest = max(lines, key=lambda line: line.resolution)
    worst, cause = max(lines, key=lambda line: line.excess), None
    verdict: Verdict = "inconclusive"
    if failures:
        worst = max(failures, key=lambda line: (-len(line.index), line.excess))
        verdict, cause = "fail", _common_factor(lines, worst)
    elif kinks:
        worst, cause = kinks[0], "a kink: the slopes on the two sides of x differ; move x off it"
    elif coarsest.resolution > COARSEST_RESOLUTION:
        worst, cause = coarsest, "f is too noisy, flat or rough here to give this slope to 1%"
    elif max(worst.excess, overall.excess) > 1 or (order is not None and order < 1.5):
        cause = "f is not smooth here: its slope depends on the step or the direction"
    else:
        verdict = "pass"
    taylor = overall.samples.steps, differences.remainders(overall.samples, overall.claimed)
    return DerivativeResult(
        verdict, coarsest.resolution, _entry(point, worst), cause, order, *taylor
    )


def _entry(point: _Point, line: _Line) -> Entry:
    first, last = line.index[[0, -1]]
    values = np.array([line.claimed, line.found.value, line.found.error])
    if first == last:
        return Entry(point.name(first), *(values / max(1, abs(point.vector[first]))).tolist())
    return Entry(f"a direction in {point.name(first)} to {point.name(last)}", *values.tolist())


def _common_factor(lines: list[_Line], worst: _Line) -> str | None:
    """Names a factor that every slope is off by."""
    factor = np.divide(worst.claimed, worst.found.value)
    slack = 2 * abs(factor) * worst.found.error / abs(np.float64(worst.found.value))
    if not np.isfinite(factor) or not all(
        abs(line.claimed - factor * line.found.value)
        <= abs(factor) * line.found.error + slack * abs(line.found.value)
        for line in lines
    ):
        return None
    if abs(factor + 1) <= slack:
        return "the sign is flipped"
    return f"a constant factor: the gradient is {factor:.7g} times the true one"
