"""The hard regimes as Hypothesis strategies. Each draws a `Case`.

`cases()` draws from every regime. `large_logits()` and its siblings draw from one, and take the
same options.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from jaxlr.check.case import Case
from jaxlr.check.regimes import DTYPES, EXTRAS, MODELS, REGIMES, Shape, chosen, generate

try:
    from hypothesis import strategies as st
except ImportError as error:
    raise ImportError(
        "jaxlr.check.strategies needs Hypothesis; install it with: pip install 'jaxlr[check]'"
    ) from error

Names = str | Iterable[str]


def cases(
    regimes: Names = tuple(REGIMES),
    *,
    models: Names = MODELS,
    dtypes: Any = DTYPES,
    extras: Names = (),
    reductions: Names = "mean",
    shapes: Iterable[tuple[int, int, int]] | None = None,
) -> st.SearchStrategy[Case]:
    """Hard cases, which shrink towards the first of each choice, small sizes and mild severity.

    Every case has all of the `extras`: "sample_weight", "offset", "l2" or "soft_labels". `shapes`
    lists the (rows, features, classes) to draw from, which spares a JAX function compilations.
    """
    regimes, models = chosen("regimes", regimes, list(REGIMES)), chosen("models", models, MODELS)
    pairs = [(name, model) for name in regimes for model in models if model in REGIMES[name].models]
    if not pairs:
        raise ValueError(f"the regimes {regimes} need the softmax model; add it to `models`")
    any_shape = st.tuples(st.integers(1, 40), st.integers(1, 6), st.integers(2, 6))
    return st.builds(
        partial(_build, extras=chosen("extras", extras, list(EXTRAS), may_be_empty=True)),
        pair=st.sampled_from(pairs),
        dtype=st.sampled_from(chosen("dtypes", dtypes, DTYPES)),
        reduction=st.sampled_from(chosen("reductions", reductions, ("mean", "sum"))),
        shape=any_shape if shapes is None else st.sampled_from(list(shapes)),
        severity=st.integers(0, 20).map(lambda level: level / 20),
        seed=st.integers(0, 2**32 - 1),
    )


def _build(
    pair: tuple[str, str],
    dtype: str,
    reduction: str,
    shape: tuple[int, int, int],
    severity: float,
    seed: int,
    extras: list[str],
) -> Case:
    case = generate(*pair, dtype, np.random.default_rng(seed), severity, extras, Shape(*shape))
    return case if reduction == "mean" else case.with_options(reduction=reduction)


ordinary = partial(cases, "ordinary")
zero_weights = partial(cases, "zero weights")
ties = partial(cases, "ties")
scaled_columns = partial(cases, "scaled columns")
shifted_columns = partial(cases, "shifted columns")
large_logits = partial(cases, "large logits")
separable = partial(cases, "separable")
optimum = partial(cases, "optimum")
duplicate_rows = partial(cases, "duplicate rows")
one_row = partial(cases, "one row")
many_classes = partial(cases, "many classes")
infinite_logit = partial(cases, "infinite logit")
