"""Natural cubic splines."""

from __future__ import annotations

import numpy as np

from fastlogit._types import Floats


def natural_basis(x: Floats, knots: Floats) -> Floats:
    """As R's ns: a column for each knot but one, linear beyond the outer knots, and without the constant."""
    from scipy.interpolate import BSpline

    splines = BSpline(np.pad(knots, 3, "edge"), np.eye(len(knots) + 2)[:, 1:], 3)
    straight = np.linalg.qr(splines(knots[[0, -1]], 2).T, "complete")[0][:, 2:]  # no curvature at either end
    natural, inside = BSpline(splines.t, splines.c @ straight, 3), np.clip(x, knots[0], knots[-1])
    return natural(inside) + (x - inside)[:, None] * natural(knots[[0, -1]], 1)[(x > inside).astype(np.intp)]
