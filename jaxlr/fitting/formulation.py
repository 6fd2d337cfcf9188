"""The user's objective as the solver's problem: its units, its penalties, and what is held at 0."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxlr.data.arrays import as_numbers
from jaxlr.data.factors import UNKNOWN, match
from jaxlr.data.schema import Schema
from jaxlr.errors import listing
from jaxlr.fitting.dataset import Dataset
from jaxlr.fitting.options import Options
from jaxlr.fitting.result import Fit
from jaxlr.fitting.units import Moments, Units, moments, working_units
from jaxlr.model.params import Params, class_shape, require_shape
from jaxlr.model.products import Scaling
from jaxlr.solver.problem import Penalty, Problem


class Formulation(NamedTuple):
    """A dataset in working units, ready to be given penalties."""

    dataset: Dataset
    options: Options
    units: Units
    factors: np.ndarray  # The penalty's factor for each stored term.
    moments: Moments | None  # Where the penalty is on standardised columns.

    @property
    def divisor(self) -> float:
        """The solver's summed objective over this is the user's."""
        return self.dataset.class_totals.sum() if self.options.reduction == "mean" else 1.0

    def deviations(self) -> np.ndarray:
        """The numeric columns' standard deviations, good enough to rank terms by. A few rows give
        them without a pass, unless a column is constant in those."""
        if self.moments is not None:
            return self.moments.deviations
        dataset, scaling = self.dataset, self.units.scaling
        rough = column_moments(dataset._replace(table=dataset.table.preview()), scaling).deviations
        return column_moments(dataset, scaling).deviations if (rough == 1).any() else rough

    def in_units(self, scaling: Scaling) -> Formulation:
        """The same objective in other working units."""
        return self._replace(units=self.units._replace(scaling=scaling))

    def penalty(self, l2: float, l1: float) -> Penalty:
        """The penalties of the summed objective, in working units."""
        scale, intercept = self.units.scaling.scale, self.options.intercept
        sizes, factors = np.ones(len(self.factors) + 1), np.append(self.factors, 0) * self.divisor
        sizes[: len(scale)] = scale if self.moments is None else scale * self.moments.deviations
        sizes = np.minimum(sizes, 1e100)
        free = np.ones(len(sizes), bool)
        free[-1] = intercept
        for span in self.units.schema.references(intercept):
            free[span.start] = bool(l2 or l1) and factors[span].any()
        return Penalty(l2 * factors * sizes**2, l1 * factors * sizes if l1 else None, free)

    def problem(self, l2: float, l1: float) -> Problem:
        """The solver's problem for these penalties."""
        scaling, penalty = self.units.scaling, self.penalty(l2, l1)
        centres = np.zeros(len(penalty.free))
        centres[: len(scaling.scale)] = abs(scaling.centre * scaling.scale)
        table, totals = self.dataset.table.scaled(scaling), self.dataset.class_totals
        return Problem(table, penalty, totals, centres)

    def admissible(self, point: np.ndarray, penalty: Penalty) -> np.ndarray:
        """A point with 0 wherever the problem holds one there, and the same logits if possible."""
        point, schema, intercept = point.copy(), self.units.schema, self.options.intercept
        absorber = slice(-1, None) if intercept else next(iter(schema.spans.values()), None)
        for span in schema.references(intercept):
            if not penalty.free[span.start]:
                base = point[..., [span.start]]
                point[..., span] -= base
                point[..., absorber] += base
        return point * penalty.free


def formulate(dataset: Dataset, options: Options) -> Formulation:
    """Chooses working units, and measures what they need."""
    schema = dataset.encoder.schema
    medians = schema.medians if dataset.stats.n_imputed else None
    centred = working_units(dataset.table, len(schema.numeric), medians)
    scaling = centred if options.intercept else centred._replace(centre=0 * centred.centre)
    measured = column_moments(dataset, centred) if options.standardize else None
    factors = _factors(options.penalty_factor, schema)
    return Formulation(dataset, options, Units(scaling, schema), factors, measured)


def column_moments(dataset: Dataset, scaling: Scaling) -> Moments:
    """The moments of a dataset's columns."""
    factors = dataset.encoder.class_factors
    return moments(
        dataset.table, scaling, np.ones(len(dataset.class_totals)) if factors is None else factors
    )


def _factors(given: Any, schema: Schema) -> np.ndarray:
    """One factor a stored term, from one a column: in a sequence, or by name in a mapping."""
    if given is None:
        return np.ones(schema.n_terms)
    if isinstance(given, Mapping):
        if schema.formula is not None:  # A term's name stands for all its columns.
            terms = {":".join(term): names for term, names in schema.formula.names.items()}
            given = {name: v for key, v in given.items() for name in terms.get(key, [key])}
        positions, by_column = match(list(given), schema.names), np.ones(len(schema.names))
        if UNKNOWN in positions:
            name = list(given)[positions.index(UNKNOWN)]
            raise ValueError(
                f"penalty_factor has {name!r}, but the columns are {listing(schema.names)}"
            )
        by_column[positions] = as_numbers("penalty_factor", list(given.values()))
    else:
        by_column = as_numbers("penalty_factor", given).astype(float)
        require_shape("penalty_factor", by_column, (len(schema.names),))
    if (bad := ~np.isfinite(by_column) | (by_column < 0)).any():
        name, value = schema.names[bad.argmax()], by_column[bad][0]
        raise ValueError(
            f"penalty_factor is {value} for {name!r}, but must be finite and at least 0"
        )
    widths = [len(schema.positions[name]) for name in schema.names] if schema.categories else 1
    return schema.stored(np.repeat(by_column, widths))


def initial_params(init: Any, dataset: Dataset) -> Params:
    """Checks the `init` option: `Params` in the user's units, or an earlier `Fit`."""
    schema, classes = dataset.encoder.schema, dataset.encoder.classes
    if isinstance(init, Fit):
        renamed = init.schema.named and schema.named and set(init.features) != set(schema.terms)
        if renamed or init.classes.tolist() != classes.tolist():
            raise ValueError(
                f"init has the terms {listing(init.features)} and the classes "
                f"{listing(init.classes)}, but these rows have {listing(schema.terms)} and "
                + listing(classes)
            )
        by_name = init.schema.named and schema.named
        order = match(schema.terms, init.features) if by_name else slice(None)
        init = init.params._replace(coef=init.params.coef[order])
    if not isinstance(init, tuple | list) or len(init) != 2:
        raise TypeError(f"init must be Params or a Fit, not {type(init).__name__}")
    params = Params(*(as_numbers("init", values).astype(float) for values in init))
    shape = class_shape(len(classes))
    require_shape("init.coef", params.coef, (schema.n_terms, *shape))
    require_shape("init.intercept", params.intercept, shape)
    if not all(np.isfinite(values).all() for values in params):
        raise ValueError("init holds NaN or inf")
    return params
