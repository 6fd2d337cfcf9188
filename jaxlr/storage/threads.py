"""Runs the pieces of a pass on all cores. XLA keeps a loop over small blocks on one."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial, reduce
from typing import Any, TypeVar

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

N_THREADS = (
    len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
)
_blas_limited = threading.Lock()


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool a process: a forked child inherits no threads."""
    return ThreadPoolExecutor(N_THREADS, "jaxlr")


def in_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`map`, in order. Ctrl-C cancels the items that have not started."""
    if len(items) == 1:
        return map(function, items)

    def in_float64(item: Item) -> Result:
        with jax.enable_x64(True):  # The scope belongs to a thread.
            return function(item)

    return _pool(os.getpid()).map(in_float64, items)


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
