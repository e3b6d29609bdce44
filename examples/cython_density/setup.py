"""Build with `python setup.py build_ext --inplace`, and then run sample.py."""

from Cython.Build import cythonize
from setuptools import Extension, setup

import fastmc as mc

extension = Extension("banana", ["banana.pyx"], include_dirs=[mc.get_include()])
setup(ext_modules=cythonize([extension], include_path=[mc.get_include()], build_dir="build"), py_modules=[])
