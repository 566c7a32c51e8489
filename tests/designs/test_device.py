"""Fits where X lies, on array-api-strict's devices, which refuse to become NumPy.

FASTLOGIT_TEST_TORCH=cpu or cuda runs them through PyTorch too, and cuda through CuPy and JAX if they are installed.
"""

import os
import pickle
import sys
import tracemalloc
import warnings

import array_api_strict as strict
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracle import PROMISED_GAP, Problem, fit_quietly, make_data, stacked
from scipy.special import expit, softmax
from sklearn.datasets import load_breast_cancer, load_digits

import fastlogit
from fastlogit import LogisticRegression, LogisticRegressionCV, SeparationWarning, logistic_path
from fastlogit._designs.design import Plan
from fastlogit._device import arrays, models, storage
from fastlogit._inputs.data import read_data

TORCH_DEVICE = os.environ.get("FASTLOGIT_TEST_TORCH")
needs_torch = pytest.mark.skipif(not TORCH_DEVICE, reason="set FASTLOGIT_TEST_TORCH to cpu or cuda")
if TORCH_DEVICE:
    import torch


def on_strict(values, device="device1"):
    return strict.asarray(values, device=strict.Device(device))


def on_torch(values):
    return torch.asarray(np.array(values), device=TORCH_DEVICE)


def fetched(array):
    if isinstance(array, type(on_strict(0))):
        return np.from_dlpack(array)
    return array.cpu().numpy() if hasattr(array, "cpu") else array.get() if hasattr(array, "get") else np.asarray(array)


@pytest.fixture
def off_host(monkeypatch):
    """Tensors on the CPU then go the way of those on a GPU."""
    monkeypatch.setattr(arrays, "HOST_KINDS", ())


@pytest.fixture(params=["strict", *["torch"] * bool(TORCH_DEVICE), *["cupy", "jax"] * (TORCH_DEVICE == "cuda")])
def send(request):
    if request.param == "strict":
        yield on_strict
    elif request.param == "torch":
        request.getfixturevalue("off_host")
        yield on_torch
    elif request.param == "cupy":
        yield pytest.importorskip("cupy").asarray
    else:
        jax = pytest.importorskip("jax")
        jax.config.update("jax_enable_x64", True)
        yield jax.numpy.asarray
        jax.config.update("jax_enable_x64", False)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(storage, "MOST_BLOCK", 30_000)


def embeddings(n_rows, n_columns, n_classes):
    rng = np.random.default_rng(0)
    y, mixing = np.arange(n_rows) % n_classes, rng.normal(size=(n_columns, n_columns))
    X = 0.3 * rng.normal(size=(n_classes, n_columns))[y] + rng.normal(size=(n_rows, n_columns))
    return (X / np.arange(1, n_columns + 1) ** 0.7 @ mixing + 1).astype(np.float32), y


def check_optimal(model, X, y, weights=None, offset=None, **parameters):
    problem, coef = Problem(X, y, weights, offset, **parameters), stacked(model)
    assert problem.gap(coef) <= PROMISED_GAP
    assert problem.shortfall(coef) - 1e-12 <= model.gap_ <= PROMISED_GAP
    assert type(model.coef_) is type(model.intercept_) is type(model.classes_) is np.ndarray


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(("n_classes", "labels"), [(2, "class"), (2, "soft"), (4, "class"), (4, "soft")])
@pytest.mark.parametrize("size", [1, 40])
def test_every_pass_agrees_with_the_kernels(send, n_classes, labels, size):
    (X, y), rng = make_data(150, 4, n_classes), np.random.default_rng(0)
    y = y if labels == "class" else np.where(y[:, None] % 2, np.eye(n_classes)[y], rng.dirichlet([1] * n_classes, 150))
    n_margins = 1 if n_classes == 2 else n_classes
    rest, X[::3, 1] = (rng.integers(3, size=150), rng.normal(size=(150, n_margins))), 0
    coef, step = size * rng.normal(size=(2, 5, n_margins))

    def answers(design):
        design = design.shifted(np.arange(4.0))
        point = design.evaluate(coef)
        moved, curvature, whole = design.dual_change(point, step), design.curvature_moments(point), Plan.whole(design)
        subsets = slice(None), whole.rows == 4, np.isin(whole.rows, [1, 3, 4]), whole.margins == n_margins - 1
        return [
            *(point.loss, point.gradient, design.hessian_product(point, step), design.gradient_magnitudes(coef)),
            *(moved.gradient, moved.divergence, moved.largest_drop, design.advantages(step)),
            *(curvature.total, curvature.sums, curvature.squares, design.moments.sums, design.moments.squares),
            *(design.hessian(point, Plan(whole.rows[kept], whole.margins[kept])) for kept in subsets),
            design.columns(np.r_[0, 2]).evaluate(coef[[0, 2, -1]]).gradient,
        ]

    ours, theirs = (read_data(each, y, *rest, labels=labels, allow_device=True).design for each in (send(X), X))
    assert_array_equal(ours.nonzero_weights(), theirs.nonzero_weights())
    for got, wanted in zip(answers(ours), answers(theirs), strict=True):
        assert_allclose(got, wanted, rtol=1e-9, atol=1e-11 * np.max(np.abs(wanted)))


