"""Digests of options, of sources, and of all that a pass is given. They are part of the stored format.

Our own code counts by its `checkpoint_key`, with the arguments and fields that are not left as their defaults. So it
may move, be renamed or reordered, or gain an optional argument.
"""

import hashlib
import inspect
import logging
import math
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
from functools import partial
from typing import Any

import numpy as np

from ridgedask.graphs.runner import Runner
from ridgedask.keys import KEYS, Key
from ridgedask.linalg.blas import spans
from ridgedask.model import Array
from ridgedask.planning.layout import ROWS, Layout
from ridgedask.sources.base import Source, spans_holding
from ridgedask.sources.labels.schema import Schema

PIECE_VALUES = 2**16
# The stored names of arguments that choose a product. They change no result beyond rounding, so no key has them.
ONLY_FOR_SPEED = ("in_float32", "product")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
SAMPLE_VALUES = 2**18
# Part of the stored format, since values in memory are digested in pieces of this size.
HELD_PIECE_VALUES = 2**18
# The first and the stop row, and the same of the columns.
Window = list[int]


def _array_bytes(array: Array) -> Iterator[Any]:
    is_numeric = array.dtype.kind in "biuf"
    yield f"{array.shape}{array.dtype.name if is_numeric else array.dtype.kind}".encode()
    if not array.size:
        return
    # A broadcast array may be far too long to visit.
    array = np.atleast_1d(array[(..., *(slice(None if stride else 1) for stride in array.strides))])
    yield f"{array.shape}".encode()
    for span in spans(len(array), PIECE_VALUES // math.prod(array.shape[1:]) + 1):
        piece = array[span]
        yield (
            np.ascontiguousarray(piece, piece.dtype.newbyteorder("<")).data
            if is_numeric
            else repr(piece.tolist()).encode()
        )


def _is_ours(code: Any) -> bool:
    return (getattr(code, "__module__", None) or "").startswith("ridgedask.")


def key_of(code: Any) -> Key:
    """Code that declares none, such as a user's splitter, counts by its bare name."""
    return KEYS.get(code) or Key(str(code.__name__).lstrip("_"), {})


def _arguments(call: partial[Any]) -> dict[str, Any]:
    """The arguments of a call by their stored names, less those that are left as their defaults."""
    signature = inspect.signature(call.func)
    given = signature.bind_partial(*call.args, **call.keywords).arguments
    chosen = {name: each for name, each in given.items() if each is not signature.parameters[name].default}
    stored = key_of(getattr(call.func, "__func__", call.func)).stored(chosen)
    return {name: each for name, each in stored.items() if name not in ONLY_FOR_SPEED}


def _attributes(value: Any) -> dict[str, Any]:
    """What one of our records has cached does not count, nor does a field that is left as its default."""
    if not (_is_ours(type(value)) and is_dataclass(value)):
        return dict(vars(value))
    return {each.name: held for each in fields(value) if (held := getattr(value, each.name)) is not each.default}


def _code_members(value: Any) -> Any:
    """A user's callable counts by its code."""
    if isinstance(value, partial):
        return [value.func, _arguments(value)] if _is_ours(value.func) else [value.func, value.args, value.keywords]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if inspect.iscode(value):
        return [value.co_code, value.co_consts, value.co_names]
    cells = [each.cell_contents for each in value.__closure__ or ()]
    if _is_ours(value):
        return [key_of(value).name, cells]
    return [value.__code__, value.__defaults__, value.__kwdefaults__, cells]


def _members(value: Any) -> Any:
    """What a value is made of."""
    if isinstance(value, Source):
        return [value.shape, value.dtype, value.origins()]
    if isinstance(value, Layout | Schema | logging.Logger):
        return []
    if isinstance(value, np.dtype):
        return [value.name]
    if isinstance(value, type):
        return [key_of(value).name]
    if isinstance(value, partial) or inspect.ismethod(value) or inspect.isfunction(value) or inspect.iscode(value):
        return _code_members(value)
    if inspect.ismodule(value):
        return [value.__name__]
    if isinstance(value, np.random.RandomState):
        return [value.get_state(legacy=False)]
    if isinstance(value, np.random.Generator):
        return [value.bit_generator.state]
    if isinstance(value, dict):
        return sorted(value.items(), key=lambda item: digest_of(item[0]))
    if isinstance(value, set | frozenset):
        return sorted(map(digest_of, value))
    if isinstance(value, list | tuple):
        return value
    return [type(value), key_of(type(value)).stored(_attributes(value))] if hasattr(value, "__dict__") else None


def _text(value: Any) -> str:
    if isinstance(value, Iterator):
        return type(value).__name__
    # The memory address in a repr differs from process to process.
    return repr(value) if isinstance(value, str | bytes) else _ADDRESS.sub("", repr(value))


def _leaves(value: Any, stand_in: Callable[[Any], Any], within: tuple[int, ...] = ()) -> Iterator[Any]:
    """`within` are the ids of the values that hold this one, which may refer back to them."""
    value = stand_in(value)
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    value = value.item() if isinstance(value, np.generic) else value
    if id(value) in within:
        yield b"^"
    elif hasattr(value, "__array__") and not isinstance(value, type | np.generic):
        yield from _array_bytes(np.asarray(value))
    elif isinstance(value, slice):
        yield f"{value.start}:{value.stop};".encode()
    elif isinstance(value, int | float | np.number):
        yield f"{float(value)!r};".encode()
    elif (members := _members(value)) is None:
        yield f"{_text(value)};".encode()
    else:
        yield b"("
        for each in members:
            yield from _leaves(each, stand_in, (*within, id(value)))
        yield b")"


def digest_of(value: Any, stand_in: Callable[[Any], Any] = lambda each: each) -> str:
    """Of the numbers and text inside `value`, after `stand_in` has replaced any part of it."""
    digest = hashlib.sha256()
    for each in _leaves(value, stand_in):
        digest.update(each)
    return digest.hexdigest()[:32]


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
        yield from (reader.read(span, columns) for span in spans(rows.stop, HELD_PIECE_VALUES // columns.stop + 1))
        return
    axis = nonzeros.grain or ROWS
    for span in spans_holding(reader.counts(axis, rows, columns), HELD_PIECE_VALUES, HELD_PIECE_VALUES):
        tile = reader.read_sparse(*((span, columns) if axis == ROWS else (rows, span)))
        yield tile.format, tile.shape, tile.data, tile.indices.astype(np.int64), tile.indptr.astype(np.int64)


def _values_if_held(value: Any) -> Any:
    """Data in memory counts by its values alone, whatever its container and whatever rows it was chosen from."""
    is_held = isinstance(value, Source) and value.layout.access == "memory"
    return {"values": [*map(digest_of, _in_pieces(value))]} if is_held else value


def digest_of_data(source: Source, windows: list[Window], runner: Runner, read_as: str | None = None) -> str:
    """The digest of a source's origins, its columns' meaning, and its values in the windows that lie within it."""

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
