"""A fit that is interrupted after any result resumes, reads only the rest, and gives the same bits."""

import itertools
import json
import os
from unittest import mock

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import KFold

import ridgedask as rd
from ridgedask.checkpoint.store import CHECKPOINT_VERSION, CheckpointFolder
from ridgedask.planning import sweep
from tests.support import hard
from tests.support.checks import assert_exact
from tests.support.command import attempt
from tests.support.gaps import gappy_problem
from tests.support.reference import random_problem
from tests.support.stores import counted, write

pytestmark = [pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning"), pytest.mark.usefixtures("many_waves")]
GRID, TALL, WIDE = [0.01, 1.0, 100.0], random_problem(120, 5), random_problem(10, 120)
FITS = {
    "primal": (rd.Ridge(), TALL),
    "qr": (rd.Ridge(solver="qr"), TALL),
    "refined": (rd.Ridge(0), hard.ill_conditioned(1e5, 120, 5, 2)),
    "dual": (rd.Ridge(standardize=True, penalty_factor=np.arange(120) % 50), WIDE),
    "folds": (rd.RidgeCV(GRID, cv=KFold(3, shuffle=True, random_state=0), scoring="neg_mean_absolute_error"), TALL),
    "leave-one-out": (rd.RidgeCV(GRID), TALL),
    "dual folds": (rd.RidgeCV(GRID, cv=2, standardize=True), WIDE),
    "classifier": (rd.RidgeClassifierCV(GRID, cv=3), (TALL[0], np.arange(120) % 3)),
    "gaps": (rd.RidgeCV(GRID, cv=2, missing="mean"), gappy_problem(80, 5, in_y=False)),
    "one kernel for gaps": (rd.RidgeCV(GRID, missing="mean"), gappy_problem(10, 80)),
    "summaries for gaps": (rd.Ridge(missing="mean"), gappy_problem(80, 5)),
}


def interrupt(model, arrays, folder, after):
    """False if the fit ends before it has written that many results."""
    write, written = CheckpointFolder.write, itertools.count(1)

    def dying(*arguments):
        write(*arguments)
        if next(written) == after:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CheckpointFolder, "write", dying)
        try:
            clone(model).fit(*arrays, checkpoint=folder)
        except KeyboardInterrupt:
            return True
    return False


def outcome(model):
    return [getattr(model, name, None) for name in ("coef_", "dual_coef_", "intercept_", "cv_scores_")]


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("name", FITS)
def test_resuming_gives_the_same_bits_from_fewer_reads(name, tmp_path):
    model, (x, y) = FITS[name]
    (stored, reads), folder, left = counted(tmp_path / "x", x, (10, 10)), tmp_path / "checkpoint", []
    expected, whole = outcome(model.fit(stored, y)), reads.total()
    for after in (1, 4, 6, 8, 14):
        if interrupt(model, (stored, y), folder, after):
            reads.clear()
            np.testing.assert_equal(outcome(model.fit(stored, y, checkpoint=folder)), expected)
            # Three chunks tell whether the data is the same.
            assert reads.total() == model.report_.chunk_reads + 3
            left.append(model.report_.chunk_reads)
        assert not folder.exists()
    assert len(left) >= 3 and (np.diff([whole, *left]) < 0).all()


@pytest.mark.parametrize("name", ["primal", "dual", "folds"])
@pytest.mark.cluster
def test_resuming_on_other_workers(name, tmp_path, request):
    model, (x, y) = FITS[name]
    arrays = write(tmp_path / "x", x, (10, 10)), y
    expected, reads = outcome(model.fit(*arrays)), model.report_.chunk_reads
    with dask.config.set(num_workers=1):
        assert interrupt(model, arrays, tmp_path / "checkpoint", 3)
    request.getfixturevalue("client")
    for found, wanted in zip(outcome(model.fit(*arrays, checkpoint=tmp_path / "checkpoint")), expected, strict=True):
        assert found is wanted is None or np.allclose(found, wanted, rtol=1e-10, atol=1e-13)
    assert model.report_.chunk_reads == reads - 3


def test_nystrom_and_a_dask_array_at_a_url():
    model, arrays = rd.KernelRidge(kernel="rbf", n_components=9, random_state=0), (da.from_array(TALL[0], 10), TALL[1])
    expected, reads = outcome(model.fit(*arrays)), model.report_.chunk_reads
    assert interrupt(model, arrays, "memory://checkpoints/nystrom", 2)
    np.testing.assert_equal(outcome(model.fit(*arrays, checkpoint="memory://checkpoints/nystrom")), expected)
    assert model.report_.chunk_reads < reads


def test_missing_chunks_are_still_reported_after_a_resume(tmp_path):
    path = write(tmp_path / "x", TALL[0], (10, 5))
    os.remove(tmp_path / "x/c/1/0")
    assert interrupt(rd.Ridge(), (path, TALL[1]), tmp_path / "checkpoint", 2)
    with pytest.warns(rd.MissingChunkWarning, match="c/1/0"):
        rd.Ridge().fit(path, TALL[1], checkpoint=tmp_path / "checkpoint")


