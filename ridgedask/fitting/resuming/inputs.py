"""What tells one input from another, without reading much of it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ridgedask.fitting.resuming.digests import digest_of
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


def _digest_block(block: Array, row: int) -> str:
    return digest_of(np.ascontiguousarray(block))  # A broadcast block has another digest than its copy.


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


def digest_of_data(source: Source, windows: list[Window], runner: Runner) -> str:
    """Of its origins, its columns' meaning, and its values in those of the windows that lie within it."""
    boxes = [(slice(*each[:2]), slice(*each[2:])) for each in windows]
    boxes = [box for box in boxes if all(span.stop <= size for span, size in zip(box, source.shape, strict=True))]
    samples = runner.sample(source, boxes, _digest_block) if boxes else []
    schema = source.schema and source.schema.as_released()
    described = {"source": source, "schema": schema and schema.fields(), "samples": samples}
    return digest_of(described, _values_if_held)
