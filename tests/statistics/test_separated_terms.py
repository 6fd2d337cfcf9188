"""A sample, with the rows that it leaves in doubt, names the terms that all rows would."""

import numpy as np
import pandas as pd
import pytest

import jaxlr
from jaxlr.statistics import separation


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("x + I(2 * x)", ()),
        ("x + town", ("town[Ely]",)),
        ("x + C(town, 'Ely')", ("town[Ely]",)),
        ("x + rare", ("rare",)),
        ("x + overlapping", ()),
        ("x + I(x + rare)", ("I(x + rare)", "x")),
        ("x + I(x + overlapping)", ()),
    ],
)
@pytest.mark.parametrize("rows", [3, 15])
def test_no_fit_takes_all_rows(monkeypatch, n_classes, formula, expected, rows):
    random, sizes, optimum = np.random.default_rng(0), [], separation.optimum
    table = pd.DataFrame({"x": random.normal(size=4000), "rare": 0, "overlapping": 0})
    table["town"], table["y"] = random.choice(["Ayr", "Rye"], 4000), np.arange(4000) % n_classes
    table.loc[[3, 4], ["town", "y"]] = "Ely", 1
    table.loc[100:102, ["rare", "y"]] = 1
    table.loc[200:202, "overlapping"] = 1

    def counted(problem, *arguments):
        sizes.append(problem.table.n_rows)
        return optimum(problem, *arguments)

    monkeypatch.setattr(separation, "_ROWS_A_COEFFICIENT", rows)
    monkeypatch.setattr(separation, "optimum", counted)
    fit = jaxlr.train(table, formula=f"y ~ {formula}", l2=1e-3)
    assert set(jaxlr.separated_terms(fit, table)) == set(expected)
    assert max(sizes) < 400
