"""What the commands print: lines for people, and the same facts as JSON."""

import json
import math
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxlr.cli.labelled import Labelled
from jaxlr.data.factors import items
from jaxlr.data.weights import READ_AS
from jaxlr.errors import listing, printable
from jaxlr.fitting.evaluation import Scores, score
from jaxlr.fitting.result import Fit

_WIDTH, _MOST_TERMS, _MOST_CLASSES = 100, 120, 40
_SCORE_NAMES = {"log_loss": "log-loss", "auc": "AUC", "brier": "Brier score"}


class Training(NamedTuple):
    """All that `jaxlr train` reports."""

    args: Namespace
    labelled: Labelled
    fit: Fit
    scores: Scores
    held_out: bool
    summary: Any
    no_summary: str | None
    warnings: list[str]


def show(report: dict[str, Any] | Iterable[str]) -> None:
    """Prints data as JSON, or lines with any control characters spelled out."""
    print(as_json(report, 2) if isinstance(report, dict) else "\n".join(map(printable, report)))


def as_json(data: Any, indent: int | None = None) -> str:
    """Strict JSON, in which a number that is not finite is null."""
    return json.dumps(_plain(data), indent=indent, default=str)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def table(rows: Sequence[Any], columns: Sequence[Any], values: Any, form: str) -> Iterator[str]:
    """Aligned numbers, in several blocks if they are too wide for one."""
    stub = ["", *map(printable, rows)]
    lines = margin = [f"  {name:{max(map(len, stub))}}" for name in stub]
    for head, numbers in zip(columns, np.transpose(values), strict=True):
        cells = [printable(head), *("-" if np.isnan(x) else format(x, form) for x in numbers)]
        width = max(map(len, cells)) + 2
        if lines is not margin and len(lines[0]) + width > _WIDTH:
            yield from [*lines, ""]
            lines = margin
        lines = [line + cell.rjust(width) for line, cell in zip(lines, cells, strict=True)]
    yield from lines


def _baseline(scores: Scores) -> Scores:
    """The scores of giving every row the classes' shares, and so the majority class."""
    logs = np.log(np.maximum(scores.confusion.sum(1), np.finfo(float).tiny))
    constant = logs[1] - logs[0] if len(logs) == 2 else logs
    logits = np.broadcast_to(constant, scores.outcomes.logits.shape)
    return score([scores.outcomes._replace(logits=logits)], scores.classes)


def scores_data(scores: Scores) -> dict[str, Any]:
    """The scores, the baseline's, and the confusion matrix."""
    counts = {"rows": scores.outcomes.rows, "skipped": scores.outcomes.skipped}
    return {
        "classes": scores.classes,
        "scores": scores.by_name() | counts,
        "baseline": _baseline(scores).by_name(),
        "confusion": scores.confusion,
    }


def scores_lines(scores: Scores) -> Iterator[str]:
    """The same, for people."""
    own, classes = scores.by_name(), items(scores.classes)
    values = np.transpose([list(own.values()), list(_baseline(scores).by_name().values())])
    names = [_SCORE_NAMES.get(name, name) for name in own]
    yield from table(names, ["model", "majority-class baseline"], values, ".4f")
    whose = f"for {classes[1]!r}" if len(classes) == 2 else "means over the classes"
    yield f"  AUC, precision and recall are {whose}."
    yield ""
    if len(classes) > _MOST_CLASSES:
        yield "The confusion matrix is too large to print; --json has it."
        return
    yield "Confusion matrix (true classes down, predicted across)"
    form = "d" if scores.confusion.dtype.kind == "i" else ".6g"
    yield from table(classes, classes, scores.confusion, form)


def training_data(training: Training) -> dict[str, Any]:
    """The report of `jaxlr train --json`."""
    args, labelled, fit, scores, held_out, summary, *_ = training
    settings = ("l2", "l1", "firth", "standardize", "intercept", "weight_kind")
    return {
        "status": fit.status,
        "converged": fit.converged,
        "steps": fit.steps,
        "loss": fit.loss,
        "gap": fit.gap,
        "target": labelled.roles.target,
        "features": fit.schema.names,
        "left_out": list(labelled.left_out),
        **fit.counts._asdict(),
        **{name: getattr(fit.settings, name) for name in settings},
        "test_size": args.test_size * held_out,
        **scores_data(scores),
        "coefficients": dict(zip(*fit.contrasts(), strict=True)),
        "references": _references(fit),
        "summary": summary and summary.table.reset_index().to_dict("records"),
        "cv": fit.cv and {"penalty": fit.cv.penalty, "grid": fit.cv.grid, "loss": fit.cv.loss},
        "notes": _notes(training),
        "warnings": training.warnings,
        "model": args.model,
    }


