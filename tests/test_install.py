"""Installing as users do, into a new environment outside the checkout with the required packages alone.

FASTMC_TEST_PYTHON names another interpreter to install into. CC and FASTMC_NO_OPENMP reach the builds as usual.
"""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.support.docs import ROOT, snippets

pytestmark = pytest.mark.slow
PYTHON = os.environ.get("FASTMC_TEST_PYTHON", sys.executable)
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
SHIPPED = {".pyx", ".pxd", ".pxi", ".pyi", ".h", ".typed"}


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The working tree, without anything built, as a git repository."""
    folder = tmp_path_factory.mktemp("install") / "source"
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".*", "build", "*.so", "*.egg-info", "__pycache__"))
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-m", "Copy", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def sdist(source):
    run(sys.executable, "-m", "build", "--sdist", "--outdir", "dist", source, cwd=source.parent)
    (path,) = source.parent.glob("dist/*.tar.gz")
    return path


def new_environment(folder):
    run(PYTHON, "-m", "venv", folder, cwd=folder.parent)
    return folder / "bin/python"


def assert_ships_sources_and_no_c(names):
    assert {path.relative_to(ROOT).as_posix() for path in ROOT.glob("fastmc/**/*") if path.suffix in SHIPPED} <= names
    assert not any(Path(name).suffix == ".c" for name in names)


def assert_runs_the_readmes_example(requirement, folder):
    python = new_environment(folder / "venv")
    run(python, "-m", "pip", "install", "--no-cache-dir", requirement, cwd=folder)
    output = run(python, "-c", snippets(ROOT / "README.md")[0] + "mc.show_config()", cwd=folder)
    print(run(python, "--version", cwd=folder), output)
    assert "No problems detected." in output
    assert "OpenMP: no" in output or not os.environ.get("FASTMC_NO_OPENMP")


def test_the_wheel(sdist, tmp_path):
    builder = new_environment(tmp_path / "builder")
    run(builder, "-m", "pip", "wheel", "--no-cache-dir", "--no-deps", sdist, cwd=tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert_ships_sources_and_no_c(set(archive.namelist()))
    assert_runs_the_readmes_example(wheel, tmp_path)


def test_the_sdist(sdist, tmp_path):
    with tarfile.open(sdist) as archive:
        assert_ships_sources_and_no_c({name.partition("/")[2] for name in archive.getnames()})
    assert_runs_the_readmes_example(sdist, tmp_path)


def test_a_git_url(source, tmp_path):
    assert_runs_the_readmes_example(f"git+{source.as_uri()}", tmp_path)
