"""Runs jaxlr's checks and their peers on the same planted bugs and the same inputs.

Each judge says whether it rejects an answer. Ours does so only with a verdict of "fail".
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import groupby, product

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax.test_util import check_grads

import jaxlr
from jaxlr import check
from jaxlr.check.matrices import gradient, matrices, stack, unstack
from jaxlr.check.regimes import Shape, generate, regimes_of

from .bug import Bug

LARGE = [Shape(rows=1024), Shape(rows=1301), Shape(features=333), Shape(9, classes=2500)]

# After its fast mode has failed, gradcheck builds the whole Jacobian only to word its message.
sys.modules["torch.autograd.gradcheck"]._run_slow_mode_and_get_error = lambda *_, **__: ""


def accepts(run: Callable[[], object]) -> bool:
    with suppress(AssertionError, RuntimeError):
        return run() is not False
    return False


def by_gradcheck(f: Callable, vjp: Callable, x: np.ndarray, order: int = 1) -> bool:
    """`torch.autograd.gradcheck` on a function of one array and its claimed backward pass."""

    class Claim(torch.autograd.Function):
        @staticmethod
        def forward(ctx, at):
            return torch.tensor(np.array(f(at.detach().numpy())), dtype=at.dtype)

        @staticmethod
        def backward(ctx, cotangent):
            return torch.tensor(np.array(vjp(cotangent.numpy())), dtype=cotangent.dtype)

    at = torch.tensor(x, requires_grad=True)
    if not accepts(lambda: torch.autograd.gradcheck(Claim.apply, at, fast_mode=x.size > 200)):
        return True
    if order == 1:
        return False
    slope = jax.grad(lambda x: f(x).sum())  # As `gradgradcheck` does.
    return by_gradcheck(slope, lambda c: jax.vjp(slope, x)[1](c)[0], x)


def peers(f: Callable, x: np.ndarray, autodiff: np.ndarray) -> Callable[[np.ndarray], dict]:
    """The peers' rejections of a claimed Jacobian of f, whose last axes are those of x."""
    remembered = cache(lambda at: np.asarray(f(np.frombuffer(at, x.dtype).reshape(x.shape))))

    def value(at):
        return remembered(np.asarray(at, x.dtype).tobytes())

    def rejections(claimed):
        def vjp(cotangent):
            return np.tensordot(cotangent, claimed, np.ndim(cotangent)).astype(x.dtype)

        wrapped = jax.custom_vjp(value)
        wrapped.defvjp(lambda at: (value(at), None), lambda _, c: (vjp(np.asarray(c)),))
        return {
            "allclose": not np.allclose(claimed, autodiff),
            "check_grads": not accepts(lambda: check_grads(wrapped, (x,), 1, ["rev"])),
            "gradcheck": by_gradcheck(value, vjp, x),
        }

    return rejections


@partial(jax.jit, static_argnames="loss")
def mean_loss(theta, X, y, options, loss):
    if X is None:
        return (loss or cross_entropy)(theta, y).mean()
    if loss:
        return loss(X @ theta[:-1] + theta[-1], y).mean()
    return jaxlr.loss(unstack(theta), X, y, **options)


def cross_entropy(z, y):
    if z.ndim == 1:
        return jax.nn.softplus((1 - 2 * y) * z)
    return -jnp.take_along_axis(jax.nn.log_softmax(z), y[:, None], 1)[:, 0]


mean_gradient = jax.jit(jax.grad(mean_loss), static_argnames="loss")


def hard_cases(bug: Bug, dtype: str, levels: int, seed: int) -> Iterator[check.Case]:
    """Each regime from mild to extreme, and four large shapes."""
    rng, in_logits = np.random.default_rng(seed), bug.kind == "logits"
    options = {"loss": bug.loss} if bug.loss else {}
    draw = partial(generate, extras=bug.needs, options=options, in_logits=in_logits)
    for (name, regime), severity in product(
        regimes_of(in_logits).items(), np.linspace(0, 1, levels)
    ):
        if bug.model in regime.models:
            yield draw(name, bug.model, dtype, rng, severity)
    yield from (draw("ordinary", bug.model, dtype, rng, 0, shape=shape) for shape in LARGE)


