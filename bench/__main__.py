"""Run each subject, a module of this package with a `main()`, in a process with its threads pinned."""

import argparse
import os
import pkgutil
import subprocess
import sys
from pathlib import Path

NOT_SUBJECTS = {"__main__", "baseline", "chart", "datasets", "harness", "peers", "posteriors", "problems", "races"}
ONE_THREAD = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "NUMBA_NUM_THREADS": "1",
    "RAYON_NUM_THREADS": "1",
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false",
    "JAX_ENABLE_X64": "1",
    "JAX_PLATFORMS": "cpu",
}
# These hold BLAS to an older kernel, which would slow the NumPy baseline.
UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def main():
    folder = Path(__file__).parent
    subjects = [m.name for m in pkgutil.iter_modules([folder]) if m.name not in NOT_SUBJECTS]
    parser = argparse.ArgumentParser(prog="python -m bench")
    parser.add_argument("subject", nargs="*", help=f"any of: {', '.join(subjects)}; by default all")
    parser.add_argument("--save", action="store_true", help="replace each subject's file in bench/results")
    arguments = parser.parse_args()
    chosen = arguments.subject or subjects
    if unknown := set(chosen) - set(subjects):
        parser.error(f"unknown subject {unknown.pop()!r}; choose from {', '.join(subjects)}")

    environment = {name: value for name, value in os.environ.items() if name not in UNSET} | ONE_THREAD
    failed = False
    for subject in chosen:
        code = f"from bench.harness import run_subject; run_subject({subject!r}, {arguments.save})"
        command = [sys.executable, "-u", "-c", code]
        failed |= subprocess.run(command, env=environment, cwd=folder.parent).returncode != 0
    sys.exit(failed)


main()
