"""Names the cause of a wrong gradient, but only one that the evidence bears out.

The function is run again on the same case with milder logits. A cause that lies in the tails needs
that run to be right. Any other must account for every entry in both runs.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import jax.numpy as jnp
import numpy as np

from jaxlr.check.comparison import Trial, run_trial
from jaxlr.check.matrices import (
    Matrices,
    gradient,
    logits,
    matrices,
    over_rows,
    penalty_gradient,
    probabilities,
)
from jaxlr.check.subject import Subject
from jaxlr.check.tolerance import tolerance
from jaxlr.check.verdict import Comparison
from jaxlr.model.params import Params

Prediction = Callable[[Trial], np.ndarray]

KINK = "a kink: the slopes on the two sides of x differ; move x off it"
ROUGH = "f is too noisy, flat or rough here to give this slope to 1%"

_LARGEST_CLIP = 1e-5  # Code clips or pads probabilities by anything up to about this.


def explain(subject: Subject, c: Trial) -> str | None:
    """Why a trial is not a pass, where that is known."""
    if c.verdict == "inconclusive":
        remedies = ["float64 input"] * (c.dtype == np.float32) + ["strict=True"] * (not c.strict)
        return unresolved("smaller logits", *remedies)
    return _cause(subject, c) if c.verdict == "fail" else None


def unresolved(*remedies: str) -> str:
    """The reason for a check that is too coarse."""
    return f"rounding could hide an error of over 1% here; try {' or '.join(remedies)}"


def _cause(subject: Subject, failure: Trial) -> str | None:
    if failure.fault:
        return failure.fault
    mild = _milder(subject, failure)
    if not np.isfinite(failure.got).all():
        return _not_finite(failure, mild)
    if (
        failure.dtype == float
        and failure.got.any()
        and (failure.got == failure.got.astype("f4")).all()
        and _within(failure, "f4")
    ):
        return "float32 arithmetic on float64 input; keep the dtype, or check with float32 input"
    if mild.verdict != "fail":
        return _lost_tails(failure) or _description(failure)
    for cause, predict in _mistakes(failure):
        predicted = predict(failure)
        is_nearer = replace(failure, expected=predicted).excess.max() < failure.excess.max() / 8
        if is_nearer and _matches(failure, predicted) and _matches(mild, predict(mild)):
            return cause
    return _description(failure)


def _milder(subject: Subject, c: Trial) -> Trial:
    """The trial with finite logits of at most 1. A power of two keeps ties exact."""
    case, Z = c.case, logits(c.matrices)
    factor = 0.5 ** np.ceil(np.log2(float(abs(Z[np.isfinite(Z)]).max(initial=2))))

    def milder(values: np.ndarray) -> np.ndarray:
        scaled = np.nan_to_num(values.astype(float) * factor, posinf=1, neginf=-1)
        return scaled.astype(values.dtype)

    if "offset" in subject.takes and "offset" in case.options:
        case = case.with_options(offset=milder(case.options["offset"]))
    change = {"params": Params(*map(milder, case.params))} if case.params else {"X": milder(case.X)}
    return run_trial(subject, case._replace(**change), c.strict)


def _not_finite(c: Trial, mild: Trial) -> str:
    size = abs(logits(c.matrices)).max()
    if not np.isfinite(mild.got).all():
        return "NaN or inf, even where no logit is large"
    if np.isinf(size):
        return "NaN or inf from an infinite logit, as in 0 × inf or inf − inf"
    return (
        f"overflow: NaN or inf with logits up to {size:.3g}; subtract the largest logit before "
        "exp, and do not divide by a probability or take its log"
    )


def _within(c: Trial, dtype: str | np.dtype) -> bool:
    """Whether terms that cancel, computed in `dtype`, could be this far off."""
    return bool((abs(c.got - c.expected) <= tolerance(c.matrices, dtype, False).bound).all())


def _lost_tails(c: Trial) -> str | None:
    if c.strict and _within(c, c.dtype):
        return (
            "lost tails: terms cancel, as in P − Y where P is near 1; take the label's residual as "
            "minus the sum of the other probabilities"
        )
    P = probabilities(c.matrices)
    has_tail = P.min(1, keepdims=True) < _LARGEST_CLIP
    slack = np.broadcast_to(_LARGEST_CLIP * P.shape[1] * has_tail, P.shape)
    reach = over_rows(c.matrices._replace(A=abs(c.matrices.A)), c.matrices.own_classes(slack))
    if (abs(c.got - c.expected) <= c.bound + reach).all():
        return "lost tails: probabilities near 0 or 1 seem clipped or rounded"
    return None


def _matches(c: Trial, predicted: np.ndarray) -> bool:
    """Whether the answer is this prediction: to rounding, or to 5 digits of each error."""
    factor = max(1, float(abs(predicted).max() / abs(c.expected).max()))
    return bool(
        (abs(c.got - predicted) <= 4 * factor * c.bound + 1e-5 * abs(c.got - c.expected)).all()
    )


def _ratio(c: Trial, got: np.ndarray, term: np.ndarray) -> float:
    """got ÷ term, at the entry where the term stands highest above rounding."""
    index = np.argmax(abs(term) / c.bound)
    return got.flat[index] / term.flat[index]


def _penalty(c: Trial) -> np.ndarray:
    return penalty_gradient(c.matrices).astype(float)


def _times(factor: float, whole: bool) -> Prediction:
    """A factor on the whole gradient, or on all but the penalty's."""
    return lambda c: factor * c.expected + (0 if whole else (1 - factor) * _penalty(c))


