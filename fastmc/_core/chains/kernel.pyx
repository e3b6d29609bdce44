"""The contract between samplers and the chain driver; kernel.pxd states it."""

import numpy as np


cdef class Kernel(Arena):
    def __cinit__(self):
        self.draw_type = np.float64
        self.stat_types = {}

    cdef int step(self, bitgen_t* rng) except -1 nogil:
        with gil:
            raise NotImplementedError(f"{type(self).__name__} does not define step.")

    cdef void record(self, void* draw, double* stats) noexcept nogil:
        pass

    def export_state(self):
        """Everything this chain has written, as bytes that an identically built kernel can take up."""
        return [piece.tobytes() for piece in self.pieces]

    def restore_state(self, state):
        if [len(saved) for saved in state] != [piece.size for piece in self.pieces]:
            raise ValueError("This state comes from a kernel with other settings.")
        for piece, saved in zip(self.pieces, state):
            piece[:] = np.frombuffer(saved, np.uint8)
