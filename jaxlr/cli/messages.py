"""Errors and remarks for standard error, with each remedy worded as a flag."""

import shlex
import sys
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from typing import Any

from jaxlr.errors import DataError, Fault, Remedy, printable

# Faults that one flag settles, with no judgement about the data.
_DROPPED = {"identifier", "date", "levels", "type", "empty", "text"}
_GAPS = {"missing", "unlabelled"}


def tell(message: str) -> None:
    """One line on standard error."""
    print(f"jaxlr: {printable(message)}", file=sys.stderr)


def worded(fault: Fault, args: Namespace) -> str:
    """A fault with those of its remedies that this command has a flag for."""
    return fault.worded(partial(_as_flag, args))


def _as_flag(args: Namespace, remedy: Remedy) -> str | None:
    option, value = remedy.option, remedy.value
    if not hasattr(args, option) or (value == "impute" and not _can_impute(args)):
        return None
    if (option, value) == ("standardize", True):
        return "leave out --no-standardize"
    return f"pass {_flag(option, value)}"


def _can_impute(args: Namespace) -> bool:
    return args.command in ("train", "check") and not getattr(args, "stream", False)


def _flag(keyword: str, value: Any) -> str:
    flag = "--" + keyword.replace("_", "-")
    if value is True:
        return flag
    text = ",".join(map(_item, value)) if isinstance(value, list) else str(value)
    return flag + ("=" if text.startswith("-") else " ") + _for_shell(text)


def _for_shell(text: str) -> str:
    """A message spells out control characters, and only $'...' reads them back."""
    if text.isprintable():
        return shlex.quote(text)
    spelled = printable(text.replace("\\", "\\u005c").replace("'", "\\u0027"))
    return "$'{}'".format(spelled.replace("\\x", "\\u00"))


def _item(value: object) -> str:
    text = str(value)
    return '"{}"'.format(text.replace('"', '""')) if "," in text or '"' in text else text


def error_lines(error: Exception, args: Namespace) -> Iterator[str]:
    """A line for each fault, and for several, the flags that settle them together."""
    if not isinstance(error, DataError):
        yield f"error: {_describe(error)}"
        return
    yield from (f"error: {worded(fault, args)}" for fault in error.problems)
    kinds = {fault.kind for fault in error.problems}
    if len(error.problems) > 1 and kinds <= _DROPPED | _GAPS:
        dropped = [fault.column for fault in error.problems if fault.kind in _DROPPED]
        flags = [_flag("drop", dropped)] * bool(dropped)
        flags += [_flag("missing", "impute" if _can_impute(args) else "drop")] * bool(kinds & _GAPS)
        yield f"to settle them all, add: {' '.join(flags)}"


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return "out of memory; jaxlr train --stream reads a large table in passes"
    text = "; ".join(str(error).splitlines())
    if isinstance(error, ValueError | TypeError | ImportError | OSError):
        return text
    return f"{type(error).__name__}: {text} (JAXLR_TRACEBACK=1 shows where)"
