"""Scores of a fit on labelled rows."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxlr.data.arrays import per_row
from jaxlr.data.chunks import Given
from jaxlr.data.encoding import Unseen
from jaxlr.data.factors import Factor, items
from jaxlr.data.frames import common_index
from jaxlr.data.labels import (
    class_indices,
    label_name,
    lacks_label,
    read_labels,
    read_soft_labels,
    read_successes,
)
from jaxlr.errors import DataError, Fault, FitWarning, Remedy, place
from jaxlr.fitting.curves import Ranking
from jaxlr.fitting.display import as_html, tabulate
from jaxlr.fitting.prediction import choose_classes, predict_logits
from jaxlr.fitting.result import Fit
from jaxlr.fitting.sources import labelled

if TYPE_CHECKING:
    import pandas as pd

_MAX_SHOWN_CLASSES = 30


class Outcomes(NamedTuple):
    """For each scored row: its logits, the position of its true class, and its weight."""

    logits: np.ndarray
    truth: np.ndarray
    weight: np.ndarray
    rows: int
    skipped: int
    counts: bool  # Whether a weight stands for so many rows, or is a sampling weight.

    def log_probabilities(self) -> np.ndarray:
        """(K, n), accurate where a probability is too near 0 or 1 to be stored."""
        z = self.logits
        if z.ndim == 1:
            return -np.logaddexp(0, np.stack([z, -z]))
        shifted = np.ascontiguousarray(z.T) - z.max(1)
        odds = np.exp(shifted)
        odds[z.argmax(1), np.arange(len(z))] = 0  # The largest is the 1 of log1p.
        return shifted - np.log1p(odds.sum(0))

    def rankings(self) -> dict[int, Ranking]:
        """For each class that has a ROC curve, how the rows are ranked."""
        present = np.unique(self.truth).tolist()
        if len(present) < 2:
            return {}
        if self.logits.ndim == 1:
            return {1: Ranking(self.logits, self.truth == 1, self.weight)}
        log_p = self.log_probabilities()
        return {k: Ranking(log_p[k], self.truth == k, self.weight) for k in present}

    def confusion(self, threshold: float) -> np.ndarray:
        """The weight of each true class (down) and predicted class (across)."""
        K = 2 if self.logits.ndim == 1 else self.logits.shape[1]
        cells = self.truth.astype(np.intp) * K + choose_classes(self.logits, threshold)
        return np.bincount(cells, self.weight, K * K).reshape(K, K).astype(self.weight.dtype)


class Calibration(NamedTuple):
    """How the log-odds that were observed follow those that were predicted."""

    slope: float  # Ideally 1. Below that, predictions are too extreme.
    intercept: float  # With the slope held at 1; ideally 0. Above that, predictions are too low.


@dataclass(frozen=True, eq=False, repr=False)
class Scores:
    """Weighted scores. With two classes, `auc`, `precision`, `recall`, `specificity` and `f1` are
    those of `classes[1]`; with more, they are means over the classes, each against the rest."""

    accuracy: float
    log_loss: float
    auc: float  # NaN where only one class is present.
    brier: float
    precision: float
    recall: float
    specificity: float
    f1: float
    confusion: np.ndarray  # True classes down, predicted ones across.
    classes: np.ndarray
    threshold: float
    outcomes: Outcomes  # What the plots draw.

    def by_name(self) -> dict[str, float]:
        """The scores that are single numbers."""
        names = ("accuracy", "log_loss", "auc", "brier", "precision", "recall", "specificity", "f1")
        return {name: getattr(self, name) for name in names}

    def by_threshold(self, thresholds: Iterable[float] | None = None) -> "pd.DataFrame":  # noqa: UP037
        """What each threshold would decide, for two classes.

        Args:
            thresholds: Probabilities of the positive class. By default, 0.1, 0.2, ..., 0.9.

        Returns:
            One row a threshold: the counts `tp`, `fp`, `fn` and `tn`, and `accuracy`,
            `precision`, `recall`, `specificity` and `f1`.

        >>> from jaxlr import train
        >>> X, y = [[0], [0], [0], [0], [1], [1], [1], [1]], [1, 0, 0, 0, 1, 1, 1, 0]
        >>> evaluate(train(X, y), X, y).by_threshold([0.2, 0.5])[["tp", "fp", "recall"]]
                   tp  fp  recall
        threshold
        0.2         4   4    1.00
        0.5         3   1    0.75
        """
        import pandas as pd

        self._require_two_classes("a threshold")
        cuts = list(np.arange(1, 10) / 10 if thresholds is None else thresholds)
        rows = [
            {"tp": cells[1, 1], "fp": cells[0, 1], "fn": cells[1, 0], "tn": cells[0, 0]}
            | _rates(cells)
            for cells in map(self.outcomes.confusion, cuts)
        ]
        return pd.DataFrame(rows, pd.Index(cuts, name="threshold"))

    def auc_interval(self, level: float = 0.95) -> tuple[float, float]:
        """DeLong's confidence interval for the AUC, for two classes and independent rows.

        Args:
            level: The confidence level.

        Returns:
            Its ends, within 0 and 1. They are NaN for soft labels, or a class of under two rows.

        >>> from jaxlr import train
        >>> X, y = [[0], [0], [0], [0], [1], [1], [1], [1]], [1, 0, 0, 0, 1, 1, 1, 0]
        >>> [round(end, 3) for end in evaluate(train(X, y), X, y).auc_interval()]
        [0.404, 1.0]
        """
        self._require_two_classes("DeLong's interval")
        if not 0 < level < 1:
            raise ValueError(f"level is {level}, but must lie between 0 and 1")
        ranking = self.outcomes.rankings().get(1)
        counts, is_soft = self.outcomes.counts, len(self.outcomes.truth) > self.outcomes.rows
        variance = ranking.auc_variance(counts) if ranking and (counts or not is_soft) else np.nan
        margin = NormalDist().inv_cdf(0.5 + level / 2) * variance**0.5
        low, high = np.clip([self.auc - margin, self.auc + margin], 0, 1).tolist()
        return low, high

    def calibration(self) -> Calibration:
        """The logistic regression of the labels on the predicted log-odds, for two classes.

        Returns:
            Its `slope`, and its `intercept` with the slope held at 1. Either is NaN where it has
            no finite estimate, as when the predictions separate the classes.

        >>> from jaxlr import train
        >>> X, y = [[0], [0], [0], [0], [1], [1], [1], [1]], [1, 0, 0, 0, 1, 1, 1, 0]
        >>> round(evaluate(train(X, y), X, y).calibration().slope, 4)
        1.0
        """
        from jaxlr.fitting.training import train  # Scoring and predicting start without the solver.

        self._require_two_classes("the calibration line")
        z, y, weight = self.outcomes[:3]
        if np.isnan(self.auc):
            return Calibration(np.nan, np.nan)
        with warnings.catch_warnings(action="ignore", category=FitWarning):  # `notes` has them.
            free = train(z[:, None], y, sample_weight=weight)
            held = train(np.empty((len(z), 0)), y, sample_weight=weight, offset=z)
        slope = np.nan if free.notes else free.params.coef[0]
        return Calibration(float(slope), float(np.nan if held.notes else held.params.intercept))

    def _require_two_classes(self, subject: str) -> None:
        if len(self.classes) != 2:
            raise ValueError(f"{subject} needs two classes, but the model has {len(self.classes)}")

    def __repr__(self) -> str:
        scores = ", ".join(f"{name}={value:.4g}" for name, value in self.by_name().items())
        skipped = f", skipped={self.outcomes.skipped}" * bool(self.outcomes.skipped)
        return f"Scores({scores}, rows={self.outcomes.rows}{skipped})"

    def _repr_html_(self) -> str:
        scores, classes = self.by_name(), items(self.classes)
        heading = f"Scores on {self.outcomes.rows:,} rows"
        heading += f"; {self.outcomes.skipped:,} more were skipped" * bool(self.outcomes.skipped)
        heading += f", for {classes[1]!r} at threshold {self.threshold:g}" * (len(classes) == 2)
        tables = [tabulate([""], scores, [scores.values()], ".4f")]
        if len(classes) <= _MAX_SHOWN_CLASSES:
            true, predicted = ([f"{how} {c}" for c in classes] for how in ("true", "predicted"))
            tables.append(tabulate(true, predicted, self.confusion, ".10g"))
        return as_html([heading], *tables)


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
    """Scores a fit on labelled rows.

    Rows that the fit's `missing` setting leaves out, or that have no label, are skipped and
    counted. A row with a soft label or with trials counts partly in each class.

    Args:
        fit: A trained model.
        X, y: The rows and their labels. A model with a formula finds y in X.
        trials: For grouped rows: each row's number of trials, of which y counts the successes.
        sample_weight: How much each row counts. For `auc_interval`, whole numbers are counts,
            unless the model was trained on sampling weights.
        threshold: The probability from which the second of two classes is predicted.
        offset: Added to the logits, for a model that was trained with one.
        unseen: "average" gives a level that training did not see its column's mean effect.

    Returns:
        `Scores`: accuracy, log-loss, AUC, Brier score, precision, recall, specificity, F1 and
        the confusion matrix.

    >>> from jaxlr import train
    >>> X, y = [[0], [0], [0], [0], [1], [1], [1], [1]], [1, 0, 0, 0, 1, 1, 1, 0]
    >>> evaluate(train(X, y), X, y).confusion
    array([[3, 1],
           [1, 3]])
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
        shares = labels * weight[:, None]
        shares[~usable] = 0
        rows, truth = np.nonzero(shares)
        weight = shares[rows, truth]
    else:
        rows = np.flatnonzero(weight * usable)
        truth, weight = (
            class_indices(labels, fit.classes, weight * usable, index)[rows],
            weight[rows],
        )
    counts = fit.settings.weight_kind != "sampling" or given.sample_weight is None
    counts = counts and not (weight % 1).any()
    return Outcomes(z[rows], truth, weight, int(usable.sum()), int((~usable).sum()), counts)


