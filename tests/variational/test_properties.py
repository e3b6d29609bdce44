"""Whatever the input, a right answer or a clear error."""

from functools import partial

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import fastmc as mc
from fastmc.linear.families import FAMILIES
from fastmc.variational import Bernoulli, Categorical, Factor, Gamma, Normal, black_box
from tests.support.evidence import quietly
from tests.support.refusals import refusing
from tests.support.strategies import forms_of, quick, tame_arrays, wild_arrays

FIT = partial(mc.variational.fit, max_steps=400)
FOR_TARGETS = [FIT, partial(FIT, family="mean_field"), mc.variational.laplace]
BLACK_BOX = partial(quietly, black_box, max_steps=10, check_draws=100, rng=0)


@quick(12)
@given(
    st.sampled_from([*FOR_TARGETS, partial(FIT, batch_size=1), mc.variational.expectation_propagation]),
    st.sampled_from(list(FAMILIES)),
    st.tuples(st.sampled_from([2, 5, 65]), st.integers(1, 3)).flatmap(tame_arrays),
    st.data(),
)
def test_small_glms_in_any_form(method, family, X, data):
    y = np.arange(len(X)) % 2 + (family == "gamma")
    try:
        clean = quietly(method, mc.GLM(X, y, family), check_draws=100, rng=0)
    except ValueError:
        assert family in ("gaussian", "gamma")  # an exact fit leaves no mode
        return
    other = quietly(method, mc.GLM(data.draw(forms_of(X)), y, family), check_draws=100, rng=0)
    np.testing.assert_allclose(other.normal.mean, clean.normal.mean, atol=1e-9)
    assert clean.problems or np.isfinite([clean.elbo, *clean.sd]).all()


@quick(25)
@given(st.sampled_from([*FOR_TARGETS, partial(black_box, max_steps=10)]), st.integers(1, 3).flatmap(wild_arrays))
def test_extreme_starts(method, init):
    def logp(x):
        with np.errstate(all="ignore"):
            return -0.5 * x @ x, -x

    with refusing():
        fitted = quietly(method, mc.Target(logp, 2, grad=True), init=init, check_draws=100, rng=0)
        assert fitted.problems or np.allclose([fitted.mean, fitted.sd - 1], 0, atol=0.3)


@quick(15)
@given(st.integers(1, 4).flatmap(tame_arrays), st.sampled_from([None, 1, 9]), st.data())
def test_a_factors_data_and_indices_in_any_form(y, batch_size, data):
    def run(y, index):
        mu = Normal("mu", 2)
        factors = [Factor(lambda m: -(m**2), mu[:]), Factor(lambda y, m: -((y - m) ** 2), y, mu[index])]
        return BLACK_BOX(factors, batch_size=batch_size).mean

    index = np.arange(len(y)) % 2
    other_index = data.draw(st.sampled_from([index.tolist(), index.astype(np.uint8), index - 2]))
    np.testing.assert_array_equal(run(data.draw(forms_of(y)), other_index), run(y, index))


VARIABLES = [
    lambda a, b: Normal("x", 2, mean=a, sd=b),
    lambda a, b: Gamma("x", 2, concentration=a, rate=b),
    lambda a, b: Bernoulli("x", 2, probability=a),
    lambda a, b: Categorical("x", 2, 2, probabilities=[a, b]),
]


@pytest.mark.parametrize("variable", VARIABLES)
@quick(20)
@given(wild_arrays(2).map(np.abs), wild_arrays(2).map(np.abs))
@example(np.array([1e-150, 0.5]), np.array([1.0, 0.5]))
def test_extreme_starting_values_of_variables(variable, a, b):
    with refusing(), np.errstate(all="ignore"):
        fitted = BLACK_BOX(Factor(lambda x: -np.abs(x), variable(a, b)[:]))
        assert fitted.problems
        assert not np.isnan(fitted.sample(3, rng=0)).any()
