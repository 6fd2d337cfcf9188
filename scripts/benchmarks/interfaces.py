"""The other things that users call: optimizers, prediction, files and whole processes."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import optax
import pandas as pd
from sklearn.linear_model import LogisticRegression

import jaxlr
from benchmarks.harness import Row, Setting, against, measure, median_time, versus
from benchmarks.problems import generated

EPOCHS = 5
FIRST_IRIS_FITS = {
    "SGD": "optimizer=jaxlr.sgd(0.001), reduction='sum', min_improvement=1e-4",
    "Adam": "optimizer=optax.adam(0.1), l2=0.01",
    "Adam, batches of 32": "optimizer=optax.adam(0.1), l2=0.01, batch_size=32, tol=0",
}
FIRST_IRIS_FIT = """
import time, jax, jaxlr, optax, jaxlr.fitting.first_order
(X, y), train, _ = jaxlr.data.iris(), jaxlr.train, jax.devices()
X = jaxlr.data.standardize(X, ddof=1)
for _ in range(2):
    start = time.perf_counter()
    train(X, y, {})
    print(time.perf_counter() - start)
"""


def _numpy_gradient(W: np.ndarray, b: np.ndarray, X: np.ndarray, y: np.ndarray) -> Any:
    z = X @ W + b
    P = np.exp(z - z.max(1, keepdims=True))
    P /= P.sum(1, keepdims=True)
    rows = np.arange(len(y))
    likelihoods = P[rows, y]
    P[rows, y] -= 1
    return X.T @ P, P.sum(0), likelihoods


def _numpy_epochs(X: np.ndarray, y: np.ndarray, batch_size: int, adam: bool) -> None:
    params, rng, step = [np.zeros((X.shape[1], 7)), np.zeros(7)], np.random.default_rng(0), 0
    moments = [(np.zeros_like(p), np.zeros_like(p)) for p in params]
    for _ in range(EPOCHS):
        order = rng.permutation(len(y))
        for start in range(0, len(y), batch_size):
            rows, step = order[start : start + batch_size], step + 1
            gradients = _numpy_gradient(*params, X[rows], y[rows])[:2]
            for param, total, (mean, square) in zip(params, gradients, moments, strict=True):
                update = total / len(rows)
                if adam:
                    mean += 0.1 * (update - mean)
                    square += 0.001 * (update * update - square)
                    update = mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
                param -= 0.01 * update


def _torch_epochs(X: np.ndarray, y: np.ndarray, batch_size: int, adam: bool) -> None:
    import torch

    rows, labels = torch.from_numpy(X), torch.from_numpy(y)
    model = torch.nn.Linear(X.shape[1], 7, dtype=rows.dtype)
    optimizer = (torch.optim.Adam if adam else torch.optim.SGD)(model.parameters(), lr=0.01)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(y)).split(batch_size):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(rows[batch]), labels[batch]).backward()
            optimizer.step()


def _numpy_recipe(X: np.ndarray, y: np.ndarray) -> None:
    W, b, last = np.zeros((4, 3)), np.zeros(3), np.inf
    while True:
        gW, gb, likelihoods = _numpy_gradient(W, b, X, y)
        if last - (loss := -np.log(likelihoods).sum()) <= 1e-4:
            return
        W, b, last = W - 0.001 * gW, b - 0.001 * gb, loss


def optimizers(setting: Setting) -> Iterator[Row]:
    X, y = generated(100_000, 54, 7)
    run = partial(jaxlr.train, X, y, epochs=EPOCHS, tol=0)
    for name, optimizer in {"SGD": jaxlr.sgd(0.01), "Adam": optax.adam(0.01)}.items():
        for size in (32, 256, 1024):
            if setting.wants(title := f"{name}, batches of {size:,}"):
                row, _ = measure(
                    title, partial(run, optimizer=optimizer, batch_size=size, gradient="manual"), X
                )
                for peer, loop in {"PyTorch": _torch_epochs, "NumPy loop": _numpy_epochs}.items():
                    yield versus(row, peer, partial(loop, X, y, size, name == "Adam"))
    methods = {
        "batches of 32": {"optimizer": jaxlr.sgd(0.01), "batch_size": 32},
        "batches of 1,024": {"optimizer": jaxlr.sgd(0.01), "batch_size": 1024},
        "full batch": {"optimizer": jaxlr.sgd(0.01), "epochs": 50},
        "default solver": {"l2": 1e-3, "epochs": None, "tol": None},
    }
    for name, method in methods.items():
        if setting.wants(title := f'gradient="both", {name}'):
            row, _ = measure(title, partial(run, gradient="both", **method))
            yield row._replace(
                peer='"manual"', peer_seconds=median_time(partial(run, gradient="manual", **method))
            )
    if setting.wants(title := "Softmax Iris recipe, both gradients"):
        frame, species = jaxlr.data.iris()
        X, y = np.asarray(jaxlr.data.standardize(frame, ddof=1)), pd.factorize(species)[0]
        options = {"optimizer": jaxlr.sgd(0.001), "reduction": "sum", "min_improvement": 1e-4}
        row, _ = measure(title, partial(jaxlr.train, X, y, **options))
        yield versus(row, "NumPy loop", partial(_numpy_recipe, X, y))
    for name, options in FIRST_IRIS_FITS.items():
        if setting.wants(title := f"First fit on Iris in a new process, {name}"):
            runs = [_python("-c", FIRST_IRIS_FIT.format(options))().split() for _ in range(3)]
            first, warm = np.median(np.array(runs, float), axis=0)
            yield Row(title, warm, first_call=first)


def predict(setting: Setting) -> Iterator[Row]:
    for n_classes in (2, 7):
        rows, y = generated(1_000_000, 20, n_classes)
        for form, X in {"array": rows, "DataFrame": pd.DataFrame(rows).add_prefix("x")}.items():
            fit = jaxlr.train(X[:5000], y[:5000], l2=1e-3)
            model = LogisticRegression().fit(X[:5000], y[:5000])
            for size, part in {"1 row": X[:1], "1,000,000 rows": X}.items():
                if setting.wants(title := f"predict_proba, {size}, {n_classes} classes, {form}"):
                    row, _ = measure(title, partial(jaxlr.predict_proba, fit, part), part)
                    yield versus(row, "scikit-learn", partial(model.predict_proba, part))


PIPELINE = """
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

