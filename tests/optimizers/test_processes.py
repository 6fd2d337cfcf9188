"""No call leaves a compiled program outside the package's bounded cache."""

import gc

import jax
import numpy as np
import optax
import pytest

import jaxlr
from jaxlr.model import compiling
from tests.oracle import draw


def pure_functions(params, X, y):
    z = jaxlr.logits(params, X.tolist())
    jaxlr.probabilities(params, X), jaxlr.sigmoid(z), jaxlr.softmax_cross_entropy(z, y)
    jaxlr.loss(params, X, y, sample_weight=y, l2=X[0] ** 2), jaxlr.manual_hvp(params, params, X, y)


def step(params, X, y):
    optimizer = optax.sgd(0.1)
    jaxlr.update_step(params, optimizer.init(params), X, y, optimizer=optimizer, gradient="manual")


def fit(params, X, y):
    options = {"optimizer": optax.adam(0.1), "gradient": "manual", "batch_size": 4}
    jaxlr.train(X, y, epochs=1, tol=0, **options)


@pytest.mark.parametrize("run", [pure_functions, step, fit])
def test_every_program_goes_with_the_cache(run):
    def programs_left(d):
        run(jaxlr.Params(np.ones((d, 3)), np.zeros(3)), *draw(20 + d, d, 3))
        compiling._cached_jit.cache_clear()
        gc.collect()
        return len(jax.devices()[0].client.live_executables())

    assert programs_left(11) >= programs_left(12)
