"""--shuffle and --forward, against scikit-learn's splitters and a refit of each fold."""

import numpy as np
import pandas as pd
import pytest
from sklearn import kernel_ridge, linear_model
from sklearn import model_selection as splitters

import ridgedask as rd
from tests.support.command import attempt, facts
from tests.support.refits import refit_scores

SHUFFLED = {"shuffle": True, "random_state": 0}


@pytest.fixture
def table(data):
    x, y = data[0], data[1][:, 0]
    frame = pd.DataFrame(x, columns=[*"abcd"]).assign(y=y, site=[f"s{row % 7}" for row in range(50)])
    frame = frame.assign(kind=np.where(y > np.quantile(y, 0.7), "high", "low"), p=1 * (x[:, 0] > x[:, 0].mean()))
    frame.assign(q=1 * (y > y.mean())).to_csv("t.csv", index=False)
    return pd.read_csv("t.csv")


def score(flags):
    return facts("fit", "t.csv", "--features", "a,b,c,d", "--cv", 3, "--alphas", 2, *flags.split(), "-o", "m")[
        "best_score"
    ]


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize(
    ("flags", "splitter"),
    [
        ("--shuffle", splitters.KFold(3, **SHUFFLED)),
        ("--shuffle --random-state 7 --checkpoint work", splitters.KFold(3, shuffle=True, random_state=7)),
        ("--shuffle --groups site --missing mean", splitters.GroupKFold(3, **SHUFFLED)),
        ("--forward --form dual", splitters.TimeSeriesSplit(3)),
    ],
)
def test_a_regression_has_the_splitters_folds(table, data, flags, splitter):
    splits = list(splitter.split(table, groups=table.site if "site" in flags else None))
    expected = refit_scores(data[0], data[1][:, :1], [2.0], splits, "r2")
    assert score(f"--target y {flags}") == pytest.approx(expected.item(), rel=1e-9)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize(
    ("flags", "target", "peer", "splitter"),
    [
        ("--classify --shuffle", "kind", linear_model.RidgeClassifier(2), splitters.StratifiedKFold(3, **SHUFFLED)),
        ("--classify --shuffle", "p,q", linear_model.RidgeClassifier(2), splitters.KFold(3, **SHUFFLED)),
        ("--classify --forward", "kind", linear_model.RidgeClassifier(2), splitters.TimeSeriesSplit(3)),
        (
            "--kernel rbf --gamma 0.05 --no-intercept --shuffle --random-state 3",
            "y",
            kernel_ridge.KernelRidge(2, kernel="rbf", gamma=0.05),
            splitters.KFold(3, shuffle=True, random_state=3),
        ),
    ],
)
def test_classifiers_and_kernels_have_them_too(table, flags, target, peer, splitter):
    expected = splitters.cross_val_score(peer, table[[*"abcd"]], table[target.split(",")].squeeze(), cv=splitter)
    assert score(f"--target {target} {flags}") == pytest.approx(expected.mean(), rel=1e-9)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("target", ["kind", "p"])
def test_labels_with_gaps_are_shuffled(table, target):
    labels = table[target]
    table.assign(**{target: labels.mask(table.index == 9)}).to_csv("t.csv", index=False)
    splits = splitters.StratifiedKFold(3, **SHUFFLED).split(table, labels.mask(table.index == 9, labels[0]))
    splits = [[rows[rows != 9] for rows in split] for split in splits]
    expected = splitters.cross_val_score(linear_model.RidgeClassifier(2), table[[*"abcd"]], labels, cv=splits)
    assert score(f"--target {target} --classify --shuffle --missing drop") == pytest.approx(expected.mean(), rel=1e-9)


def test_a_checkpoint_belongs_to_one_shuffle(data, monkeypatch):
    def failing(*_, **__):
        raise rd.StoreError("The disk is full.")

    command = "fit", "X", "y", "--cv", 3, "--alphas", 2, "--shuffle", "--checkpoint", "work", "-o", "m"
    with monkeypatch.context() as patch:
        patch.setattr(rd.RidgeCV, "save", failing)
        assert "disk is full" in attempt(*command).error
    other = attempt(*command, "--random-state", 1)
    assert other.status == 1 and "cv" in other.error
    assert facts(*command)["report"]["bytes_read"] == 0


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--shuffle", "--shuffle needs a number of folds"),
        ("--cv loo --forward", "--forward needs a number of folds"),
        ("--cv 3 --forward --shuffle", "cannot go with --shuffle or --groups"),
        ("--cv 3 --forward --groups y", "cannot go with --shuffle or --groups"),
        ("--cv 3 --random-state 1", "needs --n-components or --shuffle"),
        ("--cv 3 --shuffle --random-state -1", "Seed must be between"),
        ("--cv 1 --shuffle", "too few folds"),
        ("--cv 50 --forward", "greater than the number of samples"),
    ],
)
def test_folds_that_cannot_be(data, flags, message):
    outcome = attempt("fit", "X", "y", *flags.split(), "-o", "m")
    assert outcome.status == 1 and message in outcome.error
