"""From a formula's text to its terms. formulaic does the algebra of `+ - * : /` and powers."""

from functools import lru_cache
from typing import Any

import numpy as np

from jaxlr.data.expressions import Call, ColumnName, columns_in, formula_error, pieces
from jaxlr.data.formula import Formula, Term, as_table
from jaxlr.data.schema import Levels, Schema
from jaxlr.errors import listing

_REFERENCE = ("ref", "reference", "base", "contrasts", "levels")  # What C(...) may call it.


def read_formula(text: Any, X: Any, has_labels: bool, intercept: bool) -> Formula:
    """The formula for a table's columns, with nothing learned yet."""
    if not isinstance(text, str):
        raise TypeError(f"formula must be text, such as 'y ~ a + b', not {type(text).__name__}")
    frame, found = as_table(X), list(pieces(text))
    dtypes = dict(zip(map(str, frame.columns.tolist()), frame.dtypes.tolist(), strict=True))
    signs = [piece if tree is None else None for piece, tree in found]
    if signs.count("~") != 1 or signs.index("~") > 1 or signs[0] not in (None, "~"):
        raise formula_error(
            f"the formula {text!r} must be one response, a ~, and the terms",
            "write it as in 'y ~ a + b'",
        )
    left, right = found[: signs.index("~")], found[signs.index("~") + 1 :]
    response, response_columns = None, tuple[str, ...]()
    for piece, tree in left:
        response, response_columns = _name(piece, tree), tuple(dict.fromkeys(columns_in(tree)))
    if has_labels and response_columns and set(response_columns) <= set(dtypes):
        raise formula_error(f"the formula takes y from {response!r}", "leave y out")
    needed = [name for _, tree in (right if has_labels else found) for name in columns_in(tree)]
    if absent := [name for name in dict.fromkeys(needed) if name not in dtypes]:
        raise formula_error(
            f"the formula names {listing(absent)}, but the columns are {listing(dtypes, 30)}",
            "correct it, and put a name with spaces or signs in `backticks`",
        )

    others = [name for name in dtypes if name not in response_columns]
    operands, has_constant = _terms(right, others)
    terms, offsets, firsts, reads = list[Term](), list[str](), dict[str, Levels](), list[str]()
    for term in operands:
        variables = []
        for piece, tree in term:
            if not columns_in(tree):
                raise formula_error(f"the term {piece!r} reads no column")
            reads += columns_in(tree)
            function = getattr(tree, "function", None)
            if function == "offset":
                if len(term) > 1:
                    raise formula_error(f"{piece} has no coefficient, so it cannot interact")
                offsets.append(piece.partition("(")[2][:-1].strip())
                continue
            if function == "C":
                tree, first = _categorical(piece, tree, dtypes, operands)
                earlier = firsts[tree.name].values if tree.name in firsts else ()
                if first and earlier and first != earlier:
                    raise formula_error(
                        f"the formula gives {tree.name!r} two reference levels", "keep one"
                    )
                firsts[tree.name] = Levels(first or earlier, np.empty(0))
            variables.append(_name(piece, tree))
        if variables and set(variables) not in map(set, terms):
            terms.append(tuple(dict.fromkeys(variables)))
    if response in reads:
        raise formula_error(f"the response {response!r} is among the terms", "remove it from them")
    for name, levels in list(firsts.items()):
        if dtypes[name].name == "category":  # Its own order follows any reference.
            firsts[name] = levels._replace(values=(*levels.values, *dtypes[name].categories))
            if not levels.values:
                del firsts[name]
    intercept = intercept and has_constant
    if not (terms or intercept):
        raise formula_error(f"the formula {text!r} has no terms and no intercept")
    inputs = Schema(tuple(dict.fromkeys(reads)), True, firsts)
    return Formula(
        text, response, response_columns, tuple(terms), tuple(offsets), intercept, inputs
    )


def _name(piece: str, tree: Any) -> str:
    return tree.name if isinstance(tree, ColumnName) else piece


def _terms(right: list[tuple[str, Any]], others: list[str]) -> tuple[list[list[Any]], bool]:
    """Each term's operands, the simplest terms first, and whether 1 is among the terms.

    formulaic sees only the signs, and a stand-in for each operand.
    """
    spellings: dict[Any, tuple[str, str]] = {}

    def masked(piece: str, tree: Any) -> str:
        if tree is not None:
            return f" {spellings.setdefault(tree, (f'v{len(spellings)}', piece))[0]} "
        if piece == "." and others:
            return f"({'+'.join(masked(name, ColumnName(name)) for name in others)})"
        return "1" if piece == "." else piece

    algebra = "".join(masked(*each) for each in right)
    if (terms := _expanded(algebra)) is None:
        written = " ".join(piece for piece, _ in right)
        reason = "it has a sign or a bracket out of place"
        raise formula_error(f"cannot read the terms {written!r}: {reason}")
    operands = {stand_in: (piece, tree) for tree, (stand_in, piece) in spellings.items()}
    if numbers := [name for t in terms if t != ["1"] for name in t if name not in operands]:
        raise formula_error(f"the formula multiplies by {numbers[0]}", "put arithmetic in I(...)")
    return [[operands[name] for name in term] for term in terms if term != ["1"]], ["1"] in terms


@lru_cache(maxsize=64)
def _expanded(algebra: str) -> list[list[str]] | None:
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    try:
        found = DefaultFormulaParser().get_terms(algebra)
    except FormulaicError, RecursionError:
        return None
    return sorted(([factor.expr for factor in term.factors] for term in found.root), key=len)


def _categorical(
    piece: str, call: Call, dtypes: dict[str, Any], terms: list[list[Any]]
) -> tuple[ColumnName, tuple[Any, ...]]:
    """The column of C(...), and the levels that it puts first."""
    column, *options = *call.arguments, *(value for _, value in call.keywords)
    is_known = all(keyword in _REFERENCE for keyword, _ in call.keywords)
    if not (isinstance(column, ColumnName) and len(options) <= 1 and is_known):
        raise formula_error(
            f"cannot read {piece!r}",
            'C takes a column and a reference level, as in C(race, "white")',
        )
    if dtypes[column.name].kind in "biuf" and any(column == tree for t in terms for _, tree in t):
        raise formula_error(
            f"the formula has {column.name!r} both as a number and in C(...)",
            f"write C({column.name}) throughout, or I({column.name}) where the number is meant",
        )
    return column, options[0] if options and isinstance(options[0], tuple) else tuple(options)
