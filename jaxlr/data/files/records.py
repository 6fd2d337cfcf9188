"""Raw chunks as records: the wanted columns under their names, and only rows that hold data."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxlr.data.arrays import place
from jaxlr.data.factors import MISSING, UNKNOWN, Factor, match
from jaxlr.data.files.cells import as_whole, tidy
from jaxlr.data.files.formats import Raw, blank_cells, blank_rows, too_long
from jaxlr.data.files.options import Options, refusal
from jaxlr.errors import DataError, Problem, listing

_TOTAL = re.compile(r"(grand |sub)?totals?|sum|summe|gesamt|average|mean", re.IGNORECASE)
_SUMMED_COLUMNS = 12  # Enough to recognise a row of totals, however wide the table.


class Selection(NamedTuple):
    """The file's column names, the positions of the wanted ones, and their roles."""

    names: list[str]
    wanted: list[int]
    categorical: set[str]
    verbatim: set[str]
    mixed: frozenset[str] = frozenset()  # Levels of which some look like numbers.

    def without(self, names: Collection[str]) -> "Selection":
        """The selection less these columns."""
        return self._replace(wanted=[j for j in self.wanted if self.names[j] not in names])


class Records(NamedTuple):
    """`texts` has tidy codes for the columns of `frame` that are not yet numbers."""

    frame: pd.DataFrame
    texts: dict[str, Factor]

    def without(self, names: Collection[str]) -> "Records":
        """The records less these columns."""
        return self._replace(frame=self.frame.drop(columns=list(names))) if names else self


def find_names(wanted: Sequence[str], names: Sequence[str]) -> list[str]:
    """The table's own spelling of each wanted name."""
    distinct = list(dict.fromkeys(names))
    positions = match(wanted, distinct)
    absent = [name for name, at in zip(wanted, positions, strict=True) if at == UNKNOWN]
    if absent:
        fault = f"there is no column {listing(absent)}"
        remedy = f"the table has {listing(names, 30)}"
        raise DataError([Problem("absent", absent[0], fault, remedy)])
    return [distinct[at] for at in positions]


def column_names(raw: Raw, options: Options) -> list[str]:
    """A name for every column."""
    if options.names is None:
        return [name or f"column{j + 1}" for j, name in enumerate(raw.names)]
    if len(options.names) != len(raw.names):
        fault = f"{len(options.names)} names were given for {len(raw.names)} columns"
        raise refusal("names", fault, "give one for each")
    return list(options.names)


def select(raw: Raw, options: Options) -> Selection:
    """Resolves the options that name columns."""
    names = column_names(raw, options)
    kept = set(names if options.columns is None else find_names(options.columns, names))
    kept -= {*find_names(options.drop, names), *(names[j] for j in raw.padding)}
    if repeated := [name for name, count in Counter(names).items() if count > 1 and name in kept]:
        raise DataError(_repeated(name, names) for name in repeated)
    categorical, verbatim = (
        kept.intersection(find_names(given, names))
        for given in (options.categorical, options.verbatim)
    )
    return Selection(names, [j for j, n in enumerate(names) if n in kept], categorical, verbatim)


def _repeated(name: str, names: list[str]) -> Problem:
    places = " and ".join(str(j + 1) for j, other in enumerate(names) if other == name)
    apart = [f"{n}.{k}" if (k := names[:j].count(n)) else n for j, n in enumerate(names)]
    fault = f"the header names columns {places} alike, {name!r}"
    return Problem("repeated", name, fault, f"rename them, or pass names={apart!r}")


def read_records(
    raw: Raw, selection: Selection, options: Options, rows: int | None
) -> Iterator[Records]:
    """One pass over the file. A chunk is held back until it is known not to end in totals."""
    spelled = selection.categorical | selection.verbatim | selection.mixed
    as_text = [j for j, name in enumerate(selection.names) if name in spelled]
    held, sums, end = None, Counter[str](), 0
    for frame in raw.chunks(rows, as_text):
        if raw.markers is not None:
            end = frame.index[-1] if len(frame) else end
            frame = _data_rows(frame, raw, options.skip_lines, len(frame) == rows)
            _require_blank(frame, [*raw.padding, *range(len(raw.names), frame.shape[1])])
        if not len(frame):
            continue
        if held is not None:
            yield held
        held = _records(frame, selection)
        for name, column in held.frame.iloc[:, :_SUMMED_COLUMNS].items():
            if column.dtype.kind in "if":
                sums[str(name)] += column.sum()
    if held is None:
        raise refusal("no rows", "the table has no rows below its header", "check the export")
    if (line := max(options.skip_lines, default=0)) > end:
        fault = f"line {line} is to be skipped, but the table ends in line {end}"
        raise refusal("skip", fault, "name only lines that it has")
    if raw.markers is not None:
        _refuse_totals(held, sums, selection.categorical)
    yield held


