"""Categories as integer codes."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxlr.data.arrays import is_pandas
from jaxlr.readers.matching import UNKNOWN, in_order, match

__all__ = ["MISSING", "UNKNOWN", "Factor", "factorize", "in_order", "items", "match"]

MISSING = -1  # The code of a missing value.
_FEW_VALUES = 10  # Up to here, one comparison for each value is quicker than `bincount`.


class Factor(NamedTuple):
    """`values[codes[i]]` is row i. `declared` says that the user chose the values' order."""

    codes: np.ndarray
    values: np.ndarray
    declared: bool = False

    def rows(self, index: np.ndarray) -> Factor:
        """The rows at `index`."""
        return self._replace(codes=self.codes[index])

    def totals(self, weight: np.ndarray | None) -> dict[Hashable, float]:
        """The weight that each value carries. Missing values count under None."""
        if weight is None and len(self.values) <= _FEW_VALUES:
            codes = range(MISSING, len(self.values))
            sums = np.array([np.count_nonzero(self.codes == code) for code in codes])
        else:
            sums = np.bincount(np.add(self.codes, 1, dtype=np.intp), weight, len(self.values) + 1)
        return dict(zip([None, *items(self.values)], sums.tolist(), strict=True))

    def recoded(self, positions: Sequence[int], missing: int = MISSING) -> np.ndarray:
        """The codes after value i moves to `positions[i]`."""
        if [missing, *positions] == list(range(MISSING, len(positions))):
            return self.codes
        return np.array([*positions, missing], np.int32).take(self.codes)


def items(values: np.ndarray) -> list[Any]:
    """Python's own scalars, except for dates, which `tolist` can turn into integers."""
    return list(values) if values.dtype.kind in "mM" else values.tolist()


def factorize(values: Any) -> Factor:
    """Codes for a Series, a Categorical or a one-dimensional NumPy array."""
    if getattr(values.dtype, "name", None) == "category":
        categorical = values.array if is_pandas(values, "Series") else values
        return Factor(categorical.codes.astype(np.int32), np.asarray(categorical.categories), True)
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf" and len(values):
        array = np.asarray(values)
        low, high = array.min().item(), array.max().item()
        if -1000 <= low <= high <= 10_000:
            codes = array.astype(np.int32)
            if array.dtype.kind != "f" or (codes == array).all():
                codes -= int(low)
                return Factor(codes, np.arange(low, high + 1).astype(array.dtype))
    import pandas as pd

    codes, uniques = pd.factorize(values)
    return Factor(codes.astype(np.int32), np.asarray(uniques))
