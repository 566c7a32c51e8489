"""Fit a Parquet data set that is four times as large as the memory that the process may use. The cap needs Linux."""

import argparse
import os
import resource
import tempfile
from pathlib import Path

# The cap counts memory that is reserved as well as used, and these would reserve some for each core.
os.environ.update(OPENBLAS_NUM_THREADS="1", ARROW_DEFAULT_MEMORY_POOL="system")

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fastlogit import LogisticRegression

SLOPES = np.linspace(-1, 1, 20)
REGIONS = {"east": -0.5, "north": 0.0, "south": 0.5}
GROUP_ROWS, FILE_GROUPS = 25_000, 20

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", type=Path, help="where to keep the data set while this runs")
parser.add_argument("--cap", type=int, default=384, help="in MiB")
arguments = parser.parse_args()
cap = arguments.cap << 20
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))  # past it, any allocation fails


def invent_rows(rng):
    numbers, region = rng.random((len(SLOPES), GROUP_ROWS)), rng.integers(0, len(REGIONS), GROUP_ROWS, np.int8)
    margins = SLOPES @ numbers + np.array(list(REGIONS.values()))[region]
    columns = {f"x{at}": column for at, column in enumerate(numbers)}
    bought = margins + rng.logistic(size=GROUP_ROWS) > 0
    return pa.table({**columns, "region": pa.DictionaryArray.from_arrays(region, list(REGIONS)), "bought": bought})


def write_files(folder):
    rng, paths = np.random.default_rng(0), []
    while sum(path.stat().st_size for path in paths) < 4 * cap:
        paths.append(folder / f"part-{len(paths)}.parquet")
        with pq.ParquetWriter(paths[-1], invent_rows(rng).schema, use_dictionary=["region"]) as writer:
            for _ in range(FILE_GROUPS):
                writer.write_table(invent_rows(rng))
    return paths


with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
    paths = write_files(Path(folder))
    print(f"data set: {sum(path.stat().st_size for path in paths) >> 20} MiB; memory cap: {arguments.cap} MiB")

    def batches():
        # One row group at a time: pyarrow's data set scanner would read far ahead.
        for path in paths:
            with pq.ParquetFile(path, pre_buffer=False) as file:
                for group in range(file.num_row_groups):
                    table = file.read_row_group(group, use_threads=False)
                    yield table.drop_columns("bought"), table["bought"]

    model = LogisticRegression(verbose=1, n_jobs=2).fit_batches(batches)

truth = [*SLOPES, *REGIONS.values()]
print(f"converged: {model.converged_}; largest error of a coefficient: {np.abs(model.coef_[0] - truth).max():.4f}")
