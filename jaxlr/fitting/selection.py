"""Chooses a penalty by held-out log-loss. Folds are weights, so X is never copied."""

import math
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import jax
import numpy as np

from jaxlr.data.census import weighted_medians
from jaxlr.fitting.formulation import Formulation, measure
from jaxlr.fitting.holdout import fold_ids
from jaxlr.fitting.progress import Report
from jaxlr.fitting.result import CrossValidation
from jaxlr.fitting.units import per_class, with_centred_intercepts
from jaxlr.model.hessians import unpack
from jaxlr.model.objective import Batch, batch_logits, link_of
from jaxlr.model.params import Array, Params
from jaxlr.model.sparse import HostSparse
from jaxlr.solver.curvature import Diagonal
from jaxlr.solver.descent import Goal, Start
from jaxlr.solver.solver import optimum
from jaxlr.solver.stack import MOST_MEMBERS, Stack, along_path
from jaxlr.storage.table import Table

_CANDIDATES = 20
_TOLERANCE = 1e-9  # Before a last step, which gains two digits or more.
_ORDINARY = 1e14  # A column with more than this times the median curvature does not set the grid.

Penalties = list[tuple[float, float]]  # (l2, l1) for each candidate.
Optima = Iterator[tuple[np.ndarray, bool]]  # For each: the members' points, and if all converged.


class _Fold(NamedTuple):
    training: Formulation
    held_out: Table
    shares: np.ndarray  # Of the training weight, for each stored term that is a level.


def _held_out_losses(points: Array, scored: Array, batch: Batch) -> tuple[Array, Array]:
    """The summed loss at each of a stack of points, from one product, and the weight behind it."""
    z = batch_logits(unpack(points.reshape(-1, points.shape[-1])), batch.X)
    z = z.reshape(*points.shape[:-1], -1) + (0 if batch.offset is None else batch.offset.T)
    losses, _ = jax.vmap(link_of(z[0]).loss_and_residual, (0, None))(z, batch.y.T)
    weight = per_class(scored, batch)
    return (losses * weight).sum(1), weight.sum()


def _fold(whole: Formulation, held: np.ndarray) -> _Fold:
    """Medians and standard deviations come from the fold's training rows alone."""
    dataset, scaling = whole.dataset, whole.units.scaling
    if scaling.fill is not None:
        assert dataset.chunk is not None
        weight = ~held * (1.0 if dataset.chunk.weight is None else dataset.chunk.weight)
        medians = weighted_medians(dataset.chunk.features.numeric, weight)
        scaling = scaling._replace(fill=np.where(np.isnan(medians), scaling.centre, medians))
    part = dataset._replace(table=dataset.table.reweighted(~held))
    moments = measure(part, scaling)
    training = whole.in_units(scaling)._replace(
        dataset=part._replace(class_totals=moments.class_totals),
        moments=moments if whole.options.standardize else None,
    )
    return _Fold(training, dataset.table.reweighted(held).scaled(scaling), moments.means)


def _score(fold: _Fold, points: np.ndarray) -> tuple[np.ndarray, float]:
    """A level that the fold never saw gets its column's mean effect. A class it never saw would
    cost every candidate an arbitrary large loss, so it is not scored."""
    points = points.copy()
    for span in fold.training.units.schema.spans.values():
        effects, shares = points[..., span], fold.shares[span]
        effects[..., shares == 0] = (effects @ shares)[..., None]
    scored = (fold.training.dataset.class_totals > 0) * 1.0
    return fold.held_out.total(_held_out_losses, points, scored)


def _grid(whole: Formulation, name: str) -> np.ndarray:
    """From a penalty that leaves next to nothing of the coefficients to one that hardly binds."""
    problem = whole.problem(1.0, 1.0)
    origin, (l2, l1, _), n = problem.origin(), problem.penalty, problem.table.n_rows
    if not l2.any():
        raise ValueError(f"no column is penalised, so there is no {name} to choose")
    sums, squares = (np.atleast_2d(v).mean(0) for v in Diagonal.measure(problem.table, origin))
    curvature = (squares - sums**2 / sums[-1]) / np.where(l2 > 0, l2, np.inf)
    if not (counted := curvature > 0).any():
        return np.geomspace(1, 1e-2, _CANDIDATES)
    counted &= curvature <= _ORDINARY * np.quantile(curvature[counted], 0.5, method="higher")
    if name == "l1":
        pull = abs(np.atleast_2d(problem.evaluate(origin).gradient)).max(0)[counted] / l1[counted]
        high, low = 1.0001 * pull.max() or 1.0, np.median(pull) * (1e-3 if n > len(l1) else 3e-2)
    else:
        high, low = 30 * curvature[counted].max(), np.quantile(curvature[counted], 0.1) / (100 * n)
    low = np.clip(low, 1e-20 * high, 1e-2 * high)
    return np.geomspace(
        high, low, int(np.clip(2 * np.log10(high / low), _CANDIDATES, 2 * _CANDIDATES))
    )


