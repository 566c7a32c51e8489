import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracle import make_data, stacked
from routes import ROUTES
from threadpoolctl import threadpool_info, threadpool_limits

from fastlogit import LogisticRegression, _native, _threads, infer
from fastlogit._designs.local import LocalDesign

THREADED = {
    "wide dense": (lambda: make_data(2000, 300), {}),
    "F order": (lambda: (np.asfortranarray((data := make_data(20_000, 30, 3))[0]), data[1]), {}),
    "tall lasso": (lambda: make_data(30_000, 30), {"l1_ratio": 1, "standardize": True}),
    "sgd": (lambda: make_data(80_000, 30), {"solver": "sgd", "random_state": 0, "tol": 1e-2}),
} | {
    name: ROUTES[name][:2]
    for name in ("sampled", "sample start", "one-hot", "class blocks", "dual classes", "dense dual classes")
}


@pytest.mark.parametrize("name", THREADED)
def test_any_number_of_threads_gives_the_same_bits(name):
    data, parameters = THREADED[name]
    X, y = data()
    first, *others = (LogisticRegression(n_jobs=n_jobs, **parameters).fit(X, y) for n_jobs in (1, 2, 7))
    for other in others:
        assert_array_equal(stacked(other), stacked(first))
        assert_array_equal(other.predict_proba(X), first.predict_proba(X))


def threaded_fit(seed):
    return LogisticRegression(n_jobs=3).fit(*make_data(20_000, 30, 2 + seed % 2, seed)).coef_.tolist()


def test_fits_from_several_threads_at_once_leave_blas_as_it_was():
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as pool:
        before = threadpool_info()
        assert list(pool.map(threaded_fit, range(8))) == list(map(threaded_fit, range(8)))
        assert threadpool_info() == before


def test_one_model_predicts_in_several_threads():
    X, y = make_data(30_000, 30)
    model = LogisticRegression(n_jobs=2).fit(X, y)
    batches = [X[:size] for size in (1, 5, 1000, 30_000)] * 10
    with ThreadPoolExecutor(4) as pool:
        for batch, chances in zip(batches, pool.map(model.predict_proba, batches), strict=True):
            assert_array_equal(chances, model.predict_proba(batch))


def test_fits_in_joblib_workers():
    X, y = make_data(20_000, 30)  # large enough to arrive as a read-only memory map
    with joblib.parallel_config("loky", inner_max_num_threads=1), joblib.Parallel(2) as parallel:
        models = parallel(joblib.delayed(LogisticRegression(C=C).fit)(X, y) for C in (1, 0.01))
        assert parallel([joblib.delayed(_threads.thread_count)()]) == [1]
    for model in models:
        assert_array_equal(model.coef_, LogisticRegression(C=model.C).fit(X, y).coef_)


def threads_that_meet(n_threads):
    """Returns only if that many threads really work at once."""
    barrier = threading.Barrier(n_threads, timeout=30)
    with _threads.using(n_threads):
        return len(set(_threads.run(lambda _: barrier.wait(), n_threads)))


@pytest.mark.skipif(sys.platform != "linux", reason="forking is safe only on Linux")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_in_the_middle_of_a_fit_has_threads_of_its_own():
    expected, barrier, pools = threaded_fit(0), threading.Barrier(2, timeout=30), []

    def fork_in_one_part(part):
        barrier.wait()
        if threading.current_thread() is threading.main_thread():
            pools.append(multiprocessing.get_context("fork").Pool(1))
        barrier.wait()

    with _threads.using(2):
        _threads.run(fork_in_one_part, 2)
    with pools[0] as pool:
        assert pool.apply_async(threaded_fit, [0]).get(120) == expected
        assert pool.apply_async(threads_that_meet, [3]).get(120) == 3


@pytest.mark.skipif(sys.platform != "linux", reason="forking is safe only on Linux")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_while_another_thread_fits_does_not_hang(monkeypatch):
    """One thread is held inside a cached property, where a lock would be taken, and another is anywhere."""
    (X, y), context, find = make_data(300, 4), multiprocessing.get_context("fork"), LocalDesign.kernel
    large = make_data(20_000, 30, 3)  # beforehand, since OpenBLAS hangs a thread that is in it during a fork
    is_inside, may_leave = threading.Event(), threading.Event()

    def held(design, *arguments):
        if design.n_rows == len(X) and threading.current_thread() is not threading.main_thread():
            is_inside.set()
            may_leave.wait(60)
        return find(design, *arguments)

    def fit():
        return LogisticRegression(n_jobs=2, standardize=True).fit(X, y)

    def fit_in_a_child():
        (child := context.Process(target=fit, daemon=True)).start()
        child.join(60)
        return child.exitcode

    def keep_fitting():
        while not may_leave.is_set():
            LogisticRegression(n_jobs=3).fit(*large)

    monkeypatch.setattr(LocalDesign, "kernel", held)
    with ThreadPoolExecutor(2) as pool:
        others = pool.submit(fit), pool.submit(keep_fitting)
        try:
            assert is_inside.wait(60)
            assert all(fit_in_a_child() == 0 for _ in range(8))
        finally:
            may_leave.set()
    assert others[0].result().converged_