def _labels(fit: Fit, given: Given, n_rows: int) -> Factor | np.ndarray:
    """Hard labels, or how much each row counts in each class."""
    if given.trials is not None:
        shares, trials = read_successes(given.y, given.trials, n_rows)
        shares = (shares * trials[:, None]).round()
    elif fit.settings.soft_labels and np.asarray(given.y).dtype.kind == "f":
        shares = read_soft_labels(given.y, n_rows)
    else:
        return read_labels(given.y, n_rows)
    if shares.shape[1] != len(fit.classes):
        raise ValueError(f"y gives {shares.shape[1]} probabilities for {len(fit.classes)} classes")
    return shares


def score(parts: Iterable[Outcomes], classes: np.ndarray, threshold: float = 0.5) -> Scores:
    """The scores over all parts of a table."""
    logits, truths, weights, rows, skipped, counts = zip(*parts, strict=True)
    z, truth, weight = map(np.concatenate, (logits, truths, weights))
    outcomes = Outcomes(z, truth, weight, sum(rows), sum(skipped), all(counts))
    if not len(z):
        raise ValueError("there is no row to score: each lacks a value, a label or any weight")
    confusion = outcomes.confusion(threshold)
    log_p, own = outcomes.log_probabilities(), (truth, np.arange(len(z)))
    errors = np.exp(log_p)
    errors[own] = np.expm1(log_p[own])
    areas = [ranking.auc() for ranking in outcomes.rankings().values()]
    return Scores(
        log_loss=float(np.average(-log_p[own], weights=weight)),
        auc=float(np.mean(areas)) if areas else np.nan,
        brier=float(np.average((errors**2).sum(0), weights=weight)) / (2 if z.ndim == 1 else 1),
        **_rates(confusion),
        confusion=confusion,
        classes=classes,
        threshold=threshold,
        outcomes=outcomes,
    )


def _rates(confusion: np.ndarray) -> dict[str, float]:
    """The scores of decisions. 0 stands for 0/0, and a mean leaves out a class that is neither
    present nor predicted."""
    hits, true, predicted = confusion.diagonal(), confusion.sum(1), confusion.sum(0)
    used = [1] if len(hits) == 2 else np.flatnonzero(true + predicted)
    others = true.sum() - true

    def rate(part: np.ndarray, whole: np.ndarray) -> float:
        return float((part / np.where(whole > 0, whole, np.inf))[used].mean())

    return {
        "accuracy": float(hits.sum() / true.sum()),
        "precision": rate(hits, predicted),
        "recall": rate(hits, true),
        "specificity": rate(others - (predicted - hits), others),
        "f1": rate(2 * hits, true + predicted),
    }
