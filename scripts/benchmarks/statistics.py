"""Bootstraps, penalty searches, summaries, whole analyses and L1."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.datasets import load_digits
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import PredefinedSplit

import jaxlr
from benchmarks.harness import Row, Setting, against, measure, versus
from benchmarks.problems import (
    Weights,
    by_glum,
    by_sklearn,
    generated,
    judge,
    objective,
    weights_of,
)


def _bootstrap(title: str) -> Row:
    X, y = generated(500, 10, 2)
    draws = np.random.default_rng(0).integers(0, 500, (1000, 500))
    counts = np.stack([np.bincount(rows, minlength=500) for rows in draws]).astype(float)
    fits = jax.jit(
        jax.vmap(lambda w: jaxlr.solve(X, y, 2, sample_weight=w, l2=1.0, reduction="sum"))
    )
    with jax.enable_x64(True):
        row, (_, info) = measure(title, partial(fits, counts))
    assert np.asarray(info.converged).all()

    def loop(solver: str, tol: float) -> list[Weights]:
        return [by_sklearn(X[rows], y[rows], solver, tol) for rows in draws]

    def good(results: list[Weights]) -> bool:
        values = [objective(w, X[rows], y[rows], 1) for w, rows in zip(results, draws, strict=True)]
        return (values <= np.asarray(info.loss) * (1 + 1e-8)).all()

    return against(row, {name: partial(loop, name) for name in ("newton-cholesky", "lbfgs")}, good)


def _search(title: str, X: np.ndarray, y: np.ndarray) -> Row:
    """Accuracy here is the held-out curve within 1e-5."""
    grid, folds = np.geomspace(1e4, 1e-2, 20), np.random.default_rng(0).permutation(len(y)) % 5
    row, fit = measure(
        title, partial(jaxlr.train, X, y, l2=grid, folds=folds, reduction="sum"), X, []
    )

    def run(solver: str, tol: float) -> Any:
        model = LogisticRegressionCV(
            alphas=grid,
            cv=PredefinedSplit(folds),
            solver=solver,
            tol=tol,
            max_iter=10_000,
            scoring="neg_log_loss",
        )
        return model.fit(X, y)

    def good(model: Any) -> bool:
        curve = -model.scores_.reshape(5, 20).mean(0)
        return np.allclose(curve, fit.cv.fold_loss.mean(1), rtol=1e-5, atol=0)

    return against(row, {name: partial(run, name) for name in ("newton-cholesky", "lbfgs")}, good)


def _tfidf(n: int, d: int, n_classes: int) -> tuple[Any, np.ndarray]:
    """Documents of 100 words with Zipf's frequencies, a tenth from the class's own topic."""
    rng = np.random.default_rng(0)
    y, words = rng.integers(n_classes, size=n), rng.zipf(1.15, (n, 100)) % d
    words = np.where(rng.random(words.shape) < 0.1, (words * n_classes + y[:, None]) % d, words)
    counts = scipy.sparse.csr_array(
        (np.ones(words.size), (np.arange(n).repeat(100), words.ravel())), (n, d)
    )
    mislabelled = rng.random(n) < 0.1
    return TfidfTransformer().fit_transform(counts), np.where(mislabelled, rng.permutation(y), y)


def _own_grid(title: str, X: Any, y: np.ndarray) -> Row:
    """Each side chooses from its own grid. The peer's best held-out loss must be within 1%."""
    folds = np.random.default_rng(0).permutation(len(y)) % 5
    row, fit = measure(title, partial(jaxlr.train, X, y, l2="cv", folds=folds), X, [])

    def run(count: int, tol: float) -> Any:
        model = LogisticRegressionCV(
            alphas=count, cv=PredefinedSplit(folds), tol=tol, max_iter=1000, scoring="neg_log_loss"
        )
        return model.fit(X, y)

    for count, tol in product((10, 20, 40), (1e-3, 1e-4, 1e-5)):
        if -run(count, tol).scores_.reshape(5, count).mean(0).max() <= 1.01 * fit.cv.loss.min():
            return versus(row, f"lbfgs, {count} values", partial(run, count, tol))
    return row._replace(peer="none gets there")


def _summary(title: str, X: np.ndarray, y: np.ndarray) -> Row:
    import statsmodels.api as sm

    row, _ = measure(
        title,
        lambda: str(jaxlr.summary(jaxlr.train(X, y), X, y)),
        X,
        ["jaxlr.fitting.training", "jaxlr.statistics.inference"],
    )
    model = sm.Logit if y.max() == 1 else sm.MNLogit
    return versus(
        row, "statsmodels", lambda: str(model(y, sm.add_constant(X)).fit(disp=0).summary())
    )


_FORMULA = "y ~ age * smoke + site + log(weight) + bs(dose, df=4)"
_ANALYSIS_IMPORTS = ["jaxlr.fitting.training", "jaxlr.statistics.inference", "formulaic"]
_CONFINT = """
library(splines)
model <- glm(as.formula(commandArgs(TRUE)[1]), binomial, read.csv(commandArgs(TRUE)[2]))
seconds <- c()
while (sum(seconds) < 1) seconds <- c(seconds, system.time(ends <- confint(model))[["elapsed"]])
cat(seconds[1], median(seconds), format(ends["age", ], digits = 12))
"""


