"""Subsampling of traced likelihoods: against quadrature on few rows, and against NUTS on many."""

import copy
import functools
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import fastmc as mc
from bench.datasets.likelihoods import FUNCTIONS, program, simulate
from fastmc import dist
from fastmc.chains import Request, Sampler
from fastmc.geometry.lbfgs import climb_to_mode
from fastmc.geometry.newton import Expansion, ModeNotFoundError
from fastmc.graph import in_place, replay
from fastmc.graph.errors import TraceError
from fastmc.graph.rowwise import on_a_batch, shared_length
from fastmc.tall import traced
from fastmc.tall.modes import expand_at_modes
from fastmc.tall.subsampling import Rules, make_plan
from fastmc.tall.tuning import Trajectories, Trial
from tests.support.checks import ignoring_problems, sample_quietly
from tests.support.tall_grid import LIMIT, assert_agree, long_run, moment_errors, quick_only

_LOG_NORMAL, _NORMAL = stats.lognorm(1).logpdf, stats.norm(0, 2.5).logpdf

# By SciPy alone: the log prior, one row's log likelihood, the rows, and the grid's ends.
ORACLES = {
    "student_t": (
        lambda b, s: _NORMAL(b) + _LOG_NORMAL(s),
        lambda b, s, x, y: stats.t.logpdf(y, 4, b, s),
        (40, [(-0.8, 1.8), (0.2, 2.2)]),
    ),
    "negative_binomial": (
        lambda b, k: _NORMAL(b) + _LOG_NORMAL(k),
        lambda b, k, x, y: stats.nbinom.logpmf(y, k, k / (k + np.exp(b))),
        (250, [(-0.1, 1.2), (0.4, 14)]),
    ),
    "beta": (
        lambda b, k: _NORMAL(b) + _LOG_NORMAL(k),
        lambda b, k, x, y: stats.beta.logpdf(y, k * special.expit(b), k * special.expit(-b)),
        (60, [(-0.3, 1.3), (1.5, 22)]),
    ),
    "decay": (
        lambda h, r, s: _LOG_NORMAL(h) + _LOG_NORMAL(r) + _LOG_NORMAL(s),
        lambda h, r, s, t, y: stats.norm.logpdf(y, h * np.exp(-r * t), s),
        (50, [(1, 3.2), (0.25, 1.5), (0.15, 0.65)]),
    ),
    "mixture": (
        lambda w, c, g: stats.beta.logpdf(w, 2, 2) + stats.norm.logpdf(c, 0, 5) + stats.lognorm.logpdf(g, 1, 0, np.e),
        lambda w, c, g, y: np.log(w * np.exp(-0.5 * (y - c) ** 2) + (1 - w) * np.exp(-0.5 * (y - c - g) ** 2)),
        (120, [(0.05, 0.7), (-2.6, 0.4), (1.5, 4.6)]),
    ),
}


@functools.cache
def small_problem(name):
    """A model, and its posterior's means, sds and standardised third moments."""
    log_prior, log_row, (n_rows, ends) = ORACLES[name]
    data = simulate(name, n_rows, 1)
    grid = np.meshgrid(
        *(np.linspace(*pair, 100 if len(ends) == 2 else 36) for pair in ends), indexing="ij", sparse=True
    )
    logp = log_prior(*grid) + sum(log_row(*grid, *row) for row in zip(*data, strict=True))
    mass = special.softmax(logp)
    assert all(np.take(mass, [0, -1], axis).sum() < 1e-5 for axis in range(mass.ndim))
    mean = np.array([(mass * values).sum() for values in grid])
    sd = np.sqrt([(mass * (values - m) ** 2).sum() for values, m in zip(grid, mean, strict=True)])
    skew = np.array([(mass * ((values - m) / s) ** 3).sum() for values, m, s in zip(grid, mean, sd, strict=True)])
    return mc.Program(FUNCTIONS[name], *data), (mean, sd, skew)