@settings(max_examples=25)
@given(
    st.integers(0, 2**16),
    st.sampled_from([2, 3]),
    st.sampled_from([np.float32, np.float64, np.int16]),
    st.fixed_dictionaries(
        {"C": st.sampled_from([0.01, 1, 100]), "l1_ratio": st.sampled_from([0, 0.5, 1])},
        optional={
            "fit_intercept": st.just(False),
            "standardize": st.just(True),
            "lower_bounds": st.just(-0.1),
            "penalty_factor": st.just([0, 1, 2, 1, 1]),
        },
    ),
)
def test_any_penalty_reaches_the_optimum(seed, n_classes, dtype, parameters):
    (X, y), rng = make_data(200, 5, n_classes, seed), np.random.default_rng(seed)
    X = (X * [3, 10, 1000, 5, 2] + [0, 300, 0, 0, 1]).astype(dtype)
    weights, offset = rng.integers(3, size=200), rng.normal(size=200 if n_classes == 2 else (200, 3))
    model = fit_quietly(*map(on_strict, (X, y, weights, offset)), **parameters)
    check_optimal(model, X, y, weights, offset, **parameters)


def timestamps():
    X, y = make_data(300, 3)
    return X * [1, 1e3, 0] + [0, 1.7e9, 5], y


ROUTES = {
    "a sample's fit, float32 passes": (lambda: embeddings(60_000, 20, 2), {}),
    "float32 passes, proximal Newton": (lambda: embeddings(20_000, 20, 3), {"l1_ratio": 1, "C": 0.01}),
    "principal components": (lambda: embeddings(2500, 220, 24), {}),
    "class blocks": (lambda: embeddings(3000, 30, 30), {}),
    "a Hessian": (lambda: make_data(1500, 220), {"C": np.inf}),
    "a diagonal": (lambda: make_data(2000, 1500), {"C": 1e-4}),
    "working sets": (lambda: make_data(100, 600), {"l1_ratio": 1}),
    "Hessian": (timestamps, {}),
}


@pytest.mark.parametrize("route", ROUTES)
def test_each_route_reaches_the_optimum(send, route):
    (X, y), parameters = ROUTES[route][0](), ROUTES[route][1]
    model = fit_quietly(send(X), y, **parameters)
    assert route in model.route_
    check_optimal(model, X, y, **parameters)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_without_room_for_a_hessian_the_leading_components_serve(send, monkeypatch, n_classes):
    monkeypatch.setattr(storage, "LEAST_ROOM", 1_500_000)
    X, y = embeddings(1000, 200, n_classes)
    model = fit_quietly(send(X), y)
    assert "principal components" in model.route_
    check_optimal(model, X, y)


