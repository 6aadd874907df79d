"""Which of the files at some locations make up a table, and what their folders say about it."""

import mimetypes
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ridgedask.errors import InputError, PathNotFoundError, warn
from ridgedask.sources.failures import RetriedFile, explained, redacted, retried
from ridgedask.sources.labels.pairing import Header
from ridgedask.sources.paths import Found, Location, StorageOptions, expand, file_system, is_url, local_path
from ridgedask.units import quoted

_PARQUET = re.compile(r"\.(parquet|parq|pq)(\.(gz|gzip|snappy|zstd))?$", re.IGNORECASE)
_CSV = re.compile(r"\.(csv|tsv|txt)(\.(gz|bz2|xz|zip))?$", re.IGNORECASE)
# Geneticists' tables. A folder of these is not one table, and .dat says too little.
_OTHER_TEXT = re.compile(r"\.(pheno?|cov|covar|tab)(\.(gz|bz2|xz|zip))?$", re.IGNORECASE)
FAM = re.compile(r"\.fam$")
_ARROW = re.compile(r"\.(arrows?|feather|ipc)$", re.IGNORECASE)
_OTHER_COMPRESSION = re.compile(r"\.(csv|tsv)\.(zstd?|lz4|br|gzip|bgz|snappy|deflate|7z)$", re.IGNORECASE)
# Arrow's file, its stream, and the first Feather.
_ARROW_SIGNATURES = (b"ARROW1", b"\xff\xff\xff\xff", b"FEA1")
ZARR_FILES = ("zarr.json", ".zarray", ".zgroup")
_VERSIONED = "a versioned table (Delta, Hudi or Iceberg), whose folder also holds deleted rows."
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class File:
    """`name` is for messages, and `partition` holds the columns that folders such as year=2020 give."""

    system: Any
    path: str
    name: str
    partition: dict[str, str | None]
    is_parquet: bool


def reading(name: str, remedy: str = "") -> AbstractContextManager[None]:
    return explained("read", name, remedy)


def _has_table_suffix(name: str) -> bool:
    return any(suffix.search(name) for suffix in (_PARQUET, _CSV, _OTHER_TEXT, FAM, _ARROW))


def names_a_table(location: Location) -> bool:
    """Whether a location is a table, to judge by its suffix, or for a local folder by the files in it."""
    name = redacted(os.fspath(location)).rstrip("/")
    has_suffix = _has_table_suffix(name)
    if is_url(location):
        return has_suffix
    path = local_path(location)
    if any(os.path.exists(path / each) for each in ZARR_FILES):
        return False
    return has_suffix or (os.path.isdir(path) and _holds_parts(path))


def is_plain_folder(location: Location, storage_options: StorageOptions, or_file: bool) -> bool:
    """Whether a location that should hold a table, though its name does not say so, might. A zarr store cannot."""
    with reading(redacted(os.fspath(location))):
        system, root = file_system(location, storage_options)
        if "http" in system.protocol:
            return or_file
        is_store = any(system.exists(f"{root}/{each}") for each in ZARR_FILES)
        return bool(not is_store and (or_file or system.isdir(root)))


def _holds_parts(folder: Path) -> bool:
    with reading(str(folder)):
        return any(
            _PARQUET.search(each.name) or ("=" in each.name and each.is_dir() and _holds_parts(each))
            for each in folder.iterdir()
        )


def _partition(relative: str) -> dict[str, str | None]:
    pairs = (folder.partition("=") for folder in relative.split("/")[:-1] if "=" in folder)
    return {unquote(key): None if value == _NO_VALUE else unquote(value) for key, _, value in pairs}


def _format(found: Found) -> str:
    """A file's format, by its suffix or else by its first bytes."""
    if _PARQUET.search(found.name) or _CSV.search(found.name):
        return "parquet" if _PARQUET.search(found.name) else "text"
    # A table may lie among thousands of images, or beside a file that its reader may not open.
    is_bystander, start = not found.is_named and "." in posixpath.basename(found.below), b""
    if not (is_bystander and (mimetypes.guess_type(found.below)[0] or "").startswith(("image", "audio", "video"))):
        with (
            reading(found.name),
            suppress(FileNotFoundError, PermissionError) if is_bystander else nullcontext(),
            RetriedFile(found.system, found.path, cache_type="none") as stream,
        ):
            start = stream.read(8)
    return "parquet" if start.startswith(b"PAR1") else "arrow" if start.startswith(_ARROW_SIGNATURES) else "text"


def _without_matched_folders(found: list[Found], name: str) -> list[Found]:
    """A folder beside the files that a glob matches is often an archive of them, whose rows would count twice."""
    if not (files := [each for each in found if each.is_named]):
        return found
    inside = [each.below for each in found if not each.is_named and ".zarr/" not in each.below]
    # The parts of a table may have no suffix.
    if tables := [path for path in inside if _has_table_suffix(path) or "." not in posixpath.basename(path)]:
        warn(
            f"{name} matches both files and folders, so only the files are read, and not {quoted(tables, 3)}. "
            "To read the folders too, give a list, or a glob with **."
        )
    return files


