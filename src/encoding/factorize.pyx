# Numbers for a column's distinct values, in order of appearance. A missing cell gets -1.

from cpython.dict cimport PyDict_GetItemWithError
from cpython.object cimport PyObject

cdef struct Slot:
    uint64_t hash
    Text text  # its own copy; NULL while the slot is free
    Index number

cdef enum:
    FIRST_SLOTS = 64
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
    """A hash table with linear probing, at most a quarter full while it is small, and then half."""

    cdef Arena arena
    cdef Slot* slots
    cdef uint8_t* pool
    cdef Index n_slots, count, pool_size

    def __cinit__(self):
        self.arena = Arena.__new__(Arena)
        self.resize(FIRST_SLOTS)

    cdef int resize(self, Index n_slots) except -1 nogil:
        cdef Slot* old = self.slots
        cdef Index at, n_old = self.n_slots
        self.slots = <Slot*>memset(self.arena.take(n_slots, sizeof(Slot)), 0, n_slots * sizeof(Slot))
        self.n_slots = n_slots
        for at in range(n_old):
            if old[at].text.start != NULL:
                self.slot_of(old[at].text, old[at].hash)[0] = old[at]
        return 0

    cdef inline Slot* slot_of(self, Text text, uint64_t hash) noexcept nogil:
        cdef uint64_t at = hash
        cdef Slot* slot
        while (slot := self.slots + (at & (self.n_slots - 1))).text.start != NULL:
            if slot.hash == hash and slot.text.size == text.size:
                if text.size <= 8 or memcmp(slot.text.start, text.start, text.size) == 0:
                    break
            at += 1
        return slot

    cdef inline Index number(self, Text text) except -1 nogil:
        cdef uint64_t hash = hash_of(text)
        cdef Slot* slot = self.slot_of(text, hash)
        return slot.number if slot.text.start != NULL else self.add(slot, text, hash)

    cdef Index add(self, Slot* slot, Text text, uint64_t hash) except -1 nogil:
        if text.size >= self.pool_size:
            self.pool_size = text.size + POOL_BYTES + 8 * self.count
            self.pool = <uint8_t*>self.arena.take(self.pool_size)
        slot[0] = Slot(hash, Text(<uint8_t*>memcpy(self.pool, text.start, text.size), text.size), self.count)
        self.pool, self.pool_size, self.count = self.pool + text.size, self.pool_size - text.size, self.count + 1
        if min(4 * self.count, 2 * self.count + POOL_BYTES) > self.n_slots:
            self.resize(2 * self.n_slots)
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
    cdef list values = [None] * numbering.count
    for i in range(numbering.n_slots):
        if (text := numbering.slots[i].text).start != NULL:
            value = text.start[:text.size]
            values[numbering.slots[i].number] = value if source.is_bytes else value.decode()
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
