"""The slope of a function along one line, from extrapolated differences, with its error."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxlr.check.results import COARSEST_RESOLUTION
from jaxlr.model.params import Array

_RATIO = 2.3  # Between steps. With powers of two, rounding errors would line up and hide.
_SAFETY = 4
_WINDOW = 5  # The steps behind one estimate: three to extrapolate, and two more to compare with.


class Samples(NamedTuple):
    """f(x + h·u) − f(x) and f(x − h·u) − f(x) at shrinking steps h."""

    steps: Array
    ahead: Array
    behind: Array
    noise: Array  # The least that rounding puts in each.


class Slope(NamedTuple):
    """The derivative along a line, and what the differences say about it."""

    value: float
    error: float
    scale: float  # The size of the slopes near x, which unlike `value` is not 0 at a minimum.
    step: float
    is_kink: bool
    coarser: Array  # The estimates at larger steps.


def sample(along: Callable[[float], float], centre: float, reach: float, eps: float) -> Samples:
    """Samples a line through a point that lies `reach` steps of size 1 from the origin."""
    smallest = 4 * eps * (max(reach, eps) if reach else 1)
    steps = 0.9 / _RATIO ** np.arange(np.ceil(-np.log(smallest) / np.log(_RATIO)))
    ahead, behind = (np.array([along(h) for h in side * steps]) - centre for side in (1, -1))
    change = np.maximum(abs(ahead), abs(behind))
    return Samples(steps, ahead, behind, eps * (abs(centre) + change * (1 + reach / steps)))


def _extrapolate(values: Array, *powers: int) -> Array:
    """Richardson's rule: removes these powers of the step from a series of estimates."""
    for power in powers:
        values = values[1:] + np.diff(values) / (_RATIO**power - 1)
    return values


def _spread(values: Array) -> Array:
    return np.ptp(sliding_window_view(values, 3), axis=1)


def _informative(samples: Samples, eps: float) -> Samples:
    """Drops the steps too small to move f: a rounded value is flat there, whatever its slope."""
    moves = np.flatnonzero((samples.ahead != 0) & (samples.behind != 0))
    if not len(moves):  # Then f may be what is left of terms near 1, such as log(1 + tiny).
        return samples._replace(noise=samples.noise + eps)
    return Samples(*(part[: max(moves[-1] + 3, _WINDOW)] for part in samples))


def slope(samples: Samples, eps: float) -> Slope:
    """The best estimate over all steps."""
    h, ahead, behind, noise = _informative(samples, eps)
    central = _extrapolate((ahead - behind) / (2 * h), 2, 4)
    jump = _extrapolate((ahead + behind) / h, 1, 3)  # The right slope less the left one.
    values, jumps, steps = central[1:-1], jump[1:-1], h[3:-1]
    # In units of f, what a smaller step failed to explain is noise that a larger one has as well.
    unexplained = np.maximum(_spread(central), _spread(jump) / 4) * steps
    unexplained = np.nan_to_num(unexplained + noise[3:-1], nan=np.inf, posinf=np.inf)
    unexplained[-_WINDOW:] = unexplained[-_WINDOW:].max()  # One sample of noise may be a lucky one.
    errors = _SAFETY * np.maximum.accumulate(unexplained[::-1])[::-1] / steps
    # A smaller step overrules a larger one, which may have jumped over a narrow feature.
    clash = abs(values[:, None] - values) - errors
    best = int(np.argmin(np.fmax(errors, np.fmax.reduce(np.triu(clash), axis=1))))
    secants = (np.maximum(abs(ahead), abs(behind)) / h)[1:-3]
    nearby = (errors <= COARSEST_RESOLUTION * secants) & (clash[best] <= errors[best])
    return Slope(
        value=float(values[best]),
        error=float(errors[best]),
        scale=float(np.max(secants, where=nearby, initial=secants[best])),
        step=float(h[best]),
        is_kink=bool(abs(jumps[best]) > 4 * errors[best]),
        coarser=values[:best],
    )


def remainders(samples: Samples, claimed: float) -> Array:
    """What a first-order Taylor expansion with the claimed slope leaves, on the worse side."""
    rise = claimed * samples.steps
    return np.maximum(abs(samples.ahead - rise), abs(samples.behind + rise))


def taylor_order(samples: Samples, claimed: float, found: Slope) -> float | None:
    """The power of h in the remainder, at the smallest steps where it stands out from noise."""
    left, h = remainders(samples, claimed), samples.steps
    noise = samples.noise + found.error * found.step / _RATIO**3
    clear = np.flatnonzero((left > 4 * (noise + found.error * h)) & (h <= found.step))[-3:]
    if len(clear) < 2:
        return None
    return float(np.polyfit(np.log(h[clear]), np.log(left[clear]), 1)[0])
