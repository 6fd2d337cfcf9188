"""What a direction does to each row, judged row by row against that row's own rounding.

A margin is the change in a row's own logit less that in another class's. Sums over rows lose light
rows beside heavy ones, but counts of margins do not.
"""

from typing import NamedTuple

import numpy as np

from jaxlr.model.hessians import unpack
from jaxlr.model.namespace import namespace, select, while_loop
from jaxlr.model.objective import Batch, batch_logits, link_of
from jaxlr.model.params import Array
from jaxlr.solver.curvature import Curvature
from jaxlr.solver.linear import Response, conjugate_gradients
from jaxlr.solver.problem import Problem, centred_on

_MAX_REFINEMENTS = 7


def live_classes(z: Array, batch: Batch) -> tuple[Array, Array]:
    """Which classes a row may still take, and which of them its label names. Both are (K, n)."""
    xp, link = namespace(z), link_of(z)
    is_label = link.targets(z, batch.y.T) > 0
    live = xp.broadcast_to(batch.weight > 0, is_label.shape)
    if batch.offset is not None and z.ndim == 2:
        live = live & (-xp.inf < batch.offset.T)
    return live, live & is_label


def margins(direction: Array, batch: Batch) -> tuple[Array, Array]:
    """The (K, n) margins, which are 0 for classes that are not live, and each row's rounding."""
    xp, change = namespace(direction, batch.y), batch_logits(unpack(direction), batch.X)
    (live, is_label), by_class = live_classes(change, batch), link_of(change).by_class(change)
    own = xp.where(is_label, by_class, xp.inf).min(0)
    sizes = abs(direction) if direction.ndim == 1 else abs(direction).max(0)
    reach = batch_logits(unpack(sizes), batch.X.entrywise(abs))
    # Rounding in the sum itself, and in the solve that found the direction.
    eps = xp.finfo(change.dtype).eps
    return xp.where(live, own - by_class, 0), xp.minimum(1024 * eps, eps**0.75) * reach


def clearly_above(floor: Array | float, margins: Array, rounding: Array) -> Array:
    """The margins that exceed `floor` by far more than their rounding."""
    return margins > floor + 1024 * rounding


class Moves(NamedTuple):
    """Counts of (row, class) pairs."""

    moved: Array  # Beyond rounding, either way.
    worse: Array
    better: Array  # Clearly above the floor.


def count_moves(direction: Array, floor: Array | float, batch: Batch) -> Moves:
    """What the direction does to the batch. A NaN counts as moved and worse."""
    values, rounding = margins(direction, batch)
    moved, worse = ~(abs(values) <= rounding), ~(values >= -rounding)
    return Moves(moved.sum(), worse.sum(), clearly_above(floor, values, rounding).sum())


def count_rivals(like: Array, batch: Batch) -> Array:
    """The rows that still have more than one live class."""
    z = namespace(batch.y).zeros((*like.shape[:-1], len(batch.y)))
    return (live_classes(z, batch)[0].sum(0) > 1).sum()


def column_scale(diagonal: Array) -> Array:
    """The square root of each column's curvature, from the Hessian's diagonal."""
    return (diagonal if diagonal.ndim == 1 else diagonal.max(0)) ** 0.5


class Projection(NamedTuple):
    """A vector's part in the Hessian's null space."""

    null: Array
    is_null: Array  # Whether it moves no margin, which 0 does not.
    response: Response  # What errors in the gradient would do in the other parts.


def project_on_null_space(
    problem: Problem,
    point: Array,
    curvature: Curvature,
    face: Array,
    vector: Array,
    scale: Array,
    errors: Array | float,
    max_iterations: int,
) -> Projection:
    """Takes out of `vector` all that the Hessian sees, by iterative refinement.

    Products come from passes, so they resolve curvature far below the rounding of a Hessian matrix.
    Whatever is left either moves no row, or is a direction that the arithmetic cannot see.
    """
    xp, penalty = namespace(point), problem.penalty
    eps = xp.finfo(point.dtype).eps
    vanished = eps**0.4 * (abs(vector) * scale).max()

    def refine(state: tuple[Array, Array, Projection]) -> tuple[Array, Array, Projection]:
        count, face, (vector, _, response) = state
        inverse = curvature.inverse(penalty, face)
        image = face * problem.hessian_times(point, vector)
        seen, _, added = conjugate_gradients(
            lambda v: face * problem.hessian_times(point, v),
            lambda v: centred_on(face, inverse(v)),
            image,
            max_iterations,
            rtol=eps**0.5,
            errors=errors,
        )
        # A column that holds only noise must hold exactly 0, or it would move the rows that the
        # others leave alone. One with no curvature at all holds no noise.
        sizes = column_scale(((vector - seen) * scale) ** 2)
        real = (sizes > eps**0.8 * 30.0**count * sizes.max()) & (sizes.max() > vanished)
        face = face & (real | (scale == 0))
        vector = face * (vector - seen)
        is_null = problem.table.total(count_moves, vector, 0.0).moved == 0
        return (
            count + 1,
            face,
            Projection(vector, is_null, select(response.energy >= added.energy, response, added)),
        )

    start = Projection(
        vector, xp.asarray(False), Response(xp.zeros_like(vector), xp.zeros((), point.dtype))
    )
    return while_loop(
        xp,
        lambda state: ~state[2].is_null & (state[0] < _MAX_REFINEMENTS),
        refine,
        (xp.zeros((), point.dtype), face, start),
    )[2]


def generic_vector(scale: Array, face: Array) -> Array:
    """A vector with a part in every direction of the face, alike in the columns' own units."""
    values = np.sin(np.arange(1.0, face.size + 1) ** 2).reshape(face.shape)
    values = (values + np.sign(values)).astype(scale.dtype)
    return centred_on(face, face * values / namespace(scale).where(scale > 0, scale, 1))
