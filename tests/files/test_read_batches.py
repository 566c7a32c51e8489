"""`read_batches`, against the fit of the same rows in memory."""

import gzip
import pickle
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import dump_svmlight_file

from fastlogit import LogisticRegression
from fastlogit._designs import joining, spool
from fastlogit._files import chunk, delimited, libsvm, read_batches, source

pytestmark = pytest.mark.filterwarnings("error")


def clicks(n_rows=300):
    rng = np.random.default_rng(0)
    sites, price = rng.choice(["news", "#1", 'a "b", c', "é"], n_rows), rng.normal(size=n_rows).round(2)
    click = (rng.logistic(size=n_rows) < price + (sites == "news") - 2) * 1
    return pd.DataFrame({"site": sites, "click": click, "price": price, "new": rng.choice(["yes", "no"], n_rows)})


ROWS = clicks()
TEXT = ROWS.to_csv(index=False, lineterminator="\n")
LINES = TEXT.splitlines(keepends=True)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(chunk, "MOST_ROWS", 128)
    monkeypatch.setattr(libsvm, "CHUNK_BYTES", 2000)


def written(path, text):
    path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())
    return path


def fitted(*arguments, **options):
    return LogisticRegression(tol=1e-8).fit_batches(read_batches(*arguments, **options))


def assert_is_the_fit_of(model, X, y, weights=None):
    expected = LogisticRegression(tol=1e-8).fit(X, y, weights)
    assert_array_equal(model.coef_names_, expected.coef_names_)
    assert repr(model.classes_.tolist()) == repr(expected.classes_.tolist())
    assert_allclose(model.coef_, expected.coef_, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("clean.csv", TEXT),
        ("a [1] it's.csv.gz", TEXT),
        ("semicolons.csv", ROWS.to_csv(index=False, sep=";")),
        ("tabs.tsv", ROWS.to_csv(index=False, sep="\t")),
        ("windows.csv", "\ufeff" + TEXT.replace("\n", "\r\n")),
        ("title.csv", "Clicks of May\n\n" + TEXT),
        ("gaps.csv", "".join([*LINES[:9], "\n,,,\n", *LINES[9:], ",,,\n\n"])),
    ],
    ids=lambda value: value[:14],
)
def test_a_csv_file_in_any_dress(name, text, tmp_path):
    assert_is_the_fit_of(fitted(written(tmp_path / name, text), "click"), ROWS.drop(columns="click"), ROWS["click"])


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_several_files_with_chosen_columns_and_weights(suffix, tmp_path):
    rows = ROWS.assign(id=np.arange(300) % 3, w=np.arange(300) % 4, click=ROWS["click"] > 0, big=ROWS["price"] > 1)
    for number, part in enumerate([rows[:0], rows[:100], rows.iloc[:99:-1, ::-1]]):
        getattr(part, f"to_{suffix}")(tmp_path / f"{number}.{suffix}", index=False)
    for paths in tmp_path, f"{tmp_path}/*.{suffix}", list(tmp_path.iterdir()):
        model = fitted(paths, "click", columns={"price": None, "id": str, "big": None}, weight="w")
        assert_is_the_fit_of(model, rows[["price", "id", "big"]].astype({"id": str}), rows["click"], rows["w"])


def test_a_frames_index_is_no_feature(tmp_path):
    ROWS.sample(frac=1, random_state=0).to_parquet(tmp_path / "a.parquet")
    assert_is_the_fit_of(fitted(tmp_path, "click"), ROWS.drop(columns="click"), ROWS["click"])


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm_files_agree_on_their_width(zero_based, tmp_path):
    X, y = np.random.default_rng(0).normal(size=(300, 5)).round(3), 2 * ROWS["click"] - 1
    X[:200, [0, 4]] = 0
    dump_svmlight_file(X, y, str(tmp_path / "a.svm"), zero_based=zero_based, comment="made today")
    assert_is_the_fit_of(fitted(written(tmp_path / "b.svm.gz", (tmp_path / "a.svm").read_text())), X, y)
    batches = read_batches(tmp_path / "a.svm", columns=range(1 - zero_based, 9 - zero_based))
    assert_array_equal(sp.vstack([part for part, _ in batches]).toarray(), np.c_[X, np.zeros((300, 3))])


