"""Faults that no estimate of rounding errors sees: a cell that swamps its column, and a result that underflows."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from ridgedask.errors import MemoryLimitError
from ridgedask.graphs.passes import Pass
from ridgedask.graphs.runner import Runner
from ridgedask.linalg.outliers import SWAMPING, MagnitudeAccumulator
from ridgedask.methods.base import TOLERANCE, Fit, FitSpec, KernelFit, planner_for
from ridgedask.methods.driver import Selection
from ridgedask.planning.layout import ROWS
from ridgedask.planning.passes import Planner
from ridgedask.planning.sparse import SparseCost
from ridgedask.planning.sweep import Sweep, Workload
from ridgedask.sources.dataset import Dataset, checked_weights
from ridgedask.sources.labels.schema import TableSchema

# Below this, a float64 has under half its digits.
LEAST_COEFFICIENT = 1e-315


def _plan_magnitudes(planner: Planner, axis: int, is_sparse: bool) -> Sweep:
    """The largest and the typical size in each column."""
    breadth, is_by_rows = planner.x.shape[1 - axis], axis == ROWS
    work = Workload("huge values", axis, 100 * breadth, 20 * breadth + 128, 128 * breadth * is_by_rows)
    sparse = SparseCost(8, 128) if is_sparse else None
    return (
        planner.by_rows(work, 0, sparse)
        if is_by_rows
        else planner.sweep(replace(work, shared_bytes=8 * breadth), sparse)
    )


def is_suspect(fit: Fit, selection: Selection | None, rows: int, spec: FitSpec) -> bool:
    """Whether it is inaccurate, or has dropped directions, as a huge row would make it."""
    # Cholesky drops nothing in silence, and when it is named, its warning says what would take further passes.
    if spec.solver == "cholesky":
        return False
    if selection and (selection.is_suspect or selection.error):
        return True
    found, fit_intercept = fit.diagnostics, spec.objective.fit_intercept
    full = min(rows - fit_intercept, len(fit.model.coef) - len(found.constant_columns) * fit_intercept)
    may_drop = found.solver == "svd" or "dominant columns" in found.steps
    return found.error > TOLERANCE or (may_drop and (found.rank or 0) < full)


def huge_cell_message(data: Dataset, first: Sweep, runner: Runner) -> str | None:
    """Names the cell that most exceeds its column, if by enough to matter. Reads X as the fit's `first` pass did."""
    try:
        sweep = _plan_magnitudes(planner_for(data, runner.resources), first.axis, bool(first.nonzeros))
    except MemoryLimitError as refused:
        return f"A huge value in X may have spoilt the result, and the pass to look for one does not fit. {refused}"
    if sweep.axis == ROWS:
        work = Pass(sweep, data.x, partial(MagnitudeAccumulator, None), [(data.weights, slice(0, 1), checked_weights)])
    else:
        weights = runner.load(data.weights, slice(0, 1), checked_weights) if data.weights else np.ones(data.x.shape[0])
        work = Pass(sweep, data.x, partial(MagnitudeAccumulator, weights))
    cell = runner.reduce(work).worst()
    excess, column, schema = cell.excess()[0], int(cell.columns[0]), data.x.schema
    if excess < math.log(SWAMPING):
        return None
    name = f" ({schema.owner_names()[column]!r})" if isinstance(schema, TableSchema) else ""
    return (
        f"X has a value of size {cell.largest[0]:.3g} at row {cell.rows[0]}, column {column}{name}, counting from 0. "
        f"It is about 1e{excess / math.log(10):.0f} times the rest of its column, which rounding loses beside it, so "
        "the coefficients and any validation scores may be wrong. If it stands for a gap, open X with "
        "missing_value=, or make it NaN. Otherwise leave its row out."
    )


def underflow_message(fit: Fit) -> str | None:
    """Coefficients are about y / X, or y / X² with a kernel, and X is under 1e150. So only a faint y can lose them."""
    coef, found = fit.model.coef, fit.diagnostics
    if not isinstance(coef, np.ndarray) or found.rank == 0:
        return None
    for target in np.flatnonzero(
        (found.spreads > 0) & (found.spreads < (1e-8 if isinstance(fit, KernelFit) else 1e-140))
    ):
        if np.abs(coef[:, target]).max() < LEAST_COEFFICIENT:
            return f"The coefficients of target {target} may have underflowed float64. Scale y up, or X down."
    return None
