"""Encoding of pandas, polars and Arrow tables, against one-hot columns built in plain Python."""

import enum
import json
import pickle
import subprocess
import sys
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model

from fastlogit import LogisticRegression, _threads
from fastlogit._frames import Encoding, is_frame
from fastlogit._frames.detect import open_frame
from fastlogit._frames.encoding import MANY_ROWS
from fastlogit._inputs.schema import FEW_ROWS, Schema
from fastlogit._table import NO_ENTRY, NUMERIC, Table

ORDER = ["low", "medium", "high"]
LIBRARIES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table, "batch": pa.record_batch}
each_library = pytest.mark.parametrize("make", LIBRARIES.values(), ids=LIBRARIES)
both_paths = pytest.mark.parametrize("repeats", [1, FEW_ROWS + 1], ids=["few rows", "many rows"])


def pandas_column(dtype):
    return lambda values: pd.DataFrame({"c": pd.Series(values, dtype=dtype)})


def polars_column(dtype):
    return lambda values: pl.DataFrame({"c": pl.Series(values, dtype=dtype)})


def arrow_column(dtype):
    return lambda values: pa.table({"c": pa.array(values, dtype)})


def arrow_chunks(values, encode):
    chunks = [pa.array(part, pa.string()) for part in (values[:1], [], values[1:])]
    return pa.table({"c": pa.chunked_array([chunk.dictionary_encode() if encode else chunk for chunk in chunks])})


def levels_and_a_spare(values):
    return sorted({*values, "spare"} - {None})


TEXT = {
    "pandas object": pandas_column(object),
    "pandas str": pandas_column("str"),
    "pandas string[python]": pandas_column("string[python]"),
    "pandas string[pyarrow]": pandas_column("string[pyarrow]"),
    "pandas arrow": pandas_column(pd.ArrowDtype(pa.string())),
    "pandas arrow dictionary": pandas_column(pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string()))),
    "pandas category": pandas_column("category"),
    "pandas spare category": lambda values: pd.DataFrame({"c": pd.Categorical(values, levels_and_a_spare(values))}),
    "polars string": polars_column(pl.String),
    "polars categorical": polars_column(pl.Categorical),
    "polars enum": lambda values: polars_column(pl.Enum(levels_and_a_spare(values)))(values),
    "arrow string": arrow_column(pa.string()),
    "arrow large": arrow_column(pa.large_string()),
    "arrow view": arrow_column(pa.string_view()),
    "arrow dictionary": arrow_column(pa.dictionary(pa.int8(), pa.string())),
    "arrow null in dictionary": lambda values: pa.table(
        {"c": pa.array(values, pa.string()).dictionary_encode("encode")}
    ),
    "arrow chunks": lambda values: arrow_chunks(values, encode=False),
    "arrow dictionary chunks": lambda values: arrow_chunks(values, encode=True),
    "arrow slice": lambda values: arrow_column(pa.dictionary(pa.int8(), pa.string()))(["cut", *values]).slice(1),
    "arrow from polars": lambda values: polars_column(pl.Categorical)(values).to_arrow(
        compat_level=pl.CompatLevel.newest()
    ),
}
NUMBERS = {
    **{f"pandas {dtype}": pandas_column(dtype) for dtype in ["f2", "f4", "i1", "u8", "O", "Int64", "Float32"]},
    **{f"pandas {dtype}": pandas_column(dtype) for dtype in ["int32[pyarrow]", "Sparse[float]", "bool", "boolean"]},
    "pandas decimal": lambda values: pd.DataFrame({"c": list(map(Decimal, values))}),
    **{f"polars {dtype}": polars_column(dtype) for dtype in [pl.Float32, pl.UInt8, pl.Int128, pl.Decimal(9, 2)]},
    "polars bool": lambda values: pl.DataFrame({"c": list(map(bool, values))}),
    **{f"arrow {dtype}": arrow_column(dtype) for dtype in [pa.float32(), pa.uint64(), pa.decimal128(9, 2)]},
    "arrow bool": lambda values: pa.table({"c": list(map(bool, values))}),
}


def beside_a_category(frame):
    if isinstance(frame, pd.DataFrame):
        return frame.assign(k="k")
    if isinstance(frame, pl.DataFrame):
        return frame.with_columns(k=pl.lit("k"))
    return frame.append_column("k", pa.array(["k"] * len(frame)))