def _chosen(found: list[Found], name: str) -> list[File]:
    """Of a folder's files, the Parquet ones, or else the text. Hive, Athena and Trino give neither a suffix."""
    formats, others = {each: _format(each) for each in found}, [each for each in found if not each.is_named]
    parquet = {each for each in others if formats[each] == "parquet"}
    bare = {each for each in others if "." not in posixpath.basename(each.below)}
    text = {each for each in others if _CSV.search(each.name)}
    # Another suffix, as in .parquet.bak, may mark a copy.
    parts = {each for each in parquet if each in bare or _PARQUET.search(each.name)}
    parts = parts or bare or text or {each for each in others if formats[each] == "arrow"}
    if not (chosen := [each for each in found if each.is_named or each in parts]):
        raise PathNotFoundError(f"{name} holds no Parquet or CSV files.")
    if arrow := [each.name for each in chosen if formats[each] == "arrow"]:
        raise InputError(
            f"{arrow[0]} is an Arrow (Feather) file, and tables are read from Parquet or CSV. Load it with "
            "pyarrow.feather.read_table(path), or a stream with pyarrow.ipc.open_stream(path).read_all(). Then pass "
            "that table itself, or save it with pyarrow.parquet.write_table."
        )
    tables = (parquet | {each for each in text if not (parquet and each.name.lower().endswith(".txt"))}) - parts
    tables |= {each for each in others if _ARROW.search(each.name) or _OTHER_COMPRESSION.search(each.name)}
    if left := [each.below for each in others if each in tables]:
        warn(
            f"{name} also holds tables of another format or suffix, which are not read: {quoted(left, 3)}. "
            "To say which files you mean, give a glob or a list."
        )
    return [
        File(each.system, each.path, each.name, _partition(each.below), formats[each] == "parquet") for each in chosen
    ]


def _table_folders(path: str, root: str) -> Iterator[str]:
    """Where a table that holds this file may start: up to `root`, and on through partitions and Iceberg's data/."""
    folder = path
    while (parent := posixpath.dirname(folder)) not in (folder, ""):
        folder, last = parent, posixpath.basename(parent)
        if "=" not in last or folder == root:
            yield folder
        if len(folder) <= len(root) and "=" not in last and last != "data":
            return


def _is_versioned(system: Any, folder: str) -> bool:
    # One who may read a table's files need not be allowed to look around them.
    with suppress(PermissionError, FileNotFoundError, NotADirectoryError):
        if any(retried(partial(system.exists, f"{folder}/{log}")) for log in ("_delta_log", ".hoodie")):
            return True
        names = retried(partial(system.ls, f"{folder}/metadata", detail=False))
        return any(each.endswith(".metadata.json") for each in names)
    return False


def _in_versioned_table(files: Sequence[File], root: str | None) -> bool:
    """`root` is the folder in which they were found, or None if they were listed."""
    parquet = (file for file in files if file.is_parquet and "http" not in file.system.protocol)
    folders = {
        folder: file.system
        for file in parquet
        for folder in _table_folders(file.path, file.path if root is None else root)
    }
    return any(_is_versioned(system, folder) for folder, system in folders.items())


def find_files(locations: Sequence[Location], storage_options: StorageOptions) -> list[File]:
    """A file that is given itself is read whatever its name or its folder."""
    files, listed = list[File](), list[File]()
    for location in locations:
        name, found = redacted(os.fspath(location)).rstrip("/"), expand(location, storage_options)
        files += (own := _chosen(_without_matched_folders(found, name), name))
        with reading(name):
            if not found[0].below:
                listed += own
            elif _in_versioned_table(own, found[0].root):
                raise InputError(f"The files of {name} are in {_VERSIONED} Pass the list of its current files.")
    if len(listed) > 1:
        with reading(listed[0].name):
            if _in_versioned_table(listed, None):
                warn(f"The listed files are in {_VERSIONED} They are read as listed, so list only its current files.")
    return files


def warn_of_lost_partitions(files: Sequence[File], columns: Header) -> None:
    """Warn if folders such as year=2020 give no column, as when a shell has turned a glob into a list."""
    partitions = [_partition(file.name.replace(os.sep, "/")) for file in files]
    keys = dict.fromkeys(key for each in partitions for key in each if key not in columns)
    if lost := [key for key in keys if len({each.get(key) for each in partitions}) > 1]:
        warn(
            f"The listed files lie in folders that differ in {quoted(lost)}, which a list does not turn into columns. "
            "To have them, pass the folder above those, or a glob, which needs quotes in a shell."
        )
