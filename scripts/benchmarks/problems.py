"""The problems, the peers, and an objective that owes nothing to jaxlr."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegression

Weights = tuple[np.ndarray, np.ndarray]  # coef as (d,) or (d, K), and the intercept.


def labels_for(X: Any, n_classes: int, rng: np.random.Generator, bias: float = 0.0) -> np.ndarray:
    """Draws from a softmax model whose logits have a standard deviation of 1.5."""
    z = X @ rng.normal(size=(X.shape[1], n_classes))
    z = 1.5 * (z - z.mean(0)) / z.std(0)
    z[:, 0] += bias
    return (z + rng.gumbel(size=z.shape)).argmax(1)


def generated(
    n: int, d: int, n_classes: int, *, raw: bool = False, bias: float = 0.0, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Independent normal columns; or `raw` ones: correlated, off-centre and four decades apart."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    if raw:
        for j in range(1, d):
            X[:, j] = 0.9 * X[:, j - 1] + 0.436 * X[:, j]
    y = labels_for(X, n_classes, rng, bias)
    if raw:
        X += rng.normal(size=d) * 2
        X *= 10 ** rng.uniform(-1, 3, d)
    return X, y


def real_frame(folder: Path, name: str) -> tuple[pd.DataFrame, pd.Series]:
    """A real table's complete rows, as the folder's index.json describes it."""
    entries = json.loads((folder / "index.json").read_text())
    entry = next(entry for entry in entries if entry["file"].startswith(f"{name}.csv"))
    frame = pd.read_csv(folder / entry["file"]).drop(columns=entry["drop"]).dropna()
    y = frame.pop(entry["target"])
    return frame.astype(dict.fromkeys(entry["categorical"], "category")), y


def one_hot(frame: pd.DataFrame) -> np.ndarray:
    """Every level as a column, in jaxlr's order of terms."""
    parts = [pd.get_dummies(c) if c.dtype == "category" else c for _, c in frame.items()]
    return np.ascontiguousarray(pd.concat(parts, axis=1).to_numpy(float))


def objective(weights: Weights, X: Any, y: Any, l2: float, l1: float = 0.0) -> float:
    """The summed cross-entropy plus the penalties, in float64."""
    coef, intercept = (np.asarray(values, float) for values in weights)
    z, labels = X @ coef + intercept, np.unique(y, return_inverse=True)[1]
    if z.ndim == 1:
        losses = np.logaddexp(0, np.where(labels, -z, z))
    else:
        losses = logsumexp(z - z[np.arange(len(z)), labels][:, None], axis=1)
    return losses.sum() + l2 / 2 * (coef**2).sum() + l1 * abs(coef).sum()


def judge(
    ours: Weights, value: Callable[[Weights], float], accuracy: float
) -> Callable[[Weights], bool]:
    """Whether a peer has got close enough. It is an error for one to find a better optimum."""
    best = value(ours)

    def good(weights: Weights) -> bool:
        excess = value(weights) / best - 1
        assert not excess < -accuracy / 10, f"a peer beat jaxlr's objective by {-excess:.1e}"
        return excess <= accuracy

    return good


def weights_of(model: Any) -> Weights:
    coef, intercept = np.atleast_2d(model.coef_), np.atleast_1d(model.intercept_)
    return (coef[0], intercept[0]) if len(coef) == 1 else (coef.T, intercept)


def by_sklearn(
    X: Any, y: Any, solver: str, tol: float, alpha: float = 1.0, **options: Any
) -> Weights:
    options["max_iter"] = 100_000
    if solver == "liblinear":
        # It penalises the intercept unless that column is large, and no time limit can stop it.
        options |= {"intercept_scaling": 1e4, "max_iter": 100}
    model = LogisticRegression(alpha=alpha, solver=solver, tol=tol, **options)
    return weights_of(model.fit(X, y))


def by_glum(X: Any, y: Any, strength: float, l1_ratio: float, tol: float) -> Weights:
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(
        family="binomial", alpha=strength / len(y), l1_ratio=l1_ratio, gradient_tol=tol
    )
    return weights_of(model.fit(X, np.asarray(y == np.unique(y)[1], float)))


def ridge_peers(X: Any, y: Any, l2: float) -> dict[str, Callable[[float], Weights]]:
    """The likeliest winner first, since it sets the others' time limit."""
    n_classes, d = len(np.unique(y)), X.shape[1]
    size = d * (1 if n_classes == 2 else n_classes)
    solvers = ["newton-cholesky"] * (size <= 3000) + ["newton-cg", "lbfgs"]
    peers = {solver: partial(by_sklearn, X, y, solver, alpha=l2) for solver in solvers}
    if n_classes == 2 and size <= 3000:
        import glum  # noqa: F401  (Now, since a time limit must not cut its import short.)

        peers["glum"] = partial(by_glum, X, y, l2, 0.0)
    return peers
