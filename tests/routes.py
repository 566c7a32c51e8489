"""Problems of the shapes that reach each of the solver's methods."""

import numpy as np
import scipy.sparse as sp
from oracle import draw_labels, make_data


def one_hot(n_rows=20_000, level_counts=(7, 1500, 12), n_classes=2):
    rng = np.random.default_rng(0)
    blocks = [sp.eye_array(count, format="csr")[rng.integers(count, size=n_rows)] for count in level_counts]
    X = sp.hstack([sp.csr_array(rng.normal(50, 10, (n_rows, 1))), *blocks], format="csr")
    return X, draw_labels(X[:, 1:], n_classes, rng)


def word_counts(n_rows=12_000, n_columns=3000, row_length=30):
    """By Zipf's law."""
    rng = np.random.default_rng(0)
    rows = np.repeat(np.arange(n_rows), row_length)
    X = sp.csr_array((np.ones(len(rows)), (rows, (n_columns ** rng.random(len(rows))).astype(int) - 1)))
    return X, draw_labels(X, 2, rng)


SPARSE = {"density": 0.002}

# For each route: its data, its parameters, a method that it names, and about how many passes and Hessians it takes.
ROUTES = {
    "compiled": (make_data, {}, "compiled Newton", 7, 5),
    "compiled classes": (lambda: make_data(500, 3, 3), {}, "compiled Newton", 9, 5),
    "compiled lasso": (lambda: make_data(300, 400), {"l1_ratio": 1, "C": 0.1}, "compiled Newton", 8, 5),
    "exact": (lambda: make_data(3000, 60), {}, "Newton", 8, 5),
    "sampled": (lambda: make_data(9000, 300), {}, "L-BFGS on a sampled Hessian", 12, 2),
    "sample start": (lambda: make_data(250_000, 15), {}, "a sample's fit", 3, 1),
    "one-hot": (one_hot, {}, "Newton", 8, 5),
    "dual": (lambda: make_data(3000, 9000, **SPARSE), {}, "dual coordinate ascent", 8, 0),
    "dual classes": (lambda: make_data(1500, 7000, 4, **SPARSE), {}, "dual coordinate ascent", 8, 0),
    "dual under a strong ridge": (lambda: make_data(3000, 9000, **SPARSE), {"C": 1e-4}, "dual coordinate ascent", 6, 0),
    "frequent words": (word_counts, {}, "L-BFGS on a diagonal", 30, 0),
    "row space": (lambda: make_data(80, 900), {"C": 100}, "the span of the rows", 2, 0),
    "row space of classes": (lambda: make_data(50, 400, 4), {}, "the span of the rows", 2, 0),
    "secants": (lambda: make_data(1000, 1200), {"C": 0.01}, "L-BFGS on a diagonal", 16, 0),
    "truncated": (lambda: make_data(3000, 2000, density=0.004), {"C": 1e4}, "Newton-CG on a diagonal", 300, 0),
    "class blocks": (lambda: make_data(2000, 30, 45), {}, "L-BFGS on class blocks", 13, 1),
    "principal": (lambda: make_data(3000, 200, 20), {}, "L-BFGS on principal components", 34, 2),
    "sampled lasso": (lambda: make_data(8000, 300), {"l1_ratio": 1}, "proximal Newton on a sampled Hessian", 64, 28),
    "sparse lasso": (
        lambda: make_data(4000, 6000, **SPARSE),
        {"l1_ratio": 1, "C": 3},
        "block coordinate descent",
        8,
        0,
    ),
    "lasso of classes": (
        lambda: make_data(900, 150, 20),
        {"l1_ratio": 0.5},
        "proximal Newton by coordinate descent",
        43,
        10,
    ),
}
