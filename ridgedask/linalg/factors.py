"""Factorisations of a symmetric positive definite A, made once and applied often."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Protocol, Self
from weakref import WeakMethod

import numpy as np
from scipy.linalg import lapack

from ridgedask.errors import SingularError
from ridgedask.keys import checkpoint_key
from ridgedask.linalg import blas
from ridgedask.linalg.threads import threads_safe_for
from ridgedask.model import Array

# One eigendecomposition serves the alphas that raise no eigenvalue of A by this factor more than another, since its
# rounding errors grow in proportion. Far above the spectrum, all eigenvalues rise alike.
EIGENBASIS_RATIO = 1e4
# Nor does it serve alphas that raise one by more than this, so that squares of the gains stay within float64's range.
LARGEST_RISE = 1e30


class Factor(ABC):
    """A matrix W (size, rank) with A⁻¹ = W Wᵀ. `condition` is that of the scaled matrix factorised."""

    size: int
    rank: int
    condition: float
    # How many times larger than a direct factorisation's its rounding errors are.
    slack: float = 1.0

    @abstractmethod
    def whiten(self, right: Array) -> Array:
        """Wᵀ right, for right (size, t)."""

    @abstractmethod
    def expand(self, whitened: Array) -> Array:
        """W whitened, for whitened (rank, t)."""

    def solve(self, right: Array) -> Array:
        return self.expand(self.whiten(right))

    def matrix(self) -> Array:
        """W itself."""
        return self.expand(np.eye(self.rank))


def _unit_diagonal(matrix: Array, ridge: Array | float = 0.0) -> tuple[Array, Array]:
    """A column-major copy of matrix + diag(ridge) scaled to a unit diagonal, and the scales."""
    diagonal = np.maximum(matrix.diagonal(), 0.0) + ridge
    scales = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    scaled = np.divide(matrix, scales[:, None], order="F")
    scaled /= scales
    np.fill_diagonal(scaled, diagonal > 0)
    return scaled, scales


class CholeskyFactor(Factor):
    """Cholesky of the diagonally scaled matrix + diag(ridge). Costs size³ / 3 flops and one copy."""

    def __init__(self, matrix: Array, ridge: Array) -> None:
        self.size = self.rank = len(matrix)
        self._lower, scales = _unit_diagonal(matrix, ridge)
        self._scales = scales[:, None]
        norm = lapack.dlange("1", self._lower)
        if not blas.cholesky_in_place(self._lower):
            raise SingularError(
                "The Cholesky factorisation failed: the problem is singular to working precision. "
                'Use solver="auto" or solver="svd", or a larger alpha.'
            )
        reciprocal = lapack.dpocon(self._lower, norm, uplo="L")[0] if self.size else 1.0
        self.condition = 1.0 / max(reciprocal, blas.EPS**2)

    def whiten(self, right: Array) -> Array:
        return blas.solve_lower(self._lower, right / self._scales)

    def expand(self, whitened: Array) -> Array:
        solution = blas.solve_lower(self._lower, whitened, transpose=True)
        solution /= self._scales
        return solution

    def matrix(self) -> Array:
        """A triangular inverse takes a third of the flops of a solve."""
        with threads_safe_for(self.size):
            inverse = np.triu(lapack.dtrtri(self._lower, lower=True)[0].T)
        inverse /= self._scales
        return inverse


class SymmetricMatrix(Protocol):
    """A matrix that is held in this process, or cut into tiles that no process holds."""

    @property
    def values(self) -> Array | None:
        """The whole matrix, if it is held."""

    def __len__(self) -> int: ...

    def __matmul__(self, right: Array) -> Array: ...

    def diagonal(self) -> Array: ...

    def restricted(self, kept: Array) -> Self:
        """The rows and columns in the mask `kept`."""

    def factorise(self, ridge: Array) -> Factor:
        """Of the matrix + diag(ridge). Raises SingularError unless that is positive definite."""


@checkpoint_key("DenseMatrix")
@dataclass(frozen=True)
class DenseMatrix:
    values: Array

    def __len__(self) -> int:
        return len(self.values)

    def __matmul__(self, right: Array) -> Array:
        product: Array = self.values @ right
        return product

    def diagonal(self) -> Array:
        return self.values.diagonal()

    def restricted(self, kept: Array) -> "DenseMatrix":
        return DenseMatrix(self.values[np.ix_(kept, kept)])

    def factorise(self, ridge: Array) -> Factor:
        return CholeskyFactor(self.values, ridge)


def gram_root(matrix: Array) -> tuple[Array, Array]:
    """R (rank, size) with RᵀR = matrix to rounding, and the `rank` columns in which R is triangular.

    Columns that are independent by less than about 1e-7 of their norm count as dependent.
    """
    lower, scales, rank, order = _pivoted(matrix)
    root = np.empty((rank, len(matrix)))
    root[:, order] = np.triu(lower[:, :rank].T)
    root *= scales
    return root, order[:rank]


def gram_rank(matrix: Array, eps: float = blas.EPS) -> int:
    return _pivoted(matrix, eps)[2]


def _pivoted(matrix: Array, eps: float = blas.EPS) -> tuple[Array, Array, int, Array]:
    lower, scales = _unit_diagonal(matrix)
    return lower, scales, *blas.pivoted_cholesky_in_place(lower, 4 * eps * max(len(matrix), 64))


@lru_cache(maxsize=1)
def probes(rows: int) -> Array:
    """A few fixed random columns, scaled so that |M probes| estimates M's Frobenius norm."""
    columns = np.random.default_rng(0).standard_normal((rows, 8)) / np.sqrt(8)
    columns.flags.writeable = False
    return columns


