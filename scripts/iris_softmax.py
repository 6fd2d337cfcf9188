"""Softmax regression on Iris by plain gradient descent, with both gradients computed each step."""

import argparse
from pathlib import Path

import jax
import numpy as np
from matplotlib import pyplot

import jaxlr
from jaxlr import data, plot

RATE, REPORT_EVERY = 0.001, 500


def run(X, y, seed):
    """One random 80/20 split, scaled by its training rows. Returns the fit and its test scores."""
    X_train, X_test, y_train, y_test = data.split(X, y, stratify=False, seed=seed)
    X_train, X_test = (data.standardize(rows, like=X_train, ddof=1) for rows in (X_train, X_test))
    fit = jaxlr.train(
        X_train,
        y_train,
        init=jaxlr.init_params(4, 3, key=jax.random.key(seed), scale=0.1),
        optimizer=jaxlr.sgd(RATE),
        reduction="sum",
        min_improvement=1e-4,
    )
    return fit, jaxlr.evaluate(fit, X_test, y_test)


def show_both_gradients(X, y):
    """Their digits side by side, for the first species' weights at a random point."""
    with jax.enable_x64(True):
        params = jaxlr.init_params(4, 3, key=jax.random.key(0), scale=0.1)
        rows = X.to_numpy(), np.unique(y, return_inverse=True)[1]
        for name, gradient in (
            ("by hand", jaxlr.manual_gradient),
            ("jax.grad", jax.grad(jaxlr.loss)),
        ):
            print(f"  {name:9}", *(f"{g:19.16f}" for g in gradient(params, *rows).coef[:, 0]))


def save_plots(X, y, fit, folder):
    folder.mkdir(parents=True, exist_ok=True)
    figure, (raw, scaled) = pyplot.subplots(2, figsize=(8, 7), layout="constrained")
    plot.violins(X, y, ax=raw).set(title="As measured", ylabel="centimetres")
    plot.violins(data.standardize(X, ddof=1), y, ax=scaled)
    scaled.set(title="Standardised", ylabel="standard deviations")
    figure.savefig(folder / "softmax_violins.png", dpi=150)
    plot.cost_curve(fit, every=REPORT_EVERY).figure.savefig(folder / "softmax_cost.png", dpi=150)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("output"), help="folder for the plots")
    parser.add_argument("--splits", type=int, default=100, help="random splits to score")
    args = parser.parse_args()

    X, y = data.iris()
    fit, scores = run(X, y, seed=0)
    print(f"each update: P = softmax(X W + b);  W -= {RATE} X'(P - Y);  b -= {RATE} sum(P - Y)")
    for update in range(0, fit.steps, REPORT_EVERY):
        print(f"cost after {update:6,} updates: {fit.history.loss[update]:.4f}")
    print(f"{fit.status} after {fit.steps:,} updates, at cost {fit.loss:.4f}")
    worst = fit.history.disagreement.max()
    print(f"X'(P - Y) and jax.grad differ by at most {worst:.2g} of what rounding can explain")
    show_both_gradients(X, y)
    print(f"test accuracy: {scores.accuracy:.1%}")

    spread = [scores.accuracy, *(run(X, y, seed)[1].accuracy for seed in range(1, args.splits))]
    print(
        f"over {len(spread)} random splits: mean {np.mean(spread):.1%}, "
        f"worst {min(spread):.1%}, best {max(spread):.1%}"
    )
    save_plots(X, y, fit, args.output)
    print(f"plots saved in {args.output}")


if __name__ == "__main__":
    main()
