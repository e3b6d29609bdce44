"""Fuzz the tracer: `python -m tests.fuzz.tracer -max_total_time=600`, with any of libFuzzer's options.

Any function that NumPy can run must raise a TraceError, or have NumPy's values and their slopes.
"""

import numpy as np
from scipy import special

from tests.fuzz.engine import Choices, fuzz

DIM, MAX_SIZE = 12, 3000
DATA = [
    0,
    1,
    -1,
    2,
    0.5,
    True,
    np.arange(3),
    np.ones((2, 1), np.float32),
    np.eye(3),
    np.zeros(0),
    np.cos(np.arange(12)),
]
AXES = [None, 0, -1, 1, (0, 1), ()]
SHAPES = [-1, (3, -1), (-1, 2), (1, -1), (2, 3, -1), (3, 3), ()]
KEYS = [
    *(0, -1, None, ..., (), True, [], [0, 0, -1], [[0], [1]], [True, False, True], np.arange(300) % 2),
    *np.s_[1:, ::-1, :0, ::2, :3, :9, -5:99],
    *(np.s_[:, 0], np.s_[..., None], np.s_[[0, 1], [1, 0]], np.s_[None, [0, 1], ...], np.s_[[0, 1], :, 0]),
]
UNARY = [
    *(np.negative, np.exp, np.log, np.sqrt, np.square, np.reciprocal, np.abs, np.floor, np.sign, np.tanh, np.arctan),
    *(np.log1p, np.expm1, np.sin, special.expit, special.log_expit, special.gammaln, special.erfc, special.log_ndtr),
    *(np.transpose, np.ravel, np.squeeze, np.diag, np.tril, np.trace, np.diff, np.flip, np.trapezoid, np.ones_like),
    *(np.linalg.norm, np.linalg.det, np.linalg.inv, np.isfinite, np.logical_not, sum, len, lambda a: np.pad(a, 1)),
    *(lambda a: np.linalg.cholesky(a @ a.T + np.eye(len(a))), lambda a: np.interp(a, [-1, 0.1, 2], [3, 1, 2])),
]
BINARY = [
    *(np.add, np.subtract, np.multiply, np.divide, np.power, np.maximum, np.minimum, np.logaddexp, np.hypot, np.less),
    *(special.xlogy, np.matmul, np.dot, np.outer, np.convolve, np.polyval, np.append, np.linalg.solve, np.logical_or),
    *(lambda a, b: np.stack([a, b], -1), lambda a, b: np.vstack([a, b]), lambda a, b: np.einsum("...i,i", a, b)),
    *(lambda a, b: np.where(a > 0.1, a, b), lambda a, b: a if np.sum(b) > 0.1 else -a, lambda a, b: np.clip(a, b, 0.7)),
]
ALONG = [np.sum, np.mean, np.var, np.std, np.prod, np.max, np.min, np.cumsum, np.cumprod, np.any, np.logaddexp.reduce]


def assigned(a, key, b, adds):
    a = a * 1.0
    if adds:
        a[key] += b
    else:
        a[key] = b
    return a


def run(data, x):
    choose, values = Choices(data[:60]), [x, x[0], x[3:].reshape(3, 3)]
    steps = [
        lambda a, b: choose(UNARY)(a),
        lambda a, b: choose(BINARY)(a, b),
        lambda a, b: choose(BINARY)(b, a),
        lambda a, b: choose(ALONG)(a, axis=choose(AXES)),
        lambda a, b: a[choose(KEYS)],
        lambda a, b: np.reshape(a, choose(SHAPES)),
        lambda a, b: assigned(a, choose(KEYS), b, choose([False, True])),
    ]
    while choose.data:
        value = choose(steps)(choose(values[::-1]), choose(values[::-1] + DATA))
        if np.size(value) > MAX_SIZE:
            raise OverflowError
        if isinstance(x, np.ndarray) and not (np.abs(value * 1.0) < 1e4).all():
            raise OverflowError  # differences would say nothing
        if np.result_type(value) == np.float16:
            raise OverflowError  # NumPy's functions of booleans
        values.append(value)
    return values[-1] + x[1]


def check(data):
    from fastmc.graph import TraceError
    from fastmc.graph.compiled import Function, compile_density
    from tests.support.graphs import traced

    x, direction = np.random.default_rng(0).uniform(-1, 1, (2, DIM))
    try:
        behind, here, ahead = (run(data, x + h * direction) for h in (-1e-6, 0, 1e-6))
        if np.abs(ahead + behind - 2 * here).max(initial=0) > 1e-8:
            return  # a kink, or rounding that a later step has magnified
    except Exception:
        return
    try:
        output = traced(lambda x: run(data, x), DIM)
    except TraceError:
        return
    assert output.shape == np.shape(here)
    if not output.size:
        return
    np.testing.assert_allclose(Function([output.node], DIM)(x), np.ravel(here), rtol=1e-5, atol=1e-5)
    slope = compile_density(np.sum(output).node, DIM).evaluate(x)[1] @ direction
    if np.isfinite(slope):  # as for any automatic derivative, sqrt(a - a) has none
        np.testing.assert_allclose(slope, np.sum(ahead - behind) / 2e-6, rtol=1e-3, atol=1e-3 * np.size(here) + 1e-9)


if __name__ == "__main__":
    fuzz(check, "fastmc.graph")
