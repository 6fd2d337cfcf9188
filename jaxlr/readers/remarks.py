"""Rows that remark on a table and are no part of it: units, totals and footers."""

import math
import re
from collections.abc import Collection, Mapping
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxlr.errors import Fault, Remedy, listing, place, refusal
from jaxlr.readers.column_statistics import ColumnStatistics
from jaxlr.readers.columns import Column

Columns = Mapping[str, Column]

_TOTAL = re.compile(r"(grand |sub)?totals?|sum|summe|gesamt|average|mean", re.IGNORECASE)
_UNIT = re.compile(r"[(\[].*[)\]]|.*[/%°$€£].*|\D{1,4}|years|days|hours")
_SUMMED_COLUMNS = 12  # Enough to recognise a row of totals, however wide the table.


def _skipping(index: pd.Index, row: int) -> Remedy:
    return Remedy("skip_lines", [int(index[row])])


def _word(column: Column, row: int) -> str | None:
    """None for a number."""
    return column.words.get(column.codes[row])


def units_row(
    index: pd.Index,
    columns: Columns,
    statistics: Mapping[str, ColumnStatistics],
    faults: list[Fault],
) -> list[Fault]:
    """The faults, with one in place of those that a first row of units causes, if there is one."""
    worded = [fault.column or "" for fault in faults if fault.kind == "word"]
    units = {name: word for name in worded if (word := _word(columns[name], 0))}
    if not units or any(statistics[name].words[word] > 1 for name, word in units.items()):
        return []
    if any(_word(column, 0) is None for column in columns.values()):
        return []
    if len(set(units.values())) == 1 and not any(map(_UNIT.fullmatch, units.values())):
        return []
    text = (
        f"{place(0, index)} looks like a row of units: under {listing(units, 4)} it has "
        + listing(units.values(), 4)
    )
    missing = Remedy("missing_values", sorted(set(units.values())), "if those mean missing")
    remedies = _skipping(index, 0), missing
    others = [fault for fault in faults if fault.column not in units]
    return [Fault("units row", None, text, "delete it", remedies), *others]


def footer(
    index: pd.Index, columns: Columns, statistics: Mapping[str, ColumnStatistics]
) -> list[Fault]:
    """A remark below the table would otherwise be a level, with every other value missing."""
    if len(columns) < 3 or (name := next(iter(columns))) not in statistics:
        return []
    remark, *others = (_word(column, -1) for column in columns.values())
    if not remark or statistics[name].words[remark] != 1 or any(word != "" for word in others):
        return []
    text = f"{place(-1, index)} holds only {remark!r}, in column {name!r}"
    return [Fault("footer", None, text, "delete it", (_skipping(index, -1),))]


class Sum(NamedTuple):
    """Of some of a column's numbers: their sum, how many are not 0, and the largest size."""

    total: float = 0
    terms: int = 0
    largest: float = 0

    def plus(self, values: np.ndarray) -> Sum:
        """With these numbers too."""
        values = values[abs(values) > 0]
        with np.errstate(all="ignore"):
            total = self.total + values.sum()
        return Sum(total, self.terms + len(values), float(abs(values).max(initial=self.largest)))


def summed(sums: Mapping[str, Sum], columns: Columns) -> dict[str, Sum]:
    """The sums of the first columns, with one more chunk."""
    first = islice(columns.items(), _SUMMED_COLUMNS)
    return {name: sums.get(name, Sum()).plus(column.values) for name, column in first}


def refuse_totals(
    index: pd.Index, columns: Columns, sums: Mapping[str, Sum], exempt: Collection[str]
) -> None:
    """Looks at the last row, given the `sums` of earlier chunks. In the `exempt` columns,
    "Average" may well be a level."""
    labelled = {name: column for name, column in columns.items() if name not in exempt}
    if sign := _total_label(labelled) or _summing(columns, sums):
        text = f"{place(-1, index)} looks like a row of totals: {sign}"
        raise refusal("totals", text, "delete it", _skipping(index, -1))


def _total_label(columns: Columns) -> str | None:
    for name, column in columns.items():
        label, codes = _word(column, -1) or "", column.codes
        if _TOTAL.fullmatch(label.rstrip(":")) and (codes == codes[-1]).sum() == 1 < len(codes):
            return f"it has {label!r} in column {name!r}"
    return None


def _summing(columns: Columns, sums: Mapping[str, Sum]) -> str | None:
    """Whether most numbers in the last row are their columns' sums, beyond coincidence."""
    ends = {name: c.numbers[c.codes[-1]] for name, c in islice(columns.items(), _SUMMED_COLUMNS)}
    ends = {name: end for name, end in ends.items() if abs(end) > 0}
    found = [n for n, end in ends.items() if _is_sum(end, columns[n], sums.get(n, Sum()))]
    return f"it sums column {found[0]!r}" if len(found) > len(ends) / 2 else None


def _is_sum(end: float, column: Column, earlier: Sum) -> bool:
    if (abs(column.numbers) > abs(end)).any():  # The usual case, seen in the distinct cells alone.
        return False
    total, terms, largest = earlier.plus(column.values[:-1])
    return terms >= 8 and largest < abs(end) and math.isclose(end, total, rel_tol=1e-4)
