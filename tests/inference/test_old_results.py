"""Results that commit 973dece pickled give what they gave then."""

import json
import pickle
from pathlib import Path

import pytest
from numpy.testing import assert_allclose
from pickled_results import RESULTS, observed

FOLDER = Path(__file__).parents[1] / "data" / "results-973dece"
VALUES = json.loads((FOLDER / "values.json").read_text())


@pytest.mark.filterwarnings("error", "ignore:The value of `I.age - age.mean")
@pytest.mark.parametrize("name", RESULTS)
def test_it_opens_whole_and_can_be_pickled_again(name):
    old = pickle.loads((FOLDER / f"{name}.pickle").read_bytes())
    for thing in old, pickle.loads(pickle.dumps(old)):
        assert repr(thing)
        for member, values in observed(thing, RESULTS[name][1]).items():
            assert_allclose(values, VALUES[name][member], rtol=1e-4 if "firth" in name else 1e-7, err_msg=member)
