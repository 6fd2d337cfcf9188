"""Settles what each column is: numbers, truths or levels, or too doubtful to guess."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from jaxlr.data.files.cells import is_marker, is_number, truth
from jaxlr.data.files.conversion import Rule
from jaxlr.data.files.options import Options
from jaxlr.data.files.profiles import Profile
from jaxlr.data.screening import mostly_unique
from jaxlr.errors import Problem, listing

_DIGITS = re.compile(r"\d(?:[\d.,'\s]*\d)?")
_QUANTITY = re.compile(r"[(~$€£¥ ]*#\s?[^#\s]{0,8}")  # With # for the number: "$#", "# kg", "#%".


class Verdicts(NamedTuple):
    """A rule for each column that can be read, a problem for each other, and what was assumed."""

    rules: dict[str, Rule]
    problems: list[Problem]
    notes: list[str]


def judge(
    profiles: Mapping[str, Profile], categorical: Collection[str], seen: set[str], options: Options
) -> Verdicts:
    """`seen` holds markers that the parser has already found among numbers.

    A marker among words, such as "NA", is a real level unless the file's numbers use it too.
    """
    numeric = {n for n, p in profiles.items() if _is_numeric(p, n in categorical, options)}
    used = seen.union(*(profiles[name].words for name in numeric if name not in categorical))
    verdicts = Verdicts({}, [], [])
    for name, profile in profiles.items():
        entries = _entries(profile, options)
        if name in numeric:
            verdict: Rule | Problem = Rule("number")
        elif name in categorical:
            verdict = _levels(name, profile, entries, used, options)
        elif entries and not profile.numbers and all(truth(word) is not None for word in entries):
            verdict = Rule("truth")
        else:
            doubt = _doubt_numbers(name, profile, entries, options)
            verdict = doubt or _levels(name, profile, entries, used, options)
        if isinstance(verdict, Problem):
            verdicts.problems.append(verdict)
        else:
            verdicts.rules[name] = verdict
            verdicts.notes.extend(_marker_notes(name, profile, verdict, options))
    return verdicts


def _entries(profile: Profile, options: Options) -> dict[str, int]:
    words = profile.words.items()
    return {w: count for w, count in words if not is_marker(w) or w in options.keep_levels}


def _is_numeric(profile: Profile, categorical: bool, options: Options) -> bool:
    if categorical and (profile.spelled or _entries(profile, options)):
        return False
    return all(map(is_marker, profile.words)) if profile.numbers else not profile.words


def _doubt_numbers(
    name: str, profile: Profile, entries: dict[str, int], options: Options
) -> Problem | None:
    """Keeps a column of numbers from turning into categories."""
    if not entries:
        return None
    first, cells = next(iter(entries)), sum(entries.values())
    otherwise = f"categorical={[name]!r} if its values are categories"
    or_drop = f"pass drop={[name]!r}, or {otherwise}"
    if all(map(is_number, entries)) and options.decimal is None:
        fault = f"column {name!r} holds {profile.where(first)}, where the decimal mark is unclear"
        remedy = f"pass decimal=',' or decimal='.' to name it, or {otherwise}"
        return Problem("decimal", name, fault, remedy)
    if profile.numbers >= cells * (1 if len(entries) <= 3 else 4):
        fault = f"column {name!r} holds numbers, but also {profile.where(first)}"
        if len(entries) > 3:
            fault += f" and {len(entries) - 1:,} other texts"
            return Problem("text", name, fault, f"correct them, or {or_drop}")
        remedy = (
            f"correct it, or pass missing_values={list(entries)!r} if that means missing, "
            f"skip_lines=[{profile.lines[first]}] if the row is not data, or {otherwise}"
        )
        return Problem("word", name, fault, remedy)
    shape, count = Counter(_DIGITS.sub("#", w.lstrip("+-−")) for w in entries).most_common(1)[0]
    if count >= max(3, 0.8 * len(entries)) and _QUANTITY.fullmatch(shape):
        fault = f"column {name!r} holds numbers with a unit or sign, as {profile.where(first)}"
        return Problem("units", name, fault, f"keep the bare numbers, or {or_drop}")
    return None


def _levels(
    name: str, profile: Profile, entries: dict[str, int], used: set[str], options: Options
) -> Rule | Problem:
    markers = (profile.words.keys() - entries.keys()) & used
    if mostly_unique(len(entries), sum(entries.values())):
        return Rule("level", dict.fromkeys(markers))
    for marker in sorted(markers):
        common = profile.words[marker] > 0.1 * (profile.words.total() + profile.numbers) + 2
        if entries and (common or all(len(w) == len(marker) and w.isupper() for w in entries)):
            fault = f"column {name!r} holds {profile.where(marker)}, which may be a real level"
            remedy = f"pass keep_levels={[marker]!r} if it is, or else missing_values={[marker]!r}"
            return Problem("marker", name, fault, remedy)
    respelled = {} if options.case == "keep" else _respellings(entries)
    if respelled and options.case == "error":
        rare, usual = next(iter(respelled.items()))
        fault = (
            f"column {name!r} holds {usual!r} and also {profile.where(rare)}, "
            "which differ only in case or spelling"
        )
        remedy = "pass case='merge' if they mean the same, or else case='keep'"
        return Problem("case", name, fault, remedy)
    return Rule("level", {**respelled, **dict.fromkeys(markers)})


def _respellings(entries: dict[str, int]) -> dict[str, str]:
    """From each rarer spelling of a level to the commonest."""
    groups = defaultdict(list)
    for word in entries:
        groups[unicodedata.normalize("NFKC", word).casefold().rstrip(".")].append(word)
    usual = {w: max(group, key=entries.__getitem__) for group in groups.values() for w in group}
    return {word: spelling for word, spelling in usual.items() if word != spelling}


def _marker_notes(name: str, profile: Profile, rule: Rule, options: Options) -> list[str]:
    markers = [w for w in profile.words if is_marker(w) and w not in options.keep_levels]
    kept = [word for word in markers if rule.kind == "level" and word not in rule.respelled]
    lost = [word for word in markers if word not in kept]
    as_level = f"is a level; pass missing_values={kept!r} if it means missing"
    column = f" and categorical={[name]!r}" * (rule.kind != "level")
    as_missing = f"means missing; pass keep_levels={lost!r}{column} if it is a real level"
    return [
        f"in column {name!r}, {listing(words)} {meaning}"
        for words, meaning in ((kept, as_level), (lost, as_missing))
        if words
    ]
