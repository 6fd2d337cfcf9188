"""The hard regimes as Hypothesis strategies. Each draws a `Case`.

`cases()` draws from every regime. `large_logits()` and its siblings draw from one, and take the
same options.
"""

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Literal

import numpy as np

from jaxlr.check.case import Case
from jaxlr.check.losses import RowLoss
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
    regimes_of,
)
from jaxlr.extras import require

if TYPE_CHECKING:
    from hypothesis import strategies as st
else:
    st = require("hypothesis.strategies", "jaxlr.check.strategies", "check")


def cases(
    regimes: Names | None = None,
    *,
    loss: RowLoss | None = None,
    layout: Literal["params", "logits"] = "params",
    models: Names = MODELS,
    dtypes: Names = DTYPES,
    extras: Names = (),
    reductions: Names = "mean",
    shapes: Iterable[tuple[int, int, int]] | None = None,
) -> st.SearchStrategy[Case]:
    """Draws hard cases, which shrink towards the first of each choice, small sizes and mildness.

    Args:
        regimes: The names of the regimes to draw from. The default is all of them.
        loss: A row loss, which each case then carries in its `options`.
        layout: "logits" draws cases whose `arguments` are (logits, y).
        models, dtypes: As in `audit`.
        extras: What every case has, of "sample_weight", "offset", "l2" and "soft_labels".
        reductions: "mean", "sum" or both.
        shapes: The (rows, features, classes) to draw from. A short list saves JAX compilations.

    Returns:
        A strategy of `Case`, for `check_gradient(fn, *case.arguments, **case.options)`.

    >>> from hypothesis import find
    >>> find(cases("one row", layout="logits"), lambda case: case.is_softmax).X.shape
    (1, 2)
    """
    in_logits = chosen("layout", layout, ("params", "logits")) == ["logits"]
    known, models = regimes_of(in_logits), fitting_models(models, loss)
    regimes = chosen("regimes", known if regimes is None else regimes, list(known))
    pairs = [(name, model) for name in regimes for model in models if model in known[name].models]
    if not pairs:
        raise ValueError(f"the regimes {regimes} need the softmax model; add it to `models`")
    dtypes = chosen("dtypes", dtypes, ALL_DTYPES)
    extras = chosen("extras", extras, extras_of(in_logits), may_be_empty=True)
    reductions = chosen("reductions", reductions, ("mean", "sum"))
    any_shape = st.tuples(st.integers(1, 40), st.integers(1, 6), st.integers(2, 6))
    sizes = any_shape if shapes is None else st.sampled_from(list(shapes))
    options = {"loss": loss} if loss else {}

    @st.composite
    def hard_case(draw: st.DrawFn) -> Case:
        (regime, model), dtype = draw(st.sampled_from(pairs)), draw(st.sampled_from(dtypes))
        rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
        severity = draw(st.integers(0, 20)) / 20
        case = generate(
            regime, model, dtype, rng, severity, extras, draw(sizes), options, in_logits
        )
        reduction = draw(st.sampled_from(reductions))
        return case if reduction == "mean" else case.with_options(reduction=reduction)

    return hard_case().filter(is_representable)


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
