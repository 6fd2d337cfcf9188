"""`summary`: standard errors, tests and intervals, where they are valid."""

from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtr, ndtri

from jaxlr.data.chunks import Given
from jaxlr.data.factors import items
from jaxlr.data.weights import WeightKind
from jaxlr.fitting.formulation import Formulation
from jaxlr.fitting.methods import fitting_scope
from jaxlr.fitting.result import Fit
from jaxlr.solver.optimum import optimum
from jaxlr.solver.problem import Problem
from jaxlr.solver.spans import dependent_columns
from jaxlr.solver.verdict import Goal
from jaxlr.statistics.covariance import cluster_spread, row_spread
from jaxlr.statistics.estimate import Estimate, estimate_of, reload, require_valid
from jaxlr.statistics.report import LikelihoodRatio, Summary

Covariance = Literal["classical", "robust", "sampling"]
Intervals = Literal["wald", "profile"]

_ENOUGH_CLUSTERS = 30
_ERRORS = {
    "classical": "classical standard errors",
    "robust": "robust (HC0) standard errors",
    "sampling": "standard errors for sampling weights",
}
_NOTES = {
    "separated": "separated: no finite estimate exists; the other terms are those of the limit.",
    "dependent": "dependent: a combination of other columns, so it has no estimate of its own.",
}


def summary(
    fit: Fit,
    X: Any,
    y: Any = None,
    *,
    trials: Any = None,
    cov: Covariance | None = None,
    clusters: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    level: float = 0.95,
    intervals: Intervals | None = None,
) -> Summary:
    """Inference for an unpenalised or Firth fit, given its training data.

    `cov` is "classical", "robust" (HC0) or "sampling". By default it is "sampling" for a fit with
    sampling weights, and otherwise "classical". `clusters` holds one id a row. `intervals` is
    "wald", or "profile", which also sets `p` and is the default for Firth's fit. Softmax terms are
    contrasts with the first class.

    >>> from jaxlr import train
    >>> X, y = [[0], [0], [0], [0], [1], [1], [1], [1]], [1, 0, 0, 0, 1, 1, 1, 0]
    >>> summary(train(X, y), X, y).table[["coef", "se", "odds_ratio"]].round(4)
                 coef      se  odds_ratio
    term
    intercept -1.0986  1.1547      0.3333
    x0         2.1972  1.6330      9.0000
    """
    if cov is not None and cov not in _ERRORS:
        raise ValueError(f"cov is {cov!r}, but must be 'classical', 'robust' or 'sampling'")
    if not 0 < level < 1:
        raise ValueError(f"level is {level}, but must lie between 0 and 1")
    if intervals not in (None, "wald", "profile"):
        raise ValueError(f"intervals is {intervals!r}, but must be 'wald' or 'profile'")
    require_valid(fit, sandwich=False)
    intervals = intervals or ("profile" if fit.settings.firth else "wald")
    few = False
    with fitting_scope():
        formulation = reload(fit, Given(X, y, sample_weight, offset, trials))
        census = formulation.dataset.census
        cov, kind = _reading(cov, census.weight_kind(fit.settings.weight_kind))
        independent = cov == "classical" and clusters is None
        require_valid(fit, sandwich=not independent)
        if intervals == "profile" and not independent:
            raise ValueError(
                "profile intervals assume independent, equally sampled rows; use intervals='wald' "
                "with robust, sampling or clustered errors"
            )
        estimate = estimate_of(fit, formulation)
        covariance, errors = estimate.root @ estimate.root.T, _ERRORS[cov]
        if clusters is not None:
            spread, count = cluster_spread(formulation, estimate.point, clusters)
            few = count < _ENOUGH_CLUSTERS
            covariance, errors = (
                covariance @ spread @ covariance,
                f"errors robust to {count:,} clusters",
            )
        elif cov != "classical":
            one_unit = kind == "sampling" or fit.settings.soft_labels
            spread = row_spread(estimate.problem.table, estimate.point, one_unit)
            covariance = covariance @ spread @ covariance
        statistics = {} if cov == "sampling" else _statistics(fit, estimate, independent)
        table, covariances = _table(fit, formulation, estimate, covariance, level, intervals)

    notes = [text for note, text in _NOTES.items() if fit.notes and note in set(table["note"])]
    notes += [f"With under {_ENOUGH_CLUSTERS} clusters, these errors tend to be too small."] * few
    notes += ["Intervals and p come from the profile likelihood."] * (intervals == "profile")
    if fit.settings.firth:
        notes.append(
            "Firth's fit does not maximise the plain likelihood, so its tests are left out."
        )
    elif not independent:
        notes.append(
            "Likelihood tests assume independent, equally sampled rows, so they are left out."
        )
    first, second = items(fit.classes)[:2]
    compared = repr(second) if len(fit.classes) == 2 else "each class"
    title = f"Logistic regression: {compared} against {first!r}"
    n_obs = census.sample_size(kind) if kind == "sampling" else fit.counts.weight
    statistics |= {"notes": tuple(notes), "weight_kind": kind if census.weighted else None}
    return Summary(table, covariances, title, errors, level, n_obs, **statistics)


