"""Generated problems that cross every kind of difficulty, and the verdict of independent oracles.

`python -m tests.hard 5000` judges that many and prints the counts.
"""

import math
import sys
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
import scipy.sparse
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

import jaxlr
from jaxlr.solver import costs
from jaxlr.storage import memory
from tests.precise import is_separated, true_gap


class Recipe(NamedTuple):
    """Which difficulties a problem has. The seed decides their sizes."""

    seed: int
    n_classes: int
    penalty: str
    storage: str
    route: str
    units: bool
    offsets: bool
    rare: bool
    light: bool
    outliers: str | None
    near_dependent: bool
    near_separated: bool
    sorted: bool


STORAGES = ["dense", "column-major", "sparse", "chunks", "categories"]
ROUTES = ["usual", "sample", "no Hessian"]
OUTLIERS = ["one column", "mostly-zero column", "two columns", "whole rows"]


def recipes(**fixed):
    """The strategy. Any field may be fixed."""
    fields = {
        "seed": st.integers(0, 2**32 - 1),
        "n_classes": st.sampled_from([2] * 12 + [3] * 6 + [4, 4, 5, 7, 12, 30]),
        "penalty": st.sampled_from(["none", "l2", "l1", "both"]),
        "storage": st.sampled_from(STORAGES),
        "route": st.sampled_from(["usual", *ROUTES]),
        "outliers": st.sampled_from([None, None, None, *OUTLIERS]),
    }
    fields = {name: fields.get(name, st.booleans()) for name in Recipe._fields}
    return st.builds(Recipe, **fields | {name: st.just(value) for name, value in fixed.items()})


