"""Each file format as raw chunks: columns by position, rows by their line in the file."""

import csv
import re
import warnings
from collections.abc import Callable, Collection, Iterator
from functools import cache, partial
from itertools import islice
from typing import IO, NamedTuple

import clevercsv
import numpy as np
import pandas as pd

from jaxlr.data.files.cells import mostly_numbers, tidy
from jaxlr.data.files.head import Row, read_head
from jaxlr.data.files.options import Options, refusal
from jaxlr.data.files.sources import Source, find_encoding, in_memory, open_text
from jaxlr.errors import listing
from jaxlr.extras import require

_HEAD_ROWS, _HEAD_CELLS = 48, 5_000
_DIALECT_LINES, _DIALECT_CHARACTERS = 32, 2_000
_SEARCHED_CELLS = 1_000_000


class Raw(NamedTuple):
    """`chunks(rows, as_text)` reads that many rows at a time, or all of them for None, and keeps
    the spelling of the columns at the positions `as_text`."""

    names: list[str]
    chunks: Callable[[int | None, Collection[int]], Iterator[pd.DataFrame]]
    decimal: str | None = None
    markers: dict[int, set[str]] | None = None  # None where the format declares its own types.
    respelled: Collection[int] = ()  # Columns that start with cells such as 007 or TRUE.
    padding: Collection[int] = ()  # Columns that start with neither a name nor a value.
    # Where the parser blanks markers, only a pass that keeps them tells NA,NA from an empty row.
    empty_lines: Callable[[], np.ndarray] | None = None


def open_raw(source: Source, options: Options, whole: bool, continental: bool = False) -> Raw:
    """Picks the format by the extension. Anything unknown is delimited text.

    `continental` says that there is reason to expect decimal commas."""
    if source.suffix in (".xlsx", ".xlsm"):
        return _workbook(source, options, continental)
    if source.suffix in (".xls", ".ods", ".numbers"):
        raise refusal("format", f"{source.suffix} files cannot be read", "save it as .xlsx or .csv")
    if options.sheet is not None:
        raise refusal("format", f"{source.name} is not a workbook", "name no sheet")
    if source.suffix not in (".parquet", ".pq"):
        return _delimited(in_memory(source) if whole else source, options, "line", continental)
    if options.skip_lines or options.header is not None:
        fault = f"{source.name} is Parquet, which has no lines"
        raise refusal("format", fault, "name no header and no lines to skip")
    return _parquet(source)


def _parquet(source: Source) -> Raw:
    parquet = require("pyarrow.parquet", "reading Parquet", "files")
    try:
        schema = parquet.read_schema(source.path)
    except ValueError as error:
        raise refusal(
            "damaged", f"{source.name} is not Parquet ({error})", "save it again"
        ) from error
    names = [name for name in schema.names if not name.startswith("__index_level_")]

    def chunks(rows: int | None, as_text: Collection[int]) -> Iterator[pd.DataFrame]:
        with parquet.ParquetFile(source.path, pre_buffer=False, buffer_size=1 << 20) as file:
            first = 1
            for batch in file.iter_batches(rows, columns=names) if rows else [file.read(names)]:
                frame = batch.to_pandas(ignore_metadata=True)
                for j in as_text:  # A gap would make floats of integers, and round long ones.
                    if batch[j].null_count and str(batch[j].type).startswith(("int", "uint")):
                        frame.isetitem(j, pd.array(batch[j].to_pylist()))
                frame.index = pd.RangeIndex(first, first := first + len(frame), name="row")
                yield frame

    return Raw(list(map(tidy, names)), chunks)


def _workbook(source: Source, options: Options, continental: bool) -> Raw:
    """A sheet has titles, totals and stray words as a CSV file has, so it is read as one."""
    cells = _sheet(source, options.sheet)
    # The stored numbers must come back as they are, whatever mark the cells of text use.
    fractions = any(isinstance(cell, float) for cell in cells.to_numpy().flat)
    if options.decimal == ",":
        cells = cells.map(lambda c: str(c).replace(".", ",") if isinstance(c, float) else c)
    decimal = options.decimal or ("." if fractions else None)
    as_saved = options._replace(separator=",", decimal=decimal)
    content = cells.to_csv(header=False, index=False).encode()
    as_csv = Source(source.name, source.path, content, "utf-8")
    return _delimited(as_csv, as_saved, "row", continental)


def _sheet(source: Source, sheet: str | None) -> pd.DataFrame:
    require("openpyxl", "reading xlsx", "files")
    try:
        with (
            warnings.catch_warnings(action="ignore", category=UserWarning),  # Of cell styles.
            pd.ExcelFile(source.path, "openpyxl") as book,
        ):
            names = book.sheet_names
            if found := sheet is None or sheet in names:
                cells = pd.read_excel(book, sheet or 0, header=None, dtype=object, na_filter=False)
    except Exception as error:  # A damaged workbook can fail anywhere in zip or XML parsing.
        fault = f"{source.name} is not a readable workbook ({error})"
        raise refusal("damaged", fault, "save it again") from error
    if not found:
        raise refusal("sheet", f"there is no sheet {sheet!r}", f"choose from {listing(names)}")
    return cells


