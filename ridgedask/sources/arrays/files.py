"""A single file that holds arrays, on disk or at a URL, and the name of one inside it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import fsspec

from ridgedask.errors import PathNotFoundError, RidgeDaskError
from ridgedask.sources.locations import Location, StorageOptions, cannot_open, is_url, local_path
from ridgedask.sources.redaction import redacted
from ridgedask.sources.retries import RetriedFile, retried


@dataclass(frozen=True)
class File:
    """`address` is an absolute path or a URL."""

    address: str = field(repr=False)
    storage_options: StorageOptions = field(default=None, repr=False)

    @property
    def is_remote(self) -> bool:
        return is_url(self.address)

    @property
    def is_in_this_process(self) -> bool:
        return self.address.startswith("memory://")

    def system(self) -> tuple[Any, str]:
        """Its file system, and its path there."""
        files, path = fsspec.url_to_fs(self.address, **self.storage_options or {})
        return files, path

    def open(self) -> Any:
        if not self.is_remote:
            return open(self.address, "rb")
        files, path = self.system()
        files.invalidate_cache(path)
        # A cache would take memory that no plan counts.
        return RetriedFile(files, path, cache_type="none")

    def signature(self) -> bytes:
        def read() -> bytes:
            with self.open() as stream:
                return bytes(stream.read(8))

        return retried(read)


def file_at(location: Location, storage_options: StorageOptions, suffixes: list[str]) -> tuple[File, str] | None:
    """The file that a path runs through, and the rest of the path. None for what may be a zarr store."""
    if is_url(location):
        pattern = rf"([^?]*?\.(?:{'|'.join(suffixes)}))(?:/([^?]*))?(\?.*)?"
        found = None if "::" in os.fspath(location) else re.fullmatch(pattern, os.fspath(location), re.IGNORECASE)
        if found is None or ".zarr" in (found[2] or ""):
            return None
        return File(found[1] + (found[3] or ""), storage_options), (found[2] or "").strip("/")
    path = local_path(location)
    nearest = next((each for each in (path, *path.parents) if os.path.isfile(each)), None)
    return None if nearest is None else (File(str(nearest)), "/".join(path.relative_to(nearest).parts))


@contextmanager
def opening(name: str) -> Iterator[None]:
    """Each file system and each format has its own exceptions, and their text may hold credentials."""
    try:
        yield
    except (RidgeDaskError, MemoryError):
        raise
    except FileNotFoundError:
        raise PathNotFoundError(f"{redacted(name)} does not exist.") from None
    except Exception as error:
        raise cannot_open(name, error) from None


def listed(names: list[str], inside: str) -> str:
    some = ", ".join(names[:20]) + ", ..." * (len(names) > 20)
    return f"Name one of its arrays, as in {inside}/{names[0]}: {some}." if names else "It holds no arrays."