def test_labels_share_their_passes(send):
    (X, _), rng = embeddings(2000, 20, 2), np.random.default_rng(0)
    y, weights, offset = X[:, :8] - 1 > rng.logistic(size=(2000, 8)), rng.random(2000), rng.normal(size=(2000, 8))
    model = fit_quietly(send(X), send(y), weights, offset, labels="multilabel", class_weight={0: 1, 1: 3})
    assert model.route_.startswith("L-BFGS for all labels at once:")
    for k in range(8):
        problem = Problem(X, y[:, k], weights * (1 + 2 * y[:, k]), offset[:, k])
        assert problem.gap(stacked(model)[:, [k]]) < PROMISED_GAP


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_group_lasso_is_the_hosts(send, n_classes):
    X, y = make_data(200, 6, n_classes)
    ours, theirs = (
        fit_quietly(each, y, l1_ratio=1, C=0.05, penalty_groups=np.arange(6) // 2, tol=1e-7) for each in (send(X), X)
    )
    assert_allclose(stacked(ours), stacked(theirs), atol=1e-5)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("rank", ["blocks", "principal", "whole"])
def test_the_models_invert_the_hessian(send, rank, fit_intercept):
    """With all components leading, the principal model is each class's own block."""
    (X, y), rng = embeddings(300, 6, 3), np.random.default_rng(0)
    design, (coef, gradient) = read_data(send(X), y, allow_device=True).design, 0.1 * rng.normal(size=(2, 7, 3))
    stiffness = np.append(np.arange(1.0, 7), 0.5 if fit_intercept else np.inf)[:, None]
    standard = models.Standard(design, design.moments, stiffness)
    scaled = standard.design(design, np.inf, single=False)
    if rank == "principal":
        model = models.PrincipalModel(scaled, models.Components(scaled, standard, 6), coef, stiffness, 6)
    else:
        model = models.DeviceHessian(scaled, standard, coef, stiffness, rank == "whole")
    rows = np.column_stack([X, np.ones(300)])
    chances = softmax(rows @ coef, axis=1)
    couplings = chances[:, :, None] * (np.eye(3) - chances[:, None]) * (1 if rank == "whole" else np.eye(3))
    hessian = np.einsum("ikl,ia,ib->kalb", couplings, rows, rows).reshape(21, 21)
    wanted = np.linalg.solve(hessian + np.diag(np.tile(np.minimum(stiffness[:, 0], 1e30), 3)), gradient.ravel("F"))
    assert_allclose(model.solve(gradient).ravel("F"), wanted, rtol=1e-5, atol=1e-10)


def test_a_factor_damps_a_matrix_that_rounding_left_indefinite(send, monkeypatch):
    monkeypatch.delattr(type(on_strict(0)), "mT")  # which CuPy 13 lacks
    matrix = send(np.array([[1, 1 + 1e-9], [1 + 1e-9, 1]]))
    solved = models.Factor(arrays.Device(matrix), matrix, 0.0, 0.0).solve(send(np.ones(2)))
    assert_allclose(fetched(solved), 0.5, rtol=1e-5)


@pytest.fixture
def crossings(monkeypatch):
    """The sizes in bytes of all that reaches or leaves a device."""
    sizes, kind, put = [], type(on_strict(0)), strict.asarray

    def counted(method):
        def leave(array, *arguments, **options):
            sizes.append(array._array.nbytes)
            return method(array, *arguments, **options)

        return leave

    def arrive(values, **options):
        array = put(values, **options)
        sizes.append(array._array.nbytes)
        return array

    for name in "__dlpack__", "__float__", "__int__", "__bool__":
        monkeypatch.setattr(kind, name, counted(getattr(kind, name)))
    monkeypatch.setattr(strict, "asarray", arrive)
    return sizes


@pytest.mark.parametrize(("n_rows", "n_columns", "n_classes"), [(4000, 300, 2), (2500, 110, 24)])
def test_only_vectors_and_coefficients_cross(crossings, monkeypatch, n_rows, n_columns, n_classes):
    X, y = embeddings(n_rows, n_columns, n_classes)
    X, counts = on_strict(X), []
    for most_block in 1 << 30, 1 << 20:
        monkeypatch.setattr(storage, "MOST_BLOCK", most_block)
        crossings.clear()
        model = fit_quietly(X, y)
        n_passes, coef_size = int(model.route_.split(": ")[1].split()[0]), stacked(model).nbytes
        assert "diagonal:" not in model.route_
        assert max(crossings) <= max(8 * n_rows, coef_size)  # so no Hessian, and no margins of many classes
        assert sum(crossings) <= 4 * 8 * n_rows + 6 * n_passes * coef_size
        counts.append(len(crossings))
    assert counts[1] < 1.3 * counts[0]  # so nothing crosses for each block


def test_cross_validation_scores_on_the_device(crossings):
    X, y = embeddings(3000, 8, 10)
    X = on_strict(X)
    crossings.clear()
    LogisticRegressionCV(alphas=[1, 10], cv=2, scoring="neg_log_loss").fit(X, y)
    assert max(crossings) <= max(8 * 3000, 8 * 90**2)  # a vector, or the small Hessian


@pytest.mark.parametrize(("shape", "l1_ratio"), [((30_000, 160, 2), 1), ((10_000, 300, 6), 0)])
def test_extra_memory_is_under_a_quarter_of_x(monkeypatch, shape, l1_ratio):
    """It counts the host's memory too, as this device is made of it."""
    monkeypatch.setattr(storage, "LEAST_ROOM", 0)
    X, y = make_data(*shape)
    sent = on_strict(X)
    tracemalloc.start()
    try:
        fit_quietly(sent, y, l1_ratio=l1_ratio, C=0.01)
        assert tracemalloc.get_traced_memory()[1] < X.nbytes / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("data", "parameters"),
    [
        (lambda: load_breast_cancer(return_X_y=True), {}),
        (lambda: [each[:400] for each in load_digits(return_X_y=True)], {"l1_ratio": 1, "C": 0.1}),
        (lambda: (make_data(3000, 3, 3)[0] + [1e5, 300, 0], make_data(3000, 3, 3)[1]), {"C": np.inf}),
    ],
)
def test_without_float64_the_fit_says_that_nothing_is_proven(data, parameters):
    X, y = data()
    sent = on_strict(X := X.astype(np.float32), "no_float64")
    model = fit_quietly(sent, y, **parameters)
    assert np.isnan(model.gap_)
    assert "float32, which is no proof" in model.route_
    assert Problem(X, y, **parameters).gap(stacked(model)) < PROMISED_GAP
    assert_allclose(fetched(model.predict_proba(sent)), model.predict_proba(X), atol=0.02)
    assert model.score(sent, y) == pytest.approx(model.score(X, y), abs=0.01)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(
    ("n_classes", "parameters"),
    [
        (2, {}),
        (3, {}),
        (3, {"multi_class": "ovr"}),
        (2, {"labels": "soft"}),
        (3, {"labels": "soft"}),
        (3, {"labels": "multilabel"}),
    ],
)
def test_each_kind_of_target_fits_and_predicts_as_on_the_host(send, n_classes, parameters):
    (X, y), rng = make_data(200, 4, n_classes), np.random.default_rng(0)
    if parameters.get("labels") == "soft":
        y = 0.7 * np.eye(n_classes)[y] + 0.3 * rng.dirichlet([1] * n_classes, 200)
    elif parameters.get("labels"):
        y = rng.random((200, 3)) < expit(X[:, :3])
    offset, parameters = rng.normal(size=200 if n_classes == 2 else (200, 3)), parameters | {"class_weight": "balanced"}
    model, wanted = (fit_quietly(f(X), f(y), None, f(offset), tol=1e-7, **parameters) for f in (send, np.asarray))
    assert_allclose(stacked(model), stacked(wanted), atol=1e-5)
    X[0] *= 1e4  # whose probabilities round to 0 and 1
    sent = send(X)
    for method in model.decision_function, model.predict_proba, model.predict_log_proba, model.predict:
        got = method(sent, send(offset))
        assert (type(got), got.device) == (type(sent), sent.device)
        assert_allclose(fetched(got), method(X, offset), rtol=1e-10, strict=True)
    with pytest.raises(ValueError, match="fitted with an offset"):
        model.predict(sent)
    assert model.score(sent, send(y), offset=offset) == model.score(X, y, offset=offset)

    for scoring in "accuracy", "neg_log_loss", lambda model, X, y, **_: model.predict_proba(X)[:, 1].mean():
        search = {"alphas": [1, 100], "cv": 2, "scoring": scoring, "tol": 1e-7, **parameters}
        ours, theirs = (LogisticRegressionCV(**search).fit(each, y, offset=offset) for each in (send(X / 10), X / 10))
        assert_allclose(ours.scores_, theirs.scores_, atol=1e-4)
        assert ours.score(sent, y, offset=offset) == pytest.approx(ours.score(X, y, offset=offset))


