"""Labels of any type, and the classes and class weights that follow from them."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from jaxlr import limits
from jaxlr.data.arrays import as_numbers, is_pandas, per_row, refuse_tracer
from jaxlr.data.factors import MISSING, UNKNOWN, Factor, factorize, in_order, items, match
from jaxlr.data.frames import as_pandas, common_index, foreign, require_same_order
from jaxlr.errors import DataError, Fault, Remedy, listing, place, refusal
from jaxlr.readers.matching import respellings
from jaxlr.readers.screening import mostly_unique


def label_name(y: Any) -> str:
    """How messages call the labels."""
    name = y.name if is_pandas(y, "Series") else getattr(foreign(y), "name", None) or None
    return "y" if name is None else f"y ({name!r})"


def read_labels(y: Any, n_rows: int) -> Factor:
    """Hard labels, from anything with one value a row."""
    refuse_tracer("y", y)
    y = as_pandas(y)
    if is_pandas(y, "DataFrame") and y.shape[1] == 1:
        y = y.iloc[:, 0]
    if not (is_pandas(y, "Series") or is_pandas(y, "Categorical")):
        y = _label_array(y)
    if y.shape != (n_rows,):
        hint = "; for rows of probabilities, pass soft_labels=True" if y.ndim == 2 else ""
        raise ValueError(f"y has shape {y.shape}, but X has {n_rows} rows{hint}")
    labels = factorize(y)
    if labels.values.dtype.kind == "f" and np.isinf(labels.values).any():
        row = int(np.isinf(labels.values)[labels.codes].argmax())
        raise ValueError(f"{label_name(y)} is infinite (inf) in {place(row)}")
    return labels


def _label_array(y: Any) -> np.ndarray:
    if isinstance(y, np.ma.MaskedArray):
        y = np.where(np.ma.getmaskarray(y), np.array(None), y.data)
    array = np.asarray(y)
    if array.dtype.kind == "U" and not isinstance(y, np.ndarray):
        array = np.array(y, object)  # NumPy would spell a NaN among the words as "nan".
    return array[:, 0] if array.shape[1:] == (1,) else array


def read_groups(
    name: str, ids: Any, n_rows: int, kept: np.ndarray | None, index: Any = None
) -> np.ndarray:
    """Folds or clusters as 0, 1, ..., for the `kept` ones of the rows that the user gave, which
    have the pandas `index`."""
    require_same_order(name, ids, index)
    ids = as_pandas(ids)
    n_given = n_rows if kept is None else len(kept)
    if np.shape(ids) not in ((n_given,), (n_given, 1)):
        raise ValueError(
            f"{name} has shape {np.shape(ids)}, but needs one id for each of {n_given} rows"
        )
    codes = read_labels(ids, n_given).codes
    present, groups = np.unique(codes if kept is None else codes[kept], return_inverse=True)
    if len(present) < 2 or MISSING in present:
        raise ValueError(f"{name} must hold at least two different ids, and no missing ones")
    return groups


def read_soft_labels(y: Any, n_rows: int) -> np.ndarray:
    """One probability a class, (n, K). A single column is the second class's probability."""
    given = as_numbers("y", as_pandas(y))
    columns = given.shape[1:2] if given.shape[1:2] != (1,) else ()
    Y = per_row("y", given, (n_rows, *columns), lowest=0)
    sums = Y.sum(1) if columns else np.maximum(Y, 1)
    if (bad := abs(sums - 1) > (1e-5 if columns else 0)).any():
        row = int(bad.argmax())
        rule = "each row must sum to 1" if columns else "they must lie in [0, 1]"
        raise ValueError(f"y is {Y[row]} in row {row}, but these are soft labels, so {rule}")
    return Y / sums[:, None] if columns else np.stack([1 - Y, Y], axis=1)


