"""The model-written bugs that the checker was developed against."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from .bug import Bug, planter

BUGS: list[Bug] = []
plant = planter(BUGS)


def focal(z, y):
    margin = (2 * y - 1) * z
    return jnp.where(y == 1, 0.25, 0.75) * jax.nn.sigmoid(-margin) ** 2 * jax.nn.softplus(-margin)


def smoothed(z, y):
    log_p = jax.nn.log_softmax(z)
    return -0.9 * (jax.nn.one_hot(y, z.shape[1]) * log_p).sum(1) - 0.1 * log_p.mean(1)


def probit(z, y):
    return -jax.scipy.stats.norm.logcdf(jnp.where(y == 1, z, -z))


def cloglog(z, y):
    return jnp.where(y == 1, -jnp.log(-jnp.expm1(-jnp.exp(z))), jnp.exp(z))


def focal_residual(z, y, alpha=0.25, power=2):
    sign, weight = np.where(y == 1, 1, -1).astype(z.dtype), np.where(y == 1, alpha, 1 - alpha)
    p, q = special.expit(sign * z), special.expit(-sign * z)
    return weight.astype(z.dtype) * sign * q**2 * (power * p * special.log_expit(sign * z) - q)


def smoothed_residual(z, y, mass=0.9):
    return special.softmax(z, 1) - mass * one_hot(y, z) - 0.1 / z.shape[1]


def probit_residual(z, y):
    sign = np.where(y == 1, 1, -1).astype(z.dtype)
    return -sign * (2 / np.pi) ** 0.5 / special.erfcx(-sign * z / 2**0.5)


def cloglog_residual(z, y):
    return np.where(y == 1, -1 / special.exprel(np.exp(np.minimum(z, 20))), np.exp(z))


def one_hot(y, z):
    return (y[:, None] == np.arange(z.shape[1])).astype(z.dtype)


def residual(z, y):
    return special.softmax(z, 1) - one_hot(y, z)


def in_weights(residual):
    """A residual function as a gradient of the mean loss in (coef, intercept)."""

    def gradient(params, X, y):
        R = residual(X @ params[0] + params[1], y) / len(X)
        return X.T @ R, R.sum(0)

    return gradient


def plant_residual(name, right, wrong, **fields):
    """Plants a wrong residual function in a gradient in the weights, and in one in the logits."""

    def weights(params, X, y, bug):
        return in_weights(wrong if bug else right)(params, X, y)

    def logits(z, y, bug):
        return (wrong if bug else right)(z, y) / len(z)

    for code in (weights, logits):
        kind, code.__name__ = code.__name__, f"{name}, in the {code.__name__}"
        plant(kind, **fields)(code)


def whole_blocks(size, block):
    return np.arange(size) < (size // block * block or size)


for name, wrong in {
    "last rows dropped": lambda z, y: residual(z, y) * whole_blocks(len(z), 64)[:, None],
    "last classes dropped": lambda z, y: residual(z, y) * whole_blocks(z.shape[1], 128),
    "last classes not in the sum": lambda z, y: (
        np.exp(z - special.logsumexp(z[:, whole_blocks(z.shape[1], 512)], 1, keepdims=True))
        - one_hot(y, z)
        if z.shape[1] > 512
        else residual(z, y)
    ),
    "full last block skipped": lambda z, y: (
        residual(z, y) * (np.arange(len(z)) < len(z) - 256 * (len(z) % 256 == 0))[:, None]
    ),
    "log P for P": lambda z, y: special.log_softmax(z, 1) - one_hot(y, z),
    "logits clipped": lambda z, y: residual(z.clip(-15, 15), y),
}.items():
    plant_residual(name, residual, wrong)

for name, loss, right, wrong in [
    ("focal alpha swapped", focal, focal_residual, partial(focal_residual, alpha=0.75)),
    ("focal power not brought down", focal, focal_residual, partial(focal_residual, power=1)),
    ("logit for probit", probit, probit_residual, lambda z, y: 1.6 * (special.expit(1.6 * z) - y)),
    (
        "probit logits clipped",
        probit,
        probit_residual,
        lambda z, y: probit_residual(z.clip(-8, 8), y),
    ),
    ("cloglog as if canonical", cloglog, cloglog_residual, lambda z, y: -np.expm1(-np.exp(z)) - y),
    ("log-log for cloglog", cloglog, cloglog_residual, lambda z, y: -cloglog_residual(-z, 1 - y)),
]:
    plant_residual(name, right, wrong, model="sigmoid", loss=loss)

plant_residual("smoothing forgotten", smoothed_residual, residual, loss=smoothed)
plant_residual(
    "label keeps its mass", smoothed_residual, partial(smoothed_residual, mass=1), loss=smoothed
)


@plant("weights")
def last_features_dropped(params, X, y, bug):
    coef, intercept = in_weights(residual)(params, X, y)
    return coef * (whole_blocks(len(coef), 32) | (not bug))[:, None], intercept


def softplus_with(backward):
    f = jax.custom_vjp(jax.nn.softplus)
    f.defvjp(lambda x: (f(x), x), lambda x, cotangent: (backward(x, cotangent),))
    return f


@plant("rule")
def cotangent_ignored(bug):
    return softplus_with(lambda x, c: jax.nn.sigmoid(x) * (1 if bug else c))


@plant("rule")
def cotangent_averaged(bug):
    return softplus_with(lambda x, c: jax.nn.sigmoid(x) * (c.mean() if bug else c))


@plant("rule")
def slope_a_thousandth_too_large(bug):
    return softplus_with(lambda x, c: jax.nn.sigmoid(x) * c * (1.001 if bug else 1))


@plant("rule")
def slope_taken_at_the_output(bug):
    return softplus_with(lambda x, c: jax.nn.sigmoid(jax.nn.softplus(x) if bug else x) * c)


@plant("rule", order=2)
def saved_output_is_a_constant(bug):
    f = jax.custom_jvp(jnp.exp)
    saved = jax.lax.stop_gradient if bug else jnp.asarray
    f.defjvp(lambda x, t: (f(*x), saved(f(*x)) * t[0]))
    return f


@plant("jacobian", shapes=((4,),))
def only_the_diagonal(bug):
    def jacobian(x):
        J = np.tril(np.ones((len(x), 1), x.dtype) * np.cos(x))
        return np.diag(np.diag(J)) if bug else J

    return lambda x: np.sin(x).cumsum(), jacobian


@plant("jacobian", shapes=((4,),))
def hessian_halved(bug):
    return (
        lambda x: x * (x @ x),
        lambda x: np.eye(len(x)) * (x @ x) + np.outer(x, x) * (1 if bug else 2),
    )
