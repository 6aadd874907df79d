"""Any source, view, form, solver, weights, penalties, gaps and validation together, on every path of a fit.

Each case matches brute force, before and after it is saved, or is refused by name before X is read. A new option is an
entry in `CHOICES`, a new way of solving is one in `ROUTES`, and a pair that cannot go together is one in `refusals`.
"""

import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import sem
from sklearn import metrics
from sklearn.model_selection import KFold, LeaveOneGroupOut, TimeSeriesSplit

import ridgedask as rd
from ridgedask.graphs.runner import Runner
from ridgedask.linalg import native
from ridgedask.linalg.integers import NativeIntegerProduct
from ridgedask.linalg.products import IntegerProduct
from tests.support.gaps import complete, imputed
from tests.support.inputs import PREFIXES, SOURCES, VIEWS, chosen_columns, seen_through
from tests.support.kernels import dense_solve, kernel_values
from tests.support.mixed import DenseModel
from tests.support.reference import nnls_ridge, relative_error
from tests.support.refits import qr_ridge
from tests.support.stores import counted

pytestmark = pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning")
ALPHAS, GAMMA = [0.1, 30.0], 0.005
TALL, WIDE = (24, 8), (18, 20)
SQUARED, ABSOLUTE = "neg_mean_squared_error", "neg_mean_absolute_error"
# A case takes one value from each. `cv` is "plain" for no search, and None for leaving one row or one group out.
CHOICES = {
    "seed": [0],
    "source": list(SOURCES),
    "view": ["whole", *VIEWS],
    "shape": [TALL, WIDE],
    "dtype": ["f8"],
    "targets": ["numbers", "gaps in different rows", "classes"],
    "weighted": [False, True],
    "cv": ["plain", "plain", 3, "forward", None, None],
    "grouped": [False, False, True],
    "missing": ["raise", "drop", "mean"],
    "fit_intercept": [True, False],
    "form": ["auto", "primal", "dual"],
    "solver": ["auto", "cholesky", "qr", "svd"],
    "standardize": [True, False],
    "penalised": ["evenly", "by factors"],
    "kernel": [None],
    "n_components": [None],
    "alpha": [ALPHAS[0]],
    "uncertainty": [False],
    "positive": [False],
    "candidates": [None],
    # A regressor's, and a classifier's.
    "scoring": [(SQUARED, SQUARED), ("explained_variance", "f1_macro"), (ABSOLUTE, "top_2_accuracy")],
    "alpha_per_target": [False, True],
    "select": ["best", "best", "one_std_error"],
    "store_cv_results": [False],
}


@dataclass
class Route:
    """A path that a fit can take. `choices` replace those in `CHOICES`, and with `fixtures` lead small data down it.

    `taken(model, case)` says that the fit went that way.
    """

    taken: Callable
    choices: dict = field(default_factory=dict)
    fixtures: tuple = ()
    cases: int = 12


def tiles_in(place):
    return lambda model, case: model.plan_.tiles_in == place and "tiled cholesky" in model.report_.steps


def with_variances(model, case):
    return model.statistics_.edf.shape == (2,)


def banded(model, case):
    return model.alpha_.shape == (2, 2)


def lazy(model, case):
    return hasattr(model.coef_, "dask")


def constrained(model, case):
    return model.form_ == "primal" and model.coef_.min() == 0 < model.coef_.max()


def by_gradients(model, case):
    return model.solver_ == "cg" and model.report_.error <= 1e-8


def kernel_in(place):
    return lambda model, case: model.plan_.tiles_in == place and len(model.dual_coef_) > 10


def on_workers(model, case):
    return "worker" in model.plan_.runs_on


