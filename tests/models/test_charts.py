"""The coordinates that `prepare` gives: re-centred hierarchies, and angles."""

import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, special, stats

import fastmc as mc
from bench.posteriors import CASES
from fastmc import dist
from tests.support.checks import sample_quietly, z_limit

SCHOOLS = CASES["eight_schools"].data


def schools(m, y, sigma):
    mu, tau = m.param("mu", dist.Normal(0, 5)), m.param("tau", dist.HalfCauchy(5))
    m.observe("y", dist.Normal(m.param("theta", dist.Normal(mu, tau), shape=8), sigma), y)


def schools_by_tau(tau):
    marginal = stats.multivariate_normal(None, 25 + np.diag(tau**2 + SCHOOLS["sigma"] ** 2))
    return marginal.pdf(SCHOOLS["y"]) * stats.halfcauchy.pdf(tau, 0, 5)


def assert_share(is_inside, expected):
    columns = mc.diagnostics.describe_chains(is_inside)
    assert abs(columns["mean"] - expected) < z_limit(2) * columns["mcse"]


def test_centred_eight_schools_has_no_funnel():
    """False alarms: 1 seed in 5,000."""
    program = pickle.loads(pickle.dumps(mc.Program(schools, **SCHOOLS)))
    posterior, evidence = mc.sample(program, rng=0), integrate.quad(schools_by_tau, 0, 200, epsabs=0)[0]
    assert not posterior.stats["diverging"].any()
    assert min(posterior.summary()[column].min() for column in ("ess_bulk", "ess_tail")) > 1000
    assert_share(posterior["tau"] < 0.3, integrate.quad(schools_by_tau, 0, 0.3, epsabs=0)[0] / evidence)
    weighted = mc.importance.smc(program, rng=0)
    assert abs(weighted.log_evidence - np.log(evidence)) < 4.5 * weighted.log_evidence_se


def layered(m):
    top = m.param("top", dist.StudentT(m.param("df", dist.Gamma(20, 2)), 1, m.param("a", dist.HalfNormal())), shape=3)
    sizes = m.param("sizes", dist.LogNormal(top[[0, 1, 2, 2]], m.param("b", dist.HalfNormal())))
    factor = m.param("c", dist.LogNormal(), shape=2)[:, None] * m.param("L", dist.LKJCholesky(2))
    pairs = m.param("pairs", dist.MultivariateNormal(top[:2], chol=factor), shape=4)
    angle = m.param("angle", dist.VonMises(3, 2))
    m.observe("y", dist.Normal(pairs[:, 0] + np.cos(angle) * pairs[:, 1], sizes), [0.5, 2, -1, 3])


def test_a_chart_has_the_same_posterior_with_its_jacobian():
    program = mc.Program(layered)
    chart, point = program.prepare(1, for_chains=True).base, np.random.default_rng(0).normal(size=program.dim)
    assert len(chart.observed) == 3
    steps = 1e-6 * np.eye(program.dim)
    slopes = (chart.to_base(point + steps)[0] - chart.to_base(point - steps)[0]) / 2e-6
    placed = chart.to_base(point[None])[0]
    expected = program.density.evaluate(placed[0])[0] + np.linalg.slogdet(slopes)[1]
    assert chart.density.evaluate(point)[0] == pytest.approx(expected, abs=1e-6)
    np.testing.assert_allclose(chart.from_base(placed)[0], point)
    density = program.prepare(1, for_chains=True).density
    differences = [(density.evaluate(point + h)[0] - density.evaluate(point - h)[0]) / 2e-6 for h in steps]
    np.testing.assert_allclose(density.evaluate(point)[1], differences, 1e-5, 1e-5)


def test_a_scale_below_rounding_still_holds_its_effects():
    density = mc.Program(schools, **SCHOOLS).prepare(1).density
    np.testing.assert_allclose(density.evaluate(np.r_[4, -60, np.ones(8)])[1][2:], -1)


@pytest.mark.skipif("FASTMC_POSTERIORDB" not in os.environ, reason="set FASTMC_POSTERIORDB")
def test_a_poisson_model_whose_effects_may_vanish_converges():
    data = json.loads(Path(os.environ["FASTMC_POSTERIORDB"], "glmm_poisson.json").read_text())["data"]

    def counts(m, X, y):
        effects = m.param("eps", dist.Normal(0, m.param("sigma", dist.Uniform(0, 5))), shape=len(y))
        m.observe("y", dist.Poisson(np.exp(X @ m.param("beta", dist.Uniform(-10, 10), shape=4) + effects)), y)

    program = mc.Program(counts, np.vander(data["year"], 4), data["C"])
    assert max(sample_quietly(program, rng=seed).summary()["r_hat"].max() for seed in range(3)) < 1.02


def test_neals_funnel_as_an_opaque_target():
    """Without halved steps no draw is below the 2% point. False alarms: 1 seed in 1,000, as the errors are rough."""
    model = mc.Target(lambda x: -(x[0] ** 2) / 18 - 4.5 * x[0] - 0.5 * np.exp(-x[0]) * (x[1:] @ x[1:]), 10, grad="auto")
    scales = sample_quietly(model, draws=4000, thin=10, rng=0).draws[..., 0]
    for share in 0.02, 0.5:
        assert_share(scales < 3 * special.ndtri(share), share)


