"""`from_stan`, against closed forms."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fastmc as mc
from tests.support.checks import assert_moments, sample_quietly

CODE = """
data { int N; array[N] int y; }
parameters { real<lower=0> rate; matrix[2, 3] m; simplex[3] p; }
transformed parameters { real twice = 2 * rate; }
model {
  rate ~ gamma(3, 2); y ~ poisson(rate); p ~ dirichlet([2, 3, 5]);
  for (i in 1:2) for (j in 1:3) m[i, j] ~ normal(10 * i + j, 1);
}
generated quantities { real noise = normal_rng(0, 1); }
"""
DATA = {"N": 3, "y": np.array([1, 4, 2])}
RATE, SHARES = stats.gamma(10, scale=1 / 5), stats.dirichlet([2, 3, 5])


@pytest.fixture(scope="module")
def model():
    return mc.from_stan(CODE, DATA)


def test_draws_have_stans_names_shapes_and_distribution(model, tmp_path):
    """False alarms: 1 seed in 10,000."""
    mc.sample(model, rng=0).save(tmp_path / "run")
    posterior = mc.load(tmp_path / "run")
    assert posterior.names[:3] + posterior.names[-3:] == ["rate", "m[1, 1]", "m[1, 2]", "p[3]", "twice", "noise"]
    assert posterior["m"].shape == (4, 1000, 2, 3)
    means = [RATE.mean(), 11, 12, 13, 21, 22, 23, *SHARES.mean(), 2 * RATE.mean(), 0]
    assert_moments(posterior, means, [RATE.std(), *np.ones(6), *SHARES.var() ** 0.5, 2 * RATE.std(), 1])


def test_draws_do_not_depend_on_threads_length_or_process(model):
    whole = sample_quietly(model, draws=300, threads=2, rng=0).draws
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(sample_quietly(copy, draws=20, threads=1, rng=0).draws, whole[:, :20])
    again = sample_quietly(model, mc.mcmc.NUTS(1e-9, max_depth=1), init=whole[:, -1], draws=1, warmup=0, rng=0)
    np.testing.assert_allclose(again.draws[:, 0, :-1], whole[:, -1, :-1], atol=1e-6)


def test_the_log_density_is_on_the_users_scale():
    model = mc.from_stan("parameters { real<lower=0> x; } model { target += gamma_lpdf(x | 3, 2); }")
    np.testing.assert_allclose(np.hstack(model.log_density([0.5])), [stats.gamma.logpdf(0.5, 3, 0, 0.5), 2], 1e-6)
    assert model.log_density([-1])[0] == -np.inf


def test_files_and_columns_give_the_same_model(model, tmp_path):
    (tmp_path / "a.stan").write_text(CODE)
    (tmp_path / "a.json").write_text(json.dumps({"N": 3, "y": [1, 4, 2]}))
    for data in tmp_path / "a.json", {"N": np.int8(3), "y": pd.Series([1, 4, 2])}:
        other = mc.from_stan(tmp_path / "a.stan", data)
        assert other.density.evaluate(np.ones(9))[0] == model.density.evaluate(np.ones(9))[0]


def test_a_rejection_rejects_the_point():
    """False alarms: 1 seed in 10,000."""
    model = mc.from_stan('parameters { real x; } model { if (x < 0) reject("no"); x ~ normal(0, 1); }')
    assert_moments(sample_quietly(model, draws=2000, rng=0), stats.halfnorm.mean(), stats.halfnorm.std())


@pytest.mark.parametrize(
    ("code", "data", "message"),
    [
        ("parameters { real x } model { }", None, "Syntax error"),
        (CODE, {"N": 3}, "y"),
        ("data { int<lower=0> N; } parameters { real x; } model { }", {"N": -1}, "N"),
        ("generated quantities { real x = 1; }", None, "no parameters"),
    ],
)
def test_stans_own_errors_reach_the_user(code, data, message):
    with pytest.raises(ValueError, match=message):
        mc.from_stan(code, data)


def test_a_program_that_needs_stans_tape_runs_on_other_threads():
    model = mc.from_stan("parameters { cholesky_factor_corr[2] L; } model { L ~ lkj_corr_cholesky(2); }")
    np.testing.assert_array_equal(*(sample_quietly(model, draws=50, threads=n, rng=0).draws for n in (1, 2)))


def test_a_rejection_in_generated_quantities_spares_the_parameters():
    """False alarms: 1 seed in 10,000."""
    code = "parameters { real a; } model { a ~ normal(0, 1); } generated quantities { real b = normal_rng(0, a); }"
    posterior = sample_quietly(mc.from_stan(code), rng=0)
    assert_moments(mc.Posterior(posterior.draws[..., :1], posterior.variables[:1], "NUTS"), 0, 1)
    np.testing.assert_array_equal(np.isnan(posterior["b"]), posterior["a"] < 0)
    assert "NaN in 'b'. Stan says: normal_rng" in posterior.problems[0]


def test_awkward_data():
    code = "data { vector[2] y; real top; int n; } parameters { real a; } model { y ~ lognormal(a, fmin(n, top)); }"
    data = {"y": [1, np.e], "top": np.inf, "n": 1.0, "note": "unused"}
    assert mc.from_stan(code, data).density.evaluate([0])[1] == pytest.approx([1])
    with pytest.raises(ValueError, match="'y' has masked"):
        mc.from_stan(code, data | {"y": np.ma.array([1, -999], mask=[0, 1])})
    with pytest.raises(ValueError, match="Stan says: lognormal"):
        mc.sample(mc.from_stan(code, data | {"y": [1, -2]}))