class Forced(Sampler):
    """With a few exact rows, a radius that chains often leave, and any change to the correction."""

    def __init__(self, change=lambda correction: replace(correction, most_draws=1e4)):
        self.change = change

    def plan(self, model, request):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(traced, "_MOST_SKEW", 1e100)
            patch.setattr(traced, "_WIDER", 0)
            bounds = traced.TracedSplitter(model, copy.deepcopy(request), 0.5, False).bounds
            rules = Rules((1.5 * model.dim**1.5 * (1 - 1e-9) * np.sort(bounds)[-3],), min_kept=0, margin=0.5)
            self.made = make_plan(model, request, rules, must_beat_nuts=False)
        self.made.correction = self.change(self.made.correction)
        return self.made


@pytest.mark.parametrize("name", quick_only(FUNCTIONS, "student_t", "mixture"))
def test_it_is_exact_through_every_branch(name):
    """False alarms: 1 seed in 10,000."""
    model, moments = small_problem(name)
    posterior = long_run(model, sampler := Forced(), draws=5000)
    assert moment_errors(posterior, moments).max() < LIMIT
    totals = {key: values.sum() for key, values in posterior.stats.items()}
    assert 0 < len(sampler.made.surrogate.chosen) < model.count_rows() / 2
    assert 0.02 < totals["full_passes"] / totals["n_steps"] < 0.5
    assert totals["rows_drawn"] > totals["n_steps"]


@pytest.mark.parametrize("name", quick_only(FUNCTIONS, "student_t"))
def test_skipping_the_correction_is_caught(name):
    model, moments = small_problem(name)
    assert moment_errors(long_run(model, Forced(lambda _: None), draws=5000), moments).max() > 1.5 * LIMIT


def test_skipping_the_drawn_rows_alone_is_caught():
    model, moments = small_problem("decay")
    assert moment_errors(long_run(model, Forced(lambda it: replace(it, total=0)), 25_000), moments).max() > 1.5 * LIMIT


def test_a_broken_bound_is_an_error():
    shrunk = Forced(lambda it: replace(it, cumulative=it.cumulative / 1000, most_draws=1e4))
    with pytest.raises(RuntimeError, match="beyond its bound"):
        long_run(small_problem("student_t")[0], shrunk)


def median(m, X, y):
    m.observe("y", dist.Laplace(X @ m.param("beta", dist.Normal(0, 5), shape=3), m.param("s", dist.HalfNormal(2))), y)


def hierarchy(m, X, y):
    effects = m.param("effects", dist.Normal(0, m.param("spread", dist.HalfNormal(1))), shape=8)
    m.observe("y", dist.StudentT(4, effects[np.arange(len(y)) % 8] + X[:, 1] * m.param("b", dist.Cauchy()), 1), y)


def bounded(n_rows, n_bounded=3):
    def loglik(theta, t, y):
        return dist.Normal(theta[0] * np.exp(theta[1] * t), theta[2]).logpdf(y)

    limits = [(1, 5), (None, 0), (0.1, None)][:n_bounded] + [None] * (3 - n_bounded)
    return mc.DataTarget(loglik, simulate("decay", n_rows), 3, logprior=lambda p: -p @ p, grad="auto", bounds=limits)


def grouped(n_rows, spread):
    X, y = simulate("student_t", n_rows, 2)
    return X, y - 0.5 + spread * np.linspace(-1, 1, 8)[np.arange(n_rows) % 8]


def counts(n_rows):
    (X, y), rng = simulate("negative_binomial", n_rows, 3), np.random.default_rng(1)
    options = {"weights": rng.choice([0, 0.5, 2], n_rows), "offset": rng.normal(0, 0.1, n_rows)}
    return mc.GLM(X[:, 1:] + 100, y, "negative_binomial", **options)


