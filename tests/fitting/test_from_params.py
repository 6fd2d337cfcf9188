"""`Fit.from_params`: what a hand-written loop trained, as a `Fit`."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import jaxlr
from jaxlr import Fit, Params

TABLE = pd.DataFrame({"a": [0.0, 1, 2, 3], "b": [1.0, 0, -2, 1]})


@pytest.mark.parametrize("shape", [(), (2,), (3,)], ids=["sigmoid", "softmax of 2", "softmax"])
def test_it_predicts_scores_plots_and_saves(shape, tmp_path):
    values = np.random.default_rng(0).normal(size=(3, *shape))
    z = TABLE.to_numpy() @ values[:2] + values[2]
    P = softmax(z if shape else np.c_[0 * z, z], axis=1)
    classes = list("zyx")[: P.shape[1]]
    fit = Fit.from_params(Params(values[:2], values[2]), classes=classes, features=TABLE.columns)

    assert_allclose(jaxlr.predict_proba(fit, TABLE[["b", "a"]]), P, rtol=1e-13)
    scores = jaxlr.evaluate(fit, TABLE, list("zyzy"))
    assert scores.log_loss == pytest.approx(-np.log(P[range(4), [0, 1, 0, 1]]).mean())
    assert jaxlr.plot.coefficients(fit, ax=Figure().subplots()).get_yticklabels()
    jaxlr.save(fit, tmp_path / "model.json")
    loaded = jaxlr.load(tmp_path / "model.json")
    assert_array_equal(jaxlr.predict(loaded, TABLE), np.array(classes)[P.argmax(1)])
    assert (loaded.status, loaded.converged, repr(loaded)) == ("given", False, repr(fit))
    assert values.flags.writeable


def test_defaults_and_what_needs_a_training_run():
    fit = Fit.from_params(Params(jnp.ones(2, jnp.bfloat16), jnp.zeros((), jnp.bfloat16)))
    assert (fit.classes.tolist(), fit.features) == ([0, 1], ("x0", "x1"))
    assert jaxlr.predict(fit, [[1, 1], [-1, 0]]).tolist() == [1, 0]
    with pytest.raises(ValueError, match="no history"):
        jaxlr.plot.cost_curve(fit)
    with pytest.raises(ValueError, match="'given'"):
        jaxlr.summary(fit, TABLE, [0, 1, 0, 1])


@pytest.mark.parametrize(
    ("params", "options", "reason"),
    [
        (Params(np.ones((2, 1)), np.ones(1)), {}, "shapes"),
        (Params(np.ones((2, 3)), 0.0), {}, "shapes"),
        (Params([np.nan], 0.0), {}, "NaN"),
        (Params([1.0], 0.0), {"classes": "abc"}, "2 classes"),
        (Params([1.0, 2.0], 0.0), {"features": ["a", "a"]}, "2 different names"),
    ],
)
def test_bad_input_says_why(params, options, reason):
    with pytest.raises(ValueError, match=reason):
        Fit.from_params(params, **options)
