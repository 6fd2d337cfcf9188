"""The default solver as one traced loop, with fresh curvature at every step: Newton's method."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.sparse.linalg import cg

from jaxlr.model.hessians import assemble, data_hessian_times, pack, unpack
from jaxlr.model.objective import Batch
from jaxlr.model.params import Array
from jaxlr.model.products import Scaling
from jaxlr.solver.curvature import Diagonal, balanced, diagonal_sums, hessian_blocks, with_hessian
from jaxlr.solver.outliers import doubt
from jaxlr.solver.problem import Evaluation, Penalty, centred, loss_and_gradient
from jaxlr.solver.search import LONGEST_STREAK, TOLERANCE, Search, accepts, aim, shortened
from jaxlr.storage.pieces import Piece, block_by_block
from jaxlr.storage.table import RowSum
from jaxlr.storage.threads import ON_ONE_CORE

MOST_TRIALS = 100
MOST_FACTORED = 1_500  # With more coefficients, conjugate gradients replace the Cholesky factor.
_MOST_GUESSES = 20

Total = Callable[..., Any]
"""`total(function, *args)`, as for a table."""


class Limits(NamedTuple):
    """The gap must reach `tol`, and then goes on towards `polished`: each times value + `floor`."""

    tol: Array | float
    polished: Array | float
    floor: Array | float


class Run(NamedTuple):
    """The loop's state."""

    search: Search
    steps: Array
    trials: Array
    streak: Array  # Trials since the gap came within the tolerance.
    done: Array
    diagonal: Array  # Of the Hessian at the last trial.
    losses: Array  # The objective at the start and after each step.


def hessian_times(point: Array, vector: Array, batch: Batch) -> Array:
    """The summed cross-entropy's Hessian times a packed vector."""
    return pack(data_hessian_times(unpack(point), unpack(vector), batch))


def _cholesky_solve(matrix: Array, vector: Array) -> Array:
    factor = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
    return jax.scipy.linalg.cho_solve((factor, True), vector)


def solve_factored(blocks: Array, penalty: Penalty, vector: Array) -> Array:
    """(H + l2)⁻¹ · vector, from the Hessian's blocks."""
    l2, free = (jnp.broadcast_to(v, vector.shape).ravel() for v in (penalty.l2, penalty.free))
    matrix, scale = balanced(assemble(blocks, vector.ndim == 2), l2, free)
    return centred((scale * _cholesky_solve(matrix, scale * vector.ravel())).reshape(vector.shape))


def solve_hessian(
    total: Total, point: Array, penalty: Penalty, vector: Array, rtol: float
) -> Array:
    """(H + l2)⁻¹ · vector. A large system is solved to a relative residual of `rtol`."""
    if math.prod(point.shape) <= MOST_FACTORED:
        return solve_factored(total(hessian_blocks, point), penalty, vector)
    inverse = Diagonal(*total(diagonal_sums, point)).inverse(penalty)

    def times(v: Array) -> Array:
        return total(hessian_times, point, centred(v)) + penalty.l2 * v

    def solve(times: Callable[[Array], Array], b: Array) -> Array:
        return cg(times, b, tol=rtol, M=lambda v: centred(inverse(centred(v))))[0]

    # On its own, `cg` cannot be transposed inside a derivative rule.
    return jax.lax.custom_linear_solve(times, centred(vector), solve, symmetric=True)


def _lasso_step(blocks: Array, penalty: Penalty, point: Array, gradient: Array) -> Array:
    """The step to the minimum of a quadratic model plus L1, for two classes; NaN if none is found.

    It guesses each coefficient's sign, solves with those held, and guesses again until they repeat.
    """
    matrix, scale = balanced(blocks[0], penalty.l2, penalty.free)
    x = point / jnp.where(penalty.free, scale, 1)
    gradient, l1 = gradient * scale, penalty.l1 * scale

    def signs_after(step: Array) -> Array:
        alone = x + step - gradient - matrix @ step  # Where each would go with no penalty.
        return jnp.where(l1 == 0, penalty.free, jnp.sign(alone) * (abs(alone) > l1))

    def improve(state: Any) -> Any:
        _, signs, _, count = state
        active, dropped = signs != 0, -x * (signs == 0)
        face = jnp.where(active & active[:, None], matrix, jnp.eye(len(x)))
        step = dropped - _cholesky_solve(face, active * (gradient + l1 * signs + matrix @ dropped))
        new = signs_after(step)
        new = jnp.where(new * signs < 0, 0, new)  # Flipping at once often goes round in circles.
        return jnp.where(active, step * scale, -point), new, (new == signs).all(), count + 1

    start = jnp.zeros_like(x), signs_after(jnp.zeros_like(x)), False, 0
    step, _, settled, _ = jax.lax.while_loop(
        lambda state: ~state[2] & (state[3] < _MOST_GUESSES), improve, start
    )
    return jnp.where(settled, step, jnp.nan)


