"""Counts of what a column holds, which add up over chunks."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxlr.readers.cells import is_code
from jaxlr.readers.columns import Column

_MAX_WORDS = 100_000  # Keeps the statistics of an identifier small in a long stream.


class ColumnStatistics(NamedTuple):
    """How many cells are numbers, and how often and where first each other text occurs."""

    numbers: int
    words: Counter[str]
    lines: dict[str, int]
    unit: str = "line"
    integral: bool = False  # Whether every cell is written as an integer.
    spelled: bool = False  # Whether the spelling of its numbers matters, as in 007.
    fractions: frozenset[tuple[float, str]] = frozenset()  # Each with its spelling.

    def merged(self, later: ColumnStatistics) -> ColumnStatistics:
        """The statistics of both sets of rows."""
        if len(self.words) > _MAX_WORDS:
            return self
        fractions = self.fractions | later.fractions
        return self._replace(
            numbers=self.numbers + later.numbers,
            words=self.words + later.words,
            lines=later.lines | self.lines,
            integral=self.integral and later.integral,
            spelled=self.spelled or later.spelled or _spelled_twice(fractions),
            fractions=fractions if len(fractions) <= _MAX_WORDS else self.fractions,
        )

    def where(self, word: str) -> str:
        """A word and its first place, for a message."""
        return f"{word!r} in {self.unit} {self.lines[word]}"


def _spelled_twice(fractions: Collection[tuple[float, str]]) -> bool:
    """1 and 1.0 are one category, but sections 1.1 and 1.10 are two."""
    return len(dict(fractions)) < len(fractions)


def column_statistics(
    column: Column, index: pd.Index, decimal: str | None, categorical: bool
) -> ColumnStatistics:
    """Of one column of one chunk. The spelling of numbers matters only to categories."""
    codes, numbers, words, lines = column.codes, len(index), Counter[str](), dict[str, int]()
    if column.words:
        found = np.array(sorted(column.words))
        counts = np.bincount(codes)[found].tolist()
        # Codes are handed out in order of appearance, so their running maximum finds first rows.
        firsts = index[np.maximum.accumulate(codes[: codes.argmax() + 1]).searchsorted(found)]
        numbers -= sum(counts)
        for code, count, line in zip(found.tolist(), counts, firsts.tolist(), strict=True):
            if word := column.words[code]:
                words[word] += count
                lines.setdefault(word, line)
    stats = ColumnStatistics(numbers, words, lines, str(index.name), column.is_integral(decimal))
    if not (categorical and numbers):
        return stats
    written = set(zip(column.numbers.tolist(), column.texts(), strict=True))
    written = {(value, text) for value, text in written if value == value}
    fractions = frozenset((value, text) for value, text in written if value % 1)
    spelled = any(is_code(text) for _, text in written) or _spelled_twice(fractions)
    return stats._replace(spelled=spelled, fractions=fractions)
