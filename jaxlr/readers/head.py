"""What the first rows say about a table: where its header is, and how it writes numbers."""

from collections import Counter
from collections.abc import Iterator
from itertools import dropwhile, takewhile, zip_longest
from typing import NamedTuple

from jaxlr.errors import Remedy, listing, refusal
from jaxlr.readers.cells import UNCLEAR, is_entry, is_marker, is_number, mostly_numbers, proves
from jaxlr.readers.dialects import Dialect
from jaxlr.readers.matching import UNKNOWN, match
from jaxlr.readers.options import Habits, ReadOptions


class Row(NamedTuple):
    """A line's number and its tidy cells."""

    line: int
    cells: list[str]


class Head(NamedTuple):
    """`samples` holds each column's first cells."""

    header_line: int  # 0 where there is none.
    names: list[str]
    samples: list[tuple[str, ...]]
    decimal: str | None


def read_head(rows: list[Row], dialect: Dialect, options: ReadOptions, habits: Habits) -> Head:
    """Reads the first rows that are not empty."""
    if options.header is None:
        rows = _below_comments(rows)
        rows = _from_spaced_header(rows) if dialect.separator == " " else rows
    known = _stated_header(rows, options, habits)
    header = known or (rows[0] if _is_from_r(rows, dialect) else _find_header(rows))
    body = [row.cells for row in rows if row.line > header.line]
    cells = [""] * _has_row_names(header.cells, body, dialect) + header.cells
    columns = list(zip_longest(cells, *body, fillvalue=""))
    names, samples = [column[0] for column in columns], [column[1:] for column in columns]
    if not known and _is_data(names, samples):
        raise values_as_header(header.line, header.cells)
    decimal = options.decimal or _find_decimal(samples) or _usual_decimal(samples, dialect, habits)
    names = [f"column{j + 1}" for j in range(len(names))] if options.header == 0 else names
    return Head(header.line, names[: len(cells) or None], samples, decimal)


def values_as_header(line: int, cells: list[str]) -> Exception:
    """The refusal of a first row that would be lost if it were taken for the header."""
    fault = f"line {line} holds values ({listing(cells, 4)}), not column names"
    remedies = Remedy("header", 0, "if there is no header"), Remedy("header", line, "if this is it")
    return refusal("header", fault, "", *remedies)


def _below_comments(rows: list[Row]) -> list[Row]:
    """Lines that start with # are comments if a line of names follows them, and then numbers."""
    rest = list(dropwhile(lambda row: row.cells[0].startswith("#"), rows))
    numeric = [any(map(is_number, row.cells)) for row in (*rest[:1], *rest[-1:])]
    return rest if numeric == [False, True] and rest[0].cells[0] else rows


def _from_spaced_header(rows: list[Row]) -> list[Row]:
    """Between spaces, a title is any number of cells, and NumPy's header starts with a #."""
    ((width, _),) = Counter(len(row.cells) for row in rows[len(rows) // 2 :]).most_common(1)
    for at, (line, cells) in enumerate(rows):
        if cells[0] == "#" and len(cells) == width + 1:
            return [Row(line, cells[1:]), *rows[at + 1 :]]
        if len(cells) in (width - 1, width) or all(map(is_number, cells)):
            return rows[at:]
    return rows


def _stated_header(rows: list[Row], options: ReadOptions, habits: Habits) -> Row | None:
    """The line that the user names, or else the first that names a model's columns."""
    if options.header is None:
        naming = (row for row in rows if UNKNOWN not in match(habits.names, row.cells))
        return next(naming, None) if habits.names else None
    header = next((row for row in rows if row.line == options.header), Row(0, []))
    if header.line != options.header:
        fault = f"line {options.header} holds no column names"
        raise refusal("header", fault, "count lines from 1, empty ones included")
    return header


def _is_from_r(rows: list[Row], dialect: Dialect) -> bool:
    """Whether the first row is a header that is one name short, and not a title above a header."""
    first, *body = (row.cells for row in rows)
    if not (dialect.opens_quoted and _has_row_names(first, body, dialect)):
        return False
    columns = list(zip(*body, strict=True))[1:]
    return all(is_number(c[0]) or not is_entry(c[0]) for c in columns if mostly_numbers(c[1:]))


def _has_row_names(header: list[str], body: list[list[str]], dialect: Dialect) -> bool:
    """R writes a name before each row, and none for that column. Between commas, a cell too many
    may also be half of a decimal number, so there the names must be quoted or count the rows."""
    if not body or any(len(cells) != len(header) + 1 for cells in body):
        return False
    firsts = [cells[0] for cells in body]
    if not (header and any(cells[-1] for cells in body)) or len(set(firsts)) < len(firsts):
        return False
    counting = firsts == [str(row + 1) for row in range(len(body))]
    return dialect.opens_quoted or (len(header) > 1 and (counting or dialect.separator != ","))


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
    # A header may leave an inner column unnamed. A title or a row of group names has more gaps.
    names = [first.cells[j] if j < len(first.cells) else "" for j in used]
    complete = all(names[:1] + names[-1:]) and len(set(names)) == len(names)
    return first if complete or len(worded) > 3 else max([first, *worded], key=filled)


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


def _usual_decimal(samples: list[tuple[str, ...]], dialect: Dialect, habits: Habits) -> str | None:
    """The mark where no cell proves it. Between semicolons, 1.250 is as likely to be a thousand
    and more, unless the file is written as training's was."""
    numbers = [cell for cells in samples for cell in cells if is_number(cell)]
    if dialect.separator == habits.separator and (habits.decimal or UNCLEAR) in "".join(numbers):
        return habits.decimal
    now_commas = dialect.separator == "," != habits.separator
    continental = dialect.separator == ";" or (habits.decimal == "," and not now_commas)
    return UNCLEAR if continental and not any(proves(cell, ".") for cell in numbers) else None


def _find_decimal(samples: list[tuple[str, ...]]) -> str | None:
    def witnesses(mark: str) -> Iterator[bool]:
        for cells in samples:
            if (mark == "." or "," in "".join(cells)) and any(proves(c, mark) for c in cells):
                yield mostly_numbers(cells)

    marks = [mark for mark in ".," if any(witnesses(mark))]
    return marks[0] if len(marks) == 1 else None
