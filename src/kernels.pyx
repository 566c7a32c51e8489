"""All kernels as one compilation unit, which is built once for each instruction set.

The kernels trust their arguments: shapes and indices are checked by their callers in the `fastlogit` package.
"""

include "vectors.pyx"
include "sigmoid.pyx"
include "loss.pyx"
include "matrix.pyx"
include "dense.pyx"
include "sparse.pyx"
include "table.pyx"
include "shifted.pyx"
include "gradient.pyx"
include "moments.pyx"
include "gram.pyx"
include "predict.pyx"
include "small_newton.pyx"
include "diagonal.pyx"
include "coordinate.pyx"
include "dual.pyx"
include "sgd.pyx"
