"""Rows kept out of training: a validation set, and the folds of cross-validation."""

from collections.abc import Iterator
from numbers import Integral, Real

import numpy as np

from jaxlr.data.chunks import Chunk, read_chunk
from jaxlr.data.encoding import layout_of
from jaxlr.data.labels import read_groups
from jaxlr.data.statistics import statistics_of
from jaxlr.data.weights import WeightKind, deal
from jaxlr.fitting.dataset import Dataset, from_chunk
from jaxlr.fitting.options import Options
from jaxlr.fitting.sources import as_given, labelled, located
from jaxlr.model.objective import Batch
from jaxlr.model.products import Scaling
from jaxlr.storage.table import process_count, times_weight


def _classes(dataset: Dataset) -> np.ndarray:
    """Each row's class, or its likeliest one."""
    y = dataset.table.labels()
    return y.argmax(1) if y.ndim == 2 else np.rint(y).astype(np.int16)


def _dealt_as(dataset: Dataset, options: Options) -> WeightKind | None:
    """A row of trials stays whole: each part of it would carry the row's share of successes."""
    return "sampling" if dataset.stats.has_trials else options.weight_kind


def _stratified_ranks(classes: np.ndarray, seed: int) -> np.ndarray:
    """Each row's position when the rows are shuffled and then sorted by class."""
    shuffle = np.random.default_rng(seed).permutation(len(classes))
    ranks = np.empty(len(classes), int)
    ranks[shuffle[np.argsort(classes[shuffle], kind="stable")]] = np.arange(len(classes))
    return ranks


def fold_weights(dataset: Dataset, weight: np.ndarray, options: Options) -> Iterator[np.ndarray]:
    """For each fold, the part of each row's `weight` that it holds out."""
    folds, kind, seed = options.folds, _dealt_as(dataset, options), options.seed
    if isinstance(folds, Integral):
        count = int(folds)
        if not 2 <= count <= max(dataset.table.n_rows, dataset.stats.sample_size(kind)):
            raise ValueError(f"folds is {folds}, but must be from 2 to the number of rows")

        def assign(classes: np.ndarray) -> np.ndarray:
            return _stratified_ranks(classes, seed) % count

        return deal(weight, kind, _classes(dataset), assign, [1 / count] * count, seed)
    if process_count() > 1:
        raise ValueError("across processes, folds must be a count")
    kept, index = (dataset.chunk.kept, dataset.chunk.index) if dataset.chunk else (None, None)
    ids = read_groups("folds", folds, len(weight), kept, index)
    return (weight * (ids == fold) for fold in range(ids.max() + 1))


def split_off(dataset: Dataset, options: Options) -> tuple[Dataset, Batch | None]:
    """The rows to train on, and the validation rows, with weights that sum to 1."""
    validation = options.validation
    if validation is None:
        return dataset, None
    if isinstance(validation, Real):
        dataset, chunk = _fraction(dataset, options, float(validation))
    else:
        schema = dataset.encoder.schema
        given = as_given(validation, "validation, unless a fraction,", schema.formula is not None)
        with located("in validation"):
            given = labelled(given, schema.formula, layout := layout_of(schema))
            chunk = read_chunk(given, options.missing, options.soft_labels, layout)
    if dataset.stats.has_offset and chunk.offset is None:
        raise ValueError(
            "training has an offset, so validation must be (X, y, sample_weight, offset)"
        )
    with located("in validation"):
        batch = dataset.encoder.batch(chunk, averages=True)
    batch = times_weight(batch._replace(X=batch.X.entrywise(np.asarray)), np.ones(len(batch.y)))
    if not batch.weight.any():
        raise ValueError("validation has no rows that carry weight")
    if chunk.n_imputed:
        medians = dataset.encoder.schema.medians
        batch = batch._replace(X=batch.X.scaled(Scaling(0.0, 1.0, medians)))
    return dataset, batch._replace(weight=batch.weight / batch.weight.sum())


def _fraction(dataset: Dataset, options: Options, fraction: float) -> tuple[Dataset, Chunk]:
    """Holds out part of each class. Levels and medians are then learned from the rest alone."""
    if not 0 < fraction < 1:
        raise ValueError(f"validation is {fraction}, but a fraction must lie between 0 and 1")
    if dataset.chunk is None:
        raise ValueError(
            "a fraction can be held out only of a table in memory; pass validation=(X, y)"
        )

    def assign(classes: np.ndarray) -> np.ndarray:
        counts = np.bincount(classes)
        quotas = np.minimum(np.rint(fraction * counts), counts - 1)
        return _stratified_ranks(classes, seed) < (counts.cumsum() - counts + quotas)[classes]

    weight, seed, shares = dataset.sample_weights(), options.seed, [1 - fraction, fraction]
    kept, held = deal(weight, _dealt_as(dataset, options), _classes(dataset), assign, shares, seed)
    if not held.any():
        raise ValueError(f"validation is {fraction}, which rounds to no rows of any class")
    training, validation = _part(dataset.chunk, kept), _part(dataset.chunk, held)
    stats = statistics_of(training)._replace(n_dropped=dataset.stats.n_dropped)
    options = options._replace(classes=dataset.encoder.classes)
    return from_chunk(training, stats, options), validation


def _part(chunk: Chunk, weight: np.ndarray) -> Chunk:
    """The rows to which some `weight` was dealt."""
    reweighted = chunk if chunk.weight is None else chunk._replace(weight=weight)
    return reweighted.rows(np.flatnonzero(weight))
