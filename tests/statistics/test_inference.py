"""`summary` against closed forms, statsmodels and published fits."""

import json
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import jaxlr
from tests.oracle import LN3, LN9, T_X, T_Y, draw

X, Y = draw(500, 8, 2, raw=True)
RNG = np.random.default_rng(0)
WEIGHT, OFFSET, CLUSTERS = RNG.integers(1, 4, 500), RNG.normal(size=500), RNG.integers(0, 40, 500)


def summarise(X, y, train=None, show=None, **data):
    return jaxlr.summary(jaxlr.train(X, y, **data, **train or {}), X, y, **data, **show or {})


@pytest.mark.parametrize(
    ("X", "y", "data", "train"),
    [
        (T_X, T_Y, {}, {}),
        ([[0], [0], [1], [1]], [1, 0, 1, 0], {"sample_weight": [1, 3, 3, 1]}, {"reduction": "sum"}),
        ([[0], [1]], [0.25, 0.75], {"sample_weight": [4, 4]}, {"soft_labels": True}),
    ],
)
def test_the_closed_form(X, y, data, train):
    table = summarise(X, y, train, **data).table
    assert_allclose(
        table[["coef", "se"]], [[-LN3, (4 / 3) ** 0.5], [LN9, (8 / 3) ** 0.5]], rtol=1e-9
    )


@pytest.mark.parametrize(("cov", "cov_type"), [("classical", "nonrobust"), ("robust", "HC0")])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_equals_statsmodels_on_repeated_rows(n_classes, cov, cov_type):
    X, y = draw(500, 8, n_classes, raw=True)
    model = (sm.Logit if n_classes == 2 else sm.MNLogit)(
        y.repeat(WEIGHT), sm.add_constant(X.repeat(WEIGHT, 0))
    )
    peer, ours = (
        model.fit(disp=0, cov_type=cov_type),
        summarise(X, y, show={"cov": cov}, sample_weight=WEIGHT),
    )
    for name, theirs in {
        "coef": peer.params,
        "se": peer.bse,
        "z": peer.tvalues,
        "p": peer.pvalues,
    }.items():
        assert_allclose(ours.table[name], theirs.T.ravel(), rtol=1e-6)
    assert_allclose(ours.table[["ci_low", "ci_high"]], peer.conf_int().reshape(-1, 2), rtol=1e-6)
    statistics = ours.log_likelihood, ours.aic, ours.bic, ours.pseudo_r2
    assert_allclose(statistics, [peer.llf, peer.aic, peer.bic, peer.prsquared], rtol=1e-6)
    if cov == "classical":
        assert_allclose(
            ours.likelihood_ratio, [peer.llr, peer.df_model, peer.llr_pvalue], rtol=1e-4
        )


def test_an_offset_enters_the_null_model_too():
    peer = sm.GLM(Y, sm.add_constant(X), sm.families.Binomial(), offset=OFFSET).fit(tol=1e-13)
    ours = summarise(X, Y, offset=OFFSET)
    assert_allclose(
        [*ours.table["se"], ours.null_log_likelihood], [*peer.bse, peer.llnull], rtol=1e-6
    )


@pytest.mark.parametrize("n_classes", [2, 4])
def test_clusters_equal_statsmodels(n_classes):
    numbers, y = draw(500, 3, n_classes)
    frame = pd.DataFrame(numbers).assign(group=RNG.choice(list("abc"), 500))
    design = sm.add_constant(pd.get_dummies(frame, drop_first=True).to_numpy(float))
    options = {"cov_type": "cluster", "cov_kwds": {"groups": CLUSTERS, "use_correction": False}}
    peer = (sm.Logit if n_classes == 2 else sm.MNLogit)(y, design).fit(disp=0, **options)
    ours = summarise(frame, y, show={"clusters": CLUSTERS})
    assert_allclose(ours.table["se"], peer.bse.T.ravel() * (40 / 39) ** 0.5, rtol=1e-7)
    assert ours.likelihood_ratio is None


def test_sampling_weights_have_no_scale_and_no_likelihood():
    ours = summarise(X, Y, show={"cov": "sampling"}, sample_weight=1e6 * WEIGHT)
    A = sm.add_constant(X)
    p = 1 / (1 + np.exp(-A @ ours.table["coef"].to_numpy()))
    influence = np.linalg.solve(A.T * (WEIGHT * p * (1 - p)) @ A, A.T * WEIGHT * (p - Y))
    assert_allclose(ours.table["se"], np.linalg.norm(influence, axis=1), rtol=1e-7)
    assert ours.aic is None and ours.n_obs == 500


