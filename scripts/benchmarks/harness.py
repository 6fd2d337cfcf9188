"""Timing, memory, and the search for each peer's best setting."""

import ctypes
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import jax
import numpy as np
import scipy.sparse
from threadpoolctl import threadpool_limits

HEADER = (
    "| Work | First call | Peer's | Ratio | Warm | Fastest peer | Ratio "
    "| Extra memory | One read of X |\n"
    "|---|--:|--:|--:|--:|---|--:|--:|--:|"
)
TOLERANCES = [10 ** (-k / 2) for k in range(2, 23)]
LONGEST_SECONDS = 15
_TURNS = 3
_LABEL_BACKGROUND = {"color": "white", "pad": 0}
_PEER_IMPORTS = {"glum": "glum", "skglm": "skglm", "statsmodels": "statsmodels.api"}


class Setting(NamedTuple):
    """What the command line asked for."""

    data: Path | None
    only: str
    seed: int = 0

    def wants(self, name: str) -> bool:
        return bool(re.search(self.only, name))


class Row(NamedTuple):
    """One comparison. Times are in seconds."""

    name: str
    seconds: float
    peer: str = ""
    peer_seconds: float | None = None
    first_call: float | None = None
    extra_bytes: float | None = None
    read: float | None = None
    run: Callable[[], Any] | None = None
    peer_first_call: float | None = None
    in_new_process: bool = False  # Whether first calls are timed there.
    jit: bool = False  # Whether the warm time is that of `jit=True`.

    def __str__(self) -> str:
        first = duration(self.first_call), duration(self.peer_first_call), _ratio(self.first_ratio)
        peer = f"{duration(self.peer_seconds)} {self.peer}".strip()
        warm = duration(self.seconds) + " (jit)" * self.jit, peer, _ratio(self.ratio)
        memory = "" if self.extra_bytes is None else f"{self.extra_bytes / 1e6:.0f} MB"
        return f"| {' | '.join([self.name, *first, *warm, memory, duration(self.read)])} |"

    @property
    def ratio(self) -> float:
        return (self.peer_seconds or np.nan) / self.seconds

    @property
    def first_ratio(self) -> float:
        return (self.peer_first_call or np.nan) / (self.first_call or np.nan)


def _ratio(ratio: float) -> str:
    return "" if np.isnan(ratio) else f"{ratio:.2f}"


def geometric_means(rows: list[Row]) -> str:
    """Of the rows that have a peer."""
    first, warm = (
        np.log([getattr(row, name) for row in rows]) for name in ("first_ratio", "ratio")
    )
    return "Geometric means: first call {:.2f}, warm {:.2f}".format(
        *np.exp([np.nanmean(first), np.nanmean(warm)])
    )


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    unit, size = (
        ("s", 1) if seconds >= 0.9995 else ("ms", 1e-3) if seconds >= 0.9995e-3 else ("µs", 1e-6)
    )
    return f"{seconds / size:.3g} {unit}"


def timed(run: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = jax.block_until_ready(run())
    return time.perf_counter() - start, result


def median_time(run: Callable[[], Any], seconds: float = 0.5, fewest: int = 3) -> float:
    """Of as many runs as fill the seconds, and of the `fewest` unless they are very long."""
    time.sleep(0.1)  # Lets the last library's threads stop spinning.
    times: list[float] = []
    while len(times) < 500 and sum(times) < (4 if len(times) < fewest else seconds):
        times.append(timed(run)[0])
    return statistics.median(times)


def resident_bytes(field: str) -> int:
    """VmRSS or VmHWM, the present or the peak resident memory. Linux only."""
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def extra_memory(run: Callable[[], Any]) -> int | None:
    """The rise in resident memory, after the allocator has given back what it had kept."""
    if not Path("/proc/self/clear_refs").exists():
        return None
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = resident_bytes("VmRSS")
    run()
    return max(0, resident_bytes("VmHWM") - before)


FIRST_CALL = """
import importlib, pickle, sys, time, threadpoolctl
run = pickle.load(open(sys.argv[1], "rb"))
for name in sys.argv[3:]:
    importlib.import_module(name)
threadpoolctl.threadpool_limits(int(sys.argv[2]) or None)
time.sleep(0.1)
start = time.perf_counter()
result = run()
if "jax" in sys.modules:
    sys.modules["jax"].block_until_ready(result)
print(time.perf_counter() - start)
"""


def first_call(run: Callable[[], Any], imports: Iterable[str] = (), threads: int = 0) -> float:
    """In a new process that has loaded its data and its imports. A short one is tried thrice."""
    with tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder, "run")).open("wb") as stream:
            cloudpickle.dump(run, stream)
        command = [sys.executable, "-W", "ignore", "-c", FIRST_CALL, path, str(threads), *imports]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        times = [float(subprocess.check_output(command, env=environment))]
        while len(times) < 3 and times[0] < 0.05:
            times.append(float(subprocess.check_output(command, env=environment)))
    return statistics.median(times)


