"""Chooses the reader: by the first bytes or the extension, and for text by the first lines."""

import re
from dataclasses import replace
from typing import Any

from jaxlr.errors import refusal, warn
from jaxlr.readers.declared import STATISTICAL, open_arff, open_parquet, open_statistical
from jaxlr.readers.delimited import first_lines, open_delimited
from jaxlr.readers.libsvm import SparseTable, is_libsvm, read_libsvm
from jaxlr.readers.options import Habits, ReadOptions
from jaxlr.readers.raw import Raw
from jaxlr.readers.sources import Source, find_encoding, in_memory, locate, open_text
from jaxlr.readers.workbooks import open_workbook

_PARQUET = (".parquet", ".pq")
_ARFF = re.compile(r"(\s*+%.*+)*+\s*+@relation\s", re.IGNORECASE)
_NO_HABITS = Habits()
# How the formats begin, for a stream or a misnamed file. Any other goes by its extension.
_SIGNATURES = {
    ".parquet": re.compile(rb"PAR1\x15"),
    ".xlsx": re.compile(rb"PK\x03\x04.{26}(\[Content_Types]\.xml|_rels/|docProps/|xl/)", re.DOTALL),
    ".xls": re.compile(rb"\xd0\xcf\x11\xe0"),
    ".sav": re.compile(rb"\$FL[23]"),
    ".dta": re.compile(rb"<stata_dta>"),
}


def open_file(
    file: Any, options: ReadOptions, whole: bool, habits: Habits = _NO_HABITS
) -> Raw | SparseTable:
    """`whole` lets a text file be held in memory."""
    source = locate(file)
    suffix = _true_suffix(source)
    if suffix in (".xlsx", ".xlsm"):
        _warn_unused(source, options, "separator", "encoding")
        return open_workbook(source, options, habits)
    if suffix in (".xls", ".ods", ".numbers"):
        raise refusal("format", f"{suffix} files cannot be read", "save it as .xlsx or .csv")
    if options.sheet is not None:
        raise refusal("format", f"{source.name} is not a workbook", "name no sheet")
    if suffix in _PARQUET:
        _refuse_layout(source, options)
        _warn_unused(source, options, "encoding")
        return open_parquet(source)
    if suffix in STATISTICAL:
        _refuse_layout(source, options)
        return open_statistical(source, suffix, options)
    text = in_memory(source) if whole else source
    encoding = source.encoding or options.encoding or find_encoding(text, habits.encoding)
    text = replace(text, encoding=encoding)
    with open_text(text) as stream:
        sample = "" if options.separator else first_lines(stream, None)
    if not (arff := suffix == ".arff" or _ARFF.match(sample)) and not is_libsvm(sample):
        return open_delimited(text, options, habits)
    _refuse_layout(source, options)
    return open_arff(text) if arff else read_libsvm(text)


def _true_suffix(source: Source) -> str:
    with source.path.open("rb") as file:
        start = file.read(64)
    return next(
        (s for s, signature in _SIGNATURES.items() if signature.match(start)), source.suffix
    )


def _warn_unused(source: Source, options: ReadOptions, *names: str) -> None:
    for name in names:
        if getattr(options, name):
            warn(UserWarning(f"the format of {source.name} has no use for the {name} option"))


def _refuse_layout(source: Source, options: ReadOptions) -> None:
    """For the formats that declare their rows and numbers."""
    _warn_unused(source, options, "separator", "decimal")
    if options.skip_lines or options.header is not None:
        fault = f"the format of {source.name} says itself where the rows are"
        raise refusal("format", fault, "name no header and no lines to skip")
