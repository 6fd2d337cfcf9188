import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from jaxlr.data import iris, standardize
from jaxlr.sklearn import LogisticRegression

# From version 1.10, the peer prefers alpha = 1 / C.
pytestmark = pytest.mark.filterwarnings("ignore:'C' was deprecated:FutureWarning")


def test_it_passes_scikit_learns_own_checks():
    results = check_estimator(LogisticRegression(), on_skip=None, on_fail=None)
    assert len(results) > 50
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


@pytest.mark.parametrize("first_row", [0, 50], ids=["softmax", "sigmoid"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"C": 0.1, "fit_intercept": False},
        {"class_weight": "balanced"},
        {"class_weight": {"virginica": 3}},
        {"C": 0.2, "l1_ratio": 0.5},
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
        grid = {"logisticregression__C": [0.01, 1]}
        search = GridSearchCV(make_pipeline(StandardScaler(), model), grid, scoring="neg_log_loss")
        return search.fit(*iris()).cv_results_["mean_test_score"]

    peer = linear_model.LogisticRegression(solver="newton-cg", tol=1e-10)
    np.testing.assert_allclose(scores(LogisticRegression()), scores(peer), rtol=1e-6)
