"""The candidates of `"cv"`: each is chosen from what the fits so far have shown.

A penalty matters to a column only within some decades of that column's curvature. The walk goes
down through every such range, skips the deserts between them, and stops where nothing is to gain.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxlr.fitting.formulation import Formulation
from jaxlr.solver.curvature import Jacobi
from jaxlr.solver.problem import Problem

_A_DECADE = 3  # Candidates for l2. l1 goes with its square root, and so has twice as many.
_BINDING = 30  # A ridge this many times a column's curvature leaves next to nothing of its slope.
_CLEARLY = 0.005  # A rise in the held-out loss, relative to its best, that is no accident.
_FLAT = 1e-6  # A fall in it that is not worth another candidate.
_MAX_CANDIDATES = 300


class Candidate(NamedTuple):
    """A penalty's held-out loss, and its fit to all rows."""

    value: float
    loss: float
    fold_loss: np.ndarray
    point: np.ndarray
    proved: bool


class _Columns(NamedTuple):
    """For each penalised column that varies, at one point."""

    holding: np.ndarray  # The penalty that leaves next to nothing of it.
    letting_go: np.ndarray  # The penalty that hardly binds it.
    promise: (
        np.ndarray
    )  # The fall in mean held-out loss that freeing it would bring, as AIC has it.


def _columns(unit: Problem, name: str, point: np.ndarray) -> _Columns:
    """`unit` is the problem with both penalties at 1."""
    sums, squares = (np.atleast_2d(values) for values in Jacobi.measure(unit, point))
    variances = squares - unit.penalty.free[-1] * sums**2 / sums[:, -1:]
    used = (unit.penalty.l2 > 0) & (variances > 1e-12 * squares).any(0)
    slopes = np.atleast_2d(unit._replace(penalty=unit.penalty.times(0)).evaluate(point).gradient)
    curvature, slopes = variances.mean(0)[used], slopes[:, used]
    n, weight = unit.table.n_rows, unit.class_totals.sum()
    promise = (slopes**2).sum(0) / (2 * curvature * weight) - max(1, len(slopes) - 1) / n
    if name == "l2":
        scale = curvature / unit.penalty.l2[used]
        return _Columns(_BINDING * scale, scale / (100 * n), promise)
    assert unit.penalty.l1 is not None
    noise, l1 = (curvature * weight / n) ** 0.5, unit.penalty.l1[used]
    return _Columns(1.0001 * abs(slopes).max(0) / l1, 0.01 * noise / l1, promise)


def walk_grid(
    whole: Formulation, name: str, try_out: Callable[[float], Candidate]
) -> list[Candidate]:
    """The candidates that were tried, the strongest first."""
    unit = whole.problem(1.0, 1.0)
    if not unit.penalty.l2.any():
        raise ValueError(f"no column is penalised, so there is no {name} to choose")
    ratio = 10 ** (1 / _A_DECADE / (1 if name == "l2" else 2))
    first = _columns(unit, name, unit.origin())
    found = [try_out(first.holding.max(initial=0) or 1.0)]
    while len(found) < _MAX_CANDIDATES:
        value = _next_weaker(found, _columns(unit, name, found[-1].point), ratio)
        if value is None:
            break
        found.append(try_out(value))
    while name == "l2" and _is_best_at_the_end(found[::-1]):
        found.insert(0, try_out(10 * found[0].value))
    return found


def _is_best_at_the_end(found: list[Candidate]) -> bool:
    return len(found) > 1 and found[-1].loss < (1 - _FLAT) * min(c.loss for c in found[:-1])


def _next_weaker(found: list[Candidate], columns: _Columns, ratio: float) -> float | None:
    """The next candidate, or None if no weaker penalty is likely to do better."""
    value, losses = found[-1].value / ratio, np.array([c.loss for c in found])
    # Columns in small units come into play late, and may lower the loss a second time.
    waiting = np.flatnonzero(columns.holding < _BINDING * value)
    waiting = waiting[np.argsort(-columns.letting_go[waiting])]
    promise = columns.promise[waiting].cumsum().max(initial=0)
    has_turned = losses.argmin() < len(losses) - 2 and losses[-1] > losses[-2]
    if has_turned and losses[-1] - promise > (1 + _CLEARLY) * losses.min():
        return None
    ahead = columns.holding[columns.letting_go <= value]
    if _is_best_at_the_end(found) and losses[-1] > _FLAT * losses[0]:
        return value
    return min(value, ahead.max()) if ahead.any() and losses[-1] > _FLAT * losses[0] else None
