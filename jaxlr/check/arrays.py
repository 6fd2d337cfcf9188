"""Arrays on their way to and from the user's function: their library, dtype and precision."""

import sys
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxlr.data.arrays import is_sparse


class Unusable(Exception):
    """The function gave no derivative to compare. The message says what it did."""


def as_numpy(values: object) -> np.ndarray:
    """A NumPy array from anything array-like, including a tensor that tracks gradients."""
    given: Any = values.detach().cpu() if hasattr(values, "detach") else values
    if str(getattr(given, "dtype", "")) == "torch.bfloat16":
        return np.asarray(given.float()).astype(jnp.bfloat16)
    return given.toarray() if is_sparse(given) else np.asarray(given)


def copy_like(values: np.ndarray, example: object) -> Any:
    """A copy in the library that `example` belongs to: NumPy, JAX or PyTorch."""
    torch = sys.modules.get("torch")
    if not (torch and isinstance(example, torch.Tensor)):
        return jnp.array(values) if isinstance(example, jax.Array) else np.array(values)
    wide = np.array(values, np.float32 if values.dtype == jnp.bfloat16 else None)
    copy = torch.from_numpy(wide).to(example.device, getattr(torch, values.dtype.name))
    return copy.requires_grad_(example.requires_grad)


def is_float(values: np.ndarray | jax.Array) -> bool:
    """Whether the dtype is a real float. NumPy does not count bfloat16 as one."""
    return jnp.issubdtype(values.dtype, jnp.floating)


def working_dtype(*arrays: np.ndarray) -> np.dtype:
    """float32 if any array is a float of at most that width, and otherwise float64."""
    return np.dtype("f4" if any(is_float(a) and a.dtype.itemsize <= 4 for a in arrays) else "f8")


def precision_scope(dtype: DTypeLike) -> AbstractContextManager[Any]:
    """Lets JAX compute in float64 if that is `dtype`, and leaves its global flag alone."""
    return jax.enable_x64(True) if np.dtype(dtype) == float else nullcontext()


def in_precision[Answer](call: Callable[[], Answer], dtype: DTypeLike) -> tuple[Answer, np.dtype]:
    """The answer in `dtype`, or in float32 from a JAX function that cannot work in float64.

    The function first runs under the user's own settings. JAX keeps the precision in which it first
    traced a NumPy constant, so a jitted function that ran first with x64 would never run without.
    """
    if np.dtype(dtype) != float or jax.config.jax_enable_x64:
        return call(), np.dtype(dtype)
    try:
        with warnings.catch_warnings(action="ignore"):
            is_single = _is_single(call())
    except Exception:
        is_single = False
    try:
        with jax.enable_x64(True):
            answer = call()
        if not (is_single and _is_single(answer)):
            return answer, np.dtype(float)
    except Exception:
        if not is_single:
            raise
    return call(), np.dtype("f4")


def _is_single(answer: object) -> bool:
    leaves = getattr(answer, "out_avals", None) or jax.tree.leaves(answer)
    kinds = (jax.Array, jax.core.ShapedArray)
    return any(isinstance(leaf, kinds) and leaf.dtype == "f4" for leaf in leaves)


def answer_of[Answer](name: str, call: Callable[[], Answer]) -> Answer:
    """What a function of the user's returns. Raises `Unusable` if it raises anything."""
    try:
        return call()
    except Exception as error:
        raise Unusable(f"{name} raised {type(error).__name__}: {error}") from error


def read_array(name: str, answer: object, shape: tuple[int, ...]) -> np.ndarray:
    """One array of an answer, in float64. Raises `Unusable` unless it is real and of this shape."""
    try:
        values = as_numpy(answer)
    except TypeError, ValueError:
        values = np.array(None)
    if values.dtype.kind not in "iu" and not is_float(values):
        raise Unusable(f"{name} came back as {type(answer).__name__}, not an array of real numbers")
    if values.shape != shape:
        cause = "a transpose" if values.shape == shape[::-1] else "wrong shape"
        raise Unusable(f"{cause}: {name} has shape {values.shape}, but must have shape {shape}")
    return values.astype(float)


def entry_name(name: str, index: tuple[Any, ...]) -> str:
    """How a report spells one entry of an array, such as "coef[2, 0]"."""
    return f"{name}[{', '.join(map(str, index))}]" if index else name