def _one_by_one(members: list[Formulation], penalties: Penalties, goal: Goal) -> Optima:
    """The members' optima for each of the penalties. The first member has all the rows."""
    whole, *folds = members
    starts: list[Start] = []
    for step, (l2, l1) in enumerate(penalties):
        # Only the first fits are confirmed: their curvature may be a sample's, or from afar.
        problem, aim, start = whole.problem(l2, l1), goal._replace(confirm=not step), None
        if starts:
            start = starts[0]._replace(point=whole.admissible(starts[0].point, problem.penalty))
        found = [optimum(problem, start, aim)]
        for i, fold in enumerate(folds, 1):
            guess = Start(point := found[0][0].point)
            if starts:  # A fold's optimum moves along the path much as that of all rows does.
                offset = (starts[i].point - starts[0].point) * (point != 0)
                guess = Start(point + offset, starts[i].curvature)
            found.append(optimum(fold.problem(l2, l1), guess, aim))
        starts = [start for start, _ in found]
        yield np.stack([start.point for start in starts]), all(done for _, done in found)


def _together(
    members: list[Formulation], kept: np.ndarray, penalties: Penalties, goal: Goal
) -> Optima:
    """The same, with one pass serving many members. `kept` marks the rows of each."""
    table = members[0].dataset.table.scaled(members[0].units.scaling)

    def of_group(group: np.ndarray) -> Optima:
        shared, part = table.reweighted(kept[:, group]), [members[i] for i in group]
        stacks = (Stack.of([m.problem(*pair) for m in part], shared) for pair in penalties)
        return along_path(stacks, goal)

    groups = np.array_split(np.arange(len(members)), math.ceil(len(members) / MOST_MEMBERS))
    for parts in zip(*map(of_group, groups), strict=True):
        yield np.concatenate([points for points, _ in parts]), all(done for _, done in parts)


def _can_stack(members: list[Formulation], penalties: Penalties) -> bool:
    """L1 and wide tables have shortcuts for one problem, and a fold fills gaps in its own way."""
    problems = [member.problem(*penalties[-1]) for member in members]
    X, first = members[0].dataset.table.glimpse(), problems[0]
    return not (
        isinstance(X, HostSparse)
        or X.shape[1] > first.table.n_rows
        or members[0].units.scaling.fill is not None
        or any(l1 for _, l1 in penalties)
        or any(problem.value_floor for problem in problems)
    )


def choose_penalty(
    whole: Formulation,
    validate: Callable[[np.ndarray], float] | None,
    report: Report | None,
) -> tuple[CrossValidation, np.ndarray]:
    """Fits every candidate, on all rows and on each fold, from the strongest down.

    It also gives the candidates for which a fit did not converge.
    """
    options = whole.options
    name: Literal["l2", "l1"] = "l2" if options.searched == ["l2"] else "l1"
    given, folds = getattr(options, name), []
    if validate is None:
        ids, count = fold_ids(whole.dataset, options)
        folds = [_fold(whole, ids == fold) for fold in range(count)]
    grid = _grid(whole, name) if isinstance(given, str) else given
    penalties = [(value, options.l1) if name == "l2" else (options.l2, value) for value in grid]
    members = [whole, *(fold.training for fold in folds)]
    tol = options.tol or _TOLERANCE  # A `tol` of 0 only tells the final fit to use all its epochs.
    goal = Goal(tol, confirm=False, leap=True)
    if folds and _can_stack(members, penalties):
        optima = _together(members, ids[:, None] != np.arange(-1, count), penalties, goal)
    else:
        optima = _one_by_one(members, penalties, goal)
    found, short = [], []
    for points, converged in optima:
        found.append(points)
        short.append(not converged)
        if report:
            report(len(found), None)
    path, *fold_paths = np.swapaxes(found, 0, 1)

    if validate is None:
        scores = list(map(_score, folds, fold_paths))
        sums, weights = np.stack([s for s, _ in scores], 1), np.array([w for _, w in scores])
    else:
        sums, weights = np.array([[validate(point)] for point in path]), np.ones(1)
    if not weights.any():
        raise ValueError(
            "no fold holds out a class that its training rows have; choose other folds"
        )
    curve = sums.sum(1) / weights.sum()
    stack = Params(*map(np.stack, zip(*map(unpack, path), strict=True)))
    fold_loss = sums[:, weights > 0] / weights[weights > 0]
    stack = with_centred_intercepts(whole.units.stack_to_user(stack), stacked=True)
    best = float(grid[curve.argmin()])
    return CrossValidation(name, grid, curve, fold_loss, stack, best), grid[short]
