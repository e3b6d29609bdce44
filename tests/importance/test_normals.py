import numpy as np
from scipy import stats

from fastmc.geometry.normal import standard_normals


def test_standard_normals_are_normal_and_independent():
    """A row's two halves share their radii and angles. False alarms: 3 seeds in 10,000."""
    first, second = standard_normals(np.random.default_rng(0), 2, 100_000)
    assert stats.kstest(np.append(first, second), "norm").pvalue > 1e-4
    assert stats.kstest(first**2 + second**2, "chi2", (2,)).pvalue > 1e-4
    assert stats.kstest((first + second) / np.sqrt(2), "norm").pvalue > 1e-4


def test_an_odd_count_of_normals_keeps_its_shape():
    assert standard_normals(np.random.default_rng(0), 3, 5, 7).shape == (3, 5, 7)
