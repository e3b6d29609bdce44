import numpy as np

def deal(
    words: np.ndarray, starts: np.ndarray, stops: np.ndarray, places: np.ndarray, turns: np.ndarray, out: np.ndarray
) -> None: ...
def gather(
    deck: np.ndarray, starts: np.ndarray, stops: np.ndarray, places: np.ndarray, turns: np.ndarray, dealt: np.ndarray
) -> None: ...
