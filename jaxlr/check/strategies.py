"""The hard regimes as Hypothesis strategies. Each draws a `Case`.

`cases()` draws from every regime. `large_logits()` and its siblings draw from one, and take the
same options.
"""

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlr.check.case import Case
from jaxlr.check.regimes import DTYPES, EXTRAS, MODELS, REGIMES, chosen, generate
from jaxlr.extras import require

if TYPE_CHECKING:
    from hypothesis import strategies as st
else:
    st = require("hypothesis.strategies", "jaxlr.check.strategies", "check")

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
    dtypes = chosen("dtypes", dtypes, DTYPES)
    extras = chosen("extras", extras, list(EXTRAS), may_be_empty=True)
    reductions = chosen("reductions", reductions, ("mean", "sum"))
    any_shape = st.tuples(st.integers(1, 40), st.integers(1, 6), st.integers(2, 6))
    sizes = any_shape if shapes is None else st.sampled_from(list(shapes))

    @st.composite
    def hard_case(draw: st.DrawFn) -> Case:
        (regime, model), dtype = draw(st.sampled_from(pairs)), draw(st.sampled_from(dtypes))
        rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
        severity = draw(st.integers(0, 20)) / 20
        case = generate(regime, model, dtype, rng, severity, extras, draw(sizes))
        reduction = draw(st.sampled_from(reductions))
        return case if reduction == "mean" else case.with_options(reduction=reduction)

    return hard_case()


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
