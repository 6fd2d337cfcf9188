"""Compares a gradient function's answer with the truth, on a case and on blocks of its rows."""

from dataclasses import dataclass, replace
from itertools import chain

import jax.numpy as jnp
import numpy as np

from jaxlr.check.arrays import Unusable, is_float
from jaxlr.check.case import Case
from jaxlr.check.matrices import Matrices, logits, matrices
from jaxlr.check.subject import Subject
from jaxlr.check.tolerance import tolerance
from jaxlr.check.verdict import Comparison, Verdict, worst_last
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
    alteration: str = ""  # How the case differs from the user's, where its size does not say.

    @property
    def verdict(self) -> Verdict:
        return "fail" if self.fault else super().verdict


def run_trial(subject: Subject, case: Case, strict: bool, m: Matrices | None = None) -> Trial:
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


def sharpened(subject: Subject, whole: Trial) -> Trial:
    """A sharper trial where the bound on a long float32 sum is too coarse, and otherwise `whole`.

    Blocks of rows test the formula. The thinned case tests what the function does only at full
    size, such as dropping a ragged end.
    """
    case = whole.case
    is_long = whole.dtype != float and len(case.X) > _MAX_UNBLOCKED_ROWS and case.params
    if whole.verdict == "fail" or not is_long or not subject.follows_rows(case):
        return whole
    rows, blocks = np.flatnonzero(case.weights), []
    for start in _evenly_spaced(max(0, len(rows) - BLOCK_ROWS), _N_BLOCKS):
        block = _compare_block(subject, whole, rows[start : start + BLOCK_ROWS])
        if block.fault or (block.got == whole.got).all():  # The shapes or the data are built in.
            return whole
        if block.verdict == "fail":
            return block
        blocks.append(block)
    kept, X = rows[_evenly_spaced(len(rows) - 1, BLOCK_ROWS)], np.zeros_like(case.X)
    X[kept] = case.X[kept]
    thinned = run_trial(subject, case._replace(X=X), whole.strict)
    if thinned.verdict == "fail" and np.isfinite(thinned.got).all():
        return replace(thinned, alteration=f", X zeroed outside {len(kept)} rows")
    # The blocks vouch for the formula, and the whole for no more than its error shows.
    seen = abs(whole.got - whole.expected) + max(blocks, key=worst_last).resolution * whole.scale
    return replace(whole, bound=np.minimum(whole.bound, seen))


def _evenly_spaced(last: int, count: int) -> np.ndarray:
    return np.unique(np.linspace(0, last, count, dtype=int))


def _compare_block(subject: Subject, whole: Trial, index: np.ndarray) -> Trial:
    """The trial on these rows, under the first reading of a block that the function satisfies.

    With the number of rows built in, it gives a block its share of the whole, penalty or not.
    """
    part, m = whole.case.rows(index), whole.matrices
    alone = matrices(part)
    share = alone._replace(weight=m.weight[index])
    readings = (alone, share, share._replace(l2=m.l2 * len(index) / len(m.A)))
    trials = (run_trial(subject, part, whole.strict, reading) for reading in readings)
    first = next(trials)
    return next((c for c in chain([first], trials) if c.verdict != "fail"), first)