OTHERS = {
    "kinks": lambda n: mc.Program(median, *simulate("student_t", n, 3)),
    "bounds": bounded,
    "one bound": lambda n: bounded(n, 1),
    "hierarchy": lambda n: mc.Program(hierarchy, *grouped(n, 1.0)),
    "GLM": counts,
}


@pytest.mark.parametrize("name", [*FUNCTIONS, *OTHERS])
def test_the_surrogate_and_the_remainders_add_up_to_the_posterior(name):
    model, rng = OTHERS[name](5000) if name in OTHERS else program(name, 5000, 3), np.random.default_rng(0)
    plan = mc.tall.Subsampling().plan(model, Request(1, None, None, 1, rng))
    surrogate, remainders = plan.surrogate, plan.correction.rows[0]
    others = np.setdiff1d(np.arange(5000), surrogate.chosen)
    gaps, left = [], []
    for z in rng.normal(size=(5, model.dim)):
        left.append(remainders.evaluate_rows(surrogate.whitening.factor @ z, others).sum())
        gaps.append(plan.start.model.density.evaluate(surrogate.whitening.place(z))[0] + surrogate.energy(z) + left[-1])
    assert np.ptp(gaps) < 1e-8 < 1e-5 < np.ptp(left)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*FUNCTIONS, *OTHERS])
def test_on_many_rows_it_agrees_with_nuts(name):
    model = OTHERS[name](100_000) if name in OTHERS else program(name, 100_000, 3)
    posterior = mc.sample(model, threads=1, rng=0)
    assert posterior.method == "Subsampling"
    assert_agree(
        posterior.summary(), sample_quietly(model, mc.mcmc.NUTS(), chains=2, draws=500, threads=1, rng=0).summary()
    )


def test_sample_picks_it_and_threads_share_its_passes_without_changing_the_draws():
    model = program("student_t", 40_000, 3)
    one, two = (mc.sample(model, threads=threads, rng=0) for threads in (1, 2))
    assert (one.method, one.exact) == ("Subsampling", True)
    assert one.stats["rows_read"].mean() < 200
    np.testing.assert_array_equal(one.draws, two.draws)


def test_a_plan_pickles_without_its_graphs():
    plan = mc.tall.Subsampling().plan(program("decay", 2000), Request(1, None, None, 1, np.random.default_rng(0)))
    rows = np.arange(2000)
    first, second = (it.correction.rows[0] for it in (plan, pickle.loads(pickle.dumps(plan))))
    np.testing.assert_allclose(first.evaluate_rows([0.1] * 3, rows), second.evaluate_rows([0.1] * 3, rows), atol=1e-12)


def gaussian(m, X, y):
    m.observe("y", dist.Normal(X @ m.param("beta", dist.Normal(), shape=3), m.param("s", dist.HalfNormal(2))), y)


def centred(m, t, y):
    curve = np.exp(-m.param("rate", dist.LogNormal()) * t)
    m.observe("y", dist.Normal(curve / curve.mean(), 1), y)


def test_nuts_runs_where_rows_are_few_or_collapse_or_read_one_another():
    coupled = mc.Program(centred, *simulate("decay", 10_000))
    for model in program("decay", 2000), mc.Program(gaussian, *simulate("student_t", 20_000, 3)), coupled:
        assert sample_quietly(model, chains=1, draws=10, warmup=20, rng=0).method == "NUTS"
    with pytest.raises(ValueError, match=r"read that row alone.*use NUTS"):
        mc.sample(coupled, mc.tall.Subsampling())


def test_a_hierarchy_is_subsampled_only_if_it_has_no_funnel():
    for spread, method in (1.0, "Subsampling"), (0.0, "NUTS"):
        model = mc.Program(hierarchy, *grouped(20_000, spread))
        assert sample_quietly(model, chains=1, draws=10, warmup=20, rng=0).method == method


