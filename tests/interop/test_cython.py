import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import fastmc as mc
from tests.support.checks import assert_moments

EXAMPLE = Path(__file__).parents[2] / "examples" / "cython_density"


def test_get_include_holds_the_contracts():
    core = Path(mc.get_include(), "fastmc", "_core")
    assert all((core / name).is_file() for name in ("models/density.pxd", "chains/kernel.pxd", "simd/vector.h"))


def test_the_example_builds_elsewhere_and_samples_its_density(tmp_path):
    """y = x**2 / 2 + noise has mean 1/2 and variance 3/2. False alarms: 1 seed in 10,000."""
    folder = shutil.copytree(EXAMPLE, tmp_path / "example", ignore=shutil.ignore_patterns("build", "*.so"))
    environment = os.environ | {"PYTHONPATH": mc.get_include()}
    for arguments in (["setup.py", "build_ext", "--inplace"], ["sample.py"]):
        run = subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True)
        assert run.returncode == 0, run.stderr
    posterior = mc.load(folder / "banana.npz")
    assert posterior.problems == []
    assert_moments(posterior, [0, 0.5], np.sqrt([1, 1.5]))
