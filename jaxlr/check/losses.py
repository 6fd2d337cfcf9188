"""The residuals of a user's own row loss, and how far rounding can move them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jax.typing import DTypeLike

from jaxlr.check import differences
from jaxlr.check.arithmetic import ladder
from jaxlr.check.arrays import in_precision, precision_scope
from jaxlr.check.interpreter import Run, UnknownPrimitive
from jaxlr.check.precise import MAX_MPMATH_OPERATIONS, derivative, operations, run_near, trace
from jaxlr.model.rounding import cancelling_terms, roundings

RowLoss = Callable[[jax.Array, jax.Array], jax.Array]

_MASKED = 1e6  # Stands in for an infinite logit, at which the gradient is a limit.


class UnfitLoss(ValueError):
    """The loss does not give one value a row for these logits and labels."""


class Loss(NamedTuple):
    """A row loss, traced for logits of one shape and for the labels `y`."""

    function: RowLoss
    program: ClosedJaxpr
    shape: tuple[int, ...]
    y: np.ndarray
    compiled: Callable[..., Any]  # The program, for primitives that the interpreter lacks.
    dtype: np.dtype  # The precision to which the function defines the loss.


def traced_loss(function: RowLoss, shape: tuple[int, ...], y: np.ndarray) -> Loss:
    """The loss for logits of this shape. Raises `UnfitLoss` if it cannot take them."""
    labels = y if y.dtype.kind in "biu" else y.astype(float)
    given = f"logits of shape {shape} and {labels.dtype} labels of shape {y.shape}"
    try:
        program, dtype = in_precision(
            lambda: trace(function, np.zeros(shape), labels.copy()), float
        )
    except Exception as error:
        raise UnfitLoss(
            f"loss must be a jax.numpy function of (logits, y), but on {given} it raised {error!r}"
        ) from error
    if (shapes := [result.shape for result in program.out_avals]) != [shape[:1]]:
        raise UnfitLoss(f"loss must return one value a row, but on {given} its shape is {shapes}")
    dtype = np.dtype("f4") if _has_float32(program) else dtype
    return Loss(function, program, shape, labels, jax.jit(jaxpr_as_fun(program)), dtype)


def _has_float32(program: ClosedJaxpr) -> bool:
    """Whether it closes over a float32 array, as JAX may have made of a NumPy one."""
    inner = (p for e in program.eqns for p in e.params.values() if isinstance(p, ClosedJaxpr))
    return any(c.dtype == np.float32 for c in program.consts) or any(map(_has_float32, inner))


def require_separate_rows(loss: Loss) -> None:
    """Refuses a loss in which the first row's value depends on the other rows' logits."""
    z = np.random.default_rng(0).normal(size=loss.shape)
    before, after = (_values(loss, at)[0] for at in (z, np.r_[z[:1], 1 - z[1:]]))
    if not np.isclose(before, after, equal_nan=True):
        raise UnfitLoss(f"on logits of shape {z.shape}, loss mixes the rows; each must stand alone")


def _values(loss: Loss, z: np.ndarray) -> np.ndarray:
    try:
        return Run(next(ladder("f4"))).start(loss.program, z, loss.y).value
    except UnknownPrimitive:
        with precision_scope(dtype := loss.program.in_avals[0].dtype):
            return np.asarray(loss.compiled(z.astype(dtype), loss.y)[0], float)


def _finite(z: np.ndarray) -> np.ndarray:
    return np.where(np.isinf(z), np.copysign(_MASKED, z), z)


def _gradient(run: Run) -> np.ndarray:
    return run.vjp(np.ones(run.value.shape))


def residuals(loss: Loss, z: np.ndarray) -> np.ndarray:
    """Each row's derivative in its logits, quickly and with no account of its error."""
    z = _finite(z)
    try:
        return _gradient(run_near(loss.program, next(ladder(z.dtype)), z, loss.y)).astype(z.dtype)
    except UnknownPrimitive:
        return _by_differences(loss, z)[0]