def read_successes(y: Any, trials: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Soft labels (n, 2) and trials. Where either count is missing, the labels are NaN."""
    counts = {}
    for name, values in (("y", y), ("trials", trials)):
        given = as_numbers(name, as_pandas(values))
        given = np.full(n_rows, given) if name == "trials" and given.ndim == 0 else given
        per_row(name, np.where(np.isnan(given), 0, given), (n_rows,), lowest=0)
        counts[name] = given.astype(np.float64).reshape(n_rows)
    index, (successes, totals) = common_index(y=y, trials=trials), counts.values()
    for name, values in counts.items():
        if (bad := abs(values - np.rint(values)) > 1e-9 * np.maximum(values, 1)).any():
            text = f"{name} is {values[bad][0]:g} in {place(int(bad.argmax()), index)}"
            advice = "for shares, leave trials out and use soft labels with weights"
            raise refusal("trials", f"{text}, but successes and trials are whole numbers", advice)
    successes, totals = np.rint(successes), np.rint(totals)
    if (bad := successes > totals).any():
        text = f"{successes[bad][0]:g} successes in {totals[bad][0]:g} trials"
        advice = "trials are the successes and the failures together"
        raise refusal("trials", f"y has {text} in {place(int(bad.argmax()), index)}", advice)
    share = successes / np.maximum(totals, 1)
    return np.stack([1 - share, share], axis=1), np.nan_to_num(totals)


def lacks_label(labels: Factor | np.ndarray) -> np.ndarray:
    """Which rows have no label, of hard or soft ones."""
    return labels.codes == MISSING if isinstance(labels, Factor) else np.isnan(labels[:, 0])


def as_classes(values: list[Any]) -> np.ndarray:
    """An array of the labels' own types, with no number turned into text."""
    plain = len({type(value) for value in values}) == 1 and np.isscalar(values[0])
    return np.array(values) if plain else np.fromiter(values, object)


def given_classes(classes: Any) -> np.ndarray:
    """Checks the `classes` option."""
    values = items(classes) if isinstance(classes, np.ndarray) else list(classes)
    if len(values) < 2 or len(set(values)) < len(values):
        raise ValueError(f"classes is [{listing(values)}], but needs two or more, with no repeats")
    return _within_limit(as_classes(values), "classes")


def infer_classes(
    totals: Mapping[Hashable, float], n_rows: int, declared: bool, name: str
) -> np.ndarray:
    """The labels that carry weight: in a Categorical's own order, or else sorted."""
    values = [value for value, total in totals.items() if value is not None and total > 0]
    remedy = "logistic regression predicts classes, so choose another target or group its values"
    listed = Remedy("classes", values, by_hand="list them in classes=")
    if not declared:
        fractions = [v for v in values if isinstance(v, float) and not v.is_integer()]
        if fractions:
            fault = f"{name} looks continuous, with values such as {listing(fractions, 3)}"
            soft = Remedy("soft_labels", True, "if they are probabilities")
            raise DataError([Fault("target", None, fault, remedy, (soft, listed))])
        if mostly_unique(len(values), n_rows):
            fault = f"{name} looks continuous, with {len(values):,} values in {n_rows:,} rows"
            raise DataError([Fault("target", None, fault, remedy, (listed,))])
        values = in_order(values)
    if len(values) < 2:
        fault = f"{name} has only one class, {listing(values)}, among the rows that carry weight"
        raise DataError([Fault("one class", None, fault, "training needs at least two")])
    return _within_limit(as_classes(values), name)


def _within_limit(classes: np.ndarray, name: str) -> np.ndarray:
    if len(classes) > limits.MAX_CLASSES:
        fault = f"{name} has {len(classes):,} classes, and the limit is {limits.MAX_CLASSES:,}"
        raise DataError([Fault("classes", None, fault, "is it continuous, or an identifier?")])
    return classes


def class_indices(
    labels: Factor, classes: np.ndarray, weight: np.ndarray | None = None, index: Any = None
) -> np.ndarray:
    """Each row's position in `classes`. A row of weight 0 may have any label."""
    indices = labels.recoded(match(items(labels.values), items(classes)))
    if indices.min(initial=0) >= 0:
        return indices
    unknown = (indices < 0) if weight is None else (indices < 0) & (weight > 0)
    if unknown.any():
        found = [labels.values[c] if c >= 0 else None for c in np.unique(labels.codes[unknown])]
        first = place(int(unknown.argmax()), index)
        fault = (
            f"y has the labels {listing(found)}, the first in {first}, "
            f"but the classes are {listing(classes)}"
        )
        raise DataError(
            [Fault("labels", None, fault, "spell them alike", merging("y", found, classes))]
        )
    return np.maximum(indices, 0)


def merging(series: str, unknown: Any, known: Any) -> tuple[Remedy, ...]:
    """The remedy for values that differ from known ones only as "yes." does from "yes", if any."""
    pairs = {str(a): str(b) for a, b in respellings(unknown, known).items()}
    by_hand = f"use {series}.astype(object).replace({pairs!r})"
    return (Remedy("case", "merge", "if they mean the same", by_hand),) if pairs else ()


def class_factors(class_weight: Any, classes: np.ndarray, totals: np.ndarray) -> np.ndarray | None:
    """One multiplier a class. "balanced" gives every class the same total weight."""
    if class_weight is None:
        return None
    if isinstance(class_weight, str) and class_weight == "balanced":
        return totals.sum() / (totals > 0).sum() / np.where(totals > 0, totals, np.inf)
    if not isinstance(class_weight, Mapping):
        raise ValueError(
            f"class_weight is {class_weight!r}, but must be 'balanced' or map classes to weights"
        )
    factors = np.ones(len(classes))
    positions = match(list(class_weight), items(classes))
    for position, (label, factor) in zip(positions, class_weight.items(), strict=True):
        if position == UNKNOWN:
            raise ValueError(f"class_weight has {label!r}, but the classes are {listing(classes)}")
        if not 0 <= factor < np.inf:
            raise ValueError(f"class_weight[{label!r}] is {factor}, but must be finite and >= 0")
        factors[position] = factor
    if (factors * totals > 0).sum() < min(2, (totals > 0).sum()):
        raise ValueError("class_weight leaves fewer than two classes with any weight")
    return factors
