"""Judges a logistic-regression gradient at one point."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from jaxlr.check.case import Case, array_maker, checked_case, entry_name
from jaxlr.check.causes import explain
from jaxlr.check.comparison import Comparison, compare, compare_blocks
from jaxlr.check.layouts import Layout, translate
from jaxlr.check.results import COARSEST_RESOLUTION, Entry, GradientResult
from jaxlr.check.shrinking import shrunk
from jaxlr.check.subject import Subject, keywords
from jaxlr.check.traits import regime_of


@np.errstate(all="ignore")  # An overflow is judged by its effect on the answer.
def check_gradient(
    fn: Callable[..., Any],
    params: Any,
    X: Any,
    y: Any,
    *,
    strict: bool = False,
    layout: Layout = "params",
    shrink: bool = True,
    **loss_options: Any,
) -> GradientResult:
    """Is `fn(params, X, y)` the gradient of `jaxlr.loss`, as far as rounding allows?

    `fn` returns `Params` or a (coef, intercept) pair. It gets copies of the arrays, and those
    `loss_options` that its signature takes; the others say what it has built in. With
    `layout="textbook"`, or one weight matrix as `params`, it is `fn(W, A, Y) -> dW`. `strict` also
    demands relative accuracy in the tails, which plain P − Y lacks. Shrinking a failure calls `fn`
    a few dozen times more.

    >>> import jaxlr
    >>> params, X, y = jaxlr.Params([0.5], 0.1), [[1.0], [2.0]], [0, 1]
    >>> check_gradient(jaxlr.manual_gradient, params, X, y, l2=0.1).verdict
    'pass'
    """
    as_array = array_maker(X)
    params, X, y, textbook = translate(params, X, y, layout)
    subject = Subject(fn, frozenset(keywords(fn)), textbook, as_array)
    whole = compare(subject, checked_case(params, X, y, loss_options), strict)
    blocks = [] if whole.verdict == "fail" else compare_blocks(subject, whole)
    if failure := next((c for c in (whole, *blocks) if c.verdict == "fail"), None):
        smallest = reproducer(subject, failure) if shrink else failure.case
        return replace(report(failure, regime_of(whole)), reproducer=smallest)
    result = report(whole, regime_of(whole))
    resolution = max((block.resolution for block in blocks), default=np.inf)
    if resolution < min(result.resolution, COARSEST_RESOLUTION):
        return replace(result, verdict="pass", resolution=resolution, cause=None)
    return result


def assert_gradient(
    fn: Callable[..., Any],
    params: Any,
    X: Any,
    y: Any,
    *,
    allow_inconclusive: bool = False,
    **options: Any,
) -> None:
    """`check_gradient`, raising an AssertionError with the report unless the verdict is a pass."""
    __tracebackhide__ = True  # pytest then points at the caller's line.
    result = check_gradient(fn, params, X, y, **options)
    if result.verdict == "fail" or not (result or allow_inconclusive):
        raise AssertionError(f"gradient check: {result}")


def report(c: Comparison, regime: str) -> GradientResult:
    """A comparison as a result. A failure's reproducer is the case itself."""
    failed, (n, d) = c.verdict == "fail", c.case.X.shape
    model = f"softmax, K = {c.got.shape[1]}" if c.case.is_softmax else "sigmoid"
    return GradientResult(
        verdict=c.verdict,
        resolution=c.resolution,
        worst=None if c.fault else _worst_entry(c),
        cause=explain(c)[0] if failed else _why_inconclusive(c),
        regime=regime,
        setting=f"{model}, n = {n:,}, d = {d:,}, {c.case.X.dtype}",
        reference=c.reference,
        reproducer=c.case if failed else None,
    )


def reproducer(subject: Subject, failure: Comparison) -> Case:
    """A small case that fails for the same reason."""
    _, explanation = explain(failure)

    def fails(case: Case) -> bool:
        c = compare(subject, case, failure.strict)
        alike = _symptom(c) == _symptom(failure) and (not explanation or explanation(c))
        return c.verdict == "fail" and bool(alike)

    return shrunk(failure.case, fails, rows=subject.follows_rows(failure.case))


def _symptom(c: Comparison) -> tuple[str, bool]:
    """What kind of failure this is: an exception's type, a wrong shape, NaN, or a wrong number."""
    return (c.fault or "").split(":")[0], bool(np.isfinite(c.got).all())


def _worst_entry(c: Comparison) -> Entry:
    index = np.unravel_index(c.excess.argmax(), c.got.shape)
    is_intercept = index[0] == len(c.got) - 1
    name = entry_name("intercept", index[1:]) if is_intercept else entry_name("coef", index)
    return Entry(name, *(float(values[index]) for values in (c.got, c.expected, c.bound)))


def _why_inconclusive(c: Comparison) -> str | None:
    if c.verdict == "pass":
        return None
    if not c.is_decided:
        return "the error is too near its bound for the reference to decide; try fewer rows"
    remedies = ["smaller logits"]
    remedies += ["float64 input"] if c.case.X.dtype == np.float32 else []
    remedies += [] if c.strict else ["strict=True"]
    return f"rounding could hide an error of over 1% here; try {' or '.join(remedies)}"
