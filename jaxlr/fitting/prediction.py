"""Predictions from a `Fit`. They run in NumPy, so that no new number of rows compiles anything."""

from typing import Any

import numpy as np

from jaxlr.data.arrays import is_jax, is_sparse, per_row, surely_finite
from jaxlr.data.encoding import Encoder, Unseen, layout_of, level_codes
from jaxlr.data.features import Features, find_gaps, gap_problems, read_features
from jaxlr.data.formula import as_table
from jaxlr.data.frames import common_index
from jaxlr.errors import DataError, place
from jaxlr.fitting.result import Fit
from jaxlr.model.objective import batch_logits
from jaxlr.model.products import Dense, Matrix

_BLOCK_ROWS = 16_384  # Keeps temporaries in cache, and a float64 copy of narrower input small.


def predict(
    fit: Fit, X: Any, *, threshold: float = 0.5, offset: Any = None, unseen: Unseen = "error"
) -> np.ndarray:
    """The most probable class of each row, as one of the user's own labels.

    Args:
        fit, X, offset, unseen: As for `predict_proba`.
        threshold: With two classes, the least probability that gives `fit.classes[1]`.

    Returns:
        One label a row, or None for a row that `missing="drop"` leaves out.

    >>> from jaxlr import train
    >>> fit = train([[0], [0], [0], [0], [1], [1], [1], [1]], list("ynnnyyyn"))
    >>> predict(fit, [[0], [1]]).tolist(), predict(fit, [[0], [1]], threshold=0.8).tolist()
    (['n', 'y'], ['n', 'n'])
    """
    indices = choose_classes(predict_logits(fit, X, offset=offset, unseen=unseen), threshold)
    if indices.min(initial=0) >= 0:
        return fit.classes[indices]
    return np.where(indices < 0, np.array(None), fit.classes.astype(object)[indices])


def predict_proba(fit: Fit, X: Any, *, offset: Any = None, unseen: Unseen = "error") -> np.ndarray:
    """The probability of each class for each row.

    Args:
        fit: What `train` or `load` returned.
        X: Rows like those of training. A table's columns are matched by name; a dict is one row.
        offset: Added to the logits. A model that was trained with one needs it.
        unseen: For a level that training did not see: "error", or "average" for the mean effect.

    Returns:
        (n, K) probabilities in the order of `fit.classes`, also for two classes. A row that
        `missing="drop"` leaves out gets NaN.

    >>> from jaxlr import train
    >>> fit = train([[0], [0], [0], [0], [1], [1], [1], [1]], list("ynnnyyyn"))
    >>> predict_proba(fit, [[1]]).round(6)
    array([[0.25, 0.75]])
    """
    z = predict_logits(fit, X, offset=offset, unseen=unseen)
    return to_probabilities(z, fit.params.coef.dtype)


def _sigmoid(z: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-z))


