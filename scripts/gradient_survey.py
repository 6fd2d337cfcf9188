"""Puts jaxlr.check to optax's and PyTorch's classification losses and to jax.nn's activations.

It prints each verdict, and then confirms each finding of docs/checking.md in mpmath alone.
"""

from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import optax
import torch
from torch.nn import functional

from jaxlr.check import audit, check_autodiff

ACTIVATIONS = "celu elu gelu log_sigmoid log_softmax logsumexp mish selu sigmoid silu soft_sign "
ACTIVATIONS += "softmax softplus sparse_plus squareplus standardize tanh"
POINTS = {
    "ordinary": np.float32([-1.3, 0.4, 2.2]),
    "zero": np.float32([0, 0.7, -0.6]),
    "large": np.float32([-100, 0.7, 100]),
    "large in float16": np.float16([-300, 0.7, 300]),
}


def focal(z, y):
    margin = (2 * y - 1) * z
    return jax.nn.sigmoid(-margin) ** 2 * jax.nn.softplus(-margin)


def smoothed(z, y):
    return -((0.9 * jax.nn.one_hot(y, z.shape[1]) + 0.1 / z.shape[1]) * jax.nn.log_softmax(z)).sum(
        1
    )


def by_jax(loss: Callable, one_hot: bool = False) -> Callable:
    def mean(z, y):
        labels = jax.nn.one_hot(y, z.shape[1], dtype=z.dtype) if one_hot else y
        return loss(z, labels.astype(z.dtype) if z.ndim == 1 else labels).mean()

    return jax.jit(jax.grad(mean))


def by_torch(loss: Callable, **options) -> Callable:
    def gradient(z, y):
        value = loss(z.requires_grad_(), y.to(z.dtype) if z.ndim == 1 else y, **options)
        return torch.autograd.grad(value, z)[0]

    return gradient


def probabilities_first(z, y):
    return functional.binary_cross_entropy(z.sigmoid(), y)


def soft_margin(z, y):
    return functional.soft_margin_loss(z, 2 * y - 1)


LOSSES = {
    "optax.sigmoid_binary_cross_entropy": (
        by_jax(optax.sigmoid_binary_cross_entropy),
        "sigmoid",
        None,
    ),
    "optax.sigmoid_focal_loss": (by_jax(optax.sigmoid_focal_loss), "sigmoid", focal),
    "optax.softmax_cross_entropy": (by_jax(optax.softmax_cross_entropy, True), "softmax", None),
    "optax.safe_softmax_cross_entropy": (
        by_jax(optax.safe_softmax_cross_entropy, True),
        "softmax",
        None,
    ),
    "optax, integer labels": (
        by_jax(optax.softmax_cross_entropy_with_integer_labels),
        "softmax",
        None,
    ),
    "torch cross_entropy": (by_torch(functional.cross_entropy), "softmax", None),
    "torch, label_smoothing": (
        by_torch(functional.cross_entropy, label_smoothing=0.1),
        "softmax",
        smoothed,
    ),
    "torch binary_cross_entropy_with_logits": (
        by_torch(functional.binary_cross_entropy_with_logits),
        "sigmoid",
        None,
    ),
    "torch binary_cross_entropy": (by_torch(probabilities_first), "sigmoid", None),
    "torch soft_margin_loss": (by_torch(soft_margin), "sigmoid", None),
}


def verdicts() -> Iterator[str]:
    for name, (fn, model, loss) in LOSSES.items():
        result = audit(fn, layout="logits", models=model, loss=loss, dtypes="float32")
        yield f"{name}: {result.verdict if result else result}"
    for name in ACTIVATIONS.split():
        for where, x in POINTS.items():
            order = 2 if x.dtype == np.float32 else 1
            if not (result := check_autodiff(getattr(jax.nn, name), x, order=order)):
                yield f"jax.nn.{name}, {where}: {result.verdict}; {result.cause}; {result.worst}"


def findings() -> Iterator[tuple[str, object, Callable, float]]:
    """The slope that a library gives, the same function in mpmath, and the point."""

    def cross_entropy(z):
        return mpmath.log1p(mpmath.exp(-z))

    def gelu(x):
        return x / 2 * (1 + mpmath.tanh(mpmath.sqrt(2 / mpmath.pi) * (x + 0.044715 * x**3)))

    for loss, z in ((probabilities_first, -40.0), (soft_margin, -100.0)):
        yield loss.__name__, by_torch(loss)(torch.tensor([z]), torch.ones(1))[0], cross_entropy, z
    yield "gelu", jax.grad(jax.nn.gelu)(jnp.float16(300)), gelu, 300
    slope = jax.grad(jax.nn.squareplus)(jnp.float16(-300))
    yield "squareplus", slope, lambda x: (x + mpmath.sqrt(x * x + 4)) / 2, -300
    yield "soft_sign", jax.grad(jax.nn.soft_sign)(jnp.float16(300)), lambda x: x / (1 + x), 300
    slope = jax.jacrev(jax.nn.standardize)(jnp.float16([-300, 0, 300]))[1, 1]
    yield "standardize", slope, lambda x: 2 * x / 3 / mpmath.sqrt(6e4 + 2 * x * x / 9 + 1e-5), 0
    with jax.enable_x64(True):  # An audit of a probit loss's `jax.grad` finds this one.
        slope = float(jax.grad(jax.scipy.special.log_ndtr)(-21.0))
    yield "log_ndtr", slope, lambda x: mpmath.log(mpmath.ncdf(x)), -21


if __name__ == "__main__":
    for line in verdicts():
        print(line, flush=True)
    mpmath.mp.dps = 200
    for name, got, function, at in findings():
        print(f"{name} at {at}: {got}; mpmath: {mpmath.nstr(mpmath.diff(function, at), 12)}")
