"""`train`: the one way to fit a model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from jaxlr.data.chunks import Given
from jaxlr.data.schema import Missing
from jaxlr.data.weights import WeightKind
from jaxlr.errors import warn
from jaxlr.fitting.dataset import load_dataset, with_formula
from jaxlr.fitting.formulation import Formulation, formulate, initial_params
from jaxlr.fitting.holdout import split_off
from jaxlr.fitting.messages import search_warnings, warnings_for
from jaxlr.fitting.methods import by_optimizer, by_solver, fitting_scope, placed, validator
from jaxlr.fitting.options import Options, checked
from jaxlr.fitting.progress import progress_bar
from jaxlr.fitting.result import Counts, CrossValidation, Fit, Settings
from jaxlr.fitting.selection import choose_penalty
from jaxlr.model.objective import Reduction
from jaxlr.model.params import Params
from jaxlr.solver.outcome import Outcome
from jaxlr.storage.threads import blas_libraries

if TYPE_CHECKING:  # That module imports JAX, which a default fit does without.
    from jaxlr.optimizers.gradients import Gradient

Strength = float | Sequence[float] | np.ndarray | Literal["cv"]

blas_libraries()  # Finding them takes longer than a small fit, so it is part of the import.


def train(
    X: Any,
    y: Any = None,
    *,
    formula: str | None = None,
    trials: Any = None,
    l2: Strength = 0.0,
    l1: Strength = 0.0,
    firth: bool = False,
    reduction: Reduction = "mean",
    intercept: bool = True,
    standardize: bool = False,
    penalty_factor: Sequence[float] | np.ndarray | Mapping[str, float] | None = None,
    sample_weight: Any = None,
    weight_kind: WeightKind | None = None,
    class_weight: Mapping[Any, float] | Literal["balanced"] | None = None,
    offset: Any = None,
    classes: Any = None,
    soft_labels: bool = False,
    missing: Missing = "error",
    optimizer: Any = None,
    gradient: "Gradient | None" = None,  # noqa: UP037  (Unquoted, inspect.signature would fail.)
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
    jit: bool | None = None,
) -> Fit:
    """Minimises reduce(weight × cross-entropy) + l2/2 ‖coef‖² + l1 ‖coef‖₁.

    With no `optimizer`, the default solver finds the optimum on raw data, with nothing to tune.

    >>> fit = train([[0], [0], [0], [0], [1], [1], [1], [1]], list("ynnnyyyn"))
    >>> fit.status, round(float(np.exp(fit.params.coef[0])), 6)
    ('converged', 9.0)

    Args:
        X: An array, a sparse matrix or a DataFrame; or a function that gives `(X, y)` chunks.
        y: Labels of any type. Two classes give the sigmoid model, and more give softmax.
        formula: Such as "low ~ age * smoke + log(lwt)". It reads y from the DataFrame X.
        trials: For grouped rows: each row's number of trials, of which y counts the successes.
        l2, l1: A number; or "cv" or a list, to choose by held-out log-loss.
        firth: Firth's bias-reduced fit, for two classes.
        reduction: "mean" divides by the total weight. With "sum", `l2` is scikit-learn's 1 / C.
        intercept: Whether there is one. It is never penalised.
        standardize: Train and penalise on standardised columns. Results are in the user's units.
        penalty_factor: Multiplies both penalties: one number a column, or a mapping by name.
        sample_weight: Multiplies each row's loss.
        weight_kind: "counts", where a weight of 3 equals three copies of the row, in folds and
            standard errors too; or "sampling", where a row stays one observation. By default,
            counts if every weight is a whole number.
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
        jit: Whether the default solver compiles. True repays itself over many small fits of one
            shape. By default, only a large fit that has an accelerator at hand compiles.

    Returns:
        A `Fit`, for `predict`, `evaluate`, `summary` and `save`. Its `status` says how it ended.
    """
    arguments = locals()
    options = checked(Options(*(arguments[name] for name in Options._fields)))
    warnings: list[Warning] = []
    with fitting_scope():
        given = Given(X, y, sample_weight, offset, trials)
        dataset = load_dataset(given, options := with_formula(given, options))
        options = options._replace(
            weight_kind=dataset.stats.weight_kind(weight_kind),
            soft_labels=soft_labels or dataset.stats.has_trials,
        )
        dataset, held_out = split_off(dataset, options)
        start = None if init is None else initial_params(init, dataset)
        formulation, cv = placed(formulate(dataset, options)), None
        if options.searched:
            with progress_bar(progress, None, "penalties") as report:
                cv, short = choose_penalty(formulation, validator(formulation, held_out), report)
            warnings += search_warnings(cv.penalty, short)
            chosen: dict[str, Any] = {cv.penalty: cv.best}
            formulation = formulation._replace(options=options._replace(**chosen))
        with progress_bar(progress, epochs, "steps" if optimizer is None else "epochs") as report:
            method = by_solver if optimizer is None else by_optimizer
            outcome, diagnosis = method(formulation, start, held_out, report)
        deviations = formulation.deviations()
    warnings = [*warnings_for(outcome, diagnosis, dataset.encoder, options), *warnings]
    for warning in warnings:
        warn(warning)
    return replace(_fit(formulation, outcome, tuple(map(str, warnings)), cv), deviations=deviations)


def _fit(
    formulation: Formulation, outcome: Outcome, notes: tuple[str, ...], cv: CrossValidation | None
) -> Fit:
    options, stats = formulation.options, formulation.dataset.stats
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
        weighted=stats.weighted,
        has_offset=stats.has_offset,
        weight_kind=options.weight_kind if stats.weighted else None,
        has_trials=stats.has_trials,
    )
    weight = float(formulation.dataset.class_totals.sum())
    counts = Counts(stats.n_rows, stats.n_dropped, stats.n_imputed, weight)
    params, loss, status, steps, history, gap = outcome
    return Fit(
        params, classes, status, loss, steps, history, schema, settings, counts, notes, cv, gap
    )
