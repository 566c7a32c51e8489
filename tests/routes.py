"""Problems of the shapes that reach each of the solver's methods, and the work that a fit reports."""

import re

import numpy as np
import scipy.sparse as sp
from oracle import draw_labels, make_data


def work_of(model):
    """Its counts of "pass", "Hessian" and "sweep". They follow the methods, one of which is "float32 passes"."""
    counts = model.route_.partition(": ")[2]
    return {kind: int(count) for count, kind in re.findall(r"(\d+) (pass|Hessian|sweep)", counts)}


def one_hot(n_rows=20_000, level_counts=(7, 1500, 12), n_classes=2):
    rng = np.random.default_rng(0)
    blocks = [sp.eye_array(count, format="csr")[rng.integers(count, size=n_rows)] for count in level_counts]
    X = sp.hstack([sp.csr_array(rng.normal(50, 10, (n_rows, 1))), *blocks], format="csr")
    return X, draw_labels(X[:, 1:], n_classes, rng)


def near_duplicates():
    """Each row occurs twice, with labels of its own."""
    X = sp.vstack(2 * [make_data(600, 4000, density=0.005)[0]], format="csr")
    return X, draw_labels(X, 3, np.random.default_rng(0), signal=5)


def few_factors():
    X, rng = make_data(160, 12)[0], np.random.default_rng(1)
    X = X @ rng.normal(size=(12, 700)) + 0.1 * rng.normal(size=(160, 700))
    return X, draw_labels(X, 2, rng)


def correlated(n_rows, n_columns, n_classes=2):
    """Its principal components fall off by a power law."""
    rng = np.random.default_rng(2)
    components = rng.normal(size=(n_rows, n_columns)) / np.arange(1, n_columns + 1) ** 0.7
    X = components @ rng.normal(size=(n_columns, n_columns)) / n_columns**0.5
    return X + 1, draw_labels(X, n_classes, rng, signal=4)


def with_timestamps():
    X, y = one_hot(5000, (700, 600, 12), 3)
    return sp.hstack([X, sp.csr_array(1.8e9 + 1e4 * np.arange(5000)[:, None])], format="csr"), y


def word_counts(n_rows=12_000, n_columns=3000, row_length=30):
    """By Zipf's law."""
    rng = np.random.default_rng(0)
    rows = np.repeat(np.arange(n_rows), row_length)
    X = sp.csr_array((np.ones(len(rows)), (rows, (n_columns ** rng.random(len(rows))).astype(int) - 1)))
    return X, draw_labels(X, 2, rng)


def contradicted_texts():
    X, y = word_counts(1000, 20_000, 60)
    return sp.vstack([X, X[:300]], format="csr"), np.append(y, 1 - y[:300])


SPARSE, LASSO, WEAK_LASSO = {"density": 0.002}, {"l1_ratio": 1}, {"l1_ratio": 1, "C": 30}
DUAL, ROWS, SWEEPS = "dual coordinate ascent", "the rows of most curvature", "proximal Newton by coordinate descent"

# For each route: its data, its parameters, a method that it names, and how many passes, Hessians and sweeps it takes.
ROUTES = {
    "exact": (make_data, {}, "a Hessian", 7, 5, 0),
    "exact classes": (lambda: make_data(500, 3, 3), {}, "a Hessian", 8, 5, 0),
    "sampled": (lambda: make_data(9000, 60), {}, "a sampled Hessian", 11, 3, 0),
    "sample start": (lambda: make_data(60_000, 15), {}, "a sample's fit", 4, 3, 0),
    "one-hot": (lambda: one_hot(8000, (7, 600, 12)), {}, "a Hessian", 9, 1, 0),
    "dual": (lambda: make_data(1500, 5000, **SPARSE), {}, DUAL, 7, 0, 0),
    "dual classes": (lambda: make_data(1500, 7000, 4, **SPARSE), {}, DUAL, 8, 0, 0),
    "dual under a strong ridge": (lambda: make_data(1500, 5000, **SPARSE), {"C": 1e-4}, DUAL, 6, 0, 0),
    "dual under a weak ridge": (near_duplicates, {"C": 10}, DUAL, 13, 0, 0),
    "dual with lagging counts": (lambda: word_counts(2000, 20_000, 100), {}, DUAL, 16, 0, 0),
    "dual with contradicted rows": (contradicted_texts, {"C": 10}, DUAL, 36, 0, 0),
    "dense dual": (lambda: make_data(200, 300), {"C": 0.1}, DUAL, 11, 0, 0),
    "tall dense dual": (lambda: correlated(1200, 160), {"C": 0.3}, DUAL, 11, 0, 0),
    "dense dual classes": (lambda: correlated(1200, 160, 3), {"C": 0.1}, DUAL, 11, 0, 0),
    "frequent words": (lambda: word_counts(6000, 1200), {}, DUAL, 15, 0, 0),
    "frequent words under a weak ridge": (lambda: word_counts(6000, 1200), {"C": 10}, "a diagonal", 33, 0, 0),
    "stiff column": (with_timestamps, {}, "a diagonal", 27, 1, 0),
    "span": (lambda: make_data(40, 900), {"C": 100}, "the span of the rows", 4, 0, 0),
    "span after the dual": (few_factors, {}, "the span of the rows", 9, 0, 0),
    "span of classes": (lambda: make_data(45, 400, 4), {}, "the span of the rows", 5, 0, 0),
    "rows of most curvature": (lambda: make_data(400, 300, 3, signal=5), {"C": 1e3}, ROWS, 66, 1, 0),
    "float32": (lambda: make_data(1300, 300), {"C": 0.01}, "float32 passes", 14, 2, 0),
    "truncated": (
        lambda: make_data(3000, 2000, density=0.004),
        {"C": 1e4, "penalty_factor": np.arange(2000) > 0},
        "conjugate gradients",
        222,
        1,
        0,
    ),
    "class blocks": (lambda: make_data(1500, 20, 20), {}, "class blocks", 10, 2, 0),
    "principal": (lambda: make_data(1200, 160, 5, signal=5), {"C": 10}, "principal components", 56, 3, 0),
    "proximal": (lambda: make_data(300, 20), LASSO, "proximal Newton", 7, 4, 0),
    "sampled lasso": (lambda: make_data(8000, 50), LASSO, "proximal Newton on a sampled Hessian", 12, 6, 0),
    "lasso by products": (lambda: make_data(400, 50, 10), {"l1_ratio": 0.5}, "proximal Newton-CG", 104, 3, 0),
    "working sets": (lambda: make_data(300, 400), {"l1_ratio": 1, "C": 0.1}, "working sets", 17, 5, 7),
    "dense sweeps": (lambda: make_data(300, 200, 4), {"l1_ratio": 0.5}, SWEEPS, 34, 4, 69),
    "sparse sweeps": (lambda: make_data(2000, 3000, **SPARSE), {"l1_ratio": 1, "C": 3}, SWEEPS, 52, 7, 90),
    "weak sparse sweeps": (lambda: make_data(1000, 2500, 3, **SPARSE), WEAK_LASSO, SWEEPS, 75, 13, 215),
}
