"""Arrays of any rank that are read in boxes: a slice with no step along each axis."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from ridgedask.errors import StoreError
from ridgedask.model import Array
from ridgedask.planning.layout import shifted
from ridgedask.sources import buffers
from ridgedask.sources.base import Origins
from ridgedask.sources.log import ReadLog, record
from ridgedask.sources.paths import as_given

Index = tuple[int, ...]
Box = tuple[slice, ...]
Take = Callable[[Box, Array], None]
# A plan lists the boundaries of the chunks, so it could not be made for much more.
MOST_VALUES, MOST_CHUNKS = 10**15, 10**8


def extent(box: Box) -> Index:
    return tuple(span.stop - span.start for span in box)


def all_of(shape: Index) -> Box:
    return tuple(slice(0, length) for length in shape)


def relative(part: Box, box: Box) -> Box:
    return tuple(shifted(span, -outer.start) for span, outer in zip(part, box, strict=True))


def chunks_in(box: Box, chunks: Index) -> list[Index]:
    ranges = (range(span.start // size, -(-span.stop // size)) for span, size in zip(box, chunks, strict=True))
    return list(itertools.product(*ranges))


def overlap(index: Index, chunks: Index, box: Box) -> Box:
    """The part of `box` that lies in one chunk."""
    return tuple(
        slice(max(position * size, span.start), min((position + 1) * size, span.stop))
        for position, size, span in zip(index, chunks, box, strict=True)
    )


def split_box(box: Box, strides: Index, most: int) -> Iterator[Box]:
    """Cut `box` into parts whose first and last values lie at most `most` apart, in the units of `strides`."""
    lengths = extent(box)
    reach = 1 + sum((length - 1) * stride for length, stride in zip(lengths, strides, strict=True))
    if reach <= most or not math.prod(lengths):
        yield box
        return
    axis = max((axis for axis, length in enumerate(lengths) if length > 1), key=strides.__getitem__)
    step = max((most - reach) // strides[axis] + lengths[axis], 1)
    for start in range(box[axis].start, box[axis].stop, step):
        span = slice(start, min(start + step, box[axis].stop))
        yield from split_box((*box[:axis], span, *box[axis + 1 :]), strides, most)


def row_major(shape: Index, itemsize: int = 1) -> Index:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class Boxed(ABC):
    # Its path or URL as the user gave it, less any credentials.
    name: str
    shape: Index
    dtype: np.dtype[Any]
    chunks: Index
    # Whether only this process can read it.
    is_local: bool = False
    # Whether it fetches ahead of its reading, which takes up to as many bytes as the box that is read.
    is_remote: bool = False
    # What decoding a chunk takes, in chunks.
    chunk_copies: int = 2
    # Whether its values are decoded from small integers, though its dtype is wider.
    were_bytes: bool = False

    @abstractmethod
    def visit(self, box: Box, take: Take, ahead: Box | None = None) -> None:
        """Call `take(part, values)` for parts that make up `box`. `ahead` is likely to be asked for next."""

    def origins(self) -> Origins:
        """What decides the values, for a checkpoint. See `Source.origins`."""
        return {"path": as_given(self.name)}

    def for_task(self, box: Box) -> "Boxed":
        """What is sent to a task that reads within `box`."""
        return self

    def read_all(self) -> Array:
        return self.read_box(all_of(self.shape))

    def read_box(self, box: Box, ahead: Box | None = None) -> Array:
        out: Array | None = None

        def take(part: Box, values: Array) -> None:
            nonlocal out
            if part == box:
                out = values
            else:
                out = buffers.empty(extent(box), self.dtype) if out is None else out
                out[relative(part, box)] = values

        self.visit(box, take, ahead)
        return np.empty(extent(box), self.dtype) if out is None else out


def check_size(name: str, shape: Index, chunks: Index) -> None:
    """Refuse an array too large to plan for, since metadata of a few bytes can declare any shape."""
    lengths = [max(length, 1) for length in shape]
    count = math.prod(-(-length // max(size, 1)) for length, size in zip(lengths, chunks, strict=True))
    if math.prod(lengths) > MOST_VALUES or count > MOST_CHUNKS:
        raise StoreError(
            f"{name} declares the shape {shape} in chunks of {chunks}, but the limits are {MOST_VALUES:,} values and "
            f"{MOST_CHUNKS:,} chunks. If its metadata is right, write it in larger chunks, or as several stores."
        )


def note_absent(name: str, labels: Iterable[str], fill: object, missing_chunks: str) -> None:
    if missing_chunks == "raise":
        fault = f"Chunk {next(iter(labels))} of {name} is missing"
        error = StoreError(f'{fault}. Restore it, or pass missing_chunks="fill" if it held only the fill value.')
        error.fault = fault
        raise error
    if missing_chunks == "warn":
        record(ReadLog({(name, str(fill)): set(labels)}))


def out_of_reach(name: str) -> StoreError:
    return StoreError(
        f"{name} cannot be found by the process that should read it. On a cluster, every worker "
        "needs the store at the same path: use a shared file system or a URL."
    )


def changed(name: str) -> StoreError:
    return StoreError(f"{name} has changed its shape, type, packing or chunks since it was opened. Open it again.")
