"""The tools around scikit-learn: callbacks, skops and MLflow, and contributions."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracle import Problem, fit_quietly, make_data, stacked
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastlogit
from fastlogit import LogisticRegression, LogisticRegressionCV
from fastlogit._designs.local import LocalDesign

VERSION = tuple(map(int, sklearn.__version__.split(".")[:2]))
has_callbacks = pytest.mark.skipif(VERSION < (1, 9), reason="scikit-learn has callbacks from 1.9 on")
if VERSION >= (1, 9):
    from sklearn import callback


def table(n_classes=2):
    X, y = make_data(300, 4, n_classes)
    columns = {"size": X[:, 0] + 5, "kind": pd.Categorical.from_codes((X[:, 1] > 0) + 2 * (X[:, 2] > 1), list("abcd"))}
    return pd.DataFrame(columns | {"text": np.where(X[:, 3] > 0, "up", None), "age": X[:, 2]}), y


class Recorder(callback.FitCallback if VERSION >= (1, 10) else object):
    def __init__(self, n_steps=None, failing=None):
        self.events, self.models, self.n_steps, self.failing = [], [], n_steps, failing

    def setup(self, estimator, context):
        self.events.append("setup")

    def teardown(self, estimator, context):
        self.events.append("teardown")

    def on_fit_task_begin(self, estimator, context):
        self.events.append(f"begin {context.task_name}")

    def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
        self.events.append(f"end {context.task_name}")
        self.models += [fitted_estimator] * (fitted_estimator is not None)
        if context.task_name == self.failing:
            raise KeyError("from a callback")
        return len(self.models) == self.n_steps


@pytest.mark.skipif(VERSION >= (1, 9), reason="scikit-learn has callbacks")
def test_an_old_scikit_learn_is_named():
    with pytest.raises(ImportError, match=r"need scikit-learn 1\.9"):
        LogisticRegression().set_callbacks()


@has_callbacks
@pytest.mark.parametrize(("n_columns", "n_classes", "l1_ratio"), [(5, 2, 0), (5, 3, 0.5), (400, 2, 1)])
def test_callbacks_see_the_model_of_each_step(n_columns, n_classes, l1_ratio):
    (X, y), recorder = make_data(200, n_columns, n_classes), Recorder()
    X[:, 0] += 1e6  # which the solver shifts
    model = LogisticRegression(l1_ratio=l1_ratio).set_callbacks(recorder).fit(X, y)
    steps = ["begin newton-step", "end newton-step"] * (len(model.history_["objective"]) + 1)
    assert recorder.events == ["setup", "begin fit", *steps, "end fit", "teardown"]
    problem = Problem(X, y, l1_ratio=l1_ratio)
    objectives = [problem.objective(stacked(each)) for each in recorder.models]
    assert_allclose(objectives[:-1], model.history_["objective"], rtol=1e-8)
    assert_array_equal(recorder.models[-1].predict_proba(X), model.predict_proba(X))
    assert problem.gap(stacked(model)) < 1e-6


@has_callbacks
@pytest.mark.filterwarnings("error")
def test_a_callback_stops_the_fit():
    (X, y), recorder = table(), Recorder(n_steps=2)
    model = LogisticRegression().fit(X[["size", "age"]], y).set_callbacks(recorder).fit(X, y)
    assert (model.converged_, len(model.history_["objective"])) == (False, 2)
    assert recorder.events[-3:] == ["end newton-step", "end fit", "teardown"]
    assert_array_equal(recorder.models[1].predict_proba(X), model.predict_proba(X))


@has_callbacks
@pytest.mark.parametrize("failing", ["newton-step", "fit"])
def test_a_failing_callback_leaves_the_model_as_it_was(failing):
    (X, y), recorder = make_data(), Recorder(failing=failing)
    model = LogisticRegression().fit(X, y).set_callbacks(recorder)
    before = dict(vars(model))
    with pytest.raises(KeyError, match="from a callback"):
        model.fit(X[:, :2], y)
    assert recorder.events[-1] == "teardown"
    assert vars(model).keys() == before.keys()
    assert all(vars(model)[name] is value for name, value in before.items())


@has_callbacks
@pytest.mark.parametrize("parameters", [{"solver": "sgd", "tol": 0}, {"solver": "ftrl"}, {"multi_class": "ovr"}])
def test_other_fits_are_one_task(parameters):
    X, y = make_data(n_classes=3)
    for fit in lambda model: model.fit(X, y), lambda model: model.fit_batches([(X, y)]):
        fit(LogisticRegression(**parameters).set_callbacks(recorder := Recorder()))
        assert recorder.events == ["setup", "begin fit", "end fit", "teardown"]


@has_callbacks
def test_callbacks_follow_clones_and_pipelines_but_are_not_saved(tmp_path):
    X, y = make_data()
    clone(LogisticRegression().set_callbacks(recorder := Recorder())).fit(X, y).save(tmp_path / "model")
    n_events = len(recorder.events)
    fastlogit.load(tmp_path / "model").fit(X, y)
    assert len(recorder.events) == n_events > 4

    class Propagated(Recorder, *([callback.AutoPropagatedCallbackMixin] if VERSION >= (1, 10) else [])):
        max_propagation_depth = None

    make_pipeline(StandardScaler(), LogisticRegression()).set_callbacks(recorder := Propagated()).fit(X, y)
    assert "end newton-step" in recorder.events


@pytest.mark.skipif(VERSION < (1, 10), reason="scikit-learn routes metadata to callbacks from 1.10 on")
def test_the_scoring_monitor_gets_weights_and_validation_rows():
    (X, y), weights = make_data(), np.arange(200) % 3
    monitor = callback.ScoringMonitor(scoring_train="neg_log_loss")
    model = LogisticRegression().set_callbacks(monitor).fit(X, y, weights)
    wanted = -log_loss(y, model.predict_proba(X), sample_weight=weights)
    assert monitor.get_logs().train_scores[-1]["neg_log_loss"] == pytest.approx(wanted)
    with sklearn.config_context(enable_metadata_routing=True):
        monitor = callback.ScoringMonitor(scoring_val="neg_log_loss")
        monitor.set_on_fit_task_end_request(X_val=True, y_val=True)
        model.set_callbacks(monitor).fit(X[:150], y[:150], X_val=X[150:], y_val=y[150:])
    wanted = -log_loss(y[150:], model.predict_proba(X[150:]))
    assert monitor.get_logs().val_scores[-1]["neg_log_loss"] == pytest.approx(wanted)


def test_fit_refuses_an_argument_that_nothing_takes():
    with pytest.raises(TypeError, match="unexpected keyword argument 'sample_weights'"):
        LogisticRegression().fit(*make_data(), sample_weights=1)
    with sklearn.config_context(enable_metadata_routing=True), pytest.raises(TypeError, match="sample_weights"):
        LogisticRegression().fit(*make_data(), sample_weights=1)


@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(handle_missing="indicator", l1_ratio=1),
        LogisticRegression(hash_bits=8, crosses=[("kind", "text")]),
        LogisticRegression(solver="ftrl"),
        LogisticRegressionCV(alphas=2, cv=2),
        fastlogit.Scorecard(),
    ],
)
def test_skops_needs_to_trust_only_public_classes(model):
    skops = pytest.importorskip("skops.io")
    X, y = table()
    dumped = skops.dumps(model := clone(model).fit(X, y))
    parts = ["Discretizer", "LogisticRegression"] if isinstance(model, fastlogit.Scorecard) else []
    loaded = skops.loads(dumped, trusted=[f"fastlogit.{name}" for name in [type(model).__name__, *parts]])
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


def test_mlflow_saves_in_its_default_format(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.chdir(tmp_path)
    mlflow = pytest.importorskip("mlflow")
    X, y = table()
    model, trusted = fit_quietly(X, y), ["fastlogit.LogisticRegression"]
    mlflow.sklearn.save_model(model, "model", skops_trusted_types=trusted, pip_requirements=[])
    assert Path("model/model.skops").exists()
    assert_array_equal(mlflow.sklearn.load_model("model").contributions(X), model.contributions(X))
    assert_array_equal(mlflow.pyfunc.load_model("model").predict(X), model.predict(X))


def by_swapping(model, X, background, weights=None):
    """The mean change of the margin when one column takes each background row's value."""
    shares = []
    for name in X.columns:
        swapped = (
            model.decision_function(X.assign(**{name: background[name].array.take([at] * len(X))}))
            for at in range(len(background))
        )
        shares.append(model.decision_function(X) - np.average(list(swapped), axis=0, weights=weights))
    return np.stack(shares, axis=1)


