"""KernelRidge against scikit-learn's, and against its definition."""

import pickle
import warnings

import dask.array as da
import numpy as np
import pytest
import zarr
from scipy.spatial.distance import cdist
from sklearn import kernel_ridge
from sklearn.gaussian_process.kernels import Matern
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import check_estimator

import ridgedask as rd
from tests.support.kernels import dense_solve, kernel_values, smooth_problem
from tests.support.reference import random_problem, relative_error, svd_ridge
from tests.support.stores import counted, write

pytestmark = pytest.mark.mostly_slow
KERNELS = {
    "linear": {},
    "rbf": {},
    "laplacian": {"gamma": 0.7},
    "poly": {},
    "polynomial": {"gamma": 0.1, "degree": 2, "coef0": 0.5},
    "sigmoid": {"gamma": 0.01, "coef0": 0},
    "cosine": {},
    "callable": {"kernel": Matern(2.0)},
    "precomputed": {},
}
X, Y = smooth_problem(41)
NEW = smooth_problem(9, seed=1)[0]
WEIGHTS = np.r_[0, np.random.default_rng(0).uniform(0.1, 4, 38), 0, 1]


def assert_close(found, expected, tolerance=1e-8):
    assert found.shape == expected.shape
    assert relative_error(np.asarray(found).T, expected.T) <= tolerance


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("name", KERNELS)
def test_every_kernel_matches_scikit_learn(name, tile_location, tmp_path):
    options = {"kernel": name, "alpha": np.array([0.5, 2.0])} | KERNELS[name]
    x, new = (kernel_values(each, X, "rbf") for each in (X, NEW)) if name == "precomputed" else (X, NEW)
    ours = rd.KernelRidge(**options).fit(write(tmp_path / "x", x, (9, 17)), Y, WEIGHTS)
    theirs = kernel_ridge.KernelRidge(**options).fit(x, Y, WEIGHTS)
    assert (ours.plan_.tiles_in, ours.solver_) == (tile_location, "cholesky")
    assert 41 % ours.plan_.tile_size
    assert_close(ours.dual_coef_, theirs.dual_coef_)
    assert_close(ours.predict(new), theirs.predict(new))


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("wrap", [np.asarray, lambda values: da.from_array(values, 10)], ids=["numpy", "dask"])
@pytest.mark.parametrize("kernel", ["rbf", "precomputed"])
def test_the_intercept_is_exact_and_unpenalised(kernel, wrap, tile_location):
    matrix = kernel_values(X, X, "rbf")
    x, y = matrix if kernel == "precomputed" else X, Y + 1000
    model = rd.KernelRidge(0.3, kernel=kernel, fit_intercept=True).fit(wrap(x), wrap(y), wrap(WEIGHTS))
    dual, intercept = dense_solve(matrix, y, 0.3, WEIGHTS, True)
    assert_close(model.dual_coef_, dual)
    assert_close(model.predict(wrap(x)) - 1000, matrix @ dual + intercept - 1000)
    assert model.score(wrap(x), y, scoring="neg_mean_squared_error") == pytest.approx(
        -np.mean((y - matrix @ dual - intercept) ** 2), rel=1e-8
    )


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize(("shape", "offset"), [((41, 4), 3.0), ((41, 4), 1e7), ((30, 70), 1e4)])
def test_the_linear_kernel_with_an_intercept_is_ridge(shape, offset, tile_location):
    x, y = random_problem(*shape, offset=offset)
    weights = WEIGHTS[: len(x)]
    model, (coef, intercept) = rd.KernelRidge(2.0, fit_intercept=True).fit(x, y, weights), svd_ridge(x, y, 2.0, weights)
    assert_close(model.coef_.T, coef.T)
    assert_close(model.intercept_, intercept)
    assert_close(
        model.predict(x), rd.Ridge(2.0, form="dual").fit(x, y, weights).predict(x), 1e-8 * max(offset / 1e6, 1)
    )


