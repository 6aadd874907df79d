"""From genotypes and regenie's text files to marker effects and predictions, by the command alone."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

from tests.support.command import attempt, facts, run
from tests.support.fields import write_vcf_zarr
from tests.support.reference import svd_ridge

ALPHA, CALLS = 5.0, ("calls.vcz/call_genotype", "--sum-axis", "ploidy")


def write_calls(alleles, samples, markers, bases):
    write_vcf_zarr("calls.vcz", alleles)
    for name, values, dims in (
        ("sample_id", samples, ["samples"]),
        ("variant_id", markers, ["variants"]),
        ("variant_allele", bases, ["variants", "alleles"]),
    ):
        options = {"attributes": {"_ARRAY_DIMENSIONS": dims}, "overwrite": True}
        zarr.open_group("calls.vcz").create_array(name, data=np.array(values.tolist(), "T"), **options)


def write_text(name, samples, headings, values, rows):
    lines = [f"{row // 3} {samples[row]} {' '.join(map(repr, values[row].tolist()))}" for row in rows]
    Path(name).write_text("\n".join([f"FID IID {headings}", *lines, ""]))


def effects_by_svd(covariates, dosages, y):
    """The covariates, the markers and the intercept, of which only the markers are penalised."""
    fixed = np.column_stack([covariates, np.ones(len(y))])
    basis = np.linalg.svd(fixed, full_matrices=False)[0]
    markers = svd_ridge(*(each - basis @ (basis.T @ each) for each in (dosages, y)), ALPHA)[0].T
    rest = np.linalg.lstsq(fixed, y - dosages @ markers)[0]
    return np.vstack([rest[:-1], markers, rest[-1]])


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("variants", [12, 70])
def test_marker_effects_and_predictions_keep_their_ids(tmp_path, monkeypatch, variants):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(variants)
    # As numbers, the first two would be one sample.
    samples = np.array(["007", *map(str, range(7, 46))])
    markers = np.array([f"rs{each}" for each in random.permutation(variants)])
    bases = np.array([random.choice([*"ACGT"], 2, replace=False) for _ in markers])
    alleles = random.integers(0, 2, (variants, 40, 2), dtype="i1")
    dosages, covariates = alleles.sum(axis=2).T, random.standard_normal((40, 3))
    y = np.hstack([covariates, dosages]) @ random.standard_normal((3 + variants, 2)) + random.normal(9, 1, (40, 2))
    measured = random.permutation(40)[:31]
    write_calls(alleles, samples, markers, bases)
    write_text("phenotype.txt", samples, "Y1 Y2", y, measured)
    write_text("covariates.txt", samples, "V1 V2 V3", covariates, random.permutation(40))
    beside = "--covariates", "covariates.txt", "--id", "IID"
    expected = effects_by_svd(covariates[measured], dosages[measured], y[measured])
    predictions = np.column_stack([covariates, dosages, np.ones(40)]) @ expected

    report = facts("fit", *CALLS, "phenotype.txt", *beside, "--alpha", ALPHA, "-o", "model.zarr")["report"]
    assert report["n_samples"] == 31 and report["samples_lost"] == {"X": 9, "y": 0, "--covariates": 9}
    run("coef", "model.zarr", "--intercept", "-o", "effects.tsv")
    effects = pd.read_csv("effects.tsv", sep="\t", keep_default_na=False)
    assert [*effects] == ["feature", "allele", "Y1", "Y2"]
    assert effects.feature.tolist() == ["V1", "V2", "V3", *markers, "(intercept)"]
    assert effects.allele.tolist() == ["", "", "", *bases[:, 1], ""]
    np.testing.assert_allclose(effects[["Y1", "Y2"]], expected, rtol=1e-8)

    def check_predictions(name, order):
        run("predict", "model.zarr", *CALLS, *beside, "-o", name)
        found = pd.read_csv(name, dtype={"IID": str})
        assert [*found] == ["IID", "predicted_Y1", "predicted_Y2"] and found.IID.tolist() == samples[order].tolist()
        np.testing.assert_allclose(found.iloc[:, 1:], predictions[order], rtol=1e-8)

    check_predictions("all.csv", slice(None))
    errors = ((predictions - y)[measured] ** 2).mean(axis=0) / y[measured].var(axis=0)
    assert float(run("score", "model.zarr", *CALLS, "phenotype.txt", *beside)) == pytest.approx(1 - errors.mean())

    # Another cohort's file lists both axes in another order, and counts the other allele of some variants.
    Path("calls.vcz").rename("training.vcz")
    alleles[::3], bases[::3] = 1 - alleles[::3], bases[::3, ::-1].copy()
    rows, columns = random.permutation(40)[:15], random.permutation(variants)
    write_calls(alleles[columns][:, rows], samples[rows], markers[columns], bases[columns])
    check_predictions("cohort.csv", rows)

    write_text("covariates.txt", samples, "V1 V2 V3", covariates, rows[2:])
    assert "lacks 2 of the sample IDs" in attempt("predict", "model.zarr", *CALLS, *beside, "-o", "fewer.csv").error
    assert pd.read_csv("fewer.csv", dtype=str).IID.tolist() == samples[rows[2:]].tolist()

    write_text("shuffled.txt", samples, "Y1 Y2", y, rows[::-1])
    refused = attempt("fit", *CALLS, "shuffled.txt", "--target", "Y1", "-o", "wrong.zarr")
    assert refused.status == 1 and "--id" in refused.error and not Path("wrong.zarr").exists()
