"""The errors and warnings that jaxlr raises."""

import inspect
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class Problem(NamedTuple):
    """One fault in a table. `kind` lets a front end offer its own remedy, such as a flag."""

    kind: str
    column: str | None
    fault: str
    remedy: str


class DataError(ValueError):
    """A table cannot be used as it stands. `problems` lists every fault that was found."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(problems)
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(f"{problem.fault}; {problem.remedy}" for problem in self.problems)


class ConvergenceWarning(UserWarning):
    """Training ended away from the optimum."""


class SeparationWarning(ConvergenceWarning):
    """No finite optimum exists."""


class DependenceWarning(UserWarning):
    """Some columns are combinations of others, so their coefficients are not unique."""


class GradientWarning(UserWarning):
    """The applied gradient and autodiff differ by more than rounding can explain."""


_recast: ContextVar[Callable[[Warning], Warning]] = ContextVar("recast", default=lambda w: w)


@contextmanager
def warnings_recast(recast: Callable[[Warning], Warning]) -> Iterator[None]:
    """Lets a front end replace each warning. Unlike `catch_warnings`, it is safe with threads."""
    token = _recast.set(recast)
    try:
        yield
    finally:
        _recast.reset(token)


def warn(warning: Warning) -> None:
    """Issues a warning that points at the caller's own line."""
    package, level, frame = os.path.dirname(__file__), 1, inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(package + os.sep):
        level, frame = level + 1, frame.f_back
    warnings.warn(_recast.get()(warning), stacklevel=level)


def printable(value: object) -> str:
    """A user's text with control characters spelled out, so that a terminal cannot obey them."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))


def listing(values: Iterable[object], most: int = 8) -> str:
    """Quotes the first few values for a message.

    >>> listing("abc", most=2)
    "'a', 'b' and 1 more"
    """
    plain = [value.item() if hasattr(value, "item") else value for value in values]
    shown = ", ".join(map(repr, plain[:most]))
    return shown if len(plain) <= most else f"{shown} and {len(plain) - most:,} more"
