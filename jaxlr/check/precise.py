"""Derivatives of a traced function in high precision, each with an estimate of its own error.

The estimate comes from random rounding: the function is run twice more, with every result moved by
a rounding error in one run and by the opposite error in the other.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr

from jaxlr.check.arithmetic import Arithmetic
from jaxlr.check.interpreter import Noise, Run

MAX_MPMATH_OPERATIONS = 100_000
"""About a second's work, counted in entries of every intermediate array."""

Product = Callable[[Run], np.ndarray]


def trace(function: Callable[..., Any], *arguments: Any) -> ClosedJaxpr:
    """The function as it stands now, with its own copy of the NumPy arrays that it closes over."""
    traced = jax.make_jaxpr(lambda *values: function(*values))(*arguments)
    copies = [c if isinstance(c, jax.Array) else np.array(c) for c in traced.consts]
    return ClosedJaxpr(traced.jaxpr, copies)


def random_signs(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Numbers of either sign, between 0.5 and 1 in size."""
    draws = rng.uniform(-0.5, 0.5, shape)
    return np.asarray(draws + np.copysign(0.5, draws))


def _noise(f: Arithmetic, size: Callable[[str, Any], Any], seed: int, sign: int = 1) -> Noise:
    rng = np.random.default_rng(seed)

    def perturb(values: np.ndarray, function: str, dtype: Any) -> np.ndarray:
        error = sign * random_signs(rng, values.shape) * f.array(size(function, dtype))
        return f.array(values * (1 + error))

    return perturb


def run_near(
    program: ClosedJaxpr, f: Arithmetic, x: np.ndarray, *fixed: np.ndarray, side: int = 0
) -> Run:
    """A run just off x, where ties are broken. Sides 1 and −1 lie opposite, and round at random."""
    relative = f.array(f.eps**0.5 if f.digits else 8 * f.eps) * (side or 1)
    signs = random_signs(np.random.default_rng(0), x.shape)
    step = relative * signs * np.where(x == 0, 1, abs(x)).astype(float)
    run = Run(f, _noise(f, lambda function, _: f.eps_of(function), 1, side)) if side else Run(f)
    return run.start(program, f.array(x) + step, *fixed)


def derivative(
    program: ClosedJaxpr, f: Arithmetic, product: Product, x: np.ndarray, *fixed: np.ndarray
) -> tuple[np.ndarray, np.ndarray, Run]:
    """A product with the Jacobian, its error, and the run. At a kink the error spans the jump."""
    run = run_near(program, f, x, *fixed)
    value = product(run)
    errors = [abs(product(run_near(program, f, x, *fixed, side=s)) - value) for s in (1, -1)]
    error = 2 * np.maximum(*(np.asarray(error, float) for error in errors))
    return np.asarray(value, np.longdouble), np.where(np.isnan(error), np.inf, error), run


def operations(run: Run) -> int:
    """The work in a run."""
    return sum(node.value.size for node in run.tape)


def rounding_error(program: ClosedJaxpr, f: Arithmetic, x: np.ndarray) -> np.ndarray:
    """How far rounding in the dtypes that it was traced with can move a program's result."""

    def size(_: str, dtype: Any) -> float:
        """Half-precision operations round once; wider ones may be off by a few units."""
        info = jnp.finfo(dtype or float)
        return float(info.eps) / (4 if info.bits < 32 else 1)

    exact, dtype = Run(f).start(program, x).value, program.in_avals[0].dtype
    noises = (_noise(f, size, seed) for seed in range(6))
    runs = (Run(f, noise).start(program, noise(f.array(x), "", dtype)) for noise in noises)
    largest = np.max([np.asarray(abs(run.value - exact), float) for run in runs], 0)
    return 8 * largest + 4 * float(jnp.finfo(dtype).tiny)
