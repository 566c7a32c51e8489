"""Scorecard, against counts made with pandas, SciPy's bounded optimum and the definition of points."""

import json
import pickle
import pickletools
import sqlite3
from contextlib import closing
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import expit
from sklearn import linear_model
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastlogit import Discretizer, LogisticRegression, LogisticRegressionCV, Scorecard, _saving, load, plot, save
from fastlogit._persistence import _to_json


def applicants(n=3000):
    rng = np.random.default_rng(0)
    age, late = rng.integers(18, 80, n), rng.choice([-9, 0, 1, 2, 3], n)
    income, home = rng.lognormal(10, 0.5, n).round(), rng.choice(["own", "rent", "family", None], n)
    margins = -1 - 0.04 * (age - 40) + 0.4 * np.where(late < 0, 4, late) - np.log(income / 22_000) + (home == "rent")
    X = pd.DataFrame({"age": age, "late": late, "income": np.where(rng.random(n) < 0.1, np.nan, income), "home": home})
    return X, np.where(rng.logistic(size=n) < margins - 1.5, "defaulted", "cleared")


X, LABELS = applicants()
Y = LABELS == "defaulted"


def bins(**parameters):
    return Discretizer(strategy="optimal", monotone="auto", special={"late": [-9]}, **parameters)


@pytest.fixture(scope="module")
def card():
    return Scorecard(bins()).fit(X, Y)


def by_row(card, X, heading):
    """The table's value for each cell of X."""
    table, binned = card.table().to_frame().set_index(["column", "bin"])[heading], card.discretizer_.transform(X)
    return pd.DataFrame(
        {name: table[name][binned[name].astype(object).fillna("<missing>").astype(str)].to_numpy() for name in binned}
    )


def expected_failures(_):
    flaw = {"check_sample_weight_equivalence_on_dense_data": "it makes its two copies of y binary in different ways"}
    return flaw if sklearn.__version__.startswith("1.6.") else {}


class AnyLabels(Scorecard):
    """scikit-learn's checks fit one estimator to labels of many kinds, so no one event suits them."""

    def fit(self, X, y, sample_weight=None):
        with mock.patch("fastlogit._scorecard.card._event_position", return_value=1):
            return super().fit(X, y, sample_weight)


@parametrize_with_checks([AnyLabels()], expected_failed_checks=expected_failures)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_the_table_equals_counts_made_by_pandas(card):
    table, binned = card.table().to_frame(), card.discretizer_.transform(X)
    for name, rows in table[table["count"] > 0].groupby("column"):
        counts = pd.crosstab(binned[name], Y).loc[rows["bin"]].to_numpy()
        good, bad = (counts / counts.sum(axis=0)).T
        assert_array_equal(rows[["count", "events"]], np.column_stack([counts.sum(axis=1), counts[:, 1]]))
        assert_allclose(rows["rate"], counts[:, 1] / counts.sum(axis=1))
        assert_allclose(rows["weight_of_evidence"], np.log(good / bad))
        assert_allclose(rows["information_value"], (good - bad) * np.log(good / bad))
        assert card.information_values_[name] == pytest.approx(rows["information_value"].sum())
    assert (np.diff(table.query("column == 'age' and count > 0")["points"]) > 0).all()


@pytest.mark.parametrize("discretizer", [bins(), Discretizer(4, crosses=[("age", "home")])], ids=["optimal", "crossed"])
def test_points_are_the_tables_and_follow_the_odds(discretizer):
    card = Scorecard(discretizer, points=500, odds=20, double_every=40).fit(X, Y)
    good, bad = card.predict_proba(X).T
    assert_allclose(card.points(X), 500 + 40 * np.log2(good / bad / 20))
    assert_allclose(card.points(X), by_row(card, X, "points").sum(axis=1))
    assert_array_equal(card.predict(X), bad > 0.5)


@pytest.mark.parametrize(("event", "other"), [("bad", "good"), ("late", "fine"), (0, 1), (2, 1)])
def test_the_event_loses_points_wherever_it_sorts(event, other, tmp_path):
    discretizer = Discretizer(strategy="optimal", monotone={"age": "decreasing"})
    expected, labels = Scorecard(discretizer).fit(X, Y), np.where(Y, event, other)
    save(Scorecard(discretizer, event=event).fit(X, labels), tmp_path / "card")
    card = load(tmp_path / "card")
    assert card.event_ == event
    assert_allclose(card.points(X), expected.points(X))
    assert_allclose(card.predict_proba(X)[:, int(event > other)], expected.predict_proba(X)[:, 1])
    assert_array_equal(card.reasons(X), expected.reasons(X))
    pd.testing.assert_frame_equal(card.table().to_frame(), expected.table().to_frame())
    with closing(sqlite3.connect(":memory:")) as database:
        X.to_sql("rows", database)
        assert_allclose(np.ravel(database.execute(f"SELECT {card.to_sql()} FROM rows").fetchall()), card.points(X))


