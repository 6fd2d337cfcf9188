"""The operands of a formula, such as `log(lwt)`, as trees of allowed functions, and their values.

Nothing here compiles or runs a user's text. `parse` builds a tree from the tables below or refuses.
"""

import ast
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from jaxlr.data.bases import LEARNERS, Basis
from jaxlr.data.factors import UNKNOWN, match
from jaxlr.data.schema import Levels
from jaxlr.errors import DataError, listing, refusal


class ColumnName(NamedTuple):
    """A leaf that stands for a column. Other leaves are numbers, text and tuples of them."""

    name: str


class Call(NamedTuple):
    """A function or an operator, with its arguments."""

    function: str
    arguments: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...] = ()


class Categories(NamedTuple):
    """A categorical column, as positions among its levels. One past them means their average."""

    codes: np.ndarray
    levels: Levels

    def lookup(self, by_level: np.ndarray) -> np.ndarray:
        """Each row's value, given that of each level."""
        return np.append(by_level, by_level @ self.levels.shares).take(self.codes)

    def indicator(self, level: int) -> np.ndarray:
        """1 in the rows that have a level."""
        return self.lookup(1.0 * (np.arange(len(self.levels.values)) == level))


def _power(x: Any, exponent: Any) -> Any:
    if not np.iscomplexobj(x):
        return np.power(x, exponent)
    has_no_slope = (x.real == 0) & (x.imag != 0) & (np.real(exponent) < 1)
    return np.where(has_no_slope, complex(np.nan, np.nan), x**exponent)


# All of these carry a derivative in the imaginary part of a complex argument.
_PLAIN: dict[str, Callable[..., Any]] = {
    "I": np.positive,
    "log": np.log,
    "log1p": np.log1p,
    "exp": np.exp,
    "sqrt": lambda x: _power(x, 0.5),
    "abs": lambda x: x * np.sign(np.real(x)),
}
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mult": np.multiply,
    "Div": np.divide,
    "Pow": _power,
    "UAdd": np.positive,
    "USub": np.negative,
}
_COMPARISONS = {
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
}
_FUNCTIONS = (*_PLAIN, *LEARNERS, "C", "offset")
_CONTRASTS = ("contr.treatment", "Treatment")
_TRUTHS = {"True": True, "TRUE": True, "False": False, "FALSE": False}
_TOKEN = re.compile(
    r"""(?P<text>"[^"]*"|'[^']*')|`(?P<quoted>[^`]+)`|(?P<number>(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)"""
    r"|%in%|(?P<name>(?:[^\W\d]|\.[^\W\d])(?:[\w.]|[^\x00-\x7f\s])*)(?P<after>\s*(\(|=(?!=)))?|\S"
)


def formula_error(text: str, advice: str = "") -> DataError:
    """A fault in a formula, or in what it makes of a table."""
    return refusal("formula", text, advice)


def pieces(formula: str) -> Iterator[tuple[str, Any]]:
    """A formula's operands with their trees, and the signs and numbers between them with None."""
    start, depth = 0, 0
    for token in _TOKEN.finditer(formula):
        opens = token["text"] is None and token[0].endswith("(")
        if depth:
            depth += opens - (token[0] == ")")
        elif token["name"] or token["quoted"]:
            start, depth = token.start(), int(opens)
        elif token["number"] or token[0] in (*"~+-*/:^().", "%in%"):
            yield token[0], None
            continue
        else:
            advice = "put arithmetic in I(...), and odd column names in `backticks`"
            raise formula_error(f"the formula has {token[0]!r} between its terms", advice)
        if not depth:
            yield (text := formula[start : token.end()]), parse(text)
    if depth:
        raise formula_error(f"the formula does not close {formula[start:]!r}")


@lru_cache(maxsize=1024)
def parse(text: str) -> Any:
    """The tree of one operand.

    >>> parse("log(`birth weight`)")
    Call(function='log', arguments=(ColumnName(name='birth weight'),), keywords=())
    """
    leaves: dict[str, Any] = {}

    def masked(token: re.Match[str]) -> str:
        """Names and text stay out of Python's parser, which has keywords and escapes."""
        if token["after"] or not (token["text"] or token["quoted"] or token["name"]):
            return "**" if token[0] == "^" else token[0].replace("#", "?")
        leaf = token[0][1:-1] if token["text"] else ColumnName(token["quoted"] or token["name"])
        leaves[key := f"_{len(leaves)}"] = _TRUTHS.get(token[0], leaf)
        return f" {key} "

    try:
        return _tree(ast.parse(f"({_TOKEN.sub(masked, text)})", mode="eval").body, leaves)
    except (SyntaxError, ValueError, RecursionError, MemoryError, OverflowError) as error:
        allowed = f"column names, numbers, arithmetic, comparisons and {', '.join(_FUNCTIONS)}"
        advice = f"a formula may hold only {allowed}"
        if text.startswith("cbind"):
            advice = "put the successes alone left of the ~, and give the numbers of trials too"
        raise formula_error(f"{text!r} is not allowed in a formula", advice) from error


