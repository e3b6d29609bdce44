from fastmc._core.memory import Arena
from fastmc._core.models.rows import Rows

class RowReader(Arena):
    def __init__(self, rows: Rows) -> None: ...
