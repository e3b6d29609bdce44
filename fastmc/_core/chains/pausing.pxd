cdef enum:
    # A third result of Kernel.step: it cannot go on until its plan's `serve` has been called. Until then, step
    # must return this again and change nothing, so that draws do not depend on when the driver serves it.
    PAUSED = 2