def to_probabilities(z: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """(n, K) probabilities from logits."""
    P = np.empty((len(z), 2 if z.ndim == 1 else z.shape[1]), dtype)
    for start in range(0, len(z), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        if z.ndim == 1:
            P[rows, 0], P[rows, 1] = _sigmoid(-z[rows]), _sigmoid(z[rows])
        else:
            odds = np.ascontiguousarray(z[rows].T)  # NumPy reduces a short last axis slowly.
            odds = np.exp(odds - odds.max(0))
            P[rows] = (odds / odds.sum(0)).T
    return P


def choose_classes(z: np.ndarray, threshold: float = 0.5) -> np.ndarray:
    """Class indices from logits; −1 for a blank row."""
    if not 0 <= threshold <= 1:
        raise ValueError(f"threshold is {threshold}, but must lie between 0 and 1")
    if z.ndim == 1:
        return np.where(np.isnan(z), -1, _sigmoid(z) >= threshold)
    if threshold != 0.5:
        raise ValueError(f"a threshold needs two classes, but the model has {z.shape[1]}")
    return np.where(np.isnan(z[:, 0]), -1, z.argmax(1))


def predict_logits(fit: Fit, X: Any, *, offset: Any = None, unseen: Unseen = "error") -> np.ndarray:
    """float64 logits: (n,) for two classes and (n, K) for more. A blank row is NaN."""
    features, schema = read_rows(fit, X, offset, unseen), fit.schema
    coef = schema.with_averages(schema.stored(fit.params.coef).astype(np.float64, copy=False))
    if schema.formula is not None:
        rows, design, offset = encode_rows(fit, features, offset, unseen)
        z = np.full((features.n_rows, *coef.shape[1:]), np.nan)
        z[rows] = batch_logits(fit.params._replace(coef=coef), design, offset).T
        return z
    numeric, effects = coef[: len(schema.numeric)], coef[len(schema.numeric) :]

    with np.errstate(all="ignore"):
        z = _product(features.numeric, numeric)
        # Any NaN or infinity in X shows in z, which spares a second read of X.
        if not surely_finite(z) or any(
            f.codes.min(initial=0) < 0 for f in features.factors.values()
        ):
            z = _mend_gaps(z, features, fit, numeric)
    if schema.categories:
        for codes in level_codes(features, schema, unseen).T:
            z += effects.take(codes, axis=0)
    z += fit.params.intercept
    return z if offset is None else z + per_row("offset", offset, z.shape)


def encode_rows(
    fit: Fit, features: Features, offset: Any, unseen: Unseen
) -> tuple[np.ndarray, Matrix, np.ndarray | None]:
    """The rows that `missing` does not leave out, with their X and their offset. X goes with
    `Schema.with_averages`, and still has NaN where `schema.medians` is to be imputed."""
    rows, gaps = np.arange(features.n_rows), _gaps(features, fit)
    if offset is not None:
        offset = per_row("offset", offset, (len(rows), *fit.params.intercept.shape))
    if len(gaps) and fit.schema.missing == "drop":
        features = features.rows(rows := np.delete(rows, gaps))
        offset = None if offset is None else offset[rows]
    return rows, *Encoder(fit.schema, fit.classes).design(features, offset, unseen, True)


def read_rows(fit: Fit, X: Any, offset: Any, unseen: Unseen) -> Features:
    """Checks the arguments of a prediction, and finds the model's input columns in X."""
    if not isinstance(fit, Fit):
        raise TypeError(
            f"fit must be the Fit that train returns, not {type(fit).__name__}; "
            "for bare Params use jaxlr.probabilities"
        )
    if unseen not in ("error", "average"):
        raise ValueError(f"unseen is {unseen!r}, but must be 'error' or 'average'")
    if offset is None and fit.settings.has_offset:
        raise ValueError(
            "this model was trained with an offset, so pass offset= for these rows too"
        )
    common_index(X=X, offset=offset)
    formula = fit.schema.formula
    return read_features(X if formula is None else as_table(X), layout_of(fit.schema))


def _product(X: Any, coef: np.ndarray) -> np.ndarray:
    if is_jax(X):
        import jax

        with jax.enable_x64(True):
            return np.array(Dense(X).times(coef)).T
    if X.dtype == np.float64 or is_sparse(X):
        return X @ coef
    z = np.empty((len(X), *coef.shape[1:]))
    rows = max(1, 4 * _BLOCK_ROWS // max(1, X.shape[1]))
    for start in range(0, len(X), rows):
        np.matmul(X[start : start + rows].astype(np.float64), coef, out=z[start : start + rows])
    return z


def _gaps(features: Features, fit: Fit) -> np.ndarray:
    """The rows with missing values, if the fit allows any."""
    gaps, problems = find_gaps(features)
    if fit.schema.missing == "error":
        problems += gap_problems(gaps, features.index)
    if problems:
        raise DataError(problems)
    return np.unique(np.concatenate([np.empty(0, int), *gaps.values()]))


def _mend_gaps(z: np.ndarray, features: Features, fit: Fit, coef: np.ndarray) -> np.ndarray:
    """Treats missing values as training did."""
    schema, rows = fit.schema, _gaps(features, fit)
    if schema.medians is not None:
        values = features.numeric[rows]
        values = values.toarray() if is_sparse(values) else np.asarray(values)
        z[rows] = np.where(np.isnan(values), schema.medians, values) @ coef
    else:
        z[rows] = 0
    if not np.isfinite(z).all():
        row = int(np.argwhere(~np.isfinite(z))[0, 0])
        raise ValueError(f"X is so large in {place(row, features.index)} that the logits overflow")
    if schema.missing == "drop":
        z[rows] = np.nan
    return z
