"""Which curvature to measure, and when.

The rule is that of renting against buying: measure a better Hessian once the steps so far have cost
as much as it would. A small problem so gets Newton's method, and a large one never spends much more
on curvature than on steps. Costs come from a model and never from a clock, so results repeat.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from jaxlr.limits import MOST_HESSIAN_ROWS
from jaxlr.solver.curvature import Curvature, Diagonal, Exact, Kind, PerClass, Shared
from jaxlr.solver.problem import Problem
from jaxlr.solver.search import TINY
from jaxlr.storage.table import Table

_CALL = 150_000  # Nanoseconds of Python around a pass.


def step_cost(problem: Problem) -> float:
    """Rough nanoseconds for one step."""
    work, classes = problem.table.work, math.prod(problem.shape[:-1])
    row = work.read + classes * (work.product + 2) + 3
    return _CALL + problem.table.n_rows * row + 20 * math.prod(problem.shape)


def cost_of(kind: Kind, problem: Problem) -> float:
    """Rough nanoseconds to measure and factor a curvature; infinite if it is too large to hold."""
    if kind is Diagonal:
        return 2 * step_cost(problem)
    classes, width = math.prod(problem.shape[:-1]), problem.shape[-1]
    n_grams, n_factors, size = {
        Exact: (max(1, classes * (classes - 1) // 2), 1, classes * width),
        PerClass: (classes, classes, width),
        Shared: (1, 2, width),
    }[kind]
    if n_factors * size**2 > MOST_HESSIAN_ROWS**2:
        return math.inf
    grams = n_grams * problem.table.n_rows * (problem.table.work.gram + 0.3)
    return 1.5 * step_cost(problem) + grams + n_factors * (0.008 * size**3 + 8 * size**2 + 20_000)


def _kinds(problem: Problem) -> list[Kind]:
    """The curvatures that suit the problem, the best first."""
    by_class = len(problem.shape) == 2 and not problem.penalty.l1.any()
    return [Exact, PerClass, Shared, Diagonal] if by_class else [Exact, Diagonal]


def draw_sample(problem: Problem) -> Table | None:
    """A sample that pins the Hessian down well, if the table is tall enough to gain from one."""
    n, step = problem.table.n_rows, step_cost(problem)
    if step < 9e5:
        return None
    needed = max(2000, 20 * math.prod(problem.shape))
    count = max(needed, min(2 * n * step / cost_of(Exact, problem), n / 16))
    return problem.table.sample(count / n) if count <= n / 5 else None


class Option(NamedTuple):
    """A way to measure curvature at a point."""

    kind: Kind
    measure: Callable[[np.ndarray], Curvature]
    cost: float
    rough: bool = False  # Whether it looks at other rows than exactly the problem's.


def _from_sample(kind: Kind, problem: Problem, sample: Table, point: np.ndarray) -> Curvature:
    curvature = kind.measure(sample, point)
    assert not isinstance(curvature, Diagonal)
    one_row = problem.class_totals.sum() / sample.n_rows
    return curvature.extrapolated(problem.table.n_rows / sample.n_rows, 0.1 * one_row)


class Plan(NamedTuple):
    """The options, the best first, and what has been spent."""

    options: list[Option]
    step_cost: float
    steps: int = 0
    steps_since: int = 0  # Since curvature was last measured.
    measurements: int = 0
    current: Option | None = None

    @staticmethod
    def of(problem: Problem, sample: Table | None) -> "Plan":
        """The plan before the first step."""
        options = []
        for kind in _kinds(problem):
            options.append(
                Option(kind, partial(kind.measure, problem.table), cost_of(kind, problem))
            )
            if sample is not None and kind is not Diagonal:
                cost = cost_of(kind, problem._replace(table=sample))
                options.append(
                    Option(kind, partial(_from_sample, kind, problem, sample), cost, True)
                )
        return Plan(options, step_cost(problem))

    def best(self) -> Option:
        """The best option that the steps so far have paid for, after a small advance."""
        budget = max(3e6, (8 + self.steps) * self.step_cost)
        affordable = [option for option in self.options if option.cost <= budget]
        # A rough one is nearly always enough, so it is tried before the real one.
        untried = [option for option in affordable if option.rough and self.current is None]
        return (untried or affordable)[0]

    def finest(self) -> Option:
        """The best option that fits in memory, whatever it costs."""
        return next(option for option in self.options if option.cost < math.inf)

    def due(self, gaps: list[float], target: float) -> Option | None:
        """What to measure now, if anything, given the gaps so far and the one to reach."""
        best = self.best()
        price = best.cost / self.step_cost
        # The same kind is not measured again until its steps have paid half its price. The wait
        # widens, so that secant updates get to learn what the curvature leaves out.
        wait = self.measurements // 8 if best.kind is Exact else 2 + 0.7 * self.steps
        too_soon = best is self.current and self.steps_since <= max(wait, price / 2 - 0.5)
        if too_soon or not self.steps_since:
            return None
        recent = [math.log(max(TINY, gap)) for gap in gaps[-min(5, self.steps_since + 1) :]]
        gain = (recent[0] - recent[-1]) / (len(recent) - 1)
        # It must save more steps than it costs, and a new kind must make up for the lost secants.
        needed = price + 2 if best.kind is (self.current or best).kind else 2 * price + 5
        slow = gain < math.log(20) and recent[-1] - math.log(max(TINY, target)) > gain * needed
        return best if slow else None

    @property
    def is_trusted(self) -> bool:
        """Whether the curvature is the whole Hessian of a few steps ago."""
        return self.current is self.options[0] and self.steps_since <= 3

    def stepped(self) -> "Plan":
        """The plan after one more step."""
        return self._replace(steps=self.steps + 1, steps_since=self.steps_since + 1)

    def measured(self, option: Option) -> "Plan":
        """The plan after taking an option."""
        return self._replace(steps_since=0, measurements=self.measurements + 1, current=option)