def _data_rows(frame: pd.DataFrame, raw: Raw, skip: Sequence[int], full: bool) -> pd.DataFrame:
    """Without skipped and empty rows. With one column, a gap among the rows is a missing value."""
    empty = blank_rows(frame)
    if len(empty) and raw.empty_lines:
        empty = empty[frame.index[empty].isin(raw.empty_lines())]
    if len(raw.names) == 1:
        empty = (
            empty[:0] if full else empty[empty - np.arange(len(empty)) == len(frame) - len(empty)]
        )
    if len(empty) or skip:
        frame = frame.drop(frame.index[empty].union(frame.index.intersection(list(skip))))
    return frame.apply(_whole_again) if len(empty) or skip else frame


def _require_blank(frame: pd.DataFrame, positions: list[int]) -> None:
    for j in positions:
        if not (blank := blank_cells(frame.iloc[:, j])).all():
            raise too_long(frame.index[int(blank.argmin())])


def _whole_again(column: pd.Series) -> pd.Series:
    """Gaps in the rows that were left out made floats of integers."""
    return (
        pd.Series(as_whole(column.to_numpy()), column.index) if column.dtype.kind == "f" else column
    )


def _records(frame: pd.DataFrame, selection: Selection) -> Records:
    wanted = selection.wanted
    leading = wanted == list(range(len(wanted)))
    frame = frame.iloc[:, slice(len(wanted)) if leading else wanted]
    frame.columns = pd.Index([selection.names[j] for j in wanted])
    texts = {
        name: as_factor(frame[name])
        for name, dtype in zip(frame.columns.tolist(), frame.dtypes.tolist(), strict=True)
        if dtype.kind == "O" and name not in selection.verbatim and _holds_text(frame[name])
    }
    return Records(frame, texts)


def _holds_text(column: pd.Series) -> bool:
    """Parquet's dates, decimals, lists and categories are objects too, and stay as they are."""
    kind = pd.api.types.infer_dtype(column)
    plain = kind in ("string", "boolean", "integer") or kind.startswith("mixed-integer")
    return plain or (kind == "mixed" and all(map(np.isscalar, column.dropna())))


def as_factor(column: pd.Series) -> Factor:
    """Codes for tidy text. Numbers that the parser has already read stay numbers."""
    codes, uniques = pd.factorize(column)
    cells = [tidy(str(cell)) if isinstance(cell, str | bool) else cell for cell in uniques.tolist()]
    distinct = {cell: i for i, cell in enumerate(dict.fromkeys(c for c in cells if c != ""))}
    if len(distinct) < len(cells):
        codes = Factor(codes, np.empty(0)).recoded([distinct.get(cell, MISSING) for cell in cells])
    return Factor(codes, np.fromiter(distinct, object))


def _refuse_totals(last: Records, sums: Counter[str], categorical: set[str]) -> None:
    if sign := _total_label(last, categorical) or _summing(last, sums):
        index = last.frame.index
        fault = f"{place(-1, index)} looks like a row of totals: {sign}"
        raise refusal("totals", fault, f"delete it, or pass skip_lines=[{index[-1]}]")


def _total_label(last: Records, categorical: set[str]) -> str | None:
    """Among known categories, "Average" may well be a level."""
    for name, (codes, values, _) in last.texts.items():
        label = str(values[codes[-1]]) if codes[-1] >= 0 and name not in categorical else ""
        if _TOTAL.fullmatch(label.rstrip(":")) and (codes == codes[-1]).sum() == 1 < len(codes):
            return f"it has {label!r} in column {name!r}"
    return None


def _summing(last: Records, sums: Counter[str]) -> str | None:
    """Whether most numbers in the last row are their columns' sums, beyond coincidence."""
    ends = {name: last.frame[name].iloc[-1] for name in sums if name not in last.texts}
    ends = {name: end for name, end in ends.items() if abs(end) > 0}
    summed = [
        name
        for name, end in ends.items()
        if math.isclose(2 * float(end), sums[name], rel_tol=1e-4)
        and (others := last.frame[name].iloc[:-1].abs()).max() < abs(end)
        and (others > 0).sum() >= 8
    ]
    return f"it sums column {summed[0]!r}" if len(summed) > len(ends) / 2 else None
