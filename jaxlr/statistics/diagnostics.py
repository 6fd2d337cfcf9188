"""Which rows a model fits badly or leans on, and which terms the others nearly explain."""

import numpy as np
import pandas as pd

from jaxlr.model import softmax_rows
from jaxlr.model.hessians import unpack
from jaxlr.model.namespace import namespace
from jaxlr.model.objective import Batch, batch_logits, link_of
from jaxlr.model.params import Array
from jaxlr.solver.curvature import FullHessian
from jaxlr.solver.spans import contrast_part
from jaxlr.statistics.estimate import Estimate, block_rows

_NO_FREEDOM = 1e-9  # 1 − leverage below which a row fixes its own fit, as far as rounding shows.


def _least_losses(batch: Batch) -> Array:
    """Each row's loss if it were fitted exactly, which only soft labels leave above 0."""
    xp, y = namespace(batch.y), batch.y
    if y.dtype.kind != "f":
        return 0.0
    shares = y.T if y.ndim == 2 else xp.stack([1 - y, y])
    return -(shares * xp.log(xp.where(shares > 0, shares, 1))).sum(0)


def least_loss(batch: Batch) -> Array:
    """The summed loss of the saturated model."""
    return (batch.weight * _least_losses(batch)).sum()


def row_diagnostics(estimate: Estimate) -> pd.DataFrame:
    """Residuals, leverage and Cook's distance for each training row, taken whole as R takes it."""
    if estimate.complete:
        raise ValueError("no diagnostics: the classes are completely separated, so no fit exists")
    size = block_rows(len(estimate.root) * (len(estimate.fit.classes) - 1))
    features, parts = zip(
        *((f.index, _of_rows(estimate, b)) for f, b in estimate.blocks(size)), strict=True
    )
    names = ["pearson", "deviance", "leverage", "cook"]
    return pd.DataFrame(np.hstack(parts).T, features[0].append(list(features[1:])), names)


def _of_rows(estimate: Estimate, batch: Batch) -> np.ndarray:
    """With a row's residual r, its logits' covariance V and its Hessian W, the leverage is tr(WV).
    Leaving the row out moves the logits by Vu, with u = (I − WV)⁻¹ r, and Cook's is uᵀVu / rank."""
    z = batch_logits(unpack(estimate.point), batch.X, batch.offset)
    weight, root = batch.weight, estimate.root
    link, n_contrasts = link_of(z), len(estimate.fit.classes) - 1
    losses, residual = link.loss_and_residual(z, batch.y.T)
    sign = -np.sign(residual) if z.ndim == 1 else 1
    R = np.stack([-residual, residual]) if z.ndim == 1 else residual
    squares = np.where(R == 0, 0, R * R / softmax_rows.probabilities(link.by_class(z))).sum(0)
    pearson = sign * np.sqrt(np.where(weight > 0, weight * squares, 0))
    deviance = sign * np.sqrt(2 * weight * np.maximum(losses - _least_losses(batch), 0))

    spreads = [batch_logits(unpack(part.T), batch.X) for part in np.split(root, n_contrasts)]
    V = np.array([[np.einsum("rn,rn->n", a, b) for b in spreads] for a in spreads])
    if z.ndim == 1:
        leverage = weight * link.variance(z) * V[0, 0]
        u = weight * R[1:] / np.where(1 - leverage > _NO_FREEDOM, 1 - leverage, np.nan)
    else:
        changes = np.concatenate([0 * V[:, :1], V], 1)  # Class 0 stays.
        WV = np.array([weight * link.curvature_times(z, change)[1:] for change in changes]).T
        leverage, rest = np.trace(WV, 0, 1, 2), np.eye(n_contrasts) - WV
        rest[~(np.linalg.det(rest) > _NO_FREEDOM)] = np.nan
        u = np.linalg.solve(rest, (weight * R[1:]).T[..., None])[..., 0].T
    cook = np.einsum("kn,kln,ln->n", u, V, u) / root.shape[1]
    return np.array([pearson, deviance, leverage, cook])


def inflation_factors(estimate: Estimate) -> pd.Series:
    """Fox and Monette's generalised VIF: the determinant of a term's classical covariance, over
    what it would be beside the intercept alone."""
    terms, free, point = estimate.terms(), estimate.free, estimate.point
    information = contrast_part(FullHessian.measure(estimate.objective, point).matrix, point)
    identity, factors = np.eye(len(information)), []

    def entries(columns: list[int]) -> np.ndarray:
        return np.resize(free & np.isin(np.arange(len(free)), columns), len(information))

    def log_det(matrix: np.ndarray, kept: np.ndarray) -> float:
        return np.linalg.slogdet(matrix[kept][:, kept])[1]

    covariance, intercept = estimate.root @ estimate.root.T, entries([len(free) - 1])
    for columns in terms.values():
        own = entries(columns)
        alone = log_det(information, intercept) - log_det(information, own | intercept)
        factor = np.exp(log_det(covariance, own) - alone)
        note = max(estimate.errors_of(identity[own])[1], default="")
        factors.append({"": factor, "dependent": np.inf, "separated": np.nan}[note])
    return pd.Series(factors, pd.Index(list(map(":".join, terms)), name="term"), float, "vif")
