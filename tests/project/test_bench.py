"""The benchmarks' harness: its judge, its verdicts and its reports. Nothing here depends on a speed."""

import json
import math
import os
import subprocess
import sys
import threading
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

ROOT = Path(__file__).parents[2]
if os.name != "posix" or not (ROOT / "bench").is_dir():
    pytest.skip("the benchmarks need a checkout and POSIX process groups", allow_module_level=True)
sys.path.append(str(ROOT))  # bench is not installed

from bench import cores, draws, glmnet, processes, race, reference, report, sweep, targets  # noqa: E402
from bench.cache import CACHE_VARIABLE  # noqa: E402
from bench.datasets import DATA_VARIABLE  # noqa: E402
from bench.errors import Failed, Skipped  # noqa: E402
from bench.heat import Entry, Heat  # noqa: E402
from bench.peers import PEERS, preload  # noqa: E402
from bench.problem import GAP, Problem  # noqa: E402
from bench.targets import figure, paths, scaling  # noqa: E402
from bench.timing import Run, duration, tighten, tolerances_from  # noqa: E402
from bench.workloads import thinned  # noqa: E402

# The peers are called in the spelling that all of scikit-learn's versions take.
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning:sklearn")


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setenv(DATA_VARIABLE, str(tmp_path / "no data"))
    monkeypatch.delenv(processes.PYTHONS_VARIABLE, raising=False)
    for folder in Path(__file__).parents[:2]:  # for the jobs below, and their helpers
        monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


def small_problem(classes=2, density=None, **penalty):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 8)) * (rng.random((200, 8)) < (density or 1))
    y = (X @ rng.normal(size=(8, classes)) + rng.gumbel(size=(200, classes))).argmax(axis=1)
    return Problem(sp.csr_matrix(X) if density else X, y, **penalty)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("density", [None, 0.5])
def test_objective_is_scikit_learns(classes, density):
    problem = small_problem(classes, density, C=3, l1_ratio=0.25)
    model = LogisticRegression().fit(problem.X, problem.y)
    loss = log_loss(problem.y, model.predict_proba(problem.X), normalize=False)
    wanted = 3 * loss + 0.375 * np.square(model.coef_).sum() + 0.25 * np.abs(model.coef_).sum()
    assert problem.objective((model.coef_, model.intercept_)) == pytest.approx(wanted, rel=1e-12)


def test_intercept_is_penalised_only_on_request():
    free = Problem(np.zeros((2, 1)), np.array([0, 1]))
    loss = math.log1p(math.exp(2)) + math.log1p(math.exp(-2))
    assert free.objective(([0], 2)) == pytest.approx(loss)
    assert replace(free, penalised_intercept=True).objective(([0], 2)) == pytest.approx(loss + 2)


@pytest.mark.parametrize("penalised_intercept", [False, True])
@pytest.mark.parametrize("density", [None, 0.5])
@pytest.mark.parametrize(("classes", "l1_ratio"), [(2, 0), (2, 0.5), (2, 1), (3, 0), (3, 1)])
def test_reference_meets_its_lower_bound(classes, l1_ratio, density, penalised_intercept):
    problem = small_problem(classes, density, C=0.5, l1_ratio=l1_ratio, penalised_intercept=penalised_intercept)
    optimum = reference.optimum(problem)
    assert optimum["lower_bound"] == pytest.approx(problem.objective(reference.solve(problem)), rel=GAP)
    rng = np.random.default_rng(0)
    wrong = rng.normal(size=(problem.n_margins, 8)), rng.normal(size=problem.n_margins)
    assert problem.lower_bound(wrong) < optimum["objective"] < problem.objective(wrong)


@pytest.mark.parametrize(("classes", "l1_ratio"), [(2, 1), (3, 0), (3, 1)])
def test_the_quick_bound_is_tight_whatever_is_proposed(classes, l1_ratio, monkeypatch):
    problem = small_problem(classes, C=0.5, l1_ratio=l1_ratio)
    least, fit = problem.objective(reference.solve(problem)), reference.fastlogit_model
    assert reference.certified(problem) == pytest.approx({"objective": least, "lower_bound": least}, rel=GAP / 10)
    monkeypatch.setattr(reference, "fastlogit_model", lambda problem, **_: fit(replace(problem, C=0.51)))
    found = reference.certified(problem)
    assert found["objective"] > least * (1 + GAP)
    assert least * (1 - GAP / 10) < found["lower_bound"] < least * (1 + 1e-12)
    assert reference.optimum(problem)["objective"] == pytest.approx(least, rel=1e-12)


def test_reference_of_float32_is_found_in_float64():
    problem = small_problem()
    single = replace(problem, X=problem.X.astype(np.float32))
    assert single.lower_bound(reference.solve(single)) == pytest.approx(
        reference.optimum(single)["objective"], rel=1e-12
    )


