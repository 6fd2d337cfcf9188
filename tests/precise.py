"""The true optimum by Newton's method, and whether it is finite, in 120 digits or more.

This shares no code with jaxlr.
"""

import gmpy2
import numpy as np

_PRECISION = 400
_precise = np.frompyfunc(lambda x: gmpy2.mpfr(float(x)), 1, 1)
_exp = np.frompyfunc(lambda x: gmpy2.exp(x) if x > -1000 else gmpy2.mpfr(0), 1, 1)
_log = np.frompyfunc(gmpy2.log, 1, 1)


def true_gap(params, X, y, weight, l2, l1):
    """The summed objective at `params`, and how far that is above the optimum."""
    with gmpy2.context(precision=_PRECISION):
        coef, intercept = params
        theta = np.vstack([coef.reshape(len(coef), -1), np.atleast_1d(intercept)])
        theta, problem = _precise(theta), _Problem(X, y, weight, l2, l1)
        start = problem.value(theta)
        for _ in range(300):
            step, slope, is_final = problem.newton_step(theta)
            if is_final and -slope < 1e-30 * start:
                return float(start), float(start - problem.value(theta))
            theta = problem.line_search(theta, step, slope)
    raise AssertionError("the oracle did not converge")


class _Problem:
    def __init__(self, X, y, weight, l2, l1):
        self.A, self.w = _precise(np.c_[X, np.ones(len(X))]), _precise(weight)[:, None]
        self.Y, self.first = np.eye(y.max() + 1, dtype=int)[y].astype(object), int(y.max() == 1)
        self.l2, self.l1 = (_precise([*[v] * X.shape[1], 0])[:, None] for v in (l2, l1))

    def logits(self, theta):
        z = self.A @ theta
        return np.hstack([0 * z, z]) if self.first else z

    def probabilities(self, z):
        odds = _exp(z - z.max(1, keepdims=True))
        return odds / odds.sum(1, keepdims=True)

    def value(self, theta):
        z = self.logits(theta)
        z = z - z.max(1, keepdims=True)
        losses = _log(_exp(z).sum(1, keepdims=True)) - (self.Y * z).sum(1, keepdims=True)
        return (self.w * losses).sum() + (self.l2 * theta**2 / 2 + self.l1 * abs(theta)).sum()

    def newton_step(self, theta):
        """The step on the face, its slope, and whether it leaves every probability nearly alone."""
        P = self.probabilities(self.logits(theta))
        gradient = self.A.T @ (self.w * (P - self.Y))[:, self.first :] + self.l2 * theta
        signs = np.where(theta != 0, np.sign(theta), -np.sign(gradient))
        slopes = gradient + self.l1 * signs
        face = (theta != 0) | (abs(gradient) > self.l1) | (self.l1 == 0)
        hessian = self.hessian(P[:, self.first :])
        hessian[np.diag_indices(theta.size)] += np.repeat(self.l2, theta.shape[1])
        while True:
            kept, step = face.ravel(), 0 * theta
            step[face] = -_solve(hessian[kept][:, kept], slopes[face])
            wrong_way = (theta == 0) & (self.l1 > 0) & (step * signs < 0)
            if not wrong_way.any():
                break
            face &= ~wrong_way
        change = self.logits(step)
        change = change - (P * change).sum(1, keepdims=True)
        return step, (slopes * step).sum(), (abs(change[P > 1e-90]) < 0.1).all()

    def hessian(self, P):
        n, K = P.shape
        outer = (self.A[:, :, None] * P[:, None, :]).reshape(n, -1)
        hessian = -((self.w * outer).T @ outer)
        for k in range(K):
            block = (self.w * outer[:, k::K]).T @ self.A
            # The damping is far below any curvature that matters, and far above its rounding.
            hessian[k::K, k::K] += block + np.diag(1e-105 * block.diagonal() + 1e-300)
        return hessian

    def line_search(self, theta, step, first_slope):
        """Nearly exact, by bisection on the slope, and stopping where a sign would change."""
        z, change = self.logits(theta), self.logits(step)
        outward = np.where(theta != 0, np.sign(theta), np.sign(step))
        constant = ((self.l2 * theta + self.l1 * outward) * step).sum()
        shrinking = (theta * step < 0) & (self.l1 > 0)
        longest = min([*(-theta[shrinking] / step[shrinking]), gmpy2.mpfr(1e40)])
        low, high, t = 0, None, min(gmpy2.mpfr(1), longest)
        for _ in range(_PRECISION):
            residual = self.probabilities(z + t * change) - self.Y
            slope = (self.w * residual * change).sum() + constant + t * (self.l2 * step**2).sum()
            if abs(slope) <= -1e-2 * first_slope or (slope < 0 and t == longest):
                break
            low, high = (t, high) if slope < 0 else (low, t)
            t = min(16 * t, longest) if high is None else (low + high) / 2 if low else t / 16
        moved = theta + t * step
        return np.where(shrinking & (abs(moved) < 1e-100 * abs(theta)), 0 * moved, moved)


def _solve(matrix, vector):
    """Gaussian elimination."""
    system, size = np.column_stack([matrix, vector]), len(vector)
    for i in range(size):
        system[i, i:] /= system[i, i]
        system[i + 1 :, i:] -= np.outer(system[i + 1 :, i], system[i, i:])
    for i in reversed(range(size)):
        system[:i, -1] -= system[:i, i] * system[i, -1]
    return system[:, -1]


def is_separated(X, y):
    """By a linear program: no positive weights on the (row, rival) pairs cancel all their margins.

    This is the first phase of the revised simplex method, with digits enough for codes of 1e30.
    """
    with gmpy2.context(precision=3 * _PRECISION):
        A, K = _precise(np.c_[X, np.ones(len(X))]), y.max() + 1
        A = A / np.maximum(abs(A).max(0), 1e-300)
        Y, tiny = np.eye(K, dtype=int)[y].astype(object), gmpy2.mpfr(10) ** -200
        least = _precise(1 + np.random.default_rng(0).random(Y.shape))
        target = (A.T @ (least - Y * least.sum(1, keepdims=True)))[:, 1:].ravel()
        inverse = np.diag(np.where(target < 0, -1, 1)).astype(object)
        values, is_artificial = abs(target), np.ones(len(target), bool)
        while values[is_artificial].sum() > tiny:
            z = np.c_[np.zeros(len(A), int), A @ inverse[is_artificial].sum(0).reshape(-1, K - 1)]
            gains = (Y * z).sum(1, keepdims=True) - z
            if not gains.max() > tiny:
                return True
            row, rival = np.unravel_index(gains.argmax(), gains.shape)
            column = inverse @ np.outer(A[row], Y[row] - (np.arange(K) == rival))[:, 1:].ravel()
            blocking = np.flatnonzero(column > tiny)
            out = blocking[(values[blocking] / column[blocking]).argmin()]
            pivot, amount = inverse[out] / column[out], values[out] / column[out]
            inverse, values = inverse - np.outer(column, pivot), values - column * amount
            inverse[out], values[out], is_artificial[out] = pivot, amount, False
        return False
