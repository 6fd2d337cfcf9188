"""The one rule by which every check reaches its verdict."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxlr.model.rounding import COARSEST_RESOLUTION

Verdict = Literal["pass", "fail", "inconclusive"]


class Entry(NamedTuple):
    """One entry of a derivative: the value given, the true one, and how far they may differ."""

    name: str
    got: float
    expected: float
    tolerance: float

    def __str__(self) -> str:
        return f"{self.name}: got {self.got!r}, expected {self.expected!r} ± {self.tolerance:.1e}"


@dataclass(frozen=True)
class Comparison:
    """A derivative beside the true one. An entry whose `bound` is not finite cannot be judged.

    `scale` is the size against which an error counts as small, or 0 to set an entry aside.
    """

    got: np.ndarray
    expected: np.ndarray
    bound: np.ndarray
    scale: np.ndarray
    rounded_to: DTypeLike

    @cached_property
    def excess(self) -> np.ndarray:
        """|got − expected| ÷ bound, and infinite for NaN."""
        judged = (self.bound < np.inf) & (self.got != self.expected)
        ratio = np.where(judged, abs(self.got - self.expected) / self.bound, 0)
        return np.where(np.isnan(ratio), np.inf, ratio)

    @cached_property
    def resolution(self) -> float:
        """The largest bound ÷ scale."""
        ratios = (self.bound / self.scale)[self.scale != 0]
        return float(ratios.max()) if len(ratios) and (ratios < np.inf).all() else np.inf

    @property
    def verdict(self) -> Verdict:
        if self.excess.max() > 1:
            return "fail"
        return "pass" if self.resolution <= coarsest_resolution(self.rounded_to) else "inconclusive"

    def worst(self, name: Callable[[tuple[int, ...]], str]) -> Entry:
        """The entry furthest outside its bound, or nearest to it. `name` spells an index."""
        index = tuple(map(int, np.unravel_index(self.excess.argmax(), self.got.shape)))
        return Entry(name(index), *(float(v[index]) for v in (self.got, self.expected, self.bound)))


def coarsest_resolution(dtype: DTypeLike) -> float:
    """The resolution that a pass needs: 1%, or in half precision a few roundings."""
    return max(COARSEST_RESOLUTION, 4 * float(jnp.finfo(dtype).eps))


def worst_last(c: Comparison) -> tuple[bool, bool, float]:
    """A sort key: passes, then inconclusive ones, each from sharp to coarse, and then failures."""
    fails = c.verdict == "fail"
    return fails, c.verdict == "inconclusive", 0 if fails else c.resolution
