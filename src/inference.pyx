# The kernels that only inference needs.

include "conditional.pyx"
include "refit.pyx"
include "scan.pyx"
