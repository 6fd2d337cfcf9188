"""How far rounding alone can move a computed gradient. docs/checking.md explains the bound."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxlr.model.compiling import compiled
from jaxlr.model.hessians import pack, unpack
from jaxlr.model.objective import Batch, batch_logits, link_of, ridge_gradient, sum_over_rows
from jaxlr.model.params import Array, Params
from jaxlr.model.softmax_rows import others, probabilities


class Rounding(NamedTuple):
    """For each entry of the gradient: the bound on its error, and the size of what it sums."""

    bound: Params
    scale: Params


def _finite_size(values: Array) -> Array:
    """|values|, but 0 at an infinity, which is exact."""
    return jnp.where(jnp.isinf(values), 0, jnp.abs(values))


@compiled(static_argnames=("strict", "dtype"))
def rounding_bound(
    params: Params,
    batch: Batch,
    l2: Array,
    *,
    strict: bool = False,
    dtype: DTypeLike | None = None,
    counts: tuple[int, int, int] | None = None,
) -> Rounding:
    """A worst-case bound for a gradient computed in `dtype` (by default, that of the logits).

    With `strict`, residuals must keep their relative accuracy in the tails; plain P − Y does not.
    `counts` is the true (rows, features, classes) of a padded problem.
    """
    z = batch_logits(params, batch.X, batch.offset)
    link, info = link_of(z), jnp.finfo(dtype or z.dtype)
    eps, tiny = float(info.eps), float(info.tiny)
    Z, Y = link.by_class(z), link.targets(z, batch.y.T)
    Z = jnp.where(Z.max(0) == Z, 0, Z - Z.max(0))  # A sigmoid's logit may be +inf.
    n, d, K = counts or (*batch.X.shape, len(Z))
    sizes, X = jax.tree.map(_finite_size, params), batch.X.entrywise(abs)

    reach = batch_logits(jax.tree.map(lambda size: (d + 1) * size, sizes), X)
    reach += 0 if batch.offset is None else _finite_size(batch.offset.T)
    dz = jnp.where(jnp.isinf(Z), 0, eps * (link.by_class(reach) - Z))
    highest = jnp.exp(jnp.minimum(0, jax.nn.log_softmax(Z, axis=0) + 2 * dz.max(0)))
    drift = Y.sum(0) * highest * (others(highest) * dz + others(highest * dz))

    P = probabilities(Z)
    S = P * others(Y) + Y * others(P)
    E = eps * (n + K + 8) * S + jnp.minimum(1, drift) + (0 if strict else eps * (K + 8) * (P + Y))

    def summed(rows: Array) -> Array:
        return pack(sum_over_rows(X, rows[1] if z.ndim == 1 else rows))

    def per_coefficient(values: Array) -> Array:
        return pack(Params(ridge_gradient(values, l2), jnp.zeros_like(sizes.intercept)))

    ridge = per_coefficient(sizes.coef)
    underflow = K * summed(jnp.ones_like(Z)) + n + 1 + pack(sizes)
    underflow += per_coefficient(jnp.ones_like(sizes.coef))
    # The sum over rows may start from the penalty, which then takes part in all n roundings.
    bound = summed(batch.weight * E) + (n + 2) * eps * ridge + 2 * tiny * underflow
    return Rounding(unpack(bound), unpack(summed(batch.weight * S) + ridge))


def leading_bound(params: Params, batch: Batch) -> Array:
    """A packed lower estimate of the bound, for the price of one product."""
    z = batch_logits(params, batch.X, batch.offset)
    info, n = jnp.finfo(params.coef.dtype), batch.X.shape[0]
    residuals = abs(batch.weight * link_of(z).loss_and_residual(z, batch.y.T)[1])
    summed = pack(sum_over_rows(batch.X.entrywise(abs), residuals))
    return info.eps * (n + 10) * summed + 2 * info.tiny


def disagreement(
    gap: Array, leading: Array, params: Params, batch: Batch, l2: Array, *, whole_bound: bool = True
) -> Array:
    """The largest packed gap between two gradients over the bound. Above 1, or NaN, one is wrong.

    The `leading_bound` nearly always shows the ratio to be at most 1, and that overestimate is then
    the result. A result above 1 is against the whole bound, unless `whole_bound` is False.
    """
    estimate = (gap / leading).max().astype(gap.dtype)

    def exact() -> Array:
        bound = pack(rounding_bound(params, batch, l2, dtype=gap.dtype).bound)
        return (gap / bound).max().astype(gap.dtype)

    return jax.lax.cond(estimate <= 1, lambda: estimate, exact) if whole_bound else estimate
