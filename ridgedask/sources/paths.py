"""From a glob to the paths that it matches."""

import glob
import os
import re
from typing import Any

import fsspec

from ridgedask.errors import PathNotFoundError
from ridgedask.sources.locations import Location, StorageOptions, cannot_open, is_url
from ridgedask.sources.redaction import redacted
from ridgedask.sources.retries import retried


def natural_order(text: str) -> tuple[list[Any], str]:
    return [int(part) if odd % 2 else part for odd, part in enumerate(re.split(r"(\d+)", text))], text


def matches(location: Location, storage_options: StorageOptions) -> list[str] | None:
    """None unless it is a glob. Numbers sort by value, so that part-2 comes before part-10."""
    text = os.fspath(location) if is_url(location) else os.path.expanduser(location)
    is_literal = "::" in text or text.startswith("http") if is_url(text) else _exists_as_written(text)
    # What follows the last wildcard may be inside a file, and a store that lacks it must not be passed over.
    if is_literal or not (found := re.fullmatch(r"(.*[*?\[][^/]*)(.*)", text)):
        return None
    pattern, rest = found.groups()
    if is_url(text):
        try:
            files, path = fsspec.url_to_fs(pattern, **storage_options or {})
            files.invalidate_cache()
            paths = [files.unstrip_protocol(each) for each in retried(lambda: files.glob(path))]
        except Exception as error:  # each file system has its own exceptions
            raise cannot_open(pattern, error) from None
    else:
        paths = glob.glob(pattern, recursive=True)
    if not paths:
        raise PathNotFoundError(f"Nothing matches {redacted(pattern)}.")
    return [path + rest for path in sorted(paths, key=natural_order)]


def _exists_as_written(text: str) -> bool:
    found = re.match(r".*[*?\[][^/]*", text)
    return found is None or os.path.lexists(found[0])