def test_a_path_is_the_hosts(send):
    X, y = make_data(100, 200)
    ours, theirs = (logistic_path(each, y, n_alphas=5, alpha_min_ratio=0.1, tol=1e-7) for each in (send(X), X))
    assert ours.converged.all()
    for name in "alphas", "coefs", "deviance_explained":
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-5)


def test_the_model_serves_anywhere(send, tmp_path):
    X, y = make_data()
    model = fit_quietly(send(X), np.array(["no", "yes"])[y])
    assert_array_equal(model.predict(send(X)), model.predict(X))  # no device holds text
    assert not any(name in pickle.dumps(model) for name in (b"array_api", b"torch"))
    model.save(tmp_path / "model")
    loaded = fastlogit.load(tmp_path / "model")
    assert_allclose(loaded.contributions(X), (X - X.mean(axis=0)) * model.coef_)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_separation_is_found(send, n_classes):
    X, y = make_data(100, 3, n_classes)
    X[:, 1] = (y == 1) & (X[:, 1] > 0)
    with pytest.warns(SeparationWarning, match=r"\('x1'\) predict some rows"):
        LogisticRegression(C=np.inf).fit(send(X), y)


@pytest.mark.usefixtures("small_blocks")
def test_bad_input_is_named(send):
    X, y = make_data(1000)
    model, bad = fit_quietly(X, y), X.copy()
    bad[700, 3], model.coef_[0, 3] = np.nan, 0
    for call in model.predict, lambda X: model.fit(X, y):
        with pytest.raises(ValueError, match="NaN in row 700, column 3"):
            call(send(bad))
        with pytest.raises(ValueError, match="Expected a 2D matrix"):
            call(send(X[0]))
        with pytest.raises(ValueError, match="Complex"):
            call(send(X + 1j))
    with pytest.raises(ValueError, match="X has 2 features"):
        model.predict(send(X[:, :2]))
    bad[700], model.coef_[:] = 1e308, 1
    with pytest.raises(ValueError, match="Row 700 of X is so large"):
        model.predict(send(bad))


