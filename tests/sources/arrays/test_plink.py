"""PLINK 1's .bed, .bim and .fam."""

import tracemalloc
from pathlib import Path

import dask
import fsspec
import numpy as np
import pandas as pd
import pytest

import ridgedask as rd
from ridgedask.linalg import native
from ridgedask.sources.arrays import files, plink
from tests.support.command import attempt, run
from tests.support.plink import bim_rows, fam_rows, random_counts, read_bed, write_plink, write_rows
from tests.support.reference import relative_error, svd_ridge
from tests.support.shared import shared_path


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def small_chunks(monkeypatch):
    """Chunks start inside bytes, and each is mapped and decoded in several parts."""
    for name, value in {"CHUNK_SAMPLES": 9, "CHUNK_VALUES": 63, "DECODED_AT_ONCE": 3}.items():
        monkeypatch.setattr(plink, name, value)
    monkeypatch.setattr(files, "MAPPED_BYTES", 32)


def imputed(counts, like=None):
    return np.where(np.isnan(counts), np.nanmean(counts if like is None else like, axis=0), counts)


def noise(count):
    return np.random.default_rng(1).standard_normal(count)


def write_chromosomes(counts, cuts, **text):
    rows = bim_rows(counts.shape[1])
    spans = map(slice, [0, *cuts], [*cuts, None])
    return [write_plink(f"chr{n}", counts[:, s], bim=rows[s], **text) for n, s in zip((1, 2, 10), spans, strict=True)]


def test_bytes_decoded_by_hand():
    write_plink("a", np.zeros((6, 3)))
    Path("a.bed").write_bytes(bytes.fromhex("6c1b01 dc0f e70f 6b01"))
    expected = [[2, 0, np.nan, 0, 0, 0], [0, np.nan, 1, 0, 0, 0], [0, 1, 1, np.nan, np.nan, 2]]
    np.testing.assert_array_equal(rd.open_array("a.bed").compute().T, expected)


