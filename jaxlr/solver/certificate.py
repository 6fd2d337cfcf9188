"""The proof that a point is optimal: a bound on its gap, from duality. docs/solver.md derives it.

For any probabilities Q, with c = AᵀW(Q − Y), the objective exceeds the optimum by at most

    Σ w KL(Q ‖ P)  +  R(θ) + R*(−c) + c · θ

where R is the penalty. Q is P after a Newton step, to first order. The step may come from anywhere:
passes measure what it achieves, so a bad one gives a large bound and never a false one.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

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


class ProofPlan(NamedTuple):
    """How a proof is attempted. It decides how tight the bound is, and never whether it holds."""

    curvature: Curvature  # Of the rows below, or near it.
    rows: object = None  # The rows whose Q may differ from P. By default, all.
    with_ridge: bool = True  # Whether the step also moves entries under ridge, which need none.
    max_iterations: int = 0  # Of conjugate gradients; 0 if `curvature` is the exact Hessian.

    @property
    def is_exact(self) -> bool:
        """Whether `curvature` is the Hessian of all rows, at the very point."""
        return self.rows is None and self.with_ridge and not self.max_iterations


def certify(
    problem: Problem, point: Array, at: Evaluation, allowed: Array, plan: ProofPlan
) -> Certificate:
    """Bounds the gap at a point. One above `allowed` is not checked in full, and is no proof."""
    xp, penalty, n_rows = namespace(point), problem.penalty, problem.table.n_rows
    problem = problem if plan.rows is None else problem._replace(table=plan.rows)
    eps, whole = xp.finfo(point.dtype).eps, n_rows / problem.table.n_rows
    sizes, blur = problem.table.total(_rounding, point, problem.barrier, problem.centres)
    sizes = whole * sizes + abs(at.gradient) + penalty.l2 * abs(point)
    sizes = sizes if penalty.l1 is None else sizes + penalty.l1
    share = allowed / (8 * point.size)  # What one entry may add to the gap, with no further look.
    # An error that counts as none: 1e-5 in float64, or more if a last Newton step squares it.
    still = eps ** (0.2 if plan.is_exact else 0.32)
    solve = partial(_dual_point, problem, point, at.gradient, sizes, share, whole * still, plan)
    face = penalty.free & (plan.with_ridge | (penalty.l2 == 0)) & xp.ones(point.shape, bool)
    dual = solve(face, 0.0) if penalty.l1 is None else _under_l1(solve, penalty, point, face, share)

    # The penalty's terms come to (c + its own slope)² / 2 l2, with c at its worst within rounding.
    worst = ratio(penalty.free * dual.excess**2, 2 * penalty.l2)
    # Where that is too much, c must be what the step aimed at, to 11 digits of what it sums. What
    # is left over counts among the `errors` below.
    residual, aimed = abs(dual.slopes + penalty.l2 * dual.step), penalty.l2 * dual.step**2 / 2
    on_target = dual.face & (worst > 2 * aimed + share) & (residual <= eps**0.69 * sizes)
    gap = dual.sums.divergence + dual.slack + xp.where(on_target, aimed, worst).sum()
    gap += whole * blur + (32 * eps) ** 2 * abs(at.value)  # The point itself is rounded.
    is_feasible = (penalty.free | (point == 0)).all()
    gap = xp.where(is_feasible & (dual.sums.shrunk == 0) & (gap >= 0), gap, xp.inf)

    # Rounding in c is harmless only in directions whose curvature shows, or that move no row.
    doubtful = (gap <= allowed) & (on_target | dual.face & (penalty.l2 == 0))[..., :-1].any()
    if not plan.max_iterations:
        doubtful = doubtful and _is_singular(plan.curvature, penalty, dual)
    errors = on_target * (eps * sizes + residual)
    hidden, null = when(
        doubtful,
        lambda: _hidden_gap(problem, point, plan, dual.face, errors),
        (xp.zeros_like(gap), xp.zeros_like(point)),
    )
    # Each slope is small beside what it sums, or the ridge shows the coefficient's error small.
    negligible = still / 3 * (sizes + penalty.l2 * abs(point * (penalty.l2 > 0)).max())
    is_balanced = (abs(penalty.pseudo_gradient(point, at.gradient)) <= negligible).all()
    return Certificate((gap**0.5 + hidden**0.5) ** 2, is_balanced & (dual.sums.moved == 0), null)


class _DualSums(NamedTuple):
    change: Array  # What the step adds to c: the Hessian times it.
    divergence: Array  # At least Σ w KL(Q ‖ P).
    shrunk: Array  # Probabilities that the step changes by half or more.
    moved: Array  # Unsaturated logits that it changes by more than `still`.


class _DualPoint(NamedTuple):
    """Q, as the Newton step that gives it and what passes have measured about it."""

    face: Array  # The entries that the step moves.
    step: Array
    inverse: Operator  # The preconditioner on that face.
    sums: _DualSums
    slopes: Array  # c plus the penalty's slope.
    excess: Array  # The most that their size can be, given rounding and the freedom of L1 at 0.
    slack: Array | float = 0.0  # L1's own part of the gap.


def _dual_point(
    problem: Problem,
    point: Array,
    gradient: Array,
    sizes: Array,
    share: Array,
    still: Array,
    plan: ProofPlan,
    face: Array,
    signs: Array | float,
) -> _DualPoint:
    """Takes the Newton step on a face, with L1's slope at these signs, and measures it."""
    xp, penalty = namespace(point), problem.penalty
    slopes = gradient if penalty.l1 is None else gradient + penalty.l1 * signs
    # No step changes a column's sum of slopes over the classes. Leave it where rounding is largest.
    shares = face.all(0) * ratio(sizes, sizes.mean(0)) * (point.ndim == 2)
    common = penalty.common_slope(point, signs, face) * shares
    downhill, rounding = face * (common - slopes), 8 * xp.finfo(point.dtype).eps * sizes
    rough = plan.curvature.inverse(penalty, face)

    def inverse(vector: Array) -> Array:
        return centred_on(face, rough(vector - shares * vector.mean(0)))

    if plan.max_iterations:
        step, left, _ = conjugate_gradients(
            lambda v: face * problem.hessian_times(point, v),
            inverse,
            downhill,
            plan.max_iterations,
            tolerance=xp.maximum(rounding, (2 * penalty.l2 * share) ** 0.5),
            refinements=3 * isinstance(plan.curvature, FullHessian),
        )
    else:
        step = inverse(downhill)
    sums = problem.table.total(_dual_sums, point, problem.barrier, step, still)
    slopes = slopes + sums.change
    if plan.max_iterations:  # Q adds up the iterations' own changes, which keep more digits.
        slopes = xp.where(face, common - left - penalty.l2 * step, slopes)
    excess = abs(slopes) + rounding
    if penalty.l1 is not None:
        excess = xp.maximum(excess - penalty.l1 * (signs == 0), 0)
    return _DualPoint(face, step, inverse, sums, slopes, excess)