def expand(matrix):
    if not isinstance(matrix, Table):
        return matrix
    assert (matrix.numbers.dtype, matrix.codes.dtype) == (np.float64, np.int32)
    assert matrix.numbers.flags.f_contiguous
    assert matrix.codes.flags.f_contiguous
    numbers, codes = iter(matrix.numbers.T), iter(matrix.codes.T)
    blocks = [next(numbers) if n == NUMERIC else next(codes)[:, None] == np.arange(n) for n in matrix.level_counts]
    return np.column_stack(blocks).astype(float)


def encoded(encoding, frame, unseen="ignore"):
    """As a prediction reads it: a few rows cell by cell."""
    few = Schema(encoding.starts[-1], encoding).read_few(frame, unseen)
    return encoding.encode(frame, unseen) if few is None else few


def one_hot(values, levels):
    return np.array([[value == level for level in levels] for value in values], float).reshape(-1, len(levels))


def through_json(encoding):
    return Encoding.from_state(json.loads(json.dumps(encoding.to_state(), allow_nan=False)))


@each_library
def test_mixed_table(make):
    frame = make({"age": [30, 41, 52], "city": ["Rome", None, "Oslo"], "member": [True, False, True]})
    encoding, table = Encoding.learn(frame)
    assert is_frame(frame)
    assert encoding.coef_names == ["age", "city[Oslo]", "city[Rome]", "city[<missing>]", "member"]
    assert_array_equal(expand(table), [[30, 0, 1, 0, 1], [41, 0, 0, 1, 0], [52, 1, 0, 0, 1]])
    assert_array_equal(expand(encoding.encode(frame)), expand(table))
    assert encoding.encode(frame[:0]).shape == (0, 5)


@pytest.mark.parametrize("other", [np.eye(2), [[1]], {"a": [1]}, pd.Series([1]), pl.Series([1]), None])
def test_other_things_are_not_frames(other):
    assert not is_frame(other)


def test_lazy_frame_is_told_to_collect():
    with pytest.raises(TypeError, match="collect"):
        Encoding.learn(pl.LazyFrame({"a": [1]}))


