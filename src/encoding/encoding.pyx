"""From users' values to numbers: labels, levels, hashes and bins."""

cimport cython  # no-cython-lint
cimport numpy as cnp
from libc.math cimport INFINITY, NAN, log  # no-cython-lint
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t  # no-cython-lint
from libc.string cimport memcmp, memcpy, memset  # no-cython-lint

import numpy as np  # no-cython-lint

from ..base.buffers cimport *  # no-cython-lint
from ..base.simd cimport *  # no-cython-lint

cnp.import_array()

include "arrow.pyx"
include "factorize.pyx"
include "cells.pyx"
include "classes.pyx"
include "keys.pyx"
include "hashing.pyx"
include "binning.pyx"
