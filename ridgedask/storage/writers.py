"""Runs of rows as a .npy, CSV or Parquet file, or as a zarr array."""

import csv
import io
import math
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import zarr

from ridgedask.model import Array
from ridgedask.planning.layout import between, inside, regular_edges, shifted
from ridgedask.storage.records import CHUNK_BYTES, array_options

Blocks = Iterable[tuple[slice, Array]]
MARK = {"ridgedask": {"kind": "predictions"}}
CSV_CELLS, ROW_GROUP_CELLS = 2**14, 2**19
# A spreadsheet runs a cell that starts like this, unless it is a plain number.
_FORMULA = re.compile(r"(?![-+]?\d+(\.\d+)?\Z)(\s*[-=+@]|[\t\r])")


@dataclass(frozen=True)
class Output:
    """`blocks` are runs of rows, in order. A table has the column `headings`, and with `index`, a first one that
    names each row.
    """

    blocks: Blocks
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    headings: list[str]
    index: list[str] | None = None

    def matrices(self, cells: int) -> Iterator[tuple[slice, Array]]:
        """The rows again, in runs of up to about this many values."""
        first, width = 0, math.prod(self.shape[1:])
        for _, block in self.blocks:
            for rows in between(regular_edges(len(block), cells // width)):
                yield shifted(rows, first), np.asarray(block[rows], self.dtype).reshape(-1, width)
            first += len(block)


def write_npy(file: IO[bytes], output: Output) -> None:
    header = {"descr": np.lib.format.dtype_to_descr(output.dtype), "fortran_order": False, "shape": output.shape}
    np.lib.format.write_array_header_1_0(file, header)
    for _, block in output.blocks:
        file.write(np.ascontiguousarray(block, output.dtype).reshape(-1).view(np.uint8).data)


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def write_csv(file: IO[bytes], output: Output) -> None:
    def write(rows: Iterable[Iterable[Any]]) -> None:
        text = io.StringIO()
        csv.writer(text).writerows(rows)
        file.write(text.getvalue().encode())

    write([map(_inert, output.headings)])
    for rows, matrix in output.matrices(CSV_CELLS):
        cells = matrix.tolist()
        if output.index:
            cells = [[name, *row] for name, row in zip(output.index[rows], cells, strict=True)]
        write(cells if matrix.dtype.kind in "biuf" and not output.index else (map(_inert, row) for row in cells))


def write_parquet(file: IO[bytes], output: Output) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    types = [pa.string()] * bool(output.index) + [pa.from_numpy_dtype(output.dtype)] * math.prod(output.shape[1:])
    schema = pa.schema(zip(output.headings, types, strict=True), {"ridgedask": "predictions"})
    with pq.ParquetWriter(file, schema, use_dictionary=output.dtype.kind != "f", write_page_checksum=True) as writer:
        for rows, matrix in output.matrices(ROW_GROUP_CELLS):
            index = [output.index[rows]] if output.index else []
            writer.write_table(pa.table([*index, *np.ascontiguousarray(matrix.T)], schema=schema))


def write_zarr(store: Any, output: Output, storage_options: dict[str, Any] | None) -> None:
    shape, dtype = output.shape, output.dtype
    # Writing a chunk takes a few copies of it, which no plan counts, so only a large output has large chunks.
    chunk_bytes = min(max(math.prod(shape) * dtype.itemsize // 4096, CHUNK_BYTES // 32), CHUNK_BYTES)
    with warnings.catch_warnings():
        # zarr warns that its fixed-width text types have no specification yet.
        warnings.simplefilter("ignore", zarr.errors.UnstableSpecificationWarning)
        options = array_options(shape, dtype, chunk_bytes)
        array = zarr.create_array(store, attributes=dict(MARK), storage_options=storage_options, **options)
    first, edges = 0, regular_edges(shape[0], array.chunks[0])
    for _, block in output.blocks:
        # A chunk at a time, since zarr would encode many at once.
        for rows in between(inside(edges, slice(first, first + len(block)))):
            array[rows] = block[shifted(rows, -first)]
        first += len(block)
