"""Translates between jaxlr's arguments and the textbook's."""

from typing import Any, Literal, NamedTuple

import numpy as np

from jaxlr.check.case import Case, as_numpy
from jaxlr.check.matrices import stack, unstack
from jaxlr.model.params import Array, Params


class Textbook(NamedTuple):
    """A function `fn(W, A, Y) -> dW` of one weight matrix, X with a ones column, and labels.

    `ones` is where that column, and the intercept's row of W, stand. Softmax labels are `one_hot`
    rows, or else indices. With `column_vectors`, the sigmoid model's W and Y have shape (·, 1).
    """

    ones: Literal["first", "last"] = "first"
    one_hot: bool = True
    column_vectors: bool = False

    def arguments(self, case: Case) -> tuple[Array, Array, Array]:
        """(W, A, Y)."""
        W, Y, dtype = stack(case.params), case.y, case.X.dtype
        A = np.column_stack([case.X, np.ones(len(Y), dtype)])
        if not case.is_softmax:
            Y = Y.astype(dtype)
            W, Y = (W[:, None], Y[:, None]) if self.column_vectors else (W, Y)
        elif self.one_hot and Y.ndim == 1:
            Y = (Y[:, None] == np.arange(W.shape[1])).astype(dtype)
        return np.roll(W, self._shift, 0), np.roll(A, self._shift, 1), Y

    def params(self, W: Array) -> Params:
        """A weight matrix, or its gradient, as `Params`."""
        return unstack(np.roll(W[:, 0] if W.shape[1:] == (1,) else W, -self._shift, 0))

    @property
    def _shift(self) -> int:
        return int(self.ones == "first")


Layout = Literal["params", "textbook"] | Textbook


def textbook_of(layout: Layout) -> Textbook | None:
    """The record that `layout` names; None for jaxlr's own."""
    if isinstance(layout, Textbook) and layout.ones in ("first", "last"):
        return layout
    if layout not in ("params", "textbook"):
        raise ValueError(
            f"layout is {layout!r}, but must be 'params', 'textbook' or a Textbook whose ones are "
            "'first' or 'last'"
        )
    return Textbook() if layout == "textbook" else None


def translate(params: Any, X: Any, y: Any, layout: Layout) -> tuple[Any, Any, Any, Textbook | None]:
    """(params, X, y) in jaxlr's layout, and the function's own. One array of weights is read as
    the textbook's W, and then X must hold the ones column."""
    textbook = textbook_of(layout)
    if not hasattr(params, "shape"):
        return params, X, y, textbook
    W, A, Y = map(as_numpy, (params, X, y))
    if A.ndim != 2 or W.ndim not in (1, 2) or len(W) != A.shape[1]:
        raise ValueError(
            f"the weights have shape {W.shape} and X has shape {A.shape}; one array of weights "
            "needs a row for each column of X, the ones column included"
        )
    if not isinstance(layout, Textbook) or textbook is None:
        ones: Any = "first" if (A[:, 0] == 1).all() else "last"
        textbook = Textbook(ones, textbook is not None or Y.ndim == 2, W.shape[1:] == (1,))
    column = 0 if textbook.ones == "first" else -1
    if not (A[:, column] == 1).all():
        raise ValueError(
            "the weights are one array, but X has no ones column for the intercept; put one first "
            "or last, or pass Params(coef, intercept)"
        )
    labels = Y[:, 0] if Y.shape[1:] == (1,) else Y
    return textbook.params(W), np.delete(A, column, 1), labels, textbook
