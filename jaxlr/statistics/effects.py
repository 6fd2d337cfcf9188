"""Predicted probabilities and average marginal effects, with errors by the delta method.

The derivatives in the coefficients are the row maths' own. A slope in an input column is a complex
step: the imaginary part of f(x + ih) is h·f′(x), with no difference to lose digits in.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from jaxlr.data.encoding import Unseen
from jaxlr.data.expressions import Categories
from jaxlr.data.features import Features
from jaxlr.data.formula import Formula
from jaxlr.fitting.prediction import encode_rows, read_rows
from jaxlr.model import sigmoid_rows, softmax_rows
from jaxlr.model.hessians import pack, unpack
from jaxlr.model.objective import Batch, batch_logits, link_of, sum_over_rows
from jaxlr.statistics.coefficients import by_class, noted_table, wald_columns, z_of
from jaxlr.statistics.estimate import Estimate, block_rows

_STEP = 1e-100


def _shown(classes: np.ndarray) -> range:
    """The classes that get a row: the second of two, or all of more."""
    return range(len(classes) == 2, len(classes))


def predictions(
    estimate: Estimate, X: Any, offset: Any, unseen: Unseen, level: float
) -> pd.DataFrame:
    """Each class's probability, with Wald's interval for its log-odds carried over to it."""
    fit, (scaling, schema), shown = estimate.fit, estimate.units, _shown(estimate.fit.classes)
    features = read_rows(fit, X, offset, unseen)
    rows, X, offset = encode_rows(fit, features, offset, unseen)
    X = X.entrywise(lambda x: np.asarray(x, float)).scaled(scaling._replace(fill=schema.medians))
    params, identity = (
        each._replace(coef=schema.with_averages(each.coef))
        for each in map(unpack, (estimate.point, np.eye(len(estimate.free))))
    )
    z = batch_logits(params, X, offset)
    Z, size = link_of(z).by_class(z), block_rows(len(estimate.root))
    log_odds, se = np.full((2, len(shown), features.n_rows), np.nan)
    note = np.full(se.shape, "missing", object)
    for block in (slice(start, start + size) for start in range(0, len(rows), size)):
        design = batch_logits(identity, X.rows(block)).T
        for row, k in enumerate(shown):
            rivals = np.where(np.arange(len(Z))[:, None] == k, -np.inf, Z[:, block])
            log_odds[row, rows[block]] = Z[k, block] - np.logaddexp.reduce(rivals)
            slopes = -softmax_rows.probabilities(rivals)
            slopes[k] = 1
            gradient = (slopes[1:].T[:, :, None] * design[:, None]).reshape(len(design), -1)
            se[row, rows[block]], note[row, rows[block]] = estimate.errors_of(gradient)
    reach = z_of(level) * se
    columns = {"probability": log_odds, "ci_low": log_odds - reach, "ci_high": log_odds + reach}
    columns = {name: sigmoid_rows.probabilities(values.ravel()) for name, values in columns.items()}
    index = features.index if features.named else pd.RangeIndex(features.n_rows)
    return noted_table(columns, note.ravel(), by_class(fit.classes[shown], index))


def marginal_effects(estimate: Estimate, level: float) -> pd.DataFrame:
    """The mean change in each probability for each input column, over the training rows."""
    formula, size = estimate.formula(), block_rows(len(estimate.root))
    inputs, used = formula.inputs, formula.reads(*(v for term in formula.terms for v in term))
    binary = set(inputs.numeric)
    for features, batch in estimate.blocks(size):
        columns, unused = formula.columns(features), batch.weight == 0
        binary = {n for n in binary if ((columns[n] == 0) | (columns[n] == 1) | unused).all()}
    names = [name for name in inputs.names if name in used]
    shown, width = _shown(estimate.fit.classes), 1 + len(estimate.root) + len(estimate.free)
    sums = sum(
        np.reshape(
            list(_changes(estimate, formula, names, binary, *block)), (-1, len(shown), width)
        )
        for block in estimate.blocks(size)
    )
    means = np.vstack(list(np.swapaxes(sums, 0, 1))) / estimate.problem.class_totals.sum()
    means, moves = np.hsplit(means, [1 + len(estimate.root)])
    se, note = estimate.errors_of(np.nan_to_num(means[:, 1:]))
    note[~means.any(1)] = "only in comparisons"
    if estimate.limit is not None:
        # A saturated probability has no gradient, so ask whether the logits' change is finite.
        for unit in np.eye(len(estimate.fit.classes) - 1):
            reason = estimate.errors_of(np.kron(unit, np.nan_to_num(moves)))[1]
            note[reason != ""] = reason[reason != ""]
    note[~np.isfinite(means).all(1)] = "not finite"

    positions = (j for name in names for j in inputs.positions[name][name in inputs.spans :])
    index = pd.Index([inputs.stored_terms[j] for j in positions], name="column")
    effect, se = (np.where(note == "", values, np.nan) for values in (means[:, 0], se))
    table = {"effect": effect, **wald_columns(effect, se, level)}
    return noted_table(table, note, by_class(estimate.fit.classes[shown], index))


def _changes(
    estimate: Estimate,
    formula: Formula,
    names: list[str],
    binary: set[str],
    features: Features,
    batch: Batch,
) -> Iterator[np.ndarray]:
    """For each effect, the change that it makes in the sums of `_risk_function`."""
    columns, n = formula.columns(features), features.n_rows
    z = batch_logits(unpack(estimate.point), batch.X, batch.offset)
    for name in names:
        total, column = _risk_function(estimate, formula, name, columns, batch, z), columns[name]
        if isinstance(column, Categories):
            levels = range(len(column.levels.values))
            sums = [total(column._replace(codes=np.full(n, level))) for level in levels]
            yield from (each - sums[0] for each in sums[1:])
        elif name in binary:
            yield total(np.ones(n)) - total(np.zeros(n))
        else:
            yield total(column + 1j * _STEP) / _STEP


def _risk_function(
    estimate: Estimate,
    formula: Formula,
    name: str,
    columns: dict[str, Any],
    batch: Batch,
    z: np.ndarray,
) -> Callable[[Any], np.ndarray]:
    """A function of new values for one input column, which gives a row of sums for each class.

    The row holds Σ weight × probability, its gradient in θ, and Σ weight × the change in [X, 1].
    Only the terms that read the column are worked out again.
    """
    point, link, (scaling, schema) = estimate.point, link_of(z), estimate.units
    positions = formula.readers.get(name, [])
    products, span = [formula.products[j] for j in positions], schema.spans.get(name)
    before = np.reshape(list(formula.multiply(products, columns)), (-1, len(batch.y)))
    units = [1.0] if z.ndim == 1 else np.eye(len(z))[:, :, None]

    def total(values: Any) -> np.ndarray:
        changed, part = columns | {name: values}, np.imag if _is_step(values) else np.real
        after = np.reshape(list(formula.multiply(products, changed)), before.shape)
        moves = np.where(batch.weight > 0, after - before, 0) * scaling.scale[positions, None]
        logits = z + point[..., positions] @ moves
        moved = np.zeros(len(estimate.free))
        moved[positions] = part(moves) @ batch.weight
        if span:
            moved[span.start + values.codes[0]] = batch.weight.sum()
            effects = point[..., span]
            logits += effects[..., values.codes[:1]]
            logits -= effects.take(columns[name].codes, -1, mode="clip")
        if name in formula.reads(*formula.offsets):
            logits = logits + formula.offset(changed) - formula.offset(columns)
        rows = []
        for P, unit in zip(np.atleast_2d(link.probabilities(logits)), units, strict=True):
            slopes = batch.weight * link.curvature_times(logits, unit)
            gradient = pack(sum_over_rows(batch.X, np.ascontiguousarray(part(slopes))))
            gradient[..., positions] += part(slopes @ moves.T)
            if span:
                gradient[..., span] = 0
                gradient[..., span.start + values.codes[0]] = gradient[..., -1]
            in_theta = gradient.ravel()[-len(estimate.root) :]
            rows.append([(part(P) * batch.weight).sum(), *in_theta, *moved])
        return np.array(rows)

    return total


def _is_step(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind == "c"
