"""The default solver reaches the true optimum on raw data, by every route."""

import jax
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import jaxlr
from tests import oracle
from tests.oracle import LN3, LN9, T_X, T_Y, draw


def assert_optimal(X, y, l2, **options):
    fit = jaxlr.train(X, y, l2=l2, reduction="sum", **options)
    weight = options.get("sample_weight")
    assert fit.status == "converged"
    assert fit.loss == pytest.approx(oracle.optimum(X, y, l2, weight), rel=1e-9)
    at_params = oracle.objective(fit.params, X, y, l2, weight=1 if weight is None else weight)
    assert fit.loss == pytest.approx(at_params, rel=1e-9)
    return fit


@pytest.mark.parametrize("shift", [0, 2020, 1.7e9])
def test_a_shifted_column_has_the_closed_form_slope(shift):
    fit = jaxlr.train(T_X + shift, T_Y)
    assert_allclose(fit.params.coef, [LN9], rtol=1e-9)
    assert_allclose(jaxlr.predict_proba(fit, T_X[3:5] + shift)[:, 1], [0.25, 0.75], rtol=1e-6)


@pytest.mark.parametrize("scale", [1e-200, 1e-9, 1e200])
def test_units_do_not_matter(scale):
    fit = jaxlr.train(T_X * scale, T_Y)
    assert_allclose([fit.params.coef[0] * scale, fit.params.intercept], [LN9, -LN3], rtol=1e-9)


def test_float32_far_from_zero_keeps_its_slope_in_float64():
    fit = jaxlr.train(np.float32(T_X + 10_000), T_Y)
    assert fit.params.coef.dtype == np.float64
    assert_allclose(fit.params.coef, [LN9], rtol=1e-6)


def test_rare_events():
    x, y = np.repeat([0.0, 1], 10_000), np.zeros(20_000, int)
    y[[0, -1, -2, -3, -4, -5]] = 1
    assert_allclose(jaxlr.train(x[:, None], y).params.coef, np.log(5 / 9995 * 9999), rtol=1e-8)


def test_raw_breast_cancer_and_digits():
    fit = assert_optimal(*load_breast_cancer(return_X_y=True), 1.0)
    assert fit.loss == pytest.approx(53.7946112, abs=1e-7)
    assert_optimal(*load_digits(return_X_y=True), 1.0)


@pytest.mark.parametrize(
    ("n", "d", "n_classes", "l2"),
    [
        (150_000, 30, 2, 0.0),
        (100_000, 8, 4, 1.0),
        (3000, 8, 40, 1e-3),
        (3000, 8, 40, 1e6),
        (40, 300, 2, 1.0),
        (40, 300, 3, 1e-4),
    ],
)
def test_tall_many_class_and_wide_problems_in_any_row_order(n, d, n_classes, l2):
    X, y = draw(n, d, n_classes, raw=True)
    order = np.argsort(y)
    fit = assert_optimal(X[order], y[order], l2)
    assert jaxlr.train(X, y, l2=l2, reduction="sum").loss == pytest.approx(fit.loss, rel=1e-9)


def test_rare_columns_that_a_sample_misses():
    X, y = draw(150_000, 30, 2)
    X[:, :10] = 0
    for column in range(10):
        X[np.flatnonzero(y)[column * 3 : column * 3 + 3], column] = 1e3
    assert_optimal(X, y, 1e-2)


def with_sentinel(shape, sentinel):
    """Rows of which the first has one huge value, on its label's side; and the others' optimum."""
    X, y = draw(*shape)
    clean = jaxlr.train(X[1:], y[1:], l2=1, reduction="sum")
    slopes = np.append(0, clean.params.coef[0])[-shape[2] :]
    X[0, 0], y[0] = sentinel, slopes.argmax()
    return X, y, clean.loss


@pytest.mark.parametrize("shape", [(500, 8, 4), (30_000, 8, 4), (300_000, 8, 4), (600, 600, 9)])
@pytest.mark.parametrize("sentinel", [1e5, 1e9, 1e13])
def test_one_huge_value_on_the_right_side_changes_nothing(shape, sentinel):
    X, y, best = with_sentinel(shape, sentinel)
    fit = jaxlr.train(X, y, l2=1, reduction="sum")
    assert fit.converged and fit.loss == pytest.approx(best, rel=1e-9)


@pytest.mark.parametrize("n", [500, 30_000])
def test_two_classes_survive_the_largest_float32(n):
    X, y, best = with_sentinel((n, 8, 2), 3.4e38)
    fit = jaxlr.train(X, y, l2=1, reduction="sum")
    assert fit.converged and fit.loss == pytest.approx(best, rel=1e-9)


