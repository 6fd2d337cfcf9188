"""Evidence on gradient correctness: three plots, and planted bugs judged by four checkers."""

import argparse
import timeit
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import product
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
import pandas as pd
import scipy.optimize
from jax.test_util import check_grads
from planted_bugs import BUGS, Bug, plant

import jaxlr
from jaxlr.check import Case, audit, check_derivative, check_gradient, reference
from jaxlr.check.matrices import stack, unstack
from jaxlr.check.regimes import DTYPES, REGIMES, generate

plt.switch_backend("agg")


def textbook_gradient(params, X, y):
    """Plain P − Y, with the largest logit subtracted."""
    z = X @ params.coef + params.intercept
    P, Y = (jax.nn.sigmoid(z), y) if z.ndim == 1 else (jax.nn.softmax(z), jnp.eye(z.shape[1])[y])
    residual = (P - Y.astype(z.dtype)) / len(X)
    return jaxlr.Params(X.T @ residual, residual.sum(0))


def optax_loss(params, X, y):
    z = X @ params.coef + params.intercept
    if z.ndim == 1:
        return optax.sigmoid_binary_cross_entropy(z, y.astype(z.dtype)).mean()
    return optax.softmax_cross_entropy_with_integer_labels(z, y).mean()


RIGHT = {
    "jaxlr, by hand": jaxlr.manual_gradient,
    "jaxlr, autodiff": jaxlr.autodiff_gradient,
    "optax": jax.jit(jax.grad(optax_loss)),
    "textbook P − Y": jax.jit(textbook_gradient),
}


def tail_errors(fn: Callable, model: str, dtype: str, margins: np.ndarray) -> list[float]:
    """The worst relative error on one row whose label's logit leads by each margin."""
    coef, y = ([1.0], 1) if model == "sigmoid" else ([[1.0, 0.0, 0.0]], 0)
    params = jaxlr.Params(np.array(coef), np.zeros(np.shape(coef)[1:]))
    cases = (Case(params, np.array([[z]]), np.array([y]), {}).astype(dtype) for z in margins)
    pairs = ((fn(*case.arguments), reference.gradient(*case.arguments)) for case in cases)
    return [np.max(abs(np.asarray(got[1], float) / true[1] - 1)) for got, true in pairs]


def plot_tails(output: Path) -> str:
    figure, axes = plt.subplots(2, 2, figsize=(9, 5.5), sharex=True, layout="constrained")
    margins, rows = np.linspace(-20, 60, 160), []
    for ax, (dtype, model) in zip(axes.flat, product(DTYPES, ("sigmoid", "softmax")), strict=True):
        eps = np.finfo(dtype).eps
        errors = {name: tail_errors(fn, model, dtype, margins) for name, fn in RIGHT.items()}
        for (name, values), style in zip(errors.items(), ("-", "-", "-", "--"), strict=True):
            ax.semilogy(margins, np.maximum(values, eps / 10), style, label=name, linewidth=1.2)
        ax.set(title=f"{model}, {dtype}", ylim=(eps / 20, 10))
        rows.append([f"{model}, {dtype}", *(f"{max(e) / eps:.2g}" for e in errors.values())])
    figure.supxlabel("lead of the label's logit")
    figure.supylabel("relative error of the gradient")
    figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=4)
    figure.savefig(output / "tails.png", dpi=90)
    return table(["Worst error, in eps", *RIGHT], rows)


def plot_taylor(ax: plt.Axes) -> None:
    params, X, y, _ = generate("ordinary", "softmax", "float64", np.random.default_rng(0), 0)
    wrong = {
        name: plant(BUGS[name], jaxlr.manual_gradient) for name in ("0.1% too large", "transposed")
    }
    for name, fn in {"right": jaxlr.manual_gradient, **wrong}.items():
        result = check_derivative(partial(jaxlr.loss, X=X, y=y), partial(fn, X=X, y=y), params)
        ax.loglog(result.steps, result.remainders, ".-", label=f"{name}: order {result.order:.2f}")
    ax.set(title="Taylor test", xlabel="step", ylabel="remainder", xlim=(1e-10, 1), ylim=(1e-17, 1))
    ax.legend(loc="upper left", fontsize="small")


def plot_training(ax: plt.Axes) -> None:
    def too_large(params, X, y):
        return jax.tree.map(lambda part: 1.001 * part, jaxlr.manual_gradient(params, X, y))

    X, y = jaxlr.data.iris()
    X = np.asarray(jaxlr.data.standardize(X))
    runs = [(dtype, "by hand", "both") for dtype in DTYPES]
    for dtype, name, gradient in [*runs, ("float32", "0.1% too large", too_large)]:
        with warnings.catch_warnings(action="ignore", category=jaxlr.GradientWarning):
            fit = jaxlr.train(
                X.astype(dtype), y, optimizer=jaxlr.sgd(0.5), gradient=gradient, epochs=1000, tol=0
            )
        ax.semilogy(fit.history.disagreement, linewidth=0.8, label=f"{name}, {dtype}")
    ax.axhline(1, color="black", linestyle="--", linewidth=0.8, label="the rounding bound")
    ax.set(title="Against autodiff, on Iris", xlabel="epoch", ylabel="disagreement")
    ax.legend(loc="center right", fontsize="small")


def plot_convergence(output: Path) -> None:
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
    plot_taylor(left)
    plot_training(right)
    figure.savefig(output / "taylor_and_training.png", dpi=90)


def hard_problems(dtype: str, extras: tuple[str, ...], levels: int, seed: int) -> Iterator[Case]:
    """Each hard regime and model, at severities from mild to extreme."""
    rng = np.random.default_rng(seed)
    for name, regime in list(REGIMES.items())[1:]:
        for model, severity in product(regime.models, np.linspace(0, 1, levels)):
            yield generate(name, model, dtype, rng, severity, extras)


