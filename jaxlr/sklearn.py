"""jaxlr as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np

import jaxlr
from jaxlr.data.arrays import per_row
from jaxlr.extras import require
from jaxlr.fitting.prediction import predict_logits

require("sklearn", "jaxlr.sklearn", "sklearn", "scikit-learn")

from scipy.special import log_expit, log_softmax  # noqa: E402
from sklearn.base import BaseEstimator, ClassifierMixin  # noqa: E402
from sklearn.utils.class_weight import compute_class_weight  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

_INPUT = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}


class LogisticRegression(ClassifierMixin, BaseEstimator):
    """`jaxlr.train` with scikit-learn's parameters and attributes. `fit_` is the `Fit` itself.

    It minimises C Σ weight × cross-entropy + (1 − l1_ratio)/2 ‖coef‖² + l1_ratio ‖coef‖₁.
    `tol` and `max_iter` are `train`'s `tol` and `epochs`; left out, the fit reaches the optimum.

    >>> LogisticRegression().fit([[0], [1], [2], [3]], ["no", "no", "yes", "yes"]).predict([[2.5]])
    array(['yes'], dtype='<U3')
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        l1_ratio: float = 0.0,
        class_weight: Any = None,
        fit_intercept: bool = True,
        tol: float | None = None,
        max_iter: int | None = None,
    ) -> None:
        self.C = C
        self.l1_ratio = l1_ratio
        self.class_weight = class_weight
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Trains on dense or sparse X."""
        if not self.C > 0:
            raise ValueError(f"C is {self.C}, but must be above 0; inf means no penalty")
        if not 0 <= self.l1_ratio <= 1:
            raise ValueError(f"l1_ratio is {self.l1_ratio}, but must lie between 0 and 1")
        X, y = validate_data(self, X, y, **_INPUT)
        check_classification_targets(y)
        self.classes_, indices = np.unique(y, return_inverse=True)
        if sample_weight is not None:
            sample_weight = per_row("sample_weight", sample_weight, y.shape, lowest=0)
        if np.count_nonzero(np.bincount(indices, sample_weight)) == 1:
            raise ValueError("y has only one class that carries weight, but needs at least two")
        self.fit_ = jaxlr.train(
            X,
            indices,
            l2=(1 - self.l1_ratio) / self.C,
            l1=self.l1_ratio / self.C,
            reduction="sum",
            intercept=self.fit_intercept,
            sample_weight=sample_weight,
            class_weight=self._class_weight(y),
            classes=np.arange(len(self.classes_)),
            tol=self.tol,
            epochs=self.max_iter,
        )
        self.coef_ = np.atleast_2d(self.fit_.params.coef.T).copy()
        self.intercept_ = np.atleast_1d(self.fit_.params.intercept).copy()
        self.n_iter_ = np.array([self.fit_.steps], np.int32)
        return self

    def _class_weight(self, y: np.ndarray) -> Any:
        if not isinstance(self.class_weight, dict):
            return self.class_weight
        return dict(enumerate(compute_class_weight(self.class_weight, classes=self.classes_, y=y)))

    def decision_function(self, X: Any) -> np.ndarray:
        """The logits: (n,) for two classes and (n, K) for more."""
        X = self._checked(X)
        return predict_logits(self.fit_, X)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class of each row. As in scikit-learn, a tie goes to the first."""
        z = self.decision_function(X)
        return self.classes_[(z > 0).astype(int) if z.ndim == 1 else z.argmax(1)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """(n, K) probabilities in the order of `classes_`."""
        X = self._checked(X)
        return jaxlr.predict_proba(self.fit_, X)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Their logarithms, finite even where a probability rounds to 0."""
        z = self.decision_function(X)
        return log_expit(np.stack([-z, z], axis=1)) if z.ndim == 1 else log_softmax(z, axis=1)

    def _checked(self, X: Any) -> Any:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, **_INPUT)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
