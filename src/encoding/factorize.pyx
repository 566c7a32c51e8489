# Numbers for a column's distinct values, in order of appearance. A missing cell gets -1.

from cpython.dict cimport PyDict_GetItemWithError
from cpython.mem cimport PyMem_RawCalloc, PyMem_RawFree, PyMem_RawRealloc
from cpython.object cimport PyObject

cdef struct Entry:
    uint64_t hash
    Text text  # its own copy

cdef enum:
    FIRST_ENTRIES = 16
    SLOTS_PER_ENTRY = 4
    POOL_BYTES = 2048


cdef inline uint64_t hash_of(Text text) noexcept nogil:
    """Texts of one size, up to 8 bytes, have one hash only if they are equal."""
    cdef uint64_t state = text.size, word = 0
    cdef uint32_t low, high
    cdef Index at = 0
    if text.size >= 8:
        while at + 8 < text.size:
            memcpy(&word, text.start + at, 8)
            state = (state ^ word) * 0x9e3779b97f4a7c15ULL
            state, at = state ^ state >> 32, at + 8
        memcpy(&word, text.start + text.size - 8, 8)
    elif text.size >= 4:
        memcpy(&low, text.start, 4)
        memcpy(&high, text.start + text.size - 4, 4)
        word = <uint64_t>high << 32 | low
    elif text.size:
        word = text.start[0] | text.start[text.size >> 1] << 8 | text.start[text.size - 1] << 16
    state = (state ^ word ^ word >> 32) * 0x9e3779b97f4a7c15ULL
    state = (state ^ state >> 32) * 0xd6e8feb86659fd93ULL
    return state ^ state >> 32


@cython.final
cdef class Numbering:
    """A hash table with linear probing. A slot holds an entry's number plus one, or zero while it is free."""

    cdef Arena arena
    cdef Entry* entries
    cdef uint32_t* slots
    cdef uint8_t* pool
    cdef Index capacity, count, pool_size

    def __cinit__(self):
        self.arena = Arena.__new__(Arena)
        self.reserve(FIRST_ENTRIES)

    def __dealloc__(self):
        PyMem_RawFree(self.entries)
        PyMem_RawFree(self.slots)

    cdef int reserve(self, Index capacity) except -1 nogil:
        cdef Entry* entries = <Entry*>PyMem_RawRealloc(self.entries, capacity * sizeof(Entry))
        cdef Index at
        if entries != NULL:
            self.entries = entries
        PyMem_RawFree(self.slots)
        self.slots, self.capacity = <uint32_t*>PyMem_RawCalloc(SLOTS_PER_ENTRY * capacity, sizeof(uint32_t)), capacity
        if entries == NULL or self.slots == NULL or capacity >> 32:
            raise MemoryError
        for at in range(self.count):
            self.slot_of(entries[at].text, entries[at].hash)[0] = <uint32_t>at + 1
        return 0

    cdef inline uint32_t* slot_of(self, Text text, uint64_t hash) noexcept nogil:
        cdef uint64_t at = hash
        cdef uint32_t* slot
        cdef Entry* entry
        while (slot := self.slots + (at & (SLOTS_PER_ENTRY * self.capacity - 1)))[0]:
            entry, at = self.entries + slot[0] - 1, at + 1
            if entry.hash == hash and entry.text.size == text.size:
                if text.size <= 8 or memcmp(entry.text.start, text.start, text.size) == 0:
                    break
        return slot

    cdef inline Index number(self, Text text) except -1 nogil:
        cdef uint64_t hash = hash_of(text)
        cdef uint32_t* slot = self.slot_of(text, hash)
        return slot[0] - 1 if slot[0] else self.add(slot, text, hash)

    cdef Index add(self, uint32_t* slot, Text text, uint64_t hash) except -1 nogil:
        if text.size >= self.pool_size:
            self.pool_size = text.size + POOL_BYTES + 8 * self.count
            self.pool = <uint8_t*>self.arena.take(self.pool_size)
        self.entries[self.count] = Entry(hash, Text(<uint8_t*>memcpy(self.pool, text.start, text.size), text.size))
        self.pool, self.pool_size, self.count = self.pool + text.size, self.pool_size - text.size, self.count + 1
        slot[0] = <uint32_t>self.count
        if self.count == self.capacity:
            self.reserve(2 * self.capacity)
        return self.count - 1


