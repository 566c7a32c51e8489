# Prediction: a threaded pass for batches, and one call with no Python around it for a few rows.

cimport numpy as cnp
from libc.math cimport NAN

cnp.import_array()

cpdef enum Output:
    MARGINS = 0
    PROBABILITIES = 1
    LOG_PROBABILITIES = 2

cdef enum:
    FEW_MARGINS = 256  # the buffer of `predict_few`, in vectors
    FEW_PRODUCTS = 32768  # longer jobs should release the GIL
    ROW_PRODUCTS = 8  # what a margin's sigmoid costs


cdef bint finish_block(Block block, Output output, bint one_versus_rest, double* out) noexcept nogil:
    """Write a block's results row by row; return whether its margins were finite. z has room for one more class."""
    cdef Index i = 0, k, width = block.n_classes
    cdef vd zeros = splat(0), margin
    cdef double* z
    for k in range(block.n_classes):
        i, z = 0, block.z + k * block.stride
        while i < block.n_rows:
            zeros += splat(0) * load_first(z + i, lanes_left(i, block.n_rows))
            if one_versus_rest and output != MARGINS and block.n_classes > 1:
                store(z + i, log_sigmoid_of(load(z + i)))  # whose softmax is each sigmoid over their sum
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


cdef void margins_by_class(
    Matrix matrix, Block block, const double* coef, const double* intercept, const double* offset, Scratch scratch,
) noexcept nogil:
    """As `compute_margins`, from one row of coefficients for each class."""
    cdef Block single = Block(block.start, block.n_rows, 1, NULL, block.stride)
    cdef Index i, k
    for k in range(block.n_classes):
        single.z = block.z + k * block.stride
        for i in range(block.stride):
            single.z[i] = intercept[k]
        if offset != NULL:
            add_scaled(single.z, 1, offset + k * matrix.n_rows + block.start, block.n_rows)
        matrix.add_margins(single, coef + k * matrix.n_columns, scratch)


def predict(
    Matrix matrix, const double[::1] coef, const double[::1] offset, Output output, double[:, ::1] out,
    Index start, Index stop, const double[::1] intercept=None, bint one_versus_rest=False,
):
    """Fill rows [start, stop) of `out`; return whether their margins were all finite.

    With `intercept`, `coef` is not in the matrix's order but as in scikit-learn: a row for each class.
    """
    cdef const double* offsets = optional(offset)
    cdef const double* intercepts = optional(intercept)
    cdef Index n_classes = coef.shape[0] // (matrix.n_columns + (intercepts == NULL))
    cdef Workspace space = Workspace(matrix, n_classes)
    cdef bint finite = True
    cdef Block block
    with nogil:
        while start < stop:
            block = block_at(space.block, start, stop)
            if intercepts == NULL:
                compute_margins(matrix, block, &coef[0], offsets, space.scratch)
            else:
                margins_by_class(matrix, block, &coef[0], intercepts, offsets, space.scratch)
            finite &= finish_block(block, output, one_versus_rest, &out[start, 0])
            start += block.n_rows
    return finite


# The rest reads users' objects directly. Each reader checks all that it relies on, and declines anything else.

cdef struct Entries:  # a matrix in one of three forms
    Index n_rows
    Index n_columns
    Index n_entries
    const void* values
    bint single
    const void* indices  # CSR
    const void* indptr
    bint wide
    const Index* level_counts  # a table, whose numbers are `values` and whose codes are `indices`
    Index n_features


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


cdef inline Index integer_at(const void* values, bint wide, Index i) noexcept:
    return (<const int64_t*>values)[i] if wide else (<const int32_t*>values)[i]


cdef inline double value_at(const Entries* x, Index i) noexcept:
    return (<const float*>x.values)[i] if x.single else (<const double*>x.values)[i]


cdef inline bint is_few(Index n_rows, Index n_entries, Index n_classes) noexcept:
    return n_rows == 1 or 0 < n_rows and n_entries + ROW_PRODUCTS * n_rows <= FEW_PRODUCTS // n_classes


# A reader returns whatever must stay alive while its entries are used, or None.

cdef object read_dense(array, Entries* x):
    x.single = is_plain(array, 2, cnp.NPY_FLOAT)
    if not (x.single or is_plain(array, 2, cnp.NPY_DOUBLE)):
        return None
    x.n_rows, x.n_columns, x.values = length_of(array, 0), length_of(array, 1), data_of(array)
    x.n_entries = x.n_rows * x.n_columns
    return array


cdef object read_csr(csr, Entries* x):
    data, indices, indptr, shape = csr.data, csr.indices, csr.indptr, csr.shape
    x.single, x.wide = is_plain(data, 1, cnp.NPY_FLOAT), is_plain(indices, 1, cnp.NPY_INT64)
    cdef int index_type = cnp.NPY_INT64 if x.wide else cnp.NPY_INT32
    cdef Index i
    if not (
        (x.single or is_plain(data, 1, cnp.NPY_DOUBLE)) and is_plain(indices, 1, index_type)
        and is_plain(indptr, 1, index_type) and len(shape) == 2
    ):
        return None
    x.n_rows, x.n_columns = shape
    x.n_entries, x.values, x.indices, x.indptr = length_of(data, 0), data_of(data), data_of(indices), data_of(indptr)
    if not (
        0 < x.n_rows <= FEW_PRODUCTS and length_of(indptr, 0) == x.n_rows + 1 and integer_at(x.indptr, x.wide, 0) == 0
        and integer_at(x.indptr, x.wide, x.n_rows) == x.n_entries == length_of(indices, 0)
    ):
        return None
    for i in range(x.n_rows):
        if integer_at(x.indptr, x.wide, i + 1) < integer_at(x.indptr, x.wide, i):
            return None
    return data, indices, indptr


