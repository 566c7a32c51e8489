"""Tasks of many rare levels, each as a CSV file, the same rows in Vowpal Wabbit's format, and rows to test on."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .datasets import arrived_flights

TARGET = "y"
FLIGHTS_TRAINED = 280_000
ZIPF_LEVELS = (10, 30, 100, 1000, 3000, 10_000, 100_000, 300_000, 1_000_000, 1_000_000)
ZIPF_CHUNK = 250_000


def flights() -> Iterator[Any]:
    """The test rows and then the others. The label says whether a flight arrived over an hour late."""
    import pyarrow as pa

    frame = arrived_flights().sample(frac=1, random_state=0)
    text = {name: frame[name].astype(str) for name in ("carrier", "tailnum", "origin", "dest")}
    text["flight"], text["hour"] = text["carrier"] + frame["flight"].astype(str), "h" + frame["hour"].astype(str)
    text["date"] = "d" + (100 * frame["month"] + frame["day"]).astype(str)
    text |= {
        f"date_{name}": text["date"] + "_" + text[name] for name in ("hour", "origin", "dest", "carrier", "tailnum")
    }
    columns = {name: pa.array(column, pa.string()) for name, column in text.items()}
    table = pa.table(columns | {TARGET: (frame["arr_delay"] > 60).to_numpy(np.int8)})
    yield from (table[FLIGHTS_TRAINED:], table[:FLIGHTS_TRAINED])


def zipf(n_rows: int) -> Iterator[Any]:
    """The test rows and then the others. A level's chance falls as its rank, and its effect is drawn at random."""
    import pyarrow as pa
    import pyarrow.compute as pc

    rng = np.random.default_rng(0)
    effects = [rng.normal(0, 0.4, n_levels) for n_levels in ZIPF_LEVELS]
    for _ in range(1 + n_rows // ZIPF_CHUNK):
        ranks = [((len(own) + 1) ** rng.random(ZIPF_CHUNK)).astype(np.int64) - 1 for own in effects]
        margins = sum(own[rank] for own, rank in zip(effects, ranks, strict=True)) - 3
        columns = {
            f"c{at}": pc.binary_join_element_wise("v", pc.cast(rank, "string"), "") for at, rank in enumerate(ranks)
        }
        yield pa.table(columns | {TARGET: (rng.logistic(size=ZIPF_CHUNK) < margins).astype(np.int8)})


def write(tables: Iterator[Any], folder: Path) -> None:
    """Write `test` and `train`, each as `.csv` and `.vw`, and the test's labels."""
    test = next(tables)
    np.save(folder / "labels.npy", test[TARGET].to_numpy())
    _write_both([test], folder / "test")
    _write_both(tables, folder / "train")


def _write_both(tables: Any, stem: Path) -> None:
    import pyarrow as pa
    import pyarrow.compute as pc
    from pyarrow import csv

    with open(stem.with_suffix(".csv"), "wb") as ours, open(stem.with_suffix(".vw"), "wb") as theirs:
        plain = csv.WriteOptions(include_header=False, quoting_style="none")
        for table in tables:
            ours.write(b"" if ours.tell() else f"{','.join(table.column_names)}\n".encode())
            csv.write_csv(table, ours, plain)
            # A letter keeps the columns apart, at less cost to it than a namespace for each.
            features = table.drop_columns(TARGET).columns
            cells = [pc.binary_join_element_wise(chr(97 + at), column, "") for at, column in enumerate(features)]
            labels = pc.if_else(pc.equal(table[TARGET], 1), "1 |", "-1 |")
            csv.write_csv(pa.table({"line": pc.binary_join_element_wise(labels, *cells, " ")}), theirs, plain)
