"""What infer refuses, and how its result prints, pickles and stands apart from the data."""

import gc
import pickle
import weakref

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from fastlogit import infer

rng = np.random.default_rng(0)
X, y = rng.normal(size=(80, 2)), rng.integers(2, size=80)
TABLE = pd.DataFrame({"a": X[:, 0], "b": np.resize(list("uvw"), 80), "y": y})
HOLED = TABLE.assign(a=TABLE.a.mask(TABLE.index == 7))


def everything(result, rows):
    tables = result.to_frame(0.9), result.marginal_effects().to_frame(), result.wald_tests().to_frame()
    return np.concatenate([np.ravel(part) for part in (*tables, result.cov, result.predict(rows))])


@pytest.mark.parametrize("firth", [False, True])
def test_the_result_neither_holds_nor_follows_the_caller_s_arrays(firth):
    arrays = {"X": X.copy(), "y": y.astype(float), "sample_weight": np.full(80, 2.0)}
    expected, result = everything(infer(**arrays, firth=firth), X), infer(**arrays, firth=firth)
    assert_array_equal(arrays["X"], X)
    watchers = [weakref.ref(array) for array in arrays.values()]
    for name in arrays:
        arrays[name][:] = 1
    del arrays
    gc.collect()
    assert [watcher() for watcher in watchers] == [None] * 3
    assert_array_equal(everything(result, X), expected)


@pytest.mark.parametrize("firth", [False, True])
def test_pickles(firth):
    for result, rows in [
        (infer(X, y, firth=firth), X),
        (infer(TABLE[["a", "b"]], y, firth=firth), TABLE[["a", "b"]]),
        (infer("y ~ center(a) + C(b)", data=TABLE, firth=firth), TABLE),
    ]:
        assert_array_equal(everything(pickle.loads(pickle.dumps(result)), rows), everything(result, rows))


def test_a_pickle_does_not_grow_with_the_rows():
    tall = pd.concat([TABLE] * 200, ignore_index=True)
    assert len(pickle.dumps(infer("y ~ a + b", data=tall, groups=tall.index // 2, offset=tall.a))) < 10_000


def test_the_printed_table():
    assert repr(infer(pd.DataFrame({"arm": ["control", "drug"]}), [10, 20], trials=30)).splitlines()[3:] == [
        "              coef  std_err      z  p_value    lower   upper",
        "Intercept  -0.6931   0.3873  -1.79   0.0735  -1.4522  0.0659",
        "arm[drug]   1.3863   0.5477   2.53   0.0114   0.3128  2.4598",
        "",
        "Log-likelihood -3.75, deviance 0.00, AIC 11.51, BIC 8.90, McFadden's R² 0.0817",
        "Likelihood ratio against the null model: 6.80 on 1 df, p-value 0.0091",
        "Reference levels: 'arm[control]'",
    ]


def test_names_stay_text():
    frame = pd.DataFrame({"<script>\n\x1b": X[:, 0], "<i>": 1.0, "b": np.resize(["<b>", "<u>"], 80)})
    result = infer(frame, np.array(["<s>", "<x>"])[y])
    for table in result, result.odds_ratios(), result.marginal_effects(), result.wald_tests():
        html = table._repr_html_()
        assert "&lt;script&gt;" in html
        assert not any(tag in html for tag in ["<script>", "<i>", "<b>", "<u>", "<s>", "<x>"])
        assert "<script>\\n\\x1b" in repr(table)


def test_rows_without_weight_bring_no_class_or_level():
    labels, table = np.append(2, y[1:]), TABLE[["a", "b"]].assign(b=["a", *TABLE.b[1:]])
    result = infer(table, labels, sample_weight=np.arange(80) > 0)
    pd.testing.assert_frame_equal(result.to_frame(), infer(table[1:], y[1:]).to_frame())


def test_a_model_too_large_for_its_covariance_is_refused():
    n = 30_000
    labels, ids = np.arange(n) % 2, pd.DataFrame({"id": pd.Categorical(np.arange(n)), "y": np.arange(n) % 2})
    with pytest.raises(ValueError, match=r"1,000,001 coefficients.*GB.*limit is 8,000"):
        infer(sp.eye_array(n, 1_000_000, format="csr"), labels)
    with pytest.raises(ValueError, match=r"30,000 classes.*limit"):
        infer(np.ones((n, 1)), np.arange(n))
    with pytest.raises(ValueError, match=r"300 classes.*limit is 100"):
        infer(np.ones((n, 1)), np.arange(n) % 300)
    with pytest.raises(ValueError, match=r"limit is 8,000.*'id' alone takes 29,999"):
        infer(ids[["id"]], labels)
    with pytest.raises(ValueError, match=r"limit is 8,000.*'C\(id\)' alone takes 29,999"):
        infer("y ~ C(id)", data=ids)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((X,), {}, "requires y"),
        ((X, 0 * y), {}, "one class"),
        ((X, y[1:]), {}, "80 rows and y has 79"),
        ((HOLED[["b", "a"]], y), {}, r"NaN in row 7, column 'a'"),
        ((HOLED[["a"]].to_numpy(), y), {}, r"NaN in row 7, column 'x0'"),
        ((X * 1e200, y), {}, "too large"),
        ((0 * X, y), {"fit_intercept": False}, "nothing to estimate"),
        ((X, y), {"cov_type": "HC3"}, "cov_type must be"),
        ((X, y), {"cov_type": "cluster"}, "go together"),
        ((X, y), {"cov_type": "HC0", "groups": y}, "go together"),
        ((X, y), {"cov_type": "HC0", "firth": True}, "no robust covariance"),
        ((X, y), {"cov_type": "HC1", "sample_weight": 1 / 80, "weight_type": "frequency"}, "more observations"),
        ((X, y), {"firth": "no"}, "True or False"),
        ((X, y), {"groups": np.zeros(80)}, "at least 2 groups"),
        ((X, y), {"groups": y[1:]}, "groups has 79"),
        ((X, y), {"groups": HOLED.a}, "missing label in row 7"),
        ((X, y), {"groups": [*"ab" * 39, None, "a"]}, "missing label in row 78"),
        ((X, 3 * y), {"trials": 2}, "3 successes in 2 trials"),
        ((X, y / 2), {"trials": 2}, "whole numbers"),
        ((X, y), {"trials": [2, 3]}, "trials must be"),
        ((X, np.c_[y, y]), {"trials": 2}, "not both"),
        ((X, y), {"reference": {"b": "u"}}, "not a categorical column"),
        ((TABLE[["b"]], y), {"reference": {"b": "z"}}, "'z' does not occur"),
        ((X, y), {"data": TABLE}, "goes with a formula"),
        (("y ~ a",), {}, "needs data="),
        (("y ~ a", TABLE), {}, "as data="),
        (("a + b",), {"data": TABLE}, "must have the form"),
        (("y + b ~ a",), {"data": TABLE}, "left side"),
        (("y ~ a",), {"data": HOLED}, "`a` contains null"),
        (("y ~ a",), {"data": TABLE, "groups": "z"}, "groups='z' is not a column"),
    ],
)
def test_bad_arguments(arguments, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        infer(*arguments, **options)


@pytest.mark.parametrize("level", [0.05, 1, 95, np.nan])
def test_a_level_is_not_a_percentage_or_an_error_rate(level):
    with pytest.raises(ValueError, match="confidence level"):
        infer(X, y).conf_int(level)
