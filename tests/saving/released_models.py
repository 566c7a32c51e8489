"""Models whose defaults have changed since release 973dece. Run by that release, it wrote `data/models-973dece`."""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
from pickled_objects import ROWS, TABLE, Y2, Y3, X
from sklearn.pipeline import make_pipeline

from fastlogit import Discretizer, LogisticRegression, LogisticRegressionCV, Scorecard, logistic_path, save

# Stored models were fitted to these, so they must not change.
GAPS = np.where(np.column_stack([ROWS % 5 == 1, ROWS < 0]), np.nan, X + 20)
MORE_GAPS = np.where((ROWS % 4 == 2)[:, None], np.nan, GAPS)
TABLES = [TABLE.assign(age=each[:, 0], height=each[:, 1]) for each in (GAPS, MORE_GAPS)]
PRICES = pd.DataFrame({"price": pd.Series([f"{row % 12}.5" if row else "NA" for row in ROWS], dtype=object)})
OFFSET, WORDS = ROWS % 3 - 2.0, np.array(["good", "bad"])[Y2]


def filling(**parameters):
    return LogisticRegression(handle_missing="indicator", **parameters)


# How each was made, and the arguments that it predicts from.
MODELS = {
    "indicator": (lambda: filling().fit(GAPS, Y3), [MORE_GAPS]),
    "indicator-sparse": (lambda: filling().fit(sp.csr_array(GAPS), Y2), [sp.csr_array(MORE_GAPS)]),
    "indicator-table": (lambda: filling().fit(TABLES[0], Y2), [TABLES[1]]),
    "indicator-hashed": (lambda: filling(hash_bits=6, crosses=[("city", "size")]).fit(TABLES[0], Y2), [TABLES[1]]),
    "online": (lambda: filling(random_state=0).partial_fit(TABLES[0], Y2, [0, 1]), [TABLES[1]]),
    "ftrl": (lambda: LogisticRegression(solver="ftrl", l1_ratio=0.1).fit(X + 50, Y3), [X + 50]),
    "full-batch": (lambda: LogisticRegression(solver="sgd", batch_size="full", tol=0).fit(X, Y2), [X]),
    "offset": (lambda: LogisticRegression().fit(X, Y2, offset=OFFSET), [X, OFFSET]),
    "numbers-as-text": (lambda: LogisticRegression().fit(PRICES, Y2), [PRICES]),
    "groups-as-ridge": (lambda: LogisticRegression(penalty_groups="columns").fit(TABLE, Y2), [TABLE]),
    "cross-validated": (lambda: LogisticRegressionCV(3, cv=2, handle_missing="indicator").fit(GAPS, Y2), [MORE_GAPS]),
    "scorecard": (lambda: Scorecard().fit(TABLES[0], WORDS), [TABLES[1]]),
    "pipeline": (lambda: make_pipeline(Discretizer(strategy="optimal"), filling()).fit(TABLE, WORDS), [TABLE]),
}


def predictions(model, arguments):
    methods = [name for name in ("predict_proba", "points") if hasattr(model, name)]
    return {name: getattr(model, name)(*arguments)[:12].tolist() for name in methods}


if __name__ == "__main__":
    folder, values = Path(sys.argv[1]), {}
    folder.mkdir()
    for name, (make, arguments) in MODELS.items():
        save(model := make(), folder / f"{name}.fastlogit")
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model))
        values[name] = predictions(model, arguments)
    (folder / "path.pickle").write_bytes(pickle.dumps(path := logistic_path(TABLE, Y3, n_alphas=3)))
    values["path"] = {name: value.tolist() for name, value in vars(path).items()}
    (folder / "values.json").write_text(json.dumps(values) + "\n")
