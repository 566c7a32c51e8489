"""Problems of the shapes that reach each of the solver's methods."""

import numpy as np
import scipy.sparse as sp
from oracle import draw_labels, make_data


def one_hot(n_rows=20_000, level_counts=(7, 1500, 12), n_classes=2):
    rng = np.random.default_rng(0)
    blocks = [sp.eye_array(count, format="csr")[rng.integers(count, size=n_rows)] for count in level_counts]
    X = sp.hstack([sp.csr_array(rng.normal(50, 10, (n_rows, 1))), *blocks], format="csr")
    return X, draw_labels(X[:, 1:], n_classes, rng)


SPARSE = {"density": 0.002}

# For each route: its data, its parameters, its name, and about how many passes and Hessians it takes.
ROUTES = {
    "compiled": (make_data, {}, "", 0, 0),
    "compiled classes": (lambda: make_data(500, 3, 3), {}, "", 0, 0),
    "compiled lasso": (lambda: make_data(300, 400), {"l1_ratio": 1, "C": 0.1}, "", 0, 0),
    "exact": (lambda: make_data(3000, 60), {}, "", 0, 0),
    "sampled": (lambda: make_data(9000, 300), {}, "", 0, 0),
    "sample start": (lambda: make_data(250_000, 15), {}, "", 0, 0),
    "one-hot": (one_hot, {}, "", 0, 0),
    "dual": (lambda: make_data(3000, 9000, **SPARSE), {}, "", 0, 0),
    "dual classes": (lambda: make_data(1500, 7000, 4, **SPARSE), {}, "", 0, 0),
    "row space": (lambda: make_data(80, 900), {"C": 100}, "", 0, 0),
    "row space of classes": (lambda: make_data(50, 400, 4), {}, "", 0, 0),
    "secants": (lambda: make_data(600, 900), {"C": 0.01}, "", 0, 0),
    "truncated": (lambda: make_data(3000, 9000, **SPARSE), {"C": 1e3}, "", 0, 0),
    "class blocks": (lambda: make_data(2000, 30, 45), {}, "", 0, 0),
    "principal": (lambda: make_data(3000, 200, 20), {}, "", 0, 0),
    "sampled lasso": (lambda: make_data(8000, 300), {"l1_ratio": 1}, "", 0, 0),
    "sparse lasso": (lambda: make_data(4000, 6000, **SPARSE), {"l1_ratio": 1, "C": 3}, "", 0, 0),
    "lasso of classes": (lambda: make_data(600, 100, 20), {"l1_ratio": 0.5}, "", 0, 0),
}
