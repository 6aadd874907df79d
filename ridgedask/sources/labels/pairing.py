"""Find labels. `pair` matches two labelled axes of any kind, and `Header` finds the columns that users name."""

import difflib
import numbers
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from ridgedask.errors import InputError, InputTypeError
from ridgedask.linalg.blas import spans
from ridgedask.model import Array
from ridgedask.units import quoted

# 16 bytes for a label of up to 15, where a Python string takes 60.
TEXT = np.dtypes.StringDType()
ABSENT, REPEATED = -1, -2
LABELS_AT_ONCE = 2**16


def _text(label: object) -> str:
    if isinstance(label, float) and label.is_integer():
        return str(int(label))
    return label.decode(errors="backslashreplace") if isinstance(label, bytes) else str(label)


def as_text(labels: Array) -> Array:
    """7 and 7.0 are "7". Dates are written as Python and cftime write them."""
    if labels.dtype.kind in "UTiu":
        return labels if labels.dtype == TEXT else labels.astype(TEXT)
    if labels.dtype.kind == "M":
        labels = labels.astype("M8[us]").astype(object)
    elif labels.dtype.kind == "f":  # The shortest digits of its own precision, so that float32's 0.1 stays 0.1.
        labels = labels.astype(str).astype(float)
    # np.fromiter would let the arrays of one StringDType share memory, and free each other's long labels.
    return np.array([*map(_text, labels.flat)], TEXT).reshape(labels.shape)


def is_absent(label: object) -> bool:
    """Whether it is None, NaN or pandas' NA."""
    return label is None or type(label).__name__ == "NAType" or (isinstance(label, numbers.Real) and label != label)


def folded(name: str) -> str:
    """Without regard to letter case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def is_default(labels: Array) -> bool:
    """Whether these are what a library counts off for an axis with no names: 0, 1, ... or column_0, column_1, ..."""
    if labels.dtype.kind in "iu":
        return bool(np.array_equal(labels, np.arange(len(labels))))
    first = re.fullmatch(r"()(0)|(column_?)([01])", str(labels[0])) if len(labels) else None
    if first is None:
        return False
    prefix, start = first[3] or "", int(first[4] or 0)
    return all(label == f"{prefix}{number}" for number, label in enumerate(labels, start))


def counts_from_one(labels: Array) -> bool:
    """What is left of default labels once the first column is dropped. They may be names too, if any matches."""
    return all(str(label) == str(number) for number, label in enumerate(labels, 1))


def comparable(first: Array, second: Array) -> tuple[Array, Array]:
    """Both as whole numbers, both as dates, or else both as text."""
    kinds = {first.dtype.kind, second.dtype.kind}
    if kinds in ({"i"}, {"u"}, {"m"}, {"M"}):
        dtype = np.result_type(first, second)
        return first.astype(dtype, copy=False), second.astype(dtype, copy=False)
    first, second = as_text(first), as_text(second)
    if "M" in kinds:  # A table writes a day without its time.
        return np.strings.replace(first, " 00:00:00", ""), np.strings.replace(second, " 00:00:00", "")
    return first, second


def _hashes(labels: Array, salt: int) -> Array:
    if labels.dtype != TEXT:
        return labels.astype(np.int64)
    hashes = np.empty(len(labels), np.int64)
    for span in spans(len(labels), LABELS_AT_ONCE):
        hashes[span] = [hash(label + " " * salt) for label in labels[span].tolist()]
    return hashes


def located(wanted: Array, found: Array) -> Array:
    """For each wanted label, its position in `found`, or ABSENT, or REPEATED if it is there more than once.

    Takes n log n time and about 50 bytes a label. Hashes are sorted, since that is ten times as fast as sorting text,
    and every match is then checked on the labels themselves.
    """
    if not len(found):
        return np.full(len(wanted), ABSENT)
    wanted, found = comparable(wanted, found)
    for salt in count():
        hashes = _hashes(found, salt)
        order = np.argsort(hashes)
        hashes = hashes[order]
        is_twin = np.append(hashes[1:] == hashes[:-1], False)
        twins = np.flatnonzero(is_twin)
        if found.dtype != TEXT or np.array_equal(found[order[twins]], found[order[twins + 1]]):
            break
    positions = np.empty(len(wanted), np.int64)
    for span in spans(len(wanted), LABELS_AT_ONCE):
        rank = hashes.searchsorted(_hashes(wanted[span], salt)).clip(max=len(found) - 1)
        positions[span] = np.where(
            found[order[rank]] == wanted[span], np.where(is_twin[rank], REPEATED, order[rank]), ABSENT
        )
    return positions


@dataclass(frozen=True)
class Wording:
    """For a refusal: "`owner` has no `noun` 'a', which `wanter` has. `remedy`"."""

    owner: str
    noun: str
    wanter: str
    remedy: str


def index_from(positions: Array, wanted: Array, length: int, words: Wording) -> Array | None:
    """What `located` found on an axis of this length, as None if every label is in its place, or else an index."""
    if (absent := positions == ABSENT).any():
        names = quoted(as_text(wanted[absent][:5]).tolist())
        total = f" ({int(absent.sum()):,} of {len(wanted):,} are absent)" * bool(absent.sum() > 5)
        raise InputError(f"{words.owner} has no {words.noun} {names}, which {words.wanter} has{total}. {words.remedy}")
    is_unclear = (positions == REPEATED) | (np.bincount(positions.clip(0), minlength=1)[positions.clip(0)] > 1)
    if is_unclear.any():
        first = int(np.argmax(positions == REPEATED) if (positions == REPEATED).any() else is_unclear.argmax())
        raise InputError(
            f"The {words.noun} {quoted(as_text(wanted[first : first + 1]).tolist())} is repeated, so {words.owner} "
            f"cannot be matched to {words.wanter} by name. Make the names unique, or give both the same order."
        )
    return None if np.array_equal(positions, np.arange(length)) else positions


def pair(wanted: Array | None, found: Array | None, words: Wording, *, fold: bool = False) -> Array | None:
    """The index that puts an axis with the labels `found` in the order of `wanted`, or None for "by position".

    Axes pair by position if one has no labels, or both have the same. Default labels count only where they match.
    With `fold`, a label that is absent may match in another letter case or spacing.
    """
    if wanted is None or found is None or np.array_equal(*comparable(wanted, found)):
        return None
    positions = located(wanted, found)
    if fold and len(absent := np.flatnonzero(positions == ABSENT)):
        plain = (np.array([*map(folded, as_text(each).tolist())], TEXT) for each in (wanted[absent], found))
        positions[absent] = located(*plain)
    if (positions == ABSENT).any() and (is_default(wanted) or is_default(found)):
        return None
    if (positions == ABSENT).all() and (counts_from_one(wanted) or counts_from_one(found)):
        return None
    return index_from(positions, wanted, len(found), words)


def as_names(value: Any, argument: str) -> list[str]:
    """One name, or several."""
    if value is None:
        return []
    if isinstance(value, str | int):
        return [str(value)]
    if not isinstance(value, Iterable):
        raise InputTypeError(f"{argument} must be a column's name or a list of names, not {value!r}.")
    return [str(each) for each in value]


def first_repeated(names: Sequence[str]) -> str | None:
    return next((name for name, times in Counter(names).items() if times > 1), None)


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
        if (twice := first_repeated(found)) is not None:
            raise InputError(f"The column {twice!r} of {self._owner} is asked for twice{purpose}.")
        return found
