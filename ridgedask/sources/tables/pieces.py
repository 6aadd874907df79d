"""The bytes of one Parquet file: on a disk, at a URL or in memory."""

import hashlib
import io
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from ridgedask.sources.retries import retried
from ridgedask.sources.tables.files import File

# What is fetched at once for each column.
LOCAL_BUFFER_BYTES, REMOTE_BUFFER_BYTES = 2**18, 2**22
STAMP_BYTES = 2**15


class Remote(io.RawIOBase):
    """A file at a URL, with no cache but what is asked for. Arrow would fetch its columns one after another."""

    def __init__(self, file: File) -> None:
        self._file, self._size, self._position = file, int(retried(lambda: file.system.size(file.path))), 0
        self._fetched: dict[int, bytes] = {}

    def _fetch(self, spans: Sequence[slice]) -> list[bytes]:
        return retried(lambda: self._fetch_once(spans))

    def _fetch_once(self, spans: Sequence[slice]) -> list[bytes]:
        starts, stops = [span.start for span in spans], [span.stop for span in spans]
        found: list[bytes] = self._file.system.cat_ranges([self._file.path] * len(spans), starts, stops)
        for span, each in zip(spans, found, strict=True):
            if isinstance(each, BaseException):
                raise each
            if len(each) != span.stop - span.start:
                raise OSError("The server gave other bytes than those asked for. It must support ranges.")
        return found

    def fetch_together(self, spans: Sequence[slice]) -> None:
        if spans:
            self._fetched = dict(zip((span.start for span in spans), self._fetch(spans), strict=True))

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        stop = self._position = self._size if size < 0 else min(start + size, self._size)
        held = self._fetched.pop(start, b"")
        return held[: max(stop - start, 0)] if len(held) >= stop - start else self._fetch([slice(start, stop)])[0]


@dataclass(frozen=True)
class Piece:
    """One Parquet file, or its `content`. It holds the rows of what the user knows as `file.name` from `first` on."""

    file: File
    first: int = 0
    content: bytes | None = None
    # Anything that must live as long as the file is needed.
    keeper: Any = None
    remedy: str = ""
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def is_on_disk(self) -> bool:
        return isinstance(self.file.system, LocalFileSystem)

    @property
    def buffer_bytes(self) -> int:
        return LOCAL_BUFFER_BYTES if self.is_on_disk else REMOTE_BUFFER_BYTES

    def open(self) -> tuple[pa.NativeFile, Remote | None]:
        if self.content is not None:
            return pa.BufferReader(self.content), None
        if self.is_on_disk:
            return pa.OSFile(self.file.path), None
        remote = Remote(self.file)
        return pa.PythonFile(remote, "r"), remote

    def stamp(self, stream: Any) -> tuple[int, bytes]:
        """The size and the end of the footer. Unlike a time, these are the same in every worker's copy of a file."""
        size = stream.size()
        count = min(size, STAMP_BYTES) * self.is_on_disk
        return size, hashlib.sha256(stream.read_at(count, size - count) if count else b"").digest()
