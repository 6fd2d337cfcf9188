"""The record that `train` returns."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from jaxlr.data.factors import items
from jaxlr.data.labels import given_classes
from jaxlr.data.schema import Schema
from jaxlr.data.weights import WeightKind
from jaxlr.errors import listing, printable
from jaxlr.fitting.display import Cells, as_html, as_text, tabulate
from jaxlr.model.namespace import tree_map
from jaxlr.model.objective import Reduction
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
    weight_kind: WeightKind | None = None  # None with no weights, or in a file that does not say.
    has_trials: bool = False  # Then `soft_labels` is true too.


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

    @property
    def se(self) -> np.ndarray | None:
        """The standard error of each `loss` over the folds. One validation set gives none."""
        folds = self.fold_loss.shape[1]
        return self.fold_loss.std(1, ddof=1) / np.sqrt(folds) if folds > 1 else None

    @property
    def one_se(self) -> float | None:
        """The strongest penalty whose loss is within one standard error of the best one's."""
        if (se := self.se) is None:
            return None
        best = self.loss.argmin()
        return float(self.grid[self.loss <= self.loss[best] + se[best]].max())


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
    gap: float | None = None  # A proved bound on (loss − optimum) ÷ loss, where there is one.
    deviations: np.ndarray | None = None  # Of the numeric columns, roughly, to rank terms by.

    def __post_init__(self) -> None:
        tree_map(_make_read_only, (self.params, self.classes, self.history, self.cv))

    @classmethod
    def from_params(
        cls, params: Params, *, classes: Any = None, features: Iterable[str] | None = None
    ) -> Self:
        """A fit with the status "given", to predict, score, plot and save what a loop trained.

        `classes` are 0, 1, … unless given. With `features`, a table's columns are matched by name.

        >>> Fit.from_params(Params([2.0], -1.0), classes=["no", "yes"], features=["dose"]).features
        ('dose',)
        """
        params = _given_params(params)
        n_terms, n_classes = len(params.coef), params.intercept.size + (params.coef.ndim == 1)
        classes = given_classes(range(n_classes) if classes is None else classes)
        names = tuple((f"x{j}" for j in range(n_terms)) if features is None else map(str, features))
        if len(classes) != n_classes:
            raise ValueError(f"classes is [{listing(classes)}], but params has {n_classes} classes")
        if not len(names) == len(set(names)) == n_terms:
            raise ValueError(f"features is [{listing(names)}], but needs {n_terms} different names")
        settings = Settings(
            l2=0.0,
            l1=0.0,
            firth=False,
            reduction="mean",
            intercept=True,
            standardize=False,
            penalty_factor=None,
            class_weight=None,
            soft_labels=False,
            weighted=False,
            has_offset=False,
        )
        schema, counts = Schema(names, features is not None, {}), Counts(0, 0, 0, 0.0)
        return cls(
            params, classes, "given", np.nan, 0, History(np.empty(0)), schema, settings, counts
        )

    @property
    def converged(self) -> bool:
        """Whether `params` is the optimum, within the tolerance."""
        return self.status == "converged"

    @property
    def features(self) -> tuple[str, ...]:
        """A name for each row of `coef`: "age" for a number, "race[black]" for a level."""
        return self.schema.terms

    @property
    def inputs(self) -> tuple[str, ...]:
        """The columns that the model reads from a table."""
        return self.schema.inputs.names

    @property
    def formula(self) -> str | None:
        """The formula as it was written, if there was one."""
        return None if self.schema.formula is None else self.schema.formula.text

    @property
    def response(self) -> str | None:
        """What stands left of the formula's ~: a column's name, or an expression."""
        return None if self.schema.formula is None else self.schema.formula.response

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
        return (schema.intercept_name, *names), np.concatenate([intercept[None], coef[order]])

    def comparison(self) -> str:
        """What the values of `contrasts` are compared with, in words.

        For softmax, one class's value minus another's compares those two.
        """
        if self.params.coef.ndim == 1:
            return "log-odds of {1!r} against {0!r}".format(*items(self.classes))
        values = self.contrasts()[1]
        centred = (abs(values.sum(1)) <= 1e-6 * abs(values).sum(1)).all()
        base = "the mean of all classes" if centred else "a base that all share"
        return f"log-odds of each class against {base}"

    def __repr__(self) -> str:
        cells, notes = self._table(most_rows=12, most_columns=6)
        return "\n".join(map(printable, [*self._heading(), *as_text(cells), *notes]))

    def _repr_html_(self) -> str:
        cells, notes = self._table(most_rows=60, most_columns=12)
        return as_html(self._heading(), cells, notes=notes)

    def _heading(self) -> list[str]:
        settings, counts = self.settings, self.counts
        model = "sigmoid" if self.params.coef.ndim == 1 else "softmax"
        penalties = [f"{k} = {v:g}" for k, v in (("l2", settings.l2), ("l1", settings.l1)) if v]
        terms = ["Firth's penalty"] if settings.firth else penalties or ["no penalty"]
        terms += ["standardised"] * settings.standardize
        rows = [f"{counts.rows:,}"]
        rows += [f"{counts.dropped:,} dropped for missing values"] * bool(counts.dropped)
        rows += [f"{counts.imputed:,} values imputed"] * bool(counts.imputed)
        proof = "" if self.gap is None else f"; proved within {self.gap:.1e} of the optimum"
        training = [
            f"Fit: {model} regression, {self.status} after {self.steps:,} steps",
            f"loss: {self.loss:.8g} ({', '.join([settings.reduction, *terms])}){proof}",
            f"rows: {'; '.join(rows)}",
        ]
        return [
            *([f"Fit: {model} regression, as given"] if self.status == "given" else training),
            *([f"formula: {self.formula}"] if self.formula else []),
            f"classes: {listing(self.classes)}",
            f"coefficients: {self.comparison()}",
        ]

    def _table(self, most_rows: int, most_columns: int) -> tuple[Cells, list[str]]:
        """The first contrasts, and the lines that go below them."""
        names, values = self.contrasts()
        heads = items(self.classes[1:] if values.ndim == 1 else self.classes[:most_columns])
        shown = (values[:, None] if values.ndim == 1 else values)[:most_rows, :most_columns]
        cut = ["... (all of them: fit.contrasts())"] * (shown.size < values.size)
        table = tabulate(names[:most_rows], heads, shown, ".5g")
        return table, [*cut, *(f"note: {note}" for note in self.notes)]


def _make_read_only(value: Any) -> None:
    if isinstance(value, np.ndarray):
        value.flags.writeable = False


def _given_params(params: Any) -> Params:
    """Checked NumPy copies. Two-class softmax becomes the sigmoid model that it equals."""
    if not isinstance(params, tuple | list) or len(params) != 2:
        raise TypeError(f"params must be Params(coef, intercept), not {type(params).__name__}")
    dtype: Any = np.float64 if np.asarray(params[0]).itemsize > 4 else np.float32
    coef, intercept = (np.array(values, dtype) for values in params)
    if coef.ndim not in (1, 2) or intercept.shape != coef.shape[1:] or intercept.shape == (1,):
        raise ValueError(
            f"coef and intercept have the shapes {coef.shape} and {intercept.shape}, but must have "
            "(d,) and () for two classes, or (d, K) and (K,) for K classes"
        )
    if not (np.isfinite(coef).all() and np.isfinite(intercept).all()):
        raise ValueError("params holds NaN or inf")
    if intercept.shape == (2,):
        return Params(coef[:, 1] - coef[:, 0], np.array(intercept[1] - intercept[0]))
    return Params(coef, intercept)
