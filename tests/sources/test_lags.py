"""Lagged and named blocks, against a design that is built cell by cell."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import ridgedask as rd
from ridgedask.graphs.runner import Runner
from ridgedask.sources.dataset import open_features
from ridgedask.sources.labels.features import bands_of
from tests.support.checks import assert_exact
from tests.support.gaps import imputed
from tests.support.lags import by_hand
from tests.support.reference import random_problem, relative_error, svd_ridge
from tests.support.sparse import write_group
from tests.support.stores import counted, write

X, Y = random_problem(40, 6)
X[np.random.default_rng(0).random(X.shape) < 0.3] = 0
# The label "a" comes back after a run that is shorter than a lag.
RUNS = np.repeat(["a", "b", "a", "c"], [13, 2, 19, 6])
LAGS, KEPT = [3, 0, -2, 11, 1, 25, -50], np.arange(40) % 7 % 4 > 0
DESIGN = by_hand(X, LAGS, RUNS)
IDS = [f"t{each}" for each in range(40)]
FRAME = pd.DataFrame(X, IDS, [*"uvwxyz"])

INPUTS = {
    "numpy": lambda folder: X,
    "zarr": lambda folder: write(folder / "x", X, (4, 4)),
    "dask": lambda folder: da.from_array(X, (7, 4)),
    "frame": lambda folder: FRAME,
    "sparse": lambda folder: sp.csr_array(X),
    "sparse store": lambda folder: write_group(folder / "x", sp.csc_array(X)),
    "blocks": lambda folder: rd.hstack([X[:, :2], write(folder / "x", X[:, 2:], (9, 3))]),
}


@pytest.mark.mostly_slow
@pytest.mark.parametrize("form", ["primal", "dual"])
@pytest.mark.parametrize("name", INPUTS)
def test_it_matches_brute_force(name, form, tmp_path, many_waves):
    x = rd.lagged(INPUTS[name](tmp_path), LAGS, groups=RUNS)
    model = rd.Ridge(form=form).fit(x, Y)
    assert_exact(model, DESIGN, Y)
    assert relative_error(model.predict(x).compute(), DESIGN @ model.coef_.T + model.intercept_) <= 1e-12
    assert_exact(rd.Ridge(form=form).fit(rd.open_array(x, rows=KEPT), Y[KEPT]), DESIGN[KEPT], Y[KEPT])
    np.testing.assert_array_equal(x[:, 3:8], DESIGN[:, 3:8])


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("form", ["primal", "dual"])
@pytest.mark.parametrize("path", ["finely_cut", "tiled", "client"], ids=["threads", "tiles", "cluster"])
def test_blocks_with_lags_of_their_own(path, form, tmp_path, request):
    request.getfixturevalue(path)
    first, second = (write(tmp_path / name, values, (9, 2)) for name, values in (("a", X[:, :3]), ("b", X[:, 3:5])))
    x = rd.hstack({"a": rd.lagged(first, [1, -1]), "plain": X[:, 5], "b": rd.lagged(second, LAGS, groups=RUNS)})
    design = np.hstack([by_hand(X[:, :3], [1, -1]), X[:, 5:], by_hand(X[:, 3:5], LAGS, RUNS)])
    # Two unpenalised columns that the dual meets out of order.
    factors = np.where(np.isin(np.arange(21), [2, 3]), 0, 1.0)
    ours, plain = (rd.Ridge(form=form, penalty_factor=factors).fit(each, Y) for each in (x, design))
    assert relative_error(ours.coef_, plain.coef_) <= 1e-8


@pytest.mark.slow
@pytest.mark.parametrize("form", ["primal", "dual"])
def test_gaps_move_with_their_rows(form, tmp_path, finely_cut):
    gappy = np.where(np.arange(240).reshape(40, 6) % 97 == 5, np.nan, X)
    x, design = rd.lagged(write(tmp_path / "x", gappy, (4, 4)), LAGS, groups=RUNS), by_hand(gappy, LAGS, RUNS)
    whole = ~np.isnan(design).any(axis=1)
    assert_exact(rd.Ridge(form=form, missing="drop").fit(x, Y), design[whole], Y[whole])
    assert_exact(rd.Ridge(form=form, missing="mean").fit(x, Y), imputed(design, np.ones(40)), Y)


def test_rows_are_aligned_after_or_before():
    y, runs = pd.DataFrame(Y, IDS)[KEPT][::-1], pd.Series(RUNS, IDS)
    assert_exact(rd.Ridge().fit(*rd.align(rd.lagged(FRAME, LAGS, groups=runs), y)), DESIGN[KEPT], Y[KEPT])
    x, y, groups = rd.align(FRAME, y, runs)
    assert_exact(rd.Ridge().fit(rd.lagged(x, LAGS, groups=groups), y), by_hand(X[KEPT], LAGS, RUNS[KEPT]), Y[KEPT])
    with pytest.raises(rd.InputError, match="another order"):
        rd.lagged(x, LAGS, groups=rd.align(runs[KEPT][::-1])[0])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning")
@pytest.mark.parametrize("kind", ["RidgeCV", "RidgeClassifier", "KernelRidge"])
def test_other_estimators_take_it(kind, tmp_path):
    x, y = rd.lagged(write(tmp_path / "x", X, (9, 4)), LAGS, groups=RUNS), (Y[:, 0] > np.median(Y[:, 0])).astype(int)
    getattr(rd, kind)().fit(x, y).save(tmp_path / "model")
    expected = getattr(rd, kind)().fit(DESIGN, y).predict(DESIGN)
    np.testing.assert_allclose(rd.load(tmp_path / "model").predict(x), expected, rtol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("rows", [slice(None), np.arange(3000) % 10 != 5], ids=["all", "some"])
def test_fifty_lags_read_no_more_chunks_than_one_in_the_primal(rows, tmp_path, finely_cut):
    (x, y), totals = random_problem(3000, 4, targets=1), []
    stored, reads = counted(tmp_path / "x", x, (500, 2))
    for lags in ([1], range(1, 51)):
        with dask.config.set(num_workers=2):
            model = rd.Ridge().fit(rd.open_array(rd.lagged(stored, lags), rows=rows), y[rows])
        assert reads.total() == model.plan_.chunk_reads
        totals.append(reads.total())
        reads.clear()
    # The second task also reads the strip of two chunks above its own.
    assert totals == [stored.nchunks + 2] * 2


@pytest.mark.slow
@pytest.mark.parametrize("limit", [None, "2MiB"], ids=["held", "lazy"])
def test_the_dual_reads_each_chunk_once_a_pass(limit, tmp_path):
    (x, y), rows = random_problem(60, 120, targets=40), np.arange(60) % 10 > 0
    stored, reads = counted(tmp_path / "x", x, (25, 16))
    lagged = rd.open_array(rd.lagged(stored, range(-5, 45)), rows=rows)
    model = rd.Ridge(memory_limit=limit).fit(lagged, y[rows])
    assert (model.form_, isinstance(model.coef_, da.Array)) == ("dual", bool(limit))
    assert len(reads) == stored.nchunks and set(reads.values()) == {model.plan_.passes}
    assert reads.total() == model.plan_.chunk_reads
    design = by_hand(x, range(-5, 45))[rows]
    if limit:
        model.save(tmp_path / "model")
        model = rd.load(tmp_path / "model").set_params(memory_limit=None)
    coef, intercept = svd_ridge(design, y[rows], 1.0)
    assert relative_error(np.asarray(model.coef_), coef) <= 1e-8
    reads.clear()
    assert relative_error(model.predict(lagged).compute(), design @ coef.T + intercept) <= 1e-8
    assert model.score(lagged, y[rows]) > 0.99 and max(reads.values()) <= 4


@pytest.mark.slow
def test_gaps_deviations_and_predictions_by_columns_share_their_reads(tmp_path):
    (x, y), lags = random_problem(30, 24), range(-2, 8)
    x[7, 13] = np.nan
    stored, reads = counted(tmp_path / "x", x, (30, 4))
    lagged, design = rd.lagged(stored, lags), by_hand(x, lags)
    # The dual meets these unpenalised columns out of order.
    options = {"missing": "mean", "uncertainty": True, "penalty_factor": ~np.isin(np.arange(240), [9, 26]) * 1.0}
    model, plain = (rd.Ridge(**options).fit(each, y) for each in (lagged, design))
    assert set(reads.values()) == {4}
    assert relative_error(model.coef_, plain.coef_) <= 1e-8 and relative_error(model.coef_std_, plain.coef_std_) <= 1e-8
    assert relative_error(model.predict(lagged).compute(), plain.predict(design)) <= 1e-8
    assert set(reads.values()) == {5}


def test_a_lag_passes_over_another_group():
    x = rd.lagged(np.arange(1.0, 7), [1, 2, -3], groups=[*"aabaab"])
    assert x.compute().T.tolist() == [[0, 1, 0, 0, 4, 0], [0, 0, 0, 2, 0, 0], [4, 5, 6, 0, 0, 0]]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning")
def test_bands_share_their_reads_too(tmp_path, finely_cut):
    stored, reads = counted(tmp_path / "x", X[:, :4], (9, 2))
    x, options = (
        rd.lagged(rd.hstack({"a": stored, "b": X[:, 4:]}), LAGS, groups=RUNS),
        {"form": "dual", "random_state": 0},
    )
    model = rd.BandedRidgeCV([1.0, 30.0], candidates=3, **options).fit(x, Y, groups=RUNS)
    assert set(reads.values()) == {2}
    plain = rd.BandedRidgeCV([1.0, 30.0], bands=[*"aaaabb"] * len(LAGS), candidates=3, **options)
    assert relative_error(model.coef_, plain.fit(DESIGN, Y, groups=RUNS).coef_) <= 1e-8


@pytest.mark.slow
def test_a_checkpoint_resumes_a_pass_that_takes_all_lags_at_once(tmp_path, monkeypatch, many_waves, caplog):
    x, finish = rd.lagged(write(tmp_path / "x", X, (40, 2)), LAGS, groups=RUNS), Runner.finish

    def stop_after_the_second_pass(runner, log):
        if len(runner.sweeps) == 2:
            raise KeyboardInterrupt
        finish(runner, log)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Runner, "finish", stop_after_the_second_pass)
        rd.Ridge(form="dual").fit(x, Y, checkpoint=tmp_path / "saved")
    assert_exact(rd.Ridge(form="dual").fit(x, Y, checkpoint=tmp_path / "saved"), DESIGN, Y)
    assert "100% of the pass for the coefficients" in caplog.text


def test_a_model_records_its_lags_and_its_names(tmp_path):
    def features(lags=(0, 2), frame=FRAME[["u", "v"]]):
        return rd.lagged(rd.hstack({"sound": X[:, 2:4], "words": frame}), lags)

    rd.Ridge().fit(features(), Y).save(tmp_path / "model")
    model = rd.load(tmp_path / "model")
    assert model.coef_frame().index.tolist()[2:6] == ["u_lag0", "v_lag0", "sound_0_lag2", "sound_1_lag2"]
    expected = by_hand(X[:, [2, 3, 0, 1]], [0, 2]) @ model.coef_.T + model.intercept_
    swapped = rd.lagged(rd.hstack({"words": FRAME[["z", "v", "u"]], "sound": X[:, 2:4]}), [0, 2])
    np.testing.assert_allclose(model.predict(swapped), expected, rtol=1e-12)
    np.testing.assert_allclose(model.predict(rd.open_array(swapped, rows=KEPT)), expected[KEPT], rtol=1e-12)
    assert model.score(swapped, Y) == model.score(features(), Y)
    for other, words in (
        (features([2, 0]), r"the lags \[2, 0\], but the model has the lags \[0, 2\]"),
        (features().compute(), "no lags"),
        (rd.hstack([X[:, :4], rd.lagged(X[:, :2], [0, 2])]), "in other places"),
        (rd.lagged(rd.hstack({"sound": X[:, :2], "noise": X[:, :2]}), [0, 2]), "fitted on 'sound', 'words'"),
    ):
        for use in (model.predict, lambda x: model.score(x, Y)):
            with pytest.raises(rd.InputError, match=words):
                use(other)


@pytest.mark.parametrize("join", [rd.hstack, lambda blocks: rd.lagged(rd.hstack(blocks), [0, 2])])
def test_chosen_rows_keep_their_bands_and_lags(join):
    x, swapped = join({"a": X[:, :3], "b": X[:, 3:]}), join({"b": X[:, 3:], "a": X[:, :3]})
    model, values = rd.BandedRidgeCV([1.0], candidates=[[1, 0.1]]).fit(x[:30], Y[:30]), x.compute()
    expected = values @ model.coef_.T + model.intercept_
    assert model.band_names_.tolist() == ["a", "b"]
    for key in (np.s_[30:], np.s_[KEPT, :], np.s_[[7, 2, 2], ...]):
        np.testing.assert_allclose(model.predict(swapped[key]), expected[key], rtol=1e-12)
    np.testing.assert_allclose(model.predict(swapped[5:][::2]), expected[5::2], rtol=1e-12)
    for key in (3, np.s_[:0], np.s_[4:, 1:], np.s_[None]):
        np.testing.assert_array_equal(x[key], values[key])
    x[0] = values[0] = 9
    np.testing.assert_array_equal(x[:2], values[:2])


def test_summaries_of_other_lags_or_blocks_do_not_add_up():
    blocks = {"a": X[:, :3], "b": X[:, 3:]}
    for one, other in (
        (rd.lagged(X, [1]), rd.lagged(X, [2])),
        (rd.hstack(blocks), rd.hstack(dict(reversed(blocks.items())))),
    ):
        with pytest.raises(rd.InputError):
            rd.summarize(one, Y) + rd.summarize(other, Y)


def test_bands_are_the_outermost_blocks():
    def bands(x):
        names, band_of = bands_of(open_features(x).schema)
        return [names[each] for each in band_of]

    joined = rd.lagged(rd.hstack({"a": FRAME["u"], "b": X[:, :2]}), [0, 1])
    assert bands(joined) == bands(rd.align(joined, FRAME[KEPT])[0]) == [*"abbabb"]
    assert bands(rd.open_array(joined, rows=KEPT, columns=[0, 2, 3, 5])) == [*"abab"]
    assert bands(rd.hstack([joined, rd.lagged(X[:, 0], [1, 2])])) == [*"00000011"]
    with pytest.raises(rd.InputError, match="Every lag must keep the same columns"):
        rd.open_array(joined, columns=[0, 1, 3])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: rd.lagged(X, 3), "list of distinct whole numbers"),
        (lambda: rd.lagged(X, []), "list of distinct whole numbers"),
        (lambda: rd.lagged(X, [0.5]), "list of distinct whole numbers"),
        (lambda: rd.lagged(X, [1, 1]), "list of distinct whole numbers"),
        (lambda: rd.lagged(X[:0], [1]), "at least one row"),
        (lambda: rd.lagged(X, [1], groups=RUNS[1:]), "40 rows, but groups has 39"),
        (lambda: rd.lagged(X, [1], groups=np.where(RUNS == "b", None, RUNS)), "no label at row 13"),
        (lambda: rd.lagged(X, [1], groups=np.where(RUNS == "b", np.nan, 1)), "no label at row 13"),
        (lambda: rd.hstack({1: X}), "must be text"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises(rd.InputError, match=words):
        call()


def test_the_only_column_of_a_named_block_takes_its_name():
    age, loudness, y = np.random.default_rng(0).standard_normal((3, 20))
    pair = rd.hstack([age**2, age**3])
    x = rd.hstack({"age": age, "loudness": rd.lagged(loudness[:, None], [0, 1]), "powers": pair})
    assert rd.Ridge().fit(x, y).coef_names_.tolist() == [
        "age",
        "loudness_lag0",
        "loudness_lag1",
        "powers_0",
        "powers_1",
    ]