@pytest.mark.parametrize("solver", ["auto", "ftrl"])
@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("news,1\n", "Expected Number of Columns: 4"),
        ("news,1,2,no,5\n", "Expected Number of Columns: 4"),
        ("news,,2,no\n", "y contains NaN"),
        ("news,1,,no\n", "'price' has a missing number"),
        ("news,1,inf,no\n", "infinity in this row, column 'price'"),
    ],
)
def test_a_bad_row_is_named_by_file_and_line(row, cause, solver, tmp_path):
    path = written(tmp_path / "{b}.csv", "".join([*LINES[:9], "\n", *LINES[9:200], row, *LINES[200:]]))
    model = LogisticRegression(solver=solver, warm_start=True).fit(ROWS.drop(columns="click"), ROWS["click"])
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=re.escape(f"{str(path)!r}, line 202: ") + f".*{cause}"):
        model.fit_batches(read_batches([written(tmp_path / "a.csv", TEXT), path], "click"))
    assert pickle.dumps(model) == before


def test_other_faults_name_their_cause(tmp_path):
    late = written(tmp_path / "late.csv", TEXT + "".join(LINES[1:]) * (delimited.SAMPLE_ROWS // 100) + "a,1,n/a,no\n")
    (tmp_path / "cut.csv.gz").write_bytes(gzip.compress(late.read_bytes())[:-200])
    ROWS.assign(price=ROWS["price"].where(ROWS.index != 200)).to_parquet(tmp_path / "gap.parquet")
    for path, target, message in [
        (late, "click", r"line 6302: .*n/a.*columns=\{name: str"),
        (late, "clicked", "no column 'clicked'"),
        (late, None, "target must name"),
        (tmp_path / "cut.csv.gz", "click", "cut.csv.gz"),
        (written(tmp_path / "padded.csv", "May,,,\n" + TEXT), "click", "title"),
        (written(tmp_path / "mixed.csv", TEXT.replace("\n", "\r\n", 9)), "click", "lines all end alike"),
        (written(tmp_path / "a.parquet", TEXT), "click", "cannot be read as Parquet"),
        (tmp_path / "gap.parquet", "click", "gap.parquet', row 200: .*'price'"),
        (written(tmp_path / "a.svm", "1 1:2\n\n0 2:x\n1 1:1\n"), None, "line 3: '0 2:x'"),
        (written(tmp_path / "b.svm", "1 1:2\n# note\n0 2:nan\n"), None, "line 3: .*NaN"),
        (written(tmp_path / "a.txt", TEXT), "click", "Give format="),
        (tmp_path / "*.json", "click", "No file matches"),
    ]:
        with pytest.raises((ValueError, FileNotFoundError), match=message):
            fitted(path, target)


def test_fewer_negatives_are_the_same_each_time_and_keep_the_calibration(tmp_path):
    rows = clicks(6000)
    rows.to_parquet(tmp_path / "a.parquet")
    batches = read_batches(tmp_path, "click", keep_negatives=0.25, random_state=0)
    first, again = (np.concatenate([np.c_[X["price"], y, w] for X, y, w in batches]) for _ in range(2))
    assert_array_equal(first, again)
    assert_array_equal(first[:, 2], np.where(first[:, 1], 1, 4))
    assert first[:, 1].sum() == rows["click"].sum()
    chances = LogisticRegression().fit_batches(batches).predict_proba(rows.drop(columns="click"))[:, 1]
    assert chances.mean() == pytest.approx(rows["click"].mean(), rel=0.07)
    with pytest.raises(ValueError, match="row 0: the label is"):
        fitted(tmp_path, "new", keep_negatives=0.5)


@pytest.mark.parametrize("room", ["memory", "disk", "none"])
def test_a_file_is_parsed_once_if_its_rows_can_be_kept(room, tmp_path, monkeypatch):
    calls = []
    monkeypatch.setitem(source._READERS, "csv", lambda *given: calls.append(1) or delimited.chunks(*given))
    if room != "memory":
        for module, name in (joining, "MOST_HELD_BYTES"), (joining, "PIECE_BYTES"), (spool, "MOST_IN_MEMORY"):
            monkeypatch.setattr(module, name, 500)
    if room == "none":
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    assert_is_the_fit_of(fitted(written(tmp_path / "a.csv", TEXT), "click"), ROWS.drop(columns="click"), ROWS["click"])
    assert (len(calls) == 1) == (room != "none")


def test_a_wide_file_is_read_and_a_long_line_does_not_hide_its_fault(tmp_path):
    path, row = tmp_path / "wide.csv", ",".join(["0.25"] * 1500)
    path.write_text(f"y,{','.join(f'x{at}' for at in range(1500))}\n1,{row}\n0,{row}\n")
    [(X, y)] = read_batches(path, "y")
    assert (X.shape, y.tolist()) == ((2, 1500), [1, 0])
    path.write_text(f"{path.read_text()}1,{row},7\n")
    with pytest.raises(ValueError, match=r"line 4: .*Expected Number of Columns: 1501"):
        list(read_batches(path, "y"))
