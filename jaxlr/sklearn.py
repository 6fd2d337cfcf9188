"""jaxlr as a scikit-learn estimator."""

from numbers import Real
from typing import Any, Self

import numpy as np

import jaxlr
from jaxlr import errors
from jaxlr.data.arrays import per_row
from jaxlr.extras import require
from jaxlr.model.params import Params

require("sklearn", "jaxlr.sklearn", "sklearn", "scikit-learn")

from scipy import sparse, special  # noqa: E402
from sklearn import exceptions  # noqa: E402
from sklearn.base import BaseEstimator, ClassifierMixin  # noqa: E402
from sklearn.utils.class_weight import compute_class_weight  # noqa: E402
from sklearn.utils.extmath import safe_sparse_dot  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

_INPUT = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}
_UNSET = "deprecated"  # scikit-learn's own default for `penalty`.
_SMALLEST_GAP = 64 * float(np.finfo(float).eps)  # Rounding in the objective hides a smaller one.


class ConvergenceWarning(errors.ConvergenceWarning, exceptions.ConvergenceWarning):
    """The fit ended away from the optimum. Either library's filter catches it."""


class SeparationWarning(errors.SeparationWarning, ConvergenceWarning):
    """No finite optimum exists."""


def _for_scikit_learn(warning: Warning) -> Warning:
    if isinstance(warning, errors.SeparationWarning):
        return SeparationWarning(f"{warning} (here, l2 is 1 / C)")
    if isinstance(warning, errors.ConvergenceWarning):
        return ConvergenceWarning(f"{warning} (here, epochs is max_iter and l2 is 1 / C)")
    return warning


def _dense(values: Any) -> np.ndarray:
    return values.toarray() if sparse.issparse(values) else np.asarray(values)


