"""The standard deviations of the coefficients. The primal has what they need, and the dual takes a pass over X.

That pass serves all targets. It also notes a checksum of each column, since predictions' deviations read X again.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from ridgedask.errors import StoreError
from ridgedask.graphs.passes import Pass
from ridgedask.graphs.runner import Runner
from ridgedask.keys import checkpoint_key
from ridgedask.linalg.accumulate import SlabBuffer
from ridgedask.linalg.columns import ColumnView, scaled_dense
from ridgedask.linalg.variances.posterior import Posterior
from ridgedask.methods.base import FitSpec, planner_for
from ridgedask.methods.kernel.rows import row_checksums
from ridgedask.methods.variances.results import READING_FLOPS, Variances
from ridgedask.model import Array, Objective
from ridgedask.planning.layout import COLUMNS
from ridgedask.planning.passes import Planner
from ridgedask.planning.sweep import Sweep, Workload
from ridgedask.sources.base import Source
from ridgedask.sources.dataset import Dataset
from ridgedask.sources.views.transformed import Mapped, Transposed


def dual_posterior_bytes(spec: FitSpec, shape: tuple[int, int, int], parts: int) -> int:
    """Each part's eigenvectors, means and scales; the deviations, with their copy; and the checksums."""
    n, p, t = shape
    return 8 * (parts * (n * (n + spec.unpenalised + 4) + 2 * p) + p * (2 * t + 1))


def plan_deviations(planner: Planner, spec: FitSpec, parts: int) -> Sweep:
    """The planner must already keep the posteriors, of which a worker needs its own copy."""
    n, _, t = planner.shape
    sums, line = 8 * parts * n * (spec.unpenalised + 2), 8 * (t + 2 * parts + 1)
    work = Workload(
        "the standard deviations",
        COLUMNS,
        line_flops=2 * n * (parts * n + t),
        slab_line_bytes=48 * n + 32 * t,
        result_bytes=sums,
        result_line_bytes=line,
        shared_bytes=8 * parts * n**2 * planner.resources.is_cluster,
        scratch_bytes=48 * n * t,
        merge_flops=READING_FLOPS * parts * n**2,
        slab_factor=2,
        in_any_order=True,
        lag_bytes=sums,
        lag_line_bytes=line,
    )
    return planner.sweep(work)


@checkpoint_key("ColumnVariances")
class _ColumnVariances:
    """For a run of c columns: their checksums, and for each posterior their means and scales (2, c), their variances
    over σ² (c, its targets), and their part of `crossed_by`.
    """

    def __init__(self, objective: Objective, posteriors: list[Posterior], alphas: Array, columns: slice) -> None:
        self._posteriors, self._alphas, self._first, self._buffer = posteriors, alphas, columns.start, SlabBuffer()
        self._views = [
            ColumnView(objective, each.weights, each.weights > 0, objective.unpenalised()) for each in posteriors
        ]
        count = columns.stop - columns.start
        self._checksums = np.empty(count, np.uint32)
        self._found = [
            (
                np.empty((2, count)),
                np.empty((count, len(each.targets))),
                np.zeros((len(each.vectors), each.inverse.shape[1] + 1)),
            )
            for each in posteriors
        ]

    def add(self, x: Array, start: int) -> None:
        columns = np.arange(start, start + x.shape[1])
        self._checksums[columns - self._first] = row_checksums(x.T)
        for posterior, view, (scaling, variances, crossed) in zip(
            self._posteriors, self._views, self._found, strict=True
        ):
            scaled = scaled_dense(x, columns, view, self._buffer)
            loadings = posterior.weighted(scaled.z.T) @ posterior.vectors
            scaling[:, columns - self._first] = scaled.mean.value, scaled.scales
            of_z = posterior.variances(loadings, np.ones(len(columns)), None, self._alphas[posterior.targets])
            variances[columns - self._first] = of_z * scaled.scales[:, None] ** 2
            crossed += posterior.crossed_by(loadings, scaled.mean.value, scaled.scales)

    def is_finite(self) -> bool:
        """The fit's earlier passes have seen every value."""
        return True

    def result(self) -> tuple[Array, list[tuple[Array, Array, Array]]]:
        return self._checksums, self._found


def _unchanged(checksums: Array, name: str, features: slice, samples: slice, block: Array) -> Array:
    if len(changed := np.flatnonzero(row_checksums(block) != checksums[features])):
        raise StoreError(
            f"The deviations of predictions are computed from the training X ({name}), whose column "
            f"{features.start + changed[0]:,} has changed since the fit. Fit again, and save the model to make it "
            "independent of X."
        )
    return block[:, samples]


def _finished(posterior: Posterior, crossed: Array, alphas: Array, variances: Array) -> Posterior:
    """Fills in the `variances` (p + 1, t) of its fixed columns and its intercepts."""
    posterior = replace(posterior, crossed=crossed[:, :-1])
    rows = np.ix_(np.append(posterior.fixed, -1), posterior.targets)
    variances[rows] = posterior.fixed_variances(crossed[:, -1], alphas[posterior.targets])
    return posterior


def _in_a_pass(
    duals: list[Posterior], alphas: Array, variances: Array, data: Dataset, spec: FitSpec, runner: Runner
) -> tuple[list[Posterior], Source]:
    x, planner = data.x, planner_for(data, runner.resources)
    planner = planner.keeping(variances.nbytes + dual_posterior_bytes(spec, planner.shape, len(duals)))
    work = Pass(plan_deviations(planner, spec, len(duals)), x, partial(_ColumnVariances, spec.objective, duals, alphas))
    checksums, scaling = np.empty(x.shape[1], np.uint32), np.empty((len(duals), 2, x.shape[1]))
    crossed = [np.zeros((len(each.vectors), each.inverse.shape[1] + 1)) for each in duals]
    for columns, (checksums[columns], parts) in runner.stream(work):
        for index, (own_scaling, own_variances, own_crossed) in enumerate(parts):
            scaling[index, :, columns], variances[columns, duals[index].targets] = own_scaling, own_variances
            crossed[index] += own_crossed
    finished = [
        _finished(replace(each, means=means, scales=scales), sums, alphas, variances)
        for each, (means, scales), sums in zip(duals, scaling, crossed, strict=True)
    ]
    return finished, Mapped(partial(_unchanged, checksums, x.name), [Transposed(x)], x.shape[0], x.dtype)


def with_deviations(
    found: Variances, features: int, reading: tuple[Dataset, FitSpec, Runner] | None = None
) -> Variances:
    """`reading` is what the dual's pass needs. Costs 2 n² p flops for each dual posterior."""
    if not found.posteriors:
        return found
    alphas, posteriors, training = found["alpha"], [], None
    variances = np.full((features + 1, len(alphas)), np.nan)
    for each in (each for each in found.posteriors if not each.is_dual):
        variances[:-1, each.targets] = (
            each.variances(each.vectors, 0.0, None, alphas[each.targets]) * each.scales[:, None] ** 2
        )
        posteriors.append(_finished(each, each.crossed_by(each.vectors, each.means, each.scales), alphas, variances))
    if duals := [each for each in found.posteriors if each.is_dual]:
        assert reading
        duals, training = _in_a_pass(duals, alphas, variances, *reading)
    deviations = np.sqrt(variances, out=variances)
    deviations *= np.sqrt(found["residual_variance"])
    return replace(found, posteriors=(*posteriors, *duals), deviations=deviations, training=training)
