"""A logarithmic barrier in the row maths, for rows whose logits are astronomically large.

A row with a value of 1e30 costs nothing on its label's side and everything on the other: it is a
constraint. The cross-entropy's exponential tail hides that wall until a step runs into it. A small
share of −log(margin) in the loss shows it from afar, as in an interior-point method.
"""

from types import ModuleType
from typing import Any, NamedTuple

from jaxlr.model import sigmoid_rows, softmax_rows
from jaxlr.model.namespace import namespace
from jaxlr.model.objective import Batch
from jaxlr.model.params import Array

_KNEE = 100.0  # The barrier is linear in margins well below this, so ordinary rows hardly feel it.


class Barrier(NamedTuple):
    """The barrier's share of each row's loss, and the weight of a usual row."""

    share: float
    weight: float

    @property
    def strength(self) -> float:
        """The factor of −log(margin) for a large margin, summed over a row's rivals."""
        return self.share * _KNEE * self.weight


def row_maths(point: Array, barrier: Barrier | None, batch: Batch) -> Any:
    """The row maths of the point's model, with any barrier mixed in."""
    link = sigmoid_rows if point.ndim == 1 else softmax_rows
    if barrier is None:
        return link
    # A light row is as hard a constraint as any, and this knee gives it as strong a barrier.
    weight = namespace(batch.weight).where(batch.weight > 0, batch.weight, barrier.weight)
    return _Mixture(link, batch.y.T, barrier.share, _KNEE * barrier.weight / weight)


class _Mixture(NamedTuple):
    """(1 − share) · cross-entropy − share · knee · mean over rivals of log(1 + margin / knee).

    Its residual plus the label is still a distribution, so it gives a dual point like any other.
    """

    link: ModuleType
    y: Array
    share: float
    knee: Array

    def _barrier(self, z: Array) -> tuple[Array, Array, Array, Array]:
        """The labels, and for each rival class the barrier, its slope and its curvature."""
        xp, Z, Y = namespace(z), self.link.by_class(z), self.link.targets(z, self.y)
        is_rival = (Y == 0) & (Y.max(0) == 1) & xp.isfinite(Z)
        margin = xp.where(is_rival, xp.where(Y == 1, Z, 0).sum(0) - Z, 0) / self.knee
        beyond, weight = xp.maximum(margin, 0), is_rival * self.share / (len(Z) - 1)
        value = -weight * self.knee * (xp.log1p(beyond) + xp.minimum(margin, 0))
        slope = weight / (1 + beyond)
        return Y, value, slope, (margin > 0) * slope / (1 + beyond) / self.knee

    def _mixed(self, plain: Array, by_class: Array) -> Array:
        return (1 - self.share) * plain + self.link.from_classes(by_class)

    def loss_and_residual(self, z: Array, y: Array) -> tuple[Array, Array]:
        (loss, residual), (Y, value, slope, _) = self.link.loss_and_residual(z, y), self._barrier(z)
        residual = self._mixed(residual, slope - Y * slope.sum(0))
        return (1 - self.share) * loss + value.sum(0), residual

    def shift(self, z: Array) -> Array:
        """What the barrier adds to each of the (K, n) probabilities that the residual implies."""
        Y, _, slope, _ = self._barrier(z)
        plain = self.link.loss_and_residual(z, self.y)[1]
        by_class = plain if z.ndim == 2 else namespace(z).stack([-plain, plain])
        return slope - Y * slope.sum(0) - self.share * by_class

    def variance(self, z: Array) -> Array:
        Y, _, _, curvature = self._barrier(z)
        return self._mixed(self.link.variance(z), curvature + Y * curvature.sum(0))

    def curvature(self, z: Array) -> Array:
        Y, _, _, curvature = self._barrier(z)
        first, second = softmax_rows.pairs(len(Y))
        by_pair = Y[first] * curvature[second] + Y[second] * curvature[first]
        return (1 - self.share) * self.link.curvature(z) + by_pair

    def curvature_times(self, z: Array, change: Array) -> Array:
        (Y, _, _, curvature), by_class = self._barrier(z), self.link.by_class(change)
        push = curvature * (by_class - (Y * by_class).sum(0))
        return self._mixed(self.link.curvature_times(z, change), push - Y * push.sum(0))
