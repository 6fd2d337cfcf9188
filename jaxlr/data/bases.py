"""The functions of a formula that learn from the training rows: centring, polynomials and splines.

Each takes the training values, their number of copies, and the formula's arguments. It returns a
`Basis`, which a model file holds.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxlr import limits

_BLOCK_ROWS = 4096  # Keeps the rows' coefficients in cache.


class Basis(NamedTuple):
    """Functions of x that are each a polynomial between two knots, and go on as one beyond them.

    On piece i, function j is Σ_p coef[j, p, i] · ((x − knots[i]) / unit) ^ p. Piece 0 also holds
    all that lies below its knot.
    """

    knots: np.ndarray
    unit: float
    coef: np.ndarray
    sums_to_one: bool = False  # Then, like the levels of a category, they hold a constant.

    def __call__(self, x: np.ndarray) -> list[np.ndarray]:
        """Each function at x, by Horner's rule. A complex x carries derivatives."""
        blocks = (x[start : start + _BLOCK_ROWS] for start in range(0, len(x) or 1, _BLOCK_ROWS))
        return list(np.hstack(list(map(self._at, blocks))))

    def _at(self, x: np.ndarray) -> np.ndarray:
        piece = np.searchsorted(self.knots[1:], x.real, "right") if len(self.knots) > 1 else [0]
        distance, powers = (x - self.knots[piece]) / self.unit, self.coef.take(piece, 2)
        values = powers[:, -1] * distance
        for power in range(powers.shape[1] - 2, 0, -1):
            values += powers[:, power]
            values *= distance
        return values + powers[:, 0]


def center(x: np.ndarray, copies: np.ndarray, /) -> Basis:
    """x less its mean."""
    return Basis(np.array([np.average(x, weights=copies)]), 1.0, np.array([[[0.0], [1.0]]]))


def scale(x: np.ndarray, copies: np.ndarray, /) -> Basis:
    """x less its mean, over its sample standard deviation."""
    _require_distinct(x, 2)
    centred = center(x, copies)
    variance = copies @ centred(x)[0] ** 2 / (copies.sum() - 1)
    return centred._replace(unit=float(variance**0.5))


def poly(x: np.ndarray, copies: np.ndarray, /, degree: int = 1, raw: bool = False) -> Basis:
    """Polynomials that are orthonormal over the training rows, as R's are; or x, x², … if `raw`."""
    _require_whole("degree", degree, 1, limits.MAX_DEGREE)
    if raw:
        return Basis(np.zeros(1), 1.0, np.eye(degree + 1)[1:, :, None])
    _require_distinct(x, degree + 1)
    basis = scale(x, copies)
    powers = np.vander(basis(x)[0], degree + 1, increasing=True)
    triangle: Any = np.linalg.qr(powers * copies[:, None] ** 0.5, mode="r")
    coef = np.linalg.inv(triangle) * np.sign(triangle.diagonal())
    return basis._replace(coef=coef.T[1:, :, None])


