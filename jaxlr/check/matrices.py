"""A case in matrix form, and its gradient in plain NumPy.

A gradient here is stacked like Θ = [coef; intercept]: (d + 1,) for sigmoid, (d + 1, K) for softmax.
A gradient in the logits has their shape.
"""

from typing import NamedTuple

import numpy as np
from jax.typing import DTypeLike

from jaxlr.check import losses
from jaxlr.check.case import Case
from jaxlr.model.params import Params


class Matrices(NamedTuple):
    """The gradient is Aᵀ (weight · R) + l2 · Θ, with R the residuals at the logits A Θ + offset.

    Sigmoid counts as two classes with the logits [0, z]. Rows of weight 0 are blank. A case in the
    logits has them as its offset, and no features.
    """

    A: np.ndarray  # (n, d + 1): X, then a column of ones
    theta: np.ndarray  # (d + 1, K)
    Y: np.ndarray  # (n, K)
    weight: np.ndarray  # (n, 1), after the reduction
    offset: np.ndarray  # (n, K)
    l2: np.ndarray  # (d + 1, 1), with 0 for the intercept
    is_softmax: bool
    in_logits: bool
    loss: losses.Loss | None  # None for the cross-entropy, whose residuals are P − Y.

    def own_classes(self, values: np.ndarray) -> np.ndarray:
        """Drops the class that stands in for a sigmoid's fixed logit of 0."""
        return values if self.is_softmax else values[:, 1]


def stack(params: Params) -> np.ndarray:
    """[coef; intercept] as one array."""
    return np.concatenate([params.coef, np.asarray(params.intercept)[None]])


def unstack(theta: np.ndarray) -> Params:
    """The inverse of `stack`."""
    return Params(theta[:-1], theta[-1, ...])


def matrices(case: Case, dtype: DTypeLike = np.float64) -> Matrices:
    """The case in matrix form, widened to `dtype`."""
    n, options, classes = len(case.X), case.options, case.variable.shape[1:]
    if case.params is None:
        X, theta, offset = np.empty((n, 0)), np.zeros((1, *classes)), case.X
    else:
        X, offset = case.X, options.get("offset", np.zeros((n, *classes)))
        theta = stack(Params(*(np.asarray(part, float) for part in case.params)))
    theta, y, weight, offset = (v.astype(dtype) for v in (theta, case.y, case.weights, offset))
    blank, labels = weight == 0, case.y.copy()
    if case.is_softmax:
        Y = y if y.ndim == 2 else (y[:, None] == np.arange(theta.shape[1])).astype(dtype)
    else:
        Y = np.column_stack([1 - y, y])
        theta, offset = (np.column_stack([np.zeros_like(v), v]) for v in (theta, offset))
    A, l2 = np.ones((n, len(theta)), dtype), np.zeros((len(theta), 1), dtype)
    A[:, :-1], l2[:-1, 0] = X, options.get("l2", 0)
    A[blank] = Y[blank] = offset[blank] = labels[blank] = 0
    share = weight[:, None] / (1 if options.get("reduction") == "sum" else weight.sum())
    loss = losses.traced_loss(options["loss"], (n, *classes), labels) if "loss" in options else None
    return Matrices(A, theta, Y, share, offset, l2, case.is_softmax, case.params is None, loss)


def logits(m: Matrices) -> np.ndarray:
    """A Θ + offset. The intercept may be infinite, so it stays out of the product."""
    return m.A[:, :-1] @ m.theta[:-1] + m.theta[-1] + m.offset


def probabilities(m: Matrices) -> np.ndarray:
    Z = logits(m)
    top = Z.max(1, keepdims=True)
    odds = np.exp(np.subtract(Z, top, out=np.zeros_like(Z), where=top != Z))
    return odds / odds.sum(1, keepdims=True)


def _others(values: np.ndarray) -> np.ndarray:
    """For each class, the sum over the other classes: those before it plus those after it."""
    total = np.zeros_like(values)
    total[:, 1:] += values[:, :-1].cumsum(1)
    total[:, :-1] += values[:, :0:-1].cumsum(1)[:, ::-1]
    return total


def residuals(m: Matrices) -> np.ndarray:
    """Each row's derivative in its own logits. P − Y keeps its relative accuracy in the tails."""
    if m.loss:
        return losses.residuals(m.loss, m.own_classes(logits(m)))
    P = probabilities(m)
    return m.own_classes(P * _others(m.Y) - m.Y * _others(P))


def over_rows(m: Matrices, R: np.ndarray) -> np.ndarray:
    """Aᵀ (weight · R), or only weight · R for a gradient in the logits."""
    weighted = (m.weight[:, 0] * R.T).T
    return weighted if m.in_logits else m.A.T @ weighted


def penalty_gradient(m: Matrices) -> np.ndarray:
    return m.own_classes(m.l2 * np.where(m.l2 == 0, 0, m.theta))


def gradient(m: Matrices) -> np.ndarray:
    return over_rows(m, residuals(m)) + penalty_gradient(m)
