"""Finds columns that only number or name the rows. They would leak the file's order."""

import re

import numpy as np
import pandas as pd

from jaxlr.readers.screening import mostly_unique, screen

_NAMED_SO = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|guid)|id[\W_].*|index|idx|row[\W_]?(names?|num(ber)?|no)?|obs"
    r"|no\.?|nr\.?|#|unnamed: 0|name"
    r"|(acc(oun)?t|card|case|client|cust(omer)?|emp(loyee)?|invoice|item|loan|member|order"
    r"|passenger|patient|person|policy|record|respondent|row|sample|seq|serial|student|subject"
    r"|ticket|transaction|user)[\W_]?(id|key|code|no\.?|nr|nbr|num(ber)?|#))|.*[a-z](Id|ID)"
)
# "lipid" and "hhid" end alike, so such a name needs values of one length, as codes have. Sums of
# money can have those too.
_HINTED = re.compile(r"(?i)(?!.*paid$|(.*[\W_])?[ab]id$).*(id|key|code|no|nr|nbr|num(ber)?)")
_RANKED = re.compile(r"(?i:(.*[\W_])?(rank(ing)?|position|place|placing)([\W_].*)?)|.*[a-z]Rank")
_FEW_ROWS, _MANY_ROWS, _CODE_DIGITS = 20, 100, 6


def row_naming(column: pd.Series, unnamed: bool) -> str | None:
    """Why the column is no feature, if it is none. `unnamed` is how an index gets saved."""
    name = str(column.name)
    named_so = unnamed or bool(_NAMED_SO.fullmatch(name))
    if column.dtype.kind in "iuf":
        return _numbering(name, column.dropna().to_numpy(float), named_so)
    if pd.api.types.infer_dtype(column) not in ("string", "categorical"):
        return None
    if column.hasnans or not column.is_unique:
        return None
    refusal = screen(name, dict.fromkeys(column, 1), declared=False)
    naming = named_so or (refusal and refusal.kind == "identifier")
    return "only names the rows: no value repeats" if naming else None


def _numbering(name: str, values: np.ndarray, named_so: bool) -> str | None:
    """A short run of whole numbers may well be doses or years, unless its name says otherwise."""
    if not (n := len(values)) or not np.isfinite(values).all():
        return None
    low, high = values.min(), values.max()
    digits = {len(f"{end:.0f}") for end in (low, high)}
    coded = _HINTED.fullmatch(name) and low > 0 and len(digits) == 1 and max(digits) >= _CODE_DIGITS
    long_enough = n >= (_FEW_ROWS if low in (0, 1) else _MANY_ROWS)
    is_run = high - low == n - 1 and long_enough and not _RANKED.fullmatch(name)
    if not (named_so or coded or is_run) or (values % 1).any():
        return None
    distinct = len(np.unique(values))
    if (named_so and mostly_unique(distinct, n)) or ((named_so or coded) and distinct == n):
        return "only numbers the rows: its name and its distinct whole numbers say so"
    return f"only numbers the rows, from {low:.0f} to {high:.0f}" if distinct == n else None
