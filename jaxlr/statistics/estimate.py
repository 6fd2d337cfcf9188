"""A fit back on its training rows, with its covariance; or the reason that it has no valid one."""

from typing import NamedTuple

import numpy as np

from jaxlr import limits
from jaxlr.data.chunks import Given
from jaxlr.data.encoding import Encoder
from jaxlr.fitting.dataset import load
from jaxlr.fitting.formulation import Formulation, formulate
from jaxlr.fitting.options import Options
from jaxlr.fitting.result import Fit
from jaxlr.model.hessians import pack
from jaxlr.solver.curvature import FullHessian
from jaxlr.solver.firth import with_firth
from jaxlr.solver.margins import count_rivals
from jaxlr.solver.optimum import optimum
from jaxlr.solver.problem import Problem
from jaxlr.solver.separation import limit_of
from jaxlr.solver.spans import NullSpace, contrast_part, dependent_columns, null_space
from jaxlr.solver.verdict import Goal

_OTHER_DATA = (
    "these are not the rows that the model was trained on ({}), and standard errors hold only for "
    "those; pass the same X, y, sample_weight and offset, or use evaluate to score other rows"
)


def require_valid(fit: Fit, sandwich: bool) -> None:
    """Refuses a fit for which the usual theory does not hold."""
    settings, most = fit.settings, limits.MOST_HESSIAN_ROWS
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
    for name, used in needed.items():
        if used and getattr(given, name) is None and not callable(given.X):
            raise ValueError(f"this model was trained with {name}, so pass the same {name}= here")
    options = Options(
        reduction=settings.reduction,
        intercept=settings.intercept,
        soft_labels=settings.soft_labels,
        missing="error" if fit.schema.missing == "error" else "drop",
    )
    dataset = load(given, options, Encoder(fit.schema, fit.classes))
    if not np.isclose(weight := dataset.class_totals.sum(), fit.counts.weight, rtol=1e-9, atol=0):
        raise ValueError(
            _OTHER_DATA.format(f"they count {weight:,.10g}, not {fit.counts.weight:,.10g}")
        )
    return formulate(dataset, options)


class Estimate(NamedTuple):
    """A fit in working units."""

    problem: Problem  # The plain likelihood.
    objective: Problem  # What `point` minimises: that, Firth's, or the limit under separation.
    point: np.ndarray
    root: np.ndarray  # root · rootᵀ is the covariance of the contrasts with class 0.
    dependent: NullSpace | None = None  # Of the columns.
    limit: NullSpace | None = None  # Under separation: what the other rows leave undetermined.
    complete: bool = False  # Whether there are no other rows.


def estimate_of(fit: Fit, formulation: Formulation) -> Estimate:
    """Proves that the fit is the optimum on these rows, and inverts the Hessian there."""
    problem, point = formulation.problem(0.0, 0.0), formulation.units.from_user(fit.params)
    if fit.settings.firth:
        dependent = dependent_columns(problem)
        penalised = with_firth(problem, formulation.units.scaling.scale, dependent)
        _require_same_loss(fit, formulation, penalised.evaluate(point).value)
        root = _covariance_root(problem, point, dependent)
        return Estimate(problem, penalised, point, root, dependent)

    _require_same_loss(fit, formulation, value := problem.evaluate(point).value)
    hessian = FullHessian.measure(problem, point)
    best = optimum(problem, Goal(settle=False), point, hessian)
    # Twice the gap is the squared distance in standard errors, for weights that are counts.
    mean_weight = problem.class_totals.sum() / problem.table.n_rows
    distance = (2 * max(0, value - best.at.value) / mean_weight) ** 0.5
    if not best.status or distance > 0.05:
        how = (
            f"being {distance:.2g} standard errors from the optimum" if best.status else "provably"
        )
        raise ValueError(
            f"no valid standard errors: the fit has not converged, {how}; refit with the default "
            "solver and the default tol"
        )
    if not best.directions:
        has_null = best.certificate is not None and best.certificate.null.any()
        dependent = dependent_columns(problem) if has_null else None
        root = _covariance_root(problem, point, dependent, hessian)
        return Estimate(problem, problem, point, root, dependent)
    rest = limit_of(problem, best.directions)
    if not rest.table.total(count_rivals, point):
        root = 0 * contrast_part(hessian.matrix, point)
        return Estimate(problem, rest, point, root, complete=True)
    dependent, limit = dependent_columns(problem), null_space(rest)
    root = _covariance_root(rest, point, limit or dependent)
    return Estimate(problem, rest, point, root, dependent, limit)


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
        raise ValueError(
            "no valid standard errors: the information matrix is singular to rounding; drop nearly "
            "dependent columns, and mark codes such as 99999999 as missing"
        )
    root = np.zeros((len(kept), len(values)))
    root[kept] = scale[:, None] * vectors / values**0.5
    return root