def _tree(node: ast.expr, leaves: Mapping[str, Any]) -> Any:
    def trees(*nodes: ast.expr) -> tuple[Any, ...]:
        return tuple(_tree(node, leaves) for node in nodes)

    match node:
        case ast.Name(key) if key in leaves:
            return leaves[key]
        case ast.Constant(int() | float() as number) if np.isfinite(float(number)):
            return number
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float())):
            return -_tree(node.operand, leaves)
        case ast.UnaryOp(sign, operand) if type(sign).__name__ in _ARITHMETIC:
            return Call(type(sign).__name__, trees(operand))
        case ast.BinOp(left, binary, right) if type(binary).__name__ in _ARITHMETIC:
            return Call(type(binary).__name__, trees(left, right))
        case ast.Compare(left, [relation], [right]) if type(relation).__name__ in _COMPARISONS:
            return Call(type(relation).__name__, trees(left, right))
        case ast.List(items) | ast.Tuple(items) | ast.Call(ast.Name("c"), items, []):
            if not any(isinstance(item, tuple) for item in trees(*items)):
                return trees(*items)
        case ast.Call(function, [only], []) | ast.Call(function, [], [ast.keyword(value=only)]) if (
            ast.unparse(function) in _CONTRASTS
        ):
            return _tree(only, leaves)  # The reference level.
        case ast.Call(ast.Name(name), [_, *options], keywords) if name in _FUNCTIONS:
            call = Call(
                name,
                trees(*node.args),
                tuple((k.arg or "", _tree(k.value, leaves)) for k in keywords),
            )
            values = [*call.arguments[1:], *(value for _, value in call.keywords)]
            takes_options = name == "C" or name in LEARNERS or not (options or keywords)
            if takes_options and not any(isinstance(value, ColumnName | Call) for value in values):
                return call
    raise ValueError(type(node).__name__)


def walk(tree: Any) -> Iterator[Any]:
    """The tree and all its parts."""
    yield tree
    for argument in tree.arguments if isinstance(tree, Call) else ():
        yield from walk(argument)


def columns_in(tree: Any) -> list[str]:
    """The names of the columns that a tree reads."""
    return [part.name for part in walk(tree) if isinstance(part, ColumnName)]


def evaluate_tree(
    tree: Any, columns: Mapping[str, Any], basis_for: Callable[[Call, np.ndarray], Basis]
) -> Any:
    """A column of numbers, `Categories`, or a list of columns. `basis_for` gives what a call such
    as `bs(...)` has learned, or learns it from the values."""
    if not isinstance(tree, Call):
        return columns[tree.name] if isinstance(tree, ColumnName) else tree
    if tree.function in ("C", "offset"):
        raise ValueError(f"{tree.function}(...) cannot stand inside another function")
    first = evaluate_tree(tree.arguments[0], columns, basis_for)
    if tree.function in LEARNERS:
        values = basis_for(tree, x := as_number(first))(x)
        return values[0] if tree.function in ("center", "scale") else values
    values = [first, *(evaluate_tree(part, columns, basis_for) for part in tree.arguments[1:])]
    if tree.function in _COMPARISONS:
        return _compared(tree.function, *values)
    return (_PLAIN | _ARITHMETIC)[tree.function](*map(as_number, values))


def _compared(relation: str, left: Any, right: Any) -> Any:
    """1 where the relation holds, 0 where it does not, and NaN where a side is."""
    if isinstance(right, Categories) and isinstance(left, str):
        left, right = right, left
    if isinstance(left, Categories) and isinstance(right, str) and relation in ("Eq", "NotEq"):
        if (level := match([right], left.levels.values)[0]) == UNKNOWN:
            raise ValueError(f"{right!r} is none of the levels {listing(left.levels.values)}")
        return left.indicator(level) if relation == "Eq" else 1 - left.indicator(level)
    left, right = np.real(as_number(left)), np.real(as_number(right))
    return np.where(np.isnan(left) | np.isnan(right), np.nan, _COMPARISONS[relation](left, right))


def as_number(value: Any) -> Any:
    """One number or one column of them. Levels that are numbers count as those."""
    if isinstance(value, Categories):
        if not all(isinstance(level, int | float) for level in value.levels.values):
            raise ValueError(f"it needs numbers, but has the levels {listing(value.levels.values)}")
        return value.lookup(np.array(value.levels.values, float))
    if isinstance(value, str | tuple | list):
        raise ValueError("it needs one number a row, but has text, a list or several columns")
    return np.float64(value) if isinstance(value, int | float) else value
