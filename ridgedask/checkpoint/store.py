"""A checkpoint is a folder of files, each of which appears whole or not at all. docs/formats.md describes it."""

import json
import os
import re
import uuid
import zipfile
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from ridgedask.errors import OutputExistsError, StoreError
from ridgedask.model import Array
from ridgedask.sources.failures import describe, explained
from ridgedask.sources.paths import Location, StorageOptions
from ridgedask.storage.places import Place

CHECKPOINT_VERSION = 1
HEADER = "checkpoint.json"
_RESULT = re.compile(r"pass-([0-9a-f]+)-(\d+)\.npz")
_PARTIAL = re.compile(r"[0-9a-f]{32}\.partial")


@dataclass(frozen=True)
class Header:
    """A digest of each input and option, and the windows of each input whose values are in its digest.

    `seed` is for the random draws of a fit that was given none.
    """

    identity: dict[str, str]
    windows: dict[str, list[list[int]]]
    seed: int | None = None


class CheckpointFolder:
    """A fit that succeeds removes the folder. With `outlives_fit` the caller does, once the model is saved."""

    def __init__(self, location: Location, storage_options: StorageOptions = None, outlives_fit: bool = False) -> None:
        self._place, self.outlives_fit = Place(location, storage_options), outlives_fit
        self.name, self._files, self._root = self._place.name, self._place.files, self._place.root
        self._seed: int | None = None

    def _damaged(self, name: str, error: Exception) -> StoreError:
        return StoreError(
            f"{name} in the checkpoint {self.name} is damaged ({describe(error)}). Remove it to start again."
        )

    def seed(self, fresh: int) -> int:
        """The seed of the fit that began this checkpoint. A new checkpoint keeps the `fresh` one."""
        header = self.header()
        self._seed = fresh if header is None or header.seed is None else header.seed
        return self._seed

    def begin(self, header: Header) -> None:
        header = replace(header, seed=self._seed)
        document = {"format_version": CHECKPOINT_VERSION, "kind": "checkpoint"} | asdict(header)
        with explained("use the checkpoint", self.name):
            self._files.makedirs(self._root, exist_ok=True)
            self._write(HEADER, lambda file: file.write(json.dumps(document, indent=1).encode()))

    def header(self) -> Header | None:
        """The header of the fit that the folder belongs to, or None if the folder is new."""
        with explained("use the checkpoint", self.name):
            entries = [entry for entry in self._place.entries() if not _PARTIAL.fullmatch(entry)]
            if not entries:
                return None
            if HEADER not in entries:
                raise OutputExistsError(
                    f"{self.name} exists and is not a ridgedask checkpoint. Choose an empty folder."
                )
            document = self._files.cat_file(f"{self._root}/{HEADER}")
        try:
            header = json.loads(document)
            if header["format_version"] <= CHECKPOINT_VERSION:
                windows = {
                    role: [[int(top), int(bottom), int(left), int(right)] for top, bottom, left, right in each]
                    for role, each in dict(header["windows"]).items()
                }
                return Header(dict(header["identity"]), windows, header.get("seed"))
        except (ValueError, LookupError, TypeError) as error:
            raise self._damaged(HEADER, error) from None
        raise StoreError(f"The checkpoint {self.name} was written by a newer ridgedask. Upgrade to resume it.")

    def _write(self, name: str, write: Any) -> None:
        is_local, partial = self._place.is_local, f"{self._root}/{uuid.uuid4().hex}.partial"
        with self._files.open(partial, "wb") as file:
            write(file)
            if is_local:  # A machine that is switched off must not leave the name without the bytes.
                file.flush()
                os.fsync(file.fileno())
        (os.replace if is_local else self._files.mv)(partial, f"{self._root}/{name}")

    def starts(self) -> set[tuple[str, int]]:
        """The key and the first line of each result that is kept."""
        with explained("read the checkpoint", self.name):
            return {(each[1], int(each[2])) for each in map(_RESULT.fullmatch, self._place.entries()) if each}

    def write(self, key: str, start: int, tree: Any, arrays: list[Array]) -> None:
        described = np.frombuffer(json.dumps(tree).encode(), np.uint8)
        with explained("write the checkpoint", self.name):
            self._write(f"pass-{key}-{start}.npz", lambda file: np.savez(file, *arrays, tree=described))

    def read(self, key: str, start: int, with_arrays: bool) -> tuple[Any, list[Array]]:
        """The zip format's own checksums cover every byte."""
        name = f"pass-{key}-{start}.npz"
        with explained("read the checkpoint", self.name), self._files.open(f"{self._root}/{name}", "rb") as file:
            try:
                stored = np.load(file, allow_pickle=False)
                arrays = [stored[f"arr_{index}"] for index in range((len(stored) - 1) * with_arrays)]
                return json.loads(stored["tree"].tobytes()), arrays
            except (ValueError, LookupError, EOFError, zipfile.BadZipFile) as error:
                raise self._damaged(name, error) from None

    def remove(self) -> None:
        """Only its own files. The header goes last, so that what a kill leaves is still a checkpoint."""
        with explained("remove the checkpoint", self.name):
            own = [entry for entry in self._place.entries() if _RESULT.fullmatch(entry) or _PARTIAL.fullmatch(entry)]
            for entry in [*own, HEADER]:
                with suppress(FileNotFoundError):
                    self._files.rm_file(f"{self._root}/{entry}")
        if self._place.is_local:
            with suppress(OSError):
                os.rmdir(self._root)
