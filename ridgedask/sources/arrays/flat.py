"""An array of any rank as samples x features. Its values are decoded, masked and summed, and its other axes flatten."""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ridgedask.errors import InputError
from ridgedask.model import Array
from ridgedask.planning.layout import Layout, regular_edges
from ridgedask.sources import buffers
from ridgedask.sources.base import Graph, Origins, Source
from ridgedask.sources.boxes import Box, Boxed, Index, Take, all_of, extent, relative, row_major, split_box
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
        before = (slice(None),) * self.sum_axis
        first, *others = (values[*before, layer : layer + 1] for layer in range(values.shape[self.sum_axis]))
        if (
            len(others) == 1
            and values.itemsize == 1
            and not {0, 1} & {*self.missing}
            and values.view("u1").max(initial=0) < 2
        ):
            return (first.view("u1") + others[0].view("u1")).astype(dtype)  # Diploid calls with nothing to mask.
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


# A conversion makes several copies, so it takes this many values at a time.
CONVERTED_AT_ONCE = 2**15


class Held(Boxed):
    """A NumPy array, or the part of one that lies in `box`."""

    is_local = True

    def __init__(self, values: Array, name: str, box: Box | None = None) -> None:
        self.values, self.name, self.dtype = values, name, values.dtype
        self.shape = self.chunks = values.shape
        self._box = box or all_of(values.shape)

    def visit(self, box: Box, take: Take, ahead: Box | None = None) -> None:
        take(box, self.values[relative(box, self._box)])

    def origins(self) -> Origins:
        return {"values": self.values}

    def for_task(self, box: Box) -> "Held":
        return Held(self.read_box(box), self.name, box)


