"""Problems of the shapes that reach each of the solver's methods."""

import numpy as np
import scipy.sparse as sp
from oracle import draw_labels, make_data

from fastlogit import _native
from fastlogit._designs import local
from fastlogit._solvers import factors, newton, row_space, solve


def one_hot(n_rows=20_000, level_counts=(7, 1500, 12), n_classes=2):
    rng = np.random.default_rng(0)
    blocks = [sp.eye_array(count, format="csr")[rng.integers(count, size=n_rows)] for count in level_counts]
    X = sp.hstack([sp.csr_array(rng.normal(50, 10, (n_rows, 1))), *blocks], format="csr")
    return X, draw_labels(X[:, 1:], n_classes, rng)


def any_call(*arguments):
    return True


def is_seeded_by_a_diagonal(factor, size):
    return size and isinstance(factor, factors.CentredDiagonal)


# For each route: its data, its parameters, and a function that it calls, with a condition on the arguments.
ROUTES = {
    "compiled": (make_data, {}, (_native, "small_newton", any_call)),
    "sampled": (lambda: make_data(9000, 300), {}, (local, "dense_gram", lambda *a: len(a[1]) < 9000 and a[3])),
    "head start": (lambda: make_data(250_000, 15), {}, (solve, "_fit_sample", any_call)),
    "arrow": (one_hot, {}, (factors, "Arrow", lambda gram, _: len(gram.diagonal) == 1500)),
    "dual": (lambda: make_data(3000, 9000, density=0.002), {}, (_native, "dual_epoch", any_call)),
    "row space": (lambda: make_data(80, 900), {"C": 100}, (row_space, "row_products", any_call)),
    "row space of classes": (lambda: make_data(50, 400, 4), {}, (row_space, "row_products", any_call)),
    "secants": (lambda: make_data(600, 900), {"C": 0.01}, (newton, "QuasiNewton", is_seeded_by_a_diagonal)),
    "truncated": (lambda: make_data(3000, 9000, density=0.002), {"C": 1e3}, (newton, "conjugate_gradients", any_call)),
    "multinomial": (lambda: make_data(500, 3, 3), {}, (factors, "multinomial_factor", any_call)),
    "class blocks": (lambda: make_data(2000, 30, 45), {}, (factors, "ClassBlocks", any_call)),
    "sparse classes": (lambda: make_data(1500, 7000, 4, density=0.002), {}, (newton, "conjugate_gradients", any_call)),
    "explicit lasso": (lambda: make_data(300, 400), {"l1_ratio": 1, "C": 0.1}, (_native, "gram_sweeps", any_call)),
    "sampled lasso": (
        lambda: make_data(8000, 200),
        {"l1_ratio": 1},
        (local, "dense_gram", lambda *a: len(a[1]) < 4000),
    ),
    "implicit lasso": (
        lambda: make_data(4000, 6000, density=0.002),
        {"l1_ratio": 1, "C": 3},
        (_native, "column_sweeps", any_call),
    ),
    "implicit classes": (lambda: make_data(600, 100, 20), {"l1_ratio": 0.5}, (_native, "column_sweeps", any_call)),
}
