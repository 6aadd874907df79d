"""Any source, form, solver, weights, scaling, penalties, gaps and validation together, saved and loaded."""

import tempfile
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import KFold

import ridgedask as rd
from tests.support.gaps import complete, imputed
from tests.support.reference import relative_error
from tests.support.refits import qr_ridge
from tests.support.sparse import write_group
from tests.support.stores import write

ALPHAS = [0.1, 30.0]


def frame(x):
    return pd.DataFrame(x).add_prefix("x")


def saved(path, save):
    save(path)
    return path


SOURCES = {
    "numpy": lambda x, folder: x,
    "dask": lambda x, folder: da.from_array(x, (11, 9)),
    "zarr": lambda x, folder: write(folder / "x", x, (11, 9)),
    "transposed": lambda x, folder: rd.open_array(write(folder / "x", x.T, (9, 11)), transpose=True),
    "npy": lambda x, folder: saved(folder / "x.npy", lambda path: np.save(path, x)),
    "grid": lambda x, folder: xr.DataArray(x.reshape(len(x), 2, -1), dims=["time", "lat", "lon"]),
    "sparse": lambda x, folder: sp.csr_array(x),
    "sparse store": lambda x, folder: write_group(folder / "x", sp.csc_array(x)),
    "frame": lambda x, folder: frame(x),
    "parquet": lambda x, folder: saved(folder / "x.parquet", frame(x).to_parquet),
    "joined": lambda x, folder: rd.open_array([write(folder / "a", x[:7]), write(folder / "b", x[7:])]),
    "blocks": lambda x, folder: rd.hstack([write(folder / "x", x[:, :3]), sp.csr_array(x[:, 3:])]),
}


def problem(shape, missing):
    """Columns in mixed units, one of them mostly zero. Gaps in y lie in the same rows for both targets."""
    random = np.random.default_rng(0)
    x = (random.standard_normal(shape) + 2) * np.geomspace(0.1, 10, shape[1])
    x[np.arange(len(x)) % 4 > 0, 4] = 0
    y = x @ random.standard_normal((shape[1], 2)) + random.standard_normal((len(x), 2))
    if missing != "raise":
        x[[2, 9, 15], [1, 3, 1]] = y[5] = np.nan
    return x, y


def refit(x, y, weights, alpha, train, scaled_by, options):
    """Predictions for every row, from the `train` rows, with the means and scales of the rows `scaled_by`."""
    x, has_y = imputed(x, weights, scaled_by), ~np.isnan(y[:, 0])
    penalty = np.ones(x.shape[1]) if options["penalty_factor"] is None else options["penalty_factor"]
    if options["standardize"]:
        penalty = penalty * np.cov(x[scaled_by & has_y].T, aweights=weights[scaled_by & has_y], ddof=0).diagonal()
    rows = train & has_y
    return qr_ridge(x[rows], y[rows], alpha, weights[rows], penalty, options["fit_intercept"])(x)


def brute_force_score(x, y, weights, alpha, cv, options):
    rows, has_y = np.arange(len(x)), ~np.isnan(y[:, 0])

    def score(test, fitted):
        return -np.average((y - fitted)[test & has_y] ** 2, axis=0, weights=weights[test & has_y]).mean()

    if cv is None:
        fitted = [refit(x, y, weights, alpha, rows != row, rows >= 0, options)[row] for row in rows]
        return score(rows >= 0, np.array(fitted))
    trains = [np.isin(rows, train) for train, _ in KFold(cv).split(x)]
    return np.mean([score(~train, refit(x, y, weights, alpha, train, train, options)) for train in trains])


@pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning")
@pytest.mark.parametrize("source", SOURCES)
@settings(max_examples=6)
@given(seed=st.integers(0, 2**32))
def test_every_combination_matches_brute_force(source, seed):
    random = np.random.default_rng([seed, list(SOURCES).index(source)])

    def pick(*choices):
        return choices[random.integers(len(choices))]

    shape, missing, cv = pick((24, 6), (18, 22)), pick("raise", "drop", "mean"), pick("plain", 3, None)
    (x, y), weights = problem(shape, missing), pick(None, np.linspace(0.2, 3, shape[0]))
    options = {
        "form": pick("auto", "primal", "dual"),
        "solver": pick("auto", "cholesky", "qr", "svd"),
        "fit_intercept": pick(True, False),
        "standardize": pick(True, False),
        "penalty_factor": pick(None, np.linspace(0, 2, shape[1])),
        "missing": missing,
    }
    searching = {"alphas": ALPHAS, "cv": cv, "scoring": "neg_mean_squared_error"}
    model = rd.Ridge(ALPHAS[0], **options) if cv == "plain" else rd.RidgeCV(**searching, **options)
    with tempfile.TemporaryDirectory() as folder:
        given_x = SOURCES[source](x, Path(folder))
        model.fit(given_x, y, weights).save(Path(folder) / "model")
        model = rd.load(Path(folder) / "model")
        found = np.asarray(model.predict(given_x))

    weights, kept = np.ones(len(x)) if weights is None else weights, complete(x, y) | (missing != "drop")
    assert (np.isnan(found[:, 0]) == (np.isnan(x).any(axis=1) & (missing == "drop"))).all()
    x, y, weights, alpha = x[kept], y[kept], weights[kept], ALPHAS[0]
    if cv != "plain":
        scores = [brute_force_score(x, y, weights, each, cv, options) for each in ALPHAS]
        np.testing.assert_allclose(model.cv_scores_, scores, rtol=1e-8)
        alpha = ALPHAS[np.argmax(scores)]
    everything = np.ones(len(x), bool)
    assert relative_error(found[kept].T, refit(x, y, weights, alpha, everything, everything, options).T) <= 1e-8
