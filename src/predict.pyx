# Prediction: a threaded pass for batches, and one call with no Python around it for a few rows.

cimport numpy as cnp

cnp.import_array()

cpdef enum Output:
    MARGINS = 0
    PROBABILITIES = 1
    LOG_PROBABILITIES = 2

cdef enum:
    FEW_MARGINS = 64  # the buffer of `predict_few`, in vectors
    FEW_PRODUCTS = 8192  # longer jobs should release the GIL


cdef bint finish_block(Block block, Output output, double* out) noexcept nogil:
    """Write a block's results row by row; return whether its margins were finite. z has room for one more class."""
    cdef Index i = 0, k, width = block.n_classes
    cdef vd zeros = splat(0), margin
    for k in range(block.n_classes):
        i = 0
        while i < block.n_rows:
            zeros += splat(0) * load_first(block.z + k * block.stride + i, lanes_left(i, block.n_rows))
            i += VD
    if output != MARGINS and block.n_classes > 1:
        softmax_block(block.z, block.stride, block.n_classes, block.n_rows, output == LOG_PROBABILITIES)
    elif output != MARGINS:
        i, width = 0, 2
        while i < block.n_rows:
            margin = load(block.z + i)
            store(block.z + i, sigmoid_of(-margin) if output == PROBABILITIES else log_sigmoid_of(-margin))
            store(block.z + block.stride + i, sigmoid_of(margin) if output == PROBABILITIES else log_sigmoid_of(margin))
            i += VD
    for k in range(width):
        for i in range(block.n_rows):
            out[i * width + k] = block.z[k * block.stride + i]
    return lane_sum(zeros) == 0


def predict(
    Matrix matrix, const double[::1] coef, const double[::1] offset, Output output, double[:, ::1] out,
    Index start, Index stop,
):
    """Fill rows [start, stop) of `out`; return whether their margins were all finite."""
    cdef Workspace space = Workspace(matrix, coef.shape[0] // (matrix.n_columns + 1))
    cdef const double* offsets = optional(offset)
    cdef bint finite = True
    cdef Block block
    with nogil:
        while start < stop:
            block = block_at(space.block, start, stop)
            compute_margins(matrix, block, &coef[0], offsets, space.scratch)
            finite &= finish_block(block, output, &out[start, 0])
            start += block.n_rows
    return finite


cdef inline bint is_plain(object array, int n_dimensions, int dtype) noexcept:
    return (
        cnp.PyArray_CheckExact(array)
        and cnp.PyArray_NDIM(<cnp.ndarray>array) == n_dimensions
        and cnp.PyArray_TYPE(<cnp.ndarray>array) == dtype
        and cnp.PyArray_ISCARRAY_RO(<cnp.ndarray>array)
    )


cdef inline void* data_of(object array) noexcept:
    return cnp.PyArray_DATA(<cnp.ndarray>array)


cdef inline Index length_of(object array, int axis) noexcept:
    return cnp.PyArray_DIM(<cnp.ndarray>array, axis)


cdef bint few_dense_margins(X, const double* coef, Index n_columns, Block* block) noexcept:
    cdef bint single = is_plain(X, 2, cnp.NPY_FLOAT)
    cdef Index i, k
    if not (single or is_plain(X, 2, cnp.NPY_DOUBLE)) or length_of(X, 1) != n_columns:
        return False
    block.n_rows = length_of(X, 0)
    if not 0 < block.n_rows <= block.stride or (block.n_rows - 1) * n_columns * block.n_classes > FEW_PRODUCTS:
        return False
    for i in range(block.n_rows):
        for k in range(block.n_classes):
            if single:
                block.z[k * block.stride + i] += dot(<float*>data_of(X) + i * n_columns, coef + k * n_columns, n_columns)
            else:
                block.z[k * block.stride + i] += dot(<double*>data_of(X) + i * n_columns, coef + k * n_columns, n_columns)
    return True


cdef inline Index integer_at(const void* values, bint wide, Index i) noexcept:
    return (<const int64_t*>values)[i] if wide else (<const int32_t*>values)[i]


cdef bint one_sparse_margin(X, const double* coef, Index n_columns, Block* block) except -1:
    data, indices, indptr, shape = X.data, X.indices, X.indptr, X.shape
    cdef bint single = is_plain(data, 1, cnp.NPY_FLOAT), wide = is_plain(indices, 1, cnp.NPY_INT64)
    cdef int index_type = cnp.NPY_INT64 if wide else cnp.NPY_INT32
    cdef Index entry, k, column, size
    cdef double value
    if not (
        (single or is_plain(data, 1, cnp.NPY_DOUBLE)) and is_plain(indices, 1, index_type)
        and is_plain(indptr, 1, index_type) and length_of(indptr, 0) == 2 and shape == (1, n_columns)
    ):
        return False
    size, block.n_rows = integer_at(data_of(indptr), wide, 1), 1
    if integer_at(data_of(indptr), wide, 0) != 0 or not size == length_of(data, 0) == length_of(indices, 0):
        return False
    for entry in range(size):
        column = integer_at(data_of(indices), wide, entry)
        if not 0 <= column < n_columns:
            return False
        value = (<float*>data_of(data))[entry] if single else (<double*>data_of(data))[entry]
        for k in range(block.n_classes):
            block.z[k * block.stride] += value * coef[k * n_columns + column]
    return True


def predict_few(X, coef, intercept, Output output, tuple csr_types):
    """Predict a few plain rows from scikit-learn's `coef_` and `intercept_`, or return None for any other input."""
    cdef double z[(FEW_MARGINS + 1) * VD]
    cdef cnp.npy_intp shape[2]
    cdef Index i, k
    if not (is_plain(coef, 2, cnp.NPY_DOUBLE) and is_plain(intercept, 1, cnp.NPY_DOUBLE)):
        return None
    cdef Block block = Block(0, 0, length_of(coef, 0), z, VD)
    if block.n_classes != length_of(intercept, 0) or not 0 < block.n_classes <= FEW_MARGINS:
        return None
    for k in range(block.n_classes):
        for i in range(VD):
            z[k * VD + i] = (<double*>data_of(intercept))[k]
    if cnp.PyArray_CheckExact(X) or type(X) not in csr_types:
        if not few_dense_margins(X, <double*>data_of(coef), length_of(coef, 1), &block):
            return None
    elif not one_sparse_margin(X, <double*>data_of(coef), length_of(coef, 1), &block):
        return None
    shape[0], shape[1] = block.n_rows, max(block.n_classes, 2)
    out = cnp.PyArray_EMPTY(1 if output == MARGINS and block.n_classes == 1 else 2, shape, cnp.NPY_DOUBLE, 0)
    return out if finish_block(block, output, <double*>data_of(out)) else None
