"""Sparse matrices and tables as the parts of a list, and of hstack."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import ridgedask as rd
from ridgedask.sources.opening import open_source
from tests.support.checks import assert_exact
from tests.support.reference import random_problem
from tests.support.sparse import write_group
from tests.support.stores import write

COUNTS = sparse.random_array((60, 50), density=0.1, format="csr", rng=0)
COVARIATES, Y = random_problem(60, 2, offset=1e4)
KEEPERS = {
    "memory": lambda matrix, path: matrix.tocsc(),
    "Dask": lambda matrix, path: da.from_array(sparse.csr_matrix(matrix), (16, 20), asarray=False),
    "zarr": lambda matrix, path: write_group(path, matrix),
}


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("kind", KEEPERS)
def test_sparse_parts_stay_sparse_beside_a_few_dense_columns(kind, tmp_path, anywhere):
    counts = rd.open_array(
        [KEEPERS[kind](COUNTS[rows], tmp_path / str(rows.start)) for rows in (slice(0, 25), slice(25, 60))]
    )
    x, dense = rd.hstack([write(tmp_path / "c", COVARIATES, (9, 2)), counts]), np.hstack([COVARIATES, COUNTS.toarray()])
    assert open_source(x, "X").layout.nonzeros
    np.testing.assert_array_equal(x, dense)
    for form in ("primal", "dual"):
        assert_exact(model := rd.Ridge(form=form).fit(x, Y), dense, Y)
    np.testing.assert_allclose(model.predict(x), model.predict(dense), rtol=1e-8)
    assert_exact(
        rd.Ridge().fit(rd.open_array(x, rows=np.arange(60) % 4 > 0), np.delete(Y, np.s_[::4], 0)),
        np.delete(dense, np.s_[::4], 0),
        np.delete(Y, np.s_[::4], 0),
    )


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("kind", KEEPERS)
def test_a_sparse_part_beside_many_dense_columns(kind, tmp_path, finely_cut):
    others = random_problem(60, 30)[0]
    x = rd.hstack([KEEPERS[kind](COUNTS, tmp_path / "counts"), others])
    for form in ("primal", "dual"):
        assert_exact(rd.Ridge(form=form).fit(x, Y), np.hstack([COUNTS.toarray(), others]), Y)


def test_a_table_among_the_blocks_keeps_its_names_and_levels(tmp_path):
    table = pd.DataFrame({"age": COVARIATES[:, 0], "herd": np.array(["a", "b", "c"])[np.arange(60) % 3]})
    table.to_csv(tmp_path / "herds.csv", index=False)
    markers = COUNTS.toarray()
    dense = np.hstack([pd.get_dummies(table).to_numpy(float), markers])
    rd.Ridge().fit(rd.hstack([tmp_path / "herds.csv", markers]), Y).save(tmp_path / "model")
    assert_exact(model := rd.load(tmp_path / "model"), dense, Y)
    assert model.report_.categories == {"herd": ["a", "b", "c"]}
    later = rd.hstack([table[["herd", "age"]][1::3], markers[1::3]])
    np.testing.assert_allclose(model.predict(later), model.predict(dense[1::3]), rtol=1e-10)


def test_tables_in_a_list_need_the_same_columns_and_levels():
    table = pd.DataFrame({"age": COVARIATES[:, 0], "herd": np.array(["a", "b"])[np.arange(60) % 2]})
    assert_exact(rd.Ridge().fit(rd.open_array([table[:9], table[9:]]), Y), pd.get_dummies(table).to_numpy(float), Y)
    for other in (table[["herd", "age"]], table.replace("b", "c")):
        with pytest.raises(rd.InputError, match="give the whole list to open_table"):
            rd.open_array([table, other])


def test_storage_options_are_never_dropped_for_a_table():
    with pytest.raises(rd.InputError, match="storage_options to open_table"):
        rd.open_array("memory://herds.csv", storage_options={"key": "mine"})
