from numpy.typing import DTypeLike

from fastmc._core.memory import Arena

class Kernel(Arena):
    width: int
    draw_type: DTypeLike
    stat_types: dict[str, DTypeLike]
    def export_state(self) -> list[bytes]: ...
    def restore_state(self, state: list[bytes]) -> None: ...
