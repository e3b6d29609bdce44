"""Installing as users do, into a new environment outside the checkout with the required packages alone."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.test_docs import ROOT, SNIPPET

pytestmark = pytest.mark.slow
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_a_wheel_built_from_the_sdist_runs_the_readmes_example(tmp_path):
    ignored = shutil.ignore_patterns(".*", "build", "*.so", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, tmp_path / "source", ignore=ignored)
    run(sys.executable, "-m", "build", "--outdir", "dist", "source", cwd=tmp_path)
    (sdist,), (wheel,) = tmp_path.glob("dist/*.tar.gz"), tmp_path.glob("dist/*.whl")

    suffixes = {".pyx", ".pxd", ".pxi", ".pyi", ".h", ".typed"}
    needed = {path.relative_to(ROOT).as_posix() for path in ROOT.glob("fastmc/**/*") if path.suffix in suffixes}
    with tarfile.open(sdist) as sources, zipfile.ZipFile(wheel) as binaries:
        for names in ({name.partition("/")[2] for name in sources.getnames()}, set(binaries.namelist())):
            assert needed <= names
            assert not any(Path(name).suffix == ".c" for name in names)

    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    python = tmp_path / "venv/bin/python"
    run(python, "-m", "pip", "install", wheel, cwd=tmp_path)
    example = SNIPPET.findall((ROOT / "README.md").read_text())[0]
    assert "No problems detected." in run(python, "-c", example, cwd=tmp_path)
