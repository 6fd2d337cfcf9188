"""A file's labelled rows, checked and ready to train on."""

from argparse import Namespace
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxlr.cli.files import reading_options
from jaxlr.cli.messages import worded
from jaxlr.cli.row_names import row_naming
from jaxlr.data.chunks import Given, read_chunk
from jaxlr.data.examples import IRIS
from jaxlr.data.expressions import ColumnName, columns_in, pieces
from jaxlr.data.factors import UNKNOWN, in_order, items, match
from jaxlr.data.features import Features, require_size
from jaxlr.data.formula_syntax import read_formula
from jaxlr.data.labels import as_classes, infer_classes
from jaxlr.data.schema import Missing
from jaxlr.data.statistics import TableStatistics, require_usable, statistics_of
from jaxlr.errors import DataError, Fault, listing, place
from jaxlr.readers.cells import is_code, truth
from jaxlr.readers.formats import open_file
from jaxlr.readers.libsvm import LABEL, SparseTable
from jaxlr.readers.options import Habits, ReadOptions
from jaxlr.readers.raw import Raw
from jaxlr.readers.reading import chunk_rows, survey
from jaxlr.readers.records import column_names, find_names
from jaxlr.readers.screening import dropping

Parts = Callable[[], Iterable[Given]]


class Roles(NamedTuple):
    """The columns that are not features."""

    target: str
    weights: str | None = None
    offset: str | None = None
    trials: str | None = None
    clusters: str | None = None

    def split(self, frame: pd.DataFrame) -> Given:
        """The features, the labels, and the numbers that go with them."""
        numbers = {"weight": self.weights, "offset": self.offset, "number of trials": self.trials}
        weight, offset, trials = (
            None if name is None else row_numbers(frame[name], role)
            for role, name in numbers.items()
        )
        if self.trials:
            row_numbers(frame[self.target].dropna(), "number of successes")
        X = frame.drop(columns=[name for name in self if name])
        return Given(X, frame[self.target], weight, offset, trials)

    def require_distinct(self, features: Iterable[str]) -> None:
        """Refuses a column with two roles."""
        roles = [*zip(self._fields, self, strict=True), *(("features", name) for name in features)]
        first: dict[str, str] = {}
        for role, name in roles:
            if name and first.setdefault(name, role) != role:
                words = "a feature" if role == "features" else f"the {role}"
                raise ValueError(f"column {name!r} cannot be both the {first[name]} and {words}")


class Labelled(NamedTuple):
    """`parts()` starts a pass over the rows: one part, or with --stream many."""

    parts: Parts
    roles: Roles
    classes: np.ndarray
    stats: TableStatistics
    left_out: dict[str, str]  # The reason for each column that was left out unasked.
    notes: list[str]
    habits: Habits = Habits()
    first_index: int | None = None  # That of the first column, in a LIBSVM file.
    clusters: pd.Series | None = None


def read_labelled(args: Namespace, stream: bool = False) -> Labelled:
    """Reads the file as the options say. Every fault in it is raised at once."""
    options = reading_options(args)
    raw = open_file(args.file or IRIS, options, whole=not stream)
    if isinstance(raw, SparseTable):
        return _sparse(raw, args)
    response, named = _formula_names(formula := getattr(args, "formula", None))
    options = _spelled_as(named, raw, options)
    names = column_names(raw, options)
    roles, references = _roles(args, response, names), _references(args.reference, names)
    features, dropped = find_names([*args.features, *named], names), find_names(args.drop, names)
    roles.require_distinct(features)
    if both := [name for name in dropped if name in (*roles, *features)]:
        raise ValueError(f"--drop and another option both name {listing(both)}; keep one")
    free = [name for name in names if name not in (*roles, *dropped)]
    used = _formula_inputs(formula, free) if formula else features or free
    columns = [*used, *filter(None, roles)] if formula or features else None
    options = options._replace(columns=columns, drop=dropped)
    options = _with_categories(options, args, roles, references, raw)
    table = survey(raw, options, chunk_rows(raw) if stream else None)
    if any(fault.column in roles or fault.kind == "units row" for fault in table.problems):
        raise DataError(table.problems)
    chosen = {*features, *find_names(options.categorical, names)}
    left_out = _row_names(
        next(table.chunks()), roles, chosen, names[0] if not raw.names[0] else None
    )
    try:
        parts = kept_unless_streamed(lambda: map(roles.split, table.chunks(left_out)), stream)
    except DataError as error:  # A stray row shows in other columns too, which name it better.
        raise DataError([*table.problems, *error.problems]) from error
    stats, classes = _checked(parts, args.missing, table.problems, roles.target)
    if not (stats.layout.names or formula):
        raise ValueError(f"the table has no column but {roles.target!r}; is --separator needed?")
    levels = _levels(stats, references, find_names(options.categorical, names))
    subtracted = [name for name in named if name not in used]  # As in "y ~ . - id".
    ordered = kept_unless_streamed(
        lambda: (_completed(p, levels, subtracted) for p in parts()), stream
    )
    classes = _positive_last(classes, args.positive)
    clusters = _cluster_ids(next(table.chunks())[roles.clusters]) if roles.clusters else None
    unused = pd.Index(free).difference(used, sort=False).tolist()
    notes = [*_left_out_notes(left_out, unused, args), *raw.notes]
    notes += [worded(note, args) for note in table.notes]
    return Labelled(ordered, roles, classes, stats, left_out, notes, raw.habits, clusters=clusters)