def _reading(cov: Covariance | None, kind: WeightKind) -> tuple[Covariance, WeightKind]:
    """The errors to give, and the kind of weights that they assume. Classical errors exist only
    for counts, and the robust errors of sampling weights are the sampling ones."""
    if cov == "sampling" or (kind == "sampling" and cov != "classical"):
        return "sampling", "sampling"
    return cov or "classical", "counts"


def _statistics(fit: Fit, estimate: Estimate, independent: bool) -> dict[str, Any]:
    problem, point = estimate.problem, estimate.point
    if fit.settings.firth:
        return {"log_likelihood": -float(problem.evaluate(point).value)}
    fitted = -fit.loss * (fit.counts.weight if fit.settings.reduction == "mean" else 1)
    free, n_contrasts = problem.penalty.free, len(fit.classes) - 1
    intercept = np.arange(len(free)) == len(free) - 1
    has_constant = bool(free[-1]) or _spans_a_constant(problem, intercept)
    if fit.settings.has_offset or not has_constant:
        only_intercept = problem.penalty._replace(free=intercept & has_constant)
        null = -float(optimum(problem._replace(penalty=only_intercept), Goal()).at.value)
    else:
        null = -float(problem.value_without_x())
    statistics = {
        "log_likelihood": fitted,
        "null_log_likelihood": null,
        "pseudo_r2": 1 - fitted / null,
    }
    if estimate.complete:
        return statistics
    basis = None if estimate.dependent is None else estimate.dependent.basis
    redundant = 0 if basis is None else basis.shape[1]
    size = n_contrasts * (int(free.sum()) - redundant)
    statistics |= {"aic": 2 * (size - fitted), "bic": size * np.log(fit.counts.weight) - 2 * fitted}
    chi2, df = max(0.0, 2 * (fitted - null)), size - n_contrasts * has_constant
    test = LikelihoodRatio(chi2, df, float(chdtrc(df, chi2))) if independent and df else None
    return statistics | {"likelihood_ratio": test}


def _spans_a_constant(problem: Problem, intercept: np.ndarray) -> bool:
    """Whether the user's own columns amount to an intercept, as a full set of indicators does."""
    freed = problem.penalty._replace(free=problem.penalty.free | intercept)
    dependent = dependent_columns(problem._replace(penalty=freed))
    return dependent is not None and not dependent.determines(1.0 * intercept[None])[0]


def _terms(formulation: Formulation, free: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The table's terms, and for each the row c with cᵀ · (a class's packed point) its value."""
    (centre, scale, _), schema = formulation.units
    rows, d = np.eye(len(free)), len(scale)
    rows[:d] *= scale[:, None]
    rows[-1, :d] = -centre * scale
    order = np.append(len(free) - 1, schema.order)
    order, names = order[free[order]], [*schema.stored_terms, "intercept"]
    return [names[position] for position in order], rows[order]


def _table(
    fit: Fit,
    formulation: Formulation,
    estimate: Estimate,
    covariance: np.ndarray,
    level: float,
    intervals: Intervals,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    problem, point = estimate.problem, estimate.point
    (names, rows), n_contrasts = _terms(formulation, problem.penalty.free), len(fit.classes) - 1
    contrasts = np.kron(np.eye(n_contrasts), rows)
    note = np.full(len(contrasts), "separated" if estimate.complete else "", object)
    if estimate.limit is not None:
        note[~estimate.limit.determines(contrasts)] = "separated"
    if estimate.dependent is not None:
        note[np.tile(~estimate.dependent.determines(rows), n_contrasts)] = "dependent"
    contrasts[note != ""] = np.nan

    coef = contrasts @ (point if point.ndim == 1 else point[1:] - point[0]).ravel()
    covariance = contrasts @ covariance @ contrasts.T
    se, z = np.sqrt(abs(covariance.diagonal())), ndtri(0.5 + level / 2)
    with np.errstate(all="ignore"):
        low, high, chi2 = coef - z * se, coef + z * se, (coef / se) ** 2
        if intervals == "profile":
            from jaxlr.statistics.profiles import profile  # SciPy's optimize is slow to import.

            terms = zip(contrasts, coef, strict=True)
            low, high, chi2 = np.transpose([profile(estimate, *term, z) for term in terms])
        columns = {"coef": coef, "se": se, "z": coef / se, "p": 2 * ndtr(-(chi2**0.5))}
        columns |= {"ci_low": low, "ci_high": high, "odds_ratio": np.exp(coef)}
        columns |= {"odds_ratio_low": np.exp(low), "odds_ratio_high": np.exp(high), "note": note}
    index = pd.Index(names, name="term")
    if point.ndim == 2:
        index = pd.MultiIndex.from_product([items(fit.classes[1:]), index], names=["class", "term"])
    return pd.DataFrame(columns, index), pd.DataFrame(covariance, index, index)
