"""What the first rows say about a table: where its header is, and how it writes numbers."""

from collections.abc import Iterator
from itertools import takewhile, zip_longest
from typing import NamedTuple

from jaxlr.data.files.cells import (
    UNCLEAR,
    is_code,
    is_entry,
    is_marker,
    is_number,
    mostly_numbers,
    proves,
    truth,
)
from jaxlr.data.files.options import Options, refusal
from jaxlr.errors import listing


class Row(NamedTuple):
    """Tidy cells, and the line on which they end."""

    line: int
    cells: list[str]


class Head(NamedTuple):
    """`samples` holds each column's first cells."""

    header_line: int  # 0 where there is none.
    names: list[str]
    samples: list[tuple[str, ...]]
    decimal: str | None

    def markers(self) -> dict[int, set[str]]:
        """For each column of numbers, the markers of missing values that it holds."""
        markers = set(filter(is_marker, set().union(*self.samples)))
        found = {j: markers.intersection(cells) for j, cells in enumerate(self.samples)}
        return {j: seen for j, seen in found.items() if seen and mostly_numbers(self.samples[j])}

    def padding(self) -> list[int]:
        """The columns with neither a name nor a value, which stray separators leave."""
        return [j for j, name in enumerate(self.names) if not name and not any(self.samples[j])]

    def respelled(self) -> list[int]:
        """The columns whose spelling the parser would change, with cells such as 007 or TRUE."""
        odd = {c for c in set().union(*self.samples) if is_code(c) or truth(c) is not None}
        return [j for j, cells in enumerate(self.samples) if odd.intersection(cells)]


def read_head(rows: list[Row], options: Options, continental: bool) -> Head:
    """Reads the first rows that are not empty. In a `continental` file, such as one with
    semicolons, 1.250 is as likely to be a thousand and more."""
    if options.header is None:
        header = _find_header(rows)
    else:
        header = next((row for row in rows if row.line == options.header), Row(0, []))
        if header.line != options.header:
            fault = f"line {options.header} holds no column names"
            raise refusal("header", fault, "count lines from 1, empty ones included")
    body = [row for row in rows if row.line > header.line]
    columns = list(zip_longest(header.cells, *(row.cells for row in body), fillvalue=""))
    names, samples = [column[0] for column in columns], [column[1:] for column in columns]
    if options.header is None and _is_data(names, samples):
        fault = f"line {header.line} holds values ({listing(header.cells, 4)}), not column names"
        remedy = f"pass header=0 if there is no header, or header={header.line} if this is it"
        raise refusal("header", fault, remedy)
    decimal = options.decimal or _find_decimal(samples)
    if decimal is None and continental and not any(map(_has_decimal_point, samples)):
        decimal = UNCLEAR
    names = [f"column{j + 1}" for j in range(len(names))] if options.header == 0 else names
    return Head(header.line, names[: len(header.cells) or None], samples, decimal)


def _find_header(rows: list[Row]) -> Row:
    """The fullest of the rows of words above the data. Titles and group names fill fewer cells."""
    later = zip_longest(*(row.cells for row in rows[len(rows) // 2 :]), fillvalue="")
    used = [j for j, cells in enumerate(later) if any(cells)]

    def filled(row: Row) -> int:
        # The first column counts either way: that of a saved index has no name.
        return 1 + sum(j < len(row.cells) and row.cells[j] != "" for j in used[1:])

    def may_name(row: Row) -> bool:
        """Names are not values, and do not come again in their own columns."""
        below = (other.cells for other in rows if other.line > row.line)
        again = any(a == b != "" for cells in below for a, b in zip(row.cells, cells, strict=False))
        return not again and not any(is_number(cell) or is_marker(cell) for cell in row.cells)

    wide = (row for row in rows if filled(row) > len(used) / 2)
    first = next(wide, rows[0])
    worded = list(takewhile(may_name, wide))
    return max([first, *worded], key=filled) if len(worded) <= 3 else first


def _is_data(names: list[str], samples: list[tuple[str, ...]]) -> bool:
    numbers, recurs = [], []
    for name, cells in zip(names, samples, strict=True):
        if mostly_numbers(cells):
            if is_entry(name) and not is_number(name):
                return False
            numbers += [name] * is_number(name)
        elif name and len(set(cells)) <= len(cells) / 2:
            recurs.append(name in cells)
    if recurs:
        return any(recurs) if numbers else sum(recurs) > len(recurs) / 2
    counting = [[str(i + start) for i in range(len(numbers))] for start in (0, 1)]
    return len(numbers) == 1 or numbers not in counting


def _has_decimal_point(cells: tuple[str, ...]) -> bool:
    return any(proves(cell, ".") for cell in cells)


def _find_decimal(samples: list[tuple[str, ...]]) -> str | None:
    def witnesses(mark: str) -> Iterator[bool]:
        for cells in samples:
            if (mark == "." or "," in "".join(cells)) and any(proves(c, mark) for c in cells):
                yield mostly_numbers(cells)

    marks = [mark for mark in ".," if any(witnesses(mark))]
    return marks[0] if len(marks) == 1 else None
