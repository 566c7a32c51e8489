"""What follows a fit: contrasts and effects against marginaleffects, and validation against R's rms."""

import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..datasets import flights_frame
from ..errors import Skipped
from ..processes import collect, interpreter_with
from ..timing import fastest
from .figure import Figure, check, speed_up

FORMULA = "late ~ origin * hour + distance + carrier"
N_ROWS, N_COLUMNS, N_RESAMPLES = 5000, 20, 200


def _flights() -> Any:
    frame, late = flights_frame()
    columns = {"late": late, "hour": frame.hour.astype(float), "distance": frame.distance / 1000}
    return frame[["origin", "carrier"]].assign(**columns).reset_index(drop=True)


def time_ours() -> Iterator[list[Any]]:
    """Each time is that of a fresh result, which has nothing worked out yet."""
    from fastlogit import infer

    data = _flights()
    for call in lambda fit: fit.contrast("origin", by="carrier"), lambda fit: fit.marginal_effects(by="variable"):
        runs = [fastest(partial(call, infer(FORMULA, data=data)), budget=0) for _ in range(5)]
        seconds, table = min(runs, key=lambda run: run[0])
        yield [seconds, *table.to_frame().iloc[:, :2].to_numpy().T.tolist()]


def time_marginaleffects() -> Iterator[list[Any]]:
    import marginaleffects
    import polars as pl
    import statsmodels.formula.api as smf

    fit = smf.logit(FORMULA, _flights().astype({"origin": "category", "carrier": "category"})).fit(disp=False)
    seconds, table = fastest(lambda: marginaleffects.avg_comparisons(fit, variables="origin", by="carrier"), 10)
    table = table.sort(pl.col("carrier").cast(str), "contrast")
    yield [seconds, table["estimate"].to_list(), table["std_error"].to_list()]
    start = time.perf_counter()
    table = marginaleffects.avg_slopes(fit)
    seconds, place = time.perf_counter() - start, {"origin": 0, "hour": 1, "distance": 2, "carrier": 3}
    table = table.sort(pl.col("term").cast(str).replace_strict(place), "contrast")
    yield [seconds, table["estimate"].to_list(), table["std_error"].to_list()]


def against_marginaleffects() -> Iterator[Figure]:
    interpreter_with("marginaleffects")
    works = "contrast of origins by carrier, flights", "effects by variable, flights"
    runs = collect(time_ours), collect(time_marginaleffects, package="marginaleffects")
    for work, (ours, *figures), (theirs, *their_figures) in zip(works, *runs, strict=True):
        check("estimates", figures[0], their_figures[0], 1e-5)
        check("standard errors", figures[1], their_figures[1], 1e-3)  # theirs come from differences
        yield speed_up(work, ours, "marginaleffects", theirs, 30)


def against_rms() -> Iterator[Figure]:
    import pandas as pd

    from fastlogit import infer

    if not shutil.which("Rscript") or subprocess.run(["Rscript", "-e", "library(rms)"], capture_output=True).returncode:
        raise Skipped("install R's rms")
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(N_ROWS, N_COLUMNS))).add_prefix("x")
    y = (rng.logistic(size=N_ROWS) < X @ rng.normal(0, 0.25, N_COLUMNS) - 1).astype(int)
    with tempfile.TemporaryDirectory() as folder:
        X.assign(y=y).to_csv(path := Path(folder, "table.csv"), index=False)
        command = ["Rscript", Path(__file__).with_suffix(".R"), path, str(N_RESAMPLES)]
        printed = np.array(subprocess.run(command, check=True, capture_output=True, text=True).stdout.split(), float)
    (theirs,), apparent, optimism, beyond = np.split(printed, [1, 5, 9])
    result = infer(X, y)
    ours, found = fastest(lambda: result.validate(n=N_RESAMPLES, random_state=0), 3)
    to_auc = np.array([0.5, 1, 1, 1])  # from Somers' D
    check("apparent measures", found.apparent, apparent * to_auc + [0.5, 0, 0, 0], 1e-5)
    check("optimism", found.optimism, optimism * to_auc, 0.5)  # from other resamples
    curved = infer("y ~ ns(x0, 4) + bs(x1, df=5)", data=X.assign(y=y))
    check("splines", curved.predict(pd.DataFrame({"x0": [-6, 0, 6], "x1": [5, 0, -5]})).probability, beyond, 1e-6)
    yield speed_up(f"validate, {N_RESAMPLES} resamples of {N_ROWS:,} × {N_COLUMNS}", ours, "rms", theirs, 40)
