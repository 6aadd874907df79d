"""Variance components from the dual's kernel, which the solve then uses at their alphas."""

from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add

import numpy as np

from ridgedask.errors import MemoryLimitError
from ridgedask.linalg import blas
from ridgedask.linalg.dual import DualSystem
from ridgedask.linalg.factors import gram_root
from ridgedask.linalg.moments import centred
from ridgedask.linalg.orthogonal import noise_level
from ridgedask.linalg.systems import ROUNDING
from ridgedask.linalg.variances.contrasts import (
    Contrasts,
    FixedEffects,
    from_kernel,
    from_root,
    has_many_targets,
    kernel_noise,
)
from ridgedask.linalg.variances.criteria import Spectrum
from ridgedask.linalg.variances.posterior import Posterior
from ridgedask.methods.base import Fit, FitSpec, Job
from ridgedask.methods.dual import Dual
from ridgedask.methods.dual.coefficients import coefficients_for
from ridgedask.methods.dual.fit import solve_dual, target_loader
from ridgedask.methods.dual.stages import DualStage, dual_ladder, view_for
from ridgedask.methods.ladder import Ladder
from ridgedask.methods.variances.deviations import dual_posterior_bytes, plan_deviations
from ridgedask.methods.variances.results import FIGURE_BYTES, Variances, kept_note
from ridgedask.model import Array
from ridgedask.planning.passes import Planner
from ridgedask.planning.schedule import Schedule, Step

# A column whose squares are under this many times the kernel's noise may be lost in it.
FAINT = 1e3


@dataclass(frozen=True)
class DualWithVariances:
    """A decomposition holds at most three matrices, so it fits wherever the solve does."""

    is_tiled: bool = False

    def plan(self, planner: Planner, spec: FitSpec) -> Schedule:
        if self.is_tiled:
            raise MemoryLimitError(f"{spec.variance_option} has no tiled form.")
        (n, p, t), planner = planner.shape, planner.keeping(FIGURE_BYTES * planner.shape[2])
        if not spec.uncertainty:
            return Dual().plan(planner.keeping(8 * n**2 * has_many_targets(n, t)), spec)
        # This counts twice the coefficients' size, so it never fits where they would be lazy.
        kept = dual_posterior_bytes(spec, (n, p, t), spec.parts)
        plain = Dual().plan(planner.keeping(kept), spec)
        passes = plain.passes | {"deviations": Step(plan_deviations(plain.planner, spec, spec.parts))}
        copying = f"The deviations of predictions read this X again, so saving the model copies its {n * p:,} values."
        return replace(plain, passes=passes, notes=[*plain.notes, f"{kept_note(kept)} {copying}"])

    def fit(self, job: Job, alphas: Array) -> Fit:
        weights, targets, coef = job.load_weights(), target_loader(job), coefficients_for(job)
        ladder = dual_ladder(job, view_for(job, weights, weights > 0))
        estimation, parts, diagnostics = _Estimation(job, ladder), [], []
        for index, block in enumerate(job.blocks):
            found = estimation.of(targets(index), alphas[block])
            parts.append((found, np.arange(block.start, block.stop)))
            diagnostics.append(solve_dual(job, ladder, targets(index), found["alpha"], coef, block, estimation.rank))
        return Fit(coef.model(), reduce(add, diagnostics), variances=Variances.joined(parts, len(alphas)))


@dataclass(frozen=True)
class _Decomposed:
    """`signal` sums the variances of Z's columns. It `is_swamped` if a few of them may hide the others' eigenvalues."""

    contrasts: Contrasts
    signal: float
    is_swamped: bool