NUMBERS = {"targets": ["numbers", "gaps in different rows"]}
TILES = {"form": ["primal", "dual"], "solver": ["auto", "cholesky"]}
CG = {"solver": ["cg"], "cv": ["plain", 3, "forward"]}
KERNEL = NUMBERS | {"kernel": ["rbf", "laplacian"]}
APART = {"targets": ["gaps in different rows"], "missing": ["mean"]}
POSITIVE = {"positive": [True], "cv": ["plain"], "form": ["auto", "primal"]}
VARIANCES = NUMBERS | {"cv": ["plain"], "alpha": ["reml", "gcv"], "uncertainty": [False, True]}
ANY_BANDS = {"candidates": [[(1.0, 1e-3), (0.4, 0.6)]], "targets": ["numbers"], "cv": [3, "forward", None]}
BANDS = ANY_BANDS | {"missing": ["raise", "drop"], "scoring": CHOICES["scoring"][:2]}
LAZY = {"form": ["dual"], "shape": [WIDE]}
DENSE, STORED = ["numpy", "zarr", "transposed", "npy"], ["dask", "zarr", "sparse store", "parquet", "bed"]
ROUTES = {
    "in memory": Route(lambda model, case: model.plan_.tiles_in is None, cases=72),
    "gaps apart": Route(lambda model, case: "2 different sets" in repr(model.plan_), APART),
    "tiles": Route(tiles_in("scratch"), TILES, ("tiled",)),
    "tiles with gaps apart": Route(tiles_in("scratch"), TILES | APART, ("tiled",), 3),
    "tiles with QR": Route(tiles_in("scratch"), TILES | {"solver": ["qr", "svd"]}, ("tiled",), 6),
    "lazy": Route(lazy, LAZY, ("lazy_coefficients",), 8),
    "lazy bands": Route(lazy, LAZY | BANDS, ("lazy_coefficients",), 3),
    "lazy variances": Route(lazy, LAZY | VARIANCES | {"uncertainty": [False]}, ("lazy_coefficients",), 3),
    "cg refused": Route(by_gradients, {"solver": ["cg"], "cv": [None]}, cases=3),
    "cg": Route(by_gradients, CG, cases=24),
    "cg in many tasks": Route(by_gradients, CG | {"cv": ["plain"]}, ("finely_cut",), cases=3),
    "float32": Route(
        lambda model, case: model.report_.steps[:2] == ["float32 cholesky", "refinement"],
        {"source": DENSE, "shape": [TALL], "dtype": ["f4"], "cv": ["plain"], "missing": ["raise"]}
        | {"view": ["whole"], "form": ["auto", "primal"], "solver": ["auto"]},
        ("float32_products",),
    ),
    "integers": Route(
        lambda model, case: model.form_ == "dual" and case.integer_products > 0,
        {"source": DENSE, "shape": [WIDE], "dtype": ["i1"], "missing": ["raise"], "form": ["dual"]}
        | {"solver": ["auto", "cholesky"], "standardize": [False], "penalised": ["evenly"]},
        ("finely_cut",),
        cases=6,
    ),
    "uncertainty": Route(with_variances, VARIANCES | {"alpha": [ALPHAS[0]], "uncertainty": [True]}, cases=6),
    "variances": Route(with_variances, VARIANCES, cases=14),
    "variances refused": Route(
        with_variances, VARIANCES | {"solver": ["cg", "auto"], "positive": [True, False]}, (), 6
    ),
    "variances in tiles": Route(with_variances, VARIANCES | TILES | {"form": ["dual"]}, ("tiled",), 3),
    "positive": Route(constrained, POSITIVE),
    "positive with gaps apart": Route(constrained, POSITIVE | APART, ("finely_cut",), cases=4),
    "positive refused": Route(constrained, POSITIVE | {"form": ["auto", "dual"], "solver": ["auto", "cg"]}, cases=6),
    "positive in tiles": Route(constrained, POSITIVE, ("tiled",), 3),
    "each row's result": Route(
        lambda model, case: model.cv_results_.ndim == 3,
        {"store_cv_results": [True], "cv": [None, None, None, 3], "grouped": [False] * 7 + [True]},
        cases=16,
    ),
    "each row's result in tiles": Route(
        tiles_in("scratch"),
        TILES | {"store_cv_results": [True], "cv": [None], "grouped": [False], "form": ["dual"]},
        ("tiled",),
        cases=2,
    ),
    "bands": Route(banded, BANDS),
    "bands refused": Route(
        banded, ANY_BANDS | {"solver": ["auto", "auto", "cg"], "store_cv_results": [False, False, True]}
    ),
    "bands in tiles": Route(banded, BANDS | TILES | {"form": ["primal"]}, ("tiled",), 2),
    "kernel": Route(kernel_in("memory"), KERNEL, ("small_tiles",)),
    "kernel in tiles": Route(kernel_in("scratch"), KERNEL, ("tiled",), cases=6),
    "Nystrom": Route(
        lambda model, case: (model.form_, len(model.dual_coef_)) == ("primal", 10), KERNEL | {"n_components": [10]}
    ),
    "cluster": Route(on_workers, {"source": STORED}, ("client",), cases=4),
    "cluster-gaps apart": Route(on_workers, APART | {"source": STORED, "cv": ["plain"]}, ("client",), cases=1),
    "cluster-positive": Route(on_workers, POSITIVE | {"source": STORED}, ("client",), cases=1),
    "cluster-variances": Route(on_workers, VARIANCES | {"source": STORED}, ("client",), cases=1),
    "cluster-bands": Route(on_workers, BANDS | {"source": STORED}, ("client",), cases=1),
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


def refusals(case, is_tiled):
    """Words from each refusal that is due. The error must have those of one."""
    is_search, variances = case.cv != "plain", case.uncertainty or case.alpha in ("reml", "gcv")
    by_rows, by_errors = case.cv is None and not case.grouped, is_search and case.select == "one_std_error"
    is_apart = (case.targets, case.missing) == ("gaps in different rows", "mean")
    option = "uncertainty=True" if case.alpha == ALPHAS[0] else f'alpha="{case.alpha}"'
    due = {
        "positive=True has no dual form": case.positive and case.form == "dual",
        "cannot go with positive=True": case.positive and variances,
        "positive=True, which has no iterative form": case.solver == "cg" and case.positive,
        f"{option}, which has no iterative form": case.solver == "cg" and variances,
        "cannot do leave-one-out": case.solver == "cg" and by_rows,
        "store_cv_results=True": case.store_cv_results and (case.candidates or not by_rows),
        "targets different rows": by_errors and by_rows and is_apart and not case.alpha_per_target,
        case.scoring: by_errors and by_rows and case.scoring in ("explained_variance", "f1_macro"),
    }
    for name, value in {"missing": "mean", "solver": "cg", "scoring": ABSOLUTE}.items():
        due[f'BandedRidgeCV does not support {name}="{value}"'] = case.candidates and vars(case)[name] == value
    if is_tiled and not case.kernel:
        due |= {
            f'solver="{case.solver}" has no tiled form': case.solver in ("qr", "svd"),
            "Leave-one-out has no tiled form": by_rows and case.form == "primal",
            "positive=True has no tiled form": case.positive,
            f"{option} has no tiled form": variances,
            "Banded ridge has no tiled form": case.candidates,
        }
    return [words for words, is_due in due.items() if is_due]


def drawn(name, seed=""):
    """The route's cases, in which the values of each choice come equally often, in a seeded order."""
    route, columns = ROUTES[name], {}
    for option, values in (CHOICES | route.choices).items():
        # A seed for each choice, so that a new one leaves the others as they were.
        random = np.random.default_rng(list(f"{name} {option}{seed}".encode()))
        order = random.permutation(max(route.cases, len(values)))[: route.cases]
        columns[option] = [values[index % len(values)] for index in order]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def case_of(choices):
    """Without the choices that its estimator does not have."""
    case, is_classifier = SimpleNamespace(**choices, integer_products=0), choices["targets"] == "classes"
    case.scoring = case.scoring[is_classifier]
    case.alpha_per_target &= not is_classifier
    case.grouped &= case.cv in (3, None)
    return case


def problem(case):
    """The values for the source, the y that is given, and the numbers (n, t) that it stands for.

    X has mixed units, and a column mostly of zeros.
    """
    random, (n, p) = np.random.default_rng(case.seed), case.shape
    width = p // 2 if case.view == "lagged" else p
    values = (random.standard_normal((n, width)) + 2) * np.geomspace(0.1, 10, width)
    if case.source == "bed":
        values = random.integers(3, size=(n, width))
    values[np.arange(n) % 4 > 0, 2] = 0
    if case.source == "bed" or case.dtype == "i1":
        # An unpenalised column must vary in every fold.
        values[:, 0] = np.arange(n) % 3
    values = values.astype(case.dtype).astype(float)
    x = seen_through(case.view, values)
    signal = x @ random.standard_normal((p, 2))
    given = y = signal + random.standard_normal((n, 2)) * signal.std(axis=0) * [0.1, 1]
    if case.positive:
        # Without an intercept, a y that is all negative would leave no coefficient to compare.
        y *= np.sign(y.mean(axis=0))
    if case.targets == "classes":
        given = (y[:, 0].argsort().argsort() * 3 // n).astype(float)
        y = np.where(given[:, None] == np.arange(3), 1.0, -1.0)
    if case.missing != "raise":
        values[[9, 16], [3, 1]] = np.nan
        y[5] = given[5] = np.nan
        if case.targets == "gaps in different rows":
            y[[0, 13], [0, 1]] = np.nan
    return values, given, y


def groups_of(count):
    return np.arange(count) // 2 % 3


def bands_of(case):
    """Named blocks are the bands, and otherwise they alternate."""
    columns = np.arange(case.shape[1])
    return (columns >= 2).astype(int) if case.view == "named blocks" else columns % 2


def splitter(case):
    """A classifier would stratify a number of folds."""
    if case.cv == "forward":
        return TimeSeriesSplit(2, test_size=4)
    return KFold(3) if case.cv and case.targets == "classes" and not case.grouped else case.cv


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
    if case.cv == "plain":
        return plain(case.alpha, **options | {name: True for name in ("uncertainty", "positive") if vars(case)[name]})
    options |= {name: True for name in ("store_cv_results", "alpha_per_target") if vars(case)[name]}
    if case.candidates:
        search, bands = rd.BandedRidgeCV, None if case.view == "named blocks" else bands_of(case)
        options |= {"bands": bands, "candidates": case.candidates, "alpha_per_target": case.alpha_per_target}
    return search(ALPHAS, cv=splitter(case), scoring=case.scoring, select=case.select, **options)


def solve(case, x, y, weights, alpha, train, scaled_by):
    """Predictions for every row, from the `train` rows, with the scales of the rows `scaled_by`. X has no gaps.

    With bands, `alpha` has a value for each.
    """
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
        if case.candidates:
            penalty, alpha = penalty * alpha[bands_of(case)], 1.0
        if case.standardize:
            variances = np.cov(x[scaled_by].T, aweights=weights[scaled_by], ddof=0).diagonal()
            penalty = penalty * np.where(variances > 1e-20, variances, 1.0)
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


def row_scores(scoring, y, fitted):
    """For the scorings that are a mean over rows: (n, t), or (n, 1) for the classes that are hit."""
    if scoring == "top_2_accuracy":
        return (y.argmax(axis=1) != fitted.argmin(axis=1))[:, None] + 0 * y[:, :1]
    return -(np.abs(y - fitted) ** (1 if scoring == ABSOLUTE else 2))


def scores_of(scoring, y, fitted, weights):
    """Each target's on the rows that have it, or one for all the classes."""
    has = ~np.isnan(y) & (weights > 0)[:, None]
    if scoring == "f1_macro":
        labels = (each[has[:, 0]].argmax(axis=1) for each in (y, fitted))
        return np.array([metrics.f1_score(*labels, average="macro", sample_weight=weights[has[:, 0]])])
    if scoring == "explained_variance":
        spreads = [
            np.cov([a[rows] - b[rows], a[rows]], aweights=weights[rows], ddof=0)
            for a, b, rows in zip(y.T, fitted.T, has.T, strict=True)
        ]
        return np.array([1 - each[0, 0] / each[1, 1] for each in spreads])
    found = row_scores(scoring, y, fitted)
    return np.average(np.nan_to_num(found), axis=0, weights=weights[:, None] * ~np.isnan(found))


def brute_force_score(case, x, y, weights, alpha, splits):
    """The mean score, its standard error, and each fold's score, with a last axis for the targets or for their mean.

    With no `splits` it leaves one out, pools the predictions, and gives those last.
    """
    rows = np.arange(len(x))

    def joined(scores):
        return scores if case.alpha_per_target else scores.mean(axis=-1, keepdims=True)

    if splits is None:
        fitted = np.array([refit(case, x, y, weights, alpha, rows != row, rows >= 0)[row] for row in rows])
        std_errors = [
            np.sqrt(np.cov(each[has], aweights=weights[has], ddof=0) / (has.sum() - 1))
            for each in joined(row_scores(case.scoring, y, fitted)).T
            for has in [~np.isnan(each)]
        ]
        return joined(scores_of(case.scoring, y, fitted, weights)), std_errors, np.where(np.isnan(y), np.nan, fitted)
    # A classifier's row with no label is in no fold, and so not in a fold's means of X.
    in_folds = ~np.isnan(y).any(axis=1) | (case.targets != "classes")
    fits = [(refit(case, x, y, weights, alpha, train, train & in_folds), test) for train, test in splits]
    scores = joined(np.array([scores_of(case.scoring, y, fitted, weights * test) for fitted, test in fits]))
    return scores.mean(axis=0), sem(scores), scores


def split_masks(case, kept):
    """Each fold's training and test rows, among those kept. A splitter cuts all rows, and a number only those."""
    cv, rows = splitter(case), np.arange(len(kept))
    if case.grouped:
        splits = LeaveOneGroupOut().split(rows, groups=groups_of(len(rows)))
    elif cv == 3:
        splits = ([rows[kept][each] for each in split] for split in KFold(3).split(rows[kept]))
    else:
        splits = cv and cv.split(rows)
    return splits and [[np.isin(rows[kept], each) for each in split] for split in splits]


def check_search(case, model, x, y, weights, kept):
    """Returns each target's alpha, or its alpha for each band."""
    splits, candidates = split_masks(case, kept), np.array(case.candidates or [1.0])
    tried = [alpha / each for each in candidates for alpha in ALPHAS]
    found = [brute_force_score(case, x, y, weights, each, splits) for each in tried]
    scores, std_errors, details = map(np.array, zip(*found, strict=True))
    columns = np.arange(scores.shape[1])
    # With bands, each candidate shows its best alpha.
    shown = np.arange(len(tried))[:, None] + 0 * columns
    if case.candidates:
        shown = scores.reshape(2, 2, -1).argmax(axis=1) + np.array([[0], [2]])
    np.testing.assert_allclose(model.cv_scores_.reshape(shown.shape), scores[shown, columns], rtol=1e-8, atol=1e-12)
    if splits:
        folds = model.fold_scores_.reshape(-1, *shown.shape), np.moveaxis(details[shown, :, columns], -1, 0)
        # Groups are dealt to the folds by their size.
        np.testing.assert_allclose(*(np.sort(folds, axis=1) if case.grouped else folds), rtol=1e-8, atol=1e-12)
    if case.store_cv_results:
        assert np.isnan(model.cv_results_[~kept]).all()
        np.testing.assert_allclose(model.cv_results_[kept], np.moveaxis(details, 0, -1), 1e-7)
    chosen = scores.round(12).argmax(axis=0)
    if case.select == "one_std_error":
        larger = chosen // 2 * 2 + 1  # The same candidate's second alpha.
        is_near = scores[larger, columns] >= (scores - std_errors)[chosen, columns] - 1e-12
        chosen = np.where(is_near, larger, chosen)
    alphas = np.array(tried)[np.broadcast_to(chosen, y.shape[1])]
    np.testing.assert_allclose(np.broadcast_to(model.alpha_, alphas.T.shape), alphas.T, rtol=1e-12)
    return alphas


def check_variances(case, model, given, x, y, weights, kept):
    """Returns each target's alpha. One that is practically zero leaves little that dense algebra could check."""
    alphas, options = (
        getattr(model, "alpha_", [case.alpha] * 2),
        (penalty_factor(case), case.standardize, case.fit_intercept),
    )
    deviations = case.uncertainty and np.asarray(model.predict(given, return_std=True)[1])[kept]
    for target, alpha in enumerate(alphas):
        dense = DenseModel(imputed(x, weights), y[:, target], weights, *options)
        if case.alpha in ("reml", "gcv"):
            own = np.clip(alpha, 1e-5, 1e9)
            losses = [
                dense.loss(case.alpha, each) for each in (own, own * 1.01, own / 1.01, *np.geomspace(1e-3, 1e5, 9))
            ]
            assert losses[0] <= min(losses) + abs(losses[0]) * (1e-9 if own == alpha else 1e-4)
        if alpha > 1e-4:
            statistics = {name: each[target] for name, each in vars(model.statistics_).items()}
            assert statistics == pytest.approx(dense.statistics(alpha), rel=1e-7)
        if alpha > 1e-4 and case.uncertainty:
            expected = dense.deviations(alpha, dense.widened(imputed(x, weights)))
            np.testing.assert_allclose(deviations[:, target], expected, rtol=1e-7, atol=1e-12)
            np.testing.assert_allclose(model.coef_std_[target], dense.deviations(alpha)[: x.shape[1]], rtol=1e-7)
    return alphas


def check_coefficients(case, model, given, x, kept, expected):
    """They predict as the model does, whole and in part, and have their features' names. X has no gaps."""
    frame, count = model.coef_frame(), x.shape[1]
    assert relative_error((x @ frame.to_numpy() + model.intercept_).T, expected.T) <= 1e-8
    if case.source in PREFIXES and case.view in ("whole", "chosen columns"):
        numbers = range(count) if case.view == "whole" else chosen_columns(count)
        assert list(frame.index) == [f"{PREFIXES[case.source]}{number}" for number in numbers]
    if case.candidates:
        parts, masks = model.predict(given, split=True), [bands_of(case) == band for band in (0, 1)]
    elif type(model) is rd.Ridge and case.penalised == "by factors":
        parts, masks = [model.predict(given, fixed_effects=False)], [penalty_factor(case) > 0]
    else:
        return
    for part, mask in zip(np.asarray(parts), masks, strict=True):
        np.testing.assert_allclose(part[kept], x * mask @ frame.to_numpy(), atol=1e-8 * np.abs(expected).max())


def check_refusal(model, words, inputs, tmp_path, monkeypatch):
    """With the case's own source no pass begins, and with a store that counts no chunk is read."""
    monkeypatch.setattr(Runner, "count", lambda *_: pytest.fail("A pass began."))
    counters = []

    def counting(values):
        array, reads = counted(tmp_path / "counted", values, (11, 9))
        counters.append(reads)
        return array

    for (x, beside), method in itertools.product([inputs(), inputs("zarr", counting)], [model.plan, model.fit]):
        with pytest.raises((rd.InputError, rd.MemoryLimitError), match="|".join(map(re.escape, words))):
            method(x, **beside)
    assert not counters[0]


def every_case():
    """The first of each route is quick, and each sixth after it."""
    for name in ROUTES:
        for index, case in enumerate(drawn(name)):
            yield pytest.param(ROUTES[name], case, id=f"{name}-{index}", marks=[pytest.mark.slow] * (index % 6 > 0))


@pytest.mark.parametrize(("route", "choices"), list(every_case()))
def test_every_combination_matches_brute_force_or_is_refused(route, choices, request, monkeypatch, tmp_path):
    kind = NativeIntegerProduct if native.library() else IntegerProduct
    case, add = case_of(choices), kind.add
    for name in route.fixtures:
        request.getfixturevalue(name)

    def counted_add(product, slab):
        case.integer_products += 1
        add(product, slab)

    monkeypatch.setattr(kind, "add", counted_add)
    (values, given_y, y), fitted = problem(case), estimator(case)
    x, weights = seen_through(case.view, values), np.linspace(0.2, 3, len(y)) if case.weighted else np.ones(len(y))
    beside = {"y": given_y} | ({"sample_weight": weights} if case.weighted else {})
    beside |= {"groups": groups_of(len(y))} if case.grouped else {}

    def inputs(source=case.source, opened=None):
        opened = opened or partial(SOURCES[source], folder=tmp_path)
        return VIEWS[case.view](source, values.astype(case.dtype), beside, opened)

    if words := refusals(case, "tiled" in route.fixtures):
        check_refusal(fitted, words, inputs, tmp_path, monkeypatch)
        return
    given, given_beside = inputs()
    assert route.taken(fitted.fit(given, **given_beside), case)
    fitted.save(tmp_path / "model")
    model = rd.load(tmp_path / "model")

    has_gap = np.isnan(x).any(axis=1)
    kept = complete(x, y) | (case.missing != "drop")
    # float32 rows would get float32 predictions.
    given = x if case.dtype == "f4" else given
    x, y, weights, alphas = x[kept], y[kept], weights[kept], [case.alpha] * y.shape[1]
    if case.n_components:
        case.landmarks = np.abs(np.asarray(model.X_fit_)[:, None] - imputed(x, weights)).sum(axis=2).argmin(axis=1)
    if case.cv != "plain":
        alphas = check_search(case, model, x, y, weights, kept)
    elif case.uncertainty or case.alpha in ("reml", "gcv"):
        alphas = check_variances(case, model, given, x, y, weights, kept)
    everything = np.ones(len(x), bool)
    expected = np.hstack(
        [refit(case, x, y[:, [target]], weights, alpha, everything, everything) for target, alpha in enumerate(alphas)]
    )
    method = "decision_function" if case.targets == "classes" else "predict"
    for each in (fitted, model):
        found = np.asarray(getattr(each, method)(given))
        assert (np.isnan(found[:, 0]) == (has_gap & (case.missing == "drop"))).all()
        assert relative_error(found[kept].T, expected.T) <= 1e-8
    assert relative_error(getattr(model.to_sklearn(), method)(x).T, expected.T) <= 1e-8
    if not case.kernel:
        check_coefficients(case, model, given, imputed(x, weights), kept, expected)
