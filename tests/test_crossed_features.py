"""Any source, form, solver, weights, scaling, penalties, gaps and validation together, on every path of a fit.

A new option is an entry in `CHOICES`, and a new way of solving is one in `ROUTES`.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from types import SimpleNamespace

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr
from scipy.stats import sem
from sklearn.model_selection import KFold

import ridgedask as rd
from ridgedask.linalg import native
from ridgedask.linalg.integers import NativeIntegerProduct
from ridgedask.linalg.products import IntegerProduct
from tests.support.gaps import complete, imputed
from tests.support.kernels import dense_solve, kernel_values
from tests.support.mixed import DenseModel
from tests.support.reference import nnls_ridge, relative_error
from tests.support.refits import qr_ridge
from tests.support.sparse import write_group
from tests.support.stores import write

pytestmark = pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning")
ALPHAS, GAMMA = [0.1, 30.0], 0.005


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


TALL, WIDE = (24, 6), (18, 22)
# A case takes one value from each. `cv` is "plain" for no search, and None for leave-one-out.
CHOICES = {
    "source": list(SOURCES),
    "shape": [TALL, WIDE],
    "dtype": ["f8"],
    "targets": ["numbers", "gaps in different rows", "classes"],
    "weighted": [False, True],
    "cv": ["plain", 3, None],
    "missing": ["raise", "drop", "mean"],
    "fit_intercept": [True, False],
    "form": ["auto", "primal", "dual"],
    "solver": ["auto", "cholesky", "qr", "svd"],
    "standardize": [True, False],
    "penalised": ["evenly", "by factors"],
    "kernel": [None],
    "n_components": [None],
    "uncertainty": [False],
    "positive": [False],
    "band_weights": [None],
    "select": ["best", "one_std_error"],
    "store_cv_results": [False],
}


@dataclass
class Route:
    """A path that a fit can take. `choices` replace those in `CHOICES`, and with `fixtures` lead small data down it.

    `taken(model, case)` says that the fit went that way, and `refusal(case)` gives the words of one that is due.
    """

    taken: Callable
    choices: dict = field(default_factory=dict)
    fixtures: tuple = ()
    refusal: Callable = lambda case: None
    cases: int = 12


def tiles_in(place):
    return lambda model, case: model.plan_.tiles_in == place and "tiled cholesky" in model.report_.steps


def no_tiled_form(case):
    if case.solver in ("qr", "svd"):
        return f'solver="{case.solver}" has no tiled form'
    return "Leave-one-out has no tiled form" if (case.form, case.cv) == ("primal", None) else None


def no_positive_form(case):
    if case.form == "dual":
        return "positive=True has no dual form"
    return "positive=True, which has no iterative form" if case.solver == "cg" else None


def constrained(model, case):
    return model.form_ == "primal" and model.coef_.min() == 0 < model.coef_.max()


def by_gradients(model, case):
    return model.solver_ == "cg" and model.report_.error <= 1e-8


def kernel_in(place):
    return lambda model, case: model.plan_.tiles_in == place and len(model.dual_coef_) > 10


def on_workers(model, case):
    return "worker" in model.plan_.runs_on


TILES = {"form": ["primal", "dual"], "solver": ["auto", "cholesky"]}
CG = {"solver": ["cg"], "cv": ["plain", 3]}
KERNEL = {"kernel": ["rbf", "laplacian"], "targets": ["numbers", "gaps in different rows"]}
APART = {"targets": ["gaps in different rows"], "missing": ["mean"]}
POSITIVE = {"positive": [True], "cv": ["plain"], "form": ["auto", "primal"]}
DENSE, STORED = ["numpy", "zarr", "transposed", "npy"], ["dask", "zarr", "sparse store", "parquet"]
ROUTES = {
    "in memory": Route(lambda model, case: model.plan_.tiles_in is None, cases=72),
    "gaps apart": Route(lambda model, case: "2 different sets" in repr(model.plan_), APART),
    "tiles": Route(tiles_in("scratch"), TILES, ("tiled",), no_tiled_form),
    "tiles with gaps apart": Route(tiles_in("scratch"), TILES | APART, ("tiled",), no_tiled_form, 3),
    "tiles with QR": Route(tiles_in("scratch"), TILES | {"solver": ["qr", "svd"]}, ("tiled",), no_tiled_form, 6),
    "cg": Route(by_gradients, CG, cases=24),
    "cg in many tasks": Route(by_gradients, CG | {"cv": ["plain"]}, ("finely_cut",), cases=3),
    "float32": Route(
        lambda model, case: model.report_.steps[:2] == ["float32 cholesky", "refinement"],
        {"source": DENSE, "shape": [TALL], "dtype": ["f4"], "cv": ["plain"], "missing": ["raise"]}
        | {"form": ["auto", "primal"], "solver": ["auto"]},
        ("float32_products",),
    ),
    "integers": Route(
        lambda model, case: model.form_ == "dual" and case.integer_products > 0,
        {"source": DENSE, "shape": [WIDE], "dtype": ["i1"], "missing": ["raise"], "form": ["dual"]}
        | {"solver": ["auto", "cholesky"], "standardize": [False], "penalised": ["evenly"]},
        ("finely_cut",),
        cases=6,
    ),
    "uncertainty": Route(
        lambda model, case: model.coef_std_.all(),
        {"uncertainty": [True], "cv": ["plain"], "targets": KERNEL["targets"]},
    ),
    "positive": Route(constrained, POSITIVE),
    "positive with gaps apart": Route(constrained, POSITIVE | APART, ("finely_cut",), cases=4),
    "positive refused": Route(
        constrained, POSITIVE | {"form": ["auto", "dual"], "solver": ["auto", "cg"]}, (), no_positive_form, 6
    ),
    "positive in tiles": Route(constrained, POSITIVE, ("tiled",), lambda case: "positive=True has no tiled form", 3),
    "each row's result": Route(
        lambda model, case: model.cv_results_.ndim == 3,
        {"store_cv_results": [True], "cv": [None, None, None, 3]},
        refusal=lambda case: "store_cv_results=True are incompatible" if case.cv else None,
        cases=16,
    ),
    "each row's result in tiles": Route(
        tiles_in("scratch"), TILES | {"store_cv_results": [True], "cv": [None], "form": ["dual"]}, ("tiled",), cases=2
    ),
    "bands": Route(
        lambda model, case: model.alpha_.shape == (2, 2),
        {"band_weights": [(1.0, 1e-3)], "targets": ["numbers"], "cv": [3, None], "missing": ["raise", "drop"]}
        | {"select": ["best"]},
    ),
    "kernel": Route(kernel_in("memory"), KERNEL, ("small_tiles",)),
    "kernel in tiles": Route(kernel_in("scratch"), KERNEL, ("tiled",), cases=6),
    "Nystrom": Route(
        lambda model, case: (model.form_, len(model.dual_coef_)) == ("primal", 10), KERNEL | {"n_components": [10]}
    ),
    "cluster": Route(on_workers, {"source": STORED}, ("client",), cases=4),
    "cluster-gaps apart": Route(on_workers, APART | {"source": STORED, "cv": ["plain"]}, ("client",), cases=1),
    "cluster-positive": Route(on_workers, POSITIVE | {"source": STORED}, ("client",), cases=1),
    "cluster-tiles": Route(
        tiles_in("workers"), TILES | {"source": STORED, "cv": ["plain"]}, ("client", "tiled"), cases=2
    ),
    "cluster-cg": Route(
        on_workers,
        CG | {"source": STORED, "cv": ["plain"], "missing": ["raise"], "form": ["primal", "dual"]},
        ("client",),
        cases=1,
    ),
    "cluster-Nystrom": Route(on_workers, KERNEL | {"source": STORED, "n_components": [10]}, ("client",), cases=2),
}


def drawn(name):
    """The route's cases, in which the values of each choice come equally often, in a seeded order."""
    route, columns = ROUTES[name], {}
    for option, values in (CHOICES | route.choices).items():
        # A seed for each choice, so that a new one leaves the others as they were.
        random = np.random.default_rng(list(f"{name} {option}".encode()))
        order = random.permutation(max(route.cases, len(values)))[: route.cases]
        columns[option] = [values[index % len(values)] for index in order]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def problem(case):
    """X, the y that is given, and the numbers (n, t) that it stands for. Mixed units, and a column mostly of zeros."""
    random, (n, p) = np.random.default_rng(0), case.shape
    x = (random.standard_normal((n, p)) + 2) * np.geomspace(0.1, 10, p)
    x[np.arange(n) % 4 > 0, 4] = 0
    x = x.astype(case.dtype).astype(float)
    given = y = x @ random.standard_normal((p, 2)) + random.standard_normal((n, 2))
    if case.positive:
        # Without an intercept, a y that is all negative would leave no coefficient to compare.
        y *= np.sign(y.mean(axis=0))
    if case.targets == "classes":
        given = (y[:, 0].argsort().argsort() * 3 // n).astype(float)
        y = np.where(given[:, None] == np.arange(3), 1.0, -1.0)
    if case.missing != "raise":
        x[[2, 9, 15], [1, 3, 1]] = np.nan
        y[5] = given[5] = np.nan
        if case.targets == "gaps in different rows":
            y[[0, 13], [0, 1]] = np.nan
    return x, given, y


def penalty_factor(case):
    return None if case.penalised == "evenly" else np.linspace(0, 2, case.shape[1])


def estimator(case):
    options = {"fit_intercept": case.fit_intercept, "missing": case.missing}
    if case.kernel:
        plain, search = rd.KernelRidge, rd.KernelRidgeCV
        options |= {"kernel": case.kernel, "n_components": case.n_components, "random_state": 0}
        options |= {"gamma": GAMMA} if case.cv == "plain" else {"gammas": [GAMMA]}
    else:
        is_classifier = case.targets == "classes"
        plain, search = (rd.RidgeClassifier, rd.RidgeClassifierCV) if is_classifier else (rd.Ridge, rd.RidgeCV)
        options |= {"form": case.form, "solver": case.solver, "standardize": case.standardize}
        options |= {"penalty_factor": penalty_factor(case)}
    if case.band_weights:
        search = rd.BandedRidgeCV
        options |= {"bands": np.arange(case.shape[1]) % 2, "candidates": [case.band_weights], "alpha_per_target": False}
    if case.cv == "plain":
        return plain(ALPHAS[0], **options | {name: True for name in ("uncertainty", "positive") if vars(case)[name]})
    # A classifier would stratify a number of folds.
    cv = KFold(case.cv) if case.cv and case.targets == "classes" else case.cv
    options |= {"store_cv_results": True} if case.store_cv_results else {}
    return search(ALPHAS, cv=cv, scoring="neg_mean_squared_error", select=case.select, **options)


def solve(case, x, y, weights, alpha, train, scaled_by):
    """Predictions for every row, from the `train` rows, with the scales of the rows `scaled_by`. X has no gaps."""
    penalty = np.ones(x.shape[1])
    if case.kernel:
        values = kernel_values(x, x, case.kernel, gamma=GAMMA)
        if not case.n_components:
            dual, intercept = dense_solve(values, np.nan_to_num(y), alpha, weights * train, case.fit_intercept)
            return values @ dual + intercept
        root = np.linalg.cholesky(values[np.ix_(case.landmarks, case.landmarks)])
        x, penalty = np.linalg.solve(root, values[case.landmarks]).T, np.ones(case.n_components)
    else:
        if case.penalised != "evenly":
            penalty = penalty_factor(case)
        penalty = penalty / np.resize(case.band_weights or 1.0, len(penalty))
        if case.standardize:
            penalty = penalty * np.cov(x[scaled_by].T, aweights=weights[scaled_by], ddof=0).diagonal()
    if case.positive:
        coef = np.transpose(
            [nnls_ridge(x[train], each, alpha * penalty, weights[train], case.fit_intercept) for each in y[train].T]
        )
        return x @ coef + np.average((y - x @ coef)[train], axis=0, weights=weights[train]) * case.fit_intercept
    return qr_ridge(x[train], y[train], alpha, weights[train], penalty, case.fit_intercept)(x)


def refit(case, x, y, weights, alpha, train, scaled_by):
    """As `solve`, with the means of the rows `scaled_by` in the gaps of X, and each target on the rows that have it."""
    x, fitted = imputed(x, weights, scaled_by), []
    for rows, targets in itertools.groupby(y.T, lambda target: list(~np.isnan(target))):
        fitted.append(solve(case, x, np.column_stack(list(targets)), weights, alpha, train & rows, scaled_by & rows))
    return np.hstack(fitted)


def no_standard_error(case):
    is_apart = (case.targets, case.missing) == ("gaps in different rows", "mean")
    return "targets different rows" if is_apart and (case.select, case.cv) == ("one_std_error", None) else None


def brute_force_score(case, x, y, weights, alpha, trains):
    """The mean score, its standard error, and each fold's score. With no `trains` it leaves one out, pools the
    predictions, and gives those last.
    """
    rows = np.arange(len(x))

    def score(test, fitted):
        counted = (weights * test)[:, None] * ~np.isnan(y)
        return -np.average(np.nan_to_num(y - fitted) ** 2, axis=0, weights=counted).mean()

    if trains is None:
        fitted = np.array([refit(case, x, y, weights, alpha, rows != row, rows >= 0)[row] for row in rows])
        has = ~np.isnan(y).any(axis=1)
        variance = np.cov(((y - fitted) ** 2).mean(axis=1)[has], aweights=weights[has], ddof=0)
        return score(rows >= 0, fitted), np.sqrt(variance / (has.sum() - 1)), np.where(np.isnan(y), np.nan, fitted)
    # A classifier's row with no label is in no fold, and so not in a fold's means of X.
    in_folds = ~np.isnan(y).any(axis=1) | (case.targets != "classes")
    scores = [score(~train, refit(case, x, y, weights, alpha, train, train & in_folds)) for train in trains]
    return np.mean(scores), sem(scores), scores


def training_masks(case, kept):
    """Over the rows that are kept. A splitter cuts all rows, and a number of folds only those."""
    rows = np.arange(len(kept) if case.targets == "classes" else kept.sum())
    masks = [np.isin(rows, train) for train, _ in KFold(case.cv).split(rows)]
    return [mask[kept] for mask in masks] if case.targets == "classes" else masks


def every_case():
    """The first of each route is quick, and each sixth after it."""
    for name in ROUTES:
        for index, case in enumerate(drawn(name)):
            yield pytest.param(ROUTES[name], case, id=f"{name}-{index}", marks=[pytest.mark.slow] * (index % 6 > 0))


@pytest.mark.parametrize(("route", "choices"), list(every_case()))
def test_every_combination_matches_brute_force_or_is_refused(route, choices, request, monkeypatch, tmp_path):
    kind = NativeIntegerProduct if native.library() else IntegerProduct
    case, add = SimpleNamespace(**choices, integer_products=0), kind.add
    for name in route.fixtures:
        request.getfixturevalue(name)

    def counted_add(product, slab):
        case.integer_products += 1
        add(product, slab)

    monkeypatch.setattr(kind, "add", counted_add)
    (x, given_y, y), model = problem(case), estimator(case)
    weights = np.linspace(0.2, 3, len(x)) if case.weighted else np.ones(len(x))
    given = SOURCES[case.source](x.astype(case.dtype), tmp_path), given_y, weights if case.weighted else None
    if words := route.refusal(case) or no_standard_error(case):
        # A plan reads no chunk of X, so what it refuses is refused before the pass.
        for method in (model.plan, model.fit):
            with pytest.raises(rd.MemoryLimitError if "tiled" in words else rd.InputError, match=words):
                method(*given)
        return
    assert route.taken(model.fit(*given), case)
    model.save(tmp_path / "model")
    model = rd.load(tmp_path / "model")
    predict = model.decision_function if case.targets == "classes" else model.predict
    # float32 rows would get float32 predictions.
    found = np.asarray(predict(x if case.dtype == "f4" else given[0]))

    assert (np.isnan(found[:, 0]) == (np.isnan(x).any(axis=1) & (case.missing == "drop"))).all()
    kept = complete(x, y) | (case.missing != "drop")
    x, y, weights, alpha = x[kept], y[kept], weights[kept], ALPHAS[0]
    if case.n_components:
        case.landmarks = np.abs(np.asarray(model.X_fit_)[:, None] - imputed(x, weights)).sum(axis=2).argmin(axis=1)
    if case.cv != "plain":
        trains = case.cv and training_masks(case, kept)
        found_by_alpha = [brute_force_score(case, x, y, weights, each, trains) for each in ALPHAS]
        scores, std_errors, details = map(np.array, zip(*found_by_alpha, strict=True))
        np.testing.assert_allclose(model.cv_scores_, [max(scores)] if case.band_weights else scores, rtol=1e-8)
        best = scores.argmax()
        alpha = max(np.array(ALPHAS)[scores >= scores[best] - std_errors[best] * (case.select != "best")])
        if case.cv:
            np.testing.assert_allclose(model.fold_scores_.T, details[[best]] if case.band_weights else details, 1e-8)
        if case.store_cv_results:
            assert np.isnan(model.cv_results_[~kept]).all()
            np.testing.assert_allclose(model.cv_results_[kept], np.moveaxis(details, 0, -1), 1e-7)
    if case.uncertainty:
        options = weights, penalty_factor(case), case.standardize, case.fit_intercept
        dense = [DenseModel(imputed(x, weights), target, *options) for target in y.T]
        expected = [each.deviations(alpha, each.widened(imputed(x, weights))) for each in dense]
        np.testing.assert_allclose(np.asarray(model.predict(given[0], return_std=True)[1])[kept].T, expected, rtol=1e-7)
    everything = np.ones(len(x), bool)
    assert relative_error(found[kept].T, refit(case, x, y, weights, alpha, everything, everything).T) <= 1e-8
