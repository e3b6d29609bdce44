import numpy as np

from fastmc._core.subsets.state import SetState

def draw_sets(sizes: np.ndarray, masks: np.ndarray, generator: np.random.Generator) -> None: ...
def sweep(
    state: SetState,
    masks: np.ndarray,
    values: np.ndarray,
    sizes: np.ndarray,
    log_start: np.ndarray,
    beta: float,
    swaps: bool,
    generator: np.random.Generator,
) -> None: ...
