"""Applies what has been settled about each column to a chunk of records."""

from collections.abc import Hashable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from jaxlr.errors import DataError, Fault, Remedy, place
from jaxlr.readers.cells import infinity, is_failed_formula, is_marker, is_number, number, truth
from jaxlr.readers.columns import Column, decoded, read_column
from jaxlr.readers.declared import as_cells
from jaxlr.readers.matching import UNKNOWN, in_order, match, respellings
from jaxlr.readers.options import ReadOptions
from jaxlr.readers.records import Records

DECIMAL_MARKS = Remedy("decimal", ",", "for a decimal comma"), Remedy("decimal", ".", "for a point")


class Rule(NamedTuple):
    """How to read a column. A level that is respelled as None is missing."""

    kind: Literal["integer", "number", "truth", "level", "verbatim"]
    respelled: Mapping[str, str | None] = MappingProxyType({})
    known: Sequence[Hashable] | None = None  # A trained model's levels, which settle all doubt.
    categorical: bool = False  # Whether the result is a Categorical.


def convert(records: Records, rules: Mapping[str, Rule], options: ReadOptions) -> pd.DataFrame:
    """The columns that have a rule, in the file's order."""
    columns = {
        name: _converted(name, column, rules[name], records.index, options)
        for name, column in records.columns.items()
        if name in rules
    }
    return pd.DataFrame(columns, records.index, copy=False)


def failed_formula(name: str, where: str, words: list[str]) -> Fault:
    """The refusal of cells such as #DIV/0!."""
    text = f"column {name!r} holds a spreadsheet's error, {where}"
    missing = Remedy("missing_values", words, "if that means missing")
    return Fault("formula", name, text, "correct the formula", (missing,))


def _converted(name: str, column: Any, rule: Rule, index: pd.Index, options: ReadOptions) -> Any:
    if isinstance(column, pd.Series) and rule.known is not None:
        column = read_column(as_cells(column), None, options.missing_values)
    if rule.kind == "verbatim":
        if isinstance(column, pd.Series):
            return column
        return _coded(column, [decoded(cell) or None for cell in column.cells], categorical=False)
    if rule.kind == "level":
        return _coded(column, _levels(column, rule, options), rule.categorical)
    if isinstance(column, pd.Series):
        values = _masked(column, options.missing_values)
    else:
        values = column.integers() if rule.kind == "integer" else _numbers(name, column, index)
    if rule.kind == "truth":
        values = pd.array(values, "boolean") if np.isnan(values).any() else values.astype(bool)
    return _as_categories(values) if rule.categorical else values


def _masked(column: pd.Series, missing: Sequence[str]) -> pd.Series:
    numbers = [found for text in missing if (found := number(text)) is not None]
    if isinstance(column.dtype, pd.CategoricalDtype):
        marked = column.cat.categories.intersection([*missing, *numbers])
        return column.cat.remove_categories(marked) if len(marked) else column
    return column.mask(column.isin(numbers)) if numbers and column.dtype.kind in "iuf" else column


def _numbers(name: str, column: Column, index: pd.Index) -> np.ndarray:
    if not (entries := {c: w for c, w in column.words.items() if w and not is_marker(w)}):
        return column.values
    numbers = column.numbers.copy()
    for code, word in entries.items():
        if (value := infinity(word) or truth(word)) is None:
            raise DataError([_stray(name, word, int((column.codes == code).argmax()), index)])
        numbers[code] = value
    return numbers.take(column.codes)


def _stray(name: str, word: str, row: int, index: pd.Index) -> Fault:
    where = f"{word!r} in {place(row, index)}"
    if is_failed_formula(word):
        return failed_formula(name, where, [word])
    missing = Remedy("missing_values", [word], "if that means missing")
    skip = Remedy("skip_lines", [int(index[row])], "if that is a row of units or remarks")
    remedies = DECIMAL_MARKS if is_number(word) else (missing, skip)
    return Fault(
        "word", name, f"column {name!r} is numeric, but holds {where}", "correct it", remedies
    )


def _levels(column: Column, rule: Rule, options: ReadOptions) -> list[Any]:
    """Each distinct cell's level, or None if it is missing."""
    texts = column.texts()
    if rule.known is None:
        return [rule.respelled.get(text, text) or None for text in texts]
    known = [level for level in rule.known if level is not None]
    merged = respellings(texts, known) if options.case == "merge" else {}
    values = [
        truth(t) if n != n else n for t, n in zip(texts, column.numbers.tolist(), strict=True)
    ]
    # A number is matched by value only to numbers, so that 7 is not the code "007" or "7.0".
    numbers = {level: level for level in known if not isinstance(level, str)}
    return [
        known[at]
        if at != UNKNOWN
        else numbers.get(value, merged.get(text, None if is_marker(text) else text or None))
        for text, value, at in zip(texts, values, match(texts, known), strict=True)
    ]


def _coded(column: Column, levels: list[Any], categorical: bool) -> Any:
    categories = in_order(set(levels) - {None})
    positions = {level: position for position, level in enumerate(categories)}
    dtype = np.min_scalar_type(-len(categories) - 2)
    codes = np.array([positions.get(level, -1) for level in levels], dtype).take(column.codes)
    known = pd.Index(categories, tupleize_cols=False)
    if categorical or not categories:
        return pd.Categorical.from_codes(codes, known, validate=False)
    return known.array.take(codes, allow_fill=True)


def _as_categories(values: Any) -> pd.Categorical:
    """A Categorical in which whole numbers are integers, even where gaps had made them floats."""
    coded = pd.Categorical(values)
    levels = coded.categories.to_numpy()
    if levels.dtype.kind == "f" and (abs(levels) < 2**53).all() and not (levels % 1).any():
        return coded.rename_categories(levels.astype(np.int64))
    return coded
