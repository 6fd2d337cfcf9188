"""Plots of the `Scores` that `evaluate` returns."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxlr.fitting.evaluation import Scores, area, roc_curve
from jaxlr.plot import style

_MOST_WRITTEN = 30  # Classes beyond which cells are too small to hold a count.
_MOST_CURVES = 28  # Each has a colour and dash of its own.


def _require_scores(scores: Any) -> None:
    if not isinstance(scores, Scores):
        raise TypeError(f"this plot takes jaxlr.evaluate(fit, X, y), not {type(scores).__name__}")


def confusion(scores: Scores, *, ax: Axes | None = None) -> Axes:
    """The confusion matrix, shaded by each cell's share of its true class."""
    _require_scores(scores)
    counts, K = scores.confusion, len(scores.classes)
    names = 0.07 * max(len(style.short(name)) for name in scores.classes)
    side = min(3.6 + 0.24 * K, 12) + names
    ax = style.canvas(ax, side + 1.2, side)
    totals = counts.sum(1, keepdims=True)
    shares = counts / np.where(totals > 0, totals, 1)
    image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="share of the true class")
    if K <= _MOST_WRITTEN:
        for (i, j), count in np.ndenumerate(counts):
            if count or K <= 10:
                ink = "white" if shares[i, j] > 0.55 else "black"
                text = f"{count:.0f}" if count >= 100 else f"{count:.3g}"
                ax.text(j, i, text, ha="center", va="center", color=ink, size=10 if K <= 10 else 7)
    style.name_ticks(ax.xaxis, scores.classes)
    style.name_ticks(ax.yaxis, scores.classes)
    title = f"Confusion matrix (accuracy {scores.accuracy:.3f})"
    return style.describe(ax, title, "predicted class", "true class")


def roc(scores: Scores, *, ax: Axes | None = None) -> Axes:
    """The ROC curve of the positive class, or of each class against the rest."""
    _require_scores(scores)
    outcomes = scores.outcomes
    curves = {k: roc_curve(v, outcomes.truth == k, outcomes.weight) for k, v in outcomes.rankings()}
    if not curves:
        raise ValueError("a ROC curve needs rows of at least two classes")
    areas = {k: area(*curve) for k, curve in curves.items()}
    shown = sorted(sorted(areas, key=areas.__getitem__)[:_MOST_CURVES])
    labels = [f"{style.short(scores.classes[k])} ({areas[k]:.3f})" for k in shown]
    ax = style.canvas(ax, 5.2 + style.legend_width(labels))
    ax.plot([0, 1], [0, 1], **style.GUIDE)
    lines = [
        ax.plot(*curves[k], color=style.colour(i), linestyle=style.dash(i))[0]
        for i, k in enumerate(shown)
    ]
    style.legend(ax, lines, labels, beside=True)
    worst = f", the {len(shown)} worst classes" if len(shown) < len(curves) else ""
    title = f"ROC (AUC {scores.auc:.3f}){worst}"
    return style.describe(ax, title, "false positive rate", "true positive rate")


def calibration(scores: Scores, *, bins: int = 10, ax: Axes | None = None) -> Axes:
    """How often the positive class occurs against its predicted probability, in bins of equal
    weight. With more than two classes, it is each row's most probable class."""
    _require_scores(scores)
    outcomes, binary = scores.outcomes, len(scores.classes) == 2
    P, weight = np.exp(outcomes.log_probabilities()), outcomes.weight
    p, hit = (P[1], outcomes.truth == 1) if binary else (P.max(0), outcomes.truth == P.argmax(0))
    edges = np.quantile(p, np.arange(1, bins) / bins, weights=weight, method="inverted_cdf")
    members = np.unique(edges.searchsorted(p), return_inverse=True)[1]
    predicted, observed, total = (np.bincount(members, weight * v) for v in (p, hit, 1))
    ax = style.canvas(ax, 5.6)
    lines = ax.plot(predicted / total, observed / total, "o-", color=style.colour(0))
    lines += ax.plot([0, 1], [0, 1], **style.GUIDE)
    style.legend(ax, lines, ["model", "perfect calibration"])
    subject = style.short(scores.classes[1]) if binary else "the most probable class"
    title = f"Calibration (Brier score {scores.brier:.3f})"
    return style.describe(ax, title, f"predicted probability of {subject}", "observed frequency")
