"""Input that is fitted as it is given, with a warning that it is probably not what was meant."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from fastlogit import LogisticRegression, LogisticRegressionCV, infer, logistic_path

pytestmark = pytest.mark.filterwarnings("error")
RNG = np.random.default_rng(0)
X = pd.DataFrame({"x": RNG.normal(size=96)})
Y = pd.Series(np.arange(96) // 16 % 2)
FITS = {
    "fit": LogisticRegression().fit,
    "cross-validation": LogisticRegressionCV(2, cv=2).fit,
    "path": lambda X, y: logistic_path(X, y, n_alphas=2),
    "infer": infer,
    "counts": lambda X, y: infer(X, y, trials=2),
    "stream": lambda X, y: LogisticRegression().fit_batches(lambda: [(X, y)] * 2),
    "one pass": lambda X, y: LogisticRegression().fit_batches(iter([(X, y)] * 2)),
    "partial_fit": lambda X, y: LogisticRegression().partial_fit(X, y, [0, 1]),
}
PRICES = [f"{number}.5" for number in range(16)]


def warns_once(message, call, *arguments):
    with pytest.warns(UserWarning, match=message) as caught:
        result = call(*arguments)
    assert [warning.filename for warning in caught] == [__file__]
    return result


@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
def test_every_fit_warns_once(fit):
    warns_once("X and y hold the same labels in different orders", fit, X, Y[::-1])
    spoilt = pd.DataFrame({"price": [*PRICES[:5], "#DIV/0!", *PRICES[6:]] * 6})
    warns_once(r"'price' is text.*'#DIV/0!' in row 5 is the first cell that is no number", fit, spoilt, Y)


def test_other_arguments_in_another_order():
    model, data, back = LogisticRegression().fit(X, Y), X.assign(y=Y), (Y + 1)[::-1]
    for name, call in [
        ("sample_weight", lambda: LogisticRegression().fit(X.to_numpy(), Y, back)),
        ("offset", lambda: model.predict_proba(X, back)),
        ("offset", lambda: infer(X, Y).predict(X, back)),
        ("y", lambda: model.score(X, Y[::-1])),
        ("groups", lambda: infer("y ~ x", data=data, groups=back)),
        ("back", lambda back=back: infer("I(x > 0) ~ back", data=data)),
    ]:
        warns_once(f"and {name} hold the same labels", call)


def test_rows_are_still_paired_by_position():
    expected = LogisticRegression().fit(X, Y.to_numpy()[::-1]).coef_
    assert_array_equal(warns_once("by position", LogisticRegression().fit, X, Y[::-1]).coef_, expected)
    assert_array_equal(LogisticRegression().fit(X, Y[::-1].set_axis(range(1, 97))).coef_, expected)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ([f"{number * 333:,}" for number in range(16)], "'1,332' in row 4"),
        (["1", "2", "#N/A", "3"] * 4, "'#N/A' in row 2"),
        (PRICES, "all its cells are numbers"),
    ],
)
def test_numbers_held_as_text(cells, cause):
    columns = {"price": cells * 6, "y": Y.tolist()}
    for table in pl.DataFrame(columns), pa.table(columns):
        warns_once(cause, LogisticRegression().fit, table.select(["price"]), Y)
        warns_once(cause, lambda data: infer("y ~ price", data=data), table)
    lazy = dd.from_pandas(pd.DataFrame(columns), npartitions=2)
    warns_once(f"In a partition: .*{cause}", LogisticRegression().fit, lazy[["price"]], lazy.y)


def test_text_that_is_meant_as_levels():
    table = pd.DataFrame(
        {
            "postcode": [f"{number:05}" for number in range(16)] * 6,
            "children": ["0", "1", "2", "3+"] * 24,
            "declared": pd.Categorical(PRICES * 6),
        }
    )
    assert LogisticRegression().fit(table, Y).coef_.shape == (1, 36)
    infer("y ~ C(price)", data=pd.DataFrame({"price": PRICES * 6, "y": Y}))
