"""From whatever the user passed to a table that the solver can read."""

import sys
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from jaxlr.data.arrays import is_pandas, refuse_tracer
from jaxlr.data.chunks import Chunk, Given, read_chunk
from jaxlr.data.encoding import Encoder, layout_of
from jaxlr.data.factors import items, match
from jaxlr.data.features import require_size
from jaxlr.data.formula import Formula
from jaxlr.data.formula_syntax import read_formula
from jaxlr.data.frames import as_pandas
from jaxlr.data.labels import class_factors, given_classes, infer_classes
from jaxlr.data.schema import Schema
from jaxlr.data.statistics import (
    TableStatistics,
    require_usable,
    settle_schema,
    statistics_of,
    weighted_medians,
)
from jaxlr.data.weights import WeightKind
from jaxlr.errors import DataError, Fault, listing
from jaxlr.fitting import sources
from jaxlr.fitting.options import Options
from jaxlr.model.objective import Batch
from jaxlr.storage.memory import HostTable
from jaxlr.storage.table import Table, preview_rows, process_count

_NO_CHUNKS = "the source gave no chunks, so there are no rows to train on"


class Dataset(NamedTuple):
    """The training rows, not yet scaled, and what was learned from reading them."""

    table: Table
    encoder: Encoder
    stats: TableStatistics
    class_totals: np.ndarray  # The weight of each class, class weights included.
    chunks: Callable[[], Iterable[Chunk]]  # Starts a pass over this process's checked rows.
    chunk: Chunk | None = None  # The checked rows, where they are all in host memory.

    def sample_weights(self) -> np.ndarray:
        """One for each of the table's `labels`, without class weights."""
        return np.concatenate(
            [np.ones(c.features.n_rows) if c.weight is None else c.weight for c in self.chunks()],
            dtype=float,
        )

    @property
    def lightest(self) -> float:
        """A lower bound on the weights above 0."""
        factors = self.encoder.class_factors
        return self.stats.lightest * (1 if factors is None else factors[factors > 0].min())


def with_formula(given: Given, options: Options) -> Options:
    """The options with their formula read, for the table or for the first chunk of it."""
    if options.formula is None or isinstance(given.X, Iterator):
        return options
    if callable(given.X):
        if (first := next(iter(given.X()), None)) is None:
            raise ValueError(_NO_CHUNKS)
        given = sources.as_given(first, "chunk 0", True)
    formula = read_formula(options.formula, given.X, given.y is not None, options.intercept)
    return options._replace(formula=formula, intercept=formula.intercept)


def _formula(options: Options, encoder: Encoder | None) -> Formula | None:
    return options.formula if encoder is None else encoder.schema.formula


def load_dataset(given: Given, options: Options, encoder: Encoder | None = None) -> Dataset:
    """Reads the rows, learning the schema and the classes unless an `encoder` has them."""
    X = given.X
    refuse_tracer("X", X)
    if isinstance(X, Iterator):
        raise TypeError(
            "X is an iterator, which can be read only once, but training makes several passes; "
            "pass a function that returns a fresh iterator of (X, y) chunks"
        )
    if callable(X):
        if any(values is not None for values in given[1:]):
            raise ValueError(
                "with a function for X, each chunk brings its own y, weights and offset"
            )
        return _from_stream(X, options, encoder)
    given = sources.labelled(
        given, _formula(options, encoder), encoder and layout_of(encoder.schema)
    )
    if "jax" in sys.modules and isinstance(X, sys.modules["jax"].Array) and X.ndim == 2:
        on_host = all(device.platform == "cpu" for device in X.devices()) and len(X.devices()) == 1
        if not on_host and (options.missing == "error" or not X.is_fully_addressable):
            return _from_devices(given, options, encoder)
        given = given._replace(X=np.asarray(X))
    return _from_memory(given, options, encoder)


def _from_memory(given: Given, options: Options, encoder: Encoder | None) -> Dataset:
    layout, chunks = encoder and layout_of(encoder.schema), []

    def count() -> TableStatistics:
        chunks.append(read_chunk(given, options.missing, options.soft_labels, layout))
        return statistics_of(chunks[0])

    stats, y = _everywhere(count), as_pandas(given.y)
    if options.soft_labels and options.classes is None and is_pandas(y, "DataFrame"):
        options = options._replace(classes=y.columns if y.shape[1] > 1 else None)
    return from_chunk(chunks[0], stats, options, encoder)


def from_chunk(
    chunk: Chunk, stats: TableStatistics, options: Options, encoder: Encoder | None = None
) -> Dataset:
    """The dataset for checked rows in memory."""
    encoder = encoder or _settle(stats, options, chunk)
    table = HostTable(encoder.batch(chunk), len(encoder.classes))
    return _dataset(table, encoder, stats, [chunk].copy, chunk)


