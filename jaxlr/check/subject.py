"""Calls the function under test, and reads its answer."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxlr.check.arrays import (
    Unusable,
    answer_of,
    as_numpy,
    copy_like,
    in_precision,
    precision_scope,
    read_array,
)
from jaxlr.check.case import LOSS_OPTIONS, ROW_OPTIONS, Case
from jaxlr.check.layouts import Textbook
from jaxlr.check.matrices import stack
from jaxlr.model.params import Params


class Subject(NamedTuple):
    """A gradient function and the way to call it."""

    fn: Callable[..., Any]
    takes: frozenset[str]  # The loss options to pass. Any others describe what it has built in.
    given: Mapping[str, Any]  # The user's own arrays by name, whose form the arguments copy.
    library: object  # An array of the library that the other arguments are to be in.
    textbook: Textbook | None
    takes_x64: set[bool]  # Each model, by `is_softmax`, that it has been seen to run in float64.

    def follows_rows(self, case: Case) -> bool:
        """Whether the function can be given other rows, having no weights or offsets built in."""
        return all(name in self.takes for name in ROW_OPTIONS if name in case.options)

    def gradient(self, case: Case) -> tuple[np.ndarray, np.dtype]:
        """The stacked answer and the precision that it ran in. It may raise `Unusable`."""
        if self.textbook:
            arrays = dict(zip("WAY", self.textbook.arguments(case), strict=True))
        elif case.params:
            arrays = {**case.params._asdict(), "X": case.X, "y": case.y}
        else:
            arrays = {"logits": case.X, "y": case.y}
        shapes = [self._shape(*item) for item in arrays.items()]

        def call() -> Any:
            handed = [self._handed(*item) for item in arrays.items()]
            options = {k: self._handed(k, v) for k, v in case.options.items() if k in self.takes}
            if "coef" in arrays:
                handed = [Params(*handed[:2]), *handed[2:]]
            return self.fn(*handed, **options)

        with precision_scope(case.dtype if case.is_softmax in self.takes_x64 else "f4"):
            answer, dtype = answer_of("fn", partial(in_precision, call, case.dtype))
        if dtype == np.float64:
            self.takes_x64.add(case.is_softmax)
        if "coef" in arrays:
            coef, intercept = _read_pair(answer, *shapes[:2])
            shape = case.params.coef.shape
            return stack(Params(coef.reshape(shape), intercept.reshape(shape[1:]))), dtype
        answer = read_array("gradient", answer, shapes[0])
        if self.textbook:
            return stack(self.textbook.params(answer)), dtype
        return answer.reshape(case.X.shape), dtype

    def _shape(self, name: str, values: np.ndarray) -> tuple[int, ...]:
        """The user's own shape, or for part of the array, one with the same number of axes."""
        shape = tuple(np.shape(self.given.get(name, values)))
        if np.prod(shape) == values.size:
            return shape
        column = (1,) * (shape[-1:] == (1,) and len(shape) > values.ndim)
        return (1,) * (len(shape) - values.ndim - len(column)) + values.shape + column

    def _handed(self, name: str, values: Any) -> Any:
        """A copy, since the function may write to its arguments."""
        if not isinstance(values, np.ndarray):
            return values
        example = self.given.get(name)
        if name == "Y" and example is not None:
            values = values.astype(as_numpy(example).dtype)
        like = example if hasattr(example, "shape") else self.library
        return copy_like(values.reshape(self._shape(name, values)), like)


def subject_of(
    fn: Callable[..., Any],
    given: Mapping[str, Any],
    library: object,
    textbook: Textbook | None = None,
) -> Subject:
    """A subject that is passed the loss options in its signature."""
    return Subject(fn, frozenset(keywords(fn)), given, library, textbook, set())


def keywords(fn: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """The parameter, perhaps `**kwargs`, through which `fn` takes each loss option.

    An option that `functools.partial` has bound is built in, and so is left out.
    """
    if not callable(fn):
        raise TypeError(f"fn must be a function that gives the gradient, not {type(fn).__name__}")
    try:
        parameters = list(inspect.signature(fn).parameters.values())
    except ValueError:  # Some compiled functions have no signature.
        return {}
    named = {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    rest = next((p for p in parameters if p.kind == p.VAR_KEYWORD), None)
    bound = fn.keywords if isinstance(fn, partial) else {}
    found = {name: named.get(name, rest) for name in LOSS_OPTIONS if name not in bound}
    return {name: parameter for name, parameter in found.items() if parameter is not None}


def _read_pair(answer: Any, *shapes: tuple[int, ...]) -> Params:
    if getattr(answer, "shape", None) == shapes[0]:
        raise Unusable("missing intercept: fn returned one array; return (coef, intercept)")
    if not isinstance(answer, tuple | list) or len(answer) != 2:
        raise Unusable(f"fn returned {type(answer).__name__}; return a (coef, intercept) pair")
    if answer[1] is None:
        raise Unusable("missing intercept: fn returned None for it")
    return Params(*map(read_array, Params._fields, answer, shapes, strict=True))
