"""Ridge against an SVD solution, and as a scikit-learn estimator."""

import pickle

import dask.array as da
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import ridgedask as rd
from tests.support.checks import assert_exact
from tests.support.reference import random_problem


@st.composite
def presented(draw, values):
    """The values in memory, in a store, or in Dask blocks that are uneven, empty or of unknown size."""
    kind = draw(st.sampled_from(["numpy", "fortran", "zarr", "dask", "unknown"]))
    if kind in ("numpy", "fortran"):
        values = values.copy("F" if kind == "fortran" else "C")
        values.flags.writeable = False
        return values
    if kind == "zarr":
        chunks = tuple(draw(st.integers(length // 4 + 1, length + 2)) for length in values.shape)
        return zarr.create_array({}, data=values, chunks=chunks, config={"write_empty_chunks": True})
    # Dask itself miscomputes an axis of length 1 that has an empty chunk: it broadcasts it.
    cuts = [sorted(draw(st.lists(st.integers(0, length), max_size=3 * (length > 1)))) for length in values.shape]
    chunks = tuple(tuple(np.diff([0, *at, length]).tolist()) for at, length in zip(cuts, values.shape, strict=True))
    array = da.from_array(values, chunks)
    return array[da.ones(len(values), dtype=bool, chunks=chunks[:1])] if kind == "unknown" else array


@st.composite
def problems(draw):
    n, p, t = draw(st.integers(3, 30)), draw(st.integers(1, 30)), draw(st.integers(1, 3))
    random, fit_intercept = np.random.default_rng(draw(st.integers(0, 999))), draw(st.booleans())
    dtype = draw(st.sampled_from(["f8", "f8", "i8", "f4", "f2", "i1", "u1", "?"]))
    offsets = st.sampled_from([0, 10**4, 10**9] if fit_intercept else [0])
    x = random.uniform(0, 100, (n, p)) + (draw(offsets) if dtype in ("f8", "i8") else 0)
    y = random.standard_normal((n, t)) + draw(offsets)
    weights = random.uniform(0.1, 10, n) * ((random.random(n) < 0.7) | (np.arange(n) >= n - 2))
    alpha = draw(st.sampled_from([0.1, 1.0, 1000.0, np.arange(1.0, t + 1)]))
    model = rd.Ridge(alpha, fit_intercept=fit_intercept, form=draw(st.sampled_from(["auto", "primal", "dual"])))
    return model, x > 50 if dtype == "?" else x.astype(dtype), y, weights if draw(st.booleans()) else None


@pytest.mark.slow
@settings(max_examples=100)
@given(problems(), st.data())
def test_any_shape_chunking_type_weights_and_offset(finely_cut, problem, data):
    model, *arrays = problem
    model.fit(*(None if each is None else data.draw(presented(each)) for each in arrays))
    assert model.coef_.dtype == np.float64
    assert_exact(model, *arrays)


@pytest.mark.parametrize("form", ["primal", "dual"])
@pytest.mark.parametrize("shape", [(40, 6), (6, 40)])
def test_no_penalty_gives_the_minimum_norm_solution(shape, form):
    x, y = random_problem(*shape)
    x, y = np.vstack([x, x[:2]]), np.vstack([y, y[:2] + 1])
    x = np.hstack([x, 2 * x[:, :2]])
    assert_exact(rd.Ridge(0.0, form=form).fit(x, y), x, y)


@pytest.mark.parametrize("targets", [0, slice(1), slice(2)], ids=["vector", "column", "matrix"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_shapes_and_values_are_scikit_learns(targets, fit_intercept):
    x, y = random_problem(30, 4)
    kinds = rd.Ridge, linear_model.Ridge
    ours, theirs = (kind(2.0, fit_intercept=fit_intercept).fit(x, y[:, targets], 3.0) for kind in kinds)
    for name in ("coef_", "intercept_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-9, strict=True)
    np.testing.assert_allclose(ours.predict(x), theirs.predict(x), rtol=1e-9, strict=True)


@pytest.mark.slow
def test_check_estimator():
    results = check_estimator(rd.Ridge(), on_fail=None, on_skip=None)
    assert len(results) > 40
    assert [(each["check_name"], each["exception"]) for each in results if each["status"] == "failed"] == []


def test_a_pipeline_in_a_grid_search():
    x, y = random_problem(40, 25, targets=1)
    ours, theirs = (
        GridSearchCV(make_pipeline(StandardScaler(), ridge), {"ridge__alpha": [0.1, 3, 100]}, cv=3).fit(x, y[:, 0])
        for ridge in (rd.Ridge(), linear_model.Ridge())
    )
    np.testing.assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"], rtol=1e-9)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(ours)).predict(x), theirs.predict(x), rtol=1e-9)


def test_a_fit_that_fails_leaves_the_earlier_model():
    x, y = random_problem(30, 4)
    model = rd.Ridge().fit(x, y)
    with pytest.raises(rd.InputError):
        model.fit(np.full((30, 2), np.nan), y)
    assert_exact(model, x, y)


def test_glmnets_lambda_converts_to_alpha_as_the_docs_say():
    """Each intercept and coefficients are what glmnet 5.0 gives with alpha=0, lambda=20 and thresh=1e-28."""
    rows = np.arange(1, 41)
    x = (rows[:, None] ** 2 * np.arange(3, 7) % 41).astype(float)
    y, weights, factors = x @ [1, -2, 0, 3] + rows**3 % 101, 1 + rows % 3, np.array([0, 1, 1, 4])
    deviation = np.sqrt(np.cov(y, aweights=weights, ddof=0))
    cases = [
        (
            rd.Ridge(40 * 20 / y.std(), standardize=True).fit(x, y),
            [71.2567968836, 0.054297320901, -1.09472662443, -0.299371050199, 2.13337123745],
        ),
        (
            rd.Ridge(weights.sum() * 20 / deviation, standardize=True, penalty_factor=factors / factors.mean()).fit(
                x, y, weights
            ),
            [82.4648123293, 0.210730209943, -0.960931968476, -0.389125355452, 1.20384846377],
        ),
        (
            rd.Ridge(40 * 20 / np.sqrt(np.mean(y**2)), fit_intercept=False).fit(x, y),
            [0, 1.34188241781, -1.90443763595, 0.216852248141, 4.3272457074],
        ),
    ]
    for model, expected in cases:
        np.testing.assert_allclose(np.r_[model.intercept_, model.coef_], expected, rtol=1e-9)
