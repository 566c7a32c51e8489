"""Sparse X with mostly empty columns, which the solver leaves out."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from oracle import fit_optimally, make_data

from fastlogit import LogisticRegression, SeparationWarning

WIDTH, USED = 5000, np.arange(7, 5000, 500)


def spread_out(X):
    wide = np.zeros((len(X), WIDTH))
    wide[:, USED] = X
    return sp.csr_array(wide)


@pytest.mark.parametrize(("n_classes", "l1_ratio"), [(2, 0), (3, 1)])
def test_the_model_is_that_of_the_used_columns(n_classes, l1_ratio):
    X, y = make_data(200, len(USED), n_classes)
    model, narrow = (fit_optimally(own, y, l1_ratio=l1_ratio) for own in (spread_out(X), X))
    assert_allclose(model.coef_[:, USED], narrow.coef_, atol=1e-4)
    assert not np.delete(model.coef_, USED, axis=1).any()


def test_an_empty_column_keeps_to_a_bound_that_excludes_zero():
    X, y = make_data(200, len(USED), 2)
    bounds = np.where(np.arange(WIDTH) == 5, 0.25, -np.inf)
    assert fit_optimally(spread_out(X), y, lower_bounds=bounds).coef_[0, 5] == 0.25


def test_messages_number_the_columns_as_the_caller_does():
    X, y = make_data(200, len(USED), 2)
    X[:, 2] = 2 * y - 1
    with pytest.warns(SeparationWarning, match=rf"\('x{USED[2]}'\)"):
        LogisticRegression(C=np.inf).fit(spread_out(X), y)
    for value in np.nan, 1e200:
        X[3, 2] = value
        with pytest.raises(ValueError, match=f"column {USED[2]}"):
            LogisticRegression().fit(spread_out(X), y)