def _stretched(new: Search, old: Search) -> Search:
    """Lengthens a step far from the optimum, where Newton's fall short as curvature drops.

    The more of its slope the last step had left at its end, the longer is the next.
    """
    left = (new.at.gradient * old.direction).sum() / old.slope
    length = jnp.where(old.length == 0, 1.3, jnp.clip(old.length * (0.8 + 2 * left), 1, 2))
    far = (new.length == 1) & (new.gap > 1e-3 * new.at.value)
    return new._replace(length=jnp.where(far, length, new.length))


def newton(
    total: Total, start: Array, penalty: Penalty, limits: Limits, lasso: bool = False
) -> Run:
    """Steps until the limits are reached or the trials run out."""
    (tol, polished, floor), least = limits, jnp.finfo(start.dtype).tiny

    def propose(point: Array) -> tuple[Search, Array]:
        if point.size > MOST_FACTORED:
            at = penalty.added_to(total(loss_and_gradient, point), point)
            step = -solve_hessian(total, point, penalty, at.gradient, 1e-4)
            return aim(point, at, step), total(diagonal_sums, point)[1]
        data, blocks = total(with_hessian, point)
        at = penalty.added_to(data, point)
        diagonal = assemble(blocks, point.ndim == 2).diagonal().reshape(point.shape)
        if lasso:
            step = _lasso_step(blocks, penalty, point, at.gradient)
            return aim(point, at, step, penalty.l1), diagonal
        return aim(point, at, -solve_factored(blocks, penalty, at.gradient)), diagonal

    def advance(run: Run) -> Run:
        old, (new, diagonal) = run.search, propose(run.search.trial)
        accepted = (run.trials == 0) | accepts(old, new.at)
        new = _stretched(new, old)
        search = jax.tree.map(partial(jnp.where, accepted), new, shortened(old, new.at))
        steps, size = run.steps + accepted, search.at.value + floor
        gap = jnp.maximum(search.gap, least) * doubt(diagonal, run.diagonal, penalty.l2)
        streak = jnp.where(gap < tol * size, run.streak + 1, 0)
        quadratic = (run.trials > 0) & (gap < jnp.minimum(tol, TOLERANCE) * size)
        after_last_step = gap * jnp.where(quadratic, jnp.minimum(1, gap / old.gap), 1) ** 2
        done = ~(after_last_step >= polished * size) | (streak == LONGEST_STREAK)
        losses = jnp.where(jnp.arange(MOST_TRIALS) == steps, search.at.value, run.losses)
        return Run(search, steps, run.trials + 1, streak, done, diagonal, losses)

    zero, huge = jnp.zeros_like(start), jnp.array(jnp.inf, start.dtype)
    search = Search(start, Evaluation(huge, zero), zero, -huge, jnp.zeros_like(huge))
    run = Run(search, -1, 0, 0, False, zero + huge, jnp.zeros(MOST_TRIALS, start.dtype))
    run = jax.lax.while_loop(lambda run: ~run.done & (run.trials < MOST_TRIALS), advance, run)
    return _with_last_step(run, floor)


def _with_last_step(run: Run, floor: Array | float) -> Run:
    """This near the optimum the quadratic model is exact, so no pass need check the step."""
    search, value = run.search, run.search.at.value
    close = (run.streak > 0) & (search.gap < TOLERANCE * (value + floor))
    point = jnp.where(close, search.trial, search.point)
    at = search.at._replace(value=jnp.where(close, value - search.gap, value))
    return run._replace(search=search._replace(point=point, at=at), steps=run.steps + close)


@partial(jax.jit, static_argnames=("block", "lasso"), compiler_options=ON_ONE_CORE)
def newton_on_piece(
    piece: Piece,
    scaling: Scaling,
    block: int,
    start: Array,
    penalty: Penalty,
    limits: Limits,
    lasso: bool,
) -> tuple[Array, ...]:
    """A whole small fit in one call. Gives the point, its loss, the history, steps and verdict."""

    def total(function: RowSum, *args: Any) -> Any:
        return block_by_block(function, args, piece, scaling, block)

    run = newton(total, start, penalty, limits, lasso)
    return run.search.point, run.search.at.value, run.losses, run.steps, run.streak > 0
