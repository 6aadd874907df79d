"""A path or URL that is written to, with its file system."""

import os
from pathlib import Path, PurePosixPath
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from ridgedask.errors import StoreError
from ridgedask.sources.failures import redacted, retried
from ridgedask.sources.paths import Location, StorageOptions, cannot_open, is_url, local_path


class Place:
    """`name` is for messages, `url` and `options` are for zarr, and `root` is the path in `files`.

    As in fsspec, a path has forward slashes on Windows too.
    """

    files: Any
    root: str

    def __init__(self, location: Location, storage_options: StorageOptions) -> None:
        self.name = redacted(os.fspath(location))
        self.url = os.fspath(location).rstrip("/") if is_url(location) else local_path(location).as_posix()
        self.options = dict(storage_options) if storage_options and is_url(location) else None
        try:
            found = fsspec.url_to_fs(self.url, **self.options or {}) if is_url(location) else None
        except Exception as error:  # each file system has its own exceptions
            raise cannot_open(location, error) from None
        self.files, self.root = found or (LocalFileSystem(), self.url)
        self.is_local = isinstance(self.files, LocalFileSystem)

    def entries(self, folder: str = "") -> list[str]:
        """The names in a folder now. fsspec's isdir would take a refusal for an absence, and answer from its cache."""
        self.files.invalidate_cache()
        try:
            found = retried(lambda: self.files.ls(f"{self.root}/{folder}" if folder else self.root, detail=False))
        except FileNotFoundError:
            return []
        return [entry.rstrip("/").rpartition("/")[2] for entry in found]

    def move(self, source: str, target: str) -> None:
        """The target appears, or is replaced, in one step. The source may stay."""
        if self.is_local:
            os.makedirs(os.path.dirname(target), exist_ok=True)
            os.replace(source, target)
        else:
            self.files.cp_file(source, target)

    def holds(self, other: "Place") -> bool:
        """Whether the other is this place, or lies inside it."""
        if not (self.is_local and other.is_local):
            return self.files.protocol == other.files.protocol and PurePosixPath(other.root).is_relative_to(self.root)
        mine, theirs = (Path(os.path.realpath(each.root)) for each in (self, other))
        # A file has other names too, where a disk ignores case or is mounted twice.
        present = filter(os.path.exists, (theirs, *theirs.parents))
        return theirs.is_relative_to(mine) or (os.path.exists(mine) and any(map(mine.samefile, present)))

    def check_writable(self) -> None:
        """Refuse a place that cannot be written, as far as that can be told without writing."""
        if self.is_local:
            path = Path(self.root)
            nearest = next(each for each in (path, *path.parents) if each.exists() and (each != path or each.is_dir()))
            if not nearest.is_dir() or not os.access(nearest, os.W_OK):
                raise StoreError(f"Cannot write {self.name}: {nearest} is not a folder that you may write to.")
        elif "http" in self.files.protocol:
            raise StoreError(f"Cannot write {self.name}: HTTP is for reading only. Use a path or an object store.")
