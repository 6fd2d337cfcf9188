"""Which curvature to measure, and when.

The rule is that of renting against buying: take the most accurate preconditioner whose set-up costs
no more than the passes made so far. A small problem so gets Newton's method, and a large one never
spends much more on curvature than on steps.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from jaxlr.solver import costs
from jaxlr.solver.curvature import (
    BlockDiagonal,
    Curvature,
    FullHessian,
    Jacobi,
    Kronecker,
    Woodbury,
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

    def is_like(self, other: "Option | None") -> bool:
        """Whether the two measure the same form on the same rows."""
        return other is not None and (self.form, self.sample is None) == (
            other.form,
            other.sample is None,
        )


def options_for(
    problem: Problem, state: SolverState, sample: Table | None, earlier: Curvature | None = None
) -> list[Option]:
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
    if penalty.l1 is None and (penalty.l2[:-1] > 0).all() and problem.table.n_rows < width:
        cost = costs.woodbury_cost(problem, isinstance(earlier, Woodbury))
        options.insert(0 if cost < options[0].cost else len(options), Option(Woodbury, cost))
    if classes and penalty.l1 is None:
        for form, n_grams, n_factors in (BlockDiagonal, *classes, *classes), (Kronecker, 1, 3):
            for rows in (None,) if sample is None else (None, sample):
                grams = costs.grams_cost(problem._replace(table=rows or problem.table), n_grams)
                options.append(Option(form, grams + costs.factor_cost(width, n_factors), rows))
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


def measure(
    option: Option, problem: Problem, point: np.ndarray, earlier: Curvature | None = None
) -> Curvature:
    """The option's curvature at a point. A sample's is extrapolated to all rows."""
    if option.form is Woodbury:
        return Woodbury.measure(problem, point, earlier)
    extra = () if option.columns is None else (option.columns,)
    if option.sample is None:
        return option.form.measure(problem, point, *extra)
    curvature = option.form.measure(problem._replace(table=option.sample), point, *extra)
    matrix = curvature.matrix * (problem.table.n_rows / option.sample.n_rows)
    if problem.has_rare_columns:  # The sample says little about those, so all rows top them up.
        exact = Jacobi.measure(problem, point).squares[..., *(extra or [slice(None)])]
        diagonal = np.einsum("...ii->...i", matrix)
        exact = exact.mean(0) if option.form is Kronecker else exact.reshape(diagonal.shape)
        diagonal += np.where(exact > 2 * diagonal, exact - diagonal, 0)
    return curvature._replace(matrix=matrix)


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

    def stepped(self) -> "Schedule":
        """The schedule after one more step."""
        return self._replace(steps=self.steps + 1, steps_since=self.steps_since + 1)

    def measured(self, option: Option) -> "Schedule":
        """The schedule after taking an option."""
        return self._replace(steps_since=0, measurements=self.measurements + 1, current=option)
