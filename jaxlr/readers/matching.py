"""The order of levels, and the matching of names, levels and labels."""

import enum
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

UNKNOWN = -2  # The position of a value that matches nothing.


def in_order(values: Iterable[Any]) -> list[Any]:
    """Sorted; by type and then by text where the values cannot be compared."""
    values = list(values)
    try:
        return sorted(values)
    except TypeError:
        return sorted(values, key=lambda value: (type(value).__name__, str(value)))


def _loosely(value: Any) -> str:
    whole = isinstance(value, float) and value.is_integer() and not isinstance(value, enum.Enum)
    return unicodedata.normalize("NFC", str(int(value) if whole else value)).strip().casefold()


def match(wanted: Sequence[Any], known: Sequence[Any]) -> list[int]:
    """Where each of `wanted` is in `known`, or UNKNOWN.

    An exact match comes first, then one that ignores case and surrounding space, if it is unique.

    >>> match(["b", " A", "C", "z"], ["a", "b", "B", "c", "c "])
    [1, 0, -2, -2]
    """
    exact = {value: position for position, value in enumerate(known)}
    positions = [exact.get(value, UNKNOWN) for value in wanted]
    if UNKNOWN not in positions:
        return positions
    loose = defaultdict(list)
    for position, value in enumerate(known):
        if value is not None:
            loose[_loosely(value)].append(position)
    for i, value in enumerate(wanted):
        if positions[i] == UNKNOWN and len(candidates := loose[_loosely(value)]) == 1:
            positions[i] = candidates[0]
    return positions


def folded(text: str) -> str:
    """What is left of a level without its case, the width of its letters and any final point."""
    return unicodedata.normalize("NFKC", text).casefold().rstrip(".")


def respellings(wanted: Iterable[Any], known: Iterable[Any]) -> dict[str, str]:
    """From each wanted text to the one known text that folds as it does.

    >>> respellings([">50K.", "other"], ["<=50K", ">50K"])
    {'>50K.': '>50K'}
    """
    groups = defaultdict(list)
    for value in known:
        if isinstance(value, str):
            groups[folded(value)].append(value)
    found = {text: groups[folded(text)] for text in wanted if isinstance(text, str)}
    return {text: group[0] for text, group in found.items() if len(group) == 1}
