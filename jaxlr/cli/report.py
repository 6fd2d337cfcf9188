"""What the commands report: facts and sections for people, and the same as JSON."""

import json
import math
from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxlr.data.factors import items
from jaxlr.data.weights import READ_AS
from jaxlr.errors import listing, printable
from jaxlr.fitting.display import Cells, as_text, tabulate
from jaxlr.fitting.evaluation import Scores, score
from jaxlr.fitting.result import Fit

Fact = tuple[str, str]  # A label and its text.

_MAX_TERMS, _MAX_CLASSES = 120, 40
_SCORE_NAMES = {"log_loss": "log-loss", "auc": "AUC", "brier": "Brier score", "f1": "F1"}


class Section(NamedTuple):
    """A table under a title. A `Summary` lays itself out, and stands in for both."""

    title: str
    cells: Cells | None = None
    notes: Sequence[str] = ()
    summary: Any = None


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


def as_lines(facts: Iterable[Fact], sections: Iterable[Section]) -> list[str]:
    """A report for a terminal."""
    lines = [f"{label + ':':11}{text}" for label, text in facts]
    for title, cells, notes, summary in sections:
        lines += [""] * bool(lines) + (str(summary).splitlines() if summary else [title])
        lines += [*(as_text(cells) if cells else ()), *(f"  {note}" for note in notes)]
    return lines


def model_data(fit: Fit) -> dict[str, Any]:
    """A model, for JSON."""
    settings, cv = ("l2", "l1", "firth", "standardize", "intercept", "weight_kind"), fit.cv
    return {
        "status": fit.status,
        "converged": fit.converged,
        "steps": fit.steps,
        "loss": fit.loss,
        "gap": fit.gap,
        "classes": fit.classes,
        "formula": fit.formula,
        "features": fit.inputs,
        **fit.counts._asdict(),
        **{name: getattr(fit.settings, name) for name in settings},
        "coefficients": dict(zip(*fit.contrasts(), strict=True)),
        "references": _references(fit),
        "cv": cv and {name: getattr(cv, name) for name in ("penalty", "grid", "loss", "one_se")},
    }


def model_facts(fit: Fit, source: str, remembered: Mapping[str, Any]) -> Iterator[Fact]:
    """A model's data, columns, objective and status. `remembered` is saved beside it."""
    rows, dropped, imputed = fit.counts[:3]
    gaps = f"; {dropped:,} more dropped for missing values" * bool(dropped)
    gaps += f"; {imputed:,} missing values imputed" * bool(imputed)
    if fit.status != "given":
        yield "Data", f"{source}{rows:,} rows{gaps}"
    target = remembered.get("target") or fit.response or "unnamed"
    positive = f"; {items(fit.classes)[1]!r} is positive" * (len(fit.classes) == 2)
    if fit.settings.has_trials:
        trials = remembered.get("trials") or "each row's"
        yield "Target", f"{target} successes (class 1) in {trials} trials"
    else:
        yield "Target", f"{target}, with classes {listing(fit.classes)}{positive}"
    if fit.formula:
        yield "Formula", fit.formula
    yield "Features", listing(fit.inputs, 20)
    if kind := fit.settings.weight_kind:
        weights = remembered.get("weights") or "unnamed"
        yield "Weights", f"{weights}, read as {READ_AS[kind]} (--weight-kind)"
    if fit.settings.has_offset:
        yield "Offset", f"{remembered.get('offset') or 'unnamed'}, added to the log-odds"
    if (threshold := remembered.get("threshold")) is not None:
        yield "Threshold", f"the positive class from a probability of {threshold:g}"
    if fit.status == "given":
        yield "Status", "made from given parameters"
        return
    yield "Objective", ", ".join(_objective(fit, remembered.get("default_penalty") is True))
    proof = "" if fit.gap is None else f", proved within {fit.gap:.1e} of the optimum"
    yield "Status", f"{fit.status} after {fit.steps:,} steps, loss {fit.loss:.6g}{proof}"


def _objective(fit: Fit, is_default: bool) -> Iterator[str]:
    settings, cv = fit.settings, fit.cv
    yield f"{'mean' if settings.reduction == 'mean' else 'summed'} cross-entropy"
    for name, value in (("l2", settings.l2), ("l1", settings.l1)):
        if cv and cv.penalty == name and cv.one_se is not None:
            yield (
                f"{name} = {value:.4g} by {cv.fold_loss.shape[1]}-fold cross-validation "
                f"(the one-standard-error rule would give {cv.one_se:.4g})"
            )
        elif value:
            yield f"{name} = {'1/n = ' * is_default}{value:.4g}"
    if not (settings.l2 or settings.l1 or cv):
        yield "Firth's penalty" if settings.firth else "no penalty"
    yield from ["rows weighted"] * settings.weighted
    yield from ["classes weighted"] * (settings.class_weight is not None)
    yield f"numeric features {'not ' * (not settings.standardize)}standardised"


def _references(fit: Fit) -> dict[str, Any]:
    levels = list(fit.schema.categories.items())[0 if fit.settings.intercept else 1 :]
    return {name: values[0] for name, (values, _) in levels}


