import numpy as np
import pytest
from scipy import optimize

import fastmc as mc
from fastmc import dist
from fastmc.optimize import ModeNotFoundError
from fastmc.optimize.mode import find_mode


def gaussian(mean, root):
    def logp(x):
        z = root @ (x - mean)
        return -0.5 * z @ z, -root.T @ z

    return mc.Target(logp, len(mean), grad=True)


@pytest.mark.parametrize("scales", [np.ones(5), np.logspace(-6, 6, 5), np.full(5, 1e-5), np.full(5, 1e7)])
def test_a_correlated_gaussian_on_any_scales(scales):
    rng = np.random.default_rng(0)
    root, mean = rng.standard_normal((5, 5)) / scales, 30 * scales * rng.standard_normal(5)
    found = find_mode(gaussian(mean, root))
    np.testing.assert_allclose(root @ (found.mode - mean), 0, atol=1e-4)
    np.testing.assert_allclose(np.linalg.svd(root @ found.factor)[1], 1, rtol=1e-4)
    assert (np.tril(found.root, -1) == 0).all()


def test_bounds_put_the_jacobian_in_the_mode():
    gamma = mc.Target(lambda x: (4 * np.log(x[0]) - 2 * x[0], 4 / x - 2), 1, grad=True, bounds=[(0, None)])
    found = find_mode(gamma)
    np.testing.assert_allclose([np.exp(found.mode[0]), found.root[0, 0] ** 2], [2.5, 5], rtol=1e-4)


def test_an_undeclared_support_is_backed_away_from():
    def logp(x):
        return (4 * np.log(x[0]) - 200 * x[0], 4 / x - 200) if x[0] > 0 else (-np.inf, x)

    assert find_mode(mc.Target(logp, 1, grad=True), np.array([0.5])).mode[0] == pytest.approx(0.02)


def test_it_leaves_a_saddle():
    wells = mc.Target(lambda x: (2 * x[0] ** 2 - x[0] ** 4, 4 * x - 4 * x**3), 1, grad=True)
    assert abs(find_mode(wells).mode[0]) == pytest.approx(1)


def test_a_wide_spacing_whitens_a_flat_top():
    quartic = mc.Target(lambda x: (-((x[0] / 50) ** 4), -4 * x**3 / 50**4), 1, grad=True)
    assert 25 < find_mode(quartic, spacing=1).factor[0, 0] < 50


@pytest.mark.parametrize(
    "logp",
    [
        lambda x: (-np.logaddexp(0, -x).sum(), 1 / (1 + np.exp(x))),
        lambda x: (-0.5 * x.sum() ** 2, -x.sum() * np.ones(2)),
        lambda x: (x.sum(), np.ones(2)),
        lambda x: (-np.inf, x),
    ],
    ids=["plateau", "ridge", "unbounded", "nowhere"],
)
def test_no_mode_is_refused(logp):
    with pytest.raises(ModeNotFoundError):
        find_mode(mc.Target(logp, 2, grad=True))


def test_a_hierarchy_has_a_mode_only_if_its_groups_differ_enough():
    """With the effects at their best, the profile over their log sd is known in closed form."""

    def groups(m, y):
        effects = m.param("effects", dist.Normal(0, m.param("tau", dist.HalfNormal(2))), shape=20)
        m.observe("y", dist.Normal(effects, 1), y)

    y = np.linspace(-4, 4, 20)
    tau = optimize.brentq(lambda t: t**2 * (y @ y) / (1 + t**2) ** 2 - 19 - t**2 / 4, 1, 5)
    model = mc.Program(groups, y)
    assert model.constrain(find_mode(model).mode)[0] == pytest.approx(tau, rel=1e-3)
    with pytest.raises(ModeNotFoundError, match=r"grows without bound.*laplace"):
        find_mode(mc.Program(groups, y / 2))


def test_bad_arguments_are_refused():
    bowl = mc.Target(lambda x: (-0.5 * x @ x, -x), 2, grad=True)
    with pytest.raises(TypeError, match="Wrap a log density"):
        find_mode(lambda x: -x @ x)
    with pytest.raises(ValueError, match="start has shape"):
        find_mode(bowl, [1, 2, 3])
    with pytest.raises(ValueError, match="spacing must be positive"):
        find_mode(bowl, spacing=0)


