"""Saved models: what comes back, what is refused, and the files of format 1 that every release must open."""

import enum
import gzip
import io
import json
import math
import os
import pickle
import stat
import struct
import subprocess
import sys
import tracemalloc
import zipfile
import zlib
from collections import defaultdict
from dataclasses import dataclass, fields, is_dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import get_scorer, make_scorer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from fastlogit import Discretizer, LogisticRegression, LogisticRegressionCV, load, save
from fastlogit._saving import container
from fastlogit._saving.code_parameters import _SPLITTERS

pytestmark = pytest.mark.filterwarnings("error")

DATA = Path(__file__).parents[1] / "data" / "format-1"
SIGNATURE = b"\x89fastlogit\r\n\x1a\n"

# The files in DATA were fitted to these, so they use no random numbers and must not change.
ROWS = np.arange(60)
X = np.column_stack([ROWS * 7 % 11 - 5, ROWS * 5 % 13 / 4, ROWS % 4])
Y2, Y3 = (X[:, 0] + ROWS % 7 > 3) * 1, (ROWS % 5 + (X[:, 0] > 0)) // 2
TABLE = pd.DataFrame(
    {
        "age": X[:, 0],
        "city": np.array(["Oslo", "Łódź", None], object)[ROWS % 3],
        "size": pd.Categorical.from_codes(ROWS // 2 % 2, ["small", "large", "huge"]),
        "day": pd.Categorical(np.array([date(2024, 2, 29), date(2024, 3, 1)])[ROWS // 7 % 2]),
    }
)
EVERY_TAG = [
    *(None, True, 2**70, 0.1, "\ud800 é", -math.inf, math.nan, b"\0\xff", Decimal("1.50"), Fraction(1, 3), UUID(int=5)),
    *(date(2024, 2, 29), datetime(2024, 2, 29, 1, 2, 3, 4, UTC), time(1, 2), timedelta(-1, 2, 3), (1, ("a",))),
    *(frozenset([1]), {1: "a", "1": ["b"]}, np.float32(0.1), np.str_("a"), np.array([[1, 2]], np.uint8)),
    *(np.array(["2024-02"], "M8[M]"), np.array([1, "a"], object), np.array(["a"], np.dtypes.StringDType())),
    *(
        sp.csr_matrix([[0, 1.0]]),
        sp.csr_array([[0, 1.0]]),
        pd.Interval(0, 1.5, "left"),
        pd.Timestamp(1),
        pd.Timedelta(1),
    ),
    pd.Period("2024-02", "M"),
]


def accuracy(model, X, y):
    return np.mean(model.predict(X) == y)


def fixture_models():
    """What each file in DATA held when it was written, and the rows to predict."""
    labels = np.array(["no", "yes"])[Y2]
    binary = LogisticRegression(C=0.5, class_weight={"yes": 2}, upper_bounds=[np.inf, 0, 1]).fit(X, labels)
    binary.notes_ = EVERY_TAG
    online = LogisticRegression(l1_ratio=0.5, random_state=np.random.RandomState(0))
    online.partial_fit(X[:30], Y3[:30], [0, 1, 2])
    search = LogisticRegressionCV([0.1, 10], cv=model_selection.StratifiedKFold(2), scoring=accuracy).fit(X, Y2)
    bins = Discretizer({"age": 3}, crosses=[("age", "city")])
    return {
        "binary": (binary, X),
        "sparse-one-versus-rest": (LogisticRegression("l1", alpha=3, multi_class="ovr").fit(X, Y3).sparsify(), X),
        "table": (LogisticRegression(penalty_factor={"city": 2}).fit(TABLE, Y3), TABLE),
        "online": (online, X),
        "cross-validated": (search, X),
        "pipeline": (make_pipeline(bins, LogisticRegression()).fit(TABLE, Y2), TABLE),
    }


FIXTURES = ("binary", "sparse-one-versus-rest", "table", "online", "cross-validated", "pipeline")


def assert_same(got, expected):
    """Equal in type and in every bit, private state included."""
    assert type(got) is type(expected)
    if isinstance(expected, np.ndarray | np.generic):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind in "OT":
            assert_same(got.tolist(), expected.tolist())
        else:
            assert got.tobytes() == expected.tobytes()
    elif sp.issparse(expected):
        assert_same(got.toarray(), expected.toarray())
    elif isinstance(expected, np.random.RandomState):
        assert_same(got.get_state(legacy=False), expected.get_state(legacy=False))
    elif isinstance(expected, dict):
        assert got.keys() == expected.keys()
        for key in expected:
            assert_same(got[key], expected[key])
    elif isinstance(expected, list | tuple):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
    elif is_dataclass(expected):
        for field in fields(expected):
            assert_same(getattr(got, field.name), getattr(expected, field.name))
    elif isinstance(expected, BaseEstimator) or type(expected).__module__.startswith(("fastlogit", "sklearn")):
        assert_same(vars(got), vars(expected))
    else:
        assert got == expected or (got != got and expected != expected)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


def reloaded(model, path):
    save(model, path)
    return load(path)


def check_round_trip(model, rows, path):
    loaded = reloaded(model, path)
    assert_same(loaded, model)
    for method in "predict", "predict_proba", "predict_log_proba", "decision_function":
        for part in rows, rows[:1]:
            assert_same(getattr(loaded, method)(part), getattr(model, method)(part))
    return loaded


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"C": math.inf, "fit_intercept": np.False_, "tol": np.float32(1e-4), "max_iter": np.int16(50)},
        {"penalty": None, "n_jobs": -1},
        {"l1_ratio": 1, "alpha": 2, "standardize": True},
        {"solver": "liblinear", "class_weight": "balanced"},
        {"solver": "sgd", "tol": 0, "max_iter": 2, "random_state": np.random.RandomState(3)},
        {"class_weight": {0: 1, np.int64(1): 2.5}, "random_state": np.random.RandomState(np.random.PCG64(3))},
        {"penalty_factor": np.array([0, 1, 2]), "lower_bounds": -math.inf, "upper_bounds": (1, math.inf, 0.5)},
        {"penalty_factor": {"x1": 0}, "lower_bounds": {"x0": -math.inf, "x2": 0}, "upper_bounds": [1, 2, 3]},
    ],
    ids=lambda parameters: " ".join(parameters),
)
@pytest.mark.parametrize("y", [Y2, Y3], ids=["binary", "three classes"])
def test_a_model_comes_back_whole(y, parameters, path):
    model = LogisticRegression(**parameters).fit(X, y)
    loaded = check_round_trip(model, X, path)
    assert_same(loaded.fit(X[5:], y[5:]).coef_, model.fit(X[5:], y[5:]).coef_)
    check_round_trip(model.sparsify(), sp.csr_array(X), path)


