"""The proof that no finite optimum exists: a direction that makes no row worse, and some better.

Candidates are guesses, and a count of margins judges each. Far along such a direction the separated
classes drop out of their rows. What is left is the limit problem, which is solved like any other.
"""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from jaxlr.model.hessians import pack, unpack
from jaxlr.model.namespace import namespace
from jaxlr.model.objective import Batch, batch_logits, link_of, sum_over_rows
from jaxlr.model.params import Array
from jaxlr.solver import costs
from jaxlr.solver.curvature import FullHessian, Jacobi
from jaxlr.solver.margins import (
    clearly_above,
    column_scale,
    count_moves,
    live_classes,
    margins,
    project_on_null_space,
)
from jaxlr.solver.problem import Penalty, Problem
from jaxlr.storage.table import MappedTable

_SATURATED = 7.0  # Margins above this are the first guess at which rows are separated.
_AT_THE_LIMIT = 25.0  # A margin at which the losing class has a probability of 1e-11.
_MAX_GUESSES = 12


def separating_direction(problem: Problem, point: np.ndarray, budget: float) -> np.ndarray | None:
    """One that is proved, or None. The search takes about `budget` nanoseconds at most."""
    for direction in _candidates(problem, point * problem.penalty.unpenalised, budget):
        moves = problem.table.total(count_moves, direction, 0.0) if direction.any() else None
        if moves and moves.better and not moves.worse:
            return direction
    return None


def _candidates(problem: Problem, point: np.ndarray, budget: float) -> Iterator[np.ndarray]:
    """Columns that separate on their own, the point itself, and its projections."""
    votes, voters, sizes = problem.table.total(_votes, point)
    unanimous = problem.penalty.unpenalised & (abs(votes) == voters) & (voters > 0)
    yield np.where(unanimous, votes / np.where(unanimous, sizes, 1), 0)
    yield point
    # The rows that are not saturated must stay still. One that the result makes worse joins them.
    exact, floor = costs.hessian_cost(problem), _SATURATED
    iterations = int(min(budget / costs.step_cost(problem) / 8, costs.MAX_ITERATIONS))
    for _ in range(_MAX_GUESSES):
        if not problem.table.total(count_moves, point, floor).better:
            return
        rest = unweighted(without_separated(problem, point, floor))
        zero, face = np.zeros_like(point), np.broadcast_to(rest.penalty.free, point.shape)
        jacobi = Jacobi.measure(rest, zero)
        curvature = FullHessian.measure(rest, zero) if exact < budget / 2 else jacobi
        found = project_on_null_space(
            rest, zero, curvature, face, point, column_scale(jacobi.squares), 0.0, iterations
        )
        if not found.is_null:
            return
        yield (point := found.null)
        floor = 0.0


def _votes(like: Array, batch: Batch) -> tuple[Array, Array, Array]:
    """For each entry: the rows that raising it helps less those that it harms, both, and Σ |x|."""
    xp = namespace(batch.y)
    z = xp.zeros((*like.shape[:-1], len(batch.y)))
    live, is_label = live_classes(z, batch)
    helped = link_of(z).from_classes(1.0 * (is_label & (live.sum(0) > 1)))
    harmed = link_of(z).from_classes(1.0 * (live & (is_label.sum(0) > is_label)))
    signs, counted = batch.X.entrywise(xp.sign), helped + harmed
    sums = (
        (signs, helped - harmed),
        (signs.entrywise(abs), counted),
        (batch.X.entrywise(abs), counted),
    )
    votes, voters, sizes = (pack(sum_over_rows(*factors)) for factors in sums)
    return votes, voters, sizes


def without_separated(problem: Problem, direction: np.ndarray, floor: float = 0.0) -> Problem:
    """The limit of the problem far along a direction."""
    return problem._replace(table=MappedTable(problem.table, _drop_separated, (direction, floor)))


def limit_of(problem: Problem, directions: tuple[np.ndarray, ...]) -> Problem:
    """The limit along each direction in turn."""
    return reduce(without_separated, directions, problem._replace(measure=None))


def _drop_separated(direction: Array, floor: Array, batch: Batch) -> Batch:
    separated = clearly_above(floor, *margins(direction, batch))
    if direction.ndim == 1:
        return batch._replace(weight=batch.weight * ~separated.any(0))
    offset = 0.0 if batch.offset is None else batch.offset
    return batch._replace(offset=namespace(separated).where(separated.T, -np.inf, offset))


def unweighted(problem: Problem) -> Problem:
    """The unpenalised entries alone, with equal weights and no offset.

    At the point 0, its Hessian has the null space of the rows' live classes, and no row is faint.
    """
    free = problem.penalty.unpenalised
    penalty = Penalty(np.zeros(len(free)), None, free)
    return Problem(MappedTable(problem.table, _unweighted), penalty, problem.class_totals)


def _unweighted(batch: Batch) -> Batch:
    offset = batch.offset
    if offset is not None:
        offset = namespace(offset).where(offset == -np.inf, offset, 0)
    return batch._replace(weight=1.0 * (batch.weight > 0), offset=offset)


def at_the_limit(problem: Problem, point: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """The point, moved along the direction until the separated classes have all but vanished."""
    # A pass gives sums and no maximum, so the longest length comes from a norm of high order.
    total = problem.table.total(_lengths, point, direction, 1.0, 1.0)
    if not total:
        return point
    length = total * problem.table.total(_lengths, point, direction, total, 20.0) ** (1 / 20)
    return problem.penalty.centred(point + length * direction)


def _lengths(point: Array, direction: Array, unit: Array, power: Array, batch: Batch) -> Array:
    """Σ (length / unit) ^ power, over the lengths that take each separated class to the limit."""
    xp, z = namespace(point, batch.y), batch_logits(unpack(point), batch.X, batch.offset)
    gains, rounding = margins(direction, batch)
    Z, separated = link_of(z).by_class(z), clearly_above(0.0, gains, rounding)
    own = xp.where(live_classes(z, batch)[1], Z, -xp.inf).max(0)
    short = xp.where(separated, xp.maximum(_AT_THE_LIMIT - (own - Z), 0), 0)
    return ((short / xp.where(separated, gains, 1) / unit) ** power).sum()
