"""`train` with an optimizer."""

import os
import signal
import threading

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlr
from tests import oracle
from tests.oracle import T_X, draw

X, Y = draw(100, 3, 3)
BEST = oracle.optimum(X, Y, 1.0) / 100


@pytest.mark.parametrize(
    "optimizer",
    [
        jaxlr.sgd(1.0),
        optax.chain(
            optax.clip_by_global_norm(1), optax.adam(optax.exponential_decay(0.1, 100, 0.9))
        ),
        optax.lbfgs(),
        optax.chain(optax.sgd(1), optax.scale_by_backtracking_linesearch(20, store_grad=True)),
        optax.polyak_sgd(10, f_min=BEST),
        optax.chain(
            optax.sgd(20), optax.contrib.reduce_on_plateau(factor=0.5, patience=30, rtol=1e-12)
        ),
        optax.contrib.schedule_free_sgd(1.0),
    ],
)
def test_optimizers_converge_to_the_optimum(optimizer):
    fit = jaxlr.train(X, Y, l2=0.01, optimizer=optimizer)
    assert fit.status == "converged"
    assert fit.loss == pytest.approx(BEST, rel=2e-10)
    assert fit.loss == pytest.approx(oracle.objective(fit.params, X, Y, 1.0) / 100, rel=1e-12)
    assert fit.history.disagreement.max() <= 1


def test_float32_stays_float32():
    fit = jaxlr.train(np.float32(X), Y, l2=0.01, optimizer=optax.lbfgs())
    assert fit.converged and fit.params.coef.dtype == np.float32
    assert fit.loss == pytest.approx(BEST, rel=2e-6)


def test_the_history_is_the_textbook_loops():
    fit = jaxlr.train(
        X, Y, optimizer=jaxlr.sgd(0.01), reduction="sum", epochs=5, tol=0, record_params=True
    )
    trail = [np.zeros((4, 3))]
    for _ in range(5):
        trail.append(
            trail[-1] - 0.01 * np.vstack(oracle.gradient((trail[-1][:3], trail[-1][3]), X, Y))
        )
    assert (fit.status, fit.steps) == ("max_steps", 5)
    assert_allclose(fit.history.params.coef, np.array(trail)[:, :3], atol=1e-14)
    losses = [oracle.objective((point[:3], point[3]), X, Y) for point in trail]
    assert_allclose([*fit.history.loss, fit.loss], losses, rtol=1e-13)


@pytest.mark.parametrize(("reduction", "batches"), [("sum", 1), ("mean", 4)])
def test_minibatches_add_up_to_the_objectives_gradient(reduction, batches):
    weight, start = np.linspace(0, 3, 100), jaxlr.Params(np.ones((3, 3)), np.zeros(3))
    options = {"sample_weight": weight, "l2": 2.0, "reduction": reduction}
    fit = jaxlr.train(
        X, Y, optimizer=jaxlr.sgd(1e-9), init=start, batch_size=25, epochs=1, tol=0, **options
    )
    with jax.enable_x64(True):
        expected = batches * np.asarray(jaxlr.autodiff_gradient(start, X, Y, **options).coef)
    assert_allclose((1 - fit.params.coef) / 1e-9, expected, rtol=1e-5)


def test_the_last_partial_batch_counts_and_the_seed_decides():
    def run(seed, rate=0.01):
        options = {"batch_size": 32, "epochs": 3, "tol": 0, "reduction": "sum"}
        return jaxlr.train(X, Y, optimizer=jaxlr.sgd(rate), seed=seed, **options)

    assert run(0).steps == 12
    slopes = oracle.gradient((np.zeros((3, 3)), np.zeros(3)), X, Y)[0]
    assert_allclose(run(0, 1e-10).params.coef, -3e-10 * slopes, rtol=1e-6)
    assert_array_equal(run(1).params.coef, run(1).params.coef)
    assert (run(1).params.coef != run(2).params.coef).all()


def test_small_steps_are_not_convergence():
    with pytest.warns(jaxlr.ConvergenceWarning, match="did not converge"):
        assert jaxlr.train(X, Y, optimizer=jaxlr.sgd(1e-14), epochs=300).status == "max_steps"
    with pytest.warns(jaxlr.ConvergenceWarning, match="stalled"):
        assert jaxlr.train(X, Y, optimizer=jaxlr.sgd(0)).status == "stalled"


def test_a_small_gradient_in_a_narrow_valley_is_not_convergence():
    narrow = np.c_[X[:, 0], X[:, 0] + 1e-6 * X[:, 1], X[:, 2]]
    with pytest.warns(jaxlr.ConvergenceWarning, match="did not converge"):
        jaxlr.train(narrow, Y, optimizer=jaxlr.sgd(1), epochs=1000)


@pytest.mark.parametrize(
    "options",
    [{"l2": 1.0}, {"validation": (X, Y), "patience": 2}, {"min_improvement": 1e-4, "epochs": 1}],
)
def test_divergence_keeps_the_last_finite_parameters(options):
    with pytest.warns(jaxlr.ConvergenceWarning, match="diverged.*learning rate"):
        fit = jaxlr.train(X, Y, optimizer=jaxlr.sgd(1e3), **options)
    assert fit.status == "diverged"
    assert np.isfinite([fit.loss, *fit.params.coef.flat, *fit.history.loss]).all()


def test_an_optimizer_may_hold_a_random_key():
    noisy = optax.noisy_sgd(0.1, key=0)
    assert jaxlr.train(X, Y, optimizer=noisy, epochs=20, tol=0).loss < np.log(3)


def test_separation_replaces_convergence():
    with pytest.warns(jaxlr.SeparationWarning):
        assert jaxlr.train(T_X, T_X[:, 0], optimizer=optax.lbfgs()).status == "separated"


