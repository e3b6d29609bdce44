from fastmc._core.memory cimport Arena
from fastmc._core.models.glm cimport Tiles
from fastmc._core.models.rows cimport Rows


# Copies all the rows into tiles that live in `owner`'s memory. It gives way to Ctrl-C.
cdef Tiles pack_rows(Arena owner, Rows rows) except *
