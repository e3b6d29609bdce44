"""Every function that can be traced gives NumPy's value, and the gradient of finite differences."""

import numpy as np
import pytest
from scipy import signal, sparse, special

from fastmc import graph
from tests.support.graphs import assert_traces, traced_values

pytestmark = pytest.mark.vector
_rng = np.random.default_rng(0)
A, WIDE, TALL = _rng.normal(size=(6, 6)), _rng.normal(size=(3, 60)), _rng.normal(size=(700, 15))
SPARSE = sparse.random_array((300, 60), density=0.05, random_state=0)
INDEX, SORTED, RAMPS = _rng.integers(0, 60, 700), np.sort(_rng.integers(0, 20, 700)), np.arange(700) % 50

DOSES = np.repeat([0, 0.1, 1, 10], 5)
UNARY = """negative positive square reciprocal sign ceil floor exp exp2 expm1 log log2 log10 log1p sqrt cbrt abs sin cos
tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh degrees radians isfinite isinf isnan"""
SPECIAL = "expit logit log_expit gammaln erf erfc ndtr log_ndtr"
BINARY = "add subtract multiply divide power maximum minimum hypot arctan2 logaddexp less greater_equal remainder"


@pytest.mark.parametrize("size", [1, 3, 13, 300])
@pytest.mark.parametrize("name", [*UNARY.split(), *SPECIAL.split(), *BINARY.split(), "xlogy", "xlog1py", "betaln"])
def test_elementwise(name, size):
    function = getattr(np, name, None) or getattr(special, name)
    if function.nin == 1:
        assert_traces(function, size, 0.05, 0.95)
    else:
        assert_traces(
            lambda x: function(x[:size], x[size:]) + function(0.3, x[size:]) + function(x[0], x[size:]),
            2 * size,
            0.1,
            2,
        )


EDGES = np.array(
    [0, 5e-324, 1e-305, 1e-17, 1e-5, 0.29, 0.31, 1, 2, 11.9, 12.1, 37, 708.5, 720, 1e5, 1e7, 1e305, np.inf]
)


@pytest.mark.parametrize("name", [*UNARY.split(), *SPECIAL.split()])
def test_values_over_the_whole_line(name):
    function, x = getattr(np, name, None) or getattr(special, name), np.r_[EDGES, -EDGES[1:], np.nan]
    if name in ("gammaln", "reciprocal"):  # SciPy overflows at these
        x = x[(np.abs(x) > 1e-310) & (np.abs(x) < 1e300)]
    with np.errstate(all="ignore"):
        expected = 1.0 * function(x)
    slack = 3e-14 if name in ("gammaln", "logit") else 1e-300
    for found in (traced_values(function, x), traced_values(lambda x: [function(each) for each in x], x)):
        np.testing.assert_allclose(found, expected, rtol=1e-12, atol=slack)


def covariance(x):
    factor = x[:36].reshape(6, 6)
    return factor @ factor.T + np.eye(6)


def writes(x):
    y = np.zeros(8, like=x)
    view = y[2:6]
    view[:] = x[:4]
    y[::2] += x[4:8]
    view *= 2
    np.add.at(y, [0, 0, 7], x[8:11])
    x[0] = 5
    return y * x[:8]


def looped(x):
    level, levels = x[0], []
    for t in range(40):
        level = 0.5 * level + np.sin(x[1] * t) * x[2 + t % 7]
        levels.append(level**2 + x[t])
    return np.stack(levels) * sum(np.log1p(each**2) for each in levels)


