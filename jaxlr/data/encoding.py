"""From checked rows to the arrays that the model takes."""

from typing import Literal, NamedTuple

import numpy as np

from jaxlr.data.arrays import is_sparse
from jaxlr.data.chunks import Chunk
from jaxlr.data.factors import UNKNOWN, Factor, items, match
from jaxlr.data.features import Features, Layout
from jaxlr.data.labels import class_indices, merging
from jaxlr.data.schema import Schema
from jaxlr.errors import DataError, Fault, Remedy, listing, place
from jaxlr.model.objective import Batch
from jaxlr.model.params import class_shape
from jaxlr.model.products import Coded, Dense, Matrix
from jaxlr.model.sparse import HostSparse

Unseen = Literal["error", "average"]


def layout_of(schema: Schema) -> Layout:
    """The columns that a table must have for this schema."""
    return Layout(schema.inputs.names, schema.named, schema.inputs.categories)


def level_codes(features: Features, schema: Schema, unseen: Unseen) -> np.ndarray:
    """(n, C) positions among all levels. One past them for each column means its average effect."""
    first, problems = len(schema.numeric), []
    codes = np.empty((features.n_rows, len(schema.categories)), np.int32)
    for c, (name, levels) in enumerate(schema.categories.items()):
        factor, start = features.factors[name], schema.spans[name].start - first
        average = schema.n_terms - first + c
        found = np.array(match(items(factor.values), levels.values), int)
        if unseen == "error" and UNKNOWN in found:
            problems += _unseen_problems(name, factor, found, schema, features)
        missing = start + len(levels.values) - 1 if levels.values[-1] is None else average
        codes[:, c] = factor.recoded(np.where(found < 0, average, start + found).tolist(), missing)
    if problems:
        raise DataError(problems)
    return codes


def _unseen_problems(
    name: str, factor: Factor, found: np.ndarray, schema: Schema, features: Features
) -> list[Fault]:
    rows = np.flatnonzero(factor.recoded(found.tolist()) == UNKNOWN)
    if not len(rows):
        return []
    unknown = factor.values[np.unique(factor.codes[rows])]
    known = [level for level in schema.categories[name].values if level is not None]
    fault = (
        f"column {name!r} has {listing(unknown)} (first in {place(rows[0], features.index)}), "
        f"but training saw only {listing(known)}"
    )
    average = Remedy("unseen", "average", "to give it the column's mean effect")
    remedies = *merging(f"X[{name!r}]", unknown, known), average
    return [Fault("unseen", name, fault, "correct it", remedies)]


class Encoder(NamedTuple):
    """All that turns a chunk into a batch, in the same way for every chunk."""

    schema: Schema
    classes: np.ndarray
    class_factors: np.ndarray | None = None

    def batch(self, chunk: Chunk, *, averages: bool = False) -> Batch:
        """Missing numbers stay NaN, for a `Scaling` to fill in. With `averages`, X has one more
        term for each categorical column, to go with `Schema.with_averages`."""
        if chunk.features.problems:
            raise DataError(chunk.features.problems)
        n, shape = chunk.features.n_rows, class_shape(len(self.classes))
        if chunk.offset is not None and chunk.offset.shape != (n, *shape):
            raise ValueError(
                f"offset has shape {chunk.offset.shape}, but with {len(self.classes)} classes it "
                f"must have the logits' shape, {(n, *shape)}"
            )
        y, weight = self._labels(chunk)
        X, offset = self.design(chunk.features, chunk.offset, "average", averages)
        return Batch(X, y, weight, offset)

    def design(
        self, features: Features, offset: np.ndarray | None, unseen: Unseen, averages: bool
    ) -> tuple[Matrix, np.ndarray | None]:
        """X and the offset, with what a formula makes of the input columns."""
        if (formula := self.schema.formula) is not None:
            if formula.offsets and len(self.classes) > 2:
                raise ValueError(
                    "offset(...) in a formula needs two classes; with more, pass offset= with one "
                    "column a class"
                )
            features, own = formula.expand(features, unseen)
            offset = offset if own is None else own if offset is None else offset + own
        return self._matrix(features, unseen, averages), offset

    def _matrix(self, features: Features, unseen: Unseen, averages: bool) -> Matrix:
        if is_sparse(features.numeric):
            return HostSparse(features.numeric)
        if not self.schema.categories:
            return Dense(features.numeric)
        codes = level_codes(features, self.schema, unseen)
        n_levels = self.schema.n_terms - len(self.schema.numeric)
        if averages:
            return Coded(Dense(features.numeric), codes, n_levels + codes.shape[1])
        # In training, only a row of weight 0 can hold a level that the schema lacks.
        return Coded(Dense(features.numeric), np.minimum(codes, n_levels - 1, out=codes), n_levels)

    def _labels(self, chunk: Chunk) -> tuple[np.ndarray, np.ndarray | None]:
        factors, weight = self.class_factors, chunk.weight
        if isinstance(chunk.labels, Factor):
            y = class_indices(chunk.labels, self.classes, weight)
            extra = None if factors is None else factors[y]
        else:
            y, extra = chunk.labels, None
            if y.shape[1] != len(self.classes):
                raise ValueError(
                    f"y gives {y.shape[1]} probabilities for {len(self.classes)} classes"
                )
            if factors is not None:
                # A soft label is one row a class, each with its class's weight.
                extra = y @ factors
                y = np.divide(y * factors, extra[:, None], out=y.copy(), where=extra[:, None] > 0)
            y = y[:, 1] if len(self.classes) == 2 else y
        if extra is None:
            return y, weight
        return y, extra if weight is None else weight * extra
