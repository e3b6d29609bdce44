"""Build every Cython source under fastmc/_core; docs/architecture.md describes the conventions."""

import os
import platform
import sys
import tempfile
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

CORE = Path("fastmc/_core")
GENERATED = Path("build/cython")
SHARED_UTILITIES = "fastmc._core._cyutility"

VECTOR_FLAGS = {"baseline": []}
if platform.machine().lower() in ("x86_64", "amd64"):
    VECTOR_FLAGS["avx2"] = ["-mavx2", "-mfma"]
    VECTOR_FLAGS["avx512"] = ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mfma"]

# (compile, link) flags: gcc and LLVM clang first, then Apple's clang with libomp.
OPENMP_FLAGS = [(["-fopenmp"], ["-fopenmp"]), (["-Xpreprocessor", "-fopenmp"], ["-lomp"])]
OPENMP_PROBE = "#include <omp.h>\nint main(void) { return omp_get_max_threads() < 1; }\n"

SANITIZE = bool(os.environ.get("FASTMC_SANITIZE"))  # see `make sanitize`
SANITIZER_FLAGS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-O1", "-g1"] * SANITIZE

DIRECTIVES = {
    "language_level": 3,
    "boundscheck": SANITIZE,
    "wraparound": False,
    "initializedcheck": SANITIZE,
    "cdivision": True,
    "cpow": True,
    "auto_pickle": False,
    "show_performance_hints": not SANITIZE,
}


def extension(name, source, flags=()):
    return Extension(
        name,
        [str(source)],
        include_dirs=[numpy.get_include(), "."],
        library_dirs=[str(Path(numpy.__file__).parent / "random" / "lib")],
        libraries=["npyrandom", "m"],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        extra_compile_args=["-O2", "-ftree-vectorize", "-g0", "-fno-math-errno", *flags],
        depends=[str(header) for header in CORE.rglob("*.h")],
    )


def module_name(path):
    return ".".join(path.with_suffix("").parts)


def vector_extensions(template):
    """One module per instruction set, each a single line that includes the template."""
    for level, flags in VECTOR_FLAGS.items():
        stem = template.with_name(f"{template.stem}_{level}.pyx")
        source = Path("build/vector") / stem
        if not source.exists():
            source.parent.mkdir(parents=True, exist_ok=True)
            source.write_text(f'include "{template.as_posix()}"\n')
        yield extension(module_name(stem), source, ["-O3", "-ffp-contract=fast", *flags])


class BuildExtensions(build_ext):
    """Translates only when compiling, so that no generated C reaches an sdist."""

    def finalize_options(self):
        super().finalize_options()
        self.parallel = self.parallel or os.cpu_count()

    def get_source_files(self):
        return []  # the Cython sources ship as package data

    def build_extensions(self):
        compile_flags, link_flags = self.find_openmp()
        translated = cythonize(
            self.extensions,
            build_dir=str(GENERATED),
            compiler_directives=DIRECTIVES,
            include_path=["."],
            quiet=True,
            nthreads=self.parallel if sys.platform == "linux" else 0,  # its workers need fork
            shared_utility_qualified_name=SHARED_UTILITIES,
        )
        sources = {module.name: module.sources for module in translated}
        for module in self.extensions:
            module.sources = sources[module.name]
            module.extra_compile_args += compile_flags + SANITIZER_FLAGS
            module.extra_link_args += link_flags + SANITIZER_FLAGS
        super().build_extensions()

    def find_openmp(self):
        with tempfile.TemporaryDirectory() as folder:
            probe = Path(folder, "probe.c")
            probe.write_text(OPENMP_PROBE)
            for compile_flags, link_flags in [] if os.environ.get("FASTMC_NO_OPENMP") else OPENMP_FLAGS:
                try:
                    objects = self.compiler.compile([str(probe)], folder, extra_postargs=compile_flags)
                    self.compiler.link_executable(objects, "probe", folder, extra_postargs=link_flags)
                except (CompileError, LinkError):
                    continue
                return compile_flags, link_flags
        return [], []


modules = [extension(SHARED_UTILITIES, CORE / "_cyutility.c")]
modules += [extension(module_name(source), source) for source in sorted(CORE.rglob("*.pyx"))]
modules += [module for path in sorted(CORE.rglob("*_vector.pxi")) for module in vector_extensions(path)]
setup(ext_modules=modules, cmdclass={"build_ext": BuildExtensions})
