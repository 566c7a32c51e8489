# Prediction: a threaded pass for batches, and one call with no Python around it for a few rows.

cpdef enum Output:
    MARGINS = 0
    PROBABILITIES = 1
    LOG_PROBABILITIES = 2

cdef enum:
    FEW_MARGINS = 256  # the buffer of `predict_few`, in vectors
    FEW_PRODUCTS = 32768  # longer jobs should release the GIL
    ROW_PRODUCTS = 8  # what a margin's sigmoid costs


cdef inline void finish_binary(Block block, bint logarithm, double* out) noexcept nogil:
    cdef double* second = block.z + block.stride
    cdef Index i = 0
    cdef vd margin, tail, likelier, rarer
    while i < block.n_rows:
        margin = load(block.z + i)
        tail = exp_nonpositive(-magnitude(margin))
        if logarithm:
            likelier = -log1p_nonnegative(tail)
            rarer = likelier - magnitude(margin)
        else:
            likelier, rarer = splat(1) / (splat(1) + tail), tail / (splat(1) + tail)
        store(block.z + i, if_less(margin, splat(0), likelier, rarer))
        store(second + i, if_less(margin, splat(0), rarer, likelier))
        i += VD
    for i in range(block.n_rows):
        out[2 * i], out[2 * i + 1] = block.z[i], second[i]


cdef bint finish_block(Block block, Output output, bint one_versus_rest, double* out) noexcept nogil:
    """Write a block's results row by row; return whether its margins were finite. z has room for one more class."""
    cdef Index i = 0, k
    cdef vd zeros = splat(0)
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
        finish_binary(block, output == LOG_PROBABILITIES, out)
        return lane_sum(zeros) == 0
    for k in range(block.n_classes):
        for i in range(block.n_rows):
            out[i * block.n_classes + k] = block.z[k * block.stride + i]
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


cdef class Prediction(RowPass):
    cdef const double* coef
    cdef const double* intercept
    cdef const double* offset
    cdef double[:, ::1] out
    cdef Output output
    cdef bint one_versus_rest

    cdef void visit(self, Matrix matrix, Block block, Index thread, double* n_bad) noexcept nogil:
        if self.intercept == NULL:
            compute_margins(matrix, block, self.coef, self.offset, self.rooms[thread].scratch)
        else:
            margins_by_class(matrix, block, self.coef, self.intercept, self.offset, self.rooms[thread].scratch)
        if not finish_block(block, self.output, self.one_versus_rest, &self.out[block.start, 0]):
            n_bad[0] += 1


