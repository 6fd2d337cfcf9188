"""Scores of a fit on labelled rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxlr.data.arrays import per_row
from jaxlr.data.chunks import Given
from jaxlr.data.encoding import Unseen
from jaxlr.data.factors import Factor
from jaxlr.data.frames import common_index
from jaxlr.data.labels import (
    class_indices,
    label_name,
    lacks_label,
    read_labels,
    read_soft_labels,
    read_successes,
)
from jaxlr.errors import DataError, Fault, Remedy, place
from jaxlr.fitting.prediction import choose_classes, predict_logits
from jaxlr.fitting.result import Fit
from jaxlr.fitting.sources import labelled


class Outcomes(NamedTuple):
    """For each scored row: its logits, the position of its true class, and its weight."""

    logits: np.ndarray
    truth: np.ndarray
    weight: np.ndarray
    rows: int
    skipped: int

    def log_probabilities(self) -> np.ndarray:
        """(K, n), accurate where a probability is too near 0 or 1 to be stored."""
        z = self.logits
        if z.ndim == 1:
            return -np.logaddexp(0, np.stack([z, -z]))
        shifted = np.ascontiguousarray(z.T) - z.max(1)
        odds = np.exp(shifted)
        odds[z.argmax(1), np.arange(len(z))] = 0  # The largest is the 1 of log1p.
        return shifted - np.log1p(odds.sum(0))

    def rankings(self) -> Iterable[tuple[int, np.ndarray]]:
        """Each class that has a ROC curve, with values that rise with its probability."""
        present = np.unique(self.truth).tolist()
        if len(present) < 2:
            return []
        if self.logits.ndim == 1:
            return [(1, self.logits)]
        log_p = self.log_probabilities()
        return [(k, log_p[k]) for k in present]


@dataclass(frozen=True, eq=False, repr=False)
class Scores:
    """Weighted scores. With two classes, `auc`, `precision` and `recall` are those of
    `classes[1]`; with more, they are plain means over the classes, each against the rest."""

    accuracy: float
    log_loss: float
    auc: float  # NaN where only one class is present.
    brier: float
    precision: float
    recall: float
    confusion: np.ndarray  # True classes down, predicted ones across.
    classes: np.ndarray
    outcomes: Outcomes  # What the ROC and calibration plots draw.

    def by_name(self) -> dict[str, float]:
        """The six scores that are single numbers."""
        names = ("accuracy", "log_loss", "auc", "brier", "precision", "recall")
        return {name: getattr(self, name) for name in names}

    def __repr__(self) -> str:
        scores = ", ".join(f"{name}={value:.4g}" for name, value in self.by_name().items())
        skipped = f", skipped={self.outcomes.skipped}" * bool(self.outcomes.skipped)
        return f"Scores({scores}, rows={self.outcomes.rows}{skipped})"


def evaluate(
    fit: Fit,
    X: Any,
    y: Any = None,
    *,
    trials: Any = None,
    sample_weight: Any = None,
    threshold: float = 0.5,
    offset: Any = None,
    unseen: Unseen = "error",
) -> Scores:
    """Accuracy, log-loss, AUC, Brier score, precision, recall and the confusion matrix.

    Rows that the fit's `missing` setting leaves out, or that have no label, are skipped and
    counted. A fit to soft labels takes those here too: a row then counts partly in each class.
    So does a row of `trials`, of which y counts the successes. A formula finds y in X.
    """
    outcomes = find_outcomes(fit, Given(X, y, sample_weight, offset, trials), unseen)
    return score([outcomes], fit.classes, threshold)


def find_outcomes(fit: Fit, given: Given, unseen: Unseen) -> Outcomes:
    """Pairs each row's logits with its label."""
    z = predict_logits(fit, given.X, offset=given.offset, unseen=unseen)
    if given.y is None and given.trials is None and fit.settings.has_trials:
        raise ValueError("this model was trained with trials, so pass trials= for these rows too")
    if given.y is None:
        given = labelled(given, fit.schema.formula)
    n, index = len(z), common_index(**given._asdict())
    index = index if index is not None and len(index) == n else None  # X may be one row's Series.
    weight = np.ones(n, int)
    if given.sample_weight is not None:
        weight = per_row("sample_weight", given.sample_weight, (n,), lowest=0)
    usable = ~np.isnan(z if z.ndim == 1 else z[:, 0])
    labels = _labels(fit, given, n)
    if (unlabelled := lacks_label(labels)).any() and fit.schema.missing == "error":
        fault = f"{label_name(given.y)} has no label in {place(int(unlabelled.argmax()), index)}"
        remedy = Remedy("missing", "drop", by_hand="leave such rows out")
        raise DataError([Fault("no label", None, fault, "", (remedy,))])
    usable &= ~unlabelled
    if not isinstance(labels, Factor):
        shares = np.where(usable[:, None], labels * weight[:, None], 0)
        rows, truth = np.nonzero(shares)
        weight = shares[rows, truth]
    else:
        rows = np.flatnonzero(weight * usable)
        truth, weight = (
            class_indices(labels, fit.classes, weight * usable, index)[rows],
            weight[rows],
        )
    return Outcomes(z[rows], truth, weight, int(usable.sum()), int((~usable).sum()))


