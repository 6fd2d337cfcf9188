"""Compiled programs are shared, bounded and freed, and a forked child is told why it has none."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxlr.model import compiling
from jaxlr.model.compiling import MAX_PROGRAMS, compiled


def counting(**options):
    traces = []

    @compiled(static_argnames="power", **options)
    def total(x, power=2):
        traces.append(x.shape)
        return (x**power).sum()

    return total, traces


def test_a_program_is_traced_once_for_each_shape_and_static_value():
    total, traces = counting()
    x = np.array([1.0, 2.0])
    assert [total(x), total(2 * x), total(x, 3), total(2 * x, 3)] == [5, 20, 9, 72]
    assert [total(x, power=1), total(x[:1])] == [3, 1]
    assert len(traces) == 4


def test_the_least_recently_used_programs_are_freed_and_the_users_are_not():
    (total, traces), users_traces = counting(), []
    users = jax.jit(lambda x: users_traces.append(x.shape) or x + 1)
    users(1.0)
    client, alive = jax.devices()[0].client, []
    for n in range(2, MAX_PROGRAMS + 12):
        assert (total(np.ones(n)), total(np.ones(1))) == (n, 1)
        alive.append(len(client.live_executables()))
    assert alive[-1] <= alive[MAX_PROGRAMS]
    assert traces.count((1,)) == 1
    total(np.ones(2))
    assert traces.count((2,)) == 2
    assert (users(1.0), len(users_traces)) == (2, 1)


def test_it_is_transparent_under_a_trace():
    total, _ = counting(on_one_core=True)
    x = np.array([1.0, 2.0])
    assert total(x) == jax.jit(total)(x) == jax.jit(lambda: total(x))() == 5
    assert compiled(lambda x: total(x, 3), on_one_core=True)(x) == 9
    assert jax.grad(total)(x).tolist() == [2, 4]
    assert jax.vmap(total)(x[:, None]).tolist() == [1, 4]


def test_threads_share_it():
    total, _ = counting()
    sizes = [1, 2, 3] * 20
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: total(np.ones(n)), sizes)) == sizes


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_cpu_options_go_to_the_cpu_alone(backend, monkeypatch):
    jit, seen = jax.jit, []
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setattr(jax, "jit", lambda f, **kw: seen.append(kw["compiler_options"]) or jit(f))
    compiled(lambda x: x, on_one_core=True)(1.0)
    assert seen == [compiling._ON_ONE_CORE if backend == "cpu" else None]


def test_the_users_promotion_rules_do_not_reach_inside():
    matrix, row = jnp.ones((2, 2)), jnp.arange(2)
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        assert compiled(lambda a, b: (a * b).sum())(matrix, row) == 2


FORK = """
import os, sys
{before}
if os.fork() == 0:
    from jaxlr.model.compiling import compiled
    try:
        print(compiled(lambda x: x + 1)(1), flush=True)
    except RuntimeError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.parametrize(
    ("before", "printed"),
    [
        ("import jaxlr.model.compiling; assert 'jax' not in sys.modules", "2"),
        ("import jaxlr.model.compiling, jax; jax.devices()", "spawn"),
        ("import jax; jax.devices()", "spawn"),
    ],
)
def test_a_forked_child_compiles_only_if_its_parent_had_not_started_xla(before, printed):
    command = [sys.executable, "-c", FORK.format(before=before)]
    assert printed in subprocess.run(command, capture_output=True, text=True, timeout=60).stdout
