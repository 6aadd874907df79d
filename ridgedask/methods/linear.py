"""Choose the form of a linear fit, whether its matrix is tiled, and whether its coefficients are held."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from ridgedask.errors import MemoryLimitError
from ridgedask.methods.banded import BandedDual, BandedPrimal
from ridgedask.methods.banded.standings import BandedSpec
from ridgedask.methods.base import Fit, FitSpec, Job, Method, Scored, SearchJob, SearchSpec
from ridgedask.methods.dual import Dual
from ridgedask.methods.primal import Primal
from ridgedask.methods.variances.dual import DualWithVariances
from ridgedask.methods.variances.primal import PrimalWithVariances
from ridgedask.model import Array
from ridgedask.planning.layout import USABLE
from ridgedask.planning.passes import Planner
from ridgedask.planning.schedule import Schedule, planned
from ridgedask.planning.spread import EIGENBASIS_FLOPS
from ridgedask.planning.sweep import Shortfall

# Reading one value takes about as long as this many flops.
READ_FLOPS = 100
# From this ratio of features to samples, the dual's smaller system always outweighs its second pass.
SURELY_DUAL = 1.5
# Coefficients that take less than this share of the limit are always held.
LAZY_SHARE = 0.5

FORMS: dict[str, Callable[..., Method]] = {"primal": Primal, "dual": Dual}


def _forms(spec: FitSpec) -> dict[str, Callable[..., Any]]:
    if isinstance(spec, BandedSpec):
        return {"primal": BandedPrimal, "dual": BandedDual}
    return {"primal": PrimalWithVariances, "dual": DualWithVariances} if spec.variance_option else FORMS


def _search_flops(spec: SearchSpec, n: int, p: int, t: int) -> tuple[float, float]:
    """What a search adds to the primal and to the dual. Folds are taken to test each row once."""
    folds, outputs = spec.fold_count, spec.distinct_alphas * t
    if spec.splits is None:
        primal = spec.eigenbases * p**2 * (EIGENBASIS_FLOPS * p + 2 * n) + 2 * p * (p + n) * outputs
        return primal + n * p * READ_FLOPS, spec.eigenbases * EIGENBASIS_FLOPS * n**3 + 2 * n**2 * outputs
    test = n / max(folds, 2)
    # The primal also rotates the test rows' XᵀX, and its errors take p² flops however few those rows are.
    primal = spec.eigenbases * (EIGENBASIS_FLOPS + 4) * p**3 + p**2 * outputs
    dual = spec.eigenbases * EIGENBASIS_FLOPS * (n - test) ** 3 + 2 * (n - test) * test * outputs
    # Standardising gives each of the dual's folds its own kernel.
    return folds * primal, folds * (dual + n**2 * p * spec.objective.standardize)


def _cheaper_form(spec: FitSpec, n: int, p: int, t: int) -> tuple[str, str]:
    """The form that takes less time, and why."""
    primal, dual = f"the primal's {p:,} x {p:,}", f"the dual's {n:,} x {n:,}"
    if p <= n:
        return "primal", f"{primal} system is no larger than {dual}, and takes one pass instead of two"
    primal_flops = n * p * (p + READ_FLOPS) + p**3 / 3 + 2 * p**2 * t
    dual_flops = n * p * (n + 2 * READ_FLOPS) + n**3 / 3 + 4 * n**2 * t
    if isinstance(spec, SearchSpec):
        in_primal, in_dual = _search_flops(spec, n, p, t)
        primal_flops, dual_flops = primal_flops + in_primal, dual_flops + in_dual
    if p >= SURELY_DUAL * n or dual_flops < primal_flops:
        return "dual", f"{dual} system is smaller than {primal}, by enough to pay for its second pass"
    return "primal", f"{dual} system is smaller than {primal}, but not by enough to pay for a second pass"


class Linear:
    """The primal or the dual, whichever suits the shape and the memory limit."""

    def plan(self, planner: Planner, spec: FitSpec) -> Schedule:
        return planned(partial(choose_form, spec), planner)

    def fit(self, job: Job, alphas: Array) -> Fit:
        return _forms(job.spec)[job.schedule.form]().fit(job, alphas)

    def held_out(self, job: SearchJob) -> Iterator[Scored]:
        return _forms(job.spec)[job.schedule.form]().held_out(job)


def choose_form(spec: FitSpec, planner: Planner) -> Schedule:
    if not isinstance(spec, SearchSpec):
        return _first_that_fits(spec, planner)
    planner, splits = with_room_for_search(planner, spec), spec.splits
    chosen = _first_that_fits(spec, planner)
    # The dual keeps one block of targets at a time, so with several each fold and the final fit load them anew.
    loads = 1 if len(chosen.targets) == 2 else 1 + (chosen.y_loads if isinstance(spec, BandedSpec) else spec.fold_count)
    return replace(chosen, client_bytes=max(chosen.client_bytes, splits.peak_bytes if splits else 0), y_loads=loads)


def with_room_for_search(planner: Planner, spec: SearchSpec) -> Planner:
    """The scores and the splits are held throughout."""
    planner, splits = planner.keeping(40 * spec.distinct_alphas * planner.shape[2]), spec.splits
    return replace(planner.keeping(splits.size_in_bytes), carried=splits.task_bytes) if splits else planner


def _first_that_fits(spec: FitSpec, planner: Planner) -> Schedule:
    """Tries in turn: either form with its matrix on the client, the dual with lazy coefficients, and tiles."""
    (n, p, t), asked = planner.shape, spec.form
    form, reason = _cheaper_form(spec, n, p, t) if asked == "auto" else (asked, f'form="{asked}" was asked for')
    if spec.positive and form == "dual":
        form, reason = "primal", "the dual's system is smaller, but positive=True has no dual form"
    held, other = planner.keeping(8 * (p + 4) * t), "dual" if form == "primal" else "primal"
    options = [(False, held, form, reason)]
    if asked == "auto" and not planner.x.mapped_width and not spec.positive:
        options.append((False, held, other, f"the {form} would be faster, but it does not fit the memory limit"))
    is_large = 8 * p * t > LAZY_SHARE * USABLE * planner.resources.client_limit
    ways = [held]
    if form == "dual" and is_large:
        # Coefficients that are held do not depend on an array that its owner may change.
        options += [(True, held, form, reason)] * (planner.x.access == "memory")
        lazy = replace(planner.keeping(8 * (n + 4) * t), is_lazy=True)
        ways = [replace(lazy.keeping(4 * n * t), keeps_residue=True)]
        # Lags need the residue. Any other stored X has always fitted without one, and must not be refused for it.
        ways += [lazy] * (planner.x.access != "memory" and not planner.x.lagging)
        options += [(False, each, form, reason) for each in ways]
    if not planner.x.mapped_width:
        options += [(True, each, form, reason) for each in ways]
    refusals: dict[bool, Shortfall | str] = {}
    for is_tiled, within, chosen, why in options:
        try:
            if is_tiled and spec.positive:
                raise MemoryLimitError("positive=True has no tiled form, nor a dual or an iterative one.")
            if is_tiled and spec.is_orthogonal:
                raise MemoryLimitError(f'solver="{spec.solver}" has no tiled form, but "auto" and "cholesky" have.')
            return replace(_forms(spec)[chosen](is_tiled).plan(within, spec), reason=why)
        except MemoryLimitError as refused:
            if chosen == form:
                (refusals[is_tiled],) = refused.args
    first, last = refusals[False], refusals.get(True, refusals[False])
    if getattr(first, "cause", first) == getattr(last, "cause", last):
        raise MemoryLimitError(last)
    raise MemoryLimitError(first, "Tiles do not help here.", last)
