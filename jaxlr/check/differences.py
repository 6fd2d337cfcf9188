"""The slopes of a function's outputs along one line, from extrapolated differences.

Sampled arrays have one row a step and one column an output.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxlr.model.rounding import COARSEST_RESOLUTION

_RATIO = 2.3  # Between steps. With powers of two, rounding errors would line up and hide.
_SAFETY = 4
_WINDOW = 5  # The steps behind one estimate: three to extrapolate, and two more to compare with.


class Samples(NamedTuple):
    """f(x + h·u) − f(x) and f(x − h·u) − f(x) at shrinking steps h."""

    steps: np.ndarray
    ahead: np.ndarray
    behind: np.ndarray
    noise: np.ndarray  # The least that rounding puts in each.


class Slope(NamedTuple):
    """Each output's derivative along a line, and what the differences say about it."""

    value: np.ndarray
    error: np.ndarray
    scale: np.ndarray  # The size of the slopes near x, which unlike `value` is not 0 at a minimum.
    step: np.ndarray
    is_kink: np.ndarray
    coarser: np.ndarray  # The estimates at larger steps, and NaN at the others.


def sample(
    along: Callable[[float], np.ndarray], centre: np.ndarray, reach: float, eps: float
) -> Samples:
    """Samples a line through a point that lies `reach` steps of size 1 from the origin."""
    smallest = 4 * eps * (max(reach, eps) if reach else 1)
    h = 0.9 / _RATIO ** np.arange(np.ceil(-np.log(smallest) / np.log(_RATIO)))[:, None]
    ahead, behind = (np.array([along(s) - centre for s in side * h[:, 0]]) for side in (1, -1))
    change = np.maximum(abs(ahead), abs(behind))
    return Samples(h, ahead, behind, eps * (abs(centre) + change * (1 + reach / h)))


def _extrapolate(values: np.ndarray, *powers: int) -> np.ndarray:
    """Richardson's rule: removes these powers of the step from a series of estimates."""
    for power in powers:
        values = values[1:] + np.diff(values, axis=0) / (_RATIO**power - 1)
    return values


def _spread(values: np.ndarray) -> np.ndarray:
    return np.ptp(sliding_window_view(values, 3, axis=0), axis=-1)


def slope(samples: Samples, eps: float) -> Slope:
    """The best estimate over all steps."""
    h, ahead, behind, noise = samples
    central = _extrapolate((ahead - behind) / (2 * h), 2, 4)
    jump = _extrapolate((ahead + behind) / h, 1, 3)  # The right slope less the left one.
    values, jumps, steps = central[1:-1], jump[1:-1], h[3:-1]
    # Steps too small to move f are dropped: a rounded value is flat there, whatever its slope.
    # If none moves it, f may be what is left of terms near 1, such as log(1 + tiny).
    moves, place = (ahead != 0) & (behind != 0), np.arange(len(values))[:, None]
    is_flat, last = ~moves.any(0), len(h) - 1 - moves[::-1].argmax(0)
    count = np.clip(last - 1, 1, len(values))
    # In units of f, what a smaller step failed to explain is noise that a larger one has as well.
    unexplained = np.maximum(_spread(central), _spread(jump) / 4) * steps + noise[3:-1]
    unexplained = np.nan_to_num(unexplained + eps * is_flat, nan=np.inf, posinf=np.inf)
    unexplained[place >= count] = 0
    is_last = (place >= count - _WINDOW) & (place < count)  # One sample of noise may be lucky.
    unexplained = np.where(is_last, unexplained.max(0, where=is_last, initial=0), unexplained)
    errors = _SAFETY * np.maximum.accumulate(unexplained[::-1])[::-1] / steps
    errors[place >= count] = np.inf
    # A smaller step overrules a larger one, which may have jumped over a narrow feature.
    clash = [np.fmax.reduce(abs(v - values[i:]) - errors[i:]) for i, v in enumerate(values)]
    best = np.fmax(errors, clash).argmin(0)
    secants = (np.maximum(abs(ahead), abs(behind)) / h)[1:-3]
    value, error, gap, secant = (
        np.take_along_axis(v, best[None], 0)[0] for v in (values, errors, jumps, secants)
    )
    nearby = (errors <= COARSEST_RESOLUTION * secants) & (abs(value - values) <= errors + error)
    scale = np.maximum(secant, secants.max(0, where=nearby, initial=0))
    coarser = np.where(place < best, values, np.nan)
    return Slope(value, error, scale, h[best, 0], abs(gap) > 4 * error, coarser)


def taylor_test(
    samples: Samples, claimed: np.ndarray, found: Slope
) -> tuple[float | None, np.ndarray, np.ndarray]:
    """The order of the first-order Taylor remainder, the steps, and the remainder at each.

    The order is taken at the smallest steps where some output's remainder stands out from noise.
    """
    h, ahead, behind, noise = samples
    left = np.maximum(abs(ahead - claimed * h), abs(behind + claimed * h))
    noise = noise + found.error * (found.step / _RATIO**3 + h)
    is_clear = (left > 4 * noise) & (h <= found.step)
    output = is_clear.sum(0).argmax()
    h, left, clear = h[:, 0], left[:, output], np.flatnonzero(is_clear[:, output])[-3:]
    order = np.polyfit(np.log(h[clear]), np.log(left[clear]), 1)[0] if len(clear) > 1 else None
    return None if order is None else float(order), h, left
