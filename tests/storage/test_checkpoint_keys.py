"""A rename must not orphan the passes that users' checkpoints hold."""

import inspect
import json
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
from scipy.sparse import csr_array

import ridgedask as rd
from ridgedask.checkpoint import digests, ledger
from ridgedask.keys import KEYS, checkpoint_key
from ridgedask.linalg.iterative.steps import Iterate
from ridgedask.planning import sparse
from tests.methods.test_checkpoints import interrupt
from tests.storage.test_saved_checkpoints import SAVED, X, Y
from tests.support.stores import write

GAPPY_X, LABELS = np.where(X == 3, np.nan, X), np.arange(40) % 3
ALPHAS = [1.0, 300.0, 1e5]
# Each estimator's name and parameters, X and y. Together they make every kind of pass that a checkpoint keeps.
FITS = [
    ("Ridge", {"solver": "qr", "standardize": True}, X, Y),
    ("Ridge", {"missing": "mean"}, GAPPY_X, np.column_stack([Y, np.where(LABELS, Y, np.nan)])),
    ("Ridge", {"missing": "drop", "form": "dual"}, GAPPY_X, Y),
    ("Ridge", {"alpha": "reml", "uncertainty": True, "form": "dual"}, X, Y),
    ("RidgeCV", {"alphas": ALPHAS}, X, Y),
    ("RidgeCV", {"alphas": ALPHAS, "cv": 2, "solver": "cg"}, X, Y),
    ("Ridge", {"solver": "cg", "form": "dual"}, X, Y),
    ("RidgeCV", {"alphas": ALPHAS, "cv": 3, "scoring": "neg_mean_absolute_error", "missing": "mean"}, GAPPY_X, Y),
    ("RidgeCV", {"alphas": ALPHAS, "cv": 3, "form": "dual", "standardize": True}, X, Y),
    ("RidgeClassifierCV", {"alphas": ALPHAS, "cv": 3, "class_weight": "balanced"}, X, LABELS),
    ("RidgeClassifier", {"class_weight": "balanced"}, X, np.eye(3, dtype=int)[LABELS]),
    ("RidgeClassifierCV", {"alphas": ALPHAS, "scoring": "top_2_accuracy", "store_cv_results": True}, X, LABELS),
    ("BandedRidgeCV", {"alphas": ALPHAS, "bands": [0, 0, 1, 1], "candidates": 2}, X, Y),
    ("BandedRidgeCV", {"alphas": ALPHAS, "bands": [0, 0, 1, 1], "candidates": 2, "cv": 2, "form": "dual"}, X, Y),
    ("RidgeCV", {"alphas": ALPHAS, "cv": 2, "form": "dual", "solver": "qr"}, X, Y),
    ("KernelRidge", {"kernel": "rbf", "gamma": 0.001, "n_components": 5, "random_state": 0}, X, Y),
]


def stored_names():
    """The arguments or fields of each key, and the fields of each kind of result."""
    for name in rd.__all__:
        getattr(rd, name)
    keys = {key.name: [*key.stored(dict(inspect.signature(code).parameters))] for code, key in KEYS.items()}
    assert len(keys) == len(KEYS)
    records = ledger.RECORDS | {"iterate": Iterate}
    return keys | {f"result: {name}": [*ledger._stored_names(kind).values()] for name, kind in records.items()}


def test_no_key_or_result_has_lost_an_argument_or_a_field():
    """After a rename, give the old name to `checkpoint_key`, or to the ledger's `RENAMED`.

    The lists in saved/ never change. A release that adds names adds a list of them.
    """
    now = {(key, name) for key, names in stored_names().items() for name in names}
    lists = [json.loads(path.read_text()) for path in SAVED.glob("*/checkpoint-keys*.json")]
    assert now == {(key, name) for each in lists for key, names in each.items() for name in names}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ridgedask.RidgeDaskWarning")
def test_all_that_a_pass_is_given_declares_its_key(tmp_path, monkeypatch, long_scoring):
    met, key_of = set(), digests.key_of
    monkeypatch.setattr(digests, "key_of", lambda code: met.add(code) or key_of(code))
    for number, (kind, parameters, x, y) in enumerate(FITS):
        getattr(rd, kind)(**parameters).fit(write(tmp_path / str(number), x, (5, 4)), y, checkpoint=tmp_path / "saved")
    ours = {code for code in met if code.__module__.startswith("ridgedask.")}
    assert len(ours) > 25
    assert ours - KEYS.keys() == set()


@pytest.mark.filterwarnings("ignore::ridgedask.RidgeDaskWarning")
@pytest.mark.parametrize("model", [rd.Ridge(missing="mean"), rd.RidgeCV(ALPHAS, cv=2, missing="mean")])
def test_dense_sums_of_a_sparse_matrix_with_gaps_are_taken_up(model, tmp_path, monkeypatch, caplog):
    """Earlier releases expanded such a matrix."""
    arrays, after = (csr_array(GAPPY_X), Y), 2 + hasattr(model, "cv")
    with monkeypatch.context() as patch:
        patch.setattr(sparse, "_plan", lambda *_: None)
        assert interrupt(model, arrays, tmp_path / "saved", after)
    model.fit(*arrays, checkpoint=tmp_path / "saved")
    assert caplog.text.count("Resuming") == caplog.text.count("from the non-zeros") == after


def test_renamed_code_keeps_its_digest(monkeypatch):
    def start(model, rows, run): ...

    def begin(fitted, rows, run): ...

    @dataclass
    class Before:
        rough: bool

    @dataclass
    class After:
        is_float32: bool

    for code in (start, begin, Before, After):
        code.__module__ = "ridgedask.example"
        monkeypatch.setitem(KEYS, code, None)
    checkpoint_key("start", fitted="model")(begin)
    assert digests.digest_of(partial(start, Before(True), 3)) != digests.digest_of(partial(begin, After(True), 3))
    checkpoint_key("Before", is_float32="rough")(After)
    assert digests.digest_of(partial(start, Before(True), 3)) == digests.digest_of(partial(begin, After(True), 3))
