"""Every format version that was ever written must still resume. The folders in saved/ never change.

Each is left from a fit below, on one thread. Those of `FITS` were interrupted after three of their eight strips, and
those of `LATER_FITS` before any result whose key depends on how the machine rounds. If one is refused, a source's
`origins` have changed. If a fit reads too much, a `checkpoint_key` of its pass has changed.
"""

import json
import shutil
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone

import ridgedask as rd
from ridgedask.checkpoint.store import CHECKPOINT_VERSION, CheckpointFolder
from tests.support.plink import write_plink
from tests.support.stores import write

SAVED = Path(__file__).parent / "saved"
# Whole numbers have the same bits on every machine, and so the same digests.
X = (np.arange(1, 41)[:, None] ** 2 * np.arange(3, 7) % 41).astype(float)
Y = X @ [1, -2, 0, 3] + np.arange(40) ** 3 % 101
SEARCH = {"alphas": [1.0, 300.0, 1e5], "cv": 3}
# The estimator, its parameters, X, y, the chunks of X, and the passes over it.
FITS = {
    "primal": ("Ridge", {"alpha": 2.0}, X, Y, (5, 4), 1),
    "folds": ("RidgeCV", SEARCH, X, Y, (5, 4), 1),
    "dual": ("Ridge", {"alpha": 2.0}, X.T, Y[:4], (4, 5), 2),
    "census": ("Ridge", {"missing": "mean"}, X, Y, (5, 4), 2),
}


def from_every_source():
    """Eight copies of X side by side, written into the working directory."""
    np.save("x.npy", np.vstack([X, X]).T)
    pd.DataFrame(X.astype(int), columns=list("abcd")).to_csv("x.csv", index=False, lineterminator="\n")
    halves = [write(f"half{number}", half, (5, 4)) for number, half in enumerate(np.split(X, 2))]
    blocks = [
        rd.open_array(halves, missing_value=-1),
        rd.open_array("x.npy", transpose=True, rows=slice(40, 80)),
        rd.open_array(write("twice", X.repeat(2, axis=0), (10, 4)), rows=np.arange(80) % 2 == 0),
        rd.open_array(write("reversed", X[::-1], (5, 4)), rows=slice(None, None, -1)),
    ]
    return rd.hstack([*blocks, "x.csv", sparse.csr_array(X), da.from_array(X, (5, 4)), X])


def stored():
    return write("x", X, (5, 4)), Y


def with_gaps_apart():
    return write("x", X, (5, 4)), np.where(np.arange(40)[:, None] % 7 == [0, 1], np.nan, Y[:, None])


