"""The proof that a point is optimal: a bound on its gap, from duality. docs/solver.md derives it.

For any probabilities Q, with c = AᵀW(Q − Y), the objective exceeds the optimum by at most

    Σ w KL(Q ‖ P)  +  R(θ) + R*(−c) + c · θ

where R is the penalty. Q is P after a Newton step, to first order. The step may come from anywhere:
passes measure what it achieves, so a bad one gives a large bound and never a false one.
"""

from typing import NamedTuple

import numpy as np

from jaxlr.model.hessians import pack, row_mass, unpack
from jaxlr.model.namespace import namespace, when
from jaxlr.model.objective import Batch, batch_logits, link_of, sum_over_rows
from jaxlr.model.params import Array
from jaxlr.model.softmax_rows import is_largest, log_probabilities
from jaxlr.solver.barrier import Barrier, row_maths
from jaxlr.solver.curvature import Curvature, FullHessian, Jacobi
from jaxlr.solver.linear import Operator, conjugate_gradients, ratio
from jaxlr.solver.margins import Projection, column_scale, generic_vector, project_on_null_space
from jaxlr.solver.problem import Evaluation, Penalty, Problem, centred_on


class Certificate(NamedTuple):
    """What is proved about a point."""

    gap: Array  # At least objective − optimum; infinite where nothing is proved.
    settled: Array  # Whether the coefficients are accurate too, those of rare columns included.
    null: Array  # A direction that moves no row, if the proof met one; or else 0.


class Effort(NamedTuple):
    """How a proof is attempted. It decides how tight the bound is, and never whether it holds."""

    curvature: Curvature  # Of the rows below, or near it.
    rows: object = None  # The rows whose Q may differ from P. By default, all.
    with_ridge: bool = True  # Whether the step also moves entries under ridge, which need none.
    max_iterations: int = 0  # Of conjugate gradients; 0 if `curvature` is the exact Hessian.

    @property
    def is_exact(self) -> bool:
        """Whether `curvature` is the Hessian of all rows, at the very point."""
        return self.rows is None and not self.max_iterations