def _by_differences(loss: Loss, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The residuals and their errors, one class at a time."""
    z, eps = z.astype(float), float(np.finfo(loss.dtype).eps)
    steps, centre = np.maximum(1, abs(z)), _values(loss, z)

    def column(k: int) -> np.ndarray:
        step = steps * (np.arange(z[0].size) == k)
        samples = differences.sample(lambda h: _values(loss, z + h * step), centre, 1.0, eps)
        found = differences.slope(samples, eps)
        return np.stack([found.value, np.where(found.is_kink, np.inf, found.error)], -1)

    slopes = np.stack([column(k) for k in range(z[0].size)], 1).reshape(*z.shape, 2)
    return slopes[..., 0] / steps, slopes[..., 1] / steps


class Residuals(NamedTuple):
    """Each row's derivative in its logits, its rounding bound, and the name of the reference."""

    value: np.ndarray
    error: np.ndarray
    reference: str


def bounded_residuals(
    loss: Loss, z: np.ndarray, dz: np.ndarray, dtype: DTypeLike, strict: bool
) -> Residuals:
    """The residuals of a loss computed in `dtype`, from logits that are off by up to `dz`.

    A row goes on to mpmath only if wide floats leave it less exact than its bound.
    """
    z, info = _finite(z), np.finfo(dtype)
    relative = float(info.eps) * (roundings(z[0].size) + 16)
    terms, dz = np.zeros(z.shape), dz + relative
    if not strict:
        # As for P − Y, in units of this loss's slope at logits of 0. Its other terms are unknown,
        # so one more such unit is shared among the classes.
        shares = cancelling_terms(z.T.astype(float), abs(loss.y.T)) + 1 / z[0].size
        unit = abs(residuals(loss, np.zeros(z.shape))).reshape(len(z), -1).max(1)
        terms = (np.nan_to_num(unit, posinf=0) * shares).T
    # Every logit moves once against its row's largest, and once at random.
    on_top = z.max(-1, keepdims=True) == z if z.ndim == 2 else np.True_
    signs = np.random.default_rng(0).choice([-1, 1], z.shape)
    nearby = np.stack([z + dz * np.where(on_top, 1, -1), z + dz * np.where(on_top, -1, signs)])

    def bound(rows: np.ndarray, value: np.ndarray, moved: list[Any], losses: Any) -> np.ndarray:
        drift = np.maximum(*(abs(np.asarray(other, np.longdouble) - value) for other in moved))
        # exp(a − b) is no more exact than logarithms a and b, which are as large as the loss.
        logarithms = np.minimum(abs(np.asarray(losses, float)), z[rows].T ** 2).T * (not strict)
        size = abs(value) * (relative + 4 * info.eps * logarithms)
        return (size + relative * terms[rows] + 2 * drift).astype(float)

    value, error, rows = np.zeros(z.shape, np.longdouble), np.zeros(z.shape), np.arange(len(z))
    try:
        for f in ladder(dtype):
            part = loss if not f.digits else traced_loss(loss.function, z[rows].shape, loss.y[rows])
            value[rows], doubt, run = derivative(part.program, f, _gradient, z[rows], part.y)
            moved = [_gradient(run_near(part.program, f, at, part.y)) for at in nearby[:, rows]]
            allowed, reference = bound(rows, value[rows], moved, run.value), f.name
            error[rows] = np.nan_to_num(allowed + doubt, nan=np.inf, posinf=np.inf)
            # A row that overflows `dtype` cannot be judged, however exact its reference.
            overflows = (abs(value[rows]) > info.max) & (abs(value[rows]) < np.inf)
            settled = ((doubt <= allowed + info.tiny) | overflows).reshape(len(rows), -1).all(1)
            affordable = MAX_MPMATH_OPERATIONS * len(rows) // operations(run)
            if not len(rows := rows[~settled][:affordable]):
                break
    except UnknownPrimitive as name:
        value, doubt = _by_differences(loss, z)
        moved = [residuals(loss, at) for at in nearby]
        error = bound(rows, value, moved, _values(loss, z)) + doubt
        reference = f"differences, as the loss uses {name}"
    return Residuals(value, np.where(abs(value) <= info.max, error, np.inf), reference)
