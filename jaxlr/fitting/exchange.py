"""The statistics of all processes, which they exchange as JSON."""

from collections.abc import Callable
from functools import reduce
from typing import Any

from jaxlr.data.features import Layout
from jaxlr.data.statistics import TableStatistics, Tally
from jaxlr.errors import Fault, Remedy
from jaxlr.fitting.tagged import decode, encode
from jaxlr.storage.distributed import gather


def pooled_statistics(count: Callable[[], TableStatistics]) -> TableStatistics:
    """Merges each process's count. An error in one is raised in all, so none is left waiting."""
    try:
        mine = encode(count())
    except (TypeError, ValueError) as error:
        mine = str(error)
    parts = gather(mine)
    if errors := [f"in process {i}: {p}" for i, p in enumerate(parts) if isinstance(p, str)]:
        raise ValueError("\n".join(errors))
    return reduce(TableStatistics.merged, map(_decoded, parts))


def _decoded(node: Any) -> TableStatistics:
    """They travel as nested tuples, since their records are no part of the model format."""
    stats = TableStatistics(*decode(node))
    faults = (Fault(*fault) for fault in stats.problems)
    return stats._replace(
        layout=Layout(*stats.layout),
        levels={name: Tally(*tally) for name, tally in stats.levels.items()},
        labels=Tally(*stats.labels),
        problems=tuple(f._replace(remedies=tuple(Remedy(*r) for r in f.remedies)) for f in faults),
    )
