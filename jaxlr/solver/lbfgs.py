"""L-BFGS: a preconditioner, corrected by the last few steps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import daxpy

from jaxlr.model.params import Array
from jaxlr.solver.linear import Operator


class Secant(NamedTuple):
    """A step s and the change y in the gradient along it, both flat. s · y is positive."""

    s: np.ndarray
    y: np.ndarray
    s_dot_y: float


def secant(s: np.ndarray, y: np.ndarray) -> tuple[Secant, ...]:
    """The pair, or nothing if it shows no curvature."""
    s, y = s.ravel(), y.ravel()
    return (Secant(s, y, s_dot_y),) if 1e-300 < (s_dot_y := s @ y) < np.inf else ()


def two_loop(gradient: Array, secants: Sequence[Secant], inverse: Operator) -> Array:
    """H⁻¹ · gradient, where H is the preconditioner updated by BFGS with each secant."""
    if not secants:
        return inverse(gradient)
    shape, vector, alphas = gradient.shape, gradient.flatten(), []
    for s, y, s_dot_y in reversed(secants):
        alphas.append(s @ vector / s_dot_y)
        vector = daxpy(y, vector, a=-alphas[-1])
    _, y, s_dot_y = secants[-1]
    vector = inverse(vector.reshape(shape)).ravel()
    vector *= s_dot_y / np.vdot(y, inverse(y.reshape(shape)))
    for (s, y, s_dot_y), alpha in zip(secants, reversed(alphas), strict=True):
        vector = daxpy(s, vector, a=alpha - y @ vector / s_dot_y)
    return vector.reshape(shape)
