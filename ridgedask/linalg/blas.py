"""BLAS and LAPACK calls that work in place, on strided views, and release the GIL.

SciPy's wrappers hold the GIL, which serialises a worker's threads, and NumPy's cannot accumulate.
Symmetric matrices are Fortran-ordered with the lower triangle valid, which is OpenBLAS's faster path.
"""

import ctypes
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
from scipy.linalg import cython_blas, cython_lapack
from scipy.linalg.blas import dtrmm

from ridgedask.linalg import threads
from ridgedask.model import Array

EPS = float(np.finfo(np.float64).eps)
# Below this, the overhead of ctypes matters more than the GIL.
BRIEF_FLOPS = 10**7

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@cache
def _routine(name: str, arity: int) -> Callable[..., None]:
    capsule = (cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__)[name]
    address = _capsule_pointer(capsule, _capsule_name(capsule))
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arity)(address)


@cache
def _integer() -> Any:
    """C's type for BLAS's integers, which a build of SciPy may make 64 bits wide.

    LAPACK is asked to write its version into wider slots, and a narrow integer leaves half of one as it was.
    """
    slots = np.full((3, 2), -1, np.int32)
    _routine("ilaver", 3)(*(slot.ctypes.data for slot in slots))
    return ctypes.c_int32 if slots[0, 1] == -1 else ctypes.c_int64


def _call(name: str, *arguments: Array | bytes | float) -> None:
    """Call a Fortran routine. A 2-D array stands for two arguments: itself and its leading dimension."""
    pointers: list[object] = []
    real, dtype = (ctypes.c_float, np.float32) if name[0] == "s" else (ctypes.c_double, np.float64)
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            pointers.append(argument.ctypes.data)
            if argument.ndim == 2:
                pointers.append(ctypes.byref(_integer()(_leading_dimension(argument, dtype))))
        elif isinstance(argument, bytes):
            pointers.append(argument)
        else:
            scalar = real(argument) if isinstance(argument, float) else _integer()(argument)
            pointers.append(ctypes.byref(scalar))
    _routine(name, len(pointers))(*pointers)


def call_lapack(name: str, *arguments: Array | bytes | float) -> None:
    """The same for a routine that reports its failure in a last argument."""
    _call(name, *arguments, info := np.zeros(1, dtype=_integer()))
    if info[0]:
        raise np.linalg.LinAlgError(f"LAPACK's {name} failed with the code {info[0]}.")


def _is_column_major(matrix: Array) -> bool:
    rows, columns = matrix.shape
    size = matrix.itemsize
    return (rows <= 1 or matrix.strides[0] == size) and (columns <= 1 or matrix.strides[1] >= size * rows)


