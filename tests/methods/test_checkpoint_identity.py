"""A checkpoint sees the choices that made its data, and knows its own fit in another process."""

import json
import logging
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse
from sklearn.model_selection import KFold

import ridgedask as rd
from ridgedask.checkpoint.digests import digest_of
from ridgedask.linalg.blas import spans
from ridgedask.planning.layout import regular_edges
from tests.methods.test_checkpoints import GRID, TALL, interrupt
from tests.support.checks import assert_exact
from tests.support.stores import write

pytestmark = [pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning"), pytest.mark.usefixtures("many_waves")]
X, Y = TALL
ROWS = np.arange(len(X))


def stored(folder, values=X, chunks=(10, 5)):
    return str(folder) if folder.exists() else write(folder, values, chunks)


def masked(folder, choice):
    return rd.open_array(stored(folder / "x"), rows=14 + choice != ROWS)


def marked(folder, choice):
    x = X.copy()
    x[14:16, 0] = -9, -1
    return rd.open_array(stored(folder / "x", x), missing_value=[-9, -1][choice])


def listed(folder, choice):
    parts = [stored(folder / f"x{number}", part) for number, part in enumerate(np.split(X, 6))]
    return rd.open_array([parts[each] for each in (0, 1, 2, 3 + choice, 4 - choice, 5)])


def beside_memory(folder, choice):
    return rd.hstack([stored(folder / "x"), 1.0 * (14 + choice == ROWS)])


def transposed(folder, choice):
    x = np.eye(30) + 1
    x[0, 15] = 2
    return rd.open_array(stored(folder / "x", x, (10, 10)), transpose=bool(choice))


def parquet(folder, x):
    pd.DataFrame(x, columns=list("abcde")).assign(y=ROWS).to_parquet(folder / "t.parquet", row_group_size=10)
    return rd.open_table(folder / "t.parquet", target="y")[0]


def table_rows(folder, choice):
    return parquet(folder, X)[14 + choice != ROWS]


def table_rewritten(folder, choice):
    return parquet(folder, np.where(ROWS[:, None] == 14, 1e3 + choice, X))


def csv_gaps(folder, choice):
    for number, part in enumerate(np.split(X.copy(), 6)):
        part[0, :2] = (-9, -1) if number == 1 else 0
        frame = pd.DataFrame(part, columns=list("abcde")).assign(y=1)
        frame.to_csv(folder / f"{number}.csv", index=False, float_format="%g")
    return rd.open_table(str(folder / "*.csv"), target="y", read_options={"nullstr": ["-9", "-1"][choice]})[0]


def csv_edited(folder, choice):
    for number, part in enumerate(np.split(np.where(ROWS[:, None] == 14, 1e3 + choice, X), 6)):
        pd.DataFrame(part, columns=list("abcde")).assign(y=1).to_csv(folder / f"{number}.csv", index=False)
    return rd.open_table(str(folder / "*.csv"), target="y")[0]


def resampled(folder, choice):
    return rd.open_array(stored(folder / "x"), rows=np.where(ROWS == 14, choice, ROWS))


def table_resampled(folder, choice):
    return parquet(folder, X)[np.where(ROWS == 14, choice, ROWS)]


def ranged(folder, choice):
    """The sampled rows are all alike."""
    x = np.where(ROWS[:, None] % 100 == 35, X, 1.0)
    return rd.open_array(stored(folder / "x", x), rows=slice(10 * choice, 110 + 10 * choice))


def csv_partitions(folder, choice):
    for number, part in enumerate(np.split(X, 6)):
        path = folder / str(choice) / f"part={number + 0.5 * (choice and number == 1)}" / "rows.csv"
        path.parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(part, columns=list("abcde")).to_csv(path, index=False)
    return rd.open_table(
        folder / str(choice), target="e", categorical={"part": ["0.0", "1.0", "1.5", "2.0", "3.0", "4.0", "5.0"]}
    )[0]


def opened_numpy(folder, choice):
    return rd.hstack([stored(folder / "x"), rd.open_array(np.where(ROWS[:, None] == 14, choice, X))])


def dask_masked(folder, choice):
    return rd.open_array(da.from_array(X, (10, 5)), rows=14 + choice != ROWS)


def dask_marked(folder, choice):
    x = X.copy()
    x[14:16, 0] = -9, -1
    return rd.open_array(da.from_array(x, (10, 5)), missing_value=[-9, -1][choice])


def dask_transposed(folder, choice):
    x = np.eye(30) + 1
    x[0, 15] = 2
    return rd.open_array(da.from_array(x, (10, 10)), transpose=bool(choice))


def differing(choice):
    return np.where(ROWS[:, None] == 14, choice, X)


def computed_from_zarr(folder, choice):
    return 2 * da.from_zarr(stored(folder / str(choice), differing(choice)))


def computed_from_opened(folder, choice):
    return 2 * rd.open_array(stored(folder / str(choice), differing(choice)))


def computed_from_xarray(folder, choice):
    data = xr.Dataset({"X": (("row", "column"), differing(choice))}).chunk(row=10)
    data.to_zarr(folder / str(choice), mode="w", consolidated=False)
    return xr.open_zarr(folder / str(choice), consolidated=False)["X"]


DASK = [dask_masked, dask_marked, dask_transposed, computed_from_zarr, computed_from_opened, computed_from_xarray]
STORES = [opened_numpy, ranged, masked, resampled, marked, listed, beside_memory, transposed]
TABLES = [table_rows, table_resampled, table_rewritten, csv_gaps, csv_edited, csv_partitions]


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("make", STORES + DASK + TABLES)
def test_a_difference_outside_the_sampled_chunks_is_refused(make, tmp_path):
    model, folder = rd.Ridge(missing="mean"), tmp_path / "checkpoint"
    x = make(tmp_path, 0)
    y = Y[: x.shape[0]]
    assert interrupt(model, (x, y), folder, 2)
    with pytest.raises(rd.InputError, match="another X"):
        model.fit(make(tmp_path, 1), y, checkpoint=folder)
    assert interrupt(model, (make(tmp_path, 0), y), folder, 1)


def test_a_sparse_matrix_is_not_its_transpose(tmp_path):
    x, y = sparse.csr_array(np.eye(9, k=1)), Y[:9]
    assert interrupt(rd.Ridge(), (x, y), tmp_path / "checkpoint", 1)
    with pytest.raises(rd.InputError, match="another X"):
        rd.Ridge().fit(x.T, y, checkpoint=tmp_path / "checkpoint")


def test_weights_in_other_chunks_resume(tmp_path, caplog):
    x, folder = stored(tmp_path / "x"), tmp_path / "checkpoint"
    assert interrupt(rd.Ridge(), (x, Y, da.ones(len(X), chunks=10)), folder, 2)
    assert_exact(rd.Ridge().fit(x, Y, da.ones(len(X), chunks=7), checkpoint=folder), X, Y)
    assert "Resuming" in caplog.text


def test_a_header_with_a_broken_window_is_damaged(tmp_path):
    x, header = stored(tmp_path / "x"), tmp_path / "checkpoint" / "checkpoint.json"
    assert interrupt(rd.Ridge(), (x, Y), header.parent, 2)
    header.write_text(json.dumps(json.loads(header.read_text()) | {"windows": {"X": [[0, 10]]}}))
    with pytest.raises(rd.StoreError, match="is damaged"):
        rd.Ridge().fit(x, Y, checkpoint=header.parent)


def test_a_csv_file_that_was_moved_resumes(tmp_path, caplog):
    pd.DataFrame(X, columns=list("abcde")).to_csv(tmp_path / "old.csv", index=False)
    assert interrupt(rd.Ridge(), (tmp_path / "old.csv", Y), tmp_path / "checkpoint", 1)
    moved = (tmp_path / "old.csv").rename(tmp_path / "new.csv")
    assert_exact(rd.Ridge().fit(moved, Y, checkpoint=tmp_path / "checkpoint"), X, Y)
    assert "Resuming" in caplog.text


def test_our_own_calls_count_by_the_names_of_their_arguments():
    assert digest_of(partial(regular_edges, 9, 2)) == digest_of(partial(regular_edges, step=2, length=9))
    assert (
        len({digest_of(each) for each in (partial(spans, 9, 2), partial(spans, 2, 9), partial(regular_edges, 9, 2))})
        == 3
    )


def test_a_seeded_generator_counts_by_its_state(tmp_path):
    def model(seed):
        return rd.RidgeCV(GRID, cv=KFold(3, shuffle=True, random_state=np.random.RandomState(seed)))

    arrays, folder, models = (stored(tmp_path / "x"), Y), tmp_path / "checkpoint", [model(0), model(1), model(0)]
    assert interrupt(models[0], arrays, folder, 2)
    with pytest.raises(rd.InputError, match="another cv"):
        models[1].fit(*arrays, checkpoint=folder)
    assert models[2].fit(*arrays, checkpoint=folder).report_.chunk_reads < 12


@pytest.mark.slow
def test_a_new_fit_that_repeats_a_pass_does_not_say_that_it_resumes(tmp_path, caplog):
    y = np.column_stack([Y, Y])[:12, :2]
    y[0, 0] = np.nan
    model = rd.RidgeCV(GRID, missing="mean").fit(X[:12], y, checkpoint=tmp_path / "checkpoint")
    np.testing.assert_equal(model.coef_, rd.RidgeCV(GRID, missing="mean").fit(X[:12], y).coef_)
    assert "Resuming" not in caplog.text


def user_kernel():
    import math

    def kernel(a, b, depth=1):
        return math.fsum(each for each in a * b) if not depth else kernel(a, b, depth - 1)

    return kernel


class Splitter:
    def __init__(self):
        self.owner, self.token, self.log = self, object(), logging.getLogger("a splitter")


def test_equal_options_have_one_digest():
    for first, second in [
        (user_kernel(), user_kernel()),
        (Splitter(), Splitter()),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        ({0, 8}, {8, 0}),
        (["qr", True], [np.str_("qr"), np.True_]),
    ]:
        assert digest_of(first) == digest_of(second)


def test_callables_that_differ_have_other_digests():
    for first, second in [
        (lambda a: a**2.5, lambda a: a**3.5),
        (lambda a: np.sin(a), lambda a: np.cos(a)),
        (lambda a, power=2: a**power, lambda a, power=3: a**power),
        (partial(np.clip, a_min=0), partial(np.clip, a_max=0)),
    ]:
        assert digest_of(first) != digest_of(second)
