"""The default solver under `lax.while_loop`: Newton's method, with the same step and proof."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlr.model.compiling import compiled
from jaxlr.model.objective import Batch
from jaxlr.model.params import Array
from jaxlr.solver import costs
from jaxlr.solver.certificate import Certificate, ProofPlan, certify
from jaxlr.solver.curvature import FullHessian, Jacobi
from jaxlr.solver.margins import margins
from jaxlr.solver.problem import Evaluation, Penalty, Problem
from jaxlr.solver.step import Preconditioner, SolverState, line_search, newton_cg, search_direction
from jaxlr.solver.verdict import Goal, Iterate
from jaxlr.storage.table import OneBatch

MAX_NEWTON_STEPS = 200  # Enough to saturate a row with a value of 1e38, at one logit a step.
_MAX_FACTORED = 1_500  # With more coefficients, conjugate gradients replace the Cholesky factor.


class NewtonState(NamedTuple):
    """The loop's state."""

    state: SolverState
    steps: Array
    step: Array  # The last one.
    can_go_on: Array
    points: Array  # The start, and the point after each step.
    values: Array


def curvature_at(problem: Problem, point: Array) -> FullHessian | Jacobi:
    """The best preconditioner that is worth factoring at every step."""
    form = FullHessian if point.size <= _MAX_FACTORED else Jacobi
    return form.measure(problem, point)


def max_iterations(curvature: FullHessian | Jacobi) -> int:
    """Of conjugate gradients with this preconditioner."""
    return 20 if isinstance(curvature, FullHessian) else costs.MAX_ITERATIONS


def newton(
    problem: Problem, start: Array, tol: Array, settle: Array, record: bool = False
) -> tuple[NewtonState, Certificate]:
    """Steps until the gap is proved, or cannot be. `record` keeps the points on the way."""
    eps, kept = jnp.finfo(start.dtype).eps, MAX_NEWTON_STEPS + 1 if record else 1

    def take_step(loop: tuple[NewtonState, object, Array]) -> tuple[NewtonState, object, Array]:
        run, curvature = loop[0], curvature_at(problem, loop[0].state.point)
        model = Preconditioner(lambda face: curvature.inverse(problem.penalty, face))
        if isinstance(curvature, Jacobi):
            model = newton_cg(problem, run.state.point, curvature, max_iterations(curvature))
        direction = search_direction(problem, run.state, model)
        state, accepted = line_search(problem, run.state, direction)
        steps, value = run.steps + accepted, state.at.value
        vanished = problem.may_separate & (value <= eps**2 * problem.class_totals.sum())
        can_go_on = accepted & ~vanished & (steps < MAX_NEWTON_STEPS)
        trail = run.points.at[steps].set(state.point), run.values.at[steps].set(value)
        is_near = direction.decrease <= tol * value
        return NewtonState(state, steps, direction.step, can_go_on, *trail), curvature, is_near

    def try_to_prove(loop: tuple[NewtonState, Certificate]) -> tuple[NewtonState, Certificate]:
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(lambda: curvature_at(problem, start)))
        run, curvature, _ = jax.lax.while_loop(
            lambda inner: inner[0].can_go_on & ~inner[2], take_step, (loop[0], blank, False)
        )
        point, at = run.state[:2]
        plan = ProofPlan(curvature, max_iterations=max_iterations(curvature))
        certificate = certify(problem, point, at, tol * at.value, plan)
        is_met = (certificate.gap <= tol * at.value) & (certificate.settled | ~settle)
        # With no proof of its own to give, the loop gives up where the step seems to separate.
        main = jnp.where(abs(run.step) > eps**0.4 * abs(run.step).max(), run.step, 0)
        gains, rounding = problem.table.total(margins, main)
        separates = (gains >= -(eps**-0.4) * rounding).all() & (certificate.gap == jnp.inf)
        separates &= problem.may_separate
        is_idle = loop[1].gap <= certificate.gap
        is_idle &= loop[1].gap < jnp.inf
        return run._replace(can_go_on=run.can_go_on & ~(is_met | separates | is_idle)), certificate

    at, zero = problem.evaluate(start), jnp.zeros_like(start)
    state = SolverState(start, at, (), jnp.asarray(1.3, start.dtype))
    trail = jnp.broadcast_to(start, (kept, *start.shape)), jnp.full(kept, at.value)
    run = NewtonState(state, jnp.int32(0), zero, jnp.asarray(True), *trail)
    nothing = Certificate(jnp.asarray(jnp.inf, start.dtype), jnp.asarray(False), zero)
    return jax.lax.while_loop(lambda loop: loop[0].can_go_on, try_to_prove, (run, nothing))


@compiled(on_one_core=True)
def _recorded_newton(
    batch: Batch,
    penalty: Penalty,
    totals: Array,
    centres: Array,
    start: Array,
    goal: tuple[Array, Array],
) -> tuple[Array, Array, Array, Certificate]:
    """A whole small fit in one call. Gives its steps, points, values and last proof."""
    run, certificate = newton(
        Problem(OneBatch(batch), penalty, totals, centres), start, *goal, True
    )
    return run.steps, run.points, run.values, certificate


def in_one_call(problem: Problem, goal: Goal, start: np.ndarray | None) -> list[Iterate]:
    """The iterates of a plain fit from the origin, or none if the compiled loop cannot prove it."""
    is_plain = problem.measure is None and problem.penalty.l1 is None
    batch = problem.table.whole() if is_plain and start is None and goal.tol else None
    if batch is None:
        return []
    with jax.enable_x64(True):
        results = _recorded_newton(batch, *problem[1:4], problem.origin(), goal)
    steps, points, values, certificate = jax.tree.map(np.asarray, results)
    if not certificate.gap <= goal.tol * values[steps]:
        return []
    *way, last = (Iterate(points[i], Evaluation(values[i], None)) for i in range(steps + 1))
    return [*way, last._replace(status="converged", certificate=certificate)]
