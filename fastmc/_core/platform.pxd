cdef extern from "fastmc/_core/platform.h" nogil:
    double seconds "fastmc_seconds"()  # a monotonic clock, for ending blocks and nothing else

# The function table that `<template>.pxi` publishes as TABLE, from the build chosen at import.
cdef void* vector_table(str template) except NULL