@pytest.mark.parametrize("optimizer", [None, jaxlr.sgd(0.5)])
def test_early_stopping_returns_the_best(optimizer):
    rows, labels = draw(300, 40, 2)
    held_out = rows[100:], labels[100:]
    fit = jaxlr.train(
        rows[:100], labels[:100], optimizer=optimizer, validation=held_out, patience=3
    )
    curve = fit.history.validation_loss
    assert fit.status == "early_stopped" and curve.argmin() == len(curve) - 4
    assert oracle.objective(fit.params, *held_out) / 200 == pytest.approx(curve.min(), rel=1e-12)
    assert fit.loss == pytest.approx(oracle.objective(fit.params, rows[:100], labels[:100]) / 100)


def test_standardising_is_training_on_standardised_columns():
    raw, options = (
        X * [1e-3, 1, 1e3] + 50,
        {"optimizer": jaxlr.sgd(0.5), "epochs": 5, "tol": 0, "l2": 0.1},
    )
    scaled = (raw - raw.mean(0)) / raw.std(0)
    fit, plain = jaxlr.train(raw, Y, standardize=True, **options), jaxlr.train(scaled, Y, **options)
    assert_allclose(jaxlr.predict_proba(fit, raw), jaxlr.predict_proba(plain, scaled), rtol=1e-9)


@pytest.mark.parametrize("optimizer", [None, jaxlr.sgd(1.0)])
def test_a_users_gradient_trains_and_a_wrong_one_warns(optimizer):
    def textbook(params, X, y):
        R = jax.nn.softmax(X @ params.coef + params.intercept) - jax.nn.one_hot(y, 3)
        return X.T @ R / len(y) + 0.01 * params.coef, R.mean(0)

    fit = jaxlr.train(X, Y, l2=0.01, optimizer=optimizer, gradient=textbook)
    assert fit.loss == pytest.approx(BEST, rel=2e-10) and fit.history.disagreement.max() <= 1
    with pytest.warns(jaxlr.GradientWarning, match="your gradient"):
        jaxlr.train(X, Y, l2=0.011, optimizer=optimizer, gradient=textbook, epochs=3, tol=0)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"optimizer": optax.adam}, "call it"),
        ({"optimizer": "adam"}, "optax optimizer"),
        ({"optimizer": optax.lookahead(optax.sgd(0.1), 5, 0.5)}, "fast and slow"),
        ({"optimizer": optax.lbfgs(), "batch_size": 10}, "minibatches"),
        ({"optimizer": optax.contrib.sophia(0.1)}, "obj_fn"),
        ({"optimizer": jaxlr.sgd(1), "gradient": lambda p, X, y: np.asarray(X)}, "traceable"),
        ({"optimizer": jaxlr.sgd(1), "gradient": lambda p, X, y: (X.T, p[1])}, "shape"),
    ],
)
def test_what_cannot_work_says_why(options, reason):
    with pytest.raises((TypeError, ValueError), match=reason):
        jaxlr.train(X, Y, **options)


def test_new_settings_and_equal_optimizers_compile_nothing():
    def run(rate, l2, epochs):
        for optimizer in (
            jaxlr.sgd(rate),
            optax.adam(0.1),
            optax.inject_hyperparams(optax.adam)(rate),
        ):
            jaxlr.train(X, Y, optimizer=optimizer, l2=l2, epochs=epochs, tol=0)

    run(0.1, 0, 2)
    with oracle.compilations() as programs:
        run(0.2, 0.5, 9)
    assert not programs


def test_ctrl_c_ends_an_endless_run_and_progress_shows(capsys):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    options = {"optimizer": jaxlr.sgd(1e-9), "tol": 0}
    jaxlr.train(X, Y, epochs=3, **options)
    assert not capsys.readouterr().err
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        jaxlr.train(X, Y, epochs=10**9, progress=True, **options)
    assert "epochs" in capsys.readouterr().err


@pytest.mark.parametrize("optimizer", [None, jaxlr.sgd(1.0)])
def test_an_edited_gradient_is_the_one_that_runs(optimizer):
    def gradient(params, X, y):
        return jaxlr.manual_gradient(params, X, y, l2=l2)

    for l2 in (0.01, 0.1):
        fit = jaxlr.train(X, Y, l2=l2, optimizer=optimizer, gradient=gradient)
        assert fit.loss == pytest.approx(oracle.optimum(X, Y, 100 * l2) / 100, rel=2e-10)


def test_a_users_gradient_gets_the_last_batch_at_its_own_size():
    options = {"optimizer": optax.sgd(lambda count: 0.1), "batch_size": 32, "epochs": 3, "tol": 0}
    users = jaxlr.train(X, Y, gradient=jaxlr.manual_gradient, **options)
    assert_allclose(users.params.coef, jaxlr.train(X, Y, **options).params.coef, rtol=1e-12)


def test_a_ratio_above_one_is_measured_again_against_the_whole_bound(monkeypatch):
    monkeypatch.setattr("jaxlr.optimizers.gradients.leading_bound", lambda *_: 1e-300)
    fit = jaxlr.train(X[:97], Y[:97], optimizer=jaxlr.sgd(0.1), epochs=5, tol=0)
    assert 0 < fit.history.disagreement.max() <= 1


def test_a_long_run_compiles_its_loop_once():
    with oracle.compilations() as programs:
        jaxlr.train(X[:98], Y[:98], optimizer=optax.adam(0.1), epochs=1, tol=0)
        first = len(programs)
        jaxlr.train(X[:98], Y[:98], optimizer=optax.adam(0.1), epochs=500, tol=0)
    assert len(programs) == first
