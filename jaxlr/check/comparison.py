"""Compares a gradient function's answer with the truth, on a case and on blocks of its rows."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from jaxlr.check.arrays import Unusable, is_float
from jaxlr.check.case import Case
from jaxlr.check.matrices import Matrices, logits, matrices
from jaxlr.check.subject import Subject
from jaxlr.check.tolerance import tolerance
from jaxlr.check.verdict import Comparison, Verdict
from jaxlr.model.rounding import BLOCK_ROWS

_MAX_LONG_DOUBLE_PRODUCTS = 20_000_000  # It has no BLAS.
_MAX_UNBLOCKED_ROWS, _N_BLOCKS = 2048, 16


@dataclass(frozen=True)
class Trial(Comparison):
    """A comparison of stacked gradients, with the case that it was made on."""

    case: Case
    matrices: Matrices
    strict: bool
    dtype: np.dtype  # The precision that the function is held to.
    reference: str
    fault: str | None  # Why there is no answer. `got` is then NaN.

    @property
    def verdict(self) -> Verdict:
        return "fail" if self.fault else super().verdict


def compare(subject: Subject, case: Case, strict: bool, m: Matrices | None = None) -> Trial:
    """Calls the function on the case, and judges it against the gradient of `m`."""
    products = len(case.X) * case.variable.size if case.params else case.X.size
    wide = case.dtype == float and products <= _MAX_LONG_DOUBLE_PRODUCTS
    m = m or matrices(case, np.longdouble if wide else float)
    _require_probabilities(m)
    try:
        (got, dtype), fault = subject.gradient(case), None
    except Unusable as error:
        got, dtype, fault = np.array(np.nan), case.dtype, str(error)
    dtype = min(dtype, m.loss.dtype) if m.loss else dtype
    expected, bound, scale, reference = tolerance(m, dtype, strict)
    is_half = is_float(case.variable) and case.variable.dtype.itemsize < 4
    info = jnp.finfo(case.variable.dtype if is_half else dtype)
    if is_half:  # A right kernel works in float32, and rounds its result once.
        bound = bound + float(info.eps) / 2 * (abs(expected) + bound + float(info.tiny))
    bound = np.where(abs(expected) + bound < float(info.max), bound, np.inf)
    # Entries in the same units share a scale: all the logits', or one feature's.
    scale = scale.max(None if m.in_logits else tuple(range(1, scale.ndim)), keepdims=True)
    got, scale, _ = np.broadcast_arrays(got, np.where(scale < float(info.tiny), 0, scale), bound)
    return Trial(got, expected, bound, scale, info.dtype, case, m, strict, dtype, reference, fault)


def _require_probabilities(m: Matrices) -> None:
    if np.isfinite(m.theta[-1]).all() and np.isfinite(m.offset).all():
        return
    top = logits(m).max(1)
    undefined = (~np.isfinite(top) if m.is_softmax else np.isnan(top)) & (m.weight[:, 0] > 0)
    if undefined.any():
        raise ValueError(
            f"the largest logit of row {undefined.argmax()} is {top[undefined][0]}, so it has no "
            "probabilities; mask a class with −inf, and leave one finite"
        )


def compare_blocks(subject: Subject, whole: Trial) -> list[Trial]:
    """Trials on evenly spaced blocks of rows, where the bound on a long float32 sum is too coarse.

    There are none for a function that has the data built in, or that refuses other shapes.
    """
    case, m, rows = whole.case, whole.matrices, np.flatnonzero(whole.case.weights)
    if whole.dtype == float or len(case.X) <= _MAX_UNBLOCKED_ROWS or m.in_logits:
        return []
    blocks = []
    for start in np.unique(np.linspace(0, max(0, len(rows) - BLOCK_ROWS), _N_BLOCKS, dtype=int)):
        part = case.rows(index := rows[start : start + BLOCK_ROWS])
        # With the number of rows built in, a block gets its share of the whole, penalty or not.
        alone = matrices(part)
        share = alone._replace(weight=m.weight[index])
        for reading in (alone, share, share._replace(l2=m.l2 * len(index) / len(case.X))):
            blocks.append(trial := compare(subject, part, whole.strict, reading))
            if trial.fault or not subject.follows_rows(case) or (trial.got == whole.got).all():
                return []
            if trial.verdict != "fail":
                break
            blocks.pop()
        else:
            return [compare(subject, part, whole.strict)]
    return blocks
