"""One input to a gradient function, held as NumPy arrays."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxlr.data.arrays import is_sparse
from jaxlr.errors import listing
from jaxlr.model.arguments import prepare
from jaxlr.model.params import Array, Params

ROW_OPTIONS = ("sample_weight", "offset")
LOSS_OPTIONS = (*ROW_OPTIONS, "l2", "reduction")


class Case(NamedTuple):
    """The arguments of `jaxlr.loss`. `options` holds only the loss options that are set."""

    params: Params
    X: Array
    y: Array
    options: Mapping[str, Any]

    @property
    def arguments(self) -> tuple[Params, Array, Array]:
        """(params, X, y), for `fn(*case.arguments, **case.options)`."""
        return self.params, self.X, self.y

    @property
    def is_softmax(self) -> bool:
        return self.params.coef.ndim == 2

    @property
    def weights(self) -> Array:
        """Each row's weight before the reduction."""
        return self.options.get("sample_weight", np.ones(len(self.X)))

    def with_options(self, **options: Any) -> "Case":
        return self._replace(options={**self.options, **options})

    def rows(self, index: Array) -> "Case":
        """The case on the rows at `index`."""
        options = {name: self.options[name][index] for name in ROW_OPTIONS if name in self.options}
        return self._replace(X=self.X[index], y=self.y[index]).with_options(**options)

    def astype(self, dtype: DTypeLike) -> "Case":
        """The case with its real numbers rounded to `dtype`. A scalar `l2` stays a Python float."""
        cast = partial(np.asarray, dtype=dtype)
        options = {k: v if k == "reduction" else cast(v) for k, v in self.options.items()}
        if "l2" in options and options["l2"].ndim == 0:
            options["l2"] = float(options["l2"])
        is_index = self.is_softmax and self.y.ndim == 1
        y = self.y if is_index or self.y.dtype.kind in "biu" else cast(self.y)
        return Case(Params(*map(cast, self.params)), cast(self.X), y, options)


def as_numpy(values: Any) -> Array:
    """A NumPy array from anything array-like, including a tensor that tracks gradients."""
    if is_sparse(values):
        return values.toarray()
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)


def array_maker(example: Any) -> Callable[[Array], Any]:
    """A function that copies a NumPy array into the library that `example` belongs to."""
    torch = sys.modules.get("torch")
    if torch and isinstance(example, torch.Tensor):
        return partial(torch.tensor, device=example.device)
    return jnp.array if isinstance(example, jax.Array) else np.array


def working_dtype(*arrays: Array) -> np.dtype:
    """float32 if every array is a float of at most that width, and otherwise float64."""
    narrow = all(a.dtype.kind not in "biu" and a.dtype.itemsize <= 4 for a in arrays)
    return np.dtype(np.float32 if narrow else np.float64)


def checked_case(params: Any, X: Any, y: Any, options: Mapping[str, Any]) -> Case:
    """The caller's arguments as a `Case` whose gradient is well defined."""
    if unknown := [name for name in options if name not in LOSS_OPTIONS]:
        raise TypeError(f"unknown option {listing(unknown)}; use {listing(LOSS_OPTIONS)}")
    if not isinstance(params, tuple | list) or len(params) != 2:
        raise TypeError(f"params must be Params(coef, intercept), not {type(params).__name__}")
    given = {k: v if k == "reduction" else as_numpy(v) for k, v in options.items() if v is not None}
    case = Case(Params(*map(as_numpy, params)), as_numpy(X), as_numpy(y), given)
    if case.y.dtype.kind not in "biufV":
        raise ValueError(f"y has dtype {case.y.dtype}; encode the labels as class indices 0, 1, …")
    if case.X.ndim != 2:
        raise ValueError(f"X has shape {case.X.shape}, but must be (rows, features)")
    case = case.astype(working_dtype(case.X, case.params.coef))
    jax.eval_shape(lambda *arguments: prepare(*arguments, **_shapes(case)), *case.arguments)
    _require_values(case)
    return case


def _shapes(case: Case) -> dict[str, Any]:
    """Options that `prepare` can check for shape without a float64 value reaching JAX."""
    return {
        name: value if name == "reduction" else np.zeros(np.shape(value), np.float32)
        for name, value in case.options.items()
    }


def _require_values(case: Case) -> None:
    (coef, intercept), X, y = case.arguments
    weights, l2 = case.weights, np.asarray(case.options.get("l2", 0.0))
    _require("sample_weight", weights, np.isfinite(weights) & (weights >= 0), "finite and ≥ 0")
    if not weights.any():
        raise ValueError("there is no row with a weight above 0; give at least one")
    _require("l2", l2, np.isfinite(l2), "finite")
    _require("coef", coef, np.isfinite(coef), "finite")
    _require("intercept", intercept, ~np.isnan(intercept), "a number")

    def require_rows(name: str, values: Array, valid: Array, rule: str) -> None:
        _require(name, values, (valid.T | (weights == 0)).T, rule)

    require_rows("X", X, np.isfinite(X), "finite")
    if (offset := case.options.get("offset")) is not None:
        require_rows("offset", offset, ~np.isnan(offset), "a number")
    if case.is_softmax and y.ndim == 1:
        K = len(intercept)
        require_rows("y", y, np.isin(y, range(K)), f"a class index from 0 to {K - 1}")
    else:
        require_rows("y", y, (y >= 0) & (y <= 1), "between 0 and 1")


def _require(name: str, values: Array, valid: Array, rule: str) -> None:
    if not valid.all():
        index = np.unravel_index(np.argmin(valid), valid.shape)
        raise ValueError(f"{entry_name(name, index)} is {values[index]}, but must be {rule}")


def entry_name(name: str, index: tuple[Any, ...]) -> str:
    """How a report spells one entry of an array, such as "coef[2, 0]"."""
    return f"{name}[{', '.join(map(str, index))}]" if index else name
