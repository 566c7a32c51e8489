"""Choose a lasso's strength by five folds and by leave-one-out, and plot each search in tuning.png."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

from fastlogit import LogisticRegressionCV, plot

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
X, X_test, y, y_test = train_test_split(X, y, stratify=y, random_state=0)
searches = {"five folds": {"alphas": 30}, "leave-one-out": {"cv": "loo"}}
figure, axes = plt.subplots(2, figsize=(9, 10), layout="constrained")

print(f"{'':15}{'alpha':>8}{'columns':>9}{'expected log loss':>19}{'on new rows':>13}")
for (name, options), ax in zip(searches.items(), axes, strict=True):
    model = LogisticRegressionCV(l1_ratios=[1], standardize=True, **options).fit(X, y)
    expected, found = -model.scores_.mean(axis=0).max(), log_loss(y_test, model.predict_proba(X_test))
    print(f"{name:15}{model.alpha_:8.2f}{(model.coef_ != 0).sum():9}{expected:19.3f}{found:13.3f}")
    plot.path(model, ax=ax).set_xlabel(f"alpha, chosen by {name}")
figure.savefig("tuning.png")

doubts = X.assign(chance_of_its_label=model.loo_proba_[range(len(y)), y]).nsmallest(3, "chance_of_its_label")
print("\nThe rows that the others predict worst:", doubts.iloc[:, [0, 1, -1]].round(3), sep="\n")