@pytest.mark.parametrize(
    "call",
    [
        lambda X, y: LogisticRegression(solver="sgd").fit(X, y),
        lambda X, y: LogisticRegressionCV(solver="sgd").fit(X, y),
        lambda X, y: LogisticRegression(solver="ftrl").fit(X, y),
        lambda X, y: LogisticRegression(handle_missing="indicator").fit(X, y),
        lambda X, y: LogisticRegression().partial_fit(X, y, [0, 1]),
        lambda X, y: LogisticRegression().fit_batches([(X, y)]),
        lambda X, y: LogisticRegression().fit(X, y).contributions(X),
        fastlogit.infer,
        lambda X, y: fastlogit.infer(X, y, ordinal=True),
        lambda X, y: fastlogit.infer(X, y, strata=np.arange(200) // 4),
    ],
)
def test_what_needs_the_host_says_so(call):
    X, y = make_data()
    with pytest.raises(TypeError, match=r"X is on .*device1.*, but this needs it in the host's memory"):
        call(on_strict(X), y)


def test_arrays_in_the_hosts_memory_keep_the_compiled_path(monkeypatch):
    monkeypatch.setitem(sys.modules, "array_api_compat", None)
    X, y = make_data()
    own, wanted = strict.asarray(X), fit_quietly(X, y)
    for model in fit_quietly(own, strict.asarray(y)), fit_quietly(own, y, device="cpu"):
        assert_array_equal(model.coef_, wanted.coef_)
        assert_array_equal(fetched(model.predict(own)), wanted.predict(X))
    with pytest.raises(ImportError, match=r"install fastlogit\[device\]"):
        model.predict(on_strict(X))


def test_jax_in_bfloat16_and_with_labels_that_it_cannot_hold():
    jax, (X, y) = pytest.importorskip("jax"), make_data()
    own = jax.numpy.asarray(X, jax.numpy.bfloat16, device=jax.devices("cpu")[0])
    X = np.asarray(own, np.float32)
    for classes in [0, 1], [5, 2**31 + 5], [2.0**24, 2.0**24 + 1]:
        model = fit_quietly(own, np.array(classes)[y])
        assert_array_equal(model.coef_, fit_quietly(X, y).coef_)
        assert np.asarray(model.predict(own)).tolist() == model.predict(X).tolist()
        assert isinstance(model.predict(own), type(own)) == (classes == [0, 1])
    assert isinstance(model.predict_proba(own), type(own))


@needs_torch
@pytest.mark.usefixtures("off_host")
def test_float64_is_rounded_for_a_device_without_it_unless_a_column_would_be_lost(monkeypatch):
    monkeypatch.setattr(arrays.Device, "widest", torch.float32)
    X, y = make_data()
    assert arrays.to_torch(X, TORCH_DEVICE).dtype == torch.float32
    assert_allclose(fit_quietly(X, y, device=f"{TORCH_DEVICE}:0").coef_, fit_quietly(X, y).coef_, atol=1e-3)
    with pytest.raises(ValueError, match="no float64, and column 1 needs it"):
        fit_quietly(*timestamps(), device=f"{TORCH_DEVICE}:0")


def test_the_device_parameter(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    X, y = make_data()
    assert_array_equal(fit_quietly(on_strict(X), y, device="cpu").coef_, fit_quietly(X, y).coef_)
    model = LogisticRegression(device="cuda")
    for fit in model.fit, LogisticRegressionCV(device="cuda").fit, lambda *data: logistic_path(*data, device="cuda"):
        with pytest.raises(ImportError, match="device='cuda' needs PyTorch"):
            fit(X, y)
    with pytest.raises(ValueError, match="takes a tensor, or dense numbers"):
        model.fit(*make_data(density=0.5))
    for call in lambda: model.partial_fit(X, y, [0, 1]), lambda: model.fit_batches([(X, y)]):
        with pytest.raises(ValueError, match="cannot be used with device='cuda'"):
            call()
    with pytest.raises(ValueError, match="The 'device' parameter"):
        LogisticRegression(device=0).fit(X, y)


@needs_torch
@pytest.mark.parametrize("is_off_host", [False, True])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_tensors_of_any_precision_and_layout(request, dtype, is_off_host):
    if is_off_host:
        request.getfixturevalue("off_host")
    X, y = embeddings(20_000, 60, 3)
    tensor = on_torch(X.T).to(getattr(torch, dtype)).requires_grad_().T[:, ::2]
    X = fetched(tensor.detach().double())
    model = fit_quietly(tensor, on_torch(y))
    chances = model.predict_proba(tensor)
    check_optimal(model, X, y)
    assert (chances.device, chances.requires_grad) == (tensor.device, False)
    assert_allclose(fetched(chances), model.predict_proba(X))
    assert_array_equal(fetched(model.predict(tensor)), model.predict(X))
    if TORCH_DEVICE == "cpu" and not is_off_host:
        assert model.route_ == fit_quietly(X.astype(np.float32) if dtype != "float64" else X, y).route_


@needs_torch
@pytest.mark.usefixtures("off_host")
def test_float32_is_left_out_where_its_products_are_rounded():
    X, y = embeddings(20_000, 30, 3)
    assert "float32" in fit_quietly(on_torch(X), y).route_
    with torch.autocast(TORCH_DEVICE, torch.bfloat16):
        model = fit_quietly(on_torch(X), y)
    assert "float32" not in model.route_
    check_optimal(model, X, y)


@needs_torch
@pytest.mark.usefixtures("off_host")
def test_pytorch_moves_x_or_says_why_not():
    X, y = make_data()
    X.flags.writeable = False
    for given_X in X, X[::-1].astype(np.float16), torch.asarray(X.copy()):
        model = fit_quietly(given_X, y, device=f"{TORCH_DEVICE}:0")
        check_optimal(model, np.asarray(given_X), y)
    assert type(model.predict(X)) is np.ndarray
    for name in "cuda:99", "gpu", "meta":
        with pytest.raises(ValueError, match=f"device='{name}' is not available to PyTorch"):
            LogisticRegression(device=name).fit(X, y)
    with warnings.catch_warnings(action="ignore"), pytest.raises(TypeError, match="must be dense"):
        LogisticRegression().fit(on_torch(X).to_sparse_csr(), y)
