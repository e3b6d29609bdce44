"""What every method does alike: threads, seeds, progress, Ctrl-C, and the interface of its result."""

import functools
import inspect
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

import fastmc as mc
from fastmc import quadrature, subsets
from tests.support.catalogue import COUNTS, METHODS, MODELS, OTHER_CALLS, OTHER_CHAINS, X, model_of
from tests.support.checks import interrupt_after, run_python
from tests.support.regression import grouped_data
from tests.support.targets import glm_data

pytestmark = pytest.mark.filterwarnings("ignore::fastmc.ConvergenceWarning")
OTHERS = OTHER_CHAINS | OTHER_CALLS
EVERY = [*METHODS, *OTHERS]
BRIEF = {"black box": {"max_steps": 40, "check_draws": 400}}  # accuracy is not in question here
WITHOUT_SUMMARY = ("early stopping", "minimize")
CHAINS = [
    *("default", "NUTS", "HMC", "Metropolis", "Subsampling", "Sweeps", "Confidence", "Firefly", "delayed acceptance"),
    *("SGLD", "SGHMC", "Gibbs", *OTHER_CHAINS),
]


def run(method, kind=None, **options):
    call, takes = METHODS.get(method) or (OTHERS[method], None)
    if not any(name in ("threads", "options") for name in inspect.signature(call).parameters):
        options.pop("threads", None)
    models = [model_of(kind or ("logistic" if "logistic" in takes else min(takes)))] if takes else []
    return call(*models, **{"rng": 1, **BRIEF.get(method, {}), **options})


def numbers(result):
    match result:
        case mc.sgmcmc.LDA():
            return result.transform(COUNTS.reshape(-1, 10)[:5], rng=0)
        case mc.nn.HighwayClassifier():
            return result.predict_proba(X[:5])
        case quadrature.Rule() | quadrature.Integral():
            return np.append(result.nodes, result.weights)
    if hasattr(result, "summary"):
        return np.concatenate([*result.summary().columns.values(), [getattr(result, "elbo", 0)]])
    return result.x if hasattr(result, "x") else result.bound


@pytest.mark.parametrize("method", EVERY)
def test_the_seed_alone_sets_the_result(method):
    first = numbers(run(method, threads=1))
    np.testing.assert_array_equal(numbers(run(method, threads=2, rng=np.random.default_rng(1))), first)
    if method != "integrate over draws":  # which has nothing to draw
        assert not np.array_equal(numbers(run(method, threads=1, rng=2)), first, equal_nan=True)
    with pytest.raises((TypeError, ValueError), match="rng"):
        run(method, rng="seed")


@pytest.mark.parametrize("kind", [pytest.param(kind, marks=[pytest.mark.slow] * (kind == "pymc")) for kind in MODELS])
def test_a_used_model_pickles_and_gives_the_same_draws_on_more_threads(kind):
    options = {"draws": 20, "warmup": 40, "rng": 1}
    first = mc.sample(model_of(kind), threads=1, **options).draws
    copy = pickle.loads(pickle.dumps(model_of(kind)))
    np.testing.assert_array_equal(mc.sample(copy, threads=4, **options).draws, first)
    assert not np.array_equal(first[0], first[1])
    if kind == "pymc":  # its compiled functions must be built again there
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            np.testing.assert_array_equal(mc.sample(copy, executor=pool, **options).draws, first)


@pytest.mark.parametrize("method", CHAINS)
def test_thinning_and_extending_give_the_draws_of_one_longer_run(method):
    whole = run(method, draws=30, warmup=40, thin=1, threads=1)
    parts = run(method, draws=4, warmup=40, thin=3, threads=2).extend(6)
    np.testing.assert_array_equal(parts.draws, whole.draws[:, 2::3])
    assert np.sum(parts.stats.get("rows_read", 0)) == np.sum(whole.stats.get("rows_read", 0))


@pytest.mark.parametrize("method", EVERY)
def test_progress_is_shown_only_when_asked_for(method, capsys):
    run(method)
    assert capsys.readouterr() == ("", "")
    run(method, progress=True)
    assert capsys.readouterr().err


@pytest.mark.parametrize("method", EVERY)
@pytest.mark.parametrize("seconds", [0.003, 0.05])
def test_ctrl_c_is_raised_or_keeps_the_draws_and_leaves_the_model_whole(method, seconds):
    before = numbers(run(method))
    with suppress(KeyboardInterrupt), interrupt_after(seconds):
        for _ in range(3000):  # if the interrupt were swallowed, these would outlast the time allowed
            if any("nterrupted" in problem for problem in getattr(run(method), "problems", [])):
                break
    np.testing.assert_array_equal(numbers(run(method)), before)


@functools.cache
def long_fit():
    x, y = np.random.default_rng(0).normal(size=(2, 100_000))
    return mc.regress("y ~ x", {"x": x, "y": y}, "gaussian", draws=4000, rng=0)


def many_groups():
    X, y, groups = grouped_data("negative_binomial", [200, 3000, 5000], 200_000)
    return mc.GLM(X, y, "negative_binomial", groups=groups)


