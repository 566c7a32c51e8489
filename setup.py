"""Builds the compiled core: most modules once, and the vector kernels for each instruction set."""

import os
import shutil
import sysconfig
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# The kernels are a package of their own, so that an unbuilt `fastlogit/` in the working directory still finds them.
PACKAGE, SOURCE = "_fastlogit_kernels", Path("src")
AVX2 = ["-mavx2", "-mfma"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw", "-mprefer-vector-width=512"]
# Microsoft's own compiler lacks the vector types of simd.h, so with it there is one build, of one lane.
CLANG_CL = shutil.which("clang-cl") if sysconfig.get_platform() == "win-amd64" else None
INSTRUCTION_SETS = {"baseline": []}
if sysconfig.get_platform().endswith("x86_64") or CLANG_CL:
    INSTRUCTION_SETS |= {"avx2": AVX2, "avx512": AVX512}
elif sysconfig.get_platform().endswith("universal2"):  # macOS: one file for two processors, of which one has AVX
    for isa, flags in {"avx2": AVX2, "avx512": AVX512}.items():
        INSTRUCTION_SETS[isa] = [word for flag in flags for word in ("-Xarch_x86_64", flag)]
if only := os.environ.get("FASTLOGIT_BUILD_ISA"):
    INSTRUCTION_SETS = {only: INSTRUCTION_SETS[only]}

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
    "cpow": True,
    "auto_pickle": False,
    "binding": False,
    "freethreading_compatible": True,
}


def module_paths() -> list[Path]:
    """The .pyx files that no other includes, without their suffix."""
    paths = sorted(SOURCE.rglob("*.pyx"))
    lines = [(path.parent, line) for path in paths for line in path.read_text("utf-8").splitlines()]
    included = {folder / line.split('"')[1] for folder, line in lines if line.startswith('include "')}
    return [path.relative_to(SOURCE).with_suffix("") for path in paths if path not in included]


def extension(name: str, path: Path) -> Extension:
    return Extension(
        f"{PACKAGE}.{name}",
        [str(SOURCE / path.with_suffix(".pyx"))],
        include_dirs=[str(SOURCE / "base"), numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        depends=[str(header) for header in SOURCE.rglob("*.h")],
    )


class BuildKernels(build_ext):
    """It translates and compiles only what has changed since its last run."""

    def build_extensions(self) -> None:
        # Cython finds a package's declarations by its name.
        folder = Path(self.build_temp, PACKAGE)
        shutil.copytree(SOURCE, folder, ignore=shutil.ignore_patterns("*.so", "*.pyd"), dirs_exist_ok=True)
        sources = [str(folder / path.with_suffix(".pyx")) for path in module_paths()]
        cythonize(sources, compiler_directives=DIRECTIVES, include_path=[str(folder.parent)], quiet=True)
        for module in self.extensions:
            name, flags = module.name.rpartition(".")[2], FLAGS
            source = folder / Path(module.sources[0]).relative_to(SOURCE).with_suffix(".c")
            if name in INSTRUCTION_SETS:  # a copy for each, since object files are named after their source
                source, flags = shutil.copy2(source, folder / f"{name}.c"), FLAGS + INSTRUCTION_SETS[name]
                module.define_macros.append(("PyInit_vector", f"PyInit_{name}"))
            module.sources = [str(source)]
            if self.compiler.compiler_type != "msvc":
                module.extra_compile_args, module.extra_link_args = flags, SANITIZERS
            elif CLANG_CL:
                module.extra_compile_args = [f"/clang:{flag}" for flag in flags]
        if self.compiler.compiler_type == "msvc" and CLANG_CL:
            self.compiler.initialize()  # which finds Microsoft's headers and linker
            self.compiler.cc = CLANG_CL
        self.parallel = self.parallel or True
        super().build_extensions()


setup(
    packages=[
        *(".".join([PACKAGE, *path.parent.parts[1:]]) for path in SOURCE.rglob("__init__.py")),
        *(".".join(path.parent.parts) for path in Path("fastlogit").rglob("__init__.py")),
    ],
    package_dir={PACKAGE: str(SOURCE)},
    package_data={"fastlogit": ["py.typed", "*.pyi"]},
    include_package_data=False,
    ext_modules=[
        *(extension(isa, Path("vector")) for isa in INSTRUCTION_SETS),
        *(extension(".".join(path.parts), path) for path in module_paths() if path != Path("vector")),
    ],
    options={"build": {"build_base": "build/checked" if CHECKED else "build"}},  # or each would pass for the other
    cmdclass={"build_ext": BuildKernels},
)
