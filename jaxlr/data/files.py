"""The public ways to read a file."""

from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd

from jaxlr.errors import DataError
from jaxlr.readers.declared import in_memory_table
from jaxlr.readers.formats import open_file
from jaxlr.readers.libsvm import as_frame
from jaxlr.readers.options import ReadOptions, checked_options
from jaxlr.readers.raw import Raw
from jaxlr.readers.reading import chunk_rows, survey


def read_table(path: Any, **options: Any) -> pd.DataFrame:
    """Reads a table from a path, an open file or "-".

    It may be delimited text (also compressed), xlsx, Parquet, ARFF, LIBSVM, Stata, SPSS or SAS.
    What cannot be read beyond doubt raises a `DataError` that names the line, the column and one of
    the options.

    Args:
        path: The file.
        columns, drop: The names of the columns to read, or to leave out.
        categorical: Columns whose values are categories, even if they look like numbers.
        verbatim: Columns to keep as text, exactly as they are written.
        missing_values: Texts or numbers that mean missing, in every column.
        keep_levels: Texts such as "NA" that are real levels.
        case: Whether to "merge" or "keep" levels that differ only in case.
        decimal, separator, encoding: These, where the file leaves them unclear.
        header: The line that holds the column names, or 0 if none does.
        names: A new name for every column.
        skip_lines: Lines that are not data, such as units or totals.
        sheet: The name of a workbook's sheet, if several hold a table.

    Returns:
        A DataFrame whose index is each row's line in the file. Text that repeats is a Categorical.

    >>> import io
    >>> read_table(io.StringIO("Survey 2024\\n\\nheight;region\\n1,82;NA\\n1,7;EU\\n"))
          height region
    line
    4       1.82     NA
    5       1.70     EU
    """
    return next(_checked(path, checked_options(**options), whole=True)())


def read_chunks(
    path: Any, *, rows: int | None = None, **options: Any
) -> Callable[[], Iterator[pd.DataFrame]]:
    """`read_table` in bounded memory: a function that starts a pass over chunks of `rows` rows.

    The whole file is checked first, so a column is read the same way in every chunk.

    Args:
        path, options: As for `read_table`.
        rows: In each chunk. By default, it goes by the table's width.

    >>> from jaxlr.data.examples import IRIS
    >>> [len(chunk) for chunk in read_chunks(IRIS, rows=100)()]
    [100, 50]
    """
    return _checked(path, checked_options(**options), whole=False, rows=rows)


def _checked(
    path: Any, options: ReadOptions, whole: bool, rows: int | None = None
) -> Callable[[], Iterator[pd.DataFrame]]:
    opened = open_file(path, options, whole)
    raw = opened if isinstance(opened, Raw) else in_memory_table(as_frame(opened))
    table = survey(raw, options, None if whole else rows or chunk_rows(raw))
    if table.problems:
        raise DataError(table.problems)
    return table.chunks
