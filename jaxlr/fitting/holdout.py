"""Rows kept out of training: a validation set, and the folds of cross-validation."""

from numbers import Integral, Real

import numpy as np

from jaxlr.data.census import take_census
from jaxlr.data.chunks import Chunk, Given, read_chunk
from jaxlr.data.encoding import layout_of
from jaxlr.data.labels import read_groups
from jaxlr.fitting.dataset import Dataset, from_chunk
from jaxlr.fitting.options import Options
from jaxlr.fitting.sources import located
from jaxlr.model.objective import Batch
from jaxlr.model.products import Scaling
from jaxlr.storage.table import process_count, times_weight


def _shuffled_by_class(y: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows in a random order within each class, and their classes in that order."""
    classes = y.argmax(1) if y.ndim == 2 else np.rint(y).astype(np.int16)
    shuffle = np.random.default_rng(seed).permutation(len(y))
    order = shuffle[np.argsort(classes[shuffle], kind="stable")]
    return order, classes[order]


def fold_ids(dataset: Dataset, options: Options) -> tuple[np.ndarray, int]:
    """Each row's fold, and the number of folds."""
    y, folds = dataset.table.labels(), options.folds
    if isinstance(folds, Integral):
        if not 2 <= int(folds) <= dataset.table.n_rows:
            raise ValueError(f"folds is {folds}, but must be from 2 to the number of rows")
        ids = np.empty(len(y), int)
        ids[_shuffled_by_class(y, options.seed)[0]] = np.arange(len(y)) % int(folds)
        return ids, int(folds)
    if process_count() > 1:
        raise ValueError("across processes, folds must be a count")
    kept, index = (dataset.chunk.kept, dataset.chunk.index) if dataset.chunk else (None, None)
    ids = read_groups("folds", folds, len(y), kept, index)
    return ids, int(ids.max()) + 1


def split_off(dataset: Dataset, options: Options) -> tuple[Dataset, Batch | None]:
    """The rows to train on, and the validation rows, with weights that sum to 1."""
    validation = options.validation
    if validation is None:
        return dataset, None
    if isinstance(validation, Real):
        dataset, chunk = _fraction(dataset, options, float(validation))
    elif isinstance(validation, tuple | list) and 2 <= len(validation) <= 4:
        with located("in validation"):
            layout = layout_of(dataset.encoder.schema)
            chunk = read_chunk(Given(*validation), options.missing, options.soft_labels, layout)
    else:
        raise TypeError("validation must be a fraction, (X, y), or (X, y, sample_weight, offset)")
    if dataset.census.has_offset and chunk.offset is None:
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
    order, classes = _shuffled_by_class(dataset.table.labels(), options.seed)
    rank = np.arange(len(order)) - np.searchsorted(classes, classes)
    counts = np.bincount(classes)
    held = rank < np.minimum(np.rint(fraction * counts), counts - 1)[classes]
    if not held.any():
        raise ValueError(f"validation is {fraction}, which rounds to no rows of any class")
    training, validation = (dataset.chunk.rows(np.sort(order[part])) for part in (~held, held))
    census = take_census(training)._replace(n_dropped=dataset.census.n_dropped)
    options = options._replace(classes=dataset.encoder.classes)
    return from_chunk(training, census, options), validation
