"""The passes and the memory of a linear fit whose matrix is kept as tiles."""

from dataclasses import replace

from ridgedask.errors import MemoryLimitError
from ridgedask.planning.layout import COLUMNS, ROWS, regular_edges
from ridgedask.planning.passes import MATRICES, Planner
from ridgedask.planning.products import plan_scores
from ridgedask.planning.schedule import Request, Schedule, choose_target_blocks, dual_solution_bytes
from ridgedask.planning.sweep import FLOPS, cuts
from ridgedask.planning.tiling import TileWork, idle_bytes, plan_tiles, right_side_bytes, tile_sweep
from ridgedask.planning.validation import Search, SearchSchedule, in_blocks


def _refuse_orthogonal(request: Request) -> None:
    if request.is_orthogonal:
        raise MemoryLimitError(f'solver="{request.solver}" has no tiled form, but "auto" and "cholesky" have.')


def _tiled(planner: Planner, request: Request, form: str, size: int, triangles: int = 2) -> Schedule:
    """For `size` targets at a time. The matrix is kept beside its factor."""
    (n, p, t), x, is_primal = planner.shape, planner.x, form == "primal"
    side, axis, edges = p if is_primal else n, ROWS if is_primal else COLUMNS, regular_edges(t, size)
    blocks, needed = len(edges) - 1, right_side_bytes(side, size)
    if not is_primal:
        needed += 24 * p + 8 * n * MATRICES["qr"] * request.unpenalised + planner.y.decoding_bytes
    central = planner.centre(needed, f"Solving for {size:,} of the targets in tiles")
    decoding = max(each.decoding_bytes for each in (x, *planner.companions))
    work = TileWork(side, triangles, slabs=2, line_bytes=32 * (size + 8), fixed_bytes=decoding)
    tiling = plan_tiles(work, planner.resources, central, along=x.transposed() if is_primal else x)
    planner = planner.keeping(idle_bytes(tiling, triangles, size))
    slots = planner.resources.processes * planner.resources.threads
    name, slabs = f"the tiles of {'XᵀX' if is_primal else 'XXᵀ'}", cuts(x, axis, tiling.side)
    product = tile_sweep(name, x, axis, slabs, tiling, n * p * side, slots)
    if is_primal:
        passes = [(planner.keeping(needed * (blocks > 1)).summaries("diagonal", size), blocks), (product, 1)]
    else:
        gathering = planner.coefficients(size, dual_solution_bytes(n, request.unpenalised, size, is_tiled=True))
        passes = [(planner.keeping(24 * p).columns(request.unpenalised), 1), (product, 1), (gathering, blocks)]
    tiling = replace(tiling, factorisations=min(request.alphas * blocks, t) if request.alphas > 1 else 1)
    return Schedule(form, planner, edges, passes, central, tiling=tiling)


def schedule_tiled(request: Request, planner: Planner, form: str) -> Schedule:
    _refuse_orthogonal(request)
    return choose_target_blocks(planner.shape[2], lambda size: _tiled(planner, request, form, size))


def schedule_tiled_search(request: Request, search: Search, planner: Planner, form: str) -> SearchSchedule:
    _refuse_orthogonal(request)
    if form == "primal" and search.splits is None:
        raise MemoryLimitError("Leave-one-out has no tiled form in the primal, but folds have, such as cv=5.")
    search = search.in_tiles()
    return in_blocks(planner, search, lambda size: _search(planner, request, search, form, size))


def _search(planner: Planner, request: Request, search: Search, form: str, size: int) -> SearchSchedule:
    (n, p, _), folds = planner.shape, len(search.splits.numbers) if search.splits else 1
    if form == "primal":
        held = planner.keeping(8 * p * search.alphas * size)
        plain = _tiled(held, request, form, size)
        scores = plan_scores(planner, search.alphas * size), folds * (len(plain.targets) - 1)
        passes = [*((sweep, repeats * (folds + 1)) for sweep, repeats in plain.passes), scores]
    else:
        own_kernels = bool(search.splits and search.standardize)
        held = planner.keeping(8 * n * (2 * folds + 8 * search.alphas * (size + 8)))
        plain = _tiled(held, request, form, size, triangles=2 + own_kernels)
        passes = [*((sweep, 1 + folds * own_kernels) for sweep, _ in plain.passes[:2]), plain.passes[2]]
    assert plain.tiling is not None
    tiling = replace(plain.tiling, factorisations=search.alphas * folds * (len(plain.targets) - 1) + 1)
    note = (
        "Cross-validation in tiles takes a factorisation for each alpha and fold, and then one for each alpha that "
        f"is chosen: at least {tiling.factorisations * tiling.flops / FLOPS / 60:,.1f} minutes of one core."
    )
    return replace(SearchSchedule(**vars(plain)), passes=passes, tiling=tiling, notes=[note])
