"""`read_batches`, against the fit of the same rows in memory."""

import bz2
import csv
import gzip
import lzma
import pickle
import re
import shutil
import unicodedata
import uuid
from types import SimpleNamespace

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import dump_svmlight_file

from fastlogit import LogisticRegression
from fastlogit._files import chunk, delimited, libsvm, read_batches
from fastlogit._partitioned import joining, spool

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
    compress = {".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}.get(path.suffix, bytes)
    path.write_bytes(compress(text.encode()))
    return path


def fitted(*arguments, gaps="error", **options):
    return LogisticRegression(tol=1e-8, handle_missing=gaps).fit_batches(read_batches(*arguments, **options))


def assert_is_the_fit_of(model, X, y, weights=None):
    expected = LogisticRegression(tol=1e-8, handle_missing=model.handle_missing).fit(X, y, weights)
    assert_array_equal(model.coef_names_, expected.coef_names_)
    assert repr(model.classes_.tolist()) == repr(expected.classes_.tolist())
    assert_allclose(model.coef_, expected.coef_, atol=1e-6)


def assert_fits(model, rows):
    assert_is_the_fit_of(model, rows.drop(columns="click"), rows["click"])


def saved(rows=ROWS, **options):
    return rows.to_csv(**{"index": False, "lineterminator": "\n"} | options)


SPACED = saved(sep="|", quoting=csv.QUOTE_NONNUMERIC).replace("|", ", ")
DRESSES = {
    "clean.csv": TEXT,
    "a [1] it's.csv.gz": TEXT,
    "packed.csv.xz": TEXT,
    "semicolons.csv": saved(sep=";"),
    "decimal commas.csv": saved(sep=";", decimal=","),
    "tabs.tsv": saved(sep="\t", decimal=","),
    "windows.csv": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "mac.csv": TEXT.replace("\n", "\r"),
    "mixed line ends.csv": TEXT.replace("\n", "\r\n", 200),
    "title.csv": "Clicks of May\n\n" + TEXT,
    "titles.csv": 'sep=,\nClicks,,,\n"Made by",us; today\n,,,\n' + TEXT,
    "gaps.csv": "".join([*LINES[:9], "\n,,,\n", *LINES[9:200], " \t \n", *LINES[200:], ",,,\n\n"]),
    "spaces after commas.csv": SPACED,
    "spaces around.csv": TEXT.replace("news", " news\xa0", 30).replace("\n", " \n"),
    "two forms.csv": TEXT.replace("é", unicodedata.normalize("NFD", "é"), 30),
    "signs.csv": saved(ROWS.assign(click=ROWS["click"].map("{:+}".format), price=ROWS["price"].map("{:+}".format))),
    "spark.csv": TEXT.replace('""', '\\"'),
    "last separator.csv": TEXT.replace("\n", ",\n"),
    "last separator of rows.csv": LINES[0] + "".join(LINES[1:]).replace("\n", ", \n"),
    "last separator of the header.csv": TEXT.replace("\n", ",\n", 1),
    "target in capitals.csv": TEXT.replace("click", " CLICK "),
    "index.csv": saved(ROWS.sort_values("click", ignore_index=True), index=True),
    "index twice.csv": saved(ROWS.reset_index(names="Unnamed: 0"), index=True, quoting=csv.QUOTE_ALL),
}


@pytest.mark.parametrize("name", DRESSES)
def test_a_csv_file_in_any_dress(name, tmp_path):
    assert_fits(fitted(written(tmp_path / name, DRESSES[name]), "click"), ROWS)


def test_a_dress_that_shows_only_after_many_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(chunk, "MOST_ROWS", 5000)
    n_rows = 600_000  # more than DuckDB reads ahead
    text = "y,x\n" + "0,a\n1,b\n" * (n_rows // 2) + '0,"\\"c\\""\r\n  \n1,d\n'
    batches = list(read_batches(written(tmp_path / "a.csv", text), "y"))
    assert_array_equal(np.concatenate([y for _, y in batches]), np.arange(n_rows + 2) % 2)
    assert batches[-1][0]["x"].to_pylist()[-2:] == ['"c"', "d"]


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.text('ab ,;|"\\\n\té', max_size=5), st.floats(-1e9, 1e9)), min_size=1, max_size=6),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_pandas_writes_is_read_back(tmp_path_factory, cells, separator, quoting):
    rows = pd.DataFrame([(f"<{text}>", x, 1) for text, x in cells], columns=["text", "x", "y"])
    path = written(tmp_path_factory.mktemp("rows") / "a.csv", saved(rows, sep=separator, quoting=quoting))
    [(X, _)] = read_batches(path, "y")
    assert X.to_pydict() == rows[["text", "x"]].to_dict("list")


