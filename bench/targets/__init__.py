"""The targets beside the race: kernels, prediction, online learning, inference, scorecards, memory, paths and more."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path

from .. import report
from ..errors import Skipped, describe
from ..heat import FAILED, SKIPPED
from . import (
    calls,
    devices,
    fits,
    grouped,
    groups,
    inference,
    labels,
    online,
    paths,
    reporting,
    scaling,
    scans,
    scorecards,
    tables,
    tuning,
)
from .figure import HEADER, Figure

Part = Callable[[], Iterable[Figure]]

TARGETS: dict[str, list[Part]] = {
    "sigmoid": [calls.sigmoid],
    "fused-pass": [calls.fused_pass],
    "predict-batch": [calls.predict_batch],
    "dense-row": [partial(calls.predict_row, "tall")],
    "sparse-row": [partial(calls.predict_row, "glosses")],
    "table-row": [tables.predict_row],
    "small-fit": [calls.small_fit],
    "small-frame": [partial(calls.small_frame, library) for library in ("pandas", "polars")],
    "dummies": [calls.dummies],
    "refit": [calls.refit],
    "sgd": [partial(fits.sgd, workload) for workload in fits.SGD_GAPS],
    "one-row": [partial(online.one_row, solver) for solver in ("sgd", "ftrl")],
    "one-pass": [partial(online.one_pass, task) for task in online.TASKS],
    "infer": [inference.standard_errors],
    "contrast": [reporting.against_marginaleffects],
    "validate": [reporting.against_rms],
    "grouped": [partial(grouped.against_r, name) for name in grouped.RACES],
    "levels": [partial(grouped.ten_times_the_levels, argument) for argument in ("absorb", "random")],
    "scan": [scans.against_plink],
    "scorecard": [partial(scorecards.race, table) for table in scorecards.LABELS],
    "memory": [partial(scaling.memory, order, dtype) for order in "CF" for dtype in ("float32", "float64")],
    "ten-times": [scaling.ten_times],
    "lasso-path": [paths.lasso_path],
    "group-path": [partial(groups.against_adelie, shape) for shape in groups.SHAPES],
    "multilabel": [partial(labels.against_a_loop, workload) for workload in labels.WORKLOADS],
    "cross-validation": [partial(tuning.against_one_fit, workload) for workload in tuning.WORKLOADS],
    "cross-validation-race": [partial(tuning.against_scikit_learn, workload) for workload in tuning.WORKLOADS],
    "leave-one-out": [partial(tuning.against_refits, workload) for workload in tuning.LEFT_OUT],
    "fit-many": [tuning.against_a_loop],
    "flights-frame": [tables.fit_frame],
    "dask": [fits.partitioned],
    "devices": [partial(devices.race, name) for name in devices.SHAPES],
    "avx2": [partial(fits.avx2, workload) for workload in fits.VECTOR_BOUND],
}


def _figures(name: str) -> Iterator[Figure]:
    """A target's figures. A part that cannot run says why, and the others go on."""
    for part in TARGETS[name]:
        title = " ".join([name, *getattr(part, "args", ())])
        try:
            yield from part()
        except Skipped as reason:
            yield Figure(title, result=SKIPPED, remark=str(reason))
        except Exception as error:
            yield Figure(title, result=FAILED, remark=describe(error))


def main(names: list[str], output: Path) -> bool:
    """Measure, report, and say whether every answer was right. A missed target shows only in the table."""
    figures, start = [], time.perf_counter()
    print(report.markdown_table(HEADER, []), flush=True)
    for name in names or TARGETS:
        for figure in _figures(name):
            figures.append(figure)
            print(report.markdown_row(figure.cells()), flush=True)
    print(f"\n{sum(f.result == 'met' for f in figures)} of {len(figures)} met, in {time.perf_counter() - start:.0f} s")
    table = report.markdown_table(HEADER, (figure.cells() for figure in figures))
    report.save(output / "targets", table, [asdict(figure) for figure in figures])
    return all(figure.result != FAILED for figure in figures)
