"""Find columns by the names that users type."""

import difflib
import re
from collections.abc import Iterable, Sequence
from typing import Any

from ridgedask.errors import InputError, InputTypeError
from ridgedask.sources.labels.pairing import folded
from ridgedask.units import quoted


def as_names(value: Any, argument: str) -> list[str]:
    """One name, or several."""
    if value is None:
        return []
    if isinstance(value, str | int):
        return [str(value)]
    if not isinstance(value, Iterable):
        raise InputTypeError(f"{argument} must be a column's name or a list of names, not {value!r}.")
    return [str(each) for each in value]


def _key(name: str) -> str:
    """A frame whose columns are named by numbers has 400.0 where another has 400."""
    return re.sub(r"^(-?\d+)\.0$", r"\1", folded(name))


class Header:
    """The names of a table's columns. `note` tells how they were found, if that may be what went wrong."""

    def __init__(self, names: Sequence[str], owner: str, note: str = "") -> None:
        self.names, self._owner, self.note = list(names), owner, note
        self._by_key: dict[str, list[str]] = {}
        for name in names:
            self._by_key.setdefault(_key(name), []).append(name)

    def __contains__(self, name: str) -> bool:
        return _key(name) in self._by_key

    def find(self, name: str, purpose: str = "") -> str:
        """The column of exactly this name, or else the one that differs only in spaces and letter case."""
        alike = self._by_key.get(_key(name), [])
        found = [each for each in alike if each == name] or alike
        if len(found) == 1:
            return found[0]
        if found:
            raise InputError(f"{self._owner} has several columns named like {name!r}: {quoted(found)}. Rename them.")
        nearest = [self._by_key[key][0] for key in difflib.get_close_matches(_key(name), self._by_key, 3, 0.5)]
        hint = f"The nearest names are {quoted(nearest)}." if nearest else f"It has {quoted(self.names, 12)}."
        raise InputError(f"{self._owner} has no column {name!r}{purpose}. {hint}{self.note}")

    def find_all(self, names: Sequence[str], purpose: str = "") -> list[str]:
        found = [self.find(name, purpose) for name in names]
        if len(set(found)) < len(found):
            twice = next(name for name in found if found.count(name) > 1)
            raise InputError(f"The column {twice!r} of {self._owner} is asked for twice{purpose}.")
        return found
