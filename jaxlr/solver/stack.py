"""Problems that differ only in their row weights, solved as one: the sum of their objectives.

A point has one more axis, in front. Each pass then reads X once for all the members, and its
products are of matrices. Members whose rows mostly overlap can also share one Hessian.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from jaxlr.model.objective import Batch
from jaxlr.solver.curvature import Borrowed, Each
from jaxlr.solver.descent import Goal, Start, descend, last_of
from jaxlr.solver.planning import Option, Plan
from jaxlr.solver.problem import Evaluation, Penalty, Problem, loss_and_gradient
from jaxlr.storage.table import Table

MOST_MEMBERS = 6

_of_each = jax.vmap(loss_and_gradient, (0, Batch(None, None, 1, None)))  # type: ignore[arg-type]


class Stack(NamedTuple):
    """Members with L2 alone and a finite optimum. `table` has a column of weights for each."""

    members: Sequence[Problem]
    table: Table
    penalty: Penalty
    value_floor: float = 0.0

    @staticmethod
    def of(members: Sequence[Problem], table: Table) -> "Stack":
        """The stack, with the members' penalties shaped to go with its points."""
        parts = np.array([member.penalty for member in members]).swapaxes(0, 1)
        l2, l1, free = parts if len(members[0].shape) == 1 else parts[:, :, None]
        return Stack(members, table, Penalty(l2, l1, free > 0))

    def is_perfect(self, value: float) -> bool:
        return False

    def evaluate(self, point: np.ndarray) -> Evaluation:
        values, gradient, _ = self.table.total(_of_each, point)
        return self.penalty.added_to(Evaluation(values.sum(), gradient), point)

    def centred(self, point: np.ndarray) -> np.ndarray:
        return point - point.mean(1, keepdims=True) if point.ndim == 3 else point

    def origin(self) -> np.ndarray:
        return np.stack([member.origin() for member in self.members])

    def origin_value(self) -> float:
        return sum(member.origin_value() for member in self.members)

    def plan(self, borrowing: bool) -> Plan:
        """Each member measures its own curvature; but if `borrowing`, the first one's is tried."""
        first, size = Plan.of(self.members[0], None), len(self.members)
        totals = np.array([member.class_totals.sum() for member in self.members])

        def own(option: Option, point: np.ndarray) -> Each:
            tables = (member.table for member in self.members)
            return Each(list(map(option.kind.measure, tables, point)))

        def borrowed(option: Option, point: np.ndarray) -> Borrowed:
            return Borrowed(option.measure(point[0]), totals / totals[0])

        options = []
        for option in first.options:
            options.append(Option(option.kind, partial(own, option), size * option.cost))
            if borrowing:
                options.append(Option(option.kind, partial(borrowed, option), option.cost, True))
        return Plan(options, first.step_cost * (1 + size) / 2)


def along_path(stacks: Iterable[Stack], goal: Goal) -> Iterator[tuple[np.ndarray, bool]]:
    """The optima of stacks that differ only in their penalties, and whether each was reached.

    The data's gradient is known where each one ended, so the next one's first step needs no pass.
    """
    start: Start | None = None
    data: Evaluation | None = None
    for stack in stacks:
        start = start or Start(stack.origin())
        borrowing = not isinstance(start.curvature, Each)
        at = None if data is None else stack.penalty.added_to(data, start.point)
        start = start._replace(plan=stack.plan(borrowing), at=at)
        last = last_of(descend(stack, start, goal))
        assert last.evaluated is not None
        start = Start(last.evaluated, last.curvature)
        data = stack.penalty.taken_from(last.at, start.point)
        yield last.point, last.converged
