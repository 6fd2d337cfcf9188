"""Checks of gradients, jaxlr's own or anyone's, with no tolerance to choose.

`jaxlr.check.strategies` loads on first use, because it alone needs Hypothesis.
"""

from importlib import import_module
from types import ModuleType

from jaxlr.check import reference
from jaxlr.check.auditing import audit
from jaxlr.check.autodiff import check_autodiff
from jaxlr.check.case import Case
from jaxlr.check.derivatives import check_derivative
from jaxlr.check.gradients import assert_gradient, check_gradient, check_logit_gradient
from jaxlr.check.layouts import Textbook
from jaxlr.check.results import AuditResult, AutodiffResult, DerivativeResult, GradientResult

__all__ = [
    "AuditResult",
    "AutodiffResult",
    "Case",
    "DerivativeResult",
    "GradientResult",
    "Textbook",
    "assert_gradient",
    "audit",
    "check_autodiff",
    "check_derivative",
    "check_gradient",
    "check_logit_gradient",
    "reference",
]


def __getattr__(name: str) -> ModuleType:
    if name == "strategies":
        return import_module("jaxlr.check.strategies")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
