"""Chunk reads, counted at the store, are what the plan says."""

import dask.array as da
import pytest

import ridgedask as rd
from tests.support.checks import assert_exact
from tests.support.reference import random_problem
from tests.support.stores import counted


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


@pytest.mark.parametrize(("shape", "passes"), [((200, 12), 1), ((12, 200), 2)], ids=["primal", "dual"])
def test_each_dask_block_is_computed_once_a_pass(shape, passes, finely_cut):
    (x, y), computed = random_problem(*shape), []
    lazy = da.from_array(x, (7, 9)).map_blocks(lambda block: computed.append(1) or block, meta=x[:0])
    model = rd.Ridge().fit(lazy, y)
    assert len(computed) == model.plan_.chunk_reads == passes * lazy.npartitions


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