@settings(max_examples=8)
@given(st.sampled_from([2, 3]), st.sampled_from([0, 1]), st.booleans(), st.integers(0, 250))
def test_contributions_are_what_swapping_a_column_changes(n_classes, l1_ratio, has_missing, first):
    X, y = table(n_classes)
    X = X.assign(age=X.age.mask(X.age > 0.5)) if has_missing else X
    rows, weights = X.iloc[first : first + 30], np.arange(30) % 4 + 1
    model = LogisticRegression(l1_ratio=l1_ratio, handle_missing="indicator").fit(rows, y[first : first + 30], weights)
    new = X.iloc[:5].assign(text=["up", None, "unseen", "up", None])
    assert_allclose(model.contributions(new), by_swapping(model, new, rows, weights), atol=1e-12)
    assert_allclose(model.contributions(new, X.iloc[-3:]), by_swapping(model, new, X.iloc[-3:]), atol=1e-12)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_contributions_are_shaps_values(n_classes):
    shap = pytest.importorskip("shap")
    X, y = table(n_classes)
    model, dummies = fit_quietly(X, y), pd.get_dummies(X.fillna({"text": "zz"}), dtype=float)
    dummies = dummies[["size", "kind_a", "kind_b", "kind_c", "kind_d", "text_up", "text_zz", "age"]].to_numpy()
    values = shap.LinearExplainer(model, shap.maskers.Independent(dummies, len(X))).shap_values(dummies)
    assert_allclose(model.contributions(X), np.add.reduceat(values, [0, 1, 5, 7], axis=1), atol=1e-12)


