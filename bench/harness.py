"""Interleaved timing, and ratios against targets."""

import importlib
import importlib.metadata
import importlib.util
import os
import statistics
import time
from contextlib import contextmanager

CAN_PIN = hasattr(os, "sched_setaffinity")
ALL_CORES = sorted(os.sched_getaffinity(0)) if CAN_PIN else list(range(os.cpu_count()))


@contextmanager
def cores(count):
    """Hold this thread, and those it starts, to `count` cores. XLA ignores thread settings, but not this."""
    if not CAN_PIN:
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, ALL_CORES[-count:])
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def run_subject(subject):
    with cores(1):
        module = importlib.import_module(f"bench.{subject}")
        print(f"\n== {subject}: {module.__doc__.splitlines()[0]} [{vector_level()}]")
        module.main()


def vector_level():
    from fastmc._core.platform import VECTOR_LEVEL

    return VECTOR_LEVEL


def by_width(avx512, narrower):
    """The target for the vector instructions in use."""
    return avx512 if vector_level() == "avx512" else narrower


def have(package, distribution=None):
    """Whether a peer is installed; it says so either way."""
    if importlib.util.find_spec(package) is None:
        print(f"  skipped: {package} is not installed")
        return False
    print(f"  peer: {package} {importlib.metadata.version(distribution or package)}")
    return True


def seconds(function, calls=1):
    """Wall time of one call, averaged over `calls`."""
    start = time.perf_counter()
    for _ in range(calls):
        function()
    return (time.perf_counter() - start) / calls


def interleave(contenders, rounds):
    """Call each contender(round) in turn, `rounds` times, so that drift hits all alike. Returns name -> costs."""
    costs = {name: [] for name in contenders}
    for index in range(rounds):
        for name, contender in contenders.items():
            costs[name].append(contender(index))
    return costs


def time_calls(functions, rounds, calls=1):
    """`interleave` for functions of no arguments, after one untimed call of each."""
    for function in functions.values():
        function()
    return interleave({name: lambda _, f=f: seconds(f, calls) for name, f in functions.items()}, rounds)


def report(title, costs, unit, show=float, targets=None, ours="fastmc"):
    """Print each median cost through `show`, and the median of its ratio to ours in the same round.

    targets maps a name to the least ratio wanted. Returns the ratios.
    """
    print(f"  {title}")
    ratios = {}
    for name, values in costs.items():
        ratios[name] = statistics.median(a / b for a, b in zip(values, costs[ours], strict=True))
        line = f"    {name:<28}{show(statistics.median(values)):>12,.5g} {unit}"
        if name != ours:
            line += f"   {ours} is {ratios[name]:.2f}x"
        if target := (targets or {}).get(name):
            line += f"   target {target:.3g}x: {'met' if ratios[name] >= target else 'MISSED'}"
        print(line)
    return ratios
