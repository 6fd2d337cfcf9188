"""`summary`: standard errors, tests and intervals, where they are valid."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from jaxlr.data.chunks import Given
from jaxlr.data.factors import items
from jaxlr.data.weights import WeightKind
from jaxlr.fitting.methods import fitting_scope
from jaxlr.fitting.result import Fit
from jaxlr.solver.optimum import optimum
from jaxlr.solver.problem import Problem
from jaxlr.solver.spans import dependent_columns
from jaxlr.solver.verdict import Goal
from jaxlr.statistics.coefficients import coefficient_rows, coefficient_table
from jaxlr.statistics.covariance import cluster_spread, row_spread, with_sandwich
from jaxlr.statistics.diagnostics import least_loss
from jaxlr.statistics.estimate import Estimate, estimate_of, reload, require_valid
from jaxlr.statistics.hypotheses import ChiSquare, nested_test
from jaxlr.statistics.report import Summary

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

    Args:
        fit: What `train` returned.
        X, y, trials, sample_weight, offset: As `train` was given them.
        cov: "classical", "robust" (HC0) or "sampling". By default it is "sampling" for a fit with
            sampling weights, and otherwise "classical".
        clusters: One id a row, for errors that are robust to correlation within a cluster.
        level: Of all intervals.
        intervals: "wald", or "profile", which also sets `p` and is the default for Firth's fit.

    Returns:
        A `Summary`: the table of coefficients, and the ways to test, predict and diagnose. Softmax
        terms are contrasts with the first class.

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
        stats = formulation.dataset.stats
        cov, kind = _reading(cov, stats.weight_kind(fit.settings.weight_kind))
        independent = cov == "classical" and clusters is None
        require_valid(fit, sandwich=not independent)
        if intervals == "profile" and not independent:
            raise ValueError(
                "profile intervals assume independent, equally sampled rows; use intervals='wald' "
                "with robust, sampling or clustered errors"
            )
        estimate = estimate_of(fit, formulation)
        errors = _ERRORS[cov]
        if clusters is not None:
            spread, count = cluster_spread(estimate, clusters)
            estimate, few = with_sandwich(estimate, spread), count < _ENOUGH_CLUSTERS
            errors = f"errors robust to {count:,} clusters"
        elif cov != "classical":
            one_unit = kind == "sampling" or fit.settings.soft_labels
            spread = row_spread(estimate.problem.table, estimate.point, one_unit)
            estimate = with_sandwich(estimate, spread)
        n_obs = (
            stats.sample_size("sampling")
            if kind == "sampling" or stats.has_trials
            else fit.counts.weight
        )
        statistics = {} if cov == "sampling" else _statistics(estimate, n_obs)
        index, contrasts = coefficient_rows(estimate)
        table = coefficient_table(estimate, index, contrasts, level, intervals == "profile")
        spread = estimate.spread(contrasts)
        spread[np.isnan(table["se"].to_numpy())] = np.nan
        covariance = pd.DataFrame(spread @ spread.T, index, index)

    notes = [text for note, text in _NOTES.items() if fit.notes and note in set(table["note"])]
    notes += [f"With under {_ENOUGH_CLUSTERS} clusters, these errors tend to be too small."] * few
    notes += ["Intervals and p come from the profile likelihood."] * (intervals == "profile")
    if fit.settings.firth:
        notes.append(
            "Firth's fit does not maximise the plain likelihood, so AIC and BIC are left out."
        )
    elif not independent:
        notes.append(
            "Likelihood tests assume independent, equally sampled rows, so tests are Wald's."
        )
    first, second = items(fit.classes)[:2]
    compared = repr(second) if len(fit.classes) == 2 else "each class"
    title = f"Logistic regression: {compared} against {first!r}"
    statistics |= {"notes": tuple(notes), "weight_kind": kind if stats.weighted else None}
    return Summary(
        table, covariance, title, errors, level, n_obs, intervals, estimate, **statistics
    )


def _reading(cov: Covariance | None, kind: WeightKind) -> tuple[Covariance, WeightKind]:
    """The errors to give, and the kind of weights that they assume. Classical errors exist only
    for counts, and the robust errors of sampling weights are the sampling ones."""
    if cov == "sampling" or (kind == "sampling" and cov != "classical"):
        return "sampling", "sampling"
    return cov or "classical", "counts"


def _statistics(estimate: Estimate, n_obs: float) -> dict[str, Any]:
    """The log-likelihood, the deviance, and those of the other likelihood statistics that hold."""
    fit, problem, stats = estimate.fit, estimate.problem, estimate.dataset.stats
    size = estimate.rank()
    firth, soft, n_contrasts = fit.settings.firth, fit.settings.soft_labels, len(fit.classes) - 1
    loss = fit.loss * (fit.counts.weight if fit.settings.reduction == "mean" else 1)
    loss = float(problem.evaluate(estimate.point).value) if firth else loss
    fitted, least = stats.log_orders - loss, problem.table.total(least_loss) if soft else 0.0
    # A row with soft labels is one unit, with a share to fit for each class but the first.
    n_fitted = n_contrasts * stats.sample_size("sampling") if soft else n_obs
    statistics: dict[str, Any] = {
        "log_likelihood": fitted,
        "deviance": max(0.0, 2 * float(loss - least)),
    }
    statistics["df_residual"] = int(n_fitted - size) if n_fitted % 1 == 0 else n_fitted - size
    if firth:
        return statistics
    intercept = np.arange(len(estimate.free)) == len(estimate.free) - 1
    has_constant = bool(estimate.free[-1]) or _spans_a_constant(problem, intercept)
    if fit.settings.has_offset or estimate.formula().offsets or not has_constant:
        only_intercept = problem.penalty._replace(free=intercept & has_constant)
        null_loss = float(optimum(problem._replace(penalty=only_intercept), Goal()).at.value)
    else:
        null_loss = float(problem.value_without_x())
    null = stats.log_orders - null_loss
    statistics |= {"null_log_likelihood": null, "pseudo_r2": 1 - fitted / null}
    if estimate.complete:
        return statistics
    statistics |= {"aic": 2 * (size - fitted), "bic": size * np.log(n_obs) - 2 * fitted}
    if estimate.meat is None and (df := size - n_contrasts * has_constant):
        statistics["likelihood_ratio"] = ChiSquare.of(2 * (null_loss - loss), df)
    return statistics


def _spans_a_constant(problem: Problem, intercept: np.ndarray) -> bool:
    """Whether the user's own columns amount to an intercept, as a full set of indicators does."""
    freed = problem.penalty._replace(free=problem.penalty.free | intercept)
    dependent = dependent_columns(problem._replace(penalty=freed))
    return dependent is not None and not dependent.determines(1.0 * intercept[None])[0]


