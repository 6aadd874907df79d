"""Ridge least squares from a root R of XᵀX, by orthogonal factorisations, at any rank."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from ridgedask.errors import SingularError
from ridgedask.keys import checkpoint_key
from ridgedask.linalg import blas
from ridgedask.linalg.factors import Factor
from ridgedask.linalg.threads import threads_safe_for
from ridgedask.model import Array

# Rounding noise, in units of eps times a column's norm, that even a small factorisation may carry.
BASE_NOISE = 32.0


def noise_level(rows: int, columns: int) -> float:
    """The relative size below which a singular value of scaled columns is taken for rounding."""
    return blas.EPS * (BASE_NOISE + 4 * np.sqrt(columns) + np.sqrt(rows) / 8)


def noise_scales(norms: Array, offsets: Array) -> Array:
    """Column scales for deciding rank. Stored values were rounded before centring, so offsets count."""
    return norms + np.abs(offsets) / BASE_NOISE


@checkpoint_key("RowSpace")
@dataclass(frozen=True)
class RowSpace:
    """Where the solution lies: w = basis z. A basis of None is the whole space.

    `nudged` is an orthonormal basis, in units of `ease`, found again with other rounding errors.
    """

    rank: int
    basis: Array | None = None
    nudged: Array | None = None
    ease: Array | None = None

    def drift_of(self, coef: Array) -> Array:
        """The error (p, t) along directions that X cannot see, so that no residual reveals it."""
        if self.nudged is None or self.ease is None:
            return np.broadcast_to(0.0, coef.shape)
        eased = coef / self.ease[:, None]
        return self.ease[:, None] * np.abs(eased - self.nudged @ (self.nudged.T @ eased))


def _reciprocal_condition(upper: Array) -> float:
    return float(lapack.dtrcon(upper)[0]) if upper.size else 1.0


def _pivoted_root(columns: Array, first: Array, noise: float) -> tuple[Array, Array]:
    """R of a pivoted QR and its order of columns, which starts with the independent ones among `first` (p,).

    The rest of `first` then depend on those alone. Any trace of another column in their relations would
    let an unpenalised column take its place, with a huge coefficient.
    """
    if first.all() or not first.any():
        upper, order = scipy.linalg.qr(columns, mode="r", pivoting=True, check_finite=False)
        return upper[: len(order)], order
    upper = scipy.linalg.qr(columns, mode="r", check_finite=False)[0][: len(first)]
    rotation, corner, order = scipy.linalg.qr(upper[:, first], pivoting=True, check_finite=False)
    rank = int(np.count_nonzero(np.abs(corner.diagonal()) > noise))
    corner[rank:] = 0.0
    upper = np.hstack([corner, rotation.T @ upper[:, ~first]])
    order = np.append(np.flatnonzero(first)[order], np.flatnonzero(~first))
    if rank < len(upper):
        upper[rank:, rank:], rest = scipy.linalg.qr(upper[rank:, rank:], mode="r", pivoting=True, check_finite=False)
        upper[:rank, rank:], order[rank:] = upper[:rank, rank + rest], order[rank + rest]
    return upper, order


def row_space(root: Array, scales: Array, penalty: Array, noise: float) -> RowSpace:
    """Decide the rank of root (m, p) on scaled columns, and span the solutions of least penalty.

    Directions at the noise level are dropped at every alpha, since a small alpha would amplify them.
    Costs 2 m p² flops at full rank, and an SVD besides when the rank may be lower.
    """
    width = root.shape[1]
    if not root.size:
        return RowSpace(0, np.zeros((width, 0)))
    scales = np.where(scales > 0, scales, 1.0)
    with threads_safe_for(width):
        upper, order = _pivoted_root(root / scales, penalty == 0, noise)
        if len(upper) == width and min(_reciprocal_condition(upper), abs(upper[-1, -1])) > 1e3 * width * noise:
            return RowSpace(width)
        singular = scipy.linalg.svdvals(upper, check_finite=False)
        rank = int(np.count_nonzero(singular > noise * max(singular[0], 1.0)))
        if rank == width:
            return RowSpace(width)
        if rank == 0:
            return row_space(root[:0], scales, penalty, noise)
        relations, rounding = _column_relations(upper, rank, noise)
        ease = _ease(scales, penalty)
        sizes = (scales * ease)[order]
        basis, nudged = (_orthonormal_span(each, sizes, order) for each in (relations, relations + rounding))
    return RowSpace(rank, ease[:, None] * basis, nudged, ease)


def _column_relations(upper: Array, rank: int, noise: float) -> tuple[Array, Array]:
    """T (rank, p - rank), the dependent columns in terms of the others, and a sample of its rounding."""
    inverse = scipy.linalg.solve_triangular(upper[:rank, :rank], np.eye(rank), check_finite=False)
    relations = scipy.linalg.solve_triangular(upper[:rank, :rank], upper[:rank, rank:], check_finite=False)
    exposure = np.outer(blas.column_norms(inverse.T), 1.0 + blas.column_norms(relations))
    # In the user's units, noise in a relation would tie a large column to an unrelated small one.
    relations[np.abs(relations) < np.minimum(noise * exposure, 1e-11)] = 0.0
    # Rounding enters before the solve, so it lies along the faint directions, of which a ridge fit uses little.
    norms = blas.column_norms(upper)
    lengths = norms[rank:] + blas.column_norms(norms[:rank, None] * relations)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], relations.shape)
    return relations, (inverse @ signs) * (2 * blas.EPS * lengths) * (relations != 0)


def _ease(scales: Array, penalty: Array) -> Array:
    """penalty^-½, where an unpenalised column is far easier to use than any other, but finitely so."""
    free = penalty == 0
    ease = 1.0 / np.sqrt(np.where(free, 1.0, penalty))
    if free.any() and not free.all():
        ease[free] = 1e10 * (scales * ease)[~free].max() / scales[free].min()
    return ease


def _orthonormal_span(relations: Array, sizes: Array, order: Array) -> Array:
    spanning = np.vstack([np.eye(len(relations)), relations.T]) * sizes[:, None]
    # Sorted rows and pivoted columns keep Householder QR accurate in every row, however small.
    # A row's size is what the larger rows leave of it, since a pivot row that cancels takes an error of eps.
    # Taking square roots keeps the order, but stops what rounding leaves of a huge row from outranking a small one.
    roots = np.sqrt(np.abs(spanning).max(axis=1))
    by_size = scipy.linalg.qr(spanning.T / np.where(roots > 0, roots, 1.0), mode="r", pivoting=True)[1]
    basis = np.empty(spanning.shape)
    basis[order[by_size]] = scipy.linalg.qr(spanning[by_size], mode="economic", pivoting=True)[0]
    return basis


class QRFactor(Factor):
    """QR of [diag(√ridge); root] on a row space. Costs about 6 p³ flops and six p x p matrices."""

    def __init__(self, root: Array, ridge: Array, space: RowSpace) -> None:
        self.size, self.rank, self._basis = root.shape[1], space.rank, space.basis
        if space.basis is None:
            stacked = np.vstack([np.diag(np.sqrt(ridge)), root])
        else:
            stacked = np.vstack([np.sqrt(ridge)[:, None] * space.basis, root @ space.basis])
        # The ridge rows go on top, where a huge alpha cannot swamp the rows that carry y.
        with threads_safe_for(self.size):
            orthogonal, upper = np.linalg.qr(stacked if ridge.any() else stacked[self.size :])
        self._data_rows = orthogonal[len(orthogonal) - len(root) :].copy()
        self._lower = np.asfortranarray(upper.T)
        singular = len(upper) < self.rank or not upper.diagonal().all()
        reciprocal = 0.0 if singular else _reciprocal_condition(upper / blas.column_norms(upper))
        if singular or (space.basis is None and reciprocal < blas.EPS / 8):
            raise SingularError(
                "The QR factor is singular to working precision: the columns of X are dependent. "
                'Use solver="auto" or solver="svd" for the minimum-norm solution.'
            )
        self.condition = 1.0 / max(reciprocal, blas.EPS**2)

    def project(self, targets: Array, scales: Array | None = None) -> Array:
        """whiten(rootᵀ diag(scales) targets) for targets (m, t), without squaring the condition number."""
        return (self._data_rows.T if scales is None else self._data_rows.T * scales) @ targets

    def whiten(self, right: Array) -> Array:
        return blas.solve_lower(self._lower, right if self._basis is None else self._basis.T @ right)

    def expand(self, whitened: Array) -> Array:
        solution = blas.solve_lower(self._lower, whitened, transpose=True)
        return solution if self._basis is None else self._basis @ solution
