"""X as the user gave it, parted into numbers and categories, with its faults listed."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from jaxlr import limits
from jaxlr.data.arrays import as_numbers, is_jax, is_pandas, is_sparse, refuse_tracer, surely_finite
from jaxlr.data.factors import MISSING, UNKNOWN, Factor, factorize, match
from jaxlr.data.frames import as_pandas, as_row, spread_vectors
from jaxlr.errors import DataError, Fault, Remedy, listing, place, refusal
from jaxlr.model.params import Array
from jaxlr.readers.screening import date_fault, dropping


class Features(NamedTuple):
    """`numeric` is a NumPy array, a JAX array on an accelerator, or a SciPy CSR array."""

    names: tuple[str, ...]
    numeric: Array
    factors: dict[str, Factor]
    index: Any = None  # A DataFrame's row labels; None for an array.
    problems: tuple[Fault, ...] = ()  # Columns that were left out because they cannot be used.

    @property
    def named(self) -> bool:
        """Whether the names are the user's own."""
        return self.index is not None

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return self.numeric.shape[0]

    def rows(self, index: np.ndarray) -> Features:
        """The rows at `index`."""
        return self._replace(
            numeric=self.numeric[index],
            factors={name: factor.rows(index) for name, factor in self.factors.items()},
            index=self.index[index] if self.named else None,
        )


class Layout(NamedTuple):
    """The columns that a later table must have."""

    names: tuple[str, ...]
    named: bool
    categorical: Collection[str]

    @property
    def kinds(self) -> dict[str, bool]:
        """Whether each column is categorical."""
        return {name: name in self.categorical for name in self.names}


def read_features(X: Any, layout: Layout | None = None) -> Features:
    """Reads an array or a frame: as it comes, or to fit a `layout`, where it may be one row."""
    X = as_pandas(as_row(X) if layout else X)
    if (
        layout
        and layout.categorical
        and not (is_pandas(X, "DataFrame") or getattr(X, "factors", None))
    ):
        raise TypeError(
            f"X must be a DataFrame, because the columns {listing(layout.categorical)} are "
            f"categorical, but it is of type {type(X).__name__}"
        )
    if isinstance(X, Features):
        features = X
    else:
        features = _read_frame(X, layout) if is_pandas(X, "DataFrame") else _read_array(X)
    if layout is None:
        return features
    if features.problems:
        raise DataError(features.problems)
    if len(features.names) != len(layout.names):
        raise ValueError(
            f"X has {len(features.names)} columns, but the model has {len(layout.names)}: "
            + listing(layout.names)
        )
    return features._replace(names=layout.names) if layout.named else features


@lru_cache(maxsize=8)
def _default_names(count: int) -> tuple[str, ...]:
    return tuple(f"x{column}" for column in range(count))


def _read_array(X: Any) -> Features:
    refuse_tracer("X", X)
    if len(shape := getattr(X, "shape", [])) == 2:
        require_size(shape[1], 2)
    if is_sparse(X) and X.ndim == 2:
        values = _canonical_csr(X)
    elif is_jax(X) and _has_devices():
        values = X
    else:
        values = as_numbers("X", X)
    if values.ndim != 2:
        raise ValueError(
            f"X has shape {values.shape}, but must be (rows, features); reshape one feature to "
            "(-1, 1) or one row to (1, -1)"
        )
    return Features(_default_names(values.shape[1]), values, {})


def require_size(n_terms: int, n_classes: int) -> None:
    """Refuses a model with too many coefficients."""
    if (size := (n_terms + 1) * (1 if n_classes == 2 else n_classes)) > limits.MAX_COEFFICIENTS:
        text = f"{n_terms:,} terms and {n_classes:,} classes make {size:,} coefficients"
        raise refusal("size", text, f"the limit is {limits.MAX_COEFFICIENTS:,}")


def _has_devices() -> bool:
    import jax

    return jax.default_backend() != "cpu" or jax.device_count() > 1


def _canonical_csr(X: Any) -> Any:
    from scipy.sparse import csr_array

    X = csr_array(X)
    as_numbers("X", X.data)
    if not X.has_canonical_format:
        X = X.copy()  # Summing duplicates works in place, on arrays that are the caller's.
        X.sum_duplicates()
    return X


def _read_frame(frame: Any, layout: Layout | None) -> Features:
    dtypes, problems = frame.dtypes.tolist(), list[Fault]()
    if any(dtype.kind == "O" for dtype in dtypes):
        frame, problems = spread_vectors(frame, layout.names if layout and layout.named else None)
        dtypes = frame.dtypes.tolist()
    if problems and layout:
        raise DataError(problems)
    names = tuple(map(str, frame.columns.tolist()))
    if layout and layout.named:
        if names != layout.names:
            frame, names = frame.iloc[:, find_columns(layout.names, names)], layout.names
            dtypes = frame.dtypes.tolist()
    else:
        _refuse_repeats(names, names)
    values = None if layout and layout.categorical else _as_block(frame, set(dtypes))
    if values is not None:
        return Features(names, values, {}, frame.index, tuple(problems))
    kinds = {} if layout is None else layout._replace(names=names).kinds
    columns = dict(zip(names, (column for _, column in frame.items()), strict=True))
    features = read_columns(columns, frame.index, kinds)
    return features._replace(problems=(*problems, *features.problems))


