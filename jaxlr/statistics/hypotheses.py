"""Tests of several coefficients at once: of each term, and of one model against a larger one."""

from collections.abc import Iterator
from functools import cache
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from jaxlr.solver.optimum import optimum
from jaxlr.solver.spans import INVOLVED
from jaxlr.solver.verdict import Goal
from jaxlr.statistics.coefficients import noted_table
from jaxlr.statistics.estimate import Estimate, block_rows, design_of
from jaxlr.statistics.profiles import rise_at

_IN_THE_SPAN = 1e-7  # The share of a column that may lie outside another model's columns.
_OTHER_ROWS = (
    "the two reports are not of the same rows, labels and weights; if a column of one model has "
    "missing values, drop those rows before fitting either"
)


class ChiSquare(NamedTuple):
    """A test whose statistic has a χ² distribution if the smaller model is true."""

    chi2: float
    df: int
    p: float

    @staticmethod
    def of(chi2: float, df: int) -> ChiSquare:
        """The test, for a statistic that rounding may have left just below 0."""
        chi2 = float(np.maximum(chi2, 0))
        return ChiSquare(chi2, int(df), float(chdtrc(df, chi2)))

    @property
    def statistic(self) -> float:
        """Another name for `chi2`."""
        return self.chi2

    def __repr__(self) -> str:
        return f"ChiSquare(chi2={self.chi2:.4g}, df={self.df}, p={self.p:.3g})"


def _statistic(estimate: Estimate, contrasts: np.ndarray, excess: np.ndarray) -> tuple[float, str]:
    """χ² for the hypothesis Cθ = Cθ̂ − excess, or NaN and the reason that there is none.

    It is the likelihood-ratio statistic with classical errors, and otherwise Wald's.
    """
    if note := max(estimate.errors_of(contrasts)[1]):
        return np.nan, note
    if estimate.meat is None:
        return rise_at(estimate, contrasts, excess), ""
    directions, triangle = np.linalg.qr((contrasts @ estimate.root).T)
    axes, sizes, _ = np.linalg.svd(directions.T @ estimate.meat, full_matrices=False)
    if not sizes[-1] > INVOLVED * np.linalg.norm(estimate.meat):
        return np.nan, "too few clusters or rows"
    return float(np.sum((np.linalg.solve(triangle.T, excess) @ axes / sizes) ** 2)), ""


def _refitted(estimate: Estimate, held: np.ndarray) -> tuple[float, str]:
    """The likelihood-ratio statistic for holding some columns at 0, from a proved optimum."""
    problem, start = estimate.problem, None
    smaller = problem._replace(penalty=problem.penalty._replace(free=estimate.free & ~held))
    if estimate.fit.status == "converged":  # Start where the quadratic model has its optimum.
        entries = np.resize(held, len(estimate.root))
        shift = np.linalg.lstsq(estimate.root[entries], -estimate.theta[entries])[0]
        start = problem.penalty.centred(estimate.moved(shift)) * smaller.penalty.free
    best = optimum(smaller, Goal(), start)
    return (2 * (best.at.value - estimate.value), "") if best.status else (np.nan, "not converged")


def term_tests(estimate: Estimate) -> pd.DataFrame:
    """Type II tests: each term against the model that has all terms but those that contain it."""
    terms, free = estimate.terms(), estimate.free

    def columns_of(dropped: frozenset[tuple[str, ...]]) -> np.ndarray:
        return free & np.isin(np.arange(len(free)), [j for term in dropped for j in terms[term]])

    @cache
    def without(dropped: frozenset[tuple[str, ...]]) -> tuple[float, str]:
        if not (held := columns_of(dropped)).any():
            return 0.0, ""
        if estimate.meat is None and not estimate.fit.settings.firth:
            return _refitted(estimate, held)
        contrasts = np.eye(len(estimate.root))[np.resize(held, len(estimate.root))]
        return _statistic(estimate, contrasts, contrasts @ estimate.theta)

    tests, notes = np.empty((3, len(terms))), []
    for j, term in enumerate(terms):
        above = frozenset(other for other in terms if set(term) < set(other))
        (larger, _), (smaller, note) = without(above), without(above | {term})
        df = estimate.rank(~columns_of(above)) - estimate.rank(~columns_of(above | {term}))
        tests[:, j] = ChiSquare.of(smaller - larger if df else np.nan, df)
        notes.append(note if df else "dependent")
    columns = {"chi2": tests[0], "df": tests[1].astype(int), "p": tests[2]}
    return noted_table(columns, notes, pd.Index(list(map(":".join, terms)), name="term"))


