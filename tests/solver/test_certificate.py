"""A status is the true one, and a gap is at least the true gap, whichever way the solver went."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from numpy.testing import assert_allclose

import jaxlr
from jaxlr.model.objective import Batch
from jaxlr.model.products import Dense
from jaxlr.solver import interior, optimum, verdict
from jaxlr.solver.certificate import ProofPlan, certify
from jaxlr.solver.curvature import FullHessian, Jacobi, Kronecker
from jaxlr.solver.problem import Penalty, Problem
from jaxlr.storage.memory import HostTable
from tests import hard, oracle
from tests.oracle import draw
from tests.precise import true_gap

PROVED = ("converged", "separated")


@pytest.mark.parametrize("n_classes", [2, 3])
@given(data=hard.st.data())
def test_hard_problems_get_their_true_status_and_an_honest_gap(n_classes, data):
    assert hard.judge(data.draw(hard.recipes(n_classes=n_classes))) in PROVED


@settings(max_examples=3)
@given(hard.recipes(n_classes=30, outliers=None, storage="dense"))
def test_so_do_thirty_classes(recipe):
    assert hard.judge(recipe) in PROVED


@settings(max_examples=2)
@given(hard.recipes(n_classes=2, storage="device", route="usual", penalty="l2"))
def test_so_do_rows_on_a_device(recipe):
    assert hard.judge(recipe) in PROVED


def proofs_of(X, y, route, **options):
    """The fit, and the plan behind each attempt at a proof."""
    with hard.taking(route), mock.patch.object(verdict, "certify", wraps=certify) as attempts:
        fit = jaxlr.train(X, y, reduction="sum", **options)
    value, gap = true_gap(fit.params, X, y, np.ones(len(y)), options.get("l2", 0), 0)
    assert fit.converged and gap / value <= fit.gap <= options.get("tol", 1e-10)
    return [call.args[-1] for call in attempts.call_args_list]


@pytest.mark.parametrize("tol", [1e-3, 1e-6, 1e-10])
def test_each_route_runs_on_a_small_table_and_bounds_the_gap(tol):
    X, y = draw(200, 3, 3, raw=True)
    assert proofs_of(X, y, "usual", tol=tol)[-1].is_exact
    assert proofs_of(X, y, "sample", tol=tol)[-1].rows.n_rows == 80
    assert not proofs_of(X, y, "no Hessian", tol=tol, l2=1.0)[-1].with_ridge
    assert isinstance(proofs_of(X, y, "no Hessian", tol=tol)[-1].curvature, Kronecker)


def test_a_wide_table_is_solved_in_the_span_of_its_rows():
    with mock.patch.object(optimum, "from_row_space", wraps=optimum.from_row_space) as moves:
        proofs_of(*draw(12, 30, 2, raw=True), "usual", l2=1.0)
    assert moves.call_count == 1


@pytest.mark.parametrize("l2", [0.0, 1e-3])
def test_a_sample_that_misses_a_column_proves_nothing_false(l2):
    X, y = draw(300, 3, 2)
    X[:, 2] = 0
    X[:4, 2], y[:4] = 1, (1, 1, 1, 0)
    short = jaxlr.train(X[:, :2], y, l2=l2, reduction="sum").params
    point = np.r_[short.coef, 0, short.intercept]
    table, others = (HostTable(Batch(Dense(X[i:]), y[i:], None), 2) for i in (0, 4))
    problem = Problem(table, Penalty(np.r_[[l2] * 3, 0], None, np.ones(4, bool)), np.bincount(y))
    _, gap = true_gap((point[:3], point[3]), X, y, np.ones(300), l2, 0)
    for form, iterations in (FullHessian, 0), (Jacobi, 50):
        curvature = form.measure(problem._replace(table=others), point)
        with np.errstate(all="ignore"):
            plan = ProofPlan(curvature, others, max_iterations=iterations)
            assert certify(problem, point, problem.evaluate(point), 1e9, plan).gap >= gap > 0.01


def with_codes(n_classes, code, columns, share, seed=0):
    """Coded rows are all of class 1. With a negative code, they hold the slopes back."""
    X, y = draw(250, 4, n_classes, seed)
    rows = np.flatnonzero(np.random.default_rng(seed).random(250) < share) if share else [9]
    X[np.ix_(rows, columns)], y[rows] = code, 1
    return X, y


@pytest.mark.parametrize("penalty", [{}, {"l2": 0.5}, {"l1": 0.5}], ids=str)
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("columns", [[0], [0, 1], [0, 1, 2, 3]], ids=len)
@pytest.mark.parametrize(("code", "share"), [(1e8, 0.8), (-1e12, 0), (1e30, 0.3), (-1e30, 0.3)])
def test_codes_for_missing_are_solved_with_no_warning(code, share, columns, n_classes, penalty):
    X, y = with_codes(n_classes, code, columns, share)
    fit = jaxlr.train(X, y, reduction="sum", **penalty)
    value, gap = true_gap(fit.params, X, y, np.ones(250), fit.settings.l2, fit.settings.l1)
    assert fit.converged and gap / value <= fit.gap <= 1e-10
    assert fit.loss == pytest.approx(value, rel=1e-12)


def test_the_barrier_is_what_solves_a_code_that_holds_the_slopes_back():
    with mock.patch.object(interior, "judge", wraps=interior.judge) as proofs:
        assert jaxlr.train(*with_codes(3, -1e30, [0, 1], 0.3)).converged
    assert proofs.call_args.args[0].barrier is not None


def shared_code(code):
    """Rows of both classes hold the code in two columns, which ties those two slopes together."""
    X, y = draw(2000, 4, 2)
    X[::5, :2] = code
    return X, y


def test_a_code_that_two_columns_share_is_no_dependence():
    X, y = shared_code(99_999_999)
    tied = np.c_[X[:, 0] - X[:, 1], X[:, 0] == 99_999_999, X[:, 2:]]
    fit = jaxlr.train(X, y, reduction="sum")
    assert fit.converged and fit.loss == pytest.approx(oracle.optimum(tied, y), rel=1e-8)


@pytest.mark.parametrize("code", [1e13, 1e30])
def test_an_optimum_that_float64_cannot_hold_is_never_claimed(code):
    with pytest.warns(jaxlr.ConvergenceWarning, match="stalled.*codes such as"):
        fit = jaxlr.train(*shared_code(code))
    assert (fit.status, fit.gap) == ("stalled", None)


@pytest.mark.parametrize("form", ["dense", "sparse", "chunks"])
@pytest.mark.parametrize("lightness", [1, 1e-6])
def test_a_flag_on_few_or_light_rows_has_its_closed_form(form, lightness):
    """The flagged rows are 0 elsewhere, so their logit is the log-odds of their own labels."""
    (X, y), flagged = draw(60_000, 6, 2), np.arange(50_000, 50_030)
    X, weight = np.c_[5e4 * X, np.zeros(60_000)], np.ones(60_000)
    X[flagged], y[flagged], weight[flagged] = np.eye(7)[6] * 1e-7, np.arange(30) < 27, lightness
    case = hard.Case(X, y, weight, 0, 0, None, False)
    coef, intercept = jaxlr.train(**hard.stored(case, form)).params
    assert coef[6] * 1e-7 + intercept == pytest.approx(np.log(9), abs=1e-5)


def test_the_loss_is_that_of_the_returned_parameters_for_float32_timestamps():
    X, y = draw(2000, 2, 2)
    X = np.float32(X * [100, 1] + [1.7e9, 0])
    fit = jaxlr.train(X, y)
    assert jaxlr.evaluate(fit, X, y).log_loss == pytest.approx(fit.loss, rel=1e-8)


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("n", [300, 60_000])
def test_watching_changes_nothing(n, jit, capsys):
    X, y = draw(n, 10, 2)
    plain = jaxlr.train(X, y, jit=jit)
    watched = jaxlr.train(X, y, jit=jit, record_params=True, epochs=999, progress=True)
    assert plain.params.coef.tobytes() == watched.params.coef.tobytes()
    assert (watched.history.params.coef[-1] == plain.params.coef).all()


@pytest.mark.parametrize("tol", [None, 1e-4])
def test_an_optimizers_gap_is_proved_too(tol):
    X, y = draw(100, 3, 3)
    fit = jaxlr.train(X, y, l2=1, reduction="sum", optimizer=jaxlr.sgd(0.01), tol=tol)
    value, gap = true_gap(fit.params, X, y, np.ones(100), 1, 0)
    assert fit.converged and gap / value <= fit.gap + 1e-15 and fit.gap <= (tol or 1e-10)


def test_the_gap_is_shown_and_firth_has_none():
    X, y = draw(100, 3, 2)
    assert f"proved within {(fit := jaxlr.train(X, y)).gap:.1e}" in repr(fit)
    firth = jaxlr.train(X, y, firth=True)
    assert firth.converged and firth.gap is None


def test_thousands_of_levels_are_separated_by_the_pure_ones_and_the_rest_are_right():
    rng = np.random.default_rng(0)
    codes, y = np.arange(30_000) % 6000, rng.integers(2, size=30_000)
    table, shares = pd.DataFrame({"zip": pd.Categorical(codes)}), np.bincount(codes, y) / 5
    with pytest.warns(jaxlr.SeparationWarning, match=f"{(shares % 1 == 0).sum() - 12} more.*l2"):
        fit = jaxlr.train(table, y)
    assert_allclose(jaxlr.predict_proba(fit, table[:6000])[:, 1], shares, atol=1e-5)


@pytest.mark.filterwarnings("ignore::jaxlr.DependenceWarning")
def test_unpenalised_words_are_separated_though_some_documents_conflict():
    X = oracle.draw_sparse((1500, 6000), 0.005)
    y = np.random.default_rng(0).integers(2, size=1500)
    with pytest.warns(jaxlr.SeparationWarning, match="set l2 above 0"):
        fit = jaxlr.train(scipy.sparse.vstack([X, X[:20]]), np.r_[y, 1 - y[:20]], reduction="sum")
    assert fit.loss == pytest.approx(40 * np.log(2), rel=1e-6)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_l1_without_an_intercept_meets_its_own_conditions(form):
    X, y = draw(60, 4, 3, raw=True)
    fit = jaxlr.train(form(X), y, l1=0.01, intercept=False)
    slopes = X.T @ (jaxlr.predict_proba(fit, X) - np.eye(3)[y]) / len(y)
    used = fit.params.coef != 0
    assert fit.converged and not fit.params.intercept.any()
    assert_allclose(slopes[used], -0.01 * np.sign(fit.params.coef[used]), atol=1e-7)
    assert (abs(slopes[~used]) <= 0.01).all()


@pytest.mark.parametrize("constant", [3, 7, 2024, 0.3, 1.7e9 + 0.1])
@pytest.mark.parametrize("last_digit", [0, 1])
def test_a_constant_column_is_dependent_whatever_its_value(constant, last_digit):
    X, y = draw(400, 3, 2)
    column = constant + last_digit * np.spacing(1.0 * constant) * (np.arange(400) % 2)
    with pytest.warns(jaxlr.DependenceWarning, match="x3"):
        fit = jaxlr.train(A := np.c_[X, column], y)
    assert fit.converged
    assert_allclose(jaxlr.predict_proba(fit, A), jaxlr.predict_proba(jaxlr.train(X, y), X), 1e-6)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_soft_labels_that_the_model_can_match_exactly(n_classes):
    X, y = draw(200, 5, n_classes)
    teacher = jaxlr.train(X, y, l2=0.1)
    P = jaxlr.predict_proba(teacher, X)
    fit = jaxlr.train(X, P if n_classes > 2 else P[:, 1], soft_labels=True)
    assert fit.converged and fit.steps < 20
    assert_allclose(fit.params.coef, teacher.params.coef, atol=1e-7)


def test_a_sparse_table_with_no_entries_gives_the_intercept():
    fit = jaxlr.train(scipy.sparse.csr_array((6, 2)), [0, 1, 0, 1, 1, 1], l2=1)
    assert fit.converged and fit.params.intercept == pytest.approx(np.log(2))


def test_a_constant_column_alone_is_dependent():
    with pytest.warns(jaxlr.DependenceWarning, match="'x0'"):
        fit = jaxlr.train(np.full((4, 1), 3.0), [0, 1, 1, 1])
    assert fit.params.intercept + 3 * fit.params.coef[0] == pytest.approx(np.log(3))


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_column_in_large_units_that_one_class_never_touches(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(100, 3)), np.arange(100) % 3
    X[:, 2] = 4e9 * np.isin(np.arange(100), [0, 1, 3, 4, 6])
    fit = jaxlr.train(X, y, l2=1e-3, reduction="sum")
    value, gap = true_gap(fit.params, X, y, np.ones(100), 1e-3, 0.0)
    assert fit.converged and gap / value <= fit.gap