def _patients(n: int) -> pd.DataFrame:
    """A generated study, for a model with an interaction, a factor, a logarithm and a spline."""
    rng = np.random.default_rng(0)
    age, weight, dose = rng.uniform(18, 80, n), rng.lognormal(4.3, 0.2, n), rng.normal(size=n)
    smoke, site = rng.integers(2, size=n), rng.choice(list("abcd"), n)
    z = 0.02 * (age - 50) * (1 + smoke) + np.log(weight / 75) + dose / 2 - dose**2 / 5
    y = 1 * (z + 0.4 * (site == "b") + rng.logistic(size=n) > 0)
    columns = {"age": age, "weight": weight, "dose": dose, "smoke": smoke, "site": site, "y": y}
    return pd.DataFrame(columns)


def _analysis(title: str, table: pd.DataFrame) -> Row:
    """statsmodels gives margins by design column, which is less work than by input column."""
    import statsmodels.api as sm

    def ours() -> Any:
        report = jaxlr.summary(jaxlr.train(table, formula=_FORMULA), table)
        return str(report), report.margins(), report.diagnostics().cook

    def theirs() -> Any:
        log = np.log  # noqa: F841  (The formula looks it up here.)
        fit = sm.Logit.from_formula(_FORMULA, table).fit(disp=0)
        influence = fit.get_influence()
        rows = fit.resid_pearson, fit.resid_dev, influence.hat_matrix_diag, influence.cooks_distance
        return str(fit.summary()), fit.get_margeff(dummy=True).summary_frame(), rows

    row, (*_, cook) = measure(title, ours, imports=_ANALYSIS_IMPORTS)
    assert np.allclose(cook, theirs()[-1][-1][0], rtol=1e-5, atol=0)
    return versus(row, "statsmodels", theirs)


def _profile(title: str, table: pd.DataFrame) -> Row:
    """Against R's `confint`, if Rscript is on the path. Neither side's fit is counted."""
    run = partial(jaxlr.summary, jaxlr.train(table, formula=_FORMULA), table, intervals="profile")
    row, report = measure(title, run, imports=_ANALYSIS_IMPORTS)
    if shutil.which("Rscript") is None:
        return row._replace(peer="no Rscript")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "confint.R").write_text(_CONFINT)
        table.to_csv(Path(folder, "table.csv"), index=False)
        command = ["Rscript", "confint.R", _FORMULA, "table.csv"]
        printed = subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout
    first, warm, *ends = map(float, printed.split())
    age = report.table.loc["age"]
    assert np.allclose([age.ci_low, age.ci_high], ends, rtol=0, atol=1e-3 * age.se)
    return row._replace(peer="R confint", peer_seconds=warm, peer_first_call=first)


def _by_skglm(X: np.ndarray, y: np.ndarray, l1: float, tol: float) -> Weights:
    from skglm import SparseLogisticRegression

    return weights_of(SparseLogisticRegression(alpha=l1 / len(y), tol=tol, max_iter=100).fit(X, y))


def _lasso(title: str, X: np.ndarray, y: np.ndarray) -> Row:
    """The penalty is 3% of the one that zeroes every coefficient."""
    Y = np.eye(y.max() + 1)[y]
    l1 = 0.03 * abs(X.T @ (Y - Y.mean(0))).max()
    row, fit = measure(title, partial(jaxlr.train, X, y, l1=l1, reduction="sum"), X, [])
    assert fit.converged
    solver = "liblinear" if y.max() == 1 else "saga"
    peers = {solver: partial(by_sklearn, X, y, solver, alpha=l1, l1_ratio=1)}
    if y.max() == 1:
        _by_skglm(X, y, l1, 0.1)  # Its own compiling is not counted.
        peers = {
            "skglm": partial(_by_skglm, X, y, l1),
            "glum": partial(by_glum, X, y, l1, 1.0),
        } | peers
    return against(row, peers, judge(fit.params, lambda w: objective(w, X, y, 0, l1), 1e-8))


def suite(setting: Setting) -> Iterator[Row]:
    if setting.wants(title := "1,000 bootstrap fits, 500 × 10"):
        yield _bootstrap(title)
    works = {
        "5-fold, 20-value L2 search": (_search, [(1000, 20, 2), (20_000, 50, 2), (10_000, 20, 5)]),
        "Fit and summary": (_summary, [(10_000, 10, 2), (200_000, 50, 2), (10_000, 10, 4)]),
        "L1": (_lasso, [(2000, 50, 2), (100_000, 100, 2), (500, 5000, 2), (10_000, 50, 5)]),
    }
    if setting.wants(title := "5-fold, 20-value L2 search, 20,000 × 50, raw"):
        yield _search(title, *generated(20_000, 50, 2, raw=True))
    if setting.wants(title := 'l2="cv", 5,000 × 30, raw'):
        yield _own_grid(title, *generated(5000, 30, 2, raw=True))
    if setting.wants(title := 'l2="cv", TF-IDF, 10,000 × 50,000, 20 classes'):
        yield _own_grid(title, *_tfidf(10_000, 50_000, 20))
    for name, (work, sizes) in works.items():
        for size in sizes:
            if setting.wants(title := "{}, {:,} × {:,}, {} classes".format(name, *size)):
                yield work(title, *generated(*size))
    analyses = {
        "Formula fit, summary, margins, diagnostics": _analysis,
        "Profile intervals": _profile,
    }
    for (name, analysis), n in product(analyses.items(), (1000, 200_000)):
        if setting.wants(title := f"{name}, {n:,} rows"):
            yield analysis(title, _patients(n))
    if setting.wants(title := "L1, digits ÷ 16"):
        X, y = load_digits(return_X_y=True)
        yield _lasso(title, X / 16, y)