def _left_out_notes(left_out: dict[str, str], unused: list[str], args: Namespace) -> Iterator[str]:
    chooser = "--formula" if getattr(args, "formula", None) else "--features"
    for name, why in left_out.items():
        yield f"left out {name!r}, which {why}; {chooser} can keep it"
    if args.drop:
        yield f"left out {listing(args.drop, len(args.drop))}, as --drop asks"
    if unused:
        yield f"left out {listing(unused, 20)}, which {chooser} does not use"


def sparse_roles(args: Namespace) -> Roles:
    """A LIBSVM file has its own labels, and no other column that an option could name."""
    flags = "formula features drop categorical reference names missing_values keep_levels case"
    if given := [
        name for name in (*Roles._fields[1:], *flags.split()) if getattr(args, name, None)
    ]:
        raise ValueError(f"--{given[0].replace('_', '-')} does not apply to a LIBSVM file")
    return Roles(find_names([getattr(args, "target", None) or LABEL], [LABEL])[0])


def _sparse(table: SparseTable, args: Namespace) -> Labelled:
    roles, first = sparse_roles(args), table.first_index
    require_size(table.X.shape[1] - first, 2)
    if args.command == "check":
        raise ValueError("jaxlr check needs dense columns, which a LIBSVM file does not have")
    names = tuple(f"x{index}" for index in range(first, table.X.shape[1]))
    given = Given(Features(names, table.X[:, first:], {}), table.y)
    stats = _statistics([given], args.missing)
    require_usable(stats)
    classes = infer_classes(stats.labels.weights, stats.n_rows, False, "the label")
    classes = _positive_last(classes, args.positive)
    return Labelled([given].copy, roles, classes, stats, {}, [], first_index=first)


def kept_unless_streamed(
    parts: Callable[[], Iterable[Any]], stream: bool
) -> Callable[[], Iterable[Any]]:
    """`parts` itself for a stream; otherwise a function that replays one cached pass."""
    return parts if stream else list(parts()).copy


def _formula_names(formula: str | None) -> tuple[str | None, list[str]]:
    """A formula's response, and the columns that its right side names."""
    if formula is None:
        return None, []
    found = list(pieces(formula))
    signs = [piece if tree is None else None for piece, tree in found]
    if "~" not in signs[:2] or (signs[0] != "~" and not isinstance(found[0][1], ColumnName)):
        raise ValueError("--formula takes a column, a ~ and the terms, as in 'y ~ a + b'")
    response = None if signs[0] == "~" else found.pop(0)[1].name
    return response, [name for _, tree in found for name in columns_in(tree)]


def _spelled_as(named: list[str], raw: Raw, options: ReadOptions) -> ReadOptions:
    """A formula matches names exactly, so a column that differs only in case takes its spelling."""
    names = column_names(raw, options)
    spellings = dict(zip(find_names(named, names), named, strict=True))
    renamed = [spellings.get(name, name) for name in names]
    return options if renamed == names else options._replace(names=renamed)


def _formula_inputs(formula: str, names: list[str]) -> list[str]:
    """The columns that its terms read. The others are neither read nor checked."""
    header = pd.DataFrame(columns=list(dict.fromkeys(names)))
    return list(read_formula(formula, header, has_labels=True, intercept=True).inputs.names)


def _roles(args: Namespace, response: str | None, names: list[str]) -> Roles:
    given = {role: getattr(args, role, None) for role in Roles._fields}
    given["target"] = args.target or response or (None if args.file else "species")
    if given["target"] is None:
        raise ValueError(f"name the column to predict with --target: one of {listing(names, 30)}")
    roles = Roles(**{role: find_names([name], names)[0] for role, name in given.items() if name})
    if response and find_names([response], names) != [roles.target]:
        raise ValueError(f"--target is {args.target!r}, but --formula has {response!r}; keep one")
    return roles


def _references(settings: list[str], names: list[str]) -> dict[str, str]:
    if bad := [setting for setting in settings if "=" not in setting]:
        raise ValueError(f"--reference takes COLUMN=LEVEL, but was given {listing(bad)}")
    pairs = (setting.split("=", 1) for setting in settings)
    return {find_names([column], names)[0]: level for column, level in pairs}


