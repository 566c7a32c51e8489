"""Results of every kind. Run as a script, it pickles what the fastlogit on the path makes of them."""

import json
import pickle
import sys
import warnings
from pathlib import Path

import numpy as np
from study import ROWS, STUDY

from fastlogit import infer

cut = 50
NEW = STUDY[:6]
COLUMNS = ["age", "dose", "arm"]


def halved(values):
    return values / 2


# How to make each, and the arguments of its predict.
RESULTS = {
    "formula": (lambda: infer("ill ~ bs(age, df=4) + center(dose) * C(arm, contr.sum)", data=STUDY), {"X": NEW}),
    "callers-variables": (lambda: infer("ill ~ I(age > cut) + halved(dose) + I(copies ^ 2)", data=STUDY), {"X": NEW}),
    "other-rows": (lambda: infer("ill ~ I(age - age.mean())", data=STUDY), {"X": NEW}),
    "empty-cell": (
        lambda: infer("ill ~ arm * C(copies)", data=STUDY[(STUDY.arm != "a") | (ROWS % 3 > 0)]),
        {"X": STUDY},
    ),
    "clustered": (
        lambda: infer(STUDY[COLUMNS], STUDY.ill, groups=ROWS % 8, sample_weight=STUDY.dose, offset=STUDY["shift"]),
        {"X": NEW[COLUMNS], "offset": NEW["shift"]},
    ),
    "separated": (lambda: infer(np.c_[STUDY.age, STUDY.ill * (ROWS < 9)], STUDY.ill), {"X": [[50, 0], [50, 1]]}),
    "ordinal": (lambda: infer("grade ~ I(age + 1e6) + arm", data=STUDY, ordinal=True), {"X": NEW}),
    "matched": (lambda: infer("ill ~ dose + arm", data=STUDY, strata="stratum"), {"X": NEW, "strata": ROWS[:6] // 3}),
    "multinomial": (lambda: infer(STUDY[COLUMNS], STUDY.grade), {"X": NEW[COLUMNS]}),
    "firth": (lambda: infer("ill ~ dose + arm", data=STUDY[:40], firth=True), {"X": NEW}),
    "firth-multinomial": (lambda: infer(STUDY[["dose"]][:40], STUDY.arm[:40], firth=True), {"X": NEW[["dose"]]}),
    "bootstrap": (lambda: infer(STUDY[COLUMNS], STUDY.ill).bootstrap(20, 0), None),
}


def observed(thing, arguments):
    """What a user can see of it, as JSON can hold it."""
    found = {"table": thing.to_frame(), "limits": thing.conf_int(0.9)}
    if arguments is not None:
        found |= {"predict": np.array(thing.predict(**arguments))[:, :12], "cov": thing.cov, "lr_test": thing.lr_test}
        found |= {"wald_tests": thing.wald_tests().to_frame(), "odds_ratios": thing.odds_ratios().to_frame()}
        if "strata" not in arguments:
            found["effects"] = thing.marginal_effects().to_frame()
    return {name: np.asarray(value, float).tolist() for name, value in found.items()}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder, values = Path(sys.argv[1]), {}
    for name, (make, arguments) in RESULTS.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(thing := make()))
        values[name] = observed(thing, arguments)
    (folder / "values.json").write_text(json.dumps(values) + "\n")
