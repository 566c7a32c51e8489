"""Predictions for dicts, against those for a frame of the same rows."""

import pickle
from collections import OrderedDict, defaultdict
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

from fastlogit import Discretizer, LogisticRegression, LogisticRegressionCV, Scorecard

RNG = np.random.default_rng(0)
N = 300
X = pd.DataFrame(
    {
        "age": RNG.integers(20, 70, N),
        "city": RNG.choice(np.array(["Oslo", "Rome", "Lima", None]), N),
        "income": RNG.normal(size=N),
        "member": RNG.random(N) < 0.5,
        "shop": pd.Categorical(RNG.integers(1, 4, N)),
    }
)
Y = (X["income"] + (X["city"] == "Oslo") + RNG.logistic(size=N) > 0).to_numpy(int)
GAPS, NUMBERS = X.assign(income=X["income"].mask(np.arange(N) % 5 == 1)), X[["age", "income", "member"]]
ROW = {"age": 40, "city": "Oslo", "income": 0.5, "member": True, "shop": 2}


def binned(**parameters):
    return make_pipeline(Discretizer(**parameters), LogisticRegression())


MODELS = {
    "binary": (LogisticRegression(), X, Y),
    "numbers": (LogisticRegression(), NUMBERS, Y),
    "classes": (LogisticRegressionCV(alphas=[1], cv=2), X, np.array(list("abc"))[Y + X["member"]]),
    "labels": (LogisticRegression(labels="multilabel"), X, np.column_stack([Y, X["age"] > 50])),
    "gaps": (LogisticRegression(handle_missing="indicator"), GAPS, Y),
    "hashed": (LogisticRegression(hash_bits=8, crosses=[("city", "shop")], handle_missing="indicator"), GAPS, Y),
    "pipeline": (binned(n_bins={"income": 3}, crosses=[("income", "city")]), GAPS, Y),
    "pipeline of pandas": (binned(n_bins={"income": 3}).set_output(transform="pandas"), GAPS, Y),
    "pipeline of polars": (binned(n_bins={"income": 3}).set_output(transform="polars"), GAPS.iloc[:, :4], Y),
    "card": (Scorecard(), GAPS, Y),
}
METHODS = "predict", "predict_proba", "predict_log_proba", "decision_function", "contributions", "points", "reasons"


def records_of(frame):
    """As JSON brings them: with None, and with their keys in another order."""
    return frame.astype(object).where(frame.notna(), None).iloc[:, ::-1].to_dict("records")


@pytest.mark.parametrize("name", MODELS)
def test_dicts_give_exactly_the_results_of_a_frame(name):
    model, frame, y = MODELS[name]
    if "polars" in name:
        pl = pytest.importorskip("polars")
        frame, records = pl.from_pandas(frame), records_of(frame)
    else:
        records = records_of(frame)
    model.fit(frame, y)
    for method in (getattr(model, each) for each in METHODS if hasattr(model, each)):
        if (name, method.__name__) != ("hashed", "contributions"):
            for row in range(8):
                assert_array_equal(method(records[row]), method(frame[row : row + 1]))
            for count in 5, N:
                assert_array_equal(method(records[:count]), method(frame[:count]))
    assert model.score(records, y) == model.score(frame, y)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(records), model.predict_proba(frame))


def test_a_request_gives_the_sum_of_its_coefficients():
    model = LogisticRegression(handle_missing="indicator").fit(GAPS, Y, offset=np.zeros(N) + 0.1)
    coef = dict(zip(model.coef_names_, model.coef_[0], strict=True))
    rest = model.intercept_[0] + 40 * coef["age"] + coef["member"] + coef["shop[2]"]
    assert_allclose(model.decision_function(ROW, offset=3), 3 + rest + coef["city[Oslo]"] + coef["income"] / 2)
    gap = coef["income"] * GAPS["income"].mean() + coef["income[<missing>]"]
    assert_allclose(model.decision_function(ROW | {"city": "Bern", "income": None}, offset=0), rest + gap)
    with pytest.raises(ValueError, match="fitted with an offset"):
        model.predict(ROW)


