"""The model's public functions. They compose with `jit`, `vmap` and `grad`.

Each call runs one compiled program and no eager operation, which JAX would compile and keep for
every shape.
"""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from jaxlr.model import sigmoid_rows, softmax_rows
from jaxlr.model.arguments import (
    as_array,
    as_floats,
    as_params,
    as_rows,
    check_model,
    checked_arguments,
    loss_arguments,
    nan_unless,
)
from jaxlr.model.compiling import compiled
from jaxlr.model.hessians import assemble, data_hessian_times, pack, pair_grams
from jaxlr.model.meshes import on_any_mesh, replicated, spec_of
from jaxlr.model.objective import (
    Batch,
    Reduction,
    batch_logits,
    by_autodiff,
    by_hand,
    objective,
    ridge_gradient,
)
from jaxlr.model.params import Array, Params, require_shape
from jaxlr.model.products import Dense


def sigmoid(z: Array) -> Array:
    """1 / (1 + exp(−z)), without overflow.

    Args:
        z: Logits of any shape.

    Returns:
        Probabilities of the same shape.

    >>> print(sigmoid(jnp.array([-1000.0, 0.0, 1000.0])))
    [0.  0.5 1. ]
    """
    return _from_logits(sigmoid_rows, as_array(z))


def softmax(z: Array) -> Array:
    """exp(z) / Σ exp(z), without overflow.

    Args:
        z: Logits, with the classes on the last axis.

    Returns:
        Probabilities of the same shape, which sum to 1 along that axis.

    >>> print(softmax(jnp.array([1000.0, 1000.0, 0.0])))
    [0.5 0.5 0. ]
    """
    return _from_logits(softmax_rows, as_array(z))


def sigmoid_cross_entropy(logits: Array, y: Array) -> Array:
    """−y log p − (1 − y) log(1 − p), where p is the sigmoid of the logit.

    Args:
        logits: An array of any shape.
        y: Labels in [0, 1], of the same shape.

    Returns:
        One loss for each logit.

    >>> print(sigmoid_cross_entropy(jnp.array([1000.0, 1000.0]), jnp.array([0, 1])))
    [1000.    0.]
    """
    return _cross_entropy(sigmoid_rows, as_array(logits), as_array(y))


def softmax_cross_entropy(logits: Array, y: Array) -> Array:
    """−Σ y log p, where p is the softmax of a row's logits.

    Args:
        logits: (..., K).
        y: Class indices (...), or soft labels (..., K).

    Returns:
        One loss for each row, (...).

    >>> print(softmax_cross_entropy(jnp.array([[1000.0, 0.0, 0.0]]), jnp.array([1])))
    [1000.]
    """
    return _cross_entropy(softmax_rows, as_array(logits), as_array(y))


def logits(params: Params, X: Array) -> Array:
    """X · coef + intercept.

    Args:
        params: The model. The shape of `coef` says whether it is sigmoid or softmax.
        X: The rows, (..., d).

    Returns:
        (...) for sigmoid, and (..., K) for softmax.

    >>> print(logits(Params(jnp.array([2.0]), 1.0), [[0.0], [3.0]]))
    [1. 7.]
    """
    return on_any_mesh(_logits, _like_rows, as_params(params), as_array(X))


def probabilities(params: Params, X: Array) -> Array:
    """The sigmoid or softmax of the `logits`.

    Args:
        params: The model. The shape of `coef` says whether it is sigmoid or softmax.
        X: The rows, (..., d).

    Returns:
        For sigmoid, the probability of class 1 as (...). For softmax, every class's as (..., K).

    >>> print(probabilities(Params(jnp.array([2.0]), -2.0), [[1.0]]))
    [0.5]
    """
    return on_any_mesh(_probabilities, _like_rows, as_params(params), as_array(X))


def loss(
    params: Params,
    X: Array,
    y: Array,
    *,
    sample_weight: Array | None = None,
    offset: Array | None = None,
    l2: Array = 0.0,
    reduction: Reduction = "mean",
) -> Array:
    """reduce(weight × cross-entropy) + l2/2 ‖coef‖².

    Args:
        params: The model. The shape of `coef` says whether it is sigmoid or softmax.
        X: The rows, (..., d).
        y: Class indices or soft labels. One out of range gives NaN, unless its row has weight 0.
        sample_weight: Multiplies each row's loss.
        offset: Added to the logits, whose shape it has.
        l2: One number, or one for each feature.
        reduction: "sum", or "mean", which divides by the sum of the weights unless all are 0.

    Returns:
        A scalar.

    >>> print(f"{loss(Params(jnp.zeros(1), 0.0), [[1.0], [2.0]], [0, 1]):.6f}")
    0.693147
    """
    arguments = loss_arguments(params, X, y, sample_weight, offset, l2, reduction)
    return _run(objective, replicated, *arguments)


def manual_gradient(
    params: Params,
    X: Array,
    y: Array,
    *,
    sample_weight: Array | None = None,
    offset: Array | None = None,
    l2: Array = 0.0,
    reduction: Reduction = "mean",
) -> Params:
    """The gradient of `loss` written out by hand: Xᵀ(P − Y), weighted and reduced, + l2 · coef.

    Args:
        params, X, y: The model, the rows and their labels, as `loss` takes them.
        sample_weight, offset, l2, reduction: As in `loss`.

    Returns:
        `Params` with the shapes of `params`.

    >>> zero = Params(jnp.zeros(1), 0.0)
    >>> print(manual_gradient(zero, [[1.0], [2.0]], [0, 1], reduction="sum").coef)
    [-0.5]
    """
    arguments = loss_arguments(params, X, y, sample_weight, offset, l2, reduction)
    return _run(_manual_gradient, _like_params, *arguments)


