"""Graphs on which a careless rewrite would go wrong, against PyTensor's own Python evaluation of them."""

import numpy as np
import pytest

pytestmark = pytest.mark.slow
PLACES = np.array([0, -1, 2, 2, -4, 1])

GRAPHS = {
    "reads": lambda pt, a, b: [pt.sin(a[PLACES] * b + a[::-1][PLACES] * a[-2]), pt.cos(b * a[[1]]).sum()],
    "adds to an array that is used again": lambda pt, a, b: [a[PLACES].inc(pt.sin(b)), a],
    "sets": lambda pt, a, b: [a[[3, 0]].set(pt.sin(b[:2]))],
    "adds one value everywhere": lambda pt, a, b: [a[PLACES].inc(pt.sin(b[:1]))],
    "adds to itself": lambda pt, a, b: [pt.sin(b)[PLACES].inc(pt.sin(b))],
    "rounds a quotient": lambda pt, a, b: [pt.floor(b * k / (b * k).max()) for k in range(1, 30)],
    "divides": lambda pt, a, b: [pt.sin(b) / pt.sin(b).sum(), b / pt.floor(a[0]), a[1] / pt.floor(b)],
}


@pytest.mark.parametrize("name", GRAPHS)
def test_rewriting_keeps_a_graphs_values(name):
    pytest.importorskip("pymc")
    import pytensor.tensor as pt

    from fastmc.interop.compiled import VectorFunction

    vector, point = pt.tensor(shape=(10,), dtype="float64"), np.linspace(0.1, 2, 10)
    output = pt.concatenate([graph.ravel() for graph in GRAPHS[name](pt, vector[:4], vector[4:])])
    with np.errstate(divide="ignore"):
        expected = output.eval({vector: point}, mode="FAST_COMPILE")
    function = VectorFunction.compile(vector, output, len(expected), check_bounds=True)
    np.testing.assert_allclose(function(point), expected, rtol=1e-13)


def test_an_index_past_the_end_is_an_error():
    pytest.importorskip("pymc")
    import pytensor.tensor as pt

    from fastmc.interop.compiled import VectorFunction

    vector = pt.tensor(shape=(4,), dtype="float64")
    for graph in pt.sin(vector * vector[pt.constant(5)]), pt.sin(vector * vector[[0, 1, 2, 7]]):
        with pytest.raises(IndexError):
            VectorFunction.compile(vector, graph, 4, check_bounds=True)(np.ones(4))