@pytest.mark.parametrize(
    ("train", "given", "reason"),
    [
        ({"l2": 0.1}, {}, "penalised"),
        ({"class_weight": "balanced"}, {}, "class-weighted"),
        ({"X": np.where(X[0, 0] == X, np.nan, X), "missing": "impute"}, {}, "imputed"),
        ({"epochs": 1, "tol": 0}, {}, "not converged"),
        ({"tol": 0.5}, {}, "not converged"),
        ({"sample_weight": WEIGHT}, {}, "sample_weight"),
        ({"offset": OFFSET}, {}, "offset"),
        ({}, {"X": X[1:], "y": Y[1:]}, "not the rows"),
        ({}, {"X": X.repeat(2, 0), "y": Y.repeat(2)}, "not the rows"),
        ({}, {"y": np.r_[1 - Y[0], Y[1:]]}, "not the rows"),
        ({"firth": True}, {"cov": "robust"}, "Firth"),
        ({}, {"clusters": np.zeros(500)}, "two different"),
    ],
)
def test_no_invalid_number_is_shown(train, given, reason):
    fit = jaxlr.train(**{"X": X, "y": Y} | train)
    with pytest.raises(ValueError, match=reason):
        jaxlr.summary(fit, **{"X": X, "y": Y} | given)


@pytest.mark.filterwarnings("ignore::jaxlr.SeparationWarning", "ignore::jaxlr.DependenceWarning")
def test_separated_and_dependent_terms_are_marked_and_the_rest_reported():
    rare = (np.arange(500) < 20) & (Y == 1)
    ours = summarise(np.c_[X, rare, X[:, 0] - X[:, 1]], Y)
    assert ours.table["note"].tolist() == [
        "",
        "dependent",
        "dependent",
        *[""] * 6,
        "separated",
        "dependent",
    ]
    valid, peer = (
        ours.table[ours.table["note"] == ""],
        sm.Logit(Y[~rare], sm.add_constant(X[~rare])).fit(disp=0),
    )
    assert_allclose(
        valid[["coef", "se"]], np.delete(np.c_[peer.params, peer.bse], [1, 2], 0), rtol=1e-6
    )
    assert ours.table.drop(valid.index).drop(columns="note").isna().all(axis=None)


def test_it_prints_names_as_text():
    ours = summarise(pd.DataFrame({"<b>\x1b": T_X[:, 0]}), T_Y)
    assert "2.197" in repr(ours) and "\x1b" not in repr(ours)
    assert "&lt;b&gt;" in ours._repr_html_()


def test_adult(real_table):
    X, y = real_table("adult.csv.gz")
    with pytest.warns(jaxlr.DependenceWarning), pytest.warns(jaxlr.SeparationWarning) as caught:
        table = summarise(X, y, {"missing": "drop"}).table
    assert "Preschool" in str(caught[0].message) and "Masters" not in str(caught[0].message)
    assert table.loc["sex[Male]", "odds_ratio"] == pytest.approx(2.37, abs=0.005)


@pytest.mark.parametrize("number", range(8))
def test_published_fits(data_folder, number):
    case = json.loads((data_folder / "published.json").read_text())[number]
    rows = pd.read_csv(data_folder / case["file"])
    rows = rows[rows[case["target"]].isin(case.get("keep_classes", rows[case["target"]]))]
    X = rows[case["features"]].copy()
    for name, first in case["reference_levels"].items():
        X[name] = pd.Categorical(X[name], [first, *sorted(set(X[name]) - {first})])
    with warnings.catch_warnings(action="ignore", category=jaxlr.SeparationWarning):
        ours = summarise(
            X, rows[case["target"]], {"missing": "drop", "firth": case["estimator"] == "firth"}
        )
    assert ours.n_obs == case["rows_used"]
    assert ours.log_likelihood == pytest.approx(case["refit"]["loglik"], rel=1e-9)
    for column in ("coef", "se"):
        for key, value in ours.table[column].items():
            label, term = key if isinstance(key, tuple) else (None, key)
            expected = case["refit"][column] if label is None else case["refit"][column][str(label)]
            expected = expected[term.replace("[", "=").rstrip("]")]
            assert (
                np.isnan(value) if expected is None else value == pytest.approx(expected, rel=1e-6)
            )


@pytest.mark.parametrize("has_offset", [False, True])
@pytest.mark.parametrize("own", [np.full((500, 1), 7.0), np.eye(3)[np.arange(500) % 3]])
def test_the_null_model_keeps_a_constant_that_the_columns_add_up_to(own, has_offset):
    data = {"offset": OFFSET} if has_offset else {}
    ours = summarise(np.c_[X, own], Y, {"intercept": False}, **data)
    usual = summarise(np.c_[X, own[:, 1:]], Y, **data)
    assert_allclose(ours.likelihood_ratio, usual.likelihood_ratio, rtol=1e-7)


@pytest.mark.filterwarnings("ignore::jaxlr.DependenceWarning")
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_column_of_zeros_is_dependent_also_where_the_start_is_the_optimum(n_classes):
    table = summarise(np.zeros((7, 1)), np.arange(7) % n_classes).table
    assert table["note"].tolist() == ["", "dependent"] * (n_classes - 1)


def test_an_analysis_without_a_formula_imports_neither_jax_nor_formulaic():
    script = """if True:
        import sys, jaxlr
        X, y = (part[50:] for part in jaxlr.data.iris())
        report = jaxlr.summary(jaxlr.train(X, y), X, y, intervals="profile")
        report.terms, report.vif, report.margins(), report.diagnostics(), report.predict(X)
        print({"jax", "formulaic"} & set(sys.modules))
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
