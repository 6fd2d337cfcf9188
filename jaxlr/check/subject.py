"""Calls the function under test, and reads its answer."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlr.check.case import LOSS_OPTIONS, ROW_OPTIONS, Case, as_numpy
from jaxlr.check.layouts import Textbook
from jaxlr.check.matrices import stack
from jaxlr.model.params import Array, Params


class Unusable(Exception):
    """The function gave no gradient to compare. The message says what it did."""


class Subject(NamedTuple):
    """A gradient function and the way to call it.

    It is handed the loss options in `takes`. Any others describe what it has built in.
    """

    fn: Callable[..., Any]
    takes: frozenset[str]
    textbook: Textbook | None = None
    as_array: Callable[[Array], Array] = np.array  # It copies: fn may write to its arguments.

    def follows_rows(self, case: Case) -> bool:
        """Whether the function can be given other rows, having no weights or offsets built in."""
        return all(name in self.takes for name in ROW_OPTIONS if name in case.options)

    def gradient(self, case: Case) -> Array:
        """The function's answer, stacked. Raises `Unusable` if there is none."""
        arguments: Any = self.textbook.arguments(case) if self.textbook else case.arguments
        options = {name: value for name, value in case.options.items() if name in self.takes}
        with precision_scope(case.X.dtype):
            own_arguments, options = jax.tree.map(self._handed_over, (arguments, options))
            try:
                answer = self.fn(*own_arguments, **options)
            except Exception as error:
                raise Unusable(f"fn raised {type(error).__name__}: {error}") from error
        if self.textbook:
            return stack(self.textbook.params(read_array("gradient", answer, arguments[0].shape)))
        return stack(_read_pair(answer, case.params))

    def _handed_over(self, value: Any) -> Any:
        return self.as_array(value) if isinstance(value, np.ndarray) else value


def precision_scope(dtype: np.dtype) -> AbstractContextManager[Any]:
    """Lets JAX compute in float64 where the input is float64, leaving its global flag alone."""
    return jax.enable_x64(True) if dtype == np.float64 else nullcontext()


def keywords(fn: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """The parameter, perhaps `**kwargs`, through which `fn` takes each loss option.

    An option that `functools.partial` has bound is built in, and so is left out.
    """
    if not callable(fn):
        raise TypeError(f"fn must be a function of (params, X, y), not {type(fn).__name__}")
    try:
        parameters = list(inspect.signature(fn).parameters.values())
    except ValueError:  # Some compiled functions have no signature.
        return {}
    named = {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    rest = next((p for p in parameters if p.kind == p.VAR_KEYWORD), None)
    bound = fn.keywords if isinstance(fn, partial) else {}
    found = {name: named.get(name, rest) for name in LOSS_OPTIONS if name not in bound}
    return {name: parameter for name, parameter in found.items() if parameter is not None}


def _read_pair(answer: Any, like: Params) -> Params:
    if getattr(answer, "shape", None) == like.coef.shape:
        raise Unusable("missing intercept: fn returned one array; return (coef, intercept)")
    if not isinstance(answer, tuple | list) or len(answer) != 2:
        raise Unusable(f"fn returned {type(answer).__name__}; return a (coef, intercept) pair")
    if answer[1] is None:
        raise Unusable("missing intercept: fn returned None for it")
    return Params(*map(read_array, Params._fields, answer, (part.shape for part in like)))


def read_array(name: str, answer: Any, shape: tuple[int, ...]) -> Array:
    """One array of a function's answer. Raises `Unusable` unless it is real and has this shape."""
    try:
        values = as_numpy(answer)
    except (TypeError, ValueError):
        values = np.array(None)
    if values.dtype.kind not in "iufV":
        raise Unusable(f"{name} came back as {type(answer).__name__}, not an array of real numbers")
    if values.shape != shape:
        cause = "a transpose" if values.shape == shape[::-1] else "wrong shape"
        raise Unusable(f"{cause}: {name} has shape {values.shape}, but must have shape {shape}")
    return values.astype(np.float64)