def test_the_event_is_needed_unless_the_labels_tell_it():
    for labels in LABELS, Y + 1, Y.astype(int).astype(str):
        with pytest.raises(ValueError, match=r"Scorecard\(event="):
            Scorecard().fit(X, labels)
    with pytest.raises(ValueError, match="event must be one of y's labels"):
        Scorecard(event="bad").fit(X, LABELS)
    assert [Scorecard().fit(X, labels).event_ for labels in (Y, Y * 1.0, 2 * Y - 1)] == [1, 1, 1]


def test_the_fit_is_the_optimum_at_which_no_sign_reverses():
    rng = np.random.default_rng(1)
    cause, noise = rng.normal(size=(2, 4000))
    X = np.column_stack([cause, cause + noise])  # the second is risky alone, and safe beside the first
    y = rng.logistic(size=4000) < 2 * cause - 0.7 * noise
    card = Scorecard().fit(X, y)
    table, binned = card.table(), np.asarray(card.discretizer_.transform(X))
    lookup = dict(zip(zip(table.column, table.bin, strict=True), table.weight_of_evidence, strict=True))
    evidence = np.array([[lookup["x0", first], lookup["x1", second]] for first, second in binned])
    assert linear_model.LogisticRegression().fit(evidence, y).coef_[0, 1] > 0.1

    def objective(w):
        z = evidence @ w[:2] + w[2]
        residuals = expit(z) - y
        return (np.logaddexp(0, z) - y * z).sum() + w[:2] @ w[:2] / 2, [
            *(residuals @ evidence + w[:2]),
            residuals.sum(),
        ]

    best = minimize(objective, np.zeros(3), jac=True, bounds=[(None, 0), (None, 0), (None, None)], tol=1e-13).x
    assert_allclose([*card.estimator_.coef_[0], *card.estimator_.intercept_], best, atol=1e-3)
    assert card.estimator_.coef_[0, 1] == 0


def test_reasons_are_the_largest_shortfalls(card):
    costs = card.table().to_frame().groupby("column")["points"].max() - by_row(card, X[:200], "points")
    expected = [[name if row[name] > 0 else None for name in row.nlargest(3).index] for _, row in costs.iterrows()]
    assert card.reasons(X[:200], top=3).tolist() == expected
    best = X.iloc[[card.points(X).argmax()]]
    assert card.reasons(best, top=9).tolist() == [[None] * 4]
    with pytest.raises(ValueError, match="top must"):
        card.reasons(X, top=0)


def test_what_fit_never_saw_gets_neutral_points():
    frame = X.assign(same=1.0, empty=np.nan, none=None, flag=X["age"] > 30, home=X["home"].fillna("own"))
    for discretizer in None, Discretizer(special=[-7]):
        card = Scorecard(discretizer).fit(frame, Y)
        neutral = (600 - 20 * np.log2(50) - 20 / np.log(2) * card.estimator_.intercept_[0]) / 8
        table = card.table().to_frame()
        assert_allclose(table.query("count == 0 or column in ('same', 'empty', 'none')")["points"], neutral)
        new = {"age": None, "late": None, "home": ["boat", None], "same": 5, "empty": 1, "none": "x", "flag": None}
        income = table.query("column == 'income' and bin == '<missing>'")["points"].item()
        assert_allclose(card.points(pd.DataFrame(new | {"income": None})), 7 * neutral + income)


def test_a_bin_of_one_class_is_finite_and_keeps_the_order():
    x, y, weights = [[0], [1], [1], [2], [2], [3], [np.nan]], [0, 0, 1, 0, 1, 1, 0], [60, 600, 1, 200, 100, 60, 1]
    table = Scorecard().fit(x, y, weights).table()
    second = np.log(600 / 861 * 161)
    assert_allclose(table.weight_of_evidence, [second, second, np.log(2 / 861 * 161), np.log(0.5 / 861 * 161 / 60), 0])
    assert np.isfinite(table.points).all()


def test_a_weight_counts_as_copies():
    weights = np.random.default_rng(0).integers(0, 3, len(X))
    copies = np.repeat(np.arange(len(X)), weights)
    weighted, repeated = Scorecard(bins()).fit(X, Y, weights), Scorecard(bins()).fit(X.iloc[copies], Y[copies])
    pd.testing.assert_frame_equal(weighted.table().to_frame(), repeated.table().to_frame(), rtol=1e-4)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table])
def test_every_library_gives_the_same_card(card, convert):
    assert_array_equal(Scorecard(bins()).fit(convert(X), Y).points(convert(X[X.columns[::-1]])), card.points(X))


