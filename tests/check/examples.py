"""Gradient functions as users write them, in plain NumPy, and cases to try them on."""

import numpy as np
from scipy.special import expit, softmax

from jaxlr.check.regimes import generate


def plain(params, X, y, *, sample_weight=None, offset=0, l2=0.0, reduction="mean"):
    """Xᵀ(P − Y) as a textbook has it."""
    coef, intercept = params
    z = X @ coef + intercept + offset
    Y = (y[:, None] == np.arange(z.shape[1]) if z.ndim > y.ndim else y).astype(z.dtype)
    weight = np.ones(len(X), X.dtype) if sample_weight is None else sample_weight
    weight = weight / weight.sum() if reduction == "mean" else weight
    residual = (((expit(z) if z.ndim == 1 else softmax(z, 1)) - Y).T * weight).T
    return X.T @ residual + (l2 * coef.T).T, residual.sum(0)


def textbook(W, A, Y):
    return A.T @ ((softmax(A @ W, 1) if W.size > len(W) else expit(A @ W)) - Y) / len(A)


def example(regime="ordinary", model="softmax", dtype="float64", severity=0.5, **options):
    return generate(regime, model, dtype, np.random.default_rng(0), severity, **options)
