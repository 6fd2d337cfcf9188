"""Counts over chunks, from which the classes and the schema are settled."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from jaxlr.data.chunks import Chunk
from jaxlr.data.factors import Factor, in_order
from jaxlr.data.features import Layout
from jaxlr.data.schema import Levels, Missing, Schema
from jaxlr.data.weights import WeightKind
from jaxlr.errors import DataError, Fault
from jaxlr.readers.screening import screen


class Tally(NamedTuple):
    """For each value of a categorical column, or each label: its rows and its weight."""

    rows: dict[Hashable, float]
    weights: dict[Hashable, float]
    declared: bool

    def merged(self, other: Tally) -> Tally:
        """The tally of both sets of rows. An order counts as declared only if both agree on it."""
        rows, weights = (
            {value: a.get(value, 0) + b.get(value, 0) for value in a | b}
            for a, b in ((self.rows, other.rows), (self.weights, other.weights))
        )
        return Tally(rows, weights, self.declared and other.declared)


class TableStatistics(NamedTuple):
    """All that training must know before it starts."""

    layout: Layout
    levels: dict[str, Tally]
    labels: Tally
    label_name: str
    n_rows: int
    n_dropped: int
    n_imputed: int
    lightest: float  # The smallest weight above 0.
    n_weightless: int  # Rows of weight 0.
    whole_weights: bool
    weighted: bool
    has_offset: bool
    has_trials: bool
    log_orders: float  # Σ log C(trials, successes): the binomial likelihood's constant.
    single_precision: bool
    problems: tuple[Fault, ...]

    def weight_kind(self, declared: WeightKind | None) -> WeightKind:
        """The declared kind, or else counts if every weight is a whole number."""
        return declared or ("counts" if self.whole_weights else "sampling")

    def sample_size(self, kind: WeightKind | None) -> float:
        """The sum of counts, or the number of rows that have a sampling weight above 0."""
        if self.weight_kind(kind) == "counts":
            return sum(self.labels.weights.values())
        return self.n_rows - self.n_weightless

    def merged(self, other: TableStatistics) -> TableStatistics:
        """The statistics of both sets of rows."""
        if (self.layout.names, set(self.levels)) != (other.layout.names, set(other.levels)):
            raise ValueError(
                "every part of the table must have the same columns, of the same kinds"
            )
        if self.has_offset != other.has_offset:
            raise ValueError("some parts of the table have an offset and some have none")
        if self.has_trials != other.has_trials:
            raise ValueError("some parts of the table have trials and some have none")
        return self._replace(
            levels={name: tally.merged(other.levels[name]) for name, tally in self.levels.items()},
            labels=self.labels.merged(other.labels),
            n_rows=self.n_rows + other.n_rows,
            n_dropped=self.n_dropped + other.n_dropped,
            n_imputed=self.n_imputed + other.n_imputed,
            lightest=min(self.lightest, other.lightest),
            n_weightless=self.n_weightless + other.n_weightless,
            whole_weights=self.whole_weights and other.whole_weights,
            log_orders=self.log_orders + other.log_orders,
            weighted=self.weighted or other.weighted,
            single_precision=self.single_precision and other.single_precision,
            problems=self.problems + other.problems,
        )


def _tally(factor: Factor, weight: np.ndarray | None) -> Tally:
    rows = factor.totals(None)
    return Tally(rows, rows if weight is None else factor.totals(weight), factor.declared)


def _log_orders(chunk: Chunk) -> float:
    if chunk.trials is None:
        return 0.0
    from scipy.special import gammaln

    counts = (np.asarray(chunk.labels) * chunk.trials[:, None]).round()
    return float(
        np.nansum(chunk.sample_weight * (gammaln(chunk.trials + 1) - gammaln(counts + 1).sum(1)))
    )


def statistics_of(chunk: Chunk) -> TableStatistics:
    """Counts one chunk."""
    features, weight, dtype = chunk.features, chunk.weight, chunk.features.numeric.dtype
    if isinstance(chunk.labels, Factor):
        labels = _tally(chunk.labels, weight)
    else:
        sums = chunk.labels.sum(0) if weight is None else weight @ chunk.labels
        labels = Tally({}, dict(enumerate(sums.tolist())), True)
    own = chunk.sample_weight
    return TableStatistics(
        layout=Layout(features.names, features.named, tuple(features.factors)),
        levels={name: _tally(factor, weight) for name, factor in features.factors.items()},
        labels=labels,
        label_name=chunk.label_name,
        n_rows=features.n_rows,
        n_dropped=0 if chunk.kept is None else len(chunk.kept) - features.n_rows,
        n_imputed=chunk.n_imputed,
        lightest=1.0 if weight is None else float(weight.min(initial=np.inf, where=weight > 0)),
        n_weightless=0 if weight is None else int((weight == 0).sum()),
        whole_weights=own is None or bool((own == np.rint(own)).all()),
        weighted=bool(
            weight is not None and (chunk.trials is None or (weight != chunk.trials).any())
        ),
        has_trials=chunk.trials is not None,
        log_orders=_log_orders(chunk),
        has_offset=chunk.offset is not None,
        single_precision=not features.named and dtype.kind in "fV" and dtype.itemsize < 8,
        problems=features.problems,
    )


def require_usable(stats: TableStatistics) -> None:
    """Raises every fault at once. A column that is refused outright is not faulted twice."""
    screened = (screen(name, tally.rows, tally.declared) for name, tally in stats.levels.items())
    refused = {problem.column: problem for problem in screened if problem}
    problems = [*refused.values(), *(p for p in stats.problems if p.column not in refused)]
    if problems:
        raise DataError(problems)
    if stats.n_rows == 0:
        reason = f": all {stats.n_dropped:,} have missing values" if stats.n_dropped else ""
        raise ValueError(f"X has no rows to train on{reason}")
    if stats.lightest == np.inf:
        raise ValueError("sample_weight is zero in every row")
    if not 1e-100 < (total := sum(stats.labels.weights.values())) < 1e200:
        raise ValueError(f"sample_weight sums to {total:.3g}; scale it to between 1e-100 and 1e200")


def settle_schema(stats: TableStatistics, missing: Missing, medians: np.ndarray | None) -> Schema:
    """The levels that carry weight: in a Categorical's own order, or else sorted."""
    categories = {}
    for name, (_, weights, declared) in stats.levels.items():
        values = [value for value, total in weights.items() if value is not None and total > 0]
        values = values if declared else in_order(values)
        values += [None] if weights[None] > 0 else []
        totals = np.array([weights[value] for value in values], float)
        categories[name] = Levels(tuple(values), totals / totals.sum())
    return Schema(stats.layout.names, stats.layout.named, categories, missing, medians)


def weighted_medians(values: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    """Each column's median, leaving out NaN, and counting a row `weight` times."""
    medians = np.full(values.shape[1], np.nan)
    for j, column in enumerate(values.T):
        present = ~np.isnan(column) if weight is None else ~np.isnan(column) & (weight > 0)
        if not present.any():
            continue
        if weight is None:
            medians[j] = np.median(column[present].astype(np.float64))
        else:
            order = np.flatnonzero(present)[np.argsort(column[present])]
            below = np.cumsum(weight[order])
            sides = [np.searchsorted(below, below[-1] / 2, side) for side in ("left", "right")]
            medians[j] = column[order[sides]].mean(dtype=np.float64)
    return medians
