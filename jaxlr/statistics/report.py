"""The record that `summary` returns, and how it prints."""

import html
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from jaxlr.data.weights import READ_AS, WeightKind
from jaxlr.errors import printable


class LikelihoodRatio(NamedTuple):
    """The test of all coefficients at once, against the intercept and offset alone."""

    statistic: float
    df: int
    p: float


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """Inference about a fit. A statistic that is not valid for it is None, or NaN in the table."""

    table: pd.DataFrame
    covariance: pd.DataFrame
    title: str
    errors: str  # How the standard errors were found.
    level: float
    n_obs: float
    log_likelihood: float | None = None
    null_log_likelihood: float | None = None
    aic: float | None = None
    bic: float | None = None
    pseudo_r2: float | None = None  # McFadden's.
    likelihood_ratio: LikelihoodRatio | None = None
    notes: tuple[str, ...] = ()
    weight_kind: WeightKind | None = None  # How the sample weights were read, if there are any.

    def _heading(self) -> list[str]:
        named = {
            "log-likelihood": self.log_likelihood,
            "null": self.null_log_likelihood,
            "AIC": self.aic,
            "BIC": self.bic,
            "pseudo-R²": self.pseudo_r2,
        }
        lines = [
            self.title,
            f"{self.n_obs:,.10g} observations; {self.errors}; {100 * self.level:g}% intervals",
            f"weights read as {READ_AS[self.weight_kind]}" if self.weight_kind else "",
            "; ".join(f"{name} {value:.6g}" for name, value in named.items() if value is not None),
        ]
        if test := self.likelihood_ratio:
            lines.append(
                f"likelihood-ratio test: χ²({test.df}) = {test.statistic:.6g}, p {_p(test.p, '= ')}"
            )
        return [line for line in lines if line]

    def _cells(self) -> list[list[str]]:
        """The table as rows of text under a header, with names short enough for a terminal."""
        index, names = self.table.index, [str(n).replace("odds_ratio_", "or_") for n in self.table]
        rows = [[*map(str, index.names), *names]]
        for key, (*numbers, note) in zip(index, self.table.to_numpy(), strict=True):
            texts = [f"{value:.4g}" for value in numbers]
            texts[names.index("p")] = _p(numbers[names.index("p")])
            labels = map(printable, key if index.nlevels > 1 else [key])
            rows.append([*labels, *([""] * len(texts) if note else texts), note])
        return rows if any(row[-1] for row in rows[1:]) else [row[:-1] for row in rows]

    def __repr__(self) -> str:
        rows, n_labels = self._cells(), self.table.index.nlevels
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        line = " ".join(f"{{:{'<' if i < n_labels else '>'}{w}}}" for i, w in enumerate(widths))
        parts = [map(printable, self._heading()), (line.format(*row) for row in rows), self.notes]
        return "\n\n".join(filter(None, map("\n".join, parts)))

    def _repr_html_(self) -> str:
        heading, notes = (
            "<br>".join(map(html.escape, lines)) for lines in (self._heading(), self.notes)
        )
        header, *rows = self._cells()
        table = pd.DataFrame(rows, columns=header).to_html(index=False)
        # Notebooks would otherwise typeset a name that holds two dollar signs as mathematics.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<p>{heading}</p>{table}<p>{notes}</p></div>"
        )


def _p(value: float, prefix: str = "") -> str:
    return "< 1e-300" if value < 1e-300 else f"{prefix}{value:.3g}"