def test_other_mappings_and_scalars_count_as_the_plain_ones():
    model = LogisticRegression().fit(X, Y)
    boxed = {"age": np.int8(40), "city": np.str_("Oslo"), "income": Decimal("0.5"), "member": np.True_, "shop": 2.0}
    for request in boxed, OrderedDict(ROW), (ROW,), ROW | {"shop": "2"}:
        assert_array_equal(model.predict_proba(request), model.predict_proba(ROW))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"zip": 1}, "keys of row 1 .*\n.*unseen at fit time:\n- zip"),
        ({"age": None}, "NaN in row 1, column 'age'"),
        ({"age": "40"}, "Column 'age' must hold numbers, but row 1 holds '40'"),
        ({"age": 10**400}, "Column 'age' holds a number too large"),
        ({"income": np.inf}, "infinity in row 1, column 'income'"),
        ({"city": "Bern"}, "Column 'city' has the level 'Bern' in row 1, unseen in fit"),
        ({"shop": None}, "Column 'shop' has a missing value in row 1, unseen in fit"),
        ({"city": 3}, "Column 'city' holds 3, which is a number"),
        ({"city": ["Oslo", "Rome"]}, "Column 'city' holds a list in row 1.*A dict is one row"),
    ],
)
def test_a_bad_request_is_refused_by_its_column_and_row(change, words):
    with pytest.raises(ValueError, match=words):
        LogisticRegression(handle_unknown="error").fit(X, Y).predict_proba([ROW, ROW | change])


@pytest.mark.parametrize("name", ["gaps", "hashed", "pipeline", "card"])
def test_a_missing_key_is_no_missing_value(name):
    model, frame, y = MODELS[name]
    model.fit(frame, y)
    renamed = {"Income" if key == "income" else key: value for key, value in ROW.items()}
    for request in renamed, defaultdict(float, renamed), [ROW, {"age": 40}]:
        with pytest.raises(ValueError, match=r"yet now missing:\n(.*\n)*- income"):
            model.predict_proba(request)
    with pytest.raises(ValueError, match="Column 'income' must hold numbers"):
        model.predict_proba(ROW | {"income": "0.5"})
    with pytest.raises(TypeError, match="row 1 is a list"):
        model.predict_proba([ROW, [1, 2, 3, 4, 5]])


def test_a_hashed_model_refuses_a_number_among_text():
    with pytest.raises(ValueError, match="'city' held text in fit, but now has a cell that is a number"):
        LogisticRegression(hash_bits=8).fit(X, Y).predict_proba([ROW, ROW | {"city": 1.5}])


def test_a_request_of_no_rows_is_refused_as_an_empty_frame_is():
    model = LogisticRegression().fit(X, Y)
    for empty in [], X[:0]:
        with pytest.raises(ValueError, match=r"0 sample\(s\)"):
            model.predict_proba(empty)


def test_requests_follow_changes_to_the_model():
    with pytest.raises(NotFittedError):
        LogisticRegression().predict(ROW)
    model = LogisticRegression().fit(NUMBERS.to_numpy(float), Y)
    expected = model.predict_proba([[40, 0.5, 1]])
    assert_array_equal(model.predict_proba({"x2": 1, "x1": 0.5, "x0": 40}), expected)
    with pytest.raises(ValueError, match="yet now missing:\n- x0"):
        model.predict_proba({"age": 40, "income": 0.5, "member": 1})
    model.fit(NUMBERS, Y).feature_names_in_[:2] = "income", "age"
    assert_allclose(model.predict_proba({"income": 40, "age": 0.5, "member": 1}), expected)

    model = LogisticRegression(random_state=0).fit(X, Y)
    for city in "Bern", "Kyiv":
        model.predict_proba(ROW | {"city": city})
        model.partial_fit(later := X.assign(city=city), np.ones(N, int))
        assert_array_equal(model.predict_proba(records_of(later)[0]), model.predict_proba(later[:1]))