@pytest.mark.parametrize("method", [mc.tall.Confidence(0.01), mc.tall.DelayedAcceptance()], ids=repr)
def test_the_walks_match_quadrature(method):
    """False alarms: 1 seed in 10,000. Confidence reads all of so few rows, so it has no bias."""
    model, moments = small_problem("negative_binomial")
    assert moment_errors(long_run(model, method, draws=2500), moments).max() < LIMIT


def test_confidence_decides_as_full_data_metropolis_does():
    """One step from each of many starts. The first normal and exponential variates decide it, whatever is read."""
    model, n_chains = OTHERS["kinks"](8000), 500
    options = {"chains": n_chains, "draws": 1, "warmup": 0, "init": mc.sample(model, mc.tall.Subsampling(), rng=0)}
    options["init"] = options["init"].draws[0, :n_chains]
    early, full = (
        sample_quietly(model, mc.tall.Confidence(level, steps_per_draw=1), **options, rng=1) for level in (0.1, 1e-300)
    )
    assert not early.exact
    assert early.stats["full_passes"].mean() < 0.5 < full.stats["full_passes"].mean()
    assert (early.draws != full.draws).any(axis=2).mean() < 0.01


def two_signs(m, t, y, prior):
    m.observe("y", dist.Normal(2 * np.exp(-(m.param("root", prior) ** 2) * t), 0.3), y)


def test_a_second_mode_is_reported_if_it_holds_mass():
    data = simulate("decay", 60_000)
    with pytest.warns(mc.ConvergenceWarning, match="several modes"):
        mc.sample(mc.Program(two_signs, *data, dist.Normal()), rng=0)
    assert mc.sample(mc.Program(two_signs, *data, dist.Normal(-1, 0.5)), rng=0).draws.max() < 0
    assert mc.sample(mc.Program(two_signs, *data, dist.Normal()), init=[1.0], rng=0).draws.min() > 0


@pytest.mark.parametrize("seed", range(6))
def test_the_greater_mode_of_a_small_group_is_found(seed):
    """The lesser is 300 lower in log density. A search of random rows alone ends there in a third of runs."""

    def shifted(m, g, y):
        m.observe("y", dist.StudentT(4, m.param("a", dist.Normal(0, 5)) + m.param("b", dist.Normal(0, 5)) * g, 1), y)

    y, row = np.random.default_rng(0).standard_t(4, 300_000), np.arange(300_000)
    posterior = mc.sample(mc.Program(shifted, 1.0 * (row < 200), y + 12 * (abs(row - 140) < 60)), rng=seed)
    assert posterior["b"].mean() == pytest.approx(11.5, abs=0.3)


def test_changed_data_are_refused_before_any_draw(monkeypatch):
    """Or else Ctrl-C would return draws for the old data."""
    t, y = simulate("decay", 60_000)
    model = mc.Program(FUNCTIONS["decay"], t, y)
    y[7] += 0.01
    monkeypatch.setattr("fastmc.sampling.Run", lambda *_: pytest.fail("The chains were started."))
    with pytest.raises(ValueError, match="data have changed"):
        mc.sample(model, rng=0)


def _in_pymc(t, y):
    pm = pytest.importorskip("pymc")
    with pm.Model() as model:
        height, rate, scale = (pm.LogNormal(name) for name in ("height", "rate", "scale"))
        pm.Normal("y", height * pm.math.exp(-rate * t), scale, observed=y)
    return mc.from_pymc(model)


def _in_numpyro(t, y):
    numpyro, jnp = pytest.importorskip("numpyro"), pytest.importorskip("jax.numpy")

    def model():
        prior = numpyro.distributions.LogNormal(0.0, 1.0)
        height, rate, scale = (numpyro.sample(name, prior) for name in ("height", "rate", "scale"))
        numpyro.sample("y", numpyro.distributions.Normal(height * jnp.exp(-rate * t), scale), obs=y)

    return mc.from_numpyro(model)


