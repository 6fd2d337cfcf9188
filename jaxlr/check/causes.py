"""Names the likely cause of a wrong gradient, from the shape of its error.

Each explanation returns a sentence if it accounts for the whole error, and otherwise None.
"""

from collections.abc import Callable, Iterator

import numpy as np

from jaxlr.check.comparison import Comparison
from jaxlr.check.matrices import (
    Matrices,
    gradient,
    logits,
    matrices,
    penalty_gradient,
    probabilities,
)
from jaxlr.check.tolerance import tolerance
from jaxlr.model.params import Array

Explanation = Callable[[Comparison], str | None]

_LARGEST_CLIP = 1e-5  # Code clips or pads probabilities by anything up to about this.


def _close(c: Comparison, candidate: Array, factor: float = 1.0) -> Array:
    """Which entries the candidate accounts for: to rounding, or to 0.1% of the entry's error."""
    slack = 4 * max(1, abs(factor)) * c.bound + 1e-3 * abs(c.got - c.expected)
    return abs(c.got - candidate) <= slack


def _is(c: Comparison, candidate: Array, factor: float = 1.0) -> bool:
    """Whether the answer is this candidate, and the candidate is itself far from the truth."""
    return bool(
        _close(c, candidate, factor).all() and (abs(candidate - c.expected) > 16 * c.bound).any()
    )


def _factor(c: Comparison, got: Array, term: Array) -> float:
    """got ÷ term, at the entry where the term stands highest above rounding."""
    index = np.argmax(abs(term) / c.bound)
    return got.flat[index] / term.flat[index]


def _no_answer(c: Comparison) -> str | None:
    return c.fault


def _not_finite(c: Comparison) -> str | None:
    if np.isfinite(c.got).all():
        return None
    size, eps = abs(logits(c.matrices)).max(), np.finfo(c.case.X.dtype).eps
    if np.isinf(size):
        return "NaN or inf from an infinite logit, as in 0 × inf or inf − inf"
    if size > -np.log(eps) / 2:
        return (
            f"overflow: NaN or inf with logits up to {size:.3g}; subtract the largest logit before "
            "exp, and do not divide by P or take its log"
        )
    return "NaN or inf, although no logit is large"


def _sign(c: Comparison) -> str | None:
    penalty = penalty_gradient(c.matrices)
    if _is(c, -c.expected) or _is(c, 2 * penalty - c.expected):
        return "the sign is flipped: Y − P where the gradient has P − Y"
    return None


def _factor_of_n(c: Comparison) -> str | None:
    n, total, penalty = len(c.case.X), c.case.weights.sum(), penalty_gradient(c.matrices)
    factors = {
        "too large: a sum where the loss has a mean": (n, total),
        "too small: a mean where the loss has a sum, or a second division": (1 / n, 1 / total),
    }
    for fault, choices in factors.items():
        for k in choices:
            if _is(c, k * c.expected, k) or _is(c, k * (c.expected - penalty) + penalty, k):
                return f"a factor of n = {max(k, 1 / k):g} {fault}; see `reduction`"
    return None


def _intercept(c: Comparison) -> str | None:
    if (c.excess[:-1] > 1).any():
        return None
    if not c.got[-1].any():
        return "missing intercept: its gradient is 0"
    shrinkage = np.zeros_like(c.got)
    shrinkage[-1] = c.case.params.intercept
    if _is(c, c.expected + c.matrices.l2.max() * shrinkage):
        return "penalised intercept: l2 belongs on coef alone"
    return None


def _transpose(c: Comparison) -> str | None:
    coef = c.expected[:-1]
    for scrambled in (coef.T.reshape(coef.shape), coef.reshape(coef.shape[::-1]).T):
        if _is(c, np.concatenate([scrambled, c.expected[-1:]])):
            return "a transpose: coef's gradient is laid out as (classes, features)"
    return None


def _penalty(c: Comparison) -> str | None:
    coef = np.concatenate([c.case.params.coef, np.zeros_like(c.got[-1:])])
    extra, l2 = _factor(c, c.got - c.expected, coef), c.matrices.l2.max()
    if _is(c, c.expected - penalty_gradient(c.matrices)):
        return "missing penalty: the gradient lacks l2 · coef"
    if coef[:-1].size > 1 and _is(c, c.expected + extra * coef):
        return f"wrong penalty: it acts like l2 = {l2 + extra:.4g}, where l2 is {l2:.4g}"
    return None