def objects(*labels):
    return np.fromiter(labels, object)


@pytest.mark.parametrize(
    "labels",
    [
        *(np.array([0, 1], dtype) for dtype in ("?", "i1", "u8", "f2", "f4", "U3", "S2", "O", "m8[s]", "M8[ns]")),
        np.array(["", "naïve \U0001f600\n"]),
        np.array(["a", "b"], np.dtypes.StringDType()),
        objects("a", "b\0"),
        objects(2**80, 2**80 + 1),
        objects(np.str_("a"), np.str_("b")),
        objects(b"a", b"\xff"),
        objects(date(2020, 1, 1), date(2021, 1, 1)),
        objects(Decimal("1.0"), Decimal("2.50")),
        objects(("a", 1), ("a", 2)),
        objects(UUID(int=1), UUID(int=2)),
        objects(*pd.interval_range(0, 2)),
        objects(*pd.date_range("2020", periods=2, tz="Europe/Oslo")),
        objects(*pd.period_range("2020", periods=2, freq="Q")),
    ],
    ids=lambda labels: ascii(labels[1]) + labels.dtype.char,
)
def test_labels_of_any_type(labels, path):
    model = LogisticRegression(class_weight={labels.tolist()[1]: 2}).fit(X, labels[Y2])
    check_round_trip(model, X, path)


