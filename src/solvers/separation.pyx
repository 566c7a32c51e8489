# The rule for separation: there is no optimum if an unpenalised direction helps some rows and harms none.

cdef double HARM = 1e-5  # a row may lose this share of its own terms, and of the largest gain, to inaccuracy


cdef int find_ray(Objective objective, const double* direction, double* ray) except -1 nogil:
    """Returns whether a part of `direction` separates. `ray` gets that, with as few columns as may be."""
    cdef Index j, at, level, n_kept, n_tried = 0
    cdef Index n_margins = objective.n_margins, width = objective.design.n_columns + 1
    cdef double* moves = objective.spare
    cdef double largest = 0, least, low, high
    cdef Advantages found
    for level in range(4):  # of noise, which a column's move must exceed to count: 1e-2, 1e-4, 1e-6 and none
        for j in range(width):
            low = INFINITY if objective.design.is_coupled else 0
            high = -low
            for at in range(j * n_margins, (j + 1) * n_margins):
                ray[at] = direction[at] * objective.penalty.is_free(j)
                if objective.penalty.lower != NULL:
                    if fabs(objective.penalty.upper[at] if ray[at] > 0 else objective.penalty.lower[at]) < INFINITY:
                        ray[at] = 0
                low, high = min(low, ray[at]), max(high, ray[at])
            moves[j] = (high - low) * sqrt(objective.design.moments[j].squares / objective.design.total_weight)
            largest = max(largest, moves[j])
        least, n_kept = largest * 0.01 ** (level + 1) * (level < 3), 0
        for j in range(width):
            n_kept += moves[j] > least
            if not moves[j] > least:
                clear(ray + j * n_margins, n_margins)
        if n_kept > n_tried:
            n_tried = n_kept
            objective.count_pass()
            objective.design.advantages(ray, &found)
            if found.gain > 0 and found.relative_harm <= HARM and found.harm <= HARM * found.gain:
                return True
    return False
