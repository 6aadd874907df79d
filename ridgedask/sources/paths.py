"""From a path, a folder or a glob to the files or stores that it means, locally and at a URL alike."""

import glob
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path, PurePath
from posixpath import splitext
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from ridgedask.errors import PathNotFoundError, StoreError, how_to_install, warn
from ridgedask.sources.failures import describe, explained, redacted, retried
from ridgedask.units import quoted

Location = str | os.PathLike[str]

StorageOptions = Mapping[str, Any] | None


def is_url(location: Location) -> bool:
    return "://" in os.fspath(location)


def cannot_open(location: Location, error: Exception) -> StoreError:
    lacks_s3 = isinstance(error, ImportError) and re.search(r"\bs3a?://", os.fspath(location))
    cause = f"S3 needs s3fs. {how_to_install('s3')}" if lacks_s3 else describe(error)
    return StoreError(f"Cannot open {redacted(location)}. {cause}")


def local_path(location: Location) -> Path:
    """Absolute, since a worker has its own working directory."""
    return Path(os.path.abspath(Path(location).expanduser()))


def as_given(name: str) -> str:
    """One spelling for x, ./x and x/. It stays relative, so that data may move with the working directory."""
    return PurePath(name).as_posix()


# Editors keep copies under such names, and writers their records. A partition's column may start with _ too.
_HIDDEN = re.compile(r"\.|_[^=]*$")


@dataclass(frozen=True)
class Found:
    """What lies at `below`, under the part of the location that has no wildcard.

    `root` is that part as `system` knows it, and `root_name` as the user does. A file that `is_named` was given or
    matched itself, and did not come with its folder.
    """

    system: Any
    root: str
    root_name: str
    below: str = ""
    is_named: bool = True

    @property
    def path(self) -> str:
        return f"{self.root}/{self.below}" if self.below else self.root

    @property
    def name(self) -> str:
        return f"{self.root_name}/{self.below}" if self.below else self.root_name


def expand(location: Location, storage_options: StorageOptions, are_stores: bool = False) -> list[Found]:
    """In the order of their names, with part-2 before part-10. Folders and wildcards pass over hidden names.

    A folder stands for the files in it, unless these `are_stores`. Then what follows the last wildcard may be inside
    a file. It is not looked for here, so that a store which lacks it gives an error and is not passed over.
    """
    name = redacted(os.fspath(location)).rstrip("/")
    with explained("read", name):
        system, path = file_system(location, storage_options)
        itself = Found(system, path, name)
        # A web server lists no folders, and a ? in its URL is no pattern.
        if "http" in system.protocol:
            return [itself]
        pattern, rest = split_glob(path if is_url(location) else PurePath(location))
        kind = _kind(system, path.removesuffix(rest))
        if kind is None and pattern:
            whole, spelt = pattern + rest, name if is_url(location) else PurePath(location).as_posix()
            root = Found(system, path.removesuffix(whole).rstrip("/"), spelt.removesuffix(whole).rstrip("/") or ".")
            found = _matching(root, pattern if are_stores else whole, are_stores)
            if not found:
                raise PathNotFoundError(f"Nothing matches {name.removesuffix(rest * are_stores)}.")
            return [replace(each, below=each.below + rest * are_stores) for each in found]
        if are_stores or (kind := _kind(system, path) if rest else kind) == "file":
            return [itself]
        if kind is None:
            raise PathNotFoundError(f"{name} does not exist.")
        return _visible(_inside(itself), "")


def matches(location: Location, storage_options: StorageOptions) -> list[str] | None:
    """The locations of the stores that a glob matches. None for any other location."""
    text = os.fspath(location) if is_url(location) else os.path.expanduser(location)
    if not glob.has_magic(text) or (is_url(text) and ("::" in text or text.startswith("http"))):
        return None
    found = expand(text, storage_options, are_stores=True)
    if not found[0].below:
        return None
    return [each.system.unstrip_protocol(each.path) if is_url(text) else each.name.removeprefix("./") for each in found]


def file_system(location: Location, storage_options: StorageOptions) -> tuple[Any, str]:
    """The file system, and the location's path in it."""
    if not is_url(location):
        return LocalFileSystem(), local_path(location).as_posix()
    try:
        system, path = fsspec.url_to_fs(os.fspath(location), **storage_options or {})
    except (ImportError, ValueError, TypeError) as error:
        raise cannot_open(location, error) from None
    # An earlier listing may be out of date.
    system.invalidate_cache()
    return system, path.rstrip("/")


