"""Setosa against versicolor by plain gradient descent, beside scikit-learn's penalised fit."""

import argparse
from pathlib import Path

import jax
import numpy as np
from matplotlib import pyplot
from sklearn.linear_model import LogisticRegression

import jaxlr
from jaxlr import data, plot

RATE = 0.5


def two_species():
    """The petals of two species, split 80/20 and scaled by the training rows."""
    X, y = data.iris()
    rows = y != "virginica"
    X_train, X_test, y_train, y_test = data.split(
        X.loc[rows, ["petal_length", "petal_width"]], y[rows]
    )
    return data.standardize(X_train), data.standardize(X_test, like=X_train), y_train, y_test


def descend(X, y, rate):
    """A thousand full-batch updates from small random weights, with both gradients each time."""
    start = jaxlr.init_params(2, 2, key=jax.random.key(0), scale=0.01)
    options = {"reduction": "sum", "epochs": 1000, "tol": 0, "record_params": True}
    return jaxlr.train(X, y, init=start, optimizer=jaxlr.sgd(rate), **options)


def save_plots(fit, peer, training, test, folder):
    folder.mkdir(parents=True, exist_ok=True)
    cost = plot.cost_curve(fit)
    cost.plot(descend(*training, RATE / 100).history.loss, "--", color="black")
    cost.legend([f"rate {RATE}: one leap", f"rate {RATE / 100}: a fall that never ends"])
    cost.set_xscale("symlog", linthresh=1)  # Logarithmic, with room for update 0.
    cost.set(yscale="log", xlim=(-0.1, None), xlabel="updates done")
    cost.figure.savefig(folder / "binary_cost.png", dpi=150)
    figure, axes = pyplot.subplots(1, 2, figsize=(11, 4.8), layout="constrained")
    predictors = {"jaxlr, no penalty": fit, "scikit-learn, C = 1": peer}
    for ax, (title, predictor) in zip(axes, predictors.items(), strict=True):
        plot.decision_regions(predictor, *training, test=test, ax=ax)
        ax.set(title=title, xlabel="petal length, standardised", ylabel="petal width, standardised")
    figure.savefig(folder / "binary_regions.png", dpi=150)


def explain_separation(fit, X, y):
    lengths = np.linalg.norm(fit.history.params.coef, axis=1)
    best = jaxlr.train(X, y, l2=1, reduction="sum")
    print(
        "\nA line separates these two species, so longer weights always lower the cost, and no\n"
        "finite weights are best. Their length depends on the rate and on when training stops:"
    )
    for update in (1, 10, 100, 1000):
        print(f"  |w| after {update:5,} updates: {lengths[update]:.6f}")
    print(
        "The first update overshoots so far that the gradient all but vanishes. Only the\n"
        "direction of w says anything about the flowers. With a penalty, as in scikit-learn,\n"
        f"there is an optimum: l2=1 gives |w| = {np.linalg.norm(best.params.coef):.2f}.\n"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("output"), help="folder for the plots")
    args = parser.parse_args()

    X_train, X_test, y_train, y_test = two_species()
    fit = descend(X_train, y_train, RATE)
    peer = LogisticRegression().fit(X_train, y_train)  # Its default penalty is C = 1.
    print(f"each update: p = sigmoid(X w + b);  w -= {RATE} X'(p - y);  b -= {RATE} sum(p - y)")
    print(f"cost {fit.history.loss[0]:.4g} at the start, and {fit.loss:.4g} after 1,000 updates")
    worst = fit.history.disagreement.max()
    print(f"X'(p - y) and jax.grad differ by at most {worst:.2g} of what rounding can explain")
    explain_separation(fit, X_train, y_train)
    print(f"test accuracy: {jaxlr.evaluate(fit, X_test, y_test).accuracy:.1%}")
    print(f"scikit-learn's test accuracy: {peer.score(X_test, y_test):.1%}")
    save_plots(fit, peer, (X_train, y_train), (X_test, y_test), args.output)
    print(f"plots saved in {args.output}")


if __name__ == "__main__":
    main()
