"""Every format version that was ever written must still resume. The folders in saved/ never change.

Each is left from a fit below, on one thread, that was interrupted after three of its eight chunks. If a test here
reads too much, a pass's key has changed: it is made of the pass's name and of its arguments' values, in order.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn import linear_model

import ridgedask as rd
from ridgedask.storage.checkpoints import CHECKPOINT_VERSION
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
}


@pytest.mark.parametrize("version", range(1, CHECKPOINT_VERSION + 1))
@pytest.mark.parametrize("name", FITS)
def test_a_saved_checkpoint_resumes(version, name, tmp_path, monkeypatch):
    kind, parameters, x, y, chunks, passes = FITS[name]
    monkeypatch.chdir(tmp_path)
    shutil.copytree(SAVED / f"version-{version}" / f"checkpoint-{name}", "checkpoint")
    model = getattr(rd, kind)(**parameters).fit(write("x", x, chunks), y, checkpoint="checkpoint")
    peer = getattr(linear_model, kind)(**parameters).fit(x, y)
    assert model.report_.chunk_reads == 8 * passes - 3
    for attribute in {"coef_", "intercept_", "alpha_", "best_score_"} & set(vars(peer)):
        np.testing.assert_allclose(getattr(model, attribute), getattr(peer, attribute), rtol=1e-10)
