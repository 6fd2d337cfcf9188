"""Splits a part of the file into the rows to train on and those to score."""

from argparse import Namespace

import numpy as np

from jaxlr.data.chunks import Given
from jaxlr.data.factors import factorize
from jaxlr.data.features import Features
from jaxlr.data.preparation import split_rows
from jaxlr.data.schema import Missing
from jaxlr.data.weights import WeightKind, deal


def split(
    part: Given, clusters: np.ndarray | None, kind: WeightKind, args: Namespace, seed: int
) -> tuple[Given, Given]:
    """The usable rows to train on and to score, stratified by class. A count is dealt to both
    sides. A cluster or a row of trials stays whole, so that the two sides are independent."""

    def assign(strata: np.ndarray) -> np.ndarray:
        held, n = np.zeros(len(strata), bool), len(strata)
        if len(np.unique(strata)) < n:
            held[split_rows(strata, min(args.test_size, (n - 1) / n), seed)[1]] = True
        return held

    def dealt(weight: np.ndarray) -> Given:
        reweighted = part if part.sample_weight is None else part._replace(sample_weight=weight)
        return take(reweighted, np.flatnonzero(weight))

    weight = _usable_weights(part, args.missing)
    if clusters is None and part.trials is None:
        strata = np.maximum(factorize(part.y).codes, 0)
        kept, held = deal(weight, kind, strata, assign, [1 - args.test_size, args.test_size], seed)
        return dealt(kept), dealt(held)
    groups = np.arange(len(weight)) if clusters is None else factorize(clusters).codes
    present = np.unique(groups[weight > 0])
    is_held = np.isin(groups, present[assign(0 * present)])
    return dealt(weight * ~is_held), dealt(weight * is_held)


def _usable_weights(part: Given, missing: Missing) -> np.ndarray:
    """Each row's weight, or 0 if training leaves it out."""
    usable = part.y.notna().to_numpy() & (part.trials is None or part.trials > 0)
    if missing == "drop" and not isinstance(part.X, Features):
        usable &= part.X.notna().all(axis=1).to_numpy()
    return usable * (1.0 if part.sample_weight is None else part.sample_weight)


def take(part: Given, rows: np.ndarray) -> Given:
    """The rows at these positions."""
    X = part.X.rows(rows) if isinstance(part.X, Features) else part.X.iloc[rows]
    return Given(X, part.y.iloc[rows], *(None if v is None else v[rows] for v in part[2:]))


def sample_size(part: Given, kind: WeightKind) -> float:
    """The n of l2 = 1/n: what the rows count for, unless they have sampling weights."""
    counts = np.ones(len(part.y))
    for factor in (part.sample_weight, part.trials) if kind == "counts" else ():
        counts = counts if factor is None else counts * factor
    return counts.sum()