@pytest.mark.parametrize(("samples", "text"), [(1, {}), (18, {"separator": "  "}), (19, {"end": "\r\n"}), (20, {})])
def test_every_window_of_one_file_or_several(small_chunks, samples, text):
    counts = random_counts(samples, 25, 0.1)
    beds = write_chromosomes(counts, [10, 11], **text)
    for source in (write_plink("all.qc", counts, **text), Path("all.qc"), "chr*.bed", beds, ["chr1", "chr2", "chr10"]):
        np.testing.assert_array_equal(rd.open_array(source).compute(), counts)
    picked = rd.open_array(beds, rows=slice(samples // 3, None), columns=["rs20", "rs3", "rs10"])
    np.testing.assert_array_equal(picked.compute(), counts[samples // 3 :, [20, 3, 10]])
    np.testing.assert_array_equal(rd.open_array(beds, transpose=True).compute(), counts.T)


def test_at_a_url(tmp_path):
    counts = random_counts(7, 5, 0.1)
    write_plink("a", counts)
    fsspec.filesystem("memory").pipe({f"/{tmp_path.name}/{each}": each.read_bytes() for each in Path().iterdir()})
    np.testing.assert_array_equal(rd.open_array(f"memory://{tmp_path.name}/*.bed").compute(), counts)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "shape"), [("mice/mice", (1814, 10346)), ("regenie/example_3chr", (500, 500))])
def test_real_files(name, shape):
    path = shared_path(f"{name}.bed")
    found = rd.open_array(path).compute()
    assert found.shape == shape and np.array_equal(found, read_bed(path, shape[0]), equal_nan=True)


@pytest.mark.parametrize("shape", [(30, 70), (70, 30)])
def test_fits_are_those_of_the_counts(anywhere, finely_cut, small_chunks, shape):
    counts, y = random_counts(*shape, 0.03), noise(shape[0])
    write_chromosomes(counts, [10, 23])
    model = rd.Ridge(missing="mean").fit("chr*.bed", y)
    assert relative_error(model.coef_, svd_ridge(imputed(counts), y, 1.0)[0]) < 1e-10
    assert model.coef_frame().index.tolist() == [f"rs{each}" for each in range(shape[1])]


@pytest.mark.parametrize("shape", [(30, 200), (300, 130)])
def test_integer_products_are_planned_and_a_missing_call_is_refused_with_its_place(shape):
    counts, y = random_counts(*shape), noise(shape[0])
    model = rd.Ridge().fit(write_plink("a", counts), y)
    assert relative_error(model.coef_, svd_ridge(counts, y, 1.0)[0]) < 1e-10
    assert "exact integers" in " ".join(str(model.plan_).split()) or not native.library()
    counts[17, 101] = np.nan
    with pytest.raises(rd.InputError, match=r"NaN at row 17.*rs101.*missing="):
        model.fit(write_plink("a", counts), y)


def test_gaps_and_a_covariate_keep_the_integer_products():
    counts, age, y = random_counts(40, 300, 0.02), np.linspace(20, 70, 40), noise(40)
    model = rd.Ridge(missing="mean").fit(rd.hstack([age, write_plink("a", counts)]), y)
    assert relative_error(model.coef_, svd_ridge(np.column_stack([age, imputed(counts)]), y, 1.0)[0]) < 1e-10
    assert "exact integers" in " ".join(str(model.plan_).split()) or not native.library()


@pytest.mark.slow
def test_a_file_larger_than_the_limit_streams():
    write_plink("a", np.zeros((200, 1)))
    write_rows("a.bim", bim_rows(40_000))
    Path("a.bed").write_bytes(bytes([108, 27, 1]) + np.random.default_rng(0).bytes(50 * 40_000))
    x, model = rd.open_array("a.bed"), rd.Ridge(missing="mean", memory_limit="24MiB")
    tracemalloc.start()
    with dask.config.set(num_workers=2):
        model.fit(x, noise(200))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= max(model.plan_.peak_bytes, model.plan_.central_bytes) <= 24 * 2**20 < x.nbytes


def test_another_cohorts_variants_are_found_and_flipped(small_chunks):
    counts, bim = random_counts(20, 12, 0.05), bim_rows(12)
    bim[0][1] = bim[1][1] = "."
    bim[2][1] = bim[3][1] = "twice"
    bim[4][4:], bim[6][4], bim[9][3] = ["D", "d"], "0", "1e+03"
    counts[:, 6] = 0
    rd.Ridge(missing="mean").fit(write_plink("old", counts, bim=bim), noise(20)).save("model.zarr")
    model, new, order = rd.load("model.zarr"), random_counts(9, 12, 0.05, seed=1), [*range(11, -1, -1)]
    assert model.coef_frame().index[:5].tolist() == ["1:100:C:A", "1:200:G:C", "1:300:T:G", "1:400:A:T", "rs4"]
    new[:, 8], bim[6][4] = 2, "G"
    expected, stored = imputed(new, counts) @ model.coef_ + model.intercept_, new.copy()
    for variant in (0, 2, 4, 6, 8):
        stored[:, variant], bim[variant][4:] = 2 - new[:, variant], bim[variant][:3:-1]
    bim[8][4] = "0"
    bed = write_plink("new", stored[:, order], bim=[bim[each] for each in order])
    for x in (bed, rd.open_array(bed)):
        np.testing.assert_allclose(model.predict(x), expected)
    cohorts = rd.open_array([rd.open_array("old.bed"), rd.open_array(bed)])
    np.testing.assert_array_equal(cohorts.compute(), np.vstack([counts, new]))
    bim[5][4] = "T"
    with pytest.raises(rd.InputError, match="'rs5' has the alleles"):
        model.predict(write_plink("new", stored, bim=bim))


def edit(suffix, change):
    return lambda: Path(f"a.{suffix}").write_bytes(change(Path(f"a.{suffix}").read_bytes()))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (edit("bed", lambda data: data[:-1]), "has 242 bytes.* take 243, so it is cut short. Restore"),
        (edit("bed", lambda data: data + b"\0"), "it is not theirs"),
        (edit("bed", lambda data: b""), r"starts with the bytes \[\]"),
        (edit("bed", lambda data: b"chr1\t0\t100\n"), "63 68 72.*intervals"),
        (edit("bed", lambda data: data[:2] + b"\0" + data[3:]), "sample-major.*--make-bed"),
        (edit("bim", lambda data: data.partition(b"\n")[2]), "its .bim should list 60 variants"),
        (edit("bim", lambda data: data[:-4]), "Line 60 of a.bim has 4 columns"),
        (edit("bim", lambda data: data.replace(b"\t300\t", b"\tx\t")), "must hold positions.*'x'"),
        (edit("fam", lambda data: data * 2), "its .fam should list about 16 samples"),
        (edit("fam", lambda data: data.partition(b"\n")[2]), "calls for more than the 13 samples"),
        (edit("fam", lambda data: b"FID IID PAT MAT SEX PHENO\n" + data), "starts with a header"),
        (edit("fam", lambda data: data.replace(b"s1\t", b"s 1\t")), "Line 2 of a.fam has 7 columns"),
        (edit("fam", lambda data: b"\n"), "a.fam is empty"),
        (lambda: Path("a.bim").unlink(), "a.bim does not exist. A .bed needs"),
        (lambda: Path("a.bed").rename("a.pgen"), "plink2 --pfile"),
    ],
)
def test_damage_is_refused_with_its_cause(damage, message):
    write_plink("a", random_counts(14, 60))
    damage()
    with pytest.raises(rd.RidgeDaskError, match=message):
        rd.open_array("a")


def test_other_files_and_later_damage_are_refused():
    x = rd.open_array(write_plink("a", random_counts(14, 60)))
    Path("b.pgen").write_bytes(bytes([108, 27, 16]))
    for source, message in (("b.pgen", "--make-bed"), ("a.b*", "Name the .bed"), ("c.bed", "c.bed does not exist")):
        with pytest.raises(rd.RidgeDaskError, match=message):
            rd.open_array(source)
    edit("bed", lambda data: data[:-9])()
    with pytest.raises(rd.StoreError, match="cut short"):
        rd.Ridge().fit(x, noise(14))


