"""Which curvature to measure, and when.

The rule is that of renting against buying: take the most accurate preconditioner whose set-up costs
no more than the passes made so far. A small problem so gets Newton's method, and a large one never
spends much more on curvature than on steps.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from jaxlr.model.namespace import tree_map
from jaxlr.model.objective import Batch
from jaxlr.model.params import Array
from jaxlr.solver import costs
from jaxlr.solver.curvature import (
    Curvature,
    FullHessian,
    Jacobi,
    Kronecker,
)
from jaxlr.solver.problem import Problem
from jaxlr.solver.step import SolverState
from jaxlr.storage.table import Table


class Option(NamedTuple):
    """A form of curvature, and the rows to measure it on."""

    form: Any
    cost: float
    sample: Table | None = None
    columns: np.ndarray | None = None

    @property
    def is_exact(self) -> bool:
        """Whether it is the Hessian of all rows."""
        return self.form is FullHessian and self.sample is None

    def is_like(self, other: Option | None) -> bool:
        """Whether the two measure the same form on the same rows."""
        return other is not None and (self.form, self.sample is None) == (
            other.form,
            other.sample is None,
        )


def options_for(problem: Problem, state: SolverState, sample: Table | None) -> list[Option]:
    """The ways to measure curvature that fit in memory, the most accurate first."""
    penalty, (*classes, width), options = problem.penalty, problem.shape, []
    columns = _working_set(problem, state)
    for rows in (None,) if sample is None else (None, sample):
        part = problem if rows is None else problem._replace(table=rows)
        whole, some = costs.hessian_cost(part), math.inf
        if columns is not None:
            some = costs.hessian_cost(part, len(columns))
        options.append(
            Option(FullHessian, min(whole, some), rows, columns if some < whole else None)
        )
    if classes and penalty.l1 is None:
        for rows in (None,) if sample is None else (None, sample):
            gram = costs.grams_cost(problem._replace(table=rows or problem.table), 1)
            options.append(Option(Kronecker, gram + costs.factor_cost(width, 3), rows))
    options.append(Option(Jacobi, 2 * costs.step_cost(problem)))
    return [option for option in options if option.cost < math.inf]


def _working_set(problem: Problem, state: SolverState) -> np.ndarray | None:
    """With L1: the columns in use, as many of those that most want to be, and the intercept."""
    if (l1 := problem.penalty.l1) is None:
        return None
    used = np.atleast_2d(state.point).any(0) | (l1 == 0)
    pull = np.where(used, np.inf, abs(np.atleast_2d(state.at.gradient)).max(0) / (l1 + used))
    count = min(int((pull > 0.9).sum()), int(used.sum()) + max(32, int(used.sum())))
    return np.sort(np.argpartition(-pull, count - 1)[:count])


def measure_curvature(option: Option, problem: Problem, point: np.ndarray) -> Curvature:
    """The option's curvature at a point. A sample's is extrapolated to all rows."""
    extra = () if option.columns is None else (option.columns,)
    if option.sample is None:
        return option.form.measure(problem, point, *extra)
    curvature = option.form.measure(problem._replace(table=option.sample), point, *extra)
    share = share_of(problem, option.sample)
    curvature = tree_map(lambda sums: sums / share if sums.dtype == float else sums, curvature)
    # A column that the sample misses stays still, until all rows are looked at.
    diagonal = np.einsum("...ii->...i", curvature.matrix)
    diagonal[diagonal == 0] = diagonal.max()
    return curvature


def share_of(problem: Problem, sample: Table) -> float:
    """The sample's share of the weight."""
    return sample.total(_weight) / problem.class_totals.sum()


def _weight(batch: Batch) -> Array:
    return batch.weight.sum()


class Schedule(NamedTuple):
    """What has been spent."""

    step_cost: float
    steps: int = 0
    steps_since: int = 0  # Since curvature was last measured.
    measurements: int = 0
    current: Option | None = None

    def best(self, options: list[Option]) -> Option:
        """The most accurate option that is paid for. A sample's is tried before all rows'."""
        budget = max(costs.FREE, (costs.ADVANCE + self.steps) * self.step_cost)
        affordable = [option for option in options if option.cost <= budget]
        sampled = [option for option in affordable if option.sample and self.current is None]
        return (sampled or affordable)[0]

    def gain(self, decreases: list[float]) -> float:
        """By how much the logarithm of the predicted decrease has lately fallen in a step."""
        recent = decreases[-min(5, max(1, self.steps_since) + 1) :]
        return math.log(max(1e-300, recent[0]) / max(1e-300, recent[-1])) / max(1, len(recent) - 1)

    def is_due(self, best: Option, decreases: list[float], target: float) -> bool:
        """Whether measuring `best` now would save more steps than it costs."""
        price, is_same = best.cost / self.step_cost, best.is_like(self.current)
        if best.is_exact and price < 0.8 and decreases[-1] > target * 1e-4:
            return True
        # The same form is not measured again until its steps have paid half its price. The wait
        # widens, so that the secants get to learn what the form leaves out.
        wait = self.measurements // 8 if best.form is FullHessian else 2 + 0.7 * self.steps
        if is_same and self.steps_since <= max(wait, price / 2 - 0.5):
            return False
        # A new form must also make up for the secants that it voids.
        needed = price + 2 if best.form is (self.current or best).form else 2 * price + 5
        gain, left = (
            self.gain(decreases),
            math.log(max(1e-300, decreases[-1]) / max(1e-300, target)),
        )
        return gain < math.log(20) and left > gain * needed

    def stepped(self) -> Schedule:
        """The schedule after one more step."""
        return self._replace(steps=self.steps + 1, steps_since=self.steps_since + 1)

    def measured(self, option: Option) -> Schedule:
        """The schedule after taking an option."""
        return self._replace(steps_since=0, measurements=self.measurements + 1, current=option)
