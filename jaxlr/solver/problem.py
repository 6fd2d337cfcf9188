"""The default solver's problem: a summed loss over a table, and a penalty.

A point is packed parameters, (d + 1,) or (K, d + 1), in the table's scaled units.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from jaxlr.model.hessians import pack, unpack
from jaxlr.model.objective import Batch, data_loss_and_gradient
from jaxlr.model.params import Array, class_shape
from jaxlr.storage.table import Table


class Evaluation(NamedTuple):
    """A value, the gradient of its smooth part, and how far two ways to get that disagree."""

    value: Array
    gradient: Array
    disagreement: Array | None = None


class Penalty(NamedTuple):
    """One entry for each column and for the intercept. What is not `free` stays at 0."""

    l2: Array
    l1: Array
    free: Array

    def added_to(self, data: Evaluation, point: Array) -> Evaluation:
        """The objective, from the data's part of it."""
        value = data.value + (self.l2 * point * point / 2 + self.l1 * abs(point)).sum()
        return Evaluation(value, (data.gradient + self.l2 * point) * self.free, data.disagreement)

    def taken_from(self, at: Evaluation, point: Array) -> Evaluation:
        """The data's part, from the objective."""
        return Penalty(-self.l2, -self.l1, self.free).added_to(at, point)

    @property
    def unpenalised(self) -> Array:
        """The entries that nothing holds back."""
        return self.free & (self.l2 == 0) & (self.l1 == 0)

    def take(self, index: np.ndarray) -> "Penalty":
        """The entries at `index`."""
        return Penalty(*(values[index] for values in self))


def centred(values: Array) -> Array:
    """Takes out the shift common to all classes, which changes no probability."""
    return values - values.mean(0) if values.ndim == 2 else values


def loss_and_gradient(point: Array, batch: Batch) -> Evaluation:
    """The summed cross-entropy and Xᵀ(P − Y), packed."""
    value, gradient = data_loss_and_gradient(unpack(point), batch)
    return Evaluation(value, pack(gradient))


def measure_by_hand(table: Table, point: np.ndarray) -> Evaluation:
    """One pass with the hand-derived gradient."""
    return table.total(loss_and_gradient, point)


Measure = Callable[[Table, np.ndarray], Evaluation]


class Objective(Protocol):
    """What descent needs of a problem. `Problem` says what each part means."""

    @property
    def penalty(self) -> Penalty: ...
    @property
    def value_floor(self) -> float: ...
    def is_perfect(self, value: float) -> bool: ...
    def evaluate(self, point: np.ndarray) -> Evaluation: ...
    def centred(self, point: np.ndarray) -> np.ndarray: ...
    def origin(self) -> np.ndarray: ...
    def origin_value(self) -> float: ...


class Problem(NamedTuple):
    """Minimise `measure(table, point)` plus the penalty."""

    table: Table
    penalty: Penalty
    class_totals: np.ndarray  # The weight of each class.
    lightest: float  # The smallest row weight above 0.
    has_offset: bool
    soft_labels: bool
    measure: Measure = measure_by_hand
    firth: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of a point."""
        return (*class_shape(len(self.class_totals)), len(self.penalty.free))

    @property
    def is_plain(self) -> bool:
        """Whether the data's part is the hand-derived loss, which holds in any coordinates."""
        return self.measure is measure_by_hand

    @property
    def value_floor(self) -> float:
        """What a relative tolerance adds to the value, where separation could take that to 0."""
        may_vanish = self.penalty.unpenalised[:-1].any() or not self.class_totals.all()
        return self.lightest if may_vanish else 0.0

    def is_perfect(self, value: float) -> bool:
        """Whether a value proves that every row is classified right, with nothing to stop the
        coefficients growing. One wrong row would cost its weight times log 2."""
        unchecked = (self.penalty.unpenalised == self.penalty.free).all() and not self.firth
        return unchecked and not (self.has_offset or self.soft_labels) and value < self.lightest / 2

    def evaluate(self, point: np.ndarray) -> Evaluation:
        """One pass over the table."""
        return self.penalty.added_to(self.measure(self.table, point), point)

    def centred(self, point: np.ndarray) -> np.ndarray:
        """Takes out the shift common to all classes, except where L1 has a say in it."""
        return np.where(self.penalty.l1 > 0, point, centred(point)) if point.ndim == 2 else point

    def origin(self) -> np.ndarray:
        """The best point that ignores X: each intercept is its class's log frequency."""
        point = np.zeros(self.shape)
        if self.penalty.free[-1]:
            logs = np.log(np.maximum(self.class_totals, 1e-3 * self.lightest))
            point[..., -1] = logs[1] - logs[0] if point.ndim == 1 else logs - logs.mean()
        return point

    def origin_value(self) -> float:
        """The objective at the origin, with no pass where it has a closed form."""
        totals = self.class_totals
        if self.is_plain and self.penalty.free[-1] and totals.all() and not self.has_offset:
            return -totals @ np.log(totals / totals.sum())
        return self.evaluate(self.origin()).value