class Grade(enum.IntEnum):
    LOW, HIGH = 1, 2


class Colour(enum.StrEnum):
    BLUE, RED = "blue", "red"


@pytest.mark.parametrize(
    "labels", [objects(*Grade), objects(*Colour), np.array([1, 2], ">i4"), np.array([1, 2], np.longdouble)], ids=str
)
def test_labels_that_come_back_as_their_plain_equals(labels, path):
    model = LogisticRegression().fit(X, labels[Y2])
    assert reloaded(model, path).predict(X).tolist() == model.predict(X).tolist()


def test_parameters_in_other_containers_come_back_as_dicts_lists_and_arrays(path):
    model = LogisticRegression(class_weight=defaultdict(float, {0: 1, 1: 3}), upper_bounds=range(1, 4))
    model.set_params(penalty_factor=pd.Series([1, 2, 3]), lower_bounds=pl.Series([-1.0, 0, -1])).fit(X, Y2)
    assert_same(clone(reloaded(model, path)).fit(X, Y2).coef_, model.coef_)


leaves = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.floats(), st.text(), st.binary(), st.decimals(allow_nan=False)),
    *(st.dates(), st.datetimes(), st.times(), st.timedeltas(), st.fractions(), st.uuids()),
)
keys = st.one_of(st.sampled_from(["dict", "array", "float", "not_saved"]), st.integers(), st.dates())
values = st.recursive(leaves, lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(keys, inner))


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("saving") / "model"


@settings(max_examples=60)
@given(values)
def test_any_nest_of_plain_values_comes_back(scratch, value):
    model = load(DATA / "binary.fastlogit")
    model.notes_ = value
    assert_same(reloaded(model, scratch).notes_, value)


@pytest.mark.parametrize(
    "frame",
    [
        TABLE,
        TABLE.set_axis(range(4), axis=1),
        TABLE.set_axis(pd.MultiIndex.from_product([["a", "b"], ["c", "d"]]), axis=1),
        pd.DataFrame(X, columns=["a", "</script>", "\n"]),
        pl.DataFrame({"n": X[:, 0], "s": pl.Series(["b", "a", None] * 20, dtype=pl.Enum(["b", "a"]))}),
    ],
    ids=["named", "numbered", "tuples", "numeric", "polars"],
)
def test_names_and_levels_come_back(frame, path):
    model = LogisticRegression(handle_unknown="error").fit(frame, Y3)
    assert_same(check_round_trip(model, frame, path).coef_names_, model.coef_names_)


def test_coefficients_set_by_hand(path):
    model = LogisticRegression()
    model.coef_, model.intercept_, model.classes_ = np.asfortranarray(X[:3] / 7, np.float32), 0.5, ["a", "b", "c"]
    loaded = reloaded(model, path)
    for rows in X, X[:1]:
        assert_same(loaded.predict_proba(rows), model.predict_proba(rows))


@pytest.mark.parametrize("start", ["fit", "partial_fit"])
@pytest.mark.parametrize("rows", [X, sp.csr_array(X), TABLE], ids=["dense", "sparse", "table"])
@pytest.mark.parametrize(
    ("y", "parameters"),
    [
        (Y2, {}),
        (Y2, {"l1_ratio": 1}),
        (Y3, {"l1_ratio": 0.5, "standardize": True}),
        (Y3, {"multi_class": "ovr", "l1_ratio": 1}),
    ],
)
def test_online_learning_continues_to_the_bit(y, parameters, rows, start, path):
    model = LogisticRegression(random_state=np.random.RandomState(1), **parameters)
    getattr(model, start)(rows[:20], y[:20], **({} if start == "fit" else {"classes": np.unique(y)}))
    for batch in slice(20, 40), slice(40, 60):
        loaded = check_round_trip(model, rows, path)
        assert_same(loaded.partial_fit(rows[batch], y[batch]), model.partial_fit(rows[batch], y[batch]))


