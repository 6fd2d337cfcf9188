"""A fit and its summary in one call."""

import pytest

import jaxlr
from tests.survey import ANES


@pytest.fixture
def analyse():
    """`data` goes to both calls, `train` to the first, and the other options to the second."""

    def run(formula, table=ANES, data=None, train=None, **options):
        fit = jaxlr.train(table, formula=formula, **data or {}, **train or {})
        return jaxlr.summary(fit, table, **data or {}, **options)

    return run