def uniform(*shape):
    return np.random.default_rng(0).random(shape)


subsample = METHODS["Subsampling"][0]
deep_classifier = functools.partial(mc.nn.HighwayClassifier, depth=100, early_stopping=False)
frank_wolfe = functools.partial(quadrature.design, method="frank_wolfe", kernel=quadrature.RBF())


def cube():
    return quadrature.Uniform(np.zeros(5), 1)


# What makes the input, and work on it that takes seconds, with no chains to stop between blocks.
LONG_WORK = {
    "a wide GLM's set-up": (lambda: mc.GLM(*glm_data("logistic", 20_000, 700), "logistic"), mc.sample),
    "subsampling's set-up": (lambda: mc.GLM(*glm_data("logistic", 20_000, 400), "logistic"), subsample),
    "groups' set-up": (many_groups, lambda model: model.prepare(1)),
    "loo": (long_fit, lambda fit: fit.loo(threads=1)),
    "loo on threads": (long_fit, lambda fit: fit.loo(threads=2)),
    "predict": (long_fit, lambda fit: fit.predict(threads=1)),
    "predict on threads": (long_fit, lambda fit: fit.predict(threads=2)),
    "a deep network": (lambda: uniform(2000, 64), lambda X: deep_classifier().fit(X, X[:, 0] > X[:, 1])),
    "design": (cube, lambda measure: quadrature.design(measure, 2000)),
    "Frank-Wolfe": (cube, lambda measure: frank_wolfe(measure, 3000, candidates=2**18)),
    "a design among draws": (lambda: uniform(32_000, 40), lambda draws: quadrature.design(draws, 10, threads=1)),
    "subset SMC": (lambda: subsets.FacilityLocation(uniform(3000, 2000)), subsets.smc),
    "Gibbs": (lambda: subsets.FacilityLocation(uniform(3000, 2000)), mc.sample),
    "eigenvalues": (lambda: np.eye(1800) + 0.1 * np.cov(uniform(1800, 50)), subsets.LogDet),
}
_SLOW_TO_MAKE = ("subset SMC", "Gibbs", "eigenvalues")


@pytest.mark.parametrize("seconds", [0.02, 0.3])
@pytest.mark.parametrize("name", [pytest.param(n, marks=[pytest.mark.slow] * (n in _SLOW_TO_MAKE)) for n in LONG_WORK])
def test_ctrl_c_stops_long_work_within_a_second(name, seconds):
    make, work = LONG_WORK[name]
    given = make()
    with pytest.raises(KeyboardInterrupt), interrupt_after(seconds):
        work(given)


def test_ctrl_c_at_any_moment_of_a_threaded_pass_hangs_nothing():
    """It lands after each call of a C function in turn, as just after a lock is taken."""
    code = """
        import itertools, sys
        from fastmc._common.threads import map_blocks

        for moment in itertools.count():
            returns = itertools.count()

            def press(frame, event, _):
                if event == "c_return" and next(returns) == moment:
                    raise KeyboardInterrupt

            try:
                sys.setprofile(press)
                total = sum(map_blocks(lambda start, stop: stop - start, 60, 10, 2))
                sys.setprofile(None)
                break
            except (KeyboardInterrupt, RuntimeError):  # Thread.start may turn it into the latter
                pass
        print(total, moment > 10)
    """
    assert run_python(code, timeout=60).split() == ["60", "True"]


@pytest.mark.parametrize("method", [name for name in OTHERS if name != "linear early stopping"])
def test_every_other_result_survives_saving(method, tmp_path):
    result = run(method)
    result.save(tmp_path / "result")
    for copy in (mc.load(tmp_path / "result"), pickle.loads(pickle.dumps(result))):
        assert type(copy) is type(result)
        np.testing.assert_array_equal(numbers(copy), numbers(result))


@pytest.mark.usefixtures("close_figures")
@pytest.mark.parametrize(
    ("method", "kind"),
    [(method, None) for method in METHODS if method not in WITHOUT_SUMMARY]
    + [("VI", kind) for kind in ("grouped", "target", "network", "gamma", "program")]
    + [pytest.param("VI", "pymc", marks=pytest.mark.slow)],
)
def test_every_result_has_one_interface_and_survives_saving(method, kind, tmp_path):
    result = run(method, kind)
    result.save(tmp_path / "result")
    name = result.variables[0].name
    for copy in (mc.load(tmp_path / "result"), pickle.loads(pickle.dumps(result))):
        assert str(copy.summary()) == str(result.summary())
        assert (copy.problems, copy.exact) == (result.problems, result.exact)
        np.testing.assert_array_equal(np.sort(copy[name], axis=None), np.sort(result[name], axis=None))
        exported = copy.to_arviz().posterior[name].to_numpy()
        assert exported.reshape(-1, result.variables[0].size)[:, 0].mean() == pytest.approx(
            result.summary()["mean"][0], abs=0.2 * result.summary()["sd"][0]
        )
    assert copy.plot().axes
