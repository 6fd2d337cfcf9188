"""Settles what each column is: numbers, truths or levels, or too doubtful to guess."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from jaxlr.errors import Fault, Remedy, listing
from jaxlr.readers.cells import infinity, is_failed_formula, is_marker, is_number, truth
from jaxlr.readers.column_statistics import ColumnStatistics
from jaxlr.readers.conversion import DECIMAL_MARKS, Rule, failed_formula
from jaxlr.readers.matching import folded
from jaxlr.readers.options import ReadOptions
from jaxlr.readers.screening import mostly_unique

_DIGITS = re.compile(r"\d(?:[\d.,'\s]*\d)?")
_QUANTITY = re.compile(r"[(~$€£¥ ]*#\s?[^#\s]{0,8}")  # With # for the number: "$#", "# kg", "#%".


class ColumnTypes(NamedTuple):
    """A rule for each column that can be read, a problem for each other, and what was assumed."""

    rules: dict[str, Rule]
    problems: list[Fault]
    notes: list[Fault]


def infer_types(
    statistics: Mapping[str, ColumnStatistics],
    categorical: Collection[str],
    seen: set[str],
    options: ReadOptions,
) -> ColumnTypes:
    """`seen` holds markers that the first rows show among numbers, in any column.

    A marker among words, such as "NA", is a real level unless the file's numbers use it too.
    """
    numeric = {n for n, p in statistics.items() if _is_numeric(p, n in categorical, options)}
    used = seen.union(*(statistics[name].words for name in numeric if name not in categorical))
    types = ColumnTypes({}, [], [])
    for name, stats in statistics.items():
        entries = _entries(stats, options)
        if failed := [word for word in entries if word[0] in "#E" and is_failed_formula(word)]:
            decision: Rule | Fault = failed_formula(name, stats.where(failed[0]), failed)
        elif name in numeric:
            decision = Rule("integer" if stats.integral else "number")
        elif name in categorical:
            decision = _levels(name, stats, entries, used, options)
        elif entries and not stats.numbers and all(truth(word) is not None for word in entries):
            decision = Rule("truth")
        else:
            doubt = _doubt_numbers(name, stats, entries, options)
            decision = doubt or _levels(name, stats, entries, used, options)
        if isinstance(decision, Fault):
            types.problems.append(decision)
        else:
            types.rules[name] = decision
            types.notes.extend(_marker_notes(name, stats, decision, options))
    return types


def _entries(stats: ColumnStatistics, options: ReadOptions) -> dict[str, int]:
    words = stats.words.items()
    return {w: count for w, count in words if not is_marker(w) or w in options.keep_levels}


def _is_numeric(stats: ColumnStatistics, categorical: bool, options: ReadOptions) -> bool:
    if categorical and (stats.spelled or _entries(stats, options)):
        return False
    if not stats.numbers:
        return not stats.words
    return all(is_marker(word) or infinity(word) for word in stats.words)


def _doubt_numbers(
    name: str, stats: ColumnStatistics, entries: dict[str, int], options: ReadOptions
) -> Fault | None:
    """Keeps a column of numbers from turning into categories."""
    if not entries:
        return None
    first, cells = next(iter(entries)), sum(entries.values())
    drop, otherwise = (
        Remedy("drop", [name]),
        Remedy("categorical", [name], "if they are categories"),
    )
    if all(map(is_number, entries)) and options.decimal is None:
        fault = f"column {name!r} holds {stats.where(first)}, where the decimal mark is unclear"
        return Fault("decimal", name, fault, "", (*DECIMAL_MARKS, otherwise))
    if stats.numbers >= cells * (1 if len(entries) <= 3 else 4):
        fault = f"column {name!r} holds numbers, but also {stats.where(first)}"
        if len(entries) > 3:
            fault += f" and {len(entries) - 1:,} other texts"
            return Fault("text", name, fault, "correct them", (drop, otherwise))
        missing = Remedy("missing_values", list(entries), "if that means missing")
        skip = Remedy("skip_lines", [stats.lines[first]], "if the row is not data")
        return Fault("word", name, fault, "correct it", (missing, skip, otherwise))
    shape, count = Counter(_DIGITS.sub("#", w.lstrip("+-−")) for w in entries).most_common(1)[0]
    if count >= max(3, 0.8 * len(entries)) and _QUANTITY.fullmatch(shape):
        fault = f"column {name!r} holds numbers with a unit or sign, as {stats.where(first)}"
        return Fault("units", name, fault, "keep the bare numbers", (drop, otherwise))
    return None


def _levels(
    name: str,
    stats: ColumnStatistics,
    entries: dict[str, int],
    used: set[str],
    options: ReadOptions,
) -> Rule | Fault:
    markers = (stats.words.keys() - entries.keys()) & used
    if mostly_unique(len(entries), sum(entries.values())):
        return Rule("level", dict.fromkeys(markers))
    for marker in sorted(markers):
        common = stats.words[marker] > 0.1 * (stats.words.total() + stats.numbers) + 2
        if entries and (common or all(len(w) == len(marker) and w.isupper() for w in entries)):
            fault = f"column {name!r} holds {stats.where(marker)}, which may be a real level"
            keep = Remedy("keep_levels", [marker], "if it is")
            return Fault("marker", name, fault, "", (keep, Remedy("missing_values", [marker])))
    respelled = {} if options.case == "keep" else _respellings(entries)
    if respelled and options.case == "error":
        rare, usual = next(iter(respelled.items()))
        fault = (
            f"column {name!r} holds {usual!r} and also {stats.where(rare)}, "
            "which differ only in case or spelling"
        )
        remedies = Remedy("case", "merge", "if they mean the same"), Remedy("case", "keep")
        return Fault("case", name, fault, "", remedies)
    return Rule("level", {**respelled, **dict.fromkeys(markers)})


def _respellings(entries: dict[str, int]) -> dict[str, str]:
    """From each rarer spelling of a level to the commonest."""
    groups = defaultdict(list)
    for word in entries:
        groups[folded(word)].append(word)
    usual = {w: max(group, key=entries.__getitem__) for group in groups.values() for w in group}
    return {word: spelling for word, spelling in usual.items() if word != spelling}


def _marker_notes(
    name: str, stats: ColumnStatistics, rule: Rule, options: ReadOptions
) -> list[Fault]:
    markers = [w for w in stats.words if is_marker(w) and w not in options.keep_levels]
    is_level = rule.kind == "level"
    kept = [word for word in markers if is_level and word not in rule.respelled]
    lost = [word for word in markers if word not in kept]
    as_missing = Remedy("missing_values", kept, "if it means missing")
    as_level = Remedy("keep_levels", lost, "if it is a real level")
    meanings = (kept, "is a level", (as_missing,)), (lost, "means missing", (as_level,) * is_level)
    return [
        Fault("marker", name, f"in column {name!r}, {listing(words)} {meaning}", "", remedies)
        for words, meaning, remedies in meanings
        if words
    ]
