"""Users' arrays: what kind they are, and whether their numbers can be used."""

import math
import sys
from typing import Any

import numpy as np

from jaxlr.model.params import Array
from jaxlr.storage.threads import N_THREADS, in_threads


def is_pandas(values: Any, kind: str) -> bool:
    """Whether this is a "DataFrame", "Series" or the like, without importing pandas to find out."""
    return "pandas" in sys.modules and isinstance(values, getattr(sys.modules["pandas"], kind))


def is_sparse(values: Any) -> bool:
    """Whether this is a SciPy sparse matrix, without importing SciPy's module to find out."""
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(values)


def is_jax(values: Any) -> bool:
    """Whether this is a JAX array or tracer, without importing JAX to find out."""
    return "jax" in sys.modules and isinstance(values, sys.modules["jax"].Array)


def refuse_tracer(name: str, values: Any) -> None:
    """Points from an eager function to the traceable ones."""
    if "jax" in sys.modules and isinstance(values, sys.modules["jax"].core.Tracer):
        raise TypeError(
            f"{name} is being traced by jit, vmap or grad, but this function is eager; "
            "use jaxlr.solve to fit and jaxlr.logits or jaxlr.probabilities to predict"
        )


def as_numbers(name: str, values: Any) -> np.ndarray:
    """A NumPy array of real numbers, with no copy where it is one already. Masked means NaN."""
    refuse_tracer(name, values)
    if isinstance(values, str):
        raise ValueError(f"{name} is the text {values!r}; pass the values, not a column's name")
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(float), np.nan)
    elif is_pandas(values, "Series") and not isinstance(values.dtype, np.dtype):
        values = values.to_numpy(object, na_value=np.nan)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} has rows of different lengths") from error
    if array.dtype.kind in "biuf" and array.dtype.isnative and array.itemsize <= 8:
        return array
    if array.dtype.kind in "cmM":
        raise ValueError(f"{name} has dtype {array.dtype}, but must hold real numbers")
    try:
        return array.astype(np.float32 if array.dtype.name == "bfloat16" else np.float64)
    except (TypeError, ValueError) as error:
        position, value = next(item for item in np.ndenumerate(array) if not _is_number(item[1]))
        raise ValueError(
            f"{name}{list(position)} is {str(value)!r}, which is not a number"
            + ("; pass text columns in a DataFrame" if name == "X" else "")
        ) from error


def _is_number(value: Any) -> bool:
    try:
        np.array([value], object).astype(np.float64).item()
    except TypeError, ValueError:
        return False
    return True


def surely_finite(values: Array) -> bool:
    """One fast read that settles the usual case. False may only mean that a sum overflowed."""
    if is_jax(values):
        import jax

        with jax.enable_x64(True):
            return bool(jax.numpy.isfinite(values).all())
    if values.dtype.kind != "f":
        return True
    if not (values.flags.forc and values.itemsize >= 4):
        with np.errstate(all="ignore"):
            return bool(np.isfinite(values.sum(dtype=np.float64)))
    flat = values.ravel("K")
    parts = [flat] if flat.size < 2**21 else np.array_split(flat, N_THREADS)
    return all(in_threads(lambda part: math.isfinite(np.vdot(part, part)), parts))


def per_row(name: str, values: Any, shape: tuple[int, ...], lowest: float = -np.inf) -> np.ndarray:
    """Finite float64 values, at least `lowest`, one for each row of X (or each row and class)."""
    array = as_numbers(name, values).astype(np.float64, copy=False)
    if array.shape == (*shape, 1):
        array = array[..., 0]
    if array.shape != shape:
        raise ValueError(
            f"{name} has shape {array.shape}, but X has {shape[0]} rows, so it must be {shape}"
        )
    if (bad := ~np.isfinite(array) | (array < lowest)).any():
        position = tuple(np.argwhere(bad)[0].tolist())
        rule = "finite" if lowest == -np.inf else f"finite and at least {lowest:g}"
        raise ValueError(f"{name} is {array[position]} in row {position[0]}, but must be {rule}")
    return array
