import ctypes
import math
import traceback

import numba
import numpy as np
import pytest
from numba import types
from scipy import LowLevelCallable, special, stats

import fastmc as mc
from tests.support.checks import assert_moments, sample_quietly
from tests.support.targets import standard_normal

DOUBLES = types.CPointer(types.float64)
SHORT = {"draws": 50, "warmup": 50, "rng": 0}


@pytest.fixture(scope="module")
def compiled():
    """A normal whose mean is the user data, or zero. It overwrites its argument, and fails beyond 1e6."""

    @numba.cfunc(types.intc(types.intp, DOUBLES, DOUBLES, DOUBLES, types.voidptr))
    def logp(dim, x, value, gradient, user_data):
        mean = numba.carray(user_data, 1, np.float64)
        value[0] = 0.0
        for j in range(dim):
            if x[j] > 1e6:
                return 0
            gradient[j] = (mean[0] if mean.ctypes.data else 0.0) - x[j]
            value[0] -= 0.5 * gradient[j] ** 2
            x[j] = np.nan
        return 1

    return logp


def test_every_way_to_give_a_density_draws_the_same(compiled):
    targets = [
        standard_normal(1),
        mc.Target(lambda x: -0.5 * x**2, 1, grad=lambda x: [-x[0]]),
        mc.Target(compiled, 1, grad=True),
        mc.Target(LowLevelCallable(compiled.ctypes), 1, grad=True),
    ]
    first, *others = (sample_quietly(target, **SHORT).draws for target in targets)
    for draws in others:
        np.testing.assert_array_equal(draws, first)


@pytest.mark.parametrize(("grad", "method"), [(True, "NUTS"), (None, "AdaptiveMetropolis")])
def test_a_compiled_density_gets_its_user_data(compiled, grad, method):
    """False alarms: 1 seed in 10,000."""
    mean = ctypes.c_double(3.0)
    callback = LowLevelCallable(compiled.ctypes, ctypes.c_void_p(ctypes.addressof(mean)))
    posterior = mc.sample(mc.Target(callback, 3, grad=grad), threads=2, rng=0)
    assert posterior.method == method
    assert_moments(posterior, 3, 1)


def test_a_compiled_failure_stops_the_run_from_any_thread(compiled):
    mean = ctypes.c_double(1e6 - 1)
    callback = LowLevelCallable(compiled.ctypes, ctypes.c_void_p(ctypes.addressof(mean)))
    with pytest.raises(RuntimeError, match=r"returned 0 at \[\d"):
        mc.sample(mc.Target(callback, 1, grad=True), init=[1e6 - 1], threads=2, rng=0)


def test_a_wrong_signature_is_refused():
    with pytest.raises(TypeError, match="must have the signature"):
        mc.Target(ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(abs), 1)


@pytest.mark.parametrize("grad", [True, None])
def test_bounds_keep_the_users_scale(grad):
    """False alarms: 1 seed in 10,000."""

    def logp(x):
        a, b, c, d = x
        assert a > 1 > -2 > b and 2 < c < 5  # noqa: PT018
        value = 2 * np.log(a - 1) - a + b + np.log(c - 2) + 3 * np.log(5 - c) - d * d / 2
        return (value, [2 / (a - 1) - 1, 1, 1 / (c - 2) - 3 / (5 - c), -d]) if grad else value

    target = mc.Target(logp, 4, grad=grad, bounds=[(1, None), (-np.inf, -2), (2, 5), (None, None)])
    assert_moments(mc.sample(target, rng=0), [4, -3, 3, 0], [np.sqrt(3), 1, 3 * stats.beta(2, 4).std(), 1])
    assert target.log_density([0, -3, 3, 0])[0] == -np.inf
    assert target.log_density([2, -3, 3, 0])[0] == pytest.approx(-5 + 3 * np.log(2))


@pytest.mark.parametrize("threads", [1, 2])
def test_an_exception_reaches_the_caller_with_its_traceback_and_point(threads):
    def fragile(x):
        if x[0] > 2.5:
            raise ZeroDivisionError("mine")
        return -0.5 * x @ x, -x

    with pytest.raises(ZeroDivisionError, match="mine") as caught:
        mc.sample(mc.Target(fragile, 1, grad=True), threads=threads, rng=0)
    assert traceback.extract_tb(caught.tb)[-1].name == "fragile"
    assert float(caught.value.__notes__[0].partition("[")[2].partition("]")[0]) > 2.5


