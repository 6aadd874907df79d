"""Arrays with their dimensions and coordinates, as a netCDF file or a zarr group that xarray opens."""

import json
import math
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, product, repeat, zip_longest
from typing import Any

import numpy as np
import zarr

from ridgedask.errors import InputError
from ridgedask.model import Array
from ridgedask.planning.layout import between, regular_edges
from ridgedask.sources.request import needed
from ridgedask.storage.writers import TEXT_CELLS, Cursor, chunked

# Both formats take a name for a path, and zarr reserves a few.
_UNFIT = re.compile(r"[/\\\x00-\x1f]|^[.\s]|^_(?=_)|^$|(?<=^zarr)\.(?=json$)")


@dataclass(frozen=True)
class Variable:
    """The dimensions of `rows` flatten into the rows of the `blocks`, and those of `columns` into their columns.

    They are stored in that order, or if `transposed` with the columns first. Text has the dtype `object`.
    """

    rows: dict[str, int]
    columns: dict[str, int]
    dtype: np.dtype[Any]
    blocks: Iterable[Array]
    attrs: dict[str, Any] = field(default_factory=dict)
    transposed: bool = False

    @property
    def sizes(self) -> dict[str, int]:
        return self.columns | self.rows if self.transposed else self.rows | self.columns

    @property
    def chunks(self) -> dict[str, int]:
        """The last dimensions are whole before an earlier one grows, so the rows of a chunk are consecutive."""
        sizes = self.rows | self.columns
        itemsize = self.dtype.itemsize * (TEXT_CELLS if self.dtype == object else 1)
        chunks = dict(zip(sizes, chunked(tuple(sizes.values()), itemsize)["chunks"], strict=True))
        return {dim: chunks[dim] for dim in self.sizes}

    def pieces(self) -> Iterator[tuple[tuple[slice, ...], Array]]:
        """Each chunk's box and values."""
        cursor, chunks, order = Cursor(self.blocks), self.chunks, [*self.rows, *self.columns]
        spans = {dim: between(regular_edges(size, chunks[dim])) for dim, size in self.sizes.items()}
        axes = [order.index(dim) for dim in self.sizes]
        for rows in product(*(spans[dim] for dim in self.rows)):
            lengths = [each.stop - each.start for each in rows]
            values = cursor.take(math.prod(lengths)).reshape((*lengths, *self.columns.values()))
            values = _text(values) if self.dtype == object else values.astype(self.dtype, copy=False)
            for columns in product(*(spans[dim] for dim in self.columns)):
                box, within = (*rows, *columns), (*(slice(None) for _ in rows), *columns)
                yield tuple(box[axis] for axis in axes), np.asarray(values[within], self.dtype).transpose(axes)
        cursor.finish()


def _text(values: Array) -> Array:
    """Neither format has gaps among text."""
    cells = (each.decode(errors="backslashreplace") if isinstance(each, bytes) else each for each in values.flat)
    return np.array(["" if each is None else str(each) for each in cells], object).reshape(values.shape)


def variable(
    rows: dict[str, int], columns: dict[str, int], dtype: Any, blocks: Iterable[Array], attrs: dict[str, Any]
) -> Variable:
    """In a type that both formats have. Truth values are bytes, with the attribute by which xarray knows them."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return Variable(rows, columns, np.dtype("i1"), blocks, attrs | {"dtype": "bool"})
    stored = (
        np.promote_types(dtype, "f4") if dtype.kind == "f" else dtype.newbyteorder("=") if dtype.kind in "iu" else "O"
    )
    return Variable(rows, columns, np.dtype(stored), blocks, attrs)


def held(dims: tuple[str, ...], values: Array, attrs: dict[str, Any]) -> Variable:
    """A variable that is in memory, as a coordinate is. Dates and durations become numbers with CF's units."""
    if values.dtype.kind in "mM" or hasattr(next(values.flat, None), "calendar"):
        xr = needed("xarray", "xarray", "Writing dates")
        own = {key: value for key, value in attrs.items() if key not in ("units", "calendar")}
        encoded = xr.conventions.encode_cf_variable(xr.Variable(dims, values, own))
        values, attrs = encoded.values, {key: value for key, value in encoded.attrs.items() if key != "_FillValue"}
    return variable(dict(zip(dims, values.shape, strict=True)), {}, values.dtype, [values.reshape(-1)], attrs)


@dataclass(frozen=True)
class Group:
    data: dict[str, Variable]
    coords: dict[str, Variable]

    def write(self, create: Callable[[str, list[str], Variable], Any]) -> str:
        """`create` makes an empty array, given its name and dimensions. Returns the mark, which lists the arrays."""
        names = {name: _UNFIT.sub("_", name) for name in (*self.coords, *self.data)}
        if len({*names.values()}) < len(self.coords) + len(self.data):
            raise InputError(f"The names {[*names]} are too alike to be stored side by side. Write a table instead.")
        unwritten = []
        for name, each in (self.coords | self.data).items():
            # CF's list is separated by spaces. What it cannot name is opened as a variable of its own.
            beside = [
                names[own]
                for own, coordinate in self.coords.items()
                if own not in each.sizes and coordinate.sizes.keys() <= each.sizes.keys() and not re.search(r"\s", own)
            ]
            listed = {"coordinates": " ".join(beside)} if beside and name in self.data else {}
            dims = [_UNFIT.sub("_", dim) for dim in each.sizes]
            array = create(names[name], dims, replace(each, attrs=each.attrs | listed))
            unwritten.append(zip(repeat(array), each.pieces()))
        # The data's variables take turns, a chunk each, since they may be cut from the same blocks.
        coords, data = unwritten[: len(self.coords)], unwritten[len(self.coords) :]
        for array, (box, values) in filter(None, chain(*coords, chain.from_iterable(zip_longest(*data)))):
            array[box] = values
        return mark_of(names.values())


def mark_of(names: Iterable[str]) -> str:
    """The attribute that marks a group as our output: its arrays' names, as text, so that an added array shows."""
    return json.dumps(sorted(names))


def write_netcdf(path: str, group: Group) -> None:
    import h5netcdf
    import h5py

    def create(name: str, dims: list[str], each: Variable) -> Any:
        for dim, size in zip(dims, each.sizes.values(), strict=True):
            if dim not in file.dimensions:
                file.dimensions[dim] = size
        is_text = each.dtype == object
        options = {"chunks": tuple(each.chunks.values()), "fletcher32": not is_text} if dims else {}
        array = file.create_variable(name, dims, h5py.string_dtype() if is_text else each.dtype, **options)
        array.attrs.update(each.attrs)
        return array

    with h5netcdf.File(path, "w") as file:
        file.attrs["ridgedask"] = group.write(create)


def write_group(store: Any, group: Group, storage_options: dict[str, Any] | None) -> None:
    def create(name: str, dims: list[str], each: Variable) -> Any:
        options: dict[str, Any] = chunked(tuple(each.sizes.values()), 1) | {"chunks": tuple(each.chunks.values())}
        options |= {"dtype": str if each.dtype == object else each.dtype, "attributes": each.attrs}
        return zarr.create_array(root.store, name=name, dimension_names=dims, **options)

    root = zarr.create_group(store, zarr_format=3, storage_options=storage_options)
    root.attrs["ridgedask"] = group.write(create)
    # zarr warns that format 3 does not specify consolidated metadata yet, and xarray warns if there is none.
    with warnings.catch_warnings(action="ignore", category=zarr.errors.ZarrUserWarning):
        zarr.consolidate_metadata(root.store)
