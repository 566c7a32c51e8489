"""infer on Dask collections gives what it gives in memory."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fastlogit import SeparationWarning, infer

rng = np.random.default_rng(0)
X = rng.normal(size=(600, 3))
CHUNKS = (250, 0, 7, 343)


def split(array):
    return da.from_array(array, (CHUNKS, *array.shape[1:]))


def labels(n_classes):
    return (X[:, :n_classes] + np.random.default_rng(1).gumbel(size=(600, n_classes))).argmax(axis=1)


def assert_same(result, expected):
    assert (result.names, result.aliased) == (expected.names, expected.aliased)
    assert_allclose([result.coef, result.std_err], [expected.coef, expected.std_err], rtol=1e-6)
    assert_allclose(result.marginal_effects().z, expected.marginal_effects().z, rtol=1e-6)
    assert_allclose([result.bic, *result.lr_test], [expected.bic, *expected.lr_test], rtol=1e-6)


@pytest.mark.parametrize("options", [{}, {"cov_type": "HC1"}, {"firth": True}])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_arrays_with_awkward_columns(options, n_classes):
    a, b, c = X.T
    awkward, y = np.c_[a, a + 1e-6 * b, 2 * a, 1e9 + 1e3 * c], labels(n_classes)
    vectors = {"sample_weight": np.arange(600) % 3, "offset": np.sin(c if n_classes == 2 else X)}
    options = options | {"weight_type": "frequency"}
    result = infer(split(awkward), split(y), **{name: split(value) for name, value in vectors.items()}, **options)
    assert result.aliased == ["x2"]
    assert_same(result, infer(awkward, y, **vectors, **options))


def test_a_data_frame_whose_levels_differ_by_partition():
    frame = pd.DataFrame({"a": X[:, 0], "site": np.repeat(list("wvu"), 200), "y": labels(2)})
    parts = dd.from_pandas(frame, npartitions=4)
    result, expected = infer(parts[["a", "site"]], parts.y), infer(frame[["a", "site"]], frame.y)
    assert_same(result, expected)
    assert_allclose(result.predict(frame[["a", "site"]]), expected.predict(frame[["a", "site"]]), rtol=1e-6)


def test_separation_and_profiles():
    y = X[:, 1] > 0
    with pytest.warns(SeparationWarning, match="columns 'x1' predict"):
        infer(split(X), split(y))
    column = X[:, 1:2]
    assert_allclose(
        infer(split(column), split(y), firth=True).conf_int(), infer(column, y, firth=True).conf_int(), 1e-5
    )


def test_what_needs_the_data_in_memory_says_so():
    y = labels(2)
    for options in {"groups": y}, {"trials": 2}:
        with pytest.raises(ValueError, match="in memory"):
            infer(split(X), split(y), **options)
    with pytest.raises(TypeError, match="in memory"):
        infer("y ~ a", data=dd.from_pandas(pd.DataFrame({"a": X[:, 0], "y": y}), npartitions=2))
    with pytest.raises(ValueError, match="in memory"):
        infer(X, y).predict(split(X))
