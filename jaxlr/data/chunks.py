"""Labelled rows that have been checked. A table in memory is one chunk; a stream is many."""

from typing import Any, NamedTuple

import numpy as np

from jaxlr import limits
from jaxlr.data.arrays import as_numbers, is_sparse, per_row
from jaxlr.data.factors import Factor
from jaxlr.data.features import (
    Features,
    Layout,
    find_gaps,
    gap_problems,
    read_features,
    require_size,
)
from jaxlr.data.frames import common_index
from jaxlr.data.labels import label_name, lacks_label, read_labels, read_soft_labels, read_successes
from jaxlr.data.schema import Missing
from jaxlr.errors import Fault, Remedy, place
from jaxlr.readers.screening import mostly_unique


class Given(NamedTuple):
    """Rows as the user passed them."""

    X: Any
    y: Any
    sample_weight: Any = None
    offset: Any = None
    trials: Any = None


class Chunk(NamedTuple):
    """Usable rows. `labels` are hard, or (n, K) soft. Faults wait in `features.problems`."""

    features: Features
    labels: Factor | np.ndarray
    weight: np.ndarray | None
    offset: np.ndarray | None
    label_name: str
    kept: np.ndarray | None = None  # Which of the given rows these are, where some were dropped.
    n_imputed: int = 0  # Cells that are still missing.
    index: Any = None  # The pandas index of the given rows, where X or y has one.
    trials: np.ndarray | None = None  # `weight` includes them.

    def rows(self, index: np.ndarray) -> Chunk:
        """The rows at `index`."""
        labels = self.labels.rows(index) if isinstance(self.labels, Factor) else self.labels[index]
        parts = self.weight, self.offset, self.trials
        weight, offset, trials = (None if part is None else part[index] for part in parts)
        features = self.features.rows(index)
        return self._replace(
            features=features, labels=labels, weight=weight, offset=offset, trials=trials
        )

    @property
    def sample_weight(self) -> np.ndarray | None:
        """The weights apart from any trials. A row of no trials has none."""
        if self.weight is None or self.trials is None:
            return self.weight
        return self.weight / np.maximum(self.trials, 1)


def read_chunk(given: Given, missing: Missing, soft: bool, layout: Layout | None = None) -> Chunk:
    """Checks the rows, and leaves out those that `missing` says to. No label is ever guessed."""
    if given.trials is None:
        _refuse_oversized(given, soft)
    features = read_features(given.X, layout)
    n, weight, offset = features.n_rows, given.sample_weight, given.offset
    labels: Factor | np.ndarray
    if weight is not None:
        weight = per_row("sample_weight", weight, (n,), lowest=0)
    if given.trials is None:
        labels, trials = read_soft_labels(given.y, n) if soft else read_labels(given.y, n), None
    else:
        labels, trials = read_successes(given.y, given.trials, n)
        weight = trials if weight is None else weight * trials
    if offset is not None:
        offset = as_numbers("offset", offset)
        offset = per_row("offset", offset, (n, *(k for k in offset.shape[1:2] if k > 1)))
    index = common_index(**given._asdict())
    index = features.index if features.named else index

    name, (gaps, problems) = label_name(given.y), find_gaps(features)
    dropped = []
    if len(unlabelled := np.flatnonzero(lacks_label(labels))):
        dropped.append(unlabelled)
        if missing == "error":
            fault = (
                f"{name} has {len(unlabelled):,} missing (NaN) label{'s' * (len(unlabelled) > 1)}, "
                f"the first in {place(unlabelled[0], features.index)}"
            )
            remedy = Remedy("missing", "drop", "to leave them out")
            problems.append(Fault("unlabelled", None, fault, "", (remedy,)))
    if missing == "error":
        problems += gap_problems(gaps, features.index)
    elif missing == "drop":
        dropped += gaps.values()
    elif gaps and is_sparse(features.numeric):
        raise ValueError("imputing needs dense X: a sparse one has no use for a median")

    features = features._replace(problems=(*features.problems, *problems))
    chunk, kept = (
        Chunk(features, labels, weight, offset, name, index=index, trials=trials),
        np.ones(n if dropped or gaps else 0, bool),
    )
    if dropped and missing != "error":
        kept[np.concatenate(dropped)] = False
        chunk = chunk.rows(np.flatnonzero(kept))._replace(kept=kept)
    return chunk._replace(n_imputed=sum(int(kept[rows].sum()) for rows in gaps.values()))


def _refuse_oversized(given: Given, soft: bool) -> None:
    """Counts the classes first where X is so wide that naming its columns could be wasted work."""
    shape = getattr(given.X, "shape", [])
    if len(shape) != 2 or shape[1] * limits.MAX_CLASSES <= limits.MAX_COEFFICIENTS:
        return None
    n, weight = shape[0], given.sample_weight
    if soft:
        return require_size(shape[1], read_soft_labels(given.y, n).shape[1])
    weight = None if weight is None else per_row("sample_weight", weight, (n,), lowest=0)
    totals = read_labels(given.y, n).totals(weight)
    count = sum(total > 0 for label, total in totals.items() if label is not None)
    return require_size(shape[1], 2 if mostly_unique(count, n) else max(2, count))