def _with_categories(
    options: ReadOptions, args: Namespace, roles: Roles, references: dict[str, str], raw: Raw
) -> ReadOptions:
    """Labels such as 007 and TRUE are categories, so that they keep their spelling."""
    labels = raw.samples[column_names(raw, options).index(roles.target)] if raw.samples else ()
    spelled = any(is_code(label) or truth(label) is not None for label in labels)
    codes = [roles.target if spelled and not roles.trials else None, roles.clusters]
    return options._replace(categorical=[*args.categorical, *references, *filter(None, codes)])


def _row_names(
    frame: pd.DataFrame, roles: Roles, chosen: set[str], unnamed: str | None
) -> dict[str, str]:
    """The columns that only number or name the rows, with the reason. An only feature stays."""
    free = {str(name): column for name, column in frame.items() if name not in {*roles, *chosen}}
    n_features = sum(name not in roles for name in frame)
    found = {name: row_naming(column, name == unnamed) for name, column in free.items()}
    left_out = {name: how for name, how in found.items() if how}
    return left_out if len(left_out) < n_features else {}


def row_numbers(column: pd.Series, role: str) -> np.ndarray:
    """A column of weights, trials or offsets. Only an offset may be below 0."""
    values = pd.to_numeric(column.astype(object), errors="coerce").to_numpy(float, na_value=np.nan)
    signed = role == "offset"
    if (bad := ~np.isfinite(values) | (values < (-np.inf if signed else 0))).any():
        where = place(row := int(bad.argmax()), column.index)
        fault = f"the {role} in {where} of column {column.name!r} is {column.iloc[row]}"
        advice = "it must be a number" + ", at least 0" * (not signed)
        raise DataError([Fault(role, None, fault, advice)])
    return values


def _cluster_ids(column: pd.Series) -> pd.Series:
    if column.hasnans:
        where = place(int(column.isna().argmax()), column.index)
        raise ValueError(f"the cluster in {where} of column {column.name!r} is missing; fill it in")
    return column


def _checked(
    parts: Parts, missing: Missing, earlier: list[Fault], target: str
) -> tuple[TableStatistics, np.ndarray]:
    """The statistics and the classes, unless reading, the features or the labels have a problem."""
    if all(part.y.isna().all() for part in parts()):
        raise ValueError(f"the target, column {target!r}, has no values")
    stats, empty = _statistics(parts(), missing), _empty_columns(parts())
    blank = (Fault("empty", n, f"column {n!r} has no values", "", (dropping(n),)) for n in empty)
    problems = [*earlier, *blank]
    labels, name = stats.labels, f"column {target!r}"
    try:
        if stats.n_rows or not problems:
            require_usable(stats)
    except DataError as error:
        problems += [problem for problem in error.problems if problem.column not in empty]
    try:
        if stats.has_trials:
            classes = np.arange(2)
        elif stats.n_rows:
            classes = infer_classes(labels.weights, stats.n_rows, labels.declared, name)
    except DataError as error:
        problems += error.problems
    if problems:
        raise DataError(problems)
    whole = [int(c) if isinstance(c, float) and c.is_integer() else c for c in items(classes)]
    return stats, as_classes(whole)


def _statistics(parts: Iterable[Given], missing: Missing) -> TableStatistics:
    counts = (statistics_of(read_chunk(part, missing, soft=False)) for part in parts)
    stats = next(counts)
    while not stats.problems and (later := next(counts, None)):
        stats = stats.merged(later)
    return stats


def _empty_columns(parts: Iterable[Given]) -> list[str]:
    """The columns with no value at all, which neither imputing nor dropping rows can mend."""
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
    stats: TableStatistics, references: dict[str, str], unordered: list[str]
) -> dict[str, list[Hashable]]:
    """The levels of the whole file, each column's reference first."""
    levels = {}
    for name, tally in stats.levels.items():
        values = [value for value in tally.rows if value is not None]
        levels[name] = values if tally.declared and name not in unordered else in_order(values)
    for name, level in references.items():
        if name not in levels:
            raise ValueError(f"--reference names {name!r}, which is not a feature")
        levels[name].insert(0, levels[name].pop(_position(level, levels[name], f"column {name!r}")))
    return levels


def _completed(part: Given, levels: dict[str, list[Hashable]], unread: list[str]) -> Given:
    """With the whole file's levels, and a stand-in for each column that is named but not read."""
    X = part.X.copy(deep=False)
    for name in unread:
        X[name] = 0
    for name, values in levels.items():
        X[name] = X[name].astype("category").cat.set_categories(values)
    return part._replace(X=X)


def _positive_last(classes: np.ndarray, positive: str | None) -> np.ndarray:
    if positive is None:
        return classes
    if len(classes) != 2:
        raise ValueError(f"--positive needs two classes, but the target has {listing(classes)}")
    return classes if _position(positive, items(classes), "the target") else classes[::-1].copy()
