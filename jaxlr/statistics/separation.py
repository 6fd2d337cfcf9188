"""The terms that only a penalty keeps finite, found by a rough fit without it."""

from typing import Any

import numpy as np

from jaxlr import limits
from jaxlr.data.chunks import Given
from jaxlr.fitting.diagnosis import diagnose
from jaxlr.fitting.methods import fitting_scope
from jaxlr.fitting.result import Fit
from jaxlr.model.hessians import pack, unpack
from jaxlr.model.objective import Batch, batch_logits, link_of
from jaxlr.solver.margins import count_rivals, margins
from jaxlr.solver.optimum import optimum
from jaxlr.solver.problem import Problem
from jaxlr.solver.separation import limit_of
from jaxlr.solver.spans import null_space
from jaxlr.solver.verdict import Goal, Iterate
from jaxlr.statistics.estimate import reload
from jaxlr.storage.memory import HostTable
from jaxlr.storage.stream import concatenate
from jaxlr.storage.table import Table, irregular

_ROUGH = Goal(1e-2, settle=False)  # Any proved gap shows that an optimum exists.
_SAMPLE_ROWS, _ROWS_A_COEFFICIENT = 5_000, 20  # These decide only how long it takes.


def separated_terms(
    fit: Fit,
    X: Any,
    y: Any = None,
    *,
    trials: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
) -> tuple[str, ...]:
    """The terms that only a penalty keeps finite. It costs one more fit, without the penalty.

    Their size then says more about the penalty than about the data.

    Args:
        fit: Any fit, with up to 5,000 coefficients.
        X, y, trials, sample_weight, offset: As `train` was given them.

    Returns:
        Names from `fit.features`, those that do most to separate the classes first. None are given
        if the optimum is finite.

    >>> from jaxlr import train
    >>> X, y = [[0, 1], [0, 2], [0, 1], [0, 2], [1, 1]], [0, 0, 1, 1, 1]
    >>> separated_terms(train(X, y, l2=0.1), X, y)
    ('x0',)
    """
    if pack(fit.params).size > (most := limits.MOST_HESSIAN_ROWS):
        raise ValueError(f"with over {most:,} coefficients, separation is not looked for")
    with fitting_scope():
        formulation = reload(fit, Given(X, y, sample_weight, offset, trials))
        problem = formulation.problem(0.0, 0.0)
        start = formulation.admissible(formulation.units.from_user(fit.params), problem.penalty)
        in_memory = formulation.dataset.chunk is not None
        problem, best = _fit_deciding_rows(problem, problem.penalty.centred(start), in_memory)
        if not best.status:
            raise ValueError("without the penalty, the fit is proved neither finite nor separated")
        terms = diagnose(formulation, problem, best).separated if best.directions else None
    return () if terms is None else tuple(fit.schema.stored_terms[j] for j in terms)


def _fit_deciding_rows(
    problem: Problem, start: np.ndarray, in_memory: bool
) -> tuple[Problem, Iterate]:
    """A problem on fewer rows that has the same separating directions, and its optimum.

    A direction that separates all rows makes no row of a sample worse, so it lies in the null space
    of the sample's limit problem. The rows that this null space does not move can be left out.
    """
    fraction = max(_SAMPLE_ROWS, _ROWS_A_COEFFICIENT * start.size) / problem.table.n_rows
    if fraction > 1 / 4:
        return problem, optimum(problem, _ROUGH, start)
    sample = _on_rows(problem, problem.table.sample(fraction))
    best = optimum(sample, _ROUGH, start)
    rest = limit_of(sample, best.directions)
    if best.status and rest.table.total(count_rivals, start):
        if (null := null_space(rest)) is None:
            return sample, best
        if in_memory:
            rows, direction = problem.table.whole(), np.zeros(start.shape)
            mixture = null.basis @ (1 + irregular(null.basis.shape[1]))
            direction.flat[-len(mixture) :] = mixture * null.scale
            changes, rounding = margins(direction, rows)
            moved = rows.rows(np.flatnonzero((abs(changes) > rounding).any(0)))
            rows = concatenate([sample.table.whole(), moved])
            problem = _on_rows(problem, HostTable(rows, len(problem.class_totals)))
    return problem, optimum(problem, _ROUGH, start)


def _on_rows(problem: Problem, table: Table) -> Problem:
    return problem._replace(table=table, class_totals=table.total(_class_totals, problem.origin()))


def _class_totals(point: np.ndarray, batch: Batch) -> np.ndarray:
    z = batch_logits(unpack(point), batch.X)
    return link_of(z).targets(z, batch.y.T) @ batch.weight
