"""Chunk reads, counted at the store, are what the plan says."""

import math
import re

import dask.array as da
import numpy as np
import pytest

import ridgedask as rd
from ridgedask.units import format_bytes
from tests.support.checks import assert_exact
from tests.support.reference import random_problem
from tests.support.stores import counted, write


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("cut", ["whole", "finely"])
@pytest.mark.parametrize(("shape", "passes"), [((200, 12), 1), ((12, 200), 2)], ids=["primal", "dual"])
def test_each_chunk_is_read_once_a_pass(shape, passes, cut, tmp_path, request):
    if cut == "finely":
        request.getfixturevalue("finely_cut")
    x, y = random_problem(*shape)
    stored, reads = counted(tmp_path / "x", x, (7, 9))
    plan = rd.Ridge().plan(stored, y)
    assert not reads
    model = rd.Ridge().fit(stored, y)
    assert len(reads) == stored.nchunks and set(reads.values()) == {passes}
    assert plan.chunk_reads == model.report_.chunk_reads == reads.total()
    assert (plan.passes, plan.bytes_read) == (passes, passes * x.nbytes)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "chunks"), [((40, 30_000), (1, 30_000)), ((30_000, 40), (30_000, 1))], ids=["rows", "columns"]
)
def test_a_store_chunked_the_wrong_way_is_read_again_as_planned(shape, chunks, tmp_path):
    x, y = random_problem(*shape, targets=1)
    stored, reads = counted(tmp_path / "x", x, chunks)
    model = rd.Ridge(memory_limit="8MiB").fit(stored, y)
    assert_exact(model, x, y)
    assert reads.total() == model.plan_.chunk_reads > model.plan_.passes * stored.nchunks
    assert "would be read once" in model.plan_.notes[0]


def test_a_range_of_rows_reads_only_its_chunks(tmp_path, finely_cut):
    x, y = random_problem(100, 6)
    stored, reads = counted(tmp_path / "x", x, (10, 3))
    model = rd.Ridge().fit(rd.open_array(stored, rows=slice(25, 51)), y[25:51])
    assert reads == {f"c/{i}/{j}": 1 for i in range(2, 6) for j in range(2)}
    assert model.plan_.chunk_reads == 8


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize(("shape", "passes"), [((200, 12), 1), ((12, 200), 2)], ids=["primal", "dual"])
def test_each_dask_block_is_computed_once_a_pass(shape, passes, finely_cut):
    (x, y), computed = random_problem(*shape), []
    lazy = da.from_array(x, (7, 9)).map_blocks(lambda block: computed.append(1) or block, meta=x[:0])
    model = rd.Ridge().fit(lazy, y)
    assert len(computed) == model.plan_.chunk_reads == passes * lazy.npartitions


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "size", "limit"), [((1500, 10), 400, "1MiB"), ((30, 60), 3000, "4MiB")])
def test_targets_go_in_blocks_under_a_tight_limit(shape, size, limit, tmp_path):
    x, y = random_problem(*shape, targets=size if shape[0] < shape[1] else 4 * size)
    stored, reads = counted(tmp_path / "x", x, (500, 30))
    model = rd.Ridge(1.0 + abs(y[0]).round(), memory_limit=limit).fit(stored, y)
    assert model.plan_.target_blocks > 1
    assert reads.total() == model.plan_.chunk_reads
    assert_exact(model, x, y)


def test_predict_is_lazy_and_score_reads_once(tmp_path, finely_cut):
    x, y = random_problem(100, 6)
    model, (stored, reads) = rd.Ridge().fit(x, y), counted(tmp_path / "x", x, (10, 3))
    predictions = model.predict(stored)
    assert not reads
    predictions.compute()
    model.score(stored, y)
    assert len(reads) == stored.nchunks and set(reads.values()) == {2}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning")
@pytest.mark.parametrize(
    ("model", "shape", "targets", "chunks"),
    [
        (rd.Ridge(memory_limit="2MiB"), (60, 30), 2000, (6, 2000)),
        (rd.Ridge(memory_limit="3MiB"), (40_000, 2), 16, (40_000, 1)),
        (rd.RidgeCV([1.0], cv=3, memory_limit="2MiB"), (20, 40), 3000, (2, 3000)),
    ],
    ids=["blocks of targets", "runs of rows", "dual folds"],
)
def test_a_y_chunked_the_wrong_way_is_counted_and_the_advice_helps(model, shape, targets, chunks, tmp_path):
    x, y = random_problem(*shape, targets=targets)
    stored, reads = counted(tmp_path / "y", y, chunks)
    plan = model.plan(x, stored)
    assert plan.y_bytes_read == model.fit(x, stored).report_.y_bytes_read == reads.total() * 8 * math.prod(chunks)
    assert all(f"{format_bytes(plan.y_bytes_read)} of y" in repr(each) for each in (plan, model.report_))
    advice = re.search(r"Store y in chunks of (\d+) x (\d+)", " ".join(plan.notes).replace(",", ""))
    better = model.plan(x, write(tmp_path / "better", y, (int(advice[1]), int(advice[2]))))
    assert better.y_bytes_read < plan.y_bytes_read / 2 and "Store y" not in " ".join(better.notes)


@pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning")
@pytest.mark.parametrize("shape", [(60, 4), (60, 100)], ids=["primal", "dual"])
def test_the_reads_of_labels_weights_and_groups_are_counted(shape, tmp_path):
    x, rows = random_problem(*shape)[0], np.arange(60)
    columns = {"y": rows % 12, "sample_weight": 1.0 + rows % 2, "groups": rows // 7}
    stored = {name: counted(tmp_path / name, values, (20,)) for name, values in columns.items()}
    model = rd.RidgeClassifierCV([1.0], cv=3, class_weight="balanced")
    model.fit(x, **{name: array for name, (array, _) in stored.items()})
    read = sum(reads.total() for _, reads in stored.values()) * 20 * 8
    assert model.plan_.y_bytes_read == model.report_.y_bytes_read == read
