"""Random graphs: the rewritten one, the one as written, NumPy and finite differences all agree."""

import numpy as np
import pytest
from scipy import special

import fastmc as mc
from tests.support.graphs import assert_traces

pytestmark = pytest.mark.vector


def random_function(seed, n, *, by_row=False):
    """Of 24 inputs, giving n values that stay of modest size. It uses what the rewrites look for."""

    def function(x):
        rng = np.random.default_rng(seed)
        scalars, vectors = [x[0], x[1], x[2], 0.7, -1.0], [rng.normal(size=n)]

        def pick(pool):
            return (
                pool[-1 - min(rng.geometric(0.35) - 1, len(pool) - 1)]
                if rng.random() < 0.6
                else pool[rng.integers(len(pool))]
            )

        def index():
            return [rng.integers(0, 24, n), np.sort(rng.integers(3, 9, n)), np.arange(n) % 20][rng.integers(3)]

        def either():
            return pick(vectors if rng.random() < 0.6 else scalars)

        steps = [
            lambda: x[index()],
            lambda: np.exp(x * pick(scalars) / 9)[index()],
            lambda: rng.normal(0, 0.4, (n, 7)) @ x[5:12],
            lambda: rng.integers(0, 2, n) * either(),
            lambda: either() + either(),
            lambda: either() - either(),
            lambda: either() * np.tanh(either()),
            lambda: either() / (1 + either() ** 2),
            lambda: np.log(1 + either() ** 2),
            lambda: np.log(special.expit(either())) + np.log1p(-special.expit(np.sin(either()))),
            lambda: np.log1p(np.exp(np.cos(either()))),
            lambda: np.logaddexp(either(), either()),
            lambda: np.log(np.sqrt(2 * np.exp(np.sin(either())))),
            lambda: (1.5 + np.sin(either())) ** [3, -2, 0.5, -0.5, 1.5, np.cos(x[3])][rng.integers(6)],
            lambda: np.where((value := either()) > 0.123, np.sqrt(value - 0.1), either()),
            lambda: np.where(x[4] < 5, either(), -np.inf),
            lambda: np.maximum(either(), either() + 0.01),
            lambda: special.xlogy(rng.integers(0, 2, n), 1 + either() ** 2),
        ]
        across = [
            lambda: np.mean(pick(vectors)),
            lambda: np.log(np.mean((vectors[0] - pick(vectors) * pick(scalars)) ** 2) + 1),
            lambda: pick(vectors)[::-1],
            lambda: pick(vectors)[rng.integers(n)],
            lambda: np.cumsum(pick(vectors)) / n,
            lambda: sum(np.sin(each * x[3]) for each in pick(vectors)[:12]) / 12,
        ]
        steps += [] if by_row else across
        for _ in range(rng.integers(3, 25)):
            value = steps[rng.integers(len(steps))]()
            (vectors if np.ndim(value) else scalars).append(value)
        return vectors[-1] + pick(vectors) * x[0] + scalars[-1]

    return function


@pytest.mark.parametrize("n", [2, 7, 33, 600])
@pytest.mark.parametrize("seed", range(25))
def test_random_graphs(seed, n):
    assert_traces(random_function(seed * 1000 + n, n), 24, seed=seed)


@pytest.mark.parametrize("seed", range(20))
def test_batches_of_rows_add_up(seed):
    n, rng = [40, 3000][seed % 2], np.random.default_rng(seed)
    function, x = random_function(seed, n, by_row=True), rng.uniform(-1, 1, 24)
    model = mc.DataTarget(lambda x, _: function(x), (np.zeros(n),), 24, logprior=lambda x: -x @ x, grad="auto")
    rows, scales = rng.integers(n, size=n), rng.random(n)
    values, gradient, squares = model.rows.evaluate_batch(x, rows, scales)
    each, gradients = model.rows.evaluate_each(x, np.arange(n))
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose([values / scales, each[rows]], [function(x)[rows]] * 2, atol=1e-10)
    np.testing.assert_allclose(gradients.sum(axis=0) - 2 * x, model.log_density(x)[1], atol=1e-8)
    np.testing.assert_allclose(
        [gradient, squares], [scales @ gradients[rows], scales**2 @ gradients[rows] ** 2], atol=1e-8
    )
