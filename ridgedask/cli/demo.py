"""Write a store larger than its memory limit, fit it, and check the answer without the library."""

import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import zarr

import ridgedask as rd
from ridgedask.errors import RidgeDaskError, StoreError
from ridgedask.model import Array
from ridgedask.units import format_bytes

if TYPE_CHECKING:
    from ridgedask.estimators.base import Estimator

SHAPE, CHUNK_ROWS, LIMIT, ALPHA = (393_216, 128), 8192, "64MiB", 10.0
SIZE = 4 * SHAPE[0] * SHAPE[1]


def _write(folder: Path) -> tuple[Any, Array]:
    random = np.random.default_rng(0)
    truth, y = random.standard_normal(SHAPE[1]), np.empty(SHAPE[0])
    x = zarr.create_array(folder / "X.zarr", shape=SHAPE, chunks=(CHUNK_ROWS, SHAPE[1]), dtype="float32")
    for start in range(0, SHAPE[0], CHUNK_ROWS):
        rows = slice(start, start + CHUNK_ROWS)
        x[rows] = block = 3 + random.standard_normal((CHUNK_ROWS, SHAPE[1]), dtype=np.float32)
        y[rows] = block @ truth + random.standard_normal(CHUNK_ROWS)
    return x, y


def _relative_gradient(x: Any, y: Array, model: "Estimator") -> float:
    """|Xᵀ(y - Xw - b) - alpha w| / |Xᵀy|, which is zero at the exact solution."""
    gradient, scale, centred = -ALPHA * model.coef_, np.zeros(SHAPE[1]), y - y.mean()
    for start in range(0, SHAPE[0], CHUNK_ROWS):
        rows = slice(start, start + CHUNK_ROWS)
        block = x[rows].astype(np.float64)
        gradient += block.T @ (y[rows] - block @ model.coef_ - model.intercept_)
        scale += block.T @ centred[rows]
    return float(np.linalg.norm(gradient) / np.linalg.norm(scale))


def run_demo(progress: bool | str, say: Any) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="ridgedask-demo-") as folder:
        if shutil.disk_usage(folder).free < 2 * SIZE:
            raise StoreError(f"The demo needs {format_bytes(2 * SIZE)} free in {folder}. Set TMPDIR to another folder.")
        say(f"Writing {SHAPE[0]:,} x {SHAPE[1]} values ({format_bytes(SIZE)}), to fit with a memory limit of {LIMIT}.")
        x, y = _write(Path(folder))
        model = rd.Ridge(ALPHA, memory_limit=LIMIT, progress=progress)
        say(model.plan(x, y))
        say(model.fit(x, y).report_)
        gradient, r2 = _relative_gradient(x, y, model), model.score(x, y)
    if not gradient <= 1e-8:
        raise RidgeDaskError(
            f"The demo's answer is wrong: its relative gradient is {gradient:.1e}. Please report this."
        )
    say(f"R² is {r2:.4f}. A separate pass finds a relative gradient of {gradient:.0e}, so the fit is exact.")
    return {"r2": r2, "relative_gradient": gradient, "report": model.report_.to_dict()}