def phase(**options):
    return mc.Target(lambda x: 40 * np.cos(x[0] - 0.1), 1, bounds=[(0, 2 * np.pi)], periodic=[0], **options)


@pytest.mark.parametrize("grad", ["auto", None])
def test_a_periodic_parameter_crosses_its_ends(grad):
    """False alarms: 1 seed in 10,000."""
    draws = mc.sample(phase(grad=grad), rng=0).draws
    assert 0 < draws.min() < draws.max() < 2 * np.pi
    assert_share(draws[..., 0] > np.pi, stats.vonmises(40, 0.1).cdf(0))


def test_no_chain_starts_in_a_copy_of_an_angle_that_the_window_tilts():
    """False alarms: 1 seed in 10,000."""
    program = mc.Program(lambda m: m.param("angle", dist.VonMises(1, 150)))
    summaries = [mc.sample(program, rng=seed).summary() for seed in range(12)]
    assert np.abs([(each["mean"] - 1) / each["mcse"] for each in summaries]).max() < z_limit(12)


def test_a_periodic_parameter_keeps_its_mass(tmp_path):
    """False alarms: 1 seed in 10,000."""
    weighted = mc.importance.smc(phase(grad="auto"), start=stats.uniform(0, 2 * np.pi), rng=0)
    assert abs(weighted.log_evidence - np.log(2 * np.pi * special.i0(40))) < 4.5 * weighted.log_evidence_se
    weighted.save(tmp_path / "run")
    assert mc.load(tmp_path / "run").summary()["sd"][0] == pytest.approx(stats.vonmises(40).std(), rel=0.1)


def test_a_von_mises_prior_is_periodic(tmp_path):
    """False alarms: 1 seed in 10,000."""
    program = mc.Program(lambda m: m.keep("x", np.sin(m.param("angle", dist.VonMises(np.pi, 30)))))
    mc.sample(program, rng=0).save(tmp_path / "run")
    assert_share((posterior := mc.load(tmp_path / "run"))["angle"] > 0, 0.5)
    assert posterior.summary()["sd"][0] == pytest.approx(stats.vonmises(30).std(), rel=0.1)
    flat = mc.sample(mc.Program(lambda m: m.param("angle", dist.VonMises(0, 0))), draws=2000, rng=0)
    assert_share(np.abs(flat["angle"]) > 2, 1 - 2 / np.pi)


@pytest.mark.parametrize(("periodic", "message"), [([1], "bounds= must give"), ([2], "index 2"), (["a"], "indices")])
def test_a_bad_periodic_is_refused(periodic, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mc.Target(lambda x: 0.0, 2, bounds=[(0, 1), (0, None)], periodic=periodic)


@pytest.mark.parametrize("method", ["SGHMC", "fit"])
def test_methods_that_read_batches_follow_an_angle_across_its_ends(method, tmp_path):
    """The posterior is a von Mises. Cut at pi it is a third narrower. False alarms: 1 seed in 10,000."""

    def directions(m, y):
        m.observe("y", dist.VonMises(m.param("a", dist.VonMises(0, 0.1)), 2), y)

    y = np.random.default_rng(0).vonmises(np.pi, 2, 3000)
    model, resultant = mc.Program(directions, y), 2 * np.exp(1j * y).sum() + 0.1

    def run(**options):
        if method == "fit":
            return mc.variational.fit(model, rng=0, **options)
        return mc.sample(model, mc.sgmcmc.SGHMC(**options), rng=0)

    run().save(tmp_path / "run")
    summary, sd = mc.load(tmp_path / "run").summary(), abs(resultant) ** -0.5
    assert abs(np.sin(summary["mean"][0] - np.angle(resultant))) < 0.15 * sd
    assert summary["sd"][0] == pytest.approx(sd, rel=0.1)
    with pytest.raises(ValueError, match="Leave out batch_size"):
        run(batch_size=100)


@pytest.mark.filterwarnings("ignore::fastmc.ConvergenceWarning")
@pytest.mark.parametrize("low", [-np.pi, -0.1, 0])
def test_a_normal_fit_to_a_broad_angle_ignores_where_its_ends_are(low):
    model = mc.Target(lambda x: 2 * np.cos(x[0]), 1, grad="auto", bounds=[(low, low + 2 * np.pi)], periodic=[0])
    fitted = mc.variational.laplace(model, rng=0)
    np.testing.assert_allclose([np.cos(fitted.mean[0]), fitted.sd[0]], [1, 2**-0.5], atol=0.01)


@pytest.mark.filterwarnings("ignore::fastmc.ConvergenceWarning")
@pytest.mark.parametrize("mode", [[3.1, -3.1], [3.1, 3.1], [0.0, 0.0]])
def test_a_normal_fit_to_coupled_angles_ignores_where_their_ends_are(mode):
    def logp(x):
        return 3 * np.cos(x[0] - mode[0]) + 50 * np.cos(x[0] - mode[0] - x[1] + mode[1])

    fitted = mc.variational.laplace(
        mc.Target(logp, 2, grad="auto", bounds=[(-np.pi, np.pi)] * 2, periodic=[0, 1]), rng=0
    )
    np.testing.assert_allclose([fitted.mean, fitted.sd**2], [mode, [1 / 3, 1 / 3 + 1 / 50]], atol=0.01)
