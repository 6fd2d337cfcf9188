"""Plots of the rows themselves."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from jaxlr.data.arrays import as_numbers, is_pandas
from jaxlr.data.factors import in_order, items
from jaxlr.data.features import read_features
from jaxlr.data.frames import as_pandas, common_index
from jaxlr.data.labels import as_classes, class_indices, read_labels
from jaxlr.fitting.prediction import predict
from jaxlr.fitting.result import Fit
from jaxlr.plot import style

_GRID = 300
_HATCHES = ("", "///", "...", "xxx")


def _classes_of(y: Any, n_rows: int) -> list[Any]:
    labels = read_labels(y, n_rows)
    present = [value for value, count in labels.totals(None).items() if count and value is not None]
    return present if labels.declared else in_order(present)


def _indices(y: Any, n_rows: int, classes: list[Any]) -> np.ndarray:
    return class_indices(read_labels(y, n_rows), as_classes(classes))


def violins(X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """The distribution of each numeric feature, side by side for each class.

    Args:
        X, y: The rows and their labels.
        ax: Where to draw. By default, a new figure.

    Returns:
        The Axes.

    >>> import jaxlr
    >>> violins(*jaxlr.data.iris()).get_title()
    'Features by class'
    """
    common_index(X=X, y=y)
    features = read_features(X)
    names = [name for name in features.names if name not in features.factors]
    classes = _classes_of(y, features.n_rows)
    truth, width = _indices(y, features.n_rows, classes), 0.85 / len(classes)
    labels, handles = list(map(style.short, classes)), []
    inches = np.clip(0.35 * len(names) * len(classes), 5.5, 24) + style.legend_width(labels)
    ax = style.canvas(ax, inches, 4.4 + 0.05 * max(len(style.short(name)) for name in names))
    for k in range(len(classes)):
        look: Any = {"facecolor": style.colour(k), "hatch": _HATCHES[k // len(style.COLOURS) % 4]}
        handles.append(Patch(alpha=0.7, **look))
        for j, values in enumerate(np.asarray(features.numeric, float)[truth == k].T):
            position = j + (k - (len(classes) - 1) / 2) * width
            _violin(ax, values[np.isfinite(values)], position, width, look)
    style.name_ticks(ax.xaxis, names)
    style.legend(ax, handles, labels, beside=True)
    return style.describe(ax, "Features by class", "feature", "value")


def _violin(ax: Axes, values: np.ndarray, position: float, width: float, look: dict) -> None:
    if not len(values):
        return
    if np.ptp(values) > 0:
        parts: Any = ax.violinplot(values, [position], widths=width, showextrema=False)
        parts["bodies"][0].set(alpha=0.7, **look)
    ax.hlines(np.median(values), position - width / 4, position + width / 4, color="black")


def decision_regions(
    predictor: Any, X: Any, y: Any, *, test: tuple[Any, Any] | None = None, ax: Axes | None = None
) -> Axes:
    """The predicted class over the plane of two features, under the rows of X.

    Args:
        predictor: A `Fit`, anything with a `predict` method, or a function from rows to labels.
        X, y: Rows with two features, and their labels.
        test: `(X_test, y_test)`, which are drawn too, and ringed.
        ax: Where to draw. By default, a new figure.

    Returns:
        The Axes.

    >>> X, y = [[-1, 0], [1, 1]], [False, True]
    >>> decision_regions(lambda rows: rows[:, 0] > 0, X, y).get_title()
    'Decision regions'
    """
    sets = [(X, y), *([test] if test else [])]
    for rows, values in sets:
        common_index(X=rows, y=values)
    X, sets = as_pandas(X), [(as_pandas(rows), values) for rows, values in sets]
    if is_pandas(X, "DataFrame"):
        sets = [(rows[X.columns] if is_pandas(rows, "DataFrame") else rows, v) for rows, v in sets]
    parts = [as_numbers("X", rows) for rows, _ in sets]
    if any(part.shape[1:] != (2,) for part in parts):
        raise ValueError(f"X has shape {parts[0].shape}, but decision regions need two features")
    points = np.concatenate(parts)
    across, up = np.meshgrid(*map(_span, points.T))
    grid = np.column_stack([across.ravel(), up.ravel()])
    predicted = _predict(
        predictor, type(X)(grid, columns=X.columns) if hasattr(X, "iloc") else grid
    )
    labelled = [(v, len(part)) for (_, v), part in zip(sets, parts, strict=True)]
    known = items(predictor.classes) if isinstance(predictor, Fit) else []
    found = (c for v, n in [*labelled, (predicted, len(grid))] for c in _classes_of(v, n))
    classes = list(dict.fromkeys([*known, *found]))
    truth = np.concatenate([_indices(v, n, classes) for v, n in labelled])
    regions = _indices(predicted, len(grid), classes).reshape(across.shape)

    handles, labels = [], list(map(style.short, classes))
    ax = style.canvas(ax, 5.6 + style.legend_width(labels))
    for k in range(len(classes)):
        ax.contourf(across, up, regions == k, [0.5, 1.5], colors=style.colour(k), alpha=0.2)
        look: Any = {"color": style.colour(k), "marker": style.marker(k), "edgecolors": "white"}
        handles.append(ax.scatter(*points[truth == k].T, linewidths=0.5, zorder=2, **look))
    if test:
        handles.append(
            ax.scatter(*parts[1].T, sizes=[130], facecolors="none", edgecolors="black", zorder=3)
        )
        labels.append("test row")
    style.legend(ax, handles, labels)
    return style.describe(ax, "Decision regions", *map(style.short, read_features(X).names))


def _span(values: np.ndarray) -> np.ndarray:
    low, high = np.nanmin(values), np.nanmax(values)
    margin = 0.1 * (high - low) or 1
    return np.linspace(low - margin, high + margin, _GRID)


def _predict(predictor: Any, grid: Any) -> Any:
    if isinstance(predictor, Fit):
        return predict(predictor, grid)
    return getattr(predictor, "predict", predictor)(grid)