def training_lines(training: Training) -> Iterator[str]:
    """The report of `jaxlr train`."""
    args, labelled, fit, scores, held_out, summary, *_ = training
    rows, dropped, imputed = fit.counts[:3]
    gaps = f"; {dropped:,} more dropped for missing values" * bool(dropped)
    gaps += f"; {imputed:,} missing values imputed" * bool(imputed)
    positive = f"; {items(fit.classes)[1]!r} is positive" * (len(fit.classes) == 2)
    yield f"Data:      {args.file or 'the bundled Iris table'}, {rows:,} rows{gaps}"
    yield f"Target:    {labelled.roles.target}, with classes {listing(fit.classes)}{positive}"
    yield f"Features:  {listing(fit.schema.names, 20)}"
    if kind := fit.settings.weight_kind:
        yield f"Weights:   {labelled.roles.weights}, read as {READ_AS[kind]} (--weight-kind)"
    yield f"Objective: {_objective(fit, args)}"
    proof = "" if fit.gap is None else f", proved within {fit.gap:.1e} of the optimum"
    yield f"Status:    {fit.status} after {fit.steps:,} steps, loss {fit.loss:.6g}{proof}"
    yield from (f"Note:      {note}" for note in _notes(training))
    yield ""
    if held_out:
        size = f"{scores.outcomes.rows:,} rows"
        if kind == "counts":
            size = f"{scores.confusion.sum():,.12g} counted in {size}"
        yield (
            f"Scores on a stratified {100 * args.test_size:g}% ({size}, "
            f"seed {args.seed}), held out from a fit to the rest"
        )
    else:
        yield "Scores on the training rows, which flatter the model: none was held out"
    yield from scores_lines(scores)
    yield ""
    yield from str(summary).splitlines() if summary else _coefficient_lines(fit)
    if references := _references(fit):
        yield "  Reference levels: " + ", ".join(f"{k}[{v}]" for k, v in references.items())
    yield ""
    saved = f"saved to {args.model}" if args.model else "not saved; --model OUT saves it"
    yield f"The model was {'refit' if held_out else 'fit'} on all {rows:,} rows and {saved}."


def _objective(fit: Fit, args: Namespace) -> str:
    settings, terms = fit.settings, ["mean cross-entropy"]
    for name, value in (("l2", settings.l2), ("l1", settings.l1)):
        if fit.cv and fit.cv.penalty == name:
            terms.append(f"{name} = {value:.4g} by {args.folds}-fold cross-validation")
        elif value:
            terms.append(f"{name} = {'1/n = ' * (getattr(args, name) is None)}{value:.4g}")
    if len(terms) == 1:
        terms.append("Firth's penalty" if settings.firth else "no penalty")
    terms += [f"rows weighted by {args.weights}"] * settings.weighted
    terms += ["classes balanced"] * (settings.class_weight is not None)
    return ", ".join(
        [*terms, f"numeric features {'not ' * (not settings.standardize)}standardised"]
    )


def _notes(training: Training) -> list[str]:
    left_out = [
        f"left out {name!r}, which {why}; --features can keep it"
        for name, why in training.labelled.left_out.items()
    ]
    if dropped := training.args.drop:
        left_out.append(f"left out {listing(dropped, len(dropped))}, as --drop asks")
    if training.args.features:
        left_out.append("left out any column that --features does not name")
    return [*left_out, *filter(None, [*training.labelled.notes, training.no_summary])]


def _references(fit: Fit) -> dict[str, Any]:
    levels = list(fit.schema.categories.items())[0 if fit.settings.intercept else 1 :]
    return {name: values[0] for name, (values, _) in levels}


def _coefficient_lines(fit: Fit) -> Iterator[str]:
    names, values = fit.contrasts()
    shown = values[:_MOST_TERMS]
    yield "Coefficients, in the file's own units"
    if values.ndim == 1:
        with np.errstate(over="ignore"):
            columns, shown = ["coef", "odds ratio"], np.column_stack([shown, np.exp(shown)])
    else:
        columns, shown = items(fit.classes)[:_MOST_CLASSES], shown[:, :_MOST_CLASSES]
    yield from table(names[:_MOST_TERMS], columns, shown, ".5g")
    if len(names) > _MOST_TERMS or len(fit.classes) > _MOST_CLASSES:
        yield f"  ... --json has all {values.size:,} coefficients."
