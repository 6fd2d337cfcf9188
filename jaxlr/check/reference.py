"""The third witness: loss, gradient and Hessian in mpmath, sharing no code with the JAX path.

These are the textbook's formulas. They cancel freely, and 400 digits leave enough for every value
that float64 can hold. Each function takes the arguments of `jaxlr.loss`, reads them as the exact
numbers that they store, and rounds once, to float64.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import mpmath
import numpy as np
from numpy.typing import ArrayLike

from jaxlr.model.params import Params

_mp = mpmath.MPContext()  # A context of our own leaves the caller's precision alone.
_mp.dps = 400


class _Row(NamedTuple):
    """One row with two or more classes. Its weight includes the reduction."""

    weight: Any
    a: np.ndarray  # the features, then a 1
    Y: np.ndarray
    P: np.ndarray


def _exact(values: Any) -> np.ndarray:
    return np.asarray(np.frompyfunc(_mp.mpf, 1, 1)(np.asarray(values, float)), object)


def _rows(
    params: Params,
    X: ArrayLike,
    y: ArrayLike,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    reduction: str = "mean",
) -> Iterator[_Row]:
    (coef, intercept), X, y = map(_exact, params), np.asarray(X), np.asarray(y)
    weights = _exact(np.ones(len(X)) if sample_weight is None else sample_weight)
    total = {"mean": weights.sum(), "sum": 1}[reduction]
    offset = np.zeros(len(X)) if offset is None else np.asarray(offset)
    for i in np.flatnonzero(weights):
        x = _exact(X[i])
        z, Y = x @ coef + intercept + _exact(offset[i]), _exact(y[i])
        if coef.ndim == 1:
            z, Y = np.array([_mp.zero, z]), np.array([1 - Y, Y.item()])
        elif y.ndim == 1:
            Y = _exact(np.arange(len(z)) == y[i])
        odds = np.array([_mp.one if logit == max(z) else _mp.exp(logit - max(z)) for logit in z])
        yield _Row(weights[i] / total, np.append(x, _mp.one), Y, odds / odds.sum())


def _penalty_weights(params: Params, l2: ArrayLike) -> np.ndarray:
    """l2 for each entry of `coef`."""
    return _exact(np.broadcast_to(l2, np.shape(params[0])[::-1]).T)


def loss(
    params: Params, X: ArrayLike, y: ArrayLike, *, l2: ArrayLike = 0.0, **options: Any
) -> float:
    """−Σ weight · Y log P + l2/2 ‖coef‖², as a float, from the arguments of `jaxlr.loss`.

    >>> loss(Params([1.0], 0.0), [[100.0]], [1])
    3.720075976020836e-44
    """
    terms = [
        -row.weight * target * _mp.log(p)
        for row in _rows(params, X, y, **options)
        for target, p in zip(row.Y, row.P, strict=True)
        if target
    ]
    return float(sum(terms) + (_penalty_weights(params, l2) * _exact(params[0]) ** 2).sum() / 2)


def gradient(
    params: Params, X: ArrayLike, y: ArrayLike, *, l2: ArrayLike = 0.0, **options: Any
) -> Params:
    """Σ weight · a ⊗ (ΣY · P − Y) + l2 · coef, as `Params`, from the arguments of `jaxlr.loss`.

    >>> gradient(Params([0.0], 0.0), [[3.0]], [1]).coef
    array([-1.5])
    """
    total: Any = sum(
        np.outer(row.a, (row.P * row.Y.sum() - row.Y) * row.weight)
        for row in _rows(params, X, y, **options)
    )
    total = total if np.ndim(params[0]) == 2 else total[:, 1]
    total[:-1] += _penalty_weights(params, l2) * _exact(params[0])
    return Params(total[:-1].astype(float), np.asarray(total[-1], float))


def hessian(
    params: Params, X: ArrayLike, y: ArrayLike, *, l2: ArrayLike = 0.0, **options: Any
) -> np.ndarray:
    """Σ weight · ΣY · a aᵀ ⊗ (diag P − P Pᵀ) + l2, from the arguments of `jaxlr.loss`.

    The result is laid out like that of `jaxlr.manual_hessian`.

    >>> hessian(Params([0.0], 0.0), [[2.0]], [1]).tolist()
    [[1.0, 0.5], [0.5, 0.25]]
    """
    total: Any = sum(
        np.multiply.outer(
            np.outer(row.a, row.a * (row.weight * row.Y.sum())),
            np.diag(row.P) - np.outer(row.P, row.P),
        )
        for row in _rows(params, X, y, **options)
    )
    total = total.transpose(0, 2, 1, 3) if np.ndim(params[0]) == 2 else total[:, :, 1, 1]
    for index, weight in np.ndenumerate(_penalty_weights(params, l2)):
        total[index + index] += weight
    return total.astype(float)
