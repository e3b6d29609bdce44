import os
import subprocess
import sys

import pytest

from fastmc._core.platform import VECTOR_LEVEL, VECTOR_LEVELS
from tests.support.checks import run_python


@pytest.mark.parametrize("level", [level for level in VECTOR_LEVELS if level != VECTOR_LEVEL])
def test_the_other_builds_pass_the_vector_tests(level, pytestconfig):
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-m", "vector and not slow", "-p", "no:cacheprovider"],
        env=os.environ | {"FASTMC_SIMD": level},
        cwd=pytestconfig.rootpath,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("level", VECTOR_LEVELS)
def test_a_forced_build_is_the_only_one_loaded(level):
    script = "import sys, fastmc; fastmc.show_config(); print(*(m for m in sys.modules if '_vector_' in m))"
    *config, modules = run_python(script, os.environ | {"FASTMC_SIMD": level}).splitlines()
    assert config[-1].startswith(f"vector instructions: {level}")
    assert {module.rpartition("_")[2] for module in modules.split()} == {level}


def test_an_unknown_build_is_refused():
    with pytest.raises(AssertionError, match="FASTMC_SIMD is 'avx9', but this CPU runs only baseline"):
        run_python("import fastmc", os.environ | {"FASTMC_SIMD": "avx9"})
