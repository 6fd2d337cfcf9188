"""Every kind of storage gives the dense answer."""

import os
import socket
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import jaxlr
from tests import oracle
from tests.storage.table import CASES, ROWS, labels


def chunked(X, y, weight, edges=(0, 1, 1, 150, 400, 600)):
    order = np.argsort(y, kind="stable")
    parts = [order[start:stop] for start, stop in pairwise(edges)]
    return {"X": lambda: ((X[rows], y[rows], weight[rows]) for rows in parts)}


def mapped(X, folder, column_major):
    file = np.lib.format.open_memmap(folder / "X.npy", "w+", X.dtype, X.shape, column_major)
    file[:] = X
    return np.load(folder / "X.npy", mmap_mode="r")


def on_device(X):
    with jax.enable_x64(True):
        return jax.device_put(X)


STORAGES = {
    "column-major": lambda X, folder: np.asfortranarray(X),
    "strided": lambda X, folder: X.repeat(2, 1)[:, ::2],
    "DataFrame": lambda X, folder: pd.DataFrame(X),
    "JAX": lambda X, folder: on_device(X),
    "CSR": lambda X, folder: scipy.sparse.csr_array(X),
    "CSC": lambda X, folder: scipy.sparse.csc_matrix(X),
    "memmap": lambda X, folder: mapped(X, folder, False),
    "column-major memmap": lambda X, folder: mapped(X, folder, True),
    "chunks": lambda X, folder: X,
    "sparse chunks": lambda X, folder: scipy.sparse.csr_array(X),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("storage", STORAGES)
def test_the_objective_and_the_predictions_are_the_dense_ones(storage, case, tmp_path):
    (y, weight, options), X = labels(case), STORAGES[storage](ROWS, tmp_path)
    dense = jaxlr.train(ROWS, y, sample_weight=weight, **options)
    given = (
        chunked(X, y, weight) if "chunks" in storage else {"X": X, "y": y, "sample_weight": weight}
    )
    fit = jaxlr.train(**given, **options)
    assert fit.converged and fit.loss == pytest.approx(dense.loss, rel=1e-9)
    assert_allclose(jaxlr.predict_proba(fit, X), jaxlr.predict_proba(dense, ROWS), atol=1e-6)


@pytest.mark.parametrize("storage", ["CSR", "chunks"])
def test_searches_and_summaries(storage, tmp_path):
    (y, weight, _), X = labels("plain"), STORAGES[storage](ROWS, tmp_path)
    order = np.argsort(y, kind="stable")
    dense = {"X": ROWS[order], "y": y[order], "sample_weight": weight[order]}
    given = chunked(X, y, weight) if storage == "chunks" else dense | {"X": X[order]}
    ours, theirs = (
        jaxlr.train(**data, l2=[1, 0.01], standardize=True, tol=1e-16) for data in (given, dense)
    )
    assert_allclose(ours.cv.loss, theirs.cv.loss, rtol=1e-6)
    ours, theirs = (
        jaxlr.summary(jaxlr.train(**data), **data, cov="robust") for data in (given, dense)
    )
    assert_allclose(ours.table["se"], theirs.table["se"], rtol=1e-6)


@pytest.mark.parametrize("batch_size", [None, 64])
def test_an_optimizer_takes_the_same_path_on_sparse_rows(batch_size):
    X, (y, weight, _) = ROWS[:, 2:], labels("softmax")
    options = {
        "optimizer": jaxlr.sgd(0.1),
        "batch_size": batch_size,
        "epochs": 3,
        "tol": 0,
        "sample_weight": weight,
    }
    sparse, dense = (jaxlr.train(rows, y, **options) for rows in (scipy.sparse.csr_array(X), X))
    assert_allclose(sparse.params.coef, dense.params.coef, atol=1e-13)


def test_fifty_thousand_levels_equal_their_sparse_indicators():
    rng = np.random.default_rng(0)
    codes = rng.permutation(150_000) % 50_000
    y = (rng.normal(size=50_000)[codes] + rng.logistic(size=len(codes)) > 0).astype(int)
    fit = jaxlr.train(pd.DataFrame({"id": pd.Categorical(codes)}), y, l2=1, reduction="sum")
    X = scipy.sparse.csr_array((np.ones(len(y)), (np.arange(len(y)), codes)))
    assert fit.converged and abs(oracle.gradient(fit.params, X, y, 1)[0]).max() < 1e-4
    assert jaxlr.train(X, y, l2=1, reduction="sum").loss == pytest.approx(fit.loss, rel=1e-9)


def test_a_level_may_come_late():
    y = labels("plain")[0]
    frame = pd.DataFrame(ROWS).assign(group=np.where(np.arange(600) < 500, ["m", "z"] * 300, "a"))
    fit = jaxlr.train(lambda: ((frame[i : i + 100], y[i : i + 100]) for i in range(0, 600, 100)))
    assert_allclose(fit.params.coef, jaxlr.train(frame, y).params.coef, rtol=1e-6)


def test_a_source_that_changes_or_runs_dry_is_an_error():
    y, rng = labels("plain")[0], np.random.default_rng(0)
    once = iter([(ROWS, y)])
    sources = {
        "only once": lambda: once,
        "changed between passes": lambda: [(ROWS + 1e-9 * rng.random(), y)],
        "chunk 1.*row 3": lambda: [(ROWS, y), (np.where(ROWS[3, 0] == ROWS, np.nan, ROWS), y)],
        "no chunks": list,
    }
    for message, source in sources.items():
        with pytest.raises(ValueError, match=message):
            jaxlr.train(source)
    with pytest.raises(TypeError, match="function"):
        jaxlr.train(once)


def run_workers(*arguments, devices):
    flags = f"--xla_force_host_platform_device_count={devices}"
    command = [sys.executable, "-m", "tests.storage.worker"]
    options = {
        "env": os.environ | {"XLA_FLAGS": flags, "JAX_PLATFORMS": "cpu"},
        "cwd": Path(__file__).parents[2],
    }
    workers = [subprocess.Popen([*command, *each], **options) for each in arguments]
    try:
        assert [worker.wait(240) for worker in workers] == [0] * len(workers)
    finally:
        for worker in workers:
            worker.kill()


def test_rows_sharded_over_devices():
    run_workers([], devices=4)


def test_two_processes_with_unequal_rows():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    run_workers([address, "0"], [address, "1"], devices=2)


def test_every_product_asks_for_full_precision():
    def products(program):
        for equation in program.eqns:
            if equation.primitive.name == "dot_general":
                yield equation.params["precision"]
            for inner in jax.tree.leaves(list(equation.params.values())):
                yield from products(inner) if hasattr(inner, "eqns") else ()

    def everything(X, y):
        params, optimizer = jaxlr.init_params(6, 3), jaxlr.sgd(0.1)
        slope = jax.grad(lambda l2: jaxlr.solve(X, y, 3, l2=l2)[0].coef[0, 0])(0.1)
        step = jaxlr.update_step(params, (), X, y, optimizer=optimizer)
        return slope, step, jaxlr.probabilities(params, X), jaxlr.manual_hessian(params, X, y)

    found = list(products(jax.make_jaxpr(everything)(ROWS, labels("softmax")[0])))
    assert len(found) > 20 and set(found) == {(jax.lax.Precision.HIGHEST,) * 2}