def _under_l1(
    solve: Callable[..., _DualPoint], penalty: Penalty, point: Array, movable: Array, share: Array
) -> _DualPoint:
    """The step is in the nonzero entries. A zero whose slope then passes l1 joins them.

    The tiniest coefficients count as zeros, at a price of twice their penalty.
    """
    price = 2 * penalty.l1 * abs(point)
    is_zero = (price <= share) & (penalty.l1 > 0)
    face, signs = movable & ~is_zero, np.sign(point) * ~is_zero
    for _ in range(4):
        dual = solve(face, signs)
        joining = movable & ~face & (dual.excess**2 > 2 * penalty.l2 * share)
        if not joining.any():
            break
        face, signs = face | joining, np.where(joining, np.sign(point), signs)
        signs = np.where(joining & (point == 0), -np.sign(dual.slopes), signs)
        if point.ndim == 2:
            total = ratio(len(point) * penalty.common_slope(point, signs, face), penalty.l1)
            signs = _balanced(signs, total, face.all(0) & (point == 0) & is_zero)
    return dual._replace(slack=price[is_zero].sum())


def _balanced(signs: Array, total: Array, adjustable: Array) -> Array:
    """A column's slopes sum to 0 over the classes, and at 0 any sign from −1 to 1 is allowed.

    `total` is what the penalty's slopes sum to now, in units of l1.
    """
    total = np.where(adjustable.any(0), total, 0)
    room = adjustable * (1 + np.sign(total) * signs)
    return signs - np.sign(total) * room * ratio(abs(total), np.maximum(abs(total), room.sum(0)))


def _rounding(
    point: Array, barrier: Barrier | None, centres: Array, batch: Batch
) -> tuple[Array, Array]:
    """The size of what each entry of the gradient sums, and the gap that rounded logits can hide.

    Undoing the columns' centring rounds the intercept, and so every logit, once more.
    """
    xp, z = namespace(point, batch.y), batch_logits(unpack(point), batch.X, batch.offset)
    terms = abs(row_maths(point, barrier, batch).loss_and_residual(z, batch.y.T)[1])
    if batch.y.ndim == z.ndim:  # With soft labels, P − Y itself can cancel.
        terms = terms + 2 * batch.y.T.astype(z.dtype) * (1 - batch.y.T.astype(z.dtype))
    X, link, sizes = batch.X.entrywise(abs), link_of(z), abs(point)
    reach = batch_logits(unpack(sizes), X) + (centres * sizes).sum(-1)[..., None]
    log_P, error = log_probabilities(link.by_class(z)), xp.finfo(z.dtype).eps * link.by_class(reach)
    top = is_largest(log_P)
    error = xp.where(top, 0, error + (top * error).sum(0))  # That of the margin to the top class.
    blur = (xp.exp(xp.minimum(0, log_P + 2 * error)) * error**2).sum(0)
    return pack(sum_over_rows(X, batch.weight * terms)), (batch.weight * blur).sum()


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


def _is_singular(hessian: Any, penalty: Penalty, dual: _DualPoint) -> bool:
    """Whether solving with the exact Hessian fails to undo multiplying by it."""
    scale = column_scale(hessian.diagonal(dual.face) + penalty.l2)
    vector = generic_vector(scale, dual.face)
    left = vector - dual.inverse(hessian.times(vector) + penalty.l2 * vector)
    return not (abs(left) * np.where(scale > 0, scale, 1)).max() <= np.finfo(float).eps ** 0.4


def _hidden_gap(
    problem: Problem, point: Array, plan: ProofPlan, face: Array, errors: Array
) -> tuple[Array, Array]:
    """The gap that `errors` in c could hide in directions of little curvature, and a null one."""
    xp, scale = namespace(point), column_scale(Jacobi.measure(problem, point).squares)
    vector = generic_vector(scale, face)
    found: Projection = project_on_null_space(
        problem, point, plan.curvature, face, vector, scale, errors, plan.max_iterations or 20
    )
    dual = problem.table.total(_dual_sums, point, problem.barrier, found.response.x, 1.0)
    # A sample's null direction may move other rows.
    is_seen = found.is_null & ((plan.rows is None) | ~found.null.any())
    is_finite = (dual.shrunk == 0) | ~problem.may_separate
    hidden = found.response.energy
    return xp.where(is_seen & is_finite & (hidden >= 0), hidden, xp.inf), found.null
