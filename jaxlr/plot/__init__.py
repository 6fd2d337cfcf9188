"""Plots of data, training, scores and coefficients. Each takes `ax=` and returns its Axes."""

from jaxlr.extras import require

require("matplotlib", "plotting", "plot")

from jaxlr.plot.data import decision_regions, violins  # noqa: E402
from jaxlr.plot.effects import forest, risk  # noqa: E402
from jaxlr.plot.fits import coefficients, cost_curve, cv_curve, penalty_path  # noqa: E402
from jaxlr.plot.scores import calibration, confusion, precision_recall, roc  # noqa: E402

__all__ = [
    "calibration",
    "coefficients",
    "confusion",
    "cost_curve",
    "cv_curve",
    "decision_regions",
    "forest",
    "penalty_path",
    "precision_recall",
    "risk",
    "roc",
    "violins",
]
