"""NumPyro models: lowered onto the interpreter, or else called through JAX."""
