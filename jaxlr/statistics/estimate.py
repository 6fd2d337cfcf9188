"""`Estimate`: a fit with its training rows and covariance, which all inference starts from."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxlr import limits
from jaxlr.data.arrays import is_jax
from jaxlr.data.chunks import Given
from jaxlr.data.encoding import Encoder
from jaxlr.data.features import Features
from jaxlr.data.formula import Formula, Term
from jaxlr.fitting.dataset import load_dataset
from jaxlr.fitting.formulation import Formulation, formulate
from jaxlr.fitting.options import Options
from jaxlr.fitting.result import Fit
from jaxlr.fitting.units import Units
from jaxlr.model.hessians import pack, unpack
from jaxlr.model.objective import Batch, batch_logits
from jaxlr.model.products import Matrix
from jaxlr.solver.curvature import FullHessian
from jaxlr.solver.firth import with_firth
from jaxlr.solver.margins import count_rivals
from jaxlr.solver.optimum import optimum
from jaxlr.solver.problem import Problem
from jaxlr.solver.separation import limit_of
from jaxlr.solver.spans import INVOLVED, NullSpace, contrast_part, dependent_columns, null_space
from jaxlr.solver.verdict import TOLERANCE, Goal
from jaxlr.storage.memory import HostTable
from jaxlr.storage.table import process_count

_NEAR = 0.05  # In standard errors: how far from the optimum a fit may be.
_OTHER_DATA = (
    "these are not the rows that the model was trained on ({}), and standard errors hold only for "
    "those; pass the same X, y, weights, offset and trials, or use evaluate to score other rows"
)


def require_valid(fit: Fit, sandwich: bool) -> None:
    """Refuses a fit for which the usual theory does not hold."""
    settings, most = fit.settings, limits.MAX_HESSIAN_ROWS
    if settings.l2 or settings.l1:
        reason = "is penalised, which biases it; refit with l2=0 and l1=0, or with firth=True"
    elif settings.class_weight is not None:
        reason = "is class-weighted, so not of a sample; refit without class_weight"
    elif fit.counts.imputed:
        reason = "imputed values, which would count as observed; refit with such rows dropped"
    elif fit.status not in ("converged", "separated"):
        reason = f"has not converged (it ended as {fit.status!r}); refit with the default solver"
    elif settings.firth and sandwich:
        reason = "is Firth's, for which sandwich errors do not hold; use the classical ones"
    elif pack(fit.params).size > most:
        reason = f"has over {most:,} coefficients, the limit for inverting a Hessian; use fewer"
    else:
        return
    raise ValueError(f"no valid standard errors: the fit {reason}")


def reload(fit: Fit, given: Given) -> Formulation:
    """The given rows, encoded as the fit's were."""
    settings = fit.settings
    needed = {"sample_weight": settings.weighted, "offset": settings.has_offset}
    needed["trials"] = settings.has_trials
    for name, used in needed.items():
        if used and getattr(given, name) is None and not callable(given.X):
            raise ValueError(f"this model was trained with {name}, so pass the same {name}= here")
    # A fit that imputed nothing may still have dropped rows with no label.
    dropped_only = fit.schema.missing == "impute" and not fit.counts.imputed
    options = Options(
        reduction=settings.reduction,
        intercept=settings.intercept,
        soft_labels=settings.soft_labels,
        missing="drop" if dropped_only else fit.schema.missing,
    )
    dataset = load_dataset(given, options, Encoder(fit.schema, fit.classes, settings.class_weight))
    if not np.isclose(weight := dataset.class_totals.sum(), fit.counts.weight, rtol=1e-9, atol=0):
        raise ValueError(
            _OTHER_DATA.format(f"they count {weight:,.10g}, not {fit.counts.weight:,.10g}")
        )
    return formulate(dataset, options)