@pytest.mark.parametrize("mark", ["", " ", "NA", " N/A", "NULL", "NaN", "#N/A", "None", "?", "-999"])
def test_marks_of_a_missing_value(mark, tmp_path):
    rows = ROWS.assign(price=ROWS["price"].mask((ROWS.index < 140) | (ROWS.index % 9 == 0)))  # all of the first batch
    rows["new"] = ROWS["new"].mask(ROWS.index % 7 == 0) if mark != "None" else ROWS["new"].replace("no", "None")
    options = {"na_values": {"?": "?", "-999": [-999]}.get(mark), "gaps": "indicator"}
    assert_fits(fitted(written(tmp_path / "a.csv", saved(rows, na_rep=mark)), "click", **options), rows)
    for labels in ROWS["click"], ROWS["new"]:
        text = saved(ROWS.assign(click=labels.mask(ROWS.index == 200)), na_rep=mark.replace("None", "NA"))
        with pytest.raises(ValueError, match="line 202: Input y contains NaN"):
            fitted(written(tmp_path / "b.csv", text), "click", **options)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("parameters", [{}, {"solver": "ftrl"}, {"solver": "ftrl", "hash_bits": 8}], ids=str)
def test_columns_that_are_empty_in_the_first_file(suffix, parameters, tmp_path):
    rows = ROWS.assign(price=ROWS["price"].mask(ROWS.index < 100), new=ROWS["new"].mask(ROWS.index < 100))
    for name, part in ("a", rows[:100].assign(price=None, new=None)), ("b", rows[100:]):
        getattr(part, f"to_{suffix}")(tmp_path / f"{name}.{suffix}", index=False)
    model, expected = (LogisticRegression(handle_missing="indicator", **parameters) for _ in range(2))
    model.fit_batches(batches := read_batches(tmp_path, "click"))
    parts = [rows[:100], rows[100:228], rows[228:]]
    expected.fit_batches([(part.drop(columns="click"), part["click"]) for part in parts])
    for (X, _), part in zip(batches, parts, strict=True):
        assert_allclose(model.predict_proba(X), expected.predict_proba(part.drop(columns="click")), atol=1e-4)


@pytest.mark.parametrize("form", ["{:,}", "{} kg", "({})", "{}-", "${}", "{}%"])
def test_numbers_in_another_dress_are_named(form, tmp_path):
    prices = (ROWS["price"] + 1250).round(2)
    with pytest.raises(ValueError, match=f"line 2: column 'price' .*{re.escape(form.format(prices[0]))}"):
        fitted(written(tmp_path / "a.csv", saved(ROWS.assign(price=prices.map(form.format)))), "click")


@pytest.mark.parametrize("row", [3, 250])
@pytest.mark.parametrize(("column", "cell"), [("price", "#DIV/0!"), ("price", "1,5"), ("click", "?"), ("click", "x")])
def test_a_stray_cell_among_numbers_is_named(column, cell, row, tmp_path):
    rows = ROWS.astype(object)
    rows.loc[row, column] = cell
    with pytest.raises(ValueError, match=f"line {row + 2}: column '{column}' .*{re.escape(cell)}.*na_values"):
        fitted(written(tmp_path / "a.csv", saved(rows)), "click")


def test_codes_scales_and_declared_text_stay_levels(tmp_path):
    kinds = {"zip": ["01234", "10115"], "children": ["1", "2", "3+"], "land": ["NA", "DE"], "size": ["1.5", "2"]}
    rows = ROWS[["click"]].assign(**{name: np.resize(levels, 300) for name, levels in kinds.items()})
    columns = {"zip": None, "children": None, "land": str, "size": str}
    assert_fits(fitted(written(tmp_path / "a.csv", saved(rows)), "click", columns=columns), rows)


@pytest.mark.parametrize("first", [10**18, 10**19])
def test_long_labels_stay_apart(first, tmp_path):
    model = fitted(
        written(tmp_path / "a.csv", saved(ROWS.assign(click=ROWS["click"].map([first, first + 1].__getitem__)))),
        "click",
    )
    assert model.classes_.tolist() == [first, first + 1]


