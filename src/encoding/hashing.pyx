# Hashes of a table's cells, by Appleby's MurmurHash3 (x86, 32 bits). Saved models depend on every bit of them.

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport uint8_t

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

cdef enum:
    INLINE_BYTES = 12  # a view holds text up to this length itself
    RECENT_SLOTS = 4096

cdef dict TEXT_LAYOUTS = {
    b"u": NARROW_OFFSETS, b"z": NARROW_OFFSETS, b"U": WIDE_OFFSETS, b"Z": WIDE_OFFSETS, b"vu": VIEWS, b"vz": VIEWS
}


cdef inline uint32_t murmur_scrambled(uint32_t word) noexcept nogil:
    word *= 0xcc9e2d51U
    return (word << 15 | word >> 17) * 0x1b873593U


cdef inline uint32_t murmur_absorbed(uint32_t state, uint32_t word) noexcept nogil:
    state ^= murmur_scrambled(word)
    return (state << 13 | state >> 19) * 5U + 0xe6546b64U


cdef inline uint32_t murmur_finished(uint32_t state, uint32_t n_bytes) noexcept nogil:
    state ^= n_bytes
    state = (state ^ state >> 16) * 0x85ebca6bU
    state = (state ^ state >> 13) * 0xc2b2ae35U
    return state ^ state >> 16


cdef inline uint32_t murmur(const uint8_t* text, Index size, uint32_t state) noexcept nogil:
    cdef const uint8_t* end = text + size
    cdef uint32_t tail = 0
    while end - text >= 4:
        state = murmur_absorbed(state, text[0] | text[1] << 8 | text[2] << 16 | <uint32_t>text[3] << 24)
        text += 4
    while end > text:
        end -= 1
        tail = tail << 8 | end[0]
    return murmur_finished(state ^ murmur_scrambled(tail), <uint32_t>size)


def hash_bytes(bytes text, uint32_t seed=0):
    return murmur(<const uint8_t*><const char*>text, len(text), seed)


cdef void hash_chunk(ArrowArray* chunk, TextLayout layout, uint32_t seed, uint32_t null, uint32_t* out) noexcept nogil:
    cdef const uint8_t* valid = chunk.buffers[0] if chunk.null_count else NULL
    cdef const int32_t* narrow = <const int32_t*>chunk.buffers[1]
    cdef const int64_t* wide = <const int64_t*>chunk.buffers[1]
    cdef const int32_t* view  # the length, and then the text, or its first bytes, its buffer and its place there
    cdef Index i, at
    for i in range(chunk.length):
        at = chunk.offset + i
        if valid != NULL and not valid[at >> 3] >> (at & 7) & 1:
            out[i] = null
        elif layout == NARROW_OFFSETS:
            out[i] = murmur(chunk.buffers[2] + narrow[at], narrow[at + 1] - narrow[at], seed)
        elif layout == WIDE_OFFSETS:
            out[i] = murmur(chunk.buffers[2] + wide[at], wide[at + 1] - wide[at], seed)
        else:
            view = narrow + 4 * at
            if view[0] <= INLINE_BYTES:
                out[i] = murmur(<const uint8_t*>(view + 1), view[0], seed)
            else:
                out[i] = murmur(chunk.buffers[2 + view[2]] + view[3], view[0], seed)


def hash_text(column, uint32_t seed, uint32_t null, uint32_t[::1] out):
    """Hash each cell of a column of strings or bytes that exports an Arrow stream. A missing cell gets `null`."""
    capsule = column.__arrow_c_stream__()
    cdef ArrowStream* stream = <ArrowStream*>PyCapsule_GetPointer(capsule, "arrow_array_stream")
    cdef ArrowSchema schema
    cdef ArrowArray chunk
    cdef Index done = 0
    if stream.get_schema(stream, &schema):
        raise ValueError("A column's Arrow stream has no type.")
    code = <bytes>schema.format
    schema.release(&schema)
    cdef TextLayout layout = TEXT_LAYOUTS[code]
    while stream.get_next(stream, &chunk) == 0 and chunk.release != NULL:
        if 0 < chunk.length <= out.shape[0] - done:
            with nogil:
                hash_chunk(&chunk, layout, seed, null, &out[done])
        done += chunk.length
        chunk.release(&chunk)
    if done != out.shape[0]:
        raise ValueError(f"A column's Arrow stream has {done} rows, and its table {out.shape[0]}.")


def hash_cross(list members, uint32_t[::1] out):
    """For each row, the hash of its members' hashes, written one after another in little-endian order."""
    cdef const uint32_t[::1] member
    cdef Index i
    cdef uint32_t n_bytes = 4 * len(members)
    out[:] = 0
    for member in members:
        with nogil:
            for i in range(out.shape[0]):
                out[i] = murmur_absorbed(out[i], member[i])
    with nogil:
        for i in range(out.shape[0]):
            out[i] = murmur_finished(out[i], n_bytes)


def hashed_rows(
    const uint32_t[:, ::1] hashes, const double[:, ::1] numbers, uint32_t mask,
    real[::1] values, integer[::1] indices, integer[::1] starts,
):
    """Write a CSR matrix with an entry for each term, a row of `hashes`; those that collide in a row are added.

    The first terms have the values in `numbers`, which may be None, and the others 1.
    """
    cdef Index i, term, entry, size = 0, n_numeric = 0 if numbers is None else numbers.shape[0]
    cdef uint16_t recent[RECENT_SLOTS]  # the last row to use each low part of a column: it spares most searches
    cdef uint32_t column
    cdef double value
    memset(recent, 0, sizeof(recent))
    with nogil:
        starts[0] = 0
        for i in range(hashes.shape[1]):
            for term in range(hashes.shape[0]):
                column, value = hashes[term, i] & mask, numbers[term, i] if term < n_numeric else 1
                entry = starts[i] if recent[column % RECENT_SLOTS] == <uint16_t>i else size
                recent[column % RECENT_SLOTS] = <uint16_t>i
                while entry < size and indices[entry] != <integer>column:
                    entry += 1
                if entry < size:
                    values[entry] += <real>value
                else:
                    values[size], indices[size] = <real>value, <integer>column
                    size += 1
            starts[i + 1] = <integer>size
