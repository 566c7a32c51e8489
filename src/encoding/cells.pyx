# Rows of Python objects, as a request brings them.

cdef tuple NUMPY_REALS = tuple(np.dtype(code).type for code in "?efdbhilqBHILQ")


cdef inline bint is_real(cell) except -1:
    return type(cell) is float or (cell.bit_length() < 1024 if isinstance(cell, int) else type(cell) in NUMPY_REALS)


@cython.final
cdef class CellReader:
    """Makes a fitted model's matrix cell by cell. For anything odd or wrong it gives None, so a frame must read it.

    `codes` has None for a numeric column, and else each level's code; `find(column, cell)` gives any other cell's.
    `gaps` is None, or has for each column what a missing number reads as, and its place among the indicators or -1.
    `counts` are the `level_counts` of the result, which is a `table_type` unless all is numeric.
    """

    cdef tuple names
    cdef list codes, gaps
    cdef object counts, find, table_type
    cdef Index n_numbers, n_coded, n_indicators

    def __init__(self, tuple names, list codes, list gaps, counts, find, table_type):
        self.names, self.codes, self.gaps = names, codes, gaps
        self.counts, self.find, self.table_type = counts, find, table_type
        self.n_numbers = codes.count(None)
        self.n_coded, self.n_indicators = len(codes) - self.n_numbers, len(counts) - len(codes)

    def read_records(self, X, names, bint is_strict):
        """A dict or a list of them, under these names or else those of the fit. If `is_strict`, nothing may be new."""
        cdef list rows = X if type(X) is list else [X]
        for row in rows:
            if type(row) is not dict:
                return None
        if type(names) is np.ndarray:
            names = cnp.PyArray_ToList(names)
        try:
            return self.read(rows, self.names if names is None else tuple(names), is_strict)
        except KeyError:
            return None

    cpdef read(self, list rows, tuple keys, bint is_strict):
        """`row[keys[j]]` is the cell of column j."""
        cdef Index i, j, number, coded, place, n_rows = len(rows)
        cdef cnp.npy_intp shape[2]
        cdef double value
        if not n_rows or len(keys) != len(self.codes):
            return None
        shape[0], shape[1] = n_rows, self.n_numbers + self.n_indicators
        numbers = cnp.PyArray_ZEROS(2, shape, cnp.NPY_DOUBLE, 1)
        shape[1] = self.n_coded
        codes = cnp.PyArray_EMPTY(2, shape, cnp.NPY_INT32, 1)
        cdef double* number_at = <double*>cnp.PyArray_DATA(numbers)
        cdef int32_t* code_at = <int32_t*>cnp.PyArray_DATA(codes)
        for i in range(n_rows):
            row, number, coded = rows[i], i, i
            if len(row) != len(keys):
                return None
            for j in range(len(keys)):
                cell = row[keys[j]]
                if self.codes[j] is not None:
                    code = (<dict>self.codes[j]).get(cell) if type(cell) is str or type(cell) is int else None
                    if code is None and ((code := self.find(j, cell)) is None or is_strict and code < 0):
                        return None
                    code_at[coded], coded = code, coded + n_rows
                    continue
                if is_real(cell):
                    value = cell
                elif cell is None:
                    value = NAN
                else:
                    return None
                if value != value:
                    if self.gaps is None:
                        return None
                    value, place = self.gaps[j]
                    if place >= 0:
                        number_at[(self.n_numbers + place) * n_rows + i] = 1
                    elif is_strict:
                        return None
                number_at[number], number = value, number + n_rows
        return self.table_type(numbers, codes, self.counts) if self.n_coded else numbers
