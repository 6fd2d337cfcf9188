"""Plots of a `Fit`: its training, its coefficients and its choice of penalty."""

from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes

from jaxlr.fitting.result import CrossValidation, Fit
from jaxlr.model.params import Params
from jaxlr.plot import style

_UNITS = "log-odds per unit"
_STANDARD_UNITS = "log-odds per SD or level"


def cost_curve(fit: Fit, *, every: int | None = None, ax: Axes | None = None) -> Axes:
    """The objective during training, and any validation loss.

    Args:
        fit: A trained model.
        every: Put a dot at each so many epochs.
        ax: Where to draw. By default, a new figure.

    Returns:
        The Axes.

    >>> import jaxlr
    >>> fit = jaxlr.train(*jaxlr.data.iris(), l2=0.01)
    >>> cost_curve(fit).get_xlabel()
    'epochs done'
    """
    if fit.status == "given":
        raise ValueError("this fit was made from parameters, so it has no history to plot")
    ax, costs = style.canvas(ax), np.append(fit.history.loss, fit.loss)
    dots = "o" if every or len(costs) <= 30 else ""
    lines = ax.plot(costs, color=style.colour(0), marker=dots, markevery=every, markersize=4)
    if (held := fit.history.validation_loss) is not None:
        lines += ax.plot(np.arange(len(held)) + 1, held, "--", color=style.colour(1))
        style.legend(ax, lines, ["training objective", "validation log-loss"])
    if costs.min() > 0 and costs.max() > 20 * costs.min():
        ax.set_yscale("log")
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    return style.describe(ax, "Cost", "epochs done", f"objective ({fit.settings.reduction})")


def _largest(sizes: np.ndarray, most: int) -> tuple[np.ndarray, str]:
    """The positions of the largest, in order of size, and a title's words for the cut."""
    cut = f", the largest {most} of {len(sizes):,}" if len(sizes) > most else ""
    return np.argsort(-sizes, kind="stable")[:most], cut


def _slopes(fit: Fit) -> tuple[tuple[str, ...], np.ndarray]:
    """The contrasts, less the intercept."""
    (names, values), first = fit.contrasts(), int(fit.settings.intercept)
    if len(names) == first:
        raise ValueError("this fit has no coefficients but its intercept")
    return names[first:], values[first:]


def _steps(fit: Fit, names: tuple[str, ...]) -> np.ndarray:
    """A typical change in each term: one standard deviation of a number, and 1 for a level."""
    known = {} if fit.deviations is None else zip(fit.schema.numeric, fit.deviations, strict=True)
    deviations = dict(known)
    return np.array([deviations.get(name, 1.0) for name in names])


def coefficients(
    fit: Fit, *, most: int = 30, standardized: bool = False, ax: Axes | None = None
) -> Axes:
    """The coefficients with the largest effects: bars for two classes, and a heat map for more.

    Terms are ranked by the effect of one standard deviation, or of a level against its reference,
    so a column's units do not decide whether it is shown.

    Args:
        fit: A trained model.
        most: How many terms to show.
        standardized: Draw those effects, and not the coefficients in the user's units. It needs a
            fit with `standardize=True`.
        ax: Where to draw. By default, a new figure.

    Returns:
        The Axes.

    >>> import jaxlr
    >>> fit = jaxlr.train(*jaxlr.data.iris(), l2=0.01)
    >>> coefficients(fit, most=2).get_title()
    'Coefficients, the largest 2 of 4'
    """
    if standardized and not (fit.settings.standardize and fit.deviations is not None):
        raise ValueError("standardized=True needs a fit that was trained with standardize=True")
    names, values = _slopes(fit)
    effects = (values.T * _steps(fit, names)).T
    shown, cut = _largest(abs(effects).reshape(len(names), -1).max(1), most)
    values, units = (effects, _STANDARD_UNITS) if standardized else (values, _UNITS)
    labels = [style.short(names[j]) for j in shown]
    width, height = 0.07 * max(map(len, labels)), 2.2 + 0.24 * len(shown)
    if values.ndim == 1:
        ax = style.canvas(ax, 5.5 + width, height)
        colours = [style.colour(int(value > 0)) for value in values[shown]]
        ax.bar_label(
            ax.barh(range(len(shown)), values[shown], color=colours), fmt="%.3g", padding=2, size=8
        )
        ax.axvline(0, color="black", linewidth=0.8)
        ax.use_sticky_edges = False
        ax.margins(x=0.15)
        ax.set_ylim(len(shown) - 0.4, -0.6)
        across = f"{units}, {style.short(fit.classes[1])} against {style.short(fit.classes[0])}"
    else:
        tall = 0.05 * max(len(style.short(name)) for name in fit.classes)
        ax = style.canvas(ax, min(4.5 + 0.24 * len(fit.classes), 16) + width, height + tall)
        limit, across = abs(values[shown]).max() or 1, fit.comparison()
        image = ax.imshow(values[shown], cmap="PuOr_r", vmin=-limit, vmax=limit, aspect="auto")
        ax.figure.colorbar(image, ax=ax, label=units)
        style.name_ticks(ax.xaxis, fit.classes)
    style.name_ticks(ax.yaxis, labels)
    return style.describe(ax, f"Coefficients{cut}", across, "term")


