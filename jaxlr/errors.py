"""The errors and warnings that jaxlr raises."""

import inspect
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, SupportsIndex


class Remedy(NamedTuple):
    """An option and the value that settles a fault. Each front end words it in its own way."""

    option: str
    value: Any
    when: str = ""  # Such as "if that means missing".
    by_hand: str = ""  # What to do in Python, where the function that failed has no such keyword.


Wording = Callable[[Remedy], str | None]


def as_keyword(remedy: Remedy) -> str:
    """A remedy as Python's users apply it."""
    return remedy.by_hand or f"pass {remedy.option}={remedy.value!r}"


class Fault(NamedTuple):
    """One fault in a table. `advice` holds in every front end, so it names no option."""

    kind: str
    column: str | None
    text: str
    advice: str = ""
    remedies: tuple[Remedy, ...] = ()

    def worded(self, wording: Wording = as_keyword) -> str:
        """What is wrong, and the ways out. `wording` gives None for a remedy that it lacks."""
        ways = (f"{words} {r.when}".strip() for r in self.remedies if (words := wording(r)))
        return "; ".join(
            filter(None, [self.text, ", or ".join(filter(None, [self.advice, *ways]))])
        )


class DataError(ValueError):
    """A table cannot be used as it stands. `problems` lists every fault that was found."""

    def __init__(self, problems: Iterable[Fault]) -> None:
        self.problems = tuple(problems)
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(fault.worded() for fault in self.problems)


def refusal(kind: str, text: str, advice: str = "", *remedies: Remedy) -> DataError:
    """An error about a table as a whole, after which nothing more can be checked."""
    return DataError([Fault(kind, None, text, advice, remedies)])


class FitWarning(UserWarning):
    """A warning from training, whose remedies are data as those of a `Fault` are."""

    def __init__(self, text: str, advice: str = "", *remedies: Remedy) -> None:
        super().__init__(text, advice, *remedies)
        self.fault = Fault(type(self).__name__, None, text, advice, remedies)

    def __str__(self) -> str:
        return self.fault.worded()


class ConvergenceWarning(FitWarning):
    """Training ended away from the optimum."""


class SeparationWarning(ConvergenceWarning):
    """No finite optimum exists."""


class DependenceWarning(FitWarning):
    """Some columns are combinations of others, so their coefficients are not unique."""


class GradientWarning(FitWarning):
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


def place(row: SupportsIndex, index: Any = None) -> str:
    """A row as the user knows it: by its label in a pandas index, or else by its position."""
    return f"row {row}" if index is None else f"{index.name or 'row'} {index[row]}"


def listing(values: Iterable[object], most: int = 8) -> str:
    """Quotes the first few values for a message.

    >>> listing("abc", most=2)
    "'a', 'b' and 1 more"
    """
    plain = [value.item() if hasattr(value, "item") else value for value in values]
    shown = ", ".join(map(repr, plain[:most]))
    return shown if len(plain) <= most else f"{shown} and {len(plain) - most:,} more"
