"""Reads a table whole or in chunks, by the same steps: records, statistics, types, conversion."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

import pandas as pd

from jaxlr.errors import Fault
from jaxlr.readers.cells import is_marker, mostly_numbers
from jaxlr.readers.column_statistics import ColumnStatistics, column_statistics
from jaxlr.readers.column_types import infer_types
from jaxlr.readers.columns import Column
from jaxlr.readers.conversion import Rule, convert
from jaxlr.readers.options import ReadOptions
from jaxlr.readers.raw import Raw
from jaxlr.readers.records import Records, Selection, read_records, select_columns
from jaxlr.readers.remarks import footer, units_row
from jaxlr.readers.screening import mostly_unique, screen

CHUNK_CELLS = 2_000_000


class Survey(NamedTuple):
    """`chunks(drop=())` starts a pass. It also leaves out the columns that have a problem."""

    chunks: Callable[..., Iterator[pd.DataFrame]]
    problems: list[Fault]
    notes: list[Fault]


def chunk_rows(raw: Raw) -> int:
    """The rows in a chunk of the usual size."""
    return max(1, CHUNK_CELLS // max(10, len(raw.names)))


def survey(raw: Raw, options: ReadOptions, rows: int | None) -> Survey:
    """Looks at every row to settle the columns. With `rows` None, the one chunk stays in memory."""
    selection = select_columns(raw, options)
    statistics, first, last = _survey(raw, selection, options, rows)
    text = statistics.keys() & raw.text
    statistics |= {name: statistics[name]._replace(spelled=True) for name in text}
    rules, problems, notes = infer_types(
        statistics, selection.categorical | text, _markers(raw), options
    )
    if raw.header_line is not None:
        problems = units_row(first.index, first.columns, statistics, problems) or problems
        problems += footer(last.index, last.columns, statistics)
    for name in selection.wanted:
        rule = rules.get(name, Rule("verbatim" if name in selection.verbatim else "number"))
        # A chunk holds only some of the levels, so as a Categorical it would declare a wrong order.
        trusted = rule.kind == "level" and not rows and _trusted(name, statistics[name])
        rules[name] = rule._replace(categorical=trusted or name in selection.categorical)

    def chunks(drop: Collection[str] = ()) -> Iterator[pd.DataFrame]:
        rest = selection.without({*drop, *(fault.column for fault in problems if fault.column)})
        for records in read_records(raw, rest, options, rows) if rows else [last]:
            yield convert(records, {name: rules[name] for name in rest.wanted}, options)

    return Survey(chunks, problems, notes)


def read_by_rules(
    raw: Raw, rules: Mapping[str, Rule], options: ReadOptions
) -> Iterator[pd.DataFrame]:
    """One pass in chunks, where a trained model has settled the columns already."""
    for records in read_records(raw, select_columns(raw, options), options, chunk_rows(raw)):
        yield convert(records, rules, options)


def _survey(
    raw: Raw, selection: Selection, options: ReadOptions, rows: int | None
) -> tuple[dict[str, ColumnStatistics], Records, Records]:
    """One pass. It also gives the first and the last chunk."""
    statistics, first = dict[str, ColumnStatistics](), None
    for last in read_records(raw, selection, options, rows):
        first = first or last
        for name, column in last.columns.items():
            if isinstance(column, Column) and name not in selection.verbatim:
                categorical = name in selection.categorical
                stats = column_statistics(column, last.index, raw.habits.decimal, categorical)
                statistics[name] = statistics[name].merged(stats) if name in statistics else stats
    return statistics, first or last, last


def _markers(raw: Raw) -> set[str]:
    """The markers of missing values among the first numbers, also of columns that are not read."""
    markers = set(filter(is_marker, set().union(*raw.samples)))
    marked = (cells for cells in raw.samples if markers.intersection(cells))
    return markers & set().union(*filter(mostly_numbers, marked))


def _trusted(name: str, stats: ColumnStatistics) -> bool:
    """Training trusts a Categorical, so what it may refuse, such as an identifier, stays text."""
    words = stats.words
    if stats.numbers or mostly_unique(len(words), words.total()):
        return False
    return screen(name, dict(words.items()), declared=False) is None
