"""Digests of options, and of all that a pass is given."""

import hashlib
import inspect
import logging
import math
import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ridgedask.linalg.blas import spans
from ridgedask.model import Array
from ridgedask.planning.layout import Layout
from ridgedask.sources.base import Source
from ridgedask.sources.schema import Schema

PIECE_VALUES = 2**16
# Keywords of accumulators that change no result beyond rounding.
ONLY_FOR_SPEED = ("in_float32",)
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def _array_bytes(array: Array) -> Iterator[Any]:
    yield f"{array.shape}{array.dtype.kind}".encode()
    # A broadcast array may be far too long to visit.
    array = np.atleast_1d(array[tuple(slice(None if stride else 1) for stride in array.strides)])
    for span in spans(len(array), PIECE_VALUES // max(math.prod(array.shape[1:]), 1) + 1):
        piece = array[span]
        yield np.ascontiguousarray(piece).data if piece.dtype.kind in "biuf" else repr(piece.tolist()).encode()


def _is_ours(code: Any) -> bool:
    return (getattr(code, "__module__", None) or "").startswith("ridgedask.")


def _code_members(value: Any) -> Any:
    """A user's callable counts by its code too."""
    if isinstance(value, partial):
        ours = [each for name, each in value.keywords.items() if name not in ONLY_FOR_SPEED]
        return [value.func, *value.args, *(ours if _is_ours(value.func) else [value.keywords])]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if inspect.iscode(value):
        return [value.co_code, value.co_consts, value.co_names]
    cells = [each.cell_contents for each in value.__closure__ or ()]
    return cells if _is_ours(value) else [value.__code__, value.__defaults__, value.__kwdefaults__, cells]


def _members(value: Any) -> Any:
    """What a value is made of. Our own names do not count, so that a checkpoint outlasts a change of them."""
    if isinstance(value, Layout | Schema | np.dtype | type | logging.Logger):
        return []
    if isinstance(value, partial) or inspect.ismethod(value) or inspect.isfunction(value) or inspect.iscode(value):
        return _code_members(value)
    if inspect.ismodule(value):
        return [value.__name__]
    if isinstance(value, np.random.RandomState):
        return [value.get_state(legacy=False)]
    if isinstance(value, np.random.Generator):
        return [value.bit_generator.state]
    if isinstance(value, dict):
        return sorted(value.items(), key=lambda item: digest_of(item[0]))
    if isinstance(value, set | frozenset):
        return sorted(map(digest_of, value))
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, Source):
        return [value.shape, *(each for name, each in vars(value).items() if name not in ("name", "held_bytes"))]
    if hasattr(value, "__dict__"):
        return [*vars(value).values()] + [type(value).__name__] * (not _is_ours(type(value)))
    return None


def _text(value: Any) -> str:
    if isinstance(value, Iterator):
        return type(value).__name__
    # An address is another in each process.
    return repr(value) if isinstance(value, str | bytes) else _ADDRESS.sub("", repr(value))


def _leaves(value: Any, stand_in: Callable[[Any], Any], within: tuple[int, ...] = ()) -> Iterator[Any]:
    """`within` are the ids of the values that hold this one, which may refer back to them."""
    value = stand_in(value)
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    value = value.item() if isinstance(value, np.generic) else value
    if id(value) in within:
        yield b"^"
    elif hasattr(value, "__array__") and not isinstance(value, type | np.generic):
        yield from _array_bytes(np.asarray(value))
    elif isinstance(value, slice):
        yield f"{value.start}:{value.stop};".encode()
    elif isinstance(value, int | float | np.number):
        yield f"{float(value)!r};".encode()
    elif (members := _members(value)) is None:
        yield f"{_text(value)};".encode()
    else:
        for each in members:
            yield from _leaves(each, stand_in, (*within, id(value)))
        yield b")"


def digest_of(value: Any, stand_in: Callable[[Any], Any] = lambda each: each) -> str:
    """Of the numbers and text inside `value`, after `stand_in` has replaced any part of it."""
    digest = hashlib.sha256()
    for each in _leaves(value, stand_in):
        digest.update(each)
    return digest.hexdigest()[:32]
