"""A formula with all that it has learned, and the columns that it makes of a table."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import combinations, product
from typing import Any, NamedTuple, Self

import numpy as np

from jaxlr import limits
from jaxlr.data.arrays import is_pandas, surely_finite
from jaxlr.data.bases import LEARNERS, Basis
from jaxlr.data.chunks import Given
from jaxlr.data.encoding import Unseen, level_codes
from jaxlr.data.expressions import (
    Call,
    Categories,
    ColumnName,
    as_number,
    columns_in,
    evaluate_tree,
    formula_error,
    parse,
    pieces,
    walk,
)
from jaxlr.data.factors import MISSING, UNKNOWN, in_order, items, match
from jaxlr.data.features import Features, Layout, find_columns, read_columns
from jaxlr.data.frames import as_pandas, as_row, common_index
from jaxlr.data.schema import Levels, Schema
from jaxlr.errors import DataError, listing, place

Term = tuple[str, ...]  # The variables that multiply each other: column names, or expressions.


class Product(NamedTuple):
    """One numeric column of the model: a product of one part of each of some variables."""

    name: str
    term: Term
    parts: tuple[tuple[str, int], ...]  # A variable, and which of its levels or columns.


@dataclass(frozen=True, eq=False)
class Formula:
    """A parsed formula, with the levels, medians and knots of training.

    Until `learned_from` has run, `inputs` holds only the columns' names and the reference levels
    that C(...) asks for.
    """

    text: str
    response: str | None  # The name of a column, or an expression of `response_columns`.
    response_columns: tuple[str, ...]
    terms: tuple[Term, ...]
    offsets: tuple[str, ...]
    intercept: bool
    inputs: Schema  # The columns that the terms and offsets read.
    bases: Mapping[str, tuple[Basis, ...]] = field(default_factory=dict)  # Innermost first.

    def __post_init__(self) -> None:
        """Holds a formula from a file to the same rules as one that was typed."""
        list(pieces(self.text))
        if self.response is not None and self.response_columns != (self.response,):
            parse(self.response)
        if stray := {name for v in self.variables for name in self.reads(v)} - {*self.inputs.names}:
            raise formula_error(f"the formula reads {listing(stray)}, which it has no record of")

    def __str__(self) -> str:
        return self.text

    @cached_property
    def variables(self) -> dict[str, Any]:
        """The tree of each variable and offset."""
        texts = (text for term in (*self.terms, self.offsets) for text in term)
        return {
            text: ColumnName(text) if text in self.inputs.names else parse(text) for text in texts
        }

    def reads(self, *variables: str) -> set[str]:
        """The input columns behind some variables."""
        return {name for variable in variables for name in columns_in(self.variables[variable])}

    @property
    def learners(self) -> list[str]:
        """The variables that learn means, polynomials or knots."""
        return [
            text
            for text, tree in self.variables.items()
            if any(isinstance(part, Call) and part.function in LEARNERS for part in walk(tree))
        ]

    def split(self, given: Given, layout: Layout | None) -> Given:
        """X cut down to the input columns, and y taken from the response if it was not given."""
        frame, y, inputs = as_table(given.X), given.y, self.inputs
        common_index(**given._replace(X=frame)._asdict())
        if y is None and self.response is not None:
            y = self._response(_select(frame, self.response_columns), frame.index)
        kinds = layout.kinds if layout else dict.fromkeys(inputs.categories, True)
        X = read_columns(_select(frame, inputs.names), frame.index, kinds)
        for name in inputs.categories:  # They are meant as categories, whatever they look like.
            X.factors[name] = X.factors[name]._replace(declared=True)
        return given._replace(X=X, y=y)

    def _response(self, columns: dict[str, Any], index: Any) -> Any:
        import pandas as pd

        if self.response_columns == (self.response,):
            return columns[self.response_columns[0]]
        features = read_columns(columns, index, {})
        if features.problems:
            raise DataError(features.problems)
        levels = {name: tuple(items(factor.values)) for name, factor in features.factors.items()}
        categories = {name: Levels(v, np.zeros(len(v))) for name, v in levels.items()}
        own = Formula(
            "", None, (), (), (str(self.response),), True, Schema(features.names, True, categories)
        )
        if own.learners:
            raise formula_error(f"the response {self.response!r} cannot learn means or knots")
        values = own.offset(own.columns(features))
        for factor in features.factors.values():
            values = np.where(factor.codes == MISSING, np.nan, values)
        is_whole = ((values == np.rint(values)) & (abs(values) < 2**53) | np.isnan(values)).all()
        return pd.Series(values, index, "Int64" if is_whole else float, self.response)

    def learned_from(
        self, inputs: Schema, rows: Features | None, copies: np.ndarray | None
    ) -> Self:
        """The formula with the levels and medians of `inputs`, and the bases that `rows` give."""
        ordered = {
            name: _led_by(name, first.values, inputs.categories[name])
            for name, first in self.inputs.categories.items()
        }
        formula = replace(self, inputs=replace(inputs, categories={**inputs.categories, **ordered}))
        if rows is None or not self.learners:
            return formula
        counts = np.ones(rows.n_rows) if copies is None else copies[copies > 0]
        rows = rows if copies is None else rows.rows(np.flatnonzero(copies))
        columns, bases = formula.columns(rows), dict[str, tuple[Basis, ...]]()
        for text in self.learners:

            def learn(call: Call, x: np.ndarray, text: str = text) -> Basis:
                _require_finite("its argument", x := np.broadcast_to(x, counts.shape), rows.index)
                basis = LEARNERS[call.function](
                    x, counts, *call.arguments[1:], **dict(call.keywords)
                )
                bases[text] = (*bases.get(text, ()), basis)
                return basis

            formula._value(text, columns, learn)
        return replace(formula, bases=bases)

    def columns(self, rows: Features, unseen: Unseen = "average") -> dict[str, Any]:
        """Each input column, as numbers or `Categories`, with any missing values imputed."""
        inputs, numeric = self.inputs, rows.numeric
        numeric = numeric.toarray() if hasattr(numeric, "toarray") else numeric
        numeric = np.asfortranarray(numeric, np.float64)
        if inputs.medians is not None:
            numeric = np.where(np.isnan(numeric), inputs.medians, numeric)
        columns = dict(zip(inputs.numeric, numeric.T, strict=True))
        for codes, (name, levels) in zip(
            level_codes(rows, inputs, unseen).T, inputs.categories.items(), strict=True
        ):
            codes = codes - (inputs.spans[name].start - len(inputs.numeric))
            columns[name] = Categories(np.minimum(codes, len(levels.values), dtype=np.intp), levels)
        return columns

    def _value(self, text: str, columns: Mapping[str, Any], learn: Any = None) -> Any:
        learned = iter(self.bases.get(text, ()))
        try:
            with np.errstate(all="ignore"):
                return evaluate_tree(
                    self.variables[text], columns, learn or (lambda *_: next(learned))
                )
        except (TypeError, ValueError, StopIteration) as error:
            raise formula_error(f"the formula cannot work out {text!r}: {error}") from error

    def _basis(self, variable: str) -> Basis | None:
        """The basis of a polynomial or a spline; None for a variable that has none."""
        is_wide = getattr(self.variables[variable], "function", "") in ("poly", "bs", "cr")
        return self.bases[variable][-1] if is_wide else None

    def _labels(self, variable: str) -> list[str]:
        if variable in self.inputs.spans:
            return list(self.inputs.stored_terms[self.inputs.spans[variable]])
        basis = self._basis(variable)
        return [f"{variable}[{j + 1}]" for j in range(len(basis.coef))] if basis else [variable]

    @cached_property
    def coded(self) -> list[str]:
        """The categorical columns that are terms on their own. They stay codes."""
        return [term[0] for term in self.terms if len(term) == 1 and term[0] in self.inputs.spans]

    @cached_property
    def products(self) -> list[Product]:
        """The numeric columns. Each term adds only what the terms before it do not span."""
        constant = {*self.inputs.spans}
        constant |= {v for v in self.bases if (basis := self._basis(v)) and basis.sums_to_one}
        # What is spanned: the variables that are plain numbers, and those taken as contrasts.
        spanned = {frozenset([name]) for name in self.coded}
        spanned |= {frozenset()} if self.intercept or self.coded else set()
        products: list[Product] = []
        for term in self.terms:
            for firsts in _blocks(term, constant, spanned):
                labels = [list(enumerate(self._labels(v)))[first:] for v, first in firsts.items()]
                if len(products) + math.prod(map(len, labels)) > limits.MAX_FORMULA_COLUMNS:
                    raise formula_error(
                        f"with {':'.join(term)!r}, the formula makes over "
                        f"{limits.MAX_FORMULA_COLUMNS:,} numeric columns",
                        "use fewer interactions, or merge levels",
                    )
                for backwards in product(*labels[::-1]):  # The first variable changes fastest.
                    positions, names = zip(*backwards[::-1], strict=True)
                    parts = tuple(zip(firsts, positions, strict=True))
                    products.append(Product(":".join(names), term, parts))
        return products

    @cached_property
    def names(self) -> dict[Term, list[str]]:
        """The model's columns for each term."""
        names = {
            term: [term[0]] * (term[0] in self.coded and len(term) == 1) for term in self.terms
        }
        for name, term, _ in self.products:
            names[term].append(name)
        return names

    @cached_property
    def readers(self) -> dict[str, list[int]]:
        """For each input column, the positions of the products that read it."""
        readers = dict[str, list[int]]()
        for position, each in enumerate(self.products):
            for name in self.reads(*(variable for variable, _ in each.parts)):
                readers.setdefault(name, []).append(position)
        return readers

    def schema(self) -> Schema:
        """The columns that the model has coefficients for."""
        names = tuple(name for names in self.names.values() for name in names)
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise formula_error(f"the formula makes {listing(repeated)} twice", "rename a column")
        categories = {name: self.inputs.categories[name] for name in self.coded}
        return Schema(names, True, categories, self.inputs.missing, None, self)

    def multiply(self, products: list[Product], columns: Mapping[str, Any]) -> Iterator[np.ndarray]:
        """The values of some numeric columns."""
        needed = dict.fromkeys(variable for each in products for variable, _ in each.parts)
        values = {variable: self._value(variable, columns) for variable in needed}

        def part(variable: str, position: int) -> np.ndarray:
            value = values[variable]
            if isinstance(value, Categories):
                return value.indicator(position)
            return value[position] if isinstance(value, list) else value

        return (reduce(np.multiply, (part(*p) for p in each.parts)) for each in products)

    def offset(self, columns: Mapping[str, Any]) -> Any:
        """The sum of the offsets, or None if there are none."""
        values = [as_number(self._value(text, columns)) for text in self.offsets]
        return sum(values) if values else None

    def expand(self, rows: Features, unseen: Unseen) -> tuple[Features, np.ndarray | None]:
        """The columns of `schema()` and the offset, for input rows with nothing left missing."""
        columns, numeric = self.columns(rows, unseen), np.empty((len(self.products), rows.n_rows))
        with np.errstate(all="ignore"):
            for j, values in enumerate(self.multiply(self.products, columns)):
                numeric[j] = values
                _require_finite(f"the term {self.products[j].name!r}", numeric[j], rows.index)
        if (offset := self.offset(columns)) is not None:
            _require_finite(f"the offset {' + '.join(self.offsets)!r}", offset, rows.index)
        factors = {name: rows.factors[name] for name in self.coded}
        return rows._replace(numeric=numeric.T, factors=factors), offset


