"""Finds the terms that only the penalty keeps finite, by a rough fit without it."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from jaxlr.cli.holdout import take, usable_weights
from jaxlr.cli.labelled import Parts
from jaxlr.data.chunks import Given
from jaxlr.data.factors import factorize
from jaxlr.errors import SeparationWarning
from jaxlr.fitting.result import Fit
from jaxlr.limits import MOST_HESSIAN_ROWS

Refit = Callable[[Parts, Fit | None], list[Warning]]  # Rows and a start, to that fit's warnings.

_SAMPLE_ROWS, _ROWS_A_TERM = 5_000, 20  # These decide only how long it takes.


def separation_notes(fit: Fit, parts: Parts, stream: bool, refit: Refit) -> list[str]:
    """What the report says of them."""
    if fit.params.coef.size > MOST_HESSIAN_ROWS:
        return ["with so many coefficients, separation was not looked for; --l2 0 does that"]
    found = None if stream else _from_a_sample(fit, *parts(), refit=refit)
    return [
        f"only the penalty keeps some coefficients finite. Without it, {warning.fault.text}"
        for warning in (refit(parts, fit) if found is None else found)
        if isinstance(warning, SeparationWarning)
    ]


def _from_a_sample(fit: Fit, part: Given, *, refit: Refit) -> list[Warning] | None:
    """The warnings of a fit to all rows, where a few rows can prove them; otherwise None.

    More rows never separate what some rows do not. So if a sample has a finite and unique optimum,
    only the levels that it leaves out can be separated, and the rows of those levels decide that.
    A formula or imputing would give the sample other columns than the table has.
    """
    step = len(part.y) // max(_SAMPLE_ROWS, _ROWS_A_TERM * fit.params.coef.size)
    if step < 4 or fit.formula or fit.counts.imputed or part.trials is not None:
        return None
    rows = np.flatnonzero(usable_weights(part, fit.schema.missing))
    labels = factorize(part.y).rows(rows)
    K, doubtful, cells = len(labels.values), np.zeros(len(rows), bool), []
    for name in fit.schema.categories:
        codes, levels, _ = factorize(part.X[name]).rows(rows)
        cells.append(codes.astype(np.intp) * K + labels.codes)
        counts = np.bincount(cells[-1], minlength=len(levels) * K).reshape(-1, K)
        doubtful |= (counts == 0).any(1)[codes]
    others = rows[~doubtful]
    sample = others[::step]
    for cell in cells:  # Every level, with each of its classes.
        sample = np.union1d(sample, others[~pd.Index(cell[~doubtful]).duplicated()])
    if not len(sample) or refit([take(part, sample)].copy, None):
        return None
    return (
        refit([take(part, np.union1d(sample, rows[doubtful]))].copy, None) if doubtful.any() else []
    )
