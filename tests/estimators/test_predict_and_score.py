"""Predictions and scores, streamed along rows and along columns."""

import dask.array as da
import numpy as np
import pytest
from sklearn import metrics

import ridgedask as rd
from ridgedask.graphs.executors import active_executor
from ridgedask.methods.predict import prediction_pass
from ridgedask.planning.layout import COLUMNS, ROWS
from ridgedask.sources.dataset import open_features
from tests.support.reference import random_problem
from tests.support.stores import write


def pearson(y, fitted, sample_weight, multioutput):
    spreads = [np.cov(*pair, aweights=sample_weight) for pair in zip(y.T, fitted.T, strict=True)]
    return np.array([each[0, 1] / np.sqrt(each[0, 0] * each[1, 1]) for each in spreads])


REFERENCES = {
    "r2": (1, metrics.r2_score),
    "neg_mean_squared_error": (-1, metrics.mean_squared_error),
    "neg_root_mean_squared_error": (-1, metrics.root_mean_squared_error),
    "neg_mean_absolute_error": (-1, metrics.mean_absolute_error),
    "pearson": (1, pearson),
}


@pytest.mark.mostly_slow
@pytest.mark.parametrize("kind", ["store", "dask"])
@pytest.mark.parametrize("axis", [ROWS, COLUMNS], ids=["rows", "columns"])
def test_along_either_axis(axis, kind, tmp_path, anywhere):
    shape, chunks = ((12_000, 40), (1700, 40)) if axis == ROWS else ((40, 12_000), (40, 1700))
    x, y = random_problem(*shape)
    model = rd.Ridge(1e4).fit(x, y).set_params(memory_limit="4MiB")
    source = write(tmp_path / "x", x, chunks, compressors=None) if kind == "store" else da.from_array(x, chunks)
    sweep = prediction_pass(model._model(), open_features(source), active_executor(2**22).resources).sweep
    assert sweep.axis == axis
    fitted, weights = x @ model.coef_.T + model.intercept_, np.arange(len(x)) % 3
    np.testing.assert_allclose(model.predict(source).compute(), fitted, rtol=1e-9, strict=True)
    assert model.score(source, y, weights) == pytest.approx(metrics.r2_score(y, fitted, sample_weight=weights), 1e-9)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("scoring", REFERENCES)
@pytest.mark.parametrize("weights", [None, np.arange(60) // 20], ids=["plain", "weighted"])
def test_scores(scoring, weights, tmp_path, finely_cut):
    x, y = random_problem(60, 5, targets=3)
    model, (sign, reference) = rd.Ridge(30.0).fit(x, y), REFERENCES[scoring]
    expected = sign * reference(
        y, x @ model.coef_.T + model.intercept_, sample_weight=weights, multioutput="raw_values"
    )
    arguments = write(tmp_path / "x", x, (7, 2)), da.from_array(y, (11, 2)), weights
    np.testing.assert_allclose(model.score(*arguments, scoring=scoring, per_target=True), expected, rtol=1e-10)
    assert model.score(*arguments, scoring=scoring) == pytest.approx(expected.mean(), 1e-10)


def test_scores_in_blocks_of_targets(tmp_path):
    x, y = random_problem(50, 40, targets=4000)
    model = rd.Ridge().fit(x, y).set_params(memory_limit="2MiB")
    scores = model.score(write(tmp_path / "x", x), write(tmp_path / "y", y, (50, 500)), per_target=True)
    np.testing.assert_allclose(
        scores, metrics.r2_score(y, x @ model.coef_.T + model.intercept_, multioutput="raw_values")
    )


@pytest.mark.mostly_slow
@pytest.mark.parametrize("dtype", ["i1", "f2", "f4", ">f8"])
def test_predictions_are_float64_and_lazy_only_for_lazy_input(dtype, finely_cut):
    x, y = random_problem(40, 50, targets=1)
    x = (15 * x).astype(dtype)
    model = rd.Ridge().fit(x, y[:, 0])
    expected = x.astype(float) @ model.coef_ + model.intercept_
    eager, lazy = model.predict(x), model.predict(da.from_array(x, ((13, 0, 27), 20)))
    assert (type(eager), type(lazy), lazy.shape, lazy.dtype) == (np.ndarray, da.Array, (40,), np.float64)
    for found in (eager, lazy.compute()):
        np.testing.assert_allclose(found, expected, rtol=1e-9, strict=True)


def test_lazy_predictions_keep_their_model_and_serve_as_input(tmp_path, anywhere, finely_cut):
    x, y = random_problem(40, 5)
    model, path = rd.Ridge().fit(x, y), write(tmp_path / "x", x, (9, 5))
    fitted, lazy = model.predict(x), model.predict(path)
    other = model.fit(x, -y).predict(path)
    np.testing.assert_allclose((lazy - other)[5:].compute(), 2 * fitted[5:])
    np.testing.assert_allclose(rd.Ridge().fit(lazy, y).coef_, rd.Ridge().fit(fitted, y).coef_)