def _with(**changes: Callable[[Trial], object]) -> Prediction:
    """The gradient of another problem, in which these fields of the `Matrices` differ."""
    return lambda c: gradient(c.matrices._replace(**{k: f(c) for k, f in changes.items()}))  # type: ignore[arg-type]


def _on_coef(change: Callable[[np.ndarray], np.ndarray]) -> Prediction:
    return lambda c: np.r_[change(c.expected[:-1]), c.expected[-1:]]


def _mistakes(c: Trial) -> Iterator[tuple[str, Prediction]]:
    """Mistakes that people make, each with the answer that it would give in a trial."""
    m, n, l2 = c.matrices, len(c.case.X), float(c.matrices.l2.max())
    for whole in (True, False):
        yield "the sign is flipped: Y − P where the gradient has P − Y", _times(-1, whole)
        for k in (n, float(c.case.weights.astype(float).sum())):
            text = f"a factor of n = {k:g} too {{}}; see `reduction`"
            yield text.format("large: a sum where the loss has a mean"), _times(k, whole)
            yield (
                text.format("small: a mean where the loss has a sum, or a second division"),
                _times(1 / k, whole),
            )
    yield from _mistakes_in_rows(m)
    if not m.in_logits:
        is_coef = np.arange(len(m.theta))[:, None] < len(m.theta) - 1
        yield "missing intercept: its gradient is 0", lambda c: (c.expected.T * is_coef[:, 0]).T
        yield (
            "missing intercept: the logits leave it out",
            _with(theta=lambda c: np.where(is_coef, c.matrices.theta, 0)),
        )
        yield "the offset is ignored", _with(offset=lambda c: 0)
        yield (
            "penalised intercept: l2 belongs on coef alone",
            _with(l2=lambda c: np.where(is_coef, m.l2, l2)),
        )
        yield "missing penalty: the gradient lacks l2 · coef", _with(l2=lambda c: 0 * m.l2)
        acting = l2 + _ratio(c, c.got - c.expected, m.own_classes(np.where(is_coef, m.theta, 0)))
        yield (
            f"wrong penalty: it acts like l2 = {acting:.4g}, where l2 is {l2:.4g}",
            _with(l2=lambda c: acting * is_coef),
        )
        for read in (lambda G: G.T.reshape(G.shape), lambda G: G.reshape(G.shape[::-1]).T):
            yield "a transpose: coef's gradient is laid out as (classes, features)", _on_coef(read)
    for whole, kept in ((True, 0), (False, _penalty(c))):
        if k := _ratio(c, c.got - kept, c.expected - kept):
            yield _constant_factor(k), _times(k, whole)


def _mistakes_in_rows(m: Matrices) -> Iterator[tuple[str, Prediction]]:
    def relabelled(c: Trial) -> np.ndarray:
        y, K = c.case.y, m.Y.shape[1]
        return gradient(
            matrices(c.case._replace(y=np.roll(y, 1, 1) if y.ndim == 2 else (y + 1) % K))
        )

    def tie_given_to(end: int) -> Prediction:
        def offset(c: Trial) -> np.ndarray:
            on_top = (Z := logits(c.matrices)).max(1, keepdims=True) == Z
            losers = on_top & (on_top[:, ::end].cumsum(1)[:, ::end] > 1)
            return np.where(losers, -np.inf, c.matrices.offset)

        return _with(offset=offset)

    all_but_last = np.r_[m.weight[:-1], [[0]]]
    yield "the labels are shifted by one class, or swapped", relabelled
    yield (
        "sample_weight is ignored",
        lambda c: gradient(matrices(c.case.with_options(sample_weight=np.ones(len(m.A))))),
    )
    yield "the last row is left out", _with(weight=lambda c: all_but_last)
    yield "the last row is left out", _with(weight=lambda c: all_but_last / all_but_last.sum())
    for end in (1, -1):
        yield "a kink at ties: max or abs gives one side the whole derivative", tie_given_to(end)


def _description(c: Trial) -> str | None:
    """What can be said of a failure with no known cause."""
    info = jnp.finfo(c.rounded_to)
    if not c.got.any():
        return "the gradient is 0 everywhere"
    if info.bits < 32:
        sizes = tolerance(c.matrices, c.dtype, c.strict).scale  # Each entry's own.
        if replace(c, bound=c.bound + 4 * float(info.eps) * sizes).verdict != "fail":
            return (
                f"an error the size of a few {info.dtype} roundings: a small mistake, or a kernel "
                "that does not work in float32 and round once"
            )
    if c.case.params and not (c.excess[:-1] > 1).any():
        return "only the intercept's gradient is wrong"
    return None


def common_factor(comparisons: Sequence[Comparison]) -> str | None:
    """Names a factor that every entry is off by. One entry alone can show only a flipped sign."""
    got, true, bound = np.hstack([(c.got, c.expected, c.bound) for c in comparisons])
    best = np.nan_to_num(abs(true) / bound).argmax()
    factor, slack = got[best] / true[best], 2 * bound[best] / abs(true[best])
    if not (abs(got - factor * true) <= max(1, abs(factor)) * (bound + slack * abs(true))).all():
        return None
    if abs(factor + 1) <= slack:
        return "the sign is flipped"
    return _constant_factor(factor) if (abs(true) > bound).sum() > 1 and factor else None


def _constant_factor(factor: float) -> str:
    """The cause, with enough significant digits to tell the factor from 1."""
    digits = next((digits for digits in (5, 7, 10, 13) if float(f"{factor:.{digits}g}") != 1), 16)
    return f"a constant factor: the gradient is {factor:.{digits}g} times the true one"
