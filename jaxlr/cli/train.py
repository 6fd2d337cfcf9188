"""`jaxlr train`: score on held-out rows, refit on all of them, save and report."""

import inspect
import warnings
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import jaxlr
from jaxlr.cli import holdout, pictures, report
from jaxlr.cli.files import require_safe, writing
from jaxlr.cli.labelled import Labelled, Parts, kept_unless_streamed, read_labelled
from jaxlr.cli.messages import tell, worded
from jaxlr.data.chunks import Given
from jaxlr.data.examples import IRIS
from jaxlr.data.weights import WeightKind
from jaxlr.errors import FitWarning, listing
from jaxlr.fitting.evaluation import Scores, find_outcomes, score
from jaxlr.fitting.options import Options, checked
from jaxlr.fitting.result import Fit
from jaxlr.fitting.training import train

_PASSED_ON = (
    "formula firth class_weight standardize intercept missing epochs batch_size tol gradient seed"
)
_USUAL_RATE = 0.1
_MAX_STREAMED_LOGITS = 1_000_000


def run(args: Namespace) -> int:
    """Runs the command."""
    options = _train_options(args)
    require_safe([args.model, args.report, *pictures.check_outputs(args)], [args.file or IRIS])
    labelled = read_labelled(args, args.stream)
    _require_two_classes(labelled.classes, args, options)
    options["classes"], stats = labelled.classes, labelled.stats
    declared: WeightKind | None = args.weight_kind or (
        "sampling" if args.cov == "sampling" else None
    )
    options["weight_kind"] = kind = stats.weight_kind(declared)
    held_out = _held_out_scores(labelled, args, options)
    tell(f"training on all {stats.n_rows:,} rows")
    fit, caught = _fit(labelled.parts, stats.sample_size(kind), args, options)
    warned = [_worded(warning, args) for warning in caught]
    for warning in warned:
        tell(f"warning: {warning}")
    scores = held_out or _scores(fit, labelled.parts, labelled, args)
    notes = list(labelled.notes)
    if _scored_share(labelled, args) < 1:
        notes.append(f"to bound memory, {scores.outcomes.rows:,} rows were drawn to score")
    is_penalised = fit.settings.l2 or fit.settings.l1
    summary = None if is_penalised else _summary(fit, labelled, args, notes)
    separation = _separation_notes(fit, labelled.parts, args.stream) if is_penalised else []
    notes += separation

    remembered = _remembered(labelled, args, options) | {"notes": separation}
    source = Path(args.file).name if args.file else "the bundled Iris table"
    facts = [*report.model_facts(fit, f"{source}, ", remembered), *(("Note", n) for n in notes)]
    title = _scores_title(scores, bool(held_out), args)
    scoring = list(report.scores_sections(title, scores, args))
    is_analysis = args.report or (args.formula and not args.json)  # Each test is another fit.
    terms = [report.term_section(summary)] if summary and is_analysis else []
    model = [*report.coefficient_sections(fit, summary), *terms]
    drawn = _pictures(fit, summary, scores, labelled, args)
    files = pictures.as_files(drawn, args.plots)
    if args.report:
        from jaxlr.cli.page import render

        heading = f"Logistic regression of {labelled.roles.target}"
        stated = [*facts, *(("Warning", warning) for warning in warned)]
        sections = [*model, *scoring, *report.threshold_sections(scores)]
        files[Path(args.report)] = render(heading, stated, sections, drawn)
    with writing(files):
        if args.model:
            jaxlr.save(fit, args.model, metadata=remembered)
    if args.plots:
        tell(f"saved {len(drawn)} plots in {args.plots}")
    if args.report:
        tell(f"wrote the report to {args.report}")

    if args.json:
        data = labelled.roles._asdict() | report.model_data(fit) | report.scores_data(scores, args)
        data |= {
            "left_out": list(labelled.left_out),
            "test_size": args.test_size * bool(held_out),
            "summary": summary and summary.table.reset_index().to_dict("records"),
        }
        report.show(data | {"notes": notes, "warnings": warned, "model": args.model})
    else:
        saved = f"saved to {args.model}" if args.model else "not saved; --model OUT saves it"
        how = f"{'refit' if held_out else 'fit'} on all {fit.counts.rows:,} rows"
        ending = report.Section(f"The model was {how} and {saved}.")
        report.show(report.as_lines(facts, [*scoring, *model, ending]))
    return 0


