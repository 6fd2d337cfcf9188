"""Losses and residuals keep their relative accuracy, row by row, down to underflow."""

import jax
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import jaxlr
from jaxlr.check import Case, reference
from jaxlr.check.matrices import matrices, probabilities

pytestmark = [pytest.mark.usefixtures("x64"), pytest.mark.parametrize("dtype", ["f4", "f8"])]

LOGITS = st.one_of(*(st.floats(-limit, limit) for limit in (1, 20, 110, 760, 1e4)))
SHARES = st.one_of(st.floats(0, 1), st.floats(0, 300).map(lambda digits: 10**-digits))


def assert_row_is_accurate(z, y, dtype):
    """With no features the intercept is the logits, and its gradient is the residual."""
    z, y = np.array(z), np.array([y])
    params = jaxlr.Params(np.zeros((0, *z.shape)), z)
    case = Case(params, np.zeros((1, 0)), y, {}).astype(dtype)
    z, y, info = case.params.intercept, case.y, np.finfo(dtype)
    entropy = jaxlr.softmax_cross_entropy if z.ndim else jaxlr.sigmoid_cross_entropy
    gap = np.ptp(z[np.isfinite(z)]) if z.ndim else 0
    allowed, floor = 8 * float(info.eps) * (1 + gap), 8 * float(info.tiny)

    value, slope = jax.value_and_grad(lambda z: entropy(z[None], y)[0])(z)
    true = reference.loss(*case.arguments)
    # XLA reads a subnormal label as 0, and the loss multiplies it by a logit.
    assert abs(float(value) - true) <= allowed * true + floor * (1 + abs(z[np.isfinite(z)]).sum())

    m = matrices(case)
    P, Y, apart = probabilities(m), m.Y, 1 - np.eye(m.Y.shape[1])
    S = m.own_classes(P * (Y @ apart) + Y * (P @ apart))[0]
    true = reference.gradient(*case.arguments).intercept
    for residual in (slope, jaxlr.manual_gradient(*case.arguments).intercept):
        assert residual.dtype == dtype
        assert (abs(np.asarray(residual, float) - true) <= allowed * S + floor).all()


@given(z=LOGITS, y=st.integers(0, 1))
@example(z=0.0, y=0)
@example(z=0.0, y=1)
@example(z=80.0, y=1)
@example(z=-700.0, y=0)
@example(z=np.inf, y=1)
@example(z=-np.inf, y=0)
def test_sigmoid_rows_are_within_8_eps(dtype, z, y):
    assert_row_is_accurate(z, y, dtype)


@given(z=LOGITS, y=SHARES | SHARES.map(lambda share: 1 - share))
def test_sigmoid_rows_with_soft_labels_are_within_8_eps_of_their_terms(dtype, z, y):
    assert_row_is_accurate(z, y, dtype)


@given(z=st.tuples(LOGITS, LOGITS, LOGITS), y=st.integers(0, 2))
@example(z=(0.0, 0.0, 0.0), y=1)
@example(z=(5.0, 5.0, -30.0), y=0)
@example(z=(20.0, 0.0, -1.0), y=0)
@example(z=(700.0, 0.0, -1.0), y=0)
@example(z=(1.0, 0.0, -np.inf), y=1)
def test_softmax_rows_are_within_8_eps_times_the_gap(dtype, z, y):
    assert_row_is_accurate(z, y, dtype)


@given(z=st.tuples(LOGITS, LOGITS, LOGITS), shares=st.tuples(SHARES, SHARES, SHARES).filter(any))
@example(z=(40.0, 0.0, -1.0), shares=(1.0, 1e-20, 0.0))
@example(z=(1.0, 0.0, -np.inf), shares=(0.3, 0.7, 0.0))
def test_softmax_rows_with_soft_labels_are_within_8_eps_of_their_terms(dtype, z, shares):
    assert_row_is_accurate(z, np.array(shares) / sum(shares), dtype)
