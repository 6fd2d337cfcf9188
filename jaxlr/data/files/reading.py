"""Reads a table whole or in chunks, by the same steps: records, profiles, verdicts, conversion."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import pandas as pd

from jaxlr.data.arrays import place
from jaxlr.data.files.cells import as_whole
from jaxlr.data.files.conversion import Rule, convert
from jaxlr.data.files.formats import Raw, open_raw
from jaxlr.data.files.options import Options, checked_options
from jaxlr.data.files.profiles import Profile, take_profile
from jaxlr.data.files.records import Records, Selection, read_records, select
from jaxlr.data.files.sources import locate
from jaxlr.data.files.verdicts import Verdicts, judge
from jaxlr.data.screening import mostly_unique, screen
from jaxlr.errors import DataError, Problem

CHUNK_CELLS = 2_000_000


class Table(NamedTuple):
    """`chunks(drop=())` starts a pass. It also leaves out the columns that have a problem."""

    chunks: Callable[..., Iterator[pd.DataFrame]]
    problems: list[Problem]
    notes: list[str]


def read_table(path: Any, **options: Any) -> pd.DataFrame:
    """Reads CSV or TSV (also compressed), Parquet or xlsx from a path, an open file or "-".

    The index is each row's line in the file. Text that repeats becomes a Categorical. What cannot
    be read beyond doubt raises a `DataError` that names the line, the column and one of these:

    columns, drop: the names of the columns to read, or to leave out.
    categorical: columns whose values are categories, even if they look like numbers.
    verbatim: columns to keep as text, exactly as they are written.
    missing_values: texts or numbers that mean missing, in every column.
    keep_levels: texts such as "NA" that are real levels.
    case: whether to "merge" or "keep" levels that differ only in case.
    decimal, separator, encoding: these, where the file leaves them unclear.
    header: the line that holds the column names, or 0 if none does.
    names: a new name for every column.
    skip_lines: lines that are not data, such as units or totals.
    sheet: the name of a workbook's sheet, if not the first.

    >>> import io
    >>> read_table(io.StringIO("Survey 2024\\n\\nheight;region\\n1,82;NA\\n1,7;EU\\n"))
          height region
    line
    4       1.82     NA
    5       1.70     EU
    """
    settled = checked_options(**options)
    raw = open_raw(locate(path), settled, whole=True)
    return next(_without_problems(survey(raw, settled, None))())


def read_chunks(
    path: Any, *, rows: int | None = None, **options: Any
) -> Callable[[], Iterator[pd.DataFrame]]:
    """`read_table` in bounded memory: a function that starts a pass over chunks of `rows` rows.

    The whole file is checked first, so a column is read the same way in every chunk.
    """
    settled = checked_options(**options)
    raw = open_raw(locate(path), settled, whole=False)
    return _without_problems(survey(raw, settled, rows or chunk_rows(raw)))


def _without_problems(table: Table) -> Callable[[], Iterator[pd.DataFrame]]:
    if table.problems:
        raise DataError(table.problems)
    return table.chunks


def chunk_rows(raw: Raw) -> int:
    """The rows in a chunk of the usual size."""
    return max(1, CHUNK_CELLS // max(10, len(raw.names)))


def survey(raw: Raw, options: Options, rows: int | None) -> Table:
    """Looks at every row to settle the columns. With `rows` None, the one chunk stays in memory."""
    selection = select(raw, options)
    profiles, last = _profiles(raw, selection, options, rows)
    rules, problems, notes = _verdicts(raw, selection, profiles, last, options)
    levels = {name for name, rule in rules.items() if rule.kind == "level"} - selection.categorical
    # In a stretch with no words, the parser has made one number of the levels 1.1 and 1.10.
    if mixed := frozenset(name for name in levels if profiles[name].numbers):
        selection = selection._replace(mixed=mixed)
        last = last if rows else next(read_records(raw, selection, options, None))
    # A chunk holds only some of the levels, so as a Categorical it would declare a wrong order.
    texts = [name for name in levels if rows or not _trusted(name, profiles[name])]

    def chunks(drop: Collection[str] = ()) -> Iterator[pd.DataFrame]:
        unwanted = {*drop, *(problem.column for problem in problems if problem.column)}
        rest = selection.without(unwanted)
        for chunk in read_records(raw, rest, options, rows) if rows else [last.without(unwanted)]:
            frame = convert(chunk, rules, raw.decimal, options)
            yield _typed(frame, texts, selection.categorical)

    return Table(chunks, problems, notes)


def _profiles(
    raw: Raw, selection: Selection, options: Options, rows: int | None
) -> tuple[dict[str, Profile], Records]:
    """One pass. It also gives the last chunk."""
    profiles: dict[str, Profile] = {}
    for last in read_records(raw, selection, options, rows):
        # A column of numbers in this chunk matters only if another chunk may hold words.
        for name in last.frame.columns if rows else last.texts:
            if name not in selection.verbatim:
                profile = take_profile(last, name, raw.decimal, options)
                profiles[name] = profiles[name].merged(profile) if name in profiles else profile
    return profiles, last


def follow(raw: Raw, rules: Mapping[str, Rule], options: Options) -> Iterator[pd.DataFrame]:
    """One pass in chunks, where a trained model has settled the columns already."""
    for chunk in read_records(raw, select(raw, options), options, chunk_rows(raw)):
        yield convert(chunk, rules, raw.decimal, options)


def _verdicts(
    raw: Raw, selection: Selection, profiles: dict[str, Profile], last: Records, options: Options
) -> Verdicts:
    if raw.markers is None:  # Parquet says which columns are text.
        text = [n for n in last.texts if pd.api.types.infer_dtype(last.frame[n]) == "string"]
        profiles |= {name: profiles[name]._replace(spelled=True) for name in text}
        return judge(profiles, text, set(), options)
    verdicts = judge(profiles, selection.categorical, set().union(*raw.markers.values()), options)
    verdicts.problems.extend(_footer(last, profiles))
    return verdicts


def _footer(last: Records, profiles: Mapping[str, Profile]) -> list[Problem]:
    """A remark below the table would otherwise be a level, with every other value missing."""
    frame = last.frame
    if frame.shape[1] < 3 or (name := frame.columns[0]) not in last.texts:
        return []
    remark = str(frame[name].iloc[-1]).strip()
    if profiles[name].words[remark] != 1 or frame.iloc[-1, 1:].notna().any():
        return []
    fault = f"{place(-1, frame.index)} holds only {remark!r}, in column {name!r}"
    return [Problem("footer", None, fault, f"delete it, or pass skip_lines=[{frame.index[-1]}]")]


def _trusted(name: str, profile: Profile) -> bool:
    """Training trusts a Categorical, so what it may refuse, such as an identifier, stays text."""
    words = profile.words
    if profile.numbers or mostly_unique(len(words), words.total()):
        return False
    return screen(name, dict(words.items()), declared=False) is None


def _typed(frame: pd.DataFrame, texts: list[str], categorical: set[str]) -> pd.DataFrame:
    for name in frame.columns.intersection(texts):
        coded: Any = frame[name].array
        if len(coded.categories):
            frame[name] = coded.categories.array.take(coded.codes, allow_fill=True)
    for name in categorical.intersection(frame.columns):
        frame[name] = _as_categories(frame[name])
    return frame


def _as_categories(column: pd.Series) -> pd.Series:
    """A Categorical in which whole numbers are integers, even where gaps had made them floats."""
    column = column.astype("category")
    levels = column.cat.categories.to_numpy()
    return (
        column.cat.rename_categories(as_whole(levels).tolist())
        if levels.dtype.kind == "f"
        else column
    )