def boxes_of(span: slice, shape: Index) -> Iterator[Box]:
    """The fewest boxes that hold a run of an array's values, in row-major order."""
    if len(shape) < 2:
        yield (span,)[: len(shape)]
        return
    inner, start = math.prod(shape[1:]), span.start
    while start < span.stop:
        line, offset = divmod(start, inner)
        if not offset and (lines := (span.stop - start) // inner):
            yield slice(line, line + lines), *all_of(shape[1:])
            start += lines * inner
        else:
            stop = min(span.stop, (line + 1) * inner)
            for box in boxes_of(slice(offset, stop - line * inner), shape[1:]):
                yield slice(line, line + 1), *box
            start = stop


def band_edges(shape: Index, chunks: Index) -> Array:
    """Where runs of whole chunks end, among the flattened values."""
    axis = next((axis for axis, length in enumerate(shape) if min(length, chunks[axis]) > 1), len(shape) - 1)
    if axis < 0 or not math.prod(shape):
        return regular_edges(math.prod(shape), 1)
    starts = np.arange(math.prod(shape[:axis]))[:, None] * shape[axis] + np.arange(0, shape[axis], chunks[axis])
    return np.append(starts.ravel() * math.prod(shape[axis + 1 :]), math.prod(shape))


@dataclass(frozen=True)
class _Reader:
    """`axes` are the samples' and then the features'. `window` is all that its task will read."""

    array: Boxed
    shape: Index
    axes: Sequence[int]
    conversion: Conversion
    dtype: np.dtype[Any]
    window: tuple[slice, slice]

    def boxes(self, rows: slice, columns: slice) -> list[Box]:
        found = []
        for box in boxes_of(columns, tuple(self.shape[axis] for axis in self.axes[1:])):
            spans = dict(zip(self.axes, (rows, *box), strict=True))
            found.append(tuple(spans.get(axis, slice(0, length)) for axis, length in enumerate(self.shape)))
        return found

    def _next(self, rows: slice, columns: slice) -> Box | None:
        """The start of the next panel, if the task goes on as it began."""
        for axis, (span, whole) in enumerate(zip((rows, columns), self.window, strict=True)):
            if span.stop < whole.stop:
                after = slice(span.stop, min(2 * span.stop - span.start, whole.stop))
                return (self.boxes(rows, after) if axis else self.boxes(after, columns))[0]
        return None

    def read(self, rows: slice, columns: slice) -> Array:
        size, axes = extent((rows, columns)), list(self.axes)
        if not math.prod(size):
            return np.empty(size, self.dtype)
        boxes, ahead = self.boxes(rows, columns), self._next(rows, columns)
        is_last = axes[0] == max(axes) > 0
        if len(boxes) == 1 and not self.conversion and axes[1:] == sorted(axes[1:]) and (is_last or not axes[0]):
            values = self.array.read_box(boxes[0], ahead)
            return values.reshape(size[::-1]).T if is_last else values.reshape(size)
        out, first = buffers.empty(size[::-1], self.dtype).T if is_last else buffers.empty(size, self.dtype), 0
        if self.conversion.sum_axis is not None:
            out[:] = 0
        axes += [axis for axis in range(len(self.shape)) if axis not in axes]
        for box, following in zip(boxes, [*boxes[1:], ahead], strict=True):
            lengths = [extent(box)[axis] if axis in self.axes else 1 for axis in axes]
            width = math.prod(lengths[1:])
            # Splitting the columns into axes never copies, so writing to this writes to `out`.
            target = out[:, first : first + width].reshape(lengths).transpose(np.argsort(axes))
            self.array.visit(box, self._writer(target, box), following)
            first += width
        return out

    def _writer(self, target: Array, box: Box) -> Take:
        summed = self.conversion.sum_axis

        def take_masked(part: Box, values: Array) -> None:
            """Straight into the target, so the only copy is a mask, of a byte a value."""
            out = target[relative(part, box)]
            for piece in split_box(all_of(values.shape), row_major(values.shape), 4 * CONVERTED_AT_ONCE):
                out[piece] = values[piece]
                for marker in self.conversion.missing:
                    np.copyto(out[piece], np.nan, where=values[piece] == marker)

        def take(part: Box, values: Array) -> None:
            for piece in split_box(part, row_major(values.shape), CONVERTED_AT_ONCE) if self.conversion else [part]:
                place = list(relative(piece, box))
                if summed is None:
                    target[tuple(place)] = self.conversion.apply(values[relative(piece, part)], self.dtype)
                else:
                    is_first, place[summed] = not place[summed].start, slice(0, 1)
                    target[tuple(place)] += self.conversion.apply(values[relative(piece, part)], self.dtype, is_first)

        return take_masked if self.conversion.missing and not replace(self.conversion, missing=()) else take


class Flattened(Source):
    def __init__(self, array: Boxed, axes: Sequence[int], conversion: Conversion | None = None) -> None:
        self._array, self._axes, self._conversion = array, axes, conversion or Conversion(array.name)
        self.name, self.is_local, self.is_vector = array.name, array.is_local, len(axes) == 1
        self.dtype = self._conversion.result_type(array.dtype, array.shape)
        (n, *shape), itemsize = (array.shape[axis] for axis in axes), self.dtype.itemsize
        were_bytes = array.were_bytes or (array.dtype.itemsize == 1 and not self._conversion.widens)
        were_bytes &= not {"scale_factor", "add_offset"} & {*self._conversion.encoding}
        if isinstance(array, Held):
            self.layout = replace(
                Layout.in_memory((n, math.prod(shape)), itemsize), copy_bytes=itemsize, were_bytes=were_bytes
            )
            return
        rows, *chunks = (array.chunks[axis] for axis in axes)
        edges = regular_edges(n, rows), band_edges(tuple(shape), tuple(chunks))
        # A chunk that shrinks as it is converted counts as a wider one.
        stored_bytes = math.prod(array.chunks) * array.dtype.itemsize
        width = max(math.prod(chunks), -(-stored_bytes // max(rows * itemsize, 1)))
        summed = self._conversion.sum_axis
        copies = array.is_remote * array.dtype.itemsize * (1 if summed is None else array.shape[summed])
        # A plan takes a panel of one chunk to be free, which it is only if the chunk is used as it is.
        if (self._conversion or len(axes) > 2) and min(map(len, edges)) == 2:
            copies += itemsize
        self.layout = Layout(
            edges,
            itemsize,
            "store",
            (rows, width),
            copy_bytes=copies,
            chunk_copies=array.chunk_copies,
            were_bytes=were_bytes,
        )

    def origins(self) -> Origins:
        return self._array.origins() | {"axes": [*self._axes]} | self._conversion.origins()

    def window(self, rows: slice, columns: slice, graph: Graph) -> _Reader:
        shape = self._array.shape
        strip = tuple(rows if axis == self._axes[0] else span for axis, span in enumerate(all_of(shape)))
        return _Reader(self._array.for_task(strip), shape, self._axes, self._conversion, self.dtype, (rows, columns))
