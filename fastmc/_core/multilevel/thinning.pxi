# The correction from a Poisson number of rows, in place of a pass (Prado, Nemeth and Sherlock 2024).
# fastmc/multilevel/thinning.py builds the tables. Every rate is symmetric in the two states, so balance holds.
from libc.math cimport log1p

from fastmc._core.memory cimport Arena

cdef extern from *:
    void __builtin_prefetch(const void* address) nogil

cdef enum:
    PREDICTOR_AT_ORIGIN, SLOPE, CURVATURE, RESPONSE, WEIGHT, FIELDS  # a record; then its columns, then its places
    BATCH = CHUNK // 2

cdef double EXACT_BEYOND = 0.25  # the rate for each row at which all the rows are read instead


@cython.final
cdef class Thinning(Arena):
    # One chain's scratch. Nothing in it outlasts a move.
    cdef GroupedRows rows
    cdef const double[:, ::1] records
    cdef const int32_t[:, ::1] by_level  # for each coded term, every copy of every record
    cdef const int32_t[:, ::1] level_starts
    cdef const int64_t[:, ::1] spans
    cdef const double[::1] origin, reaches  # the greatest size of each dense column, or 0 for the intercept
    cdef double slope_error, curvature_error, third, shared_rate, steepness
    cdef bint has_intercept
    cdef Py_ssize_t n_coded, n_queued, n_read
    cdef double* before  # the two states, less the origin
    cdef double* after
    cdef double* means
    cdef double* ratios
    cdef const int32_t* queue[BATCH]
    cdef int32_t[BATCH] slots
    cdef double[BATCH] rates  # 0 for a row that is read exactly, and -1 if the joint move's formula gives it

    def __init__(self, GroupedRows rows, tables, origin):
        self.rows, self.origin, self.records, self.reaches = rows, origin, tables.records, tables.reaches
        self.by_level, self.level_starts, self.spans = tables.by_level, tables.level_starts, tables.spans
        self.slope_error, self.curvature_error, self.third = tables.bounds
        self.has_intercept, self.n_coded = tables.has_intercept, len(tables.spans)
        self.before, self.after = self.doubles(len(origin)), self.doubles(len(origin))
        self.means = self.doubles(self.n_coded)

    cdef inline double steepest(self, double distance) noexcept nogil:
        # Bounds the slope of a row's departure from the surrogate, while its predictor is this near the origin's.
        return self.slope_error + distance * (self.curvature_error + 0.5 * self.third * distance)

    cdef double radius(self, const double* gaps, Py_ssize_t left_out, double* centre) noexcept nogil:
        # Every row's predictor, without one coded term, has moved by the centre give or take this.
        cdef Py_ssize_t k, j
        cdef double total = 0, low, high
        centre[0] = gaps[0] * self.has_intercept
        for k in range(self.rows.n_dense):
            total += fabs(gaps[self.rows.dense_places[k]]) * self.reaches[k]
        for k in range(self.n_coded):
            low = high = gaps[self.spans[k, 0]]
            if k != left_out:
                for j in range(self.spans[k, 0], self.spans[k, 1]):
                    low, high = min(low, gaps[j]), max(high, gaps[j])
                centre[0] += 0.5 * (high + low)
                total += 0.5 * (high - low)
        return total

    cdef inline int add(self, const int32_t* record, Py_ssize_t slot, double rate, bitgen_t* rng) except -1 nogil:
        __builtin_prefetch(record)
        self.queue[self.n_queued], self.slots[self.n_queued], self.rates[self.n_queued] = record, slot, rate
        self.n_queued += 1
        return self.flush(rng) if self.n_queued == BATCH else 0

    cdef int flush(self, bitgen_t* rng) except -1 nogil:
        cdef double[CHUNK] eta, y, weights, values
        cdef double[BATCH] changes
        cdef Py_ssize_t i, k, place, n_dense = self.rows.n_dense
        cdef const double* record
        cdef double first, second, rate, change, kept
        for i in range(self.n_queued):
            __builtin_prefetch(&self.records[self.queue[i][0], 0])
            __builtin_prefetch(&self.records[self.queue[i][0], self.records.shape[1] - 1])
        for i in range(BATCH):
            record = &self.records[self.queue[i][0] if i < self.n_queued else 0, 0]
            first, second, rate = 0, 0, self.shared_rate
            for k in range(n_dense):
                first += record[FIELDS + k] * self.before[self.rows.dense_places[k]]
                second += record[FIELDS + k] * self.after[self.rows.dense_places[k]]
            for k in range(self.n_coded):
                place = <Py_ssize_t> record[FIELDS + n_dense + k]
                first, second = first + self.before[place], second + self.after[place]
                rate += self.steepness * fabs(self.after[place] - self.before[place] - self.means[k])
            if self.rates[i] < 0:
                self.rates[i] = rate
            eta[i], eta[BATCH + i] = record[PREDICTOR_AT_ORIGIN] + first, record[PREDICTOR_AT_ORIGIN] + second
            y[i] = y[BATCH + i] = record[RESPONSE]
            weights[i] = weights[BATCH + i] = record[WEIGHT]
            changes[i] = (second - first) * (0.5 * record[CURVATURE] * (first + second) - record[SLOPE])
        self.rows.values_of(eta, y, weights, values)
        for i in range(self.n_queued):
            change, rate = changes[i] + values[BATCH + i] - values[i], self.rates[i]
            kept = rate - max(change, 0.0)
            if rate == 0:
                self.ratios[self.slots[i]] += change
            elif fabs(change) > rate + 1e-9:
                with gil:
                    raise RuntimeError("A row broke the bound on which the sweeps' thinning rests. Use NUTS.")
            elif rate * uniform(rng) < kept:
                self.ratios[self.slots[i]] += log1p(max(change / kept, -1.0))
        self.n_read, self.n_queued = self.n_read + self.n_queued, 0
        return 0

    cdef inline double draw(self, Py_ssize_t k, Py_ssize_t first, Py_ssize_t stop, double each, double wait,
                            Py_ssize_t slot, double rate, bitgen_t* rng) except? -1 nogil:
        # Queues these copies at the points of a Poisson process, whose next is `wait` away. Returns the new wait.
        cdef double length = each * (stop - first)
        while wait < length:
            self.add(&self.by_level[k, min(first + <Py_ssize_t> (wait / each), stop - 1)], slot, rate, rng)
            wait += exponential(rng)
        return wait - length

    cdef int correct_levels(self, const double* x, const Block* block, const double* moved, double* ratios,
                            bitgen_t* rng) except -1 nogil:
        # A level's bound may not depend on its grouping's other levels, which move at the same time.
        cdef Py_ssize_t dim = self.origin.shape[0], k = 0, j, i
        cdef double centre, rate, wait = exponential(rng)
        while self.spans[k, 0] != block.place:
            k += 1
        algebra.add_scaled(dim, x, -1, &self.origin[0], self.before)
        memcpy(self.after, self.before, dim * sizeof(double))
        algebra.add_scaled(block.m, self.after + block.place, 1, moved, self.after + block.place)
        cdef double radius = self.radius(self.before, k, &centre)
        self.ratios = ratios
        for j in range(block.m):
            rate = max(fabs(centre + self.before[block.place + j]), fabs(centre + self.after[block.place + j]))
            rate = self.steepest(radius + rate) * fabs(moved[j])
            if rate < EXACT_BEYOND:
                wait = self.draw(k, self.level_starts[k, j], self.level_starts[k, j + 1], rate, wait, j, rate, rng)
            else:
                for i in range(self.level_starts[k, j], self.level_starts[k, j + 1]):
                    self.add(&self.by_level[k, i], j, 0, rng)
        return self.flush(rng)

    cdef double correct_all(self, const double* old, const double* new, bitgen_t* rng) except? -1 nogil:
        # A row's rate has a part that all share, and one for how far each of its levels moves beside its grouping.
        cdef Py_ssize_t dim = self.origin.shape[0], n = self.by_level.shape[1], k, j, place
        cdef double ratio = 0, centre, distance = 0, common, own = 0, wait = exponential(rng), rate
        algebra.add_scaled(dim, old, -1, &self.origin[0], self.before)
        algebra.add_scaled(dim, new, -1, &self.origin[0], self.after)
        for k in range(2):
            rate = self.radius(self.after if k else self.before, -1, &centre)
            distance = max(distance, rate + fabs(centre))
        self.steepness, self.ratios, common = self.steepest(distance), &ratio, (new[0] - old[0]) * self.has_intercept
        for k in range(self.n_coded):
            place, self.means[k] = self.spans[k, 0], 0
            for j in range(self.spans[k, 1] - place):
                self.means[k] += (new[place + j] - old[place + j]) * self.size(k, j)
            self.means[k] /= n
            common += self.means[k]
            for j in range(self.spans[k, 1] - place):
                own += fabs(new[place + j] - old[place + j] - self.means[k]) * self.size(k, j)
        common = fabs(common)
        for k in range(self.rows.n_dense):
            common += fabs(new[self.rows.dense_places[k]] - old[self.rows.dense_places[k]]) * self.reaches[k]
        self.shared_rate = self.steepness * common
        if not self.shared_rate + self.steepness * own / n < EXACT_BEYOND:
            for j in range(n):
                self.add(&self.by_level[0, j], 0, 0, rng)
        else:
            wait = self.draw(0, 0, n, self.shared_rate, wait, 0, -1, rng)
            for k in range(self.n_coded):
                place = self.spans[k, 0]
                for j in range(self.spans[k, 1] - place):
                    rate = self.steepness * fabs(new[place + j] - old[place + j] - self.means[k])
                    wait = self.draw(k, self.level_starts[k, j], self.level_starts[k, j + 1], rate, wait, 0, -1, rng)
        self.flush(rng)
        return ratio

    cdef inline double size(self, Py_ssize_t k, Py_ssize_t level) noexcept nogil:
        return self.level_starts[k, level + 1] - self.level_starts[k, level]
