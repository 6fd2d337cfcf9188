"""Model-written bugs, fixed before their author had read the checker or the other set.

Do not edit them to suit the checker: they measure how it does on mistakes it was not built for.
"""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from .bug import Bug, planter

BUGS: list[Bug] = []
plant = planter(BUGS)


def one_hot(y, z):
    return (y[:, None] == np.arange(z.shape[1])).astype(z.dtype)


def residual(z, y):
    if z.ndim == 1:
        return special.expit(z) - y.astype(z.dtype)
    return special.softmax(z, axis=1) - one_hot(y, z)


def logits(params, X):
    return X @ params[0] + params[1]


def back(X, R):
    return X.T @ R / len(X), R.sum(0) / len(X)


# Gradients of the cross-entropy in the weights.


@plant("weights")
def bessel_correction(params, X, y, bug):
    R = residual(logits(params, X), y)
    n = max(len(X) - 1, 1) if bug else len(X)
    return X.T @ R / n, R.sum(0) / n


@plant("weights")
def mean_of_chunk_means(params, X, y, bug):
    R = residual(logits(params, X), y)
    starts = range(0, len(X), 100)
    parts = [back(X[i : i + 100], R[i : i + 100]) for i in starts]
    shares = [1 / len(parts) if bug else len(X[i : i + 100]) / len(X) for i in starts]
    return tuple(sum(s * p[k] for s, p in zip(shares, parts, strict=True)) for k in (0, 1))


@plant("weights")
def accumulator_overwritten(params, X, y, bug):
    R = residual(logits(params, X), y)
    total = np.zeros_like(params[0])
    for i in range(0, len(X), 512):
        part = X[i : i + 512].T @ R[i : i + 512]
        total = part if bug else total + part
    return total / len(X), R.mean(0)


@plant("weights", model="sigmoid")
def feature_tail_skipped(params, X, y, bug):
    d = X.shape[1]
    stop = d - d % 8 if bug and d > 64 else d
    return back(X, residual(X[:, :stop] @ params[0][:stop] + params[1], y))


@plant("weights", model="sigmoid")
def padded_rows_reach_intercept(params, X, y, bug):
    pad = -len(X) % 32
    padded = np.pad(X, ((0, pad), (0, 0)))
    r = residual(logits(params, padded), np.pad(y, (0, pad)))
    return padded.T @ r / len(X), (r if bug else r[: len(X)]).sum() / len(X)


@plant("weights")
def labels_in_a_byte(params, X, y, bug):
    return back(X, residual(logits(params, X), y.astype(np.uint8) if bug else y))


@plant("weights")
def maximum_over_the_batch(params, X, y, bug):
    z = logits(params, X)
    e = np.exp(z - (z.max() if bug else z.max(1, keepdims=True)))
    return back(X, e / e.sum(1, keepdims=True) - one_hot(y, z))


@plant("weights")
def epsilon_in_the_denominator(params, X, y, bug):
    z = logits(params, X)
    e = np.exp(z - z.max(1, keepdims=True))
    return back(X, e / (e.sum(1, keepdims=True) + (1e-4 if bug else 0)) - one_hot(y, z))


@plant("weights")
def repeated_labels_scatter_once(params, X, y, bug):
    P = special.softmax(logits(params, X), axis=1)
    by_class = np.zeros_like(params[0].T)
    if bug:
        by_class[y] += X
    else:
        by_class += one_hot(y, P).T @ X
    return (X.T @ P - by_class.T) / len(X), (P - one_hot(y, P)).mean(0)


@plant("weights", model="sigmoid")
def small_residuals_dropped(params, X, y, bug):
    r = residual(logits(params, X), y)
    return back(X, np.where(abs(r) < 1e-3, 0, r) if bug else r)


@plant("weights", model="sigmoid")
def only_positive_features_stored(params, X, y, bug):
    r = residual(logits(params, X), y)
    return back(np.where(X > 0, X, 0) if bug else X, r)


@plant("weights")
def features_cached_in_half_precision(params, X, y, bug):
    R = residual(logits(params, X), y)
    return back(X.astype(np.float16).astype(X.dtype) if bug else X, R)


@plant("weights")
def weight_decay_left_on(params, X, y, bug):
    coef, intercept = back(X, residual(logits(params, X), y))
    return (coef + 1e-4 * params[0] if bug else coef), intercept


