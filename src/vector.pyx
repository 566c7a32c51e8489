"""The vector kernels, as one unit that is built for each instruction set.

The kernels trust their arguments: shapes and indices are checked by their callers in the `fastlogit` package.
"""

cimport cython  # no-cython-lint
cimport numpy as cnp
from libc.math cimport INFINITY, NAN, copysign, exp, fabs, fabsf, log, sqrt  # no-cython-lint
from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t, uint64_t  # no-cython-lint
from libc.string cimport memcpy, memset  # no-cython-lint

import numpy as np  # no-cython-lint

from .base.buffers cimport *  # no-cython-lint
from .base.pool cimport *  # no-cython-lint
from .base.simd cimport *  # no-cython-lint
from .linalg.blas cimport *  # no-cython-lint
from .linalg.cholesky cimport Cholesky, substitute  # no-cython-lint
from .losses.loss cimport *  # no-cython-lint
from .matrices.matrix cimport *  # no-cython-lint
from .solvers.dual cimport DualAscent  # no-cython-lint
from .solvers.dual_table cimport DualRow, Entry  # no-cython-lint
from .solvers.line_search cimport LineSearch  # no-cython-lint

cnp.import_array()


def vector_lanes():
    """How many doubles this build's vectors hold."""
    return VD


cdef inline const double* optional(const double[::1] values) noexcept nogil:
    if values is None or values.shape[0] == 0:
        return NULL
    return &values[0]


include "linalg/lines.pyx"
include "linalg/floats.pyx"
include "linalg/products.pyx"
include "linalg/dots.pyx"

include "losses/sigmoid.pyx"
include "losses/binomial.pyx"
include "losses/links.pyx"
include "losses/multinomial.pyx"
include "losses/soft.pyx"
include "losses/multilabel.pyx"
include "losses/conditional.pyx"
include "losses/quadrature.pyx"

include "matrices/by_rows.pyx"
include "matrices/dense.pyx"
include "matrices/sparse.pyx"
include "matrices/table.pyx"
include "matrices/half.pyx"
include "matrices/shifted.pyx"
include "matrices/tiled.pyx"
include "matrices/copies.pyx"

include "losses/ascents.pyx"
include "serving/predict.pyx"
include "serving/held_out.pyx"
include "serving/small_steps.pyx"
include "online/visits.pyx"
include "online/records.pyx"
include "online/sgd.pyx"
include "online/ftrl.pyx"
include "partitioned/ascent.pyx"
include "inference/refit.pyx"
include "inference/scan.pyx"

blas.dot, blas.add_scaled, blas.add_weighted = long_dot, add_scaled, add_weighted
blas.add_dots, blas.add_outer, blas.float_dot, blas.move_and_dot = add_dots, add_outer, float_dot, move_and_dot
blas.line_product, blas.add_product = line_product[double], add_product[double]
