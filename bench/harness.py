"""Interleaved timing, and ratios against targets."""

import importlib
import importlib.metadata
import importlib.util
import json
import os
import statistics
import time
from contextlib import contextmanager
from pathlib import Path

RESULTS = Path(__file__).parent / "results"
RECORDS = []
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


def run_subject(subject, save=False):
    with cores(1):
        module = importlib.import_module(f"bench.{subject}")
        print(f"\n== {subject}: {module.__doc__.splitlines()[0]} [{vector_level()}]")
        module.main()
    if save:
        RESULTS.mkdir(exist_ok=True)
        lines = ",\n".join(json.dumps(each) for each in RECORDS)
        (RESULTS / f"{subject}.json").write_text(f"[\n{lines}\n]\n")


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


def _keep(measure, value, against, target, at_most=False, ours=None):
    """Add to the subject's results. Returns the verdict to print."""
    is_met = None if target is None else bool(value <= target if at_most else value >= target)
    fields = {"measure": measure, "ours": ours, "against": against, "value": float(f"{value:.4g}")}
    fields |= {"at_most" if at_most else "at_least": target, "met": is_met}
    RECORDS.append({name: field for name, field in fields.items() if field is not None})
    if target is None:
        return ""
    return f"   target {'at most ' * at_most}{target:.3g}: {'met' if is_met else 'MISSED'}"


def record(measure, value, against=None, target=None, at_most=False):
    """Print and keep one figure. With `against`, it is fastmc's speed over that peer's, and may go on the chart."""
    verdict = _keep(measure, value, against, target, at_most)
    print(f"  {measure}: {value:.4g}{f'x {against}' if against else ''}{verdict}")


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
            own = f"{show(statistics.median(costs[ours])):.4g} {unit}"
            verdict = _keep(title, ratios[name], name, (targets or {}).get(name) or None, ours=own)
            line += f"   {ours} is {ratios[name]:.2f}x{verdict}"
        print(line)
    return ratios
