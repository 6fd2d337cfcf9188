"""The pure functions as the last layer of a network."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlr
from jaxlr import Params
from tests import oracle

pytestmark = pytest.mark.usefixtures("x64")


def problem(n_classes):
    values = np.random.default_rng(0).normal(size=(3, *((n_classes,) if n_classes > 2 else ())))
    return Params(values[:2], values[2]), *oracle.draw(6, 2, n_classes)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("axes", [(), (2, 3), (3, 1, 2)], ids=str)
def test_leading_axes_are_rows(axes, n_classes):
    params, X, y = problem(n_classes)
    X, y = X[: np.prod(axes, dtype=int)], y[: np.prod(axes, dtype=int)]
    z, weight = X @ params.coef + params.intercept, np.arange(len(y)) + 1.0

    def shaped(rows):
        return rows.reshape(axes + rows.shape[1:])

    assert_allclose(jaxlr.logits(params, shaped(X)), shaped(z), rtol=1e-13, strict=True)
    flat = jaxlr.probabilities(params, X)
    assert_allclose(jaxlr.probabilities(params, shaped(X)), shaped(flat), rtol=1e-13, strict=True)
    for labels, function in [(y, jaxlr.manual_hessian), (flat, jaxlr.loss)]:
        expected = function(params, X, labels, sample_weight=weight, offset=z)
        options = {"sample_weight": shaped(weight), "offset": shaped(z)}
        assert_allclose(function(params, shaped(X), shaped(labels), **options), expected, 1e-13)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_per_example_gradients(n_classes):
    params, X, y = problem(n_classes)
    each = jax.vmap(jax.grad(jaxlr.loss), (None, 0, 0))(params, X, y)
    for i in range(len(y)):
        assert_allclose(each.coef[i], oracle.gradient(params, X[[i]], y[[i]])[0], rtol=1e-12)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_batch_that_is_all_padding_has_only_the_penalty(n_classes):
    params, X, y = problem(n_classes)
    arguments, options = (params, X * np.nan, y - 100), {"sample_weight": np.zeros(6), "l2": 2.0}
    assert jaxlr.loss(*arguments, **options).item() == pytest.approx((params.coef**2).sum())
    for gradient in (jaxlr.manual_gradient, jaxlr.autodiff_gradient):
        coef, intercept = gradient(*arguments, **options)
        assert_allclose(coef, 2 * params.coef, rtol=1e-15)
        assert not np.any(intercept)


def test_a_head_with_one_logit_is_refused():
    _, X, y = problem(2)
    with pytest.raises(ValueError, match=r"Params\(coef\[:, 0\]"):
        jaxlr.loss(Params(np.ones((2, 1)), np.zeros(1)), X, y[:, None])
    with pytest.raises(ValueError, match="sigmoid_cross_entropy"):
        jaxlr.softmax_cross_entropy(X[:, :1], y[:, None])


def test_text_is_refused_with_a_remedy():
    with pytest.raises(TypeError, match="encode text and labels as numbers"):
        jaxlr.loss(jaxlr.init_params(1, 2), [[0.0], [1.0]], ["no", "yes"])