def _leading_dimension(matrix: Array, dtype: type) -> int:
    if matrix.dtype != dtype or (matrix.size and not _is_column_major(matrix)):
        raise TypeError(f"BLAS needs a column-major {dtype.__name__} matrix")
    return max(1, matrix.shape[0], matrix.strides[1] // matrix.itemsize if matrix.shape[1] > 1 else 0)


def _operand(matrix: Array) -> tuple[bytes, Array]:
    """A column-major view, and the flag that turns it back into `matrix`."""
    return (b"N", matrix) if _is_column_major(matrix) else (b"T", matrix.T)


def spans(stop: int, step: int) -> Iterator[slice]:
    """Slices of at most `step` that cover range(stop)."""
    return (slice(start, min(start + step, stop)) for start in range(0, stop, step))


def _typed(routine: str, total: Array) -> str:
    return ("s" if total.dtype == np.float32 else "d") + routine


def add_product(total: Array, left: Array, right: Array, factor: float = 1.0) -> None:
    """total (m, n) += factor * left (m, k) @ right (k, n)."""
    (left_flag, a), (right_flag, b) = _operand(left), _operand(right)
    _call(_typed("gemm", total), left_flag, right_flag, *total.shape, left.shape[1], float(factor), a, b, 1.0, total)


def add_symmetric_product(total: Array, lower: Array, right: Array) -> None:
    """total (m, n) += A @ right (m, n), for the symmetric A (m, m) with this lower triangle."""
    _call("dsymm", b"L", b"L", *total.shape, 1.0, lower, right, 1.0, total)


def add_gram(total: Array, rows: Array, factor: float = 1.0) -> None:
    """Lower triangle of total (p, p) += factor * rowsᵀ rows, for rows (m, p). Costs m p² flops."""
    for span in spans(len(total), threads.LARGEST_THREADED):
        flag, a = _operand(rows[:, span].T)
        corner = total[span, span]
        _call(_typed("syrk", total), b"L", flag, len(corner), len(rows), float(factor), a, 1.0, corner)
        if span.stop < len(total):
            add_product(total[span.stop :, span], rows[:, span.stop :].T, rows[:, span], factor)


def mirror(matrix: Array) -> Array:
    """Copy the lower triangle to the upper, in place, with no temporary of the matrix's size."""
    for span in spans(len(matrix), 64):
        corner = np.tril(matrix[span, span])
        matrix[span, span] = corner + np.tril(corner, -1).T
        matrix[span, span.stop :] = matrix[span.stop :, span].T
    return matrix


def cholesky_in_place(matrix: Array) -> bool:
    """Overwrite the lower triangle with its Cholesky factor. False if it is not positive definite."""
    info = np.zeros(1, dtype=_integer())
    for span in spans(len(matrix), threads.LARGEST_THREADED):
        corner, below = matrix[span, span], matrix[span.stop :, span]
        _call("dpotrf", b"L", len(corner), corner, info)
        if info[0] or not np.isfinite(corner.diagonal()).all():  # dpotrf reports success on NaN
            return False
        if below.size:
            divide_by_lower(below, corner, transpose=True)
            add_gram(matrix[span.stop :, span.stop :], below.T, -1.0)
    return True


def pivoted_cholesky_in_place(matrix: Array, tolerance: float) -> tuple[int, Array]:
    """Factorise until the largest pivot left is below `tolerance`. Returns the rank and the order."""
    size = len(matrix)
    order, rank, info = (np.zeros(length, dtype=_integer()) for length in (size, 1, 1))
    with threads.threads_safe_for(size):
        _call("dpstrf", b"L", size, matrix, order, rank, float(tolerance), np.empty(2 * size), info)
    return int(rank[0]), order - 1


def solve_lower(lower: Array, right: Array, transpose: bool = False) -> Array:
    """lower⁻¹ right, or lower⁻ᵀ right, for right (p, t). Costs p² t flops."""
    solution = np.array(right, dtype=np.float64, order="F")
    _call("dtrsm", b"L", b"L", b"T" if transpose else b"N", b"N", *solution.shape, 1.0, lower, solution)
    return solution


def multiply_by_lower(lower: Array, right: Array, factor: float) -> None:
    """Overwrite right (p, t), which is column-major, with factor * lower @ right. Costs p² t flops."""
    if 0 < len(lower) * right.size < BRIEF_FLOPS:
        right[:] = dtrmm(factor, lower, right, lower=True)
    else:
        _call("dtrmm", b"L", b"L", b"N", b"N", *right.shape, float(factor), lower, right)


def divide_by_lower(rows: Array, lower: Array, transpose: bool) -> None:
    """Overwrite rows (m, p) with rows lower⁻ᵀ, or with rows lower⁻¹. Costs m p² flops."""
    _call("dtrsm", b"R", b"L", b"T" if transpose else b"N", b"N", *rows.shape, 1.0, lower, rows)


def absorb_rows(upper: Array, rotated: Array, rows: Array, targets: Array) -> None:
    """Update a QR factor (p, p) and Qᵀy (p, t) with rows (m, p) and their targets (m, t), in place.

    `rows` is destroyed, and `targets` is left holding what X cannot explain. Costs 2 m p² + 4 m p t flops.
    """
    count, width = rows.shape
    if not width:
        return
    panel = min(32, width)
    reflectors, info = np.empty((panel, width), order="F"), np.zeros(1, dtype=_integer())
    work = np.empty(panel * max(width, targets.shape[1]))
    _call("dtpqrt", count, width, 0, panel, upper, rows, reflectors, work, info)
    if targets.size:
        sizes = (count, targets.shape[1], width, 0, panel)
        _call("dtpmqrt", b"L", b"T", *sizes, rows, reflectors, rotated, targets, work, info)


def column_squares(matrix: Array) -> Array:
    """The sum of squares of each column, with no temporary."""
    return np.einsum("ij,ij->j", matrix, matrix)


def column_norms(matrix: Array, units: Array | None = None) -> Array:
    """The norm of each column of diag(units) matrix, also where its square is out of float64's range."""
    with np.errstate(over="ignore", invalid="ignore"):
        norms = np.sqrt(column_squares(matrix) if units is None else np.einsum("i,ij,ij->j", units**2, matrix, matrix))
    for column in np.flatnonzero(~((norms > 1e-140) & (norms < np.inf))):
        norms[column] = np.hypot.reduce(matrix[:, column] * (1.0 if units is None else units), initial=0.0)
    return norms
