from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib import pyplot
from matplotlib.figure import Figure
from sklearn import metrics
from sklearn.calibration import calibration_curve

import jaxlr
from jaxlr import plot
from jaxlr.data import iris

AWKWARD = "_$\\nosuchsymbol$ and a name that goes on for rather too long {}"


@pytest.fixture(autouse=True)
def headless():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def binary():
    X, y = (part[50:] for part in iris())
    fit = jaxlr.train(X, y, l2=[1, 0.1, 0.01], folds=2)
    return fit, jaxlr.evaluate(fit, X, y), jaxlr.predict_proba(fit, X)[:, 1], y == "virginica"


def test_26_awkward_names_stay_text_and_inside_the_figure():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(260, 2)), columns=map(AWKWARD.format, "xy"))
    y = [AWKWARD.format(k) for k in range(26)] * 10
    fit = jaxlr.train(X, y, l2=[1, 0.1], folds=2)
    scores = jaxlr.evaluate(fit, X, y)
    drawn = [plot.confusion(scores), plot.roc(scores), plot.coefficients(fit)]
    drawn += [plot.penalty_path(fit), plot.violins(X, y), plot.decision_regions(fit, X, y)]
    for ax in drawn:
        ax.figure.draw_without_rendering()  # As mathtext, these names would raise.
        assert ax.get_title() and ax.get_xlabel() and ax.get_ylabel()
        used = ax.figure.get_tightbbox()
        assert min(used.min) >= 0 and (used.max <= ax.figure.get_size_inches()).all(), ax
    boxes = [label.get_window_extent() for label in drawn[0].get_yticklabels()]
    assert len(boxes) == 26 and not any(a.overlaps(b) for a, b in pairwise(boxes))
    assert len(drawn[1].get_legend().get_texts()) == 26


def test_roc_is_scikit_learns_curve(binary):
    _, scores, p, positive = binary
    expected = metrics.roc_curve(positive, p, drop_intermediate=False)[:2]
    np.testing.assert_allclose(plot.roc(scores).lines[1].get_data(), expected)


def test_calibration_is_scikit_learns_curve(binary):
    _, scores, p, positive = binary
    expected = calibration_curve(positive, p, n_bins=4, strategy="quantile")[::-1]
    np.testing.assert_allclose(plot.calibration(scores, bins=4).lines[0].get_data(), expected)


def test_plots_of_a_fit_draw_its_numbers_on_the_given_axes(binary):
    fit, axes = binary[0], Figure().subplots(4)
    functions = (plot.cost_curve, plot.coefficients, plot.cv_curve, plot.penalty_path)
    assert [draw(fit, ax=ax) for draw, ax in zip(functions, axes, strict=True)] == list(axes)
    assert axes[0].lines[0].get_ydata().tolist() == [*fit.history.loss, fit.loss]
    assert sorted(bar.get_width() for bar in axes[1].patches) == sorted(fit.params.coef)
    assert axes[2].lines[0].get_ydata().tolist() == fit.cv.loss.tolist()
    ends = sorted(line.get_ydata()[-1] for line in axes[3].lines[:4])
    assert ends == sorted(fit.cv.path.coef[-1])
    assert not pyplot.get_fignums()


def test_regions_follow_any_predictor_and_ring_the_test_rows():
    X, y = np.array([[-1.0, 0], [1, 1]]), ["left", "right"]
    test = ([[0.5, 0.5]], ["right"])
    ax = plot.decision_regions(lambda rows: np.where(rows[:, 0] < 0, *y), X, y, test=test)
    left = ax.collections[0].get_paths()[0].vertices[:, 0]
    assert left.max() == pytest.approx(0, abs=0.01)
    assert ax.collections[-1].get_offsets().tolist() == test[0]


def test_a_plot_says_what_it_needs():
    fit = jaxlr.train(*iris(), l2=1)
    with pytest.raises(ValueError, match='l2="cv"'):
        plot.cv_curve(fit)
    with pytest.raises(TypeError, match="evaluate"):
        plot.roc(fit)
    with pytest.raises(ValueError, match="two features"):
        plot.decision_regions(fit, *iris())


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("standardize", [False, True])
def test_a_column_in_cents_is_ranked_by_its_effect(n_classes, standardize):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(600, 3)), columns=["noise", "cents", "weak"])
    y = np.digitize(3 * X["cents"] + X["weak"] + random.logistic(size=600), [0, 2][: n_classes - 1])
    fit = jaxlr.train(X * [1e-3, 1e6, 1], y, l2=[1e-9, 1e-10], folds=2, standardize=standardize)
    ticks = plot.coefficients(fit, most=2).get_yticklabels()
    assert [tick.get_text() for tick in ticks] == ["cents", "weak"]
    assert plot.penalty_path(fit, most=1).get_legend().get_texts()[0].get_text() == "cents"


