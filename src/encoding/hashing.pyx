# Hashes of a table's cells, by Appleby's MurmurHash3 (x86, 32 bits). Saved models depend on every bit of them.

cdef enum:
    RECENT_SLOTS = 4096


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


def hash_text(column, uint32_t seed, uint32_t null, uint32_t[::1] out):
    """Hash each cell of a `TextColumn`. A missing cell gets `null`."""
    cdef TextColumn source = TextColumn(column, out.shape[0])
    cdef Text text
    cdef Index i
    while source.next_chunk():
        with nogil:
            for i in range(source.chunk.length):
                text = source.cell(i)
                out[source.first_row + i] = null if text.start == NULL else murmur(text.start, text.size, seed)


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
