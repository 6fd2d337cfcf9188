"""How to read a file."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple


class ReadOptions(NamedTuple):
    """The keywords of `read_table`, which documents them."""

    columns: Sequence[str] | None = None
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    verbatim: Sequence[str] = ()
    missing_values: Sequence[str] = ()
    keep_levels: Sequence[str] = ()
    case: Literal["error", "merge", "keep"] = "error"
    decimal: Literal[".", ","] | None = None
    separator: str | None = None
    encoding: str | None = None
    header: int | None = None
    names: Sequence[str] | None = None
    skip_lines: Sequence[int] = ()
    sheet: str | None = None


class Habits(NamedTuple):
    """How a file was written. Training's habits settle what a short file leaves open."""

    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    names: Sequence[str] = ()  # The columns that a model needs, which show the header.


_LISTS = ("columns", "drop", "categorical", "verbatim", "missing_values", "keep_levels", "names")


def checked_options(**given: Any) -> ReadOptions:
    """The options from keywords. A lone name or marker stands for a list of one."""
    for key in _LISTS:
        if (value := given.get(key)) is not None:
            values = [value] if isinstance(value, str | int | float) else value
            given[key] = tuple(map(str, values))
    options = ReadOptions(**given)
    if options.case not in ("error", "merge", "keep"):
        raise ValueError(f"case is {options.case!r}, but must be 'error', 'merge' or 'keep'")
    if options.decimal not in (None, ".", ","):
        raise ValueError(f"decimal is {options.decimal!r}, but must be '.' or ','")
    if options.separator is not None and len(options.separator) != 1:
        raise ValueError(f"separator is {options.separator!r}, but must be one character")
    if options.separator in ("\n", "\r", '"', "\0"):
        raise ValueError(f"separator is {options.separator!r}, which cannot separate cells")
    if (options.header or 0) < 0:
        raise ValueError(f"header is {options.header}, but must be a line number, or 0 for none")
    return options
