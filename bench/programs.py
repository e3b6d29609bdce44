"""Traced gradients against Stan (through stanli), JAX and NumPy; set-up, threads and memory."""

import ctypes
import statistics
import tracemalloc

import numba
import numpy as np

import fastmc as mc
from bench.baseline import gradients as by_hand
from bench.harness import cores, have, record, report, seconds, time_calls
from bench.posteriors import CASES, FURTHER, NINE
from bench.problems import PRIOR_SD, logistic_data
from fastmc import dist
from fastmc._core.importance.evaluation import slopes_at

SECONDS_A_ROUND = 0.01


def our_gradients(density, points):
    return lambda: slopes_at(density, points)[1]


def stan_gradients(case, points, fast_math):
    """Its C function from a compiled loop, since its Python wrapper costs microseconds."""
    import stanli

    model = stanli.Model(stan_code=case.stan_code(), data=case.data, fast_math=fast_math)
    address = ctypes.cast(stanli._lib.stanli_grad, ctypes.c_void_p).value
    gradient = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_size_t] * 4)(address)
    handle, out = ctypes.cast(model._m, ctypes.c_void_p).value, np.empty(points.shape[1] + 1)
    return lambda model=model: _each_point(gradient, handle, points, out)


@numba.njit
def _each_point(gradient, handle, points, out):
    for point in points:
        assert gradient(handle, point.ctypes.data, out.ctypes.data, out[1:].ctypes.data) == 0


def gradient_ratios(name, with_stan, with_jax):
    case = CASES[name]
    builds = [seconds(lambda: mc.Program(case.function, **case.data)) for _ in range(5)]
    program = mc.Program(case.function, **case.data)
    points = np.random.default_rng(0).uniform(-0.5, 0.5, (16, program.dim))
    cost = seconds(our_gradients(program.density, points), 3)
    points = np.tile(points, (int(np.clip(SECONDS_A_ROUND / cost, 1, 200)), 1))
    functions = {"fastmc": our_gradients(program.density, points)}
    expected = functions["fastmc"]().copy()
    if with_stan:
        functions |= {f"stanli{' fast' * fast}": stan_gradients(case, points, fast) for fast in (False, True)}
    if with_jax and name in NINE:
        from bench.peers.jax_models import gradients

        functions["JAX"] = gradients(name, case.data, points)
        np.testing.assert_allclose(functions["JAX"](), expected, rtol=1e-6, atol=1e-6)
    if hasattr(by_hand, name):
        logp = getattr(by_hand, name)(**case.data)
        functions["NumPy"] = lambda: [logp(point)[1] for point in points]
        np.testing.assert_allclose(functions["NumPy"](), expected, rtol=1e-8, atol=1e-8)
    record(f"{name}: milliseconds to trace", 1e3 * statistics.median(builds), target=100, at_most=True)
    ratios = report(
        f"{name}: {program.dim} parameters", time_calls(functions, 7), "us", lambda cost: 1e6 * cost / len(points)
    )
    return ratios | ({"stanli": min(ratios["stanli"], ratios["stanli fast"])} if with_stan else {})


def logistic(m, X, y):
    m.observe("y", dist.Bernoulli(logits=X @ m.param("beta", dist.Normal(0, PRIOR_SD), shape=X.shape[1])), y)


def against_the_glm(n_rows):
    X, y = logistic_data(n_rows, 20)
    points = np.full((max(200_000 // n_rows, 2), 20), 0.1)
    models = {
        "fastmc": mc.Program(logistic, X, y),
        "GLM": mc.GLM(X, y, "logistic", intercept=False, prior_scale=PRIOR_SD),
    }
    # One point at a time, since a GLM would share a pass among several.
    functions = {name: lambda d=model.density: [d.evaluate(x) for x in points] for name, model in models.items()}
    costs = time_calls(functions, 15)
    report(f"Logistic, {n_rows:,} by 20", costs, "us", lambda cost: 1e6 * cost / len(points), {"GLM": 1 / 1.5})


def two_threads():
    program = mc.Program(CASES["item_response"].function, **CASES["item_response"].data)
    with cores(2):
        runs = {
            name: lambda n=n: mc.sample(program, threads=n, rng=0) for name, n in [("fastmc", 2), ("one thread", 1)]
        }
        np.testing.assert_array_equal(*(run().draws for run in runs.values()))
        report("Four chains on two threads", time_calls(runs, 5), "s", targets={"one thread": 1.8})


def set_up_at_scale():
    for n_rows in (10**6, 10**7):
        X, y = logistic_data(n_rows, 10)
        cost = seconds(lambda X=X, y=y: mc.Program(logistic, X, y))
        tracemalloc.start()
        program = mc.Program(logistic, X, y)
        kept, peak = np.divide(tracemalloc.get_traced_memory(), X.nbytes + y.nbytes)
        tracemalloc.stop()
        print(f"  {program.dim} columns, {n_rows:,} rows: {cost:.2f} s; keeps {kept:.2f} of the data, peak {peak:.2f}")


def main():
    peers = have("stanli"), have("jax")
    ratios = [gradient_ratios(name, *peers) for name in NINE]
    for peer, target in {"stanli": 4, "JAX": 3, "NumPy": 30}.items():
        if own := [each[peer] for each in ratios if peer in each]:
            record(f"Traced gradients against {peer}, geometric mean", statistics.geometric_mean(own), peer, target)
            record(f"Traced gradients against {peer}, the worst", min(own), peer, 1 if peer == "stanli" else None)
    for name in FURTHER:
        gradient_ratios(name, *peers)
    against_the_glm(2000)
    against_the_glm(100_000)
    two_threads()
    set_up_at_scale()
