"""Whether an optimum is finite and unique, and if not, which directions are to blame.

The test needs no linear program. At a converged point, take one exact Newton step, and let δ be its
change in a row's logits. If δ_k > Σⱼ Pⱼδⱼ − 1 for every class k off the label, then
P_k (1 + δ_k − Σⱼ Pⱼδⱼ) are positive weights under which the gradient vanishes, which proves that
the optimum is finite. Under separation, the step lowers some δ_k by 1 however far one has gone.

Directions here are contrasts against class 0: (K − 1, d + 1), flattened.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxlr.limits import MOST_HESSIAN_ROWS
from jaxlr.model.hessians import assemble, pack, row_mass, unpack, weighted_grams
from jaxlr.model.objective import Batch, batch_logits, link_of, sum_over_rows
from jaxlr.model.params import Array
from jaxlr.model.softmax_rows import others, pair_products, probabilities
from jaxlr.solver.curvature import Diagonal, Exact, Inverse, with_hessian
from jaxlr.solver.newton import hessian_times
from jaxlr.solver.planning import cost_of, draw_sample
from jaxlr.solver.problem import Problem, centred
from jaxlr.solver.spans import EPS, INVOLVED, Span, column_span, split


def probability_floor(n_rows: int, eps: float = EPS) -> float:
    """Smaller probabilities are raised to this, or rounding would hide their curvature."""
    return max(eps**0.64, min(100 * eps * n_rows, eps**0.5))


def _classes(point: Array, floor: Array, batch: Batch) -> tuple[Array, Array]:
    """Floored probabilities and targets, (K, n) for either model."""
    z = batch_logits(unpack(point), batch.X, batch.offset)
    link = link_of(z)
    P = jnp.maximum(probabilities(link.by_class(z)), floor)
    return P / P.sum(0), link.targets(z, batch.y.T)


def floored_sums(point: Array, floor: Array, batch: Batch) -> tuple[Array, Array]:
    """The gradient and the Hessian's blocks, with floored probabilities."""
    P, Y = _classes(point, floor, batch)
    residual = batch.weight * (P * others(Y) - Y * others(P))
    gradient = pack(sum_over_rows(batch.X, residual[1] if point.ndim == 1 else residual))
    return gradient, weighted_grams(batch.X, row_mass(batch) * pair_products(P))


def _retreats(point: Array, floor: Array, step: Array, batch: Batch) -> tuple[Array, Array]:
    """P, and how far the step lowers each class that a row's label rules out."""
    P, Y = _classes(point, floor, batch)
    change = batch_logits(unpack(step), batch.X)
    change = link_of(change).by_class(change)
    return P, jnp.where((Y == 0) & (batch.weight > 0), (P * change).sum(0) - change, -jnp.inf)


def count_retreats(point: Array, floor: Array, step: Array, batch: Batch) -> Array:
    """The number of (row, class) pairs that spoil the proof of a finite optimum."""
    return (~(_retreats(point, floor, step, batch)[1] < 0.5)).sum()


def _remaining_blocks(point: Array, floor: Array, step: Array, batch: Batch) -> Array:
    """A Hessian with the same null space as the one in the limit, and no small eigenvalues."""
    P, retreats = _retreats(point, floor, step, batch)
    vanishing = ((retreats > 0.01) & (P < 1e-4)) | ((retreats > -jnp.inf) & (floor >= P))
    return weighted_grams(batch.X, pair_products(~vanishing * (batch.weight > 0) * 1.0))


def contrast_hessian(blocks: np.ndarray, point: np.ndarray) -> np.ndarray:
    """The Hessian with class 0 held still."""
    first = point.shape[-1] if point.ndim == 2 else 0
    return assemble(blocks, point.ndim == 2)[first:, first:]


class Diagnosis(NamedTuple):
    """What keeps an optimum from being finite and unique. The empty record means nothing does."""

    dependent: Span | None = None  # Of the columns.
    separated: np.ndarray | None = None  # The terms with no finite value, the weightiest first.
    classes: np.ndarray | None = None  # The classes that are separated from the rest.
    complete: bool = False  # Whether every row is classified right.
    limit: Span | None = None  # Of the contrasts' Hessian in the limit.


def diagnose(problem: Problem, point: np.ndarray, loss: float, converged: bool) -> Diagnosis:
    """Examines the unpenalised terms. Short of convergence, only a perfect fit proves anything."""
    free, n_classes = problem.penalty.unpenalised, len(problem.class_totals)
    if not free[:-1].any():
        absent = np.flatnonzero(problem.class_totals == 0)
        separated = converged and free[-1] and len(absent)
        return Diagnosis(None, np.empty(0, int), absent) if separated else Diagnosis()
    if problem.is_perfect(loss):
        terms = _by_weight(point, free & np.atleast_2d(point).any(0))
        return Diagnosis(None, _enough(problem, point, terms), np.arange(n_classes), complete=True)
    if not converged:
        return Diagnosis()
    if math.prod(problem.shape) > MOST_HESSIAN_ROWS:
        return _diagnose_large(problem, point)
    return Diagnosis() if _proved_on_sample(problem, point) else _diagnose_exactly(problem, point)


def _by_weight(point: np.ndarray, involved: np.ndarray) -> np.ndarray:
    order = np.argsort(-abs(np.atleast_2d(point)[:, :-1]).max(0), kind="stable")
    return order[involved[order]]