class _Estimation:
    """Finds the variances of one block of targets after another. Those with the same rows share their eigenvectors.

    `rank` is X's on the rows of the latest block's first set of targets.
    """

    def __init__(self, job: Job, ladder: Ladder[DualStage]) -> None:
        self._job, self._ladder = job, ladder
        self._kept: dict[bytes, _Decomposed] = {}
        self.rank: int | None = None

    def of(self, y: Array, alphas: Array) -> Variances:
        """For y (n, t), from the first stage that is accurate enough. A later block keeps the first one's stage."""
        may_climb = not self._kept and self._has_room_for_svd()
        found = self._ladder.climb(
            partial(self._attempt, y, alphas, dict(self._kept)),
            lambda found: not found.is_inaccurate.any(),
            lambda: may_climb,
        )
        for each in found.posteriors:
            # The data explains nearly all of a prior variance that is far above σ², and the difference cancels.
            own = found["alpha"][each.targets]
            found["error"][each.targets] += ROUNDING * each.values.max(initial=0.0) / np.where(own > 0, own, np.inf)
        return found

    def _has_room_for_svd(self) -> bool:
        try:
            self._job.schedule.planner.solve(self._job.data.x.shape[0], self._job.blocks[0].stop, "qr")
        except MemoryLimitError:
            return False
        return True

    def _attempt(self, y: Array, alphas: Array, earlier: dict[bytes, _Decomposed]) -> Variances:
        self._kept, self.rank, parts = dict(earlier), None, []
        for targets, stage in self._ladder.state.by_rows(y):
            parts.append((self._on_rows(stage, y[np.ix_(stage.view.used, targets)], alphas[targets]), targets))
            del stage
        return Variances.joined(parts, len(alphas))

    def _on_rows(self, stage: DualStage, y: Array, alphas: Array) -> Variances:
        spec, weights, key = self._job.spec, stage.system.weights, stage.view.used.tobytes()
        y = np.sqrt(weights)[:, None] * (centred(y, weights)[0] if spec.objective.fit_intercept else y)
        if decomposed := self._kept.get(key):
            rotated = decomposed.contrasts.of(y)
        else:
            decomposed, rotated = self._decompose(stage, y)
        contrasts = decomposed.contrasts
        if contrasts.left is not None and (spec.uncertainty or spec.row_sets == 1):
            self._kept[key] = decomposed
        # The eigenvectors of zero mix with the next ones, and so take up a little of a y that X fits exactly.
        mixing = min(noise_level(*y.shape) + contrasts.error(np.zeros(1))[0], 1e-7)
        squares, outside = blas.column_squares(y), np.zeros(len(alphas))
        spectrum = Spectrum.of(contrasts.values, rotated, outside, mixing**2 * squares, len(y), contrasts.fixed)
        found = Variances.of(spectrum, spec.criterion, alphas, decomposed.signal)
        found["error"][:] = np.inf if decomposed.is_swamped else contrasts.error(found["alpha"])
        # Where the fixed effects explain nearly all of y, the contrasts are a small difference.
        found["error"][:] += ROUNDING * np.sqrt(squares / np.where(spectrum.total > 0, spectrum.total, np.inf))
        if self.rank is None:
            self.rank = len(spectrum.values) + contrasts.fixed - spec.objective.fit_intercept
        if not spec.uncertainty:
            return found
        assert contrasts.left is not None
        known = contrasts.values, contrasts.left, stage.view.weights * stage.view.used, contrasts.inverse
        return replace(found, posteriors=(Posterior(np.arange(len(alphas)), *known, *np.empty((3, 0))),))

    def _decompose(self, stage: DualStage, y: Array) -> tuple[_Decomposed, Array]:
        """Also gives the contrasts of the weighted y."""
        system, spec = stage.system, self._job.spec
        block, weights, ones = system.block, system.weights, int(spec.objective.fit_intercept)
        design = block if isinstance(system, DualSystem) else system.design
        roots, shares, is_fixed = np.sqrt(weights)[:, None], weights / weights.sum(), design.penalty == 0
        offsets = np.pad(np.sqrt(weights.sum()) * block.means[block.penalty == 0], (0, ones))
        columns = roots * np.pad(design.values[:, is_fixed], ((0, 0), (0, ones)), constant_values=1.0)
        fixed = FixedEffects(columns, offsets, noise_level(*columns.shape))
        z, noise = design.values[:, ~is_fixed] / np.sqrt(design.penalty[~is_fixed]), 0.0
        signal = float(shares @ blas.column_squares(centred(z, weights)[0].T)) if z.size else 0.0
        if isinstance(system, DualSystem):
            kernel = system.kernel.values
            assert kernel is not None
            signal += max(float(shares @ kernel.diagonal() - shares @ kernel @ shares), 0.0)
            if not z.size or not self._has_room_for_svd():
                weighted = np.multiply(kernel, roots, order="F")
                weighted *= roots.T
                blas.add_gram(weighted, (roots * z).T)
                keeps_vectors = spec.uncertainty or has_many_targets(len(stage.view.used), self._job.data.y.shape[1])
                contrasts, rotated = from_kernel(weighted, fixed, y, keeps_vectors)
                is_faint = stage.largest.squares.min(initial=np.inf) * weights.sum() < FAINT * contrasts.noise
                return _Decomposed(contrasts, signal, bool(is_faint and not contrasts.values.all())), rotated
            # The columns that would swamp the kernel stand beside its root.
            z, noise = np.hstack([z, gram_root(kernel)[0].T]), kernel_noise(float(weights @ kernel.diagonal()))
        contrasts = from_root(roots * z, fixed, False, noise)
        return _Decomposed(contrasts, signal, False), contrasts.of(y)
