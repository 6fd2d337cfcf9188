"""The options of `train` as one record, checked before any work is done."""

import math
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from jaxlr.data.schema import Missing
from jaxlr.data.weights import WeightKind
from jaxlr.model.objective import Reduction, require_reduction
from jaxlr.solver.outcome import Stopping


class Options(NamedTuple):
    """See `train` for what each means."""

    formula: Any = None  # Its text, until `with_formula` has read it.
    l2: Any = 0.0
    l1: Any = 0.0
    firth: bool = False
    reduction: Reduction = "mean"
    intercept: bool = True
    standardize: bool = False
    penalty_factor: Any = None
    weight_kind: WeightKind | None = None
    class_weight: Any = None
    classes: Any = None
    soft_labels: bool = False
    missing: Missing = "error"
    optimizer: Any = None
    gradient: Any = None
    init: Any = None
    batch_size: int | None = None
    seed: int = 0
    epochs: int | None = None
    tol: float | None = None
    min_improvement: float | None = None
    validation: Any = None
    patience: int | None = None
    folds: Any = 5
    record_params: bool = False
    progress: bool | None = None
    jit: bool | None = None

    @property
    def stopping(self) -> Stopping:
        """The rules for when to stop."""
        return Stopping(self.epochs, self.tol, self.min_improvement, self.patience)

    @property
    def searched(self) -> list[str]:
        """The penalties that are to be chosen by cross-validation."""
        return [name for name in ("l2", "l1") if not isinstance(getattr(self, name), float)]


def checked(options: Options) -> Options:
    """The options with plain numbers, or the error that one of them deserves."""
    require_reduction(options.reduction)
    if options.missing not in ("error", "drop", "impute"):
        raise ValueError(f"missing is {options.missing!r}, but must be 'error', 'drop' or 'impute'")
    if options.weight_kind not in (None, "counts", "sampling"):
        raise ValueError(
            f"weight_kind is {options.weight_kind!r}, but must be 'counts', 'sampling' or None"
        )
    for name in ("firth", "intercept", "standardize", "soft_labels", "record_params"):
        if not isinstance(value := getattr(options, name), bool | np.bool_):
            raise TypeError(f"{name} is {value!r}, but must be True or False")
    if not isinstance(options.jit, bool | np.bool_ | None):
        raise TypeError(f"jit is {options.jit!r}, but must be True, False or None")
    options = options._replace(
        l2=_penalty("l2", options.l2),
        l1=_penalty("l1", options.l1),
        batch_size=_count("batch_size", options.batch_size, 1),
        epochs=_count("epochs", options.epochs, 0),
        patience=_count("patience", options.patience, 1),
        seed=_count("seed", options.seed, 0) or 0,
        tol=None if options.tol is None else _amount("tol", options.tol),
        min_improvement=None
        if options.min_improvement is None
        else _amount("min_improvement", options.min_improvement),
    )
    _require_compatible(options)
    return options


def _amount(name: str, value: Any) -> float:
    if not (isinstance(value, Real) or getattr(value, "shape", None) == ()):
        raise TypeError(f"{name} is {value!r}, but must be a number")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} is {value}, but must be finite and at least 0")
    return float(value)


def _count(name: str, value: Any, least: int) -> int | None:
    if value is not None and (not isinstance(value, Integral) or int(value) < least):
        raise ValueError(f"{name} is {value!r}, but must be a whole number, at least {least}")
    return None if value is None else min(int(value), 2**31 - 2)


def _penalty(name: str, value: Any) -> float | str | np.ndarray:
    """A number, "cv", or candidates with the strongest first."""
    if isinstance(value, str):
        if value != "cv":
            raise ValueError(f"{name} is {value!r}, but must be a number, a list of them, or 'cv'")
        return value
    if isinstance(value, Real) or np.ndim(value) == 0:
        return _amount(name, value)
    if not len(value):
        raise ValueError(f"{name} is an empty list, so there is nothing to choose from")
    return np.unique([_amount(name, candidate) for candidate in value])[::-1]


def _require_compatible(options: Options) -> None:
    has_l1 = "l1" in options.searched or options.l1 > 0
    refusals = {
        "only one of l2 and l1 can be searched; give the other a number": len(options.searched) > 1,
        "patience counts epochs without a better validation loss, so it needs validation=": (
            options.patience is not None and options.validation is None
        ),
        "batch_size needs an optimizer, such as jaxlr.sgd(0.1): the default solver uses all rows": (
            options.batch_size is not None and options.optimizer is None
        ),
        "firth is a penalty of its own, so it cannot be combined with l2 or l1": (
            options.firth and (bool(options.searched) or has_l1 or options.l2 > 0)
        ),
        "firth needs the default solver and its own gradient, as it depends on the Hessian": (
            options.firth
            and (options.optimizer is not None or options.gradient not in (None, "manual"))
        ),
    }
    for message, applies in refusals.items():
        if applies:
            raise ValueError(message)
    if options.gradient not in (None, "manual"):
        from jaxlr.optimizers.gradients import require_gradient

        require_gradient(options.gradient)
    if options.optimizer is not None:
        from jaxlr.optimizers.sgd import require_optimizer, sgd_rate

        require_optimizer(options.optimizer)
        if has_l1 and sgd_rate(options.optimizer.update) is None:
            raise ValueError(
                "l1 needs the default solver or jaxlr.sgd: its proximal step shrinks by the "
                "learning rate, which is wrong for an optimizer that rescales or averages gradients"
            )
