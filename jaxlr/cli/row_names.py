"""Finds columns that only number or name the rows. They would leak the file's order."""

import re

import numpy as np
import pandas as pd

from jaxlr.data.screening import screen

_NAMED_SO = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|guid)|id[\W_].*|index|idx|row[\W_]?(names?|num(ber)?|no)?|obs"
    r"|no\.?|nr\.?|#|unnamed: 0|name)|.*[a-z](Id|ID)"
)
_FEW_ROWS, _MANY_ROWS = 20, 100


def row_naming(column: pd.Series, unnamed: bool) -> str | None:
    """Whether the column "numbers" or "names" the rows. `unnamed` is how an index gets saved."""
    named_so = unnamed or bool(_NAMED_SO.fullmatch(str(column.name)))
    if column.dtype.kind in "iuf":
        return "numbers" if _is_count(column.to_numpy(float), named_so) else None
    if column.dtype.kind != "O" or pd.api.types.infer_dtype(column) not in (
        "string",
        "categorical",
    ):
        return None
    if column.hasnans or not column.is_unique:
        return None
    refusal = screen(str(column.name), dict.fromkeys(column, 1), declared=False)
    return "names" if named_so or (refusal and refusal.kind == "identifier") else None


def _is_count(values: np.ndarray, named_so: bool) -> bool:
    """A short run of whole numbers may well be doses or years, unless its name says otherwise."""
    n = len(values)
    if not np.isfinite(values).all() or not (named_so or np.ptp(values) == n - 1):
        return False
    if (values % 1).any() or len(np.unique(values)) < n:
        return False
    return named_so or n >= (_FEW_ROWS if values.min() in (0, 1) else _MANY_ROWS)
