"""A planted bug: one function that is right when `bug` is false and wrong when it is true."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

Kind = Literal["weights", "logits", "rule", "jacobian"]


class Bug(NamedTuple):
    """What `code` is depends on `kind`.

    weights: `code(params, X, y, bug)` is the gradient of the mean loss in (coef, intercept).
    logits: `code(z, y, bug)` is the gradient of the mean loss in the logits.
    rule: `code(bug)` is a JAX function of arrays of `shapes`, with a custom derivative rule.
    jacobian: `code(bug)` is a function of one array of `shapes[0]`, and its Jacobian.
    """

    kind: Kind
    code: Callable[..., Any]
    model: str = "softmax"
    loss: Callable[..., Any] | None = None
    shapes: tuple[tuple[int, ...], ...] = ((7,),)
    order: int = 1
    needs: tuple[str, ...] = ()  # The loss options that `code` takes as keywords.


def planter(bugs: list[Bug]) -> Callable[..., Any]:
    """A decorator that adds a function to `bugs`."""

    def plant(kind: Kind, **fields: Any) -> Callable[..., Any]:
        def add(code: Callable[..., Any]) -> Callable[..., Any]:
            bugs.append(Bug(kind, code, **fields))
            return code

        return add

    return plant
