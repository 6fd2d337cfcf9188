"""Compares a function's answer with the truth, using the cheapest reference that can decide."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxlr.check import reference
from jaxlr.check.case import Case
from jaxlr.check.matrices import Matrices, gradient, logits, matrices, stack
from jaxlr.check.results import COARSEST_RESOLUTION, Verdict
from jaxlr.check.subject import Subject, Unusable
from jaxlr.check.tolerance import tolerance
from jaxlr.model.params import Array

_MOST_MPMATH_PRODUCTS = 200_000
_BLOCK_ROWS = 1024


class Comparison(NamedTuple):
    """A function's gradient beside the true one. The arrays are stacked, in float64."""

    case: Case
    matrices: Matrices
    strict: bool
    got: Array
    expected: Array
    bound: Array
    scale: Array
    doubt: float  # The reference's own error, as a share of the bound.
    reference: str
    fault: str | None  # Why there is no answer. `got` is then NaN.

    @property
    def excess(self) -> Array:
        """|got − expected| ÷ bound, and infinite for NaN."""
        ratio = abs(self.got - self.expected) / self.bound
        return np.where(np.isnan(ratio), np.inf, ratio)

    @property
    def is_decided(self) -> bool:
        return bool(abs(self.excess.max() - 1) > self.doubt)

    @property
    def resolution(self) -> float:
        """The largest bound ÷ scale. An entry that sums nothing the dtype can hold is set aside."""
        counted = self.scale >= np.finfo(self.case.X.dtype).tiny
        return float((self.bound[counted] / self.scale[counted]).max()) if counted.any() else np.inf

    @property
    def verdict(self) -> Verdict:
        if self.excess.max() > 1 + self.doubt:
            return "fail"
        sharp = self.is_decided and self.resolution <= COARSEST_RESOLUTION
        return "pass" if sharp else "inconclusive"


def compare(subject: Subject, case: Case, strict: bool) -> Comparison:
    """Calls the function once, and widens the reference until it can decide."""
    m = matrices(case)
    _require_probabilities(m)
    bound, scale = tolerance(m, case.X.dtype, strict)
    try:
        got, fault = subject.gradient(case), None
    except Unusable as error:
        got, fault = np.full(bound.shape, np.nan), str(error)
    for name, eps, expected in _references(case, m):
        # The bound counts eps for each rounding, and one computation commits at most half that.
        doubt = float(eps / np.finfo(case.X.dtype).eps / 2)
        comparison = Comparison(case, m, strict, got, expected, bound, scale, doubt, name, fault)
        if comparison.is_decided:
            break
    return comparison


def _require_probabilities(m: Matrices) -> None:
    if np.isfinite(m.theta[-1]).all() and np.isfinite(m.offset).all():
        return
    top = logits(m).max(1)
    undefined = (~np.isfinite(top) if m.is_softmax else np.isnan(top)) & (m.weight[:, 0] > 0)
    if undefined.any():
        raise ValueError(
            f"the largest logit of row {undefined.argmax()} is {top[undefined][0]}, so it has no "
            "probabilities; mask a class with −inf in intercept or offset, and leave one finite"
        )


def _references(case: Case, m: Matrices) -> Iterator[tuple[str, float, Array]]:
    """Ever more exact gradients, each with its name and the epsilon of its arithmetic."""
    double, extended = float(np.finfo(float).eps), float(np.finfo(np.longdouble).eps)
    yield "float64", double, gradient(m)
    if extended < double:
        yield "long double", extended, gradient(matrices(case, np.longdouble)).astype(float)
    if len(m.A) * m.theta.size <= _MOST_MPMATH_PRODUCTS:
        yield "mpmath", 0.0, stack(reference.gradient(*case.arguments, **case.options))


def compare_blocks(subject: Subject, whole: Comparison) -> list[Comparison]:
    """Comparisons on blocks of rows, where the bound on a long float32 sum is too coarse.

    There are none unless the blocks' errors add up to the whole's, as they would not for a function
    with the row count or the data built in.
    """
    case, n = whole.case, len(whole.case.X)
    if case.X.dtype != np.float32 or n <= 2 * _BLOCK_ROWS or not subject.follows_rows(case):
        return []
    parts = (case.rows(index) for index in np.array_split(np.arange(n), -(-n // _BLOCK_ROWS)))
    blocks = [compare(subject, part, whole.strict) for part in parts if part.weights.any()]
    shares = np.array([block.case.weights.sum() for block in blocks]) / case.weights.sum()
    if case.options.get("reduction") == "sum":
        shares = np.ones_like(shares)
    error = np.tensordot(shares, [block.got - block.expected for block in blocks], 1)
    return blocks if (abs(error - (whole.got - whole.expected)) <= 2 * whole.bound).all() else []
