"""Refuses text columns that are not really categories, which would expand into useless terms."""

import re
from collections.abc import Hashable, Mapping

from jaxlr import limits
from jaxlr.errors import Fault, Remedy, listing

_FEW = 20  # No column with so few distinct values is mistaken for an identifier.
_NUMBER = re.compile(r"[-+−]?[$€£]? ?(\d[\d,.' ]*|[.,]\d+)(e[-+]?\d+)? ?[%$€£]?", re.IGNORECASE)
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"(\d{{4}}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{{2,4}}|\d\d?:\d\d(:\d\d)?"
    rf"|\d\d?[- ]{_MONTH}[- ,]+\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})([ T].*)?",
    re.IGNORECASE,
)


def dropping(name: str) -> Remedy:
    """The remedy for a column that training cannot use."""
    return Remedy("drop", [name], by_hand="drop it")


def date_fault(name: str) -> Fault:
    """The refusal of a column of dates."""
    advice = "derive numbers from it, such as the days since a start"
    return Fault("date", name, f"column {name!r} holds dates or times", advice, (dropping(name),))


def mostly_unique(n_values: int, n_rows: int) -> bool:
    """Whether values are too seldom repeated to be categories or classes."""
    return n_values > max(_FEW, n_rows / 2)


def screen(name: str, counts: Mapping[Hashable, float], declared: bool) -> Fault | None:
    """What is wrong with a column, given the rows that hold each value. Categoricals pass."""
    present = {value: count for value, count in counts.items() if value is not None and count}
    if len(present) > limits.MAX_LEVELS:
        fault = f"column {name!r} has {len(present):,} levels, of at most {limits.MAX_LEVELS:,}"
        return Fault("levels", name, fault, "", (dropping(name),))
    if declared or not present:
        return None
    n_rows = int(sum(present.values()))
    texts = {str(value).strip(): count for value, count in present.items()}
    if sum(count for text, count in texts.items() if _DATE.fullmatch(text)) > 0.8 * n_rows:
        return date_fault(name)
    when = "if its values really are categories"
    remedies = dropping(name), Remedy("categorical", [name], when, 'use .astype("category")')
    words = [text for text in texts if not _NUMBER.fullmatch(text)]
    small_codes = len(texts) <= _FEW and all(text.isdigit() for text in texts)
    if not small_codes and len(words) <= len(texts) / 5:
        found = f"numbers, but also {listing(words)}" if words else "numbers as text"
        fault = f"column {name!r} holds {found}"
        return Fault("stray", name, fault, "convert it to numbers", remedies)
    if mostly_unique(len(present), n_rows):
        fault = (
            f"column {name!r} looks like an identifier or free text, with {len(present):,} "
            f"different values in {n_rows:,} rows"
        )
        return Fault("identifier", name, fault, "", remedies)
    return None
