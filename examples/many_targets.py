"""An encoding model, as in brain imaging: thousands of targets, each with its own alpha, from zarr."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import zarr

import ridgedask as rd

SCANS, FEATURES, VOXELS, TRAINING = 600, 100, 10_000, 480

with tempfile.TemporaryDirectory() as name:
    folder, random = Path(name), np.random.default_rng(0)
    stimuli = random.standard_normal((SCANS, FEATURES))
    # Voxels range from nearly silent to strongly driven, so no one alpha suits them all.
    tuning = random.standard_normal((FEATURES, VOXELS)) * np.geomspace(0.01, 0.5, VOXELS)
    responses = stimuli @ tuning + random.standard_normal((SCANS, VOXELS))
    zarr.create_array(folder / "X", data=stimuli, chunks=(120, FEATURES))
    zarr.create_array(folder / "Y", data=responses.astype(np.float32), chunks=(SCANS, 500))

    train = [rd.open_array(folder / each, rows=slice(0, TRAINING)) for each in "XY"]
    test = [rd.open_array(folder / each, rows=slice(TRAINING, None)) for each in "XY"]

    # Voxels with no signal always ask for the largest alpha.
    warnings.simplefilter("ignore", rd.GridEdgeWarning)
    model = rd.RidgeCV(np.logspace(-1, 6, 15), cv=4, alpha_per_target=True, memory_limit="64MiB")
    print(model.plan(*train))
    model.fit(*train)
    correlations = model.score(*test, scoring="pearson", per_target=True)

    for label, voxels in (("weakest", slice(0, 1000)), ("strongest", slice(-1000, None))):
        alpha, correlation = np.median(model.alpha_[voxels]), np.median(correlations[voxels])
        print(f"The {label} tenth: median alpha {alpha:.3g}, median held-out correlation {correlation:.2f}")