def partial_fits(X, y):
    model = LogisticRegression()
    return model.partial_fit(X[:80], y[:80], [0, 1]).partial_fit(X[80:], y[80:])


@pytest.mark.parametrize(
    "fit",
    [
        LogisticRegression(solver="sgd", tol=0, max_iter=2).fit,
        LogisticRegression(solver="ftrl").fit,
        LogisticRegressionCV(alphas=2, refit=False).fit,
        lambda X, y: LogisticRegression().fit(sp.csr_array(X), y).sparsify(),
        lambda X, y: LogisticRegression().fit_batches([(X[:80], y[:80]), (X[80:], y[80:])]),
        lambda X, y: LogisticRegression(l1_ratio=1, C=0.05).fit(X, y),
        partial_fits,
    ],
)
def test_every_way_to_fit_keeps_the_mean_through_files_and_pickles(fit, tmp_path):
    X, y = make_data(200, 12)
    model = fit(X := X + np.arange(12), y)
    model.save(tmp_path / "model")
    coef = model.coef_.toarray() if sp.issparse(model.coef_) else model.coef_
    assert coef.any()
    for each in model, fastlogit.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        for rows in X, sp.csr_array(X):
            assert_allclose(each.contributions(rows), (X - X.mean(axis=0)) * coef, atol=1e-12)


def test_each_label_has_its_contributions():
    X, _ = make_data()
    model = fit_quietly(X, X[:, :1] > 0, labels="multilabel")
    assert_allclose(model.contributions(X), ((X - X.mean(axis=0)) * model.coef_)[..., None])


@pytest.mark.parametrize("order", "CF")
def test_a_tall_fit_takes_no_pass_for_the_mean(monkeypatch, order):
    (X, y), weights, kernel = make_data(100_000, 8), np.arange(100_000) % 3, LocalDesign.kernel
    kernels = []

    def noted(design, *arguments):
        kernels.append(kernel(design, *arguments))
        return kernels[-1]

    monkeypatch.setattr(LocalDesign, "kernel", noted)
    model = fit_quietly(np.asarray(X, order=order), y, weights)
    assert [each.n_rows for each in kernels].count(len(X)) == 1  # the solver's, whose first pass finds the moments
    assert_allclose(model.contributions(X[:9]), (X[:9] - np.average(X, axis=0, weights=weights)) * model.coef_)


def test_a_model_without_the_mean_asks_for_a_background(tmp_path):
    X, y = make_data(200, 12)
    LogisticRegression(l1_ratio=1, C=0.05).fit(X, y).save(tmp_path / "lasso")
    edited, earlier = fastlogit.load(tmp_path / "lasso"), Path(__file__).parents[1] / "data"
    edited.coef_ = np.ones((1, 12))
    for model in (
        edited,
        fit_quietly(X, y).partial_fit(X, y),
        fastlogit.load(earlier / "format-1" / "binary.fastlogit"),
        pickle.loads((earlier / "pickles-2b2a515" / "dense.pickle").read_bytes()),
    ):
        rows = X[:, : model.n_features_in_]
        with pytest.raises(ValueError, match="Pass the training rows, or a sample, as background"):
            model.contributions(rows)
        assert_allclose(model.contributions(rows, rows), (rows - rows.mean(axis=0)) * model.coef_)


def test_contributions_refuse_what_has_none():
    X, y = table()
    with pytest.raises(NotFittedError):
        LogisticRegression().contributions(X)
    with pytest.raises(ValueError, match="A hashed model has no contributions"):
        fit_quietly(X, y, hash_bits=6).contributions(X)
    with pytest.raises(ValueError, match="row 7, column 'age'"):
        fit_quietly(X, y).contributions(X.assign(age=X.age.mask(X.index == 7, np.inf)))
    wide = sp.eye_array(50_000, format="csr")
    with pytest.raises(ValueError, match="Ask for fewer rows"):
        fit_quietly(wide[:10], np.arange(10) % 2).contributions(wide)
