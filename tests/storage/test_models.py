"""Saving and loading: whole or not at all, and never over something else."""

import json
import shutil
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest
import zarr

import ridgedask as rd
from ridgedask.storage import records
from tests.support.reference import random_problem
from tests.support.stores import write


@pytest.fixture
def model():
    return rd.Ridge([1.0, 2.0]).fit(*random_problem(30, 4))


@pytest.fixture
def saved(model, tmp_path):
    model.save(tmp_path / "model")
    return tmp_path / "model"


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("targets", [0, slice(1), slice(3)], ids=["vector", "column", "matrix"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_model_comes_back_bit_for_bit(targets, fit_intercept, tmp_path):
    x, y = random_problem(10, 30, targets=3)
    model = rd.Ridge(np.float32(2), fit_intercept=fit_intercept, memory_limit="1GiB").fit(x, y[:, targets])
    model.save(tmp_path / "model")
    loaded = rd.load(shutil.move(tmp_path / "model", tmp_path / "moved"))
    for name in ("coef_", "intercept_"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(model, name), strict=True)
    assert loaded.get_params() == model.get_params() | {"memory_limit": None}
    assert (loaded.plan_, loaded.report_) == (model.plan_, model.report_)
    np.testing.assert_allclose(loaded.predict(x), model.predict(x), rtol=1e-12, strict=True)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("place", ["{}/new/folders/m", "{}/a [1]*::é #?", "file://{}/m", "memory://{}/m/"])
def test_places(place, model, tmp_path):
    for overwrite in (False, True):
        model.save(place.format(tmp_path), overwrite=overwrite)
    np.testing.assert_array_equal(rd.load(place.format(tmp_path)).coef_, model.coef_)


def test_plain_zarr_reads_a_model(model, saved):
    group = zarr.open_group(saved, mode="r")
    assert group.attrs["ridgedask"]["format_version"] == 2
    np.testing.assert_array_equal(group[group.attrs["ridgedask"]["folder"]]["coef_"][...], model.coef_)


def test_a_model_is_replaced_only_with_overwrite(saved):
    other, before = rd.Ridge().fit(*random_problem(30, 6)), contents(saved)
    with pytest.raises(rd.OutputExistsError, match="overwrite"):
        other.save(saved)
    assert contents(saved) == before
    other.save(saved, overwrite=True)
    assert rd.load(saved).n_features_in_ == 6 and len(list(saved.iterdir())) == 2


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("name", ["array", "group", "folder", "folder/notes", "odd", "."])
def test_nothing_but_a_model_is_ever_replaced(name, model, tmp_path):
    write(tmp_path / "array", np.eye(2))
    zarr.create_group(tmp_path / "group")
    for file, text in (("folder/notes", "mine"), ("odd/zarr.json", '{"attributes": null}')):
        (tmp_path / file).parent.mkdir()
        (tmp_path / file).write_text(text)
    before = contents(tmp_path)
    with pytest.raises(rd.OutputExistsError, match="never replaced"):
        model.save(tmp_path / name, overwrite=True)
    with pytest.raises(rd.InputError, match="not a saved ridgedask model"):
        rd.load(tmp_path / name)
    assert contents(tmp_path) == before


@pytest.mark.mostly_slow
@pytest.mark.parametrize("error", [OSError("No space left on device"), KeyboardInterrupt()], ids=["full", "Ctrl-C"])
@pytest.mark.parametrize("name", ["model", "new"])
def test_a_failed_save_changes_nothing(error, name, model, saved, monkeypatch):
    def fail(*_):
        raise error

    before = contents(saved.parent)
    monkeypatch.setattr(records, "_commit", fail)
    with pytest.raises(type(error)):
        model.save(saved.parent / name, overwrite=True)
    assert contents(saved.parent) == before


def test_what_a_killed_save_left_is_no_model_and_no_obstacle(model, saved):
    (saved / "zarr.json").unlink()
    with pytest.raises(rd.InputError):
        rd.load(saved)
    model.save(saved)
    assert len(list(saved.iterdir())) == 2


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("damage", ["lost", "emptied", "flipped"])
def test_damage_to_any_array_file_is_found(damage, saved):
    files = [path for path in saved.glob("arrays-*/*/**/*") if path.is_file()]
    assert len(files) >= 6
    for path in files:
        whole = path.read_bytes()
        path.write_bytes(b"" if damage == "emptied" else bytes([whole[0] ^ 1]) + whole[1:])
        if damage == "lost":
            path.unlink()
        with pytest.raises(rd.StoreError, match="is damaged"):
            rd.load(saved)
        path.write_bytes(whole)


def test_coefficients_rewritten_through_zarr_are_found(saved):
    zarr.open_array(next(saved.glob("arrays-*/coef_")), mode="r+")[0, 0] = 1.0
    with pytest.raises(rd.StoreError, match="coef_ does not match its checksum"):
        rd.load(saved)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [("values", {}, "damaged"), ("values", float("nan"), "damaged"), ("format_version", 99, "newer.*Upgrade")],
)
def test_an_edited_or_newer_header(key, value, message, saved):
    document = json.loads((saved / "zarr.json").read_text())
    document["attributes"]["ridgedask"][key] = value
    (saved / "zarr.json").write_text(json.dumps(document))
    with pytest.raises(rd.StoreError, match=message):
        rd.load(saved)


def with_novelty(name, place, key, folder):
    record = records.read_record(Path(__file__).parent / "saved/version-1" / name, None)
    reduce(getitem, place, record.values)[key] = "novelty"
    records.write_record(record, folder, False, None)
    return folder


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("name", "place", "key"),
    [
        ("ridge", [], "novelty"),
        ("ridge", ["parameters"], "novelty"),
        ("ridge", ["attributes"], "novelty"),
        ("summary-gram", [], "novelty"),
        ("ridge-grid", ["x_schema"], "kind"),
        ("ridge-grid", ["x_schema", "fields"], "novelty"),
        ("ridge-blocks", ["x_schema", "fields"], "novelty"),
        ("ridge-table", ["x_schema", "fields", "columns", 0], "kind"),
        ("ridge-table", ["x_schema", "fields", "columns", 0], "novelty"),
    ],
)
def test_what_a_later_release_added_is_named(name, place, key, tmp_path):
    with pytest.raises(rd.StoreError, match=r"does not know.*'novelty'.*Upgrade"):
        rd.load(with_novelty(name, place, key, tmp_path / "later"))


@pytest.mark.parametrize("part", ["plan", "report"])
def test_what_only_informs_is_passed_over(part, tmp_path):
    assert getattr(rd.load(with_novelty("ridge", [part], "novelty", tmp_path / "later")), f"{part}_").n_samples == 24


def test_a_lazy_model_that_was_overwritten_says_so(model, tmp_path):
    lazy = rd.load(shutil.copytree(Path(__file__).parent / "saved/version-1/ridge-lazy", tmp_path / "model"))
    model.save(tmp_path / "model", overwrite=True)
    with pytest.raises(rd.StoreError, match="overwritten or moved since, load it again"):
        lazy.coef_.compute()


def test_an_absent_or_unfitted_model(tmp_path):
    with pytest.raises(rd.PathNotFoundError):
        rd.load(tmp_path / "typo")
    with pytest.raises(rd.RidgeDaskError, match="not fitted"):
        rd.Ridge().save(tmp_path / "model")
    assert not contents(tmp_path)
