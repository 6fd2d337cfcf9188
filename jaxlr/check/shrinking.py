"""Shrinks a failing case: fewer rows, features and classes, then shorter numbers."""

from collections.abc import Callable, Iterator
from itertools import islice

import jax
import numpy as np

from jaxlr.check.case import Case
from jaxlr.check.matrices import logits, matrices
from jaxlr.model.params import Params

_TRIES_PER_SIZE = 8
_MAX_ENTRIES_TO_ROUND = 1000


def shrunk(case: Case, fails: Callable[[Case], bool], rows: bool) -> Case:
    """A small case that still `fails`. Its rows may be dropped only if `rows` is true.

    Small candidates come first, since a JAX function compiles anew for each shape that it meets.
    """
    for candidates in ([_fewer_rows] if rows else []) + [_fewer_features, _fewer_classes]:
        while smaller := next(filter(fails, candidates(case)), None):
            case = smaller
    return next(filter(fails, _shorter_numbers(case)), case)


def _subsets(order: np.ndarray) -> Iterator[np.ndarray]:
    """Runs of `order` that are 1, 2, 4, … long, and never all of it."""
    size = 1
    while size < len(order):
        for start in islice(range(0, len(order), size), _TRIES_PER_SIZE):
            yield np.sort(order[min(start, len(order) - size) :][:size])
        size *= 2 if size < 8 else _TRIES_PER_SIZE


def _fewer_rows(case: Case) -> Iterator[Case]:
    most_extreme_first = np.argsort(-abs(logits(matrices(case))).max(1), kind="stable")
    candidates = map(case.rows, _subsets(most_extreme_first))
    return (candidate for candidate in candidates if candidate.weights.any())


def _fewer_features(case: Case) -> Iterator[Case]:
    coef, intercept = case.params or ((), None)
    for index in _subsets(np.arange(len(coef))):
        smaller = case._replace(
            params=Params(np.asarray(coef)[index], intercept), X=case.X[:, index]
        )
        l2 = case.options.get("l2", 0.0)
        yield smaller.with_options(l2=l2[index]) if np.ndim(l2) else smaller


def _fewer_classes(case: Case) -> Iterator[Case]:
    """Keeps the classes that occur as labels, and the likeliest of the rest."""
    if not case.is_softmax or case.y.ndim == 2 or "offset" in case.options:
        return
    m = matrices(case)
    labelled = m.Y.sum(0) > 0
    kept = np.sort(np.lexsort((-logits(m).max(0), ~labelled))[: max(3, labelled.sum())])
    if len(kept) < len(labelled):
        params = case.params and Params(*(part[..., kept] for part in case.params))
        y = np.searchsorted(kept, case.y).astype(case.y.dtype)
        yield Case(params, case.X if params else case.X[:, kept], y, case.options)


def _shorter_numbers(case: Case) -> Iterator[Case]:
    if case.X.size + case.variable.size > _MAX_ENTRIES_TO_ROUND:
        return
    for digits in (1, 2, 4):
        rounded = np.vectorize(lambda value, digits=digits: float(f"{value:.{digits}g}"), "d")
        params, X = jax.tree.map(lambda v, f=rounded: f(v).astype(v.dtype), (case.params, case.X))
        yield case._replace(params=params, X=X)
