"""From a table of loans with gaps and codes to a scorecard, its plots, and scores computed in a database.

The loans are simulated. Needs pandas, matplotlib and sqlglot. Writes scorecard.png to the current folder.
"""

import sqlite3
from contextlib import closing

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

from fastlogit import Discretizer, Scorecard, plot

NO_RECORD, NOT_ASKED = -9, -8  # the credit bureau's codes


def simulated_loans(n: int) -> tuple[pd.DataFrame, np.ndarray]:
    rng = np.random.default_rng(0)
    age, income, late = rng.integers(19, 76, n), rng.lognormal(10.5, 0.5, n).round(-2), rng.poisson(0.8, n)
    risk_of = {"car": 0, "house": -0.4, "holiday": 0.4, "debts": 0.8, "wedding": 0.3, "boat": 0}
    purpose = pd.Series(rng.choice(list(risk_of), n, p=[0.35, 0.25, 0.14, 0.25, 0.006, 0.004]))
    no_record, not_asked, undeclared = rng.random((3, n)) < [[0.06], [0.03], [0.12]]
    margins = 1.5 * np.exp((19 - age) / 12) - 0.9 * np.log(income / 36_000) + 0.6 * late + purpose.map(risk_of)
    defaulted = rng.logistic(size=n) < margins + 1.2 * no_record + 0.5 * undeclared - 3.9
    columns = {
        "age": age,
        "income": np.where(undeclared, np.nan, income),
        "late payments": np.select([no_record, not_asked], [NO_RECORD, NOT_ASKED], late),
        "purpose": purpose.mask(rng.random(n) < 0.04),
    }
    return pd.DataFrame(columns), np.where(defaulted, "default", "cleared")


past, new, outcome, new_outcome = train_test_split(*simulated_loans(30_000), random_state=0)
bins = Discretizer(6, strategy="optimal", monotone="auto", special={"late payments": [NO_RECORD, NOT_ASKED]})
card = Scorecard(bins, points=600, odds=50, double_every=20, event="default").fit(past, outcome)
print(card.table())
print(f"\nAUC on new loans  {roc_auc_score(new_outcome == 'cleared', card.points(new)):.3f}")

figure, axes = plt.subplots(2, 2, figsize=(12, 8), layout="constrained")
for column, ax in zip(past, axes.flat, strict=True):
    plot.bins(card, column, ax=ax)
figure.savefig("scorecard.png")

with closing(sqlite3.connect(":memory:")) as database:
    new.to_sql("applications", database, index=False)
    scored = pd.read_sql(f"SELECT *, {card.to_sql('sqlite')} AS points FROM applications", database)
print(f"largest difference between SQLite's points and Python's  {np.abs(scored.points - card.points(new)).max():.12f}")

lowest = scored.nsmallest(5, "points").round(0)
lowest["reasons"] = [", ".join(filter(None, names)) for names in card.reasons(lowest[new.columns], top=2)]
print(f"\nThe lowest scores:\n{lowest.to_string(index=False)}")
