from xml.etree import ElementTree

import pandas as pd
import pytest

import jaxlr
from jaxlr.data import iris

MARKUP = "<img src=x onerror=alert(1)>&amp;"


def rows(result):
    page = ElementTree.fromstring(result._repr_html_())
    return [[cell.text or "" for cell in row] for row in page.iter("tr")]


def test_a_fit_is_a_table_in_which_names_stay_text():
    fit = jaxlr.train(
        pd.DataFrame({MARKUP: [0] * 4 + [1] * 4}), [MARKUP, *"000", *[MARKUP] * 3, "0"]
    )
    assert rows(fit) == [["", MARKUP], ["intercept", "-1.0986"], [MARKUP, "2.1972"]]


@pytest.mark.parametrize(
    ("penalty", "base"), [({"l2": 0.1}, "the mean of all classes"), ({"l1": 0.02}, "a base that")]
)
def test_softmax_says_what_its_numbers_are_compared_with(penalty, base):
    assert f"each class against {base}" in repr(jaxlr.train(*iris(), **penalty))


def test_scores_are_tables_in_which_labels_stay_text():
    X, y = [[0]] * 4 + [[1]] * 4, [MARKUP, *"000", *[MARKUP] * 3, "0"]
    names, values, _, *confusion = rows(jaxlr.evaluate(jaxlr.train(X, y), X, y))
    assert dict(zip(names, values, strict=True))["accuracy"] == "0.7500"
    assert confusion == [["true 0", "3", "1"], [f"true {MARKUP}", "1", "3"]]
