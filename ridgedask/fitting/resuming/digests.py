"""Digests of options, of data, and of all that a pass is given."""

import hashlib
import inspect
import math
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ridgedask.graphs.runner import Runner
from ridgedask.linalg.blas import spans
from ridgedask.model import Array
from ridgedask.planning.layout import COLUMNS, ROWS, Layout
from ridgedask.sources.base import Source, spans_holding
from ridgedask.sources.schema import Schema

PIECE_VALUES, SAMPLE_VALUES = 2**16, 2**18


def _array_bytes(array: Array) -> Iterator[Any]:
    yield f"{array.shape}{array.dtype.kind}".encode()
    # A broadcast array may be far too long to visit.
    array = np.atleast_1d(array[tuple(slice(None if stride else 1) for stride in array.strides)])
    for span in spans(len(array), PIECE_VALUES // max(math.prod(array.shape[1:]), 1) + 1):
        piece = array[span]
        yield np.ascontiguousarray(piece).data if piece.dtype.kind in "biuf" else repr(piece.tolist()).encode()


def _members(value: Any) -> Any:
    """What a value is made of. Our own names do not count, so that a checkpoint outlasts a change of them."""
    if isinstance(value, Layout | Schema | np.dtype | type):
        return []
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if inspect.ismethod(value):
        return [value.__self__]
    if inspect.isfunction(value):
        is_ours = (value.__module__ or "").startswith("ridgedask.")
        cells = [each.cell_contents for each in value.__closure__ or ()]
        return cells if is_ours else [value.__qualname__, value.__code__.co_code, cells]
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, list | tuple):
        return value
    if hasattr(value, "__dict__"):
        own = type(value).__module__.startswith("ridgedask.")
        return [
            each
            for name, each in vars(value).items()
            if name not in ("name", "held_bytes") or not isinstance(value, Source)
        ] + [type(value).__name__] * (not own)
    return None


def _leaves(value: Any, stand_in: Callable[[Any], Any]) -> Iterator[Any]:
    value = stand_in(value)
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if hasattr(value, "__array__") and not isinstance(value, type | np.generic):
        yield from _array_bytes(np.asarray(value))
    elif isinstance(value, slice):
        yield f"{value.start}:{value.stop};".encode()
    elif isinstance(value, int | float | np.number):
        yield f"{float(value)!r};".encode()
    elif (members := _members(value)) is None:
        yield f"{type(value).__name__ if isinstance(value, Iterator) else value!r};".encode()
    else:
        for each in members:
            yield from _leaves(each, stand_in)
        yield b")"


def digest_of(value: Any, stand_in: Callable[[Any], Any] = lambda each: each) -> str:
    """Of the numbers and text inside `value`, after `stand_in` has replaced any part of it."""
    digest = hashlib.sha256()
    for each in _leaves(value, stand_in):
        digest.update(each)
    return digest.hexdigest()[:32]


def _digest_block(block: Array, row: int) -> str:
    return digest_of(block)


def _sample_windows(layout: Layout) -> list[tuple[slice, slice]]:
    """The start of the first, the middle and the last chunk."""
    windows = []
    for share in (0.0, 0.5, 1.0):
        (top, bottom), (left, right) = (edges[int(share * (len(edges) - 2)) :][:2].tolist() for edges in layout.edges)
        right = min(right, left + SAMPLE_VALUES)
        window = slice(top, min(bottom, top + SAMPLE_VALUES // (right - left))), slice(left, right)
        windows += [window] * (window not in windows)
    return windows


def _in_pieces(source: Source) -> Iterator[Any]:
    """All the values of a source in memory. A sparse one gives only those that it stores."""
    reader: Any = source.standalone_reader(*source.whole)
    (rows, columns), nonzeros = source.whole, source.layout.nonzeros
    if nonzeros is None:
        yield from (reader.read(span, columns) for span in spans(rows.stop, SAMPLE_VALUES // columns.stop + 1))
        return
    axis = nonzeros.grain or ROWS
    for span in spans_holding(reader.counts(axis, rows, columns), SAMPLE_VALUES, SAMPLE_VALUES):
        tile = reader.read_sparse(*((span, columns) if axis == ROWS else (rows, span)))
        yield tile.data, tile.indices, tile.indptr


def digest_of_data(source: Source, runner: Runner) -> str:
    """Of all the values in memory. Of anything else: its name, shape, type and columns, and three samples."""
    schema = source.schema and source.schema.fields()
    if source.layout.access == "memory":
        return digest_of([schema, [digest_of(piece) for piece in _in_pieces(source)]])
    samples = runner.sample(source, _sample_windows(source.layout), _digest_block)
    return digest_of([source.name, source.shape[ROWS], source.shape[COLUMNS], source.dtype.name, schema, samples])
