"""The Nystrom approximation: a primal fit on features that each task computes from its own rows."""

from dataclasses import dataclass, replace
from typing import TypeVar

from ridgedask.fitting.job import Fit, Job
from ridgedask.fitting.kernel_ridge.exact import KernelFit, about, best_of, kernel_fit
from ridgedask.fitting.kernel_ridge.rows import inspected
from ridgedask.fitting.recipes import fit_linear, search_linear
from ridgedask.fitting.validation.search import SearchJob, Selection
from ridgedask.linalg.kernel_ridge.functions import Kernel
from ridgedask.linalg.kernel_ridge.nystrom import SWAMPED, FeatureMap
from ridgedask.model import Array, LinearModel
from ridgedask.planning.sweep import Sweep
from ridgedask.sources.featurised import Featurised

AnyJob = TypeVar("AnyJob", bound=Job)


@dataclass(frozen=True)
class Landmarks:
    """The rows of X at sorted `indices`, which `sweep` fetches."""

    indices: Array
    sweep: Sweep


class _Mapping:
    def __init__(self, job: Job, landmarks: Landmarks) -> None:
        self._indices, self._job = landmarks.indices, job
        self._rows = inspected(job.data.x, landmarks.sweep, job.runner, landmarks.indices)

    def mapped(self, job: AnyJob, kernel: Kernel) -> tuple[AnyJob, FeatureMap]:
        source = self._rows.source
        kernel = about(kernel, self._rows.mean, job.objective.fit_intercept)
        features = FeatureMap.of(kernel, source.standalone_reader(*source.whole).read(*source.whole))
        x = Featurised(job.data.x, job.runner.executor.share(features), len(self._indices))
        return replace(job, data=replace(job.data, x=x)), features

    def finished(self, fit: Fit, features: FeatureMap, alphas: Array) -> KernelFit:
        """The coefficients of the features become those of the landmarks."""
        model = LinearModel(features.root @ fit.model.coef, fit.model.intercept)
        found = replace(fit.diagnostics, constant_columns=[])
        weight = fit.summary.weight if fit.summary else self._job.data.x.shape[0]
        if (error := max(features.error(alpha, weight) for alpha in alphas)) > found.error:
            found = replace(found, error=error, remedy=SWAMPED)
        fit = Fit(model, found)
        return replace(kernel_fit(self._job, fit, features.kernel, self._rows.source), indices=self._indices)


def fit_nystrom(job: Job, kernel: Kernel, landmarks: Landmarks, alphas: Array) -> KernelFit:
    mapping = _Mapping(job, landmarks)
    job, features = mapping.mapped(job, kernel)
    return mapping.finished(fit_linear(job, alphas), features, alphas)


def search_nystrom(job: SearchJob, kernels: list[Kernel], landmarks: Landmarks) -> tuple[Selection, list[Array]]:
    """The best kernel's selection, and every kernel's scores. An automatic grid is the first kernel's."""
    mapping, scores, doubt, best = _Mapping(job, landmarks), [], 0.0, None
    for kernel in kernels:
        mapped, features = mapping.mapped(job, kernel)
        selection = search_linear(mapped)
        scores.append(selection.scores)
        if best_of(scores) == len(scores) - 1:
            chosen = selection.alphas[selection.scores.argmax(axis=0)]
            best = replace(selection, fit=selection.fit and mapping.finished(selection.fit, features, chosen))
        job, doubt = replace(job, alphas=selection.alphas), max(doubt, selection.doubt)
        del mapped, features, selection
    assert best is not None
    return replace(best, doubt=doubt), scores
