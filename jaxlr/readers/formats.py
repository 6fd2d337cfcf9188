"""Chooses the reader: by the extension for binary formats, and by the first lines for text."""

import re
from dataclasses import replace
from typing import Any

from jaxlr.errors import refusal
from jaxlr.readers.declared import STATISTICAL, open_arff, open_parquet, open_statistical
from jaxlr.readers.delimited import first_lines, open_delimited
from jaxlr.readers.libsvm import SparseTable, is_libsvm, read_libsvm
from jaxlr.readers.options import Habits, Options
from jaxlr.readers.raw import Raw
from jaxlr.readers.sources import Source, find_encoding, in_memory, locate, open_text
from jaxlr.readers.workbooks import open_workbook

_PARQUET = (".parquet", ".pq")
_ARFF = re.compile(r"(\s*+%.*+)*+\s*+@relation\s", re.IGNORECASE)
_NO_HABITS = Habits()


def open_file(
    file: Any, options: Options, whole: bool, habits: Habits = _NO_HABITS
) -> Raw | SparseTable:
    """`whole` lets a text file be held in memory."""
    source = locate(file)
    if source.suffix in (".xlsx", ".xlsm"):
        return open_workbook(source, options, habits)
    if source.suffix in (".xls", ".ods", ".numbers"):
        raise refusal("format", f"{source.suffix} files cannot be read", "save it as .xlsx or .csv")
    if options.sheet is not None:
        raise refusal("format", f"{source.name} is not a workbook", "name no sheet")
    if source.suffix in (*_PARQUET, *STATISTICAL):
        _refuse_lines(source, options)
        return (
            open_parquet(source) if source.suffix in _PARQUET else open_statistical(source, options)
        )
    text = in_memory(source) if whole else source
    encoding = source.encoding or options.encoding or find_encoding(text, habits.encoding)
    text = replace(text, encoding=encoding)
    with open_text(text) as stream:
        sample = "" if options.separator else first_lines(stream, None)
    if not (arff := source.suffix == ".arff" or _ARFF.match(sample)) and not is_libsvm(sample):
        return open_delimited(text, options, habits)
    _refuse_lines(source, options)
    return open_arff(text) if arff else read_libsvm(text)


def _refuse_lines(source: Source, options: Options) -> None:
    if options.skip_lines or options.header is not None:
        fault = f"the format of {source.name} says itself where the rows are"
        raise refusal("format", fault, "name no header and no lines to skip")