def _search(fit: Fit) -> CrossValidation:
    if fit.cv is None:
        raise ValueError('this fit has no penalty search; train with l2="cv" or l1="cv"')
    return fit.cv


def _penalty_axis(ax: Axes, cv: CrossValidation) -> tuple[object, str]:
    """Marks the chosen penalty on a logarithmic axis that has room for a penalty of 0."""
    if (cv.grid > 0).all():
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=cv.grid[cv.grid > 0].min(initial=1.0))
    return ax.axvline(cv.best, **style.GUIDE), f"chosen: {cv.best:.3g}"


def cv_curve(fit: Fit, *, ax: Axes | None = None) -> Axes:
    """The held-out log-loss of each penalty, with its standard error over the folds.

    Args:
        fit: A model whose `l2` or `l1` was "cv" or a list.
        ax: Where to draw. By default, a new figure.

    Returns:
        The Axes.

    >>> import jaxlr
    >>> fit = jaxlr.train(*jaxlr.data.iris(), l2=[1, 0.1])
    >>> cv_curve(fit).get_xlabel()
    'l2 penalty'
    """
    cv, ax = _search(fit), style.canvas(ax)
    handles: list[object] = [*ax.plot(cv.grid, cv.loss, "o-", color=style.colour(0), markersize=4)]
    labels = ["held-out log-loss"]
    if cv.se is not None and cv.one_se is not None:
        band = (cv.loss - cv.se, cv.loss + cv.se)
        handles.append(ax.fill_between(cv.grid, *band, color=style.colour(0), alpha=0.2))
        handles.append(ax.axvline(cv.one_se, **{**style.GUIDE, "linestyle": ":"}))
        labels += ["± 1 standard error", f"strongest within that: {cv.one_se:.3g}"]
    line, chosen = _penalty_axis(ax, cv)
    style.legend(ax, [*handles, line], [*labels, chosen])
    return style.describe(ax, "Cross-validation", f"{cv.penalty} penalty", "log-loss")


def penalty_path(fit: Fit, *, most: int = 12, ax: Axes | None = None) -> Axes:
    """The coefficients as the penalty changes. With more than two classes, each line is the norm
    of a term's coefficients.

    Args:
        fit: A model whose `l2` or `l1` was "cv" or a list.
        most: How many terms to show, ranked as `coefficients` ranks them.
        ax: Where to draw. By default, a new figure.

    Returns:
        The Axes.

    >>> import jaxlr
    >>> fit = jaxlr.train(*jaxlr.data.iris(), l2=[1, 0.1])
    >>> penalty_path(fit, most=2).get_title()
    'Penalty path, the largest 2 of 4'
    """
    cv = _search(fit)
    names, binary = _slopes(fit)[0], len(fit.classes) == 2
    fits = (replace(fit, params=Params(*point)) for point in zip(*cv.path, strict=True))
    path = np.stack([_slopes(each)[1] for each in fits])
    path = path if binary else np.linalg.norm(path, axis=2)
    shown, cut = _largest(abs(path).max(0) * _steps(fit, names), most)
    labels = [style.short(names[j]) for j in shown]
    ax = style.canvas(ax, 6 + style.legend_width([*labels, "chosen: 0.000123"]))
    lines = [
        ax.plot(cv.grid, path[:, j], color=style.colour(i), linestyle=style.dash(i))[0]
        for i, j in enumerate(shown)
    ]
    line, chosen = _penalty_axis(ax, cv)
    style.legend(ax, [*lines, line], [*labels, chosen], beside=True)
    height = _UNITS if binary else f"norm over the classes, {_UNITS}"
    return style.describe(ax, f"Penalty path{cut}", f"{cv.penalty} penalty", height)