def bs(
    x: np.ndarray,
    copies: np.ndarray,
    /,
    df: int | None = None,
    knots: Sequence[float] | None = None,
    degree: int = 3,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> Basis:
    """B-splines without the first, as R's. `df` puts df − degree knots at quantiles of x."""
    _require_whole("degree", degree, 1, limits.MAX_DEGREE)
    ends = _all_knots(x, copies, knots, df, degree, (lower_bound, upper_bound))
    unit = ends[-1] - ends[0]
    t, starts = np.pad(ends, degree, "edge"), ends[:-1]
    # The recursion of Cox and de Boor, on the polynomials' coefficients in all pieces at once.
    coef = np.zeros((len(t) - 1, degree + 1, len(starts)))
    coef[degree + np.arange(len(starts)), 0, np.arange(len(starts))] = 1
    for order in range(1, degree + 1):
        widths = t[order:] - t[:-order]
        times_x = unit * np.roll(coef, 1, 1) + coef * (starts - t[:-order, None])[:, None]
        rising = times_x / np.where(widths > 0, widths, np.inf)[:, None, None]
        coef = rising[:-1] + (coef - rising)[1:]
    return Basis(starts, float(unit), coef[1:])


def cr(
    x: np.ndarray,
    copies: np.ndarray,
    /,
    df: int | None = None,
    knots: Sequence[float] | None = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    constraints: str | None = None,
) -> Basis:
    """Natural cubic splines, each 1 at one knot and 0 at the others, and straight beyond the ends.

    `df` knots lie at quantiles of the distinct values. With `constraints="center"` there is one
    more knot, and the splines are those but the first, less their means.
    """
    if constraints not in (None, "center"):
        raise ValueError(f'constraints is {constraints!r}, but can only be "center"')
    distinct, least = np.unique(x), 1 if constraints else 2
    ends = _all_knots(distinct, None, knots, df, least, (lower_bound, upper_bound))
    unit, values = ends[-1] - ends[0], np.eye(len(ends))
    h = np.diff(ends) / unit
    chords, bends = np.diff(values) / h, 0 * values  # Bends are second derivatives at the knots.
    band = np.diag(2 * (h[:-1] + h[1:]))
    band[1:, :-1] += np.diag(h[1:-1])
    band[:-1, 1:] += np.diag(h[1:-1])
    bends[:, 1:-1] = np.linalg.solve(band, 6 * np.diff(chords).T).T
    slopes = chords - h * (2 * bends[:, :-1] + bends[:, 1:]) / 6
    coef = np.zeros((len(ends), 4, len(ends) + 1))
    coef[..., 1:-1] = np.stack(
        [values[:, :-1], slopes, bends[:, :-1] / 2, np.diff(bends) / h / 6], 1
    )
    coef[:, :2, 0] = coef[:, :2, 1]
    coef[:, 0, -1], coef[:, 1, -1] = values[:, -1], chords[:, -1] + h[-1] * bends[:, -2] / 6
    basis = Basis(np.append(ends[0], ends), float(unit), coef, True)
    if not constraints:
        return basis
    coef[:, 0] -= np.average(basis(x), 1, copies)[:, None]
    return basis._replace(coef=coef[1:], sums_to_one=False)


LEARNERS: dict[str, Callable[..., Basis]] = {f.__name__: f for f in (center, scale, poly, bs, cr)}


def _all_knots(
    x: np.ndarray,
    copies: np.ndarray | None,
    inner: Any,
    df: Any,
    least: int,
    bounds: tuple[Any, Any],
) -> np.ndarray:
    """The bounds, and between them the `inner` knots or df − least quantiles."""
    low = x.min() if bounds[0] is None else float(bounds[0])
    high = x.max() if bounds[1] is None else float(bounds[1])
    if inner is not None and df is not None:
        raise ValueError("give df or knots, not both")
    if inner is None:
        _require_whole("df", df := max(least, 3) if df is None else df, least, limits.MAX_KNOTS)
        within = (low <= x) & (x <= high)
        _require_distinct(x[within], 2)
        shares = np.linspace(0, 1, df - least + 2)[1:-1]
        inner = _quantiles(x[within], None if copies is None else copies[within], shares)
    _require_whole("the number of knots", np.size(inner), 0, limits.MAX_KNOTS)
    knots = np.r_[low, np.sort(np.array(inner, float), None), high]
    if not (np.diff(knots) > 0).all():
        raise ValueError(
            f"the bounds and the knots between them would be {knots.tolist()}, but must all "
            "differ; lower df, or give other knots="
        )
    return knots


def _quantiles(x: np.ndarray, copies: np.ndarray | None, shares: np.ndarray) -> np.ndarray:
    """NumPy's and R's default quantiles of the values repeated."""
    if copies is None or (copies == 1).all():
        return np.quantile(x, shares)
    order = np.argsort(x)
    below = np.cumsum(copies[order])
    rank, part = np.divmod(shares * (below[-1] - 1), 1)
    first, second = (x[order[np.searchsorted(below, rank + i, "right")]] for i in (0, 1))
    return first + part * (second - first)


def _require_whole(name: str, value: Any, least: int, most: int) -> None:
    if not isinstance(value, int) or not least <= value <= most:
        raise ValueError(f"{name} is {value!r}, but must be a whole number from {least} to {most}")


def _require_distinct(x: np.ndarray, count: int) -> None:
    if len(np.unique(x[:1000])) < count and (found := len(np.unique(x))) < count:
        raise ValueError(f"it needs {count} different values, but the column has {found}")
