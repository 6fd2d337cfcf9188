"""The census of all processes, which they exchange as JSON."""

from collections.abc import Callable
from functools import reduce
from typing import Any

from jaxlr.data.census import Census, Tally
from jaxlr.data.features import Layout
from jaxlr.errors import Fault, Remedy
from jaxlr.fitting.tagged import decode, encode
from jaxlr.storage.distributed import gather


def pooled_census(count: Callable[[], Census]) -> Census:
    """Merges each process's count. An error in one is raised in all, so none is left waiting."""
    try:
        mine = encode(count())
    except (TypeError, ValueError) as error:
        mine = str(error)
    parts = gather(mine)
    if errors := [f"in process {i}: {p}" for i, p in enumerate(parts) if isinstance(p, str)]:
        raise ValueError("\n".join(errors))
    return reduce(Census.merged, map(_decoded, parts))


def _decoded(node: Any) -> Census:
    """A census travels as nested tuples, since its records are no part of the model format."""
    census = Census(*decode(node))
    faults = (Fault(*fault) for fault in census.problems)
    return census._replace(
        layout=Layout(*census.layout),
        levels={name: Tally(*tally) for name, tally in census.levels.items()},
        labels=Tally(*census.labels),
        problems=tuple(f._replace(remedies=tuple(Remedy(*r) for r in f.remedies)) for f in faults),
    )
