"""What every method does alike: threads, seeds, progress, Ctrl-C, and the interface of its result."""

import inspect
import pickle
from contextlib import suppress

import numpy as np
import pytest

import fastmc as mc
from tests.support.catalogue import METHODS, model_of
from tests.support.checks import interrupt_after

pytestmark = pytest.mark.filterwarnings("ignore::fastmc.ConvergenceWarning")
WITHOUT_SUMMARY = ("early stopping", "minimize")


def run(method, kind=None, **options):
    call, takes = METHODS[method]
    if not any(name in ("threads", "options") for name in inspect.signature(call).parameters):
        options.pop("threads", None)
    return call(model_of(kind or ("logistic" if "logistic" in takes else min(takes))), **{"rng": 1, **options})


def numbers(result):
    if hasattr(result, "summary"):
        return np.concatenate([*result.summary().columns.values(), [getattr(result, "elbo", 0)]])
    return result.x if hasattr(result, "x") else result.bound


@pytest.mark.parametrize("method", METHODS)
def test_the_seed_alone_sets_the_result(method):
    first = numbers(run(method, threads=1))
    np.testing.assert_array_equal(numbers(run(method, threads=2, rng=np.random.default_rng(1))), first)
    assert not np.array_equal(numbers(run(method, threads=1, rng=2)), first, equal_nan=True)
    with pytest.raises((TypeError, ValueError), match="rng"):
        run(method, rng="seed")


@pytest.mark.parametrize("method", METHODS)
def test_progress_is_shown_only_when_asked_for(method, capsys):
    run(method)
    assert capsys.readouterr() == ("", "")
    run(method, progress=True)
    assert capsys.readouterr().err


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seconds", [0.003, 0.05])
def test_ctrl_c_is_raised_or_keeps_the_draws_and_leaves_the_model_whole(method, seconds):
    before = numbers(run(method))
    with interrupt_after(seconds), suppress(KeyboardInterrupt):
        for _ in range(3000):  # if the interrupt were swallowed, these would outlast the time allowed
            if any("nterrupted" in problem for problem in getattr(run(method), "problems", [])):
                break
    np.testing.assert_array_equal(numbers(run(method)), before)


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
