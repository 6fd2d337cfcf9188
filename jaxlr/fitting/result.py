"""The record that `train` returns."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax
import numpy as np

from jaxlr.data.schema import Schema
from jaxlr.errors import listing, printable
from jaxlr.model.arguments import Reduction
from jaxlr.model.params import Params
from jaxlr.solver.outcome import History, Status


class Settings(NamedTuple):
    """The objective that was minimised, with any penalty as cross-validation chose it."""

    l2: float
    l1: float
    firth: bool
    reduction: Reduction
    intercept: bool
    standardize: bool
    penalty_factor: np.ndarray | None  # One a term.
    class_weight: np.ndarray | None  # One a class.
    soft_labels: bool
    weighted: bool
    has_offset: bool


class Counts(NamedTuple):
    """What training saw."""

    rows: int  # Rows trained on.
    dropped: int  # Rows left out for missing values.
    imputed: int  # Cells filled in.
    weight: float  # The sum of the rows' weights.


class CrossValidation(NamedTuple):
    """A penalty search: G candidates, the strongest first, each scored on F held-out sets."""

    penalty: Literal["l2", "l1"]
    grid: np.ndarray  # (G,)
    loss: np.ndarray  # (G,) log-loss over all held-out rows.
    fold_loss: np.ndarray  # (G, F)
    path: Params  # Fits on all training rows, stacked along a first axis of length G.
    best: float


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A trained model. It holds no training rows, and its arrays are read-only."""

    params: Params  # In the user's units, with one row of `coef` for each of `features`.
    classes: np.ndarray
    status: Status
    loss: float  # The objective at `params`.
    steps: int  # Updates made.
    history: History
    schema: Schema
    settings: Settings
    counts: Counts
    notes: tuple[str, ...] = ()  # The text of each warning that training gave.
    cv: CrossValidation | None = None

    def __post_init__(self) -> None:
        for leaf in jax.tree.leaves((self.params, self.classes, self.history, self.cv)):
            if isinstance(leaf, np.ndarray):
                leaf.flags.writeable = False

    @property
    def converged(self) -> bool:
        """Whether `params` is the optimum, within the tolerance."""
        return self.status == "converged"

    @property
    def features(self) -> tuple[str, ...]:
        """A name for each row of `coef`: "age" for a number, "race[black]" for a level."""
        return self.schema.terms

    def contrasts(self) -> tuple[tuple[str, ...], np.ndarray]:
        """Terms and values as reports show them: the intercept first, levels against their
        reference, which is left out. With two classes, exp(value) is an odds ratio."""
        schema = self.schema
        coef, intercept = np.array(schema.stored(self.params.coef)), np.array(self.params.intercept)
        shown = np.ones(len(coef), bool)
        for span in schema.references(self.settings.intercept):
            base = coef[span.start].copy()
            coef[span] -= base
            shown[span.start] = False
            if self.settings.intercept:
                intercept += base
            else:
                coef[schema.references(True)[0]] += base
        order = schema.order[shown[schema.order]]
        names = tuple(schema.stored_terms[position] for position in order)
        if not self.settings.intercept:
            return names, coef[order]
        return ("intercept", *names), np.concatenate([intercept[None], coef[order]])

    def __repr__(self) -> str:
        settings, counts = self.settings, self.counts
        model = "sigmoid" if self.params.coef.ndim == 1 else "softmax"
        penalties = [f"{k} = {v:g}" for k, v in (("l2", settings.l2), ("l1", settings.l1)) if v]
        terms = ["Firth's penalty"] if settings.firth else penalties or ["no penalty"]
        terms += ["standardised"] * settings.standardize
        rows = [f"{counts.rows:,}"]
        rows += [f"{counts.dropped:,} dropped for missing values"] * bool(counts.dropped)
        rows += [f"{counts.imputed:,} values imputed"] * bool(counts.imputed)
        lines = [
            f"Fit: {model} regression, {self.status} after {self.steps:,} steps",
            f"loss: {self.loss:.8g} ({', '.join([settings.reduction, *terms])})",
            f"rows: {'; '.join(rows)}",
            f"classes: {listing(self.classes)}",
            *self._table(),
            *(f"note: {note}" for note in self.notes),
        ]
        return "\n".join(map(printable, lines))

    def _table(self, most_rows: int = 12, most_columns: int = 6) -> list[str]:
        names, values = self.contrasts()
        heads = self.classes[1:] if values.ndim == 1 else self.classes[:most_columns]
        width = max(map(len, names[:most_rows]), default=0)
        lines = [" " * width + "".join(f" {str(head)[:11]:>11}" for head in heads)]
        for name, row in zip(names[:most_rows], values, strict=False):
            cells = "".join(f" {value:11.5g}" for value in np.atleast_1d(row)[:most_columns])
            lines.append(f"{name:{width}}{cells}")
        if len(names) > most_rows or len(self.classes) > most_columns:
            lines.append("... (all of them: fit.contrasts())")
        return lines
