"""Test problems, and answers to them that share no code with jaxlr."""

from contextlib import contextmanager

import numpy as np
import scipy.sparse
from scipy.optimize import linprog
from scipy.special import logsumexp, softmax

T_X = np.array([[0.0], [0], [0], [0], [1], [1], [1], [1]])
T_Y = np.array([1, 0, 0, 0, 1, 1, 1, 0])
LN3, LN9 = np.log(3), np.log(9)


def draw(n, d, n_classes, seed=0, raw=False, signal=1.0):
    """Rows from a softmax model. `raw` columns are correlated, off-centre and unscaled."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    if raw:
        X = X + 2 * rng.normal(size=(n, 1))
    z = X @ rng.normal(size=(d, n_classes))
    y = (signal * z / z.std() + rng.gumbel(size=z.shape)).argmax(1)
    y[:n_classes] = np.arange(n_classes)
    return ((X + 5 * rng.normal(size=d)) * 10 ** rng.uniform(-2, 3, d) if raw else X), y


def full_logits(params, X, offset=0.0):
    z = X @ np.asarray(params[0], float) + params[1] + offset
    return np.stack([0 * z, z], 1) if z.ndim == 1 else z


def draw_sparse(shape, density):
    values = np.random.default_rng(0).random(shape) / density
    return scipy.sparse.csr_array(values * (values < 1))


def objective(params, X, y, l2=0.0, l1=0.0, weight=1.0, offset=0.0):
    """The summed objective."""
    z, coef = full_logits(params, X, offset), np.asarray(params[0], float)
    gaps = z - z[np.arange(len(y)), y][:, None]
    penalty = (l2 / 2 * coef.T**2 + l1 * abs(coef.T)).sum()
    return (weight * logsumexp(gaps, axis=1)).sum() + penalty


def gradient(params, X, y, l2=0.0):
    """Of the summed, smooth objective, as (coef, intercept)."""
    R = softmax(full_logits(params, X), axis=1)
    R[np.arange(len(y)), y] -= 1
    R = R[:, 1] if np.ndim(params[0]) == 1 else R
    return X.T @ R + l2 * params[0], R.sum(0)


def optimum(X, y, l2=0.0, weight=None):
    """The least summed objective, by damped Newton steps in an orthonormal basis."""
    n, K = len(y), y.max() + 1
    weight = np.ones(n) if weight is None else weight
    centred = np.c_[X - X[0] - (X - X[0]).mean(0), np.ones(n)]
    stacked = np.r_[centred, np.sqrt(l2) * np.eye(X.shape[1], X.shape[1] + 1)]
    norms = np.linalg.norm(stacked, axis=0)
    U, s, _ = np.linalg.svd(stacked / np.where(norms > 0, norms, 1), full_matrices=False)
    A, L = np.split(U[:, s > 1e-12], [n])
    basis = np.array([[0.0], [1]]) if K == 2 else np.linalg.svd(np.ones((1, K)))[2][1:].T
    ridge = L.T @ L

    def value(W):
        z = A @ W @ basis.T
        gaps = z - z[np.arange(n), y][:, None]
        return weight @ logsumexp(gaps, axis=1) + ((L @ W) ** 2).sum() / 2

    W = np.zeros((A.shape[1], K - 1))
    for _ in range(200):
        P = softmax(A @ W @ basis.T, axis=1)
        g = A.T @ (weight[:, None] * (P - np.eye(K)[y])) @ basis + ridge @ W
        spread = basis - (P @ basis)[:, None]
        C = np.einsum("n,nk,nka,nkb->abn", weight, P, spread, spread, optimize=True)
        H = np.block([[(A.T * c) @ A for c in row] for row in C]) + np.kron(np.eye(K - 1), ridge)
        step = np.linalg.solve(H, g.T.ravel()).reshape(K - 1, -1).T
        if np.vdot(g, step) < 1e-14 * value(W):
            return value(W - step)
        highest = value(W) * (1 + 1e-11)  # Rounding hides the last steps' decrease.
        W = W - step * next(t for t in 0.5 ** np.arange(60) if value(W - t * step) <= highest)
    raise AssertionError("the oracle did not converge")


def is_separated(X, y):
    """By a linear program: some direction lowers no row's margin, and raises one."""
    A, K = np.c_[X, np.ones(len(X))], y.max() + 1
    margins = np.array(
        [
            np.kron(np.eye(K)[label] - np.eye(K)[other], row)
            for row, label in zip(A, y, strict=True)
            for other in range(K)
            if other != label
        ]
    )
    result = linprog(-margins.sum(0), -margins, np.zeros(len(margins)), bounds=(-1, 1))
    return -result.fun > 1e-6


@contextmanager
def compilations():
    """Gives a list that grows by one for each program that XLA compiles."""
    import jax

    events = []

    def listen(event, seconds, **_):
        events.extend([seconds] * ("backend_compile" in event))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
