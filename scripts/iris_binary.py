"""Setosa against versicolor by plain gradient descent, beside scikit-learn's penalised fit."""

import argparse
from pathlib import Path

import jax
from matplotlib import pyplot
from sklearn.linear_model import LogisticRegression

import jaxlr
from jaxlr import data, plot


def two_species():
    """The petals of two species, split 80/20 and scaled by the training rows."""
    X, y = data.iris()
    rows = y != "virginica"
    X_train, X_test, y_train, y_test = data.split(
        X.loc[rows, ["petal_length", "petal_width"]], y[rows]
    )
    return data.standardize(X_train), data.standardize(X_test, like=X_train), y_train, y_test


def save_plots(fit, peer, training, test, folder):
    folder.mkdir(parents=True, exist_ok=True)
    cost = plot.cost_curve(fit)
    cost.set_xscale("symlog", linthresh=1)  # The first update does nearly all the work.
    cost.set_xlim(left=-0.1)
    cost.figure.savefig(folder / "binary_cost.png", dpi=150)
    figure, axes = pyplot.subplots(1, 2, figsize=(11, 4.8), layout="constrained")
    predictors = {"jaxlr, no penalty": fit, "scikit-learn, C = 1": peer}
    for ax, (title, predictor) in zip(axes, predictors.items(), strict=True):
        plot.decision_regions(predictor, *training, test=test, ax=ax)
        ax.set(title=title, xlabel="petal length, standardised", ylabel="petal width, standardised")
    figure.savefig(folder / "binary_regions.png", dpi=150)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("output"), help="folder for the plots")
    args = parser.parse_args()

    X_train, X_test, y_train, y_test = two_species()
    fit = jaxlr.train(
        X_train,
        y_train,
        init=jaxlr.init_params(2, 2, key=jax.random.key(0), scale=0.01),
        optimizer=jaxlr.sgd(0.5),
        reduction="sum",
        epochs=1000,
        tol=0,
    )
    peer = LogisticRegression().fit(X_train, y_train)  # Its default penalty is C = 1.
    print(fit)
    worst = fit.history.disagreement.max()
    print(f"manual and autodiff gradients differ by at most {worst:.2g} of the rounding bound")
    print(f"test accuracy: {jaxlr.evaluate(fit, X_test, y_test).accuracy:.1%}")
    print(f"scikit-learn's test accuracy: {peer.score(X_test, y_test):.1%}")
    save_plots(fit, peer, (X_train, y_train), (X_test, y_test), args.output)
    print(f"plots saved in {args.output}")


if __name__ == "__main__":
    main()
