"""Runs the pieces of a pass on all cores. XLA keeps a loop over small blocks on one."""

import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial, reduce
from itertools import chain, pairwise
from typing import Any, TypeVar

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

N_THREADS = (
    len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
)
# Compiler options for loops over small blocks. XLA would split each step among threads, which costs
# more than it saves, and would leave half of a 512-bit register idle.
ON_ONE_CORE = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_prefer_vector_width": 512,
}
_LONGEST_RUN = 16  # Items that a thread takes at once, and finishes even after Ctrl-C.
_blas_limited = threading.Lock()


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool a process: a forked child inherits no threads."""
    return ThreadPoolExecutor(N_THREADS, "jaxlr")


def in_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`map`, in order. Ctrl-C cancels the items that have not started."""

    def in_float64(item: Item) -> Result:
        with jax.enable_x64(True):  # The scope belongs to a thread.
            return function(item)

    if len(items) > N_THREADS or not items:
        return _pool(os.getpid()).map(in_float64, items)
    others = _pool(os.getpid()).map(in_float64, items[1:])
    return chain([function(items[0])], others)


def total_in_threads(start: Callable[[Item], Any], items: Sequence[Item]) -> Any:
    """The sum of what `start` sets JAX computing. A thread starts its next item before it waits."""

    def of_run(run: Sequence[Item]) -> Any:
        return add_up(to_host(result) for result, _ in pairwise(chain(map(start, run), [None])))

    count = min(len(items), N_THREADS * math.ceil(len(items) / N_THREADS / _LONGEST_RUN))
    return add_up(in_threads(of_run, [items[first::count] for first in range(count)]))


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401 (its BLAS must be loaded to be found)

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Between calls, BLAS's idle threads spin on the cores that the next pass needs."""
    if not _blas_limited.acquire(blocking=False):  # Another fit holds the limit, and will lift it.
        yield
        return
    try:
        with _blas().limit(limits=1):
            yield
    finally:
        _blas_limited.release()


def to_host(tree: Any) -> Any:
    """Waits for JAX's results, as NumPy arrays."""
    return jax.tree.map(np.asarray, tree)


def add_up(trees: Iterable[Any]) -> Any:
    """The sum of pytrees, in order, so that it does not depend on which thread finished first."""
    return reduce(partial(jax.tree.map, np.add), trees)
