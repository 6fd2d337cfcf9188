"""`solve`: a fit as a function that `jit`, `vmap` and `grad` can transform."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from jaxlr.model.arguments import as_floats, prepare
from jaxlr.model.hessians import pack, unpack
from jaxlr.model.objective import Batch, data_loss, link_of, objective
from jaxlr.model.params import Array, Params, class_shape
from jaxlr.model.products import Scaling, einsum
from jaxlr.solver.newton import MOST_FACTORED, Limits, newton, solve_factored, solve_hessian
from jaxlr.solver.outliers import centre_and_reach
from jaxlr.solver.problem import Penalty, centred, loss_and_gradient
from jaxlr.solver.search import POLISHED, SINGLE_TOLERANCE, TOLERANCE
from jaxlr.solver.separation import count_retreats, floored_sums, probability_floor
from jaxlr.storage.table import GLIMPSE_ROWS


class SolveInfo(NamedTuple):
    """`converged` is False also where no finite optimum exists."""

    converged: Array
    loss: Array
    steps: Array


def solve(
    X: Array,
    y: Array,
    n_classes: int,
    *,
    init: Params | None = None,
    tol: float | None = None,
    **loss_options: Any,
) -> tuple[Params, SolveInfo]:
    """The parameters that minimise `loss`, by the default solver. `n_classes` must be static.

    Derivatives with respect to X, soft labels, weights, offsets and `l2` come from the optimality
    condition, not from unrolling the solver. Where `info.converged` is False they are NaN.

    >>> X, y = jnp.repeat(jnp.array([[0.0], [1.0]]), 4, 0), jnp.array([1, 0, 0, 0, 1, 1, 1, 0])
    >>> slopes = jax.vmap(lambda l2: solve(X, y, 2, l2=l2)[0].coef[0])(jnp.array([0.0, 0.1]))
    >>> [round(float(slope), 3) for slope in slopes]
    [2.197, 0.773]
    """
    X = as_floats(X)
    X = X.astype(jnp.promote_types(X.dtype, jnp.float32))
    classes = class_shape(n_classes)
    start = init or Params(
        jnp.zeros((*X.shape[1:2], *classes), X.dtype), jnp.zeros(classes, X.dtype)
    )
    start = Params(*(jnp.asarray(values, X.dtype) for values in start))
    if start.intercept.shape not in (classes, (n_classes,)):
        raise ValueError(f"init has shape {start.coef.shape}, which is not for {n_classes} classes")
    start, batch, l2 = prepare(start, X, y, **loss_options)
    default = TOLERANCE if X.dtype == jnp.float64 else SINGLE_TOLERANCE
    limits = (default, POLISHED if X.dtype == jnp.float64 else 1e-11) if tol is None else (tol, tol)
    return _solve(None if init is None else start, start, batch, l2, *limits)


def _on(batch: Batch) -> Callable[..., Any]:
    return lambda function, *args: function(*args, batch)


@jax.custom_batching.custom_vmap
def _standard_units(X: Array, weight: Array) -> Scaling:
    """Centred and scaled columns keep the Hessian accurate on timestamps and the like."""
    seen, count = jnp.cumsum(weight > 0), min(len(X), GLIMPSE_ROWS)
    ranks = (jnp.arange(count) + 0.5) / count * seen[-1]
    centre, reach = centre_and_reach(X[jnp.searchsorted(seen, ranks)])
    return Scaling(centre, 1 / jnp.where(reach > 0, reach, 1))


@_standard_units.def_vmap
def _shared_units(
    size: int, batched: list[bool], X: Array, weight: Array
) -> tuple[Scaling, Scaling]:
    """Fits that differ only in their weights share their units, and so go on sharing one X."""
    if batched[0]:
        each = jax.vmap(_standard_units.fun, (0, 0 if batched[1] else None))
        return each(X, weight), Scaling(True, True)
    return _standard_units(X, jnp.nansum(weight, 0)), Scaling(False, False)


@jax.jit
def _solve(
    init: Params | None, like: Params, given: Batch, l2: Array, tol: Array, polished: Array
) -> tuple[Params, SolveInfo]:
    (X,) = jax.tree.leaves(given.X)
    centre, scale, _ = units = _standard_units(*stop_gradient((X, given.weight)))
    batch = given._replace(X=given.X.scaled(units))
    ridge = jnp.append(l2 * scale**2, 0)
    penalty = Penalty(ridge, jnp.zeros_like(ridge), jnp.ones(len(ridge), bool))
    start = jnp.zeros_like(pack(like))
    if init is not None:
        shift = einsum("d,d...->...", centre, init.coef)
        warm = centred(pack(Params((init.coef.T / scale).T, init.intercept + shift)))
        # From saturated logits, Newton's method would crawl.
        start = jnp.where(objective(init, given, l2) < data_loss(unpack(start), batch), warm, start)

    point, converged, steps = _optimum(*stop_gradient((start, batch, penalty, tol, polished)))
    coef, intercept = unpack(_as_function(point, converged, batch, penalty))
    coef = (coef.T * scale).T
    params = Params(coef, intercept - einsum("d,d...->...", centre, coef))
    return params, SolveInfo(converged, objective(params, given, l2), steps)


def _optimum(start: Array, batch: Batch, penalty: Penalty, tol: Array, polished: Array) -> Any:
    z = jnp.zeros((*start.shape[:-1], len(batch.y)), start.dtype)
    all_present = (einsum("kn,n->k", link_of(z).targets(z, batch.y.T), batch.weight) > 0).all()
    may_separate = (penalty.l2[:-1] == 0).any()
    floor = jnp.where(may_separate | ~all_present, batch.weight.mean(), 0)
    run = newton(_on(batch), start, penalty, Limits(tol, polished, floor))
    point, step = run.search.point, run.search.direction

    def is_finite() -> Array:
        least, newton_step = 0.0, step
        if point.size <= MOST_FACTORED:
            least = probability_floor(len(batch.y), float(jnp.finfo(point.dtype).eps))
            gradient, blocks = floored_sums(point, least, batch)
            newton_step = -solve_factored(blocks, penalty, gradient + penalty.l2 * point)
        return count_retreats(point, least, newton_step, batch) == 0

    finite = (
        all_present & (penalty.l2 >= 0).all() & jax.lax.cond(may_separate, is_finite, lambda: True)
    )
    return point, (run.streak > 0) & finite, run.steps


@jax.custom_jvp
def _as_function(point: Array, converged: Array, batch: Batch, penalty: Penalty) -> Array:
    """The optimum, with the derivative that keeps the gradient at 0."""
    return point


@_as_function.defjvp
def _implicit_derivative(primals: Any, tangents: Any) -> tuple[Array, Array]:
    _, converged, batch, penalty = primals
    point = _as_function(*primals)  # Through this call, higher derivatives are right too.

    def gradient(batch: Batch, penalty: Penalty) -> Array:
        return penalty.added_to(loss_and_gradient(point, batch), point).gradient

    _, push = jax.jvp(gradient, primals[2:], tangents[2:])
    rtol = float(jnp.finfo(point.dtype).eps) ** 0.75
    change = -solve_hessian(_on(batch), point, penalty, push, rtol)
    return point, change * jnp.where(converged, 1, jnp.nan)
