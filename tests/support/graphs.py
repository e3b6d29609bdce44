"""Checks of a traced function against NumPy, the graph as it was written, and finite differences."""

import numpy as np

from fastmc.graph.array import Traced
from fastmc.graph.compiled import Function, compile_density
from fastmc.graph.tracing import trace


def traced(function, dim):
    return trace(lambda g: {"": function(Traced(g, g.input(0, dim), (dim,)))}, lambda: None)[""]


def traced_values(function, x):
    return Function([traced(function, len(x)).node], len(x), as_written=True)(x)


def assert_traces(function, dim, low=-1, high=1, seed=0):
    rng, output = np.random.default_rng(seed), traced(function, dim)
    x = rng.uniform(low, high, dim)

    def plain(x):
        with np.errstate(all="ignore"):
            return np.array(function(x.copy()), float)

    expected = plain(x)
    assert output.shape == expected.shape
    for as_written in (True, False):
        found = Function([output.node], dim, as_written=as_written)(x)
        np.testing.assert_allclose(found, expected.ravel(), rtol=1e-9, atol=1e-11)
    weights = rng.normal(size=expected.shape)
    for weight in (weights, 1.0):
        value, gradient = compile_density(np.sum(weight * output).node, dim).evaluate(x)
        size = 1 + np.abs(expected).sum()
        np.testing.assert_allclose(value, np.sum(weight * expected), atol=1e-11 * size)
        for direction in rng.normal(size=(2, dim)):
            slope = np.sum(weight * (plain(x + 1e-7 * direction) - plain(x - 1e-7 * direction))) / 2e-7
            np.testing.assert_allclose(gradient @ direction, slope, rtol=1e-5, atol=1e-7 * size)
