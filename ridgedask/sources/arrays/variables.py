"""An array with whatever names and encoding it came with, and the source that it makes."""

import math
import numbers
import operator
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from ridgedask.errors import InputError
from ridgedask.model import Array
from ridgedask.sources.arrays.anndata import AxisNames
from ridgedask.sources.arrays.flat import Conversion, Flattened, Held, is_narrow
from ridgedask.sources.base import MemorySource, Origins, Source, unmasked
from ridgedask.sources.boxes import Box, Boxed, Take, all_of
from ridgedask.sources.dask.arrays import DaskSource, check_values, with_known_sizes
from ridgedask.sources.dask.internals import with_checked_stores
from ridgedask.sources.encodings import Validity
from ridgedask.sources.labels.grid import COUNTED, REFERENCE, Coordinate, Grid
from ridgedask.sources.labels.samples import Ids, Samples
from ridgedask.sources.log import logged
from ridgedask.sources.request import Request, Use


def _swapped(calls: Array, is_swapped: Array) -> Array:
    """Gaps, padding and further alleles stay as they are."""
    return np.where(is_swapped & ((calls == 0) | (calls == 1)), calls == 0, calls).astype(calls.dtype, copy=False)


class _Swapped(Boxed):
    def __init__(self, inner: Boxed, is_swapped: Array, axis: int) -> None:
        self._inner, self._is_swapped, self._axis = inner, is_swapped, axis
        self.name, self.shape, self.dtype, self.chunks = inner.name, inner.shape, inner.dtype, inner.chunks
        self.is_local, self.is_remote, self.chunk_copies = inner.is_local, inner.is_remote, inner.chunk_copies + 3

    def visit(self, box: Box, take: Take, ahead: Box | None = None) -> None:
        def take_swapped(part: Box, values: Array) -> None:
            along = tuple(span if axis == self._axis else slice(None) for axis, span in enumerate(part))
            take(part, _swapped(values, self._is_swapped[along]))

        self._inner.visit(box, take_swapped, ahead)

    def origins(self) -> Origins:
        return self._inner.origins() | {"swapped": self._is_swapped}

    def for_task(self, box: Box) -> Boxed:
        return _Swapped(self._inner.for_task(box), self._is_swapped, self._axis)


def with_swapped_alleles(calls: Boxed | da.Array, is_swapped: Array, axis: int) -> Boxed | da.Array:
    """`is_swapped` masks the variants, which lie along `axis`.

    The swap comes before the sum over the ploidy, since 2 - x would be wrong for a haploid call.
    """
    is_swapped = is_swapped.reshape([-1 if each == axis else 1 for each in range(len(calls.shape))])
    if isinstance(calls, Boxed):
        return _Swapped(calls, is_swapped, axis)
    return _swapped(calls, is_swapped)  # type: ignore[arg-type, return-value]


CALL_DIMS = ("variants", "samples", "ploidy")


@dataclass(frozen=True)
class Variable:
    """`dims` is empty if the axes have no names. `encoding` holds the CF attributes that are still to be applied.

    `added` lists the coordinates that format version 1 did not read, and `names` are AnnData's. If the values are
    counts of alleles, `swapping(mask)` gives the data with those variants counting their other allele.
    """

    data: Boxed | da.Array
    dims: tuple[str, ...] = ()
    coords: dict[str, Coordinate] = field(default_factory=dict)
    encoding: dict[str, Any] = field(default_factory=dict)
    name: str | None = None
    attrs: dict[str, str] = field(default_factory=dict)
    is_xarray: bool = False
    added: tuple[str, ...] = ()
    names: AxisNames | None = None
    validity: Validity = field(default_factory=Validity)
    swapping: Callable[[Array], Boxed] | None = None

    @property
    def is_calls(self) -> bool:
        return set(self.dims) == set(CALL_DIMS) and self.name in (None, "call_genotype")

    def axis(self, argument: str, value: str | int) -> int:
        rank = len(self.data.shape)
        if isinstance(value, str) and value in self.dims:
            return self.dims.index(value)
        if isinstance(value, numbers.Integral) and not isinstance(value, bool) and -rank <= value < rank:
            return int(value) % rank
        names = f"one of {', '.join(map(repr, self.dims))}, or " if self.dims else "since its axes have no names, "
        raise InputError(f"{argument}={value!r} is not an axis of the array. Give {names}a number below {rank}.")


