# Rows by their keys, in time that grows only as the rows do.

cdef inline uint64_t item_hash(const char* item, Index size) noexcept nogil:
    cdef uint64_t total = 0, word
    cdef Index at
    for at in range(size // 8):
        memcpy(&word, item + 8 * at, 8)
        total = (total ^ total >> 32 ^ word) * 0x9E3779B97F4A7C15ULL
    for at in range(size - size % 8, size):
        total = (total ^ total >> 32 ^ <unsigned char>item[at]) * 0x9E3779B97F4A7C15ULL
    return total


def number_items(cnp.ndarray items):
    """For a contiguous vector: a number for each row, the same where the bytes are, and each number's first row."""
    cdef const char* data = <const char*>cnp.PyArray_DATA(items)
    cdef Index i = 0, slot, count = 0, bits = 6, size = cnp.PyArray_ITEMSIZE(items), n_rows = len(items)
    cdef Index[::1] numbers = np.empty(n_rows, np.intp), firsts = np.empty(n_rows, np.intp), slots
    cdef char[::1] seen = np.empty(n_rows * size + 1, np.byte)  # side by side, they stay in cache
    while i < n_rows:  # it starts again with more slots, once a quarter are taken
        bits, i, count = bits + 4, 0, 0
        slots = np.full(<Index>1 << bits, -1, np.intp)
        with nogil:
            while i < n_rows and 4 * count < slots.shape[0]:
                slot = item_hash(data + i * size, size) >> (64 - bits)
                while slots[slot] >= 0 and memcmp(&seen[slots[slot] * size], data + i * size, size):
                    slot = (slot + 1) & (slots.shape[0] - 1)
                if slots[slot] < 0:
                    memcpy(&seen[count * size], data + i * size, size)
                    slots[slot], firsts[count], count = count, i, count + 1
                numbers[i], i = slots[slot], i + 1
    return numbers.base, firsts.base[:count]


def rows_by_number(const Index[::1] numbers, Index[::1] starts):
    """The rows in a stable order of their numbers. Each number's start moves on to its end."""
    cdef Index[::1] rows = np.empty(numbers.shape[0], np.intp)
    cdef Index i
    with nogil:
        for i in range(numbers.shape[0]):
            rows[starts[numbers[i]]] = i
            starts[numbers[i]] += 1
    return rows.base


def spread_marks(
    const Index[::1] first, const Index[::1] second, const uint8_t[::1] edges, uint8_t[::1] marks, Index n_first,
):
    """A pass over edges between two sets of nodes. Bit 1 of the marks goes along the edges, and bit 2 against them.

    An edge's bit 1 says that it leads from the first set to the second, and its bit 2 that it leads back.
    """
    cdef uint8_t* others = &marks[n_first]
    cdef uint8_t own, other
    cdef Index i
    with nogil:
        for i in range(edges.shape[0]):
            own, other = marks[first[i]], others[second[i]]
            if own != other:
                others[second[i]] = other | own & edges[i]
                marks[first[i]] = own | other & (edges[i] >> 1 | edges[i] << 1)
