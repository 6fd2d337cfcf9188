"""The step under an L1 penalty: Newton's on a face, where every coefficient keeps its sign."""

from collections.abc import Callable, Sequence

import numpy as np

from jaxlr.solver.lbfgs import Secant, secant, two_loop
from jaxlr.solver.linear import Operator, ratio
from jaxlr.solver.problem import Penalty, centred_on

_MAX_FACES = 30


def lasso_step(
    penalty: Penalty,
    point: np.ndarray,
    gradient: np.ndarray,
    secants: Sequence[Secant],
    inverse: Callable[[np.ndarray], Operator],
    times: Operator | None,
) -> np.ndarray:
    """The step towards the minimum of a quadratic model plus the penalty.

    This is an active-set method. It moves from face to face for as long as the model falls, which
    it can tell where it has the Hessian. Without that it takes one face, and is OWL-QN.
    """
    x, gained = point, 0.0
    for _ in range(_MAX_FACES):
        slopes = penalty.pseudo_gradient(x, gradient)
        face = _face(penalty, x, slopes, limited=times is not None)
        newton = _on_face(penalty, x, slopes, face, secants, inverse)
        whole = _stopped_at_zero(penalty, x, newton)
        if times is None:
            while np.vdot(slopes, whole) > 0:
                whole = _stopped_at_zero(penalty, x, newton := newton / 2)
            return whole
        is_blocked = (whole != newton).any()
        if not is_blocked and (secants or not slopes[~face].any()):
            return x + newton - point if gained else newton
        if secants:  # They do not hold for the model that `times` gives.
            secants = ()
            continue
        step, change, gain = _projected_search(penalty, x, slopes, newton, times)
        x, gradient, gained = x + step, gradient + change, gained + gain
        if not is_blocked and gain <= 1e-2 * gained:
            break
    return x - point


def _face(penalty: Penalty, x: np.ndarray, slopes: np.ndarray, limited: bool) -> np.ndarray:
    """The entries that may move. Of many zeros admitted at once, most would leave again."""
    active = penalty.free & ((x != 0) | (penalty.l1 == 0))
    pull = np.where(active | ~penalty.free | (slopes == 0), 0, abs(slopes) / penalty.l1)
    room = max(16, int(active.sum()) // 2)
    crowded = limited and np.count_nonzero(pull) > room
    return active | (pull > (np.partition(pull, -room - 1, None)[-room - 1] if crowded else 0))


def _on_face(
    penalty: Penalty,
    x: np.ndarray,
    slopes: np.ndarray,
    face: np.ndarray,
    secants: Sequence[Secant],
    inverse: Callable[[np.ndarray], Operator],
) -> np.ndarray:
    """The quasi-Newton step, without the zeros that it would move against their slopes."""
    signs = np.where(x == 0, -np.sign(slopes), np.sign(x))
    while True:
        kept, common = face.ravel(), penalty.common_slope(x, signs, face)
        pairs = [pair for s, y, _ in secants for pair in secant(s * kept, y * kept)]
        step = centred_on(face, -two_loop((slopes - common) * face, pairs, inverse(face)))
        if np.any(common):  # With no ridge, the shift goes on until some coefficient reaches 0.
            reach = 2 * (abs(x) + abs(step)).max(0)
            step -= ratio(common, penalty.l2).clip(-reach, reach)
        wrong_way = (x == 0) & (penalty.l1 > 0) & (step * slopes > 0)
        if not wrong_way.any():
            return step
        face = face & ~wrong_way


def _stopped_at_zero(penalty: Penalty, x: np.ndarray, step: np.ndarray) -> np.ndarray:
    return np.where((np.sign(x) * (x + step) < 0) & (penalty.l1 > 0), -x, step)


def _projected_search(
    penalty: Penalty, x: np.ndarray, slopes: np.ndarray, newton: np.ndarray, times: Operator
) -> tuple[np.ndarray, np.ndarray, float]:
    """A step past as many zeros as lowers the model, its change in the gradient, and its gain.

    Going as far as the first zero always lowers the model.
    """
    crossing = _stopped_at_zero(penalty, x, newton) != newton
    lengths = np.append(np.sort(-x[crossing] / newton[crossing]) * (1 + 1e-15), 1)
    count, best = len(lengths), None
    while count:
        step = _stopped_at_zero(penalty, x, lengths[count - 1] * newton)
        change = times(step)
        gain = -np.vdot(slopes + change / 2, step)
        if best is not None and best[2] > max(0, gain):
            break
        best, count = (step, change, gain), count // 2
    assert best is not None
    return best
