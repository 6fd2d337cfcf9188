"""The two Iris recipes, at their fixed points of reference and as scripts."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot
from sklearn.model_selection import train_test_split

import jaxlr
from jaxlr.data import iris, standardize


def test_softmax_from_a_zero_start():
    X, y = iris()
    X = standardize(X, ddof=1)
    fit = jaxlr.train(X, y, optimizer=jaxlr.sgd(0.001), reduction="sum", min_improvement=1e-4)
    assert (fit.status, fit.steps) == ("plateau", 11_969)
    assert fit.loss == pytest.approx(7.1653045, abs=5e-8)
    assert (jaxlr.predict(fit, X) == y).sum() == 147
    np.testing.assert_allclose(fit.params.intercept, [-0.359078, 5.508863, -5.149785], atol=5e-7)


@pytest.mark.filterwarnings("ignore::jaxlr.ConvergenceWarning")
def test_a_rise_on_raw_columns_is_no_plateau():
    options = {"reduction": "sum", "min_improvement": 1e-4, "epochs": 5}
    fit = jaxlr.train(*iris(), optimizer=jaxlr.sgd(0.01), **options)
    assert fit.history.loss[1] > fit.history.loss[0]
    assert fit.status != "plateau"


@pytest.fixture
def petals():
    X, y = (part[:100] for part in iris())
    X = standardize(X[["petal_length", "petal_width"]])
    return train_test_split(X, y, test_size=0.2, random_state=1, stratify=y)


def test_sigmoid_for_a_thousand_updates(petals):
    X_train, X_test, y_train, y_test = petals
    start = np.random.RandomState(42).normal(0, 0.01, 3)
    options = {"init": jaxlr.Params(start[1:], start[0]), "epochs": 1000, "tol": 0}
    fit = jaxlr.train(X_train, y_train, optimizer=jaxlr.sgd(0.5), reduction="sum", **options)
    assert fit.params.intercept == pytest.approx(-0.04364078, abs=5e-9)
    np.testing.assert_allclose(fit.params.coef, [19.62145798, 19.38337719], rtol=0, atol=5e-9)
    assert fit.loss == pytest.approx(1.8920966e-6, abs=5e-14)
    assert np.isfinite(fit.history.loss).sum() == 1000
    assert jaxlr.evaluate(fit, X_test, y_test).accuracy == 1


def test_sigmoid_with_scikit_learns_penalty(petals):
    fit = jaxlr.train(petals[0], petals[2], l2=1, reduction="sum")
    assert fit.params.intercept == pytest.approx(0.25081047, abs=1e-6)
    np.testing.assert_allclose(fit.params.coef, [1.99550823, 1.90329048], rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("script", "options", "said"),
    [
        ("iris_softmax", ["--splits", "3"], "over 3 random splits"),
        ("iris_binary", [], "|w| = 2.78"),
    ],
)
def test_each_script_reports_and_draws(script, options, said, tmp_path, monkeypatch, capsys):
    pyplot.switch_backend("agg")
    monkeypatch.setattr(sys, "argv", [script, "--output", str(tmp_path), *options])
    runpy.run_path(str(Path(__file__).parents[1] / "scripts" / f"{script}.py"), run_name="__main__")
    pyplot.close("all")
    out = capsys.readouterr().out
    assert said in out and "each update: " in out
    assert script == "iris_softmax" or "test accuracy: 100.0%" in out
    assert len(list(tmp_path.glob("*.png"))) == 2