def certify(
    problem: Problem, point: Array, at: Evaluation, allowed: Array, effort: Effort
) -> Certificate:
    """Bounds the gap at a point. A bound above `allowed` is not checked in full, and proves nothing."""
    xp, penalty, n_rows = namespace(point), problem.penalty, problem.table.n_rows
    problem = problem if effort.rows is None else problem._replace(table=effort.rows)
    eps, whole = xp.finfo(point.dtype).eps, n_rows / problem.table.n_rows
    sizes, blur = problem.table.total(_rounding, point, problem.barrier, problem.centres)
    sizes = whole * sizes + abs(at.gradient) + penalty.l2 * abs(point)
    sizes = sizes if penalty.l1 is None else sizes + penalty.l1
    rounding, share = 8 * eps * sizes, allowed / (8 * point.size)
    face, signs, slack = _face(penalty, point, at.gradient, rounding, share, effort.with_ridge)
    slopes = at.gradient if penalty.l1 is None else at.gradient + penalty.l1 * signs
    # No step changes a column's sum of slopes over the classes. Leave it where rounding is largest.
    common = penalty.common_slope(point, signs, face) * ratio(sizes, sizes.mean(0))
    downhill, inverse = face * (common - slopes), effort.curvature.inverse(penalty, face)

    def precondition(vector: Array) -> Array:
        return centred_on(face, inverse(vector))

    if effort.max_iterations:
        tolerance = xp.maximum(rounding, (2 * penalty.l2 * share) ** 0.5)
        step, left = conjugate_gradients(
            lambda v: face * problem.hessian_times(point, v),
            precondition,
            downhill,
            lambda residual, _: ratio(abs(residual), tolerance).max(),
            effort.max_iterations,
            3 * isinstance(effort.curvature, FullHessian),
        )
    else:
        step = precondition(downhill)
    # An error that counts as none: 1e-5 in float64, or its root where a last Newton step squares it.
    still = eps ** (0.2 if effort.is_exact else 0.32)
    dual = problem.table.total(_dual_sums, point, problem.barrier, step, whole * still)
    slopes = slopes + dual.change
    if (
        effort.max_iterations
    ):  # Q is the sum of the iterations' own changes, which keep more digits.
        slopes = xp.where(face, common - left - penalty.l2 * step, slopes)

    # The penalty's terms come to (c + its own slope)² / 2 l2, with c at its worst within rounding.
    excess = abs(slopes) + rounding
    if penalty.l1 is not None:
        excess = xp.maximum(excess - penalty.l1 * (signs == 0), 0)
    worst = ratio(penalty.free * excess**2, 2 * penalty.l2)
    # Where that is too much, c must be what the step aimed at, to within a long sum's rounding.
    residual, aimed = abs(slopes + penalty.l2 * step), penalty.l2 * step**2 / 2
    on_target = face & (worst > 2 * aimed + share) & (residual <= eps**0.69 * sizes)
    gap = dual.divergence + whole * blur + slack + xp.where(on_target, aimed, worst).sum()
    gap = xp.where((dual.shrunk == 0) & (gap >= 0), gap, xp.inf)

    # Rounding in c is harmless only in directions whose curvature shows, or that move no row.
    doubtful = (gap <= allowed) & on_target[..., :-1].any()
    if not effort.max_iterations:
        assert isinstance(effort.curvature, FullHessian)
        doubtful = doubtful and _is_singular(effort.curvature, penalty, face, precondition)
    errors = on_target * (eps * sizes + residual)
    hidden, null = when(
        doubtful,
        lambda: _hidden_gap(problem, point, effort, face, errors),
        (xp.zeros_like(gap), xp.zeros_like(point)),
    )
    # Each slope is small beside what it sums, or the ridge alone shows the coefficient's error small.
    negligible = still / 3 * (sizes + penalty.l2 * abs(point * (penalty.l2 > 0)).max())
    is_balanced = (abs(penalty.pseudo_gradient(point, at.gradient)) <= negligible).all()
    return Certificate((gap**0.5 + hidden**0.5) ** 2, is_balanced & (dual.moved == 0), null)


def _face(
    penalty: Penalty, point: Array, gradient: Array, rounding: Array, share: Array, with_ridge: bool
) -> tuple[Array, Array | float, Array | float]:
    """The entries that the Newton step moves, the sign of L1's slope in each, and a part of the gap.

    That part is the price of taking the tiniest coefficients for zeros, whose slope is then free.
    """
    xp = namespace(point)
    face = xp.broadcast_to(penalty.free & (with_ridge | (penalty.l2 == 0)), point.shape)
    if penalty.l1 is None:
        return face, 0.0, 0.0
    price = 2 * penalty.l1 * abs(point)
    is_zero = (price <= share) & (penalty.l1 > 0)
    # A zero whose slope is as near l1 as the others' are may be tied with them, so it moves too.
    off = abs(gradient + penalty.l1 * np.sign(point)) / penalty.l1
    nearness = min(1e-3, 4 * np.where(~is_zero & (penalty.l1 > 0), off, 0).max())
    face = face & (~is_zero | (abs(gradient) + rounding >= penalty.l1 * (1 - nearness)))
    return face, np.where(is_zero, -np.sign(gradient) * face, np.sign(point)), price[is_zero].sum()


def _rounding(
    point: Array, barrier: Barrier | None, centres: Array, batch: Batch
) -> tuple[Array, Array]:
    """The size of what each entry of the gradient sums, and the gap that rounded logits can hide.

    Undoing the columns' centring rounds the intercept, and so every logit, once more.
    """
    xp, z = namespace(point, batch.y), batch_logits(unpack(point), batch.X, batch.offset)
    residual = row_maths(point, barrier, batch).loss_and_residual(z, batch.y.T)[1]
    X, link, sizes = batch.X.entrywise(abs), link_of(z), abs(point)
    reach = batch_logits(unpack(sizes), X) + (centres * sizes).sum(-1)[..., None]
    log_P, error = log_probabilities(link.by_class(z)), xp.finfo(z.dtype).eps * link.by_class(reach)
    top = is_largest(log_P)
    error = xp.where(top, 0, error + (top * error).sum(0))  # That of the margin to the top class.
    blur = (xp.exp(xp.minimum(0, log_P + 2 * error)) * error**2).sum(0)
    return pack(sum_over_rows(X, batch.weight * abs(residual))), (batch.weight * blur).sum()