def as_table(X: Any) -> Any:
    """X as a pandas DataFrame, which is what a formula reads."""
    if not is_pandas(frame := as_pandas(as_row(X)), "DataFrame"):
        raise TypeError(
            f"a formula reads columns by name, so X must be a DataFrame, not {type(X).__name__}"
        )
    return frame


def _select(frame: Any, wanted: tuple[str, ...]) -> dict[str, Any]:
    labels = frame.columns.tolist()
    positions = find_columns(wanted, list(map(str, labels)))
    return {name: frame[labels[j]] for name, j in zip(wanted, positions, strict=True)}


def _blocks(term: Term, constant: set[str], spanned: set[frozenset[str]]) -> list[dict[str, int]]:
    """The columns that a term adds, by R's rule for when a factor is coded as contrasts.

    Each block maps its variables to their first column: 1 for contrasts, 0 for all columns. The
    columns of a variable in `constant` sum to 1, so it spans the constant plus its contrasts. A
    term thus expands into one block for each subset of such variables. Blocks that are already
    `spanned` are dropped, and two that differ in one variable merge into one with all its columns.
    """
    optional, blocks = [v for v in term if v in constant], []
    for size in range(len(optional) + 1):
        for subset in combinations(optional, size):
            block = {v: int(v in subset) for v in term if v in subset or v not in constant}
            if frozenset(block) not in spanned:
                spanned.add(frozenset(block))
                blocks.append(block)
    for variable in optional:
        for block in [block for block in blocks if block.get(variable)]:
            if (without := {v: first for v, first in block.items() if v != variable}) in blocks:
                blocks.remove(without)
                block[variable] = 0
    return blocks


def _led_by(name: str, first: tuple[Any, ...], levels: Levels) -> Levels:
    """The levels with those in `first` before the others, which are sorted."""
    known = levels.values
    leaders = match(first, known)
    if leaders[:1] == [UNKNOWN]:
        raise formula_error(
            f"the reference level {first[0]!r} is not among those of {name!r}: {listing(known)}"
        )
    others = match([*in_order(value for value in known if value is not None), None], known)
    order = [position for position in dict.fromkeys(leaders + others) if position != UNKNOWN]
    return Levels(tuple(known[position] for position in order), levels.shares[order])


def _require_finite(name: str, values: np.ndarray, index: Any) -> None:
    if not surely_finite(values) and (bad := ~np.isfinite(values)).any():
        row = int(bad.argmax())
        advice = "correct the row or leave it out, or change the formula"
        raise formula_error(f"{name} is {values[row]} in {place(row, index)}", advice)
