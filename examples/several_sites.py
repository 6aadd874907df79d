"""Fit data that is held in several places, by moving only a summary from each."""

import tempfile
from pathlib import Path

import numpy as np

import ridgedask as rd

random = np.random.default_rng(0)
truth = random.standard_normal(20)
sites = []
for rows in (4000, 2500, 900):
    x = random.standard_normal((rows, 20)) + random.uniform(-5, 5, 20)
    sites.append((x, x @ truth + random.standard_normal(rows)))

with tempfile.TemporaryDirectory() as folder:
    paths = [Path(folder) / f"site-{number}.zarr" for number in range(len(sites))]
    for (x, y), path in zip(sites, paths, strict=True):
        rd.summarize(x, y).save(path)
    total = sum(rd.load(path) for path in paths)

print(total)
pooled = rd.Ridge(10.0, standardize=True).fit(*map(np.concatenate, zip(*sites, strict=True)))
merged = rd.Ridge(10.0, standardize=True).fit_summary(total)
print(f"The coefficients differ from those of the pooled rows by {np.abs(merged.coef_ - pooled.coef_).max():.0e}")