@pytest.mark.parametrize("sentinel", [1e20, 1e30, 3.4e38])
def test_so_does_softmax(sentinel):
    X, y, best = with_sentinel((500, 8, 4), sentinel)
    fit = jaxlr.train(X, y, l2=1, reduction="sum")
    assert fit.converged and fit.loss == pytest.approx(best, rel=1e-9)


@pytest.mark.parametrize("sentinel", [1e9, 1e13])
def test_solve_sees_past_a_huge_value_too(sentinel):
    X, y, best = with_sentinel((500, 8, 4), sentinel)
    with jax.enable_x64(True):
        _, info = jaxlr.solve(X, y, 4, l2=1.0, reduction="sum")
    assert info.converged and float(info.loss) == pytest.approx(best, rel=1e-9)


@pytest.mark.parametrize("n", [500, 30_000])
def test_one_huge_value_on_the_wrong_side_pins_its_slope_at_zero(n):
    X, y, _ = with_sentinel((n, 8, 2), 1e13)
    y[0] = 1 - y[0]
    fit = jaxlr.train(X, y, l2=1, reduction="sum")
    assert fit.converged
    assert fit.loss == pytest.approx(oracle.optimum(X[1:, 1:], y[1:], 1), rel=1e-9)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("n", [200, 20_000])
def test_a_huge_value_in_a_column_that_is_mostly_zero_changes_nothing(form, n):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 2)) * (rng.random((n, 2)) < 20 / n)
    y = (3 * X[:, 0] + rng.logistic(size=n) > 0).astype(int)
    X[0, 0], y[0] = 1e30, 1
    fit = jaxlr.train(form(X), y, l2=1, reduction="sum")
    assert fit.converged and fit.loss == pytest.approx(oracle.optimum(X[1:], y[1:], 1), rel=1e-9)


def test_sentinels_in_rows_of_several_classes_pin_their_column():
    X, y = draw(300, 4, 3)
    X[:3, 0] = 999_999_999
    fit = jaxlr.train(X, y, l2=1, reduction="sum")
    assert fit.converged and fit.loss == pytest.approx(oracle.optimum(X, y, 1), rel=1e-9)


def test_scattered_sentinels_beside_a_weak_ridge():
    (X, y), l2 = draw(2500, 120, 3, seed=205, signal=0.3), 0.00045621899661604033
    X[[167, 475, 1047], [16, 36, 35]] = 999_999_999
    fit = jaxlr.train(X, y, l2=l2, reduction="sum")
    assert fit.converged and fit.loss == pytest.approx(oracle.optimum(X, y, l2), rel=1e-9)


def test_a_column_of_rounding_noise_and_a_few_amounts_is_no_outlier():
    (X, y), rng = draw(2500, 4, 3), np.random.default_rng(0)
    X[:, 0] = np.where(rng.random(2500) < 0.05, 1e4 * rng.random(2500), 1e-9 * X[:, 0])
    fit = jaxlr.train(X, y, l2=1, reduction="sum")
    assert fit.converged and fit.loss == pytest.approx(oracle.optimum(X, y, 1), rel=1e-9)


@pytest.mark.parametrize("tol", [None, 1e-3, 0.5])
def test_the_loss_is_that_of_the_parameters_at_any_tolerance(tol):
    X, y = draw(300, 5, 3)
    fit = jaxlr.train(X, y, l2=1, reduction="sum", tol=tol)
    assert fit.loss == pytest.approx(oracle.objective(fit.params, X, y, 1), rel=1e-13)


def test_powers_of_the_year():
    rng = np.random.default_rng(0)
    year = rng.integers(1990, 2021, 2000).astype(float)
    y = (((year - 2005) / 10) ** 3 + rng.logistic(size=2000) > 0).astype(int)
    fit = jaxlr.train(year[:, None] ** [1, 2, 3], y, reduction="sum")
    centred = (year[:, None] - 2005) ** [1, 2, 3]
    assert fit.loss == pytest.approx(oracle.optimum(centred, y), rel=1e-9)


def test_dependent_and_constant_columns_are_named_and_share_evenly():
    with pytest.warns(jaxlr.DependenceWarning, match="'x0', 'x1', 'x2'"):
        fit = jaxlr.train(np.c_[T_X, 1 - T_X, np.full(8, 0.1)], T_Y)
    assert fit.converged
    assert_allclose(fit.params.coef, [LN9 / 2, -LN9 / 2, 0], atol=1e-9)


