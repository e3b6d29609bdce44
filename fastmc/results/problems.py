"""Sentences that say why a result should not be trusted."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from fastmc._common.warn import warn_caller
from fastmc.diagnostics.chains import MIN_DRAWS
from fastmc.results.summary import Summary

MAX_R_HAT = 1.01
MIN_ESS = 400
_ROUNDING = 1e-15
_is_quiet = ContextVar("is_quiet", default=False)  # a filter of warnings would apply to all threads


class ConvergenceWarning(UserWarning):
    """A result has a problem; the same sentence is in its ``problems``."""


def warn_of(problems: Iterable[str]) -> None:
    """Issue each problem as a warning that points at the user's own line."""
    for problem in () if _is_quiet.get() else problems:
        warn_caller(problem, ConvergenceWarning)


@contextmanager
def without_warnings() -> Iterator[None]:
    """For a method that runs as one step of another, whose result its problems do not spoil."""
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)


def problem_notes(problems: Iterable[str]) -> list[str]:
    """The lines beneath a summary."""
    return [f"Problem: {problem}" for problem in problems] or ["No problems detected."]


def name_some(names: Sequence[str], flagged: np.ndarray, most: int = 3) -> str:
    """The first few flagged names, and a count of the rest."""
    chosen = [repr(names[index]) for index in np.flatnonzero(flagged).tolist()]
    return ", ".join(chosen[:most]) + (f" and {len(chosen) - most} more" if len(chosen) > most else "")


def smallest_ess(summary: Summary) -> np.ndarray:
    return np.fmin(summary["ess_bulk"], summary["ess_tail"])


def mixing_problems(summary: Summary, draws: np.ndarray, derived: np.ndarray | None = None) -> list[str]:
    """What R-hat and ESS have to say about draws shaped (chain, draw, parameter).

    `derived` marks functions of the parameters, which may be constant, or so up to rounding, in a healthy chain.
    """
    if draws.shape[1] < MIN_DRAWS:
        return [f"Convergence cannot be checked with fewer than {MIN_DRAWS} draws a chain. Take more draws."]
    problems = []
    names, r_hat, ess = summary.names, summary["r_hat"], smallest_ess(summary)
    stuck = np.isnan(r_hat)
    if derived is not None and (draws != draws[:, :1]).any(axis=(1, 2)).all():
        fixed = derived & (stuck | (summary["sd"] <= _ROUNDING * np.abs(summary["mean"])))
        stuck, r_hat, ess = stuck & ~fixed, np.where(fixed, np.nan, r_hat), np.where(fixed, np.nan, ess)
    if draws.dtype.kind == "f" and stuck.any():
        problems.append(
            f"A chain is stuck: it never moved in {name_some(names, stuck)}. "
            "Check the log density near the start, or try another init."
        )
    # The largest of many R-hats passes a fixed limit by chance, so beyond 100 parameters it rises slowly.
    limit = round(1 + (MAX_R_HAT - 1) * max(1, np.log10(len(names)) / 2), 3)
    if (high := r_hat > limit).any():
        problems.append(
            f"R-hat is above {limit:g} for {name_some(names, high)} (worst {r_hat[high].max():.3f}), so the "
            "chains disagree. Run longer; if it persists, suspect several modes or an improper posterior."
        )
    if (low := ess < MIN_ESS).any():
        problems.append(
            f"The effective sample size is below {MIN_ESS} for {name_some(names, low)} (least "
            f"{ess[low].min():.0f}), so estimates are unreliable. Use min_ess= or extend() to draw more."
        )
    return problems
