"""The interpreter's operations and sizes, for Python; instructions.pxd states them."""
