"""Cross-validation in the primal, by folds or by leave-one-out.

Both start from XᵀX, and go on to QR factors if rounding could change the choice.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ridgedask.errors import MemoryLimitError, SingularError
from ridgedask.linalg.validation.selection import Scoreboard
from ridgedask.methods.base import Scored, SearchJob, SearchSpec
from ridgedask.methods.ladder import Ladder, does_not_fit
from ridgedask.methods.primal.folds import plan_folds, score_folds
from ridgedask.methods.primal.leave_one_out import plan_leave_one_out, score_leave_one_out
from ridgedask.methods.primal.scoring import Totals
from ridgedask.planning.passes import Planner
from ridgedask.planning.schedule import Schedule, choose_target_blocks
from ridgedask.planning.splits import pack

# One pass keeps a summary for at most this many parts, such as folds or groups. More parts take further passes.
MOST_PARTS = 256


def plan_primal_search(planner: Planner, spec: SearchSpec, kind: str = "") -> Schedule:
    """The fewest passes that fit, by trading the splits in a round against the targets in a block."""
    kind, targets = kind or ("qr" if spec.is_orthogonal else "gram"), planner.shape[2]
    if spec.splits is None:
        return choose_target_blocks(targets, partial(plan_leave_one_out, planner, kind, spec), spec.is_separable)
    most_parts, options = MOST_PARTS, []
    while True:
        rounds = pack(spec.splits, most_parts)
        is_last = len(rounds) == spec.fold_count
        try:
            options.append(
                choose_target_blocks(targets, partial(plan_folds, planner, kind, spec, rounds), spec.is_separable)
            )
        except MemoryLimitError:
            if is_last and not options:
                raise
        if is_last or (options and (len(options[-1].targets) == 2 or len(options) > 2)):
            return min(options, key=lambda each: each.seconds)
        most_parts = min(max(each.parts for each in rounds), most_parts) * 2 // 3


def score_from_summaries(job: SearchJob) -> Scored:
    is_auto, results = job.spec.solver == "auto", job.empty_results()
    ladder = Ladder((job, "qr" if job.spec.is_orthogonal else "gram"), [plan_qr_search] if is_auto else [])

    def attempt() -> tuple[Totals, Scoreboard]:
        planned_job, kind = ladder.state
        totals, board = Totals(planned_job), job.scoreboard()
        if job.spec.splits:
            score_folds(planned_job, kind, totals, board)
        else:
            score_leave_one_out(planned_job, kind, totals, board, results)
        return totals, board

    try:
        totals, board = ladder.climb(attempt, lambda found: not found[1].error_estimate())
    except SingularError:
        if not ladder.refusal:
            raise
        remedy = does_not_fit("A QR pass", ladder.refusal)
        raise MemoryLimitError(f"XᵀX is singular to working precision at the smallest alpha. {remedy}") from None
    error_estimates = board.error_to_report(), ladder.remedy("A QR pass", job.search_remedy), board.is_suspect
    return Scored(
        totals.alphas,
        board.scores,
        totals.fit,
        totals.weight,
        *error_estimates,
        explained=board.explained(totals.alphas),
        details=board.details(results),
    )


def plan_qr_search(state: tuple[SearchJob, str]) -> Callable[[], tuple[SearchJob, str]]:
    job = state[0]
    schedule = plan_primal_search(job.schedule.planner, job.spec, "qr")
    return lambda: (replace(job, schedule=schedule), "qr")
