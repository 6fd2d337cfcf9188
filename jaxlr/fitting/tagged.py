"""Records, arrays and labels as JSON. Only the types listed here are ever built from a file."""

import datetime
import enum
import inspect
import math
from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any
from uuid import UUID

import numpy as np

from jaxlr.data.arrays import is_pandas
from jaxlr.data.bases import Basis
from jaxlr.data.formula import Formula
from jaxlr.data.schema import Levels, Schema
from jaxlr.fitting.result import Counts, CrossValidation, Fit, Settings
from jaxlr.model.params import Params
from jaxlr.solver.outcome import History

# The format's own names, which stay as they are when a class is renamed.
_RECORDS: dict[str, Any] = {
    "Fit": Fit,
    "Params": Params,
    "History": History,
    "Schema": Schema,
    "Levels": Levels,
    "Formula": Formula,
    "Basis": Basis,
    "Settings": Settings,
    "Counts": Counts,
    "CrossValidation": CrossValidation,
}
_TAGS = {record: tag for tag, record in _RECORDS.items()}
_SPELLED = {kind.__name__: kind for kind in (float, complex, Decimal, Fraction, UUID)}
_ISO = {kind.__name__: kind for kind in (datetime.datetime, datetime.date, datetime.time)}


def encode(value: Any) -> Any:
    """A JSON scalar, a list for a tuple, or an object whose "type" says what it stands for."""
    if isinstance(value, enum.Enum) and value == value.value:
        return encode(value.value)
    if isinstance(value, np.datetime64 | np.timedelta64):
        return _encode_array(np.array(value)) | {"type": "scalar"}
    if isinstance(value, np.generic):
        return encode(value.item())
    if isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, np.ndarray):
        return _encode_array(value)
    if tag := _TAGS.get(type(value)):
        names = inspect.signature(type(value)).parameters
        return {"type": tag} | {name: encode(getattr(value, name)) for name in names}
    if isinstance(value, tuple | list):
        return list(map(encode, value))
    if isinstance(value, Mapping):
        return {"type": "mapping", "value": encode(list(value.items()))}
    return dict(zip(("type", "value"), _encode_label(value), strict=True))


def _encode_array(array: np.ndarray) -> dict[str, Any]:
    values = (array.astype(np.int64) if array.dtype.kind in "mM" else array).ravel().tolist()
    plain = array.dtype.kind in "biuf" and np.isfinite(array).all()
    return {
        "type": "array",
        "dtype": array.dtype.str,
        "shape": list(array.shape),
        "value": values if plain else encode(values),
    }


def _encode_label(value: Any) -> tuple[str, Any]:
    kind = type(value).__name__
    if kind in _SPELLED:
        return kind, str(value)
    if kind in _ISO or is_pandas(value, "Timestamp") or is_pandas(value, "Timedelta"):
        return kind, value.isoformat()
    if isinstance(value, datetime.timedelta):
        return "timedelta", [value.days, value.seconds, value.microseconds]
    if isinstance(value, bytes):
        return "bytes", value.hex()
    if is_pandas(value, "Interval"):
        return kind, encode([value.left, value.right, value.closed])
    if is_pandas(value, "Period"):
        return kind, [value.ordinal, value.freqstr]
    raise TypeError(
        f"the JSON of model files and between processes cannot hold {value!r}, of type {kind}; "
        "train on labels and levels that are text, numbers, dates or tuples of them"
    )


def decode(node: Any) -> Any:
    """The inverse of `encode`."""
    if isinstance(node, list):
        return tuple(map(decode, node))
    if not isinstance(node, dict):
        return node
    kind = node["type"]
    if kind in _RECORDS:
        return _RECORDS[kind](**{k: decode(v) for k, v in node.items() if k != "type"})
    if kind in ("array", "scalar"):
        return _decode_array(node) if kind == "array" else _decode_array(node)[()]
    return _decode_label(kind, decode(node["value"]))


def _decode_array(node: dict[str, Any]) -> np.ndarray:
    dtype, values = np.dtype(node["dtype"]), decode(node["value"])
    array = np.fromiter(values, object) if dtype.kind == "O" else np.array(values, dtype)
    return array.reshape(node["shape"])


def _decode_label(kind: str, value: Any) -> Any:
    if kind in _SPELLED:
        return _SPELLED[kind](value)
    if kind in _ISO:
        return _ISO[kind].fromisoformat(value)
    match kind:
        case "mapping":
            return dict(value)
        case "timedelta":
            return datetime.timedelta(*value)
        case "bytes":
            return bytes.fromhex(value)
    import pandas as pd

    match kind:
        case "Timestamp" | "Timedelta":
            return getattr(pd, kind)(value)
        case "Interval":
            return pd.Interval(*value)
        case "Period":
            return pd.Period(ordinal=value[0], freq=value[1])
    raise ValueError(f"unknown type {kind!r}")
