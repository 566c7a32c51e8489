"""Classify irises by their petals, and draw the probability curve and the decision boundary."""

import argparse
from pathlib import Path

from sklearn.datasets import load_iris

from fastlogit import LogisticRegression, plot

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", type=Path, default=Path(), help="where to write the PNG files")
folder = parser.parse_args().folder
folder.mkdir(parents=True, exist_ok=True)

iris = load_iris(as_frame=True)
species = iris.target_names[iris.target]

# One feature and two classes: the model is a single sigmoid.
width = iris.data[["petal width (cm)"]]
virginica = ["virginica" if name == "virginica" else "other" for name in species]
model = LogisticRegression().fit(width, virginica)
print(f"An iris is called virginica from a petal width of {-model.intercept_[0] / model.coef_[0, 0]:.2f} cm.")
plot.probability_curve(model, width, virginica).figure.savefig(folder / "iris_probability_curve.png")

# Two features and three classes: the boundaries are straight lines.
petals = iris.data[["petal length (cm)", "petal width (cm)"]]
model = LogisticRegression(C=10).fit(petals, species)
print(f"Petal length and width give the species of {model.score(petals, species):.0%} of the training flowers.")
plot.decision_boundary(model, petals, species).figure.savefig(folder / "iris_decision_boundary.png")

print(f"The plots are in {folder.resolve()}.")
