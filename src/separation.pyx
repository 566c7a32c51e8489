# Whether a direction separates the classes: it moves no row away from its own class, and some toward it.

cdef class Advantages(RowPass):
    cdef Targets targets
    cdef Layout direction
    cdef double[:, ::1] extremes  # a row for each thread

    cdef void visit(self, Block block, Index thread, double* unused) noexcept nogil:
        cdef Index i, k, entry, own, n_margins = block.n_classes
        cdef double* z = self.rooms[thread].scratch.classes
        cdef double* extremes = &self.extremes[thread, 0]
        cdef double size, term, y, least, most
        cdef Row row
        for i in range(block.start, block.start + block.n_rows):
            if self.targets.weights != NULL and self.targets.weights[i] == 0:
                continue
            row, y, size = self.matrix.row(i, self.rooms[thread].scratch), self.targets.y[i], TINY
            for k in range(n_margins):
                z[k] = entry_of(self.direction, self.matrix.n_columns, k)
                size += fabs(z[k])
                for entry in range(row.size):
                    term = row.values[entry] * entry_of(self.direction, column_at(row, entry), k)
                    z[k], size = z[k] + term, size + fabs(term)
            least = most = z[0] if y == 1 else -z[0] if y == 0 else -fabs(z[0])
            if n_margins > 1:
                own, least, most = <Index>y, INFINITY, -INFINITY
                for k in range(n_margins):
                    if k != own:
                        least, most = min(least, z[own] - z[k]), max(most, z[own] - z[k])
            extremes[0], extremes[1] = max(extremes[0], -least / size), max(extremes[1], -least)
            extremes[2] = max(extremes[2], most)


def advantages(Matrix matrix, Curvature curvature, direction):
    """The largest loss of any row against a rival class, relative to its terms and as it is; and the largest gain."""
    cdef Advantages job = Advantages()
    job.targets, job.direction = curvature.targets, layout_of(direction)
    job.over(matrix, curvature.loss.n_margins, 0)
    job.extremes = np.full((job.n_threads, 16), -np.inf)
    job.result()
    return job.extremes.base[:, :3].max(axis=0)