@pytest.mark.parametrize("shape", [(41,), (41, 1), (41, 2)])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_shapes_are_scikit_learns(shape, kernel):
    y = Y[:, : np.prod(shape) // 41].reshape(shape)
    ours, theirs = (kind(kernel=kernel).fit(X, y) for kind in (rd.KernelRidge, kernel_ridge.KernelRidge))
    assert_close(ours.dual_coef_, theirs.dual_coef_)
    assert_close(ours.predict(NEW), theirs.predict(NEW))
    np.testing.assert_array_equal(ours.X_fit_, X)
    assert ours.intercept_ == 0


@pytest.mark.parametrize("dtype", ["i1", "u1", "?", ">f4", "f2"])
@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "linear"])
def test_any_real_type_is_computed_in_float64(dtype, kernel):
    x = (np.abs(30 * X).round() * (X > -1)).astype(dtype)
    ours = rd.KernelRidge(50, kernel=kernel, gamma=1e-3).fit(x, Y)
    theirs = kernel_ridge.KernelRidge(50, kernel=kernel, gamma=1e-3).fit(x.astype(float), Y)
    assert_close(ours.predict(x), theirs.predict(x.astype(float)))


@pytest.mark.parametrize("offsets", [1e9, np.arange(41)[:, None] % 2 * 1e9, np.arange(41)[:, None] // 6 * 1e4])
def test_rbf_distances_survive_offsets_and_distant_clusters(offsets, small_tiles):
    x = X + offsets
    matrix, new = (np.exp(-0.25 * cdist(each, x, "sqeuclidean")) for each in (x, x + 0.5))
    assert_close(rd.KernelRidge(kernel="rbf").fit(x, Y).predict(x + 0.5), new @ dense_solve(matrix, Y, 1.0)[0], 1e-12)


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("coef0", [0.5, -2.0])
def test_an_indefinite_kernel_is_solved_on_the_client(fit_intercept, coef0, small_tiles):
    options = {"kernel": "sigmoid", "gamma": 1.0, "coef0": coef0}
    matrix = kernel_values(X, X, **options)
    assert np.linalg.eigvalsh(matrix)[0] < -1
    model = rd.KernelRidge(0.1, fit_intercept=fit_intercept, **options).fit(X, Y, WEIGHTS)
    dual, intercept = dense_solve(matrix, Y, 0.1, WEIGHTS, fit_intercept)
    assert model.solver_ == "eigh"
    assert_close(model.predict(NEW), kernel_values(NEW, X, **options) @ dual + intercept)
    if not fit_intercept:
        with warnings.catch_warnings(action="ignore"):
            theirs = kernel_ridge.KernelRidge(0.1, **options).fit(X, Y, WEIGHTS)
        assert_close(model.predict(NEW), theirs.predict(NEW))


def test_an_indefinite_kernel_in_tiles_is_refused_by_name(anywhere):
    x, y = smooth_problem(800)
    model = rd.KernelRidge(0.1, kernel="sigmoid", gamma=1.0, memory_limit="3MiB")
    assert model.plan(x, y).tiles_in != "memory"
    with pytest.raises(rd.SingularError, match=r"indefinite.*tiled Cholesky.*needs a memory limit of"):
        model.fit(x, y)


@pytest.mark.parametrize("fit_intercept", [False, True])
def test_a_singular_kernel_gives_least_squares_and_a_warning(fit_intercept):
    with pytest.warns(rd.AccuracyWarning, match=f"singular.*without {37 - fit_intercept} directions"):
        model = rd.KernelRidge(0, fit_intercept=fit_intercept).fit(X, Y)
    assert_close(model.coef_.T, svd_ridge(X, Y, 0, fit_intercept=fit_intercept)[0].T)


def test_alpha_zero_interpolates():
    model = rd.KernelRidge(0, kernel="laplacian", fit_intercept=True).fit(X, Y)
    assert_close(model.predict(X), Y)


def test_an_ill_conditioned_kernel_warns():
    with pytest.warns(rd.AccuracyWarning, match="larger alpha"):
        rd.KernelRidge(1e-11, kernel="rbf", gamma=1e-3).fit(X, Y)


def test_a_callable_takes_its_parameters_and_cannot_spoil_the_rows():
    def spoiling(a, b, width):
        a /= width
        b /= width
        return np.exp(-cdist(a, b, "sqeuclidean"))

    model = rd.KernelRidge(kernel=spoiling, kernel_params={"width": 2.0}).fit(X, Y)
    assert_close(model.predict(NEW), rd.KernelRidge(kernel="rbf").fit(X, Y).predict(NEW))


def test_the_model_does_not_follow_later_changes():
    x = X.copy()
    model = rd.KernelRidge(kernel="rbf").fit(x, Y)
    before = model.predict(NEW)
    x += 1
    np.testing.assert_array_equal(model.set_params(kernel="linear", gamma=5).predict(NEW), before)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_training_rows_too_large_to_hold_are_read_again_and_watched(kernel, anywhere, tmp_path):
    x, y = smooth_problem(120, 1500)
    path = write(tmp_path / "x", x, (25, 400))
    model = rd.KernelRidge(kernel=kernel, fit_intercept=True, memory_limit="5MiB").fit(path, y)
    dual, intercept = dense_solve(kernel_values(x, x, kernel), y, 1.0, fit_intercept=True)
    expected = kernel_values(x + 0.1, x, kernel) @ dual + intercept
    assert isinstance(model.X_fit_, da.Array)
    assert_close(model.predict(x + 0.1), expected)
    assert_close(pickle.loads(pickle.dumps(model)).predict(da.from_array(x + 0.1, (50, -1))), expected)
    model.save(tmp_path / "model")
    zarr.open_array(path)[77, 3] += 1
    with pytest.raises(rd.StoreError, match="row 77 has changed"):
        model.predict(x) if kernel == "rbf" else model.X_fit_.compute()
    with pytest.raises(rd.StoreError, match="row 77 has changed"):
        model.save(tmp_path / "model", overwrite=True)
    loaded = rd.load(tmp_path / "model")
    assert isinstance(loaded.X_fit_, da.Array)
    assert_close(loaded.predict(x + 0.1), expected)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize(
    ("kernel", "shape", "limit"),
    [
        ("rbf", (50, 4), None),
        ("rbf", (120, 1500), "5MiB"),
        ("linear", (120, 1500), "5MiB"),
        ("precomputed", (60, 60), None),
    ],
)
@pytest.mark.parametrize("alpha", [1.0, [1.0, 2.0]])
def test_the_plan_counts_the_reads(kernel, shape, limit, alpha, small_tiles, tmp_path):
    x, y = smooth_problem(*shape)
    stored, reads = counted(tmp_path / "x", x @ x.T if kernel == "precomputed" else x, (25, 400 if limit else 20))
    model = rd.KernelRidge(alpha, kernel=kernel, memory_limit=limit)
    plan = model.plan(stored, y)
    assert not reads
    assert model.fit(stored, y).report_.chunk_reads == plan.chunk_reads == reads.total()


def test_a_precomputed_kernel_is_split_on_both_axes_by_scikit_learn():
    matrix = kernel_values(X, X, "rbf")
    ours, theirs = (
        cross_val_score(kind(kernel="precomputed"), matrix, Y) for kind in (rd.KernelRidge, kernel_ridge.KernelRidge)
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-9)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning")
@pytest.mark.parametrize("kind", ["KernelRidge", "KernelRidgeCV"])
@pytest.mark.parametrize("options", [{}, {"kernel": "rbf", "fit_intercept": True}], ids=["default", "rbf"])
def test_check_estimator(kind, options):
    results = check_estimator(getattr(rd, kind)(**options), on_fail=None, on_skip=None)
    assert len(results) > 40
    assert [(each["check_name"], each["exception"]) for each in results if each["status"] == "failed"] == []
