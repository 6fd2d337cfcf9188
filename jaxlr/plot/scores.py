"""Plots of the `Scores` that `evaluate` returns."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxlr.fitting.curves import Ranking
from jaxlr.fitting.evaluation import Scores
from jaxlr.plot import style

_MAX_WRITTEN = 30  # Classes beyond which cells are too small to hold a count.
_MAX_CURVES = 28  # Each has a colour and dash of its own.


def _require_scores(scores: Any) -> None:
    if not isinstance(scores, Scores):
        raise TypeError(f"this plot takes jaxlr.evaluate(fit, X, y), not {type(scores).__name__}")


def confusion(scores: Scores, *, ax: Axes | None = None) -> Axes:
    """The confusion matrix, shaded by each cell's share of its true class.

    Args:
        scores: What `jaxlr.evaluate` returns.
        ax: Where to draw. By default, a new figure.

    Returns:
        The Axes.

    >>> import jaxlr
    >>> X, y = jaxlr.data.iris()
    >>> scores = jaxlr.evaluate(jaxlr.train(X, y, l2=0.01), X, y)
    >>> confusion(scores).get_ylabel()
    'true class'
    """
    _require_scores(scores)
    counts, K = scores.confusion, len(scores.classes)
    names = 0.07 * max(len(style.short(name)) for name in scores.classes)
    side = min(3.6 + 0.24 * K, 12) + names
    ax = style.canvas(ax, side + 1.2, side)
    totals = counts.sum(1, keepdims=True)
    shares = counts / np.where(totals > 0, totals, 1)
    image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="share of the true class")
    if K <= _MAX_WRITTEN:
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
    """The ROC curve of the positive class, or of each class against the rest.

    Args:
        scores: What `jaxlr.evaluate` returns.
        ax: Where to draw. By default, a new figure.

    Returns:
        The Axes.

    >>> import jaxlr
    >>> X, y = jaxlr.data.iris()
    >>> scores = jaxlr.evaluate(jaxlr.train(X, y, l2=0.01), X, y)
    >>> roc(scores).get_xlabel()
    'false positive rate'
    """
    ax, worst = _curves(scores, Ranking.roc, Ranking.auc, ax, diagonal=True)
    title = f"ROC (AUC {scores.auc:.3f}){worst}"
    return style.describe(ax, title, "false positive rate", "true positive rate")


def precision_recall(scores: Scores, *, ax: Axes | None = None) -> Axes:
    """Precision against recall, for the positive class or each class against the rest. The legend
    gives the average precision, and with two classes a dashed line marks that of guessing.

    Args:
        scores: What `jaxlr.evaluate` returns.
        ax: Where to draw. By default, a new figure.

    Returns:
        The Axes.

    >>> import jaxlr
    >>> X, y = jaxlr.data.iris()
    >>> scores = jaxlr.evaluate(jaxlr.train(X, y, l2=0.01), X, y)
    >>> precision_recall(scores).get_xlabel()
    'recall'
    """
    ax, worst = _curves(scores, Ranking.precision_recall, Ranking.average_precision, ax)
    if len(scores.classes) == 2:
        ax.axhline(scores.confusion[1].sum() / scores.confusion.sum(), **style.GUIDE)
    ax.set_ylim(-0.03, 1.03)
    return style.describe(ax, f"Precision and recall{worst}", "recall", "precision")


def _curves(
    scores: Scores,
    curve: Callable[[Ranking], tuple[np.ndarray, np.ndarray]],
    area: Callable[[Ranking], float],
    ax: Axes | None,
    diagonal: bool = False,
) -> tuple[Axes, str]:
    """Draws each class's curve, and gives a title's words for any that did not fit."""
    _require_scores(scores)
    if not (rankings := scores.outcomes.rankings()):
        raise ValueError("this curve needs rows of at least two classes")
    areas = {k: area(ranking) for k, ranking in rankings.items()}
    shown = sorted(sorted(areas, key=areas.__getitem__)[:_MAX_CURVES])
    labels = [f"{style.short(scores.classes[k])} ({areas[k]:.3f})" for k in shown]
    ax = style.canvas(ax, 5.2 + style.legend_width(labels))
    if diagonal:
        ax.plot([0, 1], [0, 1], **style.GUIDE)
    # Between two thresholds the ROC curve is straight, and precision is not.
    join = "default" if diagonal else "steps-pre"
    lines = [
        ax.plot(*curve(rankings[k]), color=style.colour(i), ls=style.dash(i), drawstyle=join)[0]
        for i, k in enumerate(shown)
    ]
    style.legend(ax, lines, labels, beside=True)
    return ax, f", the {len(shown)} worst classes" * (len(shown) < len(rankings))


def calibration(scores: Scores, *, bins: int = 10, ax: Axes | None = None) -> Axes:
    """How often the positive class occurs against its predicted probability, in bins of equal
    weight. With more than two classes, it is each row's most probable class.

    Args:
        scores: What `jaxlr.evaluate` returns.
        bins: How many points to draw.
        ax: Where to draw. By default, a new figure.

    Returns:
        The Axes.

    >>> import jaxlr
    >>> X, y = jaxlr.data.iris()
    >>> scores = jaxlr.evaluate(jaxlr.train(X, y, l2=0.01), X, y)
    >>> len(calibration(scores, bins=5).lines[0].get_xdata())
    5
    """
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