def test_another_fit_is_refused_and_nothing_is_lost(tmp_path):
    (x, y), folder = TALL, tmp_path / "checkpoint"
    path = write(tmp_path / "x", x, (10, 5))
    assert interrupt(rd.Ridge(), (path, y), folder, 2)
    kept, changed = sorted(os.listdir(folder)), y.copy()
    changed[37] += 1e-9
    for model, arrays, what in [
        (rd.Ridge(2.0), (path, y), "alpha"),
        (rd.RidgeCV(), (path, y), "estimator"),
        (rd.Ridge(), (path, changed), "y"),
        (rd.Ridge(), (path, y, 2.0), "sample_weight"),
        (rd.Ridge(), (write(tmp_path / "copy", x, (10, 5)), y), "X"),
    ]:
        with pytest.raises(rd.InputError, match=f"belongs to a fit with another {what}\\."):
            model.fit(*arrays, checkpoint=folder)
    zarr.open_array(path, mode="r+")[-1, -1] = 0
    with pytest.raises(rd.InputError, match="another X"):
        rd.Ridge().fit(path, y, checkpoint=folder)
    assert sorted(os.listdir(folder)) == kept


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("kind", ["sparse", "frame", "parquet"])
def test_other_sources_resume_and_are_told_apart(kind, tmp_path):
    def source(x):
        frame = pd.DataFrame(x, columns=list("abcde"))
        frame.to_parquet(tmp_path / "t.parquet", row_group_size=10)
        return {"sparse": sparse.csr_array(x), "frame": frame, "parquet": tmp_path / "t.parquet"}[kind]

    x, y, folder = TALL[0] * (np.arange(600).reshape(120, 5) % 7 == 0), TALL[1], tmp_path / "checkpoint"
    changed = x.copy()
    changed[0 if kind == "parquet" else 35, 0] += 1
    expected = outcome(rd.Ridge().fit(source(x), y))
    assert interrupt(rd.Ridge(), (source(x), y), folder, 1)
    with pytest.raises(rd.InputError, match="another X"):
        rd.Ridge().fit(source(changed), y, checkpoint=folder)
    np.testing.assert_equal(outcome(rd.Ridge().fit(source(x), y, checkpoint=folder)), expected)


@pytest.mark.slow
def test_lazy_coefficients_resume_under_another_plan(tmp_path, monkeypatch):
    x, y = random_problem(12, 1500, targets=40)
    arrays, model = (write(tmp_path / "x", x, (12, 150)), y), rd.Ridge(memory_limit="500kB")
    with dask.config.set(num_workers=1):
        assert interrupt(model, arrays, tmp_path / "checkpoint", 13)
        monkeypatch.setattr(sweep, "SLAB_LINES", 4)
        model.fit(*arrays, checkpoint=tmp_path / "checkpoint")
    assert isinstance(model.coef_, da.Array)
    np.testing.assert_allclose(model.coef_.compute(), rd.Ridge().fit(x, y).coef_, atol=1e-10)


def test_the_command_keeps_its_checkpoint_until_the_model_is_saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit = ["fit", write(tmp_path / "x", TALL[0], (10, 5)), write(tmp_path / "y", TALL[1]), "-o", "m", "--checkpoint"]
    assert "a folder of its own" in attempt(*fit, "m/kept").error
    with mock.patch.object(rd.Ridge, "save", side_effect=rd.StoreError("The disk is full.")):
        assert attempt(*fit, "kept").status == 1
    assert attempt(*fit, "kept").status == 0 and not os.path.exists("kept")
    assert_exact(rd.load("m"), *TALL)
    assert rd.load("m").report_.chunk_reads == 0


def test_splits_that_differ_are_not_mixed(tmp_path):
    arrays = write(tmp_path / "x", TALL[0], (10, 5)), TALL[1]
    assert interrupt(rd.RidgeCV(GRID, cv=KFold(3, shuffle=True)), arrays, tmp_path / "checkpoint", 2)
    model = rd.RidgeCV(GRID, cv=KFold(3, shuffle=True)).fit(*arrays, checkpoint=tmp_path / "checkpoint")
    assert model.report_.chunk_reads == 12


def test_folders_and_fits_that_cannot_be_used(tmp_path, request):
    arrays, folder = (write(tmp_path / "x", TALL[0], (10, 5)), TALL[1]), tmp_path / "checkpoint"
    with pytest.raises(rd.OutputExistsError, match="not a ridgedask checkpoint"):
        rd.Ridge().fit(*arrays, checkpoint=arrays[0])
    with pytest.raises(rd.InputError, match="exact kernel fit"):
        rd.KernelRidge().fit(*arrays, checkpoint=folder)
    assert interrupt(rd.Ridge(), arrays, folder, 2)
    (result,) = folder.glob("*.npz")
    content = bytearray(result.read_bytes())
    content[200] ^= 1
    result.write_bytes(content)
    with pytest.raises(rd.StoreError, match="is damaged"):
        rd.Ridge().fit(*arrays, checkpoint=folder)
    (folder / "checkpoint.json").write_text(json.dumps({"format_version": CHECKPOINT_VERSION + 1}))
    with pytest.raises(rd.StoreError, match="newer ridgedask"):
        rd.Ridge().fit(*arrays, checkpoint=folder)
    request.getfixturevalue("tiled")
    with pytest.warns(rd.RidgeDaskWarning, match="will not hold this fit's tiles"):
        assert_exact(rd.Ridge().fit(*arrays, checkpoint=tmp_path / "other"), *TALL)
