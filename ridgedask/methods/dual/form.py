"""A linear model in its dual form: the weights of the training rows, and those rows, which were in memory."""

import uuid
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import Task, TaskRef

from ridgedask.errors import StoreError
from ridgedask.linalg.columns import BandedView, ColumnView
from ridgedask.linalg.dual_weights import DualWeights
from ridgedask.linalg.predictions import unchanged
from ridgedask.model import Array, Objective
from ridgedask.planning.layout import between, regular_edges
from ridgedask.planning.sweep import SLAB_BYTES, SLAB_LINES
from ridgedask.sources.base import Reader, Source
from ridgedask.sources.opening import open_source
from ridgedask.sources.views.transformed import Transposed
from ridgedask.storage.records import Streamed

# What reading, checking and scaling a slab of X takes for each of its values.
VALUE_BYTES = 96
PREFIX = "dual_form-"


def checksum_of(x: Array, earlier: int = 0) -> int:
    return zlib.crc32(np.ascontiguousarray(x).data, earlier)


def changed(name: str, columns: slice) -> StoreError:
    return StoreError(
        f"coef_ is computed from X ({name}), whose columns {columns.start:,} to {columns.stop - 1:,} have changed "
        "since the fit. Fit again, and save the model to make it independent of X."
    )


@dataclass(frozen=True)
class DualForm:
    """`x` reads X, of this `shape` and `dtype`, `step` columns at a time. Each such slab has one of the `checksums`.

    A loaded model has none, since the chunks of its saved X have their own.
    """

    weights: DualWeights
    x: Reader
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    step: int
    checksums: list[int] | None = None

    @classmethod
    def of(cls, weights: DualWeights, x: Source, limit: int) -> "DualForm":
        """A slab and its coefficients take at most a sixteenth of the `limit`. Reads X once."""
        n, t = weights.dual.shape
        step = int(np.clip(limit // 16 // (VALUE_BYTES * n + 16 * t), 1, max(SLAB_LINES, SLAB_BYTES // (8 * n))))
        form = cls(weights, x.standalone_reader(*x.whole), x.shape, x.dtype, step)
        return replace(form, checksums=[checksum_of(slab) for _, slab in form.slabs()])

    @property
    def x_bytes(self) -> int:
        return self.shape[0] * self.shape[1] * self.dtype.itemsize

    @property
    def is_smaller(self) -> bool:
        """Whether it takes less room than its coefficients."""
        return self.x_bytes + self.weights.nbytes < 8 * self.shape[1] * len(self.weights.mean_term)

    def _spans(self) -> list[slice]:
        return between(regular_edges(self.shape[1], self.step))

    def _slab(self, columns: slice) -> Array:
        x = self.x.read(slice(0, self.shape[0]), columns)
        if self.checksums and checksum_of(x) != self.checksums[columns.start // self.step]:
            raise changed("in memory", columns)
        return x

    def slabs(self) -> Iterator[tuple[slice, Array]]:
        return ((columns, self._slab(columns)) for columns in self._spans())

    def coefficients(self, columns: slice) -> Array:
        return self.weights.coefficients(self._slab(columns), columns.start)

    def lazy(self) -> da.Array:
        """The coefficients (p, t), in an array that `form_of` knows."""
        name, spans = f"coefficients-{uuid.uuid4().hex}", self._spans()
        tasks: dict[Any, Task] = {PREFIX + name: Task(PREFIX + name, unchanged, self)}
        for index, columns in enumerate(spans):
            tasks[name, index, 0] = Task((name, index, 0), DualForm.coefficients, TaskRef(PREFIX + name), columns)
        chunks = tuple(each.stop - each.start for each in spans), self.weights.dual.shape[1:]
        return da.Array(tasks, name, chunks, meta=np.empty((0, 0)))

    def packed(self, arrays: dict[str, Any]) -> dict[str, Any]:
        """An entry of a record's values. Its arrays go into `arrays`, with X as features x samples."""
        (n, p), weights, objective = self.shape, self.weights, self.weights.view.objective
        own = vars(weights) | vars(weights.view) | vars(objective)
        arrays |= {
            PREFIX + name: each for name, each in own.items() if isinstance(each, np.ndarray) and name != "block"
        }
        slabs = (slab.T for _, slab in self.slabs())
        arrays[PREFIX + "x"] = Streamed((p, n), self.dtype, slabs, self.step * n * self.dtype.itemsize)
        return {"fit_intercept": objective.fit_intercept, "standardize": objective.standardize, "step": self.step}

    @classmethod
    def unpacked(cls, values: dict[str, Any], arrays: dict[str, Any]) -> "DualForm":
        own = {name.removeprefix(PREFIX): each for name, each in arrays.items() if name.startswith(PREFIX)}
        objective = Objective(values["fit_intercept"], values["standardize"], own.get("penalty_factor"))
        view = ColumnView(objective, own["weights"], own["used"], own["columns"][:0])
        if "band_of" in own:
            view = BandedView(**vars(view), band_of=own["band_of"], band_weights=own["band_weights"])
        weights = DualWeights(view, own["dual"], own["mean_term"], own["columns"], own["values"], own.get("residue"))
        x = Transposed(open_source(own["x"], "The model's X"))
        return cls(weights, x.standalone_reader(*x.whole), x.shape, x.dtype, values["step"])


@dataclass(frozen=True)
class DualRows:
    """Predicts rows from a dual form, with a pass over its X for each slab of them."""

    form: DualForm
    targets: slice
    intercept: Array

    def predict(self, x: Array) -> Array:
        fitted = self.form.weights.for_targets(self.targets).times(x, self.form.slabs())
        fitted += self.intercept
        return fitted


def form_of(coef: Any) -> DualForm | None:
    """The form whose `lazy` gave this very array, if one did."""
    task = coef.dask.get(PREFIX + coef.name) if isinstance(coef, da.Array) else None
    return task and task.args[0]
