"""Follows the default solver's points under the user's stopping rules, and keeps their history."""

import math
from collections.abc import Callable, Iterator
from itertools import repeat

import numpy as np

from jaxlr.model.hessians import unpack
from jaxlr.model.params import Params
from jaxlr.solver.optimum import MAX_STEPS
from jaxlr.solver.outcome import History, Outcome, Status, Stopping
from jaxlr.solver.verdict import Iterate


def run_until_stopped(
    points: Iterator[Iterate],
    stopping: Stopping,
    validate: Callable[[np.ndarray], float] | None,
    record_params: bool,
    report: Callable[[int, float], None] | None,
) -> tuple[Outcome, Iterate]:
    """The outcome and its point: the last, or that at which a stopping rule applied."""
    if stopping.tol == 0 and stopping.epochs is not None:
        points = _without_end(points)
    max_steps = MAX_STEPS if stopping.epochs is None else stopping.epochs
    plateau = -1 if stopping.min_improvement is None else stopping.min_improvement
    losses: list[float] = []
    disagreements, validations, trail = [], [], []
    best_validation, best_step = math.inf, 0
    status: Status | None = None
    for step, current in enumerate(points):
        losses.append(float(current.at.value))
        disagreements.append(current.at.disagreement)
        if record_params:
            trail.append(unpack(current.point))
        if report:
            report(step, losses[-1])
        if validate and step:
            validations.append(validate(current.point))
            if validations[-1] < best_validation:
                best_validation, best_step, best = validations[-1], step, current
        if current.status:
            status = current.status if step >= max_steps else None
        elif step and 0 <= losses[-2] - losses[-1] <= plateau:
            status = "plateau"
        elif stopping.patience and step - best_step >= stopping.patience:
            status, current = "early_stopped", best
        elif step >= max_steps:
            status = "max_steps"
        if status:
            break

    history = History(
        loss=np.array(losses[:-1]),
        disagreement=None if disagreements[0] is None else np.array(disagreements[: max(1, step)]),
        validation_loss=np.array(validations) if validate else None,
        params=Params(*map(np.stack, zip(*trail, strict=True))) if trail else None,
    )
    loss, status = float(current.at.value), status or current.status or "stalled"
    proof = current.certificate if current.status else None
    gap = None if proof is None else float(proof.gap / (loss or 1))
    return Outcome(unpack(current.point), loss, status, step, history, gap), current


def _without_end(points: Iterator[Iterate]) -> Iterator[Iterate]:
    """Where no step helps any more, an epoch stays in place."""
    for last in points:
        yield last
    yield from repeat(last)
