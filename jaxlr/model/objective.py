"""The objective and its two gradients, on a batch that has been checked already."""

from types import ModuleType
from typing import Any, Literal, NamedTuple

from jaxlr.model import sigmoid_rows, softmax_rows
from jaxlr.model.namespace import tree_map
from jaxlr.model.params import Array, Params
from jaxlr.model.products import Matrix

Reduction = Literal["mean", "sum"]


def require_reduction(reduction: str) -> None:
    """Refuses an unknown reduction."""
    if reduction not in ("mean", "sum"):
        raise ValueError(f"reduction is {reduction!r}, but must be 'mean' or 'sum'")


class Batch(NamedTuple):
    """Rows of data; every array has them on its first axis. `weight` includes the reduction."""

    X: Matrix
    y: Array
    weight: Array
    offset: Array | None = None

    def rows(self, index: Array) -> Batch:
        """The rows at `index`."""
        return Batch(self.X.rows(index), *(None if v is None else v[index] for v in self[1:]))


def link_of(z: Array) -> ModuleType:
    """The row maths that go with class-major logits."""
    return sigmoid_rows if z.ndim == 1 else softmax_rows


def batch_logits(params: Params, X: Matrix, offset: Array | None = None) -> Array:
    """X · coef + intercept + offset, class-major."""
    z = X.times(params.coef) + params.intercept[..., None]
    return z if offset is None else z + offset.T


def sum_over_rows(X: Matrix, rows: Array) -> Params:
    """[X, 1]ᵀ · R: carries a derivative in the logits back to the parameters."""
    return Params(coef=X.transposed_times(rows), intercept=rows.sum(-1))


def data_loss(params: Params, batch: Batch) -> Array:
    """Σ weight × cross-entropy."""
    z = batch_logits(params, batch.X, batch.offset)
    return (batch.weight * link_of(z).cross_entropy(z, batch.y.T)).sum()


def data_loss_and_gradient(params: Params, batch: Batch, link: Any = None) -> tuple[Array, Params]:
    """Σ weight × cross-entropy, and its hand-derived gradient Xᵀ(P − Y).

    X is (n, d). P and Y are (n,) for sigmoid and (n, K) for softmax, and the gradient has the shape
    of `params`. Every way to train runs these lines. `link` replaces the row maths.
    """
    z = batch_logits(params, batch.X, batch.offset)
    losses, P_minus_Y = (link or link_of(z)).loss_and_residual(z, batch.y.T)
    P_minus_Y *= batch.weight
    return (batch.weight * losses).sum(), sum_over_rows(batch.X, P_minus_Y)


def ridge_gradient(coef: Array, l2: Array) -> Array:
    """l2 · coef, where `l2` is one number or one a feature."""
    return (l2 * coef.T).T


def _ridge(coef: Array, l2: Array) -> Array:
    return (ridge_gradient(coef, l2) * coef).sum() / 2


def objective(params: Params, batch: Batch, l2: Array) -> Array:
    """Σ weight × cross-entropy + l2/2 ‖coef‖²."""
    return data_loss(params, batch) + _ridge(params.coef, l2)


def by_hand(params: Params, batch: Batch, l2: Array) -> tuple[Array, Params]:
    """The objective and Xᵀ(P − Y) + l2 · coef, with no autodiff."""
    value, gradient = data_loss_and_gradient(params, batch)
    gradient = gradient._replace(coef=gradient.coef + ridge_gradient(params.coef, l2))
    gradient = tree_map(lambda g, p: g.astype(p.dtype), gradient, params)
    return value + _ridge(params.coef, l2), gradient


def by_autodiff(params: Params, batch: Batch, l2: Array) -> tuple[Array, Params]:
    """The objective and `jax.grad` of it, with no custom derivative rule."""
    import jax

    return jax.value_and_grad(objective)(params, batch, l2)
