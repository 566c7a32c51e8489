"""What the plots draw, read back from the axes and compared with the model's own numbers."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib import pyplot
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from scipy.stats import binomtest
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastlogit import Discretizer, LogisticRegression, LogisticRegressionCV, infer, logistic_path, plot

IRIS, SPECIES = load_iris(return_X_y=True, as_frame=True)
PETALS = IRIS.iloc[:, 2:].to_numpy()
VIRGINICA, VERSICOLOR = SPECIES == 2, SPECIES == 1


@pytest.fixture
def ax():
    """Axes that must also render."""
    axes = Figure(dpi=30).subplots()
    yield axes
    axes.figure.savefig(io.BytesIO())


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def rows_of(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def points_of(ax):
    return [np.asarray(points.get_offsets()) for points in ax.collections if isinstance(points, PathCollection)]


def contours_of(ax):
    return [lines for lines in ax.collections if isinstance(lines, ContourSet) and not lines.filled]


def vertices_of(line):
    return line.vertices[line.codes != line.CLOSEPOLY]


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, sparse.csr_matrix, pd.DataFrame, pl.DataFrame])
def test_curve_is_the_sigmoid_at_the_other_features_median(ax, form):
    X = form(PETALS)
    model = LogisticRegression().fit(X, VIRGINICA)
    assert plot.probability_curve(model, X, VIRGINICA, feature=0, ax=ax) is ax
    slope, shift = model.coef_[0, 0], model.intercept_[0] + model.coef_[0, 1] * np.median(PETALS[:, 1])
    _, curve, boundary = ax.lines
    assert_allclose(curve.get_ydata(), expit(slope * curve.get_xdata() + shift))
    assert_allclose(boundary.get_xdata(), -shift / slope, rtol=1e-5)
    assert_array_equal(np.sort(points_of(ax)[1], axis=0), [[x, 1] for x in np.sort(PETALS[VIRGINICA, 0])])


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
def test_curve_holds_a_category_at_its_commonest_level(ax, make):
    X = make({"soil": ["clay", "sand", None, "sand", "sand"] * 30, "width": PETALS[:, 1]})
    model = LogisticRegression().fit(X, SPECIES)
    plot.probability_curve(model, X, feature="width", ax=ax)
    expected = model.predict_proba(pd.DataFrame({"soil": "sand", "width": ax.lines[0].get_xdata()}))
    assert_allclose([line.get_ydata() for line in ax.lines[:3]], expected.T)
    assert len(ax.lines[3:]) == 2
    assert ax.get_xlabel() == "width"


def test_binary_contours_lie_at_the_probability_of_their_label(ax):
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(PETALS[:, ::-1], VIRGINICA)
    assert plot.decision_boundary(model, PETALS[:, ::-1], VIRGINICA, features=(1, 0), ax=ax) is ax
    (contours,) = contours_of(ax)
    assert {text.get_text() for text in ax.texts} == {"0.1", "0.25", "0.5", "0.75", "0.9"}
    for level, line in zip(contours.levels, contours.get_paths(), strict=True):
        assert_allclose(model.predict_proba(vertices_of(line)[:, ::-1])[:, 1], level, atol=1e-3)


def test_multinomial_boundaries_lie_where_the_likeliest_classes_tie(ax):
    model = LogisticRegression().fit(PETALS, SPECIES)
    plot.decision_boundary(model, PETALS, SPECIES, ax=ax)
    boundaries = [lines.get_paths()[0] for lines in contours_of(ax) if list(lines.levels) == [0]]
    assert len(boundaries) == 3
    proba = np.sort(model.predict_proba(np.vstack(list(map(vertices_of, boundaries)))))
    assert_allclose(proba[:, -1], proba[:, -2], atol=1e-3)
    assert legend_of(ax) == ["0", "1", "2"]


def test_boundary_of_a_discretised_table_with_missing_values(ax):
    X = IRIS.mask(np.eye(150, 4, dtype=bool)).assign(soil=["clay", "sand"] * 75)
    model = make_pipeline(Discretizer(4), LogisticRegression()).fit(X, VERSICOLOR)
    plot.decision_boundary(model, X, VERSICOLOR, features=X.columns[2:4], ax=ax)
    assert 0.5 in contours_of(ax)[0].levels
    assert [ax.get_xlabel(), ax.get_ylabel()] == list(X.columns[2:4])


def test_a_large_data_set_is_thinned_but_a_rare_class_stays(ax):
    X, y = np.random.default_rng(0).normal(size=(50_000, 2)), np.arange(50_000) < 5
    plot.decision_boundary(LogisticRegression().fit(X, y), X, y, ax=ax)
    assert list(map(len, points_of(ax))) == [1999, 5]


def test_forest_plot_of_a_multinomial_pipeline(ax):
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(IRIS, SPECIES)
    assert plot.coefficients(model, ax=ax) is ax
    assert_array_equal([line.get_xdata() for line in ax.lines[:3]], model[-1].coef_)
    assert rows_of(ax) == list(IRIS.columns)


def test_forest_plot_keeps_the_largest_and_says_so(ax):
    model = LogisticRegression().fit(IRIS, VIRGINICA)
    plot.coefficients(model, odds_ratios=True, top=2, ax=ax)
    assert rows_of(ax) == ["petal length (cm)", "petal width (cm)"]
    assert_allclose(ax.lines[0].get_xdata(), np.exp(model.coef_[0, 2:]))
    assert (ax.get_xscale(), ax.get_title()) == ("log", "the 2 largest of 4 coefficients")


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_forest_plot_of_inference_has_its_intervals(ax, fit_intercept):
    result = infer(IRIS, VERSICOLOR, fit_intercept=fit_intercept)
    plot.coefficients(result, odds_ratios=True, ax=ax)
    (intervals,) = (lines for lines in ax.collections if isinstance(lines, LineCollection))
    assert rows_of(ax) == list(IRIS.columns)
    assert_allclose(np.array(intervals.get_segments())[..., 0], np.exp(result.conf_int()[-4:]))


def test_forest_plot_of_multinomial_inference_with_an_aliased_column(ax):
    X = pd.DataFrame({"width": IRIS.iloc[:, 1], "twice": 2 * IRIS.iloc[:, 1]})
    result = infer(X, SPECIES)
    plot.coefficients(result, ax=ax)
    assert (rows_of(ax), legend_of(ax)) == (["width", "twice"], ["1 against 0", "2 against 0"])
    assert_array_equal([line.get_xdata() for line in ax.lines[:2]], result.coef[[[1, 2], [4, 5]]])


def test_path_names_each_line(ax):
    X = pd.DataFrame(PETALS, columns=["_x", r"$\unknown$"])
    result = logistic_path(X, VERSICOLOR, n_alphas=10)
    assert plot.path(result, ax=ax) is ax
    drawn = dict(zip(legend_of(ax), ax.lines, strict=True))
    for at, name in enumerate(X.columns):
        assert_array_equal(drawn[name].get_data(), [result.alphas[::-1], result.coefs[::-1, 0, at]])


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("y", [VERSICOLOR, SPECIES], ids=["binary", "multinomial"])
def test_cross_validated_path_peaks_at_the_chosen_alpha(ax, y, legacy):
    options = {"Cs": 5, "l1_ratios": [0.1, 0.5, 0.9], "cv": 3, "scoring": "neg_log_loss"}
    model = LogisticRegressionCV(**options, use_legacy_attributes=False).fit(PETALS, y)
    plot.path(LogisticRegressionCV(**options, use_legacy_attributes=legacy).fit(PETALS, y), ax=ax)
    alphas, scores = ax.figure.axes[1].lines[0].get_data()
    assert alphas[scores.argmax()] == pytest.approx(model.alpha_) == ax.lines[-1].get_xdata()[0]
    assert scores.max() == pytest.approx(model.scores_.mean(axis=0).max())
    means = model.coefs_paths_.mean(axis=0)[options["l1_ratios"].index(model.l1_ratio_), model.alphas_.argsort()]
    drawn = dict(zip(legend_of(ax), ax.lines, strict=False))
    assert_allclose(drawn["x1" if y is VERSICOLOR else "x1 (2)"].get_ydata(), means[:, -1, 1])


def test_convergence(ax):
    model = LogisticRegression().fit(IRIS, VERSICOLOR)
    assert plot.convergence(model, ax=ax) is ax
    iterations, gaps = ax.lines[0].get_data()
    assert len(gaps) > 1
    assert_allclose(gaps, np.asarray(model.history_["gap"])[iterations - 1], atol=1e-15)


def test_convergence_without_a_gap_shows_the_objective(ax):
    model = LogisticRegression().fit(IRIS, VERSICOLOR)
    model.history_["gap"] = np.full(len(model.history_["gap"]), np.nan)
    assert_array_equal(plot.convergence(model, ax=ax).lines[0].get_ydata(), model.history_["objective"])


@pytest.mark.parametrize("draw", [plot.probability_curve, plot.decision_boundary])
def test_names_and_labels_stay_text(ax, draw):
    names = ["_x", r"$\unknown$"]  # as mathtext, the second would not render
    X, y = pd.DataFrame(PETALS, columns=names[::-1]), np.where(VIRGINICA, *names)
    draw(LogisticRegression().fit(X, y), X, y, ax=ax)
    assert legend_of(ax)[:2] == names[::-1]
    assert ax.get_xlabel() == names[1]


def test_coefficient_names_stay_text(ax):
    X = pd.DataFrame(PETALS, columns=["_x", r"$\unknown$"])
    assert rows_of(plot.coefficients(LogisticRegression().fit(X, SPECIES), ax=ax)) == list(X.columns)


def test_bad_calls_name_the_cause_and_open_no_figure():
    X = IRIS.assign(soil="clay")
    model = LogisticRegression().fit(X, SPECIES)
    figures = pyplot.get_fignums()
    for error, words, call in [
        (ValueError, "'height' is neither", lambda: plot.probability_curve(model, X, feature="height")),
        (ValueError, "'soil' must hold numbers", lambda: plot.probability_curve(model, X, feature="soil")),
        (ValueError, "150 rows, but y has 3", lambda: plot.probability_curve(model, X, [0, 1, 2])),
        (ValueError, "not a class", lambda: plot.probability_curve(model, X, SPECIES + 1)),
        (ValueError, "two different columns", lambda: plot.decision_boundary(model, X, features=(1, 1))),
        (ValueError, "top must", lambda: plot.coefficients(model, top=0)),
        (TypeError, "logistic_path", lambda: plot.path(model)),
        (NotFittedError, "not fitted", lambda: plot.convergence(LogisticRegression())),
    ]:
        with pytest.raises(error, match=words):
            call()
    assert pyplot.get_fignums() == figures


def test_without_axes_a_new_figure_is_made():
    model = LogisticRegression().fit(PETALS, VIRGINICA)
    first, second = plot.convergence(model).figure, plot.coefficients(model).figure
    assert first is not second
    pyplot.close(first)
    pyplot.close(second)


def test_without_matplotlib_the_error_names_the_extra():
    script = (
        "import sys; sys.modules['matplotlib'] = None; from fastlogit import LogisticRegression, plot;"
        "plot.coefficients(LogisticRegression().fit([[0], [1]], [0, 1]))"
    )
    errors = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "ImportError: fastlogit.plot needs matplotlib" in errors
    assert "'plot' extra" in errors


def test_only_the_plots_are_public():
    public = [name for name in dir(plot) if not name.startswith("_")]
    assert public == plot.__all__


@pytest.mark.parametrize("y", [VERSICOLOR, SPECIES], ids=["binary", "multinomial"])
def test_a_result_of_infer_draws_the_curves_of_the_unpenalised_fit(y):
    X = IRIS.iloc[:, 1:2]
    drawn, expected = (
        plot.probability_curve(m, X, y) for m in (infer(X, y), LogisticRegression(None, tol=1e-8).fit(X, y))
    )
    assert len(drawn.lines) > y.nunique()
    for line, other in zip(drawn.lines, expected.lines, strict=True):
        assert_allclose(line.get_xydata(), other.get_xydata(), atol=1e-6)


def test_a_sparsified_model_has_a_forest_plot():
    model = LogisticRegression().fit(IRIS, VIRGINICA)
    coef = model.coef_[0]
    assert_array_equal(plot.coefficients(model.sparsify()).lines[0].get_xdata(), coef)


def test_an_empty_history_is_refused():
    with pytest.raises(ValueError, match="history_ is empty"):
        plot.convergence(LogisticRegression().partial_fit(IRIS, SPECIES, [0, 1, 2]))


def test_calibration_draws_each_bin_s_share_with_wilson_s_interval(ax):
    model = LogisticRegression().fit(IRIS, VERSICOLOR)
    plot.calibration(model, IRIS, VERSICOLOR, n_bins=3, ax=ax)
    chances = model.predict_proba(IRIS)[:, 1]
    bins = chances.argsort().reshape(3, 50)
    hits = VERSICOLOR.to_numpy()[bins].sum(axis=1)
    assert_allclose(ax.lines[0].get_data(), [chances[bins].mean(axis=1), hits / 50])
    limits = [binomtest(count, 50).proportion_ci(method="wilson") for count in hits]
    assert_allclose(np.array(ax.collections[0].get_segments())[..., 1], limits, atol=1e-12)


def test_a_saturated_model_is_calibrated_in_each_class(ax):
    X, y, counts = np.repeat([[0], [1]], 3, axis=0), ["$a", "b", "c"] * 2, [5, 3, 2, 1, 4, 9]
    plot.calibration(infer(X, y, sample_weight=counts), X, y, sample_weight=counts, ax=ax)
    assert legend_of(ax) == ["$a", "b", "c"]
    assert_allclose([line.get_xdata() for line in ax.lines[:3]], [line.get_ydata() for line in ax.lines[:3]])
    with pytest.raises(ValueError, match="n_bins"):
        plot.calibration(infer(X, y), X, y, n_bins=0)


def test_ordinal_and_conditional_results(ax):
    sepals = IRIS.iloc[:, :2]
    ordinal, matched = infer(sepals, SPECIES, ordinal=True), infer(sepals, VIRGINICA, strata=np.arange(150) % 25)
    for result in ordinal, matched:
        ax.clear()
        plot.coefficients(result, ax=ax)
        assert rows_of(ax) == list(sepals)
        assert_allclose(ax.lines[0].get_xdata(), result.coef[:2])
    ax.clear()
    plot.probability_curve(ordinal, sepals, SPECIES, ax=ax)
    assert_allclose(sum(line.get_ydata() for line in ax.lines[:3]), 1)
    with pytest.raises(ValueError, match="only within strata"):
        plot.probability_curve(matched, sepals)


@pytest.mark.parametrize("term", ["bs(x, df=4)", "bs(x, df=4, extrapolation='raise')", "np.sqrt(x - 2)"])
def test_a_curve_is_drawn_where_its_formula_is_defined(ax, term):
    data = pd.DataFrame({"x": IRIS.iloc[:, 1], "y": VIRGINICA})
    result = infer(f"y ~ {term}", data=data, offset=-2)
    with pytest.raises(ValueError, match="offset=0"):
        plot.probability_curve(result, data, ax=ax)
    x, chances = plot.probability_curve(result, data, offset=-2, ax=ax).lines[1].get_data()
    assert x.min() <= 2 < 4.4 <= x.max()
    assert_allclose(chances, result.predict(pd.DataFrame({"x": x}), -2).probability)


def test_calibration_under_sampling_weights_ignores_their_scale(ax):
    model = LogisticRegression().fit(IRIS, VERSICOLOR)
    plot.calibration(model, IRIS, VERSICOLOR, ax=ax)
    weighted = plot.calibration(
        model, IRIS, VERSICOLOR, sample_weight=64.0, weight_type="sampling", ax=Figure().subplots()
    )
    assert_allclose(weighted.collections[0].get_segments(), ax.collections[0].get_segments(), atol=1e-12)
    with pytest.raises(ValueError, match="weight_type"):
        plot.calibration(model, IRIS, VERSICOLOR, sample_weight=0.5)
    with pytest.raises(ValueError, match="different orders"):
        plot.calibration(model, IRIS, VERSICOLOR, sample_weight=SPECIES[::-1])


def test_the_forest_plot_has_the_table_s_labels(ax):
    data = pd.DataFrame(
        {"y": VERSICOLOR, "x": IRIS.iloc[:, 0], "w": IRIS.iloc[:, 1], "stage": np.arange(150) % 3 + 1.0}
    )
    result = infer("y ~ ns(x, 2) + w + C(stage)", data=data)
    plot.coefficients(result, odds_ratios=True, per={"w": 0.1}, ax=ax)
    table = result.table({"w": 0.1}).to_frame().drop("stage")
    assert rows_of(ax) == table.index.tolist()
    assert_allclose(ax.lines[0].get_xdata(), table.odds_ratio)


def test_an_effect_is_drawn_from_its_margins(ax):
    data = pd.DataFrame({"y": VIRGINICA, r"$\x$": IRIS.iloc[:, 0], "soil": ["_clay", r"$\sand$"] * 75})
    result = infer(data.iloc[:, 1:], data.y)
    assert plot.effect(result, r"$\x$", by="soil", ax=ax) is ax
    x, chances = ax.lines[1].get_data()
    margins = result.margins({r"$\x$": x}, "soil")
    assert (x[0], x[-1], legend_of(ax)) == (4.3, 7.9, [r"soil=$\sand$", "soil=_clay"])
    assert_allclose(chances, margins.estimate[50:])
    assert set(ax.collections[1].get_paths()[0].vertices[:, 1]) == {*margins.lower[50:], *margins.upper[50:]}
    ax.clear()
    several = infer(data.iloc[:, 1:], SPECIES)
    plot.effect(several, "soil", at={r"$\x$": 6}, ax=ax)
    assert [label.get_text() for label in ax.get_xticklabels()] == [r"$\sand$", "_clay"]
    assert_allclose(
        np.ravel([line.get_ydata() for line in ax.lines]),
        several.margins({r"$\x$": 6, "soil": [r"$\sand$", "_clay"]}).estimate,
    )
    with pytest.raises(ValueError, match="not a variable"):
        plot.effect(result, "height")


def test_the_smooth_calibration_curve_finds_the_true_shares(ax):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20_000, 1))
    plot.calibration(
        infer([[0], [1]], [1, 3], trials=4), x, rng.logistic(size=20_000) < x[:, 0] + 0.3 * x[:, 0] ** 2, ax=ax
    )
    predicted, observed = ax.lines[1].get_data()
    x = (np.log(predicted / (1 - predicted)) + np.log(3)) / np.log(9)
    assert_allclose(observed, expit(x + 0.3 * x**2), atol=0.04)