@pytest.mark.slow
@pytest.mark.parametrize("make", [_in_pymc, _in_numpyro])
def test_lowered_models_are_subsampled(make):
    """False alarms: 1 seed in 10,000."""
    posterior = mc.sample(make(*simulate("decay", 20_000)), rng=0)
    assert posterior.method == "Subsampling"
    assert_agree(posterior.summary(), mc.sample(program("decay", 20_000), mc.mcmc.NUTS(), rng=0).summary())


def test_an_executor_and_an_extended_run_give_the_same_draws():
    """Among them are full passes, from one to the next of which a chain remembers its value."""
    model, method = small_problem("decay")[0], Forced()
    whole = sample_quietly(model, method, chains=2, draws=200, rng=0)
    assert whole.stats["full_passes"].sum() > 20
    with ThreadPoolExecutor(1) as executor:
        remote = sample_quietly(model, method, chains=2, draws=200, executor=executor, rng=0)
    with ignoring_problems():
        extended = mc.sample(model, method, chains=2, draws=100, rng=0).extend(100)
    np.testing.assert_array_equal([remote.draws, extended.draws], [whole.draws] * 2)


def spike_and_slab(m, t, y):
    spare = m.param("spare", dist.Flat())
    m.add(np.logaddexp(np.log(0.8 / 0.02) - 0.5 * (spare / 0.02) ** 2, np.log(0.2) - 0.5 * spare**2))
    m.observe("y", dist.Normal(2 * np.exp(-m.param("rate", dist.LogNormal()) * t), 0.3), y)


def test_mass_that_trajectories_would_not_reach_is_left_to_nuts():
    """Chains that stay in the spike agree with one another, on an sd that is a twentieth of the true 0.45.

    An expansion that is as wide as the slab does reach it.
    """
    model = mc.Program(spike_and_slab, *simulate("decay", 12_000))
    for seed in range(4):
        posterior = sample_quietly(model, chains=1, draws=1000, warmup=20, thin=1, rng=seed)
        assert posterior.method == "NUTS" or posterior["spare"].std() > 0.2
    with pytest.raises(ValueError, match=r"far beyond its peak.*use NUTS"):
        mc.sample(model, mc.tall.Subsampling(), init=[0.0, 0.7], rng=0)


def test_long_trajectories_do_not_excuse_full_passes():
    """Such a pilot, on a spike and slab, was chosen and took 2.6 times as long as NUTS."""
    long, n_rows = Trajectories(16, 200, 12), 12_000
    assert Trial(long, 1.0, moving=10 * n_rows, correcting=0).beats_nuts(n_rows, 4)
    assert not Trial(long, 1.0, moving=0, correcting=10 * n_rows).beats_nuts(n_rows, 4)


def large_counts(m, x, y):
    mean = np.exp(m.param("level", dist.Normal(0, 20)) + m.param("slope", dist.Normal()) * x)
    m.observe("y", dist.NegativeBinomial(mean, m.param("shape", dist.HalfNormal(20))), y)


@pytest.mark.parametrize("level", quick_only([8, 18], 8))
def test_a_batch_computes_only_its_own_of_many_distinct_counts(level):
    rng = np.random.default_rng(0)
    x, rows = rng.normal(size=12_000), rng.integers(12_000, size=3000)
    y = rng.poisson(np.exp(level + x) * rng.gamma(5, 0.2, len(x)))
    model = mc.Program(large_counts, x, y)
    assert shared_length(on_a_batch(model.terms.node)) < 10
    expected = stats.nbinom.logpmf(y, 4, 4 / (4 + np.exp(level + 0.9 * x)))
    np.testing.assert_allclose(model.rows.evaluate_rows([level, 0.9, np.log(4)], rows), expected[rows], rtol=1e-5)
    assert sample_quietly(model, chains=1, draws=10, warmup=20, rng=0).method == "Subsampling"


