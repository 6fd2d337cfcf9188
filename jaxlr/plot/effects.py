"""Plots of what a model says: odds ratios, and the risk along one column."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogFormatter

from jaxlr.data.encoding import layout_of
from jaxlr.data.features import read_features
from jaxlr.errors import listing
from jaxlr.fitting.prediction import predict_proba
from jaxlr.fitting.result import Fit
from jaxlr.plot import style
from jaxlr.statistics.report import Summary

_POINTS = 100
_WIDEST = 1e6  # An interval that reaches further from 1 runs off the axis.


def forest(report: Summary, *, most: int = 40, ax: Axes | None = None) -> Axes:
    """A forest plot: each term's odds ratio with its interval, on a logarithmic axis.

    Args:
        report: What `jaxlr.summary` returns.
        most: How many terms to show. Beyond that, those with the smallest p are kept.
        ax: Where to draw. By default, a new figure.

    Returns:
        The Axes.

    >>> import jaxlr
    >>> X, y = [[0], [0], [0], [0], [1], [1], [1], [1]], [1, 0, 0, 0, 1, 1, 1, 0]
    >>> forest(jaxlr.summary(jaxlr.train(X, y), X, y)).get_xlabel()
    'odds ratio, with its 95% interval'
    """
    if not isinstance(report, Summary):
        raise TypeError(f"this plot takes jaxlr.summary(fit, X, y), not {type(report).__name__}")
    intercept = report.estimate.fit.schema.intercept_name
    table = report.table[report.table.index.get_level_values("term") != intercept]
    if not len(table):
        raise ValueError("this fit has no coefficients but its intercept")
    cut = f",\nthe {most} smallest p of {len(table):,}" * (len(table) > most)
    table = table.iloc[np.sort(np.argsort(table["p"].to_numpy(), kind="stable")[:most])]
    keys = table.index if table.index.nlevels > 1 else zip(table.index)
    labels = [": ".join(style.short(part, 24) for part in key) for key in keys]
    columns = ["odds_ratio", "odds_ratio_low", "odds_ratio_high"]
    ratio, low, high = np.clip(table[columns].to_numpy(float).T, 1 / _WIDEST**2, _WIDEST**2)

    rows = np.arange(len(table))
    ax = style.canvas(ax, 6.4 + 0.07 * max(map(len, labels)), 1.8 + 0.28 * len(rows))
    ax.set_xscale("log")
    ax.plot(ratio, rows, "s", color=style.colour(0), markersize=5)
    ax.hlines(rows, low, high, color=style.colour(0))
    ax.axvline(1, **style.GUIDE)
    ax.set_xlim(*np.clip(ax.get_xlim(), 1 / _WIDEST, _WIDEST))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(_PlainLogs(minor_thresholds=(1.5, 0.4)))
    ax.set_ylim(len(rows) - 0.5, -0.5)
    ax.set_yticks(rows, labels, parse_math=False)
    texts = [
        note or "{:.3g} ({:.3g} to {:.3g})".format(*numbers)
        for *numbers, note in table[[*columns, "note"]].to_numpy()
    ]
    beside = ax.secondary_yaxis("right")
    beside.set_yticks(rows, texts, fontsize="small")
    beside.tick_params(length=0)
    first, second, *more = (style.short(name, 20) for name in report.estimate.fit.classes)
    title = f"Odds ratios: {'each class' if more else second} against {first}{cut}"
    return style.describe(
        ax, title, f"odds ratio, with its {100 * report.level:g}% interval", "term"
    )


class _PlainLogs(LogFormatter):
    """Labels the ticks that Matplotlib would, but as 0.5 and not as 5e−01."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return super().__call__(x, pos) and f"{x:g}"