def autodiff_gradient(params: Params, X: Array, y: Array, **loss_options: Any) -> Params:
    """`jax.grad(loss)`. It shares no derivative code with `manual_gradient`.

    Args:
        params, X, y: The model, the rows and their labels, as `loss` takes them.
        **loss_options: As in `loss`.

    Returns:
        `Params` with the shapes of `params`.

    >>> zero = Params(jnp.zeros(1), 0.0)
    >>> print(autodiff_gradient(zero, [[1.0], [2.0]], [0, 1], reduction="sum").coef)
    [-0.5]
    """
    return _run(_autodiff_gradient, _like_params, *loss_arguments(params, X, y, **loss_options))


def manual_hessian(params: Params, X: Array, y: Array, **loss_options: Any) -> Array:
    """The Hessian of `loss` written out by hand, with the intercept as feature number d.

    Args:
        params, X, y: The model, the rows and their labels, as `loss` takes them.
        **loss_options: As in `loss`.

    Returns:
        (d + 1, d + 1) for sigmoid, and (d + 1, K, d + 1, K) for softmax.

    >>> manual_hessian(Params(jnp.zeros(1), 0.0), [[2.0]], [1]).tolist()
    [[1.0, 0.5], [0.5, 0.25]]
    """
    return _run(_hessian, replicated, *loss_arguments(params, X, y, **loss_options))


def manual_hvp(params: Params, vector: Params, X: Array, y: Array, **loss_options: Any) -> Params:
    """The Hessian of `loss` times a vector, written out by hand and never forming the Hessian.

    Args:
        params, X, y: The model, the rows and their labels, as `loss` takes them.
        vector: `Params` with the shapes of `params`.
        **loss_options: As in `loss`.

    Returns:
        `Params` with the shapes of `params`.

    >>> zero, along_coef = Params(jnp.zeros(1), 0.0), Params(jnp.ones(1), 0.0)
    >>> print(*manual_hvp(zero, along_coef, [[2.0]], [1]))
    [1.] 0.5
    """
    arguments = loss_arguments(params, X, y, **loss_options)
    return _run(_hessian_times, _like_params, *arguments, as_params(vector, "vector"))


@compiled(static_argnames="link")
def _from_logits(link: ModuleType, z: Array) -> Array:
    return link.probabilities(as_floats(z).T).T


@compiled(static_argnames="link")
def _cross_entropy(link: ModuleType, z: Array, y: Array) -> Array:
    z, y = as_floats(z), jnp.asarray(y)
    if link is softmax_rows and z.shape[-1:] in ((), (1,)):
        raise ValueError(
            f"logits has shape {z.shape}, but softmax needs at least two classes on the last axis; "
            "for one logit a row, use sigmoid_cross_entropy"
        )
    require_shape("y", y, z.shape[:-1] if link is softmax_rows else z.shape, z.shape)
    # A factor, unlike a `where` around the result, carries the NaN into the gradient as well.
    return (link.cross_entropy(z.T, y.T) * nan_unless(link.in_range(z.T, y.T), z.dtype)).T


@compiled
def _logits(params: Params, X: Array) -> Array:
    params, X = check_model(params, X)
    z = batch_logits(params, Dense(as_rows(X, X.shape[:-1]))).T
    return z.reshape(X.shape[:-1] + params.intercept.shape)


@compiled
def _probabilities(params: Params, X: Array) -> Array:
    link = softmax_rows if jnp.ndim(params.intercept) else sigmoid_rows
    return _from_logits(link, _logits(params, X))


def _like_rows(params: Params, X: Array) -> PartitionSpec:
    return PartitionSpec(*spec_of(X)[:-1])


def _like_params(params: Params, *_: Any) -> Params:
    return jax.tree.map(spec_of, params)


def _run(
    function: Callable[..., Any],
    out_specs: Callable[..., Any],
    params: Params,
    given: Batch,
    l2: Array,
    mean: bool,
    *more: Any,
) -> Any:
    """`function(params, batch, l2, *more)` on what `loss_arguments` gave, as one program."""
    return on_any_mesh(partial(_on_checked, function, mean), out_specs, params, given, l2, more)


@compiled(static_argnames=("function", "mean"))
def _on_checked(
    function: Callable[..., Any], mean: bool, params: Params, given: Batch, l2: Array, more: Any
) -> Any:
    return function(*checked_arguments(params, given, l2, mean), *more)


def _manual_gradient(params: Params, batch: Batch, l2: Array) -> Params:
    return by_hand(params, batch, l2)[1]


def _autodiff_gradient(params: Params, batch: Batch, l2: Array) -> Params:
    return by_autodiff(params, batch, l2)[1]


def _hessian(params: Params, batch: Batch, l2: Array) -> Array:
    on_coef = ridge_gradient(jnp.ones_like(params.coef), l2)
    ridge = pack(Params(on_coef, jnp.zeros_like(params.intercept)))
    hessian = assemble(pair_grams(params, batch), ridge.ndim == 2) + jnp.diag(ridge.ravel())
    return hessian.reshape(*ridge.shape, *ridge.shape).T


def _hessian_times(params: Params, batch: Batch, l2: Array, vector: Params) -> Params:
    vector = Params(*map(as_floats, vector))
    for name, given, wanted in zip(Params._fields, vector, params, strict=True):
        require_shape(f"vector.{name}", given, wanted.shape)
    product = data_hessian_times(params, vector, batch)
    return product._replace(coef=product.coef + ridge_gradient(vector.coef, l2))
