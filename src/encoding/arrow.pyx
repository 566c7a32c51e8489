# Columns of text, read where pandas, polars or Arrow holds them.

from cpython.pycapsule cimport PyCapsule_GetPointer

# Arrow's C stream interface. The fields that are not read only keep their places.
cdef struct ArrowSchema:
    const char* format
    const char* name
    const char* metadata
    int64_t flags
    int64_t n_children
    void* children
    void* dictionary
    void (*release)(ArrowSchema*) noexcept
    void* private_data

cdef struct ArrowArray:
    int64_t length
    int64_t null_count
    int64_t offset
    int64_t n_buffers
    int64_t n_children
    const uint8_t** buffers
    void* children
    void* dictionary
    void (*release)(ArrowArray*) noexcept
    void* private_data

cdef struct ArrowStream:
    int (*get_schema)(ArrowStream*, ArrowSchema*) noexcept
    int (*get_next)(ArrowStream*, ArrowArray*) noexcept
    void* get_last_error
    void* release
    void* private_data

cdef enum TextLayout:
    NARROW_OFFSETS
    WIDE_OFFSETS
    VIEWS

cdef struct Text:
    const uint8_t* start  # NULL for a missing cell
    Index size

cdef enum:
    INLINE_BYTES = 12  # a view holds text up to this length itself

cdef dict TEXT_LAYOUTS = {
    b"u": NARROW_OFFSETS, b"z": NARROW_OFFSETS, b"U": WIDE_OFFSETS, b"Z": WIDE_OFFSETS, b"vu": VIEWS, b"vz": VIEWS
}


@cython.final
cdef class TextColumn:
    """A column of `n_rows` strings or bytes that exports an Arrow stream, one chunk at a time."""

    cdef object capsule
    cdef ArrowStream* stream
    cdef ArrowArray chunk
    cdef TextLayout layout
    cdef bint is_bytes
    cdef Index n_rows, first_row  # the latter of the chunk

    def __cinit__(self, column, Index n_rows):
        cdef ArrowSchema schema
        self.capsule, self.n_rows = column.__arrow_c_stream__(), n_rows
        self.stream = <ArrowStream*>PyCapsule_GetPointer(self.capsule, "arrow_array_stream")
        if self.stream.get_schema(self.stream, &schema):
            raise ValueError("A column's Arrow stream has no type.")
        cdef bytes code = schema.format
        schema.release(&schema)
        self.layout, self.is_bytes = TEXT_LAYOUTS[code], code in (b"z", b"Z", b"vz")

    def __dealloc__(self):
        if self.chunk.release != NULL:
            self.chunk.release(&self.chunk)

    cdef bint next_chunk(self) except -1:
        self.first_row += self.chunk.length
        if self.chunk.release != NULL:
            self.chunk.release(&self.chunk)
        cdef bint has_more = self.stream.get_next(self.stream, &self.chunk) == 0 and self.chunk.release != NULL
        if self.first_row + self.chunk.length > self.n_rows if has_more else self.first_row != self.n_rows:
            raise ValueError(f"A column's Arrow stream does not have its table's {self.n_rows} rows.")
        return has_more

    cdef inline Text cell(self, Index i) noexcept nogil:
        cdef const uint8_t** buffers = self.chunk.buffers
        cdef Index at = self.chunk.offset + i, start, stop
        cdef const int32_t* view  # the length, and then the text, or its first bytes, its buffer and its place there
        if self.chunk.null_count and buffers[0] != NULL and not buffers[0][at >> 3] >> (at & 7) & 1:
            return Text(NULL, 0)
        if self.layout == VIEWS:
            view = <const int32_t*>buffers[1] + 4 * at
            if view[0] <= INLINE_BYTES:
                return Text(<const uint8_t*>(view + 1), view[0])
            return Text(buffers[2 + view[2]] + view[3], view[0])
        if self.layout == WIDE_OFFSETS:
            start, stop = (<const int64_t*>buffers[1])[at], (<const int64_t*>buffers[1])[at + 1]
        else:
            start, stop = (<const int32_t*>buffers[1])[at], (<const int32_t*>buffers[1])[at + 1]
        if stop == start:  # empty text needs no buffer, but must not seem missing
            return Text(buffers[1], 0)
        return Text(buffers[2] + start, stop - start)
