"""Builds the one Cython source once for each instruction set."""

import os
import shutil
import sysconfig
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# The kernels are a package of their own, so that an unbuilt `fastlogit/` in the working directory still finds them.
PACKAGE = "_fastlogit_kernels"
AVX2 = ["-mavx2", "-mfma"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw", "-mprefer-vector-width=512"]
# Microsoft's own compiler lacks the vector types of src/simd.h, so with it there is one build, of one lane.
CLANG_CL = shutil.which("clang-cl") if sysconfig.get_platform() == "win-amd64" else None
INSTRUCTION_SETS = {"baseline": []}
if sysconfig.get_platform().endswith("x86_64") or CLANG_CL:
    INSTRUCTION_SETS |= {"avx2": AVX2, "avx512": AVX512}
elif sysconfig.get_platform().endswith("universal2"):  # macOS: one file for two processors, of which one has AVX
    for isa, flags in {"avx2": AVX2, "avx512": AVX512}.items():
        INSTRUCTION_SETS[isa] = [word for flag in flags for word in ("-Xarch_x86_64", flag)]

CHECKED = os.environ.get("FASTLOGIT_CHECKED") == "1"
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"] if CHECKED else []
# Python's own flags make signed integers wrap, which would hide their overflow from the sanitizer.
OPTIMISATION = ["-O1", "-g1", "-fno-wrapv"] if CHECKED else ["-O3", "-g0", "-fwrapv"]
FLAGS = [*OPTIMISATION, "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=fast", *SANITIZERS]
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": CHECKED,
    "initializedcheck": CHECKED,
    "wraparound": False,
    "cdivision": True,
    "auto_pickle": False,
    "freethreading_compatible": True,
}


class BuildKernels(build_ext):
    def build_extensions(self) -> None:
        folder = Path(self.build_temp)
        source = Extension(f"{PACKAGE}.kernels", ["src/kernels.pyx"])
        [translated] = cythonize(source, build_dir=str(folder), compiler_directives=DIRECTIVES, force=True)
        for extension in self.extensions:
            isa = extension.name.rpartition(".")[2]
            # A copy for each build, since object files are named after their source.
            extension.sources = [str(shutil.copy(translated.sources[0], folder / f"{isa}.c"))]
            extension.define_macros.append(("PyInit_kernels", f"PyInit_{isa}"))
            if self.compiler.compiler_type != "msvc":
                extension.extra_compile_args, extension.extra_link_args = FLAGS + INSTRUCTION_SETS[isa], SANITIZERS
            elif CLANG_CL:
                extension.extra_compile_args = [f"/clang:{flag}" for flag in FLAGS + INSTRUCTION_SETS[isa]]
        if self.compiler.compiler_type == "msvc" and CLANG_CL:
            self.compiler.initialize()  # which finds Microsoft's headers and linker
            self.compiler.cc = CLANG_CL
        self.parallel = self.parallel or True
        super().build_extensions()


setup(
    packages=[PACKAGE, *(".".join(path.parent.parts) for path in Path("fastlogit").rglob("__init__.py"))],
    package_dir={PACKAGE: "src"},
    package_data={"fastlogit": ["py.typed", "*.pyi"]},
    include_package_data=False,
    ext_modules=[
        Extension(
            f"{PACKAGE}.{isa}",
            ["src/kernels.pyx"],
            include_dirs=["src/base", numpy.get_include()],
            define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        )
        for isa in INSTRUCTION_SETS
    ],
    cmdclass={"build_ext": BuildKernels},
)
