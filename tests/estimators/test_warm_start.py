"""A warm start against the last fit's coefficients by name."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fastlogit import LogisticRegression
from fastlogit._estimators.warm_start import warm_start
from fastlogit._inputs.data import read_data

RNG = np.random.default_rng(0)
N = 3000
X = pd.DataFrame(
    {
        "city": RNG.choice(list("bcdef"), N),
        "year": RNG.normal(2000, 3, N),
        "income": np.where(RNG.random(N) < 0.1, np.nan, RNG.normal(size=N)),
        "plan": RNG.choice(["basic", "plus"], N),
    }
)
SCORE = 2 * X["income"].fillna(1) + (X["year"] - 2000) / 9 + 2 * (X["city"] < "d") + RNG.logistic(size=N)
LABELS = np.array(["b", "c", "d"])[np.digitize(SCORE, [0, 2])]
CHANGES = {
    "a new level": lambda X: X.assign(city=X["city"].mask(X.index < 9, "a")),
    "a lost level": lambda X: X.assign(city=X["city"].replace("b", "c")),
    "declared levels": lambda X: X.assign(city=pd.Categorical(X["city"], list("fedcb"))),
    "reordered columns": lambda X: X.iloc[:, ::-1],
    "a new column": lambda X: pd.concat([pd.Series(np.arange(N) % 2, name="odd"), X], axis=1),
    "a new gap": lambda X: X.assign(year=X["year"].mask(X.index < 9)),
    "a changed kind": lambda X: X.assign(plan=X["plan"] == "plus"),
}


def start_of(model, X, y):
    data = read_data(X, y, reading=model._reading())
    return pd.DataFrame(warm_start(model._as_data(), data), [*data.schema.coef_names(), "intercept"])


def coefficients(model):
    return pd.DataFrame(np.vstack([model.coef_.T, model.intercept_]), [*model.coef_names_, "intercept"])


def fitted(y, **parameters):
    return LogisticRegression(warm_start=True, handle_missing="indicator", **parameters).fit(X, y)


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_columns_and_levels_are_matched_by_name(change):
    model, later = fitted(LABELS), change(X)
    start = start_of(model, later, LABELS)[:-1]
    assert_allclose(start, coefficients(model).reindex(start.index, fill_value=0))
    cold = LogisticRegression(handle_missing="indicator").fit(later, LABELS)
    assert_allclose(model.fit(later, LABELS).predict_proba(later), cold.predict_proba(later), atol=1e-3)
    assert model.history_["gap"][0] < cold.history_["gap"][0] / 5


def test_the_intercept_takes_a_lost_column_at_its_mean():
    model = fitted(LABELS == "b")
    old = coefficients(model)[0]
    start = start_of(model, X.drop(columns="year"), LABELS == "b")[0]
    assert_allclose(start["intercept"], old["intercept"] + old["year"] * X["year"].mean())


def test_classes_are_matched_by_label():
    model = fitted(LABELS)
    old, kept = coefficients(model), LABELS != "c"
    assert_allclose(start_of(model, X[kept], LABELS[kept])[0], old[2] - old[0])
    start = start_of(model, X, np.where(np.arange(N) < 30, "a", LABELS))
    assert_allclose(start[[1, 2, 3]], old)
    assert_allclose(start[0][:-1], 0, atol=1e-9)
    assert -4 < start[0]["intercept"] - old.loc["intercept"].mean() < -3  # log(30 / 990)

    model.fit(X[kept], LABELS[kept])
    start = start_of(model, X, LABELS)
    assert_allclose(start[2] - start[0], coefficients(model)[0])
