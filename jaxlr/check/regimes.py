"""The hard regimes, as seeded generators. `audit` and the Hypothesis strategies both draw on them.

A regime hardens an ordinary case to a `severity` between 0 (mild) and 1 (extreme).
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from jax.typing import DTypeLike
from numpy.random import Generator

from jaxlr.check.case import Case
from jaxlr.check.comparison import Trial
from jaxlr.check.losses import RowLoss, UnfitLoss, require_separate_rows, traced_loss
from jaxlr.check.matrices import gradient, logits, matrices, stack, unstack
from jaxlr.errors import listing
from jaxlr.model.params import Params

MODELS = ("sigmoid", "softmax")
DTYPES = ("float64", "float32")
ALL_DTYPES = (*DTYPES, "bfloat16", "float16")

_SEVERITIES = np.linspace(0, 1, 6)
# A ragged end, one short of a block, one over, and whole blocks, for the usual powers of two.
_BLOCK_EDGES = (4999, 255, 1025, 4096)
_VOCABULARY = 100_003

Names = DTypeLike | Iterable[DTypeLike]
Harden = Callable[[Case, Generator, float], Case]


class Shape(NamedTuple):
    """The size of a case. The sigmoid model ignores `classes`."""

    rows: int = 37
    features: int = 4
    classes: int = 3


def _labelled(case: Case, index: np.ndarray) -> Case:
    """The case with these hard labels, written in the form that its labels have."""
    y = np.eye(case.y.shape[1])[index] if case.y.ndim == 2 else index.astype(case.y.dtype)
    return case._replace(y=y)


def _unchanged(case: Case, rng: Generator, severity: float) -> Case:
    return case


def _zero_weights(case: Case, rng: Generator, severity: float) -> Case:
    return case._replace(params=unstack(np.zeros_like(stack(case.params))))


def _ties(case: Case, rng: Generator, severity: float) -> Case:
    """Whole numbers make the ties exact: a logit of 0, or two classes with equal logits."""
    theta, X = np.sign(stack(case.params)), np.round(case.X * (1 + severity))
    if case.is_softmax:
        theta[:, 1] = theta[:, 0]
    else:
        theta[-1] = -X[0] @ theta[:-1]
    return case._replace(params=unstack(theta), X=X)


def _scaled_columns(case: Case, rng: Generator, severity: float) -> Case:
    coef, intercept = case.params
    units = 1e6 ** (severity * rng.permutation(np.linspace(-1, 1, len(coef))))
    return case._replace(params=Params((coef.T / units).T, intercept), X=case.X * units)


def _shifted_columns(case: Case, rng: Generator, severity: float) -> Case:
    coef, intercept = case.params
    shift = 10 ** (1 + 3 * severity) * rng.uniform(-1, 1, len(coef))
    return case._replace(params=Params(coef, intercept - shift @ coef), X=case.X + shift)


def _large_logits(case: Case, rng: Generator, severity: float) -> Case:
    theta = stack(case.params)
    largest = abs(case.X @ theta[:-1] + theta[-1]).max()
    return case._replace(params=unstack(theta * 10 ** (1 + 3 * severity) / largest))


def _separable(case: Case, rng: Generator, severity: float) -> Case:
    """Every row is right, and the narrowest margin between two logits runs from 1 to 100."""
    Z = logits(matrices(case._replace(options={})))
    margins = np.diff(np.sort(Z)[:, -2:])[:, 0]
    # Rows near a boundary would force such large weights that no other row counted.
    clear = np.resize(np.flatnonzero(margins >= np.median(margins)), len(Z))
    params = unstack(stack(case.params) * 100**severity / margins[clear].min())
    return _labelled(case._replace(params=params, X=case.X[clear]), Z[clear].argmax(1))


def _optimum(case: Case, rng: Generator, severity: float) -> Case:
    """Newton steps under the cross-entropy's greatest curvature, halved where they overshoot."""
    m = matrices(case)
    ceiling = m.A.T @ (m.weight * m.A) / (2 if case.is_softmax else 4) + np.diag(m.l2[:, 0])
    inverse, theta = np.linalg.pinv(ceiling), m.own_classes(m.theta)
    slope = gradient(m)
    for _ in range(round(10 + 140 * severity)):
        theta -= (step := inverse @ slope)  # `theta` is a view into `m`.
        if np.vdot(after := gradient(m), step) >= -np.vdot(slope, step) / 2:
            slope = after
        else:
            theta += step
            inverse /= 2
    return case._replace(params=unstack(theta))


