"""Counts of what a column holds, which add up over chunks."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from jaxlr.data.files.cells import is_code, number
from jaxlr.data.files.options import Options
from jaxlr.data.files.records import Records, as_factor

_MOST_WORDS = 100_000  # Keeps the profile of an identifier small in a long stream.


class Profile(NamedTuple):
    """How many cells are numbers, and how often and where first each other text occurs."""

    numbers: int
    words: Counter[str]
    lines: dict[str, int]
    unit: str = "line"
    spelled: bool = False  # Whether the spelling of its numbers matters, as in 007.
    fractions: frozenset[tuple[float, str]] = frozenset()  # Each with its spelling.

    def merged(self, later: "Profile") -> "Profile":
        """The profile of both sets of rows."""
        if len(self.words) > _MOST_WORDS:
            return self
        fractions = self.fractions | later.fractions
        return self._replace(
            numbers=self.numbers + later.numbers,
            words=self.words + later.words,
            lines=later.lines | self.lines,
            spelled=self.spelled or later.spelled or _spelled_twice(fractions),
            fractions=fractions if len(fractions) <= _MOST_WORDS else self.fractions,
        )

    def where(self, word: str) -> str:
        """A word and its first place, for a message."""
        return f"{word!r} in {self.unit} {self.lines[word]}"


def _spelled_twice(fractions: Collection[tuple[float, str]]) -> bool:
    """1 and 1.0 are one category, but sections 1.1 and 1.10 are two."""
    return len(dict(fractions)) < len(fractions)


def take_profile(records: Records, name: str, decimal: str | None, options: Options) -> Profile:
    """Profiles one column of one chunk, looking at each distinct text once."""
    index, unit = records.frame.index, str(records.frame.index.name)
    if name not in records.texts and records.frame[name].dtype != bool:
        return Profile(int(records.frame[name].count()), Counter(), {}, unit)
    codes, values, _ = records.texts.get(name) or as_factor(records.frame[name])
    counts = np.bincount(codes + 1, minlength=len(values) + 1)[1:].tolist()
    # Codes are handed out in order of appearance, so their running maximum finds the first rows.
    newest = np.maximum.accumulate(codes[: codes.argmax() + 1])
    firsts = index[newest.searchsorted(np.arange(len(values)))].tolist()
    numbers, words, lines, spelled = 0, Counter[str](), {}, False
    fractions = set[tuple[float, str]]()
    for value, count, line in zip(values, counts, firsts, strict=True):
        if value in options.missing_values:
            continue
        found = number(value, decimal) if isinstance(value, str) else value
        if found is None:
            words[value], lines[value] = count, line
            continue
        numbers += count
        if isinstance(value, str):
            spelled = spelled or is_code(value)
            if found % 1:
                fractions.add((found, value))
    spelled = spelled or _spelled_twice(fractions)
    return Profile(numbers, words, lines, unit, spelled, frozenset(fractions))
