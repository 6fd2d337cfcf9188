"""`train`: the one way to fit a model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import jax
import numpy as np

from jaxlr import limits
from jaxlr.data.chunks import Given
from jaxlr.data.schema import Missing
from jaxlr.errors import warn
from jaxlr.fitting.dataset import load
from jaxlr.fitting.formulation import Formulation, formulate, initial_params
from jaxlr.fitting.holdout import split_off
from jaxlr.fitting.messages import warnings_for
from jaxlr.fitting.options import Options, checked
from jaxlr.fitting.progress import Report, progress_bar
from jaxlr.fitting.result import Counts, CrossValidation, Fit, Settings
from jaxlr.fitting.selection import choose_penalty
from jaxlr.model.arguments import Reduction
from jaxlr.model.hessians import pack, unpack
from jaxlr.model.objective import Batch
from jaxlr.model.params import Params
from jaxlr.optimize.firth import with_firth
from jaxlr.optimize.gradients import MEASURES, Gradient
from jaxlr.optimize.outcome import Outcome
from jaxlr.optimize.problem import Problem, measure_by_hand
from jaxlr.optimize.separation import Diagnosis, diagnose, least_norm
from jaxlr.optimize.solver import Watch, minimize
from jaxlr.storage.memory import in_memory
from jaxlr.storage.threads import single_threaded_blas

Strength = float | Sequence[float] | np.ndarray | Literal["cv"]


def train(
    X: Any,
    y: Any = None,
    *,
    l2: Strength = 0.0,
    l1: Strength = 0.0,
    firth: bool = False,
    reduction: Reduction = "mean",
    intercept: bool = True,
    standardize: bool = False,
    penalty_factor: Sequence[float] | np.ndarray | Mapping[str, float] | None = None,
    sample_weight: Any = None,
    class_weight: Mapping[Any, float] | Literal["balanced"] | None = None,
    offset: Any = None,
    classes: Any = None,
    soft_labels: bool = False,
    missing: Missing = "error",
    optimizer: Any = None,
    gradient: Gradient | None = None,
    init: Params | Fit | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    epochs: int | None = None,
    tol: float | None = None,
    min_improvement: float | None = None,
    validation: float | tuple[Any, ...] | None = None,
    patience: int | None = None,
    folds: Any = 5,
    record_params: bool = False,
    progress: bool | None = None,
) -> Fit:
    """Minimises reduce(weight × cross-entropy) + l2/2 ‖coef‖² + l1 ‖coef‖₁.

    With no `optimizer`, the default solver finds the optimum on raw data, with nothing to tune.

    >>> fit = train([[0], [0], [0], [0], [1], [1], [1], [1]], list("ynnnyyyn"))
    >>> fit.status, round(float(np.exp(fit.params.coef[0])), 6)
    ('converged', 9.0)

    Args:
        X: An array, a sparse matrix or a DataFrame; or a function that gives `(X, y)` chunks.
        y: Labels of any type. Two classes give the sigmoid model, and more give softmax.
        l2, l1: A number; or "cv" or a list, to choose by held-out log-loss.
        firth: Firth's bias-reduced fit, for two classes.
        reduction: "mean" divides by the total weight. With "sum", `l2` is scikit-learn's 1 / C.
        intercept: Whether there is one. It is never penalised.
        standardize: Train and penalise on standardised columns. Results are in the user's units.
        penalty_factor: Multiplies both penalties: one number a column, or a mapping by name.
        sample_weight: A weight of 3 equals three copies of the row.
        class_weight: A mapping from class to weight, or "balanced".
        offset: Added to the logits.
        classes: The classes, in order. Of two, the second is the positive one.
        soft_labels: `y` holds probabilities, (n,) or (n, K).
        missing: What to do about missing values: "error", "drop" or "impute".
        optimizer: `jaxlr.sgd(rate)` or any optax optimizer.
        gradient: "manual", "autodiff", "both" or `fn(params, X, y)`. Optimizers default to "both".
        init: Where to start: `Params` in the user's units, or an earlier `Fit`.
        batch_size, seed: An optimizer's shuffled minibatches. The seed also deals out hold-outs.
        epochs: The most epochs to run. With `tol=0`, exactly that many.
        tol: The gap to the optimum that counts as converged, relative to the objective.
        min_improvement: Stop when an epoch lowers the objective by no more than this.
        validation: Rows to score after each epoch: `(X, y)`, or a fraction to hold out.
        patience: Stop after this many epochs without a better validation loss.
        folds: For a penalty search with no `validation`: a count, or one fold id a row.
        record_params: Keep each epoch's parameters in `history.params`.
        progress: Whether to show a bar. By default, on long runs in a terminal or notebook.
    """
    arguments = locals()
    options = checked(Options(*(arguments[name] for name in Options._fields)))
    with jax.enable_x64(True), single_threaded_blas():
        dataset, held_out = split_off(load(Given(X, y, sample_weight, offset), options), options)
        start = None if init is None else initial_params(init, dataset)
        formulation, cv = formulate(dataset, options), None
        if options.searched:
            with progress_bar(progress, None, "penalties") as report:
                cv = choose_penalty(formulation, _validator(formulation, held_out), report)
            formulation = formulation._replace(options=options._replace(**{cv.penalty: cv.best}))
        with progress_bar(progress, epochs, "steps" if optimizer is None else "epochs") as report:
            method = _by_solver if optimizer is None else _by_optimizer
            outcome, diagnosis = method(formulation, start, held_out, report)
    warnings = list(warnings_for(outcome, diagnosis, dataset.encoder, options))
    for warning in warnings:
        warn(warning)
    return _fit(formulation, outcome, tuple(map(str, warnings)), cv)


def _validator(
    formulation: Formulation, rows: Batch | None
) -> Callable[[np.ndarray], float] | None:
    """The held-out log-loss of a packed point."""
    if rows is None:
        return None
    scaling, schema = formulation.units
    table = in_memory(rows, len(formulation.dataset.class_totals), scaling)

    def validate(point: np.ndarray) -> float:
        coef, intercept = unpack(point)
        return float(
            measure_by_hand(table, pack(Params(schema.with_averages(coef), intercept))).value
        )

    return validate


def _by_solver(
    formulation: Formulation, init: Params | None, held_out: Batch | None, report: Report | None
) -> tuple[Outcome, Diagnosis]:
    """The default solver's outcome, in the user's units."""
    options, divisor, columns = formulation.options, formulation.divisor, None
    if callable(options.gradient):
        from jaxlr.fitting.first_order import literal_units, with_users_gradient

        formulation = literal_units(formulation)
        problem = with_users_gradient(formulation, formulation.problem(options.l2, options.l1))
    else:
        problem = formulation.problem(options.l2, options.l1)
        problem = problem._replace(measure=MEASURES[options.gradient or "manual"])
    if options.firth:
        if problem.shape != problem.shape[-1:] or problem.shape[0] > limits.MOST_HESSIAN_ROWS:
            raise ValueError(
                f"firth=True needs two classes and under {limits.MOST_HESSIAN_ROWS:,} terms"
            )
        problem, columns = with_firth(problem, formulation.units.scaling.scale)
    start = init and problem.centred(
        formulation.admissible(formulation.units.from_user(init), problem.penalty)
    )
    stopping = options.stopping
    if stopping.min_improvement:
        stopping = stopping._replace(min_improvement=stopping.min_improvement * divisor)
    shown = report and (lambda step, value: report(step, value / divisor))
    watch = Watch(_validator(formulation, held_out), options.record_params, shown)

    outcome = minimize(problem, start, stopping, watch)
    if columns is None:
        outcome, diagnosis = _diagnosed(problem, outcome, stopping.epochs is None)
    else:
        diagnosis = Diagnosis(columns if columns.null.size else None)
    history = outcome.history._replace(loss=outcome.history.loss / divisor)
    outcome = outcome._replace(loss=outcome.loss / divisor, history=history)
    return _in_user_units(formulation, outcome), diagnosis


def _by_optimizer(
    formulation: Formulation, init: Params | None, held_out: Batch | None, report: Report | None
) -> tuple[Outcome, Diagnosis]:
    """An optimizer's outcome, in the user's units."""
    from jaxlr.fitting.first_order import literal_units, run_optimizer

    literal, options = literal_units(formulation), formulation.options
    problem = formulation.problem(options.l2, options.l1)
    start = np.zeros(problem.shape) if init is None else literal.units.from_user(init)
    outcome = run_optimizer(
        formulation, literal.admissible(start, problem.penalty), held_out, report
    )
    outcome = _in_user_units(literal, outcome)
    if outcome.status != "converged":
        return outcome, Diagnosis()
    point = problem.centred(formulation.units.from_user(outcome.params))
    optimal = outcome._replace(params=unpack(point), loss=problem.evaluate(point).value)
    optimal, diagnosis = _diagnosed(problem, optimal, False)
    params = formulation.units.to_user(optimal.params, outcome.params.coef.dtype.type)
    return optimal._replace(params=params, loss=optimal.loss / formulation.divisor), diagnosis


def _diagnosed(problem: Problem, outcome: Outcome, unlimited: bool) -> tuple[Outcome, Diagnosis]:
    """Looks for separation and dependent columns, and of equally good optima picks the least."""
    converged = outcome.status == "converged"
    if not (
        converged or outcome.status == "stalled" or (unlimited and outcome.status == "max_steps")
    ):
        return outcome, Diagnosis()
    point = problem.centred(pack(outcome.params))
    diagnosis = diagnose(problem, point, outcome.loss, converged)
    if diagnosis.dependent is not None:
        point = least_norm(problem, point, outcome.loss, diagnosis.dependent)
    status = outcome.status if diagnosis.separated is None else "separated"
    return outcome._replace(params=unpack(point), status=status), diagnosis


def _in_user_units(formulation: Formulation, outcome: Outcome) -> Outcome:
    units, history = formulation.units, outcome.history
    dtype = np.float32 if formulation.dataset.census.single_precision else np.float64
    history = history._replace(params=history.params and units.stack_to_user(history.params, dtype))
    return outcome._replace(params=units.to_user(outcome.params, dtype), history=history)


def _fit(
    formulation: Formulation, outcome: Outcome, notes: tuple[str, ...], cv: CrossValidation | None
) -> Fit:
    options, census = formulation.options, formulation.dataset.census
    schema, classes, class_factors = formulation.dataset.encoder
    settings = Settings(
        l2=options.l2,
        l1=options.l1,
        firth=bool(options.firth),
        reduction=options.reduction,
        intercept=bool(options.intercept),
        standardize=bool(options.standardize),
        penalty_factor=None
        if options.penalty_factor is None
        else formulation.factors[schema.order],
        class_weight=class_factors,
        soft_labels=bool(options.soft_labels),
        weighted=census.weighted,
        has_offset=census.has_offset,
    )
    weight = float(formulation.dataset.class_totals.sum())
    counts = Counts(census.n_rows, census.n_dropped, census.n_imputed, weight)
    params, loss, status, steps, history = outcome
    return Fit(
        params, classes, status, float(loss), steps, history, schema, settings, counts, notes, cv
    )