def test_in_a_search_and_with_points_as_a_parameter():
    grid = {"discretizer__n_bins": [2, 6], "points": [700]}
    search = GridSearchCV(Scorecard(bins()), grid, scoring="roc_auc", cv=2, error_score="raise").fit(X, Y)
    assert search.best_params_["discretizer__n_bins"] == 6
    assert search.best_score_ > 0.75
    assert search.best_estimator_.get_params()["points"] == 700
    assert_allclose(search.best_estimator_.points(X), Scorecard(bins(n_bins=6)).fit(X, Y).points(X) + 100)
    assert repr(Scorecard(points=700)) == "Scorecard(points=700)"


@pytest.mark.parametrize(
    "unfitted",
    [Scorecard(), Scorecard(Discretizer(3, crosses=[(0, 3)]), LogisticRegressionCV(cv=KFold(2)), points=1.5)],
    ids=["default", "custom"],
)
def test_files_and_pickles_keep_the_card(unfitted, tmp_path):
    card = clone(unfitted).fit(X, Y)
    save(card, tmp_path / "card")
    for other in load(tmp_path / "card"), pickle.loads(pickled := pickle.dumps(card)):
        assert repr(other) == repr(card)
        assert repr(other.table()) == repr(card.table())
        assert_array_equal(other.points(X), card.points(X))
        assert_array_equal(other.predict_proba(X), card.predict_proba(X))
    assert not [text for _, text, _ in pickletools.genops(pickled) if str(text).startswith("fastlogit.")]


@pytest.mark.parametrize(
    "damage",
    [
        lambda item: item["columns"].pop(),
        lambda item: item["columns"][0]["evidence"].pop(),
        lambda item: item.update(scale=[1]),
        lambda item: item.update(estimator=item["discretizer"]),
        lambda item: item["discretizer"]["state"]["groups"][0][1].append(["own"]),
    ],
)
def test_a_damaged_file_is_refused(card, damage, tmp_path):
    def to_json(writer):
        damage(item := json.loads(json.dumps(_to_json(card, writer))))
        return item

    _saving.write(tmp_path / "card", to_json, lambda *_: None)
    with pytest.raises(ValueError, match="is damaged"):
        load(tmp_path / "card")


@pytest.mark.parametrize(
    ("parameters", "frame", "words"),
    [
        ({"odds": 0}, X, "odds must"),
        ({"points": np.nan}, X, "points must"),
        ({"discretizer": "optimal"}, X, "discretizer must"),
        ({"estimator": linear_model.LogisticRegression()}, X, "estimator must"),
        ({"estimator": LogisticRegression(upper_bounds=1)}, X, "upper_bounds"),
        ({"estimator": LogisticRegression(hash_bits=8)}, X, "hash_bits"),
        ({"discretizer": Discretizer({"age": 3})}, X, "'late' needs bins"),
        ({}, X.assign(day=pd.Timestamp(2020, 1, 1)), "'day' has dtype"),
        ({}, X[:5], "inconsistent numbers"),
    ],
)
def test_a_failed_fit_names_its_cause_and_leaves_the_card(card, parameters, frame, words):
    other = pickle.loads(pickle.dumps(card)).set_params(**parameters)
    with pytest.raises(ValueError, match=words):
        other.fit(frame, Y)
    assert_array_equal(other.points(X), card.points(X))


def test_an_unfitted_card_says_so(tmp_path):
    for use in Scorecard.table, Scorecard.to_sql, lambda card: card.points(X), lambda card: save(card, tmp_path / "a"):
        with pytest.raises(NotFittedError):
            use(Scorecard())


def test_names_stay_text_in_the_table_and_the_plot():
    name, level = "<b>$x_$", "<i>$\\no$\x1b"
    card = Scorecard(Discretizer()).fit(pd.DataFrame({name: np.where(X["age"] > 40, level, "young")}), Y)
    table = card.table()
    assert "<b>" not in table._repr_html_()
    assert "&lt;i&gt;" in table._repr_html_()
    assert "\x1b" not in str(table)
    assert f"{table.points[0]:.1f}" in str(table)
    ax = plot.bins(Scorecard().fit(pd.DataFrame({name: ["$\\no$", "b"]}), [0, 1]), name, ax=Figure().subplots())
    ax.figure.draw_without_rendering()
    assert ax.get_title().startswith(name)


def test_the_plot_shows_counts_rates_and_points(card):
    ax, rows = plot.bins(card, "late", ax=Figure().subplots()), card.table().to_frame().query("column == 'late'")[:-1]
    dots, line = ax.figure.axes[1].lines
    assert [label.get_text() for label in ax.get_xticklabels()] == rows["bin"].tolist()
    assert [bar.get_height() for bar in ax.patches] == rows["count"].tolist()
    assert_array_equal(dots.get_ydata(), rows["rate"])
    assert_array_equal(line.get_ydata(), rows["rate"][:-1])  # the code -9 is not joined to the intervals
    assert [int(text.get_text()) for text in ax.figure.axes[1].texts] == rows["points"].round().tolist()
    with pytest.raises(ValueError, match="'height' is neither"):
        plot.bins(card, "height")
