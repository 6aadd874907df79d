"""Every format version that was ever written must still resume. The folders in saved/ never change.

Each is left from a fit below, on one thread, that was interrupted after three of its eight strips. If one is refused,
a source's `origins` have changed. If a fit reads too much, a `checkpoint_key` of its pass has changed.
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

import ridgedask as rd
from ridgedask.checkpoint.store import CHECKPOINT_VERSION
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
