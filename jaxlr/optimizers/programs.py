"""An optax optimizer as a traced program.

An optimizer is a closure, which shows neither its settings nor its weight decay. Its trace shows
both: equal optimizers can share compiled code, and the intercept can be spared the decay.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.extend.core import jaxpr_as_fun
from jax.tree_util import Partial

from jaxlr.model.params import Array, Params
from jaxlr.optimizers.sgd import Optimizer, find_state, require_optimizer, sgd_rate

ValueFunction = Callable[[Params], Array]

_INTERCEPT = 1  # Its place among a trace's inputs, and that of its update among the outputs.


@dataclass(frozen=True)
class _Update:
    """An optimizer's update, equal to any other with the same program."""

    optimizer: Optimizer = field(compare=False)
    program: Any

    def __call__(self, gradient: Params, state: Any, params: Params, **extra: Any) -> Any:
        arguments = (params, gradient, state, extra["value"])
        traced, shapes = _trace(self.optimizer, extra["value_fn"], *arguments)
        spared = _zeroing(traced, _INTERCEPT, _decays(self.optimizer, params))
        results = jaxpr_as_fun(spared)(*jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)


def as_argument(optimizer: Optimizer, params: Params, state: Any) -> Partial:
    """The update function in a form that `jit` takes as an argument."""
    require_optimizer(optimizer)
    if sgd_rate(optimizer.update) is not None:
        return optimizer.update
    leaves, structure = jax.tree.flatten((params, state))
    plain = Optimizer(optimizer.init, optimizer.update)
    takes_extras = isinstance(optimizer, optax.GradientTransformationExtraArgs)
    return _identified(plain, takes_extras, structure, tuple(map(jax.typeof, leaves)))


@lru_cache(maxsize=16)
def _identified(
    plain: Optimizer, takes_extras: bool, structure: Any, types: tuple[Any, ...]
) -> Partial:
    optimizer = (
        optax.GradientTransformationExtraArgs(*plain)
        if takes_extras
        else optax.with_extra_args_support(plain)
    )
    params, state = structure.unflatten(types)
    if find_state(state, optax.LookaheadState) is not None:
        raise ValueError(
            "optax.lookahead cannot work here: it needs two sets of parameters, fast and slow, and "
            "a model has one; use its inner optimizer alone"
        )
    value = jax.ShapeDtypeStruct((), params.coef.dtype)
    try:
        traced, _ = _trace(optimizer, _any_value, params, params, state, value)
    except Exception as error:
        raise ValueError(
            "this optimizer cannot work here: it is given the gradient, the parameters, `value`, "
            f"`grad` and `value_fn`, and with those it fails with {type(error).__name__}: {error}"
        ) from error
    constants = list(_constants(traced))
    if any(isinstance(constant, jax.core.Tracer) for constant in constants):
        return Partial(_Update(optimizer, optimizer.update))
    return Partial(_Update(optimizer, (str(traced), *(np.asarray(c).tobytes() for c in constants))))


def _trace(optimizer: Any, value_fn: ValueFunction, *arguments: Any) -> tuple[Any, Any]:
    def update(params: Params, gradient: Params, state: Any, value: Array) -> Any:
        extra = {"value": value, "grad": gradient, "value_fn": value_fn}
        return optimizer.update(gradient, state, params, **extra)

    return jax.make_jaxpr(update, return_shape=True)(*arguments)


def _constants(traced: Any) -> Iterator[Any]:
    """The arrays that a program's text leaves out."""
    yield from getattr(traced, "consts", ())
    for equation in traced.eqns:
        for inner in jax.tree.leaves(list(equation.params.values())):
            if hasattr(inner, "eqns"):
                yield from _constants(inner)


def _any_value(params: Params) -> Array:
    return optax.tree.vdot(params, params)


def _decays(optimizer: Any, like: Params) -> Iterator[bool]:
    """For each product of a scalar and the intercept, whether it is weight decay.

    Without decay, a zero gradient moves the intercept less. Without any other product, such as a
    momentum's share of the position, it moves it more.
    """
    with jax.ensure_compile_time_eval():
        ones, zeros = (Params(*(jnp.full(p.shape, v, p.dtype) for p in like)) for v in (1, 0))
        arguments = (ones, zeros, optimizer.init(ones), ones.intercept.sum())
    traced, _ = _trace(optimizer, _any_value, *arguments)

    def drift(zeroed: int) -> Array:
        program = _zeroing(traced, _INTERCEPT, (product == zeroed for product in count()))
        return abs(jaxpr_as_fun(program)(*jax.tree.leaves(arguments))[_INTERCEPT]).max()

    for product in count():
        with jax.ensure_compile_time_eval():
            worse = drift(product) > drift(-1) + 1e-6
        yield isinstance(worse, jax.core.Tracer) or not worse


def _zeroing(traced: Any, position: int, verdicts: Iterator[bool]) -> Any:
    """The program with products of a scalar and its input at `position` made 0, as `verdicts` say.

    Such a product is how optax's optimizers decay a parameter. Everything else still sees the true
    value, as line searches, trust ratios and averages of iterates must.
    """
    spared = traced.jaxpr.invars[position]

    def edited(equation: Any) -> Any:
        name, inputs, options = equation.primitive.name, equation.invars, equation.params
        uses = [index for index, variable in enumerate(inputs) if variable is spared]
        if len(uses) != 1:
            return equation
        if name == "mul" and inputs[1 - uses[0]].aval.shape == () and next(verdicts):
            return equation.replace(primitive=jax.lax.sub_p, invars=[spared, spared], params={})
        if name == "jit":
            options = options | {"jaxpr": _zeroing(options["jaxpr"], uses[0], verdicts)}
        if name == "cond":
            branches = tuple(
                _zeroing(branch, uses[0] - 1, verdicts) for branch in options["branches"]
            )
            options = options | {"branches": branches}
        return equation.replace(params=options)

    return traced.replace(jaxpr=traced.jaxpr.replace(eqns=[edited(e) for e in traced.eqns]))