def measure(
    name: str, run: Callable[[], Any], X: Any = None, imports: Iterable[str] | None = None
) -> tuple[Row, Any]:
    """jaxlr's side of a row, and its result.

    With a list of `imports`, the first call is a new process's. Otherwise it only compiles anew.
    """
    jax.clear_caches()
    first, result = timed(run)
    if imports is not None:
        first = first_call(run, imports)
    row = Row(name, median_time(run), first_call=first, extra_bytes=extra_memory(run), run=run)
    row = row._replace(in_new_process=imports is not None)
    if X is None:
        return row, result
    values = (X.data if scipy.sparse.issparse(X) else np.asarray(X)).ravel("K")
    return row._replace(read=median_time(lambda: values @ values)), result


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    def stop(*_: Any) -> None:
        raise TimeoutError

    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def loosest(
    peer: Callable[[float], Any], good: Callable[[Any], bool], limit: float
) -> float | None:
    """The loosest tolerance at which a peer is accurate enough within the time limit."""
    low, high, found, timeouts = 0, len(TOLERANCES), None, 0
    while low < high and timeouts < 2:
        middle = (low + high) // 2
        try:
            with time_limit(limit):
                seconds, result = timed(partial(peer, TOLERANCES[middle]))
        except TimeoutError:
            high, timeouts = middle, timeouts + 1
            continue
        if good(result):
            high, found = middle, TOLERANCES[middle]
        elif seconds > 0.8 * limit:  # Anything tighter would run out of time.
            break
        else:
            low = middle + 1
    return found


class Peer(NamedTuple):
    """A peer at one setting, and a first timing of it."""

    name: str
    run: Callable[[], Any]
    threads: int
    seconds: float


def _faster(best: Peer | None, name: str, run: Callable[[], Any]) -> Peer | None:
    for threads in (1, 2):
        with threadpool_limits(threads):
            seconds = timed(run)[0]
            if seconds < min(1, 2 * best.seconds if best else 1):
                seconds = median_time(run, 0.2)
        if best is None or seconds < best.seconds:
            best = Peer(name, run, threads, seconds)
    return best


def _in_turns(row: Row, peer: Peer | None) -> Row:
    """Times both sides again, by turns, so that a slow spell of the machine hits them alike."""
    assert peer
    if row.in_new_process:
        imports = [
            module for name, module in _PEER_IMPORTS.items() if name in peer.name.split(", ")
        ]
        row = row._replace(peer_first_call=first_call(peer.run, imports, peer.threads))
    assert row.run
    if peer.seconds > 2:
        return row._replace(peer=peer.name, peer_seconds=peer.seconds)
    ours, theirs = [], []
    for _ in range(_TURNS):
        ours.append(median_time(row.run, 0.2, fewest=1))
        with threadpool_limits(peer.threads):
            theirs.append(median_time(peer.run, 0.2, fewest=1))
    return row._replace(
        seconds=statistics.median(ours), peer=peer.name, peer_seconds=statistics.median(theirs)
    )


def against(row: Row, peers: dict[str, Callable[[float], Any]], good: Callable[[Any], bool]) -> Row:
    """Adds the fastest peer: each at its loosest sufficient tolerance, on 1 thread and on 2."""
    longest, best = min(LONGEST_SECONDS, 1 + 100 * row.seconds), None
    for name, peer in peers.items():
        # A second thread cannot save a peer that takes twice the best time on one.
        with threadpool_limits(1):
            tol = loosest(peer, good, min(longest, 0.05 + 2 * best.seconds if best else longest))
        if tol:
            best = _faster(best, name, partial(peer, tol))
    if best is None:
        return row._replace(peer=f"none gets there in {duration(longest)}")
    return _in_turns(row, best)


def versus(row: Row, name: str, run: Callable[[], Any]) -> Row:
    """Adds a peer that has no tolerance to choose."""
    return _in_turns(row, _faster(None, name, run))


def draw_chart(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    rows = [row for row in reversed(rows) if row.peer_first_call]
    figure = Figure(figsize=(7.5, 1 + 0.4 * len(rows)), layout="constrained")
    ax, places = figure.subplots(), np.arange(len(rows))
    series = (
        ("first fit in a new process", "first_ratio", "#0072B2"),
        ("warm fit", "ratio", "#BBBBBB"),
    )
    for shift, (label, name, colour) in zip((0.2, -0.2), series, strict=True):
        ratios = [getattr(row, name) for row in rows]
        bars = ax.barh(places + shift, ratios, 0.4, color=colour, label=label)
        ax.bar_label(bars, fmt="%.1f×", padding=3, fontsize=8, bbox=_LABEL_BACKGROUND)
    ax.set_yticks(places, [row.name for row in rows])
    ax.legend(frameon=False)
    ax.axvline(1, color="black", linewidth=1)
    ax.set_xlabel("Fastest peer's time ÷ jaxlr's, at equal accuracy")
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
