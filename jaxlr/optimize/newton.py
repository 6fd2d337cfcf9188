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
from jaxlr.optimize.curvature import Diagonal, balanced, diagonal_sums, hessian_blocks
from jaxlr.optimize.problem import Evaluation, Penalty, centred, loss_and_gradient
from jaxlr.optimize.search import LONGEST_STREAK, Search, accepts, aim, shortened
from jaxlr.storage.pieces import Piece, block_by_block
from jaxlr.storage.threads import ON_ONE_CORE

MOST_TRIALS = 100
MOST_FACTORED = 1_500  # With more coefficients, conjugate gradients replace the Cholesky factor.

Total = Callable[..., Any]
"""`total(function, *args)`, as for a table."""


class Run(NamedTuple):
    """The loop's state."""

    search: Search
    steps: Array
    trials: Array
    streak: Array  # Trials since the gap came within the tolerance.
    done: Array
    losses: Array  # The objective at the start and after each step.


def hessian_times(point: Array, vector: Array, batch: Batch) -> Array:
    """The summed cross-entropy's Hessian times a packed vector."""
    return pack(data_hessian_times(unpack(point), unpack(vector), batch))


def solve_factored(blocks: Array, penalty: Penalty, vector: Array) -> Array:
    """(H + l2)⁻¹ · vector, from the Hessian's blocks."""
    l2, free = (jnp.broadcast_to(v, vector.shape).ravel() for v in (penalty.l2, penalty.free))
    matrix, scale = balanced(assemble(blocks, vector.ndim == 2), l2, free)
    factor = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
    solution = jax.scipy.linalg.cho_solve((factor, True), scale * vector.ravel())
    return centred((scale * solution).reshape(vector.shape))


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


def _with_blocks(point: Array, batch: Batch) -> tuple[Evaluation, Array]:
    return loss_and_gradient(point, batch), hessian_blocks(point, batch)


def newton(
    total: Total, start: Array, penalty: Penalty, tol: Array, polished: Array, floor: Array
) -> Run:
    """Runs until the relative gap is under `tol`, and on towards `polished`."""

    def propose(point: Array) -> Search:
        if math.prod(point.shape) <= MOST_FACTORED:
            data, blocks = total(_with_blocks, point)
            at = penalty.added_to(data, point)
            return aim(point, at, -solve_factored(blocks, penalty, at.gradient))
        at = penalty.added_to(total(loss_and_gradient, point), point)
        return aim(point, at, -solve_hessian(total, point, penalty, at.gradient, 1e-4))

    def advance(run: Run) -> Run:
        old, new = run.search, propose(run.search.trial)
        accepted = (run.trials == 0) | accepts(old, new.at)
        search = jax.tree.map(partial(jnp.where, accepted), new, shortened(old, new.at))
        steps, size = run.steps + accepted, search.at.value + floor
        streak = jnp.where(search.gap < tol * size, run.streak + 1, 0)
        done = ~(search.gap >= polished * size) | (streak == LONGEST_STREAK)
        losses = jnp.where(jnp.arange(MOST_TRIALS) == steps, search.at.value, run.losses)
        return Run(search, steps, run.trials + 1, streak, done, losses)

    zero, huge = jnp.zeros_like(start), jnp.array(jnp.inf, start.dtype)
    search = Search(start, Evaluation(huge, zero), zero, -huge, jnp.zeros_like(huge))
    run = Run(search, -1, 0, 0, False, jnp.zeros(MOST_TRIALS, start.dtype))
    return jax.lax.while_loop(lambda run: ~run.done & (run.trials < MOST_TRIALS), advance, run)


@partial(jax.jit, static_argnames="block", compiler_options=ON_ONE_CORE)
def newton_on_piece(piece: Piece, scaling: Scaling, block: int, *problem: Any) -> tuple[Array, ...]:
    """A whole small fit in one call. Gives the point, the losses, the steps, and the verdict."""
    run = newton(
        lambda function, *args: block_by_block(function, args, piece, scaling, block), *problem
    )
    return run.search.point, run.losses, run.steps, run.streak > 0
