# Matrices of float16, which are widened a row at a time.

cdef union Word:
    uint32_t bits
    float value


cdef inline float widened(uint16_t half) noexcept nogil:
    cdef Word word
    cdef uint32_t size = half & 0x7fff
    word.bits = (size << 13) + ((255 - 31) << 23 if size >= 0x7c00 else (127 - 15) << 23)
    # A subnormal counts in steps of 2⁻²⁴.
    word.value = <float>size * <float>5.9604644775390625e-08 if size < 0x400 else word.value
    word.bits |= <uint32_t>(half & 0x8000) << 16
    return word.value


cdef class Half(ByRows):
    """A float16 array whose rows are contiguous."""

    cdef const uint16_t[:, :] bits

    def __cinit__(self, array):
        self.bits = array.view(np.uint16)
        self.n_rows, self.n_columns = array.shape
        self.n_entries, self.longest_row, self.block_rows = array.size, self.n_columns, 2 * ROWS_AHEAD

    cdef Row row(self, Index i, Scratch scratch) noexcept nogil:
        cdef const uint16_t* halves = &self.bits[i, 0]
        cdef Index j
        for j in range(self.n_columns):
            scratch.values[j] = widened(halves[j])
        return Row(scratch.values, NULL, self.n_columns)

    cdef void expect(self, Index i) noexcept nogil:
        prefetch_range(&self.bits[i, 0], min(2 * self.n_columns, 16 * CACHE_LINE))
