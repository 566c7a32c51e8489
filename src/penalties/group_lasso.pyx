"""The group lasso (Yuan and Lin, 2006): for each group of rows, √n_margins times the norm of scales * coef.

A row whose scale is zero is a group of its own. Within a group, the ridge is all positive or all zero.
"""

cimport cython
from libc.math cimport INFINITY, sqrt

from ..base.members cimport Member, Members, member_at
from ..base.simd cimport TINY, Index, clear, shrunk, square
from .penalty cimport Face, Penalty, Tolerance

cdef enum:
    MOST_SECULAR_STEPS = 60


@cython.final
cdef class GroupLasso(Penalty):
    cdef Member* block  # room for the largest group, as are the next two
    cdef double* aim
    cdef double* curvature
    cdef double root

    cdef int reset(self) except -1 nogil:
        Penalty.reset(self)
        self.block, self.root = <Member*>self.arena.take(self.size, sizeof(Member)), sqrt(self.n_margins)
        self.aim, self.curvature = self.arena.doubles(self.size), self.arena.doubles(self.size)
        return 0

    cdef double growth(self, Members members, const double* start, const double* end) noexcept nogil:
        cdef Index place, g
        cdef double total = 0, before, after
        cdef double* own
        cdef Member member = Member(0, 0)
        clear(self.sums, 3 * self.n_groups)
        for place in range(members.count):
            member = member_at(members, place, member, self.n_margins)
            before, after = 0 if start == NULL else start[place], end[place]
            own = self.sums + 3 * self.groups[member.row]
            own[0] += square(self.scales[member.row] * before)
            own[1] += square(self.scales[member.row] * after)
            own[2] += (self.scales[member.row] * (after - before)) * (self.scales[member.row] * (after + before))
        for g in range(self.n_groups):
            total += self.sums[3 * g + 2] / (sqrt(self.sums[3 * g]) + sqrt(self.sums[3 * g + 1]) + TINY)
        return self.root * total

    cdef void proximal(self, Members blocks, double* aim, const double* curvature) noexcept nogil:
        cdef Index first = 0, size
        while first < blocks.count:
            size = self.block_size(blocks.listed + first, blocks.count - first)
            self.shrink(Members(blocks.listed + first, size), aim + first, curvature + first)
            first += size

    cdef void shrink(self, Members block, double* aim, const double* curvature) noexcept nogil:
        """The result is aim t / (t + root scales² / curvature), where t is its own norm with the scales.

        Newton's method rises to t from zero, on the secular equation as Moré and Sorensen (1983) put it.
        """
        cdef double norm = 0, scale, width, ratio, squares, slope, rise
        cdef Index _step, at
        if self.scales[block.listed.row] == 0:
            return
        for _step in range(MOST_SECULAR_STEPS):
            squares = slope = 0
            for at in range(block.count):
                scale = self.scales[block.listed[at].row]
                width = curvature[at] / (norm * curvature[at] + self.root * scale * scale)
                ratio = square(scale * aim[at] * width)
                squares, slope = squares + ratio, slope + ratio * width
            if not squares > 1:
                break
            rise = (sqrt(squares) - 1) * squares / slope
            norm += rise
            if not rise > 1e-8 * norm:
                break
        for at in range(block.count):
            width = norm * curvature[at]
            aim[at] = aim[at] * width / (width + self.root * square(self.scales[block.listed[at].row])) + 0.0

    cdef void face(self, Members blocks, const double* x, Face face) noexcept nogil:
        cdef Index at, first = 0, stop
        cdef double norm
        while first < blocks.count:
            stop, norm = first + self.block_size(blocks.listed + first, blocks.count - first), 0
            for at in range(first, stop):
                norm += square(self.scales[blocks.listed[at].row] * x[at])
            norm = sqrt(norm)
            for at in range(first, stop):
                face.upper[at] = INFINITY if norm > 0 or self.scales[blocks.listed[at].row] == 0 else 0
                face.lower[at] = -face.upper[at]
                face.bend[at] = self.root * square(self.scales[blocks.listed[at].row]) / norm if norm > 0 else 0
                face.slope[at] = face.bend[at] * x[at]
                face.radial[at] = face.slope[at] / sqrt(self.root * norm) if norm > 0 else 0
            first = stop

    cdef void violations(self, const double* x, const double* gradient, double share, double* out) noexcept nogil:
        cdef Index j, at
        clear(self.sums, self.n_groups)
        for j in range(self.n_columns + 1):
            for at in range(j * self.n_margins, (j + 1) * self.n_margins):
                self.sums[self.groups[j]] += (
                    INFINITY if x[at] != 0 or self.scales[j] == 0 else square(gradient[at] / self.scales[j])
                )
        for j in range(self.n_columns + 1):
            for at in range(j * self.n_margins, (j + 1) * self.n_margins):
                out[at] = (sqrt(self.sums[self.groups[j]]) - share * self.root) * (self.scales[j] or 1)

    cdef double gap(
        self, const double* x, const double* gradient, Tolerance tolerance, double loss, double divergence
    ) noexcept nogil:
        """The dual point shrinks until the term alone balances it, or else the ridge takes up the rest."""
        cdef Index first = 0, stop, place, at, j, size
        cdef double primal = self.value(x), along = 0, conjugate = 0, largest = 0, norm, dual, wanted, scale
        while first <= self.n_columns:
            stop, size, norm, dual = first, 0, 0, 0
            while stop <= self.n_columns and self.groups[self.order[stop]] == self.groups[self.order[first]]:
                j, stop = self.order[stop], stop + 1
                for at in range(self.n_margins):
                    self.block[size], size = Member(<int>j, <int>at), size + 1
                    norm += square(self.scales[j] * x[j * self.n_margins + at])
            for place in range(size):
                j = self.block[place].row
                at = j * self.n_margins + self.block[place].margin
                # Of the gradients within the tolerance, take the one nearest to what would make x optimal.
                wanted = -(self.ridge[j] + (self.root * square(self.scales[j]) / sqrt(norm) if norm else 0)) * x[at]
                wanted += shrunk(gradient[at] - wanted, self.error(tolerance, j, at))
                along, self.curvature[place] = along + wanted * x[at], self.ridge[j]
                self.aim[place] = -wanted / self.ridge[j] if self.ridge[j] else 0
                if self.scales[j]:
                    dual += square(wanted / self.scales[j])
                elif wanted and not self.ridge[j]:
                    return INFINITY
                elif wanted:
                    primal += 0.5 * wanted * wanted / self.ridge[j]
            first, largest, j = stop, max(largest, dual), self.block.row
            if self.scales[j] and self.ridge[j]:  # the conjugate is the ridge at the proximal point
                self.shrink(Members(self.block, size), self.aim, self.curvature)
                for place in range(size):
                    conjugate += 0.5 * self.curvature[place] * square(self.aim[place])
            elif dual > self.n_margins:
                conjugate = INFINITY
        scale = min(self.root / sqrt(largest + TINY), 1.0)
        return 0 * along + min(
            divergence + max(primal + along + conjugate, 0.0),
            (1 - scale) * loss + scale * divergence + max(primal + scale * along, 0.0),
        )