@pytest.mark.parametrize(
    "parameters",
    [
        {"Cs": 3, "l1_ratios": [0, 1], "scoring": "neg_log_loss"},
        {"alphas": np.array([0.1, 10]), "refit": False, "multi_class": "ovr", "cv": 3},
        {"Cs": [1, math.inf], "use_legacy_attributes": True, "cv": [(ROWS[:40], ROWS[40:]), (ROWS[20:], ROWS[:20])]},
    ],
    ids=["grid", "average", "legacy"],
)
def test_cross_validation_comes_back_whole(parameters, path):
    model = LogisticRegressionCV(**parameters).fit(TABLE, np.array(["a", "b", "c"])[Y3])
    check_round_trip(model, TABLE, path)


@pytest.mark.parametrize("name", _SPLITTERS)
def test_scikit_learns_splitters_come_back(name, path):
    changed = {"n_splits": 3, "shuffle": True, "random_state": np.random.RandomState(1), "n_repeats": 2, "gap": 1}
    changed |= {"test_size": 9, "train_size": 8, "max_train_size": 20, "p": 2, "n_groups": 2, "test_fold": ROWS % 2}
    splitter = getattr(model_selection, name)
    arguments = splitter.__init__.__code__.co_varnames if "__init__" in vars(splitter) else ()
    model = LogisticRegressionCV(2, cv=2).fit(X, Y2)
    model.cv = splitter(**{argument: changed[argument] for argument in changed if argument in arguments})
    assert_same(reloaded(model, path).cv, model.cv)


def test_a_named_scorer_comes_back_as_its_name(path):
    model = LogisticRegressionCV(2, cv=2, scoring=get_scorer("f1_macro")).fit(X, Y3)
    loaded = reloaded(model, path)
    assert (loaded.scoring, loaded.score(X, Y3)) == ("f1_macro", model.score(X, Y3))


class OwnFolds(model_selection.KFold):
    pass


def accuracy_score(y, predicted):
    return np.mean(y != predicted)


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("cv", lambda: OwnFolds(2)),
        ("cv", lambda: model_selection.KFold(2).split(X)),
        ("scoring", lambda: accuracy),
        ("scoring", lambda: make_scorer(accuracy_score)),
    ],
)
def test_code_is_left_out_and_says_so_when_needed(name, make, path):
    model = LogisticRegressionCV(2, **{name: make()}).fit(X, Y2)
    loaded = reloaded(reloaded(model, path), path)
    assert_same(loaded.predict_proba(X), model.predict_proba(X))
    assert_same(loaded.scores_, model.scores_)
    with pytest.raises(ValueError, match=rf"was code .* set_params\({name}="):
        clone(loaded).fit(X, Y2)
    if name == "scoring":
        with pytest.raises(ValueError, match="was code"):
            loaded.score(X, Y2)
    assert_same(loaded.set_params(**{name: make()}).fit(X, Y2).scores_, model.scores_)


@pytest.mark.parametrize(
    ("rows", "bins"),
    [(TABLE, Discretizer(3, crosses=[("age", "day")])), (X, Discretizer({0: 4}, strategy="uniform", edges={1: [1.0]}))],
    ids=["table", "array"],
)
def test_a_pipeline_comes_back_whole(rows, bins, path):
    steps = [("bins", Pipeline([("inner", clone(bins))])), ("skipped", "passthrough"), ("off", None)]
    pipeline = Pipeline([*steps, ("model", LogisticRegressionCV(2, cv=2))]).fit(rows, Y3)
    check_round_trip(pipeline, rows, path)
    alone = clone(bins).set_output(transform="pandas").fit(rows)
    pd.testing.assert_frame_equal(reloaded(alone, path).transform(rows), alone.transform(rows))


# Writing


@dataclass(frozen=True, order=True)
class Label:
    rank: int


class Subclass(LogisticRegression):
    pass


