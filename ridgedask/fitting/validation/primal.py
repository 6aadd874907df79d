"""Cross-validation in the primal: with XᵀX, and again with QR factors if rounding could change the choice."""

from dataclasses import replace

from ridgedask.errors import MemoryLimitError, SingularError
from ridgedask.fitting.validation.folds import score_folds
from ridgedask.fitting.validation.leave_one_out import score_leave_one_out
from ridgedask.fitting.validation.search import SearchJob, Selection
from ridgedask.fitting.validation.totals import Totals
from ridgedask.linalg.validation.selection import Scoreboard
from ridgedask.planning.validation import schedule_primal_search


def _validate(job: SearchJob, kind: str) -> tuple[Totals, Scoreboard]:
    totals, board = Totals(job), job.scoreboard()
    (score_folds if job.search.splits else score_leave_one_out)(job, kind, totals, board)
    return totals, board


def _select(job: SearchJob, totals: Totals, board: Scoreboard, remedy: str) -> Selection:
    fit = job.final(lambda: totals.fit(job.best_alphas(totals.alphas, board)))
    return Selection(fit, totals.alphas, board.scores, totals.weight, board.doubt_to_report(), remedy, board.is_suspect)


def search_primal(job: SearchJob) -> Selection:
    if job.solver != "auto":
        return _select(job, *_validate(job, "gram" if job.solver == "cholesky" else "qr"), job.remedy)
    try:
        first = _validate(job, "gram")
    except SingularError:
        first = None
    if first is not None and not first[1].doubt():
        return _select(job, *first, job.remedy)
    try:
        careful = replace(job, schedule=schedule_primal_search(job.schedule.planner, "qr", job.search))
    except MemoryLimitError as refused:
        remedy = f"A QR pass would help, but it does not fit. {refused}"
        if first is None:
            raise MemoryLimitError(f"XᵀX is singular to working precision at the smallest alpha. {remedy}") from None
        return _select(job, *first, remedy)
    del first
    return _select(careful, *_validate(careful, "qr"), job.remedy)