def test_one_library_does_not_import_the_others():
    script = (
        "import sys; sys.modules.update(pandas=None, pyarrow=None); import polars as pl;"
        "from fastlogit._frames import Encoding;"
        "print(Encoding.learn(pl.DataFrame({'c': ['a'], 'x': [1]}))[0].coef_names)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "['c[a]', 'x']"


@both_paths
@pytest.mark.parametrize("make", TEXT.values(), ids=TEXT)
def test_every_text_dtype_learns_and_matches_by_value(make, repeats):
    values = ["b", None, "", "é", "b"] * repeats
    encoding, table = Encoding.learn(make(values))
    assert encoding.levels == (("", "b", "é", None),)
    assert_array_equal(expand(table), one_hot(values, ["", "b", "é", None]))
    for later in (["é", "new", None, "b"] * repeats, [None] * repeats):
        assert_array_equal(expand(encoded(encoding, make(later))), one_hot(later, ["", "b", "é", None]))
    assert encoded(encoding, make([])).shape == (0, 4)


texts = st.lists(st.none() | st.sampled_from(["a", "b", "A", " a", "nan", "None", "<missing>", "日本"]), min_size=1)
text_columns = st.sampled_from(list(TEXT)).map(TEXT.get)


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(texts, texts, text_columns, text_columns)
def test_any_dtype_after_any_other(first, later, make_first, make_later):
    encoding, _ = Encoding.learn(make_first(first))
    levels = sorted(set(first) - {None}) + [None] * (None in first)
    assert_array_equal(expand(encoding.encode(make_later(later))), one_hot(later, levels))
    assert len(set(encoding.coef_names)) == len(levels)


@both_paths
@pytest.mark.parametrize("make", NUMBERS.values(), ids=NUMBERS)
def test_every_numeric_dtype(make, repeats):
    values = [1, 0, 1] * repeats
    for frame in (make(values), beside_a_category(make(values))):
        encoding, matrix = Encoding.learn(frame)
        assert encoding.levels[0] is None
        assert_array_equal(expand(matrix)[:, 0], values)
        assert_array_equal(expand(encoded(encoding, frame))[:, 0], values)


@each_library
def test_float32_stays_single_only_if_every_column_is(make):
    single = np.array([0.1, 0.2], np.float32)
    assert Encoding.learn(make({"a": single, "b": single}))[1].dtype == np.float32
    assert_array_equal(Encoding.learn(make({"a": single, "b": [2**24 + 1, 0]}))[1][:, 1], [2**24 + 1, 0])


def test_a_float_frame_is_not_copied():
    array = np.ones((5, 3))
    assert np.shares_memory(Encoding.learn(pd.DataFrame(array, copy=False))[1], array)


@both_paths
@each_library
@pytest.mark.parametrize("later", [[10, 2], [10.0, 2.0], ["10", "2"]])
def test_integer_levels_match_in_any_dtype(make, later, repeats):
    encoding, _ = Encoding.learn(pd.DataFrame({"c": pd.Categorical([2, 10, 7])}))
    assert_array_equal(encoded(encoding, make({"c": later * repeats})).codes[:, 0], [2, 0] * repeats)


@both_paths
@each_library
def test_text_levels_of_digits_match_numbers(make, repeats):
    encoding, _ = Encoding.learn(make({"c": ["1", "2", None]}))
    assert_array_equal(encoded(encoding, make({"c": [2.0, np.nan, 1.5] * repeats})).codes[:, 0], [1, 2, -1] * repeats)


@both_paths
@pytest.mark.parametrize(
    "values",
    [
        [False, True],
        [0.5, np.inf],
        [b"a", b"\xff"],
        [Decimal("0.1"), Decimal("0.2")],
        [date(2020, 1, 1), date(2021, 1, 1)],
        [datetime(2020, 1, 1, 5), datetime(2021, 1, 1)],
        [datetime(2020, 1, 1, tzinfo=UTC), datetime(2021, 1, 1, tzinfo=UTC)],
        [time(1), time(2)],
        [timedelta(1), timedelta(2)],
    ],
    ids=lambda values: type(values[0]).__name__,
)
def test_levels_of_other_types_survive_saving_and_other_libraries(values, repeats):
    encoding = through_json(Encoding.learn(pd.DataFrame({"c": pd.Categorical([*values, None])}))[0])
    for make in LIBRARIES.values():
        later = make({"c": [values[1], None, values[0]] * repeats})
        assert_array_equal(encoded(encoding, later).codes[:, 0], [1, 2, 0] * repeats)


@both_paths
def test_intervals_enums_and_mixed_categories(repeats):
    Colour = enum.StrEnum("Colour", ["red", "blue"])
    frame = pd.DataFrame(
        {
            "cut": pd.cut([12, 3] * repeats, [0, 5, 10, 20]),
            "enum": pd.Series([Colour.red, Colour.blue] * repeats, dtype=object),
            "mixed": pd.Categorical([1, "1"] * repeats),
        }
    )
    encoding, table = Encoding.learn(frame)
    assert encoding.coef_names == ["cut[(0, 5]]", "cut[(10, 20]]", "enum[blue]", "enum[red]", "mixed[1]", "mixed['1']"]
    assert_array_equal(through_json(encoding).encode(frame).codes, table.codes)


@pytest.mark.parametrize("convert", [lambda frame: frame, pa.table, lambda f: pl.DataFrame(f).cast(pl.Enum(ORDER))])
def test_declared_order_is_kept_and_unused_levels_are_dropped(convert):
    frame = pd.DataFrame({"c": pd.Categorical(["high", "low"], ORDER, ordered=True)})
    assert Encoding.learn(convert(frame))[0].levels == (("low", "high"),)


@both_paths
@each_library
@pytest.mark.parametrize(("level", "words"), [("Bern", "the level 'Bern'"), (None, "a missing value")])
def test_unseen_level(make, repeats, level, words):
    encoding, _ = Encoding.learn(make({"city": ["Oslo", "Rome"]}))
    later = make({"city": ["Rome", level] * repeats})
    assert_array_equal(encoded(encoding, later).codes[:, 0], [1, NO_ENTRY] * repeats)
    with pytest.raises(ValueError, match=f"'city' has {words} in row 1"):
        encoded(encoding, later, "error")


@both_paths
@pytest.mark.parametrize(
    "make",
    [pandas_column("Int64"), pandas_column(object), pandas_column("float64[pyarrow]"), pandas_column("category")]
    + [polars_column(dtype) for dtype in (pl.Int64, pl.Float64)]
    + [arrow_column(dtype) for dtype in (pa.int64(), pa.float64())],
)
def test_null_number_names_its_column_and_row(make, repeats):
    encoding, _ = Encoding.learn(pd.DataFrame({"c": [1.0], "k": ["k"]}))
    with pytest.raises(ValueError, match="column 'c' has a missing number in row 1"):
        encoded(encoding, beside_a_category(make([1, None] * repeats)))


@both_paths
@each_library
def test_text_in_a_numeric_column_is_refused(make, repeats):
    encoding, _ = Encoding.learn(make({"x": [1.0], "k": ["k"]}))
    with pytest.raises(ValueError, match="'x' must hold numbers, but row 0 holds '1'"):
        encoded(encoding, make({"x": ["1"] * repeats, "k": ["k"] * repeats}))


@both_paths
@pytest.mark.parametrize("cell", [10**400, 1j, np.clongdouble(1j), np.timedelta64(1, "D"), [1], {"a": 1}], ids=type)
def test_odd_objects_in_a_numeric_column_are_refused(cell, repeats):
    encoding, _ = Encoding.learn(pd.DataFrame({"c": [1.0], "k": ["k"]}))
    frame = beside_a_category(pandas_column(object)([1, cell] * repeats))
    for read in (encoding.encode, Encoding.learn):
        with pytest.raises(ValueError, match="Column 'c'"):
            read(frame)


@each_library
@pytest.mark.parametrize("values", [[datetime(2020, 1, 1)], [timedelta(1)], [[1, 2]], [{"a": 1}]])
def test_unsupported_column_is_named(make, values):
    with pytest.raises(ValueError, match=r"Column 'odd' has .* not supported"):
        Encoding.learn(make({"x": [1.0], "odd": values}))


@both_paths
@each_library
def test_nested_values_in_a_categorical_column_are_refused(make, repeats):
    encoding, _ = Encoding.learn(make({"c": ["a"]}))
    with pytest.raises(ValueError, match=r"Column 'c' has .* not supported"):
        encoded(encoding, make({"c": [[1, 2]] * repeats}))


def test_text_mixed_with_numbers_is_refused():
    with pytest.raises(ValueError, match="Column 'c' has objects of type int and str"):
        Encoding.learn(pd.DataFrame({"c": [1, "a"]}))


@both_paths
@each_library
def test_columns_match_by_name(make, repeats):
    data = {"x": [1.0] * repeats, "c": ["a"] * repeats, "z": [2.0] * repeats}
    encoding, table = Encoding.learn(make(data))
    assert_array_equal(expand(encoded(encoding, make(dict(reversed(data.items()))))), expand(table))
    with pytest.raises(ValueError, match=r"now missing:\n- z"):
        encoded(encoding, make({"x": data["x"], "c": data["c"]}))
    with pytest.raises(ValueError, match=r"unseen at fit time:\n- Z\n.*now missing:\n- z"):
        encoded(encoding, make({"x": data["x"], "c": data["c"], "Z": data["z"]}))


def test_numeric_frames_must_keep_their_order_as_in_scikit_learn():
    frame = pd.DataFrame({"a": [1.0], "b": [2.0]})
    with pytest.raises(ValueError, match="same order"):
        Encoding.learn(frame)[0].encode(frame[["b", "a"]])


def test_labels_that_are_not_strings():
    frame = pd.DataFrame([[1.0, "a"]])
    encoding, _ = Encoding.learn(frame)
    assert through_json(encoding).coef_names == ["x0", "x1[a]"]
    with pytest.warns(UserWarning, match="fitted without feature names"):
        encoding.encode(frame.set_axis(["p", "q"], axis=1))
    with pytest.raises(ValueError, match="X has 1 features"):
        encoding.encode(frame[[0]])
    with pytest.raises(ValueError, match="duplicated:\n- p"):
        Encoding.learn(frame.set_axis(["p", "p"], axis=1))


@each_library
def test_levels_are_learnt_from_the_chosen_rows_only(make):
    encoding, table = Encoding.learn(make({"c": ["b", "a", None, "c"]}), rows=[True, False, False, True])
    assert encoding.levels == (("b", "c"),)
    assert_array_equal(table.codes[:, 0], [0, NO_ENTRY, NO_ENTRY, 1])


@each_library
def test_threads_give_the_same_codes(make):
    codes = np.random.default_rng(0).integers(300, size=(MANY_ROWS, 3))
    names = np.array([f"{level:03}" for level in range(300)])
    frame = make({name: names[column] for name, column in zip("abc", codes.T, strict=True)})
    for threads in (1, 3):
        with _threads.using(threads):
            encoding, table = Encoding.learn(frame)
            assert_array_equal(table.codes, codes)
            assert_array_equal(encoding.encode(frame).codes, codes)


@each_library
@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(cells=st.lists(st.none() | st.text("aé\0", max_size=20), max_size=300), cut=st.integers(0, 9))
def test_text_of_any_length_is_coded_by_value(make, cells, cut):
    cells = [*cells, "", "a" * 17, "a" * 8 + "b" + "a" * 8, *cells[::2]] * 2
    frame = open_frame(make({"a": cells})[cut:])
    codes, values = frame.coded(0)
    assert [[*values, None][code] for code in codes] == cells[cut:]
    assert len(set(values)) == len(values)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(st.tuples(texts, text_columns), min_size=1, max_size=4))
