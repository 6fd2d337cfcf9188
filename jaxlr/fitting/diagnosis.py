"""Which terms and classes keep an optimum from being finite and unique."""

from typing import NamedTuple

import numpy as np

from jaxlr.fitting.formulation import Formulation
from jaxlr.model.hessians import unpack
from jaxlr.solver.curvature import Jacobi
from jaxlr.solver.margins import column_scale, count_moves, count_rivals
from jaxlr.solver.problem import Problem
from jaxlr.solver.separation import limit_of, unweighted
from jaxlr.solver.spans import INVOLVED, NullSpace, dependent_columns
from jaxlr.solver.verdict import Iterate


class Diagnosis(NamedTuple):
    """The empty record means that the optimum is finite and unique."""

    dependent: NullSpace | None = None  # Of the columns.
    separated: np.ndarray | None = None  # The stored terms to blame, the weightiest first.
    classes: np.ndarray | None = None  # The classes that are separated from the rest.
    complete: bool = False  # Whether every row is classified right.


def diagnose(formulation: Formulation, problem: Problem, last: Iterate) -> Diagnosis:
    """Puts names to what the proof at the solver's last point found."""
    if not last.directions:
        has_null = last.certificate is not None and last.certificate.null.any()
        return Diagnosis(dependent_columns(problem) if has_null else None)
    complete = not limit_of(problem, last.directions).table.total(count_rivals, last.point)
    dependent = None if complete else dependent_columns(problem)
    sums, squares = Jacobi.measure(unweighted(problem), np.zeros_like(last.point))
    spread = column_scale(np.maximum(squares - sums**2 / sums[..., -1:], INVOLVED**2 * squares))
    moves = [_in_few_terms(formulation, v, dependent) * spread for v in last.directions]
    moves = [move / (abs(move[..., :-1]).max(initial=0) or abs(move).max()) for move in moves]
    sizes = abs(np.vstack(moves))[:, :-1].max(0, initial=0)
    terms = np.argsort(-sizes, kind="stable")[: (sizes > INVOLVED).sum()]
    if complete:
        classes = np.arange(len(problem.class_totals))
        return Diagnosis(None, _enough(problem, last.directions, terms), classes, True)
    return Diagnosis(dependent, terms, _classes_apart(moves))


def _in_few_terms(
    formulation: Formulation, direction: np.ndarray, dependent: NullSpace | None
) -> np.ndarray:
    """The same move of the logits by as few terms as may be.

    A separated reference level shows as a move of every other level, and here gets its own name.
    """
    if dependent is not None and dependent.basis is not None:
        direction = _sparsest(direction / dependent.scale, dependent.basis) * dependent.scale
    direction, schema = direction.copy(), formulation.units.schema
    intercept = formulation.units.to_user(unpack(direction)).intercept
    for span in schema.references(formulation.options.intercept):
        levels = np.atleast_2d(direction)[:, span]
        unit = INVOLVED * abs(levels).max() or 1
        votes = np.rint(np.column_stack([-np.atleast_1d(intercept), levels]) / unit)
        _, first, counts = np.unique(votes, axis=1, return_index=True, return_counts=True)
        if (commonest := np.where(first > 0, counts, counts - 0.5 * (counts == 1)).argmax()) >= 0:
            matching = (votes[:, 1:] == votes[:, [first[commonest]]]).all(0)
            levels -= levels[:, [matching.argmax()]]
    return direction


def _sparsest(direction: np.ndarray, null: np.ndarray) -> np.ndarray:
    """Reweighted least squares drives to 0 the entries that dependent columns can take over."""
    weights, values = np.ones(len(null)), np.atleast_2d(direction).T
    for _ in range(30):
        values = (
            values - null @ np.linalg.lstsq(null * weights[:, None], values * weights[:, None])[0]
        )
        sizes = np.linalg.norm(values, axis=1)
        weights = (sizes + 1e-9 * sizes.max()) ** -0.75
    return values.T.reshape(direction.shape)


def _enough(problem: Problem, directions: tuple[np.ndarray, ...], terms: np.ndarray) -> np.ndarray:
    """The first few terms if they classify every row on their own, as a leaked label does."""
    width = directions[0].shape[-1]
    whole = problem.table.total(count_moves, directions[0], 0.0)
    for count in range(1, min(4, len(terms)) * (len(directions) == 1)):
        kept = np.isin(np.arange(width), [*terms[:count], width - 1])
        if problem.table.total(count_moves, directions[0] * kept, 0.0) == whole:
            return terms[:count]
    return terms


def _classes_apart(moves: list[np.ndarray]) -> np.ndarray:
    """The classes outside the largest group that the directions move as one."""
    by_class = np.hstack([move if move.ndim == 2 else [0 * move, move] for move in moves])
    group = max((abs(by_class - move).max(1) <= INVOLVED for move in by_class), key=np.sum)
    return np.flatnonzero(~group) if 1 < group.sum() < len(group) else np.arange(len(group))