def nested_test(smaller: Estimate, larger: Estimate) -> ChiSquare:
    """The test of one model against another, whose columns must span its own."""
    if smaller.fit.classes.tolist() != larger.fit.classes.tolist():
        raise ValueError(_OTHER_ROWS)
    if smaller.fit.settings.firth != larger.fit.settings.firth:
        raise ValueError("only one of the fits is Firth's; fit both in the same way")
    embedding, df = _embedding(smaller, larger), larger.rank() - smaller.rank()
    if not df:
        raise ValueError("the two models are the same but for their coding, so there is no test")
    if larger.meat is None and not larger.fit.settings.firth:
        return ChiSquare.of(2 * (smaller.value - larger.value), df)
    # The smaller model is a plane among the larger one's points. Test the distance from it.
    n_contrasts, free = len(larger.fit.classes) - 1, larger.free
    plane = np.kron(np.eye(n_contrasts), embedding[:, : smaller.free.sum()])
    entries = np.resize(free, len(larger.root))
    scale = np.linalg.norm(larger.root[entries], axis=1)
    scale[scale == 0] = 1
    normals = np.linalg.qr(plane / scale[:, None], mode="complete")[0][:, plane.shape[1] :]
    contrasts = np.zeros((normals.shape[1], len(entries)))
    contrasts[:, entries] = normals.T / scale
    origin = embedding[:, smaller.free.sum() :].T.ravel()
    excess = contrasts @ larger.theta - contrasts[:, entries] @ origin
    chi2, note = _statistic(larger, contrasts, excess) if len(excess) == df else (0, "dependent")
    if note:
        raise ValueError(f"no valid test of the larger model's other terms: {note}")
    return ChiSquare.of(chi2, df)


def _embedding(smaller: Estimate, larger: Estimate) -> np.ndarray:
    """The smaller model's columns, and then its extra offset, in terms of the larger model's."""
    width = int(larger.free.sum())
    triangle: Any = None
    for block in _side_by_side(smaller, larger):
        triangle = np.linalg.qr(block if triangle is None else np.vstack([triangle, block]), "r")
    sizes = np.linalg.norm(triangle, axis=0)
    sizes[sizes == 0] = 1
    own, others = np.hsplit(triangle / sizes, [width])
    solution = np.linalg.lstsq(own, others)[0]
    if (np.linalg.norm(own @ solution - others, axis=0) > _IN_THE_SPAN).any():
        advice = "pass the smaller first" if smaller.rank() > larger.rank() else "compare their aic"
        raise ValueError(f"the first model is not a special case of the second; {advice}")
    return solution * sizes[width:] / sizes[:width, None]


def _side_by_side(smaller: Estimate, larger: Estimate) -> Iterator[np.ndarray]:
    """For each block of rows: both models' columns, and the difference of their offsets."""
    size = block_rows(len(smaller.free) + len(larger.free))
    n_contrasts = len(larger.fit.classes) - 1
    for first, second in zip_longest(smaller.blocks(size), larger.blocks(size)):
        if not (
            first
            and second
            and all(map(np.array_equal, first[1][1:3], second[1][1:3], strict=True))
        ):
            raise ValueError(_OTHER_ROWS)
        (_, small), (_, large) = first, second
        own, other = (0.0 if batch.offset is None else batch.offset.T for batch in (small, large))
        extra = np.asarray(own - other)
        extra = extra[1:] - extra[0] if extra.ndim == 2 else extra
        columns = design_of(large.X)[larger.free], design_of(small.X)[smaller.free]
        block = np.vstack([*columns, np.broadcast_to(extra, (n_contrasts, len(small.y)))])
        yield (block * (small.weight > 0)).T
