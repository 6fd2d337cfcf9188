"""Judges the gradient of a classification loss at one point."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxlr.check.arrays import entry_name
from jaxlr.check.case import Case, checked_case
from jaxlr.check.causes import explain
from jaxlr.check.comparison import Trial, run_trial, sharpened
from jaxlr.check.layouts import Layout, flatten_batch_axes, from_pair, from_textbook, textbook_of
from jaxlr.check.losses import UnfitLoss, require_separate_rows
from jaxlr.check.regimes import regime_of
from jaxlr.check.results import GradientResult
from jaxlr.check.shrinking import shrunk
from jaxlr.check.subject import Subject, subject_of
from jaxlr.model.params import Params


def check_gradient(
    fn: Callable[..., Any],
    params: Params | ArrayLike,
    X: ArrayLike,
    y: ArrayLike,
    *,
    strict: bool = False,
    layout: Layout = "params",
    shrink: bool = True,
    **loss_options: Any,
) -> GradientResult:
    """Checks that `fn(params, X, y)` is the gradient of a loss, as far as rounding allows.

    Args:
        fn: Returns `Params` or a (coef, intercept) pair. It gets copies of the arrays as given.
        params: `Params`, or the textbook's one weight matrix, for which X holds a ones column.
        X: The features, (n, d).
        y: The labels, as for `jaxlr.loss`.
        strict: Whether to demand relative accuracy in the tails too, which plain P − Y lacks.
        layout: "textbook" or a `Textbook` calls `fn(W, A, Y) -> dW`.
        shrink: Whether to shrink a failure to a small reproducer, by a few dozen more calls.
        **loss_options: `loss`, a JAX function of (logits, y) with one value a row, replaces the
            cross-entropy. `sample_weight`, `offset`, `l2` and `reduction` are as in `jaxlr.loss`;
            `fn` gets those that its signature takes, and the others say what it has built in.

    Returns:
        A result that is truthy only for a pass, and that prints as a report.

    >>> import jaxlr
    >>> params, X, y = jaxlr.Params([0.5], 0.1), [[1.0], [2.0]], [0, 1]
    >>> check_gradient(jaxlr.manual_gradient, params, X, y, l2=0.1).verdict
    'pass'
    """
    textbook, given = textbook_of(layout), dict(loss_options)
    if layout == "logits":
        raise ValueError("layout is 'logits'; call check_logit_gradient(fn, logits, y) instead")
    if hasattr(params, "shape"):
        given |= {"W": params, "A": X, "Y": y}
        pair, features, labels, textbook = from_textbook(params, X, y, layout)
    else:
        pair, features, labels = from_pair(params, X, y)
        given |= dict(zip(("coef", "intercept", "X", "y"), (*params, X, y), strict=True))  # type: ignore[misc]
    subject = subject_of(fn, given, X, textbook)
    return _check(subject, checked_case(pair, features, labels, loss_options), strict, shrink)


def check_logit_gradient(
    fn: Callable[..., Any],
    logits: ArrayLike,
    y: ArrayLike,
    *,
    strict: bool = False,
    shrink: bool = True,
    **loss_options: Any,
) -> GradientResult:
    """Checks that `fn(logits, y)` is the gradient of a loss in the logits.

    Args:
        fn: Returns an array shaped like `logits`. It gets copies of the arrays as given.
        logits: (n,) for the sigmoid model, or (..., K) for softmax; NumPy, JAX or PyTorch.
        y: Class indices, or probabilities shaped like `logits`.
        strict, shrink: As in `check_gradient`.
        **loss_options: `loss`, `sample_weight` and `reduction`, as in `check_gradient`. The
            default is the mean cross-entropy.

    Returns:
        A result that is truthy only for a pass, and that prints as a report.

    >>> from scipy.special import expit
    >>> check_logit_gradient(lambda z, y: (expit(z) - y) / len(z), [0.5, -2.0], [0, 1]).verdict
    'pass'
    """
    if not (shape := tuple(np.shape(logits))):
        raise ValueError("logits is one number, but must have shape (n,) or (..., classes)")
    given = {"logits": logits, "y": y} | loss_options
    options = {name: flatten_batch_axes(values, shape) for name, values in given.items()}
    case = checked_case(None, options.pop("logits"), options.pop("y"), options)
    return _check(subject_of(fn, given, logits), case, strict, shrink)


def assert_gradient(
    fn: Callable[..., Any],
    params: Params | ArrayLike,
    X: ArrayLike,
    y: ArrayLike,
    *,
    allow_inconclusive: bool = False,
    **options: Any,
) -> None:
    """`check_gradient` for tests.

    Args:
        fn, params, X, y, **options: As in `check_gradient`.
        allow_inconclusive: Whether to raise only for a failure.

    Raises:
        AssertionError: With the report, unless the verdict is a pass.

    >>> import jaxlr
    >>> assert_gradient(jaxlr.manual_gradient, jaxlr.Params([0.5], 0.1), [[1.0], [2.0]], [0, 1])
    """
    __tracebackhide__ = True  # pytest then points at the caller's line.
    result = check_gradient(fn, params, X, y, **options)
    if result.verdict == "fail" or not (result or allow_inconclusive):
        raise AssertionError(f"gradient check: {result}")


@np.errstate(all="ignore")  # An overflow is judged by its effect on the answer.
def _check(subject: Subject, case: Case, strict: bool, shrink: bool) -> GradientResult:
    whole = run_trial(subject, case, strict)
    if whole.matrices.loss:
        require_separate_rows(whole.matrices.loss)
    return report(subject, sharpened(subject, whole), regime_of(whole), shrink)


def report(subject: Subject, c: Trial, regime: str, shrink: bool) -> GradientResult:
    """A trial as a result."""
    failed, m, cause = c.verdict == "fail", c.matrices, explain(subject, c)
    model = f"softmax, K = {m.Y.shape[1]:,}" if m.is_softmax else "sigmoid"
    features = "" if m.in_logits else f", d = {len(m.theta) - 1:,}"
    precision = f"{c.rounded_to}" + " in JAX" * (c.dtype != c.case.dtype)

    def name(index: tuple[int, ...]) -> str:
        if not m.in_logits and index[0] == len(c.got) - 1:
            return entry_name("intercept", index[1:])
        return entry_name("logits" if m.in_logits else "coef", index)

    return GradientResult(
        verdict=c.verdict,
        resolution=c.resolution,
        worst=None if c.fault else c.worst(name),
        cause=cause,
        regime=regime,
        setting=f"{model}, n = {len(m.A):,}{features}, {precision}{c.alteration}",
        reference=c.reference,
        reproducer=(_reproducer(subject, c, cause) if shrink else c.case) if failed else None,
    )


def _reproducer(subject: Subject, failure: Trial, cause: str | None) -> Case:
    """A small case that fails for the same reason."""

    def kind(cause: str | None) -> str:
        return re.split(r"[:;\d]", cause or "")[0]

    def fails(case: Case) -> bool:
        try:
            c = run_trial(subject, case, failure.strict)
        except UnfitLoss:  # The loss has the number of classes built in.
            return False
        if c.verdict != "fail" or np.isfinite(c.got).all() != np.isfinite(failure.got).all():
            return False
        return not cause or kind(explain(subject, c)) == kind(cause)

    return shrunk(failure.case, fails, rows=subject.follows_rows(failure.case))