def compare(smaller: Summary, larger: Summary) -> ChiSquare:
    """Tests a model against a larger one that has it as a special case.

    It is a likelihood-ratio test, or Wald's where the errors are not classical. The models may
    name their terms differently, as "age" and "bs(age, df=4)" do: the columns show the nesting.

    Args:
        smaller, larger: Summaries of the same rows, with the same kind of errors.

    Returns:
        `chi2`, `df` and `p`. A small p says that the larger model fits better.

    >>> from jaxlr import train
    >>> table = pd.DataFrame({"x": [0, 0, 0, 0, 1, 1, 1, 1], "y": [1, 0, 0, 0, 1, 1, 1, 0]})
    >>> reports = [summary(train(table, formula=f), table) for f in ("y ~ 1", "y ~ x")]
    >>> compare(*reports)
    ChiSquare(chi2=2.093, df=1, p=0.148)
    """
    if not (isinstance(smaller, Summary) and isinstance(larger, Summary)):
        raise TypeError("compare takes two reports; make each with summary(fit, X, y)")
    if smaller.errors != larger.errors:
        raise ValueError(
            f"one report has {smaller.errors} and the other {larger.errors}; give both the same"
        )
    with fitting_scope():
        return nested_test(smaller.estimate.with_rows(), larger.estimate.with_rows())