def _enough(problem: Problem, point: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """The first few terms if they classify every row on their own, as a leaked label does."""
    for count in range(1, min(4, len(terms))):
        kept = np.isin(np.arange(point.shape[-1]), [*terms[:count], point.shape[-1] - 1])
        if problem.is_perfect(problem.evaluate(100 * point * kept).value):
            return terms[:count]
    return terms


def _as_step(contrasts: np.ndarray, point: np.ndarray) -> np.ndarray:
    return np.append(np.zeros(point.size - contrasts.size), contrasts).reshape(point.shape)


def contrasts_of(gradient: np.ndarray) -> np.ndarray:
    """The gradient with class 0 held still."""
    return (gradient[1:] if gradient.ndim == 2 else gradient).ravel()


def _proved_on_sample(problem: Problem, point: np.ndarray) -> bool:
    """The proof holds with the whole gradient and the Hessian of any rows that have full rank."""
    sample, gradient = draw_sample(problem), None
    if sample is not None:
        gradient = problem.evaluate(point).gradient
    rows = sample or problem.table
    if sample is None and cost_of(Exact, problem) > 2e7:
        return False  # Here a first try would cost as much as the full examination.
    own, blocks = rows.total(with_hessian, point)
    hessian = contrast_hessian(blocks, point)
    span = split(hessian, np.resize(problem.penalty.unpenalised, len(hessian)), 1e-8)
    if span.null.size:
        return False
    slopes = contrasts_of(own.gradient if gradient is None else gradient)
    step = _as_step(-span.range @ (span.range.T @ slopes), point)
    return not rows.total(count_retreats, point, 0.0, step)


def _diagnose_exactly(problem: Problem, point: np.ndarray) -> Diagnosis:
    table, free, width = problem.table, problem.penalty.unpenalised, point.shape[-1]
    columns, floor = column_span(table, free), probability_floor(table.n_rows)
    dependent = columns if columns.null.size else None
    gradient, blocks = table.total(floored_sums, point, floor)
    hessian = contrast_hessian(blocks, point)
    n_contrasts = len(hessian) // width
    basis = np.kron(np.eye(n_contrasts), columns.range)
    newton = np.linalg.solve(basis.T @ hessian @ basis, basis.T @ contrasts_of(gradient))
    step = _as_step(-basis @ newton, point)
    if not table.total(count_retreats, point, floor, step):
        return Diagnosis(dependent)

    remaining = contrast_hessian(table.total(_remaining_blocks, point, floor, step), point)
    limit = split(remaining, np.resize(free, len(remaining)))
    if limit.null.shape[1] <= n_contrasts * columns.null.shape[1]:
        return Diagnosis(dependent)
    directions = (limit.scale[:, None] * limit.null).reshape(n_contrasts, width, -1)
    directions = _sparsest(directions / columns.scale[:, None], columns.null)
    sizes = np.linalg.norm(directions, axis=(0, 2))
    terms = _by_weight(point, sizes > INVOLVED * sizes.max())
    return Diagnosis(dependent, terms, _classes_apart(directions), limit=limit)


def _sparsest(directions: np.ndarray, null: np.ndarray) -> np.ndarray:
    """The same moves of the logits by the fewest columns, where dependent ones offer a choice.

    Reweighted least squares drives the entries that can vanish to 0.
    """
    weights = np.ones(len(null))
    for _ in range(30 * bool(null.size)):
        directions = directions - null @ (
            np.linalg.pinv(null * weights[:, None]) * weights @ directions
        )
        sizes = np.linalg.norm(directions, axis=(0, 2))
        weights = (sizes + 1e-9 * sizes.max()) ** -0.75
    return directions


def _classes_apart(directions: np.ndarray) -> np.ndarray:
    """The classes outside the largest group that the directions move as one."""
    moves = np.concatenate([np.zeros_like(directions[:1]), directions]).reshape(
        len(directions) + 1, -1
    )
    near = INVOLVED * abs(moves).max()
    group = max((abs(moves - move).max(1) <= near for move in moves), key=np.sum)
    return np.flatnonzero(~group) if group.sum() > 1 else np.arange(len(moves))


def _diagnose_large(problem: Problem, point: np.ndarray) -> Diagnosis:
    """Too many coefficients to factor: the step comes from conjugate gradients."""
    from scipy.sparse.linalg import LinearOperator, cg

    table, free, size = problem.table, problem.penalty.unpenalised, point.size
    inverse = Diagonal.measure(table, point).inverse(problem.penalty._replace(free=free))

    def operator(function: Inverse) -> LinearOperator:
        return LinearOperator(
            (size, size), lambda v: free * function(v.reshape(point.shape)), dtype=float
        )

    flat, _ = cg(
        operator(lambda v: table.total(hessian_times, point, v)),
        -(free * problem.evaluate(point).gradient).ravel(),
        maxiter=50,
        M=operator(lambda v: centred(inverse(v))),
    )
    step = flat.reshape(point.shape)
    columns = column_span(table, free) if len(free) <= MOST_HESSIAN_ROWS // 2 else None
    dependent = columns if columns is not None and columns.null.size else None
    if not table.total(count_retreats, point, 0.0, step):
        return Diagnosis(dependent)
    moved = abs(np.atleast_2d(step)) > 0.01 * abs(step).max()
    classes = np.flatnonzero(moved.any(1)) if point.ndim == 2 else np.arange(2)
    return Diagnosis(dependent, _by_weight(step, moved.any(0)), classes)