cdef object read_table(table, Entries* x):
    numbers, codes, counts = table.numbers.T, table.codes.T, table.level_counts
    cdef Index j, n_numeric = 0
    if not (is_plain(numbers, 2, cnp.NPY_DOUBLE) and is_plain(codes, 2, cnp.NPY_INT32)):
        return None
    if not is_plain(counts, 1, cnp.NPY_INTP):
        return None
    x.values, x.indices, x.level_counts = data_of(numbers), data_of(codes), <Index*>data_of(counts)
    x.n_rows, x.n_features = length_of(numbers, 1), length_of(counts, 0)
    x.n_entries = x.n_rows * x.n_features
    for j in range(x.n_features):
        n_numeric += x.level_counts[j] < 0
        x.n_columns += 1 if x.level_counts[j] < 0 else x.level_counts[j]
    if length_of(numbers, 0) != n_numeric or length_of(codes, 0) != x.n_features - n_numeric:
        return None
    return (numbers, codes, counts) if length_of(codes, 1) == x.n_rows else None


cdef inline double coefficient(const Entries* coef, Index k, Index column) noexcept:
    """An entry of a dense matrix, or of a CSR matrix whose indices rise."""
    if coef.indptr == NULL:
        return value_at(coef, k * coef.n_columns + column)
    cdef Index middle, low = integer_at(coef.indptr, coef.wide, k), high = integer_at(coef.indptr, coef.wide, k + 1)
    while low < high:
        middle = (low + high) // 2
        if integer_at(coef.indices, coef.wide, middle) == column:
            return value_at(coef, middle)
        if integer_at(coef.indices, coef.wide, middle) < column:
            low = middle + 1
        else:
            high = middle
    return 0


cdef double few_product(const Entries* x, Index i, const Entries* coef, Index k) noexcept:
    """x[i] @ coef[k], or NaN if the row has an index out of range."""
    cdef Index j, column = 0, n_numeric = 0, code
    cdef double total = 0
    if x.level_counts != NULL:
        for j in range(x.n_features):
            if x.level_counts[j] < 0:
                total += value_at(x, n_numeric * x.n_rows + i) * coefficient(coef, k, column)
                column, n_numeric = column + 1, n_numeric + 1
                continue
            code = integer_at(x.indices, False, (j - n_numeric) * x.n_rows + i)
            if code >= x.level_counts[j]:
                return NAN
            total += coefficient(coef, k, column + code) if code >= 0 else 0
            column += x.level_counts[j]
    elif x.indptr != NULL:
        for j in range(integer_at(x.indptr, x.wide, i), integer_at(x.indptr, x.wide, i + 1)):
            column = integer_at(x.indices, x.wide, j)
            if not 0 <= column < x.n_columns:
                return NAN
            total += value_at(x, j) * coefficient(coef, k, column)
    elif x.single:
        total = dot(<float*>x.values + i * x.n_columns, <double*>coef.values + k * x.n_columns, x.n_columns)
    else:
        total = dot(<double*>x.values + i * x.n_columns, <double*>coef.values + k * x.n_columns, x.n_columns)
    return total


def predict_few(X, coef, intercept, Output output, tuple csr_types, bint one_versus_rest=False, table_type=None):
    """Predict a few rows from scikit-learn's `coef_` and `intercept_`. Odd or bad input gives None."""
    cdef double z[(FEW_MARGINS + 1) * VD]
    cdef cnp.npy_intp shape[2]
    cdef Entries x, weights
    cdef Index i, k
    memset(&x, 0, sizeof(x))
    memset(&weights, 0, sizeof(weights))
    if cnp.PyArray_CheckExact(coef):
        held_weights = read_dense(coef, &weights)
    elif type(coef) in csr_types and coef.has_canonical_format:
        if cnp.PyArray_CheckExact(X):
            return None
        held_weights = read_csr(coef, &weights)
    else:
        return None
    if held_weights is None or weights.single or not is_plain(intercept, 1, cnp.NPY_DOUBLE):
        return None
    if weights.n_rows != length_of(intercept, 0) or not 0 < weights.n_rows <= FEW_MARGINS or weights.n_columns == 0:
        return None

    if cnp.PyArray_CheckExact(X):
        held = read_dense(X, &x)
        if held is None and cnp.PyArray_NDIM(<cnp.ndarray>X) == 2 and X.dtype.kind in "fiub":
            if is_few(length_of(X, 0), X.size, weights.n_rows):
                held = read_dense(X.astype(np.float64, order="C"), &x)
    else:
        held = read_csr(X, &x) if type(X) in csr_types else read_table(X, &x) if type(X) is table_type else None
    if held is None or x.n_columns != weights.n_columns or not is_few(x.n_rows, x.n_entries, weights.n_rows):
        return None

    cdef Block block = Block(0, 0, weights.n_rows, &z[0], VD)  # Cython would copy a bare `z` through the pointer
    shape[0], shape[1] = x.n_rows, 1 if output == MARGINS and block.n_classes == 1 else max(block.n_classes, 2)
    out = cnp.PyArray_EMPTY(1 if shape[1] == 1 else 2, shape, cnp.NPY_DOUBLE, 0)
    while block.start < x.n_rows:
        block.n_rows = lanes_left(block.start, x.n_rows)
        for k in range(block.n_classes):
            store(z + k * VD, splat((<double*>data_of(intercept))[k]))
            for i in range(block.n_rows):
                z[k * VD + i] += few_product(&x, block.start + i, &weights, k)
        if not finish_block(block, output, one_versus_rest, <double*>data_of(out) + block.start * shape[1]):
            return None
        block.start += VD
    return out
