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
from jaxlr.solver.curvature import with_hessian
from jaxlr.solver.firth import with_firth
from jaxlr.solver.problem import Problem
from jaxlr.solver.separation import Diagnosis, contrast_hessian, contrasts_of, diagnose
from jaxlr.solver.spans import split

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
    """A fit in working units. The covariance is that of the contrasts with class 0."""

    problem: Problem
    point: np.ndarray
    diagnosis: Diagnosis
    covariance: np.ndarray


def estimate_of(fit: Fit, formulation: Formulation) -> Estimate:
    """Checks that the fit is the optimum on these rows, and inverts the Hessian there."""
    problem, point = formulation.problem(0.0, 0.0), formulation.units.from_user(fit.params)
    at, blocks = problem.table.total(with_hessian, point)
    at = problem.penalty.added_to(at, point)
    if fit.settings.firth:
        penalised, columns = with_firth(problem, formulation.units.scaling.scale)
        at, diagnosis = penalised.evaluate(point), Diagnosis(columns if columns.null.size else None)
    trained, rounding = fit.loss * formulation.divisor, float(np.finfo(fit.params.coef.dtype).eps)
    if not abs(at.value - trained) <= 0.5 * rounding**0.5 * (abs(trained) + problem.lightest):
        found = f"their loss is {at.value / formulation.divisor:.10g}, not {fit.loss:.10g}"
        raise ValueError(_OTHER_DATA.format(found))
    if not fit.settings.firth:
        diagnosis = diagnose(problem, point, at.value, True) if fit.notes else Diagnosis()

    hessian = contrast_hessian(blocks, point)
    if diagnosis.complete:
        return Estimate(problem, point, diagnosis, np.zeros_like(hessian))
    if diagnosis.limit is not None:
        basis = diagnosis.limit.range
    else:
        one_class = np.eye(point.shape[-1])[:, problem.penalty.free]
        one_class = one_class if diagnosis.dependent is None else diagnosis.dependent.range
        basis = np.kron(np.eye(len(hessian) // point.shape[-1]), one_class)
    information = basis.T @ hessian @ basis
    root = basis @ split(information, np.ones(len(information), bool), 1e-300).range
    mean_weight = problem.class_totals.sum() / problem.table.n_rows
    if (distance := np.linalg.norm(contrasts_of(at.gradient) @ root) / mean_weight**0.5) > 0.05:
        raise ValueError(
            f"no valid standard errors: the fit has not converged, being {distance:.2g} standard "
            "errors from the optimum; refit with the default solver and the default tol"
        )
    return Estimate(problem, point, diagnosis, root @ root.T)