def _delimited(source: Source, options: Options, unit: str, continental: bool) -> Raw:
    encoding = source.encoding or options.encoding or find_encoding(source)
    with open_text(source, encoding) as text:
        lines = list(islice(filter(str.strip, text), _DIALECT_LINES + (options.header or 0)))
    sample = "".join(lines[-8:])[:_DIALECT_CHARACTERS].replace("\0", "")  # Below any title.
    separator = options.separator or _find_separator(sample)
    with open_text(source, encoding) as text:
        rows = _first_rows(text, separator, options)
    if not rows:
        raise refusal("no rows", f"{source.name} is empty", "it needs a header and some rows")
    head = read_head(rows, options, continental or separator == ";")
    markers, respelled = head.markers(), head.respelled()
    # Among words, a code must keep its zeros even in a stretch that holds only codes.
    codes = [j for j in respelled if not mostly_numbers(head.samples[j])]
    positions = range(len(head.samples) + 1)  # The spare one shows a row that is too long.
    parse = partial(
        pd.read_csv,
        sep=separator,
        header=None,
        names=positions,
        index_col=False,
        decimal=head.decimal or ".",
        keep_default_na=False,
        skip_blank_lines=False,
        skipinitialspace=f"{separator} " in sample,
        iterator=True,
    )

    def chunks(rows: int | None, as_text: Collection[int]) -> Iterator[pd.DataFrame]:
        dtype = dict.fromkeys({*as_text, *codes}, str) or None
        # Told a column's markers, the parser reads its numbers itself, which is far faster.
        told = {j: found for j, found in markers.items() if j not in as_text}
        blanks = {j: ["", *told.get(j, ())] for j in positions} if told else [""]
        with open_text(source, encoding) as text:
            for _ in range(head.header_line):
                text.readline()
            start = partial(parse, text, dtype=dtype, na_values=blanks)
            yield from _parsed(start, rows, head.header_line + 1, unit)

    @cache
    def empty_lines() -> np.ndarray:
        frames = chunks(1 + _SEARCHED_CELLS // len(positions), markers)
        return np.concatenate([frame.index[blank_rows(frame)] for frame in frames])

    padding = [] if options.names else head.padding()
    search = empty_lines if markers else None
    return Raw(head.names, chunks, head.decimal, markers, respelled, padding, search)


def blank_cells(column: pd.Series) -> np.ndarray:
    """Whether each cell is missing or only white space."""
    blank = column.isna()
    if column.dtype.kind == "O":
        blank |= column.astype(str).str.strip() == ""
    return blank.to_numpy()


def blank_rows(frame: pd.DataFrame) -> np.ndarray:
    """The positions of the rows whose cells are all blank."""
    empty = np.arange(len(frame))
    for j in np.argsort([dtype.kind == "O" for dtype in frame.dtypes], kind="stable"):
        column = frame.iloc[:, j]
        empty = empty[blank_cells(column if len(empty) == len(frame) else column.iloc[empty])]
        if not len(empty):
            break
    return empty


def _find_separator(sample: str) -> str:
    whole_lines = sample.rpartition("\n")[0] or sample
    dialect = clevercsv.Detector().detect(whole_lines, delimiters=[",", ";", "\t", "|"])
    return (dialect and dialect.delimiter) or ","


def _first_rows(text: IO[str], separator: str, options: Options) -> list[Row]:
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    rows: list[Row] = []
    try:
        for cells in reader:
            line, cells = reader.line_num, list(map(tidy, cells))
            if any(cells) and line >= (options.header or 0) and line not in options.skip_lines:
                rows.append(Row(line, cells))
            if len(rows) >= min(_HEAD_ROWS, 4 + _HEAD_CELLS // (len(cells) + 1)):
                break
    except csv.Error as error:
        raise _unclosed_quote(rows[-1].line + 1 if rows else 1) from error
    return rows


def _parsed(start: Callable, rows: int | None, line: int, unit: str) -> Iterator[pd.DataFrame]:
    first = line
    try:
        with start() as reader:
            while (frame := _next_frame(reader, rows)) is not None:
                # A row counts as one line even if a cell has a line break, as in a spreadsheet.
                frame.index = pd.RangeIndex(line, line := line + len(frame), name=unit)
                yield frame
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        found = re.search(r"(line|row) (\d+)", str(error))
        line = first + int(found[2]) - (found[1] == "line") if found else line
        raise (_unclosed_quote(line) if "EOF" in str(error) else too_long(line)) from error


def _next_frame(reader: pd.io.parsers.TextFileReader, rows: int | None) -> pd.DataFrame | None:
    with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # Mixed columns are settled later.
        try:
            return reader.read(rows)
        except StopIteration:
            return None


def _unclosed_quote(line: int) -> Exception:
    return refusal("quote", f"a quote that opens in line {line} never closes", "correct that line")


def too_long(line: int) -> Exception:
    """The refusal of a row with cells that belong to no column."""
    fault = f"line {line} has more cells than the header has names"
    remedy = "quote any cell that holds the separator, or name the right one, as in separator=';'"
    return refusal("ragged", fault, remedy)
