"""Frames and series of any library as pandas's, and the one rule about their index."""

import sys
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from jaxlr.data.arrays import is_pandas
from jaxlr.errors import Fault, place
from jaxlr.readers.screening import dropping

_LIBRARIES = ("polars", "pyarrow", "narwhals", "modin", "cudf", "duckdb", "_duckdb", "dask")


def foreign(values: Any) -> Any:
    """The narwhals DataFrame or Series for one that is not pandas's, or else None."""
    if not any(kind.__module__.partition(".")[0] in _LIBRARIES for kind in type(values).__mro__):
        return None
    import narwhals.stable.v2 as nw

    arrow = sys.modules.get("pyarrow")
    if arrow and isinstance(values, arrow.Array | arrow.RecordBatch):
        is_array = isinstance(values, arrow.Array)
        values = arrow.chunked_array([values]) if is_array else arrow.table(values)
    found = nw.from_native(values, allow_series=True, pass_through=True)
    found = found.collect() if isinstance(found, nw.LazyFrame) else found
    return found if isinstance(found, nw.DataFrame | nw.Series) else None


def as_pandas(values: Any) -> Any:
    """Any frame or series as pandas's, with its names, categories and nulls. The rest as it is."""
    if (found := foreign(values)) is None:
        return values
    import pandas as pd

    if not hasattr(found, "columns"):
        return pd.Series(_column(found), name=found.name or None, copy=False)
    columns = {name: _column(found[name]) for name in found.columns}
    return pd.DataFrame(columns, pd.RangeIndex(len(found)), copy=False)


def _column(series: Any) -> Any:
    import narwhals.stable.v2 as nw
    import pandas as pd

    dtype = series.dtype
    if dtype in (nw.Categorical, nw.Enum):
        # Only an Enum gives Polars's categories an order. Arrow's dictionaries keep theirs.
        if dtype == nw.Categorical and series.implementation.is_polars():
            return pd.Categorical(series.cast(nw.String).to_numpy())
        levels = dict.fromkeys(series.cat.get_categories().drop_nulls().to_list())
        return pd.Categorical(series.to_list(), list(levels))
    values = series.to_numpy()
    return np.fromiter(values, object, len(values)) if values.ndim > 1 else values


def as_row(X: Any) -> Any:
    """A dict or a pandas Series as a DataFrame of one row. The rest as it is."""
    if not (isinstance(X, Mapping) or is_pandas(X, "Series")):
        return X
    import pandas as pd

    names, values = zip(*X.items(), strict=True) if len(X) else ((), ())
    return pd.DataFrame([values], columns=pd.Index(names, tupleize_cols=False))


def spread_vectors(frame: Any, wanted: Collection[str] | None) -> tuple[Any, list[Fault]]:
    """Puts columns "e[0]", "e[1]", ... in place of a column "e" of vectors. `wanted` holds the
    names that a model has. A tuple is a level, and stays one."""
    import pandas as pd

    blocks, faults = {}, []
    for j, (name, dtype) in enumerate(zip(frame.columns, frame.dtypes, strict=True)):
        if dtype.kind != "O" or dtype.name in ("category", "str", "string"):
            continue
        if wanted is not None and f"{name}[0]" not in wanted:
            continue
        column = frame.iloc[:, j]
        first = next((cell for cell in column if not _is_gap(cell)), None)
        if isinstance(first, list | np.ndarray) or (first is None and wanted is not None):
            width = len(first) if wanted is None else _width(name, wanted)  # type: ignore[arg-type]
            block = _stacked(str(name), column, width)
            faults += [block] if isinstance(block, Fault) else []
            values = np.empty((len(frame), 0)) if isinstance(block, Fault) else block
            names = [f"{name}[{k}]" for k in range(values.shape[1])]
            blocks[j] = pd.DataFrame(values, frame.index, names, copy=False)
    if not blocks:
        return frame, faults
    parts = [blocks.get(j, frame.iloc[:, [j]]) for j in range(frame.shape[1])]
    return pd.concat(parts, axis=1), faults


def _is_gap(cell: Any) -> bool:
    pd = sys.modules["pandas"]
    return pd.api.types.is_scalar(cell) and pd.isna(cell)


def _width(name: str, wanted: Collection[str]) -> int:
    return sum(other.startswith(f"{name}[") for other in wanted)


def _stacked(name: str, column: Any, width: int) -> np.ndarray | Fault:
    block = np.full((len(column), width), np.nan)
    for row, cell in enumerate(column):
        try:
            if not _is_gap(cell):
                block[row] = np.asarray(cell, float).reshape(width)
        except TypeError, ValueError:
            text = f"column {name!r} holds vectors of {width} numbers, but not in "
            return Fault("type", name, text + place(row, column.index), "", (dropping(name),))
    return block


def common_index(**given: Any) -> Any:
    """The index of the first pandas object, or None, after holding the others to it."""
    first = next((name for name, values in given.items() if _has_index(values)), None)
    if first is None:
        return None
    for name, values in given.items():
        require_same_order(name, values, given[first].index, first)
    return given[first].index


def require_same_order(name: str, values: Any, index: Any, first: str = "X") -> None:
    """Rows pair up by position. The same row labels in another order are surely a mistake."""
    if index is None or not _has_index(values) or values.index.equals(index):
        return
    if index.nlevels == values.index.nlevels and (
        index.isin(values.index).all() and values.index.isin(index).all()
    ):
        raise ValueError(
            f"{first} and {name} have the same index in different orders; pass "
            f"{name}.loc[{first}.index] to pair rows by label, or {name}.to_numpy() to pair them "
            "by position"
        )


def _has_index(values: Any) -> bool:
    return is_pandas(values, "Series") or is_pandas(values, "DataFrame")
