"""The plots that --plots saves."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from jaxlr.cli.messages import tell
from jaxlr.extras import require
from jaxlr.fitting.atomic import replacing
from jaxlr.fitting.evaluation import Scores
from jaxlr.fitting.result import Fit

_OF_SCORES = ("confusion", "calibration", "roc")
_OF_FIT = ("coefficients", "cost_curve")
_OF_SEARCH = ("cv_curve", "penalty_path")


def existing(folder: str | None) -> list[Path]:
    """The files that plots may replace. It also checks, before any work, that they can be drawn."""
    if folder is None:
        return []
    require("matplotlib", "--plots", "plot").use("agg")
    if Path(folder).is_file():
        raise ValueError(f"--plots takes a folder, but {folder} is a file")
    paths = (Path(folder, f"{name}.png") for name in (*_OF_SCORES, *_OF_FIT, *_OF_SEARCH))
    return [path for path in paths if path.exists()]


@contextmanager
def saving(folder: str | None, scores: Scores, fit: Fit | None = None) -> Iterator[None]:
    """Draws every plot that applies. They replace earlier ones only if the block succeeds."""
    if folder is None:
        yield
        return
    from matplotlib import pyplot

    from jaxlr import plot

    subjects: dict[str, Scores | Fit] = dict.fromkeys(_OF_SCORES, scores)
    if np.isnan(scores.auc):
        del subjects["roc"]
    if fit:
        subjects |= dict.fromkeys(_OF_FIT + (_OF_SEARCH if fit.cv else ()), fit)
    Path(folder).mkdir(parents=True, exist_ok=True)
    with ExitStack() as drafts:
        with warnings.catch_warnings(record=True, action="always") as caught:
            for name, subject in subjects.items():
                figure = getattr(plot, name)(subject).figure
                figure.savefig(
                    drafts.enter_context(replacing(Path(folder, f"{name}.png"))), dpi=150
                )
                pyplot.close(figure)
        yield
    if caught:  # A font that lacks a script warns once for every letter.
        tell(f"warning: {caught[0].message}")
    tell(f"saved {len(subjects)} plots in {folder}")