def from_views():
    """Lags of named blocks, which are some variants of a .bed and the frame that it is aligned with."""
    frame = pd.DataFrame(X, [f"s{row}" for row in range(40)], list("abcd"))[:0:-1]
    calls, frame = rd.align(rd.open_array(write_plink("x", X % 3), columns=["rs3", "rs0"]), frame)
    return rd.lagged(rd.hstack({"calls": calls, "frame": frame}), [0, 2], groups=np.arange(39) // 20), Y[1:]


BANDS = {"bands": [0, 0, 1, 1], "candidates": 3} | SEARCH
# The kinds of result that release 0.2 added. Each has its estimator, and a function that gives X and y.
LATER_FITS = {
    "cg-primal": (rd.Ridge(2.0, solver="cg"), stored),
    "cg-dual": (rd.RidgeCV(**SEARCH, solver="cg", form="dual"), stored),
    "scoring-primal": (rd.RidgeCV(**SEARCH, scoring="explained_variance"), stored),
    "scoring-dual": (rd.RidgeCV(**SEARCH, form="dual"), stored),
    "bands-primal": (rd.BandedRidgeCV(**BANDS), stored),
    "bands-dual": (rd.BandedRidgeCV(**BANDS, form="dual"), stored),
    "shared-primal": (rd.Ridge(missing="mean"), with_gaps_apart),
    "shared-reml": (rd.Ridge("reml", missing="mean", form="dual", uncertainty=True), with_gaps_apart),
    "views": (rd.Ridge("gcv"), from_views),
}


@pytest.fixture(params=range(1, CHECKPOINT_VERSION + 1))
def restored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: shutil.copytree(SAVED / f"version-{request.param}" / f"checkpoint-{name}", Path("checkpoint"))


def check_resumed(name, x_path, folder):
    """Returns the number of chunks that were read."""
    kind, parameters, x, y, *_ = FITS[name]
    model = getattr(rd, kind)(**parameters).fit(x_path, y, checkpoint=folder)
    peer = getattr(linear_model, kind)(**{key: each for key, each in parameters.items() if key != "missing"}).fit(x, y)
    for attribute in {"coef_", "intercept_", "alpha_", "best_score_"} & set(vars(peer)):
        np.testing.assert_allclose(getattr(model, attribute), getattr(peer, attribute), rtol=1e-10)
    assert not folder.exists()
    return model.report_.chunk_reads


@pytest.mark.parametrize("name", FITS)
def test_a_saved_checkpoint_resumes(name, restored):
    _, _, x, _, chunks, passes = FITS[name]
    assert check_resumed(name, write("x", x, chunks), restored(name)) == 8 * passes - 3


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning")
@pytest.mark.parametrize("name", LATER_FITS)
def test_every_result_in_a_saved_checkpoint_is_taken_up(name, restored, long_scoring, monkeypatch):
    """The bands' candidates were random, so the plain fit takes the checkpoint's seed."""
    (model, inputs), folder, read, taken = LATER_FITS[name], restored(name), CheckpointFolder.read, set()
    held, header, arrays = CheckpointFolder(folder).starts(), CheckpointFolder(folder).header(), inputs()
    monkeypatch.setattr(
        CheckpointFolder, "read", lambda own, *place, **kind: taken.add(place) or read(own, *place, **kind)
    )
    resumed = clone(model).fit(*arrays, checkpoint=folder)
    assert held and held <= taken
    plain = clone(model).set_params(**{"random_state": header.seed} if "bands" in name else {}).fit(*arrays)
    for attribute in ("coef_", "intercept_", "alpha_", "cv_scores_", "fold_scores_", "candidates_", "coef_std_"):
        np.testing.assert_allclose(getattr(resumed, attribute, 0), getattr(plain, attribute, 0), rtol=1e-7)


def test_a_saved_checkpoint_knows_each_kind_of_source(restored, caplog):
    model = rd.Ridge(50.0).fit(from_every_source(), Y, checkpoint=restored("sources"))
    assert "Resuming" in caplog.text
    np.testing.assert_allclose(model.coef_, linear_model.Ridge(50.0).fit(np.tile(X, 8), Y).coef_, rtol=1e-9)


def test_other_chunks_and_another_spelling_of_the_path_resume(restored):
    assert check_resumed("primal", f"./{write('x', X, (15, 4))}/", restored("primal")) < 3


def test_a_pass_that_this_release_does_not_make_is_done_again(restored):
    folder = restored("primal")
    next(folder.glob("*.npz")).rename(folder / f"pass-{'0' * 32}-0.npz")
    assert check_resumed("primal", write("x", X, (5, 4)), folder) == 8


def test_a_result_that_this_release_does_not_know_is_refused(restored):
    folder = restored("primal")
    stored = dict(np.load(path := next(folder.glob("*.npz"))))
    tree = json.loads(stored["tree"].tobytes())
    tree["result"][1]["novelty"] = 1
    np.savez(path, **stored | {"tree": np.frombuffer(json.dumps(tree).encode(), np.uint8)})
    with pytest.raises(rd.StoreError, match=r"does not know.*'novelty'"):
        rd.Ridge(2.0).fit(write("x", X, (5, 4)), Y, checkpoint=folder)


def test_integers_that_are_masked_now_are_known_and_read_again(restored):
    """This one is left from a whole pass, which would have summed any -9 as a number."""
    x = write("x", X.astype("i2"), (5, 4), attributes={"_FillValue": -9})
    assert check_resumed("primal", x, restored("masked")) == 8
