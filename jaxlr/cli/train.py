"""`jaxlr train`: score on held-out rows, refit on all of them, save and report."""

import inspect
import warnings
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np

import jaxlr
from jaxlr.cli import pictures, report
from jaxlr.cli.files import require_safe
from jaxlr.cli.labelled import Labelled, Parts, read_labelled
from jaxlr.cli.messages import tell, worded
from jaxlr.data.chunks import Given
from jaxlr.data.examples import IRIS
from jaxlr.data.factors import factorize
from jaxlr.data.features import Features
from jaxlr.data.preparation import split_rows
from jaxlr.data.weights import WeightKind, deal
from jaxlr.errors import FitWarning
from jaxlr.fitting.evaluation import Scores, find_outcomes, score
from jaxlr.fitting.options import Options, checked
from jaxlr.fitting.result import Fit
from jaxlr.fitting.training import train

_PASSED_ON = (
    "firth folds class_weight standardize intercept missing epochs batch_size tol gradient seed"
)
_USUAL_RATE = 0.1
_MOST_STREAMED_LOGITS = 1_000_000


def run(args: Namespace) -> int:
    """Runs the command."""
    options = _train_options(args)
    require_safe([args.model, *pictures.existing(args.plots)], [args.file or IRIS])
    labelled = read_labelled(args, args.stream)
    options["classes"], census = labelled.classes, labelled.census
    declared: WeightKind | None = args.weight_kind or (
        "sampling" if args.cov == "sampling" else None
    )
    options["weight_kind"] = kind = census.weight_kind(declared)
    held_out = _held_out_scores(labelled, args, options)
    tell(f"training on all {census.n_rows:,} rows")
    fit, warned = _fit(labelled.parts, census.sample_size(kind), args, options)
    for warning in warned:
        tell(f"warning: {warning}")
    scores = held_out or _scores(fit, labelled.parts, labelled, args)
    if _scored_share(labelled, args) < 1:
        labelled.notes.append(f"to bound memory, {scores.outcomes.rows:,} rows were drawn to score")
    outcome = report.Training(
        args, labelled, fit, scores, bool(held_out), *_inference(fit, labelled, args), warned
    )
    with pictures.saving(args.plots, scores, fit):
        if args.model:
            jaxlr.save(fit, args.model, metadata=_remembered(labelled, args))
    report.show(report.training_data(outcome) if args.json else report.training_lines(outcome))
    return 0


def _remembered(labelled: Labelled, args: Namespace) -> dict[str, Any]:
    """What `predict` and `evaluate` need to read a file as this one was read."""
    encoding, separator, decimal, _ = labelled.habits
    return labelled.roles._asdict() | {
        "missing_values": args.missing_values,
        "case": args.case,
        "encoding": encoding,
        "separator": separator,
        "decimal": decimal if decimal in (".", ",") else None,
        "first_index": labelled.first_index,
    }


def _train_options(args: Namespace) -> dict[str, Any]:
    """Keywords for `train`, checked before the file is read. No l2 stands for 1/n."""
    options = {name: getattr(args, name) for name in _PASSED_ON.split()}
    options |= {"optimizer": _optimizer(args.optimizer, args.learning_rate), "l1": args.l1 or 0.0}
    if args.l2 is not None or args.l1 is not None or args.firth:
        options["l2"] = args.l2 or 0.0
    is_unpenalised = args.firth or (options.get("l2") == 0 and options["l1"] == 0)
    if args.cov and not is_unpenalised:
        raise ValueError("--cov has no meaning under a penalty; pass --l2 0 and no --l1")
    if args.stream and (options["optimizer"] or args.missing == "impute"):
        raise ValueError("--stream works with neither --optimizer nor --missing impute")
    if args.test_size == 1:
        raise ValueError("--test-size 1 leaves no rows to train on")
    checked(Options(**options))
    return options


def _optimizer(name: str | None, rate: float | None) -> Any:
    if name is None and rate is None:
        return None
    if rate is not None and not 0 < rate < np.inf:
        raise ValueError(f"--learning-rate is {rate}, but must be a number above 0")
    if name in (None, "sgd"):
        return jaxlr.sgd(rate or _USUAL_RATE)
    import optax

    make = getattr(optax, name, None)
    parameters = inspect.signature(make).parameters if inspect.isfunction(make) else {}
    if make is None or "learning_rate" not in parameters or name.startswith("scale"):
        raise ValueError(f"optax has no optimizer {name!r} with a learning rate; try adam or lbfgs")
    finds_its_own = parameters["learning_rate"].default is None
    masks = dict.fromkeys(
        {"mask", "weight_decay_mask"} & set(parameters), jaxlr.Params(True, False)
    )
    return make(learning_rate=rate or (None if finds_its_own else _USUAL_RATE), **masks)


