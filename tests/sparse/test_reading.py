"""Every way of keeping a sparse matrix gives its values, and a damaged one is refused."""

import pickle
import shutil

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
import zarr
from zarr.storage import LocalStore

import ridgedask as rd
from ridgedask.sources.base import Graph
from ridgedask.sources.opening import open_source
from ridgedask.sources.views.concatenation import Concatenated
from ridgedask.sources.views.rows import Mask, RowSubset
from tests.support.checks import assert_exact
from tests.support.sparse import in_blocks, scrambled, sparse_problem, write_group
from tests.support.stores import CountingStore

pytestmark = [pytest.mark.mostly_slow, pytest.mark.usefixtures("small_sparse_slabs")]
X, Y = sparse_problem(400, 30)
CSR = sp.csr_array(X)


def assert_windows(source, x):
    random = np.random.default_rng(0)
    cuts = [[slice(*np.sort(random.choice(size + 1, 2, replace=False))) for size in x.shape] for _ in range(3)]
    for rows, columns in [source.whole, (cuts[0][0], source.whole[1]), (source.whole[0], cuts[0][1]), *cuts]:
        graph = Graph()
        key = graph.add("open", lambda reader: reader, source.window(rows, columns, graph)).key
        reader, expected = dask.get(graph.tasks, key), x[rows, columns]
        np.testing.assert_array_equal(reader.read(rows, columns), expected)
        slab = reader.read_sparse(rows, columns)
        np.testing.assert_array_equal(slab.toarray(), expected)
        assert slab.has_canonical_format and slab.dtype == np.float64
        for axis in (0, 1):
            assert (reader.counts(axis, rows, columns) >= np.count_nonzero(expected, axis=1 - axis)).all()


def test_windows(kept):
    given = kept(X)
    assert_windows(open_source(given, "X"), X)
    assert_windows(open_source(rd.open_array(given, transpose=True, rows=slice(3, 25)), "X"), X.T[3:25])
    np.testing.assert_array_equal(rd.open_array(given, rows=[7, 2, 300]), X[[7, 2, 300]])


def test_windows_of_some_rows():
    rows = np.random.default_rng(0).random(len(X)) < 0.4
    assert_windows(RowSubset(open_source(scrambled(X), "X"), Mask(rows)), X[rows])


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("axis", [0, 1])
def test_joined_sources_stay_sparse(axis, kept, tmp_path):
    first, second, third = np.split(X, [2, 17], axis)
    parts = first, kept(second), write_group(tmp_path / "third", sp.csr_array(third))
    joined = Concatenated([open_source(each, "X") for each in parts], axis)
    assert_windows(joined, X)
    model = rd.Ridge().fit(joined, Y)
    assert "from the non-zeros" in model.plan_.pass_details[0]
    assert_exact(model, X, Y)


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
@pytest.mark.parametrize("kind", [sp.csr_array, sp.csr_matrix])
def test_formats(form, kind):
    assert_exact(rd.Ridge().fit(kind(X).asformat(form), Y), X, Y)


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i8", "f4", "g"])
@pytest.mark.parametrize("solver", ["cholesky", "qr"])
def test_types_and_their_duplicates_mean_what_toarray_gives(dtype, solver):
    halves = scrambled(100 * X)
    matrix = sp.csr_array((halves.data.astype(dtype), halves.indices, halves.indptr), X.shape)
    assert_exact(rd.Ridge(solver=solver).fit(matrix, Y), matrix.toarray(), Y)


def test_stored_types_that_scipy_lacks(tmp_path):
    vectors = {"data": CSR.data.astype(">f2"), "indices": CSR.indices.astype("u1"), "indptr": CSR.indptr.astype(">u8")}
    path = write_group(tmp_path / "x", CSR, zarr_format=2, **vectors)
    assert_exact(rd.Ridge().fit(zarr.open_group(path, mode="r"), Y), X.astype("f2"), Y)


def test_sparse_targets_and_weights():
    y, weights = Y * (Y > 5), 1.0 * (np.arange(len(X)) % 3)
    assert_exact(rd.Ridge().fit(CSR, sp.csc_array(y), sp.coo_array(weights)), X, y, weights)


def test_a_matrix_of_zeros(kept):
    np.testing.assert_allclose(rd.Ridge().fit(kept(0 * X), Y).predict(X[:1])[0], Y.mean(axis=0))


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("matrix", [scrambled(X), scrambled(X.T).T, scrambled(X).tocoo()], ids=["csr", "csc", "coo"])
def test_the_users_matrix_is_never_changed(matrix):
    before = pickle.dumps(matrix)
    for options in ({}, {"form": "dual"}, {"solver": "qr"}):
        rd.Ridge(**options).fit(matrix, Y, np.arange(len(X))).score(matrix, Y)
    assert pickle.dumps(matrix) == before


def test_a_worker_is_sent_only_its_window():
    source, window = open_source(CSR, "X"), (slice(100, 120), slice(0, 30))
    sent = pickle.dumps(source.window(*window, Graph()))
    assert len(sent) < CSR.data.nbytes / 2
    np.testing.assert_array_equal(pickle.loads(sent).read(slice(105, 120), slice(2, 30)), X[105:120, 2:])


@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_a_bad_value_is_found_by_its_place(value, name, kept):
    x, weights = X.copy(), np.ones(len(X))
    x[317, 21], weights[317] = value, 0.0
    given, model = kept(x), rd.Ridge().fit(X, Y)
    attempts = [lambda: rd.Ridge().fit(given, Y, weights), lambda: rd.Ridge(form="dual").fit(given, Y)]
    for attempt in [*attempts, lambda: np.asarray(model.predict(given))]:
        with pytest.raises(rd.InputError, match=f"{name} at row 317, column 21"):
            attempt()


