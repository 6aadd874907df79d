"""A search's scoring runs on the workers, equals refits, and is kept by a checkpoint."""

import os
from dataclasses import replace

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import KFold
from threadpoolctl import ThreadpoolController

import ridgedask as rd
from ridgedask.graphs import calls
from ridgedask.graphs.calls import Call, shared
from ridgedask.graphs.cluster import Cluster
from ridgedask.graphs.executors import Threads, active_executor
from ridgedask.graphs.runner import Progress, Runner
from ridgedask.linalg.validation import folds, kernel_folds
from ridgedask.methods import dual
from ridgedask.methods.primal import search as primal_search
from ridgedask.planning import spread
from ridgedask.planning.layout import Resources
from tests.estimators import test_banded
from tests.methods.test_checkpoints import interrupt, outcome
from tests.support.checks import assert_exact
from tests.support.reference import random_problem
from tests.support.refits import refit_scores
from tests.support.stores import write

pytestmark = pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning")
GRID, TALL, WIDE = [0.01, 1.0, 100.0], random_problem(30, 4, 50), random_problem(9, 20, 50)
SEARCHES = {
    "primal": (TALL, {"cv": 3, "standardize": True}),
    "primal by qr": (TALL, {"cv": 3, "solver": "qr"}),
    "primal from rows": (TALL, {"cv": 3, "scoring": "neg_mean_absolute_error"}),
    "primal leave-one-out": (TALL, {}),
    "dual": (WIDE, {"cv": 3}),
    "dual by qr": (WIDE, {"cv": 3, "solver": "qr"}),
    "dual with own kernels": (WIDE, {"cv": 3, "standardize": True}),
    "dual leave-one-out": (WIDE, {}),
}


def search_for(name, folder, **more):
    (x, y), options = SEARCHES[name]
    options = {"scoring": "neg_mean_squared_error", "alpha_per_target": True} | options | more
    return rd.RidgeCV(GRID, **options), (write(folder / "x", x, (10, 10)), y)


def in_two_blocks(monkeypatch):
    for module in (dual, primal_search):
        monkeypatch.setattr(module, "choose_target_blocks", lambda targets, schedule, _: schedule(30))


@pytest.mark.parametrize("name", SEARCHES)
def test_the_workers_give_the_scores_of_refits(name, client, long_scoring, tmp_path, monkeypatch, capsys):
    # Worker processes do not see this.
    monkeypatch.setattr(folds.GramPath, "held_out", None)
    monkeypatch.setattr(folds.RootPath, "held_out", None)
    monkeypatch.setattr(kernel_folds.Fold, "held_out", None)
    if name in ("primal", "dual"):
        in_two_blocks(monkeypatch)
    (model, arrays), (x, y) = search_for(name, tmp_path, progress=True), SEARCHES[name][0]
    weights = 1.0 + np.arange(len(x)) % 3
    model.fit(*arrays, weights)
    splits = list(KFold(3).split(x)) if model.cv else None
    expected = refit_scores(x, y, GRID, splits, model.scoring, weights, standardize=model.standardize)
    np.testing.assert_allclose(model.cv_scores_, expected, rtol=1e-8)
    (note,) = (each for each in model.plan_.notes if "runs on the workers" in each)
    assert note.split(" runs")[0] in capsys.readouterr().err


@pytest.mark.parametrize("name", ["primal", "dual"])
def test_finished_calls_are_not_made_again(name, long_scoring, tmp_path, monkeypatch):
    in_two_blocks(monkeypatch)
    (model, arrays), started, start = search_for(name, tmp_path), [], Call.start
    monkeypatch.setattr(Call, "start", lambda call, *rest: started.append(call.function.__name__) or start(call, *rest))

    def scored_in(**checkpoint):
        started.clear()
        return outcome(model.fit(*arrays, **checkpoint)), sum("score_" in each for each in started)

    expected, whole = scored_in()
    # The first result is that of the pass.
    assert interrupt(model, arrays, tmp_path / "kept", 2)
    found, left = scored_in(checkpoint=tmp_path / "kept")
    np.testing.assert_equal(found, expected)
    assert left == whole - 1 > 0