@plant("weights", model="sigmoid")
def gradient_clipping_left_on(params, X, y, bug):
    coef, intercept = back(X, residual(logits(params, X), y))
    return (np.clip(coef, -5, 5) if bug else coef), intercept


@plant("weights", model="sigmoid")
def sigmoid_overflows(params, X, y, bug):
    z = logits(params, X)
    p = np.exp(z) / (1 + np.exp(z)) if bug else special.expit(z)
    return back(X, p - y.astype(z.dtype))


# Other losses.


def focal(z, y):
    margin = (2 * y - 1) * z
    return jax.nn.sigmoid(-margin) ** 2 * jax.nn.softplus(-margin)


def smoothed(z, y):
    target = 0.9 * jax.nn.one_hot(y, z.shape[-1]) + 0.1 / z.shape[-1]
    return -(target * jax.nn.log_softmax(z)).sum(-1)


def probit(z, y):
    return -jax.scipy.special.log_ndtr((2 * y - 1) * z)


def positive_weighted(z, y):
    return 3 * y * jax.nn.softplus(-z) + (1 - y) * jax.nn.softplus(z)


def with_z_loss(z, y):
    total = jax.nn.logsumexp(z, axis=-1)
    return total - jnp.take_along_axis(z, y[:, None], -1)[:, 0] + 1e-4 * total**2


def capped(z, y):
    log_p = jax.nn.log_softmax(30 * jnp.tanh(z / 30))
    return -jnp.take_along_axis(log_p, y[:, None], -1)[:, 0]


def tempered(z, y):
    return -jnp.take_along_axis(jax.nn.log_softmax(z / 2), y[:, None], -1)[:, 0]


@plant("weights", model="sigmoid", loss=focal)
def focal_factor_held_constant(params, X, y, bug):
    z = logits(params, X)
    sign = (2 * y - 1).astype(z.dtype)
    p, q = special.expit(sign * z), special.expit(-sign * z)
    factor_term = 0 if bug else 2 * p * q**2 * special.log_expit(sign * z)
    return back(X, sign * (factor_term - q**3))


@plant("logits", model="sigmoid", loss=focal)
def focal_log_with_epsilon(z, y, bug):
    sign = (2 * y - 1).astype(z.dtype)
    p, q = special.expit(sign * z), special.expit(-sign * z)
    log_p = np.log(p + 1e-3) if bug else special.log_expit(sign * z)
    return sign * (2 * p * q**2 * log_p - q**3) / len(z)


@plant("logits", loss=smoothed)
def smoothing_over_other_classes(z, y, bug):
    Y, K = one_hot(y, z), z.shape[1]
    target = 0.9 * Y + (0.1 * (1 - Y) / (K - 1) if bug else 0.1 / K)
    return (special.softmax(z, axis=1) - target) / len(z)


@plant("logits", loss=smoothed)
def smoothing_over_padded_vocabulary(z, y, bug):
    K = z.shape[1]
    width = K + -K % 128 if bug and K > 128 else K
    return (special.softmax(z, axis=1) - 0.9 * one_hot(y, z) - 0.1 / width) / len(z)


@plant("weights", model="sigmoid", loss=probit)
def mills_ratio_as_a_quotient(params, X, y, bug):
    z = logits(params, X)
    sign = (2 * y - 1).astype(z.dtype)
    m = sign * z
    if bug:
        ratio = np.exp(-(m**2) / 2) / (2 * np.pi) ** 0.5 / np.maximum(special.ndtr(m), 1e-30)
    else:
        ratio = (2 / np.pi) ** 0.5 / special.erfcx(-m / 2**0.5)
    return back(X, -sign * ratio)


@plant("logits", model="sigmoid", loss=positive_weighted)
def positive_weight_on_the_label_only(z, y, bug):
    y, p = y.astype(z.dtype), special.expit(z)
    return (p - 3 * y if bug else (1 + 2 * y) * p - 3 * y) / len(z)


@plant("logits", loss=with_z_loss)
def z_loss_without_its_two(z, y, bug):
    total = special.logsumexp(z, axis=1, keepdims=True)
    extra = (1e-4 if bug else 2e-4) * total * special.softmax(z, axis=1)
    return (residual(z, y) + extra) / len(z)


