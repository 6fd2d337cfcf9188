"""The number systems that a traced function can be run in: wide floats, and mpmath."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import mpmath
import numpy as np
from jax.typing import DTypeLike
from numpy.typing import ArrayLike
from scipy import special

_DIGITS = (50, 400, 5000)  # The last resolves 1 − σ(z) at z = 10,000.
_DOUBLE = float(np.finfo(float).eps)
_FAR_FROM_ZERO_IS_CHEAP = ("log", "log1p", "sqrt", "power", "divide")


class Arithmetic(NamedTuple):
    """Arrays of `dtype`. Where that is `object`, they hold mpmath numbers of so many `digits`."""

    dtype: np.dtype
    digits: int = 0

    @property
    def name(self) -> str:
        return "mpmath" if self.digits else "float64" if self.dtype == float else "long double"

    @property
    def eps(self) -> Any:
        return +_context(self.digits).eps if self.digits else np.finfo(self.dtype).eps

    def eps_of(self, function: str) -> Any:
        """The relative error of one call. SciPy's special functions stop at float64."""
        return _DOUBLE if function in _SCIPY and not self.digits else 2 * self.eps

    def array(self, values: ArrayLike) -> np.ndarray:
        """The same numbers in this arithmetic."""
        values = np.asarray(values)
        if self.digits and values.dtype != object:
            high, exact = values.astype(float), np.frompyfunc(_context(self.digits).mpf, 1, 1)
            values = exact(high) + exact(np.nan_to_num((values - high).astype(float)))
        return np.asarray(values, self.dtype)

    def __call__(self, function: str, *values: ArrayLike) -> np.ndarray:
        """A NumPy or SciPy function of this name, entry by entry."""
        if self.digits:
            return self.array(_in_mpmath(function, self.digits, len(values))(*values))
        return self.array(_in_floats(function, *values))


def ladder(dtype: DTypeLike) -> Iterator[Arithmetic]:
    """Ever more exact arithmetics in which to judge a result of `dtype`."""
    yield Arithmetic(np.dtype(np.longdouble if np.dtype(dtype) == float else float))
    yield from (Arithmetic(np.dtype(object), digits) for digits in _DIGITS)


_SCIPY = ("erf", "erfc", "erfcx", "log_ndtr", "loggamma", "digamma")


def _in_floats(function: str, *values: ArrayLike) -> np.ndarray:
    if function in _SCIPY:
        return getattr(special, function)(np.asarray(values[0], float))
    return getattr(np, function)(*values)


@cache
def _context(digits: int) -> Any:
    """A context of our own, which leaves the caller's precision alone."""
    mp = mpmath.MPContext()
    mp.dps = digits
    mp.divide = mp.fdiv
    mp.erfcx = lambda x: mp.exp(x * x) * mp.erfc(x)
    mp.log_ndtr = lambda x: mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))
    return mp


@cache
def _in_mpmath(function: str, digits: int, n_arguments: int) -> Callable[..., Any]:
    """mpmath's function, with IEEE's answers at poles, outside the reals and for huge arguments."""
    mp = _context(digits)

    def call(*values: Any) -> Any:
        try:
            if function in _FAR_FROM_ZERO_IS_CHEAP or abs(values[0]) < 1e15:
                result = getattr(mp, function)(*values)
                return mp.nan if isinstance(result, mp.mpc) else result
        except ArithmeticError, ValueError:
            pass
        return mp.mpf(float(_in_floats(function, *map(float, values))))

    return np.frompyfunc(call, n_arguments, 1)
