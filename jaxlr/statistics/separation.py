"""The terms that only a penalty keeps finite, found by a rough fit without it."""

from typing import Any

import numpy as np

from jaxlr import limits
from jaxlr.data.chunks import Given
from jaxlr.fitting.diagnosis import diagnose
from jaxlr.fitting.methods import fitting_scope
from jaxlr.fitting.result import Fit
from jaxlr.model.hessians import pack, unpack
from jaxlr.model.objective import Batch, batch_logits, link_of, sum_over_rows
from jaxlr.solver.margins import count_rivals, margins
from jaxlr.solver.optimum import optimum
from jaxlr.solver.problem import Problem
from jaxlr.solver.separation import limit_of
from jaxlr.solver.spans import null_space
from jaxlr.solver.verdict import Goal, Iterate
from jaxlr.statistics.estimate import reload
from jaxlr.storage.memory import HostTable
from jaxlr.storage.table import irregular

_ROUGH = Goal(1e-2, settle=False)  # Any proved gap shows that an optimum exists.
_ROWS_A_COEFFICIENT = 30  # In a sample. This decides only how long it takes.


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
    if pack(fit.params).size > (most := limits.MAX_HESSIAN_ROWS):
        raise ValueError(f"with over {most:,} coefficients, separation is not looked for")
    with fitting_scope():
        formulation = reload(fit, Given(X, y, sample_weight, offset, trials))
        problem = formulation.problem(0.0, 0.0)
        start = formulation.admissible(formulation.units.from_user(fit.params), problem.penalty)
        start, is_in_memory = problem.penalty.centred(start), formulation.dataset.chunk is not None
        if is_in_memory and problem.table.n_rows > 4 * _ROWS_A_COEFFICIENT * start.size:
            problem, best = _fit_deciding_rows(problem, start)
        else:
            best = optimum(problem, _ROUGH, start)
        if not best.status:
            raise ValueError("without the penalty, the fit is proved neither finite nor separated")
        terms = diagnose(formulation, problem, best).separated if best.directions else None
    return () if terms is None else tuple(fit.schema.stored_terms[j] for j in terms)


def _fit_deciding_rows(problem: Problem, point: np.ndarray) -> tuple[Problem, Iterate]:
    """A problem on fewer rows that has the same separating directions, and a fit that finds them.

    A direction that separates all rows makes no row of a sample worse, so it lies in the null space
    of the sample's limit problem. Rows that this null space does not move can be left out.
    """
    rows = problem.table.whole()

    def on_rows(chosen: np.ndarray) -> Problem:
        part = rows.rows(np.flatnonzero(chosen))
        z = batch_logits(unpack(point), part.X)
        totals = link_of(z).targets(z, part.y.T) @ part.weight
        return problem._replace(table=HostTable(part, len(totals)), class_totals=totals)

    chosen = _sample(rows, point)
    best = optimum(sample := on_rows(chosen), _ROUGH)
    rest = limit_of(sample, best.directions)
    if not (best.status and rest.table.total(count_rivals, point)):
        return problem, optimum(problem, _ROUGH, point)
    if (null := null_space(rest)) is not None:
        direction, mixture = np.zeros(point.shape), null.basis @ (1 + irregular(len(null.basis.T)))
        direction.flat[-len(mixture) :] = mixture * null.scale
        changes, rounding = margins(direction, rows)
        if (added := (abs(changes) > rounding).any(0) & ~chosen).any():
            best = optimum(sample := on_rows(chosen | added), _ROUGH)
    return sample, best


def _sample(rows: Batch, point: np.ndarray) -> np.ndarray:
    """Some rows for each coefficient, drawn by their share in its gradient at the penalised fit.

    The shares on the two sides balance, so such a sample is seldom separated by chance.
    """
    z, X = batch_logits(unpack(point), rows.X, rows.offset), rows.X.entrywise(abs)
    errors = abs(link_of(z).loss_and_residual(z, rows.y.T)[1]) * (rows.weight > 0)
    totals = pack(sum_over_rows(X, errors))
    shares = errors * batch_logits(unpack(1 / np.where(totals > 0, totals, np.inf)), X)
    return irregular(len(rows.y)) < _ROWS_A_COEFFICIENT * np.atleast_2d(shares).sum(0)
