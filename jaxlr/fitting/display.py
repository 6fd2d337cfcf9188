"""Tables for a terminal and for a notebook. Users' names stay text in both."""

import html
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from jaxlr.errors import printable

Cells = list[list[str]]  # Rows of text under a header. The first column names the rows.

_WIDTH = 100


def tabulate(rows: Iterable[Any], columns: Iterable[Any], values: Any, form: str) -> Cells:
    """A matrix in the format `form`, with a name for each row and column. NaN shows as "-"."""
    body = (
        [printable(name), *("-" if math.isnan(x) else format(x, form) for x in numbers)]
        for name, numbers in zip(rows, values, strict=True)
    )
    return [["", *map(printable, columns)], *body]


def as_text(cells: Cells) -> Iterator[str]:
    """Aligned lines, in several blocks if the columns are too wide for one."""
    names, *columns = zip(*cells, strict=True)
    indent = max(map(len, names))
    lines = margin = [f"  {name:{indent}}" for name in names]
    for column in columns:
        width = max(map(len, column)) + 2
        if lines is not margin and len(lines[0]) + width > _WIDTH:
            yield from [*lines, ""]
            lines = margin
        lines = [line + cell.rjust(width) for line, cell in zip(lines, column, strict=True)]
    yield from lines


def as_html(heading: Sequence[str], *tables: Cells, notes: Sequence[str] = ()) -> str:
    """Tables between a heading and notes."""

    def tagged(tag: str, texts: Sequence[str]) -> str:
        return "".join(f"<{tag}>{html.escape(printable(text))}</{tag}>" for text in texts)

    def table(header: list[str], *rows: list[str]) -> str:
        body = "".join(f"<tr>{tagged('th', row[:1])}{tagged('td', row[1:])}</tr>" for row in rows)
        return f"<table><thead><tr>{tagged('th', header)}</tr></thead><tbody>{body}</tbody></table>"

    parts = tagged("div", heading), *(table(*cells) for cells in tables), tagged("div", notes)
    # Notebooks would otherwise typeset a name that holds two dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