def coefficient_sections(fit: Fit, summary: Any = None) -> Iterator[Section]:
    """The coefficients and odds ratios, with their standard errors if there is a `summary`."""
    levels = ", ".join(f"{name}[{level}]" for name, level in _references(fit).items())
    notes = [f"Reference levels: {levels}"] * bool(levels)
    if summary:
        yield Section("Coefficients and odds ratios", None, notes, summary)
        return
    (names, values), classes = fit.contrasts(), items(fit.classes)[:_MAX_CLASSES]
    if len(names) > _MAX_TERMS or len(fit.classes) > _MAX_CLASSES:
        notes.append(f"... --json has all {values.size:,} coefficients.")
    names, values = names[:_MAX_TERMS], values[:_MAX_TERMS]
    title = "Coefficients, in the file's own units"
    notes.insert(0, f"They are {fit.comparison()}.")
    with np.errstate(over="ignore"):
        if values.ndim == 1:
            both = np.column_stack([values, np.exp(values)])
            yield Section(title, tabulate(names, ["coef", "odds ratio"], both, ".5g"), notes)
            return
        values = values[:, :_MAX_CLASSES]
        log_ratios = values[:, 1:] - values[:, :1]
        ratios = np.exp(log_ratios)
    yield Section(title, tabulate(names, classes, values, ".5g"), notes)
    title = f"Odds ratios of each class against {classes[0]!r}"
    yield Section(title, tabulate(names, classes[1:], ratios, ".5g"))


def term_section(summary: Any) -> Section:
    """The test of each term, or why there is none."""
    try:
        tests = summary.terms
    except ValueError as error:
        return Section("Tests of terms", notes=[str(error)])
    columns, remarks = ["chi2", "df", "p"], tests.get("note", {})
    notes = ["Each term is added to the terms that do not contain it (type II)."]
    notes += [f"{term}: {note}" for term, note in remarks.items() if note]
    return Section(
        "Tests of terms", tabulate(tests.index, columns, tests[columns].to_numpy(), ".4g"), notes
    )


def _baseline(scores: Scores) -> Scores:
    """The scores of giving every row the classes' shares, and so the majority class."""
    logs = np.log(np.maximum(scores.confusion.sum(1), np.finfo(float).tiny))
    constant = logs[1] - logs[0] if len(logs) == 2 else logs
    logits = np.broadcast_to(constant, scores.outcomes.logits.shape)
    return score([scores.outcomes._replace(logits=logits)], scores.classes)


def _uncertainty(scores: Scores, args: Namespace) -> dict[str, Any]:
    """For two classes, the calibration line, and the AUC's interval if rows are independent."""
    if len(scores.classes) > 2:
        return {"auc_interval": None, "calibration": None}
    interval = (np.nan, np.nan) if args.clusters else scores.auc_interval(args.level or 0.95)
    return {"auc_interval": interval, "calibration": scores.calibration()._asdict()}


def scores_data(scores: Scores, args: Namespace) -> dict[str, Any]:
    """The scores, the baseline's, and the confusion matrix, for JSON."""
    counts = {"rows": scores.outcomes.rows, "skipped": scores.outcomes.skipped}
    return {
        "classes": scores.classes,
        "threshold": scores.threshold,
        "scores": scores.by_name() | counts,
        **_uncertainty(scores, args),
        "baseline": _baseline(scores).by_name(),
        "confusion": scores.confusion,
    }


def scores_sections(title: str, scores: Scores, args: Namespace) -> Iterator[Section]:
    """The scores beside the baseline's, and the confusion matrix."""
    own, classes = scores.by_name(), items(scores.classes)
    values = np.transpose([list(own.values()), list(_baseline(scores).by_name().values())])
    names = [_SCORE_NAMES.get(name, name) for name in own]
    whose = f"for class {classes[1]!r}" if len(classes) == 2 else "means over the classes"
    notes = [f"AUC, precision, recall, specificity and F1 are {whose}."]
    interval, line = _uncertainty(scores, args).values()
    if interval and np.isfinite(interval).all():
        level = f"{100 * (args.level or 0.95):g}%"
        low, high = interval
        notes.append(f"DeLong's {level} interval for the AUC is {low:.4f} to {high:.4f}.")
    if line and np.isfinite(line["slope"]):
        slope, intercept = line["slope"], line["intercept"]
        notes.append(f"Calibration slope {slope:.3f} (ideally 1), intercept {intercept:.3f} (0).")
    title += f", at threshold {scores.threshold:g}" * (scores.threshold != 0.5)
    yield Section(
        title, tabulate(names, ["model", "majority-class baseline"], values, ".4f"), notes
    )
    if len(classes) > _MAX_CLASSES:
        yield Section("The confusion matrix is too large to print; --json has it.")
        return
    cells = tabulate(
        classes, classes, scores.confusion, ".12g" if scores.outcomes.counts else ".6g"
    )
    yield Section("Confusion matrix (true classes down, predicted across)", cells)


def threshold_sections(scores: Scores) -> Iterator[Section]:
    """For two classes, the same rows' scores at other thresholds."""
    if len(scores.classes) == 2:
        table = scores.by_threshold().loc[:, "accuracy":].rename(columns=_SCORE_NAMES)
        cells = tabulate(table.index, table.columns, table.to_numpy(), ".4f")
        yield Section("The same scores by threshold", cells)
