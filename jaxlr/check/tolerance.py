"""A case's true gradient, with the bound on rounding from `jaxlr.model.rounding`."""

from typing import NamedTuple

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxlr.check.arithmetic import Arithmetic
from jaxlr.check.losses import bounded_residuals
from jaxlr.check.matrices import (
    Matrices,
    logits,
    over_rows,
    penalty_gradient,
    residuals,
    stack,
    unstack,
)
from jaxlr.model.objective import Batch
from jaxlr.model.products import Dense
from jaxlr.model.rounding import logit_error, residual_error, roundings, summed_error


class Tolerance(NamedTuple):
    """For each entry of a gradient: its value, its rounding bound, and the size of what it sums."""

    expected: np.ndarray
    bound: np.ndarray
    scale: np.ndarray
    reference: str


@np.errstate(all="ignore")  # Infinite logits meet here, and are then set aside.
def tolerance(m: Matrices, dtype: DTypeLike, strict: bool) -> Tolerance:
    """The gradient in the precision of `m`, and the bound for one computed in `dtype`."""
    info, Z = np.finfo(dtype), m.own_classes(logits(m))
    arrays = (m.own_classes(v) for v in (m.theta, m.Y, m.offset))
    theta, Y, offset, X, weight, l2, z = jax.tree.map(
        lambda v: v.astype(float, copy=False), (*arrays, m.A[:, :-1], m.weight, m.l2, Z.T)
    )
    params, batch, eps = unstack(theta), Batch(Dense(X), Y, weight[:, 0], offset), float(info.eps)
    dz = logit_error(z, params, batch, eps)
    if m.loss:
        R, error, reference = bounded_residuals(m.loss, Z, m.own_classes(dz.T), dtype, strict)
        error, size = error.T, abs(R.T).astype(float)
    else:
        R, reference = residuals(m), Arithmetic(m.A.dtype).name
        error, size = residual_error(z, Y.T, dz, eps, strict)
    if m.in_logits:
        scale = (batch.weight * size).T
        total = roundings(len(X)) if np.ptp(weight) else 0  # A mean divides by the weights' sum.
        bound = (batch.weight * error + 4 * info.tiny * (1 + batch.weight)).T
        bound = bound + (total + 2) * eps * scale
    else:
        # Adding a zero is exact, though a running mean still rounds there, at random.
        terms = np.minimum(len(X), np.count_nonzero(m.A, axis=0) + roundings(len(X)))
        rounding = summed_error(params, batch, abs(l2[:-1, 0]), error, size, dtype, terms)
        bound, scale = map(stack, rounding)
    # The bound counts eps for each rounding, and the reference commits at most half of its own.
    bound = bound * (1 + float(np.finfo(m.A.dtype).eps) / eps / 2)
    return Tolerance((over_rows(m, R) + penalty_gradient(m)).astype(float), bound, scale, reference)
