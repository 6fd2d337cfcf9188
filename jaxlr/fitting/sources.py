"""Rows that come in parts: the chunks of a stream, and the shards of a JAX array."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any

import numpy as np

from jaxlr.data.arrays import is_pandas, is_sparse
from jaxlr.data.chunks import Chunk, Given, read_chunk
from jaxlr.data.factors import Factor
from jaxlr.data.features import Layout
from jaxlr.data.formula import Formula
from jaxlr.data.schema import Missing
from jaxlr.errors import DataError


@contextmanager
def located(part: str | None) -> Iterator[None]:
    """Says in which part of the table an error arose."""
    try:
        yield
    except DataError as error:
        prefix = f"{part}: " if part else ""
        raise DataError(p._replace(text=prefix + p.text) for p in error.problems) from None
    except ValueError as error:
        raise ValueError(f"{part}: {error}" if part else str(error)) from error


def _rows_of(values: Any, rows: slice) -> Any:
    if not getattr(values, "is_fully_addressable", True):
        for shard in values.addressable_shards:
            if shard.index[0] in (rows, slice(None)):
                return np.asarray(shard.data)[rows if shard.index[0] != rows else slice(None)]
        raise ValueError("y, sample_weight and offset must be sharded by rows as X is")
    if values is None or is_pandas(values, "Series"):
        return None if values is None else values.iloc[rows]
    return np.asarray(values)[rows]


def _require_lengths(given: Given) -> None:
    for name, values in zip(Given._fields[1:], given[1:], strict=True):
        if values is not None and len(values) != len(given.X):
            raise ValueError(f"{name} has {len(values)} rows, but X has {len(given.X)}")


def shards_of(given: Given) -> Iterator[tuple[str | None, Given]]:
    """This process's shards of X in row order, each with its labels and a name for messages."""
    X = given.X
    _require_lengths(given)
    if X.sharding.shard_shape(X.shape)[1] != X.shape[1]:
        raise ValueError(
            "X is sharded by columns, but a row's logits need all of it: shard by rows"
        )
    shards = [s for s in X.addressable_shards if s.replica_id == 0 or X.is_fully_replicated]
    for start, shard in sorted({s.index[0].start or 0: s for s in shards}.items()):
        name = f"in the shard from row {start}" if start else None
        yield name, Given(shard.data, *(_rows_of(values, shard.index[0]) for values in given[1:]))


def as_given(item: Any, name: str, has_formula: bool) -> Given:
    """A tuple of rows and what goes with them. With a formula, the table alone will do."""
    if isinstance(item, tuple | list) and 2 <= len(item) <= len(Given._fields):
        return Given(*item)
    if has_formula and not isinstance(item, tuple | list):
        return Given(item, None)
    raise TypeError(f"{name} must be (X, y) or (X, y, sample_weight, offset), and then any trials")


def labelled(given: Given, formula: Formula | None, layout: Layout | None = None) -> Given:
    """The rows with their labels, which a formula can take from the table."""
    given = given if formula is None else formula.split(given, layout)
    if given.y is None:
        raise TypeError(
            "y is missing; it can be left out only with a formula that names the response, or if "
            "X is a function that gives chunks"
        )
    return given


def rereadable(
    source: Callable[[], Any], missing: Missing, soft: bool, formula: Formula | None
) -> Callable[[], Iterator[Chunk]]:
    """The source's chunks, checked on every pass against those of the first."""
    fingerprints: list[tuple[int, ...]] = []
    layout: Layout | None = None

    def read() -> Iterator[Chunk]:
        nonlocal layout
        for number, item in enumerate(source()):
            with located(f"in chunk {number}"):
                given = as_given(item, f"chunk {number}", formula is not None)
                chunk = read_chunk(labelled(given, formula, layout), missing, soft, layout)
                if chunk.features.problems and layout:
                    raise DataError(chunk.features.problems)
            features = chunk.features
            layout = layout or Layout(features.names, features.named, tuple(features.factors))
            yield chunk

    def verified() -> Iterator[Chunk]:
        if not fingerprints:
            for chunk in read():
                fingerprints.append(_fingerprint(chunk))
                yield chunk
            return
        for number, (chunk, expected) in enumerate(zip_longest(read(), fingerprints)):
            if chunk is None and number == 0:
                raise ValueError(
                    "the source can be read only once, but training makes several passes; the "
                    "function must start a fresh iterator each time it is called"
                )
            if chunk is None or _fingerprint(chunk) != expected:
                raise ValueError(
                    f"the source changed between passes, at chunk {number}; it must give the same "
                    "rows in the same chunks each time"
                )
            yield chunk

    return verified


def _fingerprint(chunk: Chunk) -> tuple[int, ...]:
    X = chunk.features.numeric
    small = [chunk.weight, chunk.offset, X.indices if is_sparse(X) else None]
    for column in (chunk.labels, *chunk.features.factors.values()):
        if isinstance(column, Factor):
            small += [column.codes, np.array(str(column.values.tolist()))]
        else:
            small.append(column)
    values = np.asarray(X.data if is_sparse(X) else X).ravel("K")
    # A wrapping sum of the bits reads X at the speed of memory, which a checksum would not.
    bits = int(values.view(f"u{values.itemsize}").sum(dtype=np.uint64))
    return X.shape[0], bits, *(zlib.crc32(v.tobytes()) for v in small if v is not None)