def test_standardized_bars_are_the_coefficients_of_standardized_columns():
    X, y = (part[50:] for part in iris())
    bars = plot.coefficients(jaxlr.train(X, y, l2=0.1, standardize=True), standardized=True).patches
    expected = jaxlr.train((X - X.mean()) / X.std(ddof=0), y, l2=0.1).params.coef
    np.testing.assert_allclose(sorted(bar.get_width() for bar in bars), sorted(expected), rtol=1e-5)


def test_a_rare_column_is_measured_on_all_rows():
    X = np.zeros((2000, 1))
    X[1:3] = 1e6
    assert jaxlr.train(X, np.arange(2000) % 2).deviations == pytest.approx([X.std()])


def test_precision_and_recall_are_scikit_learns(binary):
    _, scores, p, positive = binary
    precision, recall, _ = metrics.precision_recall_curve(positive, p)
    ax = plot.precision_recall(scores)
    np.testing.assert_allclose(ax.lines[0].get_data(), [recall[::-1], precision[::-1]])
    average = metrics.average_precision_score(positive, p)
    assert f"({average:.3f})" in ax.get_legend().get_texts()[0].get_text()


@pytest.fixture(scope="module")
def analysis():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"a": random.normal(size=200), "b": random.exponential(size=200)})
    table["g"] = random.choice(["u", "v"], 200, p=[0.3, 0.7])
    table["y"] = (table["a"] + random.logistic(size=200) > 0) * 1
    report = jaxlr.summary(jaxlr.train(table, formula="y ~ a + b + g"), table, level=0.9)
    return table, report, smf.logit("y ~ a + b + g", table).fit(disp=0)


def test_the_forest_has_the_odds_ratios_and_intervals_of_statsmodels(analysis):
    _, report, peer = analysis
    ax, terms = plot.forest(report), ["a", "b", "g[T.v]"]
    assert [tick.get_text() for tick in ax.get_yticklabels()] == ["a", "b", "g[v]"]
    np.testing.assert_allclose(ax.lines[0].get_xdata(), np.exp(peer.params[terms]), rtol=1e-5)
    ends = np.array(ax.collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(ends, np.exp(peer.conf_int(0.1).loc[terms]), rtol=1e-5)
    assert [tick.get_text() for tick in plot.forest(report, most=1).get_yticklabels()] == ["a"]


def test_the_risk_and_its_band_are_those_of_statsmodels_at_typical_values(analysis):
    table, report, peer = analysis
    ax = plot.risk(report, table, "a")
    x, p = ax.lines[0].get_data()
    assert (x[0], x[-1]) == (table["a"].min(), table["a"].max())
    rows = pd.DataFrame({"a": x, "b": table["b"].median(), "g": "v"})
    expected = peer.get_prediction(rows)
    np.testing.assert_allclose(p, expected.predicted, rtol=1e-5)
    band = ax.collections[0].get_paths()[0].vertices
    at_start = np.unique(band[band[:, 0] == x[0], 1])
    np.testing.assert_allclose(at_start, expected.conf_int(alpha=0.1)[0], rtol=1e-5)
    by_level = plot.risk(report.estimate.fit, table, "g", at={"a": 1, "b": 0}).lines[0].get_ydata()
    rows = pd.DataFrame({"a": 1, "b": 0, "g": ["u", "v"]})
    np.testing.assert_allclose(by_level, peer.predict(rows), rtol=1e-5)


def test_a_softmax_risk_has_each_classs_curve_and_names_stay_text():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(90, 2)), columns=map(AWKWARD.format, "xy"))
    y = [AWKWARD.format(k) for k in range(3)] * 30
    report = jaxlr.summary(fit := jaxlr.train(X, y), X, y)
    banded, plain = (plot.risk(model, X, X.columns[0]) for model in (report, fit))
    curves = [[line.get_ydata() for line in ax.lines] for ax in (banded, plain)]
    np.testing.assert_allclose(*curves, rtol=1e-6)
    for ax in (banded, plot.forest(report)):
        ax.figure.draw_without_rendering()
        used = ax.figure.get_tightbbox()
        assert min(used.min) >= 0 and (used.max <= ax.figure.get_size_inches()).all(), ax
