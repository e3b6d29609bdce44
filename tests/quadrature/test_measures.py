import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from fastmc.quadrature import RBF, Gaussian, GaussianMixture, Matern, Uniform, design
from fastmc.quadrature.draws import Draws
from fastmc.quadrature.kernels import CAUCHY
from fastmc.quadrature.measures import even_powers
from tests.support.quadrature import SMOOTHNESSES, factor, gram, make_kernel


def total(measure, kernel):
    return measure.total(measure.resolve(kernel), 1)


def quad(f, breaks):
    return integrate.quad(f, min(breaks), max(breaks), points=breaks, epsabs=1e-30, epsrel=1e-13, limit=200)[0]


@pytest.mark.parametrize("nu", SMOOTHNESSES)
@pytest.mark.parametrize("length", [0.05, 1, 1e4, 1e9])
def test_box_means_match_multiprecision_quadrature(nu, length):
    box, kernel, x = Uniform(-1, 2), make_kernel(nu, length), [-1.2, -1, 0.3, 2.1]

    def k(distance):
        return factor(nu, distance / length, mpmath.exp)

    means = [float(mpmath.quad(lambda y, at=at: k(at - y), sorted([-1, 2, np.clip(at, -1, 2)]))) / 3 for at in x]
    assert_allclose(box.kernel_mean(kernel, x), means, rtol=1e-11)
    assert_allclose(total(box, kernel), float(mpmath.quad(lambda r: k(r) * (3 - r), [0, 0.5, 3])) * 2 / 9, rtol=1e-13)


@pytest.mark.parametrize("nu", SMOOTHNESSES)
@pytest.mark.parametrize("length", [1e-5, 0.1, 0.9, 1.5, 1e5])
def test_gaussian_means_match_quadrature(nu, length):
    def expected(offset, sd):
        reach = min(60 * length, 40)
        breaks = [-reach, 0, reach]
        return quad(lambda r: factor(nu, r / length) * np.exp(-(((offset + r) / sd) ** 2) / 2), breaks) / sd

    measure, kernel, x = Gaussian(1, 4), make_kernel(nu, length), np.array([-9, 0.2, 1, 4])
    means = [expected(at - 1, 2) / np.sqrt(2 * np.pi) for at in x]
    assert_allclose(measure.kernel_mean(kernel, x), means, rtol=1e-12)
    assert_allclose(total(measure, kernel), expected(0, np.sqrt(8)) / np.sqrt(2 * np.pi), rtol=1e-12)


@pytest.mark.parametrize(("nu", "correlation"), [(np.inf, 0.7), (2.5, 0)])
def test_mixture_means_match_a_fine_grid(nu, correlation):
    covs = [np.array([[1, correlation], [correlation, 0.8]]), np.diag([0.5, 1.2])]
    centres, lengths = np.array([[0, 1], [1.5, -1]]), np.array([0.9, 1.7])
    mixture, kernel = GaussianMixture([1, 3], centres, covs), make_kernel(nu, lengths)
    axis = np.arange(-9, 9, 0.1)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    masses = sum(w * stats.multivariate_normal(m, c).pdf(grid) for w, m, c in zip([1, 3], centres, covs, strict=True))
    masses /= masses.sum()
    x = np.array([[0.3, -0.2], [2, 2]])
    assert_allclose(mixture.kernel_mean(kernel, x), gram(nu, lengths, x, grid) @ masses, rtol=1e-7)
    assert_allclose(total(mixture, kernel), masses @ mixture.kernel_mean(kernel, grid), rtol=1e-9)


def test_the_default_kernel_is_matern_unless_there_are_correlations():
    for measure in (Uniform(0, 1), Gaussian([0, 0], [1, 2]), GaussianMixture([1, 1], [0, 3], [1, 2]), np.arange(30)):
        assert design(measure, 5, rng=0).kernel.nu == 2.5
    correlated = Gaussian(0, [[1, 0.5], [0.5, 1]])
    assert isinstance(design(correlated, 5, rng=0).kernel, RBF)
    with pytest.raises(ValueError, match="correlations"):
        design(correlated, 5, kernel=Matern())


