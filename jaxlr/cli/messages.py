"""Errors and remarks for standard error, with the library's keywords turned into flags."""

import ast
import re
import shlex
import sys
from collections.abc import Iterator
from typing import Any

from jaxlr.errors import DataError, Problem, printable

_KEYWORDS = (
    "batch_size case categorical class_weight cov decimal drop encoding epochs features firth "
    "header keep_levels l1 l2 missing missing_values names separator skip_lines tol unseen"
)
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_VALUE = rf"{_QUOTED}|\[(?:{_QUOTED}|[\d, ])*\]|\d+(?:\.\d+)?|True"
_SETTING = re.compile(rf"(?<![\w'\"])({_KEYWORDS.replace(' ', '|')})=({_VALUE})")

# For faults whose remedy in the library is Python code. {} stands for the column.
_DROP_OR_CATEGORICAL = "pass drop={0}, or categorical={0} if its values really are categories"
_TRAINING_REMEDIES = {
    "identifier": _DROP_OR_CATEGORICAL,
    "stray": f"correct it, or {_DROP_OR_CATEGORICAL}",
    "date": "pass drop={0}, or derive numbers from it, such as the days since a start",
    "levels": "pass drop={0}",
    "type": "pass drop={0}",
    "empty": "pass drop={0}",
    "missing": "pass missing='impute' or missing='drop', or drop={0}",
    "target": "logistic regression predicts classes, so pick another --target or group its values",
}
_APPLYING_REMEDIES = {
    "missing": "fill them in, or pass missing='drop' to pass over such rows",
    "no label": "pass missing='drop' to pass over such rows",
}
# Faults that the first flag in the remedy settles, with no judgement about the data.
_PLAIN = {"identifier", "date", "levels", "type", "empty", "text", "missing", "unlabelled"}


def tell(message: str) -> None:
    """One line on standard error."""
    print(f"jaxlr: {printable(message)}", file=sys.stderr)


def as_flags(text: str) -> str:
    """Rewrites the library's advice for the command line.

    >>> as_flags("pass missing_values=['n a', '-x'] or firth=True")
    "pass --missing-values 'n a,-x' or --firth"
    """
    text = text.replace("set standardize=True", "leave out any --no-standardize")
    text = text.replace("without class_weight", "without --class-weight")
    return _SETTING.sub(lambda found: _flag(found[1], ast.literal_eval(found[2])), text)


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


def error_lines(error: Exception, command: str, stream: bool) -> Iterator[str]:
    """A line for each fault, and for several, the flags that settle them together."""
    if not isinstance(error, DataError):
        yield f"error: {_describe(error)}"
        return
    remedies = _TRAINING_REMEDIES if command in ("train", "check") else _APPLYING_REMEDIES
    if stream:
        remedies = remedies | {"missing": "pass missing='drop', or drop={0}"}
    problems = [
        p._replace(remedy=remedies[p.kind].format([p.column])) if p.kind in remedies else p
        for p in error.problems
    ]
    for problem in problems:
        yield f"error: {problem.fault}; {as_flags(problem.remedy)}"
    if len(problems) > 1 and all(problem.kind in _PLAIN for problem in problems):
        yield f"to settle them all, add: {_joint_flags(problems, 'drop' if stream else 'impute')}"


def _joint_flags(problems: list[Problem], missing: str) -> str:
    gaps = [p for p in problems if p.kind in ("missing", "unlabelled")]
    dropped = [p.column for p in problems if p not in gaps]
    flags = [_flag("drop", dropped)] if dropped else []
    return " ".join(flags + [_flag("missing", missing)] * bool(gaps))


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return "out of memory; jaxlr train --stream reads a large table in passes"
    text = as_flags("; ".join(str(error).splitlines()))
    if isinstance(error, ValueError | TypeError | ImportError | OSError):
        return text
    return f"{type(error).__name__}: {text} (JAXLR_TRACEBACK=1 shows where)"
