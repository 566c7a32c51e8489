"""Every library's odd column types on every entry point, against the same values in a plain column."""

import tracemalloc
from decimal import Decimal

import dask.array as da
import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline

from fastlogit import Discretizer, LogisticRegression, LogisticRegressionCV, infer, logistic_path, plot

RNG = np.random.default_rng(0)
CODES, Z = RNG.integers(0, 3, 60), RNG.normal(size=(60, 1))
Y, TEXT = (CODES + RNG.logistic(size=60) > 1).astype(int), np.array(list("abc"))[CODES].tolist()


def views(codes, levels):
    return pa.DictionaryArray.from_arrays(pa.array(codes, pa.uint32()), pa.array(list(levels), pa.string_view()))


def table_of(make, column):
    return make({"c": column, "z": Z[:, 0], "y": Y})


TEXT_TABLES = {
    "string view": table_of(pa.table, pa.array(TEXT, pa.string_view())),
    "binary view in a batch": table_of(pa.record_batch, pa.array(TEXT, pa.binary_view())),
    "view dictionaries": table_of(pa.table, pa.chunked_array([views(CODES[:9], "abc"), views(2 - CODES[9:], "cba")])),
    "string view in pandas": table_of(pd.DataFrame, pd.arrays.ArrowExtensionArray(pa.array(TEXT, pa.string_view()))),
    "intervals": table_of(pd.DataFrame, pd.cut(CODES, 3)),
    "enum in narwhals": nw.from_native(table_of(pl.DataFrame, pl.Series(TEXT, dtype=pl.Enum(list("abc"))))),
}
NUMBER_TABLES = {
    "Int128": table_of(pl.DataFrame, pl.Series(CODES).cast(pl.Int128)),
    "UInt128": table_of(pl.DataFrame, pl.Series(CODES).cast(pl.UInt128)),
    "decimal": table_of(pa.table, pa.array(map(Decimal, CODES.tolist()), pa.decimal128(5, 1))),
    "half": table_of(pa.table, CODES.astype(np.float16)),
    "nullable": table_of(pd.DataFrame, pd.array(CODES, "Int8")),
    "sparse": table_of(pd.DataFrame, pd.arrays.SparseArray(CODES)),
}


def results(table, is_number):
    X, c = table[["c", "z"]] if isinstance(table, pd.DataFrame) else table.select(["c", "z"]), table["c"]
    model, search = LogisticRegression().fit(X, Y), LogisticRegressionCV(alphas=[1], cv=2, scoring="roc_auc")
    yield model.predict_proba(X)
    yield plot.probability_curve(model, X, table["y"], "z", ax=Figure().subplots()).lines[0].get_ydata()
    yield search.fit(X, Y).scores_
    yield search.set_params(cv=GroupKFold(3), scoring=None).fit(Z, Y, groups=c).scores_
    yield logistic_path(X, Y, n_alphas=2).deviance_explained
    yield LogisticRegression().fit_batches(lambda: [(X, c)]).coef_
    yield LogisticRegression(random_state=0).partial_fit(Z, c, classes=c).coef_
    yield make_pipeline(Discretizer(3, crosses=[("c", "z")]), LogisticRegression()).fit(X, Y).predict_proba(X)
    yield LogisticRegression().fit(Z, c).score(Z, c)
    yield infer("y ~ c + z", data=table).predict(table).probability
    yield infer("c ~ z", data=table).coef
    yield infer("y ~ z", data=table, groups="c").std_err
    if is_number:
        yield LogisticRegression().fit(Z, Y, sample_weight=c, offset=c).coef_


@pytest.fixture(scope="module")
def expected():
    return [list(results(table_of(pd.DataFrame, column), column is CODES)) for column in (TEXT, CODES)]


@pytest.mark.parametrize("name", TEXT_TABLES | NUMBER_TABLES)
def test_every_entry_point(name, expected):
    is_number = name in NUMBER_TABLES
    found = results((TEXT_TABLES | NUMBER_TABLES)[name], is_number)
    for result, plain in zip(found, expected[is_number], strict=True):
        assert_allclose(result, plain, atol=1e-3)


HOLED = pa.array([None if row == 7 else code for row, code in enumerate(CODES.tolist())]).dictionary_encode()


@pytest.mark.parametrize(
    "column",
    [HOLED, pa.chunked_array([HOLED[:3], HOLED[3:]]), pd.Series(pd.arrays.ArrowExtensionArray(HOLED))],
    ids=["array", "chunks", "pandas"],
)
def test_a_null_in_a_dictionary_is_no_value(column):
    model, table = LogisticRegression().fit(Z, CODES), table_of(pa.table, pa.chunked_array([HOLED]))
    for call in [
        lambda: model.fit(Z, column),
        lambda: model.fit(da.from_array(Z), column),
        lambda: model.fit(Z, Y, sample_weight=column),
        lambda: model.fit_batches(lambda: [(Z, column)]),
        lambda: model.score(Z, column),
        lambda: infer(Z, Y, groups=column),
        lambda: infer("c ~ z", data=table),
    ]:
        with pytest.raises(ValueError, match="row 7"):
            call()
    with pytest.warns(UserWarning, match="column-vector"), pytest.raises(ValueError, match="row 7"):
        model.fit(Z, table.select(["c"]))


@pytest.mark.parametrize("has_category", [False, True])
def test_a_sparse_frame_stays_sparse(has_category):
    matrix = sp.random(4000, 300, 0.005, "csc", random_state=0)
    columns = {f"w{at}": pd.arrays.SparseArray(matrix[:, [at]].toarray()[:, 0], fill_value=0) for at in range(300)}
    codes, y = np.arange(4000) % 3, RNG.integers(0, 2, 4000)
    frame = pd.DataFrame({"first": pd.Categorical(codes) if has_category else codes, **columns})
    matrix = sp.hstack([np.eye(3)[codes] if has_category else codes[:, None], matrix])
    tracemalloc.start()
    try:
        chances = LogisticRegression().fit(frame, y).predict_proba(frame)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 0.5 * 8 * frame.size
    assert_allclose(chances, LogisticRegression().fit(matrix, y).predict_proba(matrix), atol=1e-4)


def test_a_sparse_column_keeps_its_fill_value():
    frame = pd.DataFrame({"a": pd.arrays.SparseArray(CODES, fill_value=1), "b": pd.arrays.SparseArray(Z[:, 0] > 0)})
    assert_allclose(infer(frame, Y).coef, infer(np.c_[CODES, Z > 0], Y).coef)
    with pytest.raises(ValueError, match="'a' has a missing number"):
        infer(frame.assign(a=pd.arrays.SparseArray(np.where(CODES, CODES, np.nan))), Y)
