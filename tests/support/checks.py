"""Statistical assertions with a stated false-alarm rate, and ways to run the sampler in tests."""

import signal
import subprocess
import sys
import textwrap
import time
import traceback
import warnings
from contextlib import contextmanager

import numpy as np
from scipy import stats

import fastmc as mc

FALSE_ALARM = 1e-4


def z_limit(n_comparisons, false_alarm=FALSE_ALARM):
    """The |z| that any of this many comparisons exceeds by chance with probability `false_alarm`."""
    return stats.norm.isf(false_alarm / (2 * n_comparisons))


def assert_moments(posterior, mean, sd):
    """Means and sds equal exact ones within Monte Carlo error. False alarms: 1 seed in 10,000."""
    summary = posterior.summary()
    z = np.concatenate([(summary["mean"] - mean) / summary["mcse"], (summary["sd"] - sd) / summary["mcse_sd"]])
    assert np.abs(z).max() < z_limit(len(z)), z


def ignoring_problems():
    """For runs too short to converge. Elsewhere a ConvergenceWarning fails the test."""
    return warnings.catch_warnings(action="ignore", category=mc.ConvergenceWarning)


def sample_quietly(*args, **kwargs):
    with ignoring_problems():
        return mc.sample(*args, **kwargs)


@contextmanager
def interrupt_after(seconds):
    """Press Ctrl-C after this much work, and require the block to end within a second more.

    Both are CPU time, which a busy machine does not stretch. Idle OpenMP threads spin and use it up too, so the
    interrupt can come before the block's first line: whatever catches it belongs outside.
    """

    def press_soon(_=None):
        signal.setitimer(signal.ITIMER_PROF, 1e-4)

    def press(_, frame):
        # pandas sometimes swallows an interrupt, as Python does in any finaliser. Neither is what these tests are for.
        if not any(f.f_globals.get("__name__", "").startswith("pandas.") for f, _ in traceback.walk_stack(frame)):
            raise KeyboardInterrupt
        press_soon()

    previous, hook, start = signal.signal(signal.SIGPROF, press), sys.unraisablehook, time.process_time()
    sys.unraisablehook = lambda lost: (press_soon if lost.exc_type is KeyboardInterrupt else hook)(lost)
    try:
        signal.setitimer(signal.ITIMER_PROF, seconds)
        yield
    finally:
        signal.signal(signal.SIGPROF, signal.SIG_IGN)
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)
        sys.unraisablehook = hook
        assert time.process_time() - start < seconds + 1


def run_python(code, env=None, timeout=300):
    """Run a script in a new process, and return what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(code)]
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=timeout)
    assert result.returncode == 0, result.stderr
    return result.stdout


def psis_as_in_r(log_weights, r_eff):
    """ArviZ's smoothed weights and k. It rounds the tail's length down, so it gets an r_eff that gives R's length."""
    from arviz_stats.base import array_stats

    n = np.shape(log_weights)[-1]
    length = np.ceil(3 * np.sqrt(n / r_eff))
    logs, k = array_stats.psislw(-log_weights, r_eff=9 * n / (length + 0.5) ** 2)
    return np.exp(logs), k
