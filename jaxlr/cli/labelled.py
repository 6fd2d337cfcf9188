"""A file's labelled rows, checked and ready to train on."""

from argparse import Namespace
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxlr.cli.files import reading_options
from jaxlr.cli.messages import worded
from jaxlr.cli.row_names import row_naming
from jaxlr.data.census import Census, require_usable, take_census
from jaxlr.data.chunks import Given, read_chunk
from jaxlr.data.examples import IRIS
from jaxlr.data.factors import UNKNOWN, in_order, items, match
from jaxlr.data.features import Features, require_size
from jaxlr.data.labels import as_classes, infer_classes
from jaxlr.data.schema import Missing
from jaxlr.errors import DataError, Fault, listing, place
from jaxlr.readers.cells import is_code, truth
from jaxlr.readers.formats import open_file
from jaxlr.readers.libsvm import LABEL, SparseTable
from jaxlr.readers.options import Habits, Options
from jaxlr.readers.raw import Raw
from jaxlr.readers.reading import chunk_rows, survey
from jaxlr.readers.records import column_names, find_names
from jaxlr.readers.screening import dropping

Parts = Callable[[], Iterable[Given]]


class Roles(NamedTuple):
    """The columns that are not features."""

    target: str
    weights: str | None

    def split(self, frame: pd.DataFrame) -> Given:
        """The features, the labels and the weights."""
        weight = None if self.weights is None else _weights(frame[self.weights])
        return Given(
            frame.drop(columns=[name for name in self if name]), frame[self.target], weight
        )


class Labelled(NamedTuple):
    """`parts()` starts a pass over the rows: one part, or with --stream many."""

    parts: Parts
    roles: Roles
    classes: np.ndarray
    census: Census
    left_out: dict[str, str]  # The reason for each column that was left out unasked.
    notes: list[str]
    habits: Habits = Habits()
    first_index: int | None = None  # That of the first column, in a LIBSVM file.


def read_labelled(args: Namespace, stream: bool = False) -> Labelled:
    """Reads the file as the options say. Every fault in it is raised at once."""
    options = reading_options(args)
    raw = open_file(args.file or IRIS, options, whole=not stream)
    if isinstance(raw, SparseTable):
        return _sparse(raw, args)
    names = column_names(raw, options)
    roles, references = _roles(args, names), _references(args.reference, names)
    options = _with_columns(options, args, roles, references, raw)
    table = survey(raw, options, chunk_rows(raw) if stream else None)
    if any(fault.column in roles or fault.kind == "units row" for fault in table.problems):
        raise DataError(table.problems)
    chosen = {*roles, *find_names([*args.features, *options.categorical], names)}
    left_out = _row_names(next(table.chunks()), chosen, names[0] if not raw.names[0] else None)
    parts = _remembered(lambda: map(roles.split, table.chunks(left_out)), stream)
    census, classes = _checked(parts, args.missing, table.problems, roles.target)
    levels = _levels(census, references, find_names(options.categorical, names))
    ordered = _remembered(lambda: (_with_levels(part, levels) for part in parts()), stream)
    classes = _positive_last(classes, args.positive)
    notes = [*raw.notes, *(worded(note, args) for note in table.notes)]
    return Labelled(ordered, roles, classes, census, left_out, notes, raw.habits)


def sparse_roles(args: Namespace) -> Roles:
    """A LIBSVM file has its own labels, and no other column that an option could name."""
    flags = ("weights", "features", "drop", "categorical", "reference", "names", "missing_values")
    if given := [name for name in flags if getattr(args, name, None)]:
        raise ValueError(f"--{given[0].replace('_', '-')} does not apply to a LIBSVM file")
    return Roles(find_names([args.target or LABEL], [LABEL])[0], None)


def _sparse(table: SparseTable, args: Namespace) -> Labelled:
    roles, first = sparse_roles(args), table.first_index
    require_size(table.X.shape[1] - first, 2)
    if args.command == "check":
        raise ValueError("jaxlr check needs dense columns, which a LIBSVM file does not have")
    names = tuple(f"x{index}" for index in range(first, table.X.shape[1]))
    given = Given(Features(names, table.X[:, first:], {}), table.y)
    census = _census([given], args.missing)
    require_usable(census)
    classes = infer_classes(census.labels.weights, census.n_rows, False, "the label")
    classes = _positive_last(classes, args.positive)
    return Labelled([given].copy, roles, classes, census, {}, [], first_index=first)


def _remembered(parts: Parts, stream: bool) -> Parts:
    return parts if stream else list(parts()).copy


def _roles(args: Namespace, names: list[str]) -> Roles:
    target = args.target or (None if args.file else "species")
    if target is None:
        raise ValueError(f"name the column to predict with --target: one of {listing(names, 30)}")
    roles = Roles(
        find_names([target], names)[0], args.weights and find_names([args.weights], names)[0]
    )
    features, dropped = (set(find_names(given, names)) for given in (args.features, args.drop))
    if roles.target in {roles.weights, *features} or set(roles) & dropped:
        raise ValueError("the target and the weights cannot also be features, or be dropped")
    if both := features & dropped:
        raise ValueError(f"--features and --drop both name {listing(sorted(both))}; keep one")
    return roles


