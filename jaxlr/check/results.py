"""What a check returns. Each result prints as its report, and is truthy only for a pass."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from textwrap import indent
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxlr.check.case import Case
from jaxlr.model.params import Array

Verdict = Literal["pass", "fail", "inconclusive"]

COARSEST_RESOLUTION = 0.01
"""A check that could hide a larger relative error than this is inconclusive."""

_MOST_PRINTED_ENTRIES = 400


class Entry(NamedTuple):
    """One entry of a gradient: the function's value, the true one, and how far they may differ."""

    name: str
    got: float
    expected: float
    tolerance: float

    def __str__(self) -> str:
        values = f"got {self.got!r}, expected {self.expected!r}"
        return f"{self.name}: {values} ± {self.tolerance:.1e}"


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """`resolution` is the largest relative error that could have gone unseen."""

    verdict: Verdict
    resolution: float

    def __bool__(self) -> bool:
        return self.verdict == "pass"

    def __repr__(self) -> str:
        headline = f"{self.verdict} (resolution {self.resolution:.1e})"
        return "\n".join([headline, *(indent(line, "  ") for line in self._details())])

    def _details(self) -> Iterator[str]:
        yield from ()


@dataclass(frozen=True, repr=False, eq=False)
class PointResult(Result):
    """`worst` is the entry furthest outside its tolerance, or nearest to it. `cause` says why the
    verdict is not a pass, where that is known."""

    worst: Entry | None
    cause: str | None

    def _details(self) -> Iterator[str]:
        if self.worst:
            yield f"worst entry: {self.worst}"
        if self.cause:
            yield f"{'likely cause' if self.verdict == 'fail' else 'reason'}: {self.cause}"


@dataclass(frozen=True, repr=False, eq=False)
class GradientResult(PointResult):
    """The result of `check_gradient`. `reproducer` is a small input that fails in the same way."""

    regime: str
    setting: str
    reference: str
    reproducer: Case | None

    def _details(self) -> Iterator[str]:
        yield f"regime: {self.regime} ({self.setting})"
        yield from super()._details()
        if self.reproducer:
            yield "reproduce with:\n" + indent(_source(self.reproducer), "  ")


@dataclass(frozen=True, repr=False, eq=False)
class DerivativeResult(PointResult):
    """The result of `check_derivative`.

    `remainders` holds |f(x ± h·u) − f(x) ∓ h·grad·u| for each h in `steps`, along a random u. They
    fall as h to the power `order`: 2 or more for a right gradient, 1 for a wrong one, and None if
    they never stand out from rounding.
    """

    order: float | None
    steps: Array
    remainders: Array

    def _details(self) -> Iterator[str]:
        yield from super()._details()
        if self.order is not None:
            yield f"Taylor remainder: order {self.order:.2f} (right: 2 or more, wrong: 1)"


@dataclass(frozen=True, repr=False, eq=False)
class AuditResult(Result):
    """The result of `audit`: for each regime, its first failure or else its sharpest check.

    `resolution` is the one that every regime reached in its sharpest case. `counts` holds each
    regime's cases by verdict, and `untested` the extras that were not tried.
    """

    regimes: Mapping[str, GradientResult]
    counts: Mapping[str, Mapping[Verdict, int]]
    untested: tuple[str, ...]

    @property
    def failures(self) -> dict[str, GradientResult]:
        """The regimes that failed, mildest first."""
        return {name: result for name, result in self.regimes.items() if result.verdict == "fail"}

    def _details(self) -> Iterator[str]:
        for name, result in self.regimes.items():
            tally = ", ".join(f"{count} {verdict}" for verdict, count in self.counts[name].items())
            cause = (result.cause or "").split(":")[0].split(";")[0] if not result else ""
            yield f"{name:<17}{result.verdict:<14}{tally:<34}{cause}".rstrip()
        if self.untested:
            yield f"not tested: {', '.join(self.untested)}"
        if self.failures:
            if self.regimes["ordinary"]:
                yield f"right on ordinary input; wrong only in: {', '.join(self.failures)}"
            yield "first failure:"
            yield from (
                indent(line, "  ") for line in next(iter(self.failures.values()))._details()
            )


def _source(case: Case) -> str:
    """Python that rebuilds the case exactly."""
    if case.X.size + case.params.coef.size > _MOST_PRINTED_ENTRIES:
        return f"this result's .reproducer, whose X has shape {case.X.shape}"
    lines = [f"params = Params({', '.join(map(_literal, case.params))})"]
    lines += [f"X = {_literal(case.X)}", f"y = {_literal(case.y)}"]
    if case.options:
        options = ", ".join(f"{name}={_literal(value)}" for name, value in case.options.items())
        lines.append(f"options = dict({options})")
    return "\n".join(lines)


def _literal(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return repr(value)
    # Through `str`, a float32 is spelled with no more digits than it needs.
    numbers = value.astype(str).astype(float) if value.dtype.kind == "f" else value
    text = str(numbers.tolist()).replace("inf", "np.inf").replace("nan", "np.nan")
    return f"np.array({text}, np.float32)" if value.dtype == np.float32 else f"np.array({text})"