def by_subject(m, X, subject, y):
    m.observe("y", dist.StudentT(4, np.tanh(X @ m.param("beta", dist.Normal(), shape=2) / 5)[subject], 1), y)


@pytest.mark.parametrize(("n_subjects", "method"), [(2500, "Subsampling"), (20_000, "NUTS")])
def test_nuts_runs_if_every_step_would_compute_a_long_table(n_subjects, method):
    rng = np.random.default_rng(0)
    X, subject = rng.normal(size=(n_subjects, 2)), np.arange(40_000) % n_subjects
    y = np.tanh(X.sum(axis=1) / 5)[subject] + rng.standard_t(4, 40_000)
    model = mc.Program(by_subject, X, subject, y)
    assert sample_quietly(model, chains=1, draws=10, warmup=20, rng=0).method == method
    rows, point = rng.integers(40_000, size=50), np.array([0.5, 2.0])
    expected = stats.t.logpdf(y, 4, np.tanh(X @ point / 5)[subject])
    np.testing.assert_allclose(model.rows.evaluate_rows(point, rows), expected[rows])


@pytest.mark.vector
@pytest.mark.parametrize("n_columns", [3, 8, 21])
@pytest.mark.parametrize(
    "layout", [np.array, np.asfortranarray, lambda X: np.repeat(X[::-1], 2, axis=1)[::-1, ::2]], ids=["C", "F", "steps"]
)
def test_a_matrix_that_is_read_in_place_gives_the_values_of_its_copy(layout, n_columns, monkeypatch):
    X, y = simulate("student_t", 2501, n_columns)
    copied, point = mc.Program(FUNCTIONS["student_t"], X, y), np.linspace(-0.2, 0.3, n_columns + 1)
    monkeypatch.setattr(in_place, "MIN_VALUES", 1)
    model = mc.Program(FUNCTIONS["student_t"], X := layout(X), y)
    for density in model.rows, model.density:
        np.testing.assert_equal(density.evaluate(point), copied.density.evaluate(point))
    rows = np.append(np.arange(300), np.random.default_rng(0).integers(2501, size=301))
    expected = stats.t.logpdf(y, 4, X @ point[:-1], np.exp(point[-1]))
    np.testing.assert_allclose(model.rows.evaluate_rows(point, rows), expected[rows])
    np.testing.assert_allclose(*(each.rows.evaluate_batch(point, rows)[1] for each in (model, copied)))
    np.testing.assert_equal(*(each.subsample(rows).evaluate(point) for each in (model, copied)))
    X[[0, 1]], y[[0, 1]] = X[[1, 0]], y[[1, 0]]  # which leaves the function's value as it was
    with pytest.raises(ValueError, match="has changed, and is read in place"):
        mc.sample(model)


