"""The two kinds of sample weights, and how each is dealt into folds or a hold-out."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal

import numpy as np

WeightKind = Literal["counts", "sampling"]
READ_AS = {
    "counts": "counts: a row stands for that many observations",
    "sampling": "sampling weights: a row is one observation",
}

_MAX_LISTED_COPIES = 2**21  # Bounds memory only: listing a copy takes about 50 bytes.


def deal(
    weight: np.ndarray,
    kind: WeightKind | None,
    strata: np.ndarray,
    assign: Callable[[np.ndarray], np.ndarray],
    shares: Sequence[float],
    seed: int,
) -> Iterator[np.ndarray]:
    """Each row's weight in one part after another, when the rows' copies are dealt at random.

    A count, rounded up, is that many equal copies. A row with a sampling weight is one copy.
    `assign` maps the strata of the copies to their parts, so the result is that of the table with
    its rows repeated. In a stratum with too many copies to list, each copy instead goes to part k
    with probability `shares[k]`.

    >>> weight, strata = np.array([3.0, 1.0]), np.array([0, 0])
    >>> list(deal(weight, "counts", strata, lambda _: [0, 1, 0, 1], [0.5, 0.5], seed=0))
    [array([2., 0.]), array([1., 1.])]
    """
    n = len(weight)
    copies = np.minimum(np.ceil(weight), 2**53 if kind == "counts" else 1).astype(np.int64)
    sizes = np.bincount(strata, copies)
    smallest = np.argsort(sizes, kind="stable")
    listed = np.isin(strata, smallest[sizes[smallest].cumsum() <= max(n, _MAX_LISTED_COPIES)])
    rows = np.repeat(np.arange(n), copies * listed)
    parts = np.asarray(assign(strata[rows]) if len(rows) else [], np.int64)
    drawn = np.random.default_rng(seed).multinomial(copies[~listed], shares)
    for part in range(len(shares)):
        dealt = np.bincount(rows[parts == part], minlength=n)
        dealt[~listed] = drawn[:, part]
        yield np.where(dealt == copies, weight, dealt * (weight / np.maximum(copies, 1)))
