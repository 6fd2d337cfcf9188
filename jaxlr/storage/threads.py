"""Runs the blocks of a pass on all cores. NumPy and BLAS release the GIL while they work."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache, partial, reduce
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from jaxlr.model.namespace import tree_map

N_THREADS = (
    len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
)
_blas_limited = threading.Lock()


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool a process: a forked child inherits no threads."""
    return ThreadPoolExecutor(N_THREADS, "jaxlr")


def in_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    """`map`, with the first item on this thread. The others run under its NumPy error state."""
    others = [_pool(os.getpid()).submit(copy_context().run, function, item) for item in items[1:]]
    return [function(items[0]), *(other.result() for other in others)]


@cache
def blas_libraries() -> ThreadpoolController:
    """NumPy's BLAS and SciPy's."""
    import scipy.linalg  # noqa: F401 (its BLAS must be loaded to be found)

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Between calls, BLAS's idle threads spin on the cores that the next pass needs."""
    if not _blas_limited.acquire(blocking=False):  # Another fit holds the limit, and will lift it.
        yield
        return
    try:
        with blas_libraries().limit(limits=1):
            yield
    finally:
        _blas_limited.release()


def add_up(trees: Iterable[Any]) -> Any:
    """The sum of nested tuples, in order, so that it does not depend on which thread was first."""
    return reduce(partial(tree_map, np.add), trees)