def test_weights_far_apart():
    X, y = draw(500, 8, 4, raw=True)
    assert_optimal(X, y, 1.0, sample_weight=10 ** np.random.default_rng(0).uniform(-4, 4, 500))


def test_unpenalised_softmax_sums_to_zero_from_any_start():
    X, y = draw(500, 8, 4)
    fit = jaxlr.train(X, y, init=jaxlr.Params(np.full((8, 4), 0.5), np.ones(4)))
    assert_allclose(np.r_[fit.params.coef.sum(1), fit.params.intercept.sum()], 0, atol=1e-12)


def test_a_saturated_start_is_survived_and_a_good_one_is_used():
    X, y = draw(500, 8, 4, raw=True)
    rng = np.random.default_rng(0)
    fit = assert_optimal(X, y, 1.0, init=jaxlr.Params(1e4 * rng.normal(size=(8, 4)), np.zeros(4)))
    assert assert_optimal(X, y, 1.0, init=fit).steps <= 1


@pytest.mark.parametrize("gradient", ["autodiff", "both"])
def test_each_named_gradient_gets_there(gradient):
    fit = assert_optimal(*draw(500, 8, 4, raw=True), 1.0, gradient=gradient)
    assert gradient == "autodiff" or 0 < fit.history.disagreement.max() <= 1


def test_stopping_rules_and_history():
    X, y = draw(500, 8, 4, raw=True)
    with pytest.warns(jaxlr.ConvergenceWarning, match="did not converge in 2"):
        fit = jaxlr.train(X, y, epochs=2, record_params=True, reduction="sum")
    assert (fit.status, fit.steps, len(fit.history.loss)) == ("max_steps", 2, 2)
    recorded = [oracle.objective(p, X, y) for p in zip(*fit.history.params, strict=True)]
    assert_allclose(recorded, [*fit.history.loss, fit.loss], rtol=1e-10)
    assert jaxlr.train(X, y, min_improvement=0.01).status == "plateau"
    assert jaxlr.train(X, y, tol=1e-2).steps < jaxlr.train(X, y).steps


def test_an_unreachable_tolerance_stalls():
    with pytest.warns(jaxlr.ConvergenceWarning, match="stalled"):
        assert jaxlr.train(*draw(500, 8, 4, raw=True), tol=1e-60).status == "stalled"


@pytest.mark.parametrize("options", [{"l2": "cv"}, {"l1": 0.01}, {"firth": True}, {}], ids=str)
def test_by_default_nothing_is_compiled(options):
    X, y = draw(500, 8, 2)
    with oracle.compilations() as programs:
        fit = jaxlr.train(X, y, **options)
        jaxlr.predict_proba(fit, X[:17])
    assert fit.converged and not programs


@pytest.mark.parametrize("n", [501, 30_001])
def test_jit_compiles_once_for_a_shape_and_reaches_the_same_optimum(n):
    X, y = draw(2 * n, 8, 4, raw=True)
    with oracle.compilations() as programs:
        assert_optimal(X[:n], y[:n], 0.1, jit=True)
    with oracle.compilations() as again:
        assert_optimal(X[:n], y[:n], 0.11, jit=True)
    assert programs and not again


def test_raw_letter_has_a_finite_optimum(real_table):
    X, y = real_table("letter.csv")
    peer = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-10).fit(X, y)
    fit = jaxlr.train(X, y)
    assert fit.converged and fit.loss == pytest.approx(log_loss(y, peer.predict_proba(X)), rel=1e-9)


def test_khan(real_table):
    X, y = real_table("khan.csv.gz")
    U, s, _ = np.linalg.svd(X - X.mean(), full_matrices=False)
    fit = jaxlr.train(X, y, l2=1, reduction="sum")
    assert fit.loss == pytest.approx(oracle.optimum(U * s, y.to_numpy() - 1, 1.0), rel=1e-9)


@pytest.mark.parametrize("factor", [0.0, -1.0])
def test_a_wrong_gradient_is_not_covered_up_for(factor):
    def wrong(params, X, y):
        return jax.tree.map(lambda g: factor * g, jaxlr.manual_gradient(params, X, y))

    with pytest.warns(jaxlr.ConvergenceWarning), pytest.warns(jaxlr.GradientWarning):
        fit = jaxlr.train(T_X, T_Y, gradient=wrong)
    assert fit.status == "stalled"
    assert fit.loss == pytest.approx(np.log(2))