class LogisticRegression(ClassifierMixin, BaseEstimator):
    """`jaxlr.train` with scikit-learn's parameters and attributes. `fit_` is the `Fit` itself.

    It minimises C Σ weight × cross-entropy + (1 − l1_ratio)/2 ‖coef‖² + l1_ratio ‖coef‖₁.

    Args:
        C, l1_ratio, penalty, class_weight, fit_intercept, warm_start: As in scikit-learn.
        alpha: 1 / C, for those who prefer a penalty's strength.
        tol, max_iter: Left out, the fit reaches the optimum.
        solver, random_state, verbose, n_jobs: Accepted, and change nothing.
        dual, intercept_scaling: Only their defaults are accepted.
        jit: As in `train`.

    Attributes:
        coef_, intercept_, classes_, n_iter_: As in scikit-learn, once `fit` has run.

    >>> LogisticRegression().fit([[0], [1], [2], [3]], ["no", "no", "yes", "yes"]).predict([[2.5]])
    array(['yes'], dtype='<U3')
    """

    def __init__(
        self,
        penalty: str | None = _UNSET,
        *,
        C: float = 1.0,
        alpha: float | None = None,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float | None = None,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        random_state: Any = None,
        solver: str = "lbfgs",
        max_iter: int | None = None,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
        jit: bool | None = None,
    ) -> None:
        self.penalty = penalty
        self.C = C
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.dual = dual
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.solver = solver
        self.max_iter = max_iter
        self.verbose = verbose
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.jit = jit

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Trains on dense or sparse X."""
        self._require_supported()
        strength, l1_ratio = self._strength(), self._l1_ratio()
        X, y = validate_data(self, X, y, **_INPUT)
        check_classification_targets(y)
        classes, indices = np.unique(y, return_inverse=True)
        if isinstance(sample_weight, Real):
            sample_weight = np.full(len(y), sample_weight)
        if sample_weight is not None:
            sample_weight = per_row("sample_weight", sample_weight, y.shape, lowest=0)
        if np.count_nonzero(np.bincount(indices, sample_weight)) == 1:
            raise ValueError("y has only one class that carries weight, but needs at least two")
        with errors.warnings_recast(_for_scikit_learn):
            self.fit_ = jaxlr.train(
                X,
                indices,
                l2=strength * (1 - l1_ratio),
                l1=strength * l1_ratio,
                reduction="sum",
                intercept=self.fit_intercept,
                sample_weight=sample_weight,
                class_weight=self._class_weight(classes, y),
                classes=np.arange(len(classes)),
                init=self._start(len(classes)),
                tol=self._relative_gap(),
                epochs=self.max_iter,
                jit=self.jit,
            )
        self.classes_ = classes
        self.coef_ = np.atleast_2d(self.fit_.params.coef.T).copy()
        self.intercept_ = np.atleast_1d(self.fit_.params.intercept).copy()
        self.n_iter_ = np.array([self.fit_.steps], np.int32)
        return self

    def _require_supported(self) -> None:
        if self.dual:
            raise ValueError("dual is True, but jaxlr has no dual solver; the optimum is the same")
        if self.intercept_scaling != 1:
            raise ValueError(
                f"intercept_scaling is {self.intercept_scaling!r}, but jaxlr never penalises the "
                "intercept, so there is nothing to scale; leave it out"
            )

    def _strength(self) -> float:
        """What multiplies the penalty."""
        if not (isinstance(self.C, Real) and self.C > 0):
            raise ValueError(f"C is {self.C!r}, but must be above 0; inf means no penalty")
        if self.alpha is not None and self.C != 1:
            raise ValueError(f"alpha is {self.alpha!r} and C is {self.C!r}; give only one of them")
        if self.alpha is not None and not (isinstance(self.alpha, Real) and self.alpha >= 0):
            raise ValueError(f"alpha is {self.alpha!r}, but must be a number, at least 0")
        if self.penalty is None:
            if self.C not in (1, np.inf) or self.alpha:
                errors.warn(UserWarning("penalty is None, so C and alpha are ignored"))
            return 0.0
        return 1 / self.C if self.alpha is None else self.alpha

    def _l1_ratio(self) -> float:
        """The share of L1. As in scikit-learn, `penalty` overrules `l1_ratio`."""
        ratios = {
            "l1": 1,
            "l2": 0,
            "elasticnet": self.l1_ratio,
            None: 0,
            _UNSET: self.l1_ratio or 0,
        }
        if self.penalty not in tuple(ratios):
            raise ValueError(
                f"penalty is {self.penalty!r}, but must be 'l1', 'l2', 'elasticnet' or None"
            )
        if not (isinstance(ratio := ratios[self.penalty], Real) and 0 <= float(ratio) <= 1):
            raise ValueError(f"l1_ratio is {self.l1_ratio!r}, but must lie between 0 and 1")
        if self.l1_ratio and self.l1_ratio != ratio:
            errors.warn(UserWarning(f"penalty is {self.penalty!r}, so l1_ratio is ignored"))
        return float(ratio)

    def _relative_gap(self) -> float | None:
        """scikit-learn's `tol` bounds the gradient, and the gap to the optimum is its square."""
        if self.tol is not None and not (isinstance(self.tol, Real) and self.tol >= 0):
            raise ValueError(f"tol is {self.tol!r}, but must be a number, at least 0")
        return self.tol and max(self.tol**2, _SMALLEST_GAP)

    def _class_weight(self, classes: np.ndarray, y: np.ndarray) -> Any:
        if not isinstance(self.class_weight, dict):
            return self.class_weight
        return dict(enumerate(compute_class_weight(self.class_weight, classes=classes, y=y)))

    def _start(self, n_classes: int) -> Params | None:
        if not (self.warm_start and hasattr(self, "coef_")):
            return None
        coef = _dense(self.coef_)
        if coef.shape != (wanted := (1 if n_classes == 2 else n_classes, self.n_features_in_)):
            raise ValueError(
                f"warm_start is True and coef_ has shape {coef.shape}, but this data needs "
                f"{wanted}; set warm_start=False to start afresh"
            )
        intercept = np.broadcast_to(self.intercept_, len(coef))
        return Params(coef[0], intercept[0]) if n_classes == 2 else Params(coef.T, intercept)

    def decision_function(self, X: Any) -> np.ndarray:
        """X · coef_ᵀ + intercept_: (n,) for two classes and (n, K) for more."""
        check_is_fitted(self, "coef_")
        X = validate_data(self, X, reset=False, **_INPUT)
        z = safe_sparse_dot(X, self.coef_.T, dense_output=True) + self.intercept_
        return z[:, 0] if z.shape[1:] == (1,) else z

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class of each row. As in scikit-learn, a tie goes to the first."""
        z = self.decision_function(X)
        return np.asarray(self.classes_)[(z > 0).astype(int) if z.ndim == 1 else z.argmax(1)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """(n, K) probabilities in the order of `classes_`."""
        z = self.decision_function(X)
        return special.expit(np.c_[-z, z]) if z.ndim == 1 else special.softmax(z, axis=1)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Their logarithms, finite even where a probability rounds to 0."""
        z = self.decision_function(X)
        return special.log_expit(np.c_[-z, z]) if z.ndim == 1 else special.log_softmax(z, axis=1)

    def sparsify(self) -> Self:
        """Stores `coef_` as a sparse array."""
        check_is_fitted(self, "coef_")
        self.coef_ = sparse.csr_array(self.coef_)
        return self

    def densify(self) -> Self:
        """Stores `coef_` as a NumPy array."""
        check_is_fitted(self, "coef_")
        self.coef_ = _dense(self.coef_)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