def risk(
    model: Summary | Fit,
    X: Any,
    column: str,
    *,
    at: Mapping[str, Any] | None = None,
    offset: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The predicted probability as one column changes, and the others stay at typical values.

    Args:
        model: A `Summary`, which gives the curve a confidence band, or a `Fit`.
        X: Rows that give the column's range and the other columns' medians. A categorical column
            stays at the level that was commonest in training.
        column: The column to vary. One with levels, or with only two values, gets a point for each.
        at: Other values to hold columns at, such as `{"smoke": 1}`.
        offset: One row's offset, for a model that was trained with one.
        ax: Where to draw. By default, a new figure.

    Returns:
        The Axes, with a curve for the positive one of two classes, or else for each class.

    >>> import jaxlr
    >>> X, y = [[0], [0], [0], [0], [1], [1], [1], [1]], [1, 0, 0, 0, 1, 1, 1, 0]
    >>> curve = risk(jaxlr.summary(jaxlr.train(X, y), X, y), X, "x0").lines[0]
    >>> curve.get_ydata()[[0, -1]].round(2)
    array([0.25, 0.75])
    """
    if not isinstance(model, Summary | Fit):
        raise TypeError(f"this plot takes a Summary or a Fit, not {type(model).__name__}")
    fit = model if isinstance(model, Fit) else model.estimate.fit
    rows = _along(fit, X, column, at or {})
    is_level = column in fit.schema.inputs.categories or len(rows) < _POINTS
    offset = None if offset is None else np.repeat([offset], len(rows), axis=0)
    shown = [1] if len(fit.classes) == 2 else range(len(fit.classes))
    curves: list[Any]
    if isinstance(model, Fit):
        curves = [[p] for p in predict_proba(fit, rows, offset=offset).T[shown]]
    else:
        table = model.predict(rows, offset=offset)[["probability", "ci_low", "ci_high"]]
        curves = list(table.to_numpy().reshape(len(shown), len(rows), 3).transpose(0, 2, 1))

    labels, lines = [style.short(fit.classes[k]) for k in shown], []
    ax = style.canvas(ax, 6 + style.legend_width(labels) * (len(shown) > 1), 4.4)
    x = np.arange(len(rows)) if is_level else rows[column].to_numpy()
    for k, (p, *band) in enumerate(curves):
        look: Any = {"marker": style.marker(k), "ls": ""} if is_level else {"ls": style.dash(k)}
        beside = x + (k - (len(shown) - 1) / 2) * 0.3 / len(shown) * is_level
        lines += ax.plot(beside, p, color=style.colour(k), **look)
        if band and is_level:
            ax.vlines(beside, *band, color=style.colour(k))
        elif band:
            ax.fill_between(x, *band, color=style.colour(k), alpha=0.2, linewidth=0)
    if is_level:
        style.name_ticks(ax.xaxis, map(_spelled, rows[column]))
        ax.set_xlim(-0.5, len(rows) - 0.5)
    if len(shown) > 1:
        style.legend(ax, lines, labels, beside=True)
    ax.set_ylim(bottom=0)
    title = "Predicted risk"
    title += "" if isinstance(model, Fit) else f", with its {100 * model.level:g}% interval"
    if held := [f"{style.short(n, 16)} = {_spelled(rows[n][0])}" for n in rows if n != column]:
        title += "\nat " + ", ".join(held[:3]) + ", …" * (len(held) > 3)
    height = f"probability of {labels[0]}" if len(shown) == 1 else "probability"
    style.describe(ax, title, style.short(column), height).title.set_fontsize("medium")
    return ax


def _along(fit: Fit, X: Any, column: str, at: Mapping[str, Any]) -> pd.DataFrame:
    """Rows that differ in `column` alone."""
    inputs = fit.schema.inputs
    if unknown := [name for name in (column, *at) if name not in inputs.names]:
        raise ValueError(
            f"the model has no column {listing(unknown)}, only {listing(inputs.names)}"
        )
    numbers = read_features(X, layout_of(fit.schema)).numeric
    numbers = np.asarray(numbers.toarray() if hasattr(numbers, "toarray") else numbers, float)
    values = dict(zip(inputs.numeric, np.nanmedian(numbers, axis=0), strict=True))
    values |= {name: v[shares.argmax()] for name, (v, shares) in inputs.categories.items()}
    if column in inputs.categories:
        along: Any = inputs.categories[column].values
    else:
        seen = numbers[:, inputs.numeric.index(column)]
        along = np.unique(seen[~np.isnan(seen)])
        along = np.linspace(along[0], along[-1], _POINTS) if len(along) > 2 else along
    held = {name: [value] * len(along) for name, value in {**values, **at}.items()}
    return pd.DataFrame(held | {column: list(along)})[list(inputs.names)]


def _spelled(value: Any) -> str:
    if pd.isna(value):
        return "<missing>"
    return f"{value:.4g}" if isinstance(value, float) else style.short(value, 16)