def _references(settings: list[str], names: list[str]) -> dict[str, str]:
    if bad := [setting for setting in settings if "=" not in setting]:
        raise ValueError(f"--reference takes COLUMN=LEVEL, but was given {listing(bad)}")
    pairs = (setting.split("=", 1) for setting in settings)
    return {find_names([column], names)[0]: level for column, level in pairs}


def _with_columns(
    options: Options, args: Namespace, roles: Roles, references: dict[str, str], raw: Raw
) -> Options:
    """Labels such as 007 and TRUE are categories, so that they keep their spelling."""
    labels = raw.samples[column_names(raw, options).index(roles.target)] if raw.samples else ()
    codes = [roles.target] * any(is_code(label) or truth(label) is not None for label in labels)
    return options._replace(
        columns=[*args.features, *filter(None, roles)] if args.features else None,
        drop=args.drop,
        categorical=[*args.categorical, *references, *codes],
    )


def _row_names(frame: pd.DataFrame, chosen: set[str | None], unnamed: str | None) -> dict[str, str]:
    """A table's only feature stays, whatever it looks like."""
    free = {str(name): column for name, column in frame.items() if name not in chosen}
    found = {name: row_naming(column, name == unnamed) for name, column in free.items()}
    left_out = {name: how for name, how in found.items() if how}
    return left_out if len(left_out) < frame.shape[1] - 1 else {}


def _weights(column: pd.Series) -> np.ndarray:
    values = pd.to_numeric(column.astype(object), errors="coerce").to_numpy(float, na_value=np.nan)
    if (bad := ~np.isfinite(values) | (values < 0)).any():
        where = place(row := int(bad.argmax()), column.index)
        fault = f"the weight in {where} of column {column.name!r} is {column.iloc[row]}"
        raise DataError([Fault("weight", None, fault, "it must be a number, at least 0")])
    return values


def _checked(
    parts: Parts, missing: Missing, earlier: list[Fault], target: str
) -> tuple[Census, np.ndarray]:
    """The census and the classes, unless reading, the features or the labels have a problem."""
    if all(part.y.isna().all() for part in parts()):
        raise ValueError(f"the target, column {target!r}, has no values")
    census, empty = _census(parts(), missing), _empty_columns(parts())
    blank = (Fault("empty", n, f"column {n!r} has no values", "", (dropping(n),)) for n in empty)
    problems = [*earlier, *blank]
    labels, name = census.labels, f"column {target!r}"
    try:
        if census.n_rows or not problems:
            require_usable(census)
    except DataError as error:
        problems += [problem for problem in error.problems if problem.column not in empty]
    try:
        if census.n_rows:
            classes = infer_classes(labels.weights, census.n_rows, labels.declared, name)
    except DataError as error:
        problems += error.problems
    if problems:
        raise DataError(problems)
    if not census.layout.names:
        raise ValueError(f"the table has no column but {target!r}; is --separator needed?")
    whole = [int(c) if isinstance(c, float) and c.is_integer() else c for c in items(classes)]
    return census, as_classes(whole)


def _census(parts: Iterable[Given], missing: Missing) -> Census:
    counts = (take_census(read_chunk(part, missing, soft=False)) for part in parts)
    census = next(counts)
    while not census.problems and (later := next(counts, None)):
        census = census.merged(later)
    return census


def _empty_columns(parts: Iterable[Given]) -> list[str]:
    """Such a column leaves nothing to impute from, and no row after dropping."""
    empty = None
    for X, *_ in parts:
        empty = (X.count() == 0) if empty is None else empty & (X.count() == 0)
        if not empty.any():
            break
    return [] if empty is None else empty.index[empty].tolist()


def _position(wanted: str, values: list[Any], whose: str) -> int:
    if (position := match([wanted], values)[0]) == UNKNOWN:
        raise ValueError(f"{whose} has no {wanted!r}, only {listing(values)}")
    return position


def _levels(
    census: Census, references: dict[str, str], unordered: list[str]
) -> dict[str, list[Hashable]]:
    """The levels of the whole file, each column's reference first."""
    levels = {}
    for name, tally in census.levels.items():
        values = [value for value in tally.rows if value is not None]
        levels[name] = values if tally.declared and name not in unordered else in_order(values)
    for name, level in references.items():
        if name not in levels:
            raise ValueError(f"--reference names {name!r}, which is not a feature")
        levels[name].insert(0, levels[name].pop(_position(level, levels[name], f"column {name!r}")))
    return levels


def _with_levels(part: Given, levels: dict[str, list[Hashable]]) -> Given:
    X = part.X.copy(deep=False)
    for name, values in levels.items():
        X[name] = X[name].astype("category").cat.set_categories(values)
    return part._replace(X=X)


def _positive_last(classes: np.ndarray, positive: str | None) -> np.ndarray:
    if positive is None:
        return classes
    if len(classes) != 2:
        raise ValueError(f"--positive needs two classes, but the target has {listing(classes)}")
    return classes if _position(positive, items(classes), "the target") else classes[::-1].copy()