def _from_stream(source: Callable[[], Any], options: Options, encoder: Encoder | None) -> Dataset:
    from jaxlr.storage.stream import StreamTable

    formula = _formula(options, encoder)
    chunks = sources.rereadable(source, options.missing, options.soft_labels, formula)
    firsts: list[Chunk] = []
    sizes: list[int] = []

    def count() -> TableStatistics:
        stats = None
        for chunk in chunks():
            stats = statistics_of(chunk) if stats is None else stats.merged(statistics_of(chunk))
            sizes.append(n := chunk.features.n_rows)
            if not firsts and n and (chunk.weight is None or chunk.weight.any()):
                firsts.append(chunk.rows(preview_rows(n, chunk.weight)))
            if stats.problems:
                break
        if stats is None:
            raise ValueError(_NO_CHUNKS)
        return stats

    stats = _everywhere(count)
    settled = encoder or _settle(stats, options)

    def batches() -> Iterator[Batch]:
        return (settled.batch(chunk) for chunk in chunks() if chunk.features.n_rows)

    first_rows = HostTable(settled.batch(firsts[0]), len(settled.classes))
    return _dataset(StreamTable(batches, sum(sizes), first_rows), settled, stats, chunks)


def _from_devices(given: Given, options: Options, encoder: Encoder | None) -> Dataset:
    from jaxlr.storage.devices import DeviceTable

    chunks = []

    def count() -> TableStatistics:
        for name, shard in sources.shards_of(given):
            with sources.located(name):
                chunks.append(read_chunk(shard, options.missing, options.soft_labels))
                if chunks[-1].features.problems:
                    raise DataError(chunks[-1].features.problems)
        return reduce(TableStatistics.merged, map(statistics_of, chunks))

    if process_count() > 1 and given.X.is_fully_replicated and not given.X.is_fully_addressable:
        raise ValueError(
            "every process holds all of X, so rows would count twice; shard it by rows"
        )
    stats = _everywhere(count)
    encoder = encoder or _settle(stats, options)
    table = DeviceTable(tuple(map(encoder.batch, chunks)), len(encoder.classes))
    return _dataset(table, encoder, stats, chunks.copy)


def _everywhere(count: Callable[[], TableStatistics]) -> TableStatistics:
    """The checked statistics of all processes."""
    if process_count() == 1:
        stats = count()
    else:
        from jaxlr.fitting.exchange import pooled_statistics

        stats = pooled_statistics(count)
    require_usable(stats)
    return stats


def _settle(stats: TableStatistics, options: Options, chunk: Chunk | None = None) -> Encoder:
    """The classes and the schema. `chunk` is all the rows, where they are at hand."""
    labels, soft = stats.labels, options.soft_labels or stats.has_trials
    if options.classes is not None:
        classes = given_classes(options.classes)
    elif soft:
        classes = given_classes(labels.weights)
    else:
        classes = infer_classes(labels.weights, stats.n_rows, labels.declared, stats.label_name)
    schema = settle_schema(stats, options.missing, _medians(options, chunk))
    if options.formula is not None:
        schema = _learned(options.formula, schema, stats.weight_kind(options.weight_kind), chunk)
    require_size(schema.n_terms, len(classes))
    totals = _class_totals(stats, classes, soft)
    return Encoder(schema, classes, class_factors(options.class_weight, classes, totals))


def _learned(formula: Formula, inputs: Schema, kind: WeightKind, chunk: Chunk | None) -> Schema:
    """The columns that a formula makes. A count is so many copies, and any other row is one."""
    if formula.learners and (chunk is None or process_count() > 1):
        raise ValueError(
            f"{listing(formula.learners)} must see all rows in one process's memory, to learn "
            "means or knots; with chunks, write the numbers out, as in I(age - 40) + I(age^2)"
        )
    weight = None if chunk is None else chunk.sample_weight
    if weight is not None:
        weight = np.ceil(weight) if kind == "counts" else 1.0 * (weight > 0)
    return formula.learned_from(inputs, chunk and chunk.features, weight).schema()


def _medians(options: Options, chunk: Chunk | None) -> np.ndarray | None:
    if options.missing != "impute":
        return None
    if chunk is None or process_count() > 1 or not isinstance(chunk.features.numeric, np.ndarray):
        raise ValueError(
            'missing="impute" needs dense columns whole in one process\'s memory, to find their '
            'medians; use missing="drop", or fill the values in beforehand'
        )
    features = chunk.features
    medians = weighted_medians(features.numeric, chunk.weight)
    names = [name for name in features.names if name not in features.factors]
    if np.isnan(medians).any():
        raise DataError(
            Fault("empty", names[j], f"column {names[j]!r} has no values to impute from", "drop it")
            for j in np.flatnonzero(np.isnan(medians))
        )
    return medians


def _class_totals(stats: TableStatistics, classes: np.ndarray, soft: bool) -> np.ndarray:
    weights = {label: total for label, total in stats.labels.weights.items() if total > 0}
    positions = match(list(weights), range(len(classes)) if soft else items(classes))
    totals = np.zeros(len(classes))
    for position, total in zip(positions, weights.values(), strict=True):
        if 0 <= position < len(classes):  # The encoder names any other label, with its row.
            totals[position] += total
    return totals


def _dataset(
    table: Table,
    encoder: Encoder,
    stats: TableStatistics,
    chunks: Callable[[], Iterable[Chunk]],
    chunk: Chunk | None = None,
) -> Dataset:
    totals = _class_totals(stats, encoder.classes, not stats.labels.rows)
    if encoder.class_factors is not None:
        totals = totals * encoder.class_factors
    if process_count() > 1:
        from jaxlr.storage.distributed import PooledTable

        table, chunk = PooledTable(table), None
    return Dataset(table, encoder, stats, totals, chunks, chunk)