def _sample_axis(variable: Variable, kept: list[int], request: Request, use: Use) -> int:
    """The axis of the samples: the one that is named, or else that of the model or of X, or else the first."""
    shape, named = variable.data.shape, {variable.dims[axis]: axis for axis in kept} if variable.dims else {}
    if request.sample_dim is not None:
        axis = variable.axis("sample_dim", request.sample_dim)
        if axis not in kept:
            raise InputError("sample_dim and sum_axis name the same axis. The samples cannot be summed.")
        if request.transpose and axis != kept[-1]:
            raise InputError("sample_dim and transpose=True put the samples along different axes. Give only one.")
        return axis
    if len(kept) > 2 and (request.transpose or not named):
        raise InputError(
            f"{use.role} has shape {shape}, but it must have one or two dimensions. For more, say which holds the "
            "samples with open_array's sample_dim, or sum one with sum_axis."
        )
    if request.transpose:
        return kept[-1]
    guesses = [use.along, "samples" if set(variable.dims) == set(CALL_DIMS) else None]
    if isinstance(use.like, Grid):
        others = [dim for dim in named if dim not in use.like.dims]
        guesses = [use.like.sample_dim, others[0] if len(others) == 1 else None, *guesses]
    return next((named[dim] for dim in guesses if dim in named), kept[0])


def _samples(variable: Variable, dim: str) -> Samples:
    beside = {name: each for name, each in variable.coords.items() if each.dims == (dim,)}
    name = next((each for each in (dim, "sample_id") if each in beside), None)
    coords = {name: each for name, each in beside.items() if name not in variable.added}
    ids = None if name is None else Ids.held(name, beside[name].values)
    return Samples(ids, dim=dim, coords=coords, is_xarray=variable.is_xarray or dim in coords)


def _grid(variable: Variable, axes: list[int]) -> Grid:
    along, *dims = (variable.dims[axis] for axis in axes)
    own = {name: each for name, each in variable.coords.items() if set(each.dims) <= set(dims)}
    # The tuples of a stacked dimension cannot be saved, and its levels are among the other coordinates.
    coords = {name: each for name, each in own.items() if not isinstance(next(each.values.flat, None), tuple)}
    stacked = {name: each.levels for name, each in own.items() if each.levels}
    shape, added = (
        (int(variable.data.shape[axis]) for axis in axes[1:]),
        (each for each in variable.added if each in coords),
    )
    return Grid(along, tuple(dims), tuple(shape), coords, variable.name, variable.attrs, tuple(added), stacked)


def _with_alleles_of(like: Grid, variable: Variable, grid: Grid) -> Variable:
    """Calls that count the allele that a model's count, wherever the two have swapped theirs."""
    wanted, found = like.variants, grid.variants
    if not (wanted and found and (swapped := wanted.swapped_in(found)).any()):
        return variable
    coords = dict(variable.coords)
    for name, other in ((REFERENCE, COUNTED), (COUNTED, REFERENCE)):
        coords[name] = Coordinate(grid.dims, np.where(swapped, found.text(other), found.text(name)))
    if variable.swapping:
        return replace(variable, data=variable.swapping(swapped), coords=coords)
    data = with_swapped_alleles(variable.data, swapped, variable.dims.index("variants"))
    return replace(variable, data=data, coords=coords)


def _holds(data: Boxed | da.Array, is_sought: Callable[[Any], Any]) -> bool:
    """Whether any value is one that is sought. Costs a read of the whole array."""
    if isinstance(data, da.Array):
        return bool(is_sought(data).any())
    found: list[bool] = []
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]

    def take(part: Box, values: Array) -> None:
        found.append(any(is_sought(piece).any() for piece in np.nditer(values, flags, buffersize=2**16)))

    # Absent chunks are reported by the passes that read them again.
    logged(data.visit, all_of(data.shape), take)
    return any(found)


def _validity(variable: Variable) -> Validity:
    """The gap markers and bounds that matter here. Dropping the rest keeps labels whole and spares a copy."""
    data, gaps, bounds = variable.data, variable.validity.gaps, variable.validity.bounds
    if isinstance(data, Held) or (len(data.shape) == 1 and data.dtype.kind != "f" and not variable.encoding):
        gaps = tuple(marker for marker in gaps if _holds(data, partial(operator.eq, marker)))
    if isinstance(data, Held) and bounds:
        low, high = bounds
        bounds = bounds if _holds(data, lambda values: (values < low) | (values > high)) else None
    return Validity(gaps, bounds)


