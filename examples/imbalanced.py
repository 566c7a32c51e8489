"""Find a rare class in two ways: by weighting the classes, and by tuning the decision threshold.

Both trade precision for recall. Weights also distort the probabilities, which the log loss shows; a tuned threshold
leaves them as they were, and can aim at any score.
"""

import numpy as np
from sklearn.metrics import balanced_accuracy_score, f1_score, log_loss, precision_score, recall_score
from sklearn.model_selection import TunedThresholdClassifierCV, train_test_split

from fastlogit import LogisticRegression

rng = np.random.default_rng(0)
X = rng.normal(size=(20_000, 4))
y = rng.logistic(size=len(X)) < X @ [1.5, -1.0, 1.0, 0.5] - 5.7
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
print(f"{y.mean():.0%} of the rows are positive.\n")

models = {
    "default": LogisticRegression(),
    "balanced class weights": LogisticRegression(class_weight="balanced"),
    "tuned for balanced accuracy": TunedThresholdClassifierCV(LogisticRegression(), scoring="balanced_accuracy"),
    "tuned for F1": TunedThresholdClassifierCV(LogisticRegression(), scoring="f1"),
}
scores = {"precision": precision_score, "recall": recall_score, "F1": f1_score, "balanced": balanced_accuracy_score}

print(f"{'':28}", *(f"{heading:>9}" for heading in ["threshold", *scores, "log loss"]))
for name, model in models.items():
    predicted = model.fit(X_train, y_train).predict(X_test)
    row = [getattr(model, "best_threshold_", 0.5), *(score(y_test, predicted) for score in scores.values())]
    row.append(log_loss(y_test, model.predict_proba(X_test)))
    print(f"{name:28}", *(f"{value:9.3f}" for value in row))