def test_merged_parts_equal_the_whole(parts):
    learnt = [Encoding.learn(beside_a_category(make(values))) for values, make in parts]
    merged = Encoding.merge(encoding for encoding, _ in learnt)
    whole, table = Encoding.learn(
        pa.table({"c": (c := [v for values, _ in parts for v in values]), "k": ["k"] * len(c)})
    )
    assert merged.coef_names == whole.coef_names
    widened = [expand(part) @ np.eye(table.shape[1])[encoding.positions_in(merged)] for encoding, part in learnt]
    assert_array_equal(np.vstack(widened), expand(table))


def test_a_part_of_only_nulls_gives_way_but_a_conflict_raises():
    nulls, text, numbers = (Encoding.learn(pd.DataFrame({"c": values}))[0] for values in ([np.nan], ["a"], [1.0]))
    assert Encoding.merge([nulls, text]).levels == Encoding.merge([text, nulls]).levels == (("a", None),)
    with pytest.raises(ValueError, match="'c' is numeric in one part"):
        Encoding.merge([numbers, text])
    with pytest.raises(ValueError, match="'c' has changed"):
        text.positions_in(numbers)


SAVED = Encoding.learn(pd.DataFrame({"x": [1.0, 2.0], "c": pd.Categorical(["high", None], ORDER)}))[0]