def read(path, target):
    X = pd.read_csv(path).dropna()
    return X, X.pop(target)

def pipeline(solver, tol):
    columns = make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    return make_pipeline(columns, LogisticRegression(solver=solver, tol=tol, max_iter=10_000))
"""

SCRIPT = """
import pickle, sys
from sklearn.metrics import accuracy_score, confusion_matrix, log_loss
from sklearn.model_selection import train_test_split

X, y = read(*sys.argv[1:3])
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.2, stratify=y, random_state=0)
model = pipeline("newton-cholesky", 1e-5).fit(X_train, y_train)
guesses = model.predict(X_test)
print(accuracy_score(y_test, guesses), log_loss(y_test, model.predict_proba(X_test)))
print(confusion_matrix(y_test, guesses), model.fit(X, y)[-1].coef_)
pickle.dump(model, open(sys.argv[3], "wb"))
"""


def _file_to_fit(path: Path, target: str) -> jaxlr.Fit:
    X = jaxlr.data.read_table(path)
    return jaxlr.train(X, X.pop(target), l2=1, reduction="sum", standardize=True, missing="drop")


def _file_row(title: str, path: Path, target: str) -> Row:
    peer: dict[str, Any] = {}
    exec(PIPELINE, peer)  # The same text is the head of the script that `process` runs.
    row, fit = measure(title, partial(_file_to_fit, path, target))
    X, y = peer["read"](path, target)

    def run(solver: str, tol: float) -> Any:
        return peer["pipeline"](solver, tol).fit(*peer["read"](path, target))

    def good(model: Any) -> bool:
        z = np.where(y == model.classes_[1], -1, 1) * model.decision_function(X)
        return np.logaddexp(0, z).sum() + (model[-1].coef_ ** 2).sum() / 2 <= fit.loss * (1 + 1e-8)

    return against(row, {name: partial(run, name) for name in ("newton-cholesky", "lbfgs")}, good)


def files(setting: Setting) -> Iterator[Row]:
    for name, target in {"adult": "income", "flights": "late"}.items() if setting.data else ():
        assert setting.data is not None
        if setting.wants(title := f"{name}.csv.gz to a model"):
            yield _file_row(title, setting.data / f"{name}.csv.gz", target)
        table = pd.read_csv(setting.data / f"{name}.csv.gz")
        for times in (1, 10):
            if setting.wants(title := f"{name}.csv, {times} × the rows"):
                with tempfile.TemporaryDirectory() as folder:
                    pd.concat([table] * times).to_csv(path := Path(folder, "t.csv"), index=False)
                    yield measure(title, partial(_file_to_fit, path, target))[0]


PREDICTING = """
import pickle, sys, pandas as pd
model, table = pickle.load(open(sys.argv[1], "rb")), pd.read_csv(sys.argv[2])
result = pd.DataFrame(model.predict_proba(table), columns=model.classes_)
result.assign(prediction=result.idxmax(axis=1)).to_csv(sys.argv[3], index=False)
"""


def _python(*arguments: Any, **environment: str) -> Callable[[], str]:
    command = [sys.executable, *map(str, arguments)]
    return partial(subprocess.check_output, command, text=True, env=os.environ | environment)


def _processes(title: str, command: list[Any], script: list[Any]) -> Row:
    seconds = min(median_time(_python("-c", *script, OMP_NUM_THREADS=n)) for n in "12")
    ours = median_time(_python("-m", "jaxlr", *command))
    return Row(title, ours, "scikit-learn script", seconds)


def process(setting: Setting) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        X, y = jaxlr.data.iris()
        iris, ours, theirs, output = (
            Path(folder, name) for name in ("iris.csv", "m", "p", "o.csv")
        )
        X.assign(species=y).to_csv(iris, index=False)
        tables = {iris: "species"}
        if setting.data:
            tables[setting.data / "flights.csv.gz"] = "late"
        for path, target in tables.items():
            if setting.wants(path.name):
                command = ["train", path, "--target", target, "--model", ours]
                script = [PIPELINE + SCRIPT, path, target, theirs]
                yield _processes(f"jaxlr train {path.name}", command, script)
                command = ["predict", ours, path, "--output", output]
                script = [PREDICTING, theirs, path, output]
                yield _processes(f"jaxlr predict {path.name}", command, script)
