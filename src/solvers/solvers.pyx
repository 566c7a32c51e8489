"""Newton's method and its parts, compiled once and as one unit, since they call each other in their inner loops."""

cimport cython
from libc.math cimport INFINITY, NAN, fabs, fabsf, log, sqrt  # no-cython-lint
from libc.stdint cimport int32_t  # no-cython-lint
from libc.string cimport memcpy, memmove, memset  # no-cython-lint

import numpy as np  # no-cython-lint

from ..base.buffers cimport *  # no-cython-lint
from ..base.members cimport *  # no-cython-lint
from ..base.pool cimport *  # no-cython-lint
from ..base.selection cimport nth_largest, nth_of_many  # no-cython-lint
from ..base.simd cimport *  # no-cython-lint
from ..designs.design cimport *  # no-cython-lint
from ..designs.rows cimport Rows  # no-cython-lint
from ..linalg.blas cimport *  # no-cython-lint
from ..linalg.cholesky cimport Cholesky  # no-cython-lint
from ..losses.loss cimport *  # no-cython-lint
from ..matrices.matrix cimport *  # no-cython-lint
from ..penalties.penalty cimport *  # no-cython-lint
from .line_search cimport LineSearch  # no-cython-lint
from .progress cimport *  # no-cython-lint

from . import progress

cdef tuple STATUSES = tuple(progress.Status)

include "objective.pyx"
include "conjugate.pyx"
include "direction.pyx"

include "secants.pyx"
include "diagonal.pyx"
include "factors.pyx"
include "row_span.pyx"
include "levels.pyx"
include "smooth.pyx"

include "quadratic.pyx"
include "held.pyx"
include "columns.pyx"
include "sparse_columns.pyx"
include "subproblem.pyx"
include "proximal.pyx"

include "separation.pyx"
include "proof.pyx"
include "newton.pyx"
include "working_set.pyx"
include "adapter.pyx"
include "many.pyx"
