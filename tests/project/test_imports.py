"""What `import fastlogit` and a fit do to a process."""

import subprocess
import sys
import sysconfig

import pytest

# scikit-learn and SciPy look for some optional packages themselves, so every attempt is traced to whoever made it.
PRINT_IMPORTS = """
import builtins

def traced(name, globals=None, *rest, plain=builtins.__import__, **options):
    if (globals or {}).get("__name__", "").startswith(("fastlogit", "_fastlogit")):
        print(name.partition(".")[0])
    return plain(name, globals, *rest, **options)

builtins.__import__ = traced
import fastlogit
fastlogit.LogisticRegression().fit([[0], [1]], [0, 1])
"""
PRINT_LOADED = """
import sys
import joblib, narwhals.stable.v2, scipy.sparse, sklearn.linear_model, sklearn.pipeline, tqdm

before = set(sys.modules)
import fastlogit
fastlogit.LogisticRegression().fit([[0], [1]], [0, 1])
print(*{name.partition(".")[0] for name in sys.modules.keys() - before})
"""
REQUIRED = {"numpy", "scipy", "sklearn", "joblib", "narwhals", "tqdm"}
OWN = {"fastlogit", "_fastlogit_kernels"}


def printed_by(script):
    return set(
        subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout.split()
    )


@pytest.mark.parametrize("script", [PRINT_IMPORTS, PRINT_LOADED], ids=["directly", "through others"])
def test_no_optional_package_is_loaded(script):
    names = {name for name in printed_by(script) if not name.startswith("_cython_")}  # its shared types
    assert "fastlogit" in names
    assert names - sys.stdlib_module_names - REQUIRED - OWN == set()


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs a free-threaded Python")
def test_the_gil_stays_off():
    assert printed_by("import sys, fastlogit; print(sys._is_gil_enabled())") == {"False"}
