"""Delimited text, with every cell kept as text."""

import re
import warnings
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import IO, Any

import numpy as np
import pandas as pd

from jaxlr.errors import Remedy, refusal
from jaxlr.readers.cells import mostly_numbers, tidy
from jaxlr.readers.dialects import Dialect, find_dialect
from jaxlr.readers.head import Row, read_head
from jaxlr.readers.options import Habits, ReadOptions
from jaxlr.readers.raw import Block, Raw
from jaxlr.readers.sources import Source, open_text

_HEAD_ROWS, _HEAD_CELLS = 48, 5_000
_MIN_LINES, _HEAD_CHARACTERS = 12, 50_000
# Bytes of a fixed width are several times quicker to parse than Python's strings.
_SHORT, _LONG, _ANY = np.dtype("S8"), np.dtype("S32"), np.dtype(object)
_SPARE = np.dtype("S2")  # For one more column, which shows a row that is too long.


def first_lines(text: IO[str], header: int | None) -> str:
    """Enough of a file to show its format, its dialect and its header."""
    lines, filled, size = list(islice(text, header or 0)), 0, 0
    for line in text:
        lines.append(line)
        filled, size = filled + bool(line.strip(" \t\n,;|")), size + len(line)
        if filled >= (_HEAD_ROWS if size < _HEAD_CHARACTERS else _MIN_LINES):
            break
    return "".join(lines)


def open_delimited(source: Source, options: ReadOptions, habits: Habits, unit: str = "line") -> Raw:
    """The table in a source whose encoding is known."""
    with open_text(source) as text:
        dialect = find_dialect(first_lines(text, options.header), options.separator, habits)
    if not (rows := _first_rows(source, dialect, options)):
        raise refusal("no rows", f"{source.name} is empty", "it needs a header and some rows")
    head = read_head(rows, dialect, options, habits)
    dtypes = [*map(_likely_dtype, head.samples), _SPARE]
    dtypes = dtypes if dialect.separator.isascii() else [_ANY] * len(dtypes)

    def blocks(rows: int | None) -> Iterator[Block]:
        """A cell that fills its width may have been cut, so the pass resumes with more room."""
        line = head.header_line + 1
        while True:
            for frame in _frames(source, dialect, dict(enumerate(dtypes)), line, rows):
                columns = [
                    np.asarray(c, t) for (_, c), t in zip(frame.items(), dtypes, strict=True)
                ]
                if full := [j for j, column in enumerate(columns) if _fills_width(column)]:
                    for j in full:
                        dtypes[j] = _LONG if dtypes[j] in (_SPARE, _SHORT) else _ANY
                    break
                index = pd.RangeIndex(line, line := line + len(frame), name=unit)
                yield Block(index, columns)
            else:
                return

    notes = source.notes()
    if above := [row.line for row in rows if row.line < head.header_line]:
        notes.append(f"the header is {unit} {head.header_line}; {unit} {above[0]} is not data")
    found = Habits(source.encoding, dialect.separator, head.decimal)
    return Raw(head.names, blocks, found, notes, head.header_line, head.samples)


def _first_rows(source: Source, dialect: Dialect, options: ReadOptions) -> list[Row]:
    """The first rows that hold anything, each with as many cells as were written."""
    width, rows = max(dialect.lengths) + 1, list[Row]()
    most = min(_HEAD_ROWS, 6 + _HEAD_CELLS // width)
    frames = _frames(source, dialect, dict.fromkeys(range(width), _ANY), 1, len(dialect.lengths))
    records = next(frames, pd.DataFrame()).to_numpy()
    for line, (record, length) in enumerate(zip(records, dialect.lengths, strict=False), 1):
        if line >= (options.header or 0) and line not in options.skip_lines and len(rows) < most:
            cells = list(map(tidy, record))
            if filled := [j for j, cell in enumerate(cells) if cell]:
                rows.append(Row(line, cells[: max(length, filled[-1] + 1)]))
    return rows


def _likely_dtype(cells: tuple[str, ...]) -> np.dtype:
    if max(map(len, cells), default=0) < _SHORT.itemsize - 1:
        return _SHORT
    return _LONG if mostly_numbers(cells) else _ANY


def _fills_width(column: np.ndarray) -> bool:
    return column.dtype != _ANY and bool(column[:, None].view(np.uint8)[:, -1].any())


def _frames(
    source: Source, dialect: Dialect, dtypes: Mapping[int, Any], line: int, rows: int | None
) -> Iterator[pd.DataFrame]:
    """From `line` on. A row counts as one line even if a cell holds a line break."""
    with open_text(source) as text:
        try:
            reader = pd.read_csv(
                text,
                sep=r"\s+" if dialect.separator == " " else dialect.separator,
                quotechar=dialect.quote,
                skipinitialspace=dialect.padded,
                skiprows=line - 1,
                header=None,
                names=list(dtypes),
                dtype=dtypes,
                index_col=False,
                na_filter=False,
                skip_blank_lines=False,
                iterator=True,
                engine="c" if dialect.separator.isascii() else "python",
            )
            while True:
                with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
                    frame = reader.read(rows)
                line += len(frame)
                yield frame if dialect.separator.isascii() else frame.fillna("")
        except StopIteration, pd.errors.EmptyDataError:
            return
        except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
            found = re.search(r"(line|row) (\d+)", str(error))
            line = int(found[2]) + (found[1] == "row") if found else line
            if "EOF" not in str(error):
                raise ragged(line, "more") from error
            fault = f"a quote that opens in line {line} never closes"
            raise refusal("quote", fault, "correct that line") from error


def ragged(line: int, more: str) -> Exception:
    """The refusal of a row whose cells cannot be told to their columns."""
    fault = f"line {line} has {more} cells than the header has names"
    advice = "quote any cell that holds the separator" if more == "more" else "write NA in its gaps"
    return refusal("ragged", fault, advice, Remedy("separator", ";", "or whichever the file has"))