def gradient_trials(bugs: list[Bug], dtype: str, levels: int, seed: int) -> Iterator[dict]:
    """Bugs of one kind, model and loss, on each case where they change the answer."""
    for case in hard_cases(bugs[0], dtype, levels, seed):
        options = {k: v for k, v in case.options.items() if k != "loss"}
        x, true = stack(case.params) if case.params else case.X, gradient(matrices(case))
        if not (abs(true) < np.finfo(dtype).max).all():
            continue
        fixed = {"X": case.params and case.X, "y": case.y, "options": options, "loss": bugs[0].loss}
        by_peers = peers(partial(mean_loss, **fixed), x, mean_gradient(x, **fixed))
        ours = check.check_gradient if case.params else check.check_logit_gradient

        @cache
        def rejections(answer: bytes, case=case, x=x, ours=ours, by_peers=by_peers) -> dict:
            claimed = np.frombuffer(answer, x.dtype).reshape(x.shape)
            given = unstack(claimed) if case.params else claimed
            run = partial(ours, lambda *_: given, *case.arguments, shrink=False, **case.options)
            return {"jaxlr": run().verdict == "fail"} | by_peers(claimed)

        for bug in bugs:
            answers = (bug.code(*case.arguments, planted, **options) for planted in (False, True))
            right, wrong = (
                np.asarray(stack(jaxlr.Params(*a)) if case.params else a, dtype) for a in answers
            )
            if not np.array_equal(right, wrong, equal_nan=True):
                rounding = max(abs(right - true).max(), np.finfo(dtype).eps * abs(true).max())
                is_measurable = not abs(wrong - true).max() <= 10 * rounding
                yield record(bug, is_measurable, *(rejections(a.tobytes()) for a in (right, wrong)))


def record(bug: Bug, is_measurable: bool, alarms: dict, rejections: dict) -> dict:
    fields = {("bug", ""): bug.code.__name__, ("measurable", ""): is_measurable}
    fields |= {("alarm", judge): alarm for judge, alarm in alarms.items()}
    return fields | {("rejects", judge): rejects for judge, rejects in rejections.items()}


def function_trials(bug: Bug, dtype: str, levels: int, seed: int) -> Iterator[dict]:
    """A derivative rule or a Jacobian, at random points of size 0.5 to 4."""
    rng = np.random.default_rng(seed)
    for size in np.geomspace(0.5, 4, levels):
        args = [(size * rng.normal(size=shape)).astype(dtype) for shape in bug.shapes]
        judge = partial(rule_rejections if bug.kind == "rule" else jacobian_rejections, bug, args)
        yield record(bug, True, judge(False), judge(True))


def rule_rejections(bug: Bug, args: list[np.ndarray], planted: bool) -> dict:
    """`allclose` is given the right rule to compare with, which a user would not have."""
    x, ends = np.concatenate(args, None), np.cumsum([a.size for a in args])[:-1]

    def flat(f):
        return lambda x: f(*map(jnp.reshape, jnp.split(x, ends), bug.shapes, strict=True))

    def top(f):
        return jax.jit(jax.jacrev(f if bug.order == 1 else jax.jacrev(f)))(x)

    f, right = bug.code(planted), bug.code(False)
    fails = check.check_autodiff(f, *args, order=bug.order).verdict == "fail"
    jitted = jax.jit(flat(f))
    return {
        "jaxlr": fails,
        "allclose": not np.allclose(top(flat(f)), top(flat(right))),
        "check_grads": not accepts(lambda: check_grads(f, args, bug.order, ["rev"])),
        "gradcheck": by_gradcheck(jitted, lambda c: jax.vjp(jitted, x)[1](c)[0], x, bug.order),
    }


def jacobian_rejections(bug: Bug, args: list[np.ndarray], planted: bool) -> dict:
    """`allclose` is given the right Jacobian in float64."""
    (f, jacobian), (x,) = bug.code(planted), args
    fails = check.check_derivative(f, jacobian, x).verdict == "fail"
    by_peers = peers(f, x, bug.code(False)[1](x.astype(float)))
    return {"jaxlr": fails} | by_peers(jacobian(x))


def trials(bugs: list[Bug], dtype: str, levels: int, seed: int) -> Iterator[dict]:
    """One record a trial: who rejects the wrong answer, and who rejects the right one."""

    def setting(bug: Bug) -> str:
        return str((bug.kind, bug.model, bug.loss and bug.loss.__name__, bug.needs))

    for _, (first, *others) in groupby(sorted(bugs, key=setting), setting):
        if first.kind in ("weights", "logits"):
            yield from gradient_trials([first, *others], dtype, levels, seed)
        else:
            for bug in (first, *others):
                yield from function_trials(bug, dtype, levels, seed)


def verdict(bug: Bug, planted: bool, dtype: str) -> check.AuditResult:
    """What a user would run: `audit` for a gradient, and otherwise one check at a random point."""
    if bug.kind in ("weights", "logits"):
        layout = "params" if bug.kind == "weights" else "logits"
        settings = {"loss": bug.loss, "models": bug.model, "extras": bug.needs, "layout": layout}
        return check.audit(
            lambda *args, **options: bug.code(*args, planted, **options), dtypes=dtype, **settings
        )
    args = [np.random.default_rng(i).normal(size=s).astype(dtype) for i, s in enumerate(bug.shapes)]
    if bug.kind == "rule":
        return check.check_autodiff(bug.code(planted), *args, order=bug.order)
    return check.check_derivative(*bug.code(planted), *args)
