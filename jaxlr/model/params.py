"""The parameters of a model."""

from typing import Any, NamedTuple

type Array = Any
"""A JAX array or tracer, or a NumPy array: the eager interfaces return the latter."""


class Params(NamedTuple):
    """Coefficients and intercept. The shape of `coef` picks the model.

    Sigmoid: `coef` (d,) and `intercept` (). Softmax: `coef` (d, K) and `intercept` (K,).
    """

    coef: Array
    intercept: Array


def require_shape(name: str, values: Array, *shapes: tuple[int, ...]) -> None:
    """Refuses what would otherwise broadcast into a plausible wrong number."""
    if values.shape not in shapes:
        wanted = " or ".join(str(shape) for shape in dict.fromkeys(shapes))
        raise ValueError(f"{name} has shape {values.shape}, but must have shape {wanted}")


def class_shape(n_classes: int) -> tuple[int, ...]:
    """The shape of one row's logits: () for two classes and (K,) for more."""
    if n_classes < 2:
        raise ValueError(f"n_classes is {n_classes}, but a classifier needs at least 2")
    return () if n_classes == 2 else (n_classes,)


def init_params(
    n_features: int, n_classes: int, *, key: Array | None = None, scale: float = 0.01
) -> Params:
    """Parameters to start from.

    Args:
        n_features: The number of columns of X.
        n_classes: Two give the sigmoid model, and more give softmax.
        key: A JAX random key, for draws from N(0, scale²). Without one, every entry is 0.
        scale: The standard deviation of those draws.

    Returns:
        `Params` of JAX arrays.

    >>> init_params(4, 3).coef.shape, init_params(4, 2).coef.shape
    ((4, 3), (4,))
    """
    import jax

    shape = (n_features + 1, *class_shape(n_classes))
    values = jax.numpy.zeros(shape) if key is None else scale * jax.random.normal(key, shape)
    return Params(values[:-1], values[-1])
