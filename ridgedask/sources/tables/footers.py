"""Cut a Parquet footer into sections of a few row groups, each of which Arrow can parse alone.

Arrow parses only whole footers, and keeps about a kilobyte for each column of each row group. A footer is a struct in
Thrift's compact encoding, and to cut it takes no more than to step over its values.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

SECTION_BYTES = 2**18
# Most footers lie within this much of a file's end, which saves a request.
END_BYTES = 2**16
_MAGIC = b"PAR1"
# Thrift's codes for types, and the sizes of those that have one in a list. In a struct, a boolean is in the header.
_BINARY, _LIST, _STRUCT = 8, 9, 12
_INTEGERS, _SIZES = (4, 5, 6), {1: 1, 2: 1, 3: 1, 7: 8}
# The field of a footer that lists the row groups.
_ROW_GROUPS = 4


@dataclass(frozen=True)
class Section:
    """A footer made of these parts: spans of the file, and bytes of its own."""

    parts: tuple[range | bytes, ...]

    @property
    def size(self) -> int:
        return sum(map(len, self.parts))

    def metadata(self, stream: Any, end: bytes = b"") -> pq.FileMetaData:
        """`end` is what has been read already of the file's end."""
        first = stream.size() - len(end)

        def read(span: range) -> bytes:
            is_held = span.start >= first
            return end[span.start - first : span.stop - first] if is_held else stream.read_at(len(span), span.start)

        parts = [part if isinstance(part, bytes) else read(part) for part in self.parts]
        return pq.read_metadata(pa.BufferReader(b"".join([_MAGIC, *parts, self.size.to_bytes(4, "little"), _MAGIC])))


def sections(stream: Any) -> Iterator[tuple[Section, pq.FileMetaData]]:
    """The sections of a file's footer, at least one. All its bytes are held, but only one section is parsed."""
    size = stream.size()
    end = stream.read_at(min(size, END_BYTES), max(size - END_BYTES, 0))
    length = int.from_bytes(end[-8:-4], "little")
    if not end.endswith(_MAGIC) or length + 12 > size:
        raise ValueError("It does not end as a Parquet file does. It may be cut short, encrypted or of another format.")
    if len(end) < length + 8:
        end = stream.read_at(length + 8, size - length - 8)
    whole = range(size - length - 8, size - 8)
    try:
        found = list(_cut(end[-length - 8 :], whole)) if length > 2 * SECTION_BYTES else []
    except (LookupError, RecursionError):
        raise ValueError("Its footer is damaged.") from None
    for section in found or [Section((whole,))]:
        yield section, section.metadata(stream, end)


def _cut(footer: bytes, whole: range) -> Iterator[Section]:
    """`whole` is where the footer lies in its file."""
    at = field = 0
    # A field's header has the step from the last field's number, and its type. Writers go in order.
    while (field := field + (footer[at] >> 4)) < _ROW_GROUPS and footer[at] >> 4:
        at = _after(footer, at + 1, footer[at] & 15)
    if field != _ROW_GROUPS:
        return
    count, _, start = _list_header(footer, at + 1)
    head, cuts, stop = whole[: at + 1], [(0, start)], start
    for group in range(1, count + 1):
        stop = _after(footer, stop, _STRUCT)
        if stop - cuts[-1][1] >= SECTION_BYTES or group == count:
            cuts.append((group, stop))
    for (first, begin), (last, finish) in pairwise(cuts):
        yield Section((head, bytes([0xF0 | _STRUCT]) + _as_varint(last - first), whole[begin:finish], whole[stop:]))


def _as_varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _as_varint(value >> 7)


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """The variable-length integer that starts at `at`, and where it ends."""
    if data[at] < 128:
        return data[at], at + 1
    higher, stop = _varint(data, at + 1)
    return higher << 7 | data[at] & 127, stop


def _list_header(data: bytes, at: int) -> tuple[int, int, int]:
    """The number of entries, their type, and where they start."""
    count, start = _varint(data, at + 1) if data[at] >> 4 == 15 else (data[at] >> 4, at + 1)
    return count, data[at] & 15, start


def _after(data: bytes, at: int, kind: int) -> int:
    """Where the value that starts here ends."""
    if kind == _STRUCT:
        while header := data[at]:
            at, kind = at + 1 if header > 15 else _varint(data, at + 1)[1], header & 15
            if kind in _INTEGERS:  # Most values are, and a call for each would double the time.
                while data[at] > 127:
                    at += 1
                at += 1
            elif kind > 2:
                at = _after(data, at, kind)
        return at + 1
    if kind == _LIST:
        count, kind, at = _list_header(data, at)
        if kind in _SIZES:
            return at + count * _SIZES[kind]
        for _ in range(count):
            at = _after(data, at, kind)
        return at
    if kind == _BINARY:
        return sum(_varint(data, at))
    return _varint(data, at)[1] if kind in _INTEGERS else at + _SIZES[kind]
