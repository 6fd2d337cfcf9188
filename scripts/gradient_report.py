"""Evidence on gradient correctness: plots, timings, and planted bugs judged beside three peers."""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
import pandas as pd
from planted import held_out, known, trials
from planted.bug import Bug
from planted_bugs import BUGS, plant

import jaxlr
from jaxlr.check import (
    Case,
    audit,
    check_derivative,
    check_gradient,
    check_logit_gradient,
    reference,
)
from jaxlr.check.regimes import DTYPES, MODELS, generate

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


def cross_entropy_bugs() -> Iterator[Bug]:
    """The bugs of planted_bugs.py in both models, less the one that only `strict` counts."""
    for (name, bug), model in product(BUGS.items(), MODELS):

        def code(params, X, y, planted, bug=bug, **options):
            fn = plant(bug, jaxlr.manual_gradient) if planted else jaxlr.manual_gradient
            return fn(params, X, y, **options)

        code.__name__ = name
        if not bug.strict:
            yield Bug("weights", code, model, needs=bug.needs)


SETS = {"development": [*cross_entropy_bugs(), *known.BUGS], "held-out": held_out.BUGS}


def trial_tables(name: str, dtype: str, levels: int, seed: int) -> str:
    found = pd.DataFrame(trials.trials(SETS[name], dtype, levels, seed))
    found.columns = pd.MultiIndex.from_tuples(found.columns)
    caught, measurable = found.rejects & ~found.alarm, found.measurable
    rates = {
        "**rejects the bug and accepts the right code**": caught,
        "**the same, where the error is measurable**": caught[measurable],
        "**rejects the bug, where the error is measurable**": found.rejects[measurable],
        "**rejects the right code**": found.alarm,
    } | dict(iter(caught[measurable].groupby(found.bug, sort=False)))
    rows = [[k, str(len(g)), *(f"{v:.1%}" for v in g.mean())] for k, g in rates.items()]
    rows.insert(4, ["**the same, counted**", str(len(found)), *map(str, found.alarm.sum())])
    return table([f"The {name} set, {dtype}", "trials", *caught], rows)


def audit_table(name: str) -> str:
    """Each bug's verdict, and its right twin's. A bug planted in both models counts once."""
    bugs = {bug.code.__name__: bug for bug in SETS[name]}
    settings = list(product(DTYPES, (True, False)))
    rows = [
        [k, *(trials.verdict(b, p, dtype).verdict for dtype, p in settings)]
        for k, b in bugs.items()
    ]
    header = [f"{dtype}, {'bug' if planted else 'right'}" for dtype, planted in settings]
    return table([f"The {name} set: {len(bugs)} bugs", *header], rows)


def timings() -> str:
    """First calls, so compilation is included."""
    rng = np.random.default_rng(0)
    large = generate("ordinary", "softmax", "float64", rng, 0, shape=(100_000, 100, 10))
    logits, y = rng.normal(size=(16, 100_000)).astype("f4"), rng.integers(100_000, size=16)
    calls = {
        "audit, jaxlr.manual_gradient": partial(audit, jaxlr.manual_gradient),
        "audit, NumPy softmax": partial(audit, known.in_weights(known.residual), models="softmax"),
        "audit, NumPy focal": partial(
            audit, known.in_weights(known.focal_residual), loss=known.focal
        ),
        "audit, NumPy label-smoothed logits": partial(
            audit, known.smoothed_residual, loss=known.smoothed, layout="logits", reduction="sum"
        ),
        "check_gradient, 100,000 × 100 × 10": partial(
            check_gradient, jaxlr.manual_gradient, *large.arguments
        ),
        "check_logit_gradient, 16 × 100,000": partial(
            check_logit_gradient, known.residual, logits, y, reduction="sum"
        ),
        "the same, label-smoothed": partial(
            check_logit_gradient,
            known.smoothed_residual,
            logits,
            y,
            reduction="sum",
            loss=known.smoothed,
        ),
    }
    rows = []
    for name, call in calls.items():
        wall, cpu, verdict = time.perf_counter(), time.process_time(), call().verdict
        rows.append(
            [name, verdict, f"{time.perf_counter() - wall:.1f}", f"{time.process_time() - cpu:.1f}"]
        )
    return table(["Call", "verdict", "seconds", "CPU seconds"], rows)


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def sections(part: str, arguments: argparse.Namespace) -> Iterator[str]:
    if part == "timings":
        yield timings()
    elif part == "plots":
        plot_convergence(arguments.output)
        with jax.enable_x64(True):
            yield plot_tails(arguments.output)
    for name in arguments.sets if part in ("trials", "audits") else ():
        with jax.enable_x64(True), warnings.catch_warnings(action="ignore"):
            if part == "audits":
                yield audit_table(name)
            else:
                yield from (trial_tables(name, d, arguments.levels, arguments.seed) for d in DTYPES)


def main() -> None:
    parts = ["timings", "plots", "trials", "audits"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--sets", nargs="+", choices=list(SETS), default=list(SETS))
    parser.add_argument("--output", type=Path, default=Path("output"), help="folder to write to")
    parser.add_argument("--levels", type=int, default=3, help="severities a regime")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    with (arguments.output / "gradient_report.md").open("w", encoding="utf-8") as report:
        for section in (text for part in arguments.parts for text in sections(part, arguments)):
            print(section, end="\n\n", flush=True)
            print(section, end="\n\n", file=report)


if __name__ == "__main__":
    main()
