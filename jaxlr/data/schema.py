"""What a fit remembers about its columns."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from jaxlr.model.params import Array

if TYPE_CHECKING:
    from jaxlr.data.formula import Formula

Missing = Literal["error", "drop", "impute"]


class Levels(NamedTuple):
    """A categorical column's levels, the reference first, and their shares of the training weight.

    The level None stands for imputed missing values.
    """

    values: tuple[Hashable, ...]
    shares: np.ndarray


@dataclass(frozen=True, eq=False)
class Schema:
    """The input columns, in the user's order, and how they become terms with a coefficient each.

    Users see terms in column order. The solver stores the numeric ones first and then the levels.
    """

    names: tuple[str, ...]
    named: bool  # Whether the names came from a DataFrame, and so are matched at prediction.
    categories: Mapping[str, Levels]
    missing: Missing = "error"
    medians: np.ndarray | None = None  # Of the numeric columns, where `missing` is "impute".
    # With one, `names` are the columns that it makes. The quotes are for inspect.signature.
    formula: "Formula | None" = None  # noqa: UP037

    @property
    def inputs(self) -> Schema:
        """The columns that a table must have: these, or those that the formula reads."""
        return self if self.formula is None else self.formula.inputs

    @cached_property
    def numeric(self) -> tuple[str, ...]:
        """The names of the numeric columns."""
        if not self.categories:
            return self.names
        return tuple(name for name in self.names if name not in self.categories)

    @cached_property
    def spans(self) -> dict[str, slice]:
        """Where each categorical column's levels are stored."""
        spans, start = {}, len(self.numeric)
        for name, levels in self.categories.items():
            spans[name] = slice(start, start := start + len(levels.values))
        return spans

    @cached_property
    def n_terms(self) -> int:
        """The number of rows in `coef`."""
        return len(self.numeric) + sum(len(levels.values) for levels in self.categories.values())

    @cached_property
    def stored_terms(self) -> tuple[str, ...]:
        """The terms' names, such as "age" and "race[black]", in the order of storage."""
        return self.numeric + tuple(
            f"{name}[{'<missing>' if level is None else level}]"
            for name, levels in self.categories.items()
            for level in levels.values
        )

    @cached_property
    def intercept_name(self) -> str:
        """What reports call the intercept, which no column may be mistaken for."""
        return "(intercept)" if "intercept" in self.numeric else "intercept"

    @cached_property
    def positions(self) -> dict[str, list[int]]:
        """Where each column's coefficients are stored."""
        levels = {name: list(range(span.start, span.stop)) for name, span in self.spans.items()}
        return {name: [j] for j, name in enumerate(self.numeric)} | levels

    @cached_property
    def order(self) -> np.ndarray:
        """Where each of the user's terms is stored."""
        if not self.categories:
            return np.arange(self.n_terms)
        return np.array([position for name in self.names for position in self.positions[name]])

    @cached_property
    def terms(self) -> tuple[str, ...]:
        """The terms' names in the user's order."""
        return tuple(self.stored_terms[position] for position in self.order.tolist())

    def stored(self, values: np.ndarray) -> np.ndarray:
        """Moves one value a term from the user's order to that of storage."""
        return values[np.argsort(self.order)] if self.categories else values

    def references(self, intercept: bool) -> list[slice]:
        """The spans whose first level is redundant: with no intercept, all but the first."""
        return list(self.spans.values())[0 if intercept else 1 :]

    def with_averages(self, stored_coef: Array) -> Array:
        """Appends each categorical column's mean effect, which stands in for an unseen level."""
        xp = stored_coef.__array_namespace__()
        averages = [
            (stored_coef[span].T * self.categories[name].shares).sum(-1)[None]
            for name, span in self.spans.items()
        ]
        return xp.concat([stored_coef, *averages]) if averages else stored_coef