EXPRESSIONS = {
    "gathers": lambda x: x[INDEX] * x[SORTED] * np.exp(x)[RAMPS] + np.tanh(x)[::-1][INDEX],
    "scatters": lambda x: [np.bincount(i, np.sin(x[INDEX]), minlength=60) for i in (SORTED, RAMPS, INDEX)],
    "matvec": lambda x: np.concatenate([TALL @ x[:15], x @ WIDE.T, TALL[:, :1] @ x[:1], WIDE[:1] @ x]),
    "sparse": lambda x: np.concatenate([SPARSE @ x, SPARSE.tocsc().dot(x), x @ sparse.csr_matrix(SPARSE.T)]),
    "matmul": lambda x: x.reshape(6, 10) @ x.reshape(10, 6) + A @ x[:36].reshape(6, 6) @ A,
    "tall matmul": lambda x: (TALL @ x[:45].reshape(15, 3)) @ x[45:51].reshape(3, 2),
    "batched": lambda x: x.reshape(5, 3, 4) @ x[:8].reshape(4, 2) + (x.reshape(5, 3, 4) @ x[:4])[..., None],
    "einsum": lambda x: np.einsum("ij,kj->ki", x.reshape(6, 10), x[:20].reshape(2, 10)) + np.einsum("i,i", x, x),
    "cholesky": lambda x: np.linalg.cholesky(covariance(x)),
    "solve": lambda x: np.linalg.solve(x[:36].reshape(6, 6) + 3 * A, x[36:].reshape(6, 4)),
    "triangles": lambda x: [np.linalg.solve(t(covariance(x)), x[-6:]) for t in (np.tril, np.triu, lambda _: A)],
    "inverse": lambda x: np.linalg.inv(covariance(x)) * np.linalg.det(x[:9].reshape(3, 3)),
    "slogdet": lambda x: [*np.linalg.slogdet(x[:36].reshape(6, 6)), *np.linalg.slogdet(np.tril(x[:4].reshape(2, 2)))],
    "reductions": lambda x: [f(x) for f in (np.sum, np.mean, np.var, np.std, np.max, np.min, np.prod, np.linalg.norm)],
    "axes": lambda x: np.hstack(
        [
            f(np.outer(x[:n], x[-m:]), axis=axis).ravel()
            for f in (np.sum, np.max, np.logaddexp.reduce, np.cumsum, np.mean)
            for n, m in [(2, 2), (40, 3), (3, 40), (11, 13)]
            for axis in (0, 1)
        ]
    ),
    "all axes": lambda x: [np.sum(np.outer(x, x[:3]) ** 2), x.reshape(3, 4, 5).sum((0, 2), keepdims=True).max()],
    "running": lambda x: np.cumprod(1 + x / 9) + np.cumsum(x) + np.pad(np.diff(x, 2), 1),
    "shapes": lambda x: np.vstack([np.roll(x, 3), np.tile(x[:6], 10), np.repeat(x[:20], 3), np.append(x[1:], 2)]).T,
    "conditions": lambda x: np.where((x > 0) & ~(x > 0.5) | (x < -0.7), np.log(x**2), np.clip(x, -0.3, 0.6)),
    "untaken NaN": lambda x: (
        np.where(x > 0, np.sqrt(x), 0.0).sum() + np.log(x)[x.size :].sum() + np.sqrt(np.append(x * x, x - 5))[:60]
    ),
    "added truths": lambda x: ((x > 0) + (x > 0.5)) * x + np.any(x > 2) + np.all(x < 2) + (x > 0).sum(),
    "ties": lambda x: np.floor(np.exp(x) / np.exp(x).max()) * x,
    "writes": writes,
    "loop": looped,
    "object arrays": lambda x: np.exp(np.array([x[0], 2 * x[1]])) @ np.array([[x[2], 1.0], [0.0, x[3]]]),
    "zero doses": lambda x: [
        np.sum(1 / (1 + each))
        for a, b in [np.exp(x[:2] / 9 - 0.3)]
        for each in (
            (DOSES * a) ** b,
            (a / DOSES) ** b,
            special.expit(a * (np.log(DOSES) - b)),
            np.sqrt(DOSES / a),
            np.exp(b * np.log(a * DOSES)),
        )
    ],
    "zero distances": lambda x: np.linalg.norm(x.reshape(30, 1, 2) - x.reshape(30, 2), axis=-1),
    "calculus": lambda x: np.hstack(
        [
            np.trapezoid(x, np.cumsum(np.exp(x))),
            np.interp(TALL[:20, 0], np.linspace(-1, 1, 60), x),
            np.interp(2 * x, np.linspace(-1, 1, 6), A[0]),
            *(np.convolve(x, x[:4], mode) for mode in ("full", "same", "valid")),
            np.diff(x, prepend=1),
            special.gamma(3 * x[:9]),
        ]
    ),
    "polyval": lambda x: np.polyval(x[:4], TALL[:, 0]),
    "recurrence": lambda x: graph.recurrence(x[0], x.reshape(2, 30), x[:2]) + graph.recurrence(x[:30], 1.0),
    "hmm": lambda x: [
        graph.hmm_log_likelihood(np.exp(x[:k]), np.exp(x[: k * k]).reshape(k, k), -np.square(TALL[:, :1] - 9 * x[-k:]))
        for k in (1, 2, 3)
    ],
    "squares": lambda x: [
        np.sum((TALL[:, 0] - x[0] - TALL[:, 1:] @ x[1:15] - x[20:][SORTED] * w) ** 2) for w in (1, RAMPS % 2, RAMPS)
    ],
    "logs of sums": lambda x: [
        np.log1p(s * x[INDEX] ** 2).sum() + np.logaddexp(x[INDEX], x[0]).sum() for s in (1, 1e40)
    ],
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_expressions(name):
    assert_traces(EXPRESSIONS[name], 60)


def test_the_plain_recurrence_is_a_linear_filter():
    expected = signal.lfilter([1], [1, -0.9], TALL.T, zi=np.full((15, 1), 1.8))[0]
    np.testing.assert_allclose(graph.recurrence(0.9, TALL.T, 2.0), expected, atol=1e-12)


def test_the_plain_hmm_sums_over_every_path():
    initial, moves, logs = np.array([0.3, 0.7]), np.array([[0.9, 0.1], [0.4, 0.6]]), TALL[:5, :2]
    paths = np.array(list(np.ndindex((2,) * 5)))
    chances = initial[paths[:, 0]] * moves[paths[:, :-1], paths[:, 1:]].prod(axis=1)
    expected = special.logsumexp(logs[np.arange(5), paths].sum(axis=1), b=chances)
    assert graph.hmm_log_likelihood(initial, moves, logs) == pytest.approx(expected)
