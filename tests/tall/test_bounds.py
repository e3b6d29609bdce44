import mpmath
import numpy as np
import pytest
from scipy import special, stats

import fastmc as mc
from fastmc.linear.estimates import estimate
from fastmc.linear.families import FAMILIES
from fastmc.linear.likelihood import Likelihood
from fastmc.optimize import expand
from fastmc.tall.bounds import survey_rows
from tests.support.targets import glm_data

REMAINDERS = {name: family.remainder for name, family in FAMILIES.items() if family.remainder}


def derivatives(family, eta, y):
    """f'' and f''' of a row's negative log likelihood, at shape 1."""
    if family == "logistic":
        second = special.expit(eta) * special.expit(-eta)
        return second, -second * np.tanh(eta / 2)
    if family == "probit":
        second = third = 0
        for share, sign in ((y, 1), (1 - y, -1)):
            u = sign * eta
            hazard = np.exp(stats.norm.logpdf(u) - special.log_ndtr(u))
            second = second + share * hazard * (hazard + u)
            third = third + sign * share * hazard * (1 - (hazard + u) * (2 * hazard + u))
        return second, third
    return (np.exp(eta), np.exp(eta)) if family == "poisson" else (y * np.exp(-eta), -y * np.exp(-eta))


@pytest.mark.parametrize("u", [-6, 1.0024, 3.6])
def test_the_probit_oracle(u):
    expected = -mpmath.diff(lambda x: mpmath.log(mpmath.ncdf(x)), u, 3)
    assert derivatives("probit", u, 1)[1] == pytest.approx(float(expected), rel=1e-7)


@pytest.mark.parametrize("y", [0, 0.3, 1])
@pytest.mark.parametrize("family", REMAINDERS)
def test_bounds_hold_nearby_and_grow_at_their_rate(family, y):
    eta, moves = np.linspace(-20, 20, 2001)[:, None], np.linspace(-6, 6, 121)
    third = 2 * np.abs(derivatives(family, eta + moves, y)[1])
    for distance in (0, 0.5, 3):
        bound = REMAINDERS[family].third(eta, distance, y, 2, 2 * derivatives(family, eta, y)[0])
        allowed = bound * np.exp(REMAINDERS[family].rate * np.maximum(np.abs(moves) - distance, 0))
        assert (third <= allowed * (1 + 1e-12)).all()
        assert y < 1 or (third > 0.99 * allowed).any()


@pytest.mark.vector
@pytest.mark.parametrize("family", REMAINDERS)
def test_the_survey_matches_dense_algebra(family):
    X, y = glm_data(family, 1003, 6)
    rng = np.random.default_rng(1)
    weights, offset = rng.integers(0, 3, len(y)), rng.normal(0, 0.3, len(y))
    model = mc.GLM(X, y, family, weights=weights, offset=offset)
    expansion = expand(model)
    survey = survey_rows(model.design, model.response, expansion, 4.0, 1)

    rows = model.design.standardised(slice(None))
    eta, whitened = rows @ expansion.point[:7] + offset, rows @ expansion.factor[:7, :7]
    norms, shape = np.linalg.norm(whitened, axis=1), np.exp(expansion.point[7:].sum())
    second, third = (shape * weights * part for part in derivatives(family, eta, y))
    bounds = REMAINDERS[family].third(eta, 4 * norms, y, weights, second) * norms**3 / 6
    np.testing.assert_allclose(survey.bounds, bounds, rtol=1e-9)
    np.testing.assert_allclose(survey.curvatures, second * norms**2, rtol=1e-6)
    np.testing.assert_allclose(survey.skew, third * norms**2 @ whitened, atol=1e-4)
    excess = survey.reaches[weights > 0] / (REMAINDERS[family].rate * norms[weights > 0]) - 1
    assert 0 < excess.min() < excess.max() < 2e-6


@pytest.mark.parametrize("has_empty_level", [False, True])
def test_passes_leave_out_the_hessian_only_if_a_subsample_determines_every_direction(has_empty_level, monkeypatch):
    """Three rows with no events start within reach of their mode, and only a second Hessian shows them separated."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((100_000, 4))
    y = (rng.random(len(X)) < 1 / (1 + np.exp(4 - X[:, 0]))).astype(float)
    if has_empty_level:
        X[:, 3], X[:3, 3], X[:3, 0], y[:3] = 0, 1, -1, 0
    sum_rows, hessians = Likelihood._sum_rows, []

    def recorded(self, point, with_hessian, threads):
        hessians.extend([with_hessian] * (self.n_rows == len(X)))
        return sum_rows(self, point, with_hessian, threads)

    monkeypatch.setattr(Likelihood, "_sum_rows", recorded)
    model = mc.GLM(X, y, "logistic").linear
    assert model.expand(1).shortfall < 0.35
    assert all(hessians) if has_empty_level else sum(hessians) == 1
    assert estimate(model, np.zeros(5, bool), 1).is_determined[-1] != has_empty_level
