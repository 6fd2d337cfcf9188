"""`solve`: a fit as a function that `jit`, `vmap` and `grad` can transform."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from jaxlr.model.arguments import (
    as_array,
    as_floats,
    as_params,
    checked_arguments,
    loss_arguments,
    nan_unless,
)
from jaxlr.model.compiling import compiled
from jaxlr.model.hessians import pack, unpack
from jaxlr.model.meshes import on_any_mesh, replicated
from jaxlr.model.namespace import contract
from jaxlr.model.objective import Batch, data_loss, link_of, objective
from jaxlr.model.params import Array, Params, class_shape
from jaxlr.model.products import Scaling
from jaxlr.solver.linear import conjugate_gradients
from jaxlr.solver.problem import Penalty, Problem
from jaxlr.solver.traceable import curvature_at, max_iterations, newton
from jaxlr.solver.verdict import SINGLE_TOLERANCE, TOLERANCE
from jaxlr.storage.table import OneBatch


class SolveInfo(NamedTuple):
    """`converged` is True only where the gap is proved, and so never without a finite optimum."""

    converged: Array
    loss: Array
    steps: Array
    gap: Array  # The proved bound on (loss − optimum) ÷ loss, or infinity.


def solve(
    X: Array,
    y: Array,
    n_classes: int,
    *,
    intercept: bool = True,
    init: Params | None = None,
    tol: float | None = None,
    **loss_options: Any,
) -> tuple[Params, SolveInfo]:
    """The parameters that minimise `loss`, by the default solver, under `jit`, `vmap` or `grad`.

    Derivatives with respect to X, soft labels, weights, offsets and `l2` come from the optimality
    condition, not from unrolling the solver. Where `info.converged` is False they are NaN.

    Args:
        X, y: The rows and their labels, as `loss` takes them.
        n_classes: The number of classes. It must be static.
        intercept: Whether there is one. Without, it stays at 0.
        init: Where to start, if that is better than zeros.
        tol: The relative gap to prove. By default, 1e-10 in float64 and 1e-6 in float32.
        **loss_options: Those of `loss`, such as `l2` and `sample_weight`.

    Returns:
        The parameters, and `info` with `converged`, `loss`, `steps` and `gap`.

    >>> X, y = jnp.repeat(jnp.array([[0.0], [1.0]]), 4, 0), jnp.array([1, 0, 0, 0, 1, 1, 1, 0])
    >>> slopes = jax.vmap(lambda l2: solve(X, y, 2, l2=l2)[0].coef[0])(jnp.array([0.0, 0.1]))
    >>> [round(float(slope), 3) for slope in slopes]
    [2.197, 0.773]
    """
    _, given, l2, mean = loss_arguments(Params(0.0, 0.0), X, y, **loss_options)
    init = None if init is None else as_params(init, "init")

    def run(*arrays: Any) -> tuple[Params, SolveInfo]:
        return _solve(*arrays, n_classes, bool(intercept), mean)

    return on_any_mesh(run, replicated, given, l2, init, as_array(tol))


@compiled(static_argnames=("n_classes", "intercept", "mean"))
def _solve(
    given: Batch,
    l2: Array,
    init: Params | None,
    tol: Array | None,
    n_classes: int,
    intercept: bool,
    mean: bool,
) -> tuple[Params, SolveInfo]:
    start, given, l2 = _checked(given, l2, init, n_classes, mean)
    (X,) = jax.tree.leaves(given.X)
    centre, scale, _ = units = _working_units(*stop_gradient((X, given.weight)), intercept)
    batch, ridge = given._replace(X=given.X.scaled(units)), jnp.append(l2 * scale * scale, 0)
    penalty = Penalty(ridge, None, jnp.append(jnp.ones(len(scale), bool), intercept))
    first = jnp.zeros_like(pack(start))
    if init is not None:
        warm = Params((start.coef.T / scale).T, start.intercept + contract(centre, start.coef))
        # From saturated logits, Newton's method would crawl.
        is_better = objective(start, given, l2) < data_loss(unpack(first), batch)
        first = jnp.where(is_better, penalty.centred(pack(warm)) * penalty.free, first)

    default = TOLERANCE if X.dtype == jnp.float64 else SINGLE_TOLERANCE
    settle, tol = tol is None, default if tol is None else tol
    # In float32, the parameters in the user's units cannot hold all that the fit has found.
    centres = jnp.append(abs(centre * scale), 0) * (X.dtype == jnp.float64)
    problem = _problem(*stop_gradient((batch, penalty, first)))._replace(centres=centres)
    run, certificate = newton(problem, stop_gradient(first), tol, jnp.asarray(settle))
    point, at = run.state[:2]
    converged = (
        (certificate.gap <= tol * at.value) & (ridge >= 0).all() & _is_one_label_a_row(batch)
    )

    point = _as_function(point, converged, batch, penalty)
    coef, offset = unpack(point * nan_unless(_is_one_label_a_row(batch), point.dtype))
    coef = (coef.T * scale).T
    params = Params(coef, offset - contract(centre, coef))
    loss = objective(unpack(point), batch, ridge[:-1])
    gap = jnp.where(converged, certificate.gap / at.value, jnp.inf)
    return params, SolveInfo(converged, loss, run.steps, gap)


def _checked(
    given: Batch, l2: Array, init: Params | None, n_classes: int, mean: bool
) -> tuple[Params, Batch, Array]:
    """The start, the batch and the ridge, in float32 at the least."""
    X, classes = as_floats(given.X), class_shape(n_classes)
    dtype = jnp.promote_types(X.dtype, "float32")
    start = init or Params(jnp.zeros((*X.shape[-1:], *classes)), jnp.zeros(classes))
    start = Params(*(jnp.asarray(values, dtype) for values in start))
    if start.intercept.shape not in (classes, (n_classes,)):
        raise ValueError(f"init has shape {start.coef.shape}, which is not for {n_classes} classes")
    return checked_arguments(start, given._replace(X=X.astype(dtype)), l2, mean)


def _is_one_label_a_row(batch: Batch) -> Array:
    """Multi-hot rows are several sigmoid problems, and softmax would fit something else."""
    if batch.y.ndim == 1:
        return jnp.asarray(True)
    return ((abs(batch.y.sum(1) - 1) < 1e-2) | (batch.weight == 0)).all()


def _working_units(X: Array, weight: Array, intercept: bool) -> Scaling:
    """Each column is shifted until it touches 0, which loses no digit, and scaled to at most 1.

    Fits under `vmap` that differ only in their weights get the same units, and so share one X.
    """
    low, high = _ranges(X, weight)
    centre = jnp.clip(0, low, high) * intercept
    reach = jnp.maximum(high - centre, centre - low)
    # Scaled up any further, the ridge on a column of almost nothing would overflow.
    return Scaling(
        centre, 1 / jnp.where(reach > 0, jnp.maximum(reach, jnp.finfo(X.dtype).tiny ** 0.35), 1)
    )


@jax.custom_batching.custom_vmap
def _ranges(X: Array, weight: Array) -> tuple[Array, Array]:
    carries = (weight != 0)[:, None]
    return jnp.where(carries, X, jnp.inf).min(0), jnp.where(carries, X, -jnp.inf).max(0)


@_ranges.def_vmap
def _shared_ranges(size: int, batched: list[bool], X: Array, weight: Array) -> Any:
    if batched[0]:
        return jax.vmap(_ranges.fun, (0, 0 if batched[1] else None))(X, weight), (True, True)
    return _ranges(X, abs(weight).sum(0)), (False, False)


def _problem(batch: Batch, penalty: Penalty, like: Array) -> Problem:
    z = jnp.zeros((*like.shape[:-1], len(batch.y)), like.dtype)
    totals = contract(link_of(z).targets(z, batch.y.T), batch.weight)
    return Problem(OneBatch(batch), penalty, totals)


@jax.custom_jvp
def _as_function(point: Array, converged: Array, batch: Batch, penalty: Penalty) -> Array:
    """The optimum, with the derivative that keeps the gradient at 0."""
    return point


@_as_function.defjvp
def _implicit_derivative(primals: Any, tangents: Any) -> tuple[Array, Array]:
    _, converged, batch, penalty = primals
    point = _as_function(*primals)  # Through this call, higher derivatives are right too.
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        _, push = jax.jvp(
            lambda batch, penalty: _problem(batch, penalty, point).evaluate(point).gradient,
            primals[2:],
            tangents[2:],
        )
        # The solver drops a NaN that it is given, and reverse mode reaches it from the other side.
        valid = nan_unless(converged, point.dtype)
        return point, -valid * _solve_hessian(_problem(batch, penalty, point), point, valid * push)


def _solve_hessian(problem: Problem, point: Array, vector: Array) -> Array:
    """H⁻¹ · vector, in a form that JAX can differentiate and transpose."""
    penalty, face = problem.penalty, jnp.broadcast_to(problem.penalty.free, point.shape)
    curvature = stop_gradient(curvature_at(problem, point))
    inverse = curvature.inverse(stop_gradient(penalty), face)
    rtol, iterations = jnp.finfo(point.dtype).eps ** 1.5, max_iterations(curvature)

    def times(v: Array) -> Array:
        return face * problem.hessian_times(point, face * penalty.centred(v))

    def solve(times: Any, b: Array) -> Array:
        b = face * penalty.centred(b)
        return conjugate_gradients(
            times, lambda v: penalty.centred(inverse(v)), b, iterations, rtol=rtol
        ).x

    return jax.lax.custom_linear_solve(times, vector, solve, symmetric=True)
