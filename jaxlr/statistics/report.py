"""The record that `summary` returns, and how it prints."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from jaxlr.data.encoding import Unseen
from jaxlr.data.weights import READ_AS, WeightKind
from jaxlr.errors import printable
from jaxlr.fitting.display import as_html
from jaxlr.fitting.methods import fitting_scope
from jaxlr.statistics.coefficients import coefficient_table, combination
from jaxlr.statistics.diagnostics import inflation_factors, row_diagnostics
from jaxlr.statistics.effects import marginal_effects, predictions
from jaxlr.statistics.estimate import Estimate
from jaxlr.statistics.hypotheses import ChiSquare, term_tests


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """Inference about a fit. A statistic that is not valid for it is None, or NaN in a table.

    A table with such rows has a column `note` that says why. The summary refers to the training
    rows, and works out tests, effects and diagnostics only when they are asked for.

    >>> import jaxlr
    >>> table = pd.DataFrame({"dose": [1, 2, 3, 4], "dead": [2, 7, 13, 17]})
    >>> fit = jaxlr.train(table, formula="dead ~ dose", trials=20)
    >>> report = jaxlr.summary(fit, table, trials=20)
    >>> round(report.deviance, 3), report.df_residual
    (0.162, 2)
    >>> report.terms.chi2.round(2).to_dict()
    {'dose': 28.98}
    >>> print(round(report.contrast({"dose": 2}).odds_ratio, 2))
    13.14
    >>> report.predict({"dose": 2.5}).round(3)
       probability  ci_low  ci_high
    0        0.481   0.352    0.613
    >>> report.margins().effect.round(3).to_dict()
    {'dose': 0.216}
    >>> report.diagnostics().leverage.round(2).tolist()
    [0.56, 0.43, 0.42, 0.58]
    """

    table: pd.DataFrame
    covariance: pd.DataFrame
    title: str
    errors: str  # How the standard errors were found.
    level: float
    n_obs: float
    intervals: str  # "wald" or "profile".
    estimate: Estimate  # For the methods below; not public.
    log_likelihood: float | None = None
    null_log_likelihood: float | None = None
    aic: float | None = None
    bic: float | None = None
    pseudo_r2: float | None = None  # McFadden's.
    likelihood_ratio: ChiSquare | None = None  # Against the intercept and offset alone.
    deviance: float | None = None
    df_residual: float | None = None
    notes: tuple[str, ...] = ()
    weight_kind: WeightKind | None = None  # How the sample weights were read, if there are any.

    @cached_property
    def terms(self) -> pd.DataFrame:
        """`chi2`, `df` and `p` for each term, such as "race" or "age:smoke".

        These are type II tests: a term is added to all the terms that do not contain it. They are
        likelihood-ratio tests, or Wald's where the errors are not classical.
        """
        with fitting_scope():
            return term_tests(self.estimate.with_rows())

    @cached_property
    def vif(self) -> pd.Series:
        """Each term's generalised variance inflation factor: inf if dependent, NaN if separated."""
        with fitting_scope():
            return inflation_factors(self.estimate.with_rows())

    def contrast(self, weights: Mapping[Any, float]) -> pd.Series | pd.DataFrame:
        """A linear combination of terms, such as `{"age": 10}` for the odds ratio of ten years.

        Args:
            weights: A number for each of some rows of `table`. For softmax, the keys are
                (class, term), or else terms, for that combination in each class.

        Returns:
            A row like those of `table`; or one for each class.
        """
        profiled = self.intervals == "profile"
        with fitting_scope():
            estimate = self.estimate.with_rows() if profiled else self.estimate
            rows = coefficient_table(
                estimate, *combination(estimate, weights), self.level, profiled
            )
        return rows.iloc[0] if len(rows) == 1 else rows

    def predict(self, X: Any, *, offset: Any = None, unseen: Unseen = "error") -> pd.DataFrame:
        """Predicted probabilities with intervals, which are Wald's for the log-odds.

        Args:
            X, offset, unseen: As for `predict_proba`.

        Returns:
            `probability`, `ci_low` and `ci_high` of the second class, on the index of X. For
            softmax, they are by (class, row).
        """
        with fitting_scope():
            return predictions(self.estimate, X, offset, unseen, self.level)

    def margins(self) -> pd.DataFrame:
        """Average marginal effects on the probability, through all terms that read a column.

        A number's effect is the slope. A 0/1 column goes from 0 to 1, and a categorical one from
        its reference to each other level. The mean is over the training rows, with their weights.

        Returns:
            `effect`, `se`, `z`, `p`, `ci_low` and `ci_high` by input column, such as "lwt" or
            "race[black]". For softmax, they are by (class, column).
        """
        with fitting_scope():
            return marginal_effects(self.estimate.with_rows(), self.level)

    def diagnostics(self) -> pd.DataFrame:
        """How badly each training row is fitted, and how much the fit leans on it.

        Returns:
            `pearson` and `deviance` residuals, `leverage` and `cook` (Cook's distance), on the
            index of the rows that were trained on. Softmax residuals have no sign.
        """
        with fitting_scope():
            return row_diagnostics(self.estimate.with_rows())

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds no training rows."""
        estimate = self.estimate._replace(dataset=None, problem=None, objective=None)
        return vars(self) | {"estimate": estimate}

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
            self.estimate.fit.formula,
            f"{self.n_obs:,.10g} observations; {self.errors}; {100 * self.level:g}% intervals",
            f"weights read as {READ_AS[self.weight_kind]}" if self.weight_kind else "",
            "; ".join(f"{name} {value:.6g}" for name, value in named.items() if value is not None),
        ]
        if self.deviance is not None and self.estimate.fit.settings.soft_labels:
            lines.append(f"deviance {self.deviance:.6g} on {self.df_residual:,} degrees of freedom")
        if test := self.likelihood_ratio:
            lines.append(
                f"likelihood-ratio test: χ²({test.df}) = {test.chi2:.6g}, p {_p(test.p, '= ')}"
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
        return as_html(self._heading(), self._cells(), notes=self.notes)


def _p(value: float, prefix: str = "") -> str:
    return "< 1e-300" if value < 1e-300 else f"{prefix}{value:.3g}"
