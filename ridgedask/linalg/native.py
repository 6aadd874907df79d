"""The compiled kernels in c/, if they were built and this processor can run them. Calls release the GIL."""

import ctypes
import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from ridgedask.model import Array

SOURCES = Path(__file__).parent / "c"
# From the fastest down.
INSTRUCTION_SETS = {"avx512": "AVX-512", "avx2": "AVX2"}


@dataclass(frozen=True)
class Library:
    instructions: str
    functions: ctypes.CDLL

    def call(self, name: str, *arguments: Array | float | None) -> int:
        """An array is passed as a pointer, None as a null pointer, an int as int64_t, and a float as double."""
        return int(getattr(self.functions, name)(*map(_as_c, arguments)))


def _as_c(argument: Array | float | None) -> object:
    if argument is None or isinstance(argument, np.ndarray):
        return ctypes.c_void_p(None if argument is None else argument.ctypes.data)
    return ctypes.c_double(argument) if isinstance(argument, float) else ctypes.c_int64(argument)


@cache
def _best() -> Library | None:
    digest = hashlib.sha256(b"".join(each.read_bytes() for each in sorted(SOURCES.glob("*.[ch]")))).hexdigest()[:12]
    for name, instructions in INSTRUCTION_SETS.items():
        # It may be absent, or built for another kind of machine that shares this folder.
        with suppress(OSError):
            if (functions := ctypes.CDLL(str(SOURCES / f"{name}-{digest}.so"))).is_supported():
                return Library(instructions, functions)
    return None


def library() -> Library | None:
    """None if BLAS must do the work. Each process asks for itself, since workers may have other processors."""
    return None if os.environ.get("RIDGEDASK_NATIVE") == "0" else _best()
