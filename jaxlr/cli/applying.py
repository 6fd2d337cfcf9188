"""Reading a file as a saved model needs it, a chunk at a time."""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from jaxlr.cli.files import reading_options
from jaxlr.cli.messages import tell
from jaxlr.errors import listing
from jaxlr.fitting.model_file import load_with_metadata
from jaxlr.fitting.result import Fit
from jaxlr.readers.cells import is_marker, is_number
from jaxlr.readers.conversion import Rule
from jaxlr.readers.formats import open_file
from jaxlr.readers.head import values_as_header
from jaxlr.readers.libsvm import SparseTable
from jaxlr.readers.options import Habits, ReadOptions
from jaxlr.readers.raw import Raw
from jaxlr.readers.reading import read_by_rules
from jaxlr.readers.records import column_names, find_names, padding


class Application(NamedTuple):
    """A model, what training remembered beside it, and a file to apply it to."""

    fit: Fit
    remembered: dict[str, Any]
    raw: Raw
    options: ReadOptions
    names: list[str]

    def features(self, others: list[str]) -> list[str]:
        """The file's columns for the model's. One trained on an array takes them in order."""
        schema = self.fit.schema.inputs
        if schema.named or set(schema.names) <= set(self.names):
            return find_names(self._needed(), self.names)
        spare = {*others, *(self.names[j] for j in padding(self.raw, self.options))}
        columns = [name for name in self.names if name not in spare]
        if len(columns) != len(schema.names):
            raise ValueError(
                f"the model was trained on {len(schema.names)} unnamed columns, so the file needs "
                f"just those besides any --id or --target, but it has {listing(columns)}"
            )
        return columns

    def column(self, role: str, args: Namespace, needed: bool) -> str | None:
        """The column for --offset or the like: as given, or else as in training."""
        if name := getattr(args, role) or self.remembered.get(role):
            return find_names([name], self.names)[0]
        if needed:
            raise ValueError(f"this model was trained with {role}; name that column with --{role}")
        return None

    def chunks(self, features: list[str], others: Mapping[str, Rule]) -> Iterator[pd.DataFrame]:
        """The features and `others`, each read by its rule."""
        rules, schema = dict.fromkeys(features, Rule("number")), self.fit.schema.inputs
        for column, name in zip(features, self._needed(), strict=True):
            if name in schema.categories:
                levels = schema.categories[name].values
                rules[column] = Rule("level", known=levels, categorical=True)
        return self.read({**others, **rules})

    def read(self, rules: Mapping[str, Rule]) -> Iterator[pd.DataFrame]:
        """One pass over just these columns."""
        options = self.options._replace(
            columns=list(rules),
            categorical=[name for name, rule in rules.items() if rule.known],
            verbatim=[name for name, rule in rules.items() if rule.kind == "verbatim"],
        )
        return read_by_rules(self.raw, rules, options)

    def _needed(self) -> list[str]:
        """The model's columns, with "e" for "e[0]", "e[1]", ... where the file has such vectors."""
        present = set(self.names)
        stems = {name: name.rpartition("[")[0] for name in self.fit.inputs}
        needed = (stem if n not in present and stem in present else n for n, stem in stems.items())
        return list(dict.fromkeys(needed))


class SparseApplication(NamedTuple):
    """A model, and the rows of a LIBSVM file with the columns that the model has."""

    fit: Fit
    remembered: dict[str, Any]
    X: Any
    y: pd.Series


def open_application(args: Namespace) -> Application | SparseApplication:
    """Loads the model and opens the file, which is read as training's was unless it differs."""
    fit, remembered = load_with_metadata(args.model)
    if len(fit.classes) > 2 and (fit.settings.has_offset or args.offset):
        raise ValueError("an offset for over two classes is several columns, so pass it in Python")
    if args.threshold is None:
        args.threshold = 0.5 if remembered.get("threshold") is None else remembered["threshold"]
    if args.missing:
        fit = replace(fit, schema=replace(fit.schema, missing=args.missing))
    options = reading_options(args)
    options = options._replace(
        missing_values=(*options.missing_values, *remembered.get("missing_values", ())),
        case=args.case or remembered.get("case") or "error",
    )
    decimal = remembered.get("decimal", "," if remembered.get("decimal_comma") else None)
    names = fit.inputs if fit.schema.named and not options.names else ()
    habits = Habits(remembered.get("encoding"), remembered.get("separator"), decimal, names)
    raw = open_file(args.file, options, whole=False, habits=habits)
    if isinstance(raw, SparseTable):
        return SparseApplication(fit, remembered, _fitted_columns(raw, fit, remembered), raw.y)
    if options.header is None and raw.header_line and not names:
        _require_header(raw, fit)
    for note in raw.notes:
        tell(note)
    return Application(fit, remembered, raw, options, column_names(raw, options))


def _require_header(raw: Raw, fit: Fit) -> None:
    """Where no name vouches for the header, it must not look like a row, which would be lost."""
    levels = {str(level) for values, _ in fit.schema.inputs.categories.values() for level in values}
    if any(is_number(name) or is_marker(name) or name in levels for name in raw.names):
        raise values_as_header(raw.header_line or 0, raw.names)


def _fitted_columns(table: SparseTable, fit: Fit, remembered: dict[str, Any]) -> Any:
    """An index that training never saw has no coefficient, and so no effect."""
    X, width = table.X, len(fit.schema.names)
    first = remembered.get("first_index")
    if first is None and fit.schema.names[0] == "x1":
        first = 1
    if first is None and (table.first_index == 0 or X.shape[1] == width + 1):
        first = table.first_index
    if first is None or fit.schema.categories or fit.formula:
        raise ValueError(
            "the model was not trained on a LIBSVM file, and this one does not show which of its "
            "indices is which of the model's columns; apply the model from Python"
        )
    X.resize(X.shape[0], max(X.shape[1], first + width))
    known = X[:, first : first + width]
    if ignored := X.nnz - known.nnz:
        tell(f"warning: {ignored:,} values have an index that training did not see, so no effect")
    return known
