"""How a text file separates and quotes its cells."""

import re
from collections import Counter
from typing import NamedTuple

from jaxlr.readers.matching import match
from jaxlr.readers.options import Habits

_SEPARATORS = "\t;|,"  # Where two fit equally well, the rarer in text wins.
_DOUBLE, _SINGLE = r'"(?:[^"]++|"")*+"', r"'(?:[^'\n]++|'')*+'"
_QUOTED = re.compile(rf"(?<![^\n\t;|, ])(?:{_DOUBLE}|{_SINGLE})(?![^\n\t;|, ])")
_NUMBER = r"[-+]?[\d.]++,\d++(?:\.\d++)?"  # With a comma that other separators show to be its own.
_DECIMAL_COMMA = re.compile(rf"(?m)(?<=[\t;| ]){_NUMBER}(?=[\t;|\n ])|^{_NUMBER}(?=[\t;| ])")


class Dialect(NamedTuple):
    """A space as `separator` stands for any run of white space."""

    separator: str
    quote: str
    padded: bool  # Whether spaces follow the separator.
    opens_quoted: bool  # Whether rows start with a quoted cell, as R's do.
    lengths: list[int]  # The number of cells in each of the first lines.


def find_dialect(sample: str, separator: str | None, habits: Habits) -> Dialect:
    """The dialect of a file's first lines."""
    separator = separator or _find_separator(sample, habits)
    before = r"\s" if separator == " " else re.escape(separator)
    start = rf"(?<![^\n{before}]) *+"
    openings = re.findall(rf"{start}(?:({_SINGLE}) *(?![^\n{before}])|['\"])", sample)
    quote = (
        "'" if openings and all(openings) else '"'
    )  # An apostrophe opens a cell it never closes.
    quoted = rf"{start}{quote}(?:[^{quote}]++|{quote * 2})*+{quote}"
    lines = re.sub(quoted, quote, sample).removesuffix("\n").split("\n")
    lengths = [len(line.split(None if separator == " " else separator)) for line in lines]
    opens_quoted = "\n".join(lines).strip().rpartition("\n")[2].lstrip().startswith(quote)
    return Dialect(separator, quote, f"{separator} " in sample, opens_quoted, lengths)


def _find_separator(sample: str, habits: Habits) -> str:
    """The one that cuts the most lines into the same number of cells. Spaces come last."""
    bare = _DECIMAL_COMMA.sub("0", _QUOTED.sub("q", sample))
    lines = [line for line in bare.split("\n") if line.strip()]
    if not lines or match([lines[0]], habits.names) == [0]:
        return habits.separator or ","

    def agreement(separator: str) -> int:
        counts = Counter(filter(None, (line.count(separator) for line in lines)))
        return max(counts.values(), default=0)

    lower = lines[len(lines) // 2 :]  # Below any title.
    usual = (habits.separator or "").strip(" ")
    common = [s for s in usual + _SEPARATORS if 2 * sum(s in line for line in lower) >= len(lower)]
    if common:
        return max(common, key=agreement)
    if _is_spaced(lines, lower):
        return " "
    return max("," + _SEPARATORS, key=agreement)


def _is_spaced(lines: list[str], lower: list[str]) -> bool:
    """Whether words are cells. A single column of phrases has one word in its first line, and no
    line of names above its numbers."""
    if set(lines[0]) & set(_SEPARATORS):
        return False
    if 2 * sum(len(line.split()) > 1 for line in lower) <= len(lower):
        return False
    width, digit = len(lower[-1].split()), re.compile(r"\d").search
    named = any(len(line.split()) == width and not digit(line) for line in lines)
    opens_with_names = len(lines[0].split()) > 1 or lines[0] == "q"
    return opens_with_names or (named and all(map(digit, lower)))
