"""Each mistake gets a message that says what, where, and what would work."""

import dask.array as da
import numpy as np
import pytest
import zarr

import ridgedask as rd
from tests.support.kernels import kernel_values, smooth_problem
from tests.support.stores import write

X, Y = smooth_problem(30)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "gaussian"}, "kernel='gaussian' is not supported. Use one of linear, rbf"),
        ({"kernel": None}, "kernel=None is not supported"),
        ({"kernel": "rbf", "gamma": 0}, "gamma must be a finite number > 0, not 0"),
        ({"kernel": "rbf", "gamma": -1.5}, "> 0, not -1.5"),
        ({"kernel": "rbf", "gamma": np.nan}, "> 0, not nan"),
        ({"kernel": "rbf", "gamma": "scale"}, "> 0, not 'scale'"),
        ({"kernel": "poly", "degree": -1}, "degree must be a finite number >= 0"),
        ({"kernel": "poly", "coef0": None}, "coef0 must be a finite number"),
        ({"kernel": "poly", "degree": 2.5, "coef0": 0}, "poly kernel gives NaN or infinity.*fractional degree"),
        ({"kernel": "poly", "degree": 900}, "NaN or infinity"),
        ({"kernel": "rbf", "kernel_params": {"gamma": 2}}, "kernel_params would be ignored"),
        ({"kernel": "precomputed"}, r"must be square.*\(30, 4\)"),
        ({"kernel": lambda a, b: np.minimum(a, b).sum()}, r"shape \(\) for blocks.*two single rows"),
        ({"kernel": lambda a, b: a @ b.T + a[:, :1]}, "callable kernel is not symmetric"),
        ({"kernel": lambda a, b: np.log(a @ b.T)}, "callable kernel gives NaN"),
        ({"n_components": 31}, r"n_components=31 is more than the data has rows \(n_samples=30\)"),
        ({"n_components": 0}, "whole number >= 1"),
        ({"n_components": 0.5}, "whole number >= 1"),
        ({"n_components": 5, "random_state": -1}, "random_state must be"),
        ({"kernel": "sigmoid", "gamma": 1, "n_components": 20}, "not positive definite.*no Nystrom features"),
        ({"fit_intercept": "yes"}, "True or False"),
    ],
)
@pytest.mark.parametrize("kind", ["KernelRidge", "KernelRidgeCV"])
def test_bad_options(kind, options, message):
    if kind == "KernelRidgeCV":
        options = {name.replace("gamma", "gammas"): value for name, value in options.items()}
        message = message.replace("gamma must", "Each of gammas must")
    with pytest.raises(rd.InputError, match=message):
        getattr(rd, kind)(**options).fit(X, Y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "rbf", "gammas": []}, "gammas is empty"),
        ({"gammas": [1, 2]}, "linear kernel takes no gamma"),
        ({"kernel": "rbf", "gammas": [1, 0]}, "> 0, not 0"),
    ],
)
def test_bad_lists_of_gammas(options, message):
    with pytest.raises(rd.InputError, match=message):
        rd.KernelRidgeCV(**options).fit(X, Y)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("place", [(28, 2), (5, 4)])
def test_an_asymmetric_matrix_is_refused_with_the_place(place, tile_location, tmp_path):
    matrix = kernel_values(X, X, "rbf")
    matrix[place] += 1e-3
    with pytest.raises(rd.InputError, match="not symmetric.*row ({0}, column {1}|{1}, column {0})".format(*place)):
        rd.KernelRidge(kernel="precomputed").fit(write(tmp_path / "k", matrix, (8, 8)), Y)


def test_the_asymmetry_of_float32_arithmetic_is_averaged_away():
    matrix = kernel_values(X, X, "rbf") * (1 + 1e-7 * np.random.default_rng(0).standard_normal((30, 30)))
    found, even = (
        rd.KernelRidge(kernel="precomputed").fit(each, Y).dual_coef_ for each in (matrix, (matrix + matrix.T) / 2)
    )
    np.testing.assert_allclose(found, even, rtol=1e-11)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("options", [{"kernel": "laplacian"}, {"kernel": "rbf", "n_components": 5}, {}])
def test_a_gap_is_named_in_fit_predict_and_score(value, options):
    bad, model = X.copy(), rd.KernelRidge(**options).fit(X, Y)
    bad[17, 2] = value
    for call in (lambda: model.fit(bad, Y), lambda: model.predict(bad), lambda: model.score(bad, Y)):
        with pytest.raises(rd.InputError, match="at row 17, column 2"):
            call()


@pytest.mark.parametrize("kernel", ["rbf", "precomputed"])
def test_a_missing_chunk_is_reported(kernel, tmp_path):
    path = write(tmp_path / "x", X if kernel == "rbf" else np.eye(30), (10, 30))
    (tmp_path / "x/c/1/0").unlink()
    with pytest.warns(rd.MissingChunkWarning):
        rd.KernelRidge(kernel=kernel).fit(path, Y)


def test_a_fit_that_is_too_large_names_the_approximation(anywhere):
    x, y = (
        zarr.create_array({}, shape=shape, chunks=(10**5, *shape[1:]), dtype="f4") for shape in ((10**7, 8), (10**7,))
    )
    for kind in (rd.KernelRidge, rd.KernelRidgeCV):
        with pytest.raises(rd.MemoryLimitError, match=r"Nystrom approximation \(n_components="):
            kind(kernel="rbf").fit(x, y)
    assert rd.KernelRidge(kernel="rbf", n_components=1000, memory_limit="1GiB").plan(x, y).peak_bytes < 2**30


def test_training_rows_that_cannot_be_held_or_read_again_are_refused():
    with pytest.raises(rd.MemoryLimitError, match="Write it to a zarr store"):
        rd.KernelRidge(kernel="rbf", memory_limit="8MiB").fit(da.ones((100, 10_000), chunks=1000), np.ones(100))


def test_a_callable_kernel_is_refused_at_save(tmp_path):
    with pytest.raises(rd.InputError, match="callable kernel cannot be saved"):
        rd.KernelRidge(kernel=lambda a, b: a @ b.T).fit(X, Y).save(tmp_path / "model")
    assert not list(tmp_path.iterdir())
