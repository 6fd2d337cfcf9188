"""What the solver is asked for, and the one place where a certificate becomes a status."""

from typing import Literal, NamedTuple

import numpy as np

from jaxlr.solver.certificate import Certificate, ProofPlan, certify
from jaxlr.solver.curvature import Curvature
from jaxlr.solver.problem import Evaluation, Problem

TOLERANCE = 1e-10  # The default for the gap, relative to the objective.
SINGLE_TOLERANCE = 1e-6  # The same in float32.


class Goal(NamedTuple):
    """The relative gap to prove, and whether each coefficient must be accurate too."""

    tol: float = TOLERANCE
    settle: bool = True

    @staticmethod
    def of(tol: float | None) -> Goal:
        """The goal that the user's `tol` stands for."""
        return Goal() if tol is None else Goal(tol, False)

    def aim(self, problem: Problem) -> float:
        """The predicted decrease, relative to the objective, at which a proof is worth trying."""
        if not self.settle:
            return self.tol / 4
        # Which coefficients are 0 under L1 depends on the gradient's last digits.
        return self.tol * (1e-2 if problem.penalty.l1 is None else 1e-8)


class Iterate(NamedTuple):
    """A point on the way. If the last has no status, the solver stalled."""

    point: np.ndarray
    at: Evaluation
    curvature: Curvature | None = None
    status: Literal["converged", "separated"] | None = None
    certificate: Certificate | None = None
    directions: tuple[np.ndarray, ...] = ()  # Each separates the limit along those before it.

    def meets(self, goal: Goal) -> bool:
        """Whether there is nothing left to do."""
        is_settled = self.certificate is None or self.certificate.settled or not goal.settle
        return self.status is not None and bool(is_settled)


def judge(
    problem: Problem, point: np.ndarray, at: Evaluation, goal: Goal, plan: ProofPlan
) -> Iterate:
    """The point with its certificate, and as "converged" if that proves the gap within `tol`.

    `at` is the objective with no barrier. The proof rests on the hand-derived gradient alone.
    """
    is_plain = problem.measure is None and problem.barrier is None
    problem, allowed = problem._replace(measure=None), goal.tol * at.value
    proof = certify(problem, point, at if is_plain else problem.evaluate(point), allowed, plan)
    return Iterate(point, at, plan.curvature, "converged" if proof.gap <= allowed else None, proof)