def mismatched():
    model = LogisticRegression().fit(X, Y3)
    model.classes_ = model.classes_[:2]
    return model


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (LogisticRegression, NotFittedError, "not fitted"),
        (lambda: make_pipeline(Discretizer(), LogisticRegression()), NotFittedError, "not fitted"),
        (lambda: make_pipeline(StandardScaler(), LogisticRegression()).fit(X, Y2), TypeError, "StandardScaler"),
        (lambda: Subclass().fit(X, Y2), TypeError, "Subclass"),
        (lambda: LogisticRegression().fit(X, objects(Label(0), Label(1))[Y2]), TypeError, "classes_ .* a Label"),
        (mismatched, ValueError, "not saved.*classes_ have shapes"),
    ],
)
def test_what_cannot_be_saved_leaves_the_old_file(make, error, message, path):
    path.write_bytes(b"old")
    with pytest.raises(error, match=message):
        save(make(), path)
    assert (os.listdir(path.parent), path.read_bytes()) == (["model"], b"old")


@pytest.mark.parametrize("step", ["fsync", "replace"])
@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_failed_write_leaves_the_old_file(step, error, path, monkeypatch):
    def fail(*_):
        raise error

    path.write_bytes(b"old")
    monkeypatch.setattr(os, step, fail)
    with pytest.raises(error):
        load(DATA / "binary.fastlogit").save(path)
    assert (os.listdir(path.parent), path.read_bytes()) == (["model"], b"old")