@pytest.mark.parametrize("form", ["primal", "dual"])
def test_the_workers_score_bands_and_finished_candidates_are_kept(form, client, long_scoring, tmp_path, monkeypatch):
    x, y, bands = test_banded.problem()
    candidates, kept, sent, submit = test_banded.CANDIDATES[:2], tmp_path / "kept", [], Cluster.submit
    model, arrays = rd.BandedRidgeCV(GRID, bands=bands, candidates=candidates, cv=3, form=form), (x, y)

    def noting(executor, graph, *rest):
        sent.extend(task.args[2].__name__ for (name, _), task in graph.tasks.items() if name.startswith("call"))
        return submit(executor, graph, *rest)

    def scored_in(**checkpoint):
        sent.clear()
        return outcome(model.fit(*arrays, **checkpoint)), sum("score_" in each for each in sent)

    monkeypatch.setattr(Cluster, "submit", noting)
    expected, whole = scored_in()
    test_banded.assert_matches(model, x, y, bands, list(KFold(3).split(x)))
    # The pass, and then the first of the two candidates.
    assert interrupt(model, arrays, kept, 1 + whole // 2)
    found, left = scored_in(checkpoint=kept)
    np.testing.assert_equal(found, expected)
    assert left == whole / 2 > 0


def test_a_kept_call_is_not_taken_for_one_on_other_folds(long_scoring, tmp_path):
    """The dual's kernel is the same for any folds, and the checkpoint cannot tell an unseeded splitter's draws."""
    (model, arrays), (x, y) = search_for("dual", tmp_path, cv=KFold(3, shuffle=True)), WIDE
    np.random.seed(0)
    assert interrupt(model, arrays, tmp_path / "kept", 3)
    np.random.seed(1)
    model.fit(*arrays, checkpoint=tmp_path / "kept")
    splits = list(KFold(3, shuffle=True, random_state=1).split(x))
    np.testing.assert_allclose(model.cv_scores_, refit_scores(x, y, GRID, splits, model.scoring), rtol=1e-8)


def test_calls_come_in_order_share_their_inputs_and_are_drawn_as_needed(client):
    plan, drawn = spread.Spread(on_workers=True, in_flight=3), []
    random, offset = Call(os.urandom, 8), shared(b"-")

    def made():
        for number in range(8):
            drawn.append(number)
            yield Call(slice, number, random, offset)

    runner = Runner(active_executor(None), Progress())
    found = [(result, len(drawn)) for result in runner.spread(plan, made(), 8)]
    runner.close()
    assert [(result.start, count) for result, count in found] == [(each, min(each + 3, 8)) for each in range(8)]
    assert len({(result.stop, result.step) for result, _ in found}) == 1


@pytest.mark.parametrize(("flops", "threads"), [(1e6, 1), (1e11, 2)])
def test_only_small_work_in_the_client_is_held_to_one_blas_thread(flops, threads):
    executor, call = Threads(None), Call(lambda: {each["num_threads"] for each in blas_pools.info()})
    plan = spread.plan_spread(executor.resources, spread.SpreadWork("Scoring", 5, 1, flops, 0, float, 0))
    with (blas_pools := ThreadpoolController().select(user_api="blas")).limit(limits=2):
        assert call.start(plan, executor) == {threads}


def test_travel_leaves_no_trace_in_the_layout():
    values = np.arange(12.0).reshape(3, 4)
    unaligned = np.frombuffer(bytearray(1) + values.tobytes(), offset=1).reshape(3, 4).T
    kept, moved = calls._repacked((values, unaligned))
    assert np.shares_memory(kept, values) and not unaligned.flags.aligned
    assert moved.flags.aligned and moved.flags.f_contiguous and np.array_equal(moved, values.T)


def test_work_stays_in_the_client_unless_it_pays_and_fits():
    cluster = Resources(2, 2, 2**30, 2**30, True, "")
    work = spread.SpreadWork("Scoring", 5, 20_000, 2e9, 6e6, lambda width: 2**18 * width, 2**27)
    sent = spread.plan_spread(cluster, work)
    assert sent.on_workers and 2**28 + 2**19 * sent.width == sent.peak_bytes <= 0.85 * 2**30
    assert spread.plan_spread(replace(cluster, is_cluster=False), work) == spread.Spread("Scoring", is_long=True)
    for changes, reason in [
        ({"item_flops": 1e6, "target_flops": 1e3}, "would not be faster"),
        ({"result_bytes": 1e10}, "would not be faster"),
        ({"shared_bytes": 2**29}, "would need a limit of 1.2"),
        ({"prepared_bytes": 2**29, "has_later_blocks": True}, "would need a limit of"),
    ]:
        stayed = spread.plan_spread(cluster, replace(work, **changes))
        assert not stayed.on_workers and not stayed.peak_bytes and reason in stayed.note


def test_data_in_memory_is_sent_only_for_long_work(client, request):
    model = rd.RidgeCV(GRID, cv=3)
    assert "local" in model.plan(*TALL).runs_on
    request.getfixturevalue("long_scoring")
    fitted = clone(model).fit(*TALL)
    assert "2 workers" in fitted.plan_.runs_on
    fitted.alpha = fitted.alpha_
    assert_exact(fitted, *TALL)
