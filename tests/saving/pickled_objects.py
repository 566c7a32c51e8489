"""Everything that a user can pickle. Run as a script, it writes what the fastlogit on the path makes of them."""

import json
import pickle
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline

from fastlogit import Discretizer, LogisticRegression, LogisticRegressionCV, infer, load, logistic_path

# Pickles were fitted to these, so they use no random numbers and must not change.
ROWS = np.arange(48)
X = np.column_stack([ROWS * 7 % 11 - 5, ROWS * 5 % 13 / 4])
Y2, Y3 = (X[:, 0] + ROWS % 7 > 3) * 1, (ROWS % 5 + (X[:, 0] > 0)) // 2
CITY = pd.Series(np.array(["Oslo", "Łódź", None], object)[ROWS % 3], dtype=object)
SIZE = pd.Categorical.from_codes(ROWS // 2 % 2, ["small", "large", "huge"])
TABLE = pd.DataFrame({"age": X[:, 0], "city": CITY, "size": SIZE})


def reloaded(model):
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model"))
        return load(Path(folder, "model"))


def online():
    model = LogisticRegression(l1_ratio=0.5, random_state=0).fit(X[:18], Y3[:18])
    return model.partial_fit(X[18:], Y3[18:])


# How to make each, and the rows that it predicts.
ESTIMATORS = {
    "unfitted": (lambda: LogisticRegression(C=3), None),
    "dense": (lambda: LogisticRegression(C=0.5).fit(X, np.array(["no", "yes"])[Y2]), X),
    "table": (lambda: LogisticRegression().fit(TABLE, Y3), TABLE),
    "one-versus-rest": (lambda: LogisticRegression(multi_class="ovr").fit(X, Y3), X),
    "online": (online, X),
    "sparsified": (lambda: LogisticRegression("l1", alpha=3).fit(X, Y3).sparsify(), X),
    "cross-validated": (lambda: LogisticRegressionCV([0.1, 10], cv=KFold(2)).fit(TABLE, Y2), TABLE),
    "loaded": (lambda: reloaded(LogisticRegressionCV([1], cv=KFold(2).split(X)).fit(X, Y2)), X),
    "discretizer": (lambda: Discretizer(3).fit(X), X),
    "pipeline": (
        lambda: make_pipeline(Discretizer(3, crosses=[("age", "city")]), LogisticRegression()).fit(TABLE, Y2),
        TABLE,
    ),
}
RESULTS = {
    "path": (lambda: logistic_path(TABLE, Y2, n_alphas=3), None),
    "infer": (lambda: infer(TABLE, Y2, groups=ROWS // 4), TABLE),
    "formula": (lambda: infer("y ~ center(age) + C(size)", data=TABLE.assign(y=Y2)), TABLE),
    "multinomial": (lambda: infer(X, Y3), X),
    "firth": (lambda: infer(X + 1e6, Y2, firth=True), X + 1e6),
    "firth-table": (lambda: infer(TABLE[["size"]], Y2, firth=True), TABLE[["size"]]),
    "firth-sparse": (lambda: infer(sp.csr_array(X[:, :1]), Y2, firth=True), X[:, :1]),
    "report": (lambda: infer(X, Y2).odds_ratios(), None),
}
OBJECTS = ESTIMATORS | RESULTS
MEMBERS = [
    *("C", "coef_", "intercept_", "classes_", "coef_names_", "n_iter_", "scores_", "alpha_", "n_features_in_"),
    *("alphas", "coefs", "names", "coef", "std_err", "p_value", "cov", "lr_test", "odds_ratio"),
]


def observed(thing, rows):
    """What a user can see of it, as JSON can hold it."""
    found = {name: getattr(thing, name) for name in MEMBERS if hasattr(thing, name)}
    for method in "predict", "predict_proba", "transform":
        if rows is not None and hasattr(thing, method):
            found[method] = getattr(thing, method)(rows)
    if hasattr(thing, "conf_int"):
        found |= {"conf_int": thing.conf_int(), "effects": thing.marginal_effects().std_err}
    return {
        name: np.asarray(value.toarray() if sp.issparse(value) else value).tolist() for name, value in found.items()
    }


if __name__ == "__main__":
    folder, values = Path(sys.argv[1]), {}
    folder.mkdir()
    for name, (make, rows) in OBJECTS.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(thing := make()))
        values[name] = observed(thing, None if rows is None else rows[:4])
    (folder / "values.json").write_text(json.dumps(values) + "\n")