def test_gap_rejects_a_near_miss_and_nan():
    problem = small_problem()
    (coef, intercept), least = reference.solve(problem), reference.optimum(problem)["objective"]
    assert abs(problem.gap((coef, intercept), least)) < 1e-12
    assert problem.gap((coef * 1.01, intercept), least) > GAP
    with np.errstate(invalid="ignore"):
        assert problem.gap((coef * np.nan, intercept), least) == np.inf


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_one_wrong_point_fails_a_path(l1_ratio):
    problem, Cs = small_problem(l1_ratio=l1_ratio), [0.1, 1, 10]
    answers, optima = [reference.solve(replace(problem, C=C)) for C in Cs], reference.path_optima(problem, Cs)
    assert abs(paths.worst_gap(problem, Cs, answers, optima)) < 1e-9
    answers[1] = answers[0]
    assert paths.worst_gap(problem, Cs, answers, optima) > GAP


def test_tolerance_tightens_only_until_the_answer_is_right():
    runs = list(tighten(lambda tol: tol, lambda tol: tol**2 / 2, tolerances_from(0.02), budget=0))
    assert [run["tol"] for run in runs] == [0.02, 0.01, 0.003, 0.001]


def entry(name, seconds, gap=0.0, error=""):
    return Entry(name, [Run(tol=None, seconds=seconds, gap=gap)], error)


@pytest.mark.parametrize(
    ("our_gap", "peers", "ratio", "verdict"),
    [
        (0, [entry("slow", 9), entry("quick", 6)], 6, "met"),
        (0, [entry("slow", 9), entry("quick", 4)], 4, "missed"),
        (0, [entry("slow", 9), entry("quick but wrong", 1, 1e-3)], 9, "met"),
        (0, [entry("late", 7, 1e-3, processes.OUT_OF_TIME)], 7, "met"),
        (0, [entry("late", 2, 1e-3, processes.OUT_OF_TIME)], 2, "undecided"),
        (0, [Entry("absent", error="skipped")], None, "no peer"),
        (0, [Entry("crashed", error="exit status 1")], None, "undecided"),
        (2e-6, [entry("slow", 9)], None, "FAILED"),
    ],
)
def test_only_right_answers_count(our_gap, peers, ratio, verdict):
    heat = Heat("work", "problem", 5, entry("fastlogit", 1, our_gap), peers)
    assert (heat.ratio, heat.verdict) == (ratio, verdict)
    assert figure.from_heat(heat).result == verdict.replace("no peer", "skipped")


def test_bounds_point_the_right_way():
    assert [figure.at_least("", value, 2).result for value in (1, 3, np.nan)] == ["missed", "met", "missed"]
    assert [figure.at_most("", value, 2).result for value in (1, 3, np.nan)] == ["met", "missed", "missed"]


@pytest.mark.parametrize("got", [[1, 2.001], [1, np.nan], [[1, 2]]])
def test_a_wrong_answer_is_not_timed(got):
    with pytest.raises(Failed, match="probabilities"):
        figure.check("probabilities", got, [1, 2], 1e-6)


def job(ending):
    yield "first"
    if ending == "raise":
        raise ValueError("no\ngood")
    if ending == "die":
        os._exit(3)
    threading.Event().wait()


@pytest.mark.parametrize(("ending", "message"), [("raise", "ValueError: no good"), ("die", "exit status 3")])
def test_a_broken_job_keeps_its_results(ending, message):
    results, error = processes.stream(job, ending)
    assert results == ["first"]
    assert error.startswith(message)


@pytest.mark.parametrize("run", [processes.stream, partial(processes.stream_forked, setup=preload)])
def test_an_endless_job_is_stopped(run):
    assert run(job, "never", cap=0.2)[1] == processes.OUT_OF_TIME


@pytest.mark.skipif(not scaling.CLEAR_REFS.exists(), reason="needs Linux")
def test_peak_memory_sees_what_was_freed_again():
    np.ones(30_000_000)  # an earlier peak must not count
    peak = scaling.PeakMemory()
    np.ones(10_000_000)
    assert 70e6 < peak.extra_bytes() < 200e6