def read_columns(columns: Mapping[str, Any], index: Any, kinds: Mapping[str, bool]) -> Features:
    """Reads pandas Series. `kinds` says of some whether they are categorical."""
    numeric, factors, kept, problems = [], {}, [], []
    for name, column in columns.items():
        read = _read_column(name, column, kinds.get(name))
        if isinstance(read, Fault):
            problems.append(read)
            continue
        kept.append(name)
        if isinstance(read, Factor):
            factors[name] = read
        else:
            numeric.append(read)
    values = np.stack(numeric, dtype=np.float64).T if numeric else np.empty((len(index), 0))
    return Features(tuple(kept), values, factors, index, tuple(problems))


def _is_plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _as_block(frame: Any, dtypes: set[Any]) -> Any:
    """A frame of plain numbers as one array, which is a view where pandas holds them as one."""
    if all(map(_is_plain, dtypes)):
        return as_numbers("X", frame.to_numpy(dtypes.pop() if len(dtypes) == 1 else np.float64))
    if all(is_pandas(dtype, "SparseDtype") and dtype.fill_value == 0 for dtype in dtypes):
        return _canonical_csr(frame.sparse.to_coo())
    return None


def _refuse_repeats(wanted: Collection[str], names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1 and name in wanted]
        if repeated:
            raise DataError(
                Fault("repeated", name, f"X has several columns named {name!r}", "rename them")
                for name in repeated
            )


def find_columns(wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    """Where each wanted column is among a table's."""
    _refuse_repeats(wanted, names)
    positions = match(wanted, names)
    uses = Counter(positions)
    absent = [
        name
        for name, position in zip(wanted, positions, strict=True)
        if position == UNKNOWN or (uses[position] > 1 and names[position] != name)
    ]
    if absent:
        fault = f"the model needs the columns {listing(absent)}, but X has {listing(names)}"
        raise DataError([Fault("absent", absent[0], fault, "add or rename them")])
    return positions


def _read_column(name: str, column: Any, categorical: bool | None) -> np.ndarray | Factor | Fault:
    import pandas as pd

    if _is_plain(column.dtype) and not categorical:
        return column.to_numpy()
    kind = pd.api.types.infer_dtype(column, skipna=True)
    if kind.startswith("mixed") and not (single := column.map(pd.api.types.is_hashable)).all():
        row = int(single.argmin())
        fault = f"column {name!r} holds a {type(column.iloc[row]).__name__} in "
        fault += f"{place(row, column.index)}, where one number or category belongs"
        if len(column) == 1:
            return Fault("type", name, fault, "a dict is one row, so pass a DataFrame for more")
        return Fault("type", name, fault, "convert it", (dropping(name),))
    if categorical:
        return factorize(column)
    if kind in ("boolean", "integer", "floating", "mixed-integer-float", "decimal", "empty"):
        return column.to_numpy(np.float64, na_value=np.nan)
    if kind.startswith(("date", "time", "period")):
        return date_fault(name)
    if categorical is False and kind != "complex":
        numbers = pd.to_numeric(column.astype(object), errors="coerce")
        if not (stray := (numbers.isna() & column.notna()).to_numpy()).any():
            return numbers.to_numpy(np.float64, na_value=np.nan)
        row = int(stray.argmax())
        fault = f"column {name!r} is numeric, but holds {column.iloc[row]!r}"
        return Fault("stray", name, f"{fault} in {place(row, column.index)}", "correct the value")
    if kind != "complex":
        return factorize(column)
    fault = f"column {name!r} holds neither real numbers nor categories"
    return Fault("type", name, fault, "convert it", (dropping(name),))


def find_gaps(features: Features) -> tuple[dict[str, np.ndarray], list[Fault]]:
    """The rows where each column is missing, and the columns that hold infinities."""
    gaps, problems = {}, []
    names = [name for name in features.names if name not in features.factors]
    for column, rows, values in _not_finite(features.numeric):
        name, infinite = names[column], np.isinf(values)
        if infinite.any():
            where = place(rows[infinite][0], features.index)
            fault = f"X has {values[infinite][0]} in column {name!r}, {where}"
            problems.append(Fault("infinite", name, fault, "replace it or drop the row"))
        if not infinite.all():
            gaps[name] = rows[~infinite]
    for name, factor in features.factors.items():
        if factor.codes.min(initial=0) == MISSING:
            gaps[name] = np.flatnonzero(factor.codes == MISSING)
    return gaps, problems


def _not_finite(X: Array) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """(column, rows, values) for each column that has NaN or an infinity."""
    if surely_finite(X.data if is_sparse(X) else X):
        return
    if is_sparse(X):
        entries = X.tocoo()
        bad = ~np.isfinite(entries.data)
        rows, columns, values = entries.row[bad], entries.col[bad], entries.data[bad]
    else:
        rows, columns = np.nonzero(~np.isfinite(X := np.asarray(X)))
        values = X[rows, columns]
    for column in np.unique(columns).tolist():
        yield column, rows[columns == column], values[columns == column]


def gap_problems(gaps: dict[str, np.ndarray], index: Any) -> list[Fault]:
    """The refusal of missing values."""
    ways = [Remedy("missing", way, "", f'train with missing="{way}"') for way in ("impute", "drop")]
    return [
        Fault(
            "missing",
            name,
            f"column {name!r} has {len(rows):,} missing (NaN) value{'s' * (len(rows) > 1)}, "
            f"the first in {place(rows[0], index)}",
            "fill them in",
            (*ways, Remedy("drop", [name], by_hand="drop the column")),
        )
        for name, rows in gaps.items()
    ]
