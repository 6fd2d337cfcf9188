"""One table for every storage: a timestamp, a full column, and four that are mostly 0."""

import numpy as np

_RNG = np.random.default_rng(0)
_SIGNAL = _RNG.normal(size=(600, 6)) * (_RNG.random((600, 6)) < [1, 1, 0.3, 0.3, 0.2, 0.1])
_SCORES = _SIGNAL @ _RNG.normal(size=(6, 3)) + _RNG.gumbel(size=(600, 3))
_WEIGHT = _RNG.integers(0, 4, 600).astype(float)
ROWS = _SIGNAL * [1e4, 1, 1, 1, 1, 1] + [1.7e9, 0, 0, 0, 0, 0]
CASES = {
    "plain": {},
    "firth": {"firth": True},
    "softmax": {"l2": 0.01, "standardize": True, "class_weight": "balanced"},
    "softmax l1": {"l1": 0.01, "gradient": "both"},
}


def labels(case):
    """The labels, the weights and the options of a case."""
    return _SCORES[:, : 3 if "softmax" in case else 2].argmax(1), _WEIGHT, CASES[case]