def _labels(fit: Fit, given: Given, n_rows: int) -> Factor | np.ndarray:
    """Hard labels, or how much each row counts in each class."""
    if given.trials is not None:
        shares, trials = read_successes(given.y, given.trials, n_rows)
        shares = np.rint(shares * trials[:, None])
    elif fit.settings.soft_labels and np.asarray(given.y).dtype.kind == "f":
        shares = read_soft_labels(given.y, n_rows)
    else:
        return read_labels(given.y, n_rows)
    if shares.shape[1] != len(fit.classes):
        raise ValueError(f"y gives {shares.shape[1]} probabilities for {len(fit.classes)} classes")
    return shares


def score(parts: Iterable[Outcomes], classes: np.ndarray, threshold: float = 0.5) -> Scores:
    """The scores over all parts of a table."""
    logits, truths, weights, rows, skipped = zip(*parts, strict=True)
    z, truth, weight = map(np.concatenate, (logits, truths, weights))
    outcomes, K = Outcomes(z, truth, weight, sum(rows), sum(skipped)), len(classes)
    if not len(z):
        raise ValueError("there is no row to score: each lacks a value, a label or any weight")
    cells = truth.astype(np.intp) * K + choose_classes(z, threshold)
    confusion = np.bincount(cells, weight, K * K).reshape(K, K).astype(weight.dtype)
    log_p, own = outcomes.log_probabilities(), (truth, np.arange(len(z)))
    errors = np.exp(log_p)
    errors[own] = np.expm1(log_p[own])
    areas = [area(*roc_curve(values, truth == k, weight)) for k, values in outcomes.rankings()]
    return Scores(
        accuracy=float(confusion.trace() / confusion.sum()),
        log_loss=float(np.average(-log_p[own], weights=weight)),
        auc=float(np.mean(areas)) if areas else np.nan,
        brier=float(np.average((errors**2).sum(0), weights=weight)) / (2 if K == 2 else 1),
        precision=_hit_rate(confusion, axis=0),
        recall=_hit_rate(confusion, axis=1),
        confusion=confusion,
        classes=classes,
        outcomes=outcomes,
    )


def _hit_rate(confusion: np.ndarray, axis: int) -> float:
    """0 stands for 0/0, and a class that is neither present nor predicted is left out."""
    totals = confusion.sum(axis)
    rates = confusion.diagonal() / np.where(totals > 0, totals, 1)
    met = confusion.any(0) | confusion.any(1)
    return float(rates[1] if len(rates) == 2 else rates[met].mean())


def roc_curve(
    values: np.ndarray, positive: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """False and true positive rates as the threshold falls past each distinct value."""
    order = np.argsort(-values)
    ends = np.append(np.flatnonzero(np.diff(values[order])), len(values) - 1)
    false, true = (np.cumsum((weight * side)[order])[ends] for side in (~positive, positive))
    return np.append(0, false / false[-1]), np.append(0, true / true[-1])


def area(false_rate: np.ndarray, true_rate: np.ndarray) -> float:
    """The area under a ROC curve."""
    return float(np.trapezoid(true_rate, false_rate))