class Case(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    l2: float
    l1: float
    levels: np.ndarray | None  # The codes of a categorical column, whose indicators end X.
    is_separated: bool


def build(recipe):
    """The problem, and whether a linear program finds it separated."""
    rng, K = np.random.default_rng(recipe.seed), recipe.n_classes
    n, d = rng.integers(30, 120) + 3 * K, rng.integers(2, 7 if K < 10 else 3)
    X = rng.normal(size=(n, d))
    z = X @ rng.normal(size=(d, K))
    y = ((15 if recipe.near_separated else 1) * z / z.std() + rng.gumbel(size=z.shape)).argmax(1)
    y[rng.choice(n, K, replace=False)] = np.arange(K)
    weight, few = np.ones(n), rng.choice(n, rng.integers(2, 9), replace=False)
    if recipe.rare or recipe.outliers == "mostly-zero column":
        X[:, -1] = np.isin(np.arange(n), few) * (1 if rng.random() < 0.5 else X[:, -1])
    if recipe.light:
        weight[few if rng.random() < 0.5 else rng.random(n) < 0.3] = 10 ** rng.uniform(-12, -3)
    # These two use up to 9 of a float64 coefficient's 16 digits. A code may pin a sum of
    # coefficients to 10 digits, and then leaves less. Past that, no answer can be written down.
    digits = rng.uniform(2, 4 if recipe.outliers else 8) * recipe.near_dependent
    if recipe.near_dependent:
        X[:, 0] = X[:, 1] + 10**-digits * X[:, 0]
    if recipe.offsets:
        X[:, : d - 1] += 10 ** rng.uniform(0, 9 - digits, d - 1) * rng.choice([-1, 1], d - 1)
    X *= 10 ** rng.uniform(-12, 12, d) if recipe.units else 1
    if recipe.outliers:
        _add_codes(X, y, recipe, 9 - digits, rng)

    order = np.argsort(y, kind="stable") if recipe.sorted else np.arange(n)
    levels = None
    if recipe.storage == "categories":
        levels = np.unique(np.minimum(rng.geometric(0.6, n), 3), return_inverse=True)[1]
        X = np.c_[X, np.eye(levels.max() + 1)[levels]]
        levels = levels[order]
    l2 = 10 ** rng.uniform(-4, 2) * (recipe.penalty in ("l2", "both"))
    l1 = 10 ** rng.uniform(-3, 1) * (recipe.penalty in ("l1", "both"))
    separated = recipe.penalty == "none" and is_separated(X, y)
    return Case(X[order], y[order], weight[order], l2, l1, levels, separated)


def _add_codes(X, y, recipe, spare_digits, rng):
    """A code for missing, in one row or in most."""
    (n, d), share = X.shape, rng.choice([0, 0.05, 0.3, 0.8])
    columns = {"one column": [0], "mostly-zero column": [d - 1], "two columns": [0, d - 1]}
    columns = columns.get(recipe.outliers, list(range(d)))
    spare = np.setdiff1d(np.arange(n), np.unique(y, return_index=True)[1])
    rows = rng.choice(spare, max(1, int(share * len(spare))), replace=False)
    digits = rng.uniform(8, 30)
    if rng.random() < 0.6:
        y[rows] = rng.integers(recipe.n_classes)
    elif len(columns) > 1 or recipe.n_classes > 2:
        # Rows of several classes need coefficients that cancel to as many digits as the code has.
        digits = rng.uniform(0.5, 1) * spare_digits
    X[np.ix_(rows, columns)] = 10**digits * X[:, columns].std(0) * rng.choice([-1, 1, 1])


def stored(case, storage):
    """The arguments of `train`."""
    X, y, weight = case[:3]
    if storage == "chunks":
        parts = np.array_split(np.arange(len(y)), 3)
        return {"X": lambda: ((X[rows], y[rows], weight[rows]) for rows in parts)}
    if storage == "categories":
        X = pd.DataFrame(X[:, : -case.levels.max() - 1]).assign(g=pd.Categorical(case.levels))
    convert = {"column-major": np.asfortranarray, "sparse": scipy.sparse.csr_array}.get(storage)
    return {"X": convert(X) if convert else X, "y": y, "sample_weight": weight}


@contextmanager
def taking(route):
    """Makes a small table take a large one's route, in several blocks."""
    samples = []

    def draw_sample(problem):
        samples.append(problem.table.sample(0.4))
        return samples[-1]

    def hessian_cost(problem, width=None):
        is_sample = any(problem.table is sample for sample in samples)
        return costs.step_cost(problem) * (1 if is_sample else 20)

    with ExitStack() as stack:

        def patch(module, name, value):
            stack.enter_context(mock.patch.object(module, name, value))

        if route == "sample":
            patch(memory, "BLOCK_VALUES", 200)
            patch(costs, "draw_sample", draw_sample)
            patch(costs, "hessian_cost", hessian_cost)
            patch(costs, "FREE", 0)
            patch(costs, "share_for_intercepts", lambda problem: 0.2)
        if route == "no Hessian":
            patch(costs, "hessian_cost", lambda problem, width=None: math.inf)
        yield


def judge(recipe):
    """The fit's status, or what is false about it."""
    case = build(recipe)
    options = {"l2": case.l2, "l1": case.l1, "reduction": "sum", "jit": recipe.storage == "device"}
    with taking(recipe.route), warnings.catch_warnings(action="ignore", category=UserWarning):
        fit = jaxlr.train(**stored(case, recipe.storage), **options)
    if fit.status not in ("converged", "separated"):
        return fit.status
    if (fit.status == "separated") != case.is_separated:
        return f"falsely {fit.status}"
    if fit.converged:
        value, gap = true_gap(fit.params, *case[:5])
        if not gap / value <= fit.gap <= 1e-10:
            return f"false gap: {fit.gap:.3g} for {gap / value:.3g}"
    return fit.status


def draw_recipes(count, start):
    """Different ones, from the strategy."""
    found = {}

    @seed(start)
    @settings(max_examples=10 * count, database=None, suppress_health_check=list(HealthCheck))
    @given(recipes())
    def collect(recipe):
        found.setdefault(recipe.seed, recipe)

    collect()
    return list(found.values())[:count]


if __name__ == "__main__":
    drawn, counts = draw_recipes(int(sys.argv[1]), int([*sys.argv, 0][2])), Counter()
    with ProcessPoolExecutor() as pool:
        for recipe, verdict in zip(drawn, pool.map(judge, drawn), strict=True):
            counts[recipe.route, verdict] += 1
            if verdict not in ("converged", "separated"):
                print(verdict, recipe, flush=True)
    print(*sorted(counts.items()), sep="\n")
