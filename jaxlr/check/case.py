"""One input to a gradient function, held as NumPy arrays in the dtypes that the user gave."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jax.typing import DTypeLike

from jaxlr.check.arrays import as_numpy, entry_name, is_float, working_dtype
from jaxlr.errors import listing
from jaxlr.model.objective import require_reduction
from jaxlr.model.params import Params, require_shape

ROW_OPTIONS = ("sample_weight", "offset")
LOSS_OPTIONS = (*ROW_OPTIONS, "l2", "reduction")


class Case(NamedTuple):
    """The arguments of a gradient check. `options` holds the loss options that are set.

    For a gradient in the logits, `params` is None and `X` holds the logits.
    """

    params: Any
    X: np.ndarray
    y: np.ndarray
    options: Mapping[str, Any]

    @property
    def arguments(self) -> tuple[Any, ...]:
        """(params, X, y) or (logits, y), for `check(fn, *case.arguments, **case.options)`."""
        return self[1:3] if self.params is None else self[:3]

    @property
    def variable(self) -> np.ndarray:
        """What the gradient is taken in: `coef`, or the logits."""
        return self.X if self.params is None else self.params.coef

    @property
    def is_softmax(self) -> bool:
        return self.variable.ndim == 2

    @property
    def dtype(self) -> np.dtype:
        """The precision that a right function works in."""
        options = (self.options[name] for name in ROW_OPTIONS if name in self.options)
        return working_dtype(self.X, *(self.params or ()), *options)

    @property
    def weights(self) -> np.ndarray:
        """Each row's weight before the reduction."""
        return self.options.get("sample_weight", np.ones(len(self.X)))

    def with_options(self, **options: Any) -> Case:
        return self._replace(options={**self.options, **options})

    def rows(self, index: np.ndarray) -> Case:
        """The case on the rows at `index`."""
        options = {name: self.options[name][index] for name in ROW_OPTIONS if name in self.options}
        return self._replace(X=self.X[index], y=self.y[index]).with_options(**options)

    def astype(self, dtype: DTypeLike) -> Case:
        """The case with its real numbers rounded to `dtype`. A scalar `l2` stays a Python float."""
        cast = partial(np.asarray, dtype=dtype)
        options = {k: cast(v) if isinstance(v, np.ndarray) else v for k, v in self.options.items()}
        if isinstance(options.get("l2"), float):
            options["l2"] = float(np.asarray(options["l2"], working_dtype(cast(0))))
        is_index = (self.is_softmax and self.y.ndim == 1) or not is_float(self.y)
        params = self.params and Params(*map(cast, self.params))
        return Case(params, cast(self.X), self.y if is_index else cast(self.y), options)


def checked_case(params: Any, X: Any, y: Any, options: Mapping[str, Any]) -> Case:
    """The caller's arguments as a `Case` whose gradient is well defined."""
    known = ["loss", *(LOSS_OPTIONS if params else ("sample_weight", "reduction"))]
    if unknown := [name for name in options if name not in known]:
        raise TypeError(f"unknown option {listing(unknown)}; use {listing(known)}")
    require_reduction(options.get("reduction", "mean"))
    typed = [as_numpy(v) for v in (X, *(params or ())) if hasattr(v, "shape")]

    def array(values: Any) -> np.ndarray:
        """As in JAX, Python's floats take on the precision of the arrays beside them."""
        is_typed, values = hasattr(values, "shape"), as_numpy(values)
        return values.astype(working_dtype(*typed)) if is_float(values) and not is_typed else values

    given = {k: v for k, v in options.items() if v is not None}
    given |= {k: array(given[k]) for k in (*ROW_OPTIONS, "l2") if k in given}
    if "l2" in given and given["l2"].ndim == 0:
        given["l2"] = float(options["l2"])
    case = Case(params and Params(*map(array, params)), array(X), array(y), given)
    _require_shapes(case)
    _require_values(case)
    return case


def _require_shapes(case: Case) -> None:
    X, classes = case.X, case.variable.shape[1:2]
    if case.y.dtype.kind not in "biu" and not is_float(case.y):
        raise ValueError(f"y has dtype {case.y.dtype}; encode the labels as class indices 0, 1, …")
    if X.dtype.kind not in "biu" and not is_float(X):
        raise ValueError(f"{'X' if case.params else 'logits'} has dtype {X.dtype}; give numbers")
    if case.params:
        if X.ndim != 2:
            raise ValueError(f"X has shape {X.shape}, but must be (rows, features)")
        require_shape(f"for X of shape {X.shape}, coef", case.params.coef, (X.shape[1], *classes))
        require_shape("intercept", case.params.intercept, classes)
    rows, logits = X.shape[:1], (len(X), *classes)
    require_shape("y", case.y, rows, logits)
    for name, shape in {"sample_weight": rows, "offset": logits, "l2": X.shape[1:]}.items():
        if isinstance(case.options.get(name), np.ndarray):
            require_shape(name, case.options[name], shape)


def _require_values(case: Case) -> None:
    y, weights, l2 = case.y, case.weights, np.asarray(case.options.get("l2", 0.0))
    _require("sample_weight", weights, np.isfinite(weights) & (weights >= 0), "finite and ≥ 0")
    if not weights.any():
        raise ValueError("there is no row with a weight above 0; give at least one")
    _require("l2", l2, np.isfinite(l2), "finite")

    def require_rows(name: str, values: np.ndarray, valid: np.ndarray, rule: str) -> None:
        _require(name, values, (valid.T | (weights == 0)).T, rule)

    if case.params:
        _require("coef", case.params.coef, np.isfinite(case.params.coef), "finite")
        _require("intercept", case.params.intercept, ~np.isnan(case.params.intercept), "a number")
        require_rows("X", case.X, np.isfinite(case.X), "finite")
    else:
        require_rows("logits", case.X, ~np.isnan(case.X), "a number")
    if (offset := case.options.get("offset")) is not None:
        require_rows("offset", offset, ~np.isnan(offset), "a number")
    if case.is_softmax and y.ndim == 1:
        K = case.variable.shape[1]
        rule = f"a class index from 0 to {K - 1}; to ignore a row, give it a sample_weight of 0"
        require_rows("y", y, np.isin(y, np.arange(K)), rule)
    elif "loss" in case.options:  # It may take counts, signs or real targets.
        require_rows("y", y, np.isfinite(y), "finite")
    else:
        require_rows("y", y, (y >= 0) & (y <= 1), "between 0 and 1")


def _require(name: str, values: np.ndarray, valid: np.ndarray, rule: str) -> None:
    if not valid.all():
        index = np.unravel_index(np.argmin(valid), valid.shape)
        raise ValueError(f"{entry_name(name, index)} is {values[index]}, but must be {rule}")