def _call(function: Any, parts: Parts, stream: bool, *first: Any, **options: Any) -> Any:
    """Calls `train` or `summary` on rows in memory or on a stream."""
    if stream:
        return function(*first, lambda: (tuple(part) for part in parts()), **options)
    ((X, y, weight, *_),) = parts()
    return function(*first, X, y, sample_weight=weight, **options)


def _fit(
    parts: Parts, sample_size: float, args: Namespace, options: dict[str, Any]
) -> tuple[Fit, list[str]]:
    """The fit, and its warnings in the command line's words."""
    with warnings.catch_warnings(record=True, action="always", category=FitWarning) as caught:
        fit = _call(train, parts, args.stream, **{"l2": 1 / sample_size, **options})
    given = [warning.message for warning in caught]
    warned = [worded(w.fault, args) if isinstance(w, FitWarning) else str(w) for w in given]
    if fit.status == "diverged":
        raise ValueError("; ".join(warned))
    return fit, warned


def _scored_share(labelled: Labelled, args: Namespace) -> float:
    """AUC needs all its rows in memory, so a long stream is scored on a sample."""
    logits = labelled.census.n_rows * (args.test_size or 1) * len(labelled.classes)
    return min(1, _MOST_STREAMED_LOGITS / logits) if args.stream else 1


def _scores(fit: Fit, parts: Parts, labelled: Labelled, args: Namespace) -> Scores:
    random, share = np.random.default_rng(args.seed), _scored_share(labelled, args)
    drawn = (_rows(part, np.flatnonzero(random.random(len(part.y)) < share)) for part in parts())
    return score((find_outcomes(fit, part, "average") for part in drawn), fit.classes)


def _held_out_scores(labelled: Labelled, args: Namespace, options: dict[str, Any]) -> Scores | None:
    """None where nothing is, or can be, held out."""

    def pairs() -> Iterator[tuple[Given, Given]]:
        for number, part in enumerate(labelled.parts()):
            yield _split(part, kind, args, args.seed + number)

    def side(which: int) -> Parts:
        return lambda: (pair[which] for pair in pairs() if len(pair[which].y))

    if not args.test_size:
        return None
    kind = options["weight_kind"]
    sizes = [(_sample_size(a, kind), _sample_size(b, kind)) for a, b in pairs()]
    kept, held = map(sum, zip(*sizes, strict=True))
    if not held:
        return None
    unit = "counted rows" if labelled.census.weighted and kind == "counts" else "rows"
    tell(f"training on {kept:,.12g} {unit}, to score on the other {held:,.12g}")
    fit, warned = _fit(side(0), kept, args, options)
    if not fit.converged and warned:
        tell(f"warning: the fit that is scored ended as {fit.status}")
    return _scores(fit, side(1), labelled, args)


def _sample_size(part: Given, kind: WeightKind) -> float:
    counted = kind == "counts" and part.sample_weight is not None
    return part.sample_weight.sum() if counted else len(part.y)


def _split(part: Given, kind: WeightKind, args: Namespace, seed: int) -> tuple[Given, Given]:
    """The part's usable rows, as those to train on and those to score. A count is dealt to both."""

    def assign(strata: np.ndarray) -> np.ndarray:
        held, n = np.zeros(len(strata), bool), len(strata)
        if len(np.unique(strata)) < n:
            held[split_rows(strata, min(args.test_size, (n - 1) / n), seed)[1]] = True
        return held

    def dealt(weight: np.ndarray) -> Given:
        reweighted = part if part.sample_weight is None else part._replace(sample_weight=weight)
        return _rows(reweighted, np.flatnonzero(weight))

    usable = part.y.notna().to_numpy()
    if args.missing == "drop" and not isinstance(part.X, Features):
        usable = usable & part.X.notna().all(axis=1).to_numpy()
    weight = usable * (1.0 if part.sample_weight is None else part.sample_weight)
    strata = np.where(usable, factorize(part.y).codes, 0)
    kept, held = deal(weight, kind, strata, assign, [1 - args.test_size, args.test_size], seed)
    return dealt(kept), dealt(held)


def _rows(part: Given, rows: np.ndarray) -> Given:
    weight = None if part.sample_weight is None else part.sample_weight[rows]
    X = part.X.rows(rows) if isinstance(part.X, Features) else part.X.iloc[rows]
    return Given(X, part.y.iloc[rows], weight)


def _inference(fit: Fit, labelled: Labelled, args: Namespace) -> tuple[Any, str | None]:
    """An unpenalised fit's summary, or else why it has none."""
    if fit.settings.l2 or fit.settings.l1 or fit.cv:
        return None, None
    try:
        return _call(jaxlr.summary, labelled.parts, args.stream, fit, cov=args.cov), None
    except ValueError as error:
        return None, str(error)