cdef inline object new_codes(cnp.npy_intp size):
    return cnp.PyArray_EMPTY(1, &size, cnp.NPY_INTP, 0)


def factorize_text(column, Index n_rows):
    """The codes of a `TextColumn`, and a list of their values."""
    cdef TextColumn source = TextColumn(column, n_rows)
    cdef Numbering numbering = Numbering()
    cdef Text text
    cdef Index i
    codes = new_codes(n_rows)
    cdef Index* out = indices_of(codes)
    while source.next_chunk():
        with nogil:
            for i in range(source.chunk.length):
                text = source.cell(i)
                out[source.first_row + i] = -1 if text.start == NULL else numbering.number(text)
    cdef list values = []
    for i in range(numbering.count):
        text = numbering.entries[i].text
        values.append(text.start[:text.size] if source.is_bytes else text.start[:text.size].decode())
    return codes, values


def factorize_items(cnp.ndarray items):
    """The codes of a vector's items, by their bytes, and an array of the distinct ones. No item is missing."""
    cdef Numbering numbering = Numbering()
    cdef Index i, size = cnp.PyArray_ITEMSIZE(items), stride = cnp.PyArray_STRIDE(items, 0), n_rows = len(items)
    cdef const uint8_t* start = <const uint8_t*>cnp.PyArray_DATA(items)
    codes = new_codes(n_rows)
    cdef Index* out = indices_of(codes)
    with nogil:
        for i in range(n_rows):
            out[i] = numbering.number(Text(start + i * stride, size))
    rows = new_codes(numbering.count)
    cdef Index* row_of = indices_of(rows)
    for i in range(n_rows):
        row_of[out[i]] = i
    return codes, items[rows]


def factorize_objects(list cells, missing=None):
    """The codes of hashable objects, and a list of their values. None and NaN are missing too."""
    cdef dict numbers = {}
    cdef PyObject* known
    cdef Index i
    codes = new_codes(len(cells))
    cdef Index* out = indices_of(codes)
    for i in range(len(codes)):
        cell = cells[i]
        if cell is None or cell is missing or type(cell) is float and cell != cell:
            out[i] = -1
        elif (known := PyDict_GetItemWithError(numbers, cell)) != NULL:
            out[i] = <object>known
        else:
            out[i] = len(numbers)
            numbers[cell] = out[i]
    return codes, list(numbers)


cdef inline object as_codes(codes):
    return cnp.PyArray_FROM_OTF(codes, cnp.NPY_INTP, cnp.NPY_ARRAY_IN_ARRAY | cnp.NPY_ARRAY_FORCECAST)


def used_values(codes, list values):
    """Those that any row has, and last None, if any has -1."""
    codes = as_codes(codes)
    cdef const Index* code = indices_of(codes)
    cdef Index i, n_rows = len(codes), n_values = len(values)
    cdef bytearray flags = bytearray(n_values + 1)
    cdef char* is_used = flags
    with nogil:
        for i in range(n_rows):
            is_used[min(<size_t>code[i], <size_t>n_values)] = True
    return [values[i] for i in range(n_values) if is_used[i]] + [None] * is_used[n_values]


def translate(codes, list values, dict code_of, int32_t[::1] out):
    """Write `code_of[values[code]]` for each row, or else -1. Returns whether any of the values is unknown."""
    codes, table = as_codes(codes), new_codes(len(values) + 1)
    cdef const Index* code = indices_of(codes)
    cdef Index* lookup = indices_of(table)
    cdef Index i, n_rows = min(len(codes), out.shape[0]), n_values = len(values), n_unknown = 0
    for i in range(n_values):
        lookup[i] = code_of.get(values[i], -1)
        n_unknown += lookup[i] < 0
    lookup[n_values] = code_of.get(None, -1)
    with nogil:
        for i in range(n_rows):
            out[i] = <int32_t>lookup[min(<size_t>code[i], <size_t>n_values)]
    return n_unknown > 0
