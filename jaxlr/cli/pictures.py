"""The plots of --plots and --report."""

import io
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import jaxlr
from jaxlr.cli.messages import tell
from jaxlr.extras import require
from jaxlr.fitting.evaluation import Scores
from jaxlr.fitting.result import Fit

Drawing = tuple[str, Callable[[], Any]]  # A file's stem, and a function that gives the Axes.

_MAX_RISKS = 4


class Picture(NamedTuple):
    """A plot that has been drawn."""

    name: str
    title: str
    png: bytes


def check_outputs(args: Namespace) -> list[Path]:
    """Checks, before any work, that plots can be drawn, and gives the files they may replace."""
    if args.plots or getattr(args, "report", None):
        require("matplotlib", "--plots" if args.plots else "--report", "plot").use("agg")
    if args.plots and Path(args.plots).is_file():
        raise ValueError(f"--plots takes a folder, but {args.plots} is a file")
    return sorted(filter(Path.is_file, Path(args.plots).glob("*.png"))) if args.plots else []


def of_scores(scores: Scores) -> Iterator[Drawing]:
    """The plots of some scores."""
    curves = () if np.isnan(scores.auc) else ("roc", "precision_recall")
    for name in (*curves, "calibration", "confusion"):
        yield name, partial(getattr(jaxlr.plot, name), scores)


def of_model(fit: Fit, summary: Any, X: Any) -> Iterator[Drawing]:
    """The plots of a model. Given the rows X, they include the risk along its first numbers."""
    plot = jaxlr.plot
    if len(fit.contrasts()[0]) > fit.settings.intercept:
        if summary:
            yield "forest", partial(plot.forest, summary)
        yield "coefficients", partial(plot.coefficients, fit, standardized=fit.settings.standardize)
    columns = () if X is None else fit.schema.inputs.numeric[:_MAX_RISKS]
    for number, column in enumerate(columns, 1):
        yield f"risk_{number}", partial(plot.risk, summary or fit, X, column)
    for name in ("cv_curve", "penalty_path") if fit.cv else ():
        yield name, partial(getattr(plot, name), fit)
    yield "cost_curve", partial(plot.cost_curve, fit)


def draw(*drawings: Drawing) -> list[Picture]:
    """Each plot as a PNG."""
    from matplotlib import pyplot

    pictures = []
    with warnings.catch_warnings(record=True, action="always") as caught:
        for name, make in drawings:
            ax = make()
            ax.figure.savefig(png := io.BytesIO(), dpi=150)
            pyplot.close(ax.figure)
            pictures.append(Picture(name, ax.get_title(), png.getvalue()))
    if caught:  # A font that lacks a script warns once for every letter.
        tell(f"warning: {caught[0].message}")
    return pictures


def as_files(pictures: list[Picture], folder: str | None) -> dict[Path, bytes]:
    """The files that --plots asks for, in a folder that now exists."""
    if folder is None:
        return {}
    Path(folder).mkdir(parents=True, exist_ok=True)
    return {Path(folder, f"{picture.name}.png"): picture.png for picture in pictures}