def split_glob(path: PurePath | str) -> tuple[str, str]:
    """From the first name with a wildcard to the last, and what follows. Both have / between names on any system."""
    # The ? in a Windows drive such as \\?\C: is no wildcard.
    names = path.split("/") if isinstance(path, str) else path.parts[bool(path.anchor) :]
    if not (wild := [index for index, name in enumerate(names) if glob.has_magic(name)]):
        return "", ""
    stop = wild[-1] + 1 + (names[wild[-1]] == "**")  # Only the next name tells where ** ends.
    return "/".join(names[wild[0] : stop]), "".join(f"/{name}" for name in names[stop:])


def _kind(system: Any, path: str) -> str | None:
    """Unlike isfile and isdir, this does not answer no when it is denied, or when the server is busy."""
    try:
        return "directory" if retried(partial(system.info, path))["type"] == "directory" else "file"
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:
        # Windows allows no wildcard in a name, and a bucket may deny the keys that it lacks.
        if glob.has_magic(path):
            return None
        raise


def _below(folder: Found, path: str) -> str:
    return path.lstrip("/").removeprefix(folder.root.lstrip("/")).strip("/")


def _inside(folder: Found) -> list[Found]:
    if isinstance(folder.system, LocalFileSystem):
        # fsspec's own search follows no link to a folder.
        walked = os.walk(folder.path, onerror=_raise, followlinks=True)
        paths = [PurePath(parent, name).as_posix() for parent, _, names in walked for name in names]
    else:
        paths = retried(partial(folder.system.find, folder.path))
    return [replace(folder, below=_below(folder, path), is_named=False) for path in paths if not path.endswith("/")]


def _raise(error: OSError) -> None:
    raise error


def _matching(root: Found, pattern: str, are_stores: bool) -> list[Found]:
    whole = f"{glob.escape(root.root)}/{pattern}"
    if isinstance(root.system, LocalFileSystem):
        paths = glob.glob(whole, recursive=True, include_hidden=True)
        is_folder = {PurePath(path).as_posix(): os.path.isdir(path) for path in paths}
    elif "**" in pattern:
        listing = retried(partial(root.system.glob, whole, detail=True))
        is_folder = {path: details["type"] == "directory" for path, details in listing.items()}
    else:
        is_folder = _listed_matches(root, pattern)
    found: dict[str, Found] = {}
    for path in is_folder:
        match = replace(root, below=_below(root, path))
        if are_stores or not is_folder[path]:
            found[match.below] = match
        elif not pattern.endswith("**"):  # which has matched the files inside already
            found |= {each.below: each for each in _inside(match) if each.below not in found}
    return _visible([each for each in found.values() if each.below], pattern, are_stores)


def _listed_matches(root: Found, pattern: str) -> dict[str, bool]:
    """Whether each match is a folder. fsspec's own glob may pass over a folder that a busy server fails to list."""
    is_folder = {root.root: True}
    for part in pattern.split("/"):
        folders, is_folder = [path for path in is_folder if is_folder[path]], {}
        for folder in folders:
            with suppress(FileNotFoundError):
                for entry in retried(partial(root.system.ls, folder, detail=True)):
                    path = entry["name"].rstrip("/")
                    if path.strip("/") != folder.strip("/") and fnmatchcase(path.rpartition("/")[2], part):
                        is_folder[path] = entry["type"] == "directory"
    return is_folder


def _place(found: Found) -> tuple[str, str]:
    """Equal for a file that is met twice, as through a link `latest` beside the folder that it points to."""
    folder, _, name = found.path.rpartition("/")
    return os.path.realpath(folder) if isinstance(found.system, LocalFileSystem) else folder, name


def _visible(found: list[Found], pattern: str, are_stores: bool = False) -> list[Found]:
    """As in a shell, a pattern gets a hidden name by spelling out its first character."""
    spelt = [each for each in pattern.split("/") if _HIDDEN.match(each)]
    kept, underscored = list[Found](), list[Found]()
    for each in sorted(found, key=lambda each: _natural_order(each.below)):
        hidden = filter(_HIDDEN.match, each.below.split("/"))
        marks = {name[0] for name in hidden if not any(fnmatchcase(name, part) for part in spelt)}
        if "." not in marks:
            (underscored if marks else kept).append(each)
    # Among tables, a name with no suffix is a record such as _SUCCESS. Among stores it may hold rows.
    suffixes = {splitext(each.below)[1] for each in kept} - (set() if are_stores else {""})
    if alike := [each.below for each in underscored if splitext(each.below)[1] in suffixes]:
        warn(
            f"Names that start with _ are hidden, so these in {kept[0].root_name} are not read: "
            f"{quoted(alike, 3)}. To read them too, rename them, or list them beside the others."
        )
    firsts = {_place(each): each for each in reversed(kept)}
    return [each for each in kept if firsts[_place(each)] is each]


def _natural_order(text: str) -> tuple[list[Any], str]:
    return [int(part) if odd % 2 else part for odd, part in enumerate(re.split(r"(\d+)", text))], text
