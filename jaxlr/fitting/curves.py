"""How well values rank one class above the rest: ROC curves, their areas and DeLong's variance."""

from typing import NamedTuple

import numpy as np


class Ranking(NamedTuple):
    """For each row: a value that rises with the class's probability, whether the row is of that
    class, and its weight."""

    values: np.ndarray
    positive: np.ndarray
    weight: np.ndarray

    def _totals(self, power: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Σ weight ** power of the negative and of the positive rows at each distinct value, from
        the highest down."""
        order = np.argsort(-self.values)
        starts = np.append(0, np.flatnonzero(np.diff(self.values[order])) + 1)
        weight, positive = self.weight[order].astype(float) ** power, self.positive[order]
        return np.add.reduceat(weight * ~positive, starts), np.add.reduceat(
            weight * positive, starts
        )

    def roc(self) -> tuple[np.ndarray, np.ndarray]:
        """False and true positive rates as the threshold falls past each distinct value."""
        false, true = map(np.cumsum, self._totals())
        return np.append(0, false / false[-1]), np.append(0, true / true[-1])

    def auc(self) -> float:
        """The area under the ROC curve."""
        false_rate, true_rate = self.roc()
        return float(np.trapezoid(true_rate, false_rate))

    def precision_recall(self) -> tuple[np.ndarray, np.ndarray]:
        """Recall and precision as the threshold falls past each distinct value."""
        false, true = map(np.cumsum, self._totals())
        return np.append(0, true / true[-1]), np.append(1, true / (true + false))

    def average_precision(self) -> float:
        """The precision at each threshold, weighted by the recall that it adds."""
        recall, precision = self.precision_recall()
        return float(np.diff(recall) @ precision[1:])

    def auc_variance(self, counts: bool) -> float:
        """DeLong's estimate: the AUC is the mean share of the other class that a row outranks, and
        each class adds the variance of that mean. With `counts`, a weight is so many rows."""
        false_rate, true_rate = self.roc()
        shares = (true_rate[1:] + true_rate[:-1]) / 2, 1 - (false_rate[1:] + false_rate[:-1]) / 2
        auc, variance = self.auc(), 0.0
        sides = zip((False, True), shares, self._totals(1 if counts else 2), strict=True)
        for side, share, multiplier in sides:
            weight = self.weight[self.positive == side].astype(float)
            if (n := weight.sum() if counts else len(weight)) <= 1:
                return np.nan
            variance += n / (n - 1) * (multiplier @ (share - auc) ** 2) / weight.sum() ** 2
        return float(variance)
