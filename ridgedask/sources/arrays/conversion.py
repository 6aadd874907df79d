"""From stored values to the numbers that are fitted: decode, mask, then sum an axis."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ridgedask.errors import InputError
from ridgedask.model import Array
from ridgedask.sources.base import Origins
from ridgedask.sources.encodings import Validity
from ridgedask.sources.log import ReadLog, record
from ridgedask.sources.request import needed

# In VCF Zarr, a call with fewer alleles than the array has room for ends in padding.
MISSING_ALLELE, PADDING = -1, -2


def is_narrow(dtype: np.dtype[Any]) -> bool:
    """Whether it is bfloat16, or another of the small number types that JAX and others add to NumPy."""
    return dtype.isbuiltin == 2 and np.can_cast(dtype, np.float32)


def decoded(values: Array, encoding: dict[str, Any], name: str) -> Array:
    xr = needed("xarray", "xarray", f"Decoding {name}")
    attributes = dict(encoding)
    # xarray masks several markers too, but warns of them, and warning filters are not safe among threads.
    markers = np.ravel(attributes.pop("missing_value", []))
    if len(markers):
        attributes["_FillValue"] = markers[0]
    for marker in markers[1:]:
        values = np.where(values == marker, markers[0], values)
    variable = xr.Variable([f"axis{axis}" for axis in range(values.ndim)], values, attributes)
    return np.asarray(xr.conventions.decode_cf_variable(name, variable, decode_times=False, decode_timedelta=False))


@dataclass(frozen=True)
class Conversion:
    """`encoding` holds CF attributes, and `is_calls` says that the array is known to hold alleles.

    With `widens`, the values are of a narrow type, and become float32.
    """

    name: str
    encoding: dict[str, Any] = field(default_factory=dict)
    missing: tuple[float, ...] = ()
    sum_axis: int | None = None
    is_calls: bool = False
    validity: Validity = field(default_factory=Validity)
    widens: bool = False

    def __bool__(self) -> bool:
        return any((self.encoding, self.missing, self.is_calls, self.validity, self.widens, self.sum_axis is not None))

    def origins(self) -> Origins:
        return {"encoding": self.encoding, "gaps": {*self.missing}, "summed": self.sum_axis, "calls": self.is_calls}

    def result_type(self, stored: np.dtype[Any], shape: tuple[int, ...]) -> np.dtype[Any]:
        """The smallest type that holds the results exactly. Refuses what cannot be converted."""
        if self and not self.widens and stored.kind not in "biuf":
            raise InputError(f"{self.name} has dtype {stored}, but only numbers can be masked or summed.")
        if self:
            with warnings.catch_warnings(action="ignore"):
                stored = self._decoded(np.zeros(1, stored)).dtype
        for marker in self.missing if stored.kind != "f" else ():
            low, high = (0, 1) if stored.kind == "b" else (np.iinfo(stored).min, np.iinfo(stored).max)
            if not (low <= marker <= high and marker == int(marker)):
                raise InputError(f"missing_value={marker:g} cannot occur in {self.name}, whose dtype is {stored}.")
        if self.sum_axis is not None:
            return np.dtype("f4" if stored.itemsize == 1 and shape[self.sum_axis] < 2**16 else "f8")
        return np.result_type(stored, "f4") if self.missing else stored

    def apply(self, values: Array, dtype: np.dtype[Any], is_first: bool = True) -> Array:
        """The summed axis stays, with length 1. `is_first`: the values begin at the start of that axis."""
        stored, values = values, self._decoded(values)
        if self.validity.bounds:
            self._note_invalid(stored, values, *self.validity.bounds)
        if self.sum_axis is None:
            return self._masked(values, dtype, PADDING, np.nan) if self.is_calls else self._masked(values, dtype)
        # A layer at a time, since NumPy is slow to reduce a short last axis.
        first, *others = np.split(values, values.shape[self.sum_axis], self.sum_axis)
        padding = PADDING if self.is_calls or MISSING_ALLELE in self.missing else None
        total = self._masked(first, dtype, padding, np.nan if is_first else 0.0, copy=True)
        for layer in others:
            total += self._masked(layer, dtype, padding, 0.0)
        return total

    def _decoded(self, stored: Array) -> Array:
        values = stored.astype(np.float32) if self.widens else stored
        values = decoded(values, self.encoding, self.name) if self.encoding else values
        for marker in self.validity.gaps:
            values = np.where(stored == marker, np.float32(np.nan), values)
        return values

    def _note_invalid(self, stored: Array, values: Array, low: float, high: float) -> None:
        """The bounds are on the `stored` values, and a gap is not held to them."""
        if self.encoding.get("_Unsigned") == "true" and stored.dtype.kind == "i":
            low, high = (each % 256**stored.itemsize if -np.inf < each < 0 else each for each in (low, high))
            stored = stored.astype(f"u{stored.itemsize}")
        if (is_outside := (stored < low) | (stored > high)).any():
            for marker in self.missing:
                is_outside &= values != marker
            if len(found := stored[is_outside & ~np.isnan(values)]):
                record(ReadLog(invalid={(self.name, f"{low:g} to {high:g}"): {f"{found[0]:g}"}}))

    def _masked(
        self, values: Array, dtype: np.dtype[Any], padding: int | None = None, padded: float = 0.0, copy: bool = False
    ) -> Array:
        replacements = dict.fromkeys(self.missing, np.nan) if dtype.kind == "f" else {}
        if padding is not None and dtype.kind == "f":
            replacements.setdefault(padding, padded)
        values = np.ascontiguousarray(values) if replacements else values
        out = values.astype(dtype, copy=copy or bool(replacements))
        for marker, replacement in replacements.items():
            if (found := values == marker).any():
                np.copyto(out, replacement, where=found)
        if self.is_calls:
            self._check_alleles(out)
        return out

    def _check_alleles(self, alleles: Array) -> None:
        low, high = (extreme.reduce(alleles, axis=None, initial=0) for extreme in (np.fmin, np.fmax))
        if low < 0:
            raise InputError(
                f"{self.name} holds {low:g}, which in VCF Zarr is no allele but a gap. Open it with "
                'missing_value=-1 (--missing-value -1), and fit with missing="mean".'
            )
        if high > 1 and self.sum_axis is not None:
            raise InputError(
                f"{self.name} holds allele {high:g} of a site with several alternates, so a sum would not count "
                f"alleles. Split such sites, or make those calls gaps with missing_value=[-1, {high:g}]."
            )