@plant("logits", loss=capped)
def soft_cap_slope_from_capped_logits(z, y, bug):
    t = np.tanh(z / 30)
    return residual(30 * t, y) * (1 - (np.tanh(t) if bug else t) ** 2) / len(z)


@plant("logits", loss=tempered)
def temperature_not_chained(z, y, bug):
    return residual(z / 2, y) / (1 if bug else 2) / len(z)


# Fused kernels in the logits.


def online_softmax(z, block, rescale=True, start=-np.inf):
    top, total = np.full((len(z), 1), start, z.dtype), np.zeros((len(z), 1), z.dtype)
    for k in range(0, z.shape[1], block):
        new = np.maximum(top, z[:, k : k + block].max(1, keepdims=True))
        total = total * np.exp(top - new) if rescale else total
        total, top = total + np.exp(z[:, k : k + block] - new).sum(1, keepdims=True), new
    return np.exp(z - top) / total


@plant("logits")
def running_sum_not_rescaled(z, y, bug):
    return (online_softmax(z, 1024, rescale=not bug) - one_hot(y, z)) / len(z)


@plant("logits")
def running_maximum_starts_at_zero(z, y, bug):
    return (online_softmax(z, 256, start=0 if bug else -np.inf) - one_hot(y, z)) / len(z)


@plant("logits")
def classes_padded_with_zeros(z, y, bug):
    K = z.shape[1]
    padded = np.pad(z, ((0, 0), (0, -K % 64)), constant_values=0 if bug else -np.inf)
    return (special.softmax(padded, axis=1)[:, :K] - one_hot(y, z)) / len(z)


@plant("logits")
def label_relative_to_its_block(z, y, bug):
    return residual(z, y % 2048 if bug else y) / len(z)


@plant("logits")
def label_in_int16(z, y, bug):
    R = special.softmax(z, axis=1)
    R[np.arange(len(z)), y.astype(np.int16) if bug else y] -= 1
    return R / len(z)


@plant("logits")
def class_zero_ignored(z, y, bug):
    return residual(z, y) * (y > 0 if bug else y >= 0)[:, None] / len(z)


@plant("logits")
def grid_capped_at_1024_rows(z, y, bug):
    R = residual(z, y) / len(z)
    if bug:
        R[1024:] = 0
    return R


@plant("logits")
def tiny_probabilities_filtered(z, y, bug):
    P = special.softmax(z, axis=1)
    return ((np.where(P < 2.0**-12, 0, P) if bug else P) - one_hot(y, z)) / len(z)


@plant("logits")
def base_two_constant_cut_short(z, y, bug):
    e = np.exp2((z - z.max(1, keepdims=True)) * (1.4427 if bug else 1.4426950408889634))
    return (e / e.sum(1, keepdims=True) - one_hot(y, z)) / len(z)


@plant("logits")
def log_sum_exp_saved_in_half(z, y, bug):
    z = z - z.max(1, keepdims=True)
    total = special.logsumexp(z, axis=1, keepdims=True)
    total = total.astype(np.float16).astype(z.dtype) if bug else total
    return (np.exp(z - total) - one_hot(y, z)) / len(z)


@plant("logits")
def tied_maxima_counted_once(z, y, bug):
    top = z.max(1, keepdims=True)
    e = np.exp(z - top)
    ties = 1 if bug else (z == top).sum(1, keepdims=True).astype(z.dtype)
    return (e / (ties + np.where(z == top, 0, e).sum(1, keepdims=True)) - one_hot(y, z)) / len(z)


@plant("logits", model="sigmoid")
def sign_of_zero(z, y, bug):
    e = np.exp(-abs(z))
    step = z > 0 if bug else (1 + np.sign(z)) / 2
    return (step - np.sign(z) * e / (1 + e) - y.astype(z.dtype)) / len(z)


@plant("logits", model="sigmoid")
def sigmoid_table_ends_at_six(z, y, bug):
    p = special.expit(z)
    p = np.where(abs(z) > 6, z > 0, p) if bug else p
    return (p - y.astype(z.dtype)) / len(z)


# Custom derivative rules.