def test_doubtful_samples_get_a_warning():
    counts, fam = random_counts(14, 60), fam_rows(14)
    with pytest.warns(rd.RidgeDaskWarning, match="a line too many"):
        rd.open_array(write_plink("a", counts, fam_rows(15)))
    fam[5][1] = "s0"
    with pytest.warns(rd.RidgeDaskWarning, match="'s0' is repeated.*--update-ids"):
        x = rd.open_array(write_plink("a", counts, fam))
    with pytest.raises(rd.InputError, match="'s0' is repeated"):
        rd.align(x, pd.Series([1.0], ["s0"]))


def test_files_that_are_joined_have_the_same_samples_and_other_variants():
    counts, fam = random_counts(6, 25), fam_rows(6)
    beds = write_chromosomes(counts, [10, 20])
    with pytest.raises(rd.StoreError, match=r"is in both chr1\.bed and chrall\.bed"):
        rd.open_array([*beds, write_plink("chrall", counts)])
    fam[3][0] = "other"
    for rows, message in ((fam, "sample 4 is 'family1 s3' against 'other s3'"), (fam[:5], "6 samples against 5")):
        write_rows("chr2.fam", rows)
        with pytest.raises(rd.StoreError, match=message):
            rd.open_array(beds)


def write_phenotypes(values):
    write_rows("a.fam", [[*row[:5], value] for row, value in zip(fam_rows(len(values)), values, strict=True)], " ")


def test_the_gaps_of_a_fam():
    write_phenotypes([1.5, -9, "NA", 0, "-9.000", -9.5])
    np.testing.assert_array_equal(rd.open_array("a.fam").compute()[:, 0], [1.5, np.nan, np.nan, 0, np.nan, -9.5])
    write_phenotypes([1, 2, 0, -9])
    edit("fam", lambda data: data.replace(b"0 0 2 2", b"0 0 0 2"))()
    with pytest.warns(rd.RidgeDaskWarning, match=r"0 a gap \(1 samples"):
        sex, status = rd.open_table("a.fam", target="PHENO", features=["SEX"])
    np.testing.assert_array_equal(status.compute(), [1, 2, np.nan, np.nan])
    np.testing.assert_array_equal(sex.compute()[:, 0], [1, np.nan, 1, 2])


def test_minus_nine_in_another_table_gets_a_warning():
    write_rows("a.phen", [["FID", "IID", "height"], [1, 1, -9], [1, 2, 170]], " ")
    with pytest.warns(rd.RidgeDaskWarning, match="holds -9.*nullstr"):
        rd.open_table("a.phen", target="height", id="IID")
    _, y = rd.open_table("a.phen", target="height", id="IID", read_options={"nullstr": "-9"})
    np.testing.assert_array_equal(y.compute(), [np.nan, 170])


@pytest.mark.slow
def test_from_chromosomes_and_a_fam_to_effects_and_predictions_by_the_command():
    counts, y, sex = random_counts(21, 30), noise(21), 1.0 + np.arange(21) % 2
    write_chromosomes(counts, [10, 20])
    write_phenotypes([-9, *y[1:].tolist()])
    assert "NaN at row 0" in attempt("fit", "chr*.bed", "a.fam", "-o", "model.zarr").error
    edit("fam", lambda data: b"".join(data.splitlines(keepends=True)[::-1]))()
    assert "another order" in attempt("fit", "chr*.bed", "a.fam", "--missing", "mean", "-o", "model.zarr").error

    beside = "--covariates", "SEX", "--id", "IID", "--missing", "mean"
    run("fit", "chr1.bed,chr2.bed,chr10.bed", "a.fam", *beside, "-o", "sexes.zarr", "-q")
    run("coef", "sexes.zarr", "-o", "effects.tsv")
    effects = pd.read_csv("effects.tsv", sep="\t", keep_default_na=False)
    assert effects.feature.tolist() == ["SEX", *(row[1] for row in bim_rows(30))]
    assert effects.allele.tolist() == ["", *(row[4] for row in bim_rows(30))]
    design = np.column_stack([np.ones(21), sex, counts])[1:]
    expected = np.linalg.solve(design.T @ design + np.diag([0, 0, *[1] * 30]), design.T @ y[1:])
    np.testing.assert_allclose(effects.PHENO, expected[1:], rtol=1e-8)

    banded = "--band", "rest=chr2.bed,chr10.bed", "--id", "IID", "--missing", "drop", "--candidates", "1"
    assert attempt("fit", "chr1.bed", "a.fam", *banded, "-o", "bands.zarr", "-q").status == 0
    assert rd.load("bands.zarr").coef_frame().index.tolist() == [row[1] for row in bim_rows(30)]

    run("fit", "chr*.bed", "a.fam", *beside[2:], "-o", "model.zarr", "-q")
    run("predict", "model.zarr", write_plink("all", counts)[:-4], "--id", "IID", "-o", "out.csv")
    found, (coef, intercept) = pd.read_csv("out.csv"), svd_ridge(counts[1:], y[1:], 1.0)
    assert found.IID.tolist() == [row[1] for row in fam_rows(21)]
    np.testing.assert_allclose(found.predicted_PHENO, counts @ coef[0] + intercept, rtol=1e-8)