def _shifted_logits(case: Case, rng: Generator, severity: float) -> Case:
    """A number added to all of a row's logits, which softmax ignores."""
    return case.with_options(offset=rng.choice([-10, 10], (len(case.X), 1)) * 300**severity)


def _duplicate_rows(case: Case, rng: Generator, severity: float) -> Case:
    return case.rows(np.arange(len(case.X)) % round(4 - 3 * severity))


def _infinite_logit(case: Case, rng: Generator, severity: float) -> Case:
    """The last class is masked out, and is no row's label."""
    coef, intercept = case.params
    masked = case._replace(params=Params(coef, np.append(intercept[:-1], -np.inf)))
    return _labelled(masked, rng.integers(len(intercept) - 1, size=len(case.X)))


def _row_weights(case: Case, rng: Generator, severity: float) -> Case:
    n = len(case.X)
    present = (rng.random(n) > 0.3) | (np.arange(n) == 0)
    return case.with_options(sample_weight=present * 10 ** (rng.uniform(-1, 1, n) * (1 + severity)))


def _offsets(case: Case, rng: Generator, severity: float) -> Case:
    shape = (len(case.X), *case.params.intercept.shape)
    return case.with_options(offset=10**severity * rng.normal(size=shape))


def _penalty(case: Case, rng: Generator, severity: float) -> Case:
    return case.with_options(l2=0.03 * 300**severity)


def _soft_labels(case: Case, rng: Generator, severity: float) -> Case:
    Y = matrices(case._replace(options={})).Y
    Y += 1e-6**severity * (rng.dirichlet(np.ones(Y.shape[1]), len(Y)) - Y)
    return case._replace(y=Y if case.is_softmax else Y[:, 1])


class Regime(NamedTuple):
    """How to make a case hard, the sizes that this fixes, and the models that it applies to."""

    harden: Harden
    sizes: tuple[tuple[str, int], ...] = ()
    models: tuple[str, ...] = MODELS


REGIMES = {
    "ordinary": Regime(_unchanged),
    "zero weights": Regime(_zero_weights),
    "ties": Regime(_ties),
    "scaled columns": Regime(_scaled_columns),
    "shifted columns": Regime(_shifted_columns),
    "large logits": Regime(_large_logits),
    "separable": Regime(_separable),
    "optimum": Regime(_optimum),
    "duplicate rows": Regime(_duplicate_rows),
    "one row": Regime(_unchanged, sizes=(("rows", 1),)),
    "many classes": Regime(_unchanged, sizes=(("classes", 20),), models=("softmax",)),
    "infinite logit": Regime(_infinite_logit, models=("softmax",)),
}

_LOGIT_REGIMES = {
    name: regime for name, regime in REGIMES.items() if "columns" not in name and name != "optimum"
} | {"shifted logits": Regime(_shifted_logits, models=("softmax",))}

EXTRAS: dict[str, Harden] = {
    "sample_weight": _row_weights,
    "offset": _offsets,
    "l2": _penalty,
    "soft_labels": _soft_labels,
}
"""What not every function supports. Each combines with any regime."""


def generate(
    regime: str,
    model: str,
    dtype: DTypeLike,
    rng: Generator,
    severity: float,
    extras: Iterable[str] = (),
    shape: tuple[int, ...] = (),
    options: Mapping[str, Any] | None = None,
    in_logits: bool = False,
) -> Case:
    """A random case in one regime, with these loss `options`."""
    harden, sizes, _ = regimes_of(in_logits)[regime]
    n, d, K = Shape(*shape)._replace(**dict(sizes))
    classes = (K,) if model == "softmax" else ()
    params = unstack(rng.normal(size=(d + 1, *classes)) / np.sqrt(d))
    X, y = rng.normal(size=(n, d)), rng.integers(K if classes else 2, size=n)
    y[-1] = K - 1 if classes and n < K else y[-1]  # A kernel's last class is the likeliest lost.
    case = Case(params, X, y, dict(options or {}))
    for step in (*(EXTRAS[name] for name in extras), harden):
        case = step(case, rng, severity)
    if in_logits:
        z = case.X @ case.params.coef + case.params.intercept + case.options.get("offset", 0)
        case = Case(None, z, case.y, {k: v for k, v in case.options.items() if k != "offset"})
    with np.errstate(over="ignore"):
        return case.astype(dtype)


def regimes_of(in_logits: bool) -> dict[str, Regime]:
    """The regimes of a gradient in the logits, or of one in the parameters."""
    return _LOGIT_REGIMES if in_logits else REGIMES


