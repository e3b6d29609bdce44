"""Latent Dirichlet allocation: Gibbs sampling within documents, and three ways to move the topics.

Topics are held as `weights`, of shape (word, topic) and not normalised.
"""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport exp, expm1, fabs, sqrt
from libc.stdint cimport int32_t, int64_t
from numpy.random cimport bitgen_t
from numpy.random.c_distributions cimport random_poisson, random_standard_gamma

from fastmc._core.memory cimport Arena
from fastmc._core.platform cimport vector_table
from fastmc._core.random cimport exponential, normal, stream_of, uniform
from fastmc._core.simd.algebra cimport Algebra

cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")
cdef double TINY = 1e-200  # the least weight, so that every word stays possible

cdef enum:
    WORK_BETWEEN_SIGNALS = 1 << 22


cdef inline int give_way(int64_t* work, int64_t more) except -1 nogil:
    work[0] += more
    if work[0] > WORK_BETWEEN_SIGNALS:
        work[0] = 0
        with gil:
            PyErr_CheckSignals()
    return 0


cdef class Documents(Arena):
    # A corpus in compressed sparse rows, with scratch for sampling the labels of one document.
    cdef const int64_t[::1] starts, words, counts
    cdef Py_ssize_t n_topics
    cdef double alpha
    cdef int64_t work
    cdef int32_t* labels
    cdef double* in_topic  # the document's tokens in each topic
    cdef double* pull  # alpha plus that, over the topic's total weight
    cdef double* inverse_totals

    def __init__(self, starts, words, counts, Py_ssize_t longest, Py_ssize_t n_topics, double alpha):
        self.starts, self.words, self.counts, self.n_topics, self.alpha = starts, words, counts, n_topics, alpha
        self.labels = <int32_t*> self.reserve(longest * sizeof(int32_t))
        self.in_topic, self.pull = self.doubles(n_topics), self.doubles(n_topics)
        self.inverse_totals = self.doubles(n_topics)

    def sample(self, const int64_t[::1] documents, const double[:, ::1] weights, const double[::1] totals,
               Py_ssize_t sweeps, generator, double[:, ::1] word_counts=None, double scale=1):
        """Each document's mean count of each topic, over the later half of the sweeps.

        Adds to word_counts, times scale, the mean count of each word in each topic.
        """
        means = np.zeros((documents.shape[0], self.n_topics))
        cdef double[:, ::1] out = means
        cdef bitgen_t* rng = stream_of(generator)
        cdef double* tally = NULL if word_counts is None else &word_counts[0, 0]
        cdef Py_ssize_t i, k, sweep, kept = sweeps - sweeps // 2
        for k in range(self.n_topics):
            self.inverse_totals[k] = 1 / totals[k]
        with nogil:
            for i in range(documents.shape[0]):
                for k in range(self.n_topics):
                    self.in_topic[k] = 0
                    self.change(k, 0)
                for sweep in range(sweeps):
                    if sweep < sweeps - kept:
                        self.sweep(documents[i], &weights[0, 0], sweep == 0, NULL, 0, rng)
                        continue
                    self.sweep(documents[i], &weights[0, 0], sweep == 0, tally, scale / kept, rng)
                    algebra.add_scaled(self.n_topics, &out[i, 0], 1.0 / kept, self.in_topic, &out[i, 0])
        return means

    cdef inline void change(self, Py_ssize_t topic, double by) noexcept nogil:
        self.in_topic[topic] += by
        self.pull[topic] = (self.in_topic[topic] + self.alpha) * self.inverse_totals[topic]

    cdef int sweep(self, int64_t document, const double* weights, bint first, double* tally, double share,
                   bitgen_t* rng) except -1 nogil:
        # The first sweep labels each token given those before it.
        cdef Py_ssize_t n_topics = self.n_topics, entry, offset, topic = 0
        cdef int32_t* label = self.labels
        cdef const double* row
        cdef double left
        for entry in range(self.starts[document], self.starts[document + 1]):
            offset = self.words[entry] * n_topics
            row = weights + offset
            for _ in range(self.counts[entry]):
                give_way(&self.work, n_topics)
                if not first:
                    self.change(label[0], -1)
                left = uniform(rng)
                left *= algebra.dot(n_topics, self.pull, row)
                for topic in range(n_topics):
                    left -= self.pull[topic] * row[topic]
                    if left < 0:
                        break
                self.change(topic, 1)
                label[0] = topic
                label += 1
                if tally != NULL:
                    tally[offset + topic] += share
        return 0


