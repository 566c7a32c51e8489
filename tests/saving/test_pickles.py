"""Pickles of an earlier release still open, and today's hold nothing that a later one may move."""

import copy
import io
import json
import pickle
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pickled_objects import ESTIMATORS, OBJECTS, TABLE, Y2, Y3, X, observed, reloaded
from sklearn.base import clone

import fastlogit
from fastlogit import Discretizer, LogisticRegression, LogisticRegressionCV, _moved

pytestmark = pytest.mark.filterwarnings("error", "ignore::sklearn.exceptions.InconsistentVersionWarning")
DATA = Path(__file__).parents[1] / "data"
OLD = DATA / "pickles-2b2a515"
VALUES = json.loads((OLD / "values.json").read_text())


class Watching(pickle.Unpickler):
    """Lists fastlogit's names that a pickle asks for."""

    def __init__(self, content):
        super().__init__(io.BytesIO(content))
        self.names = set()

    def find_class(self, module, name):
        self.names |= {f"{module}.{name}"} if "fastlogit" in module else set()
        return super().find_class(module, name)


def old(name):
    return pickle.loads((OLD / f"{name}.pickle").read_bytes())


def assert_recorded_values(thing, name):
    rows = OBJECTS[name][1]
    found = observed(thing, None if rows is None else rows[:4])
    assert found.keys() == VALUES[name].keys()
    for member, expected in VALUES[name].items():
        if np.asarray(expected).dtype.kind == "f":
            assert_allclose(found[member], expected, rtol=1e-4 if "firth" in name else 1e-9, err_msg=member)
        else:
            assert found[member] == expected


@pytest.mark.parametrize("name", OBJECTS)
def test_an_old_pickle_opens_whole_and_can_be_pickled_again(name):
    assert_recorded_values(old(name), name)
    assert_recorded_values(pickle.loads(pickle.dumps(old(name))), name)


def test_old_pickles_open_in_a_process_that_has_imported_nothing():
    script = "import pathlib, pickle, sys; [pickle.loads(pathlib.Path(path).read_bytes()) for path in sys.argv[1:]]"
    subprocess.run([sys.executable, "-c", script, *OLD.glob("*.pickle")], check=True, cwd=DATA.parents[1])


def test_an_old_pickle_goes_on_learning_as_its_saved_file_does():
    model = old("online")
    assert_allclose(model._memory.seen.moments.sums[:, 0], X[18:].sum(axis=0))
    assert_array_equal(reloaded(model).partial_fit(X, Y3).coef_, model.partial_fit(X, Y3).coef_)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_pickle_names_only_public_classes(name):
    reader = Watching(pickle.dumps(ESTIMATORS[name][0]()))
    reader.load()
    assert set() < reader.names <= {f"fastlogit.{public}" for public in fastlogit.__all__}


def test_a_name_resolves_after_its_module_has_gone(monkeypatch):
    monkeypatch.setitem(sys.modules, "fastlogit._gone.away", None)  # so that it is removed afterwards
    _moved.keep_resolving({"fastlogit._gone.away:Share": "fractions:Fraction"})
    assert pickle.loads(b"cfastlogit._gone.away\nShare\n(I1\nI4\ntR.") == 0.25


def test_what_an_earlier_release_lacked_gets_its_default():
    for model in old("dense"), old("cross-validated"), fastlogit.load(DATA / "format-1" / "binary.fastlogit"):
        assert (np.isnan(model.gap_), model.route_) == (True, "")
        model.gap_, model.route_ = 1e-9, "Newton"
        assert {(each.gap_, each.route_) for each in (reloaded(model), copy.copy(model))} == {(1e-9, "Newton")}
    assert not hasattr(old("unfitted"), "gap_")
    for model, name in (LogisticRegression(), "handle_unknown"), (Discretizer(), "strategy"):
        expected = model.get_params()
        delattr(model, name)
        assert copy.copy(model).get_params() == expected


class Tempered(LogisticRegression):
    def __init__(self, temperature=2.0):
        super().__init__(multi_class="ovr")
        self.temperature, self.handle = temperature, lambda: None

    def __getstate__(self):
        state = super().__getstate__()
        del state["handle"]
        return state


def share_right(model, X, y):
    return np.mean(model.predict(X) == y)


def through_joblib(model):
    joblib.dump(model, file := io.BytesIO())
    return joblib.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("copied", [copy.deepcopy, through_joblib])
def test_what_only_a_pickle_can_hold(copied):
    table = TABLE.set_axis([("a", 1), pd.Timestamp(0), 2.5], axis=1)
    model = Tempered(3).fit(table, Y3)
    model.owner, model._own = "sales", [1]
    twin = copied(model)
    assert (type(twin), twin.temperature, twin.owner, twin._own) == (Tempered, 3, "sales", [1])
    assert_array_equal(twin.coef_names_, model.coef_names_)
    assert_array_equal(twin.predict_proba(table), model.predict_proba(table))
    assert callable(model.handle)

    assert copied(LogisticRegressionCV(1, cv=2, scoring=share_right).fit(X, Y2)).scoring is share_right
    with pytest.raises(ValueError, match="Give it again"):
        copied(clone(old("loaded"))).fit(X, Y2)
    by_hand = LogisticRegression()
    by_hand.coef_, by_hand.intercept_, by_hand.classes_ = [1, -1], 0, ["a", "b"]
    assert_array_equal(copied(by_hand).decision_function(X), X @ [1, -1])


def test_a_copy_remembers_that_the_fit_had_an_offset():
    model = LogisticRegression().fit(X, Y2, offset=X[:, 0])
    for each in reloaded(model), copy.deepcopy(model):
        with pytest.raises(ValueError, match="fitted with an offset"):
            each.score(X, Y2)
