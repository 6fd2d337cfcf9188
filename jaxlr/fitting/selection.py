"""Chooses a penalty by held-out log-loss. Folds are weights, so X is never copied."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from itertools import count
from typing import Literal, NamedTuple

import numpy as np

from jaxlr.data.statistics import weighted_medians
from jaxlr.fitting.formulation import Formulation, column_moments
from jaxlr.fitting.grid import Candidate, walk_grid
from jaxlr.fitting.holdout import fold_weights
from jaxlr.fitting.progress import Report
from jaxlr.fitting.result import CrossValidation
from jaxlr.fitting.units import per_class, with_centred_intercepts
from jaxlr.limits import MAX_HESSIAN_ROWS
from jaxlr.model.hessians import unpack
from jaxlr.model.objective import Batch, batch_logits, link_of
from jaxlr.model.params import Array, Params
from jaxlr.solver.optimum import optimum
from jaxlr.solver.problem import Problem
from jaxlr.solver.verdict import Goal, Iterate
from jaxlr.storage.table import Table

_TOLERANCE = 1e-9
_LARGE_TOLERANCE = 1e-4  # With no Hessian, each digit costs as much as the first.


class _Fold(NamedTuple):
    training: Formulation
    held_out: Table
    shares: np.ndarray  # Of the training weight, for each stored term that is a level.


def _held_out_loss(point: Array, scored: Array, batch: Batch) -> tuple[Array, Array]:
    """The summed loss of the scored classes' rows, and their weight."""
    z, weight = batch_logits(unpack(point), batch.X, batch.offset), per_class(scored, batch)
    return (weight * link_of(z).loss_and_residual(z, batch.y.T)[0]).sum(), weight.sum()


def _fold(whole: Formulation, weight: np.ndarray, held: np.ndarray) -> _Fold:
    """Holds out `held` of each row's `weight`. Medians and deviations come from the rest alone."""
    share = held / np.where(weight > 0, weight, 1)
    # A stream keeps these factors in memory, where whole rows need only a byte each.
    out, rest = (share > 0, share == 0) if np.isin(share, (0, 1)).all() else (share, 1 - share)
    dataset, scaling = whole.dataset, whole.units.scaling
    if scaling.fill is not None:
        assert dataset.chunk is not None
        medians = weighted_medians(dataset.chunk.features.numeric, weight - held)
        scaling = scaling._replace(fill=np.where(np.isnan(medians), scaling.centre, medians))
    part = dataset._replace(table=dataset.table.reweighted(rest))
    moments = column_moments(part, scaling)
    training = whole.in_units(scaling)._replace(
        dataset=part._replace(class_totals=moments.class_totals),
        moments=moments if whole.options.standardize else None,
    )
    return _Fold(training, dataset.table.reweighted(out).scaled(scaling), moments.means)


def _score(fold: _Fold, point: np.ndarray) -> tuple[float, float]:
    """A level that the fold never saw gets its column's mean effect. A class it never saw would
    cost every candidate an arbitrary large loss, so it is not scored."""
    point = point.copy()
    for span in fold.training.units.schema.spans.values():
        effects, shares = point[..., span], fold.shares[span]
        effects[..., shares == 0] = (effects @ shares)[..., None]
    scored = (fold.training.dataset.class_totals > 0) * 1.0
    return fold.held_out.total(_held_out_loss, point, scored)


def _next_optima(
    members: list[Formulation], problems: list[Problem], goal: Goal, path: Sequence[list[Iterate]]
) -> list[Iterate]:
    """The optima on all rows and then on each fold. The `path` so far says where to look."""
    if not path:
        first = optimum(problems[0], goal)
        return [first, *(optimum(problem, goal, first.point) for problem in problems[1:])]
    last, before = (np.array([fit.point for fit in fits]) for fits in (path[-1], path[0]))
    guesses = np.where(last * (2 * last - before) > 0, 2 * last - before, last)
    fits: list[Iterate] = []
    for member, problem, guess, earlier in zip(members, problems, guesses, path[-1], strict=True):
        if fits:  # A fold's optimum strays from its guess much as that of all rows has.
            guess = (guess + fits[0].point - guesses[0]) * (fits[0].point != 0)
        start = problem.penalty.centred(member.admissible(guess, problem.penalty))
        fits.append(optimum(problem, goal, start, earlier.curvature))
    return fits


def choose_penalty(
    whole: Formulation,
    validate: Callable[[np.ndarray], float] | None,
    report: Report | None,
) -> tuple[CrossValidation, np.ndarray]:
    """Fits the candidates, on all rows and on each fold, from the strongest down.

    It also gives the candidates for which a fit has no proof.
    """
    options, folds = whole.options, []
    name: Literal["l2", "l1"] = "l2" if options.searched == ["l2"] else "l1"
    if validate is None:
        weight = whole.dataset.sample_weights()
        folds = [
            _fold(whole, weight, held) for held in fold_weights(whole.dataset, weight, options)
        ]
    members = [whole, *(fold.training for fold in folds)]
    problems = [member.problem(0.0, 0.0) for member in members]
    is_large = math.prod(problems[0].shape) > MAX_HESSIAN_ROWS
    # A `tol` of 0 is for the final fit alone.
    goal = Goal(options.tol or (_LARGE_TOLERANCE if is_large else _TOLERANCE), False)
    recent: deque[list[Iterate]] = deque(maxlen=2)
    tried = count(1)

    def try_out(value: float) -> Candidate:
        l2, l1 = (value, options.l1) if name == "l2" else (options.l2, value)
        penalised = [
            p._replace(penalty=m.penalty(l2, l1)) for p, m in zip(problems, members, strict=True)
        ]
        recent.append(fits := _next_optima(members, penalised, goal, recent))
        if validate is None:
            sums, weights = np.transpose(
                [_score(f, fit.point) for f, fit in zip(folds, fits[1:], strict=True)]
            )
        else:
            sums, weights = np.array([validate(fits[0].point)]), np.ones(1)
        if not weights.any():
            raise ValueError(
                "no fold holds out a class that its training rows have; choose other folds"
            )
        if report:
            report(next(tried), None)
        fold_loss = sums[weights > 0] / weights[weights > 0]
        proved = all(fit.status for fit in fits)
        return Candidate(value, sums.sum() / weights.sum(), fold_loss, fits[0].point, proved)

    given = getattr(options, name)
    found = walk_grid(whole, name, try_out) if isinstance(given, str) else list(map(try_out, given))
    grid, curve, fold_loss, path, proved = map(np.array, zip(*found, strict=True))
    stack = Params(*map(np.stack, zip(*map(unpack, path), strict=True)))
    stack = with_centred_intercepts(whole.units.stack_to_user(stack), stacked=True)
    best = float(grid[curve.argmin()])
    return CrossValidation(name, grid, curve, fold_loss, stack, best), grid[~proved]