cdef inline double gamma(bitgen_t* rng, double shape) noexcept nogil:
    if shape >= 1:
        return random_standard_gamma(rng, shape)
    # Ahrens and Dieter's rejection. Most words have a tiny shape, and are then accepted without a second exp.
    cdef double tail = shape * 0.36787944117144233, x, u
    while True:
        if uniform(rng) * (1 + tail) < 1:
            x, u = exp(-exponential(rng) / shape), uniform(rng)
            if u < 1 - x or u < exp(-x):
                return x
        else:
            x = 1 + exponential(rng)
            if uniform(rng) < x ** (shape - 1):
                return x


cdef inline double poisson(bitgen_t* rng, double mean) noexcept nogil:
    if mean > 5:
        return random_poisson(rng, mean)
    cdef double count = 0
    mean -= exponential(rng)
    while mean > 0:
        count += 1
        mean -= exponential(rng)
    return count


def cir_step(double[:, ::1] weights, const double[:, ::1] counts, double beta, double h, generator):
    """The exact transition of the Cox-Ingersoll-Ross process whose stationary law is Gamma(beta + counts)."""
    cdef bitgen_t* rng = stream_of(generator)
    cdef double renewed = -expm1(-h), odds = exp(-h) / renewed
    cdef Py_ssize_t w, k
    cdef int64_t work = 0
    with nogil:
        for w in range(weights.shape[0]):
            give_way(&work, weights.shape[1])
            for k in range(weights.shape[1]):
                weights[w, k] = TINY + renewed * gamma(rng, beta + counts[w, k] + poisson(rng, odds * weights[w, k]))


def langevin_step(double[:, ::1] weights, const double[:, ::1] counts, const double[::1] loads, double beta,
                  double h, generator):
    """SGRLD with the inverse metric diag(weights), reflected at zero. loads: a topic's count over its total weight."""
    cdef bitgen_t* rng = stream_of(generator)
    cdef double weight
    cdef Py_ssize_t w, k
    cdef int64_t work = 0
    with nogil:
        for w in range(weights.shape[0]):
            give_way(&work, weights.shape[1])
            for k in range(weights.shape[1]):
                weight = weights[w, k]
                weight += h * (beta + counts[w, k] - weight * (1 + loads[k])) + sqrt(2 * h * weight) * normal(rng)
                weights[w, k] = TINY + fabs(weight)


def momentum_step(double[:, ::1] weights, double[:, ::1] momenta, const double[:, ::1] counts,
                  const double[::1] loads, double beta, double h, double friction, generator):
    """SGRHMC with the same metric. The root of a weight moves at half its momentum, and bounces at zero."""
    cdef bitgen_t* rng = stream_of(generator)
    cdef double kept = exp(-friction * h), spread = sqrt(1 - kept * kept), root, force, r
    cdef Py_ssize_t w, k
    cdef int64_t work = 0
    with nogil:
        for w in range(weights.shape[0]):
            give_way(&work, weights.shape[1])
            for k in range(weights.shape[1]):
                force = beta - 0.5 + counts[w, k] - weights[w, k] * (1 + loads[k])
                root = sqrt(weights[w, k])
                # The force is over the root, so it is held back where one step would cross all of that.
                r = momenta[w, k] + h * force / sqrt(weights[w, k] + h * h * fabs(force))
                root += 0.25 * h * r
                r = kept * r + spread * normal(rng)
                root += 0.25 * h * r
                weights[w, k], momenta[w, k] = TINY + root * root, -r if root < 0 else r
