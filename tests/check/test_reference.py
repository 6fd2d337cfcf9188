"""The references against closed forms, and against each other."""

import ast
import math
from pathlib import Path

import mpmath
import numpy as np
import pytest
from hypothesis import given

from jaxlr import Params
from jaxlr.check import reference, strategies
from jaxlr.check.matrices import gradient, matrices, stack
from jaxlr.check.regimes import EXTRAS
from jaxlr.check.tolerance import tolerance


def test_a_saturated_table_has_its_closed_form_loss_gradient_and_errors():
    X, y, params = [[0], [1]], [0.25, 0.75], Params([math.log(9)], -math.log(3))
    options = {"sample_weight": [4, 4], "reduction": "sum"}
    entropy = -(0.25 * math.log(0.25) + 0.75 * math.log(0.75))
    assert reference.loss(params, X, y, **options) == pytest.approx(8 * entropy, rel=1e-15)
    assert abs(stack(reference.gradient(params, X, y, **options))).max() < 1e-15
    variances = np.diag(np.linalg.inv(reference.hessian(params, X, y, **options)))
    assert variances == pytest.approx([8 / 3, 4 / 3], rel=1e-14)


def test_the_far_tail_keeps_every_digit():
    arguments = Params([[700.0, 0, 0]], [0, 0, 0]), [[1.0]], [0]
    tail = math.exp(-700)
    assert reference.loss(*arguments) / tail == pytest.approx(2, rel=1e-15)
    assert reference.gradient(*arguments).intercept / tail == pytest.approx([-2, 1, 1], rel=1e-15)
    assert reference.hessian(*arguments)[1, 0, 1] / tail == pytest.approx([2, -1, -1], rel=1e-15)
    assert mpmath.mp.dps == 15


def test_the_reference_takes_nothing_from_the_jax_path_but_the_params_record():
    nodes = list(ast.walk(ast.parse(Path(reference.__file__).read_text(encoding="utf-8"))))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {name.name for node in nodes if isinstance(node, ast.Import) for name in node.names}
    assert {name for name in modules if "jax" in name} == {"jaxlr.model.params"}


@given(strategies.cases() | strategies.cases(extras=EXTRAS, reductions=("mean", "sum")))
def test_the_cheap_reference_is_within_half_the_bound_of_mpmath(case):
    m = matrices(case)
    error = gradient(m) - stack(reference.gradient(*case.arguments, **case.options))
    assert (abs(error) <= tolerance(m, np.dtype(float), strict=True).bound / 2).all()