def test_thinning_keeps_each_class():
    X, y = thinned(np.arange(1000)[:, None], np.arange(1000) // 999, rows=100)
    assert X.ravel().tolist() == [*range(0, 999, 10), 999]
    assert y.tolist() == [0] * 100 + [1]


def test_a_table_is_encoded_with_its_crosses():
    pd = pytest.importorskip("pandas")
    size, colour = np.array([1.0, 2, np.nan, 3] * 2), ["red"] * 4 + ["blue"] * 4
    table = pd.DataFrame({"size": size, "colour": colour, "name": list("abcdefgh"), "constant": 1})
    filled, levels = np.nan_to_num(size, nan=2)[:, None], np.eye(2).repeat(4, axis=0)
    X = draws.encode(np.random.default_rng(0), table, is_scaled=False, is_crossed=True)
    assert X.tolist() == np.hstack([filled, levels, filled * levels]).tolist()


@pytest.mark.parametrize(("to_beat", "tried"), [(9, [10, 0.1, 0.01, 0.001, 0.0032, 0.0032]), (0.001, [10, 0.1, 0.1])])
def test_a_peer_ends_at_its_loosest_right_tolerance_unless_it_is_behind(to_beat, tried):
    def run(tol, budget):
        return Run(tol=tol, seconds=0.01 if tol > 1 else 0.1, gap=0.05 * tol**2)

    assert [each["tol"] for each in sweep.climb(run, None, to_beat)] == pytest.approx(tried, rel=0.02)


@pytest.mark.parametrize(("classes", "density"), [(2, 0.5), (3, None)])
def test_glmnet_is_asked_for_the_same_optimum(classes, density):
    try:
        glmnet.check_installed()
    except Skipped as reason:
        pytest.skip(str(reason))
    problem = small_problem(classes, density, C=0.5, l1_ratio=1)
    assert abs(problem.gap(PEERS["glmnet"].fit(problem, 1e-13), reference.optimum(problem)["objective"])) < GAP


@pytest.mark.slow
def test_cores_times_each_count_of_threads(tmp_path, capsys):
    assert cores.main(["iris", "shirts"], tmp_path)
    assert len(saved(tmp_path / "cores")[1]["iris"]) == len(cores.COUNTS)
    assert "Skipped shirts" in capsys.readouterr().out


def test_text_stays_in_its_cell():
    assert report.markdown_table(["a"], [["|w|"]]) == "| a |\n| --- |\n| \\|w\\| |"
    assert [duration(seconds) for seconds in (12.34, 0.9999, 0.0123, 4.5e-6)] == ["12.3 s", "1 s", "12.3 ms", "4.5 µs"]


def saved(stem):
    return stem.with_suffix(".md").read_text("utf-8"), json.loads(stem.with_suffix(".json").read_text())["results"]


def test_each_target_fails_alone(tmp_path, monkeypatch):
    def absent():
        raise Skipped("pip install it")

    def broken():
        yield figure.at_least("half", 1, 2)
        raise KeyError("oops")

    monkeypatch.setattr(targets, "TARGETS", {"a": [absent, broken], "b": [lambda: [figure.at_least("last", 3, 2)]]})
    assert not targets.main([], tmp_path)
    table, results = saved(tmp_path / "targets")
    assert [row["result"] for row in results] == ["skipped", "missed", "FAILED", "met"]
    assert "pip install it" in table
    assert "KeyError: 'oops'" in table


def test_a_missing_peer_is_skipped(monkeypatch):
    monkeypatch.setattr(processes, "installed", lambda: {sys.executable: {}})
    assert race.enter("glum", "cancer", small_problem(), 1e-3, 60).error.startswith("skipped: pip install glum")


@pytest.mark.slow
def test_race_writes_a_table_and_a_chart(tmp_path):
    pytest.importorskip("matplotlib")
    command = ["race", "cancer", "shirts", "--peers", "sklearn-newton-cholesky@0.1", "--output", tmp_path]
    done = subprocess.run([sys.executable, "-m", "bench", *command], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    table, [heat] = saved(tmp_path / "race")
    assert heat["ours"]["runs"][-1]["gap"] <= GAP
    assert heat["peers"][0]["runs"][0]["gap"] > GAP >= heat["peers"][0]["runs"][-1]["gap"]
    assert f"{heat['ratio']:.1f}×" in table
    assert "Skipped shirts: apt install dataset-fashion-mnist" in table
    assert (tmp_path / "race.png").read_bytes().startswith(b"\x89PNG")


def test_the_sweep_counts_only_races_that_both_sides_finished():
    late = entry("late", 99, 1e-3, processes.OUT_OF_TIME)
    races = [(0, entry("peer", 2)), (0, entry("peer", 8)), (0, late), (1e-3, entry("peer", 50))]
    heats = [Heat("0 work", "problem", 2, entry("fastlogit", 1, gap), [peer], "text") for gap, peer in races]
    heats.append(Heat("1 work", "problem", 2, Entry("fastlogit", error=sweep.UNJUDGED), [late], "text"))
    assert "| all | 2 | 4.0× | 2.0× | 1 | 1 | 1 |" in sweep.summary(heats)[0]


@pytest.mark.slow
def test_the_sweep_writes_a_table_and_a_picture(tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    problem = small_problem(3)
    monkeypatch.setitem(draws.KINDS, "small tables", lambda rng: ("a $table$", problem.X, problem.y))
    monkeypatch.setattr(sweep, "collect", lambda job, *args, package: list(job(*args)))
    monkeypatch.setattr(sweep, "RIDGE", "sklearn-newton-cholesky")
    monkeypatch.setattr(sweep, "LASSO", "sklearn-saga")
    processes._host.cache_clear()  # an earlier one would read another cache
    assert sweep.main(0, [0], 30, False, tmp_path)
    table, [heat] = saved(tmp_path / "sweep")
    assert heat["peers"][0]["runs"][0]["gap"] > GAP >= abs(heat["ours"]["runs"][0]["gap"])
    assert f"| all | 1 | {heat['ratio']:.1f}× |" in table
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")