def predict(
    Matrix matrix, const double[::1] coef, const double[::1] offset, Output output, double[:, ::1] out,
    const double[::1] intercept=None, bint one_versus_rest=False,
):
    """Fill `out`; return whether the margins were all finite.

    With `intercept`, `coef` is not in the matrix's order but as in scikit-learn: a row for each class.
    """
    cdef Prediction job = Prediction()
    job.coef, job.intercept, job.offset = &coef[0], optional(intercept), optional(offset)
    job.out, job.output, job.one_versus_rest = out, output, one_versus_rest
    job.over(matrix, coef.shape[0] // (matrix.n_columns + (intercept is None)), 1)
    return job.result()[0] == 0


# The rest reads users' objects directly. Each reader checks all that it relies on, and declines anything else.

cdef enum Form:
    DENSE_FORM
    CSR_FORM
    COO_ROW_FORM
    CSC_ROW_FORM
    TABLE_FORM

cdef struct Entries:
    Form form
    Index n_rows
    Index n_columns
    Index n_entries
    const void* values  # a table's numbers
    bint single
    const void* indices  # a table's codes
    const void* indptr
    bint wide
    const Index* level_counts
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


cdef inline double value_at(const Entries* x, Index i) noexcept:
    return (<const float*>x.values)[i] if x.single else (<const double*>x.values)[i]


cdef inline bint is_few(Index n_rows, Index n_entries, Index n_classes) noexcept:
    return n_rows == 1 or 0 < n_rows and n_entries + ROW_PRODUCTS * n_rows <= FEW_PRODUCTS // n_classes


cdef inline bint is_real(object array) noexcept:
    cdef int dtype = cnp.PyArray_TYPE(<cnp.ndarray>array)
    return cnp.PyTypeNum_ISBOOL(dtype) or cnp.PyTypeNum_ISINTEGER(dtype) or cnp.PyTypeNum_ISFLOAT(dtype)


cdef inline object as_doubles(object array):
    return cnp.PyArray_FROM_OTF(array, cnp.NPY_DOUBLE, cnp.NPY_ARRAY_IN_ARRAY | cnp.NPY_ARRAY_FORCECAST)


# A reader returns whatever must stay alive while its entries are used, or None.

cdef object read_dense(array, Entries* x):
    x.single = is_plain(array, 2, cnp.NPY_FLOAT)
    if not (x.single or is_plain(array, 2, cnp.NPY_DOUBLE)):
        return None
    x.n_rows, x.n_columns, x.values = length_of(array, 0), length_of(array, 1), data_of(array)
    x.form, x.n_entries = DENSE_FORM, x.n_rows * x.n_columns
    return array


cdef bint has_bounds(const Entries* x, Index n_lines) noexcept:
    """Whether indptr rises from 0 to the number of entries."""
    cdef Index i
    cdef bint falls = False
    for i in range(n_lines):
        falls |= integer_at(x.indptr, x.wide, i + 1) < integer_at(x.indptr, x.wide, i)
    return not falls and integer_at(x.indptr, x.wide, 0) == 0 and integer_at(x.indptr, x.wide, n_lines) == x.n_entries


cdef bint all_zero(const void* values, bint wide, Index size) noexcept:
    cdef Index i, bits = 0
    for i in range(size):
        bits |= integer_at(values, wide, i)
    return bits == 0


cdef object read_sparse(matrix, str layout, Entries* x):
    """CSR, or one row of COO or CSC."""
    data, shape = matrix.data, matrix.shape
    if len(shape) != 2 or not cnp.PyArray_CheckExact(data) or cnp.PyArray_NDIM(<cnp.ndarray>data) != 1:
        return None
    x.form = CSR_FORM if layout == "csr" else COO_ROW_FORM if layout == "coo" else CSC_ROW_FORM
    (x.n_rows, x.n_columns), x.n_entries = shape, length_of(data, 0)
    if not 0 < x.n_rows <= (FEW_PRODUCTS if x.form == CSR_FORM else 1):
        return None
    x.single = is_plain(data, 1, cnp.NPY_FLOAT)
    if not (x.single or is_plain(data, 1, cnp.NPY_DOUBLE)):
        if not (is_real(data) and is_few(x.n_rows, x.n_entries, 1)):
            return None
        if cnp.PyArray_TYPE(<cnp.ndarray>data) == cnp.NPY_BOOL and not matrix.has_canonical_format:
            return None  # SciPy adds boolean duplicates by "or"
        data = as_doubles(data)
    if x.form == COO_ROW_FORM:
        lines, indices = matrix.coords
    else:
        lines, indices = matrix.indptr, matrix.indices
    x.wide = is_plain(indices, 1, cnp.NPY_INT64)
    cdef int index_type = cnp.NPY_INT64 if x.wide else cnp.NPY_INT32
    if not (is_plain(indices, 1, index_type) and is_plain(lines, 1, index_type)):
        return None
    x.values, x.indices, x.indptr = data_of(data), data_of(indices), data_of(lines)
    cdef Index n_lines = x.n_rows if x.form == CSR_FORM else x.n_columns
    cdef bint sound = length_of(indices, 0) == x.n_entries
    if x.form == COO_ROW_FORM:
        sound = sound and length_of(lines, 0) == x.n_entries and all_zero(x.indptr, x.wide, x.n_entries)
    else:
        sound = sound and length_of(lines, 0) == n_lines + 1 and has_bounds(x, n_lines)
    if x.form == CSC_ROW_FORM:
        sound = sound and all_zero(x.indices, x.wide, x.n_entries)
    return (data, indices, lines) if sound else None


cdef object read_table(table, Entries* x):
    numbers, codes, counts = table.numbers.T, table.codes.T, table.level_counts
    cdef Index j, n_numeric = 0
    if not (is_plain(numbers, 2, cnp.NPY_DOUBLE) and is_plain(codes, 2, cnp.NPY_INT32)):
        return None
    if not is_plain(counts, 1, cnp.NPY_INTP):
        return None
    x.values, x.indices, x.level_counts = data_of(numbers), data_of(codes), <Index*>data_of(counts)
    x.n_rows, x.n_features = length_of(numbers, 1), length_of(counts, 0)
    x.form, x.n_entries = TABLE_FORM, x.n_rows * x.n_features
    for j in range(x.n_features):
        n_numeric += x.level_counts[j] < 0
        x.n_columns += 1 if x.level_counts[j] < 0 else x.level_counts[j]
    if length_of(numbers, 0) != n_numeric or length_of(codes, 0) != x.n_features - n_numeric:
        return None
    return (numbers, codes, counts) if length_of(codes, 1) == x.n_rows else None


cdef inline double coefficient(const Entries* coef, Index k, Index column) noexcept:
    """An entry of a dense matrix, or of a CSR matrix whose indices rise."""
    if coef.form == DENSE_FORM:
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
    cdef Index j, column = 0, n_numeric = 0, code, start = 0, stop = x.n_entries
    cdef double total = 0
    if x.form == TABLE_FORM:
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
    elif x.form == CSC_ROW_FORM:
        for j in range(x.n_entries):
            while integer_at(x.indptr, x.wide, column + 1) <= j:
                column += 1
            total += value_at(x, j) * coefficient(coef, k, column)
    elif x.form != DENSE_FORM:
        if x.form == CSR_FORM:
            start, stop = integer_at(x.indptr, x.wide, i), integer_at(x.indptr, x.wide, i + 1)
        for j in range(start, stop):
            column = integer_at(x.indices, x.wide, j)
            if not 0 <= column < x.n_columns:
                return NAN
            total += value_at(x, j) * coefficient(coef, k, column)
    elif x.single:
        total = dot(<float*>x.values + i * x.n_columns, <double*>coef.values + k * x.n_columns, x.n_columns)
    else:
        total = dot(<double*>x.values + i * x.n_columns, <double*>coef.values + k * x.n_columns, x.n_columns)
    return total


def predict_few(X, coef, intercept, Output output, tuple sparse_types, bint one_versus_rest=False, table_type=None):
    """Predict a few rows from scikit-learn's `coef_` and `intercept_`. Odd or bad input gives None.

    `sparse_types` are SciPy's CSR, COO and CSC classes, and `table_type` is the class `Table`.
    """
    cdef double z[(FEW_MARGINS + 1) * VD]
    cdef cnp.npy_intp shape[2]
    cdef Entries x, weights
    cdef Index i, k
    memset(&x, 0, sizeof(x))
    memset(&weights, 0, sizeof(weights))
    if cnp.PyArray_CheckExact(coef):
        held_weights = read_dense(coef, &weights)
    elif not cnp.PyArray_CheckExact(X) and type(coef) in sparse_types and coef.format == "csr":
        held_weights = read_sparse(coef, "csr", &weights)
        if held_weights is not None and not coef.has_canonical_format:
            return None
    else:
        return None
    if held_weights is None or weights.single or not is_plain(intercept, 1, cnp.NPY_DOUBLE):
        return None
    if weights.n_rows != length_of(intercept, 0) or not 0 < weights.n_rows <= FEW_MARGINS or weights.n_columns == 0:
        return None

    if cnp.PyArray_CheckExact(X):
        held = read_dense(X, &x)
        if held is None and cnp.PyArray_NDIM(<cnp.ndarray>X) == 2 and is_real(X):
            if is_few(length_of(X, 0), cnp.PyArray_SIZE(<cnp.ndarray>X), weights.n_rows):
                held = read_dense(as_doubles(X), &x)
    elif type(X) is table_type:
        held = read_table(X, &x)
    else:
        held = read_sparse(X, X.format, &x) if type(X) in sparse_types else None
    if held is None or x.n_columns != weights.n_columns or not is_few(x.n_rows, x.n_entries, weights.n_rows):
        return None

    cdef Block block = Block(0, 0, weights.n_rows, &z[0], VD)  # Cython would copy a bare `z` to the pointer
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
