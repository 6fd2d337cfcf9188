"""A column of text cells, in which each distinct cell is read once."""

from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxlr.readers.cells import UNCLEAR, number, tidy

_INTEGRAL = b"0123456789+- \0"
# For each decimal mark, the bytes of a number that `float` can read with no more ado.
_PLAIN = {None: b"eE.", ".": b"eE.", ",": b"eE,", UNCLEAR: b"eE"}


class Column(NamedTuple):
    """Row i holds `cells[codes[i]]`, and the codes are handed out in order of appearance."""

    codes: np.ndarray
    cells: np.ndarray  # As they were written.
    numbers: np.ndarray  # NaN where a cell is not one.
    words: dict[int, str]  # Each other cell's tidy text, which is empty if it is missing.

    @property
    def values(self) -> np.ndarray:
        """The number in each row."""
        return self.numbers.take(self.codes)

    def texts(self) -> list[str]:
        """The tidy text of every distinct cell, numbers included."""
        found = map(self.words.get, range(len(self.cells)))
        return [
            tidy(decoded(c)) if w is None else w for c, w in zip(self.cells, found, strict=True)
        ]

    def is_integral(self, decimal: str | None) -> bool:
        """Whether every cell is written as an integer that int64 holds."""
        if self.words or abs(self.numbers).max() >= 2**63:
            return False
        written = (
            self.cells.tobytes() if self.cells.dtype.kind == "S" else "".join(self.cells).encode()
        )
        return not any(mark in written for mark in _PLAIN[decimal])

    def integers(self) -> np.ndarray:
        """The integer in each row, exact even where a float would be rounded."""
        integers = self.numbers.astype(np.int64)
        for code in np.flatnonzero(abs(self.numbers) >= 2**53):
            digits = int("".join(filter(str.isdecimal, decoded(self.cells[code]))))
            integers[code] = digits if integers[code] > 0 else -digits
        return integers.take(self.codes)


def decoded(cell: str | bytes) -> str:
    """A cell as it was written."""
    return cell.decode() if isinstance(cell, bytes) else cell


def read_column(cells: np.ndarray, decimal: str | None, missing: Collection[str] = ()) -> Column:
    """Finds the numbers and the words. `missing` holds texts and numbers that count as blank."""
    codes, distinct = _factorized(cells, decimal)
    numbers, words = _plain_numbers(distinct, decimal), {}
    for code in np.flatnonzero(np.isnan(numbers)).tolist():
        text = tidy(decoded(distinct[code]))
        if (found := number(text, decimal)) is None:
            words[code] = "" if text in missing else text
        else:
            numbers[code] = found
    for text in missing:
        found = number(text) if number(text, decimal) is None else number(text, decimal)
        words |= dict.fromkeys(np.flatnonzero(numbers == found).tolist(), "")
    if missing:
        numbers[list(words)] = np.nan
    return Column(codes, distinct, numbers, words)


def _factorized(cells: np.ndarray, decimal: str | None) -> tuple[np.ndarray, np.ndarray]:
    if cells.dtype.kind == "O":
        return pd.factorize(cells)
    if cells.itemsize == 8:
        codes, distinct = pd.factorize(cells.view(np.uint64), size_hint=min(len(cells), 1 << 14))
        return codes, distinct.view(cells.dtype)
    if _is_plain(cells, decimal):  # Long numbers seldom repeat.
        return np.arange(len(cells)), cells
    codes, distinct = pd.factorize(cells.astype(object))
    return codes, distinct.astype(cells.dtype)


def _is_plain(cells: np.ndarray, decimal: str | None) -> bool:
    return not cells.tobytes().translate(None, _INTEGRAL + _PLAIN[decimal])


def _plain_numbers(cells: np.ndarray, decimal: str | None) -> np.ndarray:
    """The cells that hold only digits, signs and marks, all read by one call. The rest are NaN."""
    numbers = np.full(len(cells), np.nan)
    if cells.dtype.kind == "O":
        return numbers
    plain = cells != b""
    if not _is_plain(cells, decimal):
        allowed = np.frombuffer(_INTEGRAL + _PLAIN[decimal], np.uint8)
        plain &= np.isin(cells[:, None].view(np.uint8), allowed).all(1)
    if decimal == ",":
        cells = np.frombuffer(cells.tobytes().replace(b",", b"."), cells.dtype)
    with suppress(ValueError), np.errstate(over="ignore"):  # A date passes for plain.
        numbers[plain] = cells[plain].astype(float)
    return numbers


def are_blank(cells: np.ndarray) -> np.ndarray:
    """Whether each cell holds only white space."""
    if cells.dtype.kind == "O":
        return np.fromiter((not cell.strip() for cell in cells), bool, len(cells))
    first = cells[:, None].view(np.uint8)[:, 0]
    blank = first == 0
    padded = np.flatnonzero((first <= ord(" ")) & ~blank)
    blank[padded] = np.strings.isspace(cells[padded])
    return blank
