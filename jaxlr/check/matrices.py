"""A case in matrix form, and its gradient in plain NumPy: the cheap, wide reference.

A gradient here is stacked like Θ = [coef; intercept]: (d + 1,) for sigmoid, (d + 1, K) for softmax.
"""

from typing import NamedTuple

import numpy as np
from jax.typing import DTypeLike

from jaxlr.check.case import Case
from jaxlr.model.params import Array, Params


class Matrices(NamedTuple):
    """The gradient is Aᵀ (weight · (P − Y)) + l2 · Θ, with P = softmax(A Θ + offset).

    Sigmoid counts as two classes with the logits [0, z]. Rows of weight 0 are blank.
    """

    A: Array  # (n, d + 1): X, then a column of ones
    theta: Array  # (d + 1, K)
    Y: Array  # (n, K)
    weight: Array  # (n, 1), after the reduction
    offset: Array  # (n, K)
    l2: Array  # (d + 1, 1), with 0 for the intercept
    is_softmax: bool

    def own_classes(self, values: Array) -> Array:
        """Drops the class that stands in for a sigmoid's fixed logit of 0."""
        return values if self.is_softmax else values[:, 1]


def stack(params: Params) -> Array:
    """[coef; intercept] as one array."""
    return np.concatenate([params.coef, np.asarray(params.intercept)[None]])


def unstack(theta: Array) -> Params:
    """The inverse of `stack`."""
    return Params(theta[:-1], theta[-1, ...])


def matrices(case: Case, dtype: DTypeLike = np.float64) -> Matrices:
    """The case in matrix form, widened to `dtype`."""
    (n, d), options = case.X.shape, case.options
    theta, y, weight = (v.astype(dtype) for v in (stack(case.params), case.y, case.weights))
    offset = options.get("offset", np.zeros((n, *theta.shape[1:]))).astype(dtype)
    if case.is_softmax:
        Y = y if y.ndim == 2 else (y[:, None] == np.arange(theta.shape[1])).astype(dtype)
    else:
        Y = np.column_stack([1 - y, y])
        theta, offset = (np.column_stack([np.zeros_like(v), v]) for v in (theta, offset))
    A, l2 = np.ones((n, d + 1), dtype), np.zeros(d + 1, dtype)
    A[:, :d], l2[:d] = case.X, options.get("l2", 0)
    A[weight == 0] = Y[weight == 0] = offset[weight == 0] = 0
    share = weight if options.get("reduction") == "sum" else weight / weight.sum()
    return Matrices(A, theta, Y, share[:, None], offset, l2[:, None], case.is_softmax)


def logits(m: Matrices) -> Array:
    """A Θ + offset. The intercept may be infinite, so it stays out of the product."""
    return m.A[:, :-1] @ m.theta[:-1] + m.theta[-1] + m.offset


def probabilities(m: Matrices) -> Array:
    Z = logits(m)
    top = Z.max(1, keepdims=True)
    odds = np.exp(np.subtract(Z, top, out=np.zeros_like(Z), where=top != Z))
    return odds / odds.sum(1, keepdims=True)


def _others(values: Array) -> Array:
    """For each class, the sum over the other classes: those before it plus those after it."""
    total = np.zeros_like(values)
    total[:, 1:] += values[:, :-1].cumsum(1)
    total[:, :-1] += values[:, :0:-1].cumsum(1)[:, ::-1]
    return total


def penalty_gradient(m: Matrices) -> Array:
    return m.own_classes(m.l2 * np.where(m.l2 == 0, 0, m.theta))


def gradient(m: Matrices) -> Array:
    """The gradient, with residuals that keep their relative accuracy in the tails."""
    P = probabilities(m)
    residual = P * _others(m.Y) - m.Y * _others(P)
    return m.own_classes(m.A.T @ (m.weight * residual)) + penalty_gradient(m)
