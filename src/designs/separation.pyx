# Whether a direction separates the classes: it moves no row away from its own class, and some toward it.

cdef class Advantages(RowPass):
    cdef Loss loss
    cdef Targets targets
    cdef Layout direction
    cdef double[:, ::1] extremes  # a row for each thread

    cdef void visit(self, Block block, Index thread, double* unused) noexcept nogil:
        cdef Index i, k, entry, n_margins = block.n_classes
        cdef double* z = self.rooms[thread].scratch.classes
        cdef double* extremes = &self.extremes[thread, 0]
        cdef double size, term
        cdef Advantage own
        cdef Row row
        for i in range(block.start, block.start + block.n_rows):
            if self.targets.weights != NULL and self.targets.weights[i] == 0:
                continue
            row, size = self.matrix.row(i, self.rooms[thread].scratch), TINY
            for k in range(n_margins):
                z[k] = entry_of(self.direction, self.matrix.n_columns, k)
                size += fabs(z[k])
                for entry in range(row.size):
                    term = row.values[entry] * entry_of(self.direction, column_at(row, entry), k)
                    z[k], size = z[k] + term, size + fabs(term)
            own = self.loss.advantage(self.targets, i, z)
            extremes[0], extremes[1] = max(extremes[0], -own.least / size), max(extremes[1], -own.least)
            extremes[2] = max(extremes[2], own.most)


def advantages(Matrix matrix, Curvature curvature, direction):
    """The largest loss of any row against a rival class, relative to its terms and as it is; and the largest gain."""
    cdef Advantages job = Advantages()
    job.loss, job.targets, job.direction = curvature.loss, curvature.targets, layout_of(direction)
    job.over(matrix, curvature.loss.n_margins, 0)
    job.extremes = np.full((job.n_threads, 16), -np.inf)
    job.result()
    return job.extremes.base[:, :3].max(axis=0)
