import os
import shutil
from pathlib import Path

import pytest

import fastmc as mc
from tests.support.checks import run_python


def test_an_unbuilt_checkout_says_how_to_build(tmp_path):
    shutil.copytree(Path(mc.__file__).parent, tmp_path / "fastmc", ignore=shutil.ignore_patterns("*.so"))
    with pytest.raises(AssertionError, match="make build"):
        run_python(f"import sys; sys.path.insert(0, {os.fspath(tmp_path)!r}); import fastmc")


def test_importing_loads_no_optional_or_slow_package():
    script = "import sys, fastmc; print(*sys.modules)"
    assert not {"pandas", "matplotlib", "xarray", "scipy.stats", "scipy.optimize"} & set(run_python(script).split())


def test_every_extension_module_has_a_stub():
    sources = list(Path(mc.__file__).parent.rglob("*.pyx"))
    assert sources
    assert [source for source in sources if not source.with_suffix(".pyi").exists()] == []
