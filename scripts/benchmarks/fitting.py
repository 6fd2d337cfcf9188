"""The default solver: on the standard problems, on other kinds of input, and on odd shapes."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.datasets import load_breast_cancer, load_digits, load_iris

import jaxlr
from benchmarks.harness import Row, Setting, against, measure, median_time
from benchmarks.problems import (
    generated,
    judge,
    labels_for,
    objective,
    one_hot,
    real_frame,
    ridge_peers,
)

Maker = Callable[[], tuple[Any, Any]]

TALL: dict[str, Maker] = {
    "500,000 × 100, binary": partial(generated, 500_000, 100, 2),
    "500,000 × 100, binary, raw": partial(generated, 500_000, 100, 2, raw=True),
    "200,000 × 54, 7 classes": partial(generated, 200_000, 54, 7),
    "200,000 × 54, 7 classes, raw": partial(generated, 200_000, 54, 7, raw=True),
}


def compare(name: str, X: Any, y: Any, l2: float = 1.0) -> Row:
    """Peers get the same input. For categories they also get dense and sparse indicators, free."""
    coded = isinstance(X, pd.DataFrame) and any(dtype == "category" for dtype in X.dtypes)
    numbers = one_hot(X) if coded else np.asarray(X, float)
    run = partial(jaxlr.train, X, y, l2=l2, reduction="sum")
    row, fit = measure(name, run, None if coded else X, imports=[])
    assert fit.converged, f"{name}: {fit.status}"
    if row.seconds < 0.02:  # Compiled code gains only where Python's own time shows.
        compiled = partial(run, jit=True)
        compiled()
        if median_time(compiled) < row.seconds:
            row = row._replace(run=compiled, jit=True)
    peers = ridge_peers(numbers if coded else X, y, l2)
    if coded:
        sparse = ridge_peers(scipy.sparse.csr_array(numbers), y, l2)
        peers |= {f"{peer}, sparse": run for peer, run in sparse.items() if peer != "glum"}
        peers["glum, categorical"] = ridge_peers(X, y, l2)["glum"]
    accuracy = 1e-5 if getattr(X, "dtype", None) == np.float32 else 1e-8
    return against(row, peers, judge(fit.params, lambda w: objective(w, numbers, y, l2), accuracy))


def _real(setting: Setting, name: str, divisor: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    assert setting.data is not None
    frame, y = real_frame(setting.data, name)
    return one_hot(frame) / divisor, np.unique(y, return_inverse=True)[1]


def _standard(setting: Setting) -> dict[str, Maker]:
    problems = TALL | {"digits": partial(load_digits, return_X_y=True)}
    if setting.data:
        problems |= {name: partial(_real, setting, name) for name in ("letter", "khan")}
        problems["mnist5k ÷ 255"] = partial(_real, setting, "mnist5k", 255)
    return problems


def solver(setting: Setting) -> Iterator[Row]:
    problems = _standard(setting)
    if setting.data:
        problems["mnist5k, raw"] = partial(_real, setting, "mnist5k")
        for name in ("adult", "flights"):
            problems[name] = partial(real_frame, setting.data, name)
            problems[f"{name}, one-hot array"] = partial(_real, setting, name)
    problems["Iris"] = partial(load_iris, return_X_y=True)
    problems["breast_cancer"] = partial(load_breast_cancer, return_X_y=True)
    return (compare(name, *make()) for name, make in problems.items() if setting.wants(name))


def inputs(setting: Setting) -> Iterator[Row]:
    forms = {"DataFrame": pd.DataFrame, "column-major": np.asfortranarray, "float32": np.float32}
    for name, make in _standard(setting).items():
        for form, convert in forms.items():
            if setting.wants(title := f"{name}, {form}"):
                X, y = make()
                yield compare(title, convert(X), y)


def _sorted_by_class() -> tuple[np.ndarray, np.ndarray]:
    X, y = generated(300_000, 30, 4, raw=True, seed=1)
    return X[np.argsort(y)], np.sort(y)


def _rare_levels() -> tuple[pd.DataFrame, np.ndarray]:
    rng = np.random.default_rng(2)
    frame = pd.DataFrame(rng.normal(size=(200_000, 5))).add_prefix("x")
    frame["level"] = pd.Categorical(rng.zipf(1.8, len(frame)) % 400)
    return frame, labels_for(one_hot(frame), 2, rng)


def shapes(setting: Setting) -> Iterator[Row]:
    def make(*size: int, **options: Any) -> Maker:
        return partial(generated, *size, seed=1, **options)

    problems: dict[str, tuple[Maker, float]] = {
        "50 × 2": (make(50, 2, 2), 1),
        "3,000 × 20": (make(3000, 20, 2), 1),
        "30,000 × 40": (make(30_000, 40, 2), 1),
        "5,000,000 × 2": (make(5_000_000, 2, 2), 1),
        "5,000,000 × 10, raw": (make(5_000_000, 10, 2, raw=True), 1),
        "20,000 × 1,000": (make(20_000, 1000, 2), 1),
        "20,000 × 1,000, raw": (make(20_000, 1000, 2, raw=True), 1),
        "2,000 × 2,000": (make(2000, 2000, 2), 1),
        "200 × 20,000": (make(200, 20_000, 2), 1),
        "2,000 × 20,000": (make(2000, 20_000, 2), 1),
        "500 × 5,000, 10 classes, raw": (make(500, 5000, 10, raw=True), 1),
        "10,000 × 20, 5 classes": (make(10_000, 20, 5), 1),
        "40,000 × 30, 200 classes": (make(40_000, 30, 200), 1),
        "20,000 × 300, 30 classes": (make(20_000, 300, 30), 1),
        "50,000 × 50, 5 classes, raw, l2 = 1e-6": (make(50_000, 50, 5, raw=True), 1e-6),
        "50,000 × 50, 5 classes, l2 = 1e5": (make(50_000, 50, 5), 1e5),
        "500,000 × 30, rare events": (make(500_000, 30, 2, bias=10), 1),
        "300,000 × 30, 4 classes, sorted by class": (_sorted_by_class, 1),
        "200,000 rows, 400 levels, most rare": (_rare_levels, 1),
    }
    return (
        compare(name, *make(), l2) for name, (make, l2) in problems.items() if setting.wants(name)
    )


def fresh(setting: Setting) -> Iterator[Row]:
    """Shapes drawn from the seed, so that nothing was tuned to them."""
    rng = np.random.default_rng(setting.seed)
    for size in np.geomspace(100, 1e6, 12):
        n, (raw, rare) = int(min(1e6, size * rng.uniform(1, 1.4))), rng.random(2) < [0.5, 0.3]
        d = int(np.exp(rng.uniform(np.log(3), np.log(min(n, 1000, 3e7 / n)))))
        n_classes = int(rng.choice([2, 2, 2, 3, 5, 10]))
        name = (
            f"{n:,} × {d}, {n_classes} classes"
            + ", raw" * bool(raw)
            + ", rare columns" * bool(rare)
        )
        if setting.wants(name):
            X, y = generated(n, d, n_classes, raw=raw, seed=setting.seed)
            if rare:
                X[:, ::3] *= np.random.default_rng(setting.seed).random(X[:, ::3].shape) < 0.01
            yield compare(name, X, y)