def test_a_census_without_a_header_and_its_test_file(tmp_path):
    rows = ROWS.assign(site=ROWS["site"].mask(ROWS.index % 11 == 0), click=np.where(ROWS["click"], ">50K", "<=50K"))
    rows = rows[["price", "site", "click"]].replace('a "b", c', "a-b")
    text = saved(rows, header=False, na_rep="?").replace(",", ", ") + "\n"
    options = {"format": "csv", "names": list(rows), "na_values": ["?"]}
    train, test = (
        written(tmp_path / "a.data", text),
        written(tmp_path / "a.test", "|1x3 note\n" + text.replace("K", "K.")),
    )
    assert_fits(fitted(train, "click", **options), rows)
    assert_fits(fitted(written(tmp_path / "headed", saved(rows)), "click", **options), rows)
    assert_fits(fitted(test, "click", **options), rows.assign(click=rows["click"] + "."))
    assert len(fitted([train, test], "click", columns={"price": None, "click": str}, **options).classes_) == 4
    for paths, changes, message in [
        ([train, test], {}, r"a.test', line 2: the label '.*K\.' looks like"),
        (train, {"names": None}, "give names="),
        (train, {"names": ["price", "click"]}, "names has 2 columns"),
    ]:
        with pytest.raises(ValueError, match=message):
            fitted(paths, "click", **options | changes)


@pytest.mark.parametrize("text", ["1,\n0,3.5\n1,2.5\n", "1;\n0;3,5\n1;2,5\n", "Title\n1;NA\n0;3,5\n1;2,5\n"])
def test_a_first_row_without_a_header_is_no_title(text, tmp_path):
    [(X, y)] = read_batches(written(tmp_path / "a.csv", text), "y", names=["y", "x"])
    assert (X["x"].to_pylist(), y.tolist()) == ([None, 3.5, 2.5], [1, 0, 1])


def test_customers_with_an_identifier_and_a_blank_charge(tmp_path):
    rows = ROWS.assign(price=ROWS["price"].mask(ROWS.index % 50 == 7))
    path = written(tmp_path / "a.csv", saved(rows.assign(id=[f"{at:04}-AB" for at in range(300)]), na_rep=" "))
    with pytest.raises(ValueError, match="'id' is text in which almost no value repeats"):
        fitted(path, "click", gaps="indicator")
    with pytest.raises(ValueError, match=r"line 9: .*'price' has a missing number"):
        fitted(path, "click", columns=["site", "price", "new"])
    assert_fits(fitted(path, "click", columns=["site", "price", "new"], gaps="indicator"), rows)


@pytest.mark.parametrize("writer", ["pandas", "polars", "csv"])
def test_a_partitioned_folder(writer, tmp_path):
    rows = ROWS.assign(new=np.resize(["a/b é", None, "c"], 300), year=np.resize([9, 10], 300))
    folder, keys = tmp_path / "run=1" / "rows", ["click", "new", "year"]
    folder.parent.mkdir()
    if writer == "pandas":
        rows.to_parquet(folder, partition_cols=keys)
    elif writer == "polars":
        pl.from_pandas(rows).write_parquet(folder, partition_by=keys)
    else:
        duckdb.from_arrow(pa.table(rows)).write_csv(str(folder), partition_by=keys)
    (folder / "_SUCCESS").touch()
    for paths in folder, f"{folder}/**/*.*", f"{folder}/*", [path for path in folder.rglob("*.*") if path.is_file()]:
        model = fitted(paths, "click")
        assert_fits(model, rows[[*model.feature_names_in_, "click"]])
        assert model.n_features_in_ == 4


def test_parquet_in_subfolders_in_another_case_and_compressed_inside_or_out(tmp_path):
    (tmp_path / "more").mkdir()
    ROWS[:100].to_parquet(tmp_path / "a.parquet.gz", compression="gzip")
    (tmp_path / "b.parquet.gz").write_bytes(gzip.compress(ROWS[100:200].to_parquet()))
    ROWS[200:].rename(columns=str.upper).to_parquet(tmp_path / "more" / "c.parquet")
    assert_fits(fitted(tmp_path, "click"), ROWS)


def test_parquets_enums_and_uuids_are_text(tmp_path):
    rows, path = ROWS.assign(shop=[str(uuid.UUID(int=at % 3)) for at in range(300)]), tmp_path / "a.parquet"
    duckdb.from_arrow(pa.table(rows)).project("* REPLACE (shop::UUID AS shop)").write_parquet(str(path))
    assert_fits(fitted(path, "click"), rows)
    pq.write_table(pa.table(ROWS), path, store_schema=False)
    # No writer here makes an ENUM, so the footer's STRING is changed to it, in both of its spellings.
    path.write_bytes(path.read_bytes().replace(b"site%\x00L\x1c", b"site%\x08LL"))
    assert pq.ParquetFile(path).schema[0].logical_type.type == "ENUM"
    assert_fits(fitted(path, "click"), ROWS)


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


