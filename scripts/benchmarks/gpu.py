"""On a GPU, with the data already there: against PyTorch, and against the memory's bandwidth."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxlr
from benchmarks.harness import Row, Setting, measure, median_time
from benchmarks.problems import generated

_MAX_ITERATIONS = 2000


def _torch_loss(W: Any, b: Any, X: Any, y: Any, reduction: str) -> Any:
    from torch.nn import functional

    if W.ndim == 1:
        return functional.binary_cross_entropy_with_logits(
            X @ W + b, y.to(X.dtype), reduction=reduction
        )
    return functional.cross_entropy(X @ W + b, y, reduction=reduction)


def _zeros(X: Any, n_classes: int) -> list[Any]:
    shape = () if n_classes == 2 else (n_classes,)
    return [X.new_zeros(size).requires_grad_() for size in ((X.shape[1], *shape), shape)]


def _torch_lbfgs(X: Any, y: Any, n_classes: int, target: float) -> bool:
    """Stops at the first evaluation that is accurate enough, which no user could know to do."""
    import torch

    W, b = _zeros(X, n_classes)
    options = {"tolerance_grad": 0, "tolerance_change": 0, "line_search_fn": "strong_wolfe"}
    optimizer = torch.optim.LBFGS([W, b], max_iter=_MAX_ITERATIONS, history_size=20, **options)

    def closure() -> Any:
        optimizer.zero_grad()
        value = (_torch_loss(W, b, X, y, "sum") + (W * W).sum() / 2) / len(y)
        if value.item() * len(y) <= target:
            raise StopIteration
        value.backward()
        return value

    try:
        optimizer.step(closure)
    except StopIteration:
        return True
    return False


def _torch_adam(X: Any, y: Any, n_classes: int, batch_size: int) -> None:
    import torch

    W, b = _zeros(X, n_classes)
    optimizer = torch.optim.Adam([W, b], lr=0.01, fused=True)
    for _ in range(3):
        for rows in torch.randperm(len(y), device=X.device).split(batch_size):
            optimizer.zero_grad()
            _torch_loss(W, b, X[rows], y[rows], "mean").backward()
            optimizer.step()
    torch.cuda.synchronize()


def suite(setting: Setting) -> Iterator[Row]:
    """Run it with XLA_PYTHON_CLIENT_PREALLOCATE=false, so that PyTorch gets memory too."""
    import torch

    if jax.default_backend() != "gpu":
        raise SystemExit("the gpu suite needs a GPU and a CUDA build of JAX")
    for n, d, n_classes, raw in [
        (4_000_000, 200, 2, False),
        (2_000_000, 100, 10, False),
        (2_000_000, 100, 10, True),
    ]:
        if not setting.wants(name := f"{n:,} × {d}, {n_classes} classes{', raw' * raw}"):
            continue
        rows, y = generated(n, d, n_classes, raw=raw)
        for dtype, accuracy in {np.float64: 1e-8, np.float32: 1e-5}.items():
            with jax.enable_x64(True):
                X = jax.device_put(rows.astype(dtype))
                read = median_time(partial(jnp.sum, X))
            theirs = (
                torch.from_numpy(rows.astype(dtype)).cuda(),
                torch.from_numpy(y).cuda(),
                n_classes,
            )
            title = f"{name}, {dtype.__name__}"
            row, fit = measure(title, partial(jaxlr.train, X, y, l2=1, reduction="sum"))
            assert fit.converged
            row = row._replace(
                read=read,
                extra_bytes=None,
                peer=f"L-BFGS is short after {_MAX_ITERATIONS:,} steps",
            )
            if (lbfgs := partial(_torch_lbfgs, *theirs, fit.loss * (1 + accuracy)))():
                row = row._replace(peer="PyTorch L-BFGS", peer_seconds=median_time(lbfgs))
            yield row
        if not raw:
            options = {"optimizer": optax.adam(0.01), "gradient": "manual", "epochs": 3, "tol": 0}
            row, _ = measure(
                f"{title}, Adam", partial(jaxlr.train, X, y, batch_size=1024, **options)
            )
            seconds = median_time(partial(_torch_adam, *theirs, 1024))
            yield row._replace(
                peer="PyTorch Adam", peer_seconds=seconds, read=read, extra_bytes=None
            )
