# Cuts of the highest likelihood.

from libc.stdlib cimport qsort

cdef double LEAST_GAIN = 1e-12  # of the total weight: another bin must add more likelihood than rounding could


def cell_totals(const double[::1] values, const double[::1] y, const double[::1] weights, const double[::1] cuts):
    """The weight of the classes 0 and 1 between each pair of increasing cuts. No value may be NaN."""
    totals = np.zeros((len(cuts) + 1, 2))
    cdef double[:, ::1] sums = totals
    cdef Index i, cell, half, size
    with nogil:
        for i in range(values.shape[0]):
            cell, size = 0, cuts.shape[0] + 1
            while size > 1:  # a bisection with no branch to mispredict
                half = size >> 1
                cell += half * (values[i] >= cuts[cell + half - 1])
                size -= half
            sums[cell, <Index>y[i]] += 1 if weights is None else weights[i]
    return totals


cdef struct Span:
    double rate
    Index start


cdef int by_rate(const void* first, const void* second) noexcept nogil:
    cdef const Span* a = <const Span*>first
    cdef const Span* b = <const Span*>second
    return (a.rate > b.rate) - (a.rate < b.rate) or (a.start > b.start) - (a.start < b.start)


cdef class Partitions:
    """Dynamic programming over (number of bins, last bin), for bins that are runs of cells.

    Whether a bin may follow another depends only on their rates. With the bins that end at a boundary in order of
    rate, those that may precede a given one are a prefix, so each number of bins costs only the cells squared.
    """

    cdef Arena arena
    cdef Index n, width  # cells, and boundaries: the length of a row in each table
    cdef double* likelihood  # [start, stop]: -INFINITY if the cells weigh too little for a bin
    cdef double* rate  # [start, stop], times the direction
    cdef Span* ending  # [stop, rank]: the bins that are heavy enough, in order of rate
    cdef Index* n_ending  # [stop]
    cdef Index* n_before  # [start, stop]: how many of those that end at `start` may precede it
    cdef double* best  # [start, stop]: of the partitions of the cells before `stop`, with that last bin
    cdef double* leading  # [rank]: the highest `best` up to that rank
    cdef Index* leader  # [rank]: and where its last bin starts
    cdef uint16_t* previous  # [bins - 1, start, stop]: where the bin before starts

    def __cinit__(self, Index n, Index most_bins):
        cdef Index size = (n + 1) * (n + 1)
        self.arena, self.n, self.width = Arena(), n, n + 1
        self.likelihood, self.rate = self.arena.doubles(size), self.arena.doubles(size)
        self.best, self.leading = self.arena.doubles(size), self.arena.doubles(n + 1)
        self.n_before, self.n_ending = self.arena.indices(size), self.arena.indices(n + 1)
        self.leader = self.arena.indices(n + 1)
        self.ending = <Span*>self.arena.take(size * sizeof(Span))
        self.previous = <uint16_t*>self.arena.take(most_bins * size * sizeof(uint16_t))

    cdef void score_bins(self, const double* totals, double least_weight, int direction) noexcept nogil:
        cdef Index start, stop, at
        cdef double others, events, weight
        for stop in range(self.width):
            others, events, self.n_ending[stop] = 0, 0, 0
            for start in range(stop - 1, -1, -1):
                others, events = others + totals[2 * start], events + totals[2 * start + 1]
                at, weight = start * self.width + stop, others + events
                self.likelihood[at] = -INFINITY
                if weight >= least_weight and weight > 0:
                    self.likelihood[at] = share_likelihood(others, weight) + share_likelihood(events, weight)
                    self.rate[at] = direction * events / weight
                    self.ending[stop * self.width + self.n_ending[stop]] = Span(self.rate[at], start)
                    self.n_ending[stop] += 1

    cdef void order_bins(self, int direction) noexcept nogil:
        cdef Index start, stop, low, high, middle
        cdef Span* before
        for start in range(self.n):
            before = self.ending + start * self.width
            if direction:
                qsort(before, self.n_ending[start], sizeof(Span), by_rate)
            for stop in range(start + 1, self.width):
                low, high = 0 if direction else self.n_ending[start], self.n_ending[start]
                if self.likelihood[start * self.width + stop] == -INFINITY:
                    low = high = 0
                while low < high:
                    middle = (low + high) >> 1
                    if before[middle].rate < self.rate[start * self.width + stop]:
                        low = middle + 1
                    else:
                        high = middle
                self.n_before[start * self.width + stop] = low

    cdef void begin(self) noexcept nogil:
        cdef Index start, stop
        for start in range(self.n):
            for stop in range(start + 1, self.width):
                self.best[start * self.width + stop] = -INFINITY if start else self.likelihood[stop]

    cdef void add_bin(self, uint16_t* previous) noexcept nogil:
        """Update `best` in place: a row reads only the rows above it, so they go from last to first."""
        cdef Index start, stop, rank, earlier, at
        self.leading[0], self.leader[0] = -INFINITY, 0
        for start in range(self.n - 1, -1, -1):
            for rank in range(self.n_ending[start]):
                earlier = self.ending[start * self.width + rank].start
                self.leading[rank + 1], self.leader[rank + 1] = self.leading[rank], self.leader[rank]
                if self.best[earlier * self.width + start] > self.leading[rank]:
                    self.leading[rank + 1], self.leader[rank + 1] = self.best[earlier * self.width + start], earlier
            for stop in range(start + 1, self.width):
                at = start * self.width + stop
                self.best[at] = self.leading[self.n_before[at]] + self.likelihood[at]
                previous[at] = <uint16_t>self.leader[self.n_before[at]]


cdef inline double share_likelihood(double part, double whole) noexcept nogil:
    return part * log(part / whole) if part / whole > 0 else 0


def likeliest_partition(const double[:, ::1] totals, Index most_bins, double least_weight, int direction):
    """The cells that start the second and later bins, and the binomial log likelihood of those bins.

    `totals` has the two classes' weights for each of under 65,536 cells. The rate of class 1 rises from bin to bin if
    `direction` is 1, and falls if it is -1. If no bin can have `least_weight`, there is one, of likelihood -inf.
    """
    cdef Index n = totals.shape[0], size = (n + 1) * (n + 1), n_cuts, start, stop = n, best_cuts = 0, last = 0
    cdef Partitions table = Partitions(n, min(most_bins, n))
    cdef double highest, to_beat, margin = LEAST_GAIN * np.sum(totals)
    with nogil:
        table.score_bins(&totals[0, 0], least_weight, direction)
        table.order_bins(direction)
        table.begin()
        highest = table.best[n]
        for n_cuts in range(1, min(most_bins, n)):
            table.add_bin(table.previous + n_cuts * size)
            to_beat = highest + margin
            for start in range(n):
                if table.best[start * (n + 1) + n] > to_beat:
                    highest = to_beat = table.best[start * (n + 1) + n]
                    best_cuts, last = n_cuts, start
    starts = np.empty(best_cuts, np.intp)
    for n_cuts in range(best_cuts, 0, -1):
        starts[n_cuts - 1] = last
        last, stop = table.previous[n_cuts * size + last * (n + 1) + stop], last
    return starts, highest
