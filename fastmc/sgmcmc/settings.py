"""Step sizes and their schedules."""

from dataclasses import dataclass
from typing import NamedTuple

from fastmc._common.checks import check_positive


@dataclass(frozen=True)
class Decay:
    """A decreasing schedule: step t, counting warm-up, has length ``step_size * (1 + t / delay) ** -exponent``.

    The bias then vanishes as the run grows, though slowly, and the result weights each draw by its step.

    Parameters
    ----------
    exponent : float
        Above 0 and at most 1. The mean squared error falls fastest at 1/3 for Euler steps (Teh, Thiery and
        Vollmer 2016), and at 1/5 for splitting schemes (Chen, Ding and Carin 2015).
    delay : float
        About this many steps pass before the decrease shows.
    """

    exponent: float = 1 / 3
    delay: float = 1000.0

    def __post_init__(self) -> None:
        check_positive("delay", self.delay)
        if check_positive("exponent", self.exponent) > 1:
            raise ValueError(f"exponent can be at most 1, or the chain would come to a halt; it is {self.exponent}.")


class Pace(NamedTuple):
    """What a kernel needs to know of its steps."""

    step_size: float
    exponent: float
    delay: float
    steps_per_draw: int
