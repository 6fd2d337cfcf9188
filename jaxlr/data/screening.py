"""Refuses text columns that are not really categories, which would expand into useless terms."""

import re
from collections.abc import Hashable, Mapping

from jaxlr import limits
from jaxlr.data.features import date_problem
from jaxlr.errors import Problem, listing

_FEW = 20  # No column with so few distinct values is mistaken for an identifier.
_NUMBER = re.compile(r"[-+−]?[$€£]? ?(\d[\d,.' ]*|[.,]\d+)(e[-+]?\d+)? ?[%$€£]?", re.IGNORECASE)
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"(\d{{4}}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{{2,4}}|\d\d?:\d\d(:\d\d)?"
    rf"|\d\d?[- ]{_MONTH}[- ,]+\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})([ T].*)?",
    re.IGNORECASE,
)
_AS_CATEGORIES = 'or use .astype("category") if its values really are categories'


def mostly_unique(n_values: int, n_rows: int) -> bool:
    """Whether values are too seldom repeated to be categories or classes."""
    return n_values > max(_FEW, n_rows / 2)


def screen(name: str, counts: Mapping[Hashable, float], declared: bool) -> Problem | None:
    """What is wrong with a column, given the rows that hold each value. Categoricals pass."""
    present = {value: count for value, count in counts.items() if value is not None and count}
    if len(present) > limits.MOST_LEVELS:
        fault = f"column {name!r} has {len(present):,} levels"
        return Problem("levels", name, fault, f"the limit is {limits.MOST_LEVELS:,}, so drop it")
    if declared or not present:
        return None
    n_rows = int(sum(present.values()))
    texts = {str(value).strip(): count for value, count in present.items()}
    if sum(count for text, count in texts.items() if _DATE.fullmatch(text)) > 0.8 * n_rows:
        return date_problem(name)
    words = [text for text in texts if not _NUMBER.fullmatch(text)]
    small_codes = len(texts) <= _FEW and all(text.isdigit() for text in texts)
    if not small_codes and len(words) <= len(texts) / 5:
        found = f"numbers, but also {listing(words)}" if words else "numbers as text"
        fault = f"column {name!r} holds {found}"
        return Problem("stray", name, fault, f"convert it to numbers, {_AS_CATEGORIES}")
    if mostly_unique(len(present), n_rows):
        fault = (
            f"column {name!r} looks like an identifier or free text, with {len(present):,} "
            f"different values in {n_rows:,} rows"
        )
        return Problem("identifier", name, fault, f"drop it, {_AS_CATEGORIES}")
    return None