def _remembered(labelled: Labelled, args: Namespace, options: dict[str, Any]) -> dict[str, Any]:
    """What `predict`, `evaluate` and `show` need to know of the file and the options."""
    encoding, separator, decimal, _ = labelled.habits
    return labelled.roles._asdict() | {
        "threshold": args.threshold,
        "default_penalty": "l2" not in options,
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
    options["folds"] = 5 if args.folds is None else args.folds
    if args.l2 is not None or args.l1 is not None or args.firth:
        options["l2"] = args.l2 or 0.0
    refusals = {
        "--cov and --clusters have no meaning under a penalty; pass --l2 0 and no --l1": (
            (args.cov or args.clusters) and _is_penalised(options)
        ),
        "--clusters gives robust errors, so --cov cannot be classical": (
            args.clusters and args.cov == "classical"
        ),
        "--stream works with none of --optimizer, --clusters and --missing impute": (
            args.stream and (options["optimizer"] or args.clusters or args.missing == "impute")
        ),
        "--formula names the features, so leave out --features": args.formula and args.features,
        "with --trials the target counts successes, so there is no class for --positive to name": (
            args.trials and args.positive
        ),
        "--test-size 1 leaves no rows to train on": args.test_size == 1,
    }
    for message, applies in refusals.items():
        if applies:
            raise ValueError(message)
    if not checked(Options(**options)).searched and args.folds is not None:
        tell("warning: --folds has no effect unless --l2 or --l1 is cv or a list")
    if args.weight_kind and not args.weights:
        tell("warning: --weight-kind has no effect without --weights")
    return options


def _is_penalised(options: dict[str, Any]) -> bool:
    return options.get("l2") != 0 or options["l1"] != 0


def _require_two_classes(classes: np.ndarray, args: Namespace, options: dict[str, Any]) -> None:
    """Refuses options that softmax has no use for. Under a penalty, --level is one of them."""
    flags = ["threshold", "offset", *["level"] * _is_penalised(options)]
    if len(classes) > 2 and (given := [f for f in flags if getattr(args, f) is not None]):
        needs = "two classes" + " or --l2 0" * (given[0] == "level")
        raise ValueError(f"--{given[0]} needs {needs}, but the target has {listing(classes)}")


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
    """Calls a function that takes its rows as `train` does, in memory or as a stream."""
    if stream:
        return function(*first, lambda: (tuple(part) for part in parts()), **options)
    ((X, y, weight, offset, trials),) = parts()
    return function(*first, X, y, sample_weight=weight, offset=offset, trials=trials, **options)


def _fit(
    parts: Parts, sample_size: float, args: Namespace, options: dict[str, Any]
) -> tuple[Fit, list[Any]]:
    """The fit and its warnings."""
    with warnings.catch_warnings(record=True, action="always", category=FitWarning) as caught:
        fit = _call(train, parts, args.stream, **{"l2": 1 / sample_size, **options})
    if fit.status == "diverged":
        raise ValueError("; ".join(_worded(warning.message, args) for warning in caught))
    return fit, [warning.message for warning in caught]


def _worded(warning: Any, args: Namespace) -> str:
    return worded(warning.fault, args) if isinstance(warning, FitWarning) else str(warning)


def _scored_share(labelled: Labelled, args: Namespace) -> float:
    """The share of rows to score: all, but for a long stream, as the AUC needs them in memory."""
    logits = labelled.stats.n_rows * (args.test_size or 1) * len(labelled.classes)
    return min(1, _MAX_STREAMED_LOGITS / logits) if args.stream else 1


def _scores(fit: Fit, parts: Parts, labelled: Labelled, args: Namespace) -> Scores:
    random, share = np.random.default_rng(args.seed), _scored_share(labelled, args)
    drawn = (holdout.take(p, np.flatnonzero(random.random(len(p.y)) < share)) for p in parts())
    outcomes = (find_outcomes(fit, part, "average") for part in drawn)
    return score(outcomes, fit.classes, 0.5 if args.threshold is None else args.threshold)


def _held_out_scores(labelled: Labelled, args: Namespace, options: dict[str, Any]) -> Scores | None:
    """Fits to most rows and scores the rest. It gives None if no row is held out."""

    def splitting() -> Iterator[tuple[Given, Given]]:
        for number, part in enumerate(labelled.parts()):
            yield holdout.split(part, labelled.clusters, kind, args, args.seed + number)

    def side(which: int) -> Parts:
        return lambda: (pair[which] for pair in pairs() if len(pair[which].y))

    if not args.test_size:
        return None
    kind = options["weight_kind"]
    pairs = kept_unless_streamed(splitting, args.stream)
    sizes = [[holdout.sample_size(part, kind) for part in pair] for pair in pairs()]
    kept, held = map(sum, zip(*sizes, strict=True))
    if not held:
        return None
    unit = "counted rows" if (args.weights or args.trials) and kind == "counts" else "rows"
    tell(f"training on {kept:,.12g} {unit}, to score on the other {held:,.12g}")
    fit, warned = _fit(side(0), kept, args, options)
    if not fit.converged and warned:
        tell(f"warning: the fit that is scored ended as {fit.status}")
    return _scores(fit, side(1), labelled, args)


def _scores_title(scores: Scores, held_out: bool, args: Namespace) -> str:
    if not held_out:
        return "Scores on the training rows, which flatter the model: none was held out"
    size, share = f"{scores.outcomes.rows:,} rows", f"{100 * args.test_size:g}%"
    if (args.weights or args.trials) and scores.outcomes.counts:
        size = f"{scores.confusion.sum():,.12g} counted in {size}"
    units = "clusters" if args.clusters else "rows" if args.trials else None
    share = f"{share} of the {units}" if units else f"a stratified {share}"
    return f"Scores on {share} ({size}, seed {args.seed}), held out from a fit to the rest"


def _separation_notes(fit: Fit, parts: Parts, stream: bool) -> list[str]:
    try:
        terms = _call(jaxlr.separated_terms, parts, stream, fit)
    except ValueError as error:
        return [str(error)]
    note = f"a class is separated by {listing(terms, 12)}, so only the penalty keeps those"
    return [f"{note} coefficients finite"] if terms else []


def _summary(fit: Fit, labelled: Labelled, args: Namespace, notes: list[str]) -> Any:
    """The fit's `Summary`. If it has none, a note says why; or an error, if an option needs it."""
    options = {"cov": args.cov, "clusters": labelled.clusters, "level": args.level or 0.95}
    try:
        return _call(jaxlr.summary, labelled.parts, args.stream, fit, **options)
    except ValueError as error:
        if args.cov or args.clusters or args.level:
            raise
        notes.append(str(error))
        return None


def _pictures(
    fit: Fit, summary: Any, scores: Scores, labelled: Labelled, args: Namespace
) -> list[pictures.Picture]:
    """The plots asked for. Those of risk need dense rows in memory, and a model with no offset."""
    if not (args.plots or args.report):
        return []
    has_risks = not (args.stream or args.offset) and labelled.first_index is None
    X = next(iter(labelled.parts())).X if has_risks else None
    return pictures.draw(*pictures.of_model(fit, summary, X), *pictures.of_scores(scores))
