"""The manual, the docstrings and the stub say what the code does."""

import ast
import doctest
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import fastlogit
from fastlogit import _native

ROOT = Path(__file__).parents[2]
MANUAL = sorted(ROOT.glob("docs/*.md"))
PAGES = {path.name: path for path in [ROOT / "README.md", *MANUAL, ROOT / "fastlogit/_saving/FORMAT.md"]}
TEXTS = {name: path.read_text(encoding="utf-8") for name, path in PAGES.items()}
# A block that cannot run here is marked `py`.
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
MODULES = [importlib.import_module(each.name) for each in pkgutil.walk_packages(fastlogit.__path__, "fastlogit.")]
# The public classes give the package as their module, so no module's search finds them or their methods.
CLASSES = [each for each in vars(fastlogit).values() if inspect.isclass(each)]
FOUND = [doctest.DocTestFinder().find(each, module=False if each in CLASSES else None) for each in MODULES + CLASSES]
DOCTESTS = [test for tests in FOUND for test in tests if test.examples]


@pytest.fixture
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.mark.usefixtures("scratch_folder")
@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("page", [name for name, text in TEXTS.items() if PYTHON_BLOCK.search(text)])
def test_a_pages_python_blocks_run_in_order(page):
    text, variables = TEXTS[page], {}
    for block in PYTHON_BLOCK.finditer(text):
        padding = "\n" * text.count("\n", 0, block.start(1))  # so that a traceback shows the page's line
        exec(compile(padding + block[1], PAGES[page], "exec"), variables)


@pytest.mark.usefixtures("scratch_folder")
@pytest.mark.parametrize("test", DOCTESTS, ids=lambda test: test.name)
def test_docstring_examples(test):
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    assert runner.run(test, out=report.append).failed == 0, "".join(report)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", PYTHON_BLOCK.sub("", TEXTS[page])):
        target = PAGES[page].parent / (file or page)
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", TEXTS[target.name], re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", TEXTS["README.md"], re.MULTILINE)
    assert sorted(listed) == [path.name for path in MANUAL]


def test_the_architecture_page_names_files_that_exist():
    files = re.findall(r"`([\w/]+\.(?:py|pyx|pyi|h))`", TEXTS["architecture.md"])
    assert files
    assert [file for file in files if not ((ROOT / file).exists() or (ROOT / "fastlogit" / file).exists())] == []


@pytest.mark.parametrize("name", fastlogit.__all__)
def test_the_reference_has_every_name_and_default(name):
    reference, public = TEXTS["api.md"], getattr(fastlogit, name)
    assert re.search(rf"(## |`){name}\b", reference)
    if inspect.ismodule(public):
        assert [each for each in public.__all__ if f"`{each}" not in reference] == []
    elif name != "SeparationWarning":
        for parameter in inspect.signature(public).parameters.values():
            if parameter.default is not parameter.empty and parameter.name != "y":
                assert f"`{parameter.name}={parameter.default!r}`".replace("'", '"') in reference


def test_the_stub_lists_what_the_extension_holds():
    stub = ast.parse(Path(_native.__file__).with_suffix(".pyi").read_text(encoding="utf-8"))
    declared = {node.name: node for node in stub.body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    held = {name: value for name, value in vars(_native).items() if callable(value) and not name.startswith("_")}
    # The other classes are the kernels' own scratch space.
    source = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("fastlogit/**/*.py"))
    used = set(re.findall(r"\b_native\.(\w+)", source))
    offered = {name for name, value in held.items() if not inspect.isclass(value) or name in used}
    assert offered - set(declared) == set()
    assert set(declared) - set(held) == set()
    kernels = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("src/**/*.pyx"))
    for name, node in declared.items():
        if isinstance(node, ast.FunctionDef):
            given = re.search(rf"^(?:def|cpdef \w+) {name}\((.*?)\)[ \w]*:$", kernels, re.DOTALL | re.MULTILINE)[1]
            names = re.findall(r"(\w+)(?: not None)?(?:=[^,]+)?\s*(?:,|$)", re.sub(r"\[.*?\]", "", given))
            assert [argument.arg for argument in [*node.args.args, node.args.vararg] if argument] == names, name
