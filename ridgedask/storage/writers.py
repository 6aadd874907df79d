"""Runs of rows as a .npy, CSV, TSV or Parquet file, or as a zarr array."""

import csv
import math
import re
import struct
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import IO, Any

import numpy as np
import zarr

from ridgedask.model import Array
from ridgedask.planning.layout import between, inside, regular_edges, shifted
from ridgedask.storage.records import CHUNK_BYTES, array_options

Blocks = Iterable[tuple[slice, Array]]
MARK = {"ridgedask": {"kind": "predictions"}}
# A .npy header has no room for a mark, but its keys may come in any order, and NumPy begins with another.
NPY_MARK = b"{'shape'"
CSV_CELLS, ROW_GROUP_CELLS = 2**14, 2**19
# A cell of text takes the memory of about this many numbers.
TEXT_CELLS = 16
# A spreadsheet runs a cell that starts like this, unless it is a plain number.
_FORMULA = re.compile(r"(?![-+]?(\d+(\.\d+)?|\.\d+)([eE][-+]?\d+)?\Z)(\s*[-=+@]|[\t\r])")


class Cursor:
    """Gives the rows of consecutive blocks in runs of other lengths."""

    def __init__(self, blocks: Iterable[Array]) -> None:
        self._blocks, self._rest = iter(blocks), np.empty(0)

    def take(self, count: int) -> Array:
        parts = []
        while count:
            if not len(self._rest):
                # The last block is let go before the next is made.
                self._rest = np.empty(0)
                self._rest = next(self._blocks)
            parts.append(self._rest[:count].copy())
            count, self._rest = count - len(parts[-1]), self._rest[count:]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def finish(self) -> None:
        """Lets the maker of the blocks run to its end, where it may still raise."""
        unread = len(self._rest) + sum(map(len, self._blocks))
        assert not unread


@dataclass(frozen=True)
class Output:
    """`blocks` are runs of rows, in order, and `headings` name their columns in a table.

    `labels` are columns of text, as consecutive blocks, that come first in a table. A .npy file of a `marked` output
    can be told from any other, and holds the transpose.
    """

    blocks: Blocks
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    headings: list[str]
    labels: dict[str, Iterable[Array]] = field(default_factory=dict)
    marked: bool = False

    @property
    def all_headings(self) -> list[str]:
        return [*self.labels, *self.headings]

    def runs(self, cells: int) -> Iterator[tuple[list[list[str | None]], Array]]:
        """The labels and the values of each run of up to about this many cells."""
        width, labels = math.prod(self.shape[1:]), [Cursor(each) for each in self.labels.values()]
        for _, block in self.blocks:
            for rows in between(regular_edges(len(block), cells // (width + TEXT_CELLS * len(labels)))):
                matrix = np.asarray(block[rows], self.dtype).reshape(-1, width)
                yield [each.take(len(matrix)).tolist() for each in labels], matrix
        for each in labels:
            each.finish()


def write_npy(file: IO[bytes], output: Output) -> None:
    descr = np.lib.format.dtype_to_descr(output.dtype)
    if output.marked:
        text = repr({"shape": output.shape[::-1], "fortran_order": len(output.shape) > 1, "descr": descr})
        # With the ten bytes before it and its line break, the header fills 128.
        file.write(np.lib.format.magic(1, 0) + struct.pack("<H", 118) + f"{text:117}\n".encode())
    else:
        np.lib.format.write_array_header_1_0(file, {"descr": descr, "fortran_order": False, "shape": output.shape})
    for _, block in output.blocks:
        file.write(np.ascontiguousarray(block, output.dtype).reshape(-1).view(np.uint8).data)


def inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def write_delimited(delimiter: str, ending: str, file: IO[bytes], output: Output) -> None:
    def write(rows: Iterable[Iterable[Any]]) -> None:
        lines: list[str] = []
        # The writer keeps its own ending, since some versions quote only the line breaks that are part of that.
        csv.writer(SimpleNamespace(write=lines.append), delimiter=delimiter).writerows(rows)
        file.write("".join(line[:-2] + ending for line in lines).encode())

    write([map(inert, output.all_headings)])
    for labels, matrix in output.runs(CSV_CELLS):
        rows = matrix.tolist() if matrix.dtype.kind in "biuf" else [map(inert, row) for row in matrix.tolist()]
        # A sign alone is an allele or a strand, and no formula.
        texts = [[each if each in ("-", "+") else inert(each) for each in column] for column in labels]
        write(([*own, *row] for *own, row in zip(*texts, rows, strict=True)) if labels else rows)


def write_parquet(file: IO[bytes], output: Output) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    types = [pa.string()] * len(output.labels) + [pa.from_numpy_dtype(output.dtype)] * math.prod(output.shape[1:])
    schema = pa.schema(zip(output.all_headings, types, strict=True), {"ridgedask": "predictions"})
    with pq.ParquetWriter(file, schema, use_dictionary=output.dtype.kind != "f", write_page_checksum=True) as writer:
        for labels, matrix in output.runs(ROW_GROUP_CELLS):
            writer.write_table(pa.table([*labels, *np.ascontiguousarray(matrix.T)], schema=schema))


def chunked(shape: tuple[int, ...], itemsize: int) -> dict[str, Any]:
    """Writing a chunk takes a few copies of it, which no plan counts, so only a large output has large chunks."""
    chunk_bytes = min(max(math.prod(shape) * itemsize // 4096, CHUNK_BYTES // 32), CHUNK_BYTES)
    return array_options(shape, np.uint8, chunk_bytes // max(itemsize, 1))


def write_zarr(store: Any, output: Output, storage_options: dict[str, Any] | None) -> None:
    with warnings.catch_warnings():
        # zarr warns that its fixed-width text types have no specification yet.
        warnings.simplefilter("ignore", zarr.errors.UnstableSpecificationWarning)
        options: dict[str, Any] = chunked(output.shape, output.dtype.itemsize) | {"dtype": output.dtype}
        array = zarr.create_array(store, attributes=dict(MARK), storage_options=storage_options, **options)
    first, edges = 0, regular_edges(output.shape[0], array.chunks[0])
    for _, block in output.blocks:
        # A chunk at a time, since zarr would encode many at once.
        for rows in between(inside(edges, slice(first, first + len(block)))):
            array[rows] = block[shifted(rows, -first)]
        first += len(block)
