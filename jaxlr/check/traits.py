"""Recognises the hard regimes in a user's own input."""

import numpy as np

from jaxlr.check.comparison import Comparison
from jaxlr.check.matrices import logits


def regime_of(c: Comparison) -> str:
    """The names of the regimes that the case falls in, or "ordinary"."""
    m = c.matrices
    present = m.weight[:, 0] > 0
    Z, X, labels = logits(m)[present], c.case.X[present], m.Y[present].argmax(1)
    sizes, spans, top = abs(X).max(0), np.ptp(X, 0), np.sort(Z)[:, -2:]
    tied, sample = top[:, 0] == top[:, 1], X[:1000]
    traits = {
        "zero weights": not m.theta.any(),
        "ties": m.theta.any() and tied.any(),
        "scaled columns": ((sizes > 1e3) | ((sizes > 0) & (sizes < 1e-3))).any(),
        "shifted columns": ((spans > 0) & (sizes > 20 * spans)).any(),
        "large logits": (np.isfinite(Z) & (abs(Z) > 15)).any(),
        "separable": len(X) > 1 and (~tied & (Z.argmax(1) == labels)).all(),
        "optimum": (abs(c.expected) < 1e-4 * c.scale).all(),
        "duplicate rows": len({row.tobytes() for row in sample}) <= len(sample) / 2,
        "one row": len(X) == 1,
        "many classes": Z.shape[1] >= 20,
        "infinite logit": np.isinf(Z).any(),
    }
    return ", ".join(name for name, holds in traits.items() if holds) or "ordinary"
