"""Categories as integer codes."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxlr.data.arrays import is_pandas
from jaxlr.readers.matching import UNKNOWN, in_order, match

__all__ = ["MISSING", "UNKNOWN", "Factor", "factorize", "in_order", "items", "match"]

MISSING = -1  # The code of a missing value.


class Factor(NamedTuple):
    """`values[codes[i]]` is row i. `declared` says that the user chose the values' order."""

    codes: np.ndarray
    values: np.ndarray
    declared: bool = False

    def rows(self, index: np.ndarray) -> "Factor":
        """The rows at `index`."""
        return self._replace(codes=self.codes[index])

    def totals(self, weight: np.ndarray | None) -> dict[Hashable, float]:
        """The weight that each value carries. Missing values count under None."""
        sums = np.bincount(self.codes + 1, weight, len(self.values) + 1).tolist()
        return dict(zip([None, *items(self.values)], sums, strict=True))

    def recoded(self, positions: Sequence[int], missing: int = MISSING) -> np.ndarray:
        """The codes after value i moves to `positions[i]`."""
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
        if -1000 <= low <= high <= 10_000 and ((codes := array.astype(np.int32)) == array).all():
            return Factor(codes - int(low), np.arange(low, high + 1).astype(array.dtype))
    import pandas as pd

    codes, uniques = pd.factorize(values)
    return Factor(codes.astype(np.int32), np.asarray(uniques))
