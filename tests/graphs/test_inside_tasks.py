"""Calls from inside Dask tasks end, even when those tasks fill every thread of the cluster."""

import dask.array as da
import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from numpy.testing import assert_allclose
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV

import ridgedask as rd
from tests.support.clusters import local_cluster
from tests.support.reference import random_problem
from tests.support.stores import write

PATIENCE = 120


@pytest.fixture(scope="module")
def one_thread():
    """A cluster of its own, since a deadlock would leave it useless."""
    with local_cluster(1) as cluster:
        yield cluster


@pytest.fixture
def client(one_thread):
    with Client(one_thread) as active:
        yield active


def results(futures):
    return [each.result(PATIENCE) for each in futures]


def test_fit_score_and_predict_on_every_kind_of_input(client, tmp_path):
    x, y = random_problem(60, 3, targets=1)
    y, store = y.ravel(), write(tmp_path / "x", x, (20, 3))
    frame = pd.DataFrame(x, columns=list("abc")).assign(y=y)
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=20)
    frame.to_csv(tmp_path / "t.csv", index=False)
    persisted = da.from_array(x, (20, 3)).persist()

    def used(kind):
        if kind in ("csv", "parquet"):
            X, target = rd.open_table(tmp_path / f"t.{kind}", target="y")
        else:
            X, target = {"store": store, "persisted": persisted, "unsized": persisted[persisted[:, 0] < 1e9]}[kind], y
        model = rd.Ridge().fit(X, target)
        return model.score(X, target), np.asarray(model.predict(X))

    reference = Ridge().fit(x, y)
    for score, predictions in results(client.map(used, ["store", "persisted", "unsized", "csv", "parquet"])):
        assert score == pytest.approx(reference.score(x, y), abs=1e-12)
        assert_allclose(predictions, reference.predict(x), atol=1e-10)


def test_a_fit_whose_dask_array_is_made_by_other_fits(client, tmp_path):
    x, y = random_problem(40, 3)
    store = write(tmp_path / "x", x)

    def stacked():
        def first_stage(block):
            return rd.Ridge().fit(store, y).predict(block)

        features = da.from_array(x, (20, 3)).map_blocks(first_stage, chunks=(20, 2), meta=y[:0])
        return rd.Ridge().fit(features, y).coef_

    expected = Ridge().fit(Ridge().fit(x, y).predict(x), y).coef_
    assert_allclose(client.submit(stacked).result(PATIENCE), expected, atol=1e-10)


def test_a_worker_runs_no_more_fits_than_it_has_threads_even_after_failures(client, tmp_path):
    x, y = random_problem(40, 3)
    store, events = write(tmp_path / "x", x), tmp_path / "events"

    def fit(number):
        class Noting(rd.Ridge):
            def _prepared(self, data, runner, *arguments, **keywords):
                reduce = runner.reduce

                def noted(work):
                    result = reduce(work)
                    for event in "(", ")":
                        reduce(work)
                        with events.open("a") as file:
                            file.write(event)
                    return result

                runner.reduce = noted
                return super()._prepared(data, runner, *arguments, **keywords)

        try:
            return Noting().fit(store, y if number % 2 else y * np.nan).plan_.runs_on
        except rd.InputError:
            return "refused"

    assert results(client.map(fit, range(6))) == ["refused", "1 worker with 1 thread each"] * 3
    assert events.read_text() == "()" * 3


def test_a_fit_in_memory_keeps_to_its_worker(client):
    x, y = random_problem(20, 3)
    plan = client.submit(lambda: rd.Ridge().plan(x, y)).result(PATIENCE)
    assert plan.runs_on == "1 local thread" and plan.memory_limit == int(0.7 * 2**30 - 160 * 2**20)


def test_a_grid_search_on_joblibs_dask_back_end(client):
    (x, y), grid = random_problem(45, 3), {"alpha": [0.1, 10]}
    with joblib.parallel_config(backend="dask"):
        found = GridSearchCV(rd.KernelRidge(kernel="rbf"), grid, cv=3, n_jobs=-1, error_score="raise").fit(x, y)
    expected = GridSearchCV(KernelRidge(kernel="rbf"), grid, cv=3).fit(x, y)
    assert_allclose(found.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"], atol=1e-10)