def checkers(case: Case) -> dict[str, Callable[[jaxlr.Params], bool]]:
    """Each checker on this case, as a function that says whether it rejects an answer."""
    params, X, y, options = case
    theta, autodiff = stack(params), stack(jaxlr.autodiff_gradient(params, X, y, **options))

    @cache
    def loss_at(point: bytes) -> jax.Array:
        point = np.frombuffer(point, theta.dtype).reshape(theta.shape)
        return jaxlr.loss(unstack(point), X, y, **options)

    def loss(point):
        return loss_at(np.asarray(point, theta.dtype).tobytes())

    def ours(answer, strict=False):
        result = check_gradient(
            lambda *_: answer, params, X, y, strict=strict, shrink=False, **options
        )
        return result.verdict == "fail"

    def by_check_grads(answer):
        f = jax.custom_vjp(loss)
        f.defvjp(lambda point: (loss(point), None), lambda _, scale: (scale * stack(answer),))
        try:
            check_grads(f, (theta,), order=1, modes=["rev"])
        except AssertionError:
            return True
        return False

    def by_scipy(answer):
        return (
            not scipy.optimize.check_grad(loss, lambda _: stack(answer).ravel(), theta.ravel())
            < 1e-4
        )

    return {
        "jaxlr": ours,
        "jaxlr, strict": partial(ours, strict=True),
        "allclose": lambda answer: not np.allclose(stack(answer), autodiff),
        "check_grads": by_check_grads,
        "check_grad": by_scipy,
    }


def answers(case: Case, extras: tuple[str, ...]) -> Iterator[tuple[str, jaxlr.Params]]:
    """The right functions' answers, and those of each bug that changes the answer here at all."""
    if not extras:
        yield from ((name, fn(*case.arguments)) for name, fn in RIGHT.items())
    right = stack(jaxlr.manual_gradient(*case.arguments, **case.options))
    for name, bug in BUGS.items():
        if bug.needs == extras:
            answer = plant(bug, jaxlr.manual_gradient)(*case.arguments, **case.options)
            if not np.array_equal(stack(answer), right):
                yield name, answer


def trials(dtype: str, levels: int, seed: int) -> Iterator[dict]:
    """One record for each answer: its name, whether it is measurably wrong, and who rejects it."""
    for extras in dict.fromkeys(bug.needs for bug in BUGS.values()):
        for case in hard_problems(dtype, extras, levels, seed):
            judges, true = (
                checkers(case),
                stack(reference.gradient(*case.arguments, **case.options)),
            )
            rounding = abs(
                stack(jaxlr.manual_gradient(*case.arguments, **case.options)) - true
            ).max()
            for name, answer in answers(case, extras):
                wrong = not abs(stack(answer) - true).max() <= 10 * rounding
                yield {"name": name, "wrong": wrong} | {k: f(answer) for k, f in judges.items()}


def bug_tables(dtype: str, levels: int, seed: int) -> str:
    everything = pd.DataFrame(trials(dtype, levels, seed)).set_index("name")
    wrong = everything.pop("wrong")
    counted = everything.index.isin([name for name, bug in BUGS.items() if not bug.strict])
    groups = {name: everything[everything.index == name] for name in BUGS}
    groups["**all, less the bug that needs strict**"] = everything[counted]
    groups["**those measurably wrong**"] = everything[counted & wrong]
    caught = [[k, str(len(g)), *(f"{v:.1%}" for v in g.mean())] for k, g in groups.items()]
    right = {name: everything[everything.index == name] for name in RIGHT}
    alarms = [[k, str(len(g)), *map(str, g.sum())] for k, g in right.items()]
    titled = {f"Caught, {dtype}": caught, f"Right functions rejected, {dtype}": alarms}
    return "\n\n".join(table([k, "trials", *everything], rows) for k, rows in titled.items())


def audit_row(name: str, bug: Bug) -> list[str]:
    result = audit(plant(bug, jaxlr.manual_gradient), strict=bug.strict)
    regime, failure = next(iter(result.failures.items()), ("", None))
    cause = (failure.cause or "") if failure is not None else ""
    return [name, result.verdict, f"{len(result.failures)} of {len(result.regimes)}", regime, cause]


def timings() -> str:
    """First calls, so compilation is included."""
    rng = np.random.default_rng(0)
    large = generate("ordinary", "softmax", "float64", rng, 0, shape=(100_000, 100, 10))
    calls = {
        "audit": partial(audit, jaxlr.manual_gradient),
        "check_gradient": partial(check_gradient, jaxlr.manual_gradient, *large.arguments),
    }
    rows = [[name, f"{timeit.timeit(call, number=1):.1f}"] for name, call in calls.items()]
    return table(["Time", "seconds"], rows)


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("output"), help="folder to write to")
    parser.add_argument("--levels", type=int, default=9, help="severities a regime and model")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    tables = [timings()]
    plot_convergence(arguments.output)
    with jax.enable_x64(True), np.errstate(all="ignore"):
        tables.append(plot_tails(arguments.output))
        tables += [bug_tables(dtype, arguments.levels, arguments.seed) for dtype in DTYPES]
    header = ["audit", "verdict", "regimes failed", "first", "likely cause"]
    tables.append(table(header, [audit_row(name, bug) for name, bug in BUGS.items()]))
    report = "\n\n".join(tables) + "\n"
    (arguments.output / "gradient_report.md").write_text(report, encoding="utf-8")
    print(report)


if __name__ == "__main__":
    main()
