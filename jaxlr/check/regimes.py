"""The hard regimes, as seeded generators. `audit` and the Hypothesis strategies both draw on them.

A regime hardens an ordinary case to a `severity` between 0 (mild) and 1 (extreme).
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from jaxlr.check.case import Case
from jaxlr.check.matrices import gradient, logits, matrices, stack, unstack
from jaxlr.errors import listing
from jaxlr.model.params import Array, Params

MODELS = ("sigmoid", "softmax")
DTYPES = ("float64", "float32")

Harden = Callable[[Case, Generator, float], Case]


class Shape(NamedTuple):
    """The size of a case. The sigmoid model ignores `classes`."""

    rows: int = 37
    features: int = 4
    classes: int = 3


def _labelled(case: Case, index: Array) -> Case:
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
    """Newton steps under a fixed bound on the curvature, which can only lower the loss."""
    m = matrices(case)
    ceiling = m.A.T @ (m.weight * m.A) / (2 if case.is_softmax else 4) + np.diag(m.l2[:, 0])
    inverse, theta = np.linalg.pinv(ceiling), m.own_classes(m.theta)
    for _ in range(round(10 + 140 * severity)):
        theta -= inverse @ gradient(m)  # `theta` is a view into `m`.
    return case._replace(params=unstack(theta))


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
    dtype: str,
    rng: Generator,
    severity: float,
    extras: Iterable[str] = (),
    shape: tuple[int, ...] = (),
) -> Case:
    """A random case in one regime."""
    n, d, K = Shape(*shape)._replace(**dict(REGIMES[regime].sizes))
    classes = (K,) if model == "softmax" else ()
    params = unstack(rng.normal(size=(d + 1, *classes)) / np.sqrt(d))
    case = Case(params, rng.normal(size=(n, d)), rng.integers(K if classes else 2, size=n), {})
    for harden in (*(EXTRAS[name] for name in extras), REGIMES[regime].harden):
        case = harden(case, rng, severity)
    return case.astype(dtype)


def chosen(name: str, given: Any, known: Sequence[str], may_be_empty: bool = False) -> list[str]:
    """One name or several as a list, checked against the `known` ones. Dtypes count as names."""
    values = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    names = [value if isinstance(value, str) else np.dtype(value).name for value in values]
    if not set(names) <= set(known) or not (names or may_be_empty):
        raise ValueError(f"{name} is {given!r}; choose among {listing(known, most=len(known))}")
    return names
