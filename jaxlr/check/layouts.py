"""Translates between the user's arguments and a `Case`'s."""

from typing import Any, Literal, NamedTuple

import numpy as np

from jaxlr.check.arrays import as_numpy
from jaxlr.check.case import Case
from jaxlr.check.matrices import stack, unstack
from jaxlr.model.params import Params


class Textbook(NamedTuple):
    """The layout of a function `fn(W, A, Y) -> dW`, where A is X with a column of ones.

    Args:
        ones: Where that column, and the intercept's row of W, stand: "first" or "last".
        one_hot: Whether softmax labels are one-hot rows. Otherwise they are class indices.
        column_vectors: Whether the sigmoid model's W and Y have shape (·, 1).

    >>> from jaxlr.check import audit
    >>> def gradient(W, A, Y):
    ...     return A.T @ (0.5 + np.tanh(A @ W / 2) / 2 - Y) / len(A)
    >>> audit(gradient, models="sigmoid", layout=Textbook(ones="last")).verdict
    'pass'
    """

    ones: Literal["first", "last"] = "first"
    one_hot: bool = True
    column_vectors: bool = False

    def arguments(self, case: Case) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(W, A, Y)."""
        W, Y, shift = stack(case.params), case.y, int(self.ones == "first")
        A = np.column_stack([case.X, np.ones(len(Y), case.X.dtype)])
        if not case.is_softmax:
            Y = Y.astype(W.dtype)
            W, Y = (W[:, None], Y[:, None]) if self.column_vectors else (W, Y)
        elif self.one_hot and Y.ndim == 1:
            Y = (Y[:, None] == np.arange(W.shape[1])).astype(W.dtype)
        return np.roll(W, shift, 0), np.roll(A, shift, 1), Y

    def params(self, W: np.ndarray) -> Params:
        """A weight matrix, or its gradient, as `Params`."""
        return unstack(np.roll(_flat(W), -int(self.ones == "first"), 0))


Layout = Literal["params", "textbook", "logits"] | Textbook


def textbook_of(layout: Layout) -> Textbook | None:
    """The record that `layout` names, or None for the other layouts."""
    if isinstance(layout, Textbook) and layout.ones in ("first", "last"):
        return layout
    if layout not in ("params", "textbook", "logits"):
        raise ValueError(
            f"layout is {layout!r}, but must be 'params', 'textbook', 'logits' or a Textbook whose "
            "ones are 'first' or 'last'"
        )
    return Textbook() if layout == "textbook" else None


def _flat(values: Any, ndim: int = 2) -> Any:
    """The sigmoid model's arrays may come with a class axis of length 1, which this removes."""
    return as_numpy(values)[..., 0] if np.shape(values)[ndim - 1 :] == (1,) else values


def from_pair(params: Any, X: Any, y: Any) -> tuple[Params, Any, Any]:
    """(params, X, y) as a `Case` has them."""
    if not isinstance(params, tuple | list) or len(params) != 2:
        raise TypeError(f"params must be Params(coef, intercept), not {type(params).__name__}")
    return Params(_flat(params[0]), _flat(params[1], 1)), X, _flat(y)


def from_textbook(W: Any, A: Any, Y: Any, layout: Layout) -> tuple[Params, Any, Any, Textbook]:
    """(params, X, y) from one array of weights and an X that holds the ones column."""
    W, A, Y = map(as_numpy, (W, A, Y))
    if A.ndim != 2 or W.ndim not in (1, 2) or len(W) != A.shape[1]:
        raise ValueError(
            f"the weights have shape {W.shape} and X has shape {A.shape}; one array of weights "
            "needs a row for each column of X, the ones column included"
        )
    found: Any = "first" if (A[:, 0] == 1).all() else "last"
    textbook = Textbook(layout.ones if isinstance(layout, Textbook) else found, one_hot=False)
    column = 0 if textbook.ones == "first" else -1
    if not (A[:, column] == 1).all():
        raise ValueError(
            "the weights are one array, but X has no ones column for the intercept; put one first "
            "or last, or pass Params(coef, intercept)"
        )
    return textbook.params(W), np.delete(A, column, 1), _flat(Y), textbook


def flatten_batch_axes(values: Any, logits_shape: tuple[int, ...]) -> Any:
    """Logits, or an array that goes with them, with (batch, position, …) as one axis of rows."""
    leading = logits_shape[:-1]
    if len(leading) > 1 and np.shape(values)[: len(leading)] == leading:
        values = as_numpy(values).reshape(-1, *np.shape(values)[len(leading) :])
    return _flat(values)
