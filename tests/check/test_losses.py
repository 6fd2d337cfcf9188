"""Any row loss, against residuals that are known in closed form."""

from functools import partial

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from scipy.special import expit

from jaxlr.check import assert_gradient, audit, check_gradient, check_logit_gradient, strategies
from scripts.planted import known
from tests.check.examples import example

LOSSES = {
    "focal": (known.focal, known.focal_residual),
    "smoothed": (known.smoothed, known.smoothed_residual),
    "probit": (known.probit, known.probit_residual),
    "cloglog": (known.cloglog, known.cloglog_residual),
}
check = partial(check_logit_gradient, reduction="sum", shrink=False)


@pytest.mark.parametrize("name", LOSSES)
def test_a_right_residual_passes_an_audit(name):
    loss, residual = LOSSES[name]
    assert audit(residual, loss=loss, layout="logits", reduction="sum", dtypes="float32")


@pytest.mark.parametrize("name", LOSSES)
def test_one_part_in_a_billion_fails_in_the_weights(name):
    loss, residual = LOSSES[name]
    case = example(model="softmax" if name == "smoothed" else "sigmoid")
    assert check_gradient(known.in_weights(residual), *case.arguments, loss=loss)
    wrong = known.in_weights(lambda z, y: (1 + 1e-9) * residual(z, y))
    assert (
        "constant factor" in check_gradient(wrong, *case.arguments, loss=loss, shrink=False).cause
    )


@settings(max_examples=10)
@given(strategies.cases(loss=known.probit))
def test_the_strategies_carry_the_loss_and_leave_out_the_model_it_cannot_take(case):
    assert not case.is_softmax and case.options["loss"] is known.probit
    fn = known.in_weights(known.probit_residual)
    assert_gradient(fn, *case.arguments, **case.options, allow_inconclusive=True)


def test_the_optimum_regime_is_that_of_the_loss():
    case = example("optimum", "sigmoid", severity=1, options={"loss": known.probit})
    assert abs(known.in_weights(known.probit_residual)(*case.arguments)[0]).max() < 1e-9


def test_a_loss_that_cancels_in_every_float_is_differentiated_in_mpmath():
    def naive(z, y):
        return -jnp.log(jnp.maximum(1 - jax.nn.sigmoid(z), 1e-300))

    z, y = np.array([0.5, 60.0, 300.0]), np.zeros(3, int)
    result = check(lambda z, y: expit(z), z, y, loss=naive, strict=True)
    assert result and result.reference == "mpmath"
    assert check(jax.grad(lambda z, y: naive(z, y).sum()), z, y, loss=naive).verdict == "fail"


def test_probit_is_exact_where_jax_uses_a_short_series():
    with mpmath.workdps(50):
        true = float(-mpmath.npdf(-21) / mpmath.ncdf(-21))
    assert check(lambda z, y: np.array([true]), [-21.0], [1], loss=known.probit, strict=True)


def test_the_reference_follows_the_values_and_not_the_derivative_rule():
    def detached(z, y):
        return jax.lax.stop_gradient(jax.nn.sigmoid(z)) * z

    z, y = np.array([0.5, -1.0]), [0, 1]
    assert check(lambda z, y: expit(z) * (1 + z * expit(-z)), z, y, loss=detached)
    assert check(lambda z, y: expit(z), z, y, loss=detached).verdict == "fail"


def test_any_slope_between_the_two_sides_of_a_kink_is_allowed():
    def hinge(z, y):
        return jnp.maximum(0, 1 - z)

    for slope in (-1.0, -0.5, 0.0):
        claim = np.array([slope, -1])
        assert check(lambda z, y, c=claim: c, [1.0, 0.0], [1, 1], loss=hinge).verdict != "fail"


def test_an_unknown_primitive_is_named_and_differences_take_over():
    def loss(z, y):
        return jnp.arcsinh(z)

    result = check(lambda z, y: (1 + z * z) ** -0.5, [0.3, -2.0], [0, 1], loss=loss)
    assert result and "asinh" in str(result)
    wrong = check(lambda z, y: (1.0001 + z * z) ** -0.5, [0.3, -2.0], [0, 1], loss=loss)
    assert wrong.verdict == "fail"


def test_a_loss_with_its_classes_built_in_skips_the_other_sizes():
    weight = np.array([0.3, 1.1, 2.7])

    def loss(z, y):
        return -(weight * jax.nn.one_hot(y, 3) * jax.nn.log_softmax(z)).sum(1)

    def kernel(z, y):
        return weight[y, None] * known.residual(z, y)

    result = audit(kernel, loss=loss, layout="logits", reduction="sum", dtypes="float64")
    assert result and {"many classes", "class blocks"} <= set(result.untested)
    assert jax.jit(loss)(np.zeros((2, 3)), np.arange(2)).dtype == np.float32


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda z, y: z.sum(), "one value a row"),
        (lambda z, y: np.exp(z), "jax.numpy function"),
        (lambda z, y: z - z.mean(), "mixes the rows"),
    ],
)
def test_what_is_no_row_loss_is_refused(loss, message):
    with pytest.raises(ValueError, match=message):
        check(lambda z, y: z, [0.3, -2.0], [0, 1], loss=loss)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("loss", "residual", "y"),
    [
        (lambda z, y: jnp.exp(z) - y * z, lambda z, y: np.exp(z) - y, [0, 1, 7]),
        (lambda z, y: jax.nn.softplus(-y * z), lambda z, y: -y * expit(-y * z), [-1, 1, -1]),
        (lambda z, y: (z - y) ** 2 / 2, lambda z, y: z - y, [-2.5, 0.25, 40.0]),
    ],
    ids=["counts", "signs", "reals"],
)
def test_the_labels_are_whatever_the_loss_takes(loss, residual, y, dtype):
    z = np.array([0.3, 1e-3, 2.0], dtype)
    assert check(residual, z, y, loss=loss)
    assert check(lambda z, y: 1.001 * residual(z, y), z, y, loss=loss).verdict == "fail"


def picked(z, y):
    return jax.nn.logsumexp(z, 1) - jnp.take_along_axis(z, y[:, None], 1)[:, 0]


def test_a_loss_may_cast_its_logits_to_float32():
    z = np.array([[0.3, -1.0, 2.0]])
    assert check(known.residual, z, [1], loss=lambda z, y: picked(z.astype("f4"), y))


def test_huge_finite_logits_are_taken_as_they_are():
    masked = np.float32([[0.3, -1.0, np.finfo("f4").min]])
    assert check(known.residual, masked, [1], loss=picked)
    assert check(lambda z, y: z, [3e6], [1], loss=lambda z, y: z * z / 2)