def extras_of(in_logits: bool) -> list[str]:
    """The extras that apply. Logits have no use for an offset or a penalty."""
    return [name for name in EXTRAS if not in_logits or name not in ("offset", "l2")]


def is_representable(case: Case) -> bool:
    """Whether the case survived its rounding to a dtype, as it may not in float16."""
    finite = (case.X, case.params.coef, case.params.intercept.max()) if case.params else ()
    return all(np.isfinite(values).all() for values in finite)


def sweeps(
    models: list[str], dtypes: list[str], extras: list[str], in_logits: bool
) -> dict[str, list[dict[str, Any]]]:
    """For each regime of an audit, the arguments of `generate` that it tries."""
    found: dict[str, list[dict[str, Any]]] = {}
    for name, regime in regimes_of(in_logits).items():
        choices = product(_SEVERITIES, (m for m in models if m in regime.models), dtypes)
        found[name] = [
            {"regime": name, "severity": s, "model": m, "dtype": d} for s, m, d in choices
        ]
    classes = [Shape(7, classes=K) for K in _BLOCK_EDGES]
    shapes = {
        "row blocks": [Shape(rows=n) for n in _BLOCK_EDGES],
        "feature blocks": [] if in_logits else [Shape(features=d) for d in _BLOCK_EDGES],
        "class blocks": [*classes, Shape(2, classes=_VOCABULARY)] if in_logits else classes,
    }
    for name, sizes in shapes.items():
        able = [m for m in models if m == "softmax" or name != "class blocks"]
        # A new shape may cost a compilation, so after the first they take turns at the settings.
        found[name] = [
            found["ordinary"][0] | {"shape": shape, "model": m, "dtype": dtypes[i % len(dtypes)]}
            for i, shape in enumerate(sizes)
            for turn, m in enumerate(able)
            if i == 0 or i // 2 % len(able) == turn
        ]
    return found | {e: [s | {"extras": [e]} for s in found["ordinary"]] for e in extras}


def fitting_models(models: Names, loss: RowLoss | None) -> list[str]:
    """Those of `models` whose logits the loss can take."""
    faults: dict[str, Exception] = {}
    names, (n, _, K) = chosen("models", models, MODELS), Shape()
    if loss is None:
        return names
    for model in names:
        try:
            shape = (n, K) if model == "softmax" else (n,)
            require_separate_rows(traced_loss(loss, shape, np.arange(n) % 2))
        except UnfitLoss as fault:
            faults[model] = fault
    if len(faults) == len(names):
        raise UnfitLoss("\n".join(f"for {model}, {fault}" for model, fault in faults.items()))
    return [model for model in names if model not in faults]


def regime_of(c: Trial) -> str:
    """The names of the regimes that a user's own case falls in, or "ordinary"."""
    m = c.matrices
    present = m.weight[:, 0] > 0
    Z, X, labels = logits(m)[present], m.A[present, :-1], m.Y[present].argmax(1)
    sizes, spans, top = abs(X).max(0), np.ptp(X, 0), np.partition(Z, -2)[:, -2:]
    tied, sample = top[:, 0] == top[:, 1], c.case.X[present][:1000]
    traits = {
        "zero weights": not Z.any(),
        "ties": Z.any() and tied.any(),
        "scaled columns": ((sizes > 1e3) | ((sizes > 0) & (sizes < 1e-3))).any(),
        "shifted columns": ((spans > 0) & (sizes > 20 * spans)).any(),
        "large logits": (np.isfinite(Z) & (abs(Z) > 15)).any(),
        "separable": len(X) > 1 and (~tied & (Z.argmax(1) == labels)).all(),
        "optimum": (abs(c.expected) < 1e-4 * c.scale).all(),
        "duplicate rows": len({row.tobytes() for row in sample}) <= len(sample) / 2,
        "one row": len(X) == 1,
        "many classes": Z.shape[1] >= 20,
        "infinite logit": np.isinf(Z).any(),
    }
    return ", ".join(name for name, holds in traits.items() if holds) or "ordinary"


def chosen(name: str, given: Any, known: Sequence[str], may_be_empty: bool = False) -> list[str]:
    """One name or several as a list, checked against the `known` ones. Dtypes count as names."""
    values = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    names = [value if isinstance(value, str) else np.dtype(value).name for value in values]
    if not set(names) <= set(known) or not (names or may_be_empty):
        raise ValueError(f"{name} is {given!r}; choose among {listing(known, most=len(known))}")
    return names
