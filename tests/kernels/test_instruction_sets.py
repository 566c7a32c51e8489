"""The build is chosen at import, so each of the others is tested in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from fastlogit import _native, _threads, show_config

TESTS = Path(__file__).parents[1]
KERNEL_TESTS = [
    "kernels/test_kernels.py",
    "designs/test_designs.py",
    "solvers/test_routes.py",
    "solvers/test_sgd.py::test_sgd_approaches_the_optimum",
    "estimators/test_multinomial.py::test_a_few_rows_predict_as_many_do",
    "kernels/test_instruction_sets.py::test_show_config_names_the_build_in_use",
]


def run_python(isa, *arguments):
    environment = os.environ | {"FASTLOGIT_ISA": isa, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=900)


@pytest.mark.parametrize("isa", [isa for isa in ("baseline", "avx2", "avx512") if isa != _native.ISA])
def test_the_other_builds_pass_the_kernel_tests(isa):
    if isa not in _native.SUPPORTED:
        pytest.skip(f"{isa} is not built, or this CPU does not run it")
    tests = [str(TESTS / name) for name in KERNEL_TESTS]
    result = run_python(isa, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *tests)
    assert result.returncode == 0, result.stdout[-5000:] + result.stderr


def test_show_config_names_the_build_in_use(capsys):
    isa = os.environ.get("FASTLOGIT_ISA") or _native.SUPPORTED[-1]
    show_config()
    printed = capsys.readouterr().out
    assert f"instruction set: {isa} " in printed
    assert f"threads: {_threads.thread_count()}" in printed
    assert _native.vector_lanes() == {"baseline": 2, "avx2": 4, "avx512": 8}[isa]


def test_the_choice_agrees_with_the_cpu_flags():
    if not (path := Path("/proc/cpuinfo")).exists() or os.uname().machine != "x86_64":
        pytest.skip("needs Linux on x86-64")
    flags = set(path.read_text().split())
    assert (_native.cpu_level() >= 1) == ({"avx2", "fma"} <= flags)
    assert (_native.cpu_level() == 2) == ({"avx512f", "avx512dq", "avx512vl", "avx512bw"} <= flags)


def test_a_build_that_lacks_a_module_takes_the_next_best():
    if len(_native.SUPPORTED) == 1:
        pytest.skip("there is only the baseline")
    *_, next_best, best = _native.SUPPORTED
    script = f"import sys; sys.modules['_fastlogit_kernels.{best}'] = None; import fastlogit; fastlogit.show_config()"
    assert f"instruction set: {next_best} " in run_python("", "-c", script).stdout


def test_an_unknown_instruction_set_is_refused():
    assert "FASTLOGIT_ISA is 'mmx'" in run_python("mmx", "-c", "import fastlogit").stderr