def test_subsampling_makes_no_copy_of_a_large_matrix_and_notices_a_change():
    X, y = simulate("student_t", 120_000, 20)
    tracemalloc.start()
    posterior = mc.sample(mc.Program(FUNCTIONS["student_t"], X, y), threads=1, rng=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert posterior.method == "Subsampling"
    assert peak < X.nbytes
    model = mc.Program(FUNCTIONS["student_t"], X, y)
    X[[0, 1]], y[[0, 1]] = X[[1, 0]], y[[1, 0]]
    with pytest.raises(ValueError, match="has changed, and is read in place"):
        mc.sample(model, rng=0)


def _tall(function, as_program):
    """Of a rate and a curve's rows, on enough of those for an excerpt."""
    t, y = simulate("decay", 60_000)
    if as_program:
        return mc.Program(
            lambda m, t, y: m.observe("y", dist.Normal(function(m.param("r", dist.Normal()), t)), y), t, y
        )
    terms = lambda p, t, y: dist.Normal(function(p[0], t)).logpdf(y)  # noqa: E731
    return mc.DataTarget(terms, (t, y), 1, logprior=lambda p: -p @ p, grad="auto")


def _curve(rate, t):
    return 2 * np.exp(-rate * t)


@pytest.mark.parametrize("as_program", [True, False])
def test_the_function_reads_all_of_tall_data_only_to_be_traced_and_to_check_the_draws(as_program):
    lengths = []
    mc.sample(_tall(lambda rate, t: lengths.append(len(t)) or _curve(rate, t), as_program), rng=0)
    assert lengths.count(60_000) == 2 < len(lengths)


@pytest.mark.parametrize("as_program", [True, False])
def test_draws_are_checked_on_every_block_of_tall_data(as_program, monkeypatch):
    monkeypatch.setattr(replay, "_BLOCK_ROWS", 25_000)
    lengths, last, near = [], simulate("decay", 60_000)[0][-1], np.array([[0.7]])
    _tall(lambda rate, t: lengths.append(len(t)) or _curve(rate, t), as_program).check_draws(near)
    assert lengths == [60_000, 4096, 4096, 4096, 25_000, 25_000, 10_000]
    model = _tall(lambda rate, t: _curve(rate, t) + (isinstance(rate, float) and rate == 0.7 and t == last), as_program)
    with pytest.raises(TraceError, match="its trace gives"):
        model.check_draws(near)


@pytest.mark.parametrize("as_program", [True, False])
def test_a_trace_of_tall_data_that_differs_from_the_function_is_caught(as_program):
    """Far from the posterior, as the model is built; in one row, or in one row near the mode, by a run."""
    longest = simulate("decay", 60_000)[0].max()

    def differing(where):
        return _tall(lambda rate, t: _curve(rate, t) + (isinstance(rate, float) and where(rate, t)), as_program)

    with pytest.raises(TraceError, match="its trace gives"):
        differing(lambda rate, t: rate < -0.5)
    for method in None, mc.mcmc.NUTS():
        with pytest.raises(ValueError, match="no longer gives"):
            mc.sample(differing(lambda rate, t: t == longest), method, rng=0)
    model = differing(lambda rate, t: (t == longest) * (abs(rate - 0.7) < 0.05))
    model.check_data()
    with pytest.raises(TraceError, match="its trace gives"):
        mc.sample(model, rng=0)


def test_one_changed_or_missing_value_of_tall_data_is_refused():
    t, y = simulate("decay", 60_000)
    model = mc.Program(FUNCTIONS["decay"], t, y)
    y[7] += 0.01
    for run in mc.sample, mc.variational.laplace:
        with pytest.raises(ValueError, match="data have changed"):
            run(model, rng=0)
    t[7] = np.nan
    with pytest.raises(ValueError, match="'t' is nan at row 7"):
        mc.Program(FUNCTIONS["decay"], t, y)


def test_tall_data_may_be_named_or_in_a_table():
    def function(m, *, table, y):
        lengths.append(len(table))
        m.observe("y", dist.Normal(_curve(m.param("rate", dist.Normal()), table["t"].to_numpy())), y)

    lengths, (t, y) = [], simulate("decay", 60_000)
    mc.Program(function, table=pd.DataFrame({"t": t}), y=pd.Series(y))
    assert lengths == [60_000, 4096, 4096, 4096]


def test_a_prior_that_reads_tall_data_is_drawn_with_all_their_rows():
    def function(m, t, y):
        m.observe("y", dist.Normal(m.param("level", dist.Normal(t.sum(), 1)) * t), y)

    t, y = simulate("decay", 60_000)
    assert abs(mc.Program(function, t, y).prior.points(1, np.random.default_rng(0))[0, 0] - t.sum()) < 6


@pytest.mark.parametrize("name", ["student_t", "negative_binomial", "mixture", "hierarchy"])
def test_a_copied_subsample_is_the_prior_and_its_rows(name):
    model, rng = OTHERS[name](3000) if name in OTHERS else program(name, 3000, 3), np.random.default_rng(0)
    rows, point = rng.integers(3000, size=500), rng.normal(0, 0.3, model.dim)
    (prior, slope), (terms, slopes, _) = model.rows.evaluate_prior(point), model.rows.evaluate_batch(point, rows)
    np.testing.assert_allclose(
        np.append(*model.subsample(rows).evaluate(point)), [prior + terms.sum(), *slope + slopes]
    )


def two_predictors(m, X, y):
    mean = m.param("a", dist.Normal()) + X[:, 1:] @ m.param("b", dist.Normal(), shape=3)
    m.observe("y", dist.StudentT(4, mean, np.exp(X[:, :2] @ m.param("c", dist.Normal(), shape=2))), y)


def shared_coefficient(m, X, y):
    beta = m.param("beta", dist.Normal(), shape=4)
    m.observe("y", dist.StudentT(4, X @ beta, np.exp(beta[1])), y)


def known_scale(m, X, y):
    m.observe("y", dist.StudentT(4, X @ m.param("beta", dist.Normal(0, 1e6), shape=4), 1), y)


@pytest.mark.parametrize(
    ("function", "shift", "n_shared"),
    [(two_predictors, 0, 3), (shared_coefficient, 0, 0), (known_scale, 0, 4), (known_scale, 1e6, 4)],
)
def test_the_rows_quadratic_is_that_of_their_gradients(function, shift, n_shared):
    """A column far from zero would leave few digits in a Hessian that was summed before it was whitened."""
    X, y = simulate("student_t", 20_000, 4)
    X[:, 3] += shift
    model, exact = mc.Program(function, X, y), np.arange(20_000) % 1000 == 3
    taylor, others = traced.row_taylor(model), np.flatnonzero(~exact)
    predictor = taylor.predictor()
    assert (predictor.matrix.shape[1] if predictor else 0) == n_shared
    root = np.linalg.qr(X, mode="r") if shift else 100 * np.eye(model.dim)
    expansion = Expansion(np.full(model.dim, 0.1 * (not shift)), 0, np.zeros(model.dim), root)
    sums, factor = traced.quadratic_sums(taylor, exact, expansion, 1) @ expansion.factor, expansion.factor

    def gradient(step):
        return model.rows.evaluate_batch(expansion.point + step, others)[1] @ factor

    np.testing.assert_allclose(sums[0], gradient(0), atol=1e-6)
    np.testing.assert_allclose(sums[1:], [5 * (gradient(a / 10) - gradient(-a / 10)) for a in factor.T], atol=1e-5)


def rare_level():
    """The last column is nonzero in 30 rows, of which a subsample has none or one."""
    X, y = simulate("student_t", 100_000, 3)
    X[:, 2] = np.arange(100_000) % 3334 == 0
    return mc.Program(FUNCTIONS["student_t"], X, y)


@pytest.mark.parametrize("make", [rare_level, lambda: OTHERS["hierarchy"](100_000).prepare(1)], ids=["rare", "spread"])
def test_a_curvature_that_a_subsample_misjudges_is_measured_on_all_rows(make):
    """More rows say no more of a hierarchy's spread."""
    model = make()
    for seed in range(3):
        (mode,) = expand_at_modes(model, Request(1, None, None, 1, np.random.default_rng(seed)))
        slopes = [[model.rows.evaluate(mode.point + a)[1] for a in sign * mode.factor.T] for sign in (-1, 1)]
        assert np.abs(np.linalg.eigvals(np.subtract(*slopes) @ mode.factor / 2) - 1).max() < 0.35


def test_a_mode_that_is_not_found_is_named_though_its_coordinate_is_not_reported():
    flat = mc.Target(lambda x: -(x[0] ** 2) + 0 * x[1], 2, grad="auto")
    with pytest.raises(ModeNotFoundError, match="not reported"):
        climb_to_mode(flat.density, np.ones(2), 1.0, ["shown"])
