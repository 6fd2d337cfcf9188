"""Sweeps a gradient function through every hard regime."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import product
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxlr.check.arrays import Unusable
from jaxlr.check.case import Case
from jaxlr.check.comparison import Trial, run_trial
from jaxlr.check.gradients import report
from jaxlr.check.layouts import Layout, textbook_of
from jaxlr.check.losses import RowLoss, UnfitLoss
from jaxlr.check.regimes import (
    ALL_DTYPES,
    DTYPES,
    MODELS,
    Names,
    chosen,
    extras_of,
    fitting_models,
    generate,
    is_representable,
    sweeps,
)
from jaxlr.check.results import AuditResult
from jaxlr.check.subject import Subject, keywords, subject_of
from jaxlr.check.verdict import worst_last
from jaxlr.model.objective import Reduction, require_reduction


@np.errstate(all="ignore")
def audit(
    fn: Callable[..., Any],
    *,
    loss: RowLoss | None = None,
    strict: bool = False,
    models: Names = MODELS,
    dtypes: Names = DTYPES,
    reduction: Reduction = "mean",
    layout: Layout = "params",
    l2: float | None = None,
    extras: Names | None = None,
    seed: int = 0,
) -> AuditResult:
    """Checks a gradient function on generated cases, from mild to extreme and small to large.

    Args:
        fn: As in `check_gradient`. It gets NumPy arrays, or JAX's or PyTorch's if it needs those.
        loss, strict, reduction: As in `check_gradient`.
        models: "sigmoid", "softmax" or both. Those that `loss` cannot take are left out.
        dtypes: Any of "float64", "float32", "bfloat16" and "float16".
        layout: As in `check_gradient`, or "logits" to call `fn(logits, y)`.
        l2: A penalty for every case.
        extras: Adds a regime for each of "sample_weight", "offset", "l2" and "soft_labels" that it
            names. The default is the keywords that `fn` takes.
        seed: Decides the cases.

    Returns:
        A result with a verdict for each regime, and the first failure shrunk.

    >>> from scipy.special import expit
    >>> audit(lambda z, y: (expit(z) - y) / len(z), layout="logits", models="sigmoid").verdict
    'pass'
    """
    require_reduction(reduction)
    in_logits, textbook = layout == "logits", textbook_of(layout)
    models, dtypes = fitting_models(models, loss), chosen("dtypes", dtypes, ALL_DTYPES)
    possible = extras_of(in_logits)
    if in_logits and l2 is not None:
        raise ValueError("l2 has no gradient in the logits; leave it out")
    fixed = _fixed_options(fn, reduction, l2) | ({"loss": loss} if loss else {})
    subject, draw = _accepted_form(
        subject_of(fn, {}, None, textbook),
        partial(generate, options=fixed, in_logits=in_logits),
        list(product(models, dtypes)),
    )

    def probes(extra: str) -> Iterator[Case]:
        rng = np.random.default_rng(0)
        return (draw("ordinary", model, dtypes[0], rng, 0, [extra]) for model in models)

    if extras is None:
        extras = [name for name in possible if _supports(subject, name, probes(name))]
    extras = chosen("extras", extras, possible, may_be_empty=True)
    subject = subject._replace(takes=subject.takes | set(extras))
    trials: dict[str, list[Trial]] = {}
    untested = [name for name in possible if name not in extras and name not in fixed]
    for place, (name, settings) in enumerate(sweeps(models, dtypes, extras, in_logits).items()):
        rng = np.random.default_rng([seed, place])
        cases = (draw(rng=rng, **setting) for setting in settings)
        try:
            trials[name] = [run_trial(subject, c, strict) for c in cases if is_representable(c)]
        except UnfitLoss:  # The loss has the number of classes built in, or needs hard labels.
            untested.append(name)
    return _summary(subject, {k: found for k, found in trials.items() if found}, untested)


def _fixed_options(fn: Callable[..., Any], reduction: str, l2: float | None) -> dict[str, Any]:
    """The options of every case. Those at their defaults are passed only if `fn` demands them."""
    demanded = {name for name, p in keywords(fn).items() if p.name == name and p.default is p.empty}
    options: dict[str, Any] = {}
    if reduction != "mean" or "reduction" in demanded:
        options["reduction"] = reduction
    if l2 is not None or "l2" in demanded:
        options["l2"] = float(l2 or 0)
    return options


def _answer(subject: Subject, case: Case) -> np.ndarray | None:
    try:
        return subject.gradient(case)[0]
    except Unusable:
        return None


def _accepted_form(
    subject: Subject, draw: Callable[..., Case], settings: list[tuple[str, str]]
) -> tuple[Subject, Callable[..., Case]]:
    """The first kind of input that the function answers in any of these (model, dtype) settings.

    It tries NumPy, JAX and PyTorch arrays, and then each with the sigmoid's labels as floats.
    """

    def with_float_labels(*arguments: Any, **options: Any) -> Case:
        case = draw(*arguments, **options)
        return case if case.is_softmax else case._replace(y=case.y.astype(case.X.dtype))

    torch = sys.modules.get("torch")
    libraries = [None, jnp.zeros(()), *([torch.zeros(())] if torch else [])]
    for source, library in product((draw, with_float_labels), libraries):
        candidate, rng = subject._replace(library=library), np.random.default_rng(0)
        cases = (source("ordinary", model, dtype, rng, 0) for model, dtype in settings)
        if any(_answer(candidate, case) is not None for case in cases):
            return candidate, source
    return subject, draw


def _supports(subject: Subject, name: str, cases: Iterable[Case]) -> bool:
    """A named parameter is a promise. `**kwargs` is one only if the option changes the answer."""
    if (parameter := keywords(subject.fn).get(name)) is None or parameter.name == name:
        return parameter is not None
    without = subject._replace(takes=subject.takes - {name})
    answers = ((_answer(subject, case), _answer(without, case)) for case in cases)
    return any(a is not None and not np.array_equal(a, b) for a, b in answers)  # type: ignore[arg-type]


def _summary(
    subject: Subject, trials: Mapping[str, list[Trial]], untested: list[str]
) -> AuditResult:
    """A regime is known by its first failure, or else by its sharpest trial."""
    shown = {
        name: next((c for c in found if c.verdict == "fail"), None) or min(found, key=worst_last)
        for name, found in trials.items()
    }
    worst = max(shown.values(), key=worst_last)
    # Only the first failure is shrunk: each new shape may cost the function a compilation.
    regimes = {name: report(subject, c, name, shrink=c is worst) for name, c in shown.items()}
    counts = {name: Counter(sorted(c.verdict for c in found)) for name, found in trials.items()}
    resolution = max(min(c.resolution for c in found) for found in trials.values())
    return AuditResult(
        worst.verdict, resolution, regimes, counts, tuple(untested), _hint(trials["ordinary"])
    )


def _hint(ordinary: list[Trial]) -> str | None:
    """Says so if the function is right for one model or dtype, and never for the others."""
    settings: dict[str, Callable[[Case], str]] = {
        "models": lambda case: MODELS[case.is_softmax],
        "dtypes": lambda case: case.X.dtype.name,
    }
    for option, of in settings.items():
        right = {of(c.case) for c in ordinary if c.verdict != "fail"}
        wrong = {of(c.case) for c in ordinary if c.verdict == "fail"}
        if len(right) == 1 and wrong and not right & wrong:
            return f"if fn is meant for {min(right)} alone, pass {option}={min(right)!r}"
    return None
