"""Which curvature to measure, and when.

The rule is that of renting against buying: measure a better Hessian once the steps taken so far have
cost as much as it would. A small problem so gets Newton's method, and a large one never spends much
more on curvature than on steps. Costs come from a model, never a clock, so results repeat.
"""

import math
from typing import NamedTuple

import numpy as np

from jaxlr.limits import MOST_HESSIAN_ROWS
from jaxlr.optimize.curvature import Curvature, Diagonal, Exact, Kronecker
from jaxlr.optimize.problem import Problem
from jaxlr.storage.table import Table

_CALL = 150_000  # Nanoseconds of Python around a pass.


class Costs(NamedTuple):
    """Rough nanoseconds for each kind of work on `n_rows` of a problem."""

    step: float
    exact: float
    kronecker: float

    @staticmethod
    def of(problem: Problem, n_rows: int) -> "Costs":
        """The costs of a problem."""
        work, width, size = problem.table.work, problem.shape[-1], math.prod(problem.shape)
        classes = size // width
        pairs = max(1, classes * (classes - 1) // 2)
        step = _CALL + n_rows * (work.read + classes * (work.product + 2) + 3) + 30 * size
        exact = step + n_rows * pairs * (work.gram + 0.3) + 0.008 * size**3 + 6 * size**2
        kronecker = 2 * step + n_rows * (work.gram + 0.02 * classes**2)
        kronecker += 0.2 * (width**3 + classes**3) + 100 * width**2
        return Costs(
            step,
            exact if size <= MOST_HESSIAN_ROWS else math.inf,
            kronecker if classes > 1 and width <= MOST_HESSIAN_ROWS else math.inf,
        )


def draw_sample(problem: Problem) -> Table | None:
    """A sample that pins the Hessian down well, if the table is tall enough to gain from one."""
    n, size = problem.table.n_rows, math.prod(problem.shape)
    costs = Costs.of(problem, n)
    if costs.step < 2e6 or min(costs.exact, costs.kronecker) == math.inf:
        return None
    needed = max(2000, 20 * (size if costs.exact < math.inf else problem.shape[-1]))
    affordable = 2 * n * costs.step / costs.exact
    count = max(needed, min(affordable, n / 16))
    return problem.table.sample(count / n) if count <= n / 5 else None


class Option(NamedTuple):
    """A way to measure curvature."""

    kind: type[Curvature]
    table: Table
    cost: float

    def measure(self, problem: Problem, point: np.ndarray) -> Curvature:
        """The estimate for all the problem's rows."""
        curvature = self.kind.measure(self.table, point)
        if self.table is problem.table or isinstance(curvature, Diagonal):
            return curvature
        one_row = problem.class_totals.sum() / self.table.n_rows
        return curvature.extrapolated(problem.table.n_rows / self.table.n_rows, 0.1 * one_row)


def options(problem: Problem, sample: Table | None) -> list[Option]:
    """The ways to measure curvature, the best first. The last is always affordable."""
    tables = [problem.table] if sample is None else [problem.table, sample]
    costs = [Costs.of(problem, table.n_rows) for table in tables]
    found = [Option(Exact, table, cost.exact) for table, cost in zip(tables, costs, strict=True)]
    if not problem.penalty.l1.any():
        found += [Option(Kronecker, t, c.kronecker) for t, c in zip(tables, costs, strict=True)]
    return [*found, Option(Diagonal, problem.table, 2 * costs[0].step)]


class Plan(NamedTuple):
    """The options, the cost of a step, and what has been spent."""

    options: list[Option]
    step_cost: float
    steps: int = 0
    steps_since: int = 0  # Since curvature was last measured.
    measurements: int = 0

    def best(self) -> Option:
        """The best option that the steps so far have paid for, after a small advance."""
        budget = max(3e6, (6 + self.steps) * self.step_cost)
        return next(option for option in self.options if option.cost <= budget)

    def due(self, gaps: list[float], target: float) -> bool:
        """Whether to measure now, given the latest gaps and the one to reach."""
        price = self.best().cost / self.step_cost
        # The wait widens, so that secant updates get to learn what rounding hides from a Hessian.
        if self.steps_since <= self.measurements // 8 or self.steps_since < (price - 2) / 3:
            return False
        recent = gaps[-min(5, self.steps_since + 1) :]
        gain = math.log(recent[0] / recent[-1]) / (len(recent) - 1)
        return gain < math.log(20) and math.log(recent[-1] / target) > gain * (price + 2)

    def stepped(self) -> "Plan":
        """The plan after one more step."""
        return self._replace(steps=self.steps + 1, steps_since=self.steps_since + 1)

    def measured(self) -> "Plan":
        """The plan after a measurement."""
        return self._replace(steps_since=0, measurements=self.measurements + 1)
