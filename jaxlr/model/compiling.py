"""`jax.jit` for a process that lives long or forks. Importing this module does not import JAX.

JAX keeps every program of a jitted function for as long as the function lives. Each program holds
memory maps, and a process that runs out of those dies. So each set of argument shapes gets a jitted
function of its own, and dropping that function frees its program and nothing else.
"""

import inspect
import os
import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, lru_cache, partial, wraps
from importlib.util import find_spec
from typing import Any

from jaxlr.model.products import Coded, Dense
from jaxlr.model.sparse import Triplets

MAX_PROGRAMS = 48
# For loops over small blocks. XLA would split each step among threads, which costs more than it
# saves, and would leave half of a 512-bit register idle.
_ON_ONE_CORE = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_prefer_vector_width": 512,
}


def compiled(
    function: Callable[..., Any] | None = None,
    *,
    static_argnames: str | tuple[str, ...] = (),
    on_one_core: bool = False,
) -> Any:
    """`jax.jit`, keeping only the package's `MAX_PROGRAMS` most recently used programs.

    `on_one_core` keeps a CPU program on the thread that runs it. The function is traced under JAX's
    default promotion rules, whichever the user has set. The result's `lower` is that of `jax.jit`.
    """
    if function is None:
        return partial(compiled, static_argnames=static_argnames, on_one_core=on_one_core)
    names = (static_argnames,) if isinstance(static_argnames, str) else static_argnames
    places = {name: place for place, name in enumerate(inspect.signature(function).parameters)}
    static = tuple((name, places[name]) for name in names)

    def jitted_for(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        import jax

        require_xla()
        if _tracing.active:  # It becomes part of the outer program, and is freed with that.
            return _jit(function, names, False)
        dynamic, keywords, constants = list(args), dict(kwargs), []
        for name, place in static:
            constants.append(args[place] if place < len(args) else keywords.pop(name, None))
            dynamic[place : place + 1] = [None]
        leaves, structure = jax.tree_util.tree_flatten((dynamic, keywords))
        types = [(getattr(v, "shape", ()), getattr(v, "dtype", None)) for v in leaves]
        # JAX takes compiler options for the outermost program only.
        one_core = on_one_core and not under_a_trace() and _on_cpu(leaves)
        return _cached_jit(function, names, one_core, (structure, *constants, *types))

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return jitted_for(args, kwargs)(*args, **kwargs)

    def lower(*args: Any, **kwargs: Any) -> Any:
        return jitted_for(args, kwargs).lower(*args, **kwargs)

    call.lower = lower  # type: ignore[attr-defined]
    return call


@contextmanager
def default_promotion() -> Iterator[None]:
    """JAX's default rules for broadcasting and mixing dtypes, which jaxlr and optax rely on."""
    import jax

    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


class _Tracing(threading.local):
    active = False  # Whether this thread is inside a `compiled` function.


_tracing = _Tracing()


def _jit(function: Callable[..., Any], static_argnames: tuple[str, ...], one_core: bool) -> Any:
    import jax

    @wraps(function)
    def traced(*args: Any, **kwargs: Any) -> Any:
        outer, _tracing.active = _tracing.active, True
        try:
            with default_promotion():
                return function(*args, **kwargs)
        finally:
            _tracing.active = outer

    options = _ON_ONE_CORE if one_core else None
    return jax.jit(traced, static_argnames=static_argnames, compiler_options=options)


@lru_cache(maxsize=MAX_PROGRAMS)
def _cached_jit(
    function: Callable[..., Any], static_argnames: tuple[str, ...], one_core: bool, key: Hashable
) -> Any:
    return _jit(function, static_argnames, one_core)


def under_a_trace() -> bool:
    """Whether the caller is inside `jit`, `vmap`, `grad` or the like."""
    import jax.extend.core

    state = jax.extend.core.get_opaque_trace_state()
    with jax.core.eval_context():
        return state != jax.extend.core.get_opaque_trace_state()


def _on_cpu(arguments: list[Any]) -> bool:
    """Whether a program with these arguments runs on the CPU back end."""
    import jax

    default = jax.default_device.value or jax.default_backend()
    if getattr(default, "platform", default) == jax.default_backend() == "cpu":
        return True
    placed = (v for v in arguments if isinstance(v, jax.Array) and v.committed)
    device = next((device for v in placed for device in v.devices()), default)
    return getattr(device, "platform", device) == "cpu"


def require_xla() -> None:
    """Readies JAX, or refuses in a forked child, where XLA would wait for its lost threads."""
    if _forked_from_xla:
        raise RuntimeError(
            "this needs JAX's compiler, which cannot run in a process forked from one that had "
            "used JAX; start workers with spawn, as in multiprocessing.get_context('spawn')"
        )
    _register_matrices()


@cache
def _register_matrices() -> None:
    """Makes them pytrees here, so that their own modules need no JAX."""
    import jax

    for matrix in (Dense, Coded, Triplets):
        jax.tree_util.register_dataclass(matrix)


def without_mesh() -> AbstractContextManager[Any]:
    """Leaves any mesh that the caller has set, since jaxlr places its own arrays."""
    jax = sys.modules.get("jax")
    is_set = jax is not None and not jax.sharding.get_abstract_mesh().empty and not under_a_trace()
    return jax.set_mesh(None) if jax and is_set else nullcontext()


def may_have_accelerator() -> bool:
    """Whether a back end other than the CPU's is installed and usable, without starting XLA."""
    return not _forked_from_xla and any(map(find_spec, ("jax_plugins", "libtpu")))


def _xla_started() -> bool:
    """JAX's public functions cannot tell this without starting it."""
    return bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None))


def _has_only_python_threads() -> bool:
    tasks = "/proc/self/task"
    return os.path.isdir(tasks) and len(os.listdir(tasks)) <= threading.active_count()


def _note_fork() -> None:
    global _forked_from_xla
    _forked_from_xla = _xla_started()


# The fork may have come before this import. XLA has then started, and yet has no threads.
_forked_from_xla = _xla_started() and _has_only_python_threads()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
