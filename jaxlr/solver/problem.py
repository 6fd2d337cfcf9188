"""The default solver's problem: a summed loss over a table, and a penalty.

A point is packed parameters, (d + 1,) or (K, d + 1), in the table's units.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxlr.model.hessians import data_hessian_times, pack, unpack
from jaxlr.model.namespace import contract, namespace
from jaxlr.model.objective import Batch, data_loss_and_gradient
from jaxlr.model.params import Array, class_shape
from jaxlr.solver.barrier import Barrier, row_maths


class Evaluation(NamedTuple):
    """A value, the gradient of its smooth part, and how far two ways to get that disagree."""

    value: Array
    gradient: Array
    disagreement: Array | None = None


class Penalty(NamedTuple):
    """One entry for each column and for the intercept. What is not `free` stays at 0."""

    l2: Array
    l1: Array  # None without L1.
    free: Array

    def added_to(self, data: Evaluation, point: Array) -> Evaluation:
        """The objective, from the data's part of it."""
        pull = self.l2 * point
        value = data.value + contract(pull.ravel(), point.ravel()) / 2
        if self.l1 is not None:
            value = value + (self.l1 * abs(point)).sum()
        pull += data.gradient
        pull *= self.free
        return Evaluation(value, pull, data.disagreement)

    def pseudo_gradient(self, point: Array, gradient: Array) -> Array:
        """The objective's smallest subgradient, which is 0 exactly at the optimum."""
        return gradient if self.l1 is None else pseudo_gradient(point, gradient, self.l1)

    def centred(self, values: Array) -> Array:
        """Takes out the shift common to all classes, except where L1 has a say in it."""
        if values.ndim == 1:
            return values
        shift = values.sum(0) / len(values)
        return values - (shift if self.l1 is None else shift * (self.l1 == 0))

    def common_slope(self, point: Array, signs: Array, face: Array) -> Array | float:
        """The slope along the shift common to all classes, in the columns where a face allows it.

        The data have no part in it, so this closed form has none of their rounding.
        """
        if point.ndim == 1 or self.l1 is None:
            return 0.0
        return face.all(0) * (self.l2 * point + self.l1 * signs).mean(0)

    @property
    def unpenalised(self) -> Array:
        """The entries that nothing holds back."""
        no_ridge = self.free & (self.l2 == 0)
        return no_ridge if self.l1 is None else no_ridge & (self.l1 == 0)

    def times(self, factor: float) -> Penalty:
        """The penalty for this share of the rows."""
        return Penalty(factor * self.l2, None if self.l1 is None else factor * self.l1, self.free)


def centred_on(face: Array, step: Array) -> Array:
    """The step less its shift common to all classes, in the columns that the face has whole."""
    return step if step.ndim == 1 else step - face.all(0) * step.sum(0) / len(step)


def soft_threshold(values: Array, amount: Array) -> Array:
    """Moves each value `amount` towards 0, stopping exactly there."""
    return values - values.clip(-amount, amount)


def pseudo_gradient(point: Array, gradient: Array, l1: Array) -> Array:
    """The smallest subgradient of a smooth function plus Σ l1 |point|."""
    xp = namespace(point, gradient)
    return xp.where(point == 0, soft_threshold(gradient, l1), gradient + l1 * xp.sign(point))


def loss_and_gradient(point: Array, barrier: Barrier | None, batch: Batch) -> Evaluation:
    """The summed cross-entropy and Xᵀ(P − Y), packed."""
    link = row_maths(point, barrier, batch)
    value, gradient = data_loss_and_gradient(unpack(point), batch, link)
    return Evaluation(value, pack(gradient))


def _hessian_times(point: Array, barrier: Barrier | None, vector: Array, batch: Batch) -> Array:
    link = row_maths(point, barrier, batch)
    return pack(data_hessian_times(unpack(point), unpack(vector), batch, link))


class Problem(NamedTuple):
    """Minimise the table's summed loss plus the penalty."""

    table: Any  # A `Table`; under a trace, any `RowSums`.
    penalty: Penalty
    class_totals: Array  # The weight of each class.
    centres: Array = 0.0  # The size of what was subtracted from each column.
    measure: Callable[[Any, Array], Evaluation] | None = None  # Replaces `loss_and_gradient`.
    barrier: Barrier | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of a point."""
        return (*class_shape(len(self.class_totals)), len(self.penalty.free))

    @property
    def may_separate(self) -> Array:
        """Whether the penalty leaves room for an infinite optimum."""
        unpenalised = self.penalty.unpenalised
        return unpenalised[:-1].any() | (unpenalised[-1] & (self.class_totals == 0).any())

    def evaluate(self, point: Array) -> Evaluation:
        """The objective and its gradient, from one pass."""
        if self.measure is not None:
            return self.penalty.added_to(self.measure(self.table, point), point)
        data = self.table.total(loss_and_gradient, point, self.barrier)
        return self.penalty.added_to(data, point)

    def hessian_times(self, point: Array, vector: Array) -> Array:
        """The objective's Hessian times a vector, from one pass."""
        data = self.table.total(_hessian_times, point, self.barrier, vector)
        return data + self.penalty.l2 * vector

    def value_without_x(self) -> float:
        """The objective at the origin, if there is an intercept and no offset."""
        totals = self.class_totals[self.class_totals > 0]
        return -totals @ np.log(totals / totals.sum())

    def origin(self) -> np.ndarray:
        """The best point that ignores X: each intercept is its class's log frequency."""
        point, totals = np.zeros(self.shape), self.class_totals
        if self.penalty.free[-1]:
            logs = np.log(np.where(totals > 0, totals, totals[totals > 0].min()))
            point[..., -1] = logs[1] - logs[0] if point.ndim == 1 else logs - logs.mean()
        return point
