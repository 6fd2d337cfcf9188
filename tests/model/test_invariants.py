"""Identities that the model must keep, whatever the numbers."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxlr
from jaxlr import Params
from jaxlr.check import strategies
from jaxlr.check.matrices import matrices, stack, unstack
from jaxlr.check.regimes import REGIMES, generate
from jaxlr.check.tolerance import tolerance

pytestmark = pytest.mark.usefixtures("x64")

FINITE = [name for name, regime in REGIMES.items() if not regime.sizes and name != "infinite logit"]
GRADIENTS = (jaxlr.manual_gradient, jaxlr.autodiff_gradient)
EPS = np.finfo(float).eps


def cases(**options):
    return strategies.cases(FINITE, dtypes="float64", shapes=[(6, 2, 3)], **options)


def gradient(fn, case):
    return stack(fn(*case.arguments, **case.options))


def bound(case):
    return tolerance(matrices(case), case.X.dtype, strict=True).bound


@given(case=cases(models="softmax"), shift=st.floats(-1e3, 1e3))
def test_a_common_shift_of_the_logits_changes_nothing(case, shift):
    shifted = case._replace(params=Params(case.params.coef, case.params.intercept + shift))
    for fn in GRADIENTS:
        assert (
            abs(gradient(fn, case) - gradient(fn, shifted)) <= bound(case) + bound(shifted)
        ).all()


@given(case=cases(models="softmax") | cases(models="softmax", extras="soft_labels"))
def test_each_row_of_residuals_sums_to_zero(case):
    for row in (case.rows([i]) for i in range(len(case.X))):
        scale = tolerance(matrices(row), row.X.dtype, strict=True).scale[-1].sum()
        residual = gradient(jaxlr.manual_gradient, row)[-1]
        assert abs(residual.sum()) <= 8 * EPS * scale + 8 * np.finfo(float).tiny


@given(
    case=cases(extras="l2", reductions=("mean", "sum")), counts=st.permutations([0, 0, 0, 1, 2, 3])
)
def test_weights_equal_repeated_rows(case, counts):
    weighted = case.with_options(sample_weight=np.array(counts, float))
    repeated = case.rows(np.repeat(np.arange(6), counts))
    for fn in GRADIENTS:
        assert (abs(gradient(fn, weighted) - gradient(fn, repeated)) <= bound(weighted)).all()


@given(case=cases(models="sigmoid"))
def test_two_class_softmax_equals_sigmoid(case):
    theta = stack(case.params)
    twin = case._replace(params=unstack(np.column_stack([np.zeros_like(theta), theta])))
    for fn in GRADIENTS:
        assert (abs(gradient(fn, twin)[:, 1] - gradient(fn, case)) <= bound(case)).all()


@given(case=cases())
def test_the_hessian_is_symmetric_and_positive_semidefinite(case):
    size = stack(case.params).size
    hessian = np.asarray(jaxlr.manual_hessian(*case.arguments)).reshape(size, size)
    # With a unit diagonal, a large column cannot hide a negative direction in a small one.
    roots = np.sqrt(np.diag(hessian) + 1e-280)
    scaled = hessian / roots / roots[:, None]
    assert abs(scaled - scaled.T).max() <= 16 * EPS
    assert np.linalg.eigvalsh(scaled).min() >= -16 * EPS * size


@given(case=cases(extras="l2"))
def test_a_step_of_one_over_the_largest_curvature_descends(case):
    m, slope = matrices(case), gradient(jaxlr.manual_gradient, case)
    curvature = np.linalg.norm(m.A, 2) ** 2 / len(m.A) / 2 + case.options["l2"]
    before, after = (
        jaxlr.loss(unstack(theta), case.X, case.y, **case.options)
        for theta in (stack(case.params), stack(case.params) - slope / curvature)
    )
    rounding = 16 * EPS * (before + (abs(m.A) @ abs(m.theta)).max())
    assert after <= before - (slope**2).sum() / (2 * curvature) + rounding


def ordinary(model):
    return generate("ordinary", model, "float64", np.random.default_rng(0), 0, shape=(6, 2, 3))


@pytest.mark.parametrize(("model", "label"), [("sigmoid", -1), ("softmax", -1), ("softmax", 3)])
def test_a_label_out_of_range_gives_nan_unless_its_row_has_no_weight(model, label):
    case = ordinary(model)
    case.y[0] = label
    assert np.isnan(jaxlr.loss(*case.arguments))
    absent = case.with_options(sample_weight=np.arange(6.0).clip(max=1))
    for fn in GRADIENTS:
        assert np.isnan(gradient(fn, case)).all()
        absent.X[0] = np.nan
        expected = stack(jaxlr.check.reference.gradient(*case.rows(slice(1, None)).arguments))
        assert (abs(gradient(fn, absent) - expected) <= bound(absent)).all()
        absent.X[0] = 0


@pytest.mark.parametrize("model", ["sigmoid", "softmax"])
def test_the_two_gradients_are_independent(model, monkeypatch):
    case = ordinary(model)
    assert "custom_" not in str(jax.make_jaxpr(jaxlr.loss)(*case.arguments))
    for name in ("grad", "value_and_grad", "vjp", "jvp", "jacfwd", "jacrev", "linearize"):
        monkeypatch.delattr(jax, name)
    jax.eval_shape(jaxlr.manual_gradient, *case.rows(slice(5)).arguments)
