"""The record that `summary` returns, and how it prints."""

import html
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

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
            "; ".join(f"{name} {value:.6g}" for name, value in named.items() if value is not None),
        ]
        if test := self.likelihood_ratio:
            lines.append(
                f"likelihood-ratio test: χ²({test.df}) = {test.statistic:.6g}, p {_p(test.p, '= ')}"
            )
        return [line for line in lines if line]

    def _shown(self) -> pd.DataFrame:
        """The table as text, narrow enough for a terminal."""
        shown = self.table.drop(columns="note").map("{:.4g}".format, na_action="ignore")
        shown["p"] = self.table["p"].map(_p, na_action="ignore")
        shown = shown.fillna("").rename(
            columns={"odds_ratio_low": "or_low", "odds_ratio_high": "or_high"}
        )
        if self.table["note"].any():
            shown["note"] = self.table["note"]
        return shown.rename(index=printable)

    def __repr__(self) -> str:
        heading, notes = (
            "\n".join(map(printable, lines)) for lines in (self._heading(), self.notes)
        )
        return "\n\n".join(filter(None, [heading, self._shown().to_string(), notes]))

    def _repr_html_(self) -> str:
        heading, notes = (
            "<br>".join(map(html.escape, lines)) for lines in (self._heading(), self.notes)
        )
        # Notebooks would otherwise typeset a name that holds two dollar signs as mathematics.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<p>{heading}</p>{self._shown().to_html()}<p>{notes}</p></div>"
        )


def _p(value: float, prefix: str = "") -> str:
    return "< 1e-300" if value < 1e-300 else f"{prefix}{value:.3g}"
