"""Chooses a penalty by held-out log-loss. Folds are weights, so X is never copied."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import numpy as np

from jaxlr.data.census import weighted_medians
from jaxlr.fitting.formulation import Formulation, measure
from jaxlr.fitting.holdout import fold_ids
from jaxlr.fitting.result import CrossValidation
from jaxlr.fitting.units import per_class
from jaxlr.model.hessians import unpack
from jaxlr.model.objective import Batch, batch_logits, link_of
from jaxlr.model.params import Array, Params
from jaxlr.optimize.curvature import Curvature, Diagonal
from jaxlr.optimize.descent import Goal, Start
from jaxlr.optimize.solver import optimum
from jaxlr.storage.table import Table

_CANDIDATES = 20
_TOLERANCE = 1e-8  # Before a last step, which gains two digits or more.


class _Fold(NamedTuple):
    training: Formulation
    held_out: Table
    shares: np.ndarray  # Of the training weight, for each stored term that is a level.


def _held_out_losses(points: Array, scored: Array, batch: Batch) -> tuple[Array, Array]:
    """The summed loss at each of a stack of points, from one product, and the weight behind it."""
    z = batch_logits(unpack(points.reshape(-1, points.shape[-1])), batch.X)
    z = z.reshape(*points.shape[:-1], -1) + (0 if batch.offset is None else batch.offset.T)
    losses = jax.vmap(link_of(z[0]).cross_entropy, (0, None))(z, batch.y.T)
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
    if name == "l1":
        pull = abs(np.atleast_2d(problem.evaluate(origin).gradient)).max(0)[l1 > 0] / l1[l1 > 0]
        high, low = 1.0001 * pull.max(), np.median(pull) * (1e-3 if n > len(l1) else 3e-2)
    else:
        sums, squares = (np.atleast_2d(v).mean(0) for v in Diagonal.measure(problem.table, origin))
        curvature = (squares - sums**2 / sums[-1])[l2 > 0] / l2[l2 > 0]
        curvature = curvature[curvature > 0] if (curvature > 0).any() else np.ones(1)
        high, low = 30 * curvature.max(), np.quantile(curvature, 0.1) / (100 * n)
    high = high or 1.0
    low = np.clip(low, 1e-20 * high, 1e-2 * high)
    return np.geomspace(
        high, low, int(np.clip(2 * np.log10(high / low), _CANDIDATES, 2 * _CANDIDATES))
    )


def choose_penalty(
    whole: Formulation,
    validate: Callable[[np.ndarray], float] | None,
    report: Callable[[int, float], None] | None,
) -> CrossValidation:
    """Fits every candidate, on all rows and on each fold, from the strongest down."""
    options = whole.options
    name: Literal["l2", "l1"] = "l2" if options.searched == ["l2"] else "l1"
    given, folds = getattr(options, name), []
    if validate is None:
        ids, count = fold_ids(whole.dataset, options)
        folds = [_fold(whole, ids == fold) for fold in range(count)]
    grid = _grid(whole, name) if isinstance(given, str) else given

    path: list[np.ndarray] = []
    fold_paths: list[list[np.ndarray]] = [[] for _ in folds]
    curvatures: list[Curvature | None] = [None] * len(folds)
    start = None
    for step, value in enumerate(grid):
        penalties = {"l2": options.l2, "l1": options.l1, name: value}
        problem = whole.problem(**penalties)
        goal = Goal(options.tol or _TOLERANCE, confirm=not path, leap=True)
        start = start and start._replace(point=whole.admissible(start.point, problem.penalty))
        start, loss = optimum(problem, start, goal)
        path.append(start.point)
        for i, (fold, points) in enumerate(zip(folds, fold_paths, strict=True)):
            # A fold's optimum moves along the path much as that of all rows does.
            guess = path[-1] + (points[-1] - path[-2]) * (path[-1] != 0) if points else path[-1]
            fit, _ = optimum(fold.training.problem(**penalties), Start(guess, curvatures[i]), goal)
            point, curvatures[i], _ = fit
            points.append(point)
        if report:
            report(step + 1, loss / whole.divisor)

    if validate is None:
        scores = [
            _score(fold, np.stack(points)) for fold, points in zip(folds, fold_paths, strict=True)
        ]
        sums, weights = np.stack([s for s, _ in scores], 1), np.array([w for _, w in scores])
    else:
        sums, weights = np.array([[validate(point)] for point in path]), np.ones(1)
    if not weights.any():
        raise ValueError(
            "no fold holds out a class that its training rows have; choose other folds"
        )
    curve, stack = (
        sums.sum(1) / weights.sum(),
        Params(*map(np.stack, zip(*map(unpack, path), strict=True))),
    )
    fold_loss = sums[:, weights > 0] / weights[weights > 0]
    return CrossValidation(
        name, grid, curve, fold_loss, whole.units.stack_to_user(stack), float(grid[curve.argmin()])
    )