def test_pickle_and_state_round_trip():
    assert pickle.loads(pickle.dumps(SAVED)) == through_json(SAVED) == SAVED


@pytest.mark.parametrize(
    "damage",
    [
        {"levels": ["high", "high"]},
        {"levels": "high"},
        {"levels": [None]},
        {"levels": [{"date": "soon"}]},
        {"levels": [{"microseconds": "9" * 30}]},
        {"levels": ["undeclared"]},
        {"missing": 1},
        {"blank": True},
    ],
    ids=str,
)
def test_damaged_column_state(damage):
    state = SAVED.to_state()
    state["columns"][1] |= damage
    with pytest.raises(ValueError, match="invalid"):
        Encoding.from_state(state)


@pytest.mark.parametrize("state", [None, [], {}, {"names": ["a"], "columns": []}, {"names": ["a"], "columns": [3]}])
def test_damaged_state(state):
    with pytest.raises(ValueError, match="invalid"):
        Encoding.from_state(state)


def survey(n_rows=300):
    rng = np.random.default_rng(0)
    return {
        "city": rng.choice(["Rome", "Oslo", "Bern", None], n_rows).tolist(),
        "age": rng.integers(18, 80, n_rows),
        "shop": [f"s{shop:02}" for shop in rng.integers(25, size=n_rows)],
        "member": rng.random(n_rows) < 0.3,
        "spend": rng.lognormal(size=n_rows),
    }


def survey_one_hot(data):
    cities, shops = (
        one_hot(data["city"], ["Bern", "Oslo", "Rome", None]),
        one_hot(data["shop"], sorted(set(data["shop"]))),
    )
    return np.column_stack([cities, data["age"], shops, data["member"], data["spend"]])


def survey_labels(n_classes):
    rng, X = np.random.default_rng(1), survey_one_hot(survey())
    margins = (X - X.mean(0)) / X.std(0) @ rng.normal(0, 0.3, (X.shape[1], n_classes))
    return (margins + rng.gumbel(size=margins.shape)).argmax(1)