def _constant_factor(c: Comparison) -> str | None:
    if len(c.case.X) == 1 and _clipping(c):  # With one row, a lost tail looks like a factor.
        return None
    penalty = penalty_gradient(c.matrices)
    for kept in (0, penalty):
        k = _factor(c, c.got - kept, c.expected - kept)
        if k != 0 and _is(c, k * (c.expected - kept) + kept, k):
            return f"a constant factor: the gradient is {k:.{_digits(k)}g} times the true one"
    return None


def _variants(c: Comparison) -> Iterator[tuple[str, Matrices]]:
    """Other problems, whose gradient the function may be computing."""
    case, m = c.case, c.matrices
    blind = np.concatenate([m.theta[:-1], np.zeros_like(m.theta[-1:])])
    yield "missing intercept: the logits leave it out", m._replace(theta=blind)
    yield "the offset is ignored", m._replace(offset=0)
    yield "sample_weight is ignored", matrices(case.with_options(sample_weight=np.ones(len(m.A))))
    yield "the labels are shifted by one class, or swapped", m._replace(Y=np.roll(m.Y, 1, 1))
    all_but_last = np.arange(len(m.A)) < len(m.A) - 1
    weight = m.weight * all_but_last[:, None]
    for kept in (weight, weight / weight.sum()):
        yield "the last row is left out", m._replace(weight=kept)
    Z = logits(m)
    on_top = Z.max(1, keepdims=True) == Z
    for losers in (on_top.cumsum(1) > 1, on_top[:, ::-1].cumsum(1)[:, ::-1] > 1):
        one_sided = m._replace(offset=np.where(on_top & losers, -np.inf, m.offset))
        yield "a kink at ties: max or abs gives one side the whole derivative", one_sided


def _other_problem(c: Comparison) -> str | None:
    return next((cause for cause, variant in _variants(c) if _is(c, gradient(variant))), None)


def _within(c: Comparison, dtype: type) -> bool:
    """Whether plain P − Y, computed in `dtype`, could be this far off."""
    loose = tolerance(c.matrices, np.dtype(dtype), strict=False).bound
    return bool((abs(c.got - c.expected) <= loose).all())


def _cancellation(c: Comparison) -> str | None:
    if c.strict and _within(c, c.case.X.dtype):
        return (
            "lost tails: P − Y cancels where P is near 1; take the label's residual as minus the "
            "sum of the other probabilities"
        )
    return None


def _clipping(c: Comparison) -> str | None:
    m = c.matrices
    saturated = probabilities(m).min(1, keepdims=True) < _LARGEST_CLIP
    reach = _LARGEST_CLIP * m.Y.shape[1] * abs(m.A).T @ (m.weight * saturated)
    if (c.bound.T + reach[:, 0] >= abs(c.got - c.expected).T).all():
        return "lost tails: probabilities near 0 or 1 seem clipped or rounded"
    return None


def _single_precision(c: Comparison) -> str | None:
    if c.case.X.dtype == np.float32 or not c.got.any() or (c.got != c.got.astype(np.float32)).any():
        return None
    if _within(c, np.float32):
        return "float32 arithmetic on float64 input; keep the dtype, or check with float32 input"
    return None


def _one_part(c: Comparison) -> str | None:
    if not c.got.any():
        return "the gradient is 0 everywhere"
    return None if (c.excess[:-1] > 1).any() else "only the intercept's gradient is wrong"


_EXPLANATIONS: tuple[Explanation, ...] = (
    _no_answer,
    _not_finite,
    _single_precision,
    _sign,
    _factor_of_n,
    _cancellation,
    _intercept,
    _transpose,
    _penalty,
    _constant_factor,
    _clipping,
    _other_problem,
    _one_part,
)


def explain(failure: Comparison) -> tuple[str | None, Explanation | None]:
    """The first cause that accounts for the failure, and the test that recognised it."""
    for explanation in _EXPLANATIONS:
        if cause := explanation(failure):
            return cause, explanation
    return None, None


def _digits(factor: float) -> int:
    """Enough significant digits to tell a factor from 1."""
    return next((digits for digits in (7, 10, 13) if float(f"{factor:.{digits}g}") != 1), 16)
