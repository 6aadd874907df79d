"""Put a finished zarr array or group in the place of another.

Two folders cannot be swapped in one step. So the new chunks go beside the old ones, under names that those do not use,
and then the root's zarr.json switches. For a group, that file holds the metadata of every array.
"""

import json
import re
from contextlib import suppress
from typing import Any

from ridgedask.storage.groups import mark_of
from ridgedask.storage.places import Place
from ridgedask.storage.writers import MARK

# It lies in the folder while chunks are moved in, and so tells them from anyone else's. It lists a group's arrays.
MOVING = "ridgedask.partial"
METADATA = "zarr.json"
# Chunks are usually named c/0/0, or c for a single number. Their other names are c.0.0 and 0.
USUAL, SPARE = re.compile("c"), re.compile(r"c\..*|0")


def _read(place: Place, path: str) -> Any:
    try:
        return json.loads(place.files.cat_file(path) or "{}")
    except FileNotFoundError:
        return {}


def _members(document: Any) -> dict[str, Any]:
    return dict(document["consolidated_metadata"]["metadata"]) if document.get("node_type") == "group" else {}


def _strangers(place: Place, known: list[str]) -> set[str]:
    ours = {*known, *_read(place, f"{place.root}/{MOVING}"), MOVING}
    return {each for each in place.entries() if each not in ours and not re.fullmatch(r"c|c?\..*", each)}


def is_ours(place: Place) -> bool:
    document = _read(place, f"{place.root}/{METADATA}")
    mark, names = document["attributes"]["ridgedask"], [*_members(document)]
    is_our_group = (
        mark == mark_of(names) and {*names} <= {*place.entries()} and not _strangers(place, [METADATA, *names])
    )
    return bool(is_our_group or mark == MARK["ridgedask"])


def is_unfinished(place: Place) -> bool:
    """Chunks with no metadata, which a first write to an object store leaves if it is killed."""
    return MOVING in place.entries() and not _strangers(place, [])


def _names_in_use(array: Any) -> re.Pattern[str] | None:
    encoding = array.get("chunk_key_encoding")
    return encoding and (USUAL if encoding["configuration"]["separator"] == "/" else SPARE)


def _tidy(place: Place, names: set[str]) -> None:
    """Leave only the chunks, and those of the named arrays, that the root's metadata describes."""
    files, document = place.files, _read(place, f"{place.root}/{METADATA}")
    members = _members(document)
    for name, array in {"": document, **members}.items():
        folder, entries, in_use = f"{place.root}/{name}".rstrip("/"), place.entries(name), _names_in_use(array)
        for entry in entries:
            is_ours = USUAL.fullmatch(entry) or SPARE.fullmatch(entry) or (not name and entry in names)
            if is_ours and not (in_use and in_use.fullmatch(entry)) and (name or entry not in members):
                files.rm(f"{folder}/{entry}", recursive=True)
        if name and METADATA not in entries:
            files.pipe_file(f"{folder}/{METADATA}", json.dumps(array, indent=1).encode())


def _move_chunks(place: Place, staging: str, name: str, array: Any) -> None:
    """Move an array's chunks out of `staging`, under names not in use, and change its metadata to match."""
    source, target = (f"{each}/{name}".rstrip("/") for each in (staging, place.root))
    is_taken, is_number = "c" in place.entries(name), not array["shape"]
    if is_taken:
        array["chunk_key_encoding"] = {"name": "v2" if is_number else "default", "configuration": {"separator": "."}}
    for path in place.files.find(source):
        if (key := path.removeprefix(f"{source}/")) != METADATA:
            place.move(path, f"{target}/{key if not is_taken else '0' if is_number else key.replace('/', '.')}")
    place.files.pipe_file(f"{source}/{METADATA}", json.dumps(array, indent=1).encode())


def move_store(place: Place, staging: str) -> None:
    files, root = place.files, place.root
    document, old = _read(place, f"{staging}/{METADATA}"), _members(_read(place, f"{root}/{METADATA}"))
    new = _members(document)
    names = {*old, *new, *_read(place, f"{root}/{MOVING}")}
    _tidy(place, names)
    try:
        files.pipe_file(f"{staging}/{MOVING}", json.dumps(sorted(names)).encode())
        place.move(f"{staging}/{MOVING}", f"{root}/{MOVING}")
        for name, array in (new or {"": document}).items():
            _move_chunks(place, staging, name, array)
        files.pipe_file(f"{staging}/{METADATA}", json.dumps(document, indent=1).encode())
        # Whoever opens one array by its own path must never find it beside coordinates of another age.
        for name in old:
            files.rm_file(f"{root}/{name}/{METADATA}")
        for name in ("", *(f"{each}/" for each in new)):
            place.move(f"{staging}/{name}{METADATA}", f"{root}/{name}{METADATA}")
    finally:
        with suppress(Exception):
            _tidy(place, names)
            files.rm_file(f"{root}/{MOVING}")
