"""Files and pickles of release 973dece keep their predictions, though the defaults that made them have changed."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pickled_objects import Y2, Y3, X
from released_models import MODELS, TABLES, predictions

import fastlogit

pytestmark = pytest.mark.filterwarnings("error", "ignore::sklearn.exceptions.InconsistentVersionWarning")
FOLDER = Path(__file__).parents[1] / "data" / "models-973dece"
VALUES = json.loads((FOLDER / "values.json").read_text())


def both(name):
    return fastlogit.load(FOLDER / f"{name}.fastlogit"), pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("name", MODELS)
def test_a_model_keeps_its_predictions_when_opened_and_stored_again(name, tmp_path):
    for model in both(name):
        fastlogit.save(model, tmp_path / "again")
        for each in model, fastlogit.load(tmp_path / "again"), pickle.loads(pickle.dumps(model)):
            found = predictions(each, MODELS[name][1])
            for method, expected in VALUES[name].items():
                assert_allclose(found[method], expected, rtol=1e-10)


def test_a_path_opens_whole():
    path = pickle.loads((FOLDER / "path.pickle").read_bytes())
    assert {name: getattr(path, name).tolist() for name in VALUES["path"]} == VALUES["path"]


def test_a_card_keeps_its_second_class_as_the_event():
    assert [card.event_ for card in both("scorecard")] == ["good", "good"]


def test_a_model_goes_on_filling_with_zero():
    for model in both("online"):
        model.partial_fit(TABLES[0], Y2)
        gap, zero = (model.predict_proba(TABLES[0].assign(height=value)) for value in (np.nan, 0.0))
        assert_allclose(gap, zero)


def test_a_model_goes_on_learning():
    for model in both("ftrl"):
        before = model.predict_log_proba(X + 50)[np.arange(len(X)), Y3].mean()
        assert model.partial_fit(X + 50, Y3).predict_log_proba(X + 50)[np.arange(len(X)), Y3].mean() > before
    assert [model.partial_fit(X, Y2).batch_size for model in both("full-batch")] == [None, None]
