"""What a check returns. Each result prints as its report, and is truthy only for a pass."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from textwrap import indent
from typing import Any

import numpy as np

from jaxlr.check.case import Case
from jaxlr.check.verdict import Entry, Verdict

_MAX_PRINTED_ENTRIES = 400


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
        if self.reference.startswith("differences"):
            yield f"reference: {self.reference}"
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
    steps: np.ndarray
    remainders: np.ndarray

    def _details(self) -> Iterator[str]:
        yield from super()._details()
        if self.order is not None:
            yield f"Taylor remainder: order {self.order:.2f} (right: 2 or more, wrong: 1)"


@dataclass(frozen=True, repr=False, eq=False)
class AutodiffResult(PointResult):
    """The result of `check_autodiff`. `modes` holds a verdict for each way to differentiate, such
    as "forward over reverse", and `worst` and `cause` belong to the one that did worst."""

    modes: Mapping[str, Verdict]
    reference: str

    def _details(self) -> Iterator[str]:
        yield from (f"{mode}: {verdict}" for mode, verdict in self.modes.items())
        yield f"reference: {self.reference}"
        yield from super()._details()


@dataclass(frozen=True, repr=False, eq=False)
class AuditResult(Result):
    """The result of `audit`: for each regime, its first failure or else its sharpest check.

    `resolution` is the one that every regime reached in its sharpest case. `counts` holds each
    regime's cases by verdict, and `untested` the extras and regimes that were not tried.
    """

    regimes: Mapping[str, GradientResult]
    counts: Mapping[str, Mapping[Verdict, int]]
    untested: tuple[str, ...]
    hint: str | None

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
            if self.hint:
                yield f"hint: {self.hint}"
            yield "first failure:"
            yield from (
                indent(line, "  ") for line in next(iter(self.failures.values()))._details()
            )


def _source(case: Case) -> str:
    """Python that rebuilds the case exactly."""
    data = "X" if case.params else "logits"
    if case.X.size + case.variable.size > _MAX_PRINTED_ENTRIES:
        return f"this result's .reproducer, whose {data} has shape {case.X.shape}"
    lines = [f"params = Params({', '.join(map(_literal, case.params))})"] if case.params else []
    lines += [f"{data} = {_literal(case.X)}", f"y = {_literal(case.y)}"]
    if options := [f"{k}={_literal(v)}" for k, v in case.options.items() if k != "loss"]:
        lines.append(f"options = dict({', '.join(options)})")
    return "\n".join(lines)


def _literal(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return repr(value)
    # Through `str`, a float32 is spelled with no more digits than it needs.
    numbers = value.astype(str if value.dtype.kind == "f" else value.dtype)
    numbers = numbers if value.dtype.kind in "biu" else numbers.astype(float)
    text = str(numbers.tolist()).replace("inf", "np.inf").replace("nan", "np.nan")
    return (
        f"np.array({text})" if value.dtype in (float, int) else f'np.array({text}, "{value.dtype}")'
    )
