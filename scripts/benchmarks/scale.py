"""Sparse input, memory, and a table larger than the memory that the fit uses."""

import multiprocessing
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse

import jaxlr
from benchmarks.harness import Row, Setting, against, measure, resident_bytes, timed
from benchmarks.problems import by_sklearn, judge, labels_for, objective


def sparse_problem(n_classes: int, zipf: bool) -> tuple[scipy.sparse.csr_array, np.ndarray]:
    """200,000 × 50,000 with 50 entries a row, in columns that are even or as uneven as words."""
    rng, n, d = np.random.default_rng(0), 200_000, 50_000
    odds = 1 / (10 + np.arange(d)) if zipf else np.ones(d)
    columns = rng.choice(d, 50 * n, p=odds / odds.sum()).astype(np.int32)
    X = scipy.sparse.csr_array(
        (rng.random(50 * n), columns, 50 * np.arange(n + 1, dtype=np.int32)), (n, d)
    )
    X.sum_duplicates()
    return X, labels_for(X, n_classes, rng)


def sparse(setting: Setting) -> Iterator[Row]:
    for n_classes in (2, 20):
        for name, zipf in {"even": False, "Zipf": True}.items():
            if not setting.wants(title := f"Sparse, {n_classes} classes, {name} columns"):
                continue
            X, y = sparse_problem(n_classes, zipf)
            row, fit = measure(title, partial(jaxlr.train, X, y, l2=1, reduction="sum"), X)
            assert fit.converged
            solvers = ["newton-cg", "lbfgs"] + ["liblinear"] * (n_classes == 2)
            good = judge(fit.params, partial(objective, X=X, y=y, l2=1), 1e-8)
            yield against(
                row, {solver: partial(by_sklearn, X, y, solver) for solver in solvers}, good
            )


def _streamed(folder: Path) -> Row:
    passes = []

    def chunks() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        passes.append(None)
        for path in sorted(folder.glob("X*.npy")):
            yield np.load(path), np.load(path.with_name("y" + path.name[1:]))

    seconds, fit = timed(partial(jaxlr.train, chunks, l2=1, reduction="sum"))
    peak = resident_bytes("VmHWM") / 1e6
    note = f"{fit.status} in {len(passes)} passes; the whole process peaks at {peak:.0f} MB"
    return Row(
        "4 GB in 100 chunks on disk", seconds, note, read=timed(lambda: sum(1 for _ in chunks()))[0]
    )


def memory(setting: Setting) -> Iterator[Row]:
    if not setting.wants("4 GB"):
        return
    rng = np.random.default_rng(0)
    coef, scales = rng.normal(size=100) / 5, 10 ** rng.uniform(-1, 3, 100)
    with tempfile.TemporaryDirectory() as folder:
        for number in range(100):
            X = rng.normal(size=(50_000, 100))
            np.save(Path(folder, f"y{number:03}"), X @ coef + rng.logistic(size=len(X)) > 0)
            np.save(Path(folder, f"X{number:03}"), (X + 2) * scales)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            yield pool.apply(_streamed, [Path(folder)])
