"""The table of coefficients, and the same columns for any linear combination of them."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from jaxlr.data.factors import items
from jaxlr.errors import listing
from jaxlr.statistics.estimate import Estimate
from jaxlr.statistics.profiles import profile


def z_of(level: float) -> float:
    """Half the width of an interval, in standard errors."""
    return float(ndtri(0.5 + level / 2))


def wald_columns(value: np.ndarray, se: np.ndarray, level: float) -> dict[str, np.ndarray]:
    """se, z, p, ci_low and ci_high."""
    z, reach = value / se, z_of(level) * se
    return {
        "se": se,
        "z": z,
        "p": 2 * ndtr(-abs(z)),
        "ci_low": value - reach,
        "ci_high": value + reach,
    }


def noted_table(columns: dict[str, np.ndarray], notes: Any, index: pd.Index) -> pd.DataFrame:
    """A table that ends in a column of notes if any row has one."""
    return pd.DataFrame(columns | ({"note": notes} if any(notes) else {}), index)


def by_class(classes: np.ndarray, index: pd.Index) -> pd.Index:
    """An index repeated under each class; or as it is, for the one class of a sigmoid model."""
    if len(classes) == 1:
        return index
    names = pd.Index(items(classes), name="class", tupleize_cols=False)
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    rows = np.tile(np.arange(len(index)), len(classes))
    return pd.MultiIndex.from_arrays([names.repeat(len(index)), *(level[rows] for level in levels)])


def coefficient_rows(estimate: Estimate) -> tuple[pd.Index, np.ndarray]:
    """The table's terms, and for each the row c whose c·θ is its value in the user's units."""
    (centre, scale, _), schema = estimate.units
    rows, d, classes = np.eye(len(estimate.free)), len(scale), estimate.fit.classes[1:]
    rows[:d] *= scale[:, None]
    rows[-1, :d] = -centre * scale
    order = np.append(len(rows) - 1, schema.order).astype(int)
    order, names = order[estimate.free[order]], [*schema.stored_terms, schema.intercept_name]
    index = pd.Index([names[position] for position in order], name="term")
    return by_class(classes, index), np.kron(np.eye(len(classes)), rows[order])


def coefficient_table(
    estimate: Estimate, index: pd.Index, contrasts: np.ndarray, level: float, profiled: bool
) -> pd.DataFrame:
    """One row for each combination c·θ. One that has no estimate is NaN, with the reason."""
    se, note = estimate.errors_of(contrasts)
    coef = np.where(note == "", contrasts @ estimate.theta, np.nan)
    columns = {"coef": coef, **wald_columns(coef, se, level)}
    for row in np.flatnonzero(se > 0) if profiled else ():
        low, high, chi2 = profile(estimate, contrasts[row], z_of(level))
        columns["ci_low"][row], columns["ci_high"][row] = low, high
        columns["p"][row] = 2 * ndtr(-(chi2**0.5))
    for name, source in {"": "coef", "_low": "ci_low", "_high": "ci_high"}.items():
        columns[f"odds_ratio{name}"] = np.exp(columns[source])
    return pd.DataFrame(columns | {"note": note}, index)


def combination(estimate: Estimate, weights: Mapping[Any, float]) -> tuple[pd.Index, np.ndarray]:
    """The row c for a weighted sum of terms. For softmax, bare terms give a row for each class."""
    index, rows = coefficient_rows(estimate)
    if not isinstance(weights, Mapping) or not any(weights.values()):
        raise ValueError("a contrast maps terms to numbers that are not all 0, as in {'age': 10}")
    by_term = index.nlevels == 2 and not any(isinstance(key, tuple) for key in weights)
    known = (index.get_level_values("term") if by_term else index).tolist()
    total: Any = 0.0
    for key, weight in weights.items():
        if key not in known:
            terms = listing(dict.fromkeys(known), 24)
            raise ValueError(f"the contrast has {key!r}, but the terms are {terms}")
        if not (isinstance(weight, Real) and np.isfinite(float(weight))):
            raise ValueError(f"the contrast has {weight!r} for {key!r}, but needs a finite number")
        total = total + float(weight) * rows[[term == key for term in known]]
    if by_term:
        return index.get_level_values("class").unique(), total
    name = " + ".join(f"{weight:g} × {key}" for key, weight in weights.items())
    return pd.Index([name.replace(" + -", " - ")]), total
