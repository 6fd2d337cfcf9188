"""Formats that declare their columns' types: Parquet, ARFF, Stata, SPSS and SAS."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxlr.extras import require
from jaxlr.readers.cells import tidy
from jaxlr.readers.options import Habits, ReadOptions
from jaxlr.readers.raw import Block, Raw
from jaxlr.readers.sources import Source, open_text, parsing

# Each extension's program, and pyreadstat's function for it.
STATISTICAL = {
    ".dta": ("Stata", "read_dta"),
    ".sav": ("SPSS", "read_sav"),
    ".zsav": ("SPSS", "read_sav"),
    ".por": ("SPSS", "read_por"),
    ".sas7bdat": ("SAS", "read_sas7bdat"),
    ".xpt": ("SAS", "read_xport"),
}
_ATTRIBUTE = r"""(?im)^(\s*@attribute)\s+('[^']*'|"[^"]*"|[^\s'"]+)\s+"""


def open_parquet(source: Source) -> Raw:
    """Its chunks are read one at a time."""
    parquet = require("pyarrow.parquet", "reading Parquet", "files")
    with parsing(source, "Parquet"):
        schema = parquet.read_schema(source.path)
        fields = [field for field in schema if not field.name.startswith("__index_level_")]
        names = [field.name for field in fields]

    def blocks(rows: int | None) -> Iterator[Block]:
        with (
            parsing(source, "Parquet"),
            parquet.ParquetFile(source.path, pre_buffer=False, buffer_size=1 << 20) as file,
        ):
            first = 1
            for batch in file.iter_batches(rows, columns=names) if rows else [file.read(names)]:
                batch.validate(full=True)
                # Integers beside a gap would become floats, and long ones would be rounded.
                frame = batch.to_pandas(ignore_metadata=True, integer_object_nulls=True)
                yield _block([column for _, column in frame.items()], first)
                first += len(frame)

    text = [tidy(field.name) for field in fields if "string" in str(field.type)]
    return Raw(list(map(tidy, names)), blocks, text=text)


def open_arff(source: Source) -> Raw:
    """Nominal attributes keep their declared order."""
    arff = require("arff", "reading ARFF", "files", "liac-arff")
    with open_text(source) as file:
        content = file.read()
    # To Weka an integer is any number, which this reader would truncate. It also has no dates.
    content = re.sub(rf"{_ATTRIBUTE}integer\b", r"\1 \2 numeric", content)
    content = re.sub(rf"{_ATTRIBUTE}date\b.*", r"\1 \2 string", content)
    with parsing(source, "ARFF"):
        relation = arff.loads(content.replace("\t", " "))
        kinds = dict(relation["attributes"])
        frame = pd.DataFrame(relation["data"], columns=list(kinds), dtype=object)
        for name, kind in kinds.items():
            if kind != "STRING":
                dtype = pd.CategoricalDtype(kind) if isinstance(kind, list) else float
                frame[name] = frame[name].astype(dtype)
    raw = in_memory_table(frame, [name for name, kind in kinds.items() if kind == "STRING"])
    return raw._replace(habits=Habits(source.encoding), notes=source.notes())


def open_statistical(source: Source, suffix: str, options: ReadOptions) -> Raw:
    """A Stata, SPSS or SAS file, with each labelled value replaced by its label."""
    program, function = STATISTICAL[suffix]
    pyreadstat = require("pyreadstat", f"reading {program} files", "files")
    with parsing(source, f"a {program} file"):
        encoding = {"encoding": options.encoding} if options.encoding else {}
        frame, about = getattr(pyreadstat, function)(str(source.path), **encoding)
        formats = about.value_labels
        if program == "SAS":  # It keeps the labels in a catalogue beside the table.
            stems = source.path.stem, "formats"
            paths = (source.path.with_name(f"{stem}.sas7bcat") for stem in stems)
            if catalogue := next((path for path in paths if path.is_file()), None):
                formats = pyreadstat.read_sas7bcat(str(catalogue), **encoding)[1].value_labels
        text = [name for name, kind in about.readstat_variable_types.items() if kind == "string"]
        for name, key in about.variable_to_label.items():
            if key in formats:
                frame[name] = _labelled(frame[name], formats[key])
    return in_memory_table(frame, text)


def _labelled(column: pd.Series, labels: Mapping[Any, str]) -> pd.Series:
    """Categories in the order of their codes. A column that is only partly labelled, as by 99 for
    "refused", becomes text, and is judged as any numbers with words among them are."""
    spelled = column.map(lambda v: labels.get(v, str(v).removesuffix(".0")), na_action="ignore")
    if not column.dropna().isin(list(labels)).all():
        return spelled
    codes = sorted(labels, key=lambda code: (isinstance(code, str), code))
    return spelled.astype(pd.CategoricalDtype(list(dict.fromkeys(map(labels.get, codes)))))


def in_memory_table(frame: pd.DataFrame, text: Sequence[str] = ()) -> Raw:
    """A table that its format's reader gives whole."""

    def blocks(rows: int | None) -> Iterator[Block]:
        step = rows or len(frame) or 1
        for start in range(0, len(frame), step):
            yield _block([column for _, column in frame[start : start + step].items()], start + 1)

    return Raw([tidy(str(name)) for name in frame], blocks, text=list(map(tidy, text)))


def _block(columns: list[pd.Series], first: int) -> Block:
    index = pd.RangeIndex(first, first + (len(columns[0]) if columns else 0), name="row")
    return Block(index, [_cells(column.set_axis(index)) for column in columns])


def _cells(column: pd.Series) -> pd.Series | np.ndarray:
    """Text is judged as in any file. Truths and integers with gaps keep their type."""
    kind = pd.api.types.infer_dtype(column) if column.dtype.kind == "O" else None
    if kind in ("boolean", "integer"):
        return pd.Series(pd.array(column.tolist()), column.index)
    return as_cells(column) if kind in ("string", "empty") else column


def as_cells(column: pd.Series) -> np.ndarray:
    """The cells as they would be written in a text file."""
    return np.array(list(map(str, column.astype(object).where(column.notna(), ""))), object)
