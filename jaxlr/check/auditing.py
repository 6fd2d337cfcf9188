"""Sweeps a gradient function through every hard regime."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from jaxlr.check.case import Case
from jaxlr.check.comparison import Comparison, compare
from jaxlr.check.gradients import report, reproducer
from jaxlr.check.layouts import Layout, textbook_of
from jaxlr.check.regimes import DTYPES, EXTRAS, MODELS, REGIMES, chosen, generate
from jaxlr.check.results import AuditResult, Verdict
from jaxlr.check.subject import Subject, Unusable, keywords
from jaxlr.model.objective import Reduction, require_reduction

_SEVERITIES = np.linspace(0, 1, 6)


@np.errstate(all="ignore")
def audit(
    fn: Callable[..., Any],
    *,
    strict: bool = False,
    models: str | Iterable[str] = MODELS,
    dtypes: Any = DTYPES,
    reduction: Reduction = "mean",
    layout: Layout = "params",
    l2: float | None = None,
    extras: str | Iterable[str] | None = None,
    seed: int = 0,
) -> AuditResult:
    """`check_gradient` on generated cases from mild to extreme, with a verdict for each regime.

    `models`, `dtypes`, `reduction` and `layout` say what `fn` supports, and `l2` is a penalty for
    every case. `extras` adds a regime for each of "sample_weight", "offset", "l2" and
    "soft_labels" that it names; by default, for the keywords that `fn` takes.
    """
    require_reduction(reduction)
    models, dtypes = chosen("models", models, MODELS), chosen("dtypes", dtypes, DTYPES)
    subject = Subject(fn, frozenset(keywords(fn)), textbook_of(layout))
    fixed = _fixed_options(fn, reduction, l2)

    def cases(regime: str, added: tuple[str, ...] = ()) -> Iterator[Case]:
        rng = np.random.default_rng([seed, list(REGIMES).index(regime)])
        allowed = [model for model in models if model in REGIMES[regime].models]
        for severity, model, dtype in product(_SEVERITIES, allowed, dtypes):
            case = generate(regime, model, dtype, rng, severity, added)
            yield case._replace(options={**fixed, **case.options}).astype(dtype)

    if extras is None:
        extras = [name for name in EXTRAS if _supports(subject, name, cases("ordinary", (name,)))]
    extras = chosen("extras", extras, list(EXTRAS), may_be_empty=True)
    subject = subject._replace(takes=subject.takes | set(extras))
    sweeps = {name: cases(name) for name in REGIMES} | {e: cases("ordinary", (e,)) for e in extras}
    checks = {name: [compare(subject, c, strict) for c in sweep] for name, sweep in sweeps.items()}
    untested = tuple(name for name in EXTRAS if name not in extras and name not in fixed)
    return _summarise(subject, {name: found for name, found in checks.items() if found}, untested)


def _fixed_options(fn: Callable[..., Any], reduction: str, l2: float | None) -> dict[str, Any]:
    """The options of every case. Those at their defaults are passed only if `fn` demands them."""
    demanded = {name for name, p in keywords(fn).items() if p.name == name and p.default is p.empty}
    options: dict[str, Any] = {}
    if reduction != "mean" or "reduction" in demanded:
        options["reduction"] = reduction
    if l2 is not None or "l2" in demanded:
        options["l2"] = l2 or 0.0
    return options


def _supports(subject: Subject, name: str, cases: Iterator[Case]) -> bool:
    """A named parameter is a promise. `**kwargs` is one only if the option changes the answer."""
    if (parameter := keywords(subject.fn).get(name)) is None or parameter.name == name:
        return parameter is not None
    case, without = next(cases), subject._replace(takes=subject.takes - {name})
    try:
        return not np.array_equal(subject.gradient(case), without.gradient(case), equal_nan=True)
    except Unusable:
        return False


def _summarise(
    subject: Subject, checks: dict[str, list[Comparison]], untested: tuple[str, ...]
) -> AuditResult:
    telling = {name: min(found, key=_rank) for name, found in checks.items()}
    regimes = {name: report(c, name) for name, c in telling.items()}
    verdict: Verdict = "pass" if all(regimes.values()) else "inconclusive"
    # Only the first failure is shrunk: each new shape may cost the function a compilation.
    if first := next((name for name, c in telling.items() if c.verdict == "fail"), None):
        verdict = "fail"
        regimes[first] = replace(regimes[first], reproducer=reproducer(subject, telling[first]))
    counts = {name: Counter(sorted(c.verdict for c in found)) for name, found in checks.items()}
    resolution = max(min(c.resolution for c in found) for found in checks.values())
    return AuditResult(verdict, resolution, regimes, counts, untested)


def _rank(c: Comparison) -> tuple[bool, float]:
    """Failures come first, in their own order, and then the sharpest checks."""
    return (False, 0.0) if c.verdict == "fail" else (True, c.resolution)
