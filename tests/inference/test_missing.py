"""missing="drop" gives the fit of the complete rows."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from study import ROWS, STUDY

from fastlogit import infer

pytestmark = pytest.mark.filterwarnings("error")
HOLES = {"age": 3, "arm": 5, "grade": 8, "copies": 13, "stratum": 21}
WHOLE = STUDY.assign(arm=pd.Categorical(STUDY.arm.mask(ROWS == 3, "rare"), ["rare", *"abc"]), unread=np.nan)
HOLED = WHOLE.assign(**{name: WHOLE[name].mask(row == ROWS) for name, row in HOLES.items()})
COMPLETE = np.delete(ROWS, list(HOLES.values()))


@pytest.mark.parametrize("hold", [pd.DataFrame.copy, pl.from_pandas, pa.Table.from_pandas])
def test_a_formula_drops_only_for_what_it_reads(hold):
    holed, whole = (
        hold(each.assign(grade=each.grade.cat.codes.where(each.grade.notna())))
        for each in (HOLED, WHOLE.iloc[COMPLETE])
    )
    options = {"sample_weight": "copies", "weight_type": "sampling", "groups": "stratum"}
    formula = "I(grade > 1) ~ center(age) + arm"
    result = infer(formula, data=holed, missing="drop", **options)
    pd.testing.assert_frame_equal(result.to_frame(), infer(formula, data=whole, **options).to_frame())
    assert (result.n_dropped, result.rows.tolist(), result.influence().names) == (5, *[COMPLETE.tolist()] * 2)
    assert "(5 dropped for missing values)" in repr(result)


def test_a_table_keeps_its_outcome_s_order():
    def fit(data, **options):
        options |= {"sample_weight": data.copies, "groups": data.stratum.tolist(), "ordinal": True}
        options["weight_type"] = "frequency"
        return infer(data[["age", "arm"]], data.grade, **options).to_frame()

    pd.testing.assert_frame_equal(fit(HOLED, missing="drop"), fit(WHOLE.iloc[COMPLETE]))


def test_only_the_variables_that_are_named_are_copied():
    class Unreadable(np.ndarray):
        def __getitem__(self, rows):
            pytest.fail("It was read.")

    genotypes = ROWS.view(Unreadable)  # noqa: F841
    arms = pd.Series(pd.arrays.ArrowExtensionArray(pa.array(STUDY.arm.tolist(), pa.string_view())))  # noqa: F841
    found = infer("ill ~ age + C(arms.tolist())", data=HOLED, missing="drop")
    assert_allclose(found.coef, infer("ill ~ age + arm", data=STUDY.drop(index=3)).coef)


def test_the_caller_s_variables_lose_the_same_rows():
    extra = STUDY.dose.mask(ROWS == 1).to_numpy()  # noqa: F841
    data = HOLED.assign(ill=HOLED.ill.astype("boolean").mask(ROWS == 2))
    result = infer("ill ~ age + extra", data=data, missing="drop")
    expected = infer("ill ~ age + dose", data=STUDY.drop([1, 2, 3]))
    assert result.classes.tolist() == [False, True]
    assert_allclose(result.coef, expected.coef)
    assert_allclose(result.marginal_effects(by="variable").effect, expected.marginal_effects().effect, rtol=1e-6)


@pytest.mark.parametrize("hold", [np.asarray, sp.csc_array, np.ma.masked_invalid, np.ndarray.tolist])
def test_matrices(hold):
    X, labels = HOLED[["age", "copies"]].to_numpy(), [np.nan, *np.array(["no", "yes"])[STUDY.ill[1:]].tolist()]
    kept = np.delete(ROWS, [0, 3, 13])
    assert_allclose(infer(hold(X), labels, missing="drop").coef, infer(X[kept], STUDY.ill[kept]).coef)


def test_what_dropping_does_not_mend():
    with pytest.raises(ValueError, match="leaves none"):
        infer("ill ~ unread", data=HOLED, missing="drop")
    with pytest.raises(ValueError, match="infinity"):
        infer([[np.inf], [0], [1]], [0, 1, 0], missing="drop")
    with pytest.raises(ValueError, match="missing must be"):
        infer("ill ~ age", data=HOLED, missing="omit")