@pytest.mark.parametrize(
    ("n_jobs", "variable", "expected"),
    [(None, "", 8), (None, "2,1", 2), (None, "99", 8), (None, "x", 8), (5, "1", 5), (-2, "", 7), (-99, "", 1)],
)
def test_the_number_of_threads(n_jobs, variable, expected, monkeypatch):
    monkeypatch.setattr(_threads, "_usable_cores", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    with _threads.using(n_jobs):
        assert _threads.thread_count() == expected


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity") or joblib.cpu_count() < 2, reason="needs cores to give up")
def test_the_number_of_threads_follows_a_later_affinity():
    def count():
        with _threads.using(-1):
            return _threads.thread_count()

    cores, before = os.sched_getaffinity(0), count()
    try:
        os.sched_setaffinity(0, {min(cores)})
        assert count() == 1
    finally:
        os.sched_setaffinity(0, cores)
    assert count() == before > 1


WORKER_MOVES = """
import os, threading
import numpy as np
from fastlogit import LogisticRegression

def fit():
    X = np.random.default_rng(0).normal(size=(50_000, 30))
    LogisticRegression(n_jobs=2).fit(X, X[:, 0] > X[:, 1] ** 2)

def fit_beside_the_worker():
    for thread in (0, worker):
        os.sched_setaffinity(thread, {min(cores)})
    for _ in range(5):
        fit()

cores, others = os.sched_getaffinity(0), set(os.listdir("/proc/self/task"))
fit()
(worker,) = map(int, set(os.listdir("/proc/self/task")) - others)
caller = threading.Thread(target=fit_beside_the_worker)
caller.start(), caller.join()
assert os.sched_getaffinity(worker) == cores - {min(cores)}
assert os.sched_getaffinity(0) == cores
fit_beside_the_worker()  # the process now has one core, and the worker must not leave that
assert os.sched_getaffinity(worker) == {min(cores)}
"""


@pytest.mark.skipif(sys.platform != "linux" or joblib.cpu_count() < 2, reason="needs Linux and a core to move to")
def test_a_worker_leaves_its_callers_core_but_not_the_processs():
    subprocess.run([sys.executable, "-c", WORKER_MOVES], check=True)


WORKERS_STARTED = """
import threading
import numpy as np
from fastlogit import LogisticRegression, _native

rng = np.random.default_rng(0)
X, y = rng.normal(size=(20_000, 30)), rng.integers(6, size=20_000)
for n_classes in (2, 3):
    LogisticRegression(n_jobs=4).fit(X[:100, :5], y[:100] % n_classes).predict(X[:100, :5])
expected = LogisticRegression(n_jobs=1).fit(X, y).coef_
print(_native.pool_size())
for stack_size in (2**60, 0):  # no thread can have the first
    threading.stack_size(stack_size)
    assert np.array_equal(LogisticRegression(n_jobs=3).fit(X, y).coef_, expected)
    print(_native.pool_size())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a stack size at once")
def test_workers_start_only_when_needed_and_the_caller_works_alone_if_they_cannot():
    result = subprocess.run([sys.executable, "-c", WORKERS_STARTED], capture_output=True, text=True, timeout=300)
    assert result.stdout.split() == ["0", "0", "2"], result.stderr


def test_helpers_share_the_callers_settings():
    barrier = threading.Barrier(3, timeout=30)

    def settings(part):
        barrier.wait()
        return _threads.thread_count(), np.geterr()["over"]

    with _threads.using(3), np.errstate(over="ignore"):
        assert _threads.run(settings, 3) == [(3, "ignore")] * 3


def test_an_error_reaches_the_caller_and_the_pool_goes_on():
    with _threads.using(3):
        with pytest.raises(ZeroDivisionError):
            _threads.run(lambda part: 1 / (part - 5), 64)
        assert _threads.run(lambda a: sum(_threads.run(lambda b: a * b, 4)), 8) == [6 * a for a in range(8)]
    assert threads_that_meet(3) == 3


INTERRUPTED_FITS = """
import signal, threading
import numpy as np
from threadpoolctl import threadpool_info
from fastlogit import LogisticRegression

signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs inherit an ignored one
rng = np.random.default_rng(0)
X, y = rng.normal(size=(20_000, 100)), rng.integers(400, size=20_000)
blas, expected = threadpool_info(), LogisticRegression().fit(X, y % 2).coef_
for slow in [{}, {"l1_ratio": 1}, {"solver": "sgd"}, {"solver": "sgd", "batch_size": None}]:
    model = LogisticRegression(n_jobs=2).fit(X, y % 2).set_params(tol=0, max_iter=10**9, **slow)
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    try:
        model.fit(X, y)
    except KeyboardInterrupt:
        assert np.array_equal(model.coef_, expected) and threadpool_info() == blas
        assert np.array_equal(LogisticRegression(n_jobs=2).fit(X, y % 2).coef_, expected)
        print("interrupted")
"""


def test_ctrl_c_ends_a_long_fit_and_leaves_all_as_it_was():
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    command = [sys.executable, "-c", INTERRUPTED_FITS]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert result.stdout.split() == ["interrupted"] * 4, result.stderr


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer of processor time")
def test_ctrl_c_is_heard_inside_one_large_matched_set(monkeypatch):
    (X, y), whole, residuals = make_data(8000, 2), _native.conditional_terms, []

    def interrupted(*arguments):
        residuals.append(arguments[-2])
        residuals[-1][:] = np.nan
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)
        whole(*arguments)

    monkeypatch.setattr(_native, "conditional_terms", interrupted)
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            infer(X, y, strata=np.zeros(8000))
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert np.isnan(residuals[-1]).any()  # so the kernel was left halfway
