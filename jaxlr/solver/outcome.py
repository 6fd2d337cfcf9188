"""What every way of training reports."""

from typing import Literal, NamedTuple

import numpy as np

from jaxlr.model.params import Params

Status = Literal[
    "converged",
    "plateau",
    "early_stopped",
    "max_steps",
    "stalled",
    "diverged",
    "separated",
    "given",
]


class History(NamedTuple):
    """Entry t belongs to epoch t + 1. What was not recorded is None."""

    loss: np.ndarray  # The objective where the epoch starts.
    disagreement: np.ndarray | None = None  # The epoch's largest; above 1, a gradient is wrong.
    validation_loss: np.ndarray | None = None  # Log-loss where the epoch ends.
    params: Params | None = None  # Stacked, with the start first, so one entry longer.


class Stopping(NamedTuple):
    """When to stop. None turns a rule off, or leaves the choice to the method."""

    epochs: int | None = None
    tol: float | None = None
    min_improvement: float | None = None
    patience: int | None = None


class Outcome(NamedTuple):
    """The end of a run, in the units in which it trained."""

    params: Params
    loss: float
    status: Status
    steps: int
    history: History
    gap: float | None = None  # Proved, and relative to the loss.
