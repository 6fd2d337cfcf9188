"""What the plots share: colours, legends, and users' text shown as it is."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis

from jaxlr.errors import printable

# Okabe and Ito's colours for colour-blind readers, less the yellow that white paper swallows.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000")
GUIDE: dict[str, Any] = {"color": "0.5", "linestyle": "--", "linewidth": 1, "zorder": 1}
_DASHES = ("-", "--", ":", "-.")
_MARKERS = "os^DvPX<>*h"


def canvas(ax: Axes | None, width: float = 6.4, height: float = 4.8) -> Axes:
    """The given Axes, or those of a new figure."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def colour(k: int) -> str:
    """Series k's colour. Colours repeat, so a dash or a marker goes with each."""
    return COLOURS[k % len(COLOURS)]


def dash(k: int) -> str:
    """Series k's line style."""
    return _DASHES[k // len(COLOURS) % len(_DASHES)]


def marker(k: int) -> str:
    """Series k's marker."""
    return _MARKERS[k % len(_MARKERS)]


def short(value: object, most: int = 32) -> str:
    """A name that fits. Both ends stay, since long names often differ only at one."""
    text = printable(value)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def describe(ax: Axes, title: str, x: str, y: str) -> Axes:
    """Titles and labels, in which a dollar sign is only that."""
    ax.set_title(title, parse_math=False)
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
    return ax


def name_ticks(axis: Axis, names: Iterable[object], most: int = 60) -> None:
    """Names at 0, 1, 2, ..., slanted where they would collide and thinned beyond `most`."""
    labels = list(map(short, names))
    step = math.ceil(len(labels) / most) or 1
    longest, count = max(map(len, labels), default=0), len(labels[::step])
    crowded = axis is axis.axes.xaxis and longest > 2 and longest * count > 52
    slant: Any = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    size = "small" if count > 12 else "medium"
    axis.set_ticks(
        range(0, len(labels), step), labels[::step], parse_math=False, fontsize=size, **slant
    )


def legend(ax: Axes, handles: Sequence[Any], labels: Sequence[str], beside: bool = False) -> None:
    """A legend inside the plot, or beside it where it is long."""
    place: dict[str, Any] = {"loc": "best"}
    if beside or len(labels) > 6:
        place = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "frameon": False}
    box = ax.legend(handles, labels, fontsize="small", ncols=math.ceil(len(labels) / 16), **place)
    for text in box.get_texts():
        text.set_parse_math(False)


def legend_width(labels: Sequence[str]) -> float:
    """The inches that a legend beside the plot takes."""
    return math.ceil(len(labels) / 16) * (0.6 + 0.07 * max(map(len, labels), default=0))
