import inspect

import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import jaxlr
from jaxlr.data import iris, standardize
from jaxlr.sklearn import LogisticRegression


def test_it_passes_scikit_learns_own_checks():
    results = check_estimator(LogisticRegression(), on_skip=None, on_fail=None)
    assert len(results) > 50
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


@pytest.mark.parametrize("first_row", [0, 50], ids=["softmax", "sigmoid"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"alpha": 10, "fit_intercept": False},
        {"class_weight": "balanced"},
        {"class_weight": {"virginica": 3}},
        {"alpha": 5, "l1_ratio": 0.5},
    ],
    ids=str,
)
def test_parameters_mean_what_they_mean_in_scikit_learn(options, first_row):
    X, y = (part[first_row:140].to_numpy() for part in iris())
    X, weight = standardize(X), np.arange(len(y)) % 3 + 1.0
    solver = "saga" if "l1_ratio" in options else "newton-cg"
    peer = linear_model.LogisticRegression(solver=solver, tol=1e-10, max_iter=100_000, **options)
    peer.fit(X, y, weight)
    for rows in (X, sparse.csc_matrix(X)):
        ours = LogisticRegression(**options).fit(rows, y, weight)
        for name in ("coef_", "intercept_"):
            np.testing.assert_allclose(
                getattr(ours, name), getattr(peer, name), atol=1e-5, strict=True
            )
        np.testing.assert_allclose(
            ours.predict_log_proba(rows), peer.predict_log_proba(X), atol=1e-4
        )


def test_a_grid_search_over_a_pipeline_scores_as_the_peers_does():
    def scores(model):
        grid = {"logisticregression__alpha": [100, 1]}
        search = GridSearchCV(make_pipeline(StandardScaler(), model), grid, scoring="neg_log_loss")
        return search.fit(*iris()).cv_results_["mean_test_score"]

    peer = linear_model.LogisticRegression(solver="newton-cg", tol=1e-10)
    np.testing.assert_allclose(scores(LogisticRegression()), scores(peer), rtol=1e-6)


X, Y = standardize(iris()[0].to_numpy()), iris()[1].to_numpy()


def test_it_takes_every_argument_of_the_original():
    theirs = inspect.signature(linear_model.LogisticRegression).parameters
    assert set(theirs) <= set(LogisticRegression().get_params())


@pytest.mark.parametrize(
    ("options", "same"),
    [
        ({"penalty": "l1", "C": 0.5}, {"l1_ratio": 1, "C": 0.5}),
        ({"penalty": "l2"}, {}),
        ({"penalty": "elasticnet", "l1_ratio": 0.3}, {"l1_ratio": 0.3}),
        ({"penalty": None}, {"C": np.inf}),
        ({"alpha": 4}, {"C": 0.25}),
        ({"solver": "saga", "random_state": 1, "n_jobs": 2, "verbose": 1}, {}),
    ],
    ids=str,
)
def test_other_spellings_give_the_same_fit(options, same):
    first, second = (LogisticRegression(**given).fit(X[50:], Y[50:]) for given in (options, same))
    np.testing.assert_array_equal(first.coef_, second.coef_)


@pytest.mark.parametrize(
    "options",
    [
        {"dual": True},
        {"intercept_scaling": 2},
        {"penalty": "l3"},
        {"l1_ratio": None, "penalty": "elasticnet"},
        {"alpha": 2, "C": 2},
        {"tol": -1},
    ],
    ids=str,
)
def test_what_cannot_be_honoured_is_an_error(options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))} is"):
        LogisticRegression(**options).fit(X, Y)


@pytest.mark.parametrize("options", [{"penalty": None, "C": 2}, {"penalty": "l2", "l1_ratio": 1}])
def test_an_overruled_setting_warns(options):
    with pytest.warns(UserWarning, match="ignored"):
        LogisticRegression(**options).fit(X[50:], Y[50:])


@pytest.mark.parametrize("tol", [1e-4, 1e-6, 1e-15])
def test_tol_bounds_the_gradient(tol):
    model = LogisticRegression(tol=tol).fit(X, Y)
    residuals = model.predict_proba(X) - (Y[:, None] == model.classes_)
    assert abs(residuals.T @ X + model.coef_).max() / len(X) <= max(tol, 1e-7)


@pytest.mark.parametrize("first_row", [0, 50], ids=["softmax", "sigmoid"])
def test_a_warm_start_goes_on_from_the_attributes(first_row):
    rows, labels = X[first_row:], Y[first_row:]
    model = LogisticRegression(warm_start=True).fit(rows, labels)
    optimum = model.coef_
    model.set_params(max_iter=0, tol=0).fit(rows, labels)
    np.testing.assert_allclose(model.coef_, optimum, rtol=1e-12)
    with pytest.raises(ValueError, match="warm_start"):
        model.fit(rows[:, :2], labels)


def test_it_predicts_from_its_attributes():
    peer, ours = linear_model.LogisticRegression().fit(X, Y), LogisticRegression()
    ours.coef_, ours.intercept_, ours.classes_ = peer.coef_, peer.intercept_, peer.classes_
    for store in (ours.sparsify, ours.densify):
        np.testing.assert_allclose(store().predict_proba(X), peer.predict_proba(X), rtol=1e-12)
        np.testing.assert_array_equal(ours.predict(X), peer.predict(X))


@pytest.mark.parametrize(
    ("options", "kind"),
    [({"max_iter": 1}, jaxlr.ConvergenceWarning), ({"penalty": None}, jaxlr.SeparationWarning)],
)
def test_either_librarys_filter_catches_a_warning(options, kind):
    with pytest.warns(ConvergenceWarning) as caught:
        LogisticRegression(**options).fit(X, Y)
    assert [isinstance(warning.message, kind) for warning in caught] == [True]
