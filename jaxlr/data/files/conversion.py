"""Applies what has been settled about each column to a chunk of records."""

from collections.abc import Hashable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from jaxlr.data.arrays import place
from jaxlr.data.factors import MISSING, UNKNOWN, Factor, in_order, match
from jaxlr.data.files.cells import as_whole, is_marker, is_number, number, truth
from jaxlr.data.files.options import Options
from jaxlr.data.files.records import Records, as_factor
from jaxlr.errors import DataError, Problem


class Rule(NamedTuple):
    """How to read a column. A level that is respelled as None is missing."""

    kind: Literal["number", "truth", "level", "verbatim"]
    respelled: Mapping[str, str | None] = MappingProxyType({})
    known: Sequence[Hashable] | None = None  # A trained model's levels, which settle all doubt.


def convert(
    records: Records, rules: Mapping[str, Rule], decimal: str | None, options: Options
) -> pd.DataFrame:
    """Numbers and truths, and levels as Categoricals."""
    frame, marked = records.frame.copy(deep=False), set(options.missing_values)
    for name, rule in rules.items():
        if name not in frame or not (name in records.texts or rule.kind == "level"):
            continue
        factor = records.texts.get(name) or as_factor(frame[name])
        cells = [None if _spelling(cell) in marked else cell for cell in factor.values]
        if rule.kind == "level":
            frame[name] = _categorical(factor, _levels(cells, rule, decimal))
        else:
            frame[name] = _numbers(factor, cells, rule, decimal, frame[name])
    found = (
        number(text) if number(text, decimal) is None else number(text, decimal) for text in marked
    )
    codes = [code for code in found if code is not None]
    for name in frame.select_dtypes("number").columns if codes else ():
        if name not in options.verbatim:
            frame[name] = frame[name].mask(frame[name].isin(codes))
    return frame


def _value(cell: Any, decimal: str | None) -> Any:
    """The number or truth in a cell, or None."""
    if not isinstance(cell, str):
        return cell
    found = number(cell, decimal)
    return truth(cell) if found is None else found


def _numbers(
    factor: Factor, cells: list[Any], rule: Rule, decimal: str | None, column: pd.Series
) -> Any:
    values = [_value(cell, decimal) for cell in cells]
    for code, (cell, value) in enumerate(zip(cells, values, strict=True)):
        if value is None and cell is not None and not is_marker(cell):
            where = place(int((factor.codes == code).argmax()), column.index)
            fault = f"column {column.name!r} is numeric, but holds {cell!r} in {where}"
            option = (
                "decimal=',' or decimal='.'" if is_number(cell) else f"missing_values={[cell]!r}"
            )
            raise DataError(
                [Problem("word", str(column.name), fault, f"correct it, or pass {option}")]
            )
    numbers = np.array([*values, None], float).take(factor.codes)
    if rule.kind == "truth":
        return pd.array(numbers, "boolean") if np.isnan(numbers).any() else numbers.astype(bool)
    return as_whole(numbers)


def _levels(cells: list[Any], rule: Rule, decimal: str | None) -> list[Any]:
    if rule.known is None:
        texts = [None if cell is None else _spelling(cell) for cell in cells]
        return [text and rule.respelled.get(text, text) for text in texts]
    by_text, by_value = (match(c, rule.known) for c in (cells, [_value(c, decimal) for c in cells]))
    positions = [b if a == UNKNOWN else a for a, b in zip(by_text, by_value, strict=True)]
    return [
        rule.known[at] if at != UNKNOWN else None if is_marker(str(cell)) else cell
        for cell, at in zip(cells, positions, strict=True)
    ]


def _spelling(cell: Any) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _categorical(factor: Factor, levels: list[Any]) -> pd.Categorical:
    categories = in_order(set(levels) - {None})
    positions = {level: position for position, level in enumerate(categories)}
    codes = factor.recoded([positions.get(level, MISSING) for level in levels])
    return pd.Categorical.from_codes(codes, pd.Index(categories), validate=False)