def test_polynomial_means_match_gauss_rules():
    def grid(nodes, weights):
        return np.dstack(np.meshgrid(nodes, nodes)).reshape(-1, 2), np.outer(
            weights, weights
        ).ravel() / weights.sum() ** 2

    box, box_weights = grid(*np.polynomial.legendre.leggauss(60))
    normal, normal_weights = grid(*np.polynomial.hermite_e.hermegauss(60))
    centres, covs = np.array([[1, 50], [-2, 10]]), np.array([[[1, 8], [8, 100]], [[3, -5], [-5, 30]]])
    points = np.concatenate([m + normal @ np.linalg.cholesky(c).T for m, c in zip(centres, covs, strict=True)])
    masses = np.outer([0.3, 0.7], normal_weights).ravel()
    for measure, x, weights in (
        (Uniform([1, -5], [3, 5]), box * [1, 5] + [2, 0], box_weights),
        (GaussianMixture([0.3, 0.7], centres, covs), points, masses),
        (Draws(points, masses), points, masses),
    ):
        standard = measure.standardise(x)
        assert_allclose([weights @ standard, weights @ standard**2], [[0, 0], [1, 1]], atol=1e-12)
        assert_allclose(measure.power_moments[0], weights @ even_powers(standard), atol=1e-12)
        waves = np.exp(1j * np.outer((standard**2 - 1).sum(axis=1), [0.1, 0.4]))
        assert_allclose(measure.wave_means(np.array([0.1, 0.4])), weights @ waves, atol=1e-5)


def test_measures_keep_their_own_copies():
    low, mean = np.zeros(2), np.zeros(2)
    box, gaussian = Uniform(low, [2, 3]), Gaussian(mean, 1)
    low += 1
    mean += 1
    assert (box.volume, gaussian.mean.tolist()) == (6, [0, 0])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Uniform([0, 1], [1, 1]), "high is 1 at row 1"),
        (lambda: Uniform(0, np.inf), "finite"),
        (lambda: Uniform([0, 0], [1, 1, 1]), "low has 2 values"),
        (lambda: Uniform(np.zeros(1001), 1), "at most 1,000"),
        (lambda: Gaussian([0, 0], [[1, 2], [2, 1]]), "eigenvalue -1"),
        (lambda: Gaussian([0, 0], [[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: Gaussian([0, 0], [1, 0]), "variance in cov is 0"),
        (lambda: Gaussian([0, 0], np.eye(3)), "cov has shape"),
        (lambda: GaussianMixture([1, -1], [0, 1], [1, 1]), "negative"),
        (lambda: GaussianMixture([0, 0], [0, 1], [1, 1]), "positive sum"),
        (lambda: GaussianMixture([1, 1], [0, 1], [1]), "covs has 1 entries"),
    ],
)
def test_bad_measures_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.vector
@pytest.mark.parametrize(
    ("measure", "rule"),
    [
        (Uniform([-1, -1], 1), np.polynomial.legendre.leggauss),
        (Gaussian([0, 0], 1), np.polynomial.hermite_e.hermegauss),
    ],
)
def test_the_cauchy_kernel_and_its_means_match_gauss_rules(measure, rule):
    (t, weights), lengths, x = rule(40), np.array([1.5, 4]), np.array([[0.3, -0.8], [2, 0]])
    grid, weights = np.dstack(np.meshgrid(t, t)).reshape(-1, 2), np.outer(weights, weights).ravel() / weights.sum() ** 2
    kernel = make_kernel(CAUCHY, lengths)
    assert_allclose(kernel(x, grid), gram(CAUCHY, lengths, x, grid), rtol=1e-13)
    assert_allclose(measure.kernel_mean(kernel, x), gram(CAUCHY, lengths, x, grid) @ weights, rtol=1e-7)
    assert_allclose(total(measure, kernel), weights @ kernel(grid, grid) @ weights, rtol=1e-7)
