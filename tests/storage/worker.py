"""Runs in processes of its own, because JAX fixes its devices when it starts."""

import sys
from unittest import mock

import jax
import numpy as np
import pandas as pd
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import jaxlr
from jaxlr.storage import devices
from tests import oracle
from tests.storage.table import ROWS, labels


def sharded(values, kind=AxisType.Explicit):
    layout = NamedSharding(jax.make_mesh((4,), ("rows",), (kind,)), PartitionSpec("rows"))
    with jax.enable_x64(True):
        return jax.make_array_from_callback(values.shape, layout, values.__getitem__)


def on_devices():
    X = sharded(ROWS)
    for case in ("plain", "softmax"):
        y, weight, options = labels(case)
        fit = jaxlr.train(X, sharded(y), sample_weight=weight, **options)
        assert fit.loss == pytest.approx(
            jaxlr.train(ROWS, y, sample_weight=weight, **options).loss, rel=1e-9
        )
    np.testing.assert_allclose(
        jaxlr.predict_proba(fit, X), jaxlr.predict_proba(fit, ROWS), atol=1e-9
    )
    options = {
        "optimizer": jaxlr.sgd(0.1),
        "standardize": True,
        "batch_size": 64,
        "epochs": 2,
        "tol": 0,
    }
    assert jaxlr.train(X, y, **options).loss == pytest.approx(jaxlr.train(ROWS, y, **options).loss)

    with (
        mock.patch.object(devices, "all_reduce", wraps=devices.all_reduce) as reduces,
        mock.patch.object(devices, "shard_total", wraps=devices.shard_total) as reads,
    ):
        jaxlr.train(sharded(ROWS, AxisType.Auto), y, l2=0.1)
    assert reads.call_count == 4 * reduces.call_count > 0
    with pytest.raises(ValueError, match=r"shard from row 450.*'x0'.*row 2"):
        jaxlr.train(sharded(np.where(ROWS[452, 0] == ROWS, np.nan, ROWS)), y)


def in_process(address, number):
    jax.distributed.initialize(address, 2, number, coordinator_bind_address=address)
    y, weight, _ = labels("softmax")
    mine = np.split(np.argsort(y), [100])[number]  # The first process sees only one class.
    best, options = oracle.optimum(ROWS, y, 1.0, weight), {"l2": 1, "reduction": "sum"}
    own = {"X": ROWS[mine], "y": y[mine], "sample_weight": weight[mine]}
    whole = {"X": sharded(ROWS), "y": sharded(y), "sample_weight": sharded(weight)}
    for given in (own, whole, {"X": lambda: [tuple(own.values())]}):
        assert jaxlr.train(**given, **options).loss == pytest.approx(best, rel=1e-9)

    fit = jaxlr.train(pd.DataFrame(ROWS[mine]).assign(site=f"site {number}"), y[mine], **options)
    sites = np.eye(2)[(np.argsort(np.argsort(y)) >= 100) * 1]
    assert fit.loss == pytest.approx(oracle.optimum(np.c_[ROWS, sites], y, 1.0), rel=1e-9)
    with pytest.raises(ValueError, match="in process 1"):
        jaxlr.train(ROWS[mine], y[mine][number:])

    days = np.datetime64("2020-01-01") + y[mine]
    with mock.patch("pickle.loads", side_effect=AssertionError("a peer's bytes were unpickled")):
        fit = jaxlr.train(ROWS[mine], days, sample_weight=np.full(len(mine), 1 + number / 2), l2=1)
    assert list(fit.classes) == list(np.datetime64("2020-01-01") + np.unique(y))
    assert fit.settings.weight_kind == "sampling"  # Though the first process has whole weights.
    with pytest.raises(jaxlr.DataError, match=r'x0.*missing="drop"'):
        jaxlr.train(np.where(ROWS[mine[-1], 0] == ROWS[mine], np.nan, ROWS[mine]), y[mine])
    with pytest.raises(ValueError, match=r"in process 1.*cannot hold"):
        jaxlr.train(ROWS[:2], np.array([frozenset([0]) if number else "a", "b"], object))


if __name__ == "__main__":
    in_process(sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else on_devices()