def source_of(variable: Variable, request: Request, use: Use) -> Source:
    data, like = variable.data, use.like
    summed = None if request.sum_axis is None else variable.axis("sum_axis", request.sum_axis)
    kept = [axis for axis in range(len(data.shape)) if axis != summed]
    if not kept or (summed is not None and not data.shape[summed]):
        raise InputError(f"{use.role} has shape {data.shape}, but it must have one or two dimensions with values.")
    if len(set(variable.dims)) < len(variable.dims):
        variable = Variable(data, encoding=variable.encoding, validity=variable.validity)
    first = _sample_axis(variable, kept, request, use)
    features = [axis for axis in kept if axis != first]
    if isinstance(like, Grid) and variable.dims and {variable.dims[axis] for axis in features} == set(like.dims):
        features = [variable.dims.index(dim) for dim in like.dims]
    axes, name = [first, *features], data.name if isinstance(data, Boxed) else "a Dask array"
    if isinstance(like, Grid) and (
        variable.swapping or (variable.is_calls and summed == variable.dims.index("ploidy"))
    ):
        variable = _with_alleles_of(like, variable, _grid(variable, axes))
        data = variable.data
    validity, widens = _validity(variable), is_narrow(data.dtype)
    conversion = Conversion(
        name, variable.encoding, request.missing_values, summed, variable.is_calls, validity, widens
    )
    source: Source
    if isinstance(data, da.Array):
        checked = with_checked_stores(data, request.missing_chunks, request.missing_values)
        source = DaskSource(
            _flat_blocks(checked, axes, conversion), name, choices={"axes": axes} | conversion.origins()
        )
    elif (
        isinstance(data, Held) and not conversion and (len(axes) < 3 or data.values.transpose(axes).flags.c_contiguous)
    ):
        values = data.values.transpose(axes)
        source = MemorySource(values.reshape(len(values), math.prod(values.shape[1:])) if features else values, name)
    else:
        source = Flattened(data, axes, conversion)
    if variable.dims:
        source.samples, source.schema = _samples(variable, variable.dims[first]), _grid(variable, axes)
    elif variable.names and len(data.shape) < 3 and summed is None:
        variable.names.label(source, first == 1)
    return source


def _flat_blocks(array: da.Array, axes: list[int], conversion: Conversion) -> da.Array:
    """Each block is reshaped where it is. Blocks are joined only along the later feature axes, never the samples."""
    array = with_known_sizes(array)
    if conversion:
        summed, dtype = conversion.sum_axis, conversion.result_type(array.dtype, array.shape)
        array = array if summed is None else array.rechunk({summed: -1})
        chunks = tuple((1,) if axis == summed else each for axis, each in enumerate(array.chunks))
        meta = np.empty((0,) * array.ndim, dtype)
        array = array.map_blocks(
            _converted, array.dtype, conversion, dtype, chunks=chunks, meta=meta, name=_name("convert")
        )
        if summed is not None:
            array, axes = array.squeeze(summed), [axis - (axis > summed) for axis in axes]
    array = array.transpose(axes)
    if array.ndim < 3:
        return array
    leading = next((axis for axis in range(1, array.ndim) if max(array.chunks[axis]) > 1), array.ndim)
    array, name = array.rechunk(dict.fromkeys(range(leading + 1, array.ndim), -1)), _name("reshape")
    blocks = list(np.ndindex(array.numblocks[1:]))
    widths = tuple(math.prod(sizes[i] for sizes, i in zip(array.chunks[1:], block, strict=True)) for block in blocks)
    tasks = {
        (name, i, j): Task((name, i, j), np.reshape, TaskRef((array.name, i, *block)), (rows, widths[j]))
        for i, rows in enumerate(array.chunks[0])
        for j, block in enumerate(blocks)
    }
    graph = HighLevelGraph.from_collections(name, tasks, [array])  # type: ignore[arg-type, list-item]
    return da.Array(graph, name, (array.chunks[0], widths), meta=np.empty((0, 0), array.dtype))


def _name(prefix: str) -> str:
    return f"{prefix}-{uuid.uuid4().hex}"


def _converted(block: Any, declared: np.dtype[Any], conversion: Conversion, dtype: np.dtype[Any]) -> Any:
    check_values(np.asanyarray(block), declared, "A block of a Dask array")
    return conversion.apply(unmasked(block), dtype)
