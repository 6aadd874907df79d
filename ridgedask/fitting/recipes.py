"""The recipe that a schedule calls for."""

from ridgedask.fitting.dual import fit_dual
from ridgedask.fitting.job import Fit, Job
from ridgedask.fitting.primal import fit_primal
from ridgedask.fitting.rough import fit_rough
from ridgedask.fitting.tiled.dual import fit_tiled_dual
from ridgedask.fitting.tiled.primal import fit_tiled_primal
from ridgedask.fitting.tiled.validation import search_tiled
from ridgedask.fitting.validation.dual import DualSearch
from ridgedask.fitting.validation.primal import search_primal
from ridgedask.fitting.validation.search import SearchJob, Selection
from ridgedask.model import Array


def fit_linear(job: Job, alphas: Array) -> Fit:
    if job.schedule.is_rough:
        return fit_rough(job, alphas)
    if job.schedule.form == "primal":
        return fit_tiled_primal(job, alphas) if job.schedule.tiling else fit_primal(job, alphas)
    return fit_tiled_dual(job, alphas) if job.schedule.tiling else fit_dual(job, alphas)


def search_linear(job: SearchJob) -> Selection:
    if job.schedule.tiling:
        return search_tiled(job)
    return search_primal(job) if job.schedule.form == "primal" else DualSearch(job).run()