def leans_on_ridge(factor: Factor, ridge: Array) -> bool:
    """False when the matrix would surely be positive definite without diag(ridge): trace(A⁻¹ ridge) « 1."""
    return bool(blas.column_squares(factor.whiten(np.sqrt(ridge)[:, None] * probes(factor.size))).sum() > 0.05)


def has_full_rank(factor: Factor, ridge: Array) -> bool:
    """True when the matrix is surely positive definite without diag(ridge). Costs two solves.

    A null vector would give ridge^½ A⁻¹ ridge^½ an eigenvalue of 1. The probes pass through that twice, which leaves
    so little of the small eigenvalues that the bound can be tight: they miss one null vector in 10⁹.
    """
    if factor.condition > 1e12:
        return False
    roots = np.sqrt(ridge)[:, None]
    once = roots * factor.solve(roots * probes(factor.size))
    return bool(np.square(roots * factor.solve(roots * once)).sum() < 0.0025)


@checkpoint_key("Band", vectors="basis")
@dataclass(frozen=True)
class Eigenbasis:
    """One basis W that diagonalises M + alpha diag(penalty) for several alphas.

    A plain eigendecomposition of M loses the small eigenvalues when columns are badly scaled.
    This one is taken after whitening by the factor at a small alpha, the `anchor`, so scales do not matter.
    """

    positions: Array
    anchor: float
    vectors: Array
    growth: Array
    condition: float

    def gains(self, alpha: float) -> Array:
        """g (rank,) with (M + alpha diag(penalty))⁻¹ = W diag(g) Wᵀ."""
        return 1.0 / (1.0 + (alpha - self.anchor) * self.growth)


class _EigenbasisFactor(Factor):
    """An eigenbasis's factor at one alpha."""

    def __init__(self, eigenbasis: Eigenbasis, alpha: float) -> None:
        self._basis, self._roots = eigenbasis.vectors, np.sqrt(eigenbasis.gains(alpha))[:, None]
        self.size, self.rank = eigenbasis.vectors.shape
        self.condition = eigenbasis.condition
        self.slack = float(self._roots.max() / self._roots.min()) ** 2 if self.rank else 1.0

    def whiten(self, right: Array) -> Array:
        return self._roots * (self._basis.T @ right)

    def expand(self, whitened: Array) -> Array:
        return self._basis @ (self._roots * whitened)


def eigenbasis_from(factor: Factor, anchor: float, penalty: Array, alphas: Array, positions: Array) -> Eigenbasis:
    """The eigenbasis of as many of alphas[positions] (ascending) as `factor`, made at `anchor`, can serve.

    Costs about 10 size³ flops and five matrices.
    """
    basis, growth = factor.matrix(), np.zeros(factor.rank)
    if len(positions) > 1:
        whitened_penalty = np.zeros((factor.rank, factor.rank), order="F")
        blas.add_gram(whitened_penalty, np.sqrt(penalty)[:, None] * basis)
        with threads_safe_for(factor.rank):
            growth, rotation = np.linalg.eigh(whitened_penalty)
        basis, growth = basis @ rotation, np.maximum(growth, 0.0)
    fastest, rises = growth.max(initial=0.0), np.maximum(alphas[positions] - anchor, 0.0)
    served = rises * fastest <= np.minimum(EIGENBASIS_RATIO * (1 + rises * growth.min(initial=fastest)), LARGEST_RISE)
    return Eigenbasis(positions[served], anchor, basis, growth, factor.condition)


@checkpoint_key("FactorFamily")
class FactorFamily:
    """Factors of M + alpha diag(penalty) for the alphas of many targets. Only the latest is kept.

    Up to `most_direct` distinct alphas get a factorisation each; more of them share eigenbases.
    """

    def __init__(self, factorise: Callable[[float], Factor], penalty: Array, most_direct: float) -> None:
        # `factorise` is a method of the system that holds this family. A strong reference would make a cycle, which
        # keeps their matrices until the garbage collector's next round.
        self._factorise, self._penalty, self._most_direct = WeakMethod(factorise), penalty, most_direct
        self._latest: dict[float, Factor] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A weak reference cannot be pickled, and the latest factor need not be."""
        return FactorFamily, (self._factorise(), self._penalty, self._most_direct)

    def at(self, alpha: float) -> Factor:
        if alpha not in self._latest:
            self.release()
            factorise = self._factorise()
            assert factorise is not None
            self._latest[alpha] = factorise(alpha)
        return self._latest[alpha]

    def release(self) -> None:
        self._latest.clear()

    def each(self, alphas: Array) -> Iterator[tuple[float, Array, Callable[[], Factor]]]:
        """Each distinct alpha, the targets that have it, and its factor.

        The factor comes behind a call, so that a loop's variable does not keep the previous one alive.
        """
        if len(alphas) == 1:
            yield alphas[0], np.arange(1), partial(self.at, alphas[0])
            return
        distinct, group = np.unique(alphas, return_inverse=True)
        members = np.split(np.argsort(group, kind="stable"), np.cumsum(np.bincount(group))[:-1])
        left = np.arange(len(distinct))
        while len(left) > self._most_direct:
            anchor = float(distinct[left[0]])
            eigenbasis = eigenbasis_from(self.at(anchor), anchor, self._penalty, distinct, left)
            for index in eigenbasis.positions:
                yield distinct[index], members[index], partial(_EigenbasisFactor, eigenbasis, distinct[index])
            left = left[len(eigenbasis.positions) :]
        for index in left:
            yield distinct[index], members[index], partial(self.at, distinct[index])
