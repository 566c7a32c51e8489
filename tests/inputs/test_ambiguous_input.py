"""Input that could be fitted as it is given, but would pose another problem than was meant."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from fastlogit import Discretizer, LogisticRegression, LogisticRegressionCV, Scorecard, logistic_path

pytestmark = pytest.mark.filterwarnings("error")
RNG = np.random.default_rng(0)
X = pd.DataFrame({"x": RNG.normal(size=240)})
Y = pd.Series(RNG.integers(0, 2, 240))
PRICES = [f"{number}.5" for number in range(16)]


def in_batches(X, y, size=120):
    return [(X[at : at + size], y[at : at + size]) for at in range(0, len(y), size)]


FITS = {
    "fit": lambda X, y: LogisticRegression().fit(X, y),
    "hashed": lambda X, y: LogisticRegression(hash_bits=8).fit(X, y),
    "ftrl": lambda X, y: LogisticRegression(solver="ftrl").fit(X, y),
    "cross-validation": lambda X, y: LogisticRegressionCV(2, cv=2).fit(X, y),
    "path": lambda X, y: logistic_path(X, y, n_alphas=2),
    "stream": lambda X, y: LogisticRegression().fit_batches([(X, y)]),
    "one pass": lambda X, y: LogisticRegression(solver="sgd").fit_batches(iter([(X, y)])),
    "partial_fit": lambda X, y: LogisticRegression().partial_fit(X, y, [0, 1]),
    "bins": lambda X, y: Discretizer(strategy="optimal").fit(X, y),
    "card": lambda X, y: Scorecard().fit(X, y),
}


def column(cells):
    return pd.DataFrame({"price": np.resize(np.array(cells, object), 240)})


@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
def test_every_fit_refuses(fit):
    with pytest.raises(ValueError, match=r"X and y hold the same labels.*y\.loc\[X\.index\].*y\.to_numpy\(\)"):
        fit(X, Y[::-1])
    with pytest.raises(ValueError, match=r"'price' is text.*'NA' in row 5 is the first cell that is no number"):
        fit(column([*PRICES[:5], "NA", *PRICES[6:]]), Y)
    with pytest.raises(ValueError, match="'price' is text in which almost no value repeats over 240 rows"):
        fit(column([f"order {number}" for number in range(240)]), Y)


def test_other_arguments_in_another_order():
    back = (Y + 1)[::-1]
    model = LogisticRegression().fit(X, Y, offset=Y + 1)
    for name, call in [
        ("sample_weight", lambda: LogisticRegression().fit(X.to_numpy(), Y, back)),
        ("offset", lambda: model.predict_proba(X, back)),
        ("y", lambda: model.score(X, Y[::-1], offset=0)),
        ("groups", lambda: LogisticRegressionCV().fit(X.to_numpy(), Y, groups=back)),
        ("y", lambda: LogisticRegression().fit(X[::-1], dd.from_pandas(Y[::-1], 2))),
        ("y", lambda: LogisticRegression().fit(X[1:], Y[:-1][::-1])),
    ]:
        with pytest.raises(ValueError, match=f"and {name} hold the same labels"):
            call()


def test_indexes_that_say_nothing_against_the_order():
    rows = RNG.permutation(240)[:200]
    for some, y in [(X.loc[rows].reset_index(drop=True), Y[rows]), (X.loc[rows], Y[rows]), (X[1:-1], Y[2:])]:
        assert_array_equal(LogisticRegression().fit(some, y).coef_, LogisticRegression().fit(some, y.to_numpy()).coef_)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ([f"{number * 333:,}" for number in range(16)], "'1,332' in row 4"),
        (["1", "2", "#N/A", "3"], "'#N/A' in row 2"),
        (["0.5", "1.5", ""], "'' in row 2"),
        ([*map(str, range(18, 80)), "?"], r"'\?' in row"),
        *(
            ([form.format(number) for number in range(1, 16)], "in row 0")
            for form in ["{},5", "{} kg", "({}.5)", "{}.5-", "−{}.5", "{} 234,5", "{}%", "${}"]
        ),
        (PRICES, "all its cells are numbers"),
    ],
)
def test_numbers_held_as_text(cells, cause):
    table = column(cells)
    for each in pl.from_pandas(table), pa.table(table), dd.from_pandas(table, 1):
        with pytest.raises(ValueError, match=cause):
            LogisticRegression().fit(each, Y)


def test_batches_are_judged_as_a_whole():
    with pytest.raises(ValueError, match="looks numeric"):
        LogisticRegression().fit_batches(in_batches(column(PRICES), Y, 4))
    with pytest.raises(ValueError, match="no value repeats over 240 rows"):
        LogisticRegression().fit_batches(in_batches(column([f"id{number}" for number in range(240)]), Y))
    users = column([f"user{number}" for number in range(240)])
    assert LogisticRegression().fit_batches([(users, Y), (users, Y)]).coef_.shape == (1, 240)


def test_blanks_are_no_repeats():
    remarks = pd.DataFrame(
        {"remark": [f"late by {row}" if row % 5 == 0 else [None, ""][row % 2] for row in range(1500)]}
    )
    with pytest.raises(ValueError, match="no value repeats over 300 rows"):
        LogisticRegression().fit(remarks, np.arange(1500) % 2)


@pytest.mark.parametrize(
    "cells",
    [
        [*(f"{number:05}" for number in range(16)), "NA"],
        [*map(str, range(10115, 10140)), "", "unknown"],
        [f"{number}.0" for number in range(10115, 10140)],
        [*map(str, range(40))],
        ["0", "1", "2", "3+"],
        ["1.0", "1.1", "2.0"],
    ],
)
def test_codes_stay_levels(cells):
    assert LogisticRegression().fit(column(cells), Y).coef_.shape == (1, len(cells))


@pytest.mark.parametrize("n_rows", [1, 240])
@pytest.mark.parametrize(
    ("fitted", "given"), [(["True", "False"], [True, False]), (["03", "10"], [3, 10]), (["1.50", "2.25"], [1.5, 2.25])]
)
def test_a_column_of_another_type_is_refused(fitted, given, n_rows):
    table, other = column(fitted), column(given).infer_objects()[:n_rows]
    online = LogisticRegression().partial_fit(table[:1], Y[:1], [0, 1]).partial_fit(table, Y)
    for call in [
        LogisticRegression().fit(table, Y).predict,
        LogisticRegression(hash_bits=8).fit(table, Y).predict,
        online.predict,
        lambda rows: online.partial_fit(rows.astype("category"), Y[:n_rows]),
        Discretizer(strategy="optimal").fit(table, Y).transform,
        Scorecard(Discretizer()).fit(table, Y).points,
    ]:
        with pytest.raises(ValueError, match=r"'price'.*the type that it had in fit"):
            call(other)
    with pytest.raises(ValueError, match="the type that it had in fit"):
        LogisticRegression().fit(column(given).astype("category"), Y).predict(table[:n_rows])


def test_columns_with_numbers_for_names_must_keep_their_order():
    table = pd.DataFrame(RNG.normal(size=(240, 2)))
    with pytest.raises(ValueError, match="same order"):
        LogisticRegression().fit(table, Y).predict(table[[1, 0]])


def test_a_special_code_is_found_in_a_float32_column():
    values = np.float32([[1], [2], [999.9]])
    assert np.asarray(Discretizer(2, special=[999.9]).fit_transform(values))[2, 0].startswith("999.9")


def test_declared_categories_stay_levels():
    table = column([*PRICES, "NA"]).assign(order=[f"order {number}" for number in range(240)]).astype("category")
    assert LogisticRegression().fit(table, Y).coef_.shape == (1, 257)