@pytest.mark.parametrize("form", ["primal", "dual"])
@pytest.mark.parametrize("scale", [1e170, 1e-170])
def test_values_out_of_range(form, scale):
    with pytest.raises(rd.InputError, match="Rescale"):
        rd.Ridge(form=form).fit(CSR * scale, Y)


def changed(values, position, value):
    values = values.copy()
    values[position] = value
    return values


DAMAGE = [
    ("indices", changed(CSR.indices, 200, 30), r"indices\[200\] is 30, outside 0 to 29"),
    ("indices", changed(CSR.indices, 5, -1), r"indices\[5\] is -1"),
    ("indices", changed(CSR.indices.astype("i8"), 5, 2**32), r"indices\[5\] is 4294967296"),
    ("indices", CSR.indices.astype("f8"), "not integers"),
    ("indices", CSR.indices[:-1], "shapes"),
    ("indptr", changed(CSR.indptr, 300, 0), r"indptr\[300\] is 0"),
    ("indptr", changed(CSR.indptr, 300, 10**9), r"indptr\[300\] is 1000000000"),
    ("indptr", changed(CSR.indptr, 0, 1), r"indptr\[0\] is 1"),
    ("indptr", changed(CSR.indptr, -1, CSR.nnz + 1), r"indptr\[400\]"),
    ("indptr", CSR.indptr[:-1], "shapes"),
]


@pytest.mark.parametrize(("key", "values", "message"), DAMAGE, ids=[each[2] for each in DAMAGE])
def test_a_damaged_structure(key, values, message, tmp_path):
    path, matrix = write_group(tmp_path / "x", CSR, **{key: values}), CSR.copy()
    setattr(matrix, key, values)
    for options in ({}, {"form": "dual"}, {"solver": "qr"}):
        with pytest.raises(rd.StoreError, match=f"x is a damaged sparse matrix: .*{message}"):
            rd.Ridge(**options).fit(path, Y)
    lazy = da.Array({("block", 0, 0): matrix}, "block", ((400,), (30,)), meta=CSR)
    for given in (matrix, lazy):
        with pytest.raises(rd.InputError, match=f"not a valid sparse matrix: .*{message}"):
            rd.Ridge().fit(given, Y)


def test_damaged_coordinates():
    matrix = CSR.tocoo()
    matrix.row[3] = 10**6
    with pytest.raises(rd.InputError, match="not a valid sparse matrix"):
        rd.Ridge().fit(matrix, Y)


def test_a_damaged_store(tmp_path):
    path = write_group(tmp_path / "x", CSR)
    (tmp_path / "x/data/c/1").unlink()
    with pytest.warns(rd.MissingChunkWarning, match="x/data lacks 1 chunk"):
        rd.Ridge().fit(path, Y)
    with pytest.raises(rd.StoreError, match="x/data is missing"):
        rd.Ridge().fit(rd.open_array(path, missing_chunks="raise"), Y)
    (tmp_path / "x/indices/c/0").write_bytes(b"torn")
    with pytest.raises(rd.StoreError, match="x/indices"):
        rd.Ridge().fit(path, Y)
    shutil.rmtree(tmp_path / "x/indptr")
    with pytest.raises(rd.StoreError, match="no array 'indptr'"):
        rd.Ridge().plan(path, Y)
    zarr.open_group(path).attrs["shape"] = [400]
    with pytest.raises(rd.StoreError, match="not two sizes"):
        rd.Ridge().plan(path, Y)


def test_dask_blocks_that_are_not_as_declared():
    blocks = in_blocks(X, (100, -1))
    with pytest.raises(rd.InputError, match=r"has shape \(99, 30\)"):
        rd.Ridge().fit(blocks.map_blocks(lambda block: block[1:], meta=CSR), Y)
    with pytest.raises(rd.InputError, match="holds float64, but its array declares int64"):
        rd.Ridge().fit(blocks.map_blocks(lambda block: block, meta=CSR.astype("i8")), Y)
    unsized = blocks.map_blocks(lambda block: block[1:], chunks=((np.nan,) * 4, (30,)), meta=CSR)
    rows = np.arange(400) % 100 > 0
    assert_exact(rd.Ridge().fit(unsized, Y[rows]), X[rows], Y[rows])
    assert np.isnan(unsized.shape[0])


class CountingVectors(CountingStore):
    async def get(self, key, prototype, byte_range=None):
        self.reads[key] += "/c/" in key
        return await super().get(key, prototype, byte_range)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("solver", ["cholesky", "qr"])
def test_a_plan_reads_nothing_and_tasks_share_only_the_chunks_at_their_ends(solver, tmp_path, monkeypatch):
    # A wrapped store counts as remote, and so would be fetched ahead, past the end of a task's rows.
    monkeypatch.setattr("ridgedask.sources.sparse.stored.BYTES_IN_FLIGHT", 0)
    store = CountingVectors(LocalStore(write_group(tmp_path / "x", CSR, chunk=40)))
    group = zarr.open_group(store)
    plan = rd.Ridge(solver=solver).plan(group, Y)
    assert not store.reads.total()
    rd.Ridge(solver=solver).fit(group, Y)
    reads = [count for key, count in store.reads.items() if key.startswith("data/c/")]
    assert -(-CSR.nnz // 40) == len(reads) <= sum(reads) < len(reads) + plan.tasks
