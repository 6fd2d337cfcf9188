"""A workbook's table. A sheet has titles, totals and stray words as CSV has, so is read as CSV."""

import csv
import io
import warnings
from contextlib import closing
from typing import Any

from jaxlr.errors import Remedy, listing, refusal
from jaxlr.extras import require
from jaxlr.readers.delimited import open_delimited
from jaxlr.readers.options import Habits, ReadOptions
from jaxlr.readers.raw import Raw
from jaxlr.readers.sources import Source, parsing

Rows = list[tuple[Any, ...]]


def open_workbook(source: Source, options: ReadOptions, habits: Habits) -> Raw:
    """The sheet that is named, or else the only visible one that holds a table."""
    openpyxl = require("openpyxl", "reading xlsx", "files")
    with (
        parsing(source, "a workbook"),
        warnings.catch_warnings(action="ignore", category=UserWarning),  # Of cell styles.
        source.path.open("rb") as file,
        closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book,
    ):
        name, rows = _choose_sheet(book.worksheets, options.sheet)
    # The stored numbers must come back as they are, whatever mark the cells of text use.
    fractions = any(isinstance(cell, float) and cell % 1 for row in rows for cell in row)
    decimal = options.decimal or ("." if fractions else None)
    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL)
    writer.writerows([_spelled(cell, decimal or ".") for cell in row] for row in rows)
    as_csv = Source(source.name, source.path, text.getvalue().encode(), "utf-8")
    raw = open_delimited(as_csv, options._replace(separator=",", decimal=decimal), habits, "row")
    notes = [f"the table is sheet {name!r}"] * (len(book.worksheets) > 1 and not options.sheet)
    return raw._replace(habits=Habits(decimal=raw.habits.decimal), notes=[*notes, *raw.notes])


def _choose_sheet(sheets: list[Any], wanted: str | None) -> tuple[str, Rows]:
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    candidates = visible if wanted is None else [s for s in sheets if s.title == wanted]
    if not candidates:
        fault = f"there is no sheet {wanted!r}" if wanted else "every sheet is hidden"
        raise refusal("sheet", fault, f"choose from {listing(s.title for s in visible or sheets)}")
    contents = {sheet.title: _rows(sheet) for sheet in candidates}
    extents = {name: _extent(rows) for name, rows in contents.items()}
    names = [name for name, extent in extents.items() if extent == max(extents.values())]
    if len(names) > 1 and extents[names[0]]:
        fault = f"the sheets {listing(names, 30)} each hold a table"
        raise refusal("sheet", fault, "", Remedy("sheet", names[0], "or another of them"))
    return names[0], contents[names[0]]


def _rows(sheet: Any) -> Rows:
    sheet.reset_dimensions()  # Some programs state a wrong size, which would cut the table.
    rows = list(sheet.iter_rows(values_only=True))
    width = max(map(len, rows), default=0)
    return [(*row, *[None] * (width - len(row))) if row else () for row in rows]


def _extent(rows: Rows) -> int:
    """2 for a table, 1 for a single column such as notes make, and 0 for less."""
    filled = sorted(sum(cell is not None for cell in row) for row in rows)
    return min(filled[-2], 2) if len(filled) > 1 else 0


def _spelled(cell: Any, decimal: str) -> Any:
    if not isinstance(cell, float):
        return cell
    return int(cell) if cell.is_integer() and abs(cell) < 2**53 else str(cell).replace(".", decimal)