def with_vjp(f, backward):
    wrapped = jax.custom_vjp(lambda *args: f(*args))
    wrapped.defvjp(lambda *args: (f(*args), args), lambda args, g: backward(g, *args))
    return wrapped


def with_jvp(f, forward):
    wrapped = jax.custom_jvp(f)
    wrapped.defjvp(lambda args, tangents: (f(*args), forward(*args, *tangents)))
    return wrapped


@plant("rule")
def scalar_loss_ignores_cotangent(bug):
    return with_vjp(jax.nn.logsumexp, lambda g, x: ((1 if bug else g) * jax.nn.softmax(x),))


@plant("rule")
def softmax_diagonal_only(bug):
    def backward(g, x):
        p = jax.nn.softmax(x)
        return (g * p * (1 - p) if bug else p * (g - g @ p),)

    return with_vjp(jax.nn.softmax, backward)


@plant("rule", shapes=((4, 4), (4, 4)))
def product_not_transposed(bug):
    return with_vjp(lambda a, b: a @ b, lambda g, a, b: (g @ (b if bug else b.T), a.T @ g))


@plant("rule", shapes=((5, 3), (3,)))
def bias_cotangent_averaged(bug):
    def backward(g, x, b):
        g = g * (1 - jnp.tanh(x + b) ** 2)
        return g, g.mean(0) if bug else g.sum(0)

    return with_vjp(lambda x, b: jnp.tanh(x + b), backward)


@plant("rule")
def gelu_slope_of_the_other_gelu(bug):
    slope = jax.vmap(jax.grad(lambda x: jax.nn.gelu(x, approximate=bug)))
    return with_jvp(lambda x: jax.nn.gelu(x, approximate=False), lambda x, t: slope(x) * t)


@plant("rule", shapes=((16,),))
def rms_norm_epsilon_forgotten(bug):
    def backward(g, x):
        r = jax.lax.rsqrt((x**2).mean() + (0 if bug else 1e-4))
        return (r * g - x * r**3 * (g * x).mean(),)

    return with_vjp(lambda x: x * jax.lax.rsqrt((x**2).mean() + 1e-4), backward)


@plant("rule", order=2)
def slope_under_stop_gradient(bug):
    def forward(x, t):
        return jax.nn.sigmoid(jax.lax.stop_gradient(x) if bug else x) * t

    return with_jvp(lambda x: jnp.logaddexp(x, 0), forward)


@plant("rule", shapes=((6,), (6,)))
def second_tangent_dropped(bug):
    def forward(a, b, da, db):
        return jax.nn.sigmoid(a - b) * da + (0 if bug else jax.nn.sigmoid(b - a) * db)

    return with_jvp(jnp.logaddexp, forward)


@plant("rule")
def cumulative_sum_not_reversed(bug):
    return with_vjp(jnp.cumsum, lambda g, x: (jnp.cumsum(g if bug else g[::-1])[::-1],))


@plant("rule")
def cotangent_clipped(bug):
    return with_vjp(jnp.sin, lambda g, x: ((jnp.maximum(g, 0) if bug else g) * jnp.cos(x),))


# Jacobians and Hessians.


@plant("jacobian", shapes=((5,),))
def log_softmax_jacobian_transposed(bug):
    def jacobian(x):
        J = np.eye(len(x), dtype=x.dtype) - special.softmax(x)
        return J.T if bug else J

    return special.log_softmax, jacobian


@plant("jacobian", shapes=((5,),))
def hessian_without_outer_product(bug):
    def hessian(x):
        p = special.softmax(x)
        return np.diag(p) - (np.diag(p * p) if bug else np.outer(p, p))

    return special.softmax, hessian


@plant("jacobian", shapes=((4,),))
def gauss_newton_for_the_hessian(bug):
    def gradient(x):
        return (np.tanh(x) - 0.5) / np.cosh(x) ** 2

    def hessian(x):
        t, s = np.tanh(x), np.cosh(x) ** -2
        return np.diag(s * s - (0 if bug else 2 * (t - 0.5) * t * s))

    return gradient, hessian


@plant("jacobian", shapes=((6,),))
def jitter_left_in_the_hessian(bug):
    def hessian(x):
        return np.diag(special.expit(x) * special.expit(-x) + (1e-3 if bug else 0))

    return special.expit, hessian