def block_rows(width: int) -> int:
    """How many rows of this width to work on at a time: few enough to stay in cache."""
    return max(2048, 2**18 // width)


def design_of(X: Matrix) -> np.ndarray:
    """[X, 1]ᵀ as a dense array."""
    return batch_logits(unpack(np.eye(X.shape[1] + 1)), X)


class Estimate(NamedTuple):
    """A fit in the solver's units. θ is the vector that inference is about: the coefficients and
    then the intercept, for each class but the first in turn, less those of the first class."""

    fit: Fit
    units: Units
    free: np.ndarray  # Which columns of [X, 1] have a coefficient.
    point: np.ndarray
    value: float  # Of the objective, at the point.
    root: np.ndarray  # root · rootᵀ is θ's classical covariance.
    # These three hold the rows, and are None in a copy that has been pickled.
    dataset: Any
    problem: Any  # The plain likelihood.
    objective: Any  # What the point minimises: that, Firth's, or the limit under separation.
    dependent: NullSpace | None = None  # Of the columns.
    limit: NullSpace | None = None  # What the rows that are not separated leave undetermined.
    complete: bool = False  # Whether every row is separated.
    meat: np.ndarray | None = None  # For sandwich errors, root · meat takes the place of root.

    @property
    def theta(self) -> np.ndarray:
        """The point as θ."""
        return (self.point if self.point.ndim == 1 else self.point[1:] - self.point[0]).ravel()

    def moved(self, distances: np.ndarray) -> np.ndarray:
        """The point at θ + root · distances, so that a distance of 1 is one standard error."""
        point = self.point.flatten()
        point[-len(self.root) :] += self.root @ distances
        return point.reshape(self.point.shape)

    def spread(self, gradients: np.ndarray) -> np.ndarray:
        """S, such that S · Sᵀ is the covariance of functions of θ with these gradients."""
        return gradients @ (self.root if self.meat is None else self.root @ self.meat)

    def errors_of(self, gradients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The delta method: the standard error of each function of θ with these gradients, and a
        note. Where the note is "separated" or "dependent", the error is NaN."""
        note = np.full(len(gradients), "separated" if self.complete else "", object)
        if self.limit is not None:
            note[~self.limit.determines(gradients)] = "separated"
        if self.dependent is not None and not self.complete:
            columns, basis, scale = self.dependent
            classes = np.eye(len(self.fit.classes) - 1)
            in_theta = NullSpace(columns, np.kron(classes, basis), np.tile(scale, len(classes)))
            note[~in_theta.determines(gradients)] = "dependent"
        return np.where(note == "", np.linalg.norm(self.spread(gradients), axis=1), np.nan), note

    def rank(self, kept: np.ndarray | bool = True) -> int:
        """The number of independent coefficients that the `kept` columns have."""
        kept = self.free & kept
        count = int(kept.sum())
        if self.dependent is not None:  # Less the null directions that need no other column.
            sizes = np.linalg.svd(self.dependent.basis[~kept], compute_uv=False)
            count -= self.dependent.basis.shape[1] - int((sizes > INVOLVED).sum())
        return count * (len(self.fit.classes) - 1)

    def formula(self) -> Formula:
        """The fit's formula. A fit with none gets one in which each column is a term."""
        schema = self.fit.schema
        terms = tuple((name,) for name in schema.names)
        return schema.formula or Formula("", None, (), terms, (), bool(self.free[-1]), schema)

    def terms(self) -> dict[Term, list[int]]:
        """Each term's columns of X."""
        names, positions = self.formula().names, self.fit.schema.positions
        return {term: [j for name in names[term] for j in positions[name]] for term in names}

    def with_rows(self) -> Estimate:
        """Returns self, after checking that the rows are at hand and were not changed in place."""
        if self.dataset is None:
            raise ValueError("a pickled summary has left its rows behind; call summary again")
        change = self.objective.evaluate(self.point).value - self.value
        if not abs(change) <= 1e-12 * abs(self.value):
            raise ValueError("X or y has been changed since summary was called; call it again")
        return self

    def blocks(self, size: int) -> Iterator[tuple[Features, Batch]]:
        """The training rows, `size` at a time: as input columns with their index, and encoded."""
        if process_count() > 1:
            raise ValueError(
                "this needs all rows in one process; only the table and tests pool them"
            )
        first = 0
        for chunk in self.dataset.chunks():
            rows = chunk.features
            n_given = rows.n_rows if chunk.kept is None else len(chunk.kept)
            index = pd.RangeIndex(first, first := first + n_given)
            index = index if chunk.index is None else chunk.index
            index = rows.index if rows.named else index if chunk.kept is None else index[chunk.kept]
            numeric = np.asarray(rows.numeric) if is_jax(rows.numeric) else rows.numeric
            rows = rows._replace(numeric=numeric, index=index)
            table = self.dataset.table
            if not isinstance(table, HostTable):
                batch = self.dataset.encoder.batch(chunk._replace(features=rows))
                table = HostTable(batch, len(self.fit.classes))
            for start in range(0, rows.n_rows, size):
                block: Any = slice(start, start + size)
                part = HostTable(table.batch.rows(block), len(self.fit.classes))
                yield rows.rows(block), part.scaled(self.units.scaling).whole()


def estimate_of(fit: Fit, formulation: Formulation) -> Estimate:
    """Checks that the fit is the optimum on these rows, and inverts the Hessian there."""
    problem, point = formulation.problem(0.0, 0.0), formulation.units.from_user(fit.params)

    def estimate(objective: Problem, value: float, root: np.ndarray, **faults: Any) -> Estimate:
        units, dataset, free = formulation.units, formulation.dataset, problem.penalty.free
        return Estimate(fit, units, free, point, value, root, dataset, problem, objective, **faults)

    if fit.settings.firth:
        dependent = dependent_columns(problem)
        penalised = with_firth(problem, formulation.units.scaling.scale, dependent)
        _require_same_loss(fit, formulation, value := penalised.evaluate(point).value)
        root = _covariance_root(problem, point, dependent)
        return estimate(penalised, value, root, dependent=dependent)

    value, gradient, _ = problem.evaluate(point)
    _require_same_loss(fit, formulation, value)
    hessian = FullHessian.measure(problem, point)
    # Twice the gap is the squared distance in standard errors, for weights that are counts.
    mean_weight = problem.class_totals.sum() / problem.table.n_rows
    if fit.gap is not None and fit.gap <= TOLERANCE and not fit.notes:
        # Training proved a finite optimum. Newton's decrement shows that it is that of these rows.
        with suppress(np.linalg.LinAlgError):
            root = _covariance_root(problem, point, None, hessian)
            if np.sum((gradient.ravel()[-len(root) :] @ root) ** 2) <= _NEAR**2 * mean_weight:
                return estimate(problem, value, root)
    best = optimum(problem, Goal(settle=False), point, hessian)
    distance = (2 * max(0, value - best.at.value) / mean_weight) ** 0.5
    if not best.status or distance > _NEAR:
        how = (
            f"being {distance:.2g} standard errors from the optimum" if best.status else "provably"
        )
        raise ValueError(
            f"no valid standard errors: the fit has not converged, {how}; refit with the default "
            "solver and the default tol"
        )
    if not best.directions:
        dependent = dependent_columns(problem)
        root = _covariance_root(problem, point, dependent, hessian)
        return estimate(problem, value, root, dependent=dependent)
    rest, dependent = limit_of(problem, best.directions), dependent_columns(problem)
    value = rest.evaluate(point).value
    if not rest.table.total(count_rivals, point):
        root = 0 * contrast_part(hessian.matrix, point)
        return estimate(rest, value, root, dependent=dependent, complete=True)
    limit = null_space(rest)
    root = _covariance_root(rest, point, limit or dependent)
    return estimate(rest, value, root, dependent=dependent, limit=limit)


def _require_same_loss(fit: Fit, formulation: Formulation, value: float) -> None:
    trained, rounding = fit.loss * formulation.divisor, float(np.finfo(fit.params.coef.dtype).eps)
    size = abs(trained) + formulation.dataset.lightest
    if not abs(value - trained) <= 0.5 * rounding**0.5 * size:
        found = f"their loss is {value / formulation.divisor:.10g}, not {fit.loss:.10g}"
        raise ValueError(_OTHER_DATA.format(found))


def _covariance_root(
    problem: Problem,
    point: np.ndarray,
    undetermined: NullSpace | None,
    hessian: FullHessian | None = None,
) -> np.ndarray:
    """Inverts the information. Which redundant entries are left out changes no reported term."""
    information = contrast_part((hessian or FullHessian.measure(problem, point)).matrix, point)
    kept = np.resize(problem.penalty.free, len(information))
    if undetermined:
        kept &= ~np.resize(undetermined.redundant(point.shape[-1]), len(kept))
    scale = information.diagonal()[kept] ** -0.5
    values, vectors = np.linalg.eigh(information[kept][:, kept] * scale * scale[:, None])
    if not (values > 1e3 * np.finfo(float).eps).all():
        raise np.linalg.LinAlgError(  # Which is a ValueError.
            "no valid standard errors: the information matrix is singular to rounding; drop nearly "
            "dependent columns, and mark codes such as 99999999 as missing"
        )
    root = np.zeros((len(kept), len(values)))
    root[kept] = scale[:, None] * vectors / values**0.5
    return root
