"""The comparison that a training step makes with autodiff."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlr

N, L2 = 200_000, 0.1
RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(N, 2)).astype("f4"), RNG.integers(2, size=N)


def disagreement(gradient, n=N, dtype="f4"):
    params, sgd = jaxlr.Params(jnp.full(2, 0.01, dtype), jnp.zeros((), dtype)), jaxlr.sgd(0.1)
    arguments = params, sgd.init(params), X[:n].astype(dtype), Y[:n]
    return float(jaxlr.update_step(*arguments, optimizer=sgd, gradient=gradient, l2=L2)[2][1])


def written(factor=1.0, n=None):
    def gradient(params, X, y):
        coef, intercept, X = (v.astype("f4") for v in (*params, X))
        residual = factor * (jax.nn.sigmoid(X @ coef + intercept) - y) / (n or len(X))
        return X.T @ residual + L2 * coef, residual.sum()

    return gradient


def test_a_thousandth_shows_on_a_long_float32_batch():
    assert disagreement(written()) <= 1 < disagreement(written(1.001))


def test_a_right_function_may_have_the_number_of_rows_built_in():
    assert disagreement(written(n=N)) <= 1


def test_a_step_that_cannot_resolve_one_percent_reports_no_agreement():
    assert np.isnan(disagreement(lambda params, _, y: written()(params, X, y)))


@pytest.mark.parametrize("gradient", ["both", written()], ids=["both", "written"])
def test_right_gradients_agree_in_bfloat16(gradient):
    assert disagreement(gradient, 100, "bfloat16") <= 1


def test_a_twentieth_shows_in_bfloat16():
    assert disagreement(written(1.05), 100, "bfloat16") > 1
