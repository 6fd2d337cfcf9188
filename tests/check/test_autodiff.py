"""`check_autodiff`, and the interpreter behind it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxlr.check import check_autodiff, check_derivative
from jaxlr.check.arithmetic import ladder
from jaxlr.check.interpreter import Run
from jaxlr.check.precise import trace
from jaxlr.check.primitives import SLOPES, VALUES
from scripts.planted import known

X = np.array([0.3, -1.2, 2.0, 0.7])


@pytest.mark.parametrize("name", SLOPES)
def test_each_slope_is_the_limit_of_differences_in_mpmath(name):
    wide, _, f, _ = ladder(float)
    at, step = [f.array(v) for v in (0.7, 1.9)][: len(SLOPES[name])], f.array(1e-100)

    def value(f, *values):
        return f.array(VALUES[name](f, *values) if name in VALUES else f(name, *values))

    for i, slope in enumerate(SLOPES[name]):
        ahead = value(f, *(v + step * (i == j) for j, v in enumerate(at)))
        true = (ahead - value(f, *at)) / step
        assert abs(slope(f, value(f, *at), *at) - true) < 1e-90
        near = [wide.array(float(v)) for v in at]
        assert float(slope(wide, value(wide, *near), *near)) == pytest.approx(
            float(true), rel=1e-14
        )


def shuffled(x):
    """Moves, picks and sums entries in most of the ways that the interpreter knows."""
    A = jnp.stack([x, x[::-1] ** 3]).at[0, 1].set(x[2]).at[1, jnp.array([0, 0])].add(x[:2])
    B = jnp.einsum("ij,kj->ik", A, jnp.pad(A.cumsum(1), ((0, 1), (0, 0)))).T.reshape(-1)
    picked = jax.lax.cond(x[0] > 0, lambda: A.max(1), lambda: A.min(1))
    return jnp.concatenate([jnp.where(B > 0, B, jax.lax.clamp(-1.0, B, 0.0)), picked])


@pytest.mark.usefixtures("x64")
@np.errstate(invalid="ignore")
def test_the_interpreter_agrees_with_jax_on_values_and_both_products():
    program, jacobian = trace(shuffled, X), jax.jit(jax.jacfwd(shuffled))(X)
    for f in list(ladder(float))[:2]:
        run, cotangent = Run(f).start(program, X), np.arange(8.0)
        np.testing.assert_allclose(run.value.astype(float), jax.jit(shuffled)(X), rtol=1e-14)
        np.testing.assert_allclose(run.jvp(X).astype(float), jacobian @ X, rtol=1e-14)
        np.testing.assert_allclose(
            run.vjp(cotangent).astype(float), cotangent @ jacobian, rtol=1e-14
        )


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    "bug", [b for b in known.BUGS if b.kind == "rule"], ids=lambda b: b.code.__name__
)
def test_a_wrong_rule_fails_and_its_right_twin_passes(bug, dtype):
    assert check_autodiff(bug.code(False), X.astype(dtype), order=bug.order)
    assert check_autodiff(bug.code(True), X.astype(dtype), order=bug.order).verdict == "fail"


def test_only_the_orders_asked_and_the_modes_defined_are_judged():
    assert (
        list(check_autodiff(known.saved_output_is_a_constant(True), X).modes.values())
        == ["pass"] * 2
    )
    assert list(check_autodiff(known.cotangent_ignored(False), X).modes) == ["reverse"]
    assert len(check_autodiff(jnp.sin, X, order=2).modes) == 6


def test_a_scalar_loss_that_ignores_its_cotangent_fails_with_labels_held_fixed():
    @jax.custom_vjp
    def loss(params, y):
        return (params["w"] * y).sum()

    loss.defvjp(lambda p, y: (loss(p, y), y), lambda y, _: ({"w": 1.0 * y}, None))
    result = check_autodiff(loss, {"w": X}, np.arange(4))
    assert result.verdict == "fail" and result.worst.name.startswith("args[0]['w']")


def test_a_smooth_function_written_with_kinks_fails_and_a_true_kink_is_inconclusive():
    def softplus(x):
        return jnp.maximum(x, 0) + jnp.log1p(jnp.exp(-abs(x)))

    assert check_autodiff(softplus, np.zeros(4)).verdict == "fail"
    assert "kink" in check_autodiff(jax.nn.relu, np.array([0.0, 1, 2, 3])).cause
    assert check_autodiff(jax.nn.relu, -np.ones(4), order=2)


def test_nan_from_a_branch_not_taken_fails():
    result = check_autodiff(lambda x: jnp.where(x > 0, jnp.sqrt(x), 0), X)
    assert result.modes == {"reverse": "fail", "forward": "pass"} and "NaN" in result.cause


def test_a_rule_that_cancels_is_inconclusive():
    assert check_autodiff(jax.nn.sigmoid, np.full(4, 30, "f4")).verdict == "inconclusive"


def test_an_unknown_primitive_is_named_and_differences_take_over():
    wrong = jax.custom_jvp(jnp.arcsinh)
    wrong.defjvp(lambda x, t: (wrong(*x), t[0] / jnp.sqrt(1.0001 + x[0] ** 2)))
    assert "asinh" in str(result := check_autodiff(jnp.arcsinh, X)) and result
    assert set(check_autodiff(wrong, X).modes.values()) == {"fail"}


def test_a_loop_is_checked_by_differences():
    def looped(x):
        return jax.lax.scan(lambda total, v: (jnp.tanh(total + v), None), x[0], x)[0]

    assert "scan" in str(result := check_autodiff(looped, X)) and result


def test_an_entry_that_a_loop_has_nearly_forgotten_does_not_blunt_the_check():
    def looped(x):
        return jax.lax.scan(lambda total, v: (total / 50 + jnp.sin(v), None), x[0], x)[0]

    assert check_autodiff(looped, X.astype("f4"))


@pytest.mark.parametrize("f", [jnp.sin, jnp.arcsinh], ids=["interpreted", "by differences"])
def test_a_rule_must_return_the_value_of_its_function(f):
    def with_forward(forward):
        ruled = jax.custom_vjp(f)
        ruled.defvjp(lambda x: (forward(x), x), lambda x, c: jax.vjp(f, x)[1](c))
        return ruled

    assert check_autodiff(with_forward(lambda x: (f(x) + 100) - 100), X)
    result = check_autodiff(with_forward(lambda x: f(x) + 0.1), X)
    assert result.verdict == "fail" and "another value" in result.cause


def test_complex_arguments_and_results_are_differentiated():
    def square(conjugate):
        f = jax.custom_jvp(jnp.square)
        f.defjvp(lambda z, t: (f(*z), 2 * (z[0].conj() if conjugate else z[0]) * t[0]))
        return lambda scale, z: scale * f(z)

    assert check_autodiff(square(False), 2.0, X[:2] + 1j)
    assert check_autodiff(square(True), 2.0, X[:2] + 1j).verdict == "fail"


def test_a_jitted_function_of_a_numpy_constant_survives_both_checks():
    constant = np.linspace(1.1, 2, 4)
    f = jax.jit(lambda x: (constant * jnp.sin(x)).sum())
    assert check_autodiff(f, X) and check_derivative(f, jax.grad(f), X)
    assert f(X).dtype == np.float32


@pytest.mark.parametrize(
    ("args", "order", "message"),
    [((X,), 0, "order is 0"), ((3,), 1, "no argument"), ((X * np.nan,), 1, r"args\[0\]\[0\]")],
)
def test_bad_input_is_an_error(args, order, message):
    with pytest.raises(ValueError, match=message):
        check_autodiff(jnp.sin, *args, order=order)
