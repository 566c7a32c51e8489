"""Learn clicks from CSV files of four times the memory that the process may use. The cap needs Linux."""

import argparse
import os
import resource
import tempfile
from pathlib import Path

# The cap counts memory that is reserved as well as used, and these would reserve some for each core.
os.environ.update(OPENBLAS_NUM_THREADS="1", ARROW_DEFAULT_MEMORY_POOL="system")

import numpy as np
import pyarrow as pa
from pyarrow import csv
from scipy.special import expit
from sklearn.metrics import log_loss

from fastlogit import LogisticRegression, read_batches

LEVELS = {"user": 100_000, "page": 20_000, "advert": 2000, "site": 30, "device": 5}
BATCH_ROWS, FILE_BATCHES = 20_000, 40

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", type=Path, help="where to keep the files while this runs")
parser.add_argument("--cap", type=int, default=512, help="in MiB")
arguments = parser.parse_args()
cap = arguments.cap << 20
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))  # past it, any allocation fails

rng = np.random.default_rng(0)
names = {column: pa.array([f"{column}-{rng.bytes(32).hex()}" for _ in range(n)]) for column, n in LEVELS.items()}
effects = {column: rng.normal(0, 0.5, n) for column, n in LEVELS.items()}
affinity = rng.normal(0, 0.5, (LEVELS["site"], LEVELS["device"]))


def invent_rows():
    """A few levels are common and most are rare. Returns a table, and each row's true chance of a click."""
    ranks = {column: ((n + 1) ** rng.random(BATCH_ROWS)).astype(int) - 1 for column, n in LEVELS.items()}
    margins = sum(effects[column][rank] for column, rank in ranks.items()) + affinity[ranks["site"], ranks["device"]]
    columns, chances = {column: names[column].take(rank) for column, rank in ranks.items()}, expit(margins - 3)
    return pa.table({**columns, "click": (rng.random(BATCH_ROWS) < chances).astype(np.int8)}), chances


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


test, true_chances = invent_rows()
with tempfile.TemporaryDirectory(dir=arguments.folder) as name:
    folder, day = Path(name), 0
    while size_of(folder) < 4 * cap:
        with csv.CSVWriter(folder / f"day-{(day := day + 1):02}.csv", test.schema) as writer:
            for _ in range(FILE_BATCHES):
                writer.write_table(invent_rows()[0])
    print(f"files: {size_of(folder) >> 20} MiB; memory cap: {arguments.cap} MiB")

    model = LogisticRegression(solver="ftrl", hash_bits=20, crosses=[("site", "device")], l1_ratio=0.5, n_jobs=2)
    model.fit_batches(read_batches(folder / "day-*.csv", "click", keep_negatives=0.25, random_state=0))
    model.save(folder / "model")
    print(f"{np.count_nonzero(model.coef_):,} coefficients, in {(folder / 'model').stat().st_size >> 10:,} KiB")

clicks, chances = test["click"].to_numpy(), model.predict_proba(test.drop_columns("click"))[:, 1]
print(f"test log loss: {log_loss(clicks, chances):.4f}; of the true chances: {log_loss(clicks, true_chances):.4f}")
print(f"mean chance: {chances.mean():.4f}; true: {true_chances.mean():.4f}")