@pytest.mark.parametrize("name", ["b.svm.gz", "b.bz2", "b.t.xz"])
def test_libsvm_files_agree_on_their_width(name, tmp_path):
    X, y = np.random.default_rng(0).normal(size=(300, 12)).round(3), 2 * ROWS["click"] - 1
    X[:200, [0, 11]] = 0
    dump_svmlight_file(X, y, str(tmp_path / "a.svm"), zero_based=False, comment="made today")
    lines = (tmp_path / "a.svm").read_text().splitlines()
    unsorted = "\n".join(" ".join(line.split()[:1] + line.split()[:0:-1]) for line in lines)
    assert_is_the_fit_of(fitted(written(tmp_path / name, unsorted)), X, y)
    batches = read_batches(tmp_path / "a.svm", columns=range(1, 16))
    assert_array_equal(sp.vstack([part for part, _ in batches]).toarray(), np.c_[X, np.zeros((300, 3))])


def test_libsvm_indices_from_zero_are_never_guessed(tmp_path):
    train, test = written(tmp_path / "train", "1 1:3\n0 0:1 2:2\n"), written(tmp_path / "test", "1 1:5\n")
    with pytest.raises(ValueError, match=r"line 2: an index is 0.*columns=range"):
        fitted(train)
    found = [X.toarray().tolist() for X, _ in read_batches([train, test], columns=range(3))]
    assert found == [[[0, 3, 0], [1, 0, 2]], [[0, 5, 0]]]


@pytest.mark.parametrize("solver", ["auto", "ftrl"])
@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("news,1\n", "Expected Number of Columns: 4"),
        ("news,1,2,no,5\n", "Expected Number of Columns: 4"),
        ("site,click,price,new,more\n", "Expected Number of Columns: 4"),
        ('news,1,2,"no\n', "unterminated quote"),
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
    late, packed = written(tmp_path / "late.csv", TEXT + "a,1,?,no\n"), gzip.compress(TEXT.encode())
    (tmp_path / "cut.csv.gz").write_bytes(packed[:-200])
    long = gzip.compress((TEXT + "".join(LINES[1:]) * 20).encode())
    (tmp_path / "sum.csv.gz").write_bytes(long[:-8] + bytes(4) + long[-4:])
    (tmp_path / "cut.svm.xz").write_bytes(lzma.compress(b"1 1:1\n")[:20] + bytes(40))
    (tmp_path / "latin.csv").write_bytes(TEXT.encode("latin-1"))
    (tmp_path / "table" / "_delta_log").mkdir(parents=True)
    ROWS.assign(price=ROWS["price"].where(ROWS.index != 200)).to_parquet(tmp_path / "gap.parquet")
    for path, target, message in [
        (late, "click", r"line 302: .*columns=\{'price': str"),
        (late, "clicked", "no column 'clicked'"),
        (late, None, "target must name"),
        (tmp_path / "cut.csv.gz", "click", "cut.csv.gz"),
        (tmp_path / "sum.csv.gz", "click", "CRC check failed"),
        (tmp_path / "cut.svm.xz", None, "cut.svm.xz"),
        (tmp_path / "latin.csv", "click", "not UTF-8"),
        (tmp_path / "table", "click", "Delta table"),
        (written(tmp_path / "quote.csv", '"May" report\n' + TEXT), "click", "a quote in or above its header"),
        (written(tmp_path / "twice.csv", TEXT.replace("price", "site")), "click", "several columns called 'site'"),
        (written(tmp_path / "unnamed.csv", TEXT.replace("price", "")), "click", "line 2: column 3 has a value, but no"),
        (written(tmp_path / "wider.csv", "y,x\n" + "1,2\n" * 1000 + "y,x,z\n" + "1,2,3\n" * 10), "y", "line 1002"),
        (written(tmp_path / "points.csv", "y;x;z\n1;2,5;950\n0;1;1.250\n"), "y", "line 3: .*'1.250'"),
        (
            written(tmp_path / "commas.tsv", "y\tx\n" + "".join(f"1\t1,{at}\n" for at in range(250, 270))),
            "y",
            "'1,250'",
        ),
        (written(tmp_path / "joined.csv", "y,x\n1,a\ny,x\n0,b\n"), "y", "line 3: the header is repeated"),
        (written(tmp_path / "few.csv", "y,x\n1,1.5\n0,(3.5)\n0,2\n"), "y", r"line 3: .*'\(3.5\)'"),
        (written(tmp_path / "c.svm", "1 2:1 1:1 2:3\n"), None, "line 1: .*unique"),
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
    calls, chunks = [], delimited.chunks
    monkeypatch.setattr(delimited, "chunks", lambda *given: calls.append(1) or chunks(*given))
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
