"""A symmetric step from a noisy estimate of one. Damping an entry slows it, but leaves the optimum where it is."""

import numpy as np

cdef double FAINT = 12  # an entry's square over its variance


def denoise(const double[:, ::1] change, double least_share):
    # An entry's noise is that of its column's gradient, and a group sd's is far noisier than its effects'.
    cdef double[::1] precisions = len(change) / (np.einsum("ij,ij->j", change, change) + 1e-30)
    clear, faint = np.diag(np.diagonal(change)), np.zeros((len(change), len(change)))
    cdef double[:, ::1] clear_part = clear, faint_part = faint
    cdef double merged, variance, noise = 0, total = 1e-30
    cdef Py_ssize_t i, j
    for i in range(change.shape[0]):
        for j in range(i):
            variance = 1 / (precisions[i] + precisions[j])
            merged = variance * (precisions[j] * change[i, j] + precisions[i] * change[j, i])
            if merged * merged > FAINT * variance:
                clear_part[i, j] = clear_part[j, i] = merged
            else:
                faint_part[i, j] = faint_part[j, i] = merged
                noise += (change[i, j] - change[j, i]) ** 2 * precisions[i] * precisions[j] * variance
                total += merged * merged * (precisions[i] + precisions[j])
    # The faint entries go as far as they are signal on the whole. The true matrix is symmetric, and noise is not.
    return clear + max(1 - noise / total, least_share) * faint
