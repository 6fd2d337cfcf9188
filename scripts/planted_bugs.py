"""Mistakes that people make in a logistic-regression gradient, to plant in a right one.

`plant(bug, gradient)` returns a function with `jaxlr.loss`'s arguments. Where a bug does not bite,
the answer is the right function's own, bit for bit.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, softmax

from jaxlr import Params
from jaxlr.check import Case
from jaxlr.check.matrices import logits, matrices, probabilities, stack, unstack

Gradient = Callable[[Case], np.ndarray]  # Stacked as [coef; intercept].
Mistake = Callable[[Gradient, Case], np.ndarray]


class Bug(NamedTuple):
    """`needs` lists the loss options without which it cannot bite. `strict` marks a bug that only
    a strict check counts as one."""

    mistake: Mistake
    needs: tuple[str, ...] = ()
    strict: bool = False


def plant(bug: Bug, right: Callable[..., Any]) -> Callable[..., Params]:
    """`right` with the bug in it."""

    def stacked(case: Case) -> np.ndarray:
        answer = right(*case.astype(case.X.dtype).arguments, **case.options)
        return stack(Params(*map(np.asarray, answer)))

    def wrong(params, X, y, *, sample_weight=None, offset=None, l2=None, reduction=None):
        options = {
            "sample_weight": sample_weight,
            "offset": offset,
            "l2": l2,
            "reduction": reduction,
        }
        case = Case(params, X, y, {k: v for k, v in options.items() if v is not None})
        with np.errstate(all="ignore"):
            return unstack(bug.mistake(stacked, case).astype(X.dtype))

    return wrong


def times(factor: Callable[[Case], float]) -> Mistake:
    return lambda right, case: right(case) * factor(case)


def given(change: Callable[[Case], Case]) -> Mistake:
    """The right formula on the wrong input."""
    return lambda right, case: right(change(case))


def with_option(name: str, change: Callable[[Any], Any]) -> Mistake:
    def mistaken(case: Case) -> Case:
        return case.with_options(**{name: change(case.options[name])})

    return given(lambda case: mistaken(case) if name in case.options else case)


def with_entries(index: Any, change: Callable[[np.ndarray, Case], Any]) -> Mistake:
    def mistake(right: Gradient, case: Case) -> np.ndarray:
        gradient = right(case)
        gradient[index] = change(gradient[index], case)
        return gradient

    return mistake


def with_residual(error: Callable[..., np.ndarray]) -> Mistake:
    """Adds `error(Z, P, Y, case)` to the residual P − Y. All three have a column for each class."""

    def mistake(right: Gradient, case: Case) -> np.ndarray:
        m = matrices(case)
        rows = m.weight * error(logits(m), probabilities(m), m.Y, case)
        return right(case) + m.own_classes(m.A.T @ rows)

    return mistake


def without_intercept(case: Case) -> Case:
    return case._replace(params=case.params._replace(intercept=np.zeros_like(case.params[1])))


def without_last_row(case: Case) -> Case:
    return case.with_options(sample_weight=np.append(case.weights[:-1], 0).astype(case.X.dtype))


def with_shrinkage(gradient: np.ndarray, case: Case) -> np.ndarray:
    l2 = case.options.get("l2", 0)
    return gradient + l2 * case.params.intercept if l2 else gradient


def overflowing(Z, P, Y, case):
    odds = np.exp(Z.astype(case.X.dtype))
    return np.where(np.isfinite(odds / odds.sum(1, keepdims=True)), 0, np.nan)


def cancelling(Z, P, Y, case):
    rounds_to_one = (P.astype(case.X.dtype) == 1) & (Y == 1)
    return rounds_to_one * np.where(rounds_to_one, 0, P).sum(1, keepdims=True)


def kinked(Z, P, Y, case):
    """Autodiff through max or abs hands a tie's whole share to one side."""
    on_top = Z.max(1, keepdims=True) == Z
    first = Z.argmax(1)[:, None] == np.arange(Z.shape[1])
    return (on_top.sum(1, keepdims=True) > 1) * (first - P)


INTERCEPT, COEF = -1, slice(-1)

BUGS = {
    "sign flipped": Bug(times(lambda case: -1)),
    "sum for mean": Bug(times(lambda case: len(case.X))),
    "divided by n twice": Bug(times(lambda case: 1 / len(case.X))),
    "divided by n + 1": Bug(times(lambda case: len(case.X) / (len(case.X) + 1))),
    "averaged over classes": Bug(times(lambda case: 1 / case.params.intercept.size)),
    "factor of 2": Bug(times(lambda case: 2)),
    "logarithm to base 2": Bug(times(lambda case: 1 / np.log(2))),
    "0.1% too large": Bug(times(lambda case: 1.001)),
    "intercept gradient 0": Bug(with_entries(INTERCEPT, lambda g, case: 0)),
    "intercept summed": Bug(with_entries(INTERCEPT, lambda g, case: g * len(case.X))),
    "intercept left out of logits": Bug(given(without_intercept)),
    "intercept penalised": Bug(with_entries(INTERCEPT, with_shrinkage), needs=("l2",)),
    "penalty dropped": Bug(with_option("l2", lambda l2: 0.0), needs=("l2",)),
    "penalty doubled": Bug(with_option("l2", lambda l2: 2 * l2), needs=("l2",)),
    "weights ignored": Bug(with_option("sample_weight", np.ones_like), needs=("sample_weight",)),
    "weights squared": Bug(with_option("sample_weight", np.square), needs=("sample_weight",)),
    "offset ignored": Bug(with_option("offset", np.zeros_like), needs=("offset",)),
    "transposed": Bug(with_entries(COEF, lambda g, case: g.T.reshape(g.shape))),
    "last feature skipped": Bug(with_entries(-2, lambda g, case: 0)),
    "last row skipped": Bug(given(without_last_row)),
    "labels off by one": Bug(with_residual(lambda Z, P, Y, case: Y - np.roll(Y, 1, 1))),
    "labels smoothed": Bug(with_residual(lambda Z, P, Y, case: 0.01 * (Y - 1 / Y.shape[1]))),
    "softmax over rows": Bug(with_residual(lambda Z, P, Y, case: softmax(Z, 0) - P)),
    "softmax applied twice": Bug(with_residual(lambda Z, P, Y, case: softmax(P, 1) - P)),
    "sigmoid for softmax": Bug(with_residual(lambda Z, P, Y, c: c.is_softmax * (expit(Z) - P))),
    "extra factor P(1 − P)": Bug(with_residual(lambda Z, P, Y, c: (P - Y) * (P * (1 - P) - 1))),
    "probabilities clipped": Bug(with_residual(lambda Z, P, Y, c: P.clip(1e-7, 1 - 1e-7) - P)),
    "exp overflows": Bug(with_residual(overflowing)),
    "kink at ties": Bug(with_residual(kinked)),
    "tails cancel": Bug(with_residual(cancelling), strict=True),
}
