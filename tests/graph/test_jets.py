"""Every operation's jet holds its values and derivatives, and every row's bound its third derivative."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import fastmc as mc
from fastmc import dist
from fastmc.graph.ball import Ball
from fastmc.graph.compiled import compile_batch
from fastmc.graph.jets import RULES, Jet, apply, fixed
from fastmc.graph.operations import OPERATIONS
from fastmc.graph.taylor import RowTaylor

N = 400
STEPS = np.arange(-3.0, 4)[:, None]
STENCILS = np.linalg.inv(STEPS ** np.arange(7) / special.factorial(np.arange(7)))[1:4]
TWO = {"add", "mul", "div", "pow", "arctan2", "logaddexp", "less", "less_equal", "equal", "maximum", "absorb"}


def differences(values, h):
    """The first three derivatives from values at STEPS * h, and the errors that rounding gives them."""
    scales = h ** np.arange(1, 4)[:, None]
    return STENCILS @ values / scales, 2e-14 * (1 + np.abs(values).max(axis=0)) / scales


def test_every_operation_of_a_value_has_a_rule():
    assert set(OPERATIONS) - set(RULES) == {"tail", "digamma", "finite"}


@pytest.mark.parametrize("op", sorted(set(RULES) - {"held"}))
@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.sampled_from([0.3, 3.0, 30.0]), st.sampled_from([0.02, 1.0]))
def test_a_jet_holds_the_values_and_derivatives_along_any_curve_that_its_arguments_allow(op, seed, spread, width):
    rng, h, jets, curves = np.random.default_rng(seed), 1e-3, [], []
    for k in range(3 if op == "where" else 2 if op in TWO else 1):
        low = spread * rng.normal(size=N)
        if (op == "where" and k == 0) or (op in TWO and k == seed % 4):
            jets.append(fixed(values := np.round(low)))
            curves.append(values + 0 * STEPS)
            continue
        high, sizes = low + width * rng.uniform(0.5, 1, N), rng.random((3, N)) * (rng.random((3, N)) < 0.7)
        start = np.clip(rng.uniform(2 * low - high, 2 * high - low), low + 4 * h, high - 4 * h)
        a, b, c = sizes * rng.choice([-1, 1], (3, N))
        jets.append(Jet(low, high, *sizes))
        curves.append(start + (t := h * STEPS) * (a + t * (b / 2 + t * c / 6)))
    with np.errstate(all="ignore"):
        jet, tail = apply(op, *jets), [None] * (op in ("expit", "logaddexp"))
        values = np.array(OPERATIONS[op].numpy(*curves, *tail), float)
        derivatives, errors = differences(values, h)
        ends = np.array(OPERATIONS[op].numpy(*[each[rng.integers(2)] for each in jets], *tail), float)
    claimed = np.isfinite(jet.low) & np.isfinite(jet.high)
    assert claimed.sum() > 5
    assert ((jet.low <= values) & (values <= jet.high) & (jet.low <= ends) & (ends <= jet.high))[:, claimed].all()
    for bound, derivative, error in zip(jet[2:], derivatives, errors, strict=True):
        assert (np.abs(derivative) <= 1.02 * bound + 30 * error)[claimed].all()


def test_intervals_round_outwards():
    tiny = apply("add", Jet(np.float64(1), np.float64(2)), fixed(np.float64(1e-30)))
    assert tiny.low < 1
    assert tiny.high > 2


_rng = np.random.default_rng(1)
X, GROUP, T = _rng.normal(size=(N, 3)), _rng.integers(3, size=N), _rng.uniform(0.1, 3, N)
Y, COUNT, SHARE = _rng.normal(size=N), _rng.poisson(3, N), _rng.beta(2, 2, N)


def _softmax(p):
    scores = np.stack([X @ p[:3], p[3] * T, p[4] + 0 * T], axis=-1)
    return dist.Categorical(logits=scores).logpdf(GROUP)


SMOOTH = {
    "Student-t": lambda p: dist.StudentT(2 + np.exp(p[4]), X @ p[:3], np.exp(p[3])).logpdf(Y),
    "negative binomial": lambda p: dist.NegativeBinomial(T * np.exp(X @ p[:3] + p[4]), np.exp(p[3])).logpdf(COUNT),
    "beta": lambda p: dist.Beta(special.expit(X @ p[:3]) * np.exp(p[3]), np.exp(p[4] * T)).logpdf(SHARE),
    "decay": lambda p: dist.Normal(p[0] * np.exp(-np.exp(p[1]) * T) + p[2], np.exp(p[3])).logpdf(Y),
    "mixture": lambda p: dist.Mixture(
        np.stack([special.expit(p[0]), 1 - special.expit(p[0])]), dist.Normal(p[1:3], np.exp(p[3:]))
    ).logpdf(Y),
    "sinusoid": lambda p: -((Y - p[0] * np.sin(p[1] * T + p[2]) - np.arctan(p[3] * T)) ** 2),
    "probit": lambda p: special.log_ndtr(np.sign(Y) * (X @ p[:3] + 8 * p[3] * T)),
    "curved coefficients": lambda p: dist.Poisson(np.exp(X @ (np.exp(p[3]) * p[:3]))).logpdf(COUNT),
    "groups": lambda p: dist.Cauchy(p[:3][GROUP] * T + p[3], np.exp(p[:3] + p[4])[GROUP]).logpdf(Y),
    "shared sums": lambda p: -np.logaddexp(Y * np.sum(p**2), (X[:5] @ p[:3])[GROUP] + np.cumsum(X[:5].T @ p)[1]),
    "powers": lambda p: -((T ** p[0] - np.sqrt(np.exp(p[1]) + T) / (3 + p[2]) + special.erf(p[3] * Y)) ** 2),
    "softmax": _softmax,
}
KINKED = {
    "Laplace": lambda p: dist.Laplace(X @ p[:3], np.exp(p[3])).logpdf(Y),
    "hinge": lambda p: -np.exp(np.maximum(X @ p[:3], p[3])),
    "change point": lambda p: -np.cosh(Y - np.where(2 + p[0] > T, p[1], p[2] * T)),
    "support": lambda p: np.where(3 + X @ p[:3] * 5 > 0, np.log(3 + X @ p[:3] * 5), -np.inf),
}


@pytest.mark.parametrize("name", SMOOTH | KINKED)
@settings(max_examples=4, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.sampled_from([0.01, 0.1]))
def test_each_rows_bound_holds_its_third_derivative_and_its_remainder(name, seed, size):
    function, rng, rows = (SMOOTH | KINKED)[name], np.random.default_rng(seed), np.arange(N)
    model = mc.DataTarget(lambda p, _: function(p), (Y,), 5, logprior=lambda p: -p @ p, grad="auto")
    centre, factor, radius = rng.uniform(0.2, 0.7, 5), size * np.triu(rng.normal(size=(5, 5))) / 2, 2
    taylor = RowTaylor(model.terms.node, 5)
    ball = Ball(taylor.terms, centre, factor, radius)
    bounds = compile_batch(ball.g, ball.third_derivatives(1e100), 1, N, has_gradient=False).evaluate_rows([0], rows)
    claimed, remainders = np.isfinite(bounds), taylor.remainders(centre)[0]
    assert claimed.all() if name in SMOOTH else claimed.any()

    def along(z, direction, h):
        with np.errstate(all="ignore"):
            return differences(np.array([function(centre + factor @ (z + h * k * direction)) for k in STEPS]), h)

    for _ in range(10):
        outward, direction = (v / np.linalg.norm(v) for v in rng.normal(size=(2, 5)))
        z = 0.9 * radius * outward
        derivatives, errors = along(z, direction, 0.05)
        assert (np.abs(derivatives[2]) <= 1.01 * bounds + 10 * errors[2])[claimed].all()
        first, second, _ = along(0 * z, z, 0.02)[0]
        with np.errstate(all="ignore"):
            expected = function(centre) + first + second / 2 - function(centre + factor @ z)
        found = remainders.evaluate_rows(factor @ z, rows)
        np.testing.assert_allclose(found[claimed], expected[claimed], atol=1e-8, rtol=1e-4)
        assert (np.abs(found) <= bounds * (0.9 * radius) ** 3 / 6 + 1e-13)[claimed].all()