def test_init_is_read_on_the_users_scale():
    def logp(x):
        near, far = -50 * (x[0] - 1) ** 2, -50 * (x[0] - 9) ** 2
        return np.logaddexp(near, far), -100 * (x - (1 if near > far else 9))

    model = mc.Target(logp, 1, grad=True, bounds=[(0, None)])
    assert model.constrain(find_mode(model, init=[8]).mode)[0] == pytest.approx(9, abs=0.01)
    for method in (find_mode, mc.variational.laplace):
        with pytest.raises((TypeError, ValueError), match="init"):
            method(mc.GLM([1, 2, 3], [0, 1, 0], "logistic"), init="junk")


def test_the_mode_is_also_given_on_the_users_scale():
    """Under a flat prior it is the least-squares fit."""
    rng = np.random.default_rng(0)
    X, y = rng.normal(50, 10, (40, 2)), rng.normal(size=40)
    model = mc.GLM(X, y, "gaussian", prior_scale=1e6)
    for found in (find_mode(model), mc.optimize.expand(model)):
        np.testing.assert_allclose(found.x[:3], np.linalg.lstsq(np.c_[np.ones(40), X], y)[0], rtol=1e-6)
        assert found.names == ["Intercept", "x0", "x1", "sigma"]


@pytest.mark.parametrize("height", [0, -1e6, -1e10])
def test_differences_find_the_mode_of_a_skewed_ridge_at_any_height(height):
    rng = np.random.default_rng(0)
    turn = np.linalg.qr(rng.normal(size=(20, 20)))[0] * np.logspace(-2, 2, 20)
    centre = rng.normal(size=20) / 30

    def logp(x):
        z = (x - centre) @ turn
        return height + np.sum(z - np.exp(z))

    found = find_mode(mc.Target(logp, 20))
    np.testing.assert_allclose((found.x - centre) @ turn, 0, atol=2e-3)
    np.testing.assert_allclose(np.linalg.svd(turn.T @ found.factor)[1], 1, atol=0.02)


def test_differences_serve_far_from_the_origin():
    found = find_mode(mc.Target(lambda x: -np.sum(((x - 1e9) / 0.01) ** 2) / 2, 3), init=np.full(3, 1e9 + 1))
    np.testing.assert_allclose(found.x - 1e9, 0, atol=1e-5)
    np.testing.assert_allclose(found.at_mode.sd, 0.01, rtol=0.02)


def test_a_flat_ridge_with_no_gradient_has_no_mode():
    with pytest.raises(ModeNotFoundError, match="flat along a ridge"):
        find_mode(mc.Target(lambda x: -((x[0] - x[1] - 1) ** 2), 2))


@pytest.mark.parametrize("grad", [None, "auto"])
@pytest.mark.parametrize("hour", [0.2, 7.0, 23.9])
def test_the_mode_of_an_angle_ignores_its_limits(hour, grad):
    def logp(x):
        return 0.5 * np.cos((x[0] - hour) * np.pi / 12) - (x[1] - 1) ** 2

    model = mc.Target(logp, 2, grad=grad, bounds=[(0, 24), (None, None)], periodic=[0])
    for init in (None, [(hour + 11) % 24, 0]):
        found = find_mode(model, init=init)
        np.testing.assert_allclose(found.x, [hour, 1], atol=1e-3)
        np.testing.assert_allclose(found.at_mode.sd, [2**0.5, 2**-0.5], rtol=1e-2)


@pytest.mark.parametrize(
    ("logp", "message"),
    [
        (lambda x: -((x[0] + x[1] - 1) ** 2), "flat along a ridge"),
        (lambda x: -((3 * x[0] - x[1] - 1) ** 2), "flat along a ridge"),
        (lambda x: -x[0] - x[1] ** 2 if x[0] >= 0 else -np.inf, "edge of its support"),
    ],
)
def test_without_a_gradient_a_missing_mode_is_explained(logp, message):
    rng = np.random.default_rng(0)
    for size in range(30):
        with pytest.raises(mc.optimize.ModeNotFoundError, match=message):
            find_mode(mc.Target(logp, 2), init=size * np.abs(rng.normal(size=2)))
