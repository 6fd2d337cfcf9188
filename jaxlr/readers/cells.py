"""What the text of one cell can mean."""

import re
import unicodedata
from collections.abc import Collection

_MARKERS = {"na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "\\n", "?", "-", "--", "."}
_TRUTHS = {"true": True, "false": False}
_INFINITY = re.compile(r"[-+]?inf(inity)?", re.IGNORECASE)
_FAILED_FORMULA = re.compile(
    r"#(DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!|CALC!|FIELD!|ERROR!)|Err:5\d\d|#{5,}"
)
_CODE = re.compile(r"0\d|\d+[eE]\d+$|-?\d{16,}$")

# A decimal mark that no cell holds. Under it, a number with a point or a comma stays in doubt.
UNCLEAR = "\x1f"


def _number_pattern(decimal: str, thousands: str = "") -> re.Pattern[str]:
    grouped = rf"|[1-9]\d{{0,2}}(?:[{thousands}'’ \xa0\u202f]\d{{3}})+" if thousands else ""
    return re.compile(
        rf"[-+−]?(?:(?:\d+{grouped})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?"
    )


_PATTERNS = {
    None: _number_pattern("."),
    UNCLEAR: _number_pattern(UNCLEAR),
    ".": _number_pattern(".", ","),
    ",": _number_pattern(",", "."),
}
_POINT = str.maketrans("−", "-", ",'’ \xa0\u202f")
_COMMA = str.maketrans("−,", "-.", ".'’ \xa0\u202f")


def tidy(text: str) -> str:
    """Without padding, and with each accent stored one way."""
    return unicodedata.normalize("NFC", text.replace("\0", "").strip())


def number(text: str, decimal: str | None = None) -> float | None:
    """The number that `text` spells, if any. Thousands are understood once `decimal` is known.

    >>> number("1.234,5", ","), number("1,234", "."), number("1,234")
    (1234.5, 1234.0, None)
    """
    if not _PATTERNS[decimal].fullmatch(text):
        return None
    return float(text.translate(_COMMA if decimal == "," else _POINT))


def truth(text: str) -> bool | None:
    """True or false, in any case."""
    return _TRUTHS.get(text.lower())


def infinity(text: str) -> float | None:
    """The infinity that `text` spells, if any. Among words, "Inf" is one of them."""
    return float(text) if _INFINITY.fullmatch(text) else None


def is_failed_formula(text: str) -> bool:
    """Whether a spreadsheet wrote this in place of a value, as it does #DIV/0!."""
    return bool(_FAILED_FORMULA.fullmatch(text))


def is_marker(text: str) -> bool:
    """Whether this is a usual way to write a missing value. Among words it may be a real one."""
    return text.lower() in _MARKERS


def is_entry(text: str) -> bool:
    """Whether this is neither blank nor a marker."""
    return bool(text) and not is_marker(text)


def is_number(text: str) -> bool:
    """Whether this is a number with either decimal mark."""
    return bool(_PATTERNS["."].fullmatch(text) or _PATTERNS[","].fullmatch(text))


def mostly_numbers(texts: Collection[str]) -> bool:
    """Whether more than half of the entries are numbers."""
    entries = list(filter(is_entry, texts))
    return sum(map(is_number, entries)) > len(entries) / 2


def proves(text: str, decimal: str) -> bool:
    """Whether `text` is a number with this decimal mark and with no other.

    >>> proves("12,5", ","), proves("12,500", ",")
    (True, False)
    """
    other = "," if decimal == "." else "."
    return bool(_PATTERNS[decimal].fullmatch(text)) and not _PATTERNS[other].fullmatch(text)


def is_code(text: str) -> bool:
    """Whether this could change if read as a number: 007, 1E3, or more digits than a float has."""
    return bool(_CODE.match(text))
