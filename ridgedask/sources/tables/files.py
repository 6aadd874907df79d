"""From a path, a URL, a folder or a pattern to the files of a table."""

import glob
import os
import re
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import fsspec
from fsspec.implementations.local import LocalFileSystem

from ridgedask.errors import InputError, PathNotFoundError
from ridgedask.sources.locations import Location, StorageOptions, cannot_open, is_url, local_path
from ridgedask.sources.paths import natural_order
from ridgedask.sources.redaction import explained, redacted

_PARQUET = re.compile(r"\.(parquet|parq|pq)(\.(gz|gzip|snappy|zstd))?$", re.IGNORECASE)
_CSV = re.compile(r"\.(csv|tsv|txt)(\.(gz|bz2|xz|zip))?$", re.IGNORECASE)
# Geneticists' tables. A folder of these is not one table, and .dat says too little.
_OTHER_TEXT = re.compile(r"\.(pheno?|cov|covar|tab)(\.(gz|bz2|xz|zip))?$", re.IGNORECASE)
ZARR_FILES = ("zarr.json", ".zarray", ".zgroup")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class File:
    """`name` is for messages, and `partition` holds the columns that folders such as year=2020 give."""

    system: Any
    path: str
    name: str
    partition: dict[str, str | None]

    @property
    def is_parquet(self) -> bool:
        if _PARQUET.search(self.name) or _CSV.search(self.name):
            return bool(_PARQUET.search(self.name))
        with self.system.open(self.path) as stream:
            return bool(stream.read(4) == b"PAR1")


def reading(name: str, remedy: str = "") -> AbstractContextManager[None]:
    return explained("read", name, remedy)


def names_a_table(location: Location) -> bool:
    """By its suffix, or for a local folder by the files in it."""
    name = redacted(os.fspath(location)).rstrip("/")
    has_suffix = any(suffix.search(name) for suffix in (_PARQUET, _CSV, _OTHER_TEXT))
    if is_url(location):
        return has_suffix
    path = local_path(location)
    if any(os.path.exists(path / each) for each in ZARR_FILES):
        return False
    return has_suffix or (os.path.isdir(path) and _holds_parts(path))


def is_plain_folder(location: Location, storage_options: StorageOptions, or_file: bool) -> bool:
    """Whether a location that should hold a table, though its name does not say so, might. A zarr store cannot."""
    with reading(redacted(os.fspath(location))):
        system, root = _system(location, storage_options)
        if "http" in system.protocol:
            return or_file
        is_store = any(system.exists(f"{root}/{each}") for each in ZARR_FILES)
        return bool(not is_store and (or_file or system.isdir(root)))


def _system(location: Location, storage_options: StorageOptions) -> tuple[Any, str]:
    if not is_url(location):
        return LocalFileSystem(), local_path(location).as_posix()
    try:
        system, root = fsspec.url_to_fs(os.fspath(location), **storage_options or {})
    except (ImportError, ValueError, TypeError) as error:
        raise cannot_open(location, error) from None
    # An earlier listing may be out of date.
    system.invalidate_cache()
    return system, root.rstrip("/")


def _holds_parts(folder: Path) -> bool:
    with reading(str(folder)):
        return any(
            _PARQUET.search(each.name) or ("=" in each.name and each.is_dir() and _holds_parts(each))
            for each in folder.iterdir()
        )


def _partition(relative: str) -> dict[str, str | None]:
    pairs = (folder.partition("=") for folder in relative.split("/")[:-1] if "=" in folder)
    return {unquote(key): None if value == _NO_VALUE else unquote(value) for key, _, value in pairs}


def _in_folder(system: Any, root: str, name: str) -> list[str]:
    # By default, a folder that cannot be listed is passed over in silence.
    options = {"on_error": "raise"} if isinstance(system, LocalFileSystem) else {}
    paths = [path.removeprefix(root).lstrip("/") for path in system.find(root, **options)]
    if any(path.startswith(("_delta_log/", ".hoodie/")) or path.endswith(".metadata.json") for path in paths):
        raise InputError(
            f"{name} is a versioned table (Delta, Hudi or Iceberg), whose folder also holds deleted rows. "
            "Pass the list of its current files."
        )
    # Writers keep their own records under such names, but a partition's column may start with one too.
    paths = [path for path in paths if not re.search(r"(^|/)(\.|_[^=/]*(/|$))", path)]
    for wanted in (_PARQUET, re.compile(r"(^|/)[^./]+$"), _CSV):
        if found := [path for path in paths if wanted.search(path)]:
            return found
    raise PathNotFoundError(f"{name} holds no Parquet or CSV files.")


def _matching(system: Any, root: str, pattern: str) -> list[str]:
    """As in a shell, wildcards pass over hidden names. Editors keep copies there, whose rows would count twice."""
    paths = [path.removeprefix(root).lstrip("/") for path in system.glob(f"{root}/{pattern}") if system.isfile(path)]
    return [path for path in paths if "/." in f"/{pattern}" or "/." not in f"/{path}"]


def find_files(location: Location, storage_options: StorageOptions) -> list[File]:
    name = redacted(os.fspath(location)).rstrip("/")
    with reading(name):
        system, root = _system(location, storage_options)
        # A web server lists no folders, and a ? in its URL is no pattern.
        if "http" in system.protocol or system.isfile(root):
            return [File(system, root, name, {})]
        if system.isdir(root):
            paths = _in_folder(system, root, name)
        elif magic := re.search(r"[^/]*[*?[]", root):
            root, pattern = root[: magic.start()].rstrip("/"), root[magic.start() :]
            paths, name = _matching(system, root, pattern), name.removesuffix(pattern).rstrip("/") or "."
        else:
            paths = []
            if is_url(location):
                _raise_if_refused(system, root)
    if not paths:
        problem = "matches no file" if glob.has_magic(os.fspath(location)) else "does not exist"
        raise PathNotFoundError(f"{redacted(os.fspath(location))} {problem}.")
    return [
        File(system, f"{root}/{path}", f"{name}/{path}", _partition(path)) for path in sorted(paths, key=natural_order)
    ]


def _raise_if_refused(system: Any, path: str) -> None:
    """isfile and isdir answer no when they are denied, too."""
    with suppress(FileNotFoundError):
        system.info(path)
