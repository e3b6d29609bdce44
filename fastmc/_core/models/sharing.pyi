from fastmc._core.models.density import Density
from fastmc._core.models.packed import PackedGLM

LEAST_SHARED_BYTES: int

class Ticket(Density):
    def __init__(self, model: PackedGLM) -> None: ...

def ticket_for(density: Density) -> Ticket | None: ...
def answer_together(tickets: list[Ticket], threads: int) -> None: ...
