"""What a GPU needs, shown without one; and what NumPy's tables spare."""

import multiprocessing
from unittest import mock

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import jaxlr
from jaxlr.model import blas
from jaxlr.model.objective import Batch
from jaxlr.model.products import Dense
from jaxlr.solver.curvature import FullHessian
from jaxlr.solver.problem import Penalty, Problem
from jaxlr.storage import devices
from jaxlr.storage.memory import HostTable
from tests import oracle
from tests.oracle import draw


def test_x_is_uploaded_once():
    X, y = draw(30_000, 20, 2)
    with mock.patch.object(jax, "device_put", wraps=jax.device_put) as uploads:
        assert jaxlr.train(X, y, jit=True).converged
    leaves = jax.tree.leaves([call.args[0] for call in uploads.call_args_list])
    matrices = [leaf for leaf in leaves if isinstance(leaf, np.ndarray) and leaf.ndim == 2]
    assert sum(matrix.nbytes for matrix in matrices) == X.nbytes


def test_a_sample_on_a_device_has_no_padding():
    X, y = draw(10_000, 5, 2)
    table = devices.on_device(HostTable(Batch(Dense(X), y, None), 2), cpu_too=True)
    assert table.sample(0.01).whole().X.shape == (100, 5)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(("d", "n_classes"), [(20, 200), (150, 30), (2000, 2)])
def test_a_hessian_pass_over_ten_million_rows_plans_under_two_gigabytes(d, n_classes):
    X, y = draw(300, d, n_classes)
    table = devices.on_device(HostTable(Batch(Dense(X), y, None), n_classes), cpu_too=True)
    penalty = Penalty(np.zeros(d + 1), None, np.ones(d + 1, bool))
    problem, lower, planned = Problem(table, penalty, np.bincount(y)), devices.shard_total.lower, []

    def plan(function, block, args, shard, scaling):
        large = jax.tree.map(lambda v: jax.ShapeDtypeStruct((10**7, *v.shape[1:]), v.dtype), shard)
        program = lower(function, block, args, large, scaling).compile()
        planned.append(program.memory_analysis().temp_size_in_bytes)
        raise InterruptedError

    table.__dict__["_on_cpu"] = False
    with mock.patch.object(devices, "shard_total", plan), pytest.raises(InterruptedError):
        FullHessian.measure(problem, problem.origin())
    assert planned[0] < 2**31


def test_sparse_softmax_never_leaves_the_host():
    X, y = draw(3000, 30, 5)
    with jax.transfer_guard("disallow_explicit"), oracle.compilations() as programs:
        assert jaxlr.train(scipy.sparse.csr_array(X * (X > 1)), y, l2=0.01, jit=True).converged
    assert not programs


@pytest.mark.parametrize("form", [np.asfortranarray, pd.DataFrame])
def test_columns_are_read_where_they_lie(form):
    X, y = draw(40_000, 30, 2)
    with mock.patch.object(blas, "transposed_times", wraps=blas.transposed_times) as products:
        jaxlr.train(given := form(X), y)
    large = [call.args[0] for call in products.call_args_list if len(call.args[0]) >= 10_000]
    assert large and all(np.may_share_memory(block, np.asarray(given)) for block in large)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("n", "d", "m"), [(5000, 7, 3), (1031, 40, 5), (3, 2, 4), (2000, 0, 3)])
def test_tiled_products_equal_plain_ones(n, d, m, order):
    rng = np.random.default_rng(0)
    X, coef, rows = (
        np.array(rng.normal(size=(n, d)), order=order),
        rng.normal(size=(d, m)),
        rng.normal(size=(m, n)),
    )
    assert_allclose(blas.times(X, coef), (X @ coef).T, atol=1e-12)
    assert_allclose(blas.transposed_times(X, rows), X.T @ rows.T, atol=1e-10)
    for weights in rows, abs(rows):
        assert_allclose(
            blas.grams(X, weights), np.einsum("mn,ni,nj->mij", weights, X, X), atol=1e-10
        )


def fit_in_child(results):
    X, y = draw(60_000, 10, 2)
    results.put(jaxlr.train(X, y).loss)
    try:
        jaxlr.train(X, y, jit=True)
    except RuntimeError as error:
        results.put(str(error))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_fit_and_is_told_when_it_would_need_xla():
    expected, context = jaxlr.train(*draw(60_000, 10, 2)).loss, multiprocessing.get_context("fork")
    jaxlr.sigmoid(np.zeros(1))
    child = context.Process(target=fit_in_child, args=(results := context.Queue(),), daemon=True)
    child.start()
    assert results.get(timeout=60) == expected and "spawn" in results.get(timeout=60)
    child.join()
