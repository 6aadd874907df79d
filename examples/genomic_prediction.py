"""Predict a trait from genotypes in the VCF Zarr layout, with gaps in the calls and an unpenalised covariate."""

import tempfile
from pathlib import Path

import numpy as np
import zarr

import ridgedask as rd

random = np.random.default_rng(0)
variants, samples = 2000, 900
# Relatives share long runs of alleles, so each haplotype is pieced together from a few founders.
founders = random.integers(0, 2, (variants, 8), dtype="i1")
descent = np.repeat(random.integers(0, 8, (variants // 100, 2 * samples)), 100, axis=0)
calls = np.take_along_axis(founders, descent, axis=1).reshape(variants, samples, 2)
age = random.uniform(2, 10, samples)
trait = random.normal(0, 0.05, variants) @ calls.sum(axis=2) + 0.3 * age + random.standard_normal(samples)
calls[random.random((variants, samples)) < 0.02] = -1

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "herd.vcz/call_genotype"
    zarr.create_array(path, data=calls, chunks=(500, 300, 2), dimension_names=("variants", "samples", "ploidy"))
    X = rd.hstack([age, rd.open_array(path, missing_value=-1, sum_axis="ploidy", sample_dim="samples")])
    recorded, young = slice(0, 750), slice(750, None)
    model = rd.RidgeCV(alphas="auto", missing="mean", penalty_factor=np.r_[0, np.ones(variants)])
    model.fit(rd.open_array(X, rows=recorded), trait[recorded])
    accuracy = model.score(rd.open_array(X, rows=young), trait[young], scoring="pearson")

print(f"alpha {model.alpha_:.0f}; a year of age adds {model.coef_[0]:.2f} (truly 0.30); accuracy {accuracy:.2f}")
