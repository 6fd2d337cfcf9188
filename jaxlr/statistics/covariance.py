"""The middle of a sandwich covariance: the spread of the rows' gradients."""

from typing import Any

import numpy as np
import scipy.sparse

from jaxlr.data.arrays import is_sparse
from jaxlr.data.labels import read_groups
from jaxlr.model.hessians import assemble, unpack, weighted_grams
from jaxlr.model.objective import Batch, batch_logits, link_of
from jaxlr.model.params import Array
from jaxlr.model.products import Coded
from jaxlr.model.softmax_rows import pair_products
from jaxlr.solver.spans import contrast_part
from jaxlr.statistics.estimate import Estimate
from jaxlr.storage.table import Table


def _residuals(point: Array, batch: Batch) -> Array:
    z = batch_logits(unpack(point), batch.X, batch.offset)
    return link_of(z).loss_and_residual(z, batch.y.T)[1]


def _score_blocks(point: Array, power: Array, batch: Batch) -> Array:
    # Residuals sum to 0 over the classes, so −R_k R_l assembles as P_k P_l does in the Hessian.
    R = _residuals(point, batch)
    return weighted_grams(
        batch.X, batch.weight**power * ((R * R)[None] if R.ndim == 1 else -pair_products(R))
    )


def row_spread(table: Table, point: np.ndarray, one_unit: bool) -> np.ndarray:
    """Σ w s sᵀ over the rows' scores s. Where a row is one unit and not w copies, w is squared."""
    blocks = table.total(_score_blocks, point, 2.0 if one_unit else 1.0)
    return contrast_part(assemble(blocks, point.ndim == 2), point)


def with_sandwich(estimate: Estimate, spread: np.ndarray) -> Estimate:
    """The estimate with the covariance V · spread · V, where V is its classical one."""
    values, vectors = np.linalg.eigh(estimate.root.T @ spread @ estimate.root)
    return estimate._replace(meat=vectors * np.sqrt(np.maximum(values, 0)))


def cluster_spread(estimate: Estimate, clusters: Any) -> tuple[np.ndarray, int]:
    """G / (G − 1) · Σ S Sᵀ over the summed scores S of G clusters, and G."""
    table, chunk, point = estimate.problem.table, estimate.dataset.chunk, estimate.point
    batch = table.whole()
    if chunk is None or batch is None:
        raise ValueError(
            "clusters need the table in one process's memory, to sum scores by cluster"
        )
    codes = read_groups("clusters", clusters, table.n_rows, chunk.kept, chunk.index)
    if (count := len(np.unique(codes[batch.weight > 0]))) < 2:
        raise ValueError("clusters must hold at least two different ids among the rows with weight")

    R, sums = batch.weight * _residuals(point, batch), []
    for residual in R[1:] if R.ndim == 2 else [R]:
        by_cluster = scipy.sparse.csr_array((residual, (codes, np.arange(len(codes)))))
        parts = [by_cluster @ part for part in _columns(batch.X)] + [by_cluster.sum(1)[:, None]]
        sums += [part.toarray() if is_sparse(part) else part for part in parts]
    scores = np.hstack(sums)
    return count / (count - 1) * scores.T @ scores, count


def _columns(X: Any) -> list[Any]:
    """X as NumPy and SciPy arrays that stand side by side."""
    if not isinstance(X, Coded):
        return [X.values]
    n, c = X.codes.shape
    entries = np.ones(n * c), X.codes.ravel(), np.arange(n + 1) * c
    return [X.numeric.values, scipy.sparse.csr_array(entries, (n, X.n_levels))]
