"""Each script in examples/ runs, and prints what it should."""

import re
import runpy
import subprocess
import sys
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from fastlogit import _native

EXAMPLES = Path(__file__).parents[2] / "examples"
needs_cap = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def printed_by(name):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    plt.switch_backend("agg")
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("ignore", DeprecationWarning)  # as in a script
        yield printed_by
    plt.close("all")
    assert [str(each.message) for each in shown] == []


def run_under_a_cap(name, folder):
    command = [sys.executable, EXAMPLES / f"{name}.py", folder]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    assert "Warning" not in result.stderr
    return result.stdout


def row(printed, name):
    """The numbers on the line that starts with `name`."""
    [line] = (line for line in printed.splitlines() if line.startswith(f"{name}  "))
    return [float(number) for number in re.findall(r"\d+\.\d+", line)]


def test_every_example_has_a_test():
    tested = {name.removeprefix("test_") for name in globals()}
    assert {path.stem for path in EXAMPLES.glob("*.py")} <= tested


def test_quickstart(run):
    printed = run("quickstart")
    assert f"instruction set: {_native.ISA}" in printed
    ours, exact = row(printed, "fastlogit"), row(printed, "scikit-learn, newton-cholesky")
    assert ours[1] == pytest.approx(exact[1], rel=1e-6)
    assert ours[2] == pytest.approx(exact[2], abs=1e-3)


def test_iris(run, tmp_path):
    printed = run("iris")
    assert "petal width of 1.66 cm" in printed
    assert [path.read_bytes()[1:4] for path in tmp_path.iterdir()] == [b"PNG", b"PNG"]


def test_imbalanced(run):
    printed = run("imbalanced")
    default, weighted, tuned = (row(printed, name) for name in ("default", "balanced class weights", "tuned for F1"))
    recall, f1, log_loss = 2, 3, 5
    assert weighted[recall] > default[recall]
    assert tuned[f1] > default[f1]
    assert tuned[log_loss] == default[log_loss] < weighted[log_loss]


def test_flights(run):
    printed = run("flights")
    assert set(re.findall(r"^origin\[(\w+)\]", printed, re.MULTILINE)) == {"EWR", "LGA"}  # JFK is the reference
    chance, lower, upper = map(int, re.findall(r"(\d+)%", printed.splitlines()[-1]))
    assert 40 < lower < chance < upper < 70


def test_paper(run, tmp_path):
    printed = run("paper")
    ratio, lower, upper, _ = row(printed.replace("\N{NO-BREAK SPACE}", ""), "EWR")
    assert 1 < lower < ratio < upper < 1.4
    assert "| Miles (per 1000) |" in (tmp_path / "table.md").read_text(encoding="utf-8")
    assert (tmp_path / "figure.png").read_bytes()[1:4] == b"PNG"


def test_tuning(run, tmp_path):
    printed = run("tuning")
    for name in "five folds", "leave-one-out":
        alpha, expected, found = row(printed, name)
        assert 0.1 < alpha < 10
        assert max(expected, found) < 0.15
    assert (tmp_path / "tuning.png").read_bytes()[1:4] == b"PNG"


def test_scorecard(run, tmp_path):
    printed = run("scorecard")
    assert {"-9", "-8", "<missing>"} <= set(printed.split())
    assert row(printed, "AUC on new loans")[0] > 0.72
    assert row(printed, "largest difference between SQLite's points and Python's")[0] < 1e-9
    assert (tmp_path / "scorecard.png").read_bytes()[1:4] == b"PNG"


@pytest.mark.slow
@needs_cap
def test_parquet_stream(tmp_path):
    printed = run_under_a_cap("parquet_stream", tmp_path)
    size, cap = map(int, re.findall(r"(\d+) MiB", printed))
    assert size >= 4 * cap
    assert float(re.search(r"converged: True; largest error of a coefficient: (\S+)", printed)[1]) < 0.02


@pytest.mark.slow
@needs_cap
def test_click_logs(tmp_path):
    printed = run_under_a_cap("click_logs", tmp_path)
    size, cap = map(int, re.findall(r"(\d+) MiB", printed))
    loss, least_loss, chance, true_chance = map(float, re.findall(r"\d\.\d{4}", printed))
    assert size >= 4 * cap
    assert loss < 1.03 * least_loss
    assert chance == pytest.approx(true_chance, rel=0.1)
