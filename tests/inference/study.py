"""A generated study, and R's figures for it. Run as a script, it writes the table that `figures.R` reads."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import logit, ndtri

ROWS = np.arange(240)


def uniform(prime):
    """Evenly spread values that no library's generator can change."""
    return ((ROWS + 1) ** 2 * prime % 1009 + 0.5) / 1009


STUDY = pd.DataFrame(
    {
        "age": np.round(50 + 10 * ndtri(uniform(101)), 1),
        "dose": np.round(np.exp(ndtri(uniform(211)) / 2), 2),
        "arm": np.array(["a", "b", "c"])[(3 * uniform(307)).astype(int)],
        "copies": 1 + ROWS % 3,
        "shift": np.round(uniform(401) - 0.5, 2),
        "stratum": (30 * uniform(503)).astype(int),
    }
)
_SCORE = 0.05 * (STUDY.age - 50) + np.log(STUDY.dose) + 0.8 * (STUDY.arm == "b") + logit(uniform(601))
STUDY["ill"] = (_SCORE > 0.5).astype(int)
STUDY["grade"] = pd.cut(_SCORE, [-np.inf, -1, 0.5, 2, np.inf], labels=["none", "mild", "bad", "worst"])


def from_r(model):
    figures = json.loads(Path(__file__).with_name("figures.json").read_text())[model]
    return {name: np.array(values) for name, values in figures.items()}


if __name__ == "__main__":
    STUDY.to_csv(sys.stdout, index=False)