def test_a_full_disk_leaves_the_old_file(path):
    resource = pytest.importorskip("resource")
    model, limits = load(DATA / "online.fastlogit"), resource.getrlimit(resource.RLIMIT_FSIZE)
    path.write_bytes(b"old")
    with pytest.raises(OSError, match="too large"):  # noqa: PT012
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        try:
            model.save(path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (os.listdir(path.parent), path.read_bytes()) == (["model"], b"old")


def test_a_model_past_the_limits_is_not_written(path, monkeypatch):
    model = load(DATA / "binary.fastlogit")
    monkeypatch.setattr(container, "MOST_TEXT_BYTES", 100)
    with pytest.raises(ValueError, match=r"not saved.*too large"):
        model.save(path)
    assert not os.listdir(path.parent)


@pytest.mark.parametrize("name", ["model", "model.npz", "a b é.tar.gz", "x" * 255])
@pytest.mark.parametrize("spelling", [str, Path, os.fsencode])
def test_exactly_that_path_is_written(name, spelling, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = LogisticRegression().fit(X, Y2)
    model.save(spelling(name))
    assert os.listdir() == [name]
    assert_same(load(spelling(name)), model)


def test_links_and_permissions_are_kept(path):
    model, link, plain = LogisticRegression().fit(X, Y2), path.with_name("link"), path.with_name("plain")
    model.save(path)
    plain.touch()
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o600)
    link.symlink_to(path)
    model.set_params(C=7).save(link)
    assert (link.is_symlink(), stat.S_IMODE(path.stat().st_mode), load(path).C) == (True, 0o600, 7)


def test_a_read_only_file_is_kept(path):
    path.write_text("precious")
    path.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only"):
        LogisticRegression().fit(X, Y2).save(path)
    assert [each.read_text() for each in path.parent.iterdir()] == ["precious"]


def test_paths_that_are_no_files(path):
    model = LogisticRegression().fit(X, Y2)
    with pytest.raises(FileNotFoundError, match="model/inner'"):
        model.save(path / "inner")
    with pytest.raises(FileNotFoundError):
        load(path)
    for folder in path.parent, f"{path}/":
        with pytest.raises(IsADirectoryError):
            model.save(folder)
    os.mkfifo(path)
    for use in model.save, load:
        with pytest.raises(ValueError, match="pipe"):
            use(path)
    assert os.listdir(path.parent) == ["model"]


# Reading. These two follow fastlogit/_saving/FORMAT.md and share no code with the package.


def unpacked(content):
    assert content[:16] == SIGNATURE + b"\1\0"
    n_text, n_arrays = struct.unpack("<QQ", content[16:32])
    assert content[32 + n_text + n_arrays :] == struct.pack("<I", zlib.crc32(content[:-4]))
    return json.loads(content[32 : 32 + n_text]), content[32 + n_text : -4]


def packed(document, arrays, version=1, sizes=None):
    text = document if isinstance(document, bytes) else json.dumps(document).encode()
    content = SIGNATURE + struct.pack("<HQQ", version, *(sizes or (len(text), len(arrays)))) + text + arrays
    return content + struct.pack("<I", zlib.crc32(content))


def fixture_bytes(name):
    return (DATA / f"{name}.fastlogit").read_bytes()


def assert_refused(content, message, path):
    path.write_bytes(content)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            load(path)
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()


def test_the_file_is_as_documented(path):
    model = LogisticRegression(C=2).fit(X, Y3)
    model.save(path)
    document, arrays = unpacked(path.read_bytes())
    fields = {"kind", "parameters", "attributes", "one_versus_rest", "table", "online", "means"}
    assert document["model"].keys() == fields
    assert (document["model"]["kind"], document["model"]["parameters"]["C"]) == ("LogisticRegression", 2)
    coef = document["model"]["attributes"]["coef_"]["array"]
    assert_array_equal(np.ndarray(coef["shape"], coef["dtype"], arrays, coef["offset"]), model.coef_)


@pytest.mark.parametrize("name", FIXTURES)
def test_format_1_opens_for_ever(name):
    model, rows = load(DATA / f"{name}.fastlogit"), TABLE if name in ("table", "pipeline") else X
    expected = json.loads((DATA / "probabilities.json").read_text())[name]
    assert_allclose(model.predict_proba(rows[:4]), expected, rtol=1e-12)


def test_format_1_opens_whole():
    binary, sparse, table, online, search, pipeline = (load(DATA / f"{name}.fastlogit") for name in FIXTURES)
    assert (binary.C, binary.class_weight, binary.upper_bounds) == (0.5, {"yes": 2}, [np.inf, 0, 1])
    assert (binary.classes_.tolist(), binary.solver_, binary.converged_) == (["no", "yes"], "newton", True)
    assert binary.history_.keys() == {"iteration", "objective", "time", "gap"}
    assert_same(binary.notes_, EVERY_TAG)
    assert (sp.issparse(sparse.coef_), sparse.penalty, sparse.n_iter_.shape) == (True, "l1", (3,))
    assert table.feature_names_in_.tolist() == list(TABLE)
    assert table.coef_names_.tolist() == [
        *("age", "city[Oslo]", "city[Łódź]", "city[<missing>]", "size[small]", "size[large]"),
        *("day[2024-02-29]", "day[2024-03-01]"),
    ]
    seen = online._memory.seen
    assert (seen.n_rows, online._memory.credits.size) == (30, 24)
    assert_allclose([seen.moments.sums[:, 0], seen.moments.squares[:, 0]], [X[:30].sum(0), (X[:30] ** 2).sum(0)])
    assert_array_equal([seen.nonzero, seen.class_totals], [np.count_nonzero(X[:30], axis=0), np.bincount(Y3[:30])])
    assert online.partial_fit(X[30:], Y3[30:])._memory.seen.n_rows == 60
    assert (repr(search.cv), search.scores_.shape) == (repr(model_selection.StratifiedKFold(2)), (2, 1, 2))
    assert (search.Cs_.tolist(), search.scoring.was) == ([0.1, 10], "accuracy")
    assert pipeline[0].get_feature_names_out().tolist() == [*TABLE, "age:city"]
    assert (pipeline[0].n_bins, len(pipeline[0].edges_["age"])) == ({"age": 3}, 2)


@pytest.mark.parametrize("name", FIXTURES)
def test_todays_files_have_the_fields_of_format_1(name, path):
    """A field may be added, but one that is dropped or renamed makes a new format."""

    def field_names(item):
        if isinstance(item, dict):
            return {*item}.union(*map(field_names, item.values()))
        return set().union(*map(field_names, item)) if isinstance(item, list) else set()

    save(fixture_models()[name][0], path)
    assert field_names(unpacked(path.read_bytes())[0]) >= field_names(unpacked(fixture_bytes(name))[0])


def test_every_truncation_is_called_that(path):
    content = fixture_bytes("sparse-one-versus-rest")
    for length in [*range(40), *range(40, len(content), 37), len(content) - 1]:
        assert_refused(content[:length], "truncated", path)


def test_foreign_files_are_called_that(path):
    npz, bomb = io.BytesIO(), io.BytesIO()
    np.savez(npz, coef_=X)
    with zipfile.ZipFile(bomb, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("model.json", bytes(2**25))
    model = pickle.dumps(LogisticRegression().fit(X, Y2))
    for content in model, npz.getvalue(), bomb.getvalue(), gzip.compress(bytes(2**25)), b"{}", b"a,b\n1,2\n", bytes(99):
        assert_refused(content, "not a fastlogit model", path)


def test_newer_damaged_and_oversize_files_are_called_that(path):
    content = fixture_bytes("binary")
    document, arrays = unpacked(content)
    assert_refused(packed(document, arrays, version=2), "newer .* format 2", path)
    assert_refused(packed(document, arrays, version=0), "damaged", path)
    assert_refused(packed(document, arrays, sizes=(2**28 + 1, 0)), "too large.* limit is 268,435,456", path)
    assert_refused(packed(document, arrays, sizes=(9, 2**63)), "too large.* limit is 17,179,869,184", path)
    assert_refused(packed(document, arrays, sizes=(2**28, 2**34)), "truncated", path)
    assert_refused(content + b"\n", "damaged", path)
    assert_refused(content.replace(b"0.5", b"0.6"), "damaged: its checksum", path)
    for as_text in content.replace(b"\r\n", b"\n"), content.replace(b"\n", b"\r\n"):
        assert_refused(as_text, "copied as text", path)
    for text in b"[" * 100_000, b"\xff", b"NaN", b"9" * 100_000, gzip.compress(bytes(2**25)):
        assert_refused(packed(text, arrays), "damaged", path)


def array(dtype, shape, offset=0):
    return {"array": {"dtype": dtype, "shape": shape, "offset": offset}}


@pytest.mark.parametrize(
    ("name", "place", "value", "message"),
    [
        ("binary", "kind", "os.system", "newer .* 'os.system'"),
        ("binary", "calibration", 1, "newer .* 'calibration'"),
        ("binary", "parameters/link", "probit", "newer .* 'link'"),
        ("binary", "parameters/C", {"pickle": "gASV"}, "newer .* 'pickle'"),
        ("cross-validated", "parameters/cv/splitter/name", "GridSearchCV", "newer .* 'GridSearchCV'"),
        ("pipeline", "parameters/memory", "cache", "newer .* 'memory'"),
        *(("binary", f"attributes/{name}", 1, "not a fitted") for name in ("__class__", "predict", "coef_names_")),
        ("binary", "attributes/coef_", array("<f8", [2**40, 2**40]), "too large"),
        ("binary", "attributes/coef_", array("<f8", [1, 2**30]), "more bytes than it has"),
        ("binary", "attributes/coef_", array("<f8", [1, 3], -8), "more bytes than it has"),
        ("binary", "attributes/notes_", [array("|u1", [100])] * 1000, "more bytes than it has"),
        ("binary", "attributes/coef_", array("<f8", [-1, 3]), "not a shape"),
        *(("binary", "attributes/coef_", array(dtype, [2**30]), "not a dtype") for dtype in ("|O", "<U0", "<M8[0s]")),
        ("binary", "attributes/classes_", array("<U1", [2]), "not Unicode"),
        ("binary", "attributes/classes_", ["a" * 10_000, *"b" * 10_000], "have shapes"),
        ("binary", "attributes/notes_", {"tuple": array("<f8", [2**24, 0])}, "not a shape"),
        ("table", "attributes/coef_/array/shape", [3, 7], "does not match the table"),
        ("sparse-one-versus-rest", "attributes/coef_/csr_matrix/shape", [3, 2**30], "too large"),
        ("sparse-one-versus-rest", "attributes/coef_/csr_matrix/indices/offset", 0, "broken CSR"),
        ("online", "online/l1_credits/shape", [2], "l1_credits do not match"),
    ],
)
def test_contents_are_checked_even_under_a_right_checksum(name, place, value, message, path):
    document, arrays = unpacked(fixture_bytes(name))
    *way, last = place.split("/")
    parent = document["model"]
    for step in way:
        parent = parent[step]
    parent[last] = value
    assert_refused(packed(document, arrays), message, path)


def test_crosses_cannot_multiply_a_long_name(path):
    document, arrays = unpacked(fixture_bytes("pipeline"))
    state = document["model"]["steps"][0][1]["state"]
    state["names"][0], state["crosses"] = "a" * 100_000, [[0, 1]] * 5000
    assert_refused(packed(document, arrays), "too large", path)


def test_a_random_state_cannot_point_outside_itself(path):
    document, arrays = unpacked(fixture_bytes("online"))
    text = json.dumps(document).replace('["pos", ', '["pos", 99999').encode()
    assert_refused(packed(text, arrays), "position is out of range", path)


@settings(max_examples=400)
@given(st.sampled_from(FIXTURES), st.sampled_from(FIXTURES), st.data())
def test_damaged_bytes_give_a_value_error_or_the_same_model(scratch, name, other, data):
    content, donor = bytearray(fixture_bytes(name)), fixture_bytes(other)
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(0, 40) | st.integers(0, len(content)))
        length, source = data.draw(st.integers(0, 9) | st.integers(0, 9000)), data.draw(st.integers(0, 2000))
        match data.draw(st.sampled_from(["flip", "cut", "insert", "overwrite"])):
            case "flip" if at < len(content):
                content[at] ^= 1 << length % 8
            case "cut":
                del content[at : at + length]
            case "insert":
                content[at:at] = donor[source : source + length]
            case "overwrite":
                content[at : at + length] = donor[source : source + length]
    scratch.write_bytes(content)
    try:
        model = load(scratch)
    except ValueError:
        assert content not in (fixture_bytes(name), donor)
    else:
        assert_same(model, load(DATA / f"{other if content == donor else name}.fastlogit"))


def slots(item):
    """Each (container, key) of a JSON document."""
    for key in item if isinstance(item, dict) else range(len(item)) if isinstance(item, list) else ():
        yield item, key
        yield from slots(item[key])


@settings(max_examples=500)
@given(st.sampled_from(FIXTURES), st.randoms(use_true_random=True))
def test_wrong_json_gives_a_value_error_or_a_model_that_can_be_saved(scratch, name, random):
    document, arrays = unpacked(fixture_bytes(name))
    (parent, key), (donor, donated) = random.choices(list(slots(document)), k=2)
    if random.random() < 0.2:
        del parent[key]
    else:
        odd = random.choice([None, True, -1, 0, 1, 2, 10**30, 0.5, "", "a", [], {}, [[]]])
        parent[key] = random.choice([odd, json.loads(json.dumps(donor[donated]))])
    scratch.write_bytes(packed(document, arrays))
    try:
        model = load(scratch)
    except ValueError as error:
        assert str(scratch) in str(error)  # noqa: PT017
    else:
        assert type(reloaded(model, scratch)) is type(model)


def test_loading_needs_neither_pickle_nor_a_data_frame_library():
    script = """
import sys
sys.modules.update(pandas=None, polars=None, pyarrow=None)
import fastlogit
events = []
sys.addaudithook(lambda event, _: events.append(event))
for path in sys.argv[1:]:
    fastlogit.load(path)
assert "open" in events and not {"import", "exec", "compile", "pickle.find_class"} & set(events), set(events)
"""
    subprocess.run([sys.executable, "-c", script, *(DATA / f"{name}.fastlogit" for name in FIXTURES[1:])], check=True)
