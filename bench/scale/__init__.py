"""Time and memory at each benchmark's size, and at ten times that.

Each module here has CASES, from a label to `make(factor)`, which builds the input and returns the job.
"""

import importlib
import multiprocessing
import pkgutil
import resource
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor

from bench.harness import seconds

MEGABYTE = 1e6 if sys.platform == "darwin" else 1e6 / 1024  # in the units of ru_maxrss
LONG_RUN = 2.0  # seconds; a shorter job is run again, so that its imports are not counted


def cases_of(subject):
    return importlib.import_module(f"{__name__}.{subject}").CASES


def measure(subject, label, factor):
    """Seconds, and the peak megabytes of the whole process, input included."""
    warnings.simplefilter("ignore")
    make = cases_of(subject)[label]
    elapsed = seconds(make(factor))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / MEGABYTE
    return elapsed if elapsed > LONG_RUN else seconds(make(factor)), peak


def main():
    # A spawned process would inherit this one's peak memory.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"), max_tasks_per_child=1) as fresh:
        for subject in pkgutil.iter_modules(__path__):
            for label in cases_of(subject.name):
                (short, small), (long, large) = (
                    fresh.submit(measure, subject.name, label, k).result() for k in (1, 10)
                )
                print(
                    f"  {label}\n    {short:.3g} s to {long:.3g} s ({long / short:.1f}x); {small:.0f} to {large:.0f} MB"
                )