@each_library
@pytest.mark.parametrize("n_classes", [2, 3])
def test_fit_equals_scikit_learns_on_one_hot_columns(make, n_classes):
    data, y, weights = survey(), survey_labels(n_classes), np.random.default_rng(2).uniform(0.5, 2, 300)
    model = LogisticRegression(tol=1e-8).fit(make(data), y, sample_weight=weights)
    expected = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12)
    expected.fit(survey_one_hot(data), y, sample_weight=weights)
    assert_allclose(model.coef_, expected.coef_, atol=1e-5)
    assert_allclose(model.predict_proba(make(data)), expected.predict_proba(survey_one_hot(data)), atol=1e-6)
    assert list(model.coef_names_[:6]) == [
        "city[Bern]",
        "city[Oslo]",
        "city[Rome]",
        "city[<missing>]",
        "age",
        "shop[s00]",
    ]
    assert list(model.feature_names_in_) == list(data)


@pytest.mark.parametrize(
    "options", [{"l1_ratio": 0.5}, {"fit_intercept": False}, {"class_weight": "balanced"}], ids=str
)
@pytest.mark.parametrize("columns", [slice(None), slice(0, 3, 2)], ids=["mixed", "only categories"])
def test_options_act_as_on_one_hot_columns(options, columns):
    frame, y = pd.DataFrame(survey()).iloc[:, columns], survey_labels(2)
    dense = expand(Encoding.learn(frame)[1])
    model, expected = (LogisticRegression(tol=1e-8, **options).fit(X, y) for X in (frame, dense))
    assert_allclose(model.coef_, expected.coef_, atol=1e-5)


@pytest.fixture(scope="module")
def survey_model():
    return LogisticRegression().fit(pd.DataFrame(survey()), survey_labels(2))


@each_library
@pytest.mark.parametrize("n_rows", [1, 50])
def test_prediction_matches_levels_by_value_and_ignores_unseen_ones(survey_model, make, n_rows):
    data = survey() | {"city": ["Paris", "Oslo", None] * 100}
    later = make({name: column[:n_rows] for name, column in reversed(data.items())})
    expected = survey_one_hot(data)[:n_rows] @ survey_model.coef_[0] + survey_model.intercept_
    assert_allclose(survey_model.decision_function(later), expected, atol=1e-12)


def test_an_unseen_level_raises_on_request():
    frame = pd.DataFrame(survey())
    model = LogisticRegression(handle_unknown="error").fit(frame, survey_labels(2))
    assert len(model.predict(frame)) == len(frame)
    with pytest.raises(ValueError, match="'city' has the level 'Paris' in row 0"):
        model.predict(frame.assign(city="Paris"))


@each_library
@pytest.mark.parametrize("bad", [None, np.nan, np.inf])
@pytest.mark.parametrize("names", [["city", "age", "shop", "spend"], ["age", "spend"]], ids=["mixed", "numeric"])
def test_estimator_names_the_column_of_a_missing_number(make, names, bad):
    good, y = {name: survey()[name] for name in names}, survey_labels(2)
    model = LogisticRegression().fit(make(good), y)
    damaged = make(good | {"spend": [1.0, bad] * 150})
    for call in (
        lambda: model.predict(damaged),
        lambda: model.predict_proba(damaged[:2]),
        lambda: model.fit(damaged, y),
    ):
        with pytest.raises(ValueError, match="'spend'"):
            call()
    with pytest.raises(ValueError, match="'spend'"):
        model.fit(make(good | {"spend": np.full(300, np.nan)}), y)


def test_estimator_names_missing_and_renamed_columns(survey_model):
    frame = pd.DataFrame(survey())
    with pytest.raises(ValueError, match="missing:\n- shop"):
        survey_model.predict(frame.drop(columns="shop"))
    with pytest.raises(ValueError, match=r"- town\n.*\n- city"):
        survey_model.predict(frame.rename(columns={"city": "town"}))


def test_a_narwhals_frame_is_read_as_the_table_inside():
    frame = pl.DataFrame({"age": [1.0, 2.0, 3.0], "city": ["Rome", None, "Oslo"]})
    encoding, table = Encoding.learn(nw.from_native(frame))
    assert encoding.coef_names == ["age", "city[Oslo]", "city[Rome]", "city[<missing>]"]
    assert table.codes[:, 0].tolist() == [1, 2, 0]