@pytest.mark.parametrize(
    ("logp", "grad", "error", "message"),
    [
        (lambda x: -x * x, None, ValueError, r"one number, but returned shape \(2,\)"),
        (lambda x: (0.0, -x), None, ValueError, "pass grad=True"),
        (lambda x: 0.0, True, ValueError, r"must return \(value, gradient\)"),
        (lambda x: (0.0, np.zeros(3)), True, ValueError, r"shape \(3,\), but must have shape \(2,\)"),
        (lambda x: None, None, TypeError, "returned None"),
        (lambda x: 0.0, lambda x: None, TypeError, "None was returned"),
    ],
)
def test_a_wrong_return_value_is_explained(logp, grad, error, message):
    with pytest.raises(error, match=message):
        mc.sample(mc.Target(logp, 2, grad=grad))


def test_a_callback_may_keep_and_overwrite_arrays():
    kept, buffer = [], np.empty(2)

    def untidy(x):
        value = -0.5 * x @ x
        np.negative(x, out=buffer)
        x[:] = len(kept)
        kept.append(x)
        return value, buffer

    draws = sample_quietly(mc.Target(untidy, 2, grad=True), **SHORT).draws
    np.testing.assert_array_equal(draws, sample_quietly(standard_normal(2), **SHORT).draws)
    assert [x[0] for x in kept] == list(range(len(kept)))


@pytest.mark.parametrize("grad", [np.negative, None])
def test_nan_outside_the_support_is_rejected_and_counted(grad):
    """False alarms: 1 seed in 10,000."""
    target = mc.Target(lambda x: -0.5 * x @ x if x[0] > -1 else np.nan, 1, grad=grad)
    posterior = sample_quietly(target, rng=0)
    truth = stats.truncnorm(-1, np.inf)
    assert_moments(posterior, truth.mean(), truth.std())
    assert any(f"NaN at {posterior.stats['n_nan'].sum():,} proposals" in problem for problem in posterior.problems)


@pytest.mark.parametrize("factor", [-1, 0, 1.1])
@pytest.mark.parametrize("init", [None, [0, 0]])
def test_a_wrong_gradient_is_reported(factor, init):
    target = mc.Target(lambda x: (-0.5 * x @ x, -x * [1, factor]), 2, grad=True, names=["a", "b"])
    with pytest.warns(mc.ConvergenceWarning) as caught:
        posterior = mc.sample(target, draws=5, warmup=5, init=init, rng=0)
    assert "disagrees with finite differences in 'b'" in posterior.problems[0] == str(caught[0].message)


@pytest.mark.parametrize(
    "logp",
    [
        lambda x: (-np.abs(x).sum(), -np.sign(x + 1e-300)),
        lambda x: (np.float32(-1000 - 0.5 * x @ x), -x),
        lambda x: (1e12 - 0.5 * x @ x, -x),
        lambda x: (-np.sqrt(1e-14 + x @ x), -x / np.sqrt(1e-14 + x @ x)),
    ],
    ids=["kink", "float32", "large constant", "narrow"],
)
def test_a_right_gradient_is_not_reported(logp):
    points = np.array([[0, 0], [1e-7, -2e-7], *np.random.default_rng(0).normal(size=(20, 2))])
    target = mc.Target(logp, 2, grad=True)
    assert [problem for point in points for problem in target.check_gradient([point])] == []


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"dim": 0}, ValueError, "dim must be"),
        ({"dim": "2"}, TypeError, "dim must be"),
        ({"logp": 3}, TypeError, "logp must be a function"),
        ({"grad": "yes"}, TypeError, "grad must be"),
        ({"bounds": [(0, 1)]}, ValueError, "each of 2 parameters"),
        ({"bounds": (0, 1)}, ValueError, r"bounds of 'x\[0\]' must be \(low, high\)"),
        ({"bounds": [(0, 1), (2, 2)]}, ValueError, "low must be below high"),
        ({"names": ["a"]}, ValueError, "covers 1 parameters"),
        ({"names": "ab"}, TypeError, "names must be"),
    ],
)
def test_bad_arguments_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        mc.Target(**{"logp": sum, "dim": 2} | arguments)


def test_warmup_stays_where_python_floats_do_not_overflow():
    """A steep start must not throw the first steps far out. False alarms: 1 seed in 10,000."""

    def logp(x):
        return 5000 * x[0] - 1000 * math.exp(x[0]), [5000 - 1000 * math.exp(x[0])]

    posterior = mc.sample(mc.Target(logp, 1, grad=True), rng=0)
    assert_moments(posterior, special.digamma(5000) - np.log(1000), np.sqrt(special.polygamma(1, 5000)))


def test_a_subclasss_own_maps_are_used_by_every_method():
    class Shifted(mc.Target):
        def constrain(self, points):
            return super().constrain(points) + 100

        def unconstrain(self, thetas):
            return super().unconstrain(thetas - 100)

    model = Shifted(lambda x: -0.5 * x @ x, 1, grad="auto")
    for result in (mc.sample(model, rng=0), mc.variational.laplace(model, rng=0)):
        assert result["x"].mean() == pytest.approx(100, abs=0.2)
