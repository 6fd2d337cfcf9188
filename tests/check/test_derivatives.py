"""`check_derivative`, on functions whose gradients are known in closed form."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import rosen, rosen_der, rosen_hess
from scipy.special import log_softmax, softmax

import jaxlr
from jaxlr.check import check_derivative
from tests.check.examples import example

SMOOTH = {
    "sine": (np.sin, np.cos, 0.7),
    "fast sine": (lambda x: np.sin(1e4 * x), lambda x: 1e4 * np.cos(1e4 * x), 0.7),
    "sine far out": (np.sin, np.cos, 1e5),
    "steep": (np.exp, np.exp, 300.0),
    "near the edge of its domain": (math.log, lambda x: 1 / x, 1e-9),
    "narrow bump": (lambda x: np.exp(-1e10 * x * x), lambda x: -2e10 * x * np.exp(-1), 1e-5),
    "cancelling": (lambda x: (1e4 + x * x) - 1e4, lambda x: 2 * x, 0.3),
    "near a kink": (abs, np.sign, 1e-4),
    "linear": (lambda x: 3 * x, lambda x: 3.0, 2),
    "Rosenbrock": (rosen, rosen_der, np.array([-1.2, 1.0, 0.3])),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_a_right_gradient_passes_and_one_part_in_a_million_fails(name):
    f, grad_f, x = SMOOTH[name]
    assert check_derivative(f, grad_f, x)
    assert check_derivative(f, lambda x: grad_f(x) * (1 + 1e-6), x).verdict == "fail"


@given(st.lists(st.floats(-5, 5, width=32), min_size=2, max_size=4), st.sampled_from(["f4", "f8"]))
def test_the_error_estimate_covers_the_true_error(values, dtype):
    x = np.array(values, dtype)
    for f, grad_f in [(rosen, rosen_der), (lambda x: np.sin(x).sum(), np.cos)]:
        assert check_derivative(f, grad_f, x).verdict != "fail"


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_minimum_and_a_flat_stretch_pass(dtype):
    assert check_derivative(rosen, rosen_der, np.ones(3, dtype))
    assert check_derivative(lambda x: x.clip(0).sum(), lambda x: 1.0 * (x > 0), -np.ones(2, dtype))


def test_the_taylor_remainder_has_order_2_if_right_and_1_if_wrong():
    assert check_derivative(np.exp, np.exp, 0.5).order == pytest.approx(2, abs=0.1)
    result = check_derivative(np.exp, lambda x: -np.exp(x), 0.5)
    assert result.order == pytest.approx(1, abs=0.1) and "sign" in result.cause


@pytest.mark.parametrize(
    ("f", "grad_f", "x"),
    [
        (abs, np.sign, 0.0),
        (lambda x: max(x, 0), lambda x: 1.0, 0.0),
        (lambda x: np.sin(x) + 1e-6 * abs(x - 1), np.cos, 1.0),
        (np.max, lambda x: np.array([1.0, 0.0]), np.ones(2)),
        (np.linalg.norm, np.zeros_like, np.zeros(3)),
    ],
)
def test_a_kink_is_inconclusive(f, grad_f, x):
    result = check_derivative(f, grad_f, x)
    assert result.verdict == "inconclusive" and "kink" in result.cause and not result


@pytest.mark.parametrize("f", [np.floor, lambda x: 1e20 + x, lambda x: np.sqrt(x - 1)])
def test_a_jump_a_swamped_slope_and_the_edge_of_a_domain_are_inconclusive(f):
    assert check_derivative(f, lambda x: 1.0, 1.0).verdict == "inconclusive"


def test_a_term_that_small_steps_cannot_see_raises_no_false_alarm():
    result = check_derivative(lambda x: (1e8 + x * x) - 1e8 + x, lambda x: 2 * x + 1, 0.3)
    assert result.verdict != "fail"


@pytest.mark.parametrize("wrong", [lambda x: 0.0, lambda x: np.cos(1e4 * x)])
def test_large_steps_over_a_fast_wave_do_not_excuse_a_missing_factor(wrong):
    assert check_derivative(lambda x: np.sin(1e4 * x), wrong, 0.7).verdict == "fail"


def test_a_kink_in_one_entry_does_not_excuse_another():
    result = check_derivative(lambda x: abs(x).sum(), np.zeros_like, np.array([0.0, 5.0]))
    assert result.verdict == "fail" and result.worst[:3] == pytest.approx(("x[1]", 0, 1))


@pytest.mark.parametrize(
    ("f", "grad_f", "cause"),
    [
        (np.sin, lambda x: np.nan, "NaN"),
        (lambda x: np.nan, lambda x: np.nan, "f(x) is nan"),
        (np.sin, lambda x: [1.0, 2.0], "the derivative in x has shape (2,)"),
        (np.sin, lambda x: 1 // 0, "ZeroDivisionError"),
    ],
)
def test_an_unusable_answer_fails(f, grad_f, cause):
    result = check_derivative(f, grad_f, 1.0)
    assert result.verdict == "fail" and cause in str(result)


def test_one_wrong_entry_in_a_large_pytree_is_named():
    x = {"a": 0.5, "b": [np.linspace(-2, 2, 3000).reshape(100, 30)]}

    def f(x):
        return x["a"] * np.sin(x["b"][0]).sum() + x["a"] ** 2

    def grad_f(x, error=0.0):
        inner = x["a"] * np.cos(x["b"][0])
        inner[41, 7] += error
        return {"a": np.sin(x["b"][0]).sum() + 2 * x["a"], "b": [inner]}

    assert check_derivative(f, grad_f, x)
    assert check_derivative(f, partial(grad_f, error=1e-5), x).worst.name == "x['b'][0][41, 7]"
    assert "but x is" in check_derivative(f, lambda x: {"a": 1.0}, x).cause


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_jacobians_and_hessians_have_the_axes_of_f_and_then_of_x(dtype):
    x = np.array([0.1, 1.0, -2.0], dtype)
    assert check_derivative(rosen_der, rosen_hess, x)
    assert check_derivative(log_softmax, lambda x: np.eye(3) - softmax(x), x)
    assert check_derivative(log_softmax, lambda x: (np.eye(3) - softmax(x)).T, x).verdict == "fail"
    assert "transpose" in check_derivative(lambda x: x[:2], lambda x: np.eye(3, 2), x).cause


def test_one_wrong_entry_of_a_large_jacobian_is_named():
    def jacobian(x):
        claimed = np.tril(np.ones((100, 1)) * np.cos(x))
        claimed[70, 12] += 1e-6
        return claimed

    result = check_derivative(lambda x: np.sin(x).cumsum(), jacobian, np.linspace(0, 3, 100))
    assert result.worst.name == "f[70] in x[12]"


def test_jax_functions_run_in_the_precision_of_x():
    params, X, y = example().arguments
    f, grad_f = partial(jaxlr.loss, X=X, y=y), lambda p: tuple(jaxlr.manual_gradient(p, X, y))
    wide = check_derivative(f, grad_f, params)
    narrow = check_derivative(f, grad_f, jax.tree.map(jnp.asarray, params))
    assert wide and narrow and wide.resolution < 1e-8 < narrow.resolution
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize(
    ("x", "message"), [("text", "real numbers"), ([np.nan], r"x\[0\]"), ([], "no numbers")]
)
def test_bad_input_is_an_error(x, message):
    with pytest.raises(ValueError, match=message):
        check_derivative(np.sin, np.cos, x)
