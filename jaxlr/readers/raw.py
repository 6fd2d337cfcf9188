"""What every format hands on: the names of its columns, and its cells in chunks."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import pandas as pd

from jaxlr.readers.options import Habits


class Block(NamedTuple):
    """Rows, labelled by their lines in the file. A column is a NumPy array of text (UTF-8 bytes or
    `str`), or a Series where the format declares another type."""

    index: pd.Index
    columns: list[Any]


class Raw(NamedTuple):
    """`blocks(rows)` starts a pass that reads so many rows at a time, or all of them for None."""

    names: list[str]
    blocks: Callable[[int | None], Iterator[Block]]
    habits: Habits = Habits()
    notes: Sequence[str] = ()
    header_line: int | None = None  # None where the format has no lines; 0 where no header.
    samples: Sequence[tuple[str, ...]] = ()  # Each column's first cells.
    text: Sequence[str] = ()  # Columns that the format declares to be text.