class _DualSums(NamedTuple):
    change: Array  # What the step adds to c: the Hessian times it.
    divergence: Array  # At least Σ w KL(Q ‖ P).
    shrunk: Array  # Probabilities that the step changes by half or more.
    moved: Array  # Unsaturated logits that it changes by more than `still`.


def _dual_sums(
    point: Array, barrier: Barrier | None, step: Array, still: Array, batch: Batch
) -> _DualSums:
    """Q = P + (each row's Hessian) · (the step's change in its logits).

    No probability may lose half of itself. Q is then well above 0 and keeps its digits, and with no
    penalty that proves the optimum finite. A barrier shifts P first.
    """
    xp, z = namespace(point, batch.y), batch_logits(unpack(point), batch.X, batch.offset)
    link, mass = row_maths(point, barrier, batch), row_mass(batch)
    change = link.curvature_times(z, batch_logits(unpack(step), batch.X))
    by_class = change if z.ndim == 2 else xp.stack([-change, change])
    log_P = log_probabilities(link_of(z).by_class(z))
    P = xp.exp(log_P)
    shift = 0 if barrier is None else link.shift(z)
    start, difference = P + shift, by_class + shift
    # Where Q ≥ P / 2, Q log(Q / P) − Q + P is at most 0.62 (Q − P)² / P, and that cannot cancel.
    terms = 0.62 * difference * ratio(difference, P)
    if barrier is not None:
        Q = P + difference
        doubled = 2 * (Q * (xp.log(Q) - log_P) - difference)  # Far out, log P has few digits.
        terms = xp.where(abs(difference) <= P / 2, terms, doubled)
    size, counted = abs(by_class), mass > 0
    return _DualSums(
        pack(sum_over_rows(batch.X, mass * change)),
        xp.where(counted, mass * terms.sum(0), 0).sum(),
        (counted & ~(size <= start / 2)).sum(),
        (counted & (size > still * xp.maximum(start, still**2))).sum(),
    )


def _is_singular(hessian: FullHessian, penalty: Penalty, face: Array, inverse: Operator) -> bool:
    """Whether solving with the Hessian fails to undo multiplying by it."""
    scale = column_scale(hessian.diagonal(face) + penalty.l2)
    vector = centred_on(face, face * generic_vector(scale, penalty.l2 * face))
    left = vector - inverse(hessian.times(vector) + penalty.l2 * vector)
    return not (abs(left) * np.where(scale > 0, scale, 1)).max() <= np.finfo(float).eps ** 0.4


def _hidden_gap(
    problem: Problem, point: Array, effort: Effort, face: Array, errors: Array
) -> tuple[Array, Array]:
    """The gap that `errors` in c could hide in directions of little curvature, and a null one."""
    xp, scale = namespace(point), column_scale(Jacobi.measure(problem, point).squares)
    vector = centred_on(face, face * generic_vector(scale, point))
    found: Projection = project_on_null_space(
        problem, point, effort.curvature, face, vector, scale, errors, effort.max_iterations or 20
    )
    dual = problem.table.total(_dual_sums, point, problem.barrier, found.response, 1.0)
    # A sample's null direction may move other rows.
    is_seen = found.is_null & ((effort.rows is None) | ~found.null.any())
    is_finite = (dual.shrunk == 0) | ~problem.may_separate
    hidden = abs((found.response * dual.change).sum())
    return xp.where(is_seen & is_finite & (hidden >= 0), hidden, xp.inf), found.null
