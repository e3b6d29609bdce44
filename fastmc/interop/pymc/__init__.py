"""PyMC models: lowered onto the interpreter, or else compiled with numba."""
