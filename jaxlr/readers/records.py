"""Blocks as records: the wanted columns under their names, and only rows that hold data."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxlr.errors import DataError, Fault, Remedy, listing, refusal
from jaxlr.readers.columns import are_blank, read_column
from jaxlr.readers.delimited import ragged
from jaxlr.readers.matching import UNKNOWN, match
from jaxlr.readers.options import ReadOptions
from jaxlr.readers.raw import Block, Raw
from jaxlr.readers.remarks import Sum, refuse_totals, summed
from jaxlr.storage.threads import in_threads

_THREADED_ROWS = 20_000  # Shorter columns are read in less time than a thread takes to start.


class Selection(NamedTuple):
    """The position of each wanted column, and the roles of some."""

    wanted: dict[str, int]
    categorical: set[str]
    verbatim: set[str]

    def without(self, names: Collection[str]) -> Selection:
        """The selection less these columns."""
        return self._replace(wanted={n: j for n, j in self.wanted.items() if n not in names})


class Records(NamedTuple):
    """Each column is a `Column` of text, or a Series where the format declares another type."""

    index: pd.Index
    columns: dict[str, Any]


def find_names(wanted: Sequence[str], names: Sequence[str]) -> list[str]:
    """The table's own spelling of each wanted name."""
    distinct = list(dict.fromkeys(names))
    positions = match(wanted, distinct)
    absent = [name for name, at in zip(wanted, positions, strict=True) if at == UNKNOWN]
    if absent:
        fault = f"there is no column {listing(absent)}"
        remedy = f"the table has {listing(names, 30)}"
        raise DataError([Fault("absent", absent[0], fault, remedy)])
    return [distinct[at] for at in positions]


def column_names(raw: Raw, options: ReadOptions) -> list[str]:
    """A name for every column."""
    if options.names is None:
        return [name or f"column{j + 1}" for j, name in enumerate(raw.names)]
    if len(options.names) != len(raw.names):
        fault = f"{len(options.names)} names were given for {len(raw.names)} columns"
        raise refusal("names", fault, "give one for each")
    return list(options.names)


def padding(raw: Raw, options: ReadOptions) -> list[int]:
    """The columns that start with neither a name nor a value, which stray separators leave."""
    columns = enumerate(zip(options.names or raw.names, raw.samples, strict=False))
    return [j for j, (name, cells) in columns if not name and not any(cells)]


def select_columns(raw: Raw, options: ReadOptions) -> Selection:
    """Resolves the options that name columns."""
    names = column_names(raw, options)
    kept = set(names if options.columns is None else find_names(options.columns, names))
    kept -= {*find_names(options.drop, names), *(names[j] for j in padding(raw, options))}
    if repeated := [name for name, count in Counter(names).items() if count > 1 and name in kept]:
        raise DataError(_repeated(name, names) for name in repeated)
    categorical, verbatim = (
        kept.intersection(find_names(given, names))
        for given in (options.categorical, options.verbatim)
    )
    return Selection({n: j for j, n in enumerate(names) if n in kept}, categorical, verbatim)


def _repeated(name: str, names: list[str]) -> Fault:
    places = " and ".join(str(j + 1) for j, other in enumerate(names) if other == name)
    apart = [f"{n}.{k}" if (k := names[:j].count(n)) else n for j, n in enumerate(names)]
    fault = f"the header names columns {places} alike, {name!r}"
    return Fault("repeated", name, fault, "rename them", (Remedy("names", apart),))


def read_records(
    raw: Raw, selection: Selection, options: ReadOptions, rows: int | None
) -> Iterator[Records]:
    """One pass over the file. A chunk is held back until it is known not to end in totals."""
    held, sums, lined = None, dict[str, Sum](), raw.header_line is not None
    read = partial(read_column, decimal=raw.habits.decimal, missing=options.missing_values)
    for index, columns in _data_rows(raw, options, rows) if lined else raw.blocks(rows):
        if not len(index):
            continue
        if held:
            sums = summed(sums, held.columns if lined else {})
            yield held
        held = Records(index, {name: columns[j] for name, j in selection.wanted.items()})
        texts = {name: c for name, c in held.columns.items() if isinstance(c, np.ndarray)}
        each = in_threads if len(index) > _THREADED_ROWS else map
        held.columns.update(zip(texts, each(read, list(texts.values())), strict=True))
    if not held:
        raise refusal("no rows", "the table has no rows below its header", "check the export")
    if lined:
        refuse_totals(held.index, held.columns, sums, selection.categorical | selection.verbatim)
    yield held


def _data_rows(raw: Raw, options: ReadOptions, rows: int | None) -> Iterator[Block]:
    """Without skipped and empty rows. In a single column, a gap is a row if another follows it."""
    end, gaps = 0, list[Block]()
    for block in raw.blocks(rows):
        end = max(end, *block.index[-1:], 0)
        if options.skip_lines:
            block = _rows(block, ~block.index.isin(options.skip_lines))
        empty = _blank_rows(block)
        if len(raw.names) == 1:
            if not empty.all():
                yield from gaps
                empty[: np.flatnonzero(~empty)[-1]], gaps = False, []
            gaps.append(_rows(block, empty))
        block = _rows(block, ~empty) if empty.any() else block
        _require_rectangular(block, raw, options)
        yield block
    if 0 < end < (line := max(options.skip_lines, default=0)):
        fault = f"line {line} is to be skipped, but the table ends in line {end}"
        raise refusal("skip", fault, "name only lines that it has")


def _rows(block: Block, chosen: np.ndarray) -> Block:
    return Block(block.index[chosen], [cells[chosen] for cells in block.columns])


def _blank_rows(block: Block) -> np.ndarray:
    first, *others = sorted(block.columns[:-1] or block.columns, key=lambda c: c.dtype.kind == "O")
    blank = are_blank(first)
    for cells in (*others, block.columns[-1]):
        if not blank.any():
            break
        blank[blank] = are_blank(cells[blank])
    return blank


def _require_rectangular(block: Block, raw: Raw, options: ReadOptions) -> None:
    """Between spaces, a short row does not show which of its cells are missing."""
    for j in (*padding(raw, options), *range(len(raw.names), len(block.columns))):
        if not (blank := are_blank(block.columns[j])).all():
            raise ragged(block.index[int(blank.argmin())], "more")
    if (
        raw.habits.separator == " "
        and (blank := are_blank(block.columns[len(raw.names) - 1])).any()
    ):
        raise ragged(block.index[int(blank.argmax())], "fewer")
