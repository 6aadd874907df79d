"""The Nystrom approximation: a pass for the landmarks, then a primal fit on features that each task computes."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from ridgedask.linalg.kernels import SWAMPED, Kernel, NystromFeatures
from ridgedask.methods.base import Fit, FitSpec, Job, KernelFit, Scored, SearchJob, SearchSpec
from ridgedask.methods.driver import AnyJob
from ridgedask.methods.kernel.rows import inspected, kernel_fit, plan_inspection, shifted_kernel
from ridgedask.methods.linear import choose_form, with_room_for_search
from ridgedask.methods.primal import Primal
from ridgedask.model import Array, LinearModel
from ridgedask.planning.layout import COLUMNS, Layout
from ridgedask.planning.passes import Planner
from ridgedask.planning.schedule import Schedule, Step, planned, repeated
from ridgedask.sources.views.transformed import Featurised


class Nystrom:
    def plan(self, planner: Planner, spec: FitSpec) -> Schedule:
        assert spec.landmarks is not None
        components = len(spec.landmarks)
        planner = replace(planner, x=replace(planner.x, mapped_width=components))
        return planned(partial(_schedule, spec), planner.keeping(_landmark_bytes(planner.x) + 8 * components**2))

    def fit(self, job: Job, alphas: Array) -> Fit:
        landmarks = _Landmarks(job)
        job, features = landmarks.mapped(job, job.spec.kernels[0])
        return landmarks.fit(partial(Primal().fit, job), features, alphas)

    def held_out(self, job: SearchJob) -> Iterator[Scored]:
        """An automatic grid is found for the first kernel, and the others reuse it."""
        landmarks = _Landmarks(job)
        for kernel in job.spec.kernels:
            mapped, features = landmarks.mapped(job, kernel)
            (scored,) = Primal().held_out(mapped)
            job = replace(job, spec=replace(job.spec, grid=scored.alphas))
            yield replace(scored, refit=partial(landmarks.fit, scored.refit, features), holds_memory=True)
            del mapped, features, scored


def _landmark_bytes(x: Layout) -> int:
    return 8 * x.mapped_width * x.shape[COLUMNS]


def _eigendecomposition_peak(planner: Planner) -> int:
    """Of the landmarks' eigendecomposition. Their kernel takes them as float64, and copies both its arguments."""
    components = planner.x.mapped_width
    cause = f"The eigendecomposition for {components:,} components"
    return planner.client_peak(3 * _landmark_bytes(planner.x) + 32 * components**2, cause, "use fewer components")


def _schedule(spec: FitSpec, planner: Planner) -> Schedule:
    _eigendecomposition_peak(with_room_for_search(planner, spec) if isinstance(spec, SearchSpec) else planner)
    linear = choose_form(replace(spec, form="primal"), planner)
    first = plan_inspection(linear.planner.keeping(_landmark_bytes(planner.x)), "the landmarks")
    passes = {"landmarks": Step(first)} | repeated(linear.passes, len(spec.kernels))
    reason = f"the Nystrom approximation is a linear fit on {planner.x.mapped_width:,} features"
    client_bytes = max(linear.client_bytes, _eigendecomposition_peak(linear.planner))
    return replace(linear, passes=passes, reason=reason, client_bytes=client_bytes)


class _Landmarks:
    def __init__(self, job: Job) -> None:
        assert job.spec.landmarks is not None
        self._indices, self._job = job.spec.landmarks, job
        self._rows = inspected(job.data.x, job.schedule.sweep("landmarks"), job.runner, self._indices)

    def mapped(self, job: AnyJob, kernel: Kernel) -> tuple[AnyJob, NystromFeatures]:
        source = self._rows.source
        kernel = shifted_kernel(kernel, self._rows.mean, job.objective.fit_intercept)
        features = NystromFeatures.of(kernel, source.standalone_reader(*source.whole).read(*source.whole))
        x = Featurised(job.data.x, features, job.runner.executor.share(features))
        return replace(job, data=replace(job.data, x=x)), features

    def fit(self, fit_features: Callable[[Array], Fit], features: NystromFeatures, alphas: Array) -> KernelFit:
        """The coefficients of the features become those of the landmarks."""
        fit = fit_features(alphas)
        model = LinearModel(features.root @ fit.model.coef, fit.model.intercept)
        found = replace(fit.diagnostics, constant_columns=[])
        weight = fit.summary.weight if fit.summary else self._job.data.x.shape[0]
        if (error := max(features.error(alpha, weight) for alpha in alphas)) > found.error:
            found = replace(found, error=error, remedy=SWAMPED)
        fit = Fit(model, found)
        return replace(kernel_fit(self._job, fit, features.kernel, self._rows.source), indices=self._indices)
