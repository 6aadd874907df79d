"""What tells one input from another, without reading much of it."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ridgedask.checkpoint.digests import digest_of
from ridgedask.graphs.runner import Runner
from ridgedask.linalg.blas import spans
from ridgedask.model import Array
from ridgedask.planning.layout import ROWS
from ridgedask.sources.base import Source, spans_holding

SAMPLE_VALUES = 2**18
# Part of the stored format, since values in memory are digested in pieces of this size.
PIECE_VALUES = 2**18

# The first and the stop row, and the same of the columns.
Window = list[int]


def _digest_block(dtype: Any, block: Array, row: int) -> str:
    with np.errstate(invalid="ignore"):
        return digest_of(np.ascontiguousarray(block, dtype))  # A broadcast block has another digest than its copy.


def windows_to_sample(source: Source) -> list[Window]:
    """The start of the first, the middle and the last chunk, unless all the values are in memory."""
    windows: list[Window] = []
    for share in (0.0, 0.5, 1.0) if source.layout.access != "memory" else ():
        chunk = (edges[int(share * (len(edges) - 2)) :][:2].tolist() for edges in source.layout.edges)
        (top, bottom), (left, right) = chunk
        right = min(right, left + SAMPLE_VALUES)
        window = [top, min(bottom, top + SAMPLE_VALUES // (right - left)), left, right]
        windows += [window] * (window not in windows)
    return windows


def _in_pieces(source: Source) -> Iterator[Any]:
    """All the values of a source in memory. A sparse one gives only those that it stores."""
    reader: Any = source.standalone_reader(*source.whole)
    (rows, columns), nonzeros = source.whole, source.layout.nonzeros
    if nonzeros is None:
        yield from (reader.read(span, columns) for span in spans(rows.stop, PIECE_VALUES // columns.stop + 1))
        return
    axis = nonzeros.grain or ROWS
    for span in spans_holding(reader.counts(axis, rows, columns), PIECE_VALUES, PIECE_VALUES):
        tile = reader.read_sparse(*((span, columns) if axis == ROWS else (rows, span)))
        yield tile.format, tile.shape, tile.data, tile.indices.astype(np.int64), tile.indptr.astype(np.int64)


def _values_if_held(value: Any) -> Any:
    """So that data in memory is the same data in any container, and whatever rows it was chosen from."""
    is_held = isinstance(value, Source) and value.layout.access == "memory"
    return {"values": [*map(digest_of, _in_pieces(value))]} if is_held else value


def digest_of_data(source: Source, windows: list[Window], runner: Runner, read_as: str | None = None) -> str:
    """Of its origins, its columns' meaning, and its values in those of the windows that lie within it."""

    def stand_in(value: Any) -> Any:
        is_retyped = read_as and isinstance(value, np.dtype) and value == source.dtype
        return np.dtype(read_as) if is_retyped else _values_if_held(value)

    boxes = [(slice(*each[:2]), slice(*each[2:])) for each in windows]
    boxes = [box for box in boxes if all(span.stop <= size for span, size in zip(box, source.shape, strict=True))]
    samples = runner.sample(source, boxes, partial(_digest_block, read_as)) if boxes else []
    schema = source.schema and source.schema.as_released()
    return digest_of({"source": source, "schema": schema and schema.fields(), "samples": samples}, stand_in)


def was_read_as_integers(digest: str | None, source: Source, windows: list[Window], runner: Runner) -> bool:
    """Whether `digest` is this source's from the first release, which read a masked integer as a number."""
    types = [f"{kind}{size}" for size in (1, 2, 4, 8) for kind in "iu" if source.dtype.kind == "f"]
    return any(digest_of_data(source, windows, runner, each) == digest for each in types)
